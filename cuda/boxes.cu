// Decodes a detector's output to a list of boxes. `ops/boxes/cpu.rs` does the same arithmetic.
//
// `boxes_find`: a thread per anchor, and a row of blocks per slot. An anchor that passes the
// threshold stores its box at its own index, and appends its key to the slot's list.
// `boxes_select`: a block per slot, and a thread per candidate, in chunks from the best down.
// `boxes_gather`: a block per slot, and a thread per value of the kept boxes' key points.
#include "boxes.cuh"

// Each thread keeps this many loads in flight.
constexpr int CLASSES_AT_ONCE = 16;

// These mirror `ops::boxes`.
enum Scoring : u32 { PLAIN, OBJECTNESS, LISTED, SIGMOID, SOFTMAX };
enum Coding : u32 { CENTRE, CORNERS, CELLS };
enum NumberType : u32 { FLOAT32, FLOAT16, INT32, INT64 };

// A strided view of one of the model's outputs. `address` is 0 if the head lacks the field.
struct Field {
  u64 address;
  u32 slot_step;
  int anchor_step;
  int channel_step;
  NumberType type;
};

struct Args {
  Field boxes, scores, labels, count, owners, angles, keypoints;
  // Each slot has a `Detection` and a key per anchor, and a count of the keys in use.
  u64 candidates, keys, counts;
  // A flag byte for each of the first `listed_classes` classes. If that is 0, all are wanted.
  u64 wanted;
  // Pinned host memory, with `max_boxes` detections, their count and their key points per slot.
  u64 results, result_counts, result_keypoints;
  int anchors, classes, listed_classes, keypoint_numbers;
  Scoring scoring;
  Coding coding;
  int input_size[2];
  float scale[2];
  float confidence, iou, max_score, max_angle;
  int max_class, max_candidates, max_boxes;
  u32 unused;
};

struct Box {
  float left, top, right, bottom;
  u32 label;
};

template <class T> struct Row {
  u64 address;
  int step;

  DEVICE Row(const Field &field, int slot, int anchor)
      : address(stepped(field.address + (u64)field.slot_step * slot, anchor, field.anchor_step)),
        step(field.channel_step) {}

  DEVICE float operator[](int channel) const {
    const T bits = load<T>(stepped(address, channel, step));
    return sizeof(T) == 2 ? half2float(bits) : uint_as_float(bits);
  }
};

// Reads a field whose type is known only at run time. Only the low half of an `INT64` is read.
DEVICE float number_at(const Field &field, int slot, int row, int channel = 0) {
  if (field.type == FLOAT16) return Row<u16>(field, slot, row)[channel];
  const float value = Row<u32>(field, slot, row)[channel];
  return field.type == FLOAT32 ? value : (int)float_as_uint(value);
}

// Returns the highest score and sets `label` to its class. The first wins a tie; a NaN never wins.
template <class T> DEVICE float best_class(Row<T> scores, int classes, int &label) {
  float best = -INFINITE;
  ROLLED for (int first = 0; first < classes; first += CLASSES_AT_ONCE) {
    float values[CLASSES_AT_ONCE];
    UNROLL for (int i = 0; i < CLASSES_AT_ONCE; i++)
      values[i] = scores[min(first + i, classes - 1)];
    UNROLL for (int i = 0; i < CLASSES_AT_ONCE; i++)
      if (values[i] > best) best = values[i], label = first + i;
  }
  return best;
}

DEVICE float listed_score(const Args &args, int slot, int row, int &label) {
  if (args.count.address && !(row < number_at(args.count, slot, row))) return 0;
  if (args.owners.address && number_at(args.owners, slot, row) != slot) return 0;
  const float listed = number_at(args.labels, slot, row);
  if (!(listed >= 0 && listed <= args.max_class)) return 0;
  label = float2int_rn(listed);
  return number_at(args.scores, slot, row);
}

template <class T> DEVICE float score_of(const Args &args, Row<T> box, Row<T> scores, int &label) {
  if (args.scoring == SIGMOID) return 1 / (1 + exponential(-scores[label]));
  // Nearly all anchors fail on objectness, so testing it first avoids reading their class scores.
  const float objectness = args.scoring == OBJECTNESS ? box[4] : 1;
  if (!(objectness > args.confidence)) return 0;
  const float best = best_class(scores, args.classes, label);
  if (args.scoring != SOFTMAX) return fmul_rn(best, objectness);
  float sum = 0;
  ROLLED for (int i = 0; i <= args.classes; i++) sum += exponential(scores[i] - best);
  return 1 / sum;
}

