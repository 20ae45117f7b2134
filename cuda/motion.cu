// Compares a frame with a running mean and variance. docs/motion.md has the arithmetic.
//
// A thread takes PIXELS pixels of a row of the mask. Only the block that finishes last has the
// frame's totals, so that block detects a scene change, and then clears the mask.
#include "block.cuh"
#include "luma.cuh"

constexpr int WARPS = 8, THREADS = WARPS * WARP, PIXELS = 8;
// These mirror `ops::motion`.
constexpr int RATE_BITS = 14, FIRST_VARIANCE = 1024, DRIFT_LIMIT = 24 << 8, REPORTS = 16;

struct Args {
  Luma luma;
  Plane mask;
  // `means` and `variances` have 16 bits per pixel, in whole groups. `watched` has a bit per pixel
  // that is clear where it is excluded, or is 0 if nothing is excluded.
  u64 means, variances, watched;
  // Four words (age, rate, drift and the count of scene changes), then two 64-bit accumulators.
  u64 state;
  // `reports` is a ring in pinned host memory that gets the `time` of each scene change.
  u64 reports, time;
  int width, height, scale, groups_across;
  int threshold, least, rate, dither;
  u32 most_moving, blocks;
};

template <int SCALE> DEVICE void read_luma(const Args &args, int x, int y, int (&levels)[PIXELS]) {
  const int scale = SCALE ? SCALE : args.scale;
  UNROLL for (int &level : levels) level = scale * scale / 2;
  if (SCALE && (x + PIXELS) * SCALE <= args.width) {
    UNROLL for (int row = 0; row < SCALE; row++) {
      const u64 first =
          args.luma.components[0].row(min(y * SCALE + row, args.height - 1)) + x * SCALE;
      if constexpr (SCALE == 1) {
        const u32x2 bytes = load<u32x2>(first);
        UNROLL for (int i = 0; i < PIXELS; i++) levels[i] = byte_of(bytes[i / 4], i % 4);
      }
      UNROLL for (int part = 0; part < SCALE / 2; part++) {
        const u32x4 bytes = load<u32x4>(first + 16 * part);
        UNROLL for (int i = 0; i < 4; i++) {
          if constexpr (SCALE == 4)
            levels[4 * part + i] = add_bytes(bytes[i], levels[4 * part + i]);
          if constexpr (SCALE == 2) levels[2 * i] += dp2a<0>(0x10001, bytes[i]);
          if constexpr (SCALE == 2) levels[2 * i + 1] += dp2a<1>(0x10001, bytes[i]);
        }
      }
    }
  } else {
    ROLLED for (int down = 0; down < scale; down++) {
      ROLLED for (int across = 0; across < scale; across++) {
        UNROLL for (int i = 0; i < PIXELS; i++)
          levels[i] += args.luma.at(min((x + i) * scale + across, args.width - 1),
                                    min(y * scale + down, args.height - 1));
      }
    }
  }
  UNROLL for (int &level : levels) level = (u32)level / (u32)(scale * scale);
}

// Updates the state for the next frame, and returns whether the mask must be cleared.
DEVICE bool end_frame(const Args &args, u32x4 state, u32 moving) {
  threadfence();
  const long long pixels = (long long)args.mask.row_bytes * args.mask.rows;
  const long long sum = load_volatile<u64>(args.state + 24);
  const bool has_changed = moving > args.most_moving;
  const u32 age = has_changed ? 0 : min(state.x + 1, 1 << RATE_BITS);
  store(args.state,
        u32x4{age, (1u << RATE_BITS) / (age + 1), u32(sum / pixels), state.w + has_changed});
  store(args.state + 16, u32x4{});
  if (has_changed) store(args.reports + 8 * (state.w % REPORTS), args.time);
  return has_changed;
}

