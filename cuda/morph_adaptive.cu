// `morph_guide` chooses an element for each sample, as `ops/morph/adaptive.rs` defines it.
// `morph_select` then takes each sample from the plane that was filtered with its element.
#include "block.cuh"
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

DEVICE int as_signed(u32 sum) { return sum; }
DEVICE i64 as_signed(u64 sum) { return sum; }

// Walks down one channel of one column of the picture.
template <bool DEEP, class Sum> struct Walker {
  const GuideArgs &args;
  // The byte offsets in a row of the left neighbour, the column itself and the right neighbour.
  const int (&bytes)[3];
  int y;

  DEVICE Moments<Sum> next() {
    const Plane &input = args.input;
    const int centre = fold(y++, input.rows, Border::REFLECT), last = input.rows - 1;
    if (!args.by_direction) {
      const Sum level = Samples<DEEP>::load_one(input.at(bytes[1], centre));
      return {level, level * level};
    }
    const int rows[3] = {centre > 0 ? centre - 1 : min(1, last), centre,
                         centre < last ? centre + 1 : max(last - 1, 0)};
    int across = 0, down = 0;
    UNROLL for (int j = -1; j <= 1; j++) {
      UNROLL for (int i = -1; i <= 1; i++) {
        const int level = Samples<DEEP>::load_one(input.at(bytes[i + 1], rows[j + 1]));
        across += i * (2 - j * j) * level, down += j * (2 - i * i) * level;
      }
    }
    return {Sum(across + down) * Sum(across - down), Sum(2 * across) * Sum(down)};
  }
};

DEVICE int choice(const GuideArgs &args, i64 first, i64 second) {
  int chosen = 0;
  if (args.by_direction) {
    // Perpendicular directions have opposite energies, so only half of them are computed. The index
    // is in the key's low bits, so the lowest index wins a tie.
    i64 lowest = 0;
    UNROLL for (int k = 0; k < DIRECTIONS / 2; k++) {
      const i64 energy = first * args.directions[k][0] - second * args.directions[k][1];
      const i64 key =
          energy > 0 ? -energy * DIRECTIONS + k + DIRECTIONS / 2 : energy * DIRECTIONS + k;
      lowest = key < lowest ? key : lowest;
    }
    return lowest & (DIRECTIONS - 1);
  }
  const int side = 2 * args.radius + 1;
  const i64 spread = side * side * second - first * first;
  UNROLL for (int k = 0; k < SIZES - 1; k++) chosen += spread >= args.spreads[k];
  return chosen;
}

// A block handles one channel, and a thread walks down one column with a running sum. A window's
// sum is then a difference of prefix sums across one or two warps. The outer threads are a halo:
// they supply sums but store nothing.
template <bool DEEP, class Sum> DEVICE void morph_guide(const GuideArgs &args) {
  constexpr int THREADS = WARP * WARPS, BYTES = Samples<DEEP>::BYTES;
  SHARED Moments<Sum> sums[2][THREADS];
  const int channels = args.pixel_bytes / BYTES, width = args.input.row_bytes / args.pixel_bytes;
  const int thread = thread_y() * WARP + thread_x(), radius = args.radius;
  const int x = block_x() / channels * (THREADS - 2 * radius) + thread - radius;
  const int top = block_y() * STRIP_ROWS, end = min(top + STRIP_ROWS, args.input.rows);

  int bytes[3];
  UNROLL for (int i = 0; i < 3; i++) {
    const int pixel = fold(fold(x, width, Border::REFLECT) + i - 1, width, Border::REFLECT);
    bytes[i] = pixel * args.pixel_bytes + block_x() % channels;
  }
  Walker<DEEP, Sum> entering = {args, bytes, top - radius}, leaving = entering;
  Moments<Sum> column = {};
  ROLLED for (int i = 0; i < 2 * radius; i++) column = column + entering.next();

  ROLLED for (int y = top; y < end; y++) {
    Moments<Sum> sum = column + entering.next();
    column = sum - leaving.next();
    UNROLL for (int distance = 1; distance < WARP; distance *= 2) {
      const Moments<Sum> before = {shfl_up(sum.first, distance),
                                   shfl_up(sum.second, distance)};
      if (thread_x() >= distance) sum = sum + before;
    }
    auto &row = sums[y % 2];
    row[thread] = sum;
    syncthreads();
    if (thread < radius || thread >= THREADS - radius || x >= width) continue;

    const int before = thread - radius - 1, last = thread + radius;
    sum = row[last];
    if (before >= 0) sum = sum - row[before];
    if (before >= 0 && before / WARP != last / WARP) sum = sum + row[before | (WARP - 1)];
    const int chosen = choice(args, as_signed(sum.first), as_signed(sum.second));
    if (DEEP) store<u16>(args.output.at(bytes[1], y), chosen);
    if (!DEEP) store<u8>(args.output.at(bytes[1], y), chosen);
  }
}

KERNEL(WARP * WARPS) morph_guide_8(GuideArgs args) { morph_guide<false, u32>(args); }
KERNEL(WARP * WARPS) morph_guide_16(GuideArgs args) { morph_guide<true, u64>(args); }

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
