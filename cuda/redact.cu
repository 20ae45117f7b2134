// Hides patches of a frame in place, in one launch.
//
// Blocks draw tickets. In the first ones each warp takes the mean of one cell. The rest each paint
// a tile, as `marks.cuh` says, once all means are taken. A block that waits holds a later ticket
// than any that it waits for, so those are running already.
#include "marks.cuh"

// Mirrors `ops::redact::Patch`: the edges; then the first cell, the cells' side, and how many
// there are across and down; then the stencil.
constexpr int PATCH_BYTES = 64;

// Mirrors `ops::redact::Method`.
enum class Method : int { PIXELATE, BLUR, FILL };

struct Args {
  Surface surface;
  // Two words that start as zero: the tickets drawn, and the blocks that have stored their means.
  u64 counters;
  // A cell is four 16-bit edges. Its means, a byte for each channel, replace the first two.
  u64 patches, cells;
  // A tile is the 16-bit x and y of its corner.
  u64 tiles, stencils;
  int patch_count, cell_count;
  Method method;
  u32 fill;
};

DEVICE void take_means(const Surface &surface, u64 cell) {
  const u32x2 edges = load<u32x2>(cell);
  const int left = edges.x & 0xffff, top = edges.x >> 16;
  const int right = edges.y & 0xffff, bottom = edges.y >> 16;
  u32 means = 0;
  UNROLL for (int index = 0; index < 4; index++) {
    if (index >= surface.channel_count) continue;
    const Channel &channel = surface.channels[index];
    const int across = ((right - left - 1) >> channel.shift_x) + 1;
    const int count = across * (((bottom - top - 1) >> channel.shift_y) + 1);
    u32 sum = 0;
    for (int at = thread_x(); at < count; at += WARP) {
      sum += surface.level_at(channel.at(left + (at % across << channel.shift_x),
                                         top + (at / across << channel.shift_y)));
    }
    UNROLL for (int distance = WARP / 2; distance > 0; distance /= 2) sum += shfl_down(sum, distance);
    means |= (sum + count / 2) / count << 8 * index;
  }
  if (thread_x() == 0) store(cell, means);
}

DEVICE void hide(const Args &args, u64 patch, int tile_x, int tile_y) {
  const u32x4 edges = load<u32x4>(patch), grid = load<u32x4>(patch + 16);
  const Stencil stencil(patch + 32);
  const int side = grid.y, columns = grid.z, rows = grid.w;
  const int grain_x = args.surface.channels[1].shift_x, grain_y = args.surface.channels[1].shift_y;
  const auto paint = [&](int index, const Channel &channel, int x, int y) INLINED {
    if (stencil.exists() && !stencil.covers(args.stencils, x & ~grain_x, y & ~grain_y)) return;
    const auto mean = [&](int column, int row) INLINED {
      return byte_of(load_volatile<u32>(stepped(args.cells, grid.x + row * columns + column, 8)), index);
    };
    const int across = x - edges.x, down = y - edges.y;
    int level = byte_of(args.fill, index);
    if (args.method == Method::PIXELATE) level = mean(across / side, down / side);
    if (args.method == Method::BLUR) {
      // In 256ths of a cell, from the first cell's centre.
      const int u = clamp((256 * across + 128) / side - 128, 0, 256 * (columns - 1));
      const int v = clamp((256 * down + 128) / side - 128, 0, 256 * (rows - 1));
      const auto in_row = [&](int row) INLINED {
        return mean(u >> 8, row) * (256 - (u & 255)) + mean((u + 255) >> 8, row) * (u & 255);
      };
      level = (in_row(v >> 8) * (256 - (v & 255)) + in_row((v + 255) >> 8) * (v & 255) + 32768) >> 16;
    }
    args.surface.set(channel.at(x, y), level);
  };
  args.surface.for_each_sample(edges, tile_x, tile_y, paint);
}

KERNEL(WARP * WARPS) redact(Args args) {
  SHARED int ticket;
  const bool is_first = thread_x() == 0 && thread_y() == 0;
  const int averagers = (args.cell_count + WARPS - 1) / WARPS;
  if (is_first) {
    ticket = atomic_add(args.counters, 1);
    while (ticket >= averagers && load_volatile<int>(args.counters + 4) < averagers) {
    }
    threadfence();
  }
  syncthreads();
  if (ticket < averagers) {
    const int cell = ticket * WARPS + thread_y();
    if (cell < args.cell_count) take_means(args.surface, stepped(args.cells, cell, 8));
    threadfence();
    syncthreads();
    if (is_first) atomic_add(args.counters + 4, 1);
    return;
  }
  const u32 tile = load<u32>(stepped(args.tiles, ticket - averagers, 4));
  const int x = tile & 0xffff, y = (tile >> 16) + thread_y() * TILE_ROWS;
  for_each_mark(args.patches, args.patch_count, PATCH_BYTES, x, y,
                [&](u64 patch) INLINED { hide(args, patch, x, y); });
}
