// Draws marks on a frame in place, and touches no other sample.
//
// A warp owns a tile, and a lane one column of its samples. The warp tests 32 marks at a time for
// overlap with its tile, and draws the hits in order, so the last one wins with no race.
#include "plane.cuh"

constexpr int WARPS = 4;
constexpr int TILE_ROWS = 8;

// Mirrors `ops::overlay::Mark`, as three vectors: the edges; then the fill, the ink, and the offset
// and pitch of the ink's coverage (a pitch of 0 means no ink); then the band.
constexpr int MARK_BYTES = 48;

struct Channel {
  u64 address;
  int pitch, step;
  int shift_x, shift_y;
};

struct Args {
  Channel channels[4];
  u64 marks, coverage;
  int channel_count, mark_count;
  // The left shift from an 8-bit level to a 16-bit sample, or 0 for 8-bit samples.
  int depth_shift;
  u32 unused;
};

DEVICE void draw(const Args &args, u64 mark, int tile_x, int tile_y) {
  const u32x4 edges = load<u32x4>(mark), look = load<u32x4>(mark + 16);
  const int left = edges.x, top = edges.y, right = edges.z, bottom = edges.w, pitch = look.w;
  const u32x4 band = load<u32x4>(mark + 32);
  const int grain_x = args.channels[1].shift_x, grain_y = args.channels[1].shift_y;
  UNROLL for (int index = 0; index < 4; index++) {
    const Channel &channel = args.channels[index];
    const int x = tile_x + (thread_x() << channel.shift_x);
    if (index >= args.channel_count || x < left || x >= min(right, tile_x + WARP)) continue;
    const int fill = byte_of(look.x, index), ink = byte_of(look.y, index);
    const int end = min(bottom, tile_y + TILE_ROWS);
    ROLLED for (int y = max(top, tile_y); y < end; y += 1 << channel.shift_y) {
      const int distance = band.x * (x & ~grain_x) + band.y * (y & ~grain_y) + band.z;
      if (max(distance, -distance) > (int)band.w) continue;
      int level = fill;
      if (pitch > 0) {
        // Average the coverage of the 1, 2 or 4 pixels that share the sample, always in four loads.
        const u64 near = args.coverage + look.z + (y - top) * pitch + (x - left);
        const u64 far = near + channel.shift_y * pitch;
        const int cover = load<u8>(near) + load<u8>(near + channel.shift_x) + load<u8>(far) +
                          load<u8>(far + channel.shift_x);
        level = (ink * cover + fill * (1020 - cover) + 510) / 1020;
      }
      const u64 row = stepped(channel.address, y >> channel.shift_y, channel.pitch);
      const u64 sample = stepped(row, x >> channel.shift_x, channel.step);
      if (args.depth_shift == 0) {
        store<u8>(sample, level);
      } else {
        // Store byte by byte, since another element's frame may have unaligned rows.
        store<u8>(sample, level << args.depth_shift);
        store<u8>(sample + 1, level << args.depth_shift >> 8);
      }
    }
  }
}

KERNEL(WARP * WARPS) overlay(Args args) {
  const int x = block_x() * WARP, y = (block_y() * WARPS + thread_y()) * TILE_ROWS;
  ROLLED for (int first = 0; first < args.mark_count; first += WARP) {
    const u64 marks = stepped(args.marks, first, MARK_BYTES);
    bool reaches = first + thread_x() < args.mark_count;
    if (reaches) {
      const u32x4 edges = load<u32x4>(marks + thread_x() * MARK_BYTES);
      const int left = edges.x, top = edges.y, right = edges.z, bottom = edges.w;
      reaches = left < x + WARP && right > x && top < y + TILE_ROWS && bottom > y;
    }
    ROLLED for (u32 lanes = ballot(reaches); lanes; lanes &= lanes - 1)
      draw(args, marks + ctz(lanes) * MARK_BYTES, x, y);
  }
}
