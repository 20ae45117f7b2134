// Sorts and suppresses what `boxes_find` has listed. `ops/boxes/suppression.rs` judges pairs alike.
//
// A block takes a slot, in rounds. A round takes the best candidates, one for each thread, and
// suppresses among them, a warp at a time. Those that it keeps then thin out the rest of the list.
// In a crowd that leaves few, so the whole list is never sorted.
#include "block.cuh"
#include "boxes.cuh"

constexpr int WARPS = SELECT_THREADS / WARP;

struct Args {
  // The output of `boxes_find`.
  u64 candidates, keys, counts;
  // Pinned host memory, with `max_boxes` detections per slot, and their count.
  u64 results, result_counts;
  // The anchor of each of those.
  u64 kept_anchors;
  int anchors, max_candidates, max_boxes;
  float iou;
  // Across and down, for a grid of 32x32 cells over the model's input.
  float cells_per_pixel[2];
};

using Edges = float __attribute__((ext_vector_type(4)));

// The cells of a box's four edges, and its label modulo 32.
constexpr int BINS = 5;

struct Box {
  // Left, top, right and bottom.
  Edges edges;
  u32 label;

  // Right and bottom count backwards, so that a lower bin always makes a larger box.
  DEVICE int bin(const Args &args, int which) const {
    if (which == BINS - 1) return label % WARP;
    const float cell = edges[which] * args.cells_per_pixel[which % 2];
    return float2int_rn(fminf(fmaxf(cell, 0), WARP - 1)) ^ (which < 2 ? 0 : WARP - 1);
  }

  DEVICE float area() const { return fmul_rn(edges.z - edges.x, edges.w - edges.y); }

  DEVICE bool clashes(const Box &other, float iou) const {
    const float width = fminf(other.edges.z, edges.z) - fmaxf(other.edges.x, edges.x);
    const float height = fminf(other.edges.w, edges.w) - fmaxf(other.edges.y, edges.y);
    if (label != other.label || width <= 0 || height <= 0) return false;
    const float shared = fmul_rn(width, height);
    return shared / (other.area() + area() - shared) > iou;
  }
};

// Boxes in groups of 32. Few pairs touch at all, so each group has an index that finds them.
struct Boxes {
  Edges edges[SELECT_THREADS];
  u32 labels[SELECT_THREADS];
  // For each bin, a bit for each box whose edge is in it or below, or whose label is in it.
  u32 index[WARPS][BINS][WARP];

  DEVICE Box at(int place) const { return {edges[place], labels[place]}; }
  DEVICE void set(int place, const Box &box) {
    edges[place] = box.edges, labels[place] = box.label;
  }

  // Indexes the warp's own group. A lane compares its number with all 32 bins, a bit at a time.
  DEVICE void make_index(const Args &args) {
    const Box box = at(thread_in_block());
    UNROLL for (int which = 0; which < BINS; which++) {
      const int bin = box.bin(args, which);
      u32 members = ~0u;
      UNROLL for (int bit = 1; bit < WARP; bit *= 2) {
        const u32 theirs = ballot(bin & bit), own = thread_x() & bit ? ~0u : 0;
        members &= ~(theirs ^ own);
        if (which < BINS - 1) members |= own & ~theirs;
      }
      index[thread_y()][which][thread_x()] = members;
    }
  }

  // Which of the `wanted` boxes of a group would suppress `box`. With ANY it stops at the first.
  template <bool ANY>
  DEVICE u32 clashes(const Args &args, int group, u32 wanted, const Box &box) const {
    wanted &= index[group][BINS - 1][box.bin(args, BINS - 1)];
    UNROLL for (int edge = 0; edge < 4; edge++) {
      wanted &= index[group][edge][box.bin(args, edge ^ 2) ^ (WARP - 1)];
    }
    u32 found = 0;
    ROLLED for (; wanted && !(ANY && found); wanted &= wanted - 1) {
      found |= u32(box.clashes(at(group * WARP + ctz(wanted)), args.iou)) << ctz(wanted);
    }
    return found;
  }
};

DEVICE u32 lowest_bits(int count) { return count >= WARP ? ~0u : ~(~0u << count); }

// A slot's keys, in no order. Every thread of the block must make each call.
struct List {
  u64 keys;
  int count;

  DEVICE u64 at(int index) const { return load<u64>(keys + 8 * index); }

  // Finds a key that `least` to `most` of the list reach, by bisection. No two keys are equal.
  DEVICE u64 bound(int least, int most) const {
    SHARED u32 scratch[WARPS];
    if (count <= most) return 0;
    ROLLED for (u64 low = 0, high = key_of(INFINITE, 0);;) {
      const u64 middle = low + (high - low) / 2;
      u32 own = 0;
      for (int index = thread_in_block(); index < count; index += SELECT_THREADS)
        own += at(index) >= middle;
      syncthreads();
      const int reaching = sums_in_block(own, scratch).all;
      if (reaching >= least && reaching <= most) return middle;
      if (reaching < least) high = middle;
      else low = middle;
    }
  }

  // Calls `put(place, key)` for the keys that `stays` accepts, and gives their number. It may
  // overwrite the list, since no place is ahead of the keys that have been read.
  template <class Stays, class Put> DEVICE int sift(Stays stays, Put put) const {
    SHARED u32 scratch[WARPS];
    int kept = 0;
    ROLLED for (int first = 0; first < count; first += SELECT_THREADS) {
      const int index = first + thread_in_block();
      const u64 key = index < count ? at(index) : 0;
      const bool is_kept = index < count && stays(key);
      const Sums sums = sums_in_block(is_kept, scratch);
      if (is_kept) put(kept + sums.before, key);
      kept += sums.all;
      syncthreads();
    }
    return kept;
  }

