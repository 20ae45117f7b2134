// Letterboxes in one launch, with at most two taps each way.
#include "letterbox.cuh"

// Mirrors `image::LinearTap`.
struct Tap {
  int index[2];
  // The first in the low half.
  u32 weights;
};

// Mirrors `Blending` in `ops/letterbox/gpu.rs`.
enum class Blending : int { NONE, ANY, QUADS };

struct Args {
  Canvas canvas;
  Source source;
  u64 column_taps;
  u64 row_taps;
  Blending blending;
  int unused;
};

DEVICE Tap load_tap(u64 table, int index) {
  const u32x2 words = load<u32x2>(stepped(table, index, 8));
  return {{int(words.x & 0xffff), int(words.x >> 16)}, words.y};
}

// OpenCV's fixed-point bilinear interpolation, shift for shift.
template <Reading READING>
DEVICE void blend(const Source &source, const Tap &column, const Tap &row, int (&levels)[3]) {
  int taps[4][3];
  UNROLL for (int tap = 0; tap < 4; tap++) {
    source.read_unclamped<READING>(column.index[tap % 2], row.index[tap / 2], taps[tap]);
  }
  UNROLL for (int i = 0; i < 3; i++) {
    const u32 bytes = pack_clamped(taps[0][i], taps[1][i], taps[2][i], taps[3][i]);
    const u32 upper = (row.weights & 0xffff) * (weighted_pair<0>(column.weights, bytes) >> 4);
    const u32 lower = (row.weights >> 16) * (weighted_pair<1>(column.weights, bytes) >> 4);
    levels[i] = ((upper >> 16) + (lower >> 16) + 2) >> 2;
  }
}

// The same where the taps weigh alike and share a chroma sample, as from 720p or 4K to 640.
DEVICE void mean_of_quad(const Source &source, int x, int y, int (&levels)[3]) {
  const u32 upper = load<u16>(source.components[0].at(x, y));
  const u32 lower = load<u16>(source.components[0].at(x, y + 1));
  const u32 chroma = load<u16>(source.components[1].at(x >> 1, y >> 1));
  const Conversion &conversion = source.conversion;
  UNROLL for (int i = 0; i < 3; i++) {
    const int term = conversion.chroma_term(i, chroma & 255, chroma >> 8);
    const u32 bytes = pack_clamped(conversion.level(upper & 255, term), conversion.level(upper >> 8, term),
                                   conversion.level(lower & 255, term), conversion.level(lower >> 8, term));
    levels[i] = add_bytes(bytes, 2) >> 2;
  }
}

template <Reading READING> struct Linear {
  const Args &args;

  DEVICE void resize(const int (&x)[PIXELS], int y, int (&levels)[PIXELS][3]) const {
    const Tap row = load_tap(args.row_taps, y);
    Tap columns[PIXELS];
    UNROLL for (int p = 0; p < PIXELS; p++) columns[p] = load_tap(args.column_taps, x[p]);
    if (READING == Reading::SemiPlanar && args.blending == Blending::QUADS) {
      UNROLL for (int p = 0; p < PIXELS; p++) {
        mean_of_quad(args.source, columns[p].index[0], row.index[0], levels[p]);
      }
    } else if (READING != Reading::Smooth && args.blending != Blending::NONE) {
      // Smooth chroma is only ever read at its own size.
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
