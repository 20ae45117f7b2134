// Letterboxes a frame, or a batch of them, with any number of taps, in one launch.
//
// A block goes down the source rows of its eight output rows, eight at a time, in three steps
// through shared memory. It converts the rows, so that no pixel is converted for each of its taps.
// Each thread resizes four rows across, for one column. Each warp adds those rows that its own
// output row weighs.
#include "letterbox_convert.cuh"

constexpr int OWN_ROWS = SPAN / WARP;
// The weights of its column that a thread keeps in registers. That is all, up to a scale of 4.5.
constexpr int HELD_TAPS = 9;

// A level, taken as a float's bits, is so many times 2^-149. That saves converting it, and scaling
// by powers of two changes no rounding.
constexpr float WEIGHT_SCALE = 0x1p120f, SUM_SCALE = 0x1p29f;

// Mirrors `image::Arithmetic`, which says what each does.
enum class Arithmetic : int { CUBIC, ANTIALIAS, COVERAGE, MEAN };

// One position's taps in `image::Filter::words`, which explains the layout.
struct Entry {
  // `pitch` is wide so that the struct has no padding, with which clang 14 miscompiles its copies.
  u64 address, pitch;
  int first, end;

  DEVICE Entry(u64 table, int position, int positions)
      : address(stepped(table, position, 4)), pitch(4 * positions), first(load<int>(address)),
        end(load<int>(address + pitch)) {}

  // It is 0 if `source` is not a tap.
  DEVICE u32 weight_of(int source) const {
    const bool is_tap = source >= first && source < end;
    return is_tap ? load<u32>(stepped(address, 2 + source - first, pitch)) : 0;
  }
};

struct Scratch {
  Converted converted;
  u32 resized[WARPS][3][SPAN];
};

// `sum + weight * value`. With floats, all three are their bits.
template <bool FLOATS> DEVICE u32 accumulate(u32 sum, u32 weight, u32 value) {
  if (!FLOATS) return sum + weight * value;
  const float product = fmul_rn(uint_as_float(weight), uint_as_float(value));
  return float_as_uint(fadd_rn(uint_as_float(sum), product));
}

DEVICE int level_of_fixed(u32 sum) { return clamp((int(sum) + (1 << 21)) >> 22, 0, 255); }

// Resizes across, for one column.
template <bool FLOATS> struct Column {
  Entry entry;
  u32 held[HELD_TAPS];

  DEVICE explicit Column(Entry entry) : entry(entry) {
    UNROLL for (int i = 0; i < HELD_TAPS; i++) held[i] = weight_of(entry.first + i);
  }

  DEVICE u32 weight_of(int x) const {
    const u32 weight = entry.weight_of(x);
    return FLOATS ? float_as_uint(uint_as_float(weight) * WEIGHT_SCALE) : weight;
  }

  // Adds the taps that lie in `chunk`, in OWN_ROWS rows from `rows` on.
  DEVICE void add_taps(Chunk chunk, const u8 (*rows)[3][CHUNK], u32 (&sums)[OWN_ROWS * 3]) const {
    const int start = max(entry.first, chunk.left), count = min(entry.end, chunk.right) - start;
    const auto add = [&](int tap, u32 weight) INLINED {
      UNROLL for (int i = 0; i < OWN_ROWS * 3; i++) {
        const u8 *line = rows[i / 3][i % 3] + (start - chunk.left);
        sums[i] = accumulate<FLOATS>(sums[i], weight, line[tap]);
      }
    };
    const int quick = start == entry.first ? min(count, HELD_TAPS) : 0;
    UNROLL for (int tap = 0; tap < HELD_TAPS; tap++) {
      if (tap < quick) add(tap, held[tap]);
    }
    ROLLED for (int tap = quick; tap < count; tap++) add(tap, weight_of(start + tap));
  }
};

