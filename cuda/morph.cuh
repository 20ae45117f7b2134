// What the morphology kernels share.
//
// GPUs have no instruction for the minimum of packed bytes, but have one for packed half floats. A
// byte with 0x64 put above it is the half float 1024 + byte, and with 0xe4 it is the negative of
// that. So this high byte, the `tag`, chooses between erosion and dilation at no cost, and the
// kernels only ever take minima. A 16-bit sample is tagged in the same way, as a 32-bit float. In
// both cases a register holds two bytes of the picture, which the kernels call a pair.
#pragma once
#include "plane.cuh"

// Greater than any tagged pair.
constexpr u32 NEUTRAL = 0x7c007c00;

// Operations on 32-bit words of samples. A sample takes two bytes if DEEP, and otherwise one.
template <bool DEEP> struct Samples {
  static constexpr int BYTES = DEEP ? 2 : 1, BITS = 8 * BYTES, PER_WORD = 4 / BYTES;
  static constexpr u32 WHITE = (1 << BITS) - 1, ONES = ~0u / WHITE;

  static DEVICE int load_one(u64 address) { return DEEP ? load<u16>(address) : load<u8>(address); }

  // The `byte_perm` selector that takes bytes 2 * half and 2 * half + 1 of its first word, and puts
  // the tag from its second word above them.
  static DEVICE u32 tagging(int half) {
    return DEEP ? 0x7610 + 0x22 * half : 0x7170 + 0x202 * half;
  }
  static DEVICE u32 tagged(u32 word, int half, u32 tag) {
    return byte_perm(word, tag, tagging(half));
  }
  static DEVICE u32 untagged(u32 low, u32 high) {
    return byte_perm(low, high, DEEP ? 0x5410 : 0x6420);
  }
  static DEVICE u32 least(u32 a, u32 b) { return DEEP ? min_f32(a, b) : min_f16x2(a, b); }

  // Gives 1 in each sample that is above its level, and 0 in the others. That is the carry out of
  // sample + ~level.
  static DEVICE u32 above(u32 word, u32 levels) {
    const u32 mean = (word & ~levels) + (((word ^ ~levels) & ~ONES) >> 1);
    return mean >> (BITS - 1) & ONES;
  }

  // max(a - b, 0) for each sample.
  static DEVICE u32 subtract(u32 a, u32 b) {
    const u32 kept = above(a, b) * WHITE;
    return (a & kept) - (b & kept);
  }
};

// How a stage's result is combined with another plane. Mirrors `Merge` in `ops/morph/stage.rs`.
enum class Merge : u8 { NONE, FROM_OTHER, LESS_OTHER, OUT_OF_OTHER, COMPLEMENT };

// What a launch does to its result before storing it. Mirrors `Finish` in `ops/morph/gpu/mod.rs`.
struct Finish {
  Plane other;
  Plane original;
  u32 merge;
  // The bytes of each word that are copied from `original`.
  u32 alpha_mask;
  u32 thresholds;
  u32 levels;
  // The highest level, which is 1023 for samples of ten bits.
  u32 white_level;
  u32 unused;

  // For bytes it is a constant, which the compiler can fold.
  template <bool DEEP> DEVICE u32 white() const { return DEEP ? white_level : 255; }

  DEVICE bool is_needed() const { return (merge | alpha_mask | thresholds) != 0; }

  // Merges, thresholds and restores alpha. `results` are consecutive rows, from row `y` down. The
  // loops are unrolled so that the loads of all rows are in flight together.
  template <bool DEEP, class Vector, int ROWS>
  DEVICE void apply(Vector (&results)[ROWS], int byte, int y) const {
    using S = Samples<DEEP>;
    constexpr int WORDS = sizeof(Vector) / 4;
    const auto read = [&](const Plane &plane, int row) INLINED {
      return load<Vector>(plane.at(byte, plane.in_slot(clamp(y + row, 0, plane.rows - 1))));
    };
    if (Merge(merge) == Merge::FROM_OTHER || Merge(merge) == Merge::LESS_OTHER) {
      UNROLL for (int row = 0; row < ROWS; row++) {
        const Vector operand = read(other, row);
        const Vector from = Merge(merge) == Merge::FROM_OTHER ? operand : results[row];
        const Vector taken = Merge(merge) == Merge::FROM_OTHER ? results[row] : operand;
        UNROLL for (int i = 0; i < WORDS; i++) results[row][i] = S::subtract(from[i], taken[i]);
      }
    } else if (Merge(merge) != Merge::NONE) {
      const u32 all = Merge(merge) == Merge::COMPLEMENT ? ~0u : 0;
      UNROLL for (int row = 0; row < ROWS; row++) results[row] =
          (read(other, row) | all) & ~results[row];
      if constexpr (DEEP) {
        UNROLL for (int row = 0; row < ROWS; row++) results[row] &= white_level * S::ONES;
      }
    }
    if (thresholds) {
      UNROLL for (int row = 0; row < ROWS; row++) {
        UNROLL for (int i = 0; i < WORDS; i++) results[row][i] =
            S::above(results[row][i], levels) * white<DEEP>();
      }
    }
    if (alpha_mask != 0) {
      UNROLL for (int row = 0; row < ROWS; row++) {
        results[row] = (results[row] & ~alpha_mask) | (read(original, row) & alpha_mask);
      }
    }
  }

  // Calls `apply`, and stores the rows from `first` up to `end`, as far as the plane goes.
  template <bool DEEP, class Vector, int ROWS>
  DEVICE void store_rows(const Plane &output, int byte, int y, Vector (&results)[ROWS],
                         int first = 0, int end = ROWS) const {
    if (is_needed()) apply<DEEP>(results, byte, y);
    u64 address = stepped(output.address + byte, output.in_slot(y), output.pitch);
    end = min(end, output.rows - y);
    UNROLL for (int row = 0; row < ROWS; row++, address += output.pitch) {
      if (row >= first && row < end) store(address, results[row]);
    }
  }
};

// Mirrors `Context::border` in `ops/morph/gpu/mod.rs`.
enum class Border : int { FILL, REPLICATE, REFLECT };

// Applies the border rule: gives the position in 0..length to read in place of `position`, or -1 if
// the fill value is to be used.
DEVICE int fold(int position, int length, Border border) {
  if ((u32)position < (u32)length) return position;
  if (border == Border::FILL) return -1;
  if (border == Border::REPLICATE || length == 1) return clamp(position, 0, length - 1);
  const int period = 2 * (length - 1), phase = max(position, -position) % period;
  return min(phase, period - phase);
}
