// Gaussian and bilateral filters, with a mirrored border.
//
// `gaussian_N`    8-bit grey and radius N, in registers: a thread takes 4 pixels of STRIP rows.
// `gaussian_any`  a warp takes SEGMENT samples of a row: vertically into shared memory, and then
//                 horizontally.
// `bilateral`     a block loads a tile, and a thread takes one column of COLUMN rows.
#include "block.cuh"

constexpr int WARPS = 8, THREADS = WARPS * WARP;
constexpr int STRIP = 8, SEGMENT = 256, TILE_WIDTH = 64, TILE_HEIGHT = 32, COLUMN = 8;
// These mirror `ops::smooth`.
constexpr int MAX_GAUSSIAN_RADIUS = 31, MAX_BILATERAL_RADIUS = 15;

struct Args {
  Plane input, output;
  // A Gaussian's `taps` are 32-bit weights, from the centre outwards. A bilateral filter's are four
  // words each: a tile offset from the centre, that offset rotated by 90 degrees, their weight, and
  // padding. The two negated offsets share the weight. `likeness` holds the range weight for each
  // difference in level.
  u64 taps, likeness;
  // `gaussian_N`'s weights, one byte per pixel from 8 left of the centre to 7 right of it.
  u32 weights[4];
  int radius, tap_count, width;
  // The bilateral filter's weight for the centre pixel, including its range weight.
  u32 centre_weight;
};

template <int RADIUS> DEVICE void gaussian_in_registers(const Args &args) {
  const int x = (block_x() * WARP + thread_x()) * 4, top = (block_y() * WARPS + thread_y()) * STRIP;
  const int width = args.width, height = args.input.rows;
  if (x >= width || top >= height) return;
  const bool is_first = x == 0, is_last = x + 4 >= width, is_at_edge = is_first || x + 8 > width;

  u32 words[STRIP + 2 * RADIUS][3];
  UNROLL for (int row = 0; row < STRIP + 2 * RADIUS; row++) {
    const int y = top + row - RADIUS;
    const u64 at = args.input.at(x, max(y < height ? max(y, -y) : 2 * height - 2 - y, 0));
    words[row][0] = is_first ? 0 : load<u32>(at - 4);
    words[row][1] = load<u32>(at);
    words[row][2] = is_last ? 0 : load<u32>(at + 4);
  }
  if (is_at_edge) {
    u32 for_own = 0, for_next = 0;
    UNROLL for (int i = 0; i < 4; i++) {
      const auto source = [&](int at) INLINED { return min(at, 2 * width - 2 - at) - x; };
      for_own |= clamp(source(x + i) + 4, 0, 7) << 4 * i;
      for_next |= clamp(source(x + 4 + i) + (is_last ? 4 : 0), 0, 7) << 4 * i;
    }
    UNROLL for (auto &[before, own, next] : words) {
      if (is_first) before = byte_perm(own, next, 0x1234);
      next = byte_perm(is_last ? before : own, is_last ? own : next, for_next);
      own = byte_perm(before, own, for_own);
    }
  }

  u32 across[STRIP + 2 * RADIUS][4] = {};
  UNROLL for (int i = 0; i < 4; i++) {
    UNROLL for (int word = 0; word < 3; word++) {
      const int first = 4 * word - 4 - i;
      if (first > RADIUS || first + 3 < -RADIUS) continue;
      const u32 weights = straddle(args.weights[(first + 8) / 4],
                                   args.weights[((first + 8) / 4 + 1) % 4], (first + 8) % 4);
      UNROLL for (int row = 0; row < STRIP + 2 * RADIUS; row++)
        across[row][i] = dp4a(words[row][word], weights, across[row][i]);
    }
  }
  UNROLL for (int row = 0; row < STRIP; row++) {
    u32 sums[4];
    UNROLL for (int i = 0; i < 4; i++) {
      sums[i] = 32768;
      UNROLL for (int tap = -RADIUS; tap <= RADIUS; tap++)
        sums[i] += across[row + RADIUS + tap][i] *
                   (args.weights[(tap + 8) / 4] >> (tap + 8) % 4 * 8 & 255);
    }
    const u32 levels =
        byte_perm(byte_perm(sums[0], sums[1], 0x62), byte_perm(sums[2], sums[3], 0x62), 0x5410);
    if (top + row < height) store(args.output.at(x, top + row), levels);
  }
}

KERNEL(THREADS) gaussian_1(Args args) { gaussian_in_registers<1>(args); }
KERNEL(THREADS) gaussian_2(Args args) { gaussian_in_registers<2>(args); }
KERNEL(THREADS) gaussian_3(Args args) { gaussian_in_registers<3>(args); }
KERNEL(THREADS) gaussian_4(Args args) { gaussian_in_registers<4>(args); }

using Segments = u32x4[WARPS][SEGMENT / 4 + 2 * (MAX_GAUSSIAN_RADIUS + 1)];

