// What the kernels share that split pictures into frequency bands, fuse each band and reconstruct
// the result. Samples are in sixteenths of an 8-bit level. `ops/fuse/cpu/bands.rs` does the same
// arithmetic.
#pragma once
#include "block.cuh"

constexpr int WARPS = 8, THREADS = WARPS * WARP, EXPAND_WARPS = 16;
// These mirror `ops::fuse`.
constexpr int MAX_SENSORS = 8;
constexpr float NOISE_ENERGY = 9 * 256;
enum Rule : u32 { ACTIVITY, MAX, AVERAGE, MASKS };

DEVICE int narrowed(int value) { return clamp(value, -32768, 32767); }

// A plane of signed 16-bit samples if `gain` is 0, else of bytes scaled by `gain / 4096`.
struct Level {
  u64 address;
  u32 pitch;
  u16 gain;
  u8 black, step;

  DEVICE u64 row(int y) const { return stepped(address, y, pitch); }
  DEVICE int of_byte(int byte) const { return (byte * gain + (black << 12) + 128) >> 8; }
  DEVICE int at(int x, int y) const {
    return gain ? of_byte(load<u8>(row(y) + x)) : (short)load<u16>(row(y) + x * step);
  }

  // Stores N samples from `x`, which is a multiple of N. The last may lie in the row's padding.
  template <int N> DEVICE void set(int x, int y, const int (&values)[N]) const {
    using Bytes = u8 __attribute__((ext_vector_type(N)));
    using Words = short __attribute__((ext_vector_type(N)));
    Bytes bytes;
    Words words;
    UNROLL for (int i = 0; i < N; i++) {
      bytes[i] = clamp((values[i] + 8) >> 4, 0, 255), words[i] = narrowed(values[i]);
    }
    if (gain) store(row(y) + x, bytes);
    else store(row(y) + 2 * x, words);
  }
};

using Levels = Level[MAX_SENSORS];

struct Args {
  // Per input: the current level, the next level or the result, and the current level's mask.
  Levels first, second, masks;
  Level coarse, target;
  float weights[MAX_SENSORS];
  // The size of the current level.
  int width, height;
  int count;
  Rule rule;
  // Up to two planes to copy, each as a source and a target, and the rows of blocks that do not.
  Plane copies[2][2];
  int own_blocks;
  int unused;
};

struct Choice {
  float sum = 0, total = 0;

  DEVICE void add(u32 rule, float value, float energy, float weight) {
    if (rule == MAX) {
      const float strength = fmul_rn(weight, fmaxf(value, -value));
      if (strength > total) sum = value, total = strength;
      return;
    }
    const float activity = fadd_rn(energy, NOISE_ENERGY);
    if (rule == ACTIVITY) weight = fmul_rn(weight, fmul_rn(activity, activity));
    sum = fmaf_rn(weight, value, sum), total = fadd_rn(total, weight);
  }

  DEVICE int result(u32 rule) const { return float2int_rn(rule == MAX ? sum : sum / total); }
};

DEVICE float weight_at(const Args &args, int input, int x, int y) {
  return args.rule == MASKS ? args.masks[input].at(x, y) : args.weights[input];
}

DEVICE void copy_rows(const Args &args, int y) {
  UNROLL for (int i = 0; i < 2; i++) {
    const Plane source = args.copies[i][0], target = args.copies[i][1];
    if (y >= source.rows) continue;
    for (int x = 16 * thread_x(); x < source.row_bytes; x += 4 * 16 * WARP) {
      const auto is_inside = [&](int part) INLINED {
        return x + 16 * WARP * part < source.row_bytes;
      };
      u32x4 parts[4];
      UNROLL for (int part = 0; part < 4; part++)
        parts[part] = is_inside(part) ? load<u32x4>(source.at(x + 16 * WARP * part, y)) : 0;
      UNROLL for (int part = 0; part < 4; part++)
        if (is_inside(part)) store(target.at(x + 16 * WARP * part, y), parts[part]);
    }
  }
}

// Rows of blocks after a kernel's own copy planes, which saves launches. Gives whether this is one.
DEVICE bool copies_instead(const Args &args) {
  const int copier = block_y() - args.own_blocks;
  if (copier >= 0 && block_x() == 0) copy_rows(args, copier * WARPS + thread_y());
  return copier >= 0;
}

// The 4x4 samples of one input that a thread of `fuse_reduce` or `fuse_split` takes. Its filter
// reads two more before them and one after, along each axis.
struct Patch {
  int input, x, y;

  DEVICE explicit Patch(const Args &args)
      : input(block_y() % args.count), x(4 * (block_x() * WARP + thread_x())),
        y(4 * (block_y() / args.count * WARPS + thread_y())) {}

  DEVICE bool is_outside(const Args &args) const { return x >= args.width || y >= args.height; }

  // Whether it has bytes, and all that it reads of a row lies in the three words around `x`.
  DEVICE bool is_in_words(const Args &args) const {
    return args.first[input].gain && x > 0 && x + 4 < args.width;
  }

  DEVICE void find_rows(const Args &args, u64 (&rows)[7]) const {
    UNROLL for (int i = 0; i < 7; i++) {
      rows[i] = args.first[input].row(mirrored(y + i - 2, args.height));
    }
  }
};
