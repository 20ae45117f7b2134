// What the morphology kernels share.
//
// GPUs have no minimum of packed bytes, but do have one of packed half floats. A byte under the
// high byte 0x64 is the half float 1024 + byte, and under 0xe4 its negative. So the high byte,
// the `tag`, chooses between erosion and dilation at no cost, and kernels only take minima.
#pragma once
#include "plane.cuh"

// Bytes 2 * half and 2 * half + 1 of `word`, tagged.
DEVICE u32 tagged_pair(u32 word, int half, u32 tag) {
  return pick_bytes(word, tag, half ? 0x4342 : 0x4140);
}

DEVICE u32 untagged(u32 low_pair, u32 high_pair) { return pick_bytes(low_pair, high_pair, 0x6420); }

// What a stage does to its result before storing it. Mirrors `Finish` in `ops/morph/gpu.rs`.
struct Finish {
  enum Subtraction : int { NONE, FROM_OTHER, OF_OTHER };

  Plane other;
  Plane original;
  Subtraction subtraction;
  // The bytes of each word that are copied from `original`.
  u32 alpha_mask;

  DEVICE bool is_needed() const { return subtraction != NONE || alpha_mask != 0; }

  template <class Vector> DEVICE Vector apply(Vector result, int byte, int row) const {
    if (subtraction != NONE) {
      const Vector operand = load<Vector>(other.at(byte, row));
      const Vector from = subtraction == FROM_OTHER ? operand : result;
      const Vector taken = subtraction == FROM_OTHER ? result : operand;
      UNROLL for (u32 i = 0; i < sizeof(Vector) / 4; i++) {
        result[i] = subtract_bytes(from[i], taken[i]);
      }
    }
    if (alpha_mask != 0) {
      result = (result & ~alpha_mask) | (load<Vector>(original.at(byte, row)) & alpha_mask);
    }
    return result;
  }
};
