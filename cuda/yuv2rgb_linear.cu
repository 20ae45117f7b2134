// Input whose chroma is interpolated. A register holds both chroma components, one in each half, so
// that one multiplication weighs them both.
#include "yuv2rgb.cuh"

constexpr int SAMPLES = PIXELS / 2;

// Weighs chroma along one axis for the even or the odd pixel of `own`, in quarters.
DEVICE u32 interpolated(u32 before, u32 own, u32 after, bool is_odd, u32 lag) {
  return is_odd ? (2 + lag) * own + (2 - lag) * after : lag * before + (4 - lag) * own;
}

template <class Format> struct Interpolating {
  // The thread's own samples of a row, between the nearest one of each neighbour.
  using Row = u32[SAMPLES + 2];

  Tile<Format> tile;
  // They are interpolated down, but not yet across.
  Row rows[2];

  // Gives one sample of chroma, from anywhere in the picture.
  static DEVICE u32 pair_at(const Args &args, int x, int y) {
    constexpr Layout LAYOUT = Format::get();
    u32 pair = 0;
    UNROLL for (int i = 0; i < 2; i++) {
      const Layout::Component component = LAYOUT.components[1 + i];
      const Plane &plane = args.input[component.plane];
      const u64 at = plane.at(component.offset + clamp(x, 0, args.last_chroma) * component.step,
                              min(y / LAYOUT.down, plane.rows - 1));
      if constexpr (LAYOUT.deep_shift < 0) pair |= load<u8>(at) << 16 * i;
      else pair |= (load<u16>(at) >> LAYOUT.deep_shift & 1023) << 16 * i;
    }
    return pair;
  }

  // `from` is the tile whose first row is `top`.
  static DEVICE void unpack(const Args &args, const Tile<Format> &from, int thread, int top,
                            int row, Row &pairs) {
    pairs[0] = pair_at(args, thread * SAMPLES - 1, top + row);
    UNROLL for (int i = 0; i < SAMPLES; i++) {
      pairs[1 + i] = from.template sample<1>(row, 2 * i) | from.template sample<2>(row, 2 * i)
                                                               << 16;
    }
    pairs[SAMPLES + 1] = pair_at(args, (thread + 1) * SAMPLES, top + row);
  }

  DEVICE Interpolating(const Args &args, int thread, int top) : tile(args, thread, top) {
    if constexpr (Format::get().down == 2) {
      Row near[3];
      UNROLL for (int i = 0; i < 3; i++) {
        const int y = max(top + 2 * (i - 1), 0);
        unpack(args, i == 1 ? tile : Tile<Format>(args, thread, y), thread, y, 0, near[i]);
      }
      UNROLL for (int i = 0; i < SAMPLES + 2; i++) {
        UNROLL for (int row = 0; row < 2; row++) {
          rows[row][i] = interpolated(near[0][i], near[1][i], near[2][i], row, args.lag[1]);
        }
      }
    } else {
      UNROLL for (int row = 0; row < 2; row++) {
        unpack(args, tile, thread, top, row, rows[row]);
        UNROLL for (u32 &pair : rows[row]) pair *= 4;
      }
    }
    // The picture's last sample is repeated, in place of the padding after it.
    UNROLL for (int i = 1; i < SAMPLES; i++) {
      const u32 selector = thread * SAMPLES + i > args.last_chroma ? 0x3210 : 0x7654;
      UNROLL for (Row &pairs : rows) pairs[1 + i] = byte_perm(pairs[i], pairs[1 + i], selector);
    }
  }

  DEVICE int level(const Args &args, int row, int pixel, int channel) const {
    if (channel == 3) return 255;
    const auto near = [&](int i) INLINED { return rows[row][pixel / 2 + i]; };
    const u32 sums = interpolated(near(0), near(1), near(2), pixel % 2, args.lag[0]) + 0x00080008;
    const int term = args.conversion.chroma_term(channel, sums >> 4 & 1023, sums >> 20);
    return args.conversion.level(tile.template sample<0>(row, pixel), term);
  }
};

#define LINEAR_KERNELS(Format) CONVERSIONS(yuv2rgb_linear_##Format, Interpolating<Format>)

LINEAR_KERNELS(NV12)
LINEAR_KERNELS(I420)
LINEAR_KERNELS(NV16)
LINEAR_KERNELS(Y42B)
LINEAR_KERNELS(YUY2)
LINEAR_KERNELS(UYVY)
LINEAR_KERNELS(P010_10LE)
LINEAR_KERNELS(I420_10LE)
