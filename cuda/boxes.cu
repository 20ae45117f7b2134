// Decodes a detector's output to a list of boxes. `ops/boxes/cpu.rs` does the same arithmetic.
//
// `boxes_find`: a thread per anchor, and a row of blocks per slot. An anchor that passes the
// threshold stores its box at its own index, and appends its key to the slot's list.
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
  // What `boxes_select` leaves: each slot's count of boxes, and `max_boxes` anchors.
  u64 result_counts, kept_anchors;
  // A flag byte for each of the first `listed_classes` classes. If that is 0, all are wanted.
  u64 wanted;
  // Pinned host memory, with the key points of `max_boxes` per slot.
  u64 result_keypoints;
  int anchors, classes, listed_classes, keypoint_numbers;
  Scoring scoring;
  Coding coding;
  int input_size[2];
  float scale[2];
  float confidence, max_score, max_angle;
  int max_class, max_boxes;
  u32 unused;
};

struct Box {
  float left, top, right, bottom;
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
            fmul_rn(height, scale_y)};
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
          edge(x, width, 0.5f, scale_x), edge(y, height, 0.5f, scale_y)};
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

// Runs after `boxes_select`. Heads with key points have one anchor per row.
KERNEL(SELECT_THREADS) boxes_gather(Args args) {
  SHARED int kept;
  const int thread = thread_y() * WARP + thread_x(), slot = block_x(), each = args.keypoint_numbers;
  if (thread == 0) kept = load<u32>(args.result_counts + 4 * slot);
  syncthreads();
  const u64 anchors = args.kept_anchors + 4 * (u64)slot * args.max_boxes;
  const u64 results = args.result_keypoints + 4 * (u64)slot * args.max_boxes * each;
  ROLLED for (int at = thread; at < kept * each; at += SELECT_THREADS) {
    const int row = load<u32>(anchors + 4 * (at / each));
    store(results + 4 * (u64)at, float_as_uint(number_at(args.keypoints, slot, row, at % each)));
  }
}
