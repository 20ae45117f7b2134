// Laplacian pyramids, and the mean of their coarsest levels.
//
// `fuse_reduce`   a thread makes 2x2 samples of the next level of one input's pyramid.
// `fuse_expand`   a thread takes 2x2 samples. Those on a block's edge are a halo and store nothing.
// `fuse_average`  a thread takes RUN samples of a row.
#include "fuse_bands.cuh"

constexpr int RUN = 8;

KERNEL(THREADS) fuse_reduce(Args args) {
  const Patch patch(args);
  if (copies_instead(args) || patch.is_outside(args)) return;
  const int input = patch.input, x = patch.x, y = patch.y, width = args.width, height = args.height;
  const Level source = args.first[input], target = args.second[input];

  int across[7][2];
  u64 rows[7];
  patch.find_rows(args, rows);
  if (patch.is_in_words(args)) {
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
        choices[i].add(IS_PAIR ? ACTIVITY : args.rule, bands[which][i], energies[i / 2][i % 2],
                       weight);
      }
    }
  }

  if (!is_inside || lane == 0 || lane == WARP - 1 || warp == 0 || warp == EXPAND_WARPS - 1) return;
  UNROLL for (int i = 0; i < 4; i++) {
    quad[i] += choices[i].result(IS_PAIR ? ACTIVITY : args.rule);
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

DEVICE void read_run(const Level &level, int x, int y, int width, int (&run)[RUN]) {
  if (level.gain) {
    const u32x2 bytes = load<u32x2>(level.row(y) + x);
    UNROLL for (int i = 0; i < RUN; i++) run[i] = level.of_byte(byte_of(bytes[i / 4], i % 4));
  } else {
    UNROLL for (int i = 0; i < RUN; i++) run[i] = level.at(min(x + i, width - 1), y);
  }
}

KERNEL(THREADS) fuse_average(Args args) {
  if (copies_instead(args)) return;
  const int x = (block_x() * WARP + thread_x()) * RUN, y = block_y() * WARPS + thread_y();
  if (x >= args.width || y >= args.height) return;
  Choice choices[RUN];
  // Two inputs at a time, so that their loads overlap. The host repeats the last of an odd count.
  ROLLED for (int first = 0; first < args.count; first += 2) {
    int runs[2][RUN], masks[RUN];
    UNROLL for (int i = 0; i < 2; i++) read_run(args.first[first + i], x, y, args.width, runs[i]);
    UNROLL for (int which = 0; which < 2; which++) {
      const int input = first + which;
      if (input >= args.count) continue;
      if (args.rule == MASKS) {
        read_run(args.masks[input], x, y, args.width, masks);
        UNROLL for (int i = 0; i < RUN; i++) choices[i].add(AVERAGE, runs[which][i], 0, masks[i]);
      } else {
        UNROLL for (int i = 0; i < RUN; i++) choices[i].add(AVERAGE, runs[which][i], 0,
                                                            args.weights[input]);
      }
    }
  }
  int results[RUN];
  UNROLL for (int i = 0; i < RUN; i++) results[i] = choices[i].result(AVERAGE);
  args.target.set(x, y, results);
}
