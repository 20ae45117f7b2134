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
};

using Edges = float __attribute__((ext_vector_type(4)));

struct Box {
  // Left, top, right and bottom.
  Edges edges;
  u32 label;
};

DEVICE float area(Edges edges) { return fmul_rn(edges.z - edges.x, edges.w - edges.y); }

struct Boxes {
  Edges edges[SELECT_THREADS];
  u32 labels[SELECT_THREADS];

  DEVICE void set(int index, const Box &box) {
    edges[index] = box.edges, labels[index] = box.label;
  }

  // Which of the 32 from `first` on would suppress `box`, of those that are `wanted`.
  DEVICE u32 clashes(int first, u32 wanted, const Box &box, float iou) const {
    // Few pairs touch at all. That test has no branch, so its loads overlap: a pair touches if all
    // of these differences are negative.
    const Edges own = box.edges;
    u32 touching = 0, found = 0;
    UNROLL for (int i = WARP - 1; i >= 0; i--) {
      const Edges other = edges[first + i];
      const u32 signs = ((labels[first + i] ^ box.label) - 1) & float_as_uint(other.x - own.z) &
                        float_as_uint(other.y - own.w) & float_as_uint(own.x - other.z) &
                        float_as_uint(own.y - other.w);
      touching = touching << 1 | signs >> 31;
    }
    ROLLED for (touching &= wanted; touching; touching &= touching - 1) {
      const Edges other = edges[first + ctz(touching)];
      const float shared = fmul_rn(fminf(other.z, own.z) - fmaxf(other.x, own.x),
                                   fminf(other.w, own.w) - fmaxf(other.y, own.y));
      found |= u32(shared / (area(other) + area(own) - shared) > iou) << ctz(touching);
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

KERNEL(SELECT_THREADS, 1) boxes_select(Args args) {
  SHARED u64 unsorted[SELECT_THREADS];
  SHARED u32 anchors[SELECT_THREADS], winning_anchors[SELECT_THREADS], kept_lanes[WARPS];
  // A round's candidates, best first, and those of them that are kept.
  SHARED Boxes ranked, winners;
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
                               [&](int place, u64 key) INLINED { unsorted[place] = key; });
    bool is_alive = thread < size;
    if (is_alive) {
      const u64 key = unsorted[thread];
      const Box box = box_at(key);
      int rank = 0;
      for (int other = 0; other < size; other++) rank += unsorted[other] > key;
      anchors[rank] = anchor_of(key), ranked.set(rank, box);
    }
    syncthreads();

    const Box mine = {ranked.edges[thread], ranked.labels[thread]};
    // The better lanes of this warp whose boxes would suppress this one.
    const u32 rivals =
        is_alive ? ranked.clashes(warp * WARP, lowest_bits(lane), mine, args.iou) : 0;
    int won = 0;
    ROLLED for (int turn = 0; turn * WARP < size && kept + won < args.max_boxes; turn++) {
      if (turn == warp) {
        // Iterate the ballot to a fixed point. Each round settles at least one more lane.
        u32 lanes = 0, before;
        do before = lanes, lanes = ballot(is_alive && !(rivals & lanes));
        while (lanes != before);
        if (lane == 0) kept_lanes[warp] = lanes;
        if (lanes >> lane & 1) {
          const int place = won + popc(lanes & lowest_bits(lane));
          winners.set(place, mine), winning_anchors[place] = anchors[thread];
        }
      }
      syncthreads();
      const u32 lanes = kept_lanes[turn];
      won += popc(lanes);
      if (warp > turn && is_alive && lanes)
        is_alive = !ranked.clashes(turn * WARP, lanes, mine, args.iou);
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

    list.retain([&](u64 key) INLINED {
      if (key >= bound) return false;
      const Box box = box_at(key);
      ROLLED for (int first = 0; first < won; first += WARP) {
        if (winners.clashes(first, lowest_bits(won - first), box, args.iou)) return false;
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