template <class Sample, class Sum, int CHANNELS>
DEVICE void gaussian(const Args &args, Segments &rows) {
  const int first = block_x() * SEGMENT, y = block_y() * WARPS + thread_y(), radius = args.radius;
  if (y >= args.input.rows) return;
  const int count = min(args.width * CHANNELS - first, SEGMENT), reach = radius * CHANNELS;
  const auto tap = [&](int distance) INLINED { return load<u32>(args.taps + 4 * distance); };
  const auto start = [&](int row) INLINED {
    return args.input.at(0, mirrored(row, args.input.rows));
  };
  const auto sum_down = [&](auto read) INLINED {
    auto sum = tap(0) * read(start(y));
    ROLLED for (int k = 1; k <= radius; k++)
      sum += tap(k) * (read(start(y - k)) + read(start(y + k)));
    return sum;
  };
  const int margin = (reach + 3) & ~3;
  u32x4 *const columns = rows[thread_y()];
  for (int group = thread_x(); 4 * group < count + margin + reach; group += WARP) {
    const int at = first - margin + 4 * group;
    if (sizeof(Sample) == 1 && at >= 0 && at + 4 <= args.width * CHANNELS) {
      // The taps add up to 256, so each sum fits 16 bits and a word holds two.
      const u32x2 sums = sum_down([&](u64 row) INLINED {
        const u32 word = load<u32>(row + at);
        return u32x2{word, word >> 8} & 0x00ff00ff;
      });
      columns[group] = u32x4{sums.x & 0xffff, sums.y & 0xffff, sums.x >> 16, sums.y >> 16};
      continue;
    }
    u32 bytes[4];
    UNROLL for (int i = 0; i < 4; i++) {
      const u32 shifted = at + i + margin * CHANNELS;
      bytes[i] =
          (mirrored(int(shifted / CHANNELS) - margin, args.width) * CHANNELS + shifted % CHANNELS) *
          sizeof(Sample);
    }
    columns[group] = sum_down([&](u64 row) INLINED {
      u32x4 samples;
      UNROLL for (int i = 0; i < 4; i++) samples[i] = load<Sample>(row + bytes[i]);
      return samples;
    });
  }
  syncwarp();

  const u32 *const centres = (const u32 *)columns + margin;
  const auto place = [&](int i) INLINED { return min(thread_x() + i * WARP, count - 1); };
  Sum sums[SEGMENT / WARP];
  UNROLL for (int i = 0; i < SEGMENT / WARP; i++)
    sums[i] = (Sum)tap(0) * centres[place(i)] + ((Sum)1 << (16 * sizeof(Sample) - 1));
  ROLLED for (int k = 1; k <= radius; k++) {
    const u32 weight = tap(k);
    UNROLL for (int i = 0; i < SEGMENT / WARP; i++)
      sums[i] +=
          weight * ((Sum)centres[place(i) - k * CHANNELS] + centres[place(i) + k * CHANNELS]);
  }
  const bool is_alpha = CHANNELS == 4 && thread_x() % 4 == 3;
  UNROLL for (int i = 0; i < SEGMENT / WARP; i++) {
    const int byte = (first + thread_x() + i * WARP) * sizeof(Sample);
    if (thread_x() + i * WARP >= count) return;
    store<Sample>(args.output.at(byte, y),
                  is_alpha ? load<Sample>(args.input.at(byte, y)) : sums[i] >> 16 * sizeof(Sample));
  }
}

// The number in a kernel's name is its bytes per pixel.
#define GAUSSIAN(name, ...)                                                                        \
  KERNEL(THREADS) name(Args args) {                                                                \
    SHARED Segments rows;                                                                          \
    gaussian<__VA_ARGS__>(args, rows);                                                             \
  }
GAUSSIAN(gaussian_any_1, u8, u32, 1)
GAUSSIAN(gaussian_any_2, u16, u64, 1)
GAUSSIAN(gaussian_any_3, u8, u32, 3)
GAUSSIAN(gaussian_any_4, u8, u32, 4)

constexpr int PITCH = TILE_WIDTH + 2 * MAX_BILATERAL_RADIUS;
constexpr int TILE_CELLS = PITCH * (TILE_HEIGHT + 2 * MAX_BILATERAL_RADIUS);

