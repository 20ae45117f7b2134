// Letterboxes with any number of taps, in two launches. The first resizes the source rows
// horizontally, with a thread for each pixel of its result. The second resizes those rows
// vertically, and then pads, normalises and stores as `letterbox.cuh` describes.
#include "letterbox.cuh"

// Mirrors `image::Arithmetic`, which says what each does.
enum class Arithmetic : int { CUBIC, ANTIALIAS, COVERAGE, MEAN };

// Mirrors `image::Filter`. The entry of an output position holds its first source index, its number
// of taps, and then their weights.
struct Filter {
  u64 entries;
  u64 entry_bytes;

  DEVICE u64 entry(int position) const { return entries + position * entry_bytes; }
};

struct Args {
  Canvas canvas;
  Source source;
  Filter columns;
  Filter rows;
  // The first launch's result: a plane for each channel, with a word for each pixel. Its row 0
  // comes from source row `first_row`.
  Plane sums[3];
  int first_row;
  Arithmetic arithmetic;
  // With MEAN, one over the number of pixels that are averaged.
  float reciprocal;
  int unused;
};

// `sum + weight * value`. With COVERAGE, all three are the bits of floats.
DEVICE u32 accumulate(Arithmetic arithmetic, u32 sum, u32 weight, u32 value) {
  if (arithmetic != Arithmetic::COVERAGE) return sum + weight * value;
  const float product = fmul_rn(uint_as_float(weight), uint_as_float(value));
  return float_as_uint(fadd_rn(uint_as_float(sum), product));
}

DEVICE int level_of_fixed(u32 sum) { return clamp((int(sum) + (1 << 21)) >> 22, 0, 255); }

template <Reading READING> DEVICE void resize_across(const Args &args) {
  const int x = block_x() * WARP + thread_x(), row = block_y() * WARPS + thread_y();
  if (x >= args.canvas.width || row >= args.sums[0].rows) return;
  const u64 entry = args.columns.entry(x);
  const int first = load<int>(entry), count = load<int>(entry + 4);
  u32 sums[3] = {};
  for (int tap = 0; tap < count; tap++) {
    const u32 weight = load<u32>(entry + 8 + 4 * tap);
    int levels[3];
    args.source.convert_and_clamp<READING>(
        args.source.fetch<READING>(first + tap, args.first_row + row), levels);
    UNROLL for (int i = 0; i < 3; i++) {
      const u32 value =
          args.arithmetic == Arithmetic::COVERAGE ? float_as_uint(levels[i]) : levels[i];
      sums[i] = accumulate(args.arithmetic, sums[i], weight, value);
    }
  }
  UNROLL for (int i = 0; i < 3; i++) {
    const u32 sum = args.arithmetic == Arithmetic::ANTIALIAS ? level_of_fixed(sums[i]) : sums[i];
    store(args.sums[i].at(4 * x, row), sum);
  }
}

struct Filtered {
  const Args &args;

  DEVICE int level_of(u32 sum) const {
    switch (args.arithmetic) {
    case Arithmetic::COVERAGE: return min(float2int_rn(uint_as_float(sum)), 255);
    case Arithmetic::MEAN: return min(float2int_rn(fmul_rn(sum, args.reciprocal)), 255);
    default: return level_of_fixed(sum);
    }
  }

  DEVICE void resize(const int (&x)[PIXELS], int y, int (&levels)[PIXELS][3]) const {
    const u64 entry = args.rows.entry(y);
    const int first = load<int>(entry) - args.first_row, count = load<int>(entry + 4);
    u32 sums[PIXELS * 3] = {};
    for (int tap = 0; tap < count; tap++) {
      const u32 weight = load<u32>(entry + 8 + 4 * tap);
      UNROLL for (int i = 0; i < PIXELS * 3; i++) {
        const u32 value = load<u32>(args.sums[i % 3].at(4 * x[i / 3], first + tap));
        sums[i] = accumulate(args.arithmetic, sums[i], weight, value);
      }
    }
    UNROLL for (int i = 0; i < PIXELS * 3; i++) levels[i / 3][i % 3] = level_of(sums[i]);
  }
};

KERNEL(WARP * WARPS) across_semi_planar(Args args) { resize_across<Reading::SemiPlanar>(args); }
KERNEL(WARP * WARPS) across_yuv(Args args) { resize_across<Reading::Yuv>(args); }
KERNEL(WARP * WARPS) across_deep(Args args) { resize_across<Reading::Deep>(args); }
KERNEL(WARP * WARPS) across_rgb(Args args) { resize_across<Reading::Rgb>(args); }
KERNEL(WARP * WARPS) letterbox_filtered(Args args) { letterbox(args.canvas, Filtered{args}); }
