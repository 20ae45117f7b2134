// Colour conversion, linear resize, padding and normalisation. A warp makes 128 pixels of one
// output row; the warps of a block lie one below the other.
//
// Neighbouring lanes first compute neighbouring pixels, which keeps their reads close together,
// and leave them in shared memory as bytes in output order. Each lane then widens and stores four
// consecutive bytes at a time.
#include "color.cuh"

constexpr int WARPS = 8;
constexpr int PIXELS = 4;
constexpr int SPAN = WARP * PIXELS;

enum class Source { SemiPlanar, Planar, Rgb };

// The samples of one colour component.
struct Component {
  u64 address;
  u32 pitch;
  u32 step;

  DEVICE u64 at(u32 x, u32 y) const { return address + (u64)y * pitch + x * step; }
};

// Mirrors `image::LinearTap`.
struct Tap {
  int index[2];
  int weight[2];
};

struct Args {
  Component source[3];
  Plane output[3];
  u64 column_taps;
  u64 row_taps;
  // 256 output values for each channel, a word each. Unused if an element is one byte.
  u64 values;
  Conversion conversion;
  int left, top, width, height;
  // 0 if every second tap has no weight.
  int blends;
  int pad;
  // 1 for three planes, else 3 or 4 for one.
  int pixel_elements;
  int element_bytes;
  int unused;
};

DEVICE Tap load_tap(u64 table, int index) {
  const u32x2 words = load<u32x2>(table + (u32)index * 8);
  return {{int(words.x & 0xffff), int(words.x >> 16)}, {int(words.y & 0xffff), int(words.y >> 16)}};
}

template <Source SOURCE> DEVICE void sample(const Args &args, int x, int y, int (&levels)[3]) {
  if constexpr (SOURCE == Source::Rgb) {
    UNROLL for (int i = 0; i < 3; i++) levels[i] = load<u8>(args.source[i].at(x, y));
  } else {
    const int luma = load<u8>(args.source[0].at(x, y));
    int first, second;
    if constexpr (SOURCE == Source::SemiPlanar) {
      const u32 both = load<u16>(args.source[1].at(x >> 1, y >> 1));
      first = both & 255, second = both >> 8;
    } else {
      first = load<u8>(args.source[1].at(x >> 1, y >> 1));
      second = load<u8>(args.source[2].at(x >> 1, y >> 1));
    }
    UNROLL for (int i = 0; i < 3; i++) {
      const int term = args.conversion.chroma_term(i, first, second);
      levels[i] = clamp(args.conversion.level(luma, term), 0, 255);
    }
  }
}

// OpenCV's fixed-point bilinear interpolation, shift for shift.
template <Source SOURCE>
DEVICE void blend(const Args &args, const Tap &column, const Tap &row, int (&levels)[3]) {
  int sums[3] = {2, 2, 2};
  UNROLL for (int j = 0; j < 2; j++) {
    int left[3], right[3];
    sample<SOURCE>(args, column.index[0], row.index[j], left);
    sample<SOURCE>(args, column.index[1], row.index[j], right);
    UNROLL for (int i = 0; i < 3; i++) {
      const int across = left[i] * column.weight[0] + right[i] * column.weight[1];
      sums[i] += (row.weight[j] * (across >> 4)) >> 16;
    }
  }
  UNROLL for (int i = 0; i < 3; i++) levels[i] = sums[i] >> 2;
}

