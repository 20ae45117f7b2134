// Computes a picture's moments, and from them a contrast window or the first principal component.
// `ops/fuse/cpu/moments.rs` does the same arithmetic.
//
// `fuse_moments_N`  N bytes per pixel. A warp takes whole rows, and each block stores partial sums.
// The others        one block: a warp reduces each sum, and then one thread computes the result.
#include "block.cuh"

constexpr int WARPS = 16, THREADS = WARPS * WARP, BLOCKS = 256, SUMS = 9;
// These mirror `ops::fuse`.
constexpr float BELOW_MEAN = 3, ABOVE_MEAN = 5, LEAST_SPAN = 256, WINDOW_RATE = 1.0f / 32;
constexpr int SQUARINGS = 12;

struct Args {
  Plane picture;
  // Up to two pictures each have SUMS x BLOCKS partial sums. For RGB they sum the channels and
  // their products. For grey they are the sum, the sum of squares, the maximum, and 65535 minus the
  // minimum.
  u64 sums[2], pixels[2];
  // Either a window's two ends, both 0 before the first frame, or `fuse_sharpen.cu`'s
  // `Substitution`.
  u64 result;
};

DEVICE u64 combined(u64 a, u64 b, bool is_extreme) { return is_extreme ? (a > b ? a : b) : a + b; }

// Reduces over the warp with shuffles. Only lane 0 gets the full result.
DEVICE u64 combined_in_warp(u64 value, bool is_extreme) {
  UNROLL for (int distance = WARP / 2; distance > 0; distance /= 2) {
    const u64 other = shfl_down(value, distance);
    value = combined(value, other, is_extreme);
  }
  return value;
}

// Loads 16 bytes from `at` on, with zeros in place of those past the row's end.
DEVICE u32x4 load_within(const Plane &plane, int at, int y) {
  const int count = plane.row_bytes - at;
  u32x4 words = count > 0 ? load<u32x4>(plane.at(at, y)) : 0;
  if (count < 16)
    UNROLL for (int i = 0; i < 4; i++) words[i] &= (1ull << 8 * clamp(count - 4 * i, 0, 4)) - 1;
  return words;
}

template <int BYTES> DEVICE void add_row(const Plane &picture, int y, u64 (&totals)[SUMS]) {
  constexpr int VECTORS = BYTES == 2 ? 1 : BYTES == 3 ? 3 : 4;
  u32 sums[SUMS] = {};
  for (int at = (BYTES == 3 ? 48 : 16) * thread_x(); at < picture.row_bytes;
       at += 16 * VECTORS * WARP) {
    u32x4 vectors[VECTORS];
    UNROLL for (int i = 0; i < VECTORS; i++)
      vectors[i] = load_within(picture, at + 16 * i * (BYTES == 3 ? 1 : WARP), y);
    const auto word = [&](int index) INLINED -> u32 { return vectors[index / 4][index % 4]; };
    if constexpr (BYTES == 1) {
      UNROLL for (int i = 0; i < 16; i++)
        sums[0] = add_bytes(word(i), sums[0]), sums[1] = dp4a(word(i), word(i), sums[1]);
    } else if constexpr (BYTES == 2) {
      UNROLL for (int i = 0; i < 8; i++) {
        const u32 level = word(i / 2) >> i % 2 * 16 & 0xffff;
        sums[0] += level, totals[1] = mad_wide(totals[1], level, level),
            sums[2] = max(sums[2], level);
        if (at + 2 * i < picture.row_bytes) sums[3] = max(sums[3], 65535 - level);
      }
    } else {
      UNROLL for (int i = 0; i < 12; i += 3) {
        const u32 channels[3] = {
            byte_perm(byte_perm(word(i), word(i + 1), 0x0630), word(i + 2), 0x5210),
            byte_perm(byte_perm(word(i), word(i + 1), 0x0741), word(i + 2), 0x6210),
            byte_perm(byte_perm(word(i), word(i + 1), 0x0052), word(i + 2), 0x7410)};
        UNROLL for (int a = 0; a < 3; a++) {
          sums[a] = add_bytes(channels[a], sums[a]);
          UNROLL for (int b = 0; b <= a; b++) {
            u32 &sum = sums[3 + a * (a + 1) / 2 + b];
            sum = dp4a(channels[a], channels[b], sum);
          }
        }
      }
    }
  }
  UNROLL for (int i = 0; i < SUMS; i++)
    totals[i] = combined(totals[i], sums[i], BYTES == 2 && i >= 2);
}

template <int BYTES> DEVICE void moments(const Args &args, u64 (&of_warps)[SUMS][WARPS]) {
  constexpr int COUNT = BYTES == 3 ? SUMS : 2 * BYTES;
  u64 totals[SUMS] = {};
  for (int y = thread_y() * BLOCKS + block_x(); y < args.picture.rows; y += WARPS * BLOCKS)
    add_row<BYTES>(args.picture, y, totals);
  UNROLL for (int i = 0; i < COUNT; i++) {
    const u64 total = combined_in_warp(totals[i], BYTES == 2 && i >= 2);
    if (thread_x() == 0) of_warps[i][thread_y()] = total;
  }
  syncthreads();
  const int index = thread_y();
  if (index >= COUNT) return;
  const u64 total = combined_in_warp(thread_x() < WARPS ? of_warps[index][thread_x()] : 0,
                                     BYTES == 2 && index >= 2);
  if (thread_x() == 0) store(args.sums[0] + 8 * (index * BLOCKS + block_x()), total);
}

