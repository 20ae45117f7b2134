// Chooses an element for each sample, as `ops/morph/adaptive.rs` defines it, and picks among the
// results of several.
#include "morph.cuh"

constexpr int WARPS = 8;
constexpr int STRIP_ROWS = 32;
constexpr int DIRECTIONS = 16;
constexpr int SIZES = 5;

using i64 = long long;

struct GuideArgs {
  Plane input;
  Plane output;
  int pixel_bytes;
  int radius;
  int by_direction;
  int unused;
  int directions[DIRECTIONS][2];
  i64 spreads[SIZES - 1];
};

struct Moments {
  i64 first, second;

  DEVICE void add(Moments other, int sign) { first += sign * other.first, second += sign * other.second; }
};

// One channel of one column of the picture.
template <bool DEEP> struct Column {
  const GuideArgs &args;
  // Of its left neighbour, itself and its right neighbour.
  int bytes[3];

  DEVICE Moments at(int y) const {
    const Plane &input = args.input;
    y = fold(y, input.rows, Border::REFLECT);
    if (!args.by_direction) {
      const i64 level = Samples<DEEP>::load_one(input.at(bytes[1], y));
      return {level, level * level};
    }
    int across = 0, down = 0;
    UNROLL for (int j = -1; j <= 1; j++) {
      const int row = fold(y + j, input.rows, Border::REFLECT);
      UNROLL for (int i = -1; i <= 1; i++) {
        const int level = Samples<DEEP>::load_one(input.at(bytes[i + 1], row));
        across += i * (2 - j * j) * level, down += j * (2 - i * i) * level;
      }
    }
    return {(i64)(across + down) * (across - down), (i64)(2 * across) * down};
  }
};

DEVICE int choice(const GuideArgs &args, Moments sums) {
  int chosen = 0;
  if (args.by_direction) {
    i64 lowest = 0;
    UNROLL for (int k = 0; k < DIRECTIONS; k++) {
      const i64 energy = sums.first * args.directions[k][0] - sums.second * args.directions[k][1];
      if (k == 0 || energy < lowest) lowest = energy, chosen = k;
    }
    return chosen;
  }
  const int side = 2 * args.radius + 1;
  const i64 spread = side * side * sums.second - sums.first * sums.first;
  UNROLL for (int k = 0; k < SIZES - 1; k++) chosen += spread >= args.spreads[k];
  return chosen;
}

// A block takes one channel, and a thread walks down one column of it with a running sum. The
// outer threads only feed the others.
template <bool DEEP> DEVICE void morph_guide(const GuideArgs &args) {
  constexpr int THREADS = WARP * WARPS, BYTES = Samples<DEEP>::BYTES;
  SHARED Moments columns[2][THREADS];
  const int channels = args.pixel_bytes / BYTES, width = args.input.row_bytes / args.pixel_bytes;
  const int thread = thread_y() * WARP + thread_x(), radius = args.radius;
  const int x = block_x() / channels * (THREADS - 2 * radius) + thread - radius;
  const int top = block_y() * STRIP_ROWS, end = min(top + STRIP_ROWS, args.input.rows);

  Column<DEEP> column = {args, {}};
  UNROLL for (int i = 0; i < 3; i++) {
    const int pixel = fold(fold(x, width, Border::REFLECT) + i - 1, width, Border::REFLECT);
    column.bytes[i] = pixel * args.pixel_bytes + block_x() % channels;
  }
  Moments running = {};
  ROLLED for (int y = top - 2 * radius; y < end; y++) {
    running.add(column.at(y + radius), 1);
    if (y < top) continue;
    columns[y % 2][thread] = running;
    running.add(column.at(y - radius), -1);
    sync_block();
    if (thread < radius || thread >= THREADS - radius || x >= width) continue;
    Moments sums = {};
    for (int i = -radius; i <= radius; i++) sums.add(columns[y % 2][thread + i], 1);
    if (DEEP) store<u16>(args.output.at(column.bytes[1], y), choice(args, sums));
    if (!DEEP) store<u8>(args.output.at(column.bytes[1], y), choice(args, sums));
  }
}

KERNEL(WARP * WARPS) morph_guide_8(GuideArgs args) { morph_guide<false>(args); }
KERNEL(WARP * WARPS) morph_guide_16(GuideArgs args) { morph_guide<true>(args); }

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
  u32x4 result[1] = {load<u32x4>(args.candidates[0].at(x, y))};
  UNROLL for (int k = 1; k < SIZES; k++) {
    const u32x4 candidate = load<u32x4>(args.candidates[k].at(x, y));
    UNROLL for (int i = 0; i < 4; i++) {
      const u32 taken = S::above(choices[i], (k - 1) * S::ONES) * S::WHITE;
      result[0][i] = (result[0][i] & ~taken) | (candidate[i] & taken);
    }
  }
  args.finish.store_rows<DEEP>(args.output, x, y, result);
}

KERNEL(WARP * WARPS) morph_select_8(SelectArgs args) { morph_select<false>(args); }
KERNEL(WARP * WARPS) morph_select_16(SelectArgs args) { morph_select<true>(args); }