template <class T> DEVICE Box box_of(const Args &args, Row<T> row, int anchor) {
  float x = row[0], y = row[1], width = row[2], height = row[3];
  float scale_x = args.scale[0], scale_y = args.scale[1];
  if (args.coding == CORNERS) {
    return {fmul_rn(x, scale_x), fmul_rn(y, scale_y), fmul_rn(width, scale_x),
            fmul_rn(height, scale_y), 0};
  }
  if (args.coding == CELLS) {
    ROLLED for (int shift = 3;; shift++) {
      const int across = ((args.input_size[0] - 1) >> shift) + 1;
      const int cells = across * (((args.input_size[1] - 1) >> shift) + 1);
      if (anchor < cells) {
        x += anchor % across, y += anchor / across, scale_x = scale_y = 1 << shift;
        break;
      }
      anchor -= cells;
    }
    width = exponential(width), height = exponential(height);
  }
  const auto edge = [](float centre, float side, float half, float scale) INLINED {
    return fmul_rn(centre + fmul_rn(side, half), scale);
  };
  return {edge(x, width, -0.5f, scale_x), edge(y, height, -0.5f, scale_y),
          edge(x, width, 0.5f, scale_x), edge(y, height, 0.5f, scale_y), 0};
}

DEVICE bool is_positive_and_finite(float value) { return value > 0 && value < INFINITE; }

template <class T> DEVICE void find(const Args &args) {
  const int anchor = block_x() * FIND_THREADS + thread_y() * WARP + thread_x(), slot = block_y();
  if (anchor >= args.anchors) return;
  int row = anchor, label = 0;
  if (args.scoring == SIGMOID) row = anchor / args.classes, label = anchor % args.classes;
  const Row<T> numbers(args.boxes, slot, row);
  const float score = args.scoring == LISTED
                          ? listed_score(args, slot, row, label)
                          : score_of(args, numbers, Row<T>(args.scores, slot, row), label);
  if (!(score > args.confidence && score <= args.max_score)) return;
  if (args.listed_classes > 0 && (label >= args.listed_classes || !load<u8>(args.wanted + label)))
    return;
  const Box box = box_of(args, numbers, row);
  if (!is_positive_and_finite(box.right - box.left)) return;
  if (!is_positive_and_finite(box.bottom - box.top)) return;
  const float angle = args.angles.address ? Row<T>(args.angles, slot, row)[0] : 0;
  if (!(fmaxf(angle, -angle) <= args.max_angle)) return;

  const u64 first = (u64)slot * args.anchors;
  const u64 candidate = args.candidates + (first + anchor) * DETECTION_BYTES;
  store(candidate, u32x4{float_as_uint(box.left), float_as_uint(box.top), float_as_uint(box.right),
                         float_as_uint(box.bottom)});
  store(candidate + 16, u32x4{float_as_uint(score), (u32)label, (u32)row, float_as_uint(angle)});
  store(args.keys + 8 * (first + atomic_add(args.counts + 4 * slot, 1)), key_of(score, anchor));
}

KERNEL(FIND_THREADS) boxes_find_float32(Args args) { find<u32>(args); }
KERNEL(FIND_THREADS) boxes_find_float16(Args args) { find<u16>(args); }

// Sorts keys in descending order. In this form of the bitonic network every pair is compared in the
// same direction, so the count need not be a power of two.
DEVICE void sort(u64 keys, int count, int thread) {
  ROLLED for (int run = 1; run < count; run *= 2) {
    ROLLED for (int distance = run; distance > 0; distance /= 2) {
      ROLLED for (int pair = thread;; pair += SELECT_THREADS) {
        const int first = 2 * pair - (pair & (distance - 1));
        const int second = first ^ (distance == run ? 2 * run - 1 : distance);
        if (first >= count) break;
        if (second >= count) continue;
        const u64 a = load<u64>(keys + 8 * first), b = load<u64>(keys + 8 * second);
        if (a < b) store(keys + 8 * first, b), store(keys + 8 * second, a);
      }
      syncthreads();
    }
  }
}

DEVICE float area(const Box &box) {
  return fmul_rn(box.right - box.left, box.bottom - box.top);
}

DEVICE bool clash(const Box &a, const Box &b, float iou) {
  const float width = fminf(a.right, b.right) - fmaxf(a.left, b.left);
  const float height = fminf(a.bottom, b.bottom) - fmaxf(a.top, b.top);
  if ((a.label != b.label) | (width <= 0) | (height <= 0)) return false;
  const float shared = fmul_rn(width, height);
  return shared / (area(a) + area(b) - shared) > iou;
}

