// Otsu's threshold for each channel.
//
// `otsu_8`          a block counts its tiles' levels, and the last block to finish chooses.
// `otsu_count_16`   a histogram of 16 bits does not fit in shared memory, so each column of blocks
//                   reads the whole picture, and counts one range of levels.
// `otsu_choose_16`  a thread scores four levels, and the last block to finish takes the best.
#include "block.cuh"

// Blocks that count are large and few, since their atomics on the histogram wait for each other.
constexpr int COUNT_WARPS = 32, CHOOSE_WARPS = 8;
constexpr int COUNT_THREADS = COUNT_WARPS * WARP, CHOOSE_THREADS = CHOOSE_WARPS * WARP;
// A warp's tile has 16 bytes a lane.
constexpr int TILE_ROWS = 2;
// A histogram of 16 bits is also summed in bands, so that no block has to read all of it.
constexpr int BAND = 256, RANGE = 43 * BAND;

struct Args {
  Plane input;
  // A histogram for each channel, with a word for each level, the `Class` of each band, and a count
  // of the blocks that have finished. All start at zero, and are left so.
  u64 counts, bands, finished;
  // The best `Split` of each block of `otsu_choose_16`.
  u64 splits;
  // The thresholds, in the layout that `morph_bits.cu` reads.
  u64 thresholds;
  int channels, levels;
  // The blocks that share the picture, and those of `otsu_choose_16`.
  int counters, choosers;
};

// Calls `visit` with the byte and the row at which the lane's part of each of its tiles starts.
template <class Visit> DEVICE void for_each_tile(const Args &args, Visit visit) {
  const u32 across = (args.input.row_bytes - 1) / (16 * WARP) + 1;
  const u32 tiles = across * ((args.input.rows - 1) / TILE_ROWS + 1);
  ROLLED for (u32 tile = thread_y() * args.counters + block_y(); tile < tiles;
              tile += args.counters * COUNT_WARPS) {
    visit((tile % across * WARP + thread_x()) * 16, tile / across * TILE_ROWS);
  }
}

// Calls `count(i, word)` for each sample in a lane's part of a tile. It starts `i` bytes into that
// part, and `word` holds it.
template <int BYTES, class Count>
DEVICE void for_each_sample(const Plane &input, int x, int y, Count count) {
  const int bytes = input.row_bytes - x, height = input.rows - y;
  if (bytes <= 0 || height <= 0) return;
  u32x4 rows[TILE_ROWS];
  UNROLL for (int i = 0; i < TILE_ROWS; i++) {
    rows[i] = load<u32x4>(input.at(x, y + min(i, height - 1)));
  }
  const auto walk = [&](bool is_whole) INLINED {
    UNROLL for (int i = 0; i < 16; i += BYTES) {
      UNROLL for (int row = 0; row < TILE_ROWS; row++) {
        if (is_whole || (i < bytes && row < height)) count(i, rows[row][i / 4]);
      }
    }
  };
  if (bytes >= 16 && height >= TILE_ROWS) walk(true);
  else walk(false);
}

// Adds two neighbouring counts to the histogram with one atomic. Neither can overflow.
DEVICE void add_two(const Args &args, u32 bin, const u32 *counts) {
  const u64 both = (u64)counts[1] << 32 | counts[0];
  if (both != 0) atomic_add64(args.counts + 4 * bin, both);
}

// Whether all other blocks have called this, so that what they wrote before can be read.
DEVICE bool is_last(const Args &args, u32 blocks) {
  SHARED u32 earlier;
  syncthreads();
  if (thread_in_block() == 0) {
    // After the barrier, one thread's fence orders the whole block's writes.
    threadfence();
    earlier = atomic_add(args.finished, 1);
    if (earlier == blocks - 1) store<u32>(args.finished, 0);
  }
  syncthreads();
  return earlier == blocks - 1;
}

// A set of pixels, described by their number and the sum of their levels.
struct Class {
  u64 sum;
  u32 pixels;

