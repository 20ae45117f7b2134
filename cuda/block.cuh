// Prefix sums over a warp and over a block. Every thread of the warp or block must call them.
#pragma once
#include "plane.cuh"

DEVICE int thread_in_block() { return thread_y() * WARP + thread_x(); }

// Returns the inclusive prefix sum over the warp.
DEVICE u32 sum_so_far_in_warp(u32 value) {
  UNROLL for (int distance = 1; distance < WARP; distance *= 2) {
    const u32 earlier = shfl_up(value, distance);
    if (thread_x() >= distance) value += earlier;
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
