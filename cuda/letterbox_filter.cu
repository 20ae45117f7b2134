// Letterboxes a frame, or a batch of them, with any number of taps, in one launch.
//
// A block goes down the source rows of its eight output rows, eight at a time, in three steps
// through shared memory. Each warp converts one of the rows, so that no pixel is converted for each
// of its taps. Each thread resizes four rows across, for one column. Each warp adds those rows that
// its own output row weighs.
#include "letterbox.cuh"

// The pairs of pixels that a lane has in flight.
constexpr int PAIRS = 5;
// The pixels of a row that are converted at once. That is a whole span's, up to a scale of 7.
constexpr int CHUNK = 3 * PAIRS * 2 * WARP;
constexpr int OWN_ROWS = SPAN / WARP;

// A level, taken as a float's bits, is so many times 2^-149. That saves converting it, and scaling
// by powers of two changes no rounding.
constexpr float WEIGHT_SCALE = 0x1p120f, SUM_SCALE = 0x1p29f;

// Mirrors `image::Arithmetic`, which says what each does.
enum class Arithmetic : int { CUBIC, ANTIALIAS, COVERAGE, MEAN };

// One position's taps in `image::Filter::words`, which explains the layout.
struct Entry {
  u64 address;
  int pitch, first, end;

  DEVICE Entry(u64 table, int position, int positions)
      : address(stepped(table, position, 4)), pitch(4 * positions), first(load<int>(address)),
        end(load<int>(address + pitch)) {}

  // Calls `add` with each tap from `from` up to `to`: its source, counted from `from`, and weight.
  template <class Add> DEVICE void for_each_tap(int from, int to, Add add) const {
    u64 weight = stepped(address, 2 + max(from - first, 0), pitch);
    const int stop = min(end, to) - from;
    ROLLED for (int tap = max(first - from, 0); tap < stop; tap++, weight += (u32)pitch) {
      add(tap, load<u32>(weight));
    }
  }
};

struct Scratch {
  u8 converted[WARPS][3][CHUNK];
  u32 resized[WARPS][3][SPAN];
};

// `sum + weight * value`. With floats, all three are their bits.
template <bool FLOATS> DEVICE u32 accumulate(u32 sum, u32 weight, u32 value) {
  if (!FLOATS) return sum + weight * value;
  const float product = fmul_rn(uint_as_float(weight), uint_as_float(value));
  return float_as_uint(fadd_rn(uint_as_float(sum), product));
}

DEVICE int level_of_fixed(u32 sum) { return clamp((int(sum) + (1 << 21)) >> 22, 0, 255); }

struct Converter {
  const Source &source;

  // Converts row `y` from `left`, which is even, up to `right`.
  template <Reading READING>
  DEVICE void read(int left, int right, int y, u8 (&converted)[3][CHUNK]) const {
    ROLLED for (int at = 2 * thread_x(); left + at < right; at += PAIRS * 2 * WARP) {
      Fetched pairs[PAIRS][2];
      UNROLL for (int i = 0; i < PAIRS; i++) {
        const int x = min(left + at + i * 2 * WARP, (right - 1) & ~1);
        source.fetch_pair<READING>(x, y, right - 1, pairs[i]);
      }
      UNROLL for (int i = 0; i < PAIRS; i++) {
        int levels[2][3];
        UNROLL for (int p = 0; p < 2; p++) source.convert<READING>(pairs[i][p], levels[p]);
        UNROLL for (int channel = 0; channel < 3; channel++) {
          *(u16 *)&converted[channel][at + i * 2 * WARP] =
              pack_clamped(levels[0][channel], levels[1][channel]);
        }
      }
    }
  }
};

// Adds the taps of `column` that lie in the chunk from `left`, in OWN_ROWS rows from `rows` on.
template <bool FLOATS>
DEVICE void add_taps(const Entry &column, int left, const u8 (*rows)[3][CHUNK],
                     u32 (&sums)[OWN_ROWS * 3]) {
  column.for_each_tap(left, left + CHUNK, [&](int x, u32 weight) INLINED {
    if (FLOATS) weight = float_as_uint(uint_as_float(weight) * WEIGHT_SCALE);
    UNROLL for (int i = 0; i < OWN_ROWS * 3; i++) {
      sums[i] = accumulate<FLOATS>(sums[i], weight, rows[i / 3][i % 3][x]);
    }
  });
}

// The whole block calls this. `top` and `bottom` are its rows of the resized picture.
template <bool FLOATS>
DEVICE void filter(const Args &args, Scratch &scratch, int y, int top, int bottom,
                   u32 (&sums)[PIXELS * 3]) {
  const Canvas &canvas = args.canvas;
  const auto row_at = [&](int y) INLINED { return Entry(args.row_taps, y, canvas.height); };
  const auto column_at = [&](int x) INLINED {
    return Entry(args.column_taps, clamp(canvas.span_x() + x, 0, canvas.width - 1), canvas.width);
  };
  const int own_x = thread_y() % PIXELS * WARP + thread_x();
  const int own_rows = thread_y() / PIXELS * OWN_ROWS;
  const Entry own = row_at(clamp(y, top, bottom - 1)), column = column_at(own_x);
  const int start = row_at(top).first, end = row_at(bottom - 1).end;
  const int left = column_at(0).first & ~1, right = column_at(SPAN - 1).end;

  ROLLED for (int first = start; first < end; first += WARPS) {
    const int row = first + thread_y();
    if (row + WARPS < end) {
      args.source.prefetch_at(left + (right - 1 - left) * thread_x() / (WARP - 1), row + WARPS);
    }
    u32 across[OWN_ROWS * 3] = {};
    ROLLED for (int chunk = left; chunk < right; chunk += CHUNK) {
      if (chunk > left) syncthreads();
      if (row < end) {
        in_any_reading(args, Converter{args.source}, chunk, min(chunk + CHUNK, right), row,
                       scratch.converted[thread_y()]);
      }
      syncthreads();
      if (first + own_rows >= end) continue;
      add_taps<FLOATS>(column, chunk, scratch.converted + own_rows, across);
    }
    if (!FLOATS && (Arithmetic)args.mode == Arithmetic::ANTIALIAS) {
      UNROLL for (u32 &sum : across) sum = level_of_fixed(sum);
    }
    UNROLL for (int i = 0; i < OWN_ROWS * 3; i++) {
      scratch.resized[own_rows + i / 3][i % 3][own_x] = across[i];
    }
    syncthreads();
    own.for_each_tap(first, first + WARPS, [&](int tap, u32 weight) INLINED {
      UNROLL for (int i = 0; i < PIXELS * 3; i++) {
        const u32 value = scratch.resized[tap][i % 3][i / 3 * WARP + thread_x()];
        sums[i] = accumulate<FLOATS>(sums[i], weight, value);
      }
    });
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
    if ((Arithmetic)args.mode == Arithmetic::COVERAGE) {
      filter<true>(args, scratch, first + thread_y(), top, bottom, sums);
    } else {
      filter<false>(args, scratch, first + thread_y(), top, bottom, sums);
    }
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