  DEVICE Class operator+(Class other) const { return {sum + other.sum, pixels + other.pixels}; }
  DEVICE Class operator-(Class other) const { return {sum - other.sum, pixels - other.pixels}; }
  DEVICE Class of_lane(int lane) const { return {shfl(sum, lane), shfl(pixels, lane)}; }
  DEVICE Class with(u32 level, u32 count) const {
    return {mad_wide(sum, level, count), pixels + count};
  }
};

DEVICE Class shfl_up(Class own, int distance) {
  return {shfl_up(own.sum, distance), shfl_up(own.pixels, distance)};
}

// Gives the sum over this thread and those before it, and sets `all` to that over all that choose.
DEVICE Class sum_so_far(Class own, Class &all) {
  SHARED Class of_warps[CHOOSE_WARPS];
  own = sum_so_far_in_warp(own);
  syncthreads();
  if (thread_x() == WARP - 1) of_warps[thread_y()] = own;
  syncthreads();
  const Class of_warp = thread_x() < CHOOSE_WARPS ? of_warps[thread_x()] : Class{};
  const Class so_far = sum_so_far_in_warp(of_warp);
  all = so_far.of_lane(WARP - 1);
  return own + so_far.of_lane(thread_y()) - of_warps[thread_y()];
}

// A threshold. Its score is the bits of a double that is not negative, which order as it does.
struct Split {
  u64 score;
  u32 level;

  // Mirrors `separation` in `ops/morph/cpu/threshold.rs`.
  static DEVICE Split at(u32 level, Class dark, Class all) {
    using u128 = unsigned __int128;
    const u64 pairs = (u64)dark.pixels * (all.pixels - dark.pixels);
    const u128 gap = (u128)all.sum * dark.pixels - (u128)dark.sum * all.pixels;
    const double wide = double(u64(gap >> 64)) * 0x1p64 + double(u64(gap));
    return {pairs == 0 ? 0 : __builtin_bit_cast(u64, wide * wide / double(pairs)), level};
  }

  // The lower level wins a tie.
  DEVICE Split better(Split other) const {
    const bool loses = score < other.score || (score == other.score && level > other.level);
    return {loses ? other.score : score, loses ? other.level : level};
  }

  DEVICE Split best_in_warp() const {
    Split best = *this;
    UNROLL for (int distance = 1; distance < WARP; distance *= 2) {
      const int lane = thread_x() ^ distance;
      best = best.better({shfl(best.score, lane), shfl(best.level, lane)});
    }
    return best;
  }

  DEVICE Split best_in_block() const {
    SHARED Split of_warps[CHOOSE_WARPS];
    const Split best = best_in_warp();
    syncthreads();
    if (thread_x() == 0) of_warps[thread_y()] = best;
    syncthreads();
    return of_warps[thread_x() % CHOOSE_WARPS].best_in_warp();
  }
};

template <int BYTES> DEVICE void store_threshold(const Args &args, int channel, u32 level) {
  const u32 byte = thread_in_block();
  if (byte < 48 && int(byte / BYTES % args.channels) == channel) {
    store<u8>(args.thresholds + byte, level >> 8 * (byte % BYTES));
  }
}

KERNEL(COUNT_THREADS) otsu_8(Args args) {
  // A thread clears one bin, of up to four channels.
  static_assert(COUNT_THREADS == 4 * 256);
  SHARED u32 counts[COUNT_THREADS];
  const int thread = thread_in_block();
  counts[thread] = 0;
  syncthreads();

  for_each_tile(args, [&](u32 x, int y) INLINED {
    // Twelve bytes on, any number of channels has come round.
    u32 *histograms[12];
    u32 channel = x % args.channels;
    UNROLL for (u32 *&histogram : histograms) {
      histogram = counts + 256 * channel;
      channel = int(channel + 1) == args.channels ? 0 : channel + 1;
    }
    for_each_sample<1>(args.input, x, y, [&](int i, u32 word) INLINED {
      atomic_inc_shared(histograms[i % 12][byte_of(word, i % 4)]);
    });
  });
  syncthreads();
  if (2 * thread < 256 * args.channels) add_two(args, 2 * thread, counts + 2 * thread);
  // Choosing takes a thread for each level. A barrier does not wait for warps that have left.
  static_assert(CHOOSE_THREADS == 256);
  if (!is_last(args, args.counters) || thread >= CHOOSE_THREADS) return;

  ROLLED for (int channel = 0; channel < args.channels; channel++) {
    const u64 bin = args.counts + 4 * (256 * channel + thread);
    const u32 pixels = load_volatile<u32>(bin);
    if (pixels != 0) store<u32>(bin, 0);
    Class all;
    const Class dark = sum_so_far(Class{}.with(thread, pixels), all);
    const Split own = pixels != 0 ? Split::at(thread, dark, all) : Split{};
    store_threshold<1>(args, channel, own.best_in_block().level);
  }
}

