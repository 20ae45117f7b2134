// Decodes a segmenter's masks. `ops/boxes/masks/mod.rs` does the same arithmetic. Each launch has a
// row of blocks for each mask, whose threads stride over its items.
//
// `masks_logits`: an item is a pixel of the prototypes, within the window that the box covers.
// `masks_bits`: an item is a word of the mask, which holds 32 pixels of one column.
#include "plane.cuh"

constexpr int THREADS = 256;
constexpr int BLOCKS = 8;

// Mirrors `Job` in `ops/boxes/masks/mod.rs`, which explains the fields.
struct Job {
  int slot, row;
  int window[4];
  int size[2];
  int clip[4];
  float gain[2], shift[2];
  u32 first_logit, first_word;
};

// A strided view of one of the model's outputs, in bytes.
struct Field {
  u64 address;
  u32 slot_step;
  int item_step, channel_step;
  int is_half;

  DEVICE float at(int slot, int item, int channel) const {
    const u64 first = stepped(address + (u64)slot_step * slot, item, item_step);
    const u64 number = stepped(first, channel, channel_step);
    return is_half ? half2float(load<u16>(number)) : uint_as_float(load<u32>(number));
  }
};

struct Args {
  Field weights, prototypes;
  // `bits` is pinned host memory.
  u64 jobs, logits, bits;
  int channels, prototype_width;
};

DEVICE int thread_in_row() { return block_x() * THREADS + thread_y() * WARP + thread_x(); }

DEVICE void fetch_job(const Args &args, Job &job) {
  const u32 thread = thread_y() * WARP + thread_x();
  if (thread < sizeof(Job) / 4) {
    ((u32 *)&job)[thread] = load<u32>(args.jobs + block_y() * sizeof(Job) + 4 * thread);
  }
  syncthreads();
}

KERNEL(THREADS) masks_logits(Args args) {
  SHARED Job job;
  fetch_job(args, job);
  const int width = job.window[2];
  ROLLED for (int item = thread_in_row(); item < width * job.window[3]; item += BLOCKS * THREADS) {
    const int pixel =
        (job.window[1] + item / width) * args.prototype_width + job.window[0] + item % width;
    float sum = 0;
    for (int channel = 0; channel < args.channels; channel++) {
      const float weight = args.weights.at(job.slot, job.row, channel);
      sum = fadd_rn(sum, fmul_rn(weight, args.prototypes.at(job.slot, pixel, channel)));
    }
    store(args.logits + 4 * ((u64)job.first_logit + item), float_as_uint(sum));
  }
}

// The two logits around a pixel of the mask along one axis, and the share of the second.
struct Tap {
  int near, far;
  float share;

  DEVICE Tap(const Job &job, int axis, int pixel) {
    const int last = job.window[2 + axis] - 1;
    const float at = fminf(fmaxf(fadd_rn(fmul_rn(pixel, job.gain[axis]), job.shift[axis]), 0), last);
    near = (int)at, far = min(near + 1, last), share = at - near;
  }

  DEVICE float blend(float a, float b) const { return fadd_rn(a, fmul_rn(b - a, share)); }
};

KERNEL(THREADS) masks_bits(Args args) {
  SHARED Job job;
  fetch_job(args, job);
  const int words = (job.size[1] + 31) / 32;
  ROLLED for (int item = thread_in_row(); item < words * job.size[0]; item += BLOCKS * THREADS) {
    const int x = item / words, top = item % words * 32;
    const Tap column(job, 0, x);
    const auto across = [&](int row) INLINED {
      const u64 first = args.logits + 4 * ((u64)job.first_logit + row * job.window[2]);
      return column.blend(uint_as_float(load<u32>(first + 4 * column.near)),
                          uint_as_float(load<u32>(first + 4 * column.far)));
    };
    const int end = x >= job.clip[0] && x < job.clip[2] ? min(top + 32, job.clip[3]) : 0;
    u32 word = 0;
    for (int y = max(top, job.clip[1]); y < end; y++) {
      const Tap row(job, 1, y);
      word |= (u32)(row.blend(across(row.near), across(row.far)) > 0) << (y - top);
    }
    store(args.bits + 4 * ((u64)job.first_word + item), word);
  }
}
