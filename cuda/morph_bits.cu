// Runs a threshold and the binary stages after it in one launch. A block packs a tile of the
// picture into shared memory with one bit for each sample, runs the stages there, and unpacks the
// middle of the result. A lane holds 32 samples of ROWS rows, and the warps of a block lie one
// below the other.
#include "morph.cuh"

constexpr int ROWS = 4;
constexpr int MAX_WARPS = 32;

// A rectangle of the element, as offsets from its anchor. All four bounds are inclusive.
struct Part {
  signed char left, right, top, bottom;
};

struct Stage {
  // The shared-memory tiles that the stage reads, writes and merges with.
  u8 from, to, other;
  Merge merge;
  bool dilates;
  bool is_white_outside;
  u8 first_part, end_part;
};

struct Args {
  Plane input;
  Plane output;
  Finish finish;
  // The address of the thresholds for 48 bytes of a row. Every format's pattern of channels repeats
  // after that many.
  u64 levels;
  // The start and size of the part of a block that is stored. The rest is its halo.
  int first_lane, first_row, lanes, rows;
  int channels;
  int stage_count;
  Stage stages[16];
  Part parts[44];
};

using Tile = u32[MAX_WARPS * ROWS][WARP];

// Converts between sixteen bytes of the picture and their bits in a tile.
template <bool DEEP> struct Packing {
  using S = Samples<DEEP>;
  static constexpr int VECTORS_PER_LANE = 2 * S::BYTES;

  static DEVICE void put(u32 (&row)[WARP], int vector, u32x4 words, u32x4 levels) {
    u32 bits = 0;
    UNROLL for (int i = 0; i < 4; i++) {
      // The multiplication moves each sample's flag into neighbouring bits of the top sample.
      const u32 gathered = S::above(words[i], levels[i]) * (DEEP ? 0x00010002 : 0x01020408);
      bits |= gathered >> (32 - S::BITS) << i * S::PER_WORD;
    }
    if (DEEP) ((u8 *)row)[vector] = bits;
    if (!DEEP) ((u16 *)row)[vector] = bits;
  }

  static DEVICE u32x4 get(const u32 (&row)[WARP], int vector, u32 white) {
    const u32 bits = DEEP ? ((const u8 *)row)[vector] : ((const u16 *)row)[vector];
    u32x4 words;
    UNROLL for (int i = 0; i < 4; i++) {
      const u32 flags = bits >> i * S::PER_WORD & ((1 << S::PER_WORD) - 1);
      words[i] = (flags * (DEEP ? 0x8001 : 0x00204081) & S::ONES) * white;
    }
    return words;
  }
};

// Gives the 32 samples that start `distance` samples after the lane's own, using shuffles.
DEVICE u32 shifted(u32 word, int distance) {
  const int lane = thread_x() + (distance >> 5);
  const u32 low = shfl(word, lane), high = shfl(word, lane + 1);
  return ((u64)high << 32 | low) >> (distance & 31);
}

