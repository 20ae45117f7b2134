// Reads single pixels of any format as 8-bit grey. Mirrors `image::Luma`.
#pragma once
#include "source.cuh"

struct Luma {
  enum Kind : u32 { BYTES, LOW_TEN_BITS, RGB, SIXTEEN_BITS };

  Component components[3];
  Kind kind;
  u32 unused;

  static DEVICE int of_rgb(int red, int green, int blue) {
    return (red * 9798 + green * 19235 + blue * 3735 + 16384) >> 15;
  }

  DEVICE int at(int x, int y) const {
    const u64 first = components[0].at(x, y);
    if (kind == LOW_TEN_BITS) return load<u16>(first) >> 2 & 255;
    if (kind == SIXTEEN_BITS) return load<u16>(first);
    if (kind == BYTES) return load<u8>(first);
    return of_rgb(load<u8>(first), load<u8>(components[1].at(x, y)),
                  load<u8>(components[2].at(x, y)));
  }
};
