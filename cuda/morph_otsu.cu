// Otsu's threshold for each channel.
//
// `otsu_8`          a block counts its tiles' levels, and the last block to finish chooses.
// `otsu_count_16`   a histogram of 16 bits does not fit in shared memory, so each column of blocks
//                   reads the whole picture, and counts one range of levels.
// `otsu_choose_16`  a thread scores four levels, and the last block to finish takes the best.
#include "block.cuh"

constexpr int WARPS = 16, THREADS = WARPS * WARP, DEEP_WARPS = 32;
// A warp's tile has 16 bytes a lane.
constexpr int TILE_ROWS = 4;
constexpr int RANGE = 11008;

struct Args {
  Plane input;
  // A histogram for each channel, with a word for each level, and a count of the blocks that have
  // finished. Both start at zero, and are left so.
  u64 counts, finished;
  // The best `Split` of each block of `otsu_choose_16`.
  u64 splits;
  // The thresholds, in the layout that `morph_bits.cu` reads.
  u64 thresholds;
  int channels, levels;
  // The blocks that share the picture, and those of `otsu_choose_16`.
  int counters, choosers;
};

// Calls `count(i, word)` for each sample in a lane's part of a tile. It starts `i` bytes into that
// part, and `word` holds it.
template <int BYTES, class Count>
DEVICE void for_each_sample(const Plane &input, int column, int row, Count count) {
  const int x = (column * WARP + thread_x()) * 16, y = row * TILE_ROWS;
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

// Whether all other blocks have called this, so that what they wrote before can be read.
DEVICE bool is_last(const Args &args, u32 blocks) {
  SHARED u32 earlier;
  threadfence();
  syncthreads();
  if (thread_in_block() == 0) {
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
  DEVICE Class with(u32 level, u32 count) const {
    return {mad_wide(sum, level, count), pixels + count};
  }
};

// Gives the sum over this thread and those before it, and sets `all` to that over the block.
DEVICE Class sum_so_far(Class own, Class &all) {
  SHARED Class of_warps[WARPS];
  UNROLL for (int distance = 1; distance < WARP; distance *= 2) {
    const Class earlier = {shfl_up(own.sum, distance), shfl_up(own.pixels, distance)};
    if (thread_x() >= distance) own = own + earlier;
  }
  syncthreads();
  if (thread_x() == WARP - 1) of_warps[thread_y()] = own;
  syncthreads();
  all = {};
  UNROLL for (int warp = 0; warp < WARPS; warp++) {
    if (warp == thread_y()) own = own + all;
    all = all + of_warps[warp];
  }
  return own;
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
    SHARED Split of_warps[WARPS];
    const Split best = best_in_warp();
    syncthreads();
    if (thread_x() == 0) of_warps[thread_y()] = best;
    syncthreads();
    return of_warps[thread_x() % WARPS].best_in_warp();
  }
};

template <int BYTES> DEVICE void store_threshold(const Args &args, int channel, u32 level) {
  const u32 byte = thread_in_block();
  if (byte < 48 && int(byte / BYTES % args.channels) == channel) {
    store<u8>(args.thresholds + byte, level >> 8 * (byte % BYTES));
  }
}

KERNEL(THREADS) otsu_8(Args args) {
  SHARED u32 counts[4 * 256];
  const int thread = thread_in_block(), bins = args.channels * 256;
  for (int bin = thread; bin < bins; bin += THREADS) counts[bin] = 0;
  syncthreads();

  // Twelve bytes on, any number of channels has come round.
  u32 *histograms[12];
  u32 channel = (u32)(block_x() * WARP + thread_x()) * 16 % args.channels;
  UNROLL for (u32 *&histogram : histograms) {
    histogram = counts + 256 * channel;
    channel = int(channel + 1) == args.channels ? 0 : channel + 1;
  }
  for_each_sample<1>(args.input, block_x(), block_y() * WARPS + thread_y(),
                     [&](int i, u32 word)
                         INLINED { atomic_inc_shared(histograms[i % 12][byte_of(word, i % 4)]); });
  syncthreads();
  for (int bin = thread; bin < bins; bin += THREADS) {
    if (counts[bin] != 0) atomic_add(args.counts + 4 * bin, counts[bin]);
  }
  if (!is_last(args, args.counters)) return;

  ROLLED for (int channel = 0; channel < args.channels; channel++) {
    const u64 bin = args.counts + 4 * (256 * channel + thread);
    const u32 pixels = thread < 256 ? load_volatile<u32>(bin) : 0;
    if (pixels != 0) store<u32>(bin, 0);
    Class all;
    const Class dark = sum_so_far(Class{}.with(thread, pixels), all);
    store_threshold<1>(args, channel, Split::at(thread, dark, all).best_in_block().level);
  }
}

KERNEL(DEEP_WARPS * WARP) otsu_count_16(Args args) {
  // Levels out of range go to the spare bins at the end, which saves a branch.
  SHARED u32 counts[RANGE + WARP];
  const u32 thread = thread_in_block(), lowest = block_x() * RANGE, spare = RANGE + thread_x();
  for (u32 bin = thread; bin < RANGE; bin += DEEP_WARPS * WARP) counts[bin] = 0;
  syncthreads();

  const u32 across = (args.input.row_bytes - 1) / (16 * WARP) + 1;
  const u32 tiles = across * ((args.input.rows - 1) / TILE_ROWS + 1);
  ROLLED for (u32 tile = thread_y() * args.counters + block_y(); tile < tiles;
              tile += args.counters * DEEP_WARPS) {
    for_each_sample<2>(args.input, tile % across, tile / across, [&](int i, u32 word) INLINED {
      const u32 bin = (i % 4 ? word >> 16 : word & 0xffff) - lowest;
      atomic_inc_shared(counts[bin < spare ? bin : spare]);
    });
  }
  syncthreads();

  // One atomic adds two counts, since neither can overflow.
  for (u32 bin = 2 * thread; bin < RANGE; bin += 2 * DEEP_WARPS * WARP) {
    const u64 both = (u64)counts[bin + 1] << 32 | counts[bin];
    if (both != 0) atomic_add64(args.counts + 4 * (lowest + bin), both);
  }
}

KERNEL(THREADS) otsu_choose_16(Args args) {
  // Each block sums the whole histogram, which is quicker than a launch that does it for all.
  const int thread = thread_in_block(), first = 4 * (block_x() * THREADS + thread);
  const auto with_four = [](Class set, int level, u32x4 counts) INLINED {
    UNROLL for (int i = 0; i < 4; i++) set = set.with(level + i, counts[i]);
    return set;
  };
  Class earlier = {}, later = {}, own_block;
  for (int level = 4 * thread; level < first; level += 4 * THREADS)
    earlier = with_four(earlier, level, load<u32x4>(args.counts + 4 * level));
  for (int level = first + 4 * THREADS; level < args.levels; level += 4 * THREADS)
    later = with_four(later, level, load<u32x4>(args.counts + 4 * level));
  const u32x4 counts = first < args.levels ? load<u32x4>(args.counts + 4 * first) : 0;
  sum_so_far(earlier, earlier), sum_so_far(later, later);
  const Class own = with_four({}, first, counts), so_far = sum_so_far(own, own_block);
  Class dark = earlier + Class{so_far.sum - own.sum, so_far.pixels - own.pixels};

  Split best = {};
  UNROLL for (int i = 0; i < 4; i++) {
    dark = dark.with(first + i, counts[i]);
    best = best.better(Split::at(first + i, dark, earlier + own_block + later));
  }
  best = best.best_in_block();
  const u64 splits = args.splits;
  if (thread == 0)
    store(splits + 16 * block_x(), best.score), store(splits + 16 * block_x() + 8, best.level);
  if (!is_last(args, args.choosers)) return;

  const u64 split = splits + 16 * min(thread, args.choosers - 1);
  best = Split{load_volatile<u64>(split), load_volatile<u32>(split + 8)}.best_in_block();
  store_threshold<2>(args, 0, best.level);
  for (int level = 4 * thread; level < args.levels; level += 4 * THREADS)
    store<u32x4>(args.counts + 4 * level, 0);
}
