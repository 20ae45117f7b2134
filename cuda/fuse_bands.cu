// Splits pictures into frequency bands, fuses each band and reconstructs the result. Samples are in
// sixteenths of an 8-bit level. `ops/fuse/cpu/bands.rs` does the same arithmetic.
//
// `fuse_reduce`  a thread makes 2x2 samples of the next level of one input's pyramid.
//                Extra rows of blocks copy planes, which saves separate launches for the copies.
// `fuse_expand`  a thread takes 2x2 samples. Those on a block's edge are a halo and store nothing.
// The others     a thread takes one sample; in `fuse_lift`, one sample of one input.
#include "block.cuh"

constexpr int WARPS = 8, THREADS = WARPS * WARP, EXPAND_WARPS = 16;
// These mirror `ops::fuse`.
constexpr int MAX_SENSORS = 8;
constexpr float NOISE_ENERGY = 9 * 256;
enum Rule : u32 { ACTIVITY, MAX, AVERAGE, MASKS };
enum Lifting : u32 { IS_VERTICAL = 1, IS_INVERSE = 2 };

// A plane of signed 16-bit samples if `gain` is 0, else of bytes scaled by `gain / 4096`.
struct Level {
  u64 address;
  u32 pitch;
  u16 gain;
  u8 black, step;

  DEVICE u64 row(int y) const { return stepped(address, y, pitch); }
  DEVICE int of_byte(int byte) const { return (byte * gain + (black << 12) + 128) >> 8; }
  DEVICE int at(int x, int y) const {
    return gain ? of_byte(load<u8>(row(y) + x)) : (short)load<u16>(row(y) + x * step);
  }
  DEVICE void set(int x, int y, int value) const {
    if (gain) store<u8>(row(y) + x, clamp((value + 8) >> 4, 0, 255));
    else store<u16>(row(y) + x * step, clamp(value, -32768, 32767));
  }
};

using Levels = Level[MAX_SENSORS];

struct Args {
  // Per input: the current level, the next level or the result, and the current level's mask.
  Levels first, second, masks;
  Level coarse, target;
  float weights[MAX_SENSORS];
  // The size of the current level.
  int width, height;
  int count;
  // A `Rule`, or for `fuse_lift` its `Lifting`.
  u32 mode;
  // `fuse_reduce` also copies up to two planes, each given as a source and a target.
  Plane copies[2][2];
};

struct Choice {
  float sum = 0, total = 0;

  DEVICE void add(u32 rule, int value, float energy, float weight) {
    if (rule == MAX) {
      const float strength = fmul_rn(weight, max(value, -value));
      if (strength > total) sum = value, total = strength;
      return;
    }
    const float activity = fadd_rn(energy, NOISE_ENERGY);
    if (rule == ACTIVITY) weight = fmul_rn(weight, fmul_rn(activity, activity));
    sum = fmaf_rn(weight, value, sum), total = fadd_rn(total, weight);
  }

  DEVICE int result(u32 rule) const { return float2int_rn(rule == MAX ? sum : sum / total); }
};

DEVICE float weight_at(const Args &args, int input, int x, int y) {
  return args.mode == MASKS ? args.masks[input].at(x, y) : args.weights[input];
}

DEVICE void copy_rows(const Args &args, int y) {
  UNROLL for (int i = 0; i < 2; i++) {
    const Plane source = args.copies[i][0], target = args.copies[i][1];
    if (y >= source.rows) continue;
    for (int x = 16 * thread_x(); x < source.row_bytes; x += 4 * 16 * WARP) {
      const auto is_inside = [&](int part) INLINED {
        return x + 16 * WARP * part < source.row_bytes;
      };
      u32x4 parts[4];
      UNROLL for (int part = 0; part < 4; part++)
        parts[part] = is_inside(part) ? load<u32x4>(source.at(x + 16 * WARP * part, y)) : 0;
      UNROLL for (int part = 0; part < 4; part++)
        if (is_inside(part)) store(target.at(x + 16 * WARP * part, y), parts[part]);
    }
  }
}

