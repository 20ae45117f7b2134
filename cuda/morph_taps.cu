// Erosion and dilation cell by cell, for elements that have weights or that differ from one sample
// to the next. A block makes 64x32 samples, and a thread ROWS of one column. The element comes in
// pieces, and for each the block first copies all that it covers to shared memory, border included.
#include "block.cuh"
#include "morph.cuh"

constexpr int WARPS = 8, ROWS = 8;
constexpr int WIDTH = 2 * WARP, HEIGHT = WARPS / 2 * ROWS;
// How far a piece's last cell may lie from its first: in samples across, and in rows.
constexpr int REACH = 32;
constexpr int OFFSET_BITS = 14;

struct Args {
  Plane input;
  Plane output;
  Finish finish;
  // Says which list of cells each sample uses, if there are several.
  Plane choices;
  // `pieces` in `ops/morph/gpu/listed.rs` explains the layout.
  u64 pieces;
  int piece_count, list_count;
  int channels;
  Border border;
  int fill;
  // 1 to erode and -1 to dilate. The kernel takes the minimum of sign * sample - weight.
  int sign;
};

using Tile = int[HEIGHT + REACH][WIDTH + REACH];

// Fills `rows` of the tile with sign * sample, from the block's corner moved by so many pixels.
template <class S> DEVICE void fill_tile(const Args &args, int x, int y, int rows, Tile &tile) {
  constexpr int COLUMNS = (WIDTH + REACH) / WARP, AT_ONCE = 2;
  const u32 channels = args.channels, width = args.input.row_bytes / S::BYTES / channels;
  u64 columns[COLUMNS];
  bool is_filled[COLUMNS];
  UNROLL for (int i = 0; i < COLUMNS; i++) {
    const u32 sample = block_x() * WIDTH + i * WARP + thread_x();
    const int column = fold(sample / channels + x, width, args.border);
    const int source = max(column, 0) * channels + sample % channels;
    columns[i] = stepped(args.input.address, source, S::BYTES);
    is_filled[i] = column < 0;
  }
  ROLLED for (int first = thread_y() * AT_ONCE; first < rows; first += WARPS * AT_ONCE) {
    int from[AT_ONCE], samples[AT_ONCE][COLUMNS];
    UNROLL for (int row = 0; row < AT_ONCE; row++) {
      from[row] = fold(block_y() * HEIGHT + y + first + row, args.input.rows, args.border);
    }
    UNROLL for (int i = 0; i < AT_ONCE * COLUMNS; i++) {
      const int row = i / COLUMNS, column = i % COLUMNS;
      const u64 address = stepped(columns[column], max(from[row], 0), args.input.pitch);
      samples[row][column] = S::load_one(address);
    }
    UNROLL for (int i = 0; i < AT_ONCE * COLUMNS; i++) {
      const int row = i / COLUMNS, column = i % COLUMNS;
      const int sample = is_filled[column] || from[row] < 0 ? args.fill : samples[row][column];
      tile[first + row][column * WARP + thread_x()] = args.sign * sample;
    }
  }
}

// Takes `count` cells into `least`. `corner` is the byte of the tile that their offsets count from.
// With CHOOSES, a lane loads one list's cell, and hands it to the lanes that chose that list.
template <bool CHOOSES>
DEVICE void take_cells(const Args &args, u64 cells, int count, const Tile &tile, int corner,
                       const int (&choices)[ROWS], int (&least)[ROWS]) {
  if (CHOOSES) cells += 4 * min(thread_x(), args.list_count - 1);
  int next = load<int>(cells);
  ROLLED for (int left = count - 1; left >= 0; left--) {
    const int held = next;
    if (left > 0) next = load<int>(cells = stepped(cells, args.list_count, 4));
    UNROLL for (int row = 0; row < ROWS; row++) {
      const int cell = CHOOSES ? shfl((u32)held, choices[row]) : held;
      const int byte = mad_lo(cell & ((1 << OFFSET_BITS) - 1), 4, corner);
      const int sample = *(const int *)((const u8 *)tile[row] + byte);
      least[row] = min(least[row], sample + (cell >> OFFSET_BITS));
    }
  }
}

template <class Sample> DEVICE void morph_taps(const Args &args) {
  constexpr bool DEEP = sizeof(Sample) == 2;
  using S = Samples<DEEP>;
  SHARED Tile tile;
  SHARED Sample results[HEIGHT][WIDTH];
  const int column = thread_y() % 2 * WARP + thread_x(), top = thread_y() / 2 * ROWS;

  int choices[ROWS] = {}, least[ROWS];
  UNROLL for (int &value : least) value = 1 << 30;
  if (args.list_count > 1) {
    const int x = min((block_x() * WIDTH + column) * S::BYTES, args.input.row_bytes - S::BYTES);
    const u64 start = args.choices.at(x, 0);
    UNROLL for (int row = 0; row < ROWS; row++) {
      const int y = min(block_y() * HEIGHT + top + row, args.input.rows - 1);
      choices[row] = S::load_one(stepped(start, y, args.choices.pitch));
    }
  }

  u64 cells = args.pieces + 16 * args.piece_count;
  ROLLED for (int index = 0; index < args.piece_count; index++) {
    const u32x4 piece = load<u32x4>(args.pieces + 16 * index);
    fill_tile<S>(args, piece.x, piece.y, HEIGHT + piece.z, tile);
    syncthreads();
    const int corner = top * sizeof(tile[0]) + 4 * column;
    if (args.list_count > 1) take_cells<true>(args, cells, piece.w, tile, corner, choices, least);
    else take_cells<false>(args, cells, piece.w, tile, corner, choices, least);
    cells += 4 * piece.w * args.list_count;
    if (index + 1 < args.piece_count) syncthreads();
  }
  UNROLL for (int row = 0; row < ROWS; row++) {
    results[top + row][column] = clamp(args.sign * least[row], 0, args.finish.white<DEEP>());
  }
  syncthreads();

  // To store them, a thread takes ROWS samples of one row.
  using Words = u32 __attribute__((ext_vector_type(ROWS / S::PER_WORD)));
  const int first = thread_in_block() * ROWS % WIDTH, row = thread_in_block() * ROWS / WIDTH;
  const int x = (block_x() * WIDTH + first) * S::BYTES, y = block_y() * HEIGHT + row;
  Words words[1] = {*(const Words *)&results[row][first]};
  if (x < args.output.row_bytes) args.finish.store_rows<DEEP>(args.output, x, y, words);
}

KERNEL(WARP * WARPS, blocks_to_fit(4)) morph_taps_8(Args args) { morph_taps<u8>(args); }
KERNEL(WARP * WARPS, blocks_to_fit(4)) morph_taps_16(Args args) { morph_taps<u16>(args); }
