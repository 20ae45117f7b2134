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

// How a lane's 8 bytes make its four pairs. Grey pairs are of bytes that lie four apart, so that
// three of the four pairs next to them are the lane's own.
template <int PIXEL_BYTES> struct Pairing {
  using S = Samples<PIXEL_BYTES == 2>;
  static constexpr int APART = PIXEL_BYTES == 1 ? 4 : 1;

  static constexpr int first_byte(int pair) { return APART == 1 ? 2 * pair : pair; }

  // Puts the bytes in the order of the pairs.
  static DEVICE u32x2 paired(u32x2 bytes) {
    if (APART == 1) return bytes;
    return {byte_perm(bytes.x, bytes.y, 0x5140), byte_perm(bytes.x, bytes.y, 0x7362)};
  }

  static DEVICE u32x2 bytes_of(const Row &row) {
    if (APART == 1) return {S::untagged(row[0], row[1]), S::untagged(row[2], row[3])};
    const u32 low = byte_perm(row[0], row[1], 0x6240), high = byte_perm(row[2], row[3], 0x6240);
    return {byte_perm(low, high, 0x5410), byte_perm(low, high, 0x7632)};
  }
};

// Reads a lane's 8-byte column of a stage's input. Row 0 is the lane's first row. In place of a row
// outside the picture it gives the nearest inside, which is in the same windows.
template <int PIXEL_BYTES, class Memory> struct Column {
  using P = Pairing<PIXEL_BYTES>;
  using S = typename P::S;
  Memory memory;
  u32 tag_and_fill;
  // The `byte_perm` selectors that tag each pair. They give the fill value for bytes outside the
  // row.
  u32 selectors[4];

  DEVICE Column(Memory memory, int inside_bytes, u32 tag_and_fill)
      : memory(memory), tag_and_fill(tag_and_fill) {
    UNROLL for (int i = 0; i < 4; i++) {
      const u32 filled = S::BYTES == 2 ? 0x7654 : 0x7474, half_filled = 0x7470 + 2 * (i % 2);
      selectors[i] = inside_bytes > P::first_byte(i) + P::APART ? S::tagging(i % 2)
                     : inside_bytes > P::first_byte(i)          ? half_filled
                                                                : filled;
    }
  }

  // This is separate from `unpack`, so that a row can be loading while the previous one is used.
  DEVICE u32x2 fetch(int row) const { return memory.read(row); }

  DEVICE u32 unpack(u32x2 bytes, int pair) const {
    return byte_perm(P::paired(bytes)[pair / 2], tag_and_fill, selectors[pair]);
  }
};

struct InGlobal {
  static constexpr bool IS_FIRST = true;
  // In the picture's first row.
  u64 address;
  int pitch, y, last;
  // Nothing else is in the tile yet.
  Tile &groups;
  int warps;

  DEVICE u32x2 read(int row) const {
    return load<u32x2>(mad_wide(address, max(min(y + row, last), 0), pitch));
  }
};

struct InShared {
  static constexpr bool IS_FIRST = false;
  const Tile &tile;
  // The tile's rows that are in the picture.
  int first, last;

  DEVICE u32x2 read(int row) const {
    return tile[clamp(thread_y() * ROWS + row, first, last)][thread_x()];
  }
};

// The minimum of some rows, in the order of their bytes.
template <class S> struct Least {
  u32 tag;
  Row pairs = {NEUTRAL, NEUTRAL, NEUTRAL, NEUTRAL};

  DEVICE void take(u32x2 bytes) {
    UNROLL for (int i = 0; i < 4; i++) {
      pairs[i] = S::least(pairs[i], S::tagged(bytes[i / 2], i % 2, tag));
    }
  }

  template <class Memory> DEVICE void take_group(const Memory &memory, int first) {
    u32x2 rows[ROWS];
    UNROLL for (int i = 0; i < ROWS; i++) rows[i] = memory.read(first + i);
    UNROLL for (u32x2 bytes : rows) take(bytes);
  }

  DEVICE u32x2 bytes() const {
    return {S::untagged(pairs[0], pairs[1]), S::untagged(pairs[2], pairs[3])};
  }
};

// The minimum of the rows from `first` to `last`. The next warp's rows are one group further down,
// so if there are many groups, the block takes the minimum of each only once.
template <class S, class Memory>
DEVICE u32x2 core_of(const Memory &memory, u32 tag, int first, int last) {
  Least<S> core = {tag};
  if (last + 1 - first < ROWS) {
    u32x2 rows[ROWS - 1];
    UNROLL for (int i = 0; i < ROWS - 1; i++) rows[i] = memory.read(min(first + i, last));
    UNROLL for (u32x2 bytes : rows) core.take(bytes);
    return core.bytes();
  }
  if constexpr (Memory::IS_FIRST) {
    const int count = (last + 1 - first) / ROWS, warps = memory.warps;
    if (count >= LEAST_SHARED_GROUPS) {
      ROLLED for (int ahead = 0; thread_y() + ahead < count + warps - 1; ahead += warps) {
        Least<S> group = {tag};
        group.take_group(memory, first + ahead * ROWS);
        memory.groups[thread_y() + ahead][thread_x()] = group.bytes();
      }
      syncthreads();
      ROLLED for (int i = 0; i < count; i++) core.take(memory.groups[thread_y() + i][thread_x()]);
      first += count * ROWS;
    }
  }
  ROLLED for (; first <= last; first += ROWS) core.take_group(memory, min(first, last + 1 - ROWS));
  return core.bytes();
}

