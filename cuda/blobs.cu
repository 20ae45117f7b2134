// Connected components and their statistics, by union-find on runs.
//
// A word is 32 pixels of a row, and a node is a run of foreground within a word. Nodes are numbered
// in OpenCV's order and a component's root is its lowest node, so its label follows from the number
// of roots before it.
//
// `blobs_tiles`   a thread per word: joins runs within a tile, and sums statistics at their roots.
// `blobs_seams`   two blocks per tile: joins runs across its top edge, with a thread per pixel,
//                 and across its sides, with a thread per word.
// `blobs_gather`  a thread per 32 nodes: adds each tile root's statistics to the final root's.
// `blobs_filter`  a thread per 32 nodes: drops roots whose area is out of range.
// `blobs_list`    a thread per 32 nodes: numbers the roots, and writes the list of blobs.
// `blobs_paint`   a warp per PAINTED_WORDS words, and a lane per bit: writes the labels.
#include "block.cuh"

constexpr int WARPS = 8, THREADS = WARPS * WARP;
constexpr int TILE_WORDS = 8, TILE_ROWS = THREADS / TILE_WORDS;
constexpr int RUNS_IN_WORD = 16, TILE_NODES = THREADS * RUNS_IN_WORD;
constexpr int PAINTED_WORDS = 4;
constexpr int RECORD_BYTES = 32;

struct Args {
  Plane mask, labels;
  // The mask with one bit per pixel, padded to whole tiles.
  u64 bits;
  // Arrays indexed by node. `records` and `tops` (a component's top row) are valid only at roots,
  // and `blobs_list` overwrites `tops` with the label.
  u64 parents, records, tops;
  // A bitmap of the nodes that are roots, and the number of roots in each block.
  u64 roots, counts;
  // Pinned host memory for up to `max_blobs` of `ops::blobs::Blob`, and for the uncapped count.
  u64 results, total;
  // How far apart the scratch memory of two slots of a batch is.
  u64 scratch_bytes;
  int words_across, root_words;
  u32 has_diagonals, min_area, max_area, max_blobs;
};

// Moves from the arguments of a batch's first slot to those of the block's own.
DEVICE Args in_slot(Args args) {
  const u64 scratch = block_z() * args.scratch_bytes;
  args.mask.address = args.mask.at(0, args.mask.in_slot(0));
  args.bits += scratch, args.parents += scratch, args.records += scratch, args.tops += scratch;
  args.roots += scratch, args.counts += scratch;
  args.results += (u64)RECORD_BYTES * block_z() * args.max_blobs, args.total += 4 * block_z();
  return args;
}

// Numbers nodes in OpenCV's scan order. With 8-connectivity OpenCV scans blocks of 2x2 pixels, and
// no two components share a block.
struct Numbering {
  int words_across;
  bool by_blocks;

  DEVICE u32 node(int x, int y) const {
    const u32 place = (y >> by_blocks) * words_across * RUNS_IN_WORD + (x >> 1);
    return place << by_blocks | (y & by_blocks);
  }
};

// Returns the first bit of the run that contains `bit`.
DEVICE int start_of(u32 word, int bit) {
  const u32 gaps = ~word & ~(~0u << bit);
  return gaps ? bfind(gaps) + 1 : 0;
}

DEVICE u32 starts_of(u32 word) { return word & ~(word << 1); }

struct Neighbours {
  u32 left, up_left, up, up_right;
};

// Calls `join` with both nodes wherever a run of `word` touches a run to its left or above it,
// at one of `bits`.
template <class Join>
DEVICE void join_neighbours(Numbering numbering, int x, int y, u32 word, Neighbours near,
                            u32 bits, Join join) {
  const auto link = [&](int bit, u32 other, int other_bit, int across, int up) INLINED {
    join(numbering.node(x + start_of(word, bit), y),
         numbering.node(x + 32 * across + start_of(other, other_bit), y - up));
  };
  u32 straight = starts_of(word & near.up), leftward = 0, rightward = 0;
  if (numbering.by_blocks) {
    const u32 uncovered = word & ~near.up;
    leftward = uncovered & ~(word << 1) & (near.up << 1 | near.up_left >> 31);
    rightward = uncovered & ~(word >> 1) & (near.up >> 1 | near.up_right << 31);
  }
  straight &= bits, leftward &= bits, rightward &= bits;
  if (word & bits & near.left >> 31) link(0, near.left, 31, -1, 0);
  while (straight | leftward | rightward) {
    const int bit = ctz(straight | leftward | rightward);
    const u32 only = 1u << bit;
    int other_bit = bit;
    if (straight & only) straight ^= only;
    else if (leftward & only) leftward ^= only, other_bit--;
    else rightward ^= only, other_bit++;
    const int across = other_bit >> 5;
    link(bit, across < 0 ? near.up_left : across > 0 ? near.up_right : near.up, other_bit & 31,
         across, 1);
  }
}