// The whole block calls this. `top` and `bottom` are its rows of the resized picture.
template <bool FLOATS, class Converter>
DEVICE void filter(const Args &args, Converter converter, Scratch &scratch, int y, int top,
                   int bottom, u32 (&sums)[PIXELS * 3]) {
  const Canvas &canvas = args.canvas;
  const auto row_at = [&](int y) INLINED { return Entry(args.row_taps, y, canvas.height); };
  const auto column_at = [&](int x) INLINED {
    return Entry(args.column_taps, clamp(canvas.span_x() + x, 0, canvas.width - 1), canvas.width);
  };
  const int own_x = thread_y() % PIXELS * WARP + thread_x();
  const int own_rows = thread_y() / PIXELS * OWN_ROWS;
  const Entry own = row_at(clamp(y, top, bottom - 1)), own_column = column_at(own_x);
  const int start = row_at(top).first, end = row_at(bottom - 1).end;
  const int left = converter.aligned(column_at(0).first), right = column_at(SPAN - 1).end;
  const auto chunk_at = [&](int x, int y) INLINED -> Chunk {
    return {x, y, min(x + CHUNK, right), end};
  };
  converter.fetch(chunk_at(left, start));
  const Column<FLOATS> column(own_column);

  ROLLED for (int first = start; first < end; first += WARPS) {
    const u32 row_weights = own.weight_of(first + thread_x() % WARPS);
    u32 across[OWN_ROWS * 3] = {};
    ROLLED for (int x = left; x < right; x += CHUNK) {
      if (x > left) syncthreads();
      converter.convert(chunk_at(x, first), scratch.converted);
      const bool is_last = x + CHUNK >= right;
      converter.fetch(is_last ? chunk_at(left, first + WARPS) : chunk_at(x + CHUNK, first));
      syncthreads();
      if (first + own_rows >= end) continue;
      column.add_taps(chunk_at(x, first), scratch.converted + own_rows, across);
    }
    if (!FLOATS && (Arithmetic)args.mode == Arithmetic::ANTIALIAS) {
      UNROLL for (u32 &sum : across) sum = level_of_fixed(sum);
    }
    UNROLL for (int i = 0; i < OWN_ROWS * 3; i++) {
      scratch.resized[own_rows + i / 3][i % 3][own_x] = across[i];
    }
    syncthreads();
    ROLLED for (int row = max(own.first - first, 0); row < min(own.end - first, WARPS); row++) {
      const u32 weight = shfl(row_weights, row);
      UNROLL for (int i = 0; i < PIXELS * 3; i++) {
        const u32 value = scratch.resized[row][i % 3][i / 3 * WARP + thread_x()];
        sums[i] = accumulate<FLOATS>(sums[i], weight, value);
      }
    }
  }
}

// It does its work when it is made, since `resize` is not called by the warps of padding rows.
struct Filtered {
  const Args &args;
  u32 sums[PIXELS * 3] = {};

  DEVICE Filtered(const Args &args, int first_row) : args(args) {
    SHARED Scratch scratch;
    const Canvas &canvas = args.canvas;
    const int first = first_row - canvas.top;
    const int top = max(first, 0), bottom = min(first + WARPS, canvas.height);
    if (top >= bottom || !canvas.is_in_span()) return;
    const auto run = [&](auto converter) INLINED {
      if ((Arithmetic)args.mode == Arithmetic::COVERAGE) {
        filter<true>(args, converter, scratch, first + thread_y(), top, bottom, sums);
      } else {
        filter<false>(args, converter, scratch, first + thread_y(), top, bottom, sums);
      }
    };
    if (args.reading == Reading::SemiPlanar) run(SemiPlanarConverter{args.source});
    else run(Converter{args});
  }

  DEVICE int level_of(u32 sum) const {
    switch ((Arithmetic)args.mode) {
    case Arithmetic::COVERAGE: return min(float2int_rn(uint_as_float(sum) * SUM_SCALE), 255);
    case Arithmetic::MEAN: return min(float2int_rn(fmul_rn(sum, args.reciprocal)), 255);
    default: return level_of_fixed(sum);
    }
  }

  DEVICE void resize(int, Levels &levels) const {
    UNROLL for (int i = 0; i < PIXELS * 3; i++) levels[i / 3][i % 3] = level_of(sums[i]);
  }
};

KERNEL(WARP * WARPS, blocks_to_fit(2)) letterbox_filtered(Args args) {
  letterbox<false>(args.canvas, Filtered(args, block_y() * WARPS), block_y() * WARPS, 1);
}

// These take one round.
KERNEL(WARP * WARPS, blocks_to_fit(2)) letterbox_batch_filtered(BatchArgs batch) {
  SHARED Args args;
  const int top = fetch_slot(batch, args);
  letterbox(args.canvas, Filtered(args, top), top, 1);
}

KERNEL(WARP * WARPS, blocks_to_fit(2)) letterbox_batch_filtered_to_nv12(BatchArgs batch) {
  SHARED Args args;
  const int top = fetch_slot(batch, args);
  letterbox_to_nv12(args.canvas, Filtered(args, top), top, 1);
}
