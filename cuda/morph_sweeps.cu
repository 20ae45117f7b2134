// Erodes and dilates with any flat element, as `ops/morph/program.rs` plans it: one launch pads the
// picture, and then one sweep makes each table. In both kernels a thread writes 16 bytes of a row,
// and a warp 512.
#include "morph.cuh"

constexpr int WARPS = 4;
constexpr int SWEEP_ROWS = 2;

struct PadArgs {
  Plane input;
  Plane output;
  // The width of the left border in bytes, which is a multiple of 16.
  int left_bytes;
  int top;
  int pixel_bytes;
  Border border;
  u32 fill;
  int unused;
};

DEVICE u32 edge_word(const PadArgs &args, int x, int row) {
  const int width = args.input.row_bytes / args.pixel_bytes;
  u32 word = 0;
  UNROLL for (int i = 0; i < 4; i++) {
    const int byte = x + i;
    const int pixel = (byte < 0 ? byte - args.pixel_bytes + 1 : byte) / args.pixel_bytes;
    const int source = fold(pixel, width, args.border);
    const int moved = byte + (source - pixel) * args.pixel_bytes;
    word |= u32(source < 0 ? byte_of(args.fill, i) : load<u8>(args.input.at(moved, row))) << 8 * i;
  }
  return word;
}

// Copies the input into the middle of a larger plane, and applies the border rule around it.
KERNEL(WARP * WARPS) morph_pad(PadArgs args) {
  const int byte = (block_x() * WARP + thread_x()) * 16, y = block_y() * WARPS + thread_y();
  if (byte >= args.output.row_bytes || y >= args.output.rows) return;
  const int x = byte - args.left_bytes, row = fold(y - args.top, args.input.rows, args.border);
  const bool all_outside = x < 0 || x >= args.input.row_bytes;

  u32x4 words = args.fill;
  if (row >= 0 && x >= 0 && x + 16 <= args.input.row_bytes) {
    words = load<u32x4>(args.input.at(x, row));
  } else if (row >= 0 && !(all_outside && args.border == Border::FILL)) {
    UNROLL for (int i = 0; i < 4; i++) words[i] = edge_word(args, x + 4 * i, row);
  }
  store(args.output.at(byte, y), words);
}

struct SweepArgs {
  Plane output;
  Finish finish;
  // The address of a list of addresses. Each is where one tap reads for the output's first byte.
  // All tables have the same pitch.
  u64 taps;
  int tap_count;
  u32 tap_pitch;
  u32 tag;
  int unused;
};

// Takes the minimum of `least` and the 16 bytes that start 4 * WORDS + `skip` bytes into `low` and
// go on in `high`.
template <bool DEEP, int WORDS>
DEVICE void take_in(u32 (&least)[8], const u32x4 &low, const u32x4 &high, int skip, u32 tag) {
  const u32 words[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
  UNROLL for (int i = 0; i < 8; i++) {
    const u32 word = straddle(words[WORDS + i / 2], words[WORDS + i / 2 + 1], skip);
    least[i] = Samples<DEEP>::least(least[i], Samples<DEEP>::tagged(word, i % 2, tag));
  }
}

// Takes the minimum or maximum over all taps, each of which is a shifted table.
template <bool DEEP> DEVICE void morph_sweep(const SweepArgs &args) {
  const int x = (block_x() * WARP + thread_x()) * 16;
  const int y = (block_y() * WARPS + thread_y()) * SWEEP_ROWS;
  if (x >= args.output.row_bytes || y >= args.output.rows) return;

  u32 least[SWEEP_ROWS][8];
  u64 offsets[SWEEP_ROWS];
  UNROLL for (int row = 0; row < SWEEP_ROWS; row++) {
    offsets[row] = (u64)min(y + row, args.output.rows - 1) * args.tap_pitch + x;
    UNROLL for (int i = 0; i < 8; i++) least[row][i] = NEUTRAL;
  }

  for (int index = 0; index < args.tap_count; index++) {
    const u64 tap = load<u64>(args.taps + index * 8);
    const int skip = tap & 15;
    u32x4 low[SWEEP_ROWS], high[SWEEP_ROWS];
    UNROLL for (int row = 0; row < SWEEP_ROWS; row++) {
      const u64 address = tap - skip + offsets[row];
      low[row] = load<u32x4>(address);
      high[row] = skip != 0 ? load<u32x4>(address + 16) : u32x4{};
    }
    UNROLL for (int row = 0; row < SWEEP_ROWS; row++) {
      switch (skip / 4) {
      case 0: take_in<DEEP, 0>(least[row], low[row], high[row], skip % 4, args.tag); break;
      case 1: take_in<DEEP, 1>(least[row], low[row], high[row], skip % 4, args.tag); break;
      case 2: take_in<DEEP, 2>(least[row], low[row], high[row], skip % 4, args.tag); break;
      default: take_in<DEEP, 3>(least[row], low[row], high[row], skip % 4, args.tag); break;
      }
    }
  }

  u32x4 results[SWEEP_ROWS];
  UNROLL for (int row = 0; row < SWEEP_ROWS; row++) {
    UNROLL for (int i = 0; i < 4; i++) {
      results[row][i] = Samples<DEEP>::untagged(least[row][2 * i], least[row][2 * i + 1]);
    }
  }
  args.finish.store_rows<DEEP>(args.output, x, y, results);
}

KERNEL(WARP * WARPS) morph_sweep_8(SweepArgs args) { morph_sweep<false>(args); }
KERNEL(WARP * WARPS) morph_sweep_16(SweepArgs args) { morph_sweep<true>(args); }