// `lower(node, parent)` must apply an atomic minimum to the node's parent and return the old value.
template <class Find, class Lower> DEVICE void unite(u32 a, u32 b, Find find, Lower lower) {
  for (;;) {
    a = find(a), b = find(b);
    if (a == b) return;
    const u32 low = a < b ? a : b, high = a < b ? b : a, before = lower(high, low);
    if (before == high) return;
    // Another thread re-parented `high` first, so retry with its new parent.
    a = low, b = before;
  }
}

// Halves the path as it goes, so that threads on one long path shorten it for each other.
DEVICE u32 root_of(u64 parents, u32 node) {
  for (u32 parent = load_volatile<u32>(parents + 4ull * node); parent != node;) {
    const u32 next = load_volatile<u32>(parents + 4ull * parent);
    if (next != parent) atomic_min(parents + 4ull * node, next);
    node = parent, parent = next;
  }
  return node;
}

// A component's statistics. `right` and `bottom` are inclusive.
struct Record {
  u64 sum_x, sum_y;
  u32 area, left, right, bottom;

  // The same run in `rows` rows, from `y` down.
  static DEVICE Record of_run(u32 word, int start, u32 x, u32 y, u32 rows) {
    const u32 rest = ~(word >> start), length = rest ? ctz(rest) : 32, area = length * rows;
    const u32 left = x + start, right = left + length - 1, bottom = y + rows - 1;
    return {(left + right) * area / 2, (y + bottom) * area / 2, area, left, right, bottom};
  }

  static DEVICE Record at(u64 address) {
    const u32x4 sums = load<u32x4>(address), rest = load<u32x4>(address + 16);
    return {(u64)sums.y << 32 | sums.x, (u64)sums.w << 32 | sums.z, rest.x, rest.y, rest.z, rest.w};
  }

  DEVICE u32x4 sums() const { return {u32(sum_x), u32(sum_x >> 32), u32(sum_y), u32(sum_y >> 32)}; }

  DEVICE void add(const Record &other) {
    sum_x += other.sum_x, sum_y += other.sum_y, area += other.area;
    left = min(left, other.left), right = max(right, other.right);
    bottom = max(bottom, other.bottom);
  }

  DEVICE Record of_lane(int lane) const {
    return {shfl(sum_x, lane), shfl(sum_y, lane), shfl(area, lane),
            shfl(left, lane),  shfl(right, lane), shfl(bottom, lane)};
  }

  DEVICE void add_to(u64 address) const {
    atomic_add64(address, sum_x), atomic_add64(address + 8, sum_y);
    atomic_add(address + 16, area), atomic_min(address + 20, left);
    atomic_max(address + 24, right), atomic_max(address + 28, bottom);
  }
};

DEVICE u64 record_of(const Args &args, u32 node) { return args.records + (u64)RECORD_BYTES * node; }

DEVICE u32 foreground_of(const Plane &mask, int x, int y) {
  const int pixels = y < mask.rows ? clamp(mask.row_bytes - x, 0, 32) : 0;
  u32x4 halves[2];
  UNROLL for (int i = 0; i < 2; i++)
    halves[i] = pixels > 16 * i ? load<u32x4>(mask.at(x + 16 * i, y)) : 0;
  u32 word = 0;
  UNROLL for (int i = 0; i < 8; i++) {
    const u32 bytes = halves[i / 4][i % 4];
    const u32 top_bits = (((bytes & 0x7f7f7f7f) + 0x7f7f7f7f) | bytes) & 0x80808080;
    word |= top_bits * 0x00204081 >> 28 << 4 * i;
  }
  return pixels < 32 ? word & ~(~0u << pixels) : word;
}

// Equal words that lie one below the other in a tile, as in a solid area or an upright line. The
// top one stands for all, which saves the others their unions and their atomics.
struct Stack {
  int top, rows;

