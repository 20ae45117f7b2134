// Erodes and dilates with a small rectangle, entirely in registers. A lane holds 8 bytes of ROWS
// rows, and gets the pixels to its right by shuffles. So the last lanes of a warp are a halo: they
// supply pixels but store none. The warps of a block lie one below the other.
//
// A window grows from one pixel in steps of 1, 2, 4 and so on, each taken once or twice. Every
// length is reached by exactly one such sequence, and no step is longer than the window so far, so
// there are no gaps. One kernel therefore serves all sizes up to MAX, and all lanes of a warp take
// the same branches.
#include "morph.cuh"

constexpr int WARPS = 4;

struct Args {
  Plane input;
  Plane output;
  Finish finish;
  int width, height;
  int anchor_x, anchor_y;
  // How many lanes of a warp store their result. The others are the halo.
  int lanes;
  u32 tag;
  // A word filled with the level outside the picture.
  u32 fill;
  // For a second pass with the same rectangle: its tag in the high half, and the level outside the
  // picture in the low half.
  u32 second_tag_and_fill;
};

// Grows the window of each entry downwards by STEP * `steps` rows.
template <class S, int MAX, int STEP, int N> DEVICE void grow_down(u32 (&column)[N], int steps) {
  if constexpr (2 * STEP <= MAX) {
    if (steps == 0) return;
    if (steps & 1) {
      UNROLL for (int i = 0; i + STEP < N; i++) column[i] = S::least(column[i], column[i + STEP]);
    } else {
      UNROLL for (int i = 0; i + 2 * STEP < N; i++) {
        column[i] = S::least(S::least(column[i], column[i + STEP]), column[i + 2 * STEP]);
      }
    }
    grow_down<S, MAX, 2 * STEP>(column, (steps - 1) >> 1);
  }
}

// Takes the minimum of each sample and the one BYTES further right, and if TWICE also the one twice
// as far.
template <class S, int BYTES, bool TWICE> DEVICE void step_right(u32 (&row)[4]) {
  constexpr int NEAR = BYTES / 2, ODD = BYTES % 2;
  u32 pairs[BYTES + 4];
  UNROLL for (int i = 0; i < BYTES + 4; i++) {
    const bool used = (i >= NEAR && i < NEAR + 4 + ODD) || (TWICE && i >= BYTES);
    pairs[i] = i >= 4 && used ? shfl_down(row[i % 4], i / 4) : row[i % 4];
  }
  UNROLL for (int i = 0; i < 4; i++) {
    const u32 near = ODD ? straddle(pairs[i + NEAR], pairs[i + NEAR + ODD], 2) : pairs[i + NEAR];
    row[i] = S::least(row[i], near);
    if (TWICE) row[i] = S::least(row[i], pairs[i + BYTES]);
  }
}

// Grows the window of each entry to the right by STEP * `steps` pixels.
template <class S, int MAX, int STEP, int PIXEL_BYTES, int ROWS>
DEVICE void grow_right(u32 (&tile)[ROWS][4], int steps) {
  if constexpr (2 * STEP <= MAX) {
    if (steps == 0) return;
    if (steps & 1) {
      UNROLL for (int row = 0; row < ROWS; row++) {
        step_right<S, STEP * PIXEL_BYTES, false>(tile[row]);
      }
    } else {
      UNROLL for (int row = 0; row < ROWS; row++) {
        step_right<S, STEP * PIXEL_BYTES, true>(tile[row]);
      }
    }
    grow_right<S, MAX, 2 * STEP, PIXEL_BYTES>(tile, (steps - 1) >> 1);
  }
}

// Loads `count` rows of 8 bytes, from byte `x` of row `y` down. Bytes outside the picture get the
// fill value.
template <int N>
DEVICE void load_rows(const Args &args, int x, int y, int count, u32x2 (&rows)[N]) {
  const Plane &input = args.input;
  const int inside_bytes = x < 0 ? 0 : clamp(input.row_bytes - x, 0, 8);
  const int first = max(-y, 0), end = inside_bytes == 0 ? 0 : min(input.rows - y, count);
  u64 address = input.address + (long long)input.in_slot(y) * (int)input.pitch + x;
  UNROLL for (int i = 0; i < N; i++, address += input.pitch) {
    rows[i] = args.fill;
    if (i >= first && i < end) rows[i] = load<u32x2>(address);
  }
  if (inside_bytes % 8 != 0) {
    const u64 outside = ~0ull << 8 * inside_bytes;
    const u32x2 mask = {u32(outside), u32(outside >> 32)};
    UNROLL for (int i = 0; i < N; i++) rows[i] = (rows[i] & ~mask) | (args.fill & mask);
  }
}

// Runs one pass. `entry(row, pair)` gives the tagged input. Each result ends up at the position of
// its window's top left corner.
template <class S, int MAX, int PIXEL_BYTES, int ROWS, class Entry>
DEVICE void erode(int width, int height, Entry entry, u32 (&tile)[ROWS][4]) {
  UNROLL for (int pair = 0; pair < 4; pair++) {
    u32 column[ROWS + MAX - 1];
    UNROLL for (int i = 0; i < ROWS + MAX - 1; i++) column[i] = entry(i, pair);
    grow_down<S, MAX, 1>(column, height - 1);
    UNROLL for (int i = 0; i < ROWS; i++) tile[i][pair] = column[i];
  }
  grow_right<S, MAX, 1, PIXEL_BYTES>(tile, width - 1);
}

