// Letterboxes a frame, or a batch of them, in one launch, with at most two taps each way.
#include "letterbox.cuh"

// Mirrors `image::LinearTap`.
struct Tap {
  int index[2];
  // Two 16-bit weights, with the first index's in the low half.
  u32 weights;
};

// Mirrors `Blending` in `ops/letterbox/gpu.rs`.
enum class Blending : int { NONE, ANY, QUADS };

DEVICE Tap load_tap(u64 table, int index) {
  const u32x2 words = load<u32x2>(stepped(table, index, 8));
  return {{int(words.x & 0xffff), int(words.x >> 16)}, words.y};
}

// A barrier that makes the assembler issue all the loads first. Without it, the assembler saves
// registers by loading one pixel after another, and waits for each.
DEVICE void keep_loads_together() { syncwarp(); }

// OpenCV's fixed-point bilinear interpolation, with the same shifts and so the same rounding.
class Blender {
  // The last two source rows, and their pixels resized across, with the upper in the low half.
  int rows[2] = {-1, -1};
  u32 sums[PIXELS * 3] = {};

  using Taps = Fetched[PIXELS * 2];

  template <Reading READING>
  static DEVICE void fetch(const Source &source, const Tap (&columns)[PIXELS], int y, Taps &taps) {
    UNROLL for (int i = 0; i < PIXELS * 2; i++) {
      taps[i] = source.fetch<READING>(columns[i / 2].index[i % 2], y);
    }
  }

  // The lower row becomes the upper. OpenCV drops four bits of a sum, and here those fill a byte.
  template <Reading READING>
  DEVICE void advance(const Source &source, const Tap (&columns)[PIXELS], const Taps &taps) {
    UNROLL for (int p = 0; p < PIXELS; p += 2) {
      int converted[4][3];
      UNROLL for (int i = 0; i < 4; i++) source.convert<READING>(taps[2 * p + i], converted[i]);
      UNROLL for (int i = 0; i < 3; i++) {
        const u32 bytes =
            pack_clamped(converted[0][i], converted[1][i], converted[2][i], converted[3][i]);
        u32 &left = sums[3 * p + i], &right = sums[3 * p + 3 + i];
        left = byte_perm(left, dp2a<0>(columns[p].weights << 4, bytes), 0x6532);
        right = byte_perm(right, dp2a<1>(columns[p + 1].weights << 4, bytes), 0x6532);
      }
    }
  }

public:
  template <Reading READING>
  DEVICE void blend(const Source &source, const Tap (&columns)[PIXELS], const Tap &row,
                    Levels &levels) {
    if (row.index[0] != rows[0] || row.index[1] != rows[1]) {
      Taps above, below;
      fetch<READING>(source, columns, row.index[1], below);
      if (row.index[0] != rows[1]) {
        // Clearing frees their registers for the loads.
        UNROLL for (u32 &sum : sums) sum = 0;
        fetch<READING>(source, columns, row.index[0], above);
        keep_loads_together();
        advance<READING>(source, columns, above);
      }
      advance<READING>(source, columns, below);
      rows[0] = row.index[0], rows[1] = row.index[1];
    }
    UNROLL for (int i = 0; i < PIXELS * 3; i++) {
      // OpenCV drops the low 16 bits of both products before it adds them. Clearing those of one is
      // enough, since the other's can then cause no carry.
      const u32 rounded = mad_lo(row.weights & 0xffff, sums[i] & 0xffff, 2 << 16) & 0xffff0000;
      levels[i / 3][i % 3] = ((row.weights >> 16) * (sums[i] >> 16) + rounded) >> 18;
    }
  }
};

