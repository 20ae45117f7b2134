// Wide shuffles, and prefix sums over a warp and a block. Every thread of the warp or block must
// call them.
#pragma once
#include "plane.cuh"

DEVICE int thread_in_block() { return thread_y() * WARP + thread_x(); }

DEVICE u64 shfl_up(u64 value, int distance) {
  const u64 high = shfl_up(u32(value >> 32), distance);
  return high << 32 | shfl_up(u32(value), distance);
}
DEVICE u64 shfl_down(u64 value, int distance) {
  const u64 high = shfl_down(u32(value >> 32), distance);
  return high << 32 | shfl_down(u32(value), distance);
}
DEVICE u64 shfl(u64 value, int lane) {
  const u64 high = shfl(u32(value >> 32), lane);
  return high << 32 | shfl(u32(value), lane);
}

// Returns the inclusive prefix sum over the warp, of any type that has `+` and `shfl_up`.
template <class T> DEVICE T sum_so_far_in_warp(T value) {
  UNROLL for (int distance = 1; distance < WARP; distance *= 2) {
    const T earlier = shfl_up(value, distance);
    if (thread_x() >= distance) value = value + earlier;
  }
  return value;
}

struct Sums {
  u32 before, all;
};

// Returns the exclusive prefix sum and the block's total. Each call needs its own `scratch`.
template <int WARPS> DEVICE Sums sums_in_block(u32 value, u32 (&scratch)[WARPS]) {
  const u32 so_far = sum_so_far_in_warp(value);
  if (thread_x() == WARP - 1) scratch[thread_y()] = so_far;
  syncthreads();
  Sums sums = {so_far - value, 0};
  UNROLL for (int warp = 0; warp < WARPS; warp++) {
    sums.all += scratch[warp];
    if (warp < thread_y()) sums.before += scratch[warp];
  }
  return sums;
}