KERNEL(COUNT_THREADS) otsu_count_16(Args args) {
  // Levels out of range go to the spare bins at the end, which saves a branch.
  SHARED u32 counts[RANGE + WARP];
  const u32 thread = thread_in_block(), lowest = block_x() * RANGE, spare = RANGE + thread_x();
  for (u32 bin = thread; bin < RANGE; bin += COUNT_THREADS) counts[bin] = 0;
  syncthreads();

  for_each_tile(args, [&](int x, int y) INLINED {
    for_each_sample<2>(args.input, x, y, [&](int i, u32 word) INLINED {
      const u32 bin = (i % 4 ? word >> 16 : word & 0xffff) - lowest;
      atomic_inc_shared(counts[bin < spare ? bin : spare]);
    });
  });
  syncthreads();

  for (u32 first = thread_y() * BAND; first < RANGE; first += COUNT_WARPS * BAND) {
    Class band = {};
    UNROLL for (u32 offset = 0; offset < BAND; offset += 2 * WARP) {
      const u32 bin = first + offset + 2 * thread_x(), level = lowest + bin;
      add_two(args, level, counts + bin);
      band = band.with(level, counts[bin]).with(level + 1, counts[bin + 1]);
    }
    band = sum_so_far_in_warp(band);
    if (thread_x() < WARP - 1 || band.pixels == 0) continue;
    const u64 address = args.bands + sizeof(Class) * ((lowest + first) / BAND);
    atomic_add64(address, band.sum), atomic_add(address + 8, band.pixels);
  }
}

KERNEL(CHOOSE_THREADS) otsu_choose_16(Args args) {
  SHARED Class before_band[CHOOSE_THREADS];
  const int thread = thread_in_block(), first = 4 * (block_x() * CHOOSE_THREADS + thread);
  const u64 band = args.bands + sizeof(Class) * thread;
  const bool has_band = thread < args.levels / BAND;
  const Class of_band = has_band ? Class{load<u64>(band), load<u32>(band + 8)} : Class{};
  const u32x4 counts = first < args.levels ? load<u32x4>(args.counts + 4 * first) : 0;
  if (first < args.levels) store<u32x4>(args.counts + 4 * first, 0);

  Class own = {}, all, of_block;
  before_band[thread] = sum_so_far(of_band, all) - of_band;
  UNROLL for (int i = 0; i < 4; i++) own = own.with(first + i, counts[i]);
  Class dark = sum_so_far(own, of_block) - own;
  dark = dark + before_band[block_x() * 4 * CHOOSE_THREADS / BAND];

  Split best = {};
  UNROLL for (int i = 0; i < 4; i++) {
    dark = dark.with(first + i, counts[i]);
    best = best.better(Split::at(first + i, dark, all));
  }
  best = best.best_in_block();
  const u64 splits = args.splits;
  if (thread == 0)
    store(splits + 16 * block_x(), best.score), store(splits + 16 * block_x() + 8, best.level);
  if (!is_last(args, args.choosers)) return;

  const u64 split = splits + 16 * min(thread, args.choosers - 1);
  best = {load_volatile<u64>(split), load_volatile<u32>(split + 8)};
  store_threshold<2>(args, 0, best.best_in_block().level);
  if (has_band) store<u32x4>(band, 0);
}