  // The whole block calls this.
  DEVICE Stack(int column, int row, bool is_top) {
    static_assert(TILE_WORDS == 8 && TILE_ROWS == 32);
    SHARED u32 of_warps[WARPS];
    const u32 own = ballot(is_top);
    if (thread_x() == 0) of_warps[thread_y()] = own;
    syncthreads();
    u32 tops = 0;
    UNROLL for (int warp = 0; warp < WARPS; warp++) {
      // The multiplication moves the column's four bits together.
      tops |= (of_warps[warp] >> column & 0x01010101) * 0x10204080 >> 28 << 4 * warp;
    }
    const u32 below = tops & ~1u << row;
    top = bfind(tops ^ below), rows = (below ? ctz(below) : TILE_ROWS) - top;
  }
};

KERNEL(THREADS) blobs_tiles(Args first) {
  const Args args = in_slot(first);
  SHARED u32 words[THREADS], padded_parents[TILE_NODES + TILE_NODES / WARP];
  const auto parent = [&](u32 node) INLINED -> u32 & { return padded_parents[node + node / WARP]; };
  const bool by_blocks = args.has_diagonals;
  const Numbering in_tile = {TILE_WORDS, by_blocks}, in_frame = {args.words_across, by_blocks};
  const int thread = thread_in_block(), column = thread % TILE_WORDS, row = thread / TILE_WORDS;
  const int left = block_x() * TILE_WORDS * 32, top = block_y() * TILE_ROWS;
  const int x = left + 32 * column, y = top + row;

  const u32 word = words[thread] = foreground_of(args.mask, x, y);
  store(args.bits + 4 * (y * args.words_across + x / 32), word);
  syncthreads();

  const bool has_left = column > 0, has_right = column < TILE_WORDS - 1, has_up = row > 0;
  const Neighbours near = {has_left ? words[thread - 1] : 0,
                           has_up && has_left ? words[thread - TILE_WORDS - 1] : 0,
                           has_up ? words[thread - TILE_WORDS] : 0,
                           has_up && has_right ? words[thread - TILE_WORDS + 1] : 0};
  const bool is_top = !has_up || word != near.up;
  const Stack stack(column, row, is_top);
  for (u32 starts = starts_of(word); starts; starts &= starts - 1) {
    const int start = 32 * column + ctz(starts);
    parent(in_tile.node(start, row)) = in_tile.node(start, stack.top);
  }
  syncthreads();

  const auto lower = [&](u32 node, u32 to) INLINED { return atomic_min_shared(parent(node), to); };
  const auto find = [&](u32 node) INLINED {
    // An atomic minimum that changes nothing serves as the load, since other threads are writing.
    // Halving the path keeps a steep line from becoming a chain as long as the tile is high.
    for (u32 up = lower(node, node); up != node;) {
      const u32 next = lower(up, up);
      if (next != up) lower(node, next);
      node = up, up = next;
    }
    return node;
  };
  join_neighbours(in_tile, 32 * column, row, word, near, is_top ? ~0u : 1,
                  [&](u32 a, u32 b) INLINED { unite(a, b, find, lower); });
  syncthreads();

  u32 others = 0, roots = 0;
  for (u32 starts = starts_of(word); starts; starts &= starts - 1) {
    const int start = ctz(starts);
    const u32 local = in_tile.node(32 * column + start, row), node = in_frame.node(x + start, y);
    if (parent(local) != local) {
      others |= 1u << start;
      continue;
    }
    const Record run = Record::of_run(word, start, x, y, stack.rows);
    store(record_of(args, node), run.sums());
    store(record_of(args, node) + 16, u32x4{run.area, run.left, run.right, run.bottom});
    store<u32>(args.parents + 4ull * node, node), store<u32>(args.tops + 4ull * node, y);
    roots |= 1u << node % 32;
  }
  // Two mask words share a bitmap word: they lie side by side, or with `by_blocks` in adjacent
  // rows.
  const int partner = by_blocks ? TILE_WORDS : 1;
  roots |= shfl_down(roots, partner);
  if (!(thread & partner)) store(args.roots + 4 * (in_frame.node(x, y) / 32), roots);
  syncthreads();

  // Consecutive runs with the same root are summed in registers, which saves atomics.
  Record sum = {};
  u32 owner = 0;
  for (; others; others &= others - 1) {
    const int start = ctz(others);
    u32 local = in_tile.node(32 * column + start, row);
    while (parent(local) != local) local = parent(local);
    const u32 place = local >> by_blocks, across = TILE_WORDS * RUNS_IN_WORD;
    const int root_y = top + (place / across << by_blocks | (local & by_blocks));
    const u32 root = in_frame.node(left + place % across * 2, root_y);
    store(args.parents + 4ull * in_frame.node(x + start, y), root);
    if (!is_top) continue;
    if (y < root_y) atomic_min(args.tops + 4ull * root, y);

    const Record run = Record::of_run(word, start, x, y, stack.rows);
    if (sum.area > 0 && root == owner) {
      sum.sum_x += run.sum_x, sum.sum_y += run.sum_y, sum.area += run.area, sum.right = run.right;
      continue;
    }
    if (sum.area > 0) sum.add_to(record_of(args, owner));
    sum = run, owner = root;
  }
  if (sum.area > 0) sum.add_to(record_of(args, owner));
}

