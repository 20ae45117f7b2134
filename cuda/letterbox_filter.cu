// Letterboxes a frame, or a batch of them, with any number of taps, in one launch.
//
// A block goes down the source rows of its eight output rows, eight at a time, in three steps
// through shared memory. It converts the rows, so that no pixel is converted for each of its taps.
// Each thread resizes four rows across, for one column. Each warp adds those rows that its own
// output row weighs.
#include "letterbox_convert.cuh"

constexpr int OWN_ROWS = SPAN / WARP;

// A level, taken as a float's bits, is so many times 2^-149. That saves converting it, and scaling
// by powers of two changes no rounding.
constexpr float WEIGHT_SCALE = 0x1p120f, SUM_SCALE = 0x1p29f;
DEVICE u32 scaled(u32 weight) { return float_as_uint(uint_as_float(weight) * WEIGHT_SCALE); }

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

// A thread's OWN_ROWS rows of three channels.
constexpr int LINES = OWN_ROWS * 3;
using Lines = const u8 (*)[CHUNK];

// A column's first taps, whose weights stay in registers. They are read as whole words, since a
// load for each tap would be bound by shared memory. The first tap is `skip` bytes into its word.
template <bool FLOATS> struct Window;

// Holds all taps up to a scale of 6.5. A weight is split into its low half and a signed byte.
template <> struct Window<false> {
  static constexpr int WORDS = 4;
  u32 lows[WORDS][2], highs[WORDS];
  int taps, skip;

  DEVICE Window(const Entry &entry, int skip)
      : taps(min(entry.end - entry.first, 4 * WORDS - skip)), skip(skip) {
    UNROLL for (int word = 0; word < WORDS; word++) {
      u32 it[4];
      UNROLL for (int i = 0; i < 4; i++) it[i] = entry.weight_of(entry.first - skip + 4 * word + i);
      lows[word][0] = byte_perm(it[0], it[1], 0x5410);
      lows[word][1] = byte_perm(it[2], it[3], 0x5410);
      highs[word] = byte_perm(byte_perm(it[0], it[1], 0x62), byte_perm(it[2], it[3], 0x62), 0x5410);
    }
  }

  DEVICE void weigh(Lines lines, int first, u32 (&sums)[LINES]) const {
    u32 upper[LINES] = {};
    UNROLL for (int word = 0; word < WORDS; word++) {
      if (word > 0 && 4 * word >= skip + taps) break;
      UNROLL for (int i = 0; i < LINES; i++) {
        const u32 bytes = ((const u32 *)&lines[i][first - skip])[word];
        sums[i] = dp2a<1>(lows[word][1], bytes, dp2a<0>(lows[word][0], bytes, sums[i]));
        upper[i] = dp4a_signed(bytes, highs[word], upper[i]);
      }
    }
    UNROLL for (int i = 0; i < LINES; i++) sums[i] += upper[i] << 16;
  }
};

// Holds all taps up to a scale of 7.
template <> struct Window<true> {
  static constexpr int WORDS = 3, MOST_TAPS = 4 * (WORDS - 1);
  u32 weights[MOST_TAPS];
  int taps, skip;

  DEVICE Window(const Entry &entry, int skip)
      : taps(min(entry.end - entry.first, MOST_TAPS)), skip(skip) {
    UNROLL for (int i = 0; i < MOST_TAPS; i++) {
      weights[i] = scaled(entry.weight_of(entry.first + i));
    }
  }

  DEVICE void weigh(Lines lines, int first, u32 (&sums)[LINES]) const {
    u32 bytes[LINES], next[LINES];
    UNROLL for (int i = 0; i < LINES; i++) next[i] = *(const u32 *)&lines[i][first - skip];
    UNROLL for (int tap = 0; tap < MOST_TAPS; tap++) {
      if (tap > 0 && tap >= taps) break;
      UNROLL for (int i = 0; i < LINES; i++) {
        if (tap % 4 == 0) {
          const u32 word = ((const u32 *)&lines[i][first - skip])[tap / 4 + 1];
          bytes[i] = straddle(next[i], word, skip), next[i] = word;
        }
        sums[i] = accumulate<true>(sums[i], weights[tap], byte_of(bytes[i], tap % 4));
      }
    }
  }
};

// Adds a column's taps that lie in `chunk`.
template <bool FLOATS>
DEVICE void add_taps(const Entry &column, const Window<FLOATS> &window, Chunk chunk, Lines lines,
                     u32 (&sums)[LINES]) {
  int x = max(column.first, chunk.left);
  if (u32(column.first - chunk.left) <= CHUNK - 4 * window.WORDS) {
    window.weigh(lines, x - chunk.left, sums);
    x += window.taps;
  }
  ROLLED for (; x < min(column.end, chunk.right); x++) {
    const u32 weight = FLOATS ? scaled(column.weight_of(x)) : column.weight_of(x);
    UNROLL for (int i = 0; i < LINES; i++) {
      sums[i] = accumulate<FLOATS>(sums[i], weight, lines[i][x - chunk.left]);
    }
  }
}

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
  const Window<FLOATS> window(own_column, (own_column.first - left) & 3);

  ROLLED for (int first = start; first < end; first += WARPS) {
    const u32 row_weights = own.weight_of(first + thread_x() % WARPS);
    u32 across[LINES] = {};
    ROLLED for (int x = left; x < right; x += CHUNK) {
      if (x > left) syncthreads();
      converter.convert(chunk_at(x, first), scratch.converted);
      const bool is_last = x + CHUNK >= right;
      converter.fetch(is_last ? chunk_at(left, first + WARPS) : chunk_at(x + CHUNK, first));
      syncthreads();
      if (first + own_rows >= end) continue;
      add_taps(own_column, window, chunk_at(x, first), scratch.converted + own_rows * 3, across);
    }
    if (!FLOATS && (Arithmetic)args.mode == Arithmetic::ANTIALIAS) {
      UNROLL for (u32 &sum : across) sum = level_of_fixed(sum);
    }
    UNROLL for (int i = 0; i < LINES; i++) {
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