KERNEL(SELECT_THREADS) boxes_select(Args args) {
  SHARED u64 unsorted[SELECT_THREADS], sorted[SELECT_THREADS];
  SHARED Box boxes[SELECT_THREADS];
  SHARED u32 kept_lanes[SELECT_THREADS / WARP];
  const int lane = thread_x(), warp = thread_y(), thread = warp * WARP + lane, slot = block_x();
  const u64 keys = args.keys + 8 * (u64)slot * args.anchors;
  const auto candidate = [&](u64 key) INLINED {
    return args.candidates + ((u64)slot * args.anchors + anchor_of(key)) * DETECTION_BYTES;
  };
  const auto box_at = [&](u64 key) INLINED -> Box {
    const u32x4 edges = load<u32x4>(candidate(key));
    return {uint_as_float(edges.x), uint_as_float(edges.y), uint_as_float(edges.z),
            uint_as_float(edges.w), load<u32>(candidate(key) + 20)};
  };

  int count = load<u32>(args.counts + 4 * slot);
  if (count > SELECT_THREADS) sort(keys, count, thread);
  count = min(count, args.max_candidates);

  // The keys that are kept move to the front of the list.
  int kept = 0;
  ROLLED for (int first = 0; first < count && kept < args.max_boxes; first += SELECT_THREADS) {
    const int size = min(count - first, SELECT_THREADS);
    bool is_alive = thread < size;
    u64 key = is_alive ? load<u64>(keys + 8 * (first + thread)) : 0;
    unsorted[thread] = key;
    syncthreads();
    if (is_alive) {
      int rank = 0;
      for (int other = 0; other < size; other++) rank += unsorted[other] > key;
      sorted[rank] = key;
      boxes[rank] = box_at(key);
    }
    syncthreads();

    Box mine = {};
    // A mask of the higher-scoring lanes of this warp whose boxes would suppress this one.
    u32 rivals = 0;
    if (is_alive) {
      key = sorted[thread], mine = boxes[thread];
      for (int other = 0; other < lane; other++)
        rivals |= (u32)clash(boxes[warp * WARP + other], mine, args.iou) << other;
      ROLLED for (int other = 0; other < kept && is_alive; other++)
        is_alive = !clash(box_at(load<u64>(keys + 8 * other)), mine, args.iou);
    }

    ROLLED for (int turn = 0; turn * WARP < size && kept < args.max_boxes; turn++) {
      if (turn == warp) {
        // Iterate the ballot to a fixed point. Each round settles at least one more lane.
        u32 lanes = 0, before;
        do before = lanes, lanes = ballot(is_alive && !(rivals & lanes));
        while (lanes != before);
        if (lanes >> lane & 1) store(keys + 8 * (kept + popc(lanes & ~(~0u << lane))), key);
        if (lane == 0) kept_lanes[warp] = lanes;
      }
      syncthreads();
      kept += popc(kept_lanes[turn]);
      if (warp <= turn) continue;
      for (u32 lanes = kept_lanes[turn]; lanes && is_alive; lanes &= lanes - 1)
        is_alive = !clash(boxes[turn * WARP + ctz(lanes)], mine, args.iou);
    }
  }

  // Every thread must have read the count before thread 0 resets it for the next batch.
  syncthreads();
  kept = min(kept, args.max_boxes);
  if (thread == 0)
    store<u32>(args.counts + 4 * slot, 0), store<u32>(args.result_counts + 4 * slot, kept);
  const u64 results = args.results + (u64)slot * args.max_boxes * DETECTION_BYTES;
  ROLLED for (int half = thread; half < 2 * kept; half += SELECT_THREADS) {
    const u64 key = load<u64>(keys + 8 * (half / 2));
    store(results + 16 * half, load<u32x4>(candidate(key) + 16 * (half % 2)));
  }
}

// Runs after `boxes_select`, which leaves the kept keys at the front of the list. Heads with key
// points have one anchor per row.
KERNEL(SELECT_THREADS) boxes_gather(Args args) {
  SHARED int kept;
  const int thread = thread_y() * WARP + thread_x(), slot = block_x(), each = args.keypoint_numbers;
  if (thread == 0) kept = load<u32>(args.result_counts + 4 * slot);
  syncthreads();
  const u64 keys = args.keys + 8 * (u64)slot * args.anchors;
  const u64 results = args.result_keypoints + 4 * (u64)slot * args.max_boxes * each;
  ROLLED for (int at = thread; at < kept * each; at += SELECT_THREADS) {
    const int row = anchor_of(load<u64>(keys + 8 * (at / each)));
    store(results + 4 * (u64)at, float_as_uint(number_at(args.keypoints, slot, row, at % each)));
  }
}
