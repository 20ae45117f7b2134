// Definitions shared by the kernels that decode a detector's output.
#pragma once
#include "plane.cuh"

constexpr int FIND_THREADS = 128;
constexpr int SELECT_THREADS = 512;
// Mirrors `ops::boxes::Detection`, as two vectors: the edges; then score, class, row and angle.
constexpr int DETECTION_BYTES = 32;

// Packs a candidate into a sort key: a higher score sorts higher, and on a tie the earlier anchor.
DEVICE u64 key_of(float score, int anchor) {
  return (u64)float_as_uint(score) << 32 | ~(u32)anchor;
}
DEVICE u32 anchor_of(u64 key) { return ~(u32)key; }

// `exponential` and `sine_and_cosine` mirror `ops/boxes/maths.rs`.
DEVICE float exponential(float x) {
  if (x != x) return x;
  if (x < -87) return 0;
  if (x > 88) return INFINITE;
  const int power = float2int_rn(fmul_rn(x, 1.442695f));
  const float rest = x - fmul_rn(power, 0.6933594f) + fmul_rn(power, 2.1219444e-4f);
  float sum = 1;
  UNROLL for (int term = 7; term > 0; term--) sum = 1 + fmul_rn(sum, fmul_rn(rest, 1.0f / term));
  return fmul_rn(sum, uint_as_float((power + 127) << 23));
}

DEVICE void sine_and_cosine(float angle, float &sine, float &cosine) {
  const int turns = float2int_rn(fmul_rn(angle, 0.31830987f));
  const float rest = angle - fmul_rn(turns, 3.1415927f);
  const auto series = [&](int odd) INLINED {
    float sum = 1;
    UNROLL for (int term = 6; term > 0; term--) {
      const float factor = 1.0f / ((2 * term + odd - 1) * (2 * term + odd));
      sum = 1 - fmul_rn(sum, fmul_rn(fmul_rn(rest, rest), factor));
    }
    return sum;
  };
  sine = fmul_rn(rest, series(1)), cosine = series(0);
}