  template <class Stays> DEVICE void retain(Stays stays) {
    count = sift(stays, [&](int place, u64 key) INLINED { store(keys + 8 * place, key); });
  }
};

// Gives how many of `keys` are above `key`, the thread's own. Threads that have none pass 0. Each
// warp sorts its 32 keys, so that a thread can count by bisection. The whole block calls this.
DEVICE int rank_of(u64 key, u64 (&keys)[SELECT_THREADS], int count) {
  constexpr int GROUPS_AT_ONCE = 4;
  u64 *const own = keys + thread_y() * WARP;
  if (key == 0) own[thread_x()] = 0;
  syncwarp();
  int place = 0, rank = 0;
  UNROLL for (int i = 0; i < WARP; i++) place += own[i] > key;
  syncwarp();
  if (key != 0) own[place] = key;
  syncthreads();
  ROLLED for (int first = 0; first < count && key != 0; first += GROUPS_AT_ONCE * WARP) {
    UNROLL for (int group = 0; group < GROUPS_AT_ONCE; group++) {
      const u64 *const sorted = keys + first + group * WARP;
      int above = 0;
      UNROLL for (int step = WARP / 2; step > 0; step /= 2) {
        if (sorted[above + step - 1] > key) above += step;
      }
      rank += above + (sorted[above] > key);
    }
  }
  return rank;
}

KERNEL(SELECT_THREADS, 1) boxes_select(Args args) {
  SHARED u64 keys[SELECT_THREADS];
  SHARED u32 anchors[SELECT_THREADS], winning_anchors[SELECT_THREADS], kept_lanes[WARPS];
  // A round's candidates, best first, and later those of them that are kept.
  SHARED Boxes boxes;
  const int lane = thread_x(), warp = thread_y(), thread = thread_in_block(), slot = block_x();
  const auto candidate = [&](u32 anchor) INLINED {
    return args.candidates + ((u64)slot * args.anchors + anchor) * DETECTION_BYTES;
  };
  const auto box_at = [&](u64 key) INLINED -> Box {
    return {load<Edges>(candidate(anchor_of(key))), load<u32>(candidate(anchor_of(key)) + 20)};
  };

  List list = {args.keys + 8 * (u64)slot * args.anchors, load<int>(args.counts + 4 * slot)};
  if (list.count > args.max_candidates) {
    const u64 bound = list.bound(args.max_candidates, args.max_candidates);
    list.retain([&](u64 key) INLINED { return key >= bound; });
  }

  int kept = 0;
  ROLLED while (list.count > 0) {
    const u64 bound = list.bound(SELECT_THREADS / 2, SELECT_THREADS);
    const int size = list.sift([&](u64 key) INLINED { return key >= bound; },
                               [&](int place, u64 key) INLINED { keys[place] = key; });
    bool is_alive = thread < size;
    const u64 key = is_alive ? keys[thread] : 0;
    const Box box = is_alive ? box_at(key) : Box{};
    const int rank = rank_of(key, keys, size);
    if (is_alive) anchors[rank] = anchor_of(key), boxes.set(rank, box);
    syncthreads();

    const Box mine = boxes.at(thread);
    boxes.make_index(args);
    syncwarp();
    // The better lanes of this warp whose boxes would suppress this one.
    const u32 rivals = is_alive ? boxes.clashes<false>(args, warp, lowest_bits(lane), mine) : 0;
    int won = 0, own_place = -1;
    ROLLED for (int turn = 0; turn * WARP < size && kept + won < args.max_boxes; turn++) {
      if (turn == warp) {
        // Iterate the ballot to a fixed point. Each round settles at least one more lane.
        u32 lanes = 0, before;
        do before = lanes, lanes = ballot(is_alive && !(rivals & lanes));
        while (lanes != before);
        if (lane == 0) kept_lanes[warp] = lanes;
        if (lanes >> lane & 1) {
          own_place = won + popc(lanes & lowest_bits(lane));
          winning_anchors[own_place] = anchors[thread];
        }
      }
      syncthreads();
      const u32 lanes = kept_lanes[turn];
      won += popc(lanes);
      if (warp > turn && is_alive) is_alive = !boxes.clashes<true>(args, turn, lanes, mine);
    }

    // Neighbouring threads write neighbouring halves, since that memory is across the bus.
    const u64 place = (u64)slot * args.max_boxes + kept;
    ROLLED for (int half = thread; half < 2 * min(won, args.max_boxes - kept);
                half += SELECT_THREADS) {
      const u32 anchor = winning_anchors[half / 2];
      store(args.results + place * DETECTION_BYTES + 16 * half,
            load<u32x4>(candidate(anchor) + 16 * (half % 2)));
      if (half % 2 == 0) store(args.kept_anchors + 4 * (place + half / 2), anchor);
    }
    kept += won;
    if (kept >= args.max_boxes || size == list.count) break;

    syncthreads();
    if (own_place >= 0) boxes.set(own_place, mine);
    syncthreads();
    boxes.make_index(args);
    syncthreads();
    list.retain([&](u64 key) INLINED {
      if (key >= bound) return false;
      const Box box = box_at(key);
      ROLLED for (int first = 0; first < won; first += WARP) {
        if (boxes.clashes<true>(args, first / WARP, lowest_bits(won - first), box)) return false;
      }
      return true;
    });
  }

  // Every thread must have read the count before it is reset for the next batch.
  syncthreads();
  if (thread == 0) {
    store<u32>(args.counts + 4 * slot, 0);
    store<u32>(args.result_counts + 4 * slot, min(kept, args.max_boxes));
  }
}