KERNEL(THREADS) blobs_seams(Args first) {
  const Args args = in_slot(first);
  // A word may have 16 runs to join, each of which waits for memory many times.
  static_assert(TILE_WORDS == WARPS);
  const bool is_top = block_y() % 2 == 0;
  const int column = is_top ? thread_y() : thread_in_block() % TILE_WORDS;
  const int row = is_top ? 0 : thread_in_block() / TILE_WORDS;
  if (!is_top && row == 0) return;
  const int index = block_x() * TILE_WORDS + column, y = block_y() / 2 * TILE_ROWS + row;
  const bool is_left = column == 0, is_right = column == TILE_WORDS - 1;
  const auto word_if = [&](bool is_wanted, int across, int up) INLINED {
    is_wanted &= y >= up && index + across >= 0 && index + across < args.words_across;
    return is_wanted ? load<u32>(args.bits + 4 * ((y - up) * args.words_across + index + across))
                     : 0;
  };
  const u32 word = word_if(is_left || is_right || is_top, 0, 0);
  const Neighbours near = {word_if(is_left, -1, 0), word_if(is_left || is_top, -1, 1),
                           word_if(is_top, 0, 1), word_if(is_right || is_top, 1, 1)};
  const auto find = [&](u32 node) INLINED { return root_of(args.parents, node); };
  const auto lower = [&](u32 node, u32 to) INLINED {
    return atomic_min(args.parents + 4ull * node, to);
  };
  join_neighbours({args.words_across, args.has_diagonals != 0}, 32 * index, y, word, near,
                  is_top ? 1u << thread_x() : ~0u,
                  [&](u32 a, u32 b) INLINED { unite(a, b, find, lower); });
}

// Calls `visit(place, node)` for the nodes of each thread's word of the bitmap, dealt out evenly
// over the block, since they crowd in a few words. `sums` counts them.
template <class Visit> DEVICE void deal_out(u32 nodes, Sums sums, Visit visit) {
  SHARED u16 in_order[32 * THREADS];
  if (sums.all == 0) return;
  for (u32 place = sums.before; nodes; nodes &= nodes - 1)
    in_order[place++] = 32 * thread_in_block() + ctz(nodes);
  syncthreads();
  for (u32 place = thread_in_block(); place < sums.all; place += THREADS)
    visit(place, block_x() * 32 * THREADS + in_order[place]);
}

// Keeps the roots whose entry in `table` satisfies `stays`, calls `leave` with each of the others,
// and stores the number that the block has kept.
template <class Stays, class Leave>
DEVICE void sift_roots(const Args &args, u64 table, int step, Stays stays, Leave leave) {
  SHARED u32 scratch[WARPS];
  const int index = block_x() * THREADS + thread_in_block();
  const u32 roots = index < args.root_words ? load<u32>(args.roots + 4 * index) : 0;
  u32 kept = 0;
  if (roots) {
    // Unrolled, so that the loads are in flight together.
    u32 words[32];
    UNROLL for (int i = 0; i < 32; i++)
      words[i] = roots >> i & 1 ? load<u32>(table + (u64)step * 32 * index + step * i) : 0;
    UNROLL for (int i = 0; i < 32; i++) kept |= (u32)stays(32 * index + i, words[i]) << i;
    kept &= roots;
  }
  if (kept != roots) store(args.roots + 4 * index, kept);
  // Both counts fit in one word.
  const Sums both = sums_in_block(popc(kept) << 16 | popc(roots ^ kept), scratch);
  if (thread_in_block() == 0) store(args.counts + 4 * block_x(), both.all >> 16);
  deal_out(roots ^ kept, {both.before & 0xffff, both.all & 0xffff},
           [&](u32, u32 node) INLINED { leave(node); });
}

