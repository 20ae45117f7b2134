// `morph_directions` and `morph_sizes` choose an element for each sample, as
// `ops/morph/adaptive.rs` defines it. `morph_select` then takes each sample from the plane that was
// filtered with its size.
#include "block.cuh"
#include "morph.cuh"

constexpr int WARPS = 8;
constexpr int THREADS = WARPS * WARP;
constexpr int STRIP_ROWS = 32;
// The samples of a row for which a lane chooses.
constexpr int RUN = THREADS / WARP;
constexpr int DIRECTIONS = 16;
constexpr int SIZES = 5;

using i64 = long long;

struct GuideArgs {
  Plane input;
  Plane output;
  int pixel_bytes;
  int radius;
  // From each direction of the first quarter to the next: how far the cosine falls and the sine
  // rises.
  int turns[DIRECTIONS / 4][2];
  i64 spreads[SIZES - 1];
};

// Running sums may wrap around. That is harmless, since the sum over any one window fits the signed
// type of the same size.
template <class Sum> struct Moments {
  Sum first, second;

  DEVICE Moments operator+(Moments other) const {
    return {first + other.first, second + other.second};
  }
  DEVICE Moments operator-(Moments other) const {
    return {first - other.first, second - other.second};
  }
};

template <class Sum> DEVICE Moments<Sum> shfl_up(Moments<Sum> moments, int distance) {
  return {shfl_up(moments.first, distance), shfl_up(moments.second, distance)};
}

DEVICE int as_signed(u32 sum) { return sum; }
DEVICE i64 as_signed(u64 sum) { return sum; }

// Walks down one channel of one column of the picture, turning round at its top and its bottom.
template <bool DEEP, bool BY_DIRECTION, class Sum> struct Walker {
  const Plane &input;
  // The addresses in the first row of the left neighbour, the column itself and the right one.
  const u64 (&columns)[3];
  int row, step;
  // Sobel's two filters across, for the last two rows that were read.
  int slopes[2] = {}, means[2] = {};

  // `next` will first give the moments of row `y`.
  DEVICE Walker(const Plane &input, const u64 (&columns)[3], int y)
      : input(input), columns(columns), row(mirrored(y - 1 - BY_DIRECTION, input.rows)),
        step(mirrored(y - BY_DIRECTION, input.rows) - row) {
    if (BY_DIRECTION) next(), next();
  }

  DEVICE Moments<Sum> next() {
    if (u32(row + step) >= (u32)input.rows) step = -step;
    row += step;
    const auto level = [&](int i) INLINED {
      return Samples<DEEP>::load_one(stepped(columns[i], row, input.pitch));
    };
    const int own = level(1);
    if (!BY_DIRECTION) return {Sum(own), Sum(own) * Sum(own)};
    const int left = level(0), right = level(2);
    const int slope = right - left, mean = left + 2 * own + right;
    // Outside the picture the moments are mirrored, and not the levels, so `step` undoes the turn.
    const int across = slopes[0] + 2 * slopes[1] + slope, down = step * (mean - means[0]);
    slopes[0] = slopes[1], slopes[1] = slope, means[0] = means[1], means[1] = mean;
    return {Sum(across + down) * Sum(across - down), Sum(2 * across) * Sum(down)};
  }
};

// The moments' signs give the quarter in which the energy is lowest. Within it the energy has one
// minimum, so the direction follows from how many turns lower it. The lowest index wins a tie.
template <class Signed> DEVICE int direction(const GuideArgs &args, Signed first, Signed second) {
  const bool is_left = first > 0, is_lower = second < 0, counts_down = is_left != is_lower;
  const Signed across = is_left ? first : -first, down = is_lower ? second : -second;
  int turns = 0;
  UNROLL for (int k = 0; k < DIRECTIONS / 4; k++) {
    // Counting down from 16 is counting up from 0, for the first turn.
    const i64 bias = counts_down && (k > 0 || is_left) ? -1 : 0;
    turns += (i64)across * args.turns[k][0] + (i64)down * args.turns[k][1] + bias < 0;
  }
  return ((is_left ? DIRECTIONS / 2 : 0) + (counts_down ? -turns : turns)) & (DIRECTIONS - 1);
}

template <class Signed> DEVICE int size(const GuideArgs &args, Signed first, Signed second) {
  const int side = 2 * args.radius + 1;
  const i64 spread = (i64)second * (side * side) - (i64)first * first;
  int chosen = 0;
  UNROLL for (int k = 0; k < SIZES - 1; k++) chosen += spread >= args.spreads[k];
  return chosen;
}

// A gap after each run keeps the lanes in different banks.
template <class Sum> struct Row {
  Moments<Sum> sums[THREADS + THREADS / RUN];

  DEVICE Moments<Sum> &operator[](u32 column) { return sums[column + column / RUN]; }
};

// Turns a row of sums down into sums over the windows that start in a lane's run of columns.
template <class Sum>
DEVICE void sum_across(Row<Sum> &row, int radius, Moments<Sum> (&windows)[RUN]) {
  const int first = thread_x() * RUN;
  Moments<Sum> *const own = &row[first], before[RUN + 1] = {};
  UNROLL for (int i = 0; i < RUN; i++) before[i + 1] = before[i] + own[i];
  const Moments<Sum> start = sum_so_far_in_warp(before[RUN]) - before[RUN];
  UNROLL for (int i = 0; i <= RUN; i++) before[i] = before[i] + start;
  UNROLL for (int i = 0; i < RUN; i++) own[i] = before[i + 1];
  syncwarp();
  UNROLL for (int i = 0; i < RUN; i++) {
    windows[i] = row[min(first + i + 2 * radius, THREADS - 1)] - before[i];
  }
}

