// Pads, normalises and stores what a resizer computes. A warp makes 128 pixels of one output row at
// a time, and the warps of a block lie one below the other. Neighbouring lanes make neighbouring
// pixels, which keeps their reads and their stores together.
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

  // The block's first column, counted from the resized picture's.
  DEVICE int span_x() const { return block_x() * SPAN - left; }
  DEVICE bool is_in_span() const { return span_x() > -SPAN && span_x() < width; }

  // The column of the lane's pixel `p`. Clamping instead of branching lets all the loads be in
  // flight together.
  DEVICE int column(int p) const { return clamp(span_x() + p * WARP + thread_x(), 0, width - 1); }
};

// One picture's work. Mirrors `Args` in `ops/letterbox/gpu.rs`, which explains the fields.
struct Args {
  Canvas canvas;
  Source source;
  u64 column_taps, row_taps;
  int mode;
  Reading reading;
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
DEVICE void in_any_reading(const Args &args, Resizer &&resizer, Rest &&...rest) {
  switch (args.reading) {
  case Reading::SemiPlanar: return resizer.template read<Reading::SemiPlanar>(rest...);
  case Reading::Yuv: return resizer.template read<Reading::Yuv>(rest...);
  case Reading::Deep: return resizer.template read<Reading::Deep>(rest...);
  default: return resizer.template read<Reading::Rgb>(rest...);
  }
}

using Levels = int[PIXELS][3];

// Computes a lane's pixels of output row `y`.
template <class Resizer>
DEVICE void paint(const Canvas &canvas, Resizer &resizer, int y, Levels &levels) {
  if ((u32)(y - canvas.top) >= (u32)canvas.height || !canvas.is_in_span()) {
    UNROLL for (auto &pixel : levels) pixel[0] = pixel[1] = pixel[2] = canvas.pad;
    return;
  }
  resizer.resize(y - canvas.top, levels);
  if (canvas.span_x() < 0 || canvas.span_x() + SPAN > canvas.width) {
    UNROLL for (int p = 0; p < PIXELS; p++) {
      const bool is_inside = u32(canvas.span_x() + p * WARP + thread_x()) < (u32)canvas.width;
      UNROLL for (int &level : levels[p]) level = is_inside ? level : canvas.pad;
    }
  }
  if (canvas.is_grey) {
    UNROLL for (auto &pixel : levels) pixel[0] = Luma::of_rgb(pixel[0], pixel[1], pixel[2]);
  }
}

// Stores `element(p)` for each of the lane's pixels, but for those past the row's end.
template <class Element, class Make>
DEVICE void store_pixels(const Plane &plane, int y, Make element) {
  constexpr int BYTES = sizeof(Element);
  const int first = (block_x() * SPAN + thread_x()) * BYTES;
  const u64 address = plane.at(first, y);
  UNROLL for (int p = 0; p < PIXELS; p++) {
    const Element value = element(p);
    if (p * WARP * BYTES < plane.row_bytes - first) store(address + p * WARP * BYTES, value);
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

// Three interleaved channels go through `staged`, so that a lane stores four consecutive elements.
template <class Element>
DEVICE void store_span(const Canvas &canvas, int y, const Levels &levels, u32 *staged,
                       const u32 *values) {
  const auto element = [&](int channel, int level) INLINED -> u32 {
    return sizeof(Element) == 1 ? level : values[channel * 256 + level];
  };
  if (canvas.pixel_elements == 1) {
    UNROLL for (int i = 0; i < 3; i++) {
      store_pixels<Element>(canvas.output[i], y,
                            [&](int p) INLINED { return element(i, levels[p][i]); });
    }
    return;
  }
  UNROLL for (int i = 0; i < PIXELS * 3; i++) {
    ((u8 *)staged)[(i / 3 * WARP + thread_x()) * 3 + i % 3] = levels[i / 3][i % 3];
  }
  syncwarp();
  ROLLED for (int word = thread_x(); word < 3 * WARP; word += WARP) {
    u32x4 elements;
    UNROLL for (int i = 0; i < 4; i++) {
      elements[i] = element((u32)(word + i) % 3, byte_of(staged[word], i));
    }
    store_elements<Element>(canvas.output[0], block_x() * SPAN * 3 + 4 * word, y, elements);
  }
  syncwarp();
}

// The block makes `rounds * WARPS` rows, starting at row `top`. A warp's rows are consecutive, so
// that a resizer can use again what it has read for the row above.
template <bool IS_BATCH = true, class Resizer>
DEVICE void letterbox(const Canvas &canvas, Resizer resizer, int top, int rounds) {
  SHARED u32 all_staged[WARPS][3 * WARP];
  SHARED u32 values[3 * 256];
  u32 *staged = all_staged[thread_y()];
  const int thread = thread_y() * WARP + thread_x();

  const bool fetches_values = canvas.element_bytes > 1 && thread < 3 * 256 / 4;
  u32x4 fetched = {};
  if (fetches_values) fetched = load<u32x4>(canvas.values + thread * 16);
  // A lone picture's values load beside its pixels. A batch's kernel has no registers to spare.
  if (IS_BATCH && fetches_values) ((u32x4 *)values)[thread] = fetched;

  ROLLED for (int round = 0; round < rounds; round++) {
    const int y = top + thread_y() * rounds + round;
    Levels levels;
    paint(canvas, resizer, y, levels);
    if (round == 0) {
      if (!IS_BATCH && fetches_values) ((u32x4 *)values)[thread] = fetched;
      syncthreads();
    }

    if (y >= canvas.output[0].rows) return;
    if (canvas.element_bytes == 4) {
      store_span<u32>(canvas, y, levels, staged, values);
    } else if (canvas.element_bytes == 2) {
      store_span<u16>(canvas, y, levels, staged, values);
    } else if (canvas.pixel_elements < 4) {
      store_span<u8>(canvas, y, levels, staged, values);
    } else {
      store_pixels<u32>(canvas.output[0], y, [&](int p) INLINED {
        return pack_clamped(levels[p][0], levels[p][1], levels[p][2], 255);
      });
    }
  }
}

// The same to NV12 of an even size, with the arithmetic of `rgb2yuv.cu`. The warp of an even row
// also makes the chroma, from its own staged row and the next warp's.
template <class Resizer>
DEVICE void letterbox_to_nv12(const Canvas &canvas, Resizer resizer, int top, int rounds) {
  SHARED u32 staged[WARPS][3 * WARP];
  SHARED int gains[10];
  const int lane = thread_x(), warp = thread_y(), first = block_x() * SPAN + 4 * lane;
  if (warp == 0 && lane < 10) gains[lane] = load<int>(canvas.values + 4 * lane);

  ROLLED for (int round = 0; round < rounds; round++) {
    const int y = top + round * WARPS + warp;
    Levels made;
    paint(canvas, resizer, y, made);
    UNROLL for (int i = 0; i < PIXELS * 3; i++) {
      ((u8 *)staged[warp])[i % 3 * SPAN + i / 3 * WARP + lane] = made[i / 3][i % 3];
    }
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
