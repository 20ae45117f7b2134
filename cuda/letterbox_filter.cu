// Letterboxes a frame, or a batch of them, with any number of taps, in one launch.
//
// A block goes down the source rows of its eight output rows, eight at a time. Each warp resizes
// one of them across, into shared memory, and then adds those that its own output row weighs.
#include "letterbox.cuh"

// Mirrors `image::Arithmetic`, which says what each does.
enum class Arithmetic : int { CUBIC, ANTIALIAS, COVERAGE, MEAN };

// Mirrors an entry of `image::Filter`: the first source index, the number of taps, and then their
// weights, which are filled up with zeros.
struct Entry {
  u64 weights;
  int first, count;

  DEVICE static Entry at(u64 table, int position, int entry_bytes) {
    const u64 entry = stepped(table, position, entry_bytes);
    return {entry + 8, load<int>(entry), load<int>(entry + 4)};
  }

  DEVICE u32 weight(int tap) const { return load<u32>(weights + 4 * tap); }
};

// `sum + weight * value`. With floats, all three are their bits.
template <bool FLOATS> DEVICE u32 accumulate(u32 sum, u32 weight, u32 value) {
  if (!FLOATS) return sum + weight * value;
  const float product = fmul_rn(uint_as_float(weight), uint_as_float(value));
  return float_as_uint(fadd_rn(uint_as_float(sum), product));
}

DEVICE int level_of_fixed(u32 sum) { return clamp((int(sum) + (1 << 21)) >> 22, 0, 255); }

template <bool FLOATS> struct Across {
  const Args &args;

  template <Reading READING>
  DEVICE void read(const Entry (&columns)[PIXELS], int y, u32 (&sums)[PIXELS][3]) const {
    ROLLED for (int tap = 0; tap < args.column_entry_bytes / 4 - 2; tap++) {
      Fetched pixels[PIXELS];
      u32 weights[PIXELS];
      UNROLL for (int p = 0; p < PIXELS; p++) {
        const Entry &column = columns[p];
        pixels[p] = args.source.fetch<READING>(column.first + min(tap, column.count - 1), y);
        weights[p] = column.weight(tap);
      }
      UNROLL for (int p = 0; p < PIXELS; p++) {
        int levels[3];
        args.source.convert_and_clamp<READING>(pixels[p], levels);
        UNROLL for (int i = 0; i < 3; i++) {
          const u32 value = FLOATS ? float_as_uint(levels[i]) : levels[i];
          sums[p][i] = accumulate<FLOATS>(sums[p][i], weights[p], value);
        }
      }
    }
  }
};

using Resized = u32[WARPS][PIXELS * 3][WARP];

// The whole block calls this. `top` and `bottom` are its rows of the resized picture.
template <bool FLOATS>
DEVICE void filter(const Args &args, Resized &resized, int x, int y, int top, int bottom,
                   u32 (&sums)[PIXELS * 3]) {
  const auto row_at = [&](int y) INLINED {
    return Entry::at(args.row_taps, y, args.row_entry_bytes);
  };
  const Entry own = row_at(clamp(y, top, bottom - 1)), last = row_at(bottom - 1);
  const int end = last.first + last.count, width = args.canvas.width;
  Entry columns[PIXELS];
  bool has_pixels = false;
  UNROLL for (int p = 0; p < PIXELS; p++) {
    const int column = clamp(x + p * WARP, 0, width - 1);
    columns[p] = Entry::at(args.column_taps, column, args.column_entry_bytes);
    has_pixels |= column == x + p * WARP;
  }

  ROLLED for (int first = row_at(top).first; first < end; first += WARPS) {
    int row = first + thread_y();
    u32 across[PIXELS][3] = {};
    if (row < end && has_pixels) in_any_reading(args, Across<FLOATS>{args}, columns, row, across);
    UNROLL for (int i = 0; i < PIXELS * 3; i++) {
      const u32 sum = across[i / 3][i % 3];
      const bool rounds = (Arithmetic)args.mode == Arithmetic::ANTIALIAS;
      resized[thread_y()][i][thread_x()] = rounds ? level_of_fixed(sum) : sum;
    }
    syncthreads();
    ROLLED for (row = max(first, own.first); row < min(first + WARPS, own.first + own.count); row++) {
      const u32 weight = own.weight(row - own.first);
      UNROLL for (int i = 0; i < PIXELS * 3; i++) {
        sums[i] = accumulate<FLOATS>(sums[i], weight, resized[row - first][i][thread_x()]);
      }
    }
    syncthreads();
  }
}

// It does its work when it is made, since `resize` is not called by the warps of padding rows.
struct Filtered {
  const Args &args;
  u32 sums[PIXELS * 3] = {};

  DEVICE Filtered(const Args &args, int first_row) : args(args) {
    SHARED Resized resized;
    const Canvas &canvas = args.canvas;
    const int left = block_x() * SPAN - canvas.left, first = first_row - canvas.top;
    const int top = max(first, 0), bottom = min(first + WARPS, canvas.height);
    if (top >= bottom || left <= -SPAN || left >= canvas.width) return;
    const int x = left + thread_x(), y = first + thread_y();
    if ((Arithmetic)args.mode == Arithmetic::COVERAGE) {
      filter<true>(args, resized, x, y, top, bottom, sums);
    } else {
      filter<false>(args, resized, x, y, top, bottom, sums);
    }
  }

  DEVICE int level_of(u32 sum) const {
    switch ((Arithmetic)args.mode) {
    case Arithmetic::COVERAGE: return min(float2int_rn(uint_as_float(sum)), 255);
    case Arithmetic::MEAN: return min(float2int_rn(fmul_rn(sum, args.reciprocal)), 255);
    default: return level_of_fixed(sum);
    }
  }

  DEVICE void resize(const int (&)[PIXELS], int, int (&levels)[PIXELS][3]) const {
    UNROLL for (int i = 0; i < PIXELS * 3; i++) levels[i / 3][i % 3] = level_of(sums[i]);
  }
};

KERNEL(WARP * WARPS) letterbox_filtered(Args args) {
  letterbox(args.canvas, Filtered(args, block_y() * WARPS), block_y() * WARPS, 1);
}

// These take one round.
KERNEL(WARP * WARPS) letterbox_batch_filtered(BatchArgs batch) {
  SHARED Args args;
  const int top = fetch_slot(batch, args);
  letterbox(args.canvas, Filtered(args, top), top, 1);
}

KERNEL(WARP * WARPS) letterbox_batch_filtered_to_nv12(BatchArgs batch) {
  SHARED Args args;
  const int top = fetch_slot(batch, args);
  letterbox_to_nv12(args.canvas, Filtered(args, top), top, 1);
}
