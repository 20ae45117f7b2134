// Deinterlaces a plane, as `ops/deinterlace/mod.rs` defines it. A thread makes 16 bytes of a row.
#include "plane.cuh"

constexpr int WARPS = 8;

struct Args {
  Plane input, previous, output;
  int kept_parity, has_previous;
};

DEVICE int distance(int a, int b) { return a > b ? a - b : b - a; }

template <int BITS> DEVICE void deinterlace(const Args &args) {
  const int byte = 16 * (block_x() * WARP + thread_x()), y = block_y() * WARPS + thread_y();
  const int rows = args.output.rows;
  if (byte >= args.output.row_bytes || y >= rows) return;
  if (y % 2 == args.kept_parity)
    return store(args.output.at(byte, y), load<u32x4>(args.input.at(byte, y)));

  u32x4 now[3], before[3] = {}, made = {};
  UNROLL for (int row = 0; row < 3; row++) {
    const int at = mirrored(y + row - 1, rows);
    now[row] = load<u32x4>(args.input.at(byte, at));
    if (args.has_previous) before[row] = load<u32x4>(args.previous.at(byte, at));
  }
  UNROLL for (int bit = 0; bit < 128; bit += BITS) {
    const auto of = [&](u32x4 words) INLINED -> int {
      return words[bit / 32] >> bit % 32 & ((1 << BITS) - 1);
    };
    int sample = (of(now[0]) + of(now[2]) + 1) / 2;
    if (args.has_previous) {
      const int still = (of(now[1]) + of(before[1])) / 2;
      const int around = distance(of(now[0]), of(before[0])) + distance(of(now[2]), of(before[2]));
      const int motion = (max(distance(of(now[1]), of(before[1])), around) + 1) / 2;
      sample = clamp(sample, still - motion, still + motion);
    }
    made[bit / 32] |= (u32)sample << bit % 32;
  }
  store(args.output.at(byte, y), made);
}

KERNEL(WARP * WARPS) deinterlace_1(Args args) { deinterlace<8>(args); }
KERNEL(WARP * WARPS) deinterlace_2(Args args) { deinterlace<16>(args); }
