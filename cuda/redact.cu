// Hides patches of a frame in place, in one launch.
//
// Blocks draw tickets. The first ones each take the mean of one cell. The rest each paint
// a tile, as `marks.cuh` says, once all means are taken. A block that waits holds a later ticket
// than any that it waits for, so those are running already.
#include "block.cuh"
#include "marks.cuh"

// Mirrors `ops::redact::Patch`: the edges; then the first cell, the cells' side, and how many
// there are across and down; then the stencil.
constexpr int PATCH_BYTES = 64;

// Blocks that wait would otherwise keep others from their tickets.
constexpr int COUNTER_BYTES = 128;

// Mirrors `ops::redact::Method`.
enum class Method : int { PIXELATE, BLUR, FILL };

struct Args {
  Surface surface;
  // Two words that start as zero, COUNTER_BYTES apart: the tickets drawn, and the means stored.
  u64 counters;
  // A cell is four 16-bit edges. Its means, a byte for each channel, replace the first two.
  u64 patches, cells;
  // A tile is the 16-bit x and y of its corner.
  u64 tiles, stencils;
  int patch_count, cell_count;
  Method method;
  u32 fill;
};

// The whole block calls this. A lane takes a column, and the warps take turns with the rows.
template <bool DEEP> DEVICE void take_means(const Surface &surface, u64 cell) {
  // The rows of each channel that a warp has in flight.
  constexpr int IN_FLIGHT = DEEP ? 2 : 8;
  SHARED u32 of_warps[4][WARPS];
  const u32x2 edges = load<u32x2>(cell);
  const int left = edges.x & 0xffff, top = edges.x >> 16;
  const int width = (edges.y & 0xffff) - left, height = (edges.y >> 16) - top;
  const auto count = [](int length, int shift) INLINED { return ((length - 1) >> shift) + 1; };
  u32 sums[4] = {};
  ROLLED for (int first = thread_y(); first < height; first += WARPS * IN_FLIGHT) {
    ROLLED for (int column = thread_x(); column < width; column += WARP) {
      u32 samples[4][IN_FLIGHT] = {};
      UNROLL for (int index = 0; index < 4; index++) {
        const Channel &channel = surface.channels[index];
        const bool is_read =
            index < surface.channel_count && column < count(width, channel.shift_x);
        const int rows = is_read ? count(height, channel.shift_y) - first : 0;
        u64 sample = stepped(channel.at(left, top), first, channel.pitch);
        sample = stepped(sample, column, channel.step);
        UNROLL for (int i = 0; i < IN_FLIGHT; i++, sample += WARPS * channel.pitch) {
          if (i * WARPS < rows) {
            samples[index][i] = DEEP ? surface.level_at(sample) : load<u8>(sample);
          }
        }
      }
      UNROLL for (int i = 0; i < 4 * IN_FLIGHT; i++) sums[i % 4] += samples[i % 4][i / 4];
    }
  }
  UNROLL for (int index = 0; index < 4; index++) {
    const u32 sum = sum_so_far_in_warp(sums[index]);
    if (thread_x() == WARP - 1) of_warps[index][thread_y()] = sum;
  }
  syncthreads();
  if (thread_in_block() > 0) return;
  u32 means = 0;
  UNROLL for (int index = 0; index < 4; index++) {
    const Channel &channel = surface.channels[index];
    const u32 samples = count(width, channel.shift_x) * count(height, channel.shift_y);
    u32 sum = samples / 2;
    UNROLL for (int warp = 0; warp < WARPS; warp++) sum += of_warps[index][warp];
    means |= sum / samples << 8 * index;
  }
  store(cell, means);
}

// Divides by a cell's side. A float's quotient is at most one off.
struct Divider {
  int side;
  float reciprocal;

  DEVICE explicit Divider(int side) : side(side), reciprocal(1.0f / side) {}

  DEVICE int operator()(int value) const {
    const int quotient = float2int_rn(value * reciprocal);
    return quotient - (quotient * side > value);
  }
};

DEVICE void hide(const Args &args, u64 patch, int tile_x, int tile_y) {
  const Surface &surface = args.surface;
  const u32x4 edges = load<u32x4>(patch), grid = load<u32x4>(patch + 16);
  const Stencil stencil(patch + 32);
  const Divider in_cells(grid.y);
  const int columns = grid.z, rows = grid.w;
  const int grain_x = surface.channels[1].shift_x, grain_y = surface.channels[1].shift_y;
  const auto paint = [&](int index, const Channel &channel, int x, int y) INLINED {
    if (stencil.exists() && !stencil.covers(args.stencils, x & ~grain_x, y & ~grain_y)) return;
    const auto mean = [&](int column, int row) INLINED -> int {
      return load<u8>(stepped(args.cells, grid.x + row * columns + column, 8) + index);
    };
    const int across = x - edges.x, down = y - edges.y;
    int level = byte_of(args.fill, index);
    if (args.method == Method::PIXELATE) level = mean(in_cells(across), in_cells(down));
    if (args.method == Method::BLUR) {
      // In 256ths of a cell, from the first cell's centre.
      const int u = clamp(in_cells(256 * across + 128) - 128, 0, 256 * (columns - 1));
      const int v = clamp(in_cells(256 * down + 128) - 128, 0, 256 * (rows - 1));
      const auto in_row = [&](int row) INLINED {
        return mean(u >> 8, row) * (256 - (u & 255)) + mean((u + 255) >> 8, row) * (u & 255);
      };
      level = (in_row(v >> 8) * (256 - (v & 255)) + in_row((v + 255) >> 8) * (v & 255) + 32768) >> 16;
    }
    surface.set(channel.at(x, y), level);
  };
  surface.for_each_sample(edges, tile_x, tile_y, paint);
}

KERNEL(WARP * WARPS, blocks_to_fit(8)) redact(Args args) {
  SHARED int ticket;
  const u64 stored = args.counters + COUNTER_BYTES;
  const bool is_first = thread_in_block() == 0;
  if (is_first) ticket = atomic_add(args.counters, 1);
  syncthreads();
  if (ticket < args.cell_count) {
    const u64 cell = stepped(args.cells, ticket, 8);
    if (args.surface.depth_shift == 0) take_means<false>(args.surface, cell);
    else take_means<true>(args.surface, cell);
    if (is_first) threadfence(), atomic_add(stored, 1);
    return;
  }
  const u32 tile = load<u32>(stepped(args.tiles, ticket - args.cell_count, 4));
  if (is_first) {
    while (load_volatile<int>(stored) < args.cell_count) {
    }
    threadfence();
  }
  syncthreads();
  const int x = tile & 0xffff, y = (tile >> 16) + thread_y() * TILE_ROWS;
  for_each_mark(args.patches, args.patch_count, PATCH_BYTES, x, y,
                [&](u64 patch) INLINED { hide(args, patch, x, y); });
}
