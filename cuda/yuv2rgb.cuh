// Converts any picture to RGB. A thread converts 16 pixels of two rows, which in 4:2:0 share their
// chroma. A warp covers 512 pixels of those rows, and the warps of a block are stacked vertically.
#pragma once
#include "color.cuh"

constexpr int WARPS = 4;
constexpr int PIXELS = 16;

struct Args {
  Plane input[3];
  Plane output[3];
  Conversion conversion;
  // For RGB input, `swaps` exchanges red and blue, and `least_alpha` is 255 unless alpha is copied.
  int swaps;
  int least_alpha;
  // For interpolated chroma, as in `image::Source`: its lag across and down, and its last column.
  int lag[2];
  int last_chroma;
};

// Where a format's samples lie, as in `image/format.rs`. A format that differs only in the order
// of its colours uses the same layout.
struct Layout {
  struct Component {
    int plane, offset, step;
  } components[3];
  bool is_yuv;
  // How many pixels, across and down, share their chroma.
  int across = 1, down = 1;
  // The left shift of a 10-bit sample within its 16-bit word, or -1 for 8-bit samples.
  int deep_shift = -1;

  // Returns how many bytes of one row of `plane` a thread's pixels occupy.
  constexpr int bytes(int plane) const {
    for (int i = 0; i < 3; i++) {
      if (components[i].plane == plane) return components[i].step * PIXELS / (i ? across : 1);
    }
    return 0;
  }
};

#define LAYOUT(name, ...)                                                                          \
  struct name {                                                                                    \
    static constexpr Layout get() { return {__VA_ARGS__}; }                                        \
  }
LAYOUT(NV12, {{0, 0, 1}, {1, 0, 2}, {1, 1, 2}}, true, 2, 2);
LAYOUT(I420, {{0, 0, 1}, {1, 0, 1}, {2, 0, 1}}, true, 2, 2);
LAYOUT(NV16, {{0, 0, 1}, {1, 0, 2}, {1, 1, 2}}, true, 2);
LAYOUT(Y42B, {{0, 0, 1}, {1, 0, 1}, {2, 0, 1}}, true, 2);
LAYOUT(YUY2, {{0, 0, 2}, {0, 1, 4}, {0, 3, 4}}, true, 2);
LAYOUT(UYVY, {{0, 1, 2}, {0, 0, 4}, {0, 2, 4}}, true, 2);
LAYOUT(Y444, {{0, 0, 1}, {1, 0, 1}, {2, 0, 1}}, true);
LAYOUT(P010_10LE, {{0, 0, 2}, {1, 0, 4}, {1, 2, 4}}, true, 2, 2, 6);
LAYOUT(I420_10LE, {{0, 0, 2}, {1, 0, 2}, {2, 0, 2}}, true, 2, 2, 0);
LAYOUT(GRAY8, {{0, 0, 1}, {0, 0, 1}, {0, 0, 1}}, false);
LAYOUT(GRAY16_LE, {{0, 1, 2}, {0, 1, 2}, {0, 1, 2}}, false);
LAYOUT(RGB, {{0, 0, 3}, {0, 1, 3}, {0, 2, 3}}, false);
LAYOUT(RGBA, {{0, 0, 4}, {0, 1, 4}, {0, 2, 4}}, false);
LAYOUT(RGBP, {{0, 0, 1}, {1, 0, 1}, {2, 0, 1}}, false);