template <int SCALE>
DEVICE void detect(const Args &args, u32 (&scratch)[2][WARPS], u32 &must_wipe) {
  const u32 group = block_x() * THREADS + thread_in_block();
  const int y = group / args.groups_across, x = (group - y * args.groups_across) * PIXELS;
  const u32x4 state = load<u32x4>(args.state);
  int moving = 0, drift = 0;

  if (y < args.mask.rows) {
    const u32x4 means = load<u32x4>(args.means + 16 * group);
    const u32x4 variances = load<u32x4>(args.variances + 16 * group);
    const int inside = min(args.mask.row_bytes - x, PIXELS);
    const u32 watched = args.watched ? load<u8>(args.watched + group) : (1 << inside) - 1;
    int levels[PIXELS];
    read_luma<SCALE>(args, x, y, levels);

    const int rate = max(args.rate, state.y);
    u32x4 new_means = 0, new_variances = 0;
    u32 bits = 0;
    if (state.x == 0) {
      UNROLL for (int i = 0; i < PIXELS; i++)
        new_means[i / 2] |= (u32)levels[i] << (8 + i % 2 * 16);
      new_variances = FIRST_VARIANCE * 0x10001;
    } else {
      UNROLL for (int i = 0; i < PIXELS; i++) {
        const int shift = i % 2 * 16, variance = variances[i / 2] >> shift & 0xffff;
        const int mean = clamp((means[i / 2] >> shift & 0xffff) + state.z, 0, 255 << 8);
        const int difference = (levels[i] << 8) - mean,
                  square = (difference >> 6) * (difference >> 6);
        const int limit = max(variance * args.threshold >> 4, args.least);
        const int step = square > limit ? rate >> 3 : rate, seen = min(min(square, limit), 0xffff);
        new_means[i / 2] += u32(mean + ((difference * step + args.dither) >> RATE_BITS)) << shift;
        new_variances[i / 2] +=
            u32(variance + (((seen - variance) * step + args.dither) >> RATE_BITS)) << shift;
        if (square > limit) bits |= 1 << i;
        if (i < inside && u32(difference + DRIFT_LIMIT) <= 2 * DRIFT_LIMIT) drift += difference;
      }
    }
    bits &= watched, moving = popc(bits);
    const auto spread = [](u32 four) INLINED { return (four * 0x00204081 & 0x01010101) * 255; };
    store(args.mask.at(x, y), u32x2{spread(bits & 15), spread(bits >> 4)});
    store(args.means + 16 * group, new_means), store(args.variances + 16 * group, new_variances);
  }

  // The barriers in `sums_in_block` also order the block's stores before it counts itself finished.
  drift = sums_in_block(drift, scratch[0]).all, moving = sums_in_block(moving, scratch[1]).all;
  if (thread_in_block() == 0) {
    atomic_add64(args.state + 24, (long long)drift);
    threadfence();
    const u64 before = atomic_add64(args.state + 16, 1ull << 32 | moving);
    must_wipe = before >> 32 == args.blocks - 1 && end_frame(args, state, u32(before) + moving);
  }
  syncthreads();
  if (!must_wipe) return;
  ROLLED for (int row = thread_y(); row < args.mask.rows; row += WARPS)
    ROLLED for (int byte = 16 * thread_x(); byte < args.mask.row_bytes; byte += 16 * WARP)
      store(args.mask.at(byte, row), u32x4{});
}

// The arguments of each slot of a batch.
struct Table {
  u64 address;
};

// The grid is that of the largest picture. Gives whether the block has a part of its own slot's.
DEVICE bool fetch_args(Table table, Args &args) {
  if (const u32 word = thread_in_block(); word < sizeof(Args) / 8)
    ((u64 *)&args)[word] = load<u64>(table.address + block_z() * sizeof(Args) + 8 * word);
  syncthreads();
  return (u32)block_x() < args.blocks;
}

#define MOTION(suffix, SCALE)                                                                      \
  KERNEL(THREADS, 4) motion_##suffix(Args args) {                                                  \
    SHARED u32 scratch[2][WARPS], must_wipe;                                                       \
    detect<SCALE>(args, scratch, must_wipe);                                                       \
  }                                                                                                \
  KERNEL(THREADS, blocks_to_fit(4)) motion_slots_##suffix(Table table) {                           \
    SHARED u32 scratch[2][WARPS], must_wipe;                                                       \
    SHARED Args args;                                                                              \
    if (fetch_args(table, args)) detect<SCALE>(args, scratch, must_wipe);                          \
  }

// The numbered kernels read a plane of 8-bit luma at that scale. `motion_any` takes all the rest.
MOTION(any, 0)
MOTION(1, 1)
MOTION(2, 2)
MOTION(4, 4)