// Computes `tall` for the first rectangle, if that is at least ROWS high. The lane's windows then
// have some rows in common, the core, whose minimum is taken only once (van Herk, 1992).
template <class Column>
DEVICE void start_tall(const Column &column, int up, int down, Row (&tall)[ROWS]) {
  using S = typename Column::S;
  u32x2 upper[ROWS - 1], lower[ROWS - 1];
  UNROLL for (int i = 0; i < ROWS - 1; i++) {
    upper[i] = column.fetch(i - up), lower[i] = column.fetch(down + 1 + i);
  }
  const u32x2 core = core_of<S>(column.memory, column.tag_and_fill, ROWS - 1 - up, down);
  UNROLL for (int pair = 0; pair < 4; pair++) {
    u32 below = tall[ROWS - 1][pair] = column.unpack(core, pair);
    UNROLL for (int i = ROWS - 2; i >= 0; i--) {
      tall[i][pair] = S::least(tall[i + 1][pair], column.unpack(upper[i], pair));
    }
    UNROLL for (int i = 1; i < ROWS; i++) {
      below = S::least(below, column.unpack(lower[i - 1], pair));
      tall[i][pair] = S::least(tall[i][pair], below);
    }
  }
}

// Extends each vertical window by a row upwards, downwards or both, by combining it with the window
// next to it. The top and bottom windows use the new rows `above` and `below`.
template <bool UP, bool DOWN, class Column>
DEVICE void grow(const Column &column, u32x2 above, u32x2 below, Row (&tall)[ROWS]) {
  UNROLL for (int pair = 0; pair < 4; pair++) {
    u32 before = column.unpack(above, pair);
    UNROLL for (int i = 0; i < ROWS; i++) {
      const u32 own = tall[i][pair];
      const u32 after = i + 1 < ROWS ? tall[(i + 1) % ROWS][pair] : column.unpack(below, pair);
      if (UP) tall[i][pair] = Column::S::least(tall[i][pair], before);
      if (DOWN) tall[i][pair] = Column::S::least(tall[i][pair], after);
      before = own;
    }
  }
}

// Replaces each pair with the minimum of that of `centre` and of the pairs that lie PIXELS to its
// left, to its right, or both.
template <int PIXEL_BYTES, int PIXELS, bool LEFT, bool RIGHT>
DEVICE void spread(Row (&wide)[ROWS], const Row (&centre)[ROWS]) {
  using P = Pairing<PIXEL_BYTES>;
  constexpr int BYTES = PIXELS * PIXEL_BYTES, ORIGIN = (BYTES / 8 + 2) * 8;
  UNROLL for (int row = 0; row < ROWS; row++) {
    // By its first byte, each pair that has been fetched. The compiler would repeat a shuffle.
    u32 pairs[2 * ORIGIN];
    bool is_fetched[2 * ORIGIN] = {};
    const auto held = [&](int byte) INLINED {
      const int lanes = byte >> 3;
      const u32 own = wide[row][(byte & 7) / P::first_byte(1)];
      if (!is_fetched[ORIGIN + byte]) {
        pairs[ORIGIN + byte] =
            lanes < 0 ? shfl_up(own, -lanes) : lanes ? shfl_down(own, lanes) : own;
      }
      is_fetched[ORIGIN + byte] = true;
      return pairs[ORIGIN + byte];
    };
    const auto pair_at = [&](int byte) INLINED {
      if (!(byte & P::APART)) return held(byte);
      const u32 before = held(byte - P::APART);
      return straddle(before, held(byte + P::APART), 2);
    };
    Row made;
    UNROLL for (int i = 0; i < 4; i++) {
      made[i] = centre[row][i];
      if (LEFT) made[i] = P::S::least(made[i], pair_at(P::first_byte(i) - BYTES));
      if (RIGHT) made[i] = P::S::least(made[i], pair_at(P::first_byte(i) + BYTES));
    }
    UNROLL for (int i = 0; i < 4; i++) wide[row][i] = made[i];
  }
}

