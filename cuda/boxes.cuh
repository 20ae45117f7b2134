// What the kernels that decode a detector's output share.
#pragma once
#include "plane.cuh"

constexpr int FIND_THREADS = 128;
constexpr int SELECT_THREADS = 512;
// Mirrors `ops::boxes::Detection`, as two vectors: the edges; then score, class, row and angle.
constexpr int DETECTION_BYTES = 32;

// A candidate's key has its score and then its anchor, so that a higher key is a higher score, or
// else an earlier anchor.
DEVICE u64 key_of(float score, int anchor) { return (u64)bits_of(score) << 32 | ~(u32)anchor; }
DEVICE u32 anchor_of(u64 key) { return ~(u32)key; }

// These two mirror `ops/boxes/maths.rs`.
DEVICE float exponential(float x) {
  if (x != x) return x;
  if (x < -87) return 0;
  if (x > 88) return INFINITE;
  const int power = round_to_even(multiply_rounded(x, 1.442695f));
  const float rest =
      x - multiply_rounded(power, 0.6933594f) + multiply_rounded(power, 2.1219444e-4f);
  float sum = 1;
  UNROLL for (int term = 7; term > 0; term--)
    sum = 1 + multiply_rounded(sum, multiply_rounded(rest, 1.0f / term));
  return multiply_rounded(sum, float_of((power + 127) << 23));
}

DEVICE void sine_and_cosine(float angle, float &sine, float &cosine) {
  const int turns = round_to_even(multiply_rounded(angle, 0.31830987f));
  const float rest = angle - multiply_rounded(turns, 3.1415927f);
  const auto series = [&](int odd) INLINED {
    float sum = 1;
    UNROLL for (int term = 6; term > 0; term--) {
      const float factor = 1.0f / ((2 * term + odd - 1) * (2 * term + odd));
      sum = 1 - multiply_rounded(sum, multiply_rounded(multiply_rounded(rest, rest), factor));
    }
    return sum;
  };
  sine = multiply_rounded(rest, series(1)), cosine = series(0);
}