// Parts of one component, on their way to its root. Atomics on one address wait for each other, and
// a long thin component has thousands of parts, so they are summed first.
struct Parts {
  static constexpr u32 NONE = ~0u;
  u32 root = NONE, top = 0;
  Record sum = {};

  DEVICE void hand_over(const Args &args) const {
    if (root == NONE) return;
    sum.add_to(record_of(args, root));
    atomic_min(args.tops + 4ull * root, top);
  }

  DEVICE void add(const Parts &other) { sum.add(other.sum), top = min(top, other.top); }

  // Of two lanes, the earlier takes all unless they have different roots.
  DEVICE void pool_in_warp() {
    UNROLL for (int distance = 1; distance < WARP; distance *= 2) {
      const int lane = thread_x() ^ distance;
      const Parts other = {shfl(root, lane), shfl(top, lane), sum.of_lane(lane)};
      if (root != other.root && root != NONE && other.root != NONE) continue;
      if (lane < thread_x()) root = NONE;
      else if (root == NONE) *this = other;
      else if (root == other.root) add(other);
    }
  }
};

KERNEL(THREADS) blobs_gather(Args first) {
  const Args args = in_slot(first);
  const auto is_final = [](u32 node, u32 parent) INLINED { return parent == node; };
  Parts own;
  sift_roots(args, args.parents, 4, is_final, [&](u32 node) INLINED {
    const u32 top = load<u32>(args.tops + 4ull * node);
    const Record record = Record::at(record_of(args, node));
    const Parts part = {root_of(args.parents, node), top, record};
    if (part.root == own.root) own.add(part);
    else own.hand_over(args), own = part;
  });
  if (ballot(own.root != Parts::NONE) == 0) return;
  own.pool_in_warp();
  own.hand_over(args);
}

KERNEL(THREADS) blobs_filter(Args first) {
  const Args args = in_slot(first);
  const auto fits = [&](u32, u32 area) INLINED {
    return area >= args.min_area && area <= args.max_area;
  };
  sift_roots(args, args.records + 16, RECORD_BYTES, fits,
             [&](u32 node) INLINED { store<u32>(args.tops + 4ull * node, 0); });
}

KERNEL(THREADS) blobs_list(Args first) {
  const Args args = in_slot(first);
  SHARED u32 scratch[2][WARPS];
  const int thread = thread_in_block(), index = block_x() * THREADS + thread;
  const u32 roots = index < args.root_words ? load<u32>(args.roots + 4 * index) : 0;
  u32 earlier = 0;
  for (int block = thread; block < block_x(); block += THREADS)
    earlier += load<u32>(args.counts + 4 * block);
  earlier = sums_in_block(earlier, scratch[0]).all;
  const Sums own = sums_in_block(popc(roots), scratch[1]);
  if (index == args.root_words - 1) store<u32>(args.total, earlier + own.all);

  // Neighbouring threads get neighbouring ranks, so that writes to host memory coalesce.
  deal_out(roots, own, [&](u32 place, u32 node) INLINED {
    const u32 rank = earlier + place;
    if (rank < args.max_blobs) {
      const u32 top = load<u32>(args.tops + 4ull * node);
      const Record it = Record::at(record_of(args, node));
      const u64 result = args.results + (u64)RECORD_BYTES * rank;
      store(result, it.sums());
      store(result + 16, u32x4{it.area, it.left | top << 16, it.right | it.bottom << 16, 0});
    }
    if (args.labels.address) store<u32>(args.tops + 4ull * node, rank + 1);
  });
}

KERNEL(THREADS) blobs_paint(Args args) {
  const Numbering numbering = {args.words_across, args.has_diagonals != 0};
  const int lane = thread_x(), y = block_y() * WARPS + thread_y();
  if (y >= args.labels.rows) return;
  const u32x4 words =
      load<u32x4>(args.bits + 4 * (y * args.words_across + block_x() * PAINTED_WORDS));
  UNROLL for (int i = 0; i < PAINTED_WORDS; i++) {
    const int x = 32 * (block_x() * PAINTED_WORDS + i);
    u32 label = 0;
    if (words[i] >> lane & 1) {
      u32 node = numbering.node(x + start_of(words[i], lane), y);
      for (u32 next; (next = load<u32>(args.parents + 4ull * node)) != node;) node = next;
      label = load<u32>(args.tops + 4ull * node);
    }
    if (4 * (x + lane) < args.labels.row_bytes) store(args.labels.at(4 * (x + lane), y), label);
  }
}
