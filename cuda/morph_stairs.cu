// Erodes and dilates with a union of nested rectangles: an ellipse, a cross, a diamond or one large
// rectangle. A lane holds 8 bytes of ROWS rows, and gets its neighbours' by shuffles. So the outer
// lanes of a warp are a halo: they supply pixels but store none. The warps of a block lie one below
// the other.
//
// The rectangles are taken from the widest to the tallest, as in Horner's rule. `tall` is the
// minimum down each column, as far as the current rectangle goes. It is merged into `wide`, which
// then spreads by as much as that rectangle is wider than the next. So the cost follows the
// element's width plus its height, and one loop serves all sizes.
//
// Each later stage reads the previous one's result from shared memory, so a block with several
// stages also has halo rows at its top and bottom.
#include "morph.cuh"

constexpr int ROWS = 8;
constexpr int MAX_WARPS = 8;
// From here on, sharing halves the loads of four warps.
constexpr int LEAST_SHARED_GROUPS = 4;
// Keeps a thread within 128 registers.
constexpr int BLOCKS = blocks_to_fit(2);

struct Rung {
  // How far one rectangle reaches up and down, and how much further than the next one it reaches
  // left and right.
  u8 up, down, left, right;
};

struct Stage {
  // The tag in the high half, and the level outside the picture in the low half.
  u32 tag_and_fill;
  u16 first_rung, last_rung;
};

struct Args {
  Plane input;
  Plane output;
  Finish finish;
  // The start and size of the part of a block that is stored. The rest is its halo.
  int first_lane, first_row, lanes, rows;
  int stage_count;
  int warps;
  Stage stages[8];
  Rung rungs[64];
};

using Row = u32[4];
// It also has room for the groups of rows that `core_of` shares.
using Tile = u32x2[2 * 256 / ROWS + MAX_WARPS][WARP];

// Reads a lane's 8-byte column of a stage's input. Row 0 is the lane's first row.
template <bool DEEP, class Memory> struct Column {
  using S = Samples<DEEP>;
  Memory memory;
  u32 tag_and_fill;
  // The rows that are in the picture start at `first` and end at `bottom`. Those from `end` on are
  // out of the element's reach.
  int first, end, bottom;
  // The `byte_perm` selectors that tag each pair. They give the fill value for bytes past the end
  // of the row.
  u32 selectors[4];

  DEVICE Column(Memory memory, const Plane &picture, int x, int y, u32 tag_and_fill, Rung tallest)
      : memory(memory), tag_and_fill(tag_and_fill) {
    const int inside = x < 0 ? 0 : picture.row_bytes - x;
    first = max(-y, -tallest.up);
    bottom = inside <= 0 ? first : picture.rows - y;
    end = min(bottom, ROWS + tallest.down);
    UNROLL for (int i = 0; i < 4; i++) {
      const u32 filled = DEEP ? 0x7654 : 0x7474, half_filled = 0x7470 + 2 * (i % 2);
      selectors[i] = inside >= 2 * i + 2 ? S::tagging(i % 2)
                     : inside > 2 * i    ? half_filled
                                         : filled;
    }
  }

  // This is separate from `unpack`, so that a row can be loading while the previous one is used.
  DEVICE u32x2 fetch(int row) const {
    u32x2 bytes = byte_perm(tag_and_fill, 0, 0x1010);
    if (row >= first && row < end) bytes = memory.read(row);
    return bytes;
  }

  DEVICE u32 unpack(u32x2 bytes, int pair) const {
    return byte_perm(bytes[pair / 2], tag_and_fill, selectors[pair]);
  }
};

struct InGlobal {
  static constexpr bool IS_FIRST = true;
  u64 address;
  int pitch;
  // Nothing else is in the tile yet.
  Tile &groups;
  int warps;
  DEVICE u32x2 read(int row) const { return load<u32x2>(stepped(address, row, pitch)); }
};

struct InShared {
  static constexpr bool IS_FIRST = false;
  const Tile &tile;
  DEVICE u32x2 read(int row) const {
    return tile[clamp(thread_y() * ROWS + row, 0, MAX_WARPS * ROWS - 1)][thread_x()];
  }
};

// Takes ROWS rows from `first` on into `least`, but none past `last`.
template <bool DEEP, class Memory>
DEVICE void take_group(const Column<DEEP, Memory> &column, int first, int last, Row &least) {
  u32x2 rows[ROWS];
  UNROLL for (int i = 0; i < ROWS; i++) rows[i] = column.fetch(min(first + i, last));
  UNROLL for (int i = 0; i < ROWS * 4; i++) {
    least[i % 4] = Samples<DEEP>::least(least[i % 4], column.unpack(rows[i / 4], i % 4));
  }
}