#define MOMENTS(BYTES)                                                                             \
  KERNEL(THREADS) fuse_moments_##BYTES(Args args) {                                                \
    SHARED u64 of_warps[SUMS][WARPS];                                                              \
    moments<BYTES>(args, of_warps);                                                                \
  }
MOMENTS(1)
MOMENTS(2)
MOMENTS(3)

// Reduces the blocks' partial sums to a mean over `pixels`, or to their maximum if `pixels` is 0.
// Only lane 0 gets the full result.
DEVICE double gathered(u64 sums, int index, u64 pixels) {
  u64 total = 0;
  UNROLL for (int block = 0; block < BLOCKS; block += WARP)
    total =
        combined(total, load<u64>(sums + 8 * (index * BLOCKS + block + thread_x())), pixels == 0);
  return double(combined_in_warp(total, pixels == 0)) / double(pixels ? pixels : 1);
}

DEVICE float covariance(double mean_of_products, double first, double second) {
  return fma_rn(-first, second, mean_of_products);
}

KERNEL(THREADS) fuse_window(Args args) {
  SHARED double means[WARPS];
  const int index = thread_y();
  const double value =
      index < 4 ? gathered(args.sums[0], index, index < 2 ? args.pixels[0] : 0) : 0;
  if (thread_x() == 0) means[index] = value;
  syncthreads();
  if (thread_in_block() > 0) return;
  const float mean = means[0],
              deviation = fsqrt_rn(fmaxf(covariance(means[1], means[0], means[0]), 0));
  const float low = fmaxf(fmaf_rn(deviation, -BELOW_MEAN, mean), 65535 - float(means[3]));
  const float high = fmaxf(fminf(fmaf_rn(deviation, ABOVE_MEAN, mean), means[2]), low + LEAST_SPAN);
  const float old_low = load<float>(args.result), old_high = load<float>(args.result + 4);
  store(args.result, old_high == 0 ? low : fmaf_rn(low - old_low, WINDOW_RATE, old_low));
  store(args.result + 4, old_high == 0 ? high : fmaf_rn(high - old_high, WINDOW_RATE, old_high));
}

DEVICE float dot(const float (&a)[3], const float (&b)[3]) {
  return fmaf_rn(a[0], b[0], fmaf_rn(a[1], b[1], fmul_rn(a[2], b[2])));
}

KERNEL(THREADS) fuse_component(Args args) {
  SHARED double means[WARPS];
  const int index = thread_y();
  const bool is_grey = index >= SUMS;
  const double value = index < SUMS + 2
                           ? gathered(is_grey ? args.sums[1] : args.sums[0], index % SUMS,
                                      is_grey ? args.pixels[1] : args.pixels[0])
                           : 0;
  if (thread_x() == 0) means[index] = value;
  syncthreads();
  if (thread_in_block() > 0) return;

  float spread[3][3], power[3][3];
  UNROLL for (int a = 0; a < 3; a++) {
    UNROLL for (int b = 0; b <= a; b++) {
      spread[a][b] = spread[b][a] = covariance(means[3 + a * (a + 1) / 2 + b], means[a], means[b]);
      // The small constant makes grey the principal axis of a flat picture.
      power[a][b] = power[b][a] = spread[a][b] + 1.0f / 1024;
    }
  }
  ROLLED for (int round = 0; round < SQUARINGS; round++) {
    const float scale = 1 / (power[0][0] + power[1][1] + power[2][2]);
    float scaled[3][3];
    UNROLL for (int i = 0; i < 9; i++) scaled[i / 3][i % 3] = fmul_rn(power[i / 3][i % 3], scale);
    UNROLL for (int i = 0; i < 9; i++) power[i / 3][i % 3] = dot(scaled[i / 3], scaled[i % 3]);
  }
  float axis[3] = {power[0][0], power[0][1], power[0][2]}, longest = power[0][0];
  UNROLL for (int row = 1; row < 3; row++) {
    if (power[row][row] > longest) UNROLL for (int i = 0; i < 3; i++) axis[i] = power[row][i];
    longest = fmaxf(longest, power[row][row]);
  }
  const float length = fsqrt_rn(dot(axis, axis)),
              divisor = axis[0] + axis[1] + axis[2] < 0 ? -length : length;
  UNROLL for (float &part : axis) part /= divisor;

  const float variance =
      dot(axis, {dot(spread[0], axis), dot(spread[1], axis), dot(spread[2], axis)});
  const float grey_variance = covariance(means[SUMS + 1], means[SUMS], means[SUMS]);
  const float gain = grey_variance > 0 ? fsqrt_rn(fmaxf(variance, 0) / grey_variance) : 0;
  const float offset =
      fmaf_rn(-gain, means[SUMS], dot(axis, {float(means[0]), float(means[1]), float(means[2])}));
  store(args.result, u32x4{float_as_uint(axis[0]), float_as_uint(axis[1]), float_as_uint(axis[2]),
                           float_as_uint(gain)});
  store(args.result + 16, u32x4{float_as_uint(axis[0]), float_as_uint(axis[1]),
                                float_as_uint(axis[2]), float_as_uint(offset)});
}
