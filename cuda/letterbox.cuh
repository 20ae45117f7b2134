// Pads, normalises and stores what a resizer computes. A warp makes 128 pixels of one output row;
// the warps of a block lie one below the other.
//
// Neighbouring lanes first compute neighbouring pixels, which keeps their reads close together,
// and leave them in shared memory as bytes in output order. Each lane then widens and stores four
// consecutive bytes at a time.
#pragma once
#include "luma.cuh"

constexpr int WARPS = 8;
constexpr int PIXELS = 4;
constexpr int SPAN = WARP * PIXELS;

// The output, and where the resized picture lies in it.
struct Canvas {
  Plane output[3];
  // The address of a table with 256 output values for each channel, one word each. It is unused if
  // an element is one byte.
  u64 values;
  int left, top, width, height;
  int pad;
  // The elements that a pixel has in one plane: 1 for planar output, 3 or 4 for interleaved.
  int pixel_elements;
  int element_bytes;
  // If this is set, only the first output plane exists.
  int is_grey;
};

// Overwrites `levels` with the resized picture, and leaves the pixels that are padding. `x` and `y`
// are relative to the top left corner of the resized picture.
template <class Resizer>
DEVICE void paint(const Canvas &canvas, const Resizer &resizer, int x, int y,
                  int (&levels)[PIXELS][3]) {
  // Clamping instead of branching lets all the loads be in flight together.
  int columns[PIXELS], resized[PIXELS][3];
  UNROLL for (int p = 0; p < PIXELS; p++) columns[p] = clamp(x + p * WARP, 0, canvas.width - 1);
  resizer.resize(columns, y, resized);
  UNROLL for (int p = 0; p < PIXELS; p++) {
    const bool inside = columns[p] == x + p * WARP;
    UNROLL for (int i = 0; i < 3; i++) levels[p][i] = inside ? resized[p][i] : levels[p][i];
  }
}

// Stores four elements, starting at element `first` of row `y`. Those past its end are dropped.
template <class Element>
DEVICE void store_elements(const Plane &plane, int first, int y, const u32x4 &values) {
  constexpr int BYTES = sizeof(Element);
  const u64 address = plane.at(first * BYTES, y);
  const int room = plane.row_bytes - first * BYTES;
  if (room >= 4 * BYTES && address % (4 * BYTES) == 0) {
    if constexpr (BYTES == 4) store(address, values);
    if constexpr (BYTES == 2) {
      store(address, u32x2{values.x | values.y << 16, values.z | values.w << 16});
    }
    if constexpr (BYTES == 1) {
      store<u32>(address, values.x | values.y << 8 | values.z << 16 | values.w << 24);
    }
    return;
  }
  UNROLL for (int i = 0; i < 4; i++) {
    if (i * BYTES < room) store<Element>(address + i * BYTES, values[i]);
  }
}

template <class Element, bool PLANAR>
DEVICE void store_span(const Canvas &canvas, int y, const u32 *staged, const u32 *values) {
  UNROLL for (int part = 0; part < (PLANAR ? 3 : 4); part++) {
    if (!PLANAR && part == canvas.pixel_elements) return;
    const int word = part * WARP + thread_x();
    const u32 bytes = staged[word];
    u32x4 elements;
    UNROLL for (int i = 0; i < 4; i++) {
      const int channel = PLANAR ? part : (u32)(word + i) % 3;
      const int level = byte_of(bytes, i);
      elements[i] = sizeof(Element) == 1 ? level : values[channel * 256 + level];
    }
    const int first = block_x() * SPAN * canvas.pixel_elements + 4 * (PLANAR ? thread_x() : word);
    store_elements<Element>(canvas.output[PLANAR ? part : 0], first, y, elements);
  }
}

template <class Element>
DEVICE void store_span(const Canvas &canvas, int y, const u32 *staged, const u32 *values) {
  if (canvas.pixel_elements == 1) {
    store_span<Element, true>(canvas, y, staged, values);
  } else {
    store_span<Element, false>(canvas, y, staged, values);
  }
}

// Computes a warp's part of row `y`, and writes it to `staged` as bytes in output order.
template <class Resizer>
DEVICE void stage_span(const Canvas &canvas, const Resizer &resizer, int y, u32 *staged) {
  int levels[PIXELS][3];
  UNROLL for (int p = 0; p < PIXELS; p++) levels[p][0] = levels[p][1] = levels[p][2] = canvas.pad;
  const int lane = thread_x(), span_x = block_x() * SPAN - canvas.left;
  if ((u32)(y - canvas.top) < (u32)canvas.height && span_x > -SPAN && span_x < canvas.width) {
    paint(canvas, resizer, span_x + lane, y - canvas.top, levels);
    if (canvas.is_grey) {
      UNROLL for (auto &pixel : levels) pixel[0] = Luma::of_rgb(pixel[0], pixel[1], pixel[2]);
    }
  }

  const int channel_step = canvas.pixel_elements == 1 ? SPAN : 1;
  UNROLL for (int p = 0; p < PIXELS; p++) {
    u8 *pixel = (u8 *)staged + (p * WARP + lane) * canvas.pixel_elements;
    UNROLL for (int i = 0; i < 3; i++) pixel[i * channel_step] = levels[p][i];
    if (canvas.pixel_elements == 4) pixel[3] = 255;
  }
}

// The block makes `rounds * WARPS` rows, starting at row `top`.
template <class Resizer>
DEVICE void letterbox(const Canvas &canvas, const Resizer &resizer, int top, int rounds) {
  SHARED u32 all_staged[WARPS][SPAN];
  SHARED u32 values[3 * 256];
  u32 *staged = all_staged[thread_y()];
  const int thread = thread_y() * WARP + thread_x();

  const bool fetches_values = canvas.element_bytes > 1 && thread < 3 * 256 / 4;
  u32x4 fetched = {};
  if (fetches_values) fetched = load<u32x4>(canvas.values + thread * 16);

  ROLLED for (int round = 0; round < rounds; round++) {
    const int y = top + round * WARPS + thread_y();
    stage_span(canvas, resizer, y, staged);
    if (round == 0) {
      if (fetches_values) ((u32x4 *)values)[thread] = fetched;
      syncthreads();
    } else {
      syncwarp();
    }

    if (y >= canvas.output[0].rows) return;
    if (canvas.element_bytes == 4) store_span<u32>(canvas, y, staged, values);
    if (canvas.element_bytes == 2) store_span<u16>(canvas, y, staged, values);
    if (canvas.element_bytes == 1) store_span<u8>(canvas, y, staged, values);
    if (round + 1 < rounds) syncwarp();
  }
}

template <class Resizer> DEVICE void letterbox(const Canvas &canvas, const Resizer &resizer) {
  letterbox(canvas, resizer, block_y() * WARPS, 1);
}
