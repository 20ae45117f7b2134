// Erosion and dilation cell by cell, for elements that have weights or that differ from one
// sample to the next. A thread makes one word, and the warps of a block lie one below the other.
#include "morph.cuh"

constexpr int WARPS = 8;

struct Args {
  Plane input;
  Plane output;
  Finish finish;
  // Says which list of cells each sample uses. If its address is 0, they all use the first.
  Plane choices;
  // The address of the lists. Each has `cell_count` entries, laid out as `Cell` in
  // `ops/morph/element.rs`.
  u64 cells;
  int cell_count;
  int left, right, top, bottom;
  int pixel_bytes;
  Border border;
  int fill;
  // 1 to erode and -1 to dilate. The kernel takes the minimum of sign * sample - weight.
  int sign;
  int unused;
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

template <bool DEEP> DEVICE void morph_taps(const Args &args) {
  using S = Samples<DEEP>;
  const int x = (block_x() * WARP + thread_x()) * 4, y = block_y() * WARPS + thread_y();
  if (x >= args.output.row_bytes || y >= args.output.rows) return;

  const u32 choices = args.choices.address != 0 ? load<u32>(args.choices.at(x, y)) : 0;
  const auto list_of = [&](int i) {
    return args.cells + (choices >> i * S::BITS & S::WHITE) * args.cell_count * 8;
  };
  const u64 centre = args.input.at(x, y);
  const auto read = [&](const Cell &cell, int i) INLINED {
    const u64 address =
        stepped(stepped(centre, cell.y, args.input.pitch), cell.x, args.pixel_bytes);
    return args.sign * S::load_one(address + i * S::BYTES) - cell.weight;
  };
  const bool is_inside = x >= args.left * args.pixel_bytes && y >= args.top &&
                         x + 4 + args.right * args.pixel_bytes <= args.input.row_bytes &&
                         y + args.bottom < args.input.rows;

  int least[S::PER_WORD];
  UNROLL for (int &value : least) value = 1 << 30;
  if (is_inside && choices == (choices & S::WHITE) * S::ONES) {
    for (int index = 0; index < args.cell_count; index++) {
      const Cell cell(list_of(0) + 8 * index);
      UNROLL for (int i = 0; i < S::PER_WORD; i++) least[i] = min(least[i], read(cell, i));
    }
  } else if (is_inside) {
    ROLLED for (int index = 0; index < args.cell_count; index++) {
      UNROLL for (int i = 0; i < S::PER_WORD; i++) least[i] =
          min(least[i], read(Cell(list_of(i) + 8 * index), i));
    }
  } else {
    UNROLL for (int i = 0; i < S::PER_WORD; i++) {
      const int byte = x + i * S::BYTES;
      ROLLED for (int index = 0; index < args.cell_count && byte < args.input.row_bytes; index++) {
        const Cell cell(list_of(i) + 8 * index);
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

KERNEL(WARP * WARPS) morph_taps_8(Args args) { morph_taps<false>(args); }
KERNEL(WARP * WARPS) morph_taps_16(Args args) { morph_taps<true>(args); }
