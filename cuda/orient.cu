// Rotates and mirrors a plane. A block makes a tile of 128 bytes by 32 rows, and a thread four
// bytes in each of four rows. With 32 rows, a quarter turn uses every byte of each memory sector
// that it reads.
#include "plane.cuh"

constexpr int WARPS = 8;
constexpr int ROWS = 4;

// Mirrors `ops::orient::Axis`.
struct Axis {
  int start, step, shift;

  DEVICE int operator()(int at) const { return (start + step * at) >> shift; }
};

struct Args {
  Plane input, output;
  // These map the output's columns and rows to positions in the input.
  Axis across, down;
  int transposes, unused;
};

template <int PIXEL_BYTES> DEVICE void orient(const Args &args) {
  const int first_byte = 4 * (block_x() * WARP + thread_x());
  const int first_row = ROWS * (block_y() * WARPS + thread_y());
  if (first_byte >= args.output.row_bytes || first_row >= args.output.rows) return;

  u32 words[ROWS] = {};
  UNROLL for (int lane = 0; lane < 4; lane++) {
    const u32 byte = min(first_byte + lane, args.output.row_bytes - 1);
    const int u = args.across(byte / PIXEL_BYTES);
    UNROLL for (int row = 0; row < ROWS; row++) {
      const int v = args.down(min(first_row + row, args.output.rows - 1));
      const int x = args.transposes ? v : u, y = args.transposes ? u : v;
      words[row] |= (u32)load<u8>(args.input.at(x * PIXEL_BYTES + byte % PIXEL_BYTES, y))
                    << 8 * lane;
    }
  }
  UNROLL for (int row = 0; row < ROWS; row++)
    if (first_row + row < args.output.rows)
      store(args.output.at(first_byte, first_row + row), words[row]);
}

KERNEL(WARP * WARPS) orient_1(Args args) { orient<1>(args); }
KERNEL(WARP * WARPS) orient_2(Args args) { orient<2>(args); }
KERNEL(WARP * WARPS) orient_3(Args args) { orient<3>(args); }
KERNEL(WARP * WARPS) orient_4(Args args) { orient<4>(args); }