// Runs one stage, from one tile to another. A dilation is done as an erosion of the complement.
// `inside` has a bit set for each of the lane's samples that lies in the picture.
DEVICE void run_stage(const Args &args, Stage stage, Tile (&tiles)[3], u32 inside, int y) {
  const int top = thread_y() * ROWS;
  const u32 flip = stage.dilates ? ~0u : 0, outside = stage.is_white_outside ? ~flip : flip;
  const auto read = [&](int row) INLINED {
    const u32 word =
        tiles[stage.from][clamp(top + row, 0, MAX_WARPS * ROWS - 1)][thread_x()] ^ flip;
    const u32 kept = (u32)(y + row) < (u32)args.input.rows ? inside : 0;
    return (word & kept) | (outside & ~kept);
  };

  u32x4 eroded = ~0u;
  static_assert(ROWS == 4);
  ROLLED for (int index = stage.first_part; index < stage.end_part; index++) {
    const Part part = args.parts[index];
    u32x4 rows = {0, read(part.top), read(part.top + 1), read(part.top + 2)}, words = ~0u;
    for (int row = part.top; row <= part.bottom; row++) {
      rows = {rows.y, rows.z, rows.w, read(row + 3)};
      words &= rows;
    }
    const int length = part.right - part.left + 1;
    ROLLED for (int run = 1; run < length; run *= 2) {
      const int step = min(run, length - run) * args.channels;
      UNROLL for (int i = 0; i < ROWS; i++) words[i] &= shifted(words[i], step);
    }
    UNROLL for (int i = 0; i < ROWS; i++) eroded[i] &= shifted(words[i], part.left * args.channels);
  }

  UNROLL for (int i = 0; i < ROWS; i++) {
    const u32 result = eroded[i] ^ flip, other = tiles[stage.other][top + i][thread_x()];
    tiles[stage.to][top + i][thread_x()] = stage.merge == Merge::NONE         ? result
                                           : stage.merge == Merge::LESS_OTHER ? result & ~other
                                           : stage.merge == Merge::COMPLEMENT ? ~result
                                                                              : other & ~result;
  }
}

template <bool DEEP> DEVICE void morph_bits(const Args &args) {
  using P = Packing<DEEP>;
  SHARED Tile tiles[3];
  const int top = thread_y() * ROWS, y = block_y() * args.rows + top - args.first_row;
  const int first_word = block_x() * args.lanes - args.first_lane;
  const auto byte_of_vector = [&](int vector) {
    return (first_word * P::VECTORS_PER_LANE + vector) * 16;
  };

  ROLLED for (int first = thread_x(); first < WARP * P::VECTORS_PER_LANE; first += 2 * WARP) {
    u32x4 words[2][ROWS], levels[2];
    UNROLL for (int half = 0; half < 2; half++) {
      const int x = clamp(byte_of_vector(first + half * WARP), 0, (args.input.row_bytes - 1) & ~15);
      levels[half] = load<u32x4>(args.levels + (u32)x % 48);
      UNROLL for (int i = 0; i < ROWS; i++) {
        const int row = args.input.in_slot(clamp(y + i, 0, args.input.rows - 1));
        words[half][i] = load<u32x4>(args.input.at(x, row));
      }
    }
    UNROLL for (int i = 0; i < 2 * ROWS; i++) {
      P::put(tiles[0][top + i % ROWS], first + i / ROWS * WARP, words[i / ROWS][i % ROWS],
             levels[i / ROWS]);
    }
  }
  syncthreads();

  const int sample = (first_word + thread_x()) * 32;
  const int room = sample < 0 ? 0 : clamp(args.input.row_bytes / P::S::BYTES - sample, 0, 32);
  int result = 0;
  ROLLED for (int index = 0; index < args.stage_count; index++) {
    run_stage(args, args.stages[index], tiles, (1ull << room) - 1, y);
    result = args.stages[index].to;
    syncthreads();
  }

  const int row = top - args.first_row;
  if (row + ROWS <= 0 || row >= args.rows) return;
  const int end = (args.first_lane + args.lanes) * P::VECTORS_PER_LANE;
  ROLLED for (int vector = args.first_lane * P::VECTORS_PER_LANE + thread_x(); vector < end;
              vector += WARP) {
    const int x = byte_of_vector(vector);
    if (x >= args.output.row_bytes) return;
    u32x4 words[ROWS];
    UNROLL for (int i = 0; i < ROWS; i++) {
      words[i] = P::get(tiles[result][top + i], vector, args.finish.white<DEEP>());
    }
    args.finish.store_rows<DEEP>(args.output, x, y, words, -row, args.rows - row);
  }
}

KERNEL(WARP * MAX_WARPS) morph_bits_8(Args args) { morph_bits<false>(args); }
KERNEL(WARP * MAX_WARPS) morph_bits_16(Args args) { morph_bits<true>(args); }
