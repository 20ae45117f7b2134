// Erosion and dilation cell by cell, for elements that have weights or that differ from one
// sample to the next. A thread makes one word of ROWS rows, and the warps of a block lie one below
// the other.
//
// The block's part of the picture goes to shared memory, where a cell is one offset. Samples at the
// border take a general path, and so do all if the element is too large for that tile.
#include "morph.cuh"

constexpr int WARPS = 8, ROWS = 4;
constexpr int OFFSET_BITS = 15, TILE_BYTES = 1 << OFFSET_BITS;

struct Args {
  Plane input;
  Plane output;
  Finish finish;
  // Says which list of cells each sample uses. If its address is 0, they all use the first.
  Plane choices;
  // The address of the lists. Each has `cell_count` entries, laid out as `Cell` in
  // `ops/morph/element.rs`.
  u64 cells;
  // The same cells for the tile, as `Tile::taps_of` in `ops/morph/gpu/listed.rs` lays them out.
  u64 taps;
  int cell_count, list_count;
  // The words of a row of the tile, or 0 if there is no tile, and those that lie left of the block.
  int tile_words, margin_words;
  int left, right, top, bottom;
  int pixel_bytes;
  Border border;
  int fill;
  // 1 to erode and -1 to dilate. The kernel takes the minimum of sign * sample - weight.
  int sign;
};

struct Cell {
  int x, y, weight;

  DEVICE explicit Cell(u64 address) {
    const u32x2 words = load<u32x2>(address);
    x = short(words.x), y = short(words.x >> 16), weight = words.y;
  }
};

template <bool DEEP> DEVICE int read_anywhere(const Args &args, int byte, int y, const Cell &cell) {
  const int pixel = byte / args.pixel_bytes;
  const int column = fold(pixel + cell.x, args.input.row_bytes / args.pixel_bytes, args.border);
  const int row = fold(y + cell.y, args.input.rows, args.border);
  if (column < 0 || row < 0) return args.fill;
  return Samples<DEEP>::load_one(args.input.at(byte + (column - pixel) * args.pixel_bytes, row));
}

// What lies outside the picture is left as it is.
DEVICE void fill_tile(const Args &args, u32 *tile) {
  const int left = block_x() * WARP - args.margin_words, top = block_y() * WARPS * ROWS - args.top;
  const int end = min(WARPS * ROWS + args.top + args.bottom, args.input.rows - top);
  ROLLED for (int word = thread_x(); word < args.tile_words; word += WARP) {
    if (u32(4 * (left + word)) >= (u32)args.input.row_bytes) continue;
    for (int row = max(-top, 0) + thread_y(); row < end; row += WARPS) {
      tile[row * args.tile_words + word] = load<u32>(args.input.at(4 * (left + word), top + row));
    }
  }
}

template <bool DEEP> DEVICE void morph_taps(const Args &args) {
  using S = Samples<DEEP>;
  SHARED u32 tile[TILE_BYTES / 4];
  fill_tile(args, tile);
  syncthreads();
  const int x = (block_x() * WARP + thread_x()) * 4;
  if (x >= args.output.row_bytes) return;
  const bool has_tile = args.tile_words > 0 && x >= args.left * args.pixel_bytes &&
                        x + 4 + args.right * args.pixel_bytes <= args.input.row_bytes;

  ROLLED for (int row = thread_y(); row < WARPS * ROWS; row += WARPS) {
    const int y = block_y() * WARPS * ROWS + row;
    if (y >= args.output.rows) return;
    const u32 choices = args.choices.address != 0 ? load<u32>(args.choices.at(x, y)) : 0;
    const auto choice = [&](int i) INLINED { return choices >> i * S::BITS & S::WHITE; };
    int least[S::PER_WORD];
    UNROLL for (int &value : least) value = 1 << 30;

    if (has_tile && y >= args.top && y + args.bottom < args.input.rows) {
      const u8 *corner = (const u8 *)&tile[row * args.tile_words + thread_x()];
      const auto take = [&](int i, u32x4 taps) INLINED {
        UNROLL for (int j = 0; j < 4; j++) {
          const u8 *sample = corner + (taps[j] & (TILE_BYTES - 1)) + i * S::BYTES;
          const int level = DEEP ? *(const u16 *)sample : *sample;
          least[i] = min(least[i], args.sign * level + ((int)taps[j] >> OFFSET_BITS));
        }
      };
      const bool is_even = choices == choice(0) * S::ONES;
      ROLLED for (u32 group = 0; 4 * (int)group < args.cell_count; group++) {
        const auto taps_of = [&](int i) INLINED {
          return load<u32x4>(args.taps + 16 * (group * args.list_count + choice(i)));
        };
        u32x4 taps[S::PER_WORD] = {taps_of(0)};
        UNROLL for (int i = 1; i < S::PER_WORD; i++) taps[i] = is_even ? taps[0] : taps_of(i);
        UNROLL for (int i = 0; i < S::PER_WORD; i++) take(i, taps[i]);
      }
    } else {
      ROLLED for (int index = 0; index < args.cell_count; index++) {
        UNROLL for (int i = 0; i < S::PER_WORD; i++) {
          const int byte = x + i * S::BYTES;
          if (byte >= args.input.row_bytes) continue;
          const Cell cell(args.cells + 8 * (choice(i) * args.cell_count + index));
          least[i] =
              min(least[i], args.sign * read_anywhere<DEEP>(args, byte, y, cell) - cell.weight);
        }
      }
    }

    using u32x1 = u32 __attribute__((ext_vector_type(1)));
    u32x1 word[1] = {};
    UNROLL for (int i = 0; i < S::PER_WORD; i++) {
      word[0] |= u32(clamp(args.sign * least[i], 0, args.finish.white<DEEP>())) << i * S::BITS;
    }
    args.finish.store_rows<DEEP>(args.output, x, y, word);
  }
}

KERNEL(WARP * WARPS) morph_taps_8(Args args) { morph_taps<false>(args); }
KERNEL(WARP * WARPS) morph_taps_16(Args args) { morph_taps<true>(args); }