// A thread's part of the input, in registers.
template <class Format> struct Tile {
  u32 words[2][3][PIXELS];

  DEVICE Tile(const Args &args, int thread, int top) {
    load_plane<0>(args.input[0], thread, top);
    load_plane<1>(args.input[1], thread, top);
    load_plane<2>(args.input[2], thread, top);
  }

  // Loads past the right edge or the last row are redirected inside the plane.
  template <int PLANE> DEVICE void load_plane(const Plane &plane, int thread, int top) {
    constexpr int BYTES = Format::get().bytes(PLANE), DOWN = PLANE ? Format::get().down : 1;
    UNROLL for (int row = 0; row < 2 / DOWN; row++) {
      UNROLL for (int i = 0; i < BYTES; i += 16) {
        const int byte = thread * BYTES + i;
        const u64 address =
            plane.at(byte < plane.row_bytes ? byte : 0, min(top / DOWN + row, plane.rows - 1));
        u32x4 vector = {};
        if constexpr (BYTES == 8) vector.xy = load<u32x2>(address);
        if constexpr (BYTES > 8) vector = load<u32x4>(address);
        UNROLL for (int word = 0; word < 4; word++) words[row][PLANE][i / 4 + word] = vector[word];
      }
    }
  }

  template <int INDEX> DEVICE int sample(int row, int pixel, int skip = 0) const {
    constexpr Layout LAYOUT = Format::get();
    constexpr Layout::Component COMPONENT = LAYOUT.components[INDEX];
    const int byte = COMPONENT.offset + pixel / (INDEX ? LAYOUT.across : 1) * COMPONENT.step + skip;
    const u32 word = words[row / (INDEX ? LAYOUT.down : 1)][COMPONENT.plane][byte / 4];
    if constexpr (LAYOUT.deep_shift >= 0) return word >> (byte % 4 * 8 + LAYOUT.deep_shift) & 1023;
    return byte_of(word, byte % 4);
  }

  // The result is not clamped. The compiler computes a chroma term once for the pixels that share
  // it.
  DEVICE int level(const Args &args, int row, int pixel, int channel) const {
    constexpr bool IS_YUV = Format::get().is_yuv, HAS_FOUR = Format::get().components[0].step == 4;
    if (channel == 3) return HAS_FOUR ? sample<0>(row, pixel, 3) | args.least_alpha : 255;
    const int first = sample<0>(row, pixel), second = sample<1>(row, pixel),
              third = sample<2>(row, pixel);
    if (IS_YUV)
      return args.conversion.level(first, args.conversion.chroma_term(channel, second, third));
    return channel == 1 ? second : (channel == 0) == !args.swaps ? first : third;
  }
};

// Lanes hold consecutive runs of N vectors. Passing them through shared memory lets each store
// of the warp cover whole cache lines.
template <int N>
DEVICE void store_interleaved(const Plane &plane, int row, const u32x4 (&vectors)[N]) {
  // With four vectors a lane, a gap after every eighth keeps the lanes in different banks.
  constexpr int GAP = N == 4;
  SHARED u32x4 staged[WARPS][WARP * N + GAP * 16];
  const int lane = thread_x();
  UNROLL for (int i = 0; i < N; i++) {
    const int index = lane * N + i;
    staged[thread_y()][index + GAP * (index >> 3)] = vectors[i];
  }
  syncwarp();
  UNROLL for (int i = 0; i < N; i++) {
    const int index = i * WARP + lane, byte = (block_x() * WARP * N + index) * 16;
    if (byte < plane.row_bytes) {
      store(plane.at(byte, row), staged[thread_y()][index + GAP * (index >> 3)]);
    }
  }
  syncwarp();
}

// PIXEL_BYTES is 1 for three planes, else 3 or 4 for one.
template <class Input, int PIXEL_BYTES> DEVICE void convert(const Args &args) {
  const int thread = block_x() * WARP + thread_x(), x = thread * PIXELS;
  const int top = (block_y() * WARPS + thread_y()) * 2;
  if (top >= args.output[0].rows) return;

  // Lanes past the right edge must not exit, since they store other lanes' staged output.
  const Input tile(args, thread, top);

  UNROLL for (int row = 0; row < 2; row++) {
    if (top + row >= args.output[0].rows) return;
    constexpr int VECTORS = PIXEL_BYTES == 1 ? 3 : PIXEL_BYTES;
    u32x4 vectors[VECTORS];
    UNROLL for (int word = 0; word < VECTORS * 4; word++) {
      int levels[4];
      UNROLL for (int i = 0; i < 4; i++) {
        const int byte = word * 4 + i;
        const int pixel = PIXEL_BYTES == 1 ? byte % PIXELS : byte / PIXEL_BYTES;
        const int channel = PIXEL_BYTES == 1 ? byte / PIXELS : byte % PIXEL_BYTES;
        levels[i] = tile.level(args, row, pixel, channel);
      }
      vectors[word / 4][word % 4] = pack_clamped(levels[0], levels[1], levels[2], levels[3]);
    }
    if constexpr (PIXEL_BYTES > 1) {
      store_interleaved(args.output[0], top + row, vectors);
    } else if (x < args.output[0].row_bytes) {
      UNROLL for (int i = 0; i < 3; i++) store(args.output[i].at(x, top + row), vectors[i]);
    }
  }
}

#define CONVERSIONS(name, Input)                                                                   \
  KERNEL(WARP * WARPS) name##_1(Args args) { convert<Input, 1>(args); }                            \
  KERNEL(WARP * WARPS) name##_3(Args args) { convert<Input, 3>(args); }                            \
  KERNEL(WARP * WARPS) name##_4(Args args) { convert<Input, 4>(args); }
#define YUV2RGB_KERNELS(Format) CONVERSIONS(yuv2rgb_##Format, Tile<Format>)