// The minimum of the rows from `first` to `last`. The next warp's rows are one group further down,
// so if there are many groups, the block takes the minimum of each only once.
template <bool DEEP, class Memory>
DEVICE void core_of(Column<DEEP, Memory> column, int first, int last, Row &core) {
  using S = Samples<DEEP>;
  UNROLL for (u32 &pair : core) pair = NEUTRAL;
  if constexpr (Memory::IS_FIRST) {
    const int count = (last + 1 - first) / ROWS, warps = column.memory.warps;
    if (count >= LEAST_SHARED_GROUPS) {
      Tile &groups = column.memory.groups;
      column.end = column.bottom;
      ROLLED for (int ahead = 0; thread_y() + ahead < count + warps - 1; ahead += warps) {
        Row least = {NEUTRAL, NEUTRAL, NEUTRAL, NEUTRAL};
        const int row = first + ahead * ROWS;
        take_group(column, row, row + ROWS - 1, least);
        groups[thread_y() + ahead][thread_x()] = {S::untagged(least[0], least[1]),
                                                  S::untagged(least[2], least[3])};
      }
      syncthreads();
      for (int group = thread_y(); group < thread_y() + count; group++) {
        const u32x2 bytes = groups[group][thread_x()];
        UNROLL for (int i = 0; i < 4; i++) core[i] = S::least(core[i], column.unpack(bytes, i));
      }
      first += count * ROWS;
    }
  }
  ROLLED for (; first <= last; first += ROWS) take_group(column, first, last, core);
}

// Computes `tall` for the first rectangle, if that is at least ROWS high. The lane's windows then
// have some rows in common, the core, whose minimum is taken only once (van Herk, 1992).
template <bool DEEP, class Memory>
DEVICE void start_tall(const Column<DEEP, Memory> &column, int up, int down, Row (&tall)[ROWS]) {
  using S = Samples<DEEP>;
  u32x2 upper[ROWS - 1], lower[ROWS - 1];
  UNROLL for (int i = 0; i < ROWS - 1; i++) {
    upper[i] = column.fetch(i - up), lower[i] = column.fetch(down + 1 + i);
  }
  Row core;
  core_of(column, ROWS - 1 - up, down, core);
  UNROLL for (int pair = 0; pair < 4; pair++) {
    tall[ROWS - 1][pair] = core[pair];
    UNROLL for (int i = ROWS - 2; i >= 0; i--) {
      tall[i][pair] = S::least(tall[i + 1][pair], column.unpack(upper[i], pair));
    }
    u32 below = core[pair];
    UNROLL for (int i = 1; i < ROWS; i++) {
      below = S::least(below, column.unpack(lower[i - 1], pair));
      tall[i][pair] = S::least(tall[i][pair], below);
    }
  }
}

// Extends each vertical window by a row upwards, downwards or both, by combining it with the window
// next to it. The top and bottom windows use the new rows `above` and `below`.
template <bool UP, bool DOWN, bool DEEP, class Memory>
DEVICE void grow(const Column<DEEP, Memory> &column, u32x2 above, u32x2 below, Row (&tall)[ROWS]) {
  UNROLL for (int pair = 0; pair < 4; pair++) {
    u32 before = column.unpack(above, pair);
    UNROLL for (int i = 0; i < ROWS; i++) {
      const u32 own = tall[i][pair];
      const u32 after = i + 1 < ROWS ? tall[(i + 1) % ROWS][pair] : column.unpack(below, pair);
      if (UP) tall[i][pair] = Samples<DEEP>::least(tall[i][pair], before);
      if (DOWN) tall[i][pair] = Samples<DEEP>::least(tall[i][pair], after);
      before = own;
    }
  }
}

// Takes the minimum of each pair and the pairs that lie BYTES to its left, to its right, or both.
template <bool DEEP, int BYTES, bool LEFT, bool RIGHT> DEVICE void spread(Row (&wide)[ROWS]) {
  constexpr int NEAR = BYTES / 2, ODD = BYTES % 2, FAR = NEAR + ODD;
  UNROLL for (Row &row : wide) {
    // The lane's own four pairs start at index FAR, between those of its neighbours.
    u32 pairs[FAR + 4 + FAR];
    UNROLL for (int i = -FAR; i < 4 + FAR; i++) {
      u32 pair = row[i & 3];
      if (LEFT && i < 0 && i < 4 - NEAR) pair = shfl_up(pair, -(i >> 2));
      if (RIGHT && i >= 4 && i >= NEAR) pair = shfl_down(pair, i >> 2);
      pairs[FAR + i] = pair;
    }
    const auto pair_at = [&](int i) INLINED {
      return ODD ? straddle(pairs[i], pairs[i + ODD], 2) : pairs[i];
    };
    UNROLL for (int i = 0; i < 4; i++) {
      if (LEFT) row[i] = Samples<DEEP>::least(row[i], pair_at(i));
      if (RIGHT) row[i] = Samples<DEEP>::least(row[i], pair_at(i + BYTES));
    }
  }
}

