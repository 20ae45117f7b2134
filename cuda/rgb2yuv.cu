// Converts planar RGB to NV12 or I420. A thread converts 16 pixels of two rows, and so makes 8
// chroma samples. A warp covers 512 pixels, and the warps of a block lie one below the other.
#include "plane.cuh"

constexpr int WARPS = 4;
constexpr int PIXELS = 16;
constexpr int SAMPLES = PIXELS / 2;
constexpr int LUMA_BITS = 16;
// Chroma is computed from sums whose weights add up to 16.
constexpr int CHROMA_BITS = LUMA_BITS + 4;

// Mirrors `Coefficients` in `ops/rgb2yuv/mod.rs`, which explains the fields.
struct Coefficients {
  int gains[3][3];
  int luma_bias;
  u16 across[3], down[3];
};

struct Args {
  Plane input[3];
  Plane output[3];
  Coefficients coefficients;
  int unused;
};

// A thread's part of one row, in red, green and blue.
struct Row {
  u32x4 colours[3];
  // The pixel to the left of the thread's first. It is loaded only if it has a weight.
  u32 before[3];

  DEVICE Row(const Args &args, int x, int y) {
    UNROLL for (int i = 0; i < 3; i++) {
      const u64 address = args.input[i].at(x, y);
      colours[i] = load<u32x4>(address);
      before[i] = args.coefficients.across[0] != 0 ? load<u8>(address - (x > 0)) : 0;
    }
  }

  DEVICE u32x4 luma(const Coefficients &coefficients) const {
    u32x4 words;
    UNROLL for (int word = 0; word < 4; word++) {
      int levels[4];
      UNROLL for (int byte = 0; byte < 4; byte++) {
        int sum = coefficients.luma_bias;
        UNROLL for (int i = 0; i < 3; i++) {
          sum += coefficients.gains[0][i] * byte_of(colours[i][word], byte);
        }
        levels[byte] = sum >> LUMA_BITS;
      }
      words[word] = pack_clamped(levels[0], levels[1], levels[2], levels[3]);
    }
    return words;
  }

  // Adds this row's share to the sums of each chroma sample. The low three bytes of `weights[n]`
  // apply to pixels 2n - 1, 2n and 2n + 1.
  DEVICE void add_to(u32 (&sums)[SAMPLES][3], const u32 (&weights)[SAMPLES], u32 share) const {
    UNROLL for (int n = 0; n < SAMPLES; n++) {
      UNROLL for (int i = 0; i < 3; i++) {
        const u32 own = colours[i][n / 2];
        const u32 previous = n < 2 ? before[i] << 24 : colours[i][max(n / 2 - 1, 0)];
        const u32 pixels = n % 2 == 0 ? straddle(previous, own, 3) : own >> 8;
        sums[n][i] = dp4a(pixels, weights[n] * share, sums[n][i]);
      }
    }
  }
};

// Not yet clamped to 0..255.
DEVICE int chroma(const int (&gains)[3], const u32 (&sums)[3]) {
  int sum = (128 << CHROMA_BITS) + (1 << (CHROMA_BITS - 1));
  UNROLL for (int i = 0; i < 3; i++) sum += gains[i] * int(sums[i]);
  return sum >> CHROMA_BITS;
}

template <bool INTERLEAVED> DEVICE void rgb2yuv(const Args &args) {
  const Coefficients &coefficients = args.coefficients;
  const int width = args.output[0].row_bytes, height = args.output[0].rows;
  const int x = (block_x() * WARP + thread_x()) * PIXELS;
  const int chroma_y = block_y() * WARPS + thread_y(), y = 2 * chroma_y;
  if (x >= width || y >= height) return;

  const Row upper(args, x, y), lower(args, x, min(y + 1, height - 1));
  store(args.output[0].at(x, y), upper.luma(coefficients));
  if (y + 1 < height) store(args.output[0].at(x, y + 1), lower.luma(coefficients));

  // In a row of odd width, the last pixel also takes the weight of its missing neighbour.
  const u32 left = coefficients.across[0] | coefficients.across[1] << 8;
  u32 weights[SAMPLES];
  UNROLL for (int n = 0; n < SAMPLES; n++) {
    weights[n] = left + (coefficients.across[2] << (x + 2 * n + 1 < width ? 16 : 8));
  }
  u32 sums[SAMPLES][3] = {};
  upper.add_to(sums, weights, coefficients.down[1]);
  lower.add_to(sums, weights, coefficients.down[2]);
  if (coefficients.down[0] != 0) {
    Row(args, x, max(y - 1, 0)).add_to(sums, weights, coefficients.down[0]);
  }

  const auto u = [&](int n) INLINED { return chroma(coefficients.gains[1], sums[n]); };
  const auto v = [&](int n) INLINED { return chroma(coefficients.gains[2], sums[n]); };
  if constexpr (INTERLEAVED) {
    u32x4 pairs;
    UNROLL for (int n = 0; n < SAMPLES; n += 2) {
      pairs[n / 2] = pack_clamped(u(n), v(n), u(n + 1), v(n + 1));
    }
    store(args.output[1].at(x, chroma_y), pairs);
  } else {
    u32x2 us, vs;
    UNROLL for (int n = 0; n < SAMPLES; n += 4) {
      us[n / 4] = pack_clamped(u(n), u(n + 1), u(n + 2), u(n + 3));
      vs[n / 4] = pack_clamped(v(n), v(n + 1), v(n + 2), v(n + 3));
    }
    store(args.output[1].at(x / 2, chroma_y), us);
    store(args.output[2].at(x / 2, chroma_y), vs);
  }
}

KERNEL(WARP * WARPS) rgb2yuv_NV12(Args args) { rgb2yuv<true>(args); }
KERNEL(WARP * WARPS) rgb2yuv_I420(Args args) { rgb2yuv<false>(args); }
