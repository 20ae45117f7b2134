// Letterboxes in one launch, with at most two taps each way.
#include "letterbox.cuh"

// Mirrors `image::LinearTap`.
struct Tap {
  int index[2];
  int weight[2];
};

struct Args {
  Canvas canvas;
  Source source;
  u64 column_taps;
  u64 row_taps;
  // 0 if every second tap has no weight.
  int blends;
  int unused;
};

DEVICE Tap load_tap(u64 table, int index) {
  const u32x2 words = load<u32x2>(table + (u32)index * 8);
  return {{int(words.x & 0xffff), int(words.x >> 16)}, {int(words.y & 0xffff), int(words.y >> 16)}};
}

// OpenCV's fixed-point bilinear interpolation, shift for shift.
template <Reading READING>
DEVICE void blend(const Source &source, const Tap &column, const Tap &row, int (&levels)[3]) {
  int sums[3] = {2, 2, 2};
  UNROLL for (int j = 0; j < 2; j++) {
    int left[3], right[3];
    source.read<READING>(column.index[0], row.index[j], left);
    source.read<READING>(column.index[1], row.index[j], right);
    UNROLL for (int i = 0; i < 3; i++) {
      const int across = left[i] * column.weight[0] + right[i] * column.weight[1];
      sums[i] += (row.weight[j] * (across >> 4)) >> 16;
    }
  }
  UNROLL for (int i = 0; i < 3; i++) levels[i] = sums[i] >> 2;
}

template <Reading READING> struct Linear {
  const Args &args;

  DEVICE void resize(const int (&x)[PIXELS], int y, int (&levels)[PIXELS][3]) const {
    const Tap row = load_tap(args.row_taps, y);
    Tap columns[PIXELS];
    UNROLL for (int p = 0; p < PIXELS; p++) columns[p] = load_tap(args.column_taps, x[p]);
    // Smooth chroma is only ever read at its own size.
    if (READING != Reading::Smooth && args.blends) {
      UNROLL for (int p = 0; p < PIXELS; p++) blend<READING>(args.source, columns[p], row, levels[p]);
    } else {
      UNROLL for (int p = 0; p < PIXELS; p++) {
        args.source.template read<READING>(columns[p].index[0], row.index[0], levels[p]);
      }
    }
  }
};

#define LETTERBOX(name, READING)                                                                   \
  KERNEL(WARP * WARPS) letterbox_##name(Args args) {                                               \
    letterbox(args.canvas, Linear<Reading::READING>{args});                                        \
  }

LETTERBOX(semi_planar, SemiPlanar)
LETTERBOX(yuv, Yuv)
LETTERBOX(deep, Deep)
LETTERBOX(smooth, Smooth)
LETTERBOX(rgb, Rgb)