// Widens the windows by `left` and `right` pixels. No step is longer than the window so far, since
// that would leave a gap.
template <int PIXEL_BYTES> DEVICE void widen(int left, int right, Row (&wide)[ROWS]) {
  constexpr bool DEEP = PIXEL_BYTES == 2;
  const int both = min(left, right);
  ROLLED for (int done = 0; done < both;) {
    const int room = min(2 * done + 1, both - done);
    if (room < 3) {
      spread<DEEP, PIXEL_BYTES, true, true>(wide), done += 1;
    } else if (room < 8) {
      spread<DEEP, 3 * PIXEL_BYTES, true, true>(wide), done += 3;
    } else if (room < 24) {
      spread<DEEP, 8 * PIXEL_BYTES, true, true>(wide), done += 8;
    } else {
      spread<DEEP, 24 * PIXEL_BYTES, true, true>(wide), done += 24;
    }
  }
  ROLLED for (; left > both; left--) spread<DEEP, PIXEL_BYTES, true, false>(wide);
  ROLLED for (; right > both; right--) spread<DEEP, PIXEL_BYTES, false, true>(wide);
}

template <int PIXEL_BYTES, class Memory>
DEVICE void climb(const Args &args, Stage stage, Memory memory, int x, int y,
                  u32x2 (&results)[ROWS]) {
  constexpr bool DEEP = PIXEL_BYTES == 2;
  using S = Samples<DEEP>;
  const Column<DEEP, Memory> column(memory, args.input, x, y, stage.tag_and_fill,
                                    args.rungs[stage.last_rung]);
  int up = args.rungs[stage.first_rung].up, down = args.rungs[stage.first_rung].down;
  const bool has_core = up + down >= ROWS - 1;
  if (!has_core) up = down = 0;
  u32x2 above = column.fetch(-up - 1), below = column.fetch(ROWS + down);

  Row tall[ROWS], wide[ROWS];
  if (has_core) {
    start_tall(column, up, down, tall);
  } else {
    UNROLL for (int i = 0; i < ROWS; i++) results[i] = column.fetch(i);
    UNROLL for (int i = 0; i < ROWS * 4; i++) tall[i / 4][i % 4] =
        column.unpack(results[i / 4], i % 4);
  }
  UNROLL for (int i = 0; i < ROWS * 4; i++) wide[i / 4][i % 4] = NEUTRAL;

  ROLLED for (int index = stage.first_rung; index <= stage.last_rung; index++) {
    const Rung rung = args.rungs[index];
    ROLLED while (up < rung.up && down < rung.down) {
      up++, down++;
      const u32x2 next_above = column.fetch(-up - 1), next_below = column.fetch(ROWS + down);
      grow<true, true>(column, above, below, tall);
      above = next_above, below = next_below;
    }
    ROLLED while (up < rung.up) {
      grow<true, false>(column, above, below, tall);
      up++, above = column.fetch(-up - 1);
    }
    ROLLED while (down < rung.down) {
      grow<false, true>(column, above, below, tall);
      down++, below = column.fetch(ROWS + down);
    }
    UNROLL for (int i = 0; i < ROWS * 4; i++) {
      wide[i / 4][i % 4] = S::least(wide[i / 4][i % 4], tall[i / 4][i % 4]);
    }
    widen<PIXEL_BYTES>(rung.left, rung.right, wide);
  }
  UNROLL for (int i = 0; i < ROWS; i++) {
    results[i] = {S::untagged(wide[i][0], wide[i][1]), S::untagged(wide[i][2], wide[i][3])};
  }
}

template <int PIXEL_BYTES> DEVICE void morph_stairs(const Args &args) {
  SHARED Tile tile;
  const int lane = thread_x() - args.first_lane, row = thread_y() * ROWS - args.first_row;
  const int x = (block_x() * args.lanes + lane) * 8, y = block_y() * args.rows + row;

  u32x2 results[ROWS];
  const int pitch = args.input.pitch;
  const InGlobal input = {stepped(args.input.address + x, args.input.in_slot(y), pitch), pitch,
                          tile, args.warps};
  climb<PIXEL_BYTES>(args, args.stages[0], input, x, y, results);
  ROLLED for (int stage = 1; stage < args.stage_count; stage++) {
    syncthreads();
    UNROLL for (int i = 0; i < ROWS; i++) tile[thread_y() * ROWS + i][thread_x()] = results[i];
    syncthreads();
    climb<PIXEL_BYTES>(args, args.stages[stage], InShared{tile}, x, y, results);
  }

  if ((u32)lane >= (u32)args.lanes || x >= args.output.row_bytes) return;
  args.finish.store_rows<PIXEL_BYTES == 2>(args.output, x, y, results, -row, args.rows - row);
}

KERNEL(WARP * MAX_WARPS, BLOCKS) morph_stairs_1(Args args) { morph_stairs<1>(args); }
KERNEL(WARP * MAX_WARPS, BLOCKS) morph_stairs_2(Args args) { morph_stairs<2>(args); }
KERNEL(WARP * MAX_WARPS, BLOCKS) morph_stairs_3(Args args) { morph_stairs<3>(args); }
KERNEL(WARP * MAX_WARPS, BLOCKS) morph_stairs_4(Args args) { morph_stairs<4>(args); }
