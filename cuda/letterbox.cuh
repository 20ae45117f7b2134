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
  // an element is one byte. For NV12 it starts with the nine gains and luma's bias.
  u64 values;
  int left, top, width, height;
  int pad;
  // The elements that a pixel has in one plane: 1 for planar output, 3 or 4 for interleaved.
  int pixel_elements;
  int element_bytes;
  // If this is set, only the first output plane exists.
  int is_grey;
};

// One picture's work. Mirrors `Args` in `ops/letterbox/gpu.rs`, which explains the fields.
struct Args {
  Canvas canvas;
  Source source;
  u64 column_taps, row_taps;
  int mode;
  Reading reading;
  int column_entry_bytes, row_entry_bytes;
  float reciprocal;
  int unused;
  int warp[6];
  int last[2];
};

struct BatchArgs {
  // The address of a table with an `Args` for each slot.
  u64 slots;
  // The slots lie one below the other in the grid.
  int blocks_per_slot;
  int rounds;
};

// Fetches the block's slot to `args`, which is shared, and gives the block's first row in it.
DEVICE int fetch_slot(const BatchArgs &batch, Args &args) {
  const u32 slot = (u32)block_y() / batch.blocks_per_slot, thread = thread_y() * WARP + thread_x();
  if (thread < sizeof(Args) / 8) {
    ((u64 *)&args)[thread] = load<u64>(batch.slots + slot * sizeof(Args) + thread * 8);
  }
  syncthreads();
  return (block_y() - slot * batch.blocks_per_slot) * batch.rounds * WARPS;
}

// Calls `resizer.read<READING>` for the reading that `args` names.
template <class Resizer, class... Rest>
DEVICE void in_any_reading(const Args &args, const Resizer &resizer, Rest &...rest) {
  switch (args.reading) {
  case Reading::SemiPlanar: return resizer.template read<Reading::SemiPlanar>(rest...);
  case Reading::Yuv: return resizer.template read<Reading::Yuv>(rest...);
  case Reading::Deep: return resizer.template read<Reading::Deep>(rest...);
  default: return resizer.template read<Reading::Rgb>(rest...);
  }
}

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

// The same to NV12 of an even size, with the arithmetic of `rgb2yuv.cu`. The warp of an even row
// also makes the chroma, from its own staged row and the next warp's.
template <class Resizer>
DEVICE void letterbox_to_nv12(const Canvas &canvas, const Resizer &resizer, int top, int rounds) {
  SHARED u32 staged[WARPS][SPAN];
  SHARED int gains[10];
  const int lane = thread_x(), warp = thread_y(), first = block_x() * SPAN + 4 * lane;
  if (warp == 0 && lane < 10) gains[lane] = load<int>(canvas.values + 4 * lane);

  ROLLED for (int round = 0; round < rounds; round++) {
    const int y = top + round * WARPS + warp;
    stage_span(canvas, resizer, y, staged[warp]);
    syncthreads();
    if (y < canvas.output[0].rows) {
      u32x4 levels;
      UNROLL for (int p = 0; p < 4; p++) {
        int sum = gains[9];
        UNROLL for (int i = 0; i < 3; i++) sum += gains[i] * byte_of(staged[warp][i * WARP + lane], p);
        levels[p] = sum >> 16;
      }
      store_elements<u8>(canvas.output[0], first, y, levels);
      if (warp % 2 == 0) {
        UNROLL for (int sample = 0; sample < 4; sample++) {
          const u32 pair = sample < 2 ? 0x0404 : 0x04040000;
          int sum = 257 << 19;
          UNROLL for (int i = 0; i < 3; i++) {
            const u32 upper = dp4a(staged[warp][i * WARP + lane], pair, 0);
            sum += gains[3 + sample % 2 * 3 + i] * (int)dp4a(staged[warp + 1][i * WARP + lane], pair, upper);
          }
          levels[sample] = clamp(sum >> 20, 0, 255);
        }
        store_elements<u8>(canvas.output[1], first, y / 2, levels);
      }
    }
    syncthreads();
  }
}