// Widens the windows by `left` and `right` pixels. No step is longer than the window so far, since
// that would leave a gap.
template <int PIXEL_BYTES> DEVICE void widen(int left, int right, Row (&wide)[ROWS]) {
  const int both = min(left, right);
  ROLLED for (int done = 0; done < both;) {
    const int room = min(2 * done + 1, both - done);
    if (room < 3) {
      spread<PIXEL_BYTES, 1, true, true>(wide, wide), done += 1;
    } else if (room < 8) {
      spread<PIXEL_BYTES, 3, true, true>(wide, wide), done += 3;
    } else if (room < 24) {
      spread<PIXEL_BYTES, 8, true, true>(wide, wide), done += 8;
    } else {
      spread<PIXEL_BYTES, 24, true, true>(wide, wide), done += 24;
    }
  }
  ROLLED for (; left > both; left--) spread<PIXEL_BYTES, 1, true, false>(wide, wide);
  ROLLED for (; right > both; right--) spread<PIXEL_BYTES, 1, false, true>(wide, wide);
}

template <int PIXEL_BYTES, class Memory>
DEVICE void climb(const Args &args, Stage stage, Memory memory, int x, int y,
                  u32x2 (&results)[ROWS]) {
  using P = Pairing<PIXEL_BYTES>;
  using S = typename P::S;
  const Column<PIXEL_BYTES, Memory> column(memory, x < 0 ? 0 : args.input.row_bytes - x,
                                           stage.tag_and_fill);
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

  const auto grow_to = [&](Rung rung) INLINED {
    ROLLED while (up < rung.up || down < rung.down) {
      const bool rises = up < rung.up, sinks = down < rung.down;
      if (rises && sinks) grow<true, true>(column, above, below, tall);
      else if (rises) grow<true, false>(column, above, below, tall);
      else grow<false, true>(column, above, below, tall);
      up += rises, down += sinks;
      above = column.fetch(-up - 1), below = column.fetch(ROWS + down);
    }
  };
  grow_to(args.rungs[stage.first_rung]);
  UNROLL for (int i = 0; i < ROWS * 4; i++) wide[i / 4][i % 4] = tall[i / 4][i % 4];

  ROLLED for (int index = stage.first_rung;; index++) {
    // The last step to either side waits for the next rectangle, which it then merges at no cost.
    // That is taller, and so stands in for the windows' own middle.
    const Rung rung = args.rungs[index];
    const bool owes_step = index < stage.last_rung && rung.left > 0 && rung.right > 0;
    widen<PIXEL_BYTES>(rung.left - owes_step, rung.right - owes_step, wide);
    if (index == stage.last_rung) break;
    grow_to(args.rungs[index + 1]);
    if (owes_step) spread<PIXEL_BYTES, 1, true, true>(wide, tall);
    else spread<PIXEL_BYTES, 0, true, false>(wide, tall);
  }

  const int rows = args.input.rows;
  if (y < up || y + ROWS + down > rows) {
    const u32 fill = S::tagged(byte_perm(stage.tag_and_fill, 0, 0x1010), 0, stage.tag_and_fill);
    UNROLL for (int i = 0; i < ROWS; i++) {
      const u32 outside = y + i < up || y + i + down >= rows ? fill : NEUTRAL;
      UNROLL for (u32 &pair : wide[i]) pair = S::least(pair, outside);
    }
  }
  UNROLL for (int i = 0; i < ROWS; i++) results[i] = P::bytes_of(wide[i]);
}

template <int PIXEL_BYTES> DEVICE void morph_stairs(const Args &args) {
  SHARED Tile tile;
  const int lane = thread_x() - args.first_lane, row = thread_y() * ROWS - args.first_row;
  const int x = (block_x() * args.lanes + lane) * 8, y = block_y() * args.rows + row;

  u32x2 results[ROWS];
  const Plane &picture = args.input;
  const int top = y - thread_y() * ROWS;
  const u64 address = picture.at(clamp(x, 0, (picture.row_bytes - 1) & ~7), picture.in_slot(0));
  const InGlobal input = {address, (int)picture.pitch, y, picture.rows - 1, tile, args.warps};
  const InShared earlier = {tile, max(-top, 0), min(picture.rows - top, MAX_WARPS * ROWS) - 1};
  climb<PIXEL_BYTES>(args, args.stages[0], input, x, y, results);
  ROLLED for (int stage = 1; stage < args.stage_count; stage++) {
    syncthreads();
    UNROLL for (int i = 0; i < ROWS; i++) tile[thread_y() * ROWS + i][thread_x()] = results[i];
    syncthreads();
    climb<PIXEL_BYTES>(args, args.stages[stage], earlier, x, y, results);
  }

  if ((u32)lane >= (u32)args.lanes || x >= args.output.row_bytes) return;
  args.finish.store_rows<PIXEL_BYTES == 2>(args.output, x, y, results, -row, args.rows - row);
}

KERNEL(WARP * MAX_WARPS, BLOCKS) morph_stairs_1(Args args) { morph_stairs<1>(args); }
KERNEL(WARP * MAX_WARPS, BLOCKS) morph_stairs_2(Args args) { morph_stairs<2>(args); }
KERNEL(WARP * MAX_WARPS, BLOCKS) morph_stairs_3(Args args) { morph_stairs<3>(args); }
KERNEL(WARP * MAX_WARPS, BLOCKS) morph_stairs_4(Args args) { morph_stairs<4>(args); }
