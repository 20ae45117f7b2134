// YUV to RGB in fixed point. Mirrors `image::Conversion`, which explains the fields.
#pragma once
#include "plane.cuh"

struct Conversion {
  int black;
  int luma;
  int chroma[3][2];
  int bias[3];

  DEVICE int chroma_term(int channel, int first, int second) const {
    return chroma[channel][0] * first + chroma[channel][1] * second + bias[channel];
  }

  // The result is not clamped to 0..255.
  DEVICE int level(int y, int chroma_term) const {
    return (max(y, black) * luma + chroma_term) >> 20;
  }

  // Computes all three channels from a packed pair of chroma bytes in five multiplications. Once
  // chroma is centred on 0 the channels share one bias, and red and blue each need only one sample.
  DEVICE void levels_of_pair(int y, u32 pair, int (&levels)[3]) const {
    const bool swapped = chroma[0][0] == 0;
    const int a = signed_byte_of(pair ^ 0x8080, swapped),
              b = signed_byte_of(pair ^ 0x8080, !swapped);
    const int first = chroma[0][0] + chroma[0][1], last = chroma[2][0] + chroma[2][1];
    const int green_a = swapped ? chroma[1][1] : chroma[1][0],
              green_b = swapped ? chroma[1][0] : chroma[1][1];
    const int grey = mad_lo(max(y, black), luma, bias[0] + 128 * first);
    levels[0] = (a * first + grey) >> 20;
    levels[1] = mad_lo(a, green_a, mad_lo(b, green_b, grey)) >> 20;
    levels[2] = (b * last + grey) >> 20;
  }
};