KERNEL(THREADS) fuse_reduce(Args args) {
  const int copier = block_y() - (args.height + 4 * WARPS - 1) / (4 * WARPS) * args.count;
  if (copier >= 0) return block_x() ? void() : copy_rows(args, copier * WARPS + thread_y());
  const int input = block_y() % args.count, width = args.width, height = args.height;
  const int x = 4 * (block_x() * WARP + thread_x()),
            y = 4 * (block_y() / args.count * WARPS + thread_y());
  if (x >= width || y >= height) return;
  const Level source = args.first[input], target = args.second[input];

  int across[7][2];
  u64 rows[7];
  UNROLL for (int row = 0; row < 7; row++) rows[row] = source.row(mirrored(y + row - 2, height));
  if (source.gain && x > 0 && x + 4 < width) {
    UNROLL for (int row = 0; row < 7; row++) {
      const u64 at = rows[row] + x;
      const u32 before = load<u32>(at - 4), own = load<u32>(at), next = load<u32>(at + 4);
      across[row][0] = dp4a(own, 0x00010406, dp4a(before, 0x04010000, 0));
      across[row][1] = dp4a(own, 0x04060401, next & 255);
    }
  } else {
    int columns[7];
    UNROLL for (int i = 0; i < 7; i++) columns[i] = mirrored(x + i - 2, width);
    const auto read = [&](auto sample) INLINED {
      UNROLL for (int row = 0; row < 7; row++) {
        int it[7];
        UNROLL for (int i = 0; i < 7; i++)
          it[i] = load<decltype(sample)>(rows[row] + sizeof sample * columns[i]);
        across[row][0] = it[0] + 4 * (it[1] + it[3]) + 6 * it[2] + it[4];
        across[row][1] = it[2] + 4 * (it[3] + it[5]) + 6 * it[4] + it[6];
      }
    };
    // A Gaussian level is never negative, so it can be read as unsigned.
    if (source.gain) read(u8{});
    else read(u16{});
  }
  UNROLL for (int row = 0; row < 4; row += 2) {
    u32 pair = 0;
    UNROLL for (int i = 0; i < 2; i++) {
      const int sum = across[row][i] + 4 * (across[row + 1][i] + across[row + 3][i]) +
                      6 * across[row + 2][i] + across[row + 4][i];
      pair |= (source.gain ? (sum * source.gain + (source.black << 20) + 32768) >> 16
                           : (sum + 128) >> 8)
              << 16 * i;
    }
    if (y + row < height) store(target.row((y + row) / 2) + x, pair);
  }
}

// Computes the 2x2 samples that `cv2.pyrUp` makes from one coarse sample.
struct Expander {
  int columns[3], rows[3];

  DEVICE Expander(int x, int y, int last_x, int last_y)
      : columns{2 * (x ? x - 1 : min(1, last_x)), 2 * x, 2 * min(x + 1, last_x)},
        rows{y ? y - 1 : min(1, last_y), y, min(y + 1, last_y)} {}

  DEVICE int sample(const Level &level, int row, int column) const {
    return (short)load<u16>(level.row(rows[row]) + (u32)columns[column]);
  }

  DEVICE void expand(const Level &level, int (&quad)[4]) const {
    expand_from([&](int row, int column) INLINED { return sample(level, row, column); }, quad);
  }

  template <class Read> DEVICE void expand_from(Read read, int (&quad)[4]) const {
    int across[3][2];
    UNROLL for (int row = 0; row < 3; row++) {
      int it[3];
      UNROLL for (int i = 0; i < 3; i++) it[i] = read(row, i);
      across[row][0] = it[0] + 6 * it[1] + it[2], across[row][1] = 4 * (it[1] + it[2]);
    }
    UNROLL for (int i = 0; i < 2; i++) {
      quad[i] = (across[0][i] + 6 * across[1][i] + across[2][i] + 32) >> 6;
      quad[2 + i] = (4 * (across[1][i] + across[2][i]) + 32) >> 6;
    }
  }
};

using RowSums = u32x2[2][2][EXPAND_WARPS][WARP];

