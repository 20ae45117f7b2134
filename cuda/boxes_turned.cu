// Suppresses rotated boxes, between `boxes_find` and `boxes_select`. `ops/boxes/cpu.rs` does the
// same arithmetic.
//
// A thread takes one candidate, and a row of blocks one slot. A candidate is dropped if it overlaps
// any better one, even a dropped one, so no thread depends on another's result. Each block streams
// all candidates through shared memory, a tile at a time.
#include "boxes.cuh"

struct Args {
  // The output of `boxes_find`.
  u64 candidates, keys, counts;
  // The keys of the surviving candidates, laid out like `keys` and `counts`.
  u64 kept_keys, kept_counts;
  int anchors;
  // The threshold on the square of the Bhattacharyya coefficient.
  float bound;
};

// The normal distribution with a rotated box's mean and covariance.
struct Gaussian {
  u64 key;
  u32 label;
  float x, y, xx, yy, xy;
  // The square root of the covariance's determinant.
  float spread;
};

DEVICE float times(float a, float b) { return fmul_rn(a, b); }

DEVICE Gaussian gaussian_at(const Args &args, int slot, int index) {
  const u64 first = (u64)slot * args.anchors, key = load<u64>(args.keys + 8 * (first + index));
  const u64 candidate = args.candidates + (first + anchor_of(key)) * DETECTION_BYTES;
  const u32x4 edges = load<u32x4>(candidate), rest = load<u32x4>(candidate + 16);
  const float left = uint_as_float(edges.x), top = uint_as_float(edges.y);
  const float right = uint_as_float(edges.z), bottom = uint_as_float(edges.w);
  const float width = right - left, height = bottom - top;
  const float along = times(width, width) / 12, across = times(height, height) / 12;
  float sine, cosine;
  sine_and_cosine(uint_as_float(rest.w), sine, cosine);
  return {key,
          rest.y,
          times(left + right, 0.5f),
          times(top + bottom, 0.5f),
          times(along, times(cosine, cosine)) + times(across, times(sine, sine)),
          times(along, times(sine, sine)) + times(across, times(cosine, cosine)),
          times(along - across, times(cosine, sine)),
          times(width, height) / 12};
}

DEVICE bool clash(const Gaussian &a, const Gaussian &b, float bound) {
  const float xx = a.xx + b.xx, yy = a.yy + b.yy, xy = a.xy + b.xy, x = a.x - b.x, y = a.y - b.y;
  const float determinant = times(xx, yy) - times(xy, xy);
  const float sum =
      times(xx, times(y, y)) + times(yy, times(x, x)) - times(times(xy, times(x, y)), 2);
  const float likeness = times(times(a.spread, b.spread), 4) / determinant;
  return times(exponential(times(sum / determinant, -0.5f)), likeness) > bound;
}

KERNEL(FIND_THREADS) boxes_suppress_turned(Args args) {
  SHARED Gaussian tile[FIND_THREADS];
  const int thread = thread_y() * WARP + thread_x(), slot = block_y();
  const int count = load<u32>(args.counts + 4 * slot), index = block_x() * FIND_THREADS + thread;
  if (block_x() * FIND_THREADS >= count) return;

  bool is_alive = index < count;
  const Gaussian mine = gaussian_at(args, slot, min(index, count - 1));
  ROLLED for (int first = 0; first < count; first += FIND_THREADS) {
    const int size = min(count - first, FIND_THREADS);
    if (thread < size) tile[thread] = gaussian_at(args, slot, first + thread);
    syncthreads();
    ROLLED for (int other = 0; other < size && is_alive; other++) {
      const bool is_rival = tile[other].key > mine.key && tile[other].label == mine.label;
      is_alive = !(is_rival && clash(mine, tile[other], args.bound));
    }
    syncthreads();
  }
  if (!is_alive) return;
  const u32 place = atomic_add(args.kept_counts + 4 * slot, 1);
  store(args.kept_keys + 8 * ((u64)slot * args.anchors + place), mine.key);
}