// Prepares the first pass's result for the second pass: changes the tag, and sets what lies outside
// the picture to the second fill value. `tile` starts at byte `x` of row `y`.
template <class S, int ROWS>
DEVICE void retag(const Args &args, int x, int y, u32 (&tile)[ROWS][4]) {
  const u32 second = args.second_tag_and_fill, rows = args.input.rows;
  UNROLL for (int pair = 0; pair < 4; pair++) {
    const auto is_inside = [&](int byte) {
      return u32(x + 2 * pair + byte) < (u32)args.input.row_bytes;
    };
    const u32 selector = S::BYTES == 2
                             ? (is_inside(0) ? 0x7610 : 0x7654)
                             : (is_inside(0) ? 0x70 : 0x74) | (is_inside(1) ? 0x7200 : 0x7400);
    UNROLL for (int i = 0; i < ROWS; i++) tile[i][pair] =
        byte_perm(tile[i][pair], second, selector);
  }
  if (y >= 0 && y + ROWS <= (int)rows) return;
  UNROLL for (int i = 0; i < ROWS * 4; i++) {
    if (u32(y + i / 4) >= rows) tile[i / 4][i % 4] = S::tagged(second, 0, second);
  }
}

// With EXACT the rectangle is a centred square of side MAX, so the compiler removes the branches on
// its size.
template <int PASSES, int MAX, bool EXACT, int ROWS, int PIXEL_BYTES>
DEVICE void morph_rect(const Args &args) {
  using S = Samples<PIXEL_BYTES == 2>;
  const int width = EXACT ? MAX : args.width, height = EXACT ? MAX : args.height;
  const int left = (EXACT ? MAX / 2 : args.anchor_x) * PIXEL_BYTES;
  const int x = (block_x() * args.lanes + thread_x()) * 8;
  const int y = (block_y() * WARPS + thread_y()) * ROWS;
  if (y >= args.output.rows) return;

  // Loads are aligned, so the window of output byte x starts `skew` bytes into what a lane holds.
  const int skew = -PASSES * left & 7;
  u32x2 rows[ROWS + PASSES * (MAX - 1)];
  load_rows(args, x - PASSES * left - skew, y - PASSES * args.anchor_y,
            ROWS + PASSES * (height - 1), rows);
  const auto loaded = [&](int row, int pair)
                          INLINED { return S::tagged(rows[row][pair / 2], pair % 2, args.tag); };

  u32 tile[ROWS][4];
  if constexpr (PASSES == 1) {
    erode<S, MAX, PIXEL_BYTES>(width, height, loaded, tile);
  } else {
    u32 between[ROWS + MAX - 1][4];
    erode<S, MAX, PIXEL_BYTES>(width, height, loaded, between);
    retag<S>(args, x - left - skew, y - args.anchor_y, between);
    erode<S, MAX, PIXEL_BYTES>(
        width, height, [&](int row, int pair) INLINED { return between[row][pair]; }, tile);
  }

  u32x2 results[ROWS];
  UNROLL for (int i = 0; i < ROWS; i++) {
    const u32 own[2] = {S::untagged(tile[i][0], tile[i][1]), S::untagged(tile[i][2], tile[i][3])};
    const u32 next[2] = {shfl_down(own[0], 1), shfl_down(own[1], 1)};
    const bool early = skew < 4;
    const u32 middle = early ? own[1] : next[0];
    results[i] = {straddle(early ? own[0] : own[1], middle, skew & 3),
                  straddle(middle, early ? next[0] : next[1], skew & 3)};
  }

  if (thread_x() >= args.lanes || x >= args.output.row_bytes) return;
  args.finish.store_rows<PIXEL_BYTES == 2>(args.output, x, y, results);
}

// `RECT_KERNELS` in `ops/morph/gpu/rect.rs` lists the same sizes and rows.
#define MORPH_RECT(name, PASSES, MAX, EXACT, ROWS)                                                 \
  KERNEL(WARP * WARPS) name##_1(Args args) { morph_rect<PASSES, MAX, EXACT, ROWS, 1>(args); }      \
  KERNEL(WARP * WARPS) name##_2(Args args) { morph_rect<PASSES, MAX, EXACT, ROWS, 2>(args); }      \
  KERNEL(WARP * WARPS) name##_3(Args args) { morph_rect<PASSES, MAX, EXACT, ROWS, 3>(args); }      \
  KERNEL(WARP * WARPS) name##_4(Args args) { morph_rect<PASSES, MAX, EXACT, ROWS, 4>(args); }

MORPH_RECT(morph_square_3, 1, 3, true, 8)
MORPH_RECT(morph_square_5, 1, 5, true, 8)
MORPH_RECT(morph_up_to_7, 1, 7, false, 8)
MORPH_RECT(morph_up_to_15, 1, 15, false, 12)
MORPH_RECT(morph_twice_square_3, 2, 3, true, 8)
MORPH_RECT(morph_twice_square_5, 2, 5, true, 8)
MORPH_RECT(morph_twice_up_to_5, 2, 5, false, 8)
MORPH_RECT(morph_twice_up_to_7, 2, 7, false, 10)