// Takes the inputs two at a time, so that their loads overlap. With IS_FIRST, `args.coarse` is
// unused, and the coarse level is computed here as the mean of the two inputs' coarsest levels.
template <bool IS_BYTES, bool IS_PAIR, bool IS_FIRST = false>
DEVICE void expand(const Args &args, RowSums &shared) {
  const int lane = thread_x(), warp = thread_y();
  const int last_x = (args.width - 1) / 2, last_y = (args.height - 1) / 2;
  const int own_x = block_x() * (WARP - 2) + lane - 1,
            own_y = block_y() * (EXPAND_WARPS - 2) + warp - 1;
  const int x = 2 * clamp(own_x, 0, last_x), y = 2 * clamp(own_y, 0, last_y);
  const bool is_inside = x == 2 * own_x && y == 2 * own_y;
  const bool has_right = x + 1 < args.width, has_lower = y + 1 < args.height;
  const Expander expander(x / 2, y / 2, last_x, last_y);
  int quad[4];
  const auto coarse = [&](int row, int column) INLINED {
    if (!IS_FIRST) return expander.sample(args.coarse, row, column);
    Choice mean;
    UNROLL for (int i = 0; i < 2; i++)
      mean.add(AVERAGE, expander.sample(args.second[i], row, column), 0, args.weights[i]);
    return mean.result(AVERAGE);
  };
  expander.expand_from(coarse, quad);
  Choice choices[4];

  for (int first = 0; first < (IS_PAIR ? 2 : args.count); first += 2) {
    int bands[2][4];
    u32x2 sums[2][2];
    UNROLL for (int which = 0; which < 2; which++) {
      // With an odd count the host repeats the last input, so this index is always valid.
      const Level &fine = args.first[first + which];
      int(&band)[4] = bands[which];
      expander.expand(args.second[first + which], band);
      UNROLL for (int row = 0; row < 2; row++) {
        const u64 start = fine.row(y + (row && has_lower));
        const u32 pair = IS_BYTES ? load<u16>(start + x) : load<u32>(start + 2 * x);
        const int left = IS_BYTES ? fine.of_byte(pair & 255) : pair & 0xffff;
        const int right = IS_BYTES ? fine.of_byte(pair >> 8) : pair >> 16;
        const bool has_row = is_inside && (row == 0 || has_lower);
        band[2 * row] = has_row ? left - band[2 * row] : 0;
        band[2 * row + 1] = has_row && has_right ? right - band[2 * row + 1] : 0;
      }
    }
    if (first > 0) syncthreads();
    UNROLL for (int which = 0; which < 2; which++) {
      UNROLL for (int row = 0; row < 2; row++) {
        const u32 left = bands[which][2 * row] * bands[which][2 * row];
        const u32 right = bands[which][2 * row + 1] * bands[which][2 * row + 1];
        shared[which][row][warp][lane] = sums[which][row] =
            u32x2{left + right + shfl_up(right, 1), left + right + shfl_down(left, 1)};
      }
    }
    syncthreads();
    UNROLL for (int which = 0; which < 2; which++) {
      if (!IS_PAIR && first + which >= args.count) break;
      const u32x2 both = sums[which][0] + sums[which][1];
      const u32x2 energies[2] = {both + shared[which][1][max(warp - 1, 0)][lane],
                                 both + shared[which][0][min(warp + 1, EXPAND_WARPS - 1)][lane]};
      UNROLL for (int i = 0; i < 4; i++) {
        const float weight = IS_PAIR ? args.weights[which]
                                     : weight_at(args, first + which, x + (i % 2 && has_right),
                                                 y + (i / 2 && has_lower));
        choices[i].add(IS_PAIR ? ACTIVITY : args.mode, bands[which][i], energies[i / 2][i % 2],
                       weight);
      }
    }
  }

  if (!is_inside || lane == 0 || lane == WARP - 1 || warp == 0 || warp == EXPAND_WARPS - 1) return;
  UNROLL for (int i = 0; i < 4; i++) {
    quad[i] += choices[i].result(IS_PAIR ? ACTIVITY : args.mode);
    quad[i] = IS_BYTES ? clamp((quad[i] + 8) >> 4, 0, 255) : clamp(quad[i], -32768, 32767) & 0xffff;
  }
  UNROLL for (int row = 0; row < 2; row++) {
    if (row && !has_lower) return;
    if (IS_BYTES) store<u16>(args.target.row(y + row) + x, quad[2 * row] | quad[2 * row + 1] << 8);
    else store<u32>(args.target.row(y + row) + 2 * x, quad[2 * row] | (u32)quad[2 * row + 1] << 16);
  }
}