// `x` and `y` count from the content's corner. Pixels outside it keep their levels.
template <Source SOURCE>
DEVICE void resize(const Args &args, int x, int y, int (&levels)[PIXELS][3]) {
  const Tap row = load_tap(args.row_taps, y);
  // Clamping instead of branching lets all the loads be in flight together.
  Tap columns[PIXELS];
  UNROLL for (int p = 0; p < PIXELS; p++) {
    columns[p] = load_tap(args.column_taps, clamp(x + p * WARP, 0, args.width - 1));
  }
  int resized[PIXELS][3];
  if (args.blends) {
    UNROLL for (int p = 0; p < PIXELS; p++) blend<SOURCE>(args, columns[p], row, resized[p]);
  } else {
    UNROLL for (int p = 0; p < PIXELS; p++) {
      sample<SOURCE>(args, columns[p].index[0], row.index[0], resized[p]);
    }
  }
  UNROLL for (int p = 0; p < PIXELS; p++) {
    const bool inside = (u32)(x + p * WARP) < (u32)args.width;
    UNROLL for (int i = 0; i < 3; i++) levels[p][i] = inside ? resized[p][i] : levels[p][i];
  }
}

// Stores four elements from element `first` of the row on, as far as the row goes.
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
DEVICE void store_span(const Args &args, int y, const u32 *staged, const u32 *values) {
  UNROLL for (int part = 0; part < (PLANAR ? 3 : 4); part++) {
    if (!PLANAR && part == args.pixel_elements) return;
    const int word = part * WARP + thread_x();
    const u32 bytes = staged[word];
    u32x4 elements;
    UNROLL for (int i = 0; i < 4; i++) {
      const int channel = PLANAR ? part : (u32)(word + i) % 3;
      const int level = byte_of(bytes, i);
      elements[i] = sizeof(Element) == 1 ? level : values[channel * 256 + level];
    }
    const int first = block_x() * SPAN * args.pixel_elements + 4 * (PLANAR ? thread_x() : word);
    store_elements<Element>(args.output[PLANAR ? part : 0], first, y, elements);
  }
}

template <class Element>
DEVICE void store_span(const Args &args, int y, const u32 *staged, const u32 *values) {
  if (args.pixel_elements == 1) {
    store_span<Element, true>(args, y, staged, values);
  } else {
    store_span<Element, false>(args, y, staged, values);
  }
}

template <Source SOURCE> DEVICE void letterbox(const Args &args) {
  SHARED u32 staged[WARPS][SPAN];
  SHARED u32 values[3 * 256];
  const int lane = thread_x(), thread = thread_y() * WARP + lane;
  const int y = block_y() * WARPS + thread_y();

  const bool fetches_values = args.element_bytes > 1 && thread < 3 * 256 / 4;
  u32x4 fetched = {};
  if (fetches_values) fetched = load<u32x4>(args.values + thread * 16);

  int levels[PIXELS][3];
  UNROLL for (int p = 0; p < PIXELS; p++) levels[p][0] = levels[p][1] = levels[p][2] = args.pad;
  const int span_x = block_x() * SPAN - args.left;
  if ((u32)(y - args.top) < (u32)args.height && span_x > -SPAN && span_x < args.width) {
    resize<SOURCE>(args, span_x + lane, y - args.top, levels);
  }

  const int channel_step = args.pixel_elements == 1 ? SPAN : 1;
  UNROLL for (int p = 0; p < PIXELS; p++) {
    u8 *pixel = (u8 *)staged[thread_y()] + (p * WARP + lane) * args.pixel_elements;
    UNROLL for (int i = 0; i < 3; i++) pixel[i * channel_step] = levels[p][i];
    if (args.pixel_elements == 4) pixel[3] = 255;
  }
  if (fetches_values) ((u32x4 *)values)[thread] = fetched;
  sync_block();

  if (y >= args.output[0].rows) return;
  if (args.element_bytes == 4) store_span<u32>(args, y, staged[thread_y()], values);
  if (args.element_bytes == 2) store_span<u16>(args, y, staged[thread_y()], values);
  if (args.element_bytes == 1) store_span<u8>(args, y, staged[thread_y()], values);
}

KERNEL(WARP * WARPS) letterbox_semi_planar(Args args) { letterbox<Source::SemiPlanar>(args); }
KERNEL(WARP * WARPS) letterbox_planar(Args args) { letterbox<Source::Planar>(args); }
KERNEL(WARP * WARPS) letterbox_rgb(Args args) { letterbox<Source::Rgb>(args); }
