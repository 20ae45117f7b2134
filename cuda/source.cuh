// Reads single pixels of any format as RGB. Mirrors `image::Source`, which explains the fields.
#pragma once
#include "color.cuh"

// The kinds of format that need different loads. `Deep` has 16-bit words.
enum class Reading { SemiPlanar, Yuv, Deep, Rgb };

// The samples of one colour component.
struct Component {
  u64 address;
  u32 pitch;
  u32 step;

  DEVICE u64 row(int y) const { return stepped(address, y, pitch); }
  DEVICE u64 at(int x, int y) const { return stepped(row(y), x, step); }
};

// A pixel's raw samples. Semi-planar chroma stays packed in `samples[1]`.
struct Fetched {
  int samples[3];
};

struct Source {
  Component components[3];
  Conversion conversion;
  // Across, and down.
  int chroma_shift[2];
  // The left shift of a 10-bit sample within its 16-bit word, or -1 for 8-bit samples.
  int deep_shift;

  template <Reading READING> DEVICE int sample(const Component &component, int x, int y) const {
    const u64 at = component.at(x, y);
    return READING == Reading::Deep ? load<u16>(at) >> deep_shift & 1023 : load<u8>(at);
  }

  template <Reading READING> DEVICE int chroma(const Component &component, int x, int y) const {
    return sample<READING>(component, x >> chroma_shift[0], y >> chroma_shift[1]);
  }

  template <Reading READING> DEVICE Fetched fetch(int x, int y) const {
    if (READING == Reading::SemiPlanar) {
      return {{load<u8>(components[0].row(y) + (u32)x),
               load<u16>(components[1].row(y >> chroma_shift[1]) + (u32)(x & ~1)), 0}};
    }
    const int first = sample<READING>(components[0], x, y);
    if (READING == Reading::Rgb) {
      return {{first, load<u8>(components[1].at(x, y)), load<u8>(components[2].at(x, y))}};
    }
    return {{first, chroma<READING>(components[1], x, y), chroma<READING>(components[2], x, y)}};
  }

  // Has the L2 cache fetch the lines that hold the pixel.
  DEVICE void prefetch_at(int x, int y) const {
    prefetch(components[0].at(x, y));
    UNROLL for (int i = 1; i < 3; i++) {
      prefetch(components[i].at(x >> chroma_shift[0], y >> chroma_shift[1]));
    }
  }

  // The levels are not clamped to 0..255.
  template <Reading READING> DEVICE void convert(const Fetched &pixel, int (&levels)[3]) const {
    const auto &[luma, first, second] = pixel.samples;
    if (READING == Reading::SemiPlanar) return conversion.levels_of_pair(luma, first, levels);
    UNROLL for (int i = 0; i < 3; i++) {
      levels[i] = READING == Reading::Rgb
                      ? pixel.samples[i]
                      : conversion.level(luma, conversion.chroma_term(i, first, second));
    }
  }

  template <Reading READING>
  DEVICE void convert_and_clamp(const Fetched &pixel, int (&levels)[3]) const {
    convert<READING>(pixel, levels);
    UNROLL for (int &level : levels) level = clamp(level, 0, 255);
  }
};