// The `_pair` kernels take exactly two inputs, and support only the ACTIVITY rule.
#define EXPAND(name, BLOCKS, ...)                                                                  \
  KERNEL(EXPAND_WARPS * WARP, BLOCKS) name(Args args) {                                            \
    SHARED RowSums shared;                                                                         \
    expand<__VA_ARGS__>(args, shared);                                                             \
  }
EXPAND(fuse_expand_bytes_pair, blocks_to_fit(3), true, true)
EXPAND(fuse_expand_words_pair, blocks_to_fit(3), false, true)
EXPAND(fuse_expand_first_pair, 1, false, true, true)
EXPAND(fuse_expand_bytes, 1, true, false)
EXPAND(fuse_expand_words, 1, false, false)

KERNEL(THREADS) fuse_average(Args args) {
  const int x = block_x() * WARP + thread_x(), y = block_y() * WARPS + thread_y();
  if (x >= args.width || y >= args.height) return;
  Choice choice;
  for (int i = 0; i < args.count; i++)
    choice.add(AVERAGE, args.first[i].at(x, y), 0, weight_at(args, i, x, y));
  args.target.set(x, y, choice.result(AVERAGE));
}

// Applies the CDF 5/3 wavelet along one axis. The bands are interleaved, with the low-pass band at
// the even positions.
KERNEL(THREADS) fuse_lift(Args args) {
  const int input = block_y() % args.count;
  const int x = block_x() * WARP + thread_x(), y = block_y() / args.count * WARPS + thread_y();
  if (x >= args.width || y >= args.height) return;
  const bool is_vertical = args.mode & IS_VERTICAL;
  const int place = is_vertical ? y : x, length = is_vertical ? args.height : args.width;
  const Level source = args.first[input];
  int it[5];
  UNROLL for (int i = 0; i < 5; i++) {
    const int at = mirrored(place + i - 2, length);
    it[i] = source.at(is_vertical ? x : at, is_vertical ? at : y);
  }
  const auto predicted = [](int a, int b) INLINED { return (a + b) >> 1; };
  const auto update = [](int a, int b) INLINED { return (a + b + 2) >> 2; };
  int value;
  if (length == 1) value = it[2];
  else if (args.mode & IS_INVERSE)
    value = place % 2
                ? it[2] + predicted(it[1] - update(it[0], it[2]), it[3] - update(it[2], it[4]))
                : it[2] - update(it[1], it[3]);
  else
    value = place % 2
                ? it[2] - predicted(it[1], it[3])
                : it[2] + update(it[1] - predicted(it[0], it[2]), it[3] - predicted(it[2], it[4]));
  args.second[input].set(x, y, value);
}

// Fuses the inputs' wavelet detail bands, and copies in the low-pass band, which is already fused.
KERNEL(THREADS) fuse_choose(Args args) {
  const int x = block_x() * WARP + thread_x(), y = block_y() * WARPS + thread_y();
  if (x >= args.width || y >= args.height) return;
  if ((x | y) % 2 == 0) return args.target.set(x, y, args.coarse.at(x / 2, y / 2));
  Choice choice;
  ROLLED for (int input = 0; input < args.count; input++) {
    float energy = 0;
    UNROLL for (int i = 0; i < 9; i++) {
      const int column = x + 2 * (i % 3 - 1), row = y + 2 * (i / 3 - 1);
      const bool is_inside = (u32)column < (u32)args.width && (u32)row < (u32)args.height;
      const float value = is_inside ? (short)load<u16>(args.first[input].row(row) + 2 * column) : 0;
      energy = fmaf_rn(value, value, energy);
    }
    choice.add(args.mode, args.first[input].at(x, y), energy, args.weights[input]);
  }
  args.target.set(x, y, choice.result(args.mode));
}
