// The bilateral filter, with a mirrored border. A block loads a tile, and a thread takes one column
// of COLUMN rows.
#include "block.cuh"

constexpr int WARPS = 8, THREADS = WARPS * WARP;
constexpr int TILE_WIDTH = 64, TILE_HEIGHT = 32, COLUMN = 8;
// Mirrors `ops::smooth`.
constexpr int MAX_BILATERAL_RADIUS = 15;

struct Args {
  Plane input, output;
  // `taps` are four words each: a tile offset from the centre, that offset rotated by 90 degrees,
  // their weight, and padding. The two negated offsets share the weight. `likeness` holds the range
  // weight for each difference in level.
  u64 taps, likeness;
  int radius, tap_count, width;
  // The weight of the centre pixel, including its range weight.
  u32 centre_weight;
};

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
