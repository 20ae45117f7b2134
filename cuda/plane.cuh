// Planes in device memory, and the small arithmetic that every kernel uses.
#pragma once
#include "prelude.cuh"

// Mirrors `gpu::DevicePlane`. Rows of video start on a multiple of 16 bytes, and may be read and
// written up to the next multiple. Rows of a tensor have neither guarantee.
struct Plane {
  u64 address;
  u64 pitch;
  int row_bytes;
  int rows;

  DEVICE u64 at(int byte, int row) const { return address + (u64)(u32)row * (u32)pitch + byte; }

  // In a launch for a batch this is the first slot, and the others lie below it. Gives the number
  // that row `y` of the block's own slot has here.
  DEVICE int in_slot(int y) const { return block_z() * rows + y; }
};

DEVICE int min(int a, int b) { return a < b ? a : b; }
DEVICE int max(int a, int b) { return a > b ? a : b; }
DEVICE int clamp(int value, int low, int high) { return min(max(value, low), high); }

DEVICE int byte_of(u32 word, int index) { return byte_perm(word, 0, 0x4440 + index); }

// Returns the four bytes that start `skip` (0 to 3) bytes into `low` and continue in `high`.
DEVICE u32 straddle(u32 low, u32 high, int skip) {
  return byte_perm(low, high, 0x3210 + 0x1111 * skip);
}

// OpenCV's BORDER_REFLECT_101, however far outside `at` is.
DEVICE int mirrored(int at, int size) {
  if ((u32)at < (u32)size) return at;
  if (size == 1) return 0;
  ROLLED while ((u32)at >= (u32)size) at = at < 0 ? -at : 2 * size - 2 - at;
  return at;
}
