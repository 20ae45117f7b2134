// What the kernels share that paint rectangles on a frame in place.
//
// A warp owns a tile, and a lane one column of its samples. The warp tests 32 marks at a time for
// overlap with its tile, and paints the hits in order, so the last one wins with no race.
#pragma once
#include "plane.cuh"

constexpr int WARPS = 4;
constexpr int TILE_ROWS = 8;

struct Channel {
  u64 address;
  int pitch, step;
  int shift_x, shift_y;

  // The sample of a pixel.
  DEVICE u64 at(int x, int y) const {
    return stepped(stepped(address, y >> shift_y, pitch), x >> shift_x, step);
  }
};

// Mirrors `DeviceSurface` in `ops/paint/gpu.rs`. Samples go byte by byte, since another element's
// frame may have unaligned rows.
struct Surface {
  Channel channels[4];
  int channel_count;
  // The left shift from an 8-bit level to a 16-bit sample, or 0 for 8-bit samples.
  int depth_shift;

  DEVICE int level_at(u64 sample) const {
    if (depth_shift == 0) return load<u8>(sample);
    return (load<u8>(sample) | load<u8>(sample + 1) << 8) >> depth_shift & 255;
  }

  DEVICE void set(u64 sample, int level) const {
    store<u8>(sample, level << depth_shift);
    if (depth_shift != 0) store<u8>(sample + 1, level << depth_shift >> 8);
  }

  // Calls `paint(index, channel, x, y)` for the lane's samples that lie within `edges`.
  template <class Paint>
  DEVICE void for_each_sample(const u32x4 &edges, int tile_x, int tile_y, Paint paint) const {
    const int left = edges.x, top = edges.y, right = edges.z, bottom = edges.w;
    UNROLL for (int index = 0; index < 4; index++) {
      const Channel &channel = channels[index];
      const int x = tile_x + (thread_x() << channel.shift_x);
      if (index >= channel_count || x < left || x >= min(right, tile_x + WARP)) continue;
      const int end = min(bottom, tile_y + TILE_ROWS);
      ROLLED for (int y = max(top, tile_y); y < end; y += 1 << channel.shift_y) {
        paint(index, channel, x, y);
      }
    }
  }
};

// Mirrors `ops::paint::Stencil`, as two vectors: its corner and its steps; then its size and its
// first word.
struct Stencil {
  u32x4 place, shape;

  DEVICE explicit Stencil(u64 address)
      : place(load<u32x4>(address)), shape(load<u32x4>(address + 16)) {}

  DEVICE bool exists() const { return shape.x != 0; }

  DEVICE bool covers(u64 words, int x, int y) const {
    const auto cell = [](int offset, u32 step, int count) INLINED {
      return min(((u32)max(offset, 0) * step + step / 2) >> 16, count - 1);
    };
    const int column = cell(x - place.x, place.z, shape.x), row = cell(y - place.y, place.w, shape.y);
    const u32 word = shape.z + column * ((shape.y + 31) / 32) + row / 32;
    return load<u32>(words + 4 * (u64)word) >> row % 32 & 1;
  }
};

// Calls `paint` with the address of each mark that reaches the tile. A mark starts with its edges.
template <class Paint>
DEVICE void for_each_mark(u64 marks, int count, int mark_bytes, int x, int y, Paint paint) {
  ROLLED for (int first = 0; first < count; first += WARP) {
    const u64 some = stepped(marks, first, mark_bytes);
    bool reaches = first + thread_x() < count;
    if (reaches) {
      const u32x4 edges = load<u32x4>(some + thread_x() * mark_bytes);
      const int left = edges.x, top = edges.y, right = edges.z, bottom = edges.w;
      reaches = left < x + WARP && right > x && top < y + TILE_ROWS && bottom > y;
    }
    ROLLED for (u32 lanes = ballot(reaches); lanes; lanes &= lanes - 1)
      paint(some + ctz(lanes) * mark_bytes);
  }
}