// For 8-bit grey, each lane has its own column of `table`, so that lookups have no bank conflicts.
// The tile then holds levels multiplied by the table's row stride in bytes.
template <int BYTES, class Cell, int ENTRIES>
DEVICE void bilateral(const Args &args, Cell (&tile)[TILE_CELLS], u32 (&table)[ENTRIES]) {
  constexpr int CHANNELS = BYTES < 3 ? 1 : 3, SCALE = BYTES == 1 ? 4 * WARP : 1;
  const int left = block_x() * TILE_WIDTH, top = block_y() * TILE_HEIGHT, radius = args.radius;
  if constexpr (BYTES == 1) {
    const u32 own = load<u32>(args.likeness + 4 * thread_in_block());
    UNROLL for (int i = 0; i < WARP; i++)
      table[(thread_y() * WARP + i) * WARP + thread_x()] = shfl(own, i);
  } else {
    for (int i = thread_in_block(); i < ENTRIES; i += THREADS)
      table[i] = load<u32>(args.likeness + 4 * i);
  }
  // All of a column's loads are in flight together.
  constexpr int ROWS = (TILE_HEIGHT + 2 * MAX_BILATERAL_RADIUS + WARPS - 1) / WARPS;
  const int rows = (TILE_HEIGHT + 2 * radius - thread_y() + WARPS - 1) / WARPS;
  int ys[ROWS];
  UNROLL for (int i = 0; i < ROWS; i++)
    ys[i] = mirrored(min(top + thread_y() + i * WARPS - radius, args.input.rows + radius),
                     args.input.rows);
  for (int column = thread_x(); column < TILE_WIDTH + 2 * radius; column += WARP) {
    const int x = mirrored(min(left + column - radius, args.width + radius), args.width);
    u32 cells[ROWS];
    UNROLL for (int i = 0; i < ROWS; i++) {
      const u64 at = args.input.at(x * BYTES, i < rows ? ys[i] : ys[0]);
      cells[i] = BYTES == 2 ? load<u16>(at) : load<u8>(at) * SCALE;
      if (CHANNELS == 3) cells[i] |= load<u8>(at + 1) << 8 | load<u8>(at + 2) << 16;
    }
    UNROLL for (int i = 0; i < ROWS; i++)
      if (i < rows) tile[(thread_y() + i * WARPS) * PITCH + column] = cells[i];
  }
  syncthreads();

  const int column = thread_in_block() % TILE_WIDTH, row = thread_in_block() / TILE_WIDTH * COLUMN;
  const Cell *const own = tile + (row + radius) * PITCH + column + radius;
  const auto sample = [](u32 cell, int channel) INLINED -> u32 {
    return CHANNELS == 1 ? cell : byte_of(cell, channel);
  };
  const auto likeness_of = [&](u32 a, u32 b) INLINED {
    if (BYTES == 1) return *(const u32 *)((const u8 *)table + usad(a, b, 4 * thread_x()));
    return BYTES == 2 ? load<u32>(args.likeness + 4 * usad(a, b, 0)) : table[vsadu4(a, b)];
  };
  u32 centres[COLUMN], totals[COLUMN];
  u64 sums[COLUMN][CHANNELS];
  UNROLL for (int i = 0; i < COLUMN; i++) {
    centres[i] = own[i * PITCH];
    totals[i] = args.centre_weight;
    UNROLL for (int c = 0; c < CHANNELS; c++)
      sums[i][c] = mad_wide(0, args.centre_weight, sample(centres[i], c));
  }
  ROLLED for (int index = 0; index < args.tap_count; index++) {
    const u32x4 tap = load<u32x4>(args.taps + 16 * index);
    const Cell *const turns[] = {own + int(tap.x), own + int(tap.y), own - int(tap.x),
                                 own - int(tap.y)};
    UNROLL for (int i = 0; i < COLUMN; i++) {
      // Four products of a 14-bit range weight and a 16-bit sample fit in 32 bits.
      u32 total = 0, sum[CHANNELS] = {};
      UNROLL for (const Cell *turn : turns) {
        const u32 cell = turn[i * PITCH], likeness = likeness_of(cell, centres[i]);
        total += likeness;
        UNROLL for (int c = 0; c < CHANNELS; c++) sum[c] += likeness * sample(cell, c);
      }
      totals[i] += tap.z * total;
      UNROLL for (int c = 0; c < CHANNELS; c++) sums[i][c] = mad_wide(sums[i][c], tap.z, sum[c]);
    }
  }
  UNROLL for (int i = 0; i < COLUMN; i++) {
    const int byte = (left + column) * BYTES, y = top + row + i;
    if (left + column >= args.width || y >= args.output.rows) return;
    UNROLL for (int c = 0; c < CHANNELS; c++) {
      const int level = float2int_rn(float(sums[i][c] / SCALE) / float(totals[i]));
      if (BYTES == 2) store<u16>(args.output.at(byte, y), level);
      else store<u8>(args.output.at(byte + c, y), level);
    }
    if (BYTES == 4) store(args.output.at(byte + 3, y), load<u8>(args.input.at(byte + 3, y)));
  }
}

#define BILATERAL(BYTES, Cell, ENTRIES)                                                            \
  KERNEL(THREADS, BYTES < 3 ? blocks_to_fit(4) : 2) bilateral_##BYTES(Args args) {                 \
    SHARED Cell tile[TILE_CELLS];                                                                  \
    SHARED u32 table[ENTRIES];                                                                     \
    bilateral<BYTES>(args, tile, table);                                                           \
  }
BILATERAL(1, u16, 256 * WARP)
BILATERAL(2, u16, 1)
BILATERAL(3, u32, 766)
BILATERAL(4, u32, 766)