// A block handles one channel of a strip, WARPS rows at a time. First each thread walks down a
// column with a running sum, and then each warp sums one of those rows across, and chooses.
template <bool DEEP, bool BY_DIRECTION, class Sum> DEVICE void morph_guide(const GuideArgs &args) {
  constexpr int BYTES = Samples<DEEP>::BYTES;
  SHARED Row<Sum> rows[WARPS];
  const int channels = args.pixel_bytes / BYTES, width = args.input.row_bytes / args.pixel_bytes;
  const int radius = args.radius, chosen_columns = (THREADS - 2 * radius) / RUN * RUN;
  const int left = block_x() / channels * chosen_columns, channel = block_x() % channels;
  const int top = block_y() * STRIP_ROWS, end = min(top + STRIP_ROWS, args.input.rows);

  u64 columns[3];
  UNROLL for (int i = 0; i < 3; i++) {
    const int centre = fold(left + thread_in_block() - radius, width, Border::REFLECT);
    columns[i] = args.input.address + mirrored(centre + i - 1, width) * args.pixel_bytes + channel;
  }
  // The walk would otherwise wait for DRAM at every step.
  ROLLED for (int y = top - radius + thread_x(); y <= end + radius; y += WARP) {
    prefetch(stepped(columns[1], clamp(y, 0, args.input.rows - 1), args.input.pitch));
  }
  Walker<DEEP, BY_DIRECTION, Sum> entering(args.input, columns, top - radius), leaving = entering;
  Moments<Sum> column = {};
  ROLLED for (int i = 0; i < radius; i++) {
    UNROLL for (int half = 0; half < 2; half++) column = column + entering.next();
  }

  ROLLED for (int band = top; band < end; band += WARPS) {
    UNROLL for (Row<Sum> &row : rows) {
      const Moments<Sum> sum = row[thread_in_block()] = column + entering.next();
      column = sum - leaving.next();
    }
    syncthreads();
    Moments<Sum> windows[RUN];
    sum_across(rows[thread_y()], radius, windows);
    syncthreads();

    const int x = left + thread_x() * RUN, y = band + thread_y();
    if (x >= min(left + chosen_columns, width) || y >= end) continue;
    u32 choices[RUN];
    UNROLL for (int i = 0; i < RUN; i++) {
      const auto first = as_signed(windows[i].first), second = as_signed(windows[i].second);
      choices[i] = BY_DIRECTION ? direction(args, first, second) : size(args, first, second);
    }
    const u64 address = args.output.at(x * args.pixel_bytes + channel, y);
    if (channels == 1) {
      using Words = u32 __attribute__((ext_vector_type(RUN * BYTES / 4)));
      Words words = 0;
      UNROLL for (int i = 0; i < RUN; i++) words[i * BYTES / 4] |= choices[i] << i * BYTES % 4 * 8;
      store(address, words);
    } else {
      UNROLL for (int i = 0; i < RUN; i++) {
        if (x + i < width) store<u8>(address + i * channels, choices[i]);
      }
    }
  }
}

KERNEL(THREADS) morph_directions_8(GuideArgs args) { morph_guide<false, true, u32>(args); }
KERNEL(THREADS, blocks_to_fit(2)) morph_directions_16(GuideArgs args) {
  morph_guide<true, true, u64>(args);
}
KERNEL(THREADS) morph_sizes_8(GuideArgs args) { morph_guide<false, false, u32>(args); }
KERNEL(THREADS) morph_sizes_16(GuideArgs args) { morph_guide<true, false, u64>(args); }

struct SelectArgs {
  Plane choices;
  Plane candidates[SIZES];
  Plane output;
  Finish finish;
};

// A thread makes 16 bytes, and the warps of a block lie one below the other.
template <bool DEEP> DEVICE void morph_select(const SelectArgs &args) {
  using S = Samples<DEEP>;
  const int x = (block_x() * WARP + thread_x()) * 16, y = block_y() * WARPS + thread_y();
  if (x >= args.output.row_bytes || y >= args.output.rows) return;
  const u32x4 choices = load<u32x4>(args.choices.at(x, y));
  u32x4 result[1] = {}, taken[SIZES], candidates[SIZES];
  UNROLL for (int k = 0; k < SIZES; k++) {
    UNROLL for (int i = 0; i < 4; i++) {
      taken[k][i] = ~(S::above(choices[i] ^ k * S::ONES, 0) * S::WHITE);
    }
    // Neighbours mostly choose alike, so few of the planes are read.
    const bool is_chosen = taken[k].x | taken[k].y | taken[k].z | taken[k].w;
    candidates[k] = is_chosen ? load<u32x4>(args.candidates[k].at(x, y)) : 0;
  }
  UNROLL for (int k = 0; k < SIZES; k++) result[0] |= candidates[k] & taken[k];
  args.finish.store_rows<DEEP>(args.output, x, y, result);
}

KERNEL(WARP * WARPS) morph_select_8(SelectArgs args) { morph_select<false>(args); }
KERNEL(WARP * WARPS) morph_select_16(SelectArgs args) { morph_select<true>(args); }
