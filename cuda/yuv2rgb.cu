// 4:2:0 YUV to RGB. A thread converts 16 pixels of two rows, which share their chroma; a warp
// 512 pixels of them; the warps of a block lie one below the other.
#include "color.cuh"

constexpr int WARPS = 4;
constexpr int PIXELS = 16;

struct Args {
  Plane luma;
  Plane chroma[2];
  Plane output[3];
  Conversion conversion;
  int unused;
};

template <bool SEMI_PLANAR>
DEVICE void load_chroma_terms(const Args &args, int x, int row, int (&terms)[PIXELS / 2][3]) {
  u32x4 words;
  if constexpr (SEMI_PLANAR) {
    words = load<u32x4>(args.chroma[0].at(x, row));
  } else {
    words.xy = load<u32x2>(args.chroma[0].at(x / 2, row));
    words.zw = load<u32x2>(args.chroma[1].at(x / 2, row));
  }
  UNROLL for (int i = 0; i < PIXELS / 2; i++) {
    const int first = SEMI_PLANAR ? 2 * i : i, second = SEMI_PLANAR ? first + 1 : first + 8;
    UNROLL for (int channel = 0; channel < 3; channel++) {
      terms[i][channel] = args.conversion.chroma_term(
          channel, byte_of(words[first / 4], first % 4), byte_of(words[second / 4], second % 4));
    }
  }
}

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
  sync_warp();
  UNROLL for (int i = 0; i < N; i++) {
    const int index = i * WARP + lane, byte = (block_x() * WARP * N + index) * 16;
    if (byte < plane.row_bytes) {
      store(plane.at(byte, row), staged[thread_y()][index + GAP * (index >> 3)]);
    }
  }
  sync_warp();
}

// PIXEL_BYTES is 1 for three planes, else 3 or 4 for one.
template <bool SEMI_PLANAR, int PIXEL_BYTES> DEVICE void convert(const Args &args) {
  const int x = (block_x() * WARP + thread_x()) * PIXELS;
  const int top = (block_y() * WARPS + thread_y()) * 2;
  if (top >= args.luma.rows) return;

  // Lanes past the right edge stay, since they store for the others.
  const bool inside = x < args.luma.row_bytes;
  const int load_x = inside ? x : 0;
  const u32x4 luma[2] = {load<u32x4>(args.luma.at(load_x, top)),
                         load<u32x4>(args.luma.at(load_x, min(top + 1, args.luma.rows - 1)))};
  int terms[PIXELS / 2][3];
  load_chroma_terms<SEMI_PLANAR>(args, load_x, top / 2, terms);

  UNROLL for (int row = 0; row < 2; row++) {
    if (top + row >= args.luma.rows) return;
    constexpr int VECTORS = PIXEL_BYTES == 1 ? 3 : PIXEL_BYTES;
    u32x4 vectors[VECTORS];
    UNROLL for (int word = 0; word < VECTORS * 4; word++) {
      int levels[4];
      UNROLL for (int i = 0; i < 4; i++) {
        const int byte = word * 4 + i;
        const int pixel = PIXEL_BYTES == 1 ? byte % PIXELS : byte / PIXEL_BYTES;
        const int channel = PIXEL_BYTES == 1 ? byte / PIXELS : byte % PIXEL_BYTES;
        const int y = byte_of(luma[row][pixel / 4], pixel % 4);
        levels[i] = channel == 3 ? 255 : args.conversion.level(y, terms[pixel / 2][channel]);
      }
      vectors[word / 4][word % 4] = pack_clamped(levels[0], levels[1], levels[2], levels[3]);
    }
    if constexpr (PIXEL_BYTES > 1) {
      store_interleaved(args.output[0], top + row, vectors);
    } else if (inside) {
      UNROLL for (int i = 0; i < 3; i++) store(args.output[i].at(x, top + row), vectors[i]);
    }
  }
}

KERNEL(WARP * WARPS) yuv2rgb_semi_planar_1(Args args) { convert<true, 1>(args); }
KERNEL(WARP * WARPS) yuv2rgb_semi_planar_3(Args args) { convert<true, 3>(args); }
KERNEL(WARP * WARPS) yuv2rgb_semi_planar_4(Args args) { convert<true, 4>(args); }
KERNEL(WARP * WARPS) yuv2rgb_planar_1(Args args) { convert<false, 1>(args); }
KERNEL(WARP * WARPS) yuv2rgb_planar_3(Args args) { convert<false, 3>(args); }
KERNEL(WARP * WARPS) yuv2rgb_planar_4(Args args) { convert<false, 4>(args); }
