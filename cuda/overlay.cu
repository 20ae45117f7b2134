// Draws marks on a frame in place, and touches no other sample. Threads lie as `marks.cuh` says.
#include "marks.cuh"

// Mirrors `ops::overlay::Mark`: the edges; then the fill, the ink, and the offset and pitch of the
// ink's coverage (a pitch of 0 means no ink); then the band; then the stencil.
constexpr int MARK_BYTES = 80;

struct Args {
  Surface surface;
  u64 marks, stencils, atlas;
  int mark_count;
  u32 unused;
};

DEVICE void draw(const Args &args, u64 mark, int tile_x, int tile_y) {
  const Surface &surface = args.surface;
  const u32x4 edges = load<u32x4>(mark), look = load<u32x4>(mark + 16);
  const u32x4 band = load<u32x4>(mark + 32);
  const Stencil stencil(mark + 48);
  const int left = edges.x, top = edges.y, pitch = look.w;
  const int grain_x = surface.channels[1].shift_x, grain_y = surface.channels[1].shift_y;
  const auto paint = [&](int index, const Channel &channel, int x, int y) INLINED {
    const int distance = band.x * (x & ~grain_x) + band.y * (y & ~grain_y) + band.z;
    if (max(distance, -distance) > (int)band.w) return;
    const u64 sample = channel.at(x, y);
    int level = byte_of(look.x, index);
    if (stencil.exists()) {
      if (!stencil.covers(args.stencils, x & ~grain_x, y & ~grain_y)) return;
      level = (3 * level + 5 * surface.level_at(sample) + 4) >> 3;
    } else if (pitch > 0) {
      // Average the coverage of the 1, 2 or 4 pixels that share the sample, always in four loads.
      const u64 near = args.atlas + look.z + (y - top) * pitch + (x - left);
      const u64 far = near + channel.shift_y * pitch;
      const int cover = load<u8>(near) + load<u8>(near + channel.shift_x) + load<u8>(far) +
                        load<u8>(far + channel.shift_x);
      level = (byte_of(look.y, index) * cover + level * (1020 - cover) + 510) / 1020;
    }
    surface.set(sample, level);
  };
  surface.for_each_sample(edges, tile_x, tile_y, paint);
}

KERNEL(WARP * WARPS) overlay(Args args) {
  const int x = block_x() * WARP, y = (block_y() * WARPS + thread_y()) * TILE_ROWS;
  for_each_mark(args.marks, args.mark_count, MARK_BYTES, x, y,
                [&](u64 mark) INLINED { draw(args, mark, x, y); });
}
