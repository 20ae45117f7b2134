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

  // Not yet clamped to 0..255.
  DEVICE int level(int y, int chroma_term) const {
    return (max(y, black) * luma + chroma_term) >> 20;
  }
};
