// Moves luma between a plane of plain levels and the 16-bit words that hold it in YUY2, UYVY and
// P010. A thread handles 8 pixels of ROWS rows, and the warps of a block lie one below the other.
// `Repack` in `ops/morph/luma.rs` describes what each kernel does.
#include "plane.cuh"

constexpr int WARPS = 4;
constexpr int ROWS = 4;
constexpr int PIXELS = 8;

struct Args {
  Plane source;
  Plane target;
  // The element's input, from which `morph_luma_interleave` takes the chroma.
  Plane original;
  // In pixels.
  int width;
  // The bit of a 16-bit word at which luma starts.
  int shift;
};

// Stores `make(x, y)` for each of the thread's rows. All rows are made before the first is stored,
// so that their loads are in flight together.
template <class Make> DEVICE void repack(const Args &args, Make make) {
  const int x = (block_x() * WARP + thread_x()) * PIXELS;
  const int top = (block_y() * WARPS + thread_y()) * ROWS;
  if (x >= args.width || top >= args.target.rows) return;
  using Vector = decltype(make(x, top));
  Vector made[ROWS];
  UNROLL for (int i = 0; i < ROWS; i++) made[i] = make(x, min(top + i, args.target.rows - 1));
  const int byte = x * int(sizeof(Vector) / PIXELS);
  UNROLL for (int i = 0; i < ROWS; i++) {
    if (top + i < args.target.rows) store(args.target.at(byte, top + i), made[i]);
  }
}

KERNEL(WARP * WARPS) morph_luma_narrow(Args args) {
  repack(args, [&](int x, int y) INLINED {
    const u32x4 words = load<u32x4>(args.source.at(2 * x, y)) >> args.shift;
    return u32x2{byte_perm(words.x, words.y, 0x6420), byte_perm(words.z, words.w, 0x6420)};
  });
}

KERNEL(WARP * WARPS) morph_luma_shift_down(Args args) {
  const u32 mask = (0xffffu >> args.shift) * 0x10001;
  repack(args, [&](int x, int y) INLINED -> u32x4 {
    return load<u32x4>(args.source.at(2 * x, y)) >> args.shift & mask;
  });
}

KERNEL(WARP * WARPS) morph_luma_shift_up(Args args) {
  repack(args, [&](int x, int y) INLINED -> u32x4 {
    return load<u32x4>(args.source.at(2 * x, y)) << args.shift;
  });
}

KERNEL(WARP * WARPS) morph_luma_interleave(Args args) {
  repack(args, [&](int x, int y) INLINED {
    const u32x2 levels = load<u32x2>(args.source.at(x, y));
    u32x4 pairs = load<u32x4>(args.original.at(2 * x, y));
    UNROLL for (int i = 0; i < 4; i++) {
      const u32 luma = byte_perm(levels[i / 2], 0, i % 2 == 0 ? 0x4140 : 0x4342) << args.shift;
      // A row of odd width ends in half a pair, whose unused luma is left as it was.
      const u32 mask = (x + 2 * i + 1 < args.width ? 0x00ff00ffu : 0xffu) << args.shift;
      pairs[i] = (pairs[i] & ~mask) | (luma & mask);
    }
    return pairs;
  });
}