// A faster `blend` for four taps that have equal weights and share one chroma sample, as when 720p
// or 4K is resized to a width of 640.
DEVICE void mean_of_quads(const Source &source, const Tap (&columns)[PIXELS], int y,
                          Levels &levels) {
  u32 upper[PIXELS], lower[PIXELS], chroma[PIXELS];
  UNROLL for (int p = 0; p < PIXELS; p++) {
    const u32 x = columns[p].index[0];
    upper[p] = load<u16>(source.components[0].row(y) + x);
    lower[p] = load<u16>(source.components[0].row(y + 1) + x);
    chroma[p] = load<u16>(source.components[1].row(y >> 1) + x);
  }
  keep_loads_together();
  UNROLL for (int p = 0; p < PIXELS; p++) {
    UNROLL for (int i = 0; i < 3; i++) {
      const int term = source.conversion.chroma_term(i, chroma[p] & 255, chroma[p] >> 8);
      const auto level = [&](u32 luma) INLINED { return source.conversion.level(luma, term); };
      const u32 bytes = pack_clamped(level(upper[p] & 255), level(upper[p] >> 8),
                                     level(lower[p] & 255), level(lower[p] >> 8));
      levels[p][i] = add_bytes(bytes, 2) >> 2;
    }
  }
}

template <Reading READING>
DEVICE void copy(const Source &source, const Tap (&columns)[PIXELS], int y, Levels &levels) {
  Fetched pixels[PIXELS];
  UNROLL for (int p = 0; p < PIXELS; p++) pixels[p] = source.fetch<READING>(columns[p].index[0], y);
  keep_loads_together();
  UNROLL for (int p = 0; p < PIXELS; p++) source.convert_and_clamp<READING>(pixels[p], levels[p]);
}

struct AnyReading {
  const Args &args;
  Blender blender = {};

  template <Reading READING> DEVICE void read(int y, Levels &levels) {
    const Tap row = load_tap(args.row_taps, y);
    Tap columns[PIXELS];
    UNROLL for (int p = 0; p < PIXELS; p++) {
      columns[p] = load_tap(args.column_taps, args.canvas.column(p));
    }
    if (READING == Reading::SemiPlanar && (Blending)args.mode == Blending::QUADS) {
      mean_of_quads(args.source, columns, row.index[0], levels);
    } else if ((Blending)args.mode != Blending::NONE) {
      blender.blend<READING>(args.source, columns, row, levels);
    } else {
      copy<READING>(args.source, columns, row.index[0], levels);
    }
  }

  DEVICE void resize(int y, Levels &levels) { in_any_reading(args, *this, y, levels); }
};

template <Reading READING> struct Linear : AnyReading {
  DEVICE explicit Linear(const Args &args) : AnyReading{args} {}
  DEVICE void resize(int y, Levels &levels) { read<READING>(y, levels); }
};

#define LETTERBOX(name, READING)                                                                   \
  KERNEL(WARP * WARPS) letterbox_##name(Args args) {                                               \
    letterbox<false>(args.canvas, Linear<Reading::READING>{args}, block_y() * WARPS, 1);           \
  }

LETTERBOX(semi_planar, SemiPlanar)
LETTERBOX(yuv, Yuv)
LETTERBOX(deep, Deep)
LETTERBOX(rgb, Rgb)

#define BATCH(name, store, Resizer, ...)                                                           \
  KERNEL(__VA_ARGS__) letterbox_batch_##name(BatchArgs batch) {                                    \
    SHARED Args args;                                                                              \
    const int top = fetch_slot(batch, args);                                                       \
    store(args.canvas, Resizer{args}, top, batch.rounds);                                          \
  }

// Decoders give semi-planar YUV, so that has kernels of its own, which need fewer registers.
BATCH(semi_planar, letterbox, Linear<Reading::SemiPlanar>, WARP *WARPS, blocks_to_fit(3))
BATCH(semi_planar_to_nv12, letterbox_to_nv12, Linear<Reading::SemiPlanar>, WARP *WARPS)
BATCH(any, letterbox, AnyReading, WARP *WARPS)
BATCH(any_to_nv12, letterbox_to_nv12, AnyReading, WARP *WARPS)
