// Otsu's threshold for each channel: one launch counts the levels, and a second chooses.
#include "morph.cuh"

constexpr int COUNT_WARPS = 16;
constexpr int COUNT_ROWS = 4;
constexpr int CHOOSERS = 256;

struct Args {
  Plane input;
  // The address of a histogram for each channel, with a word for each level. It must be zero before
  // the first launch, and the second launch zeroes it again.
  u64 counts;
  // The address at which the thresholds are written, in the layout that `morph_bits.cu` reads.
  u64 levels;
  int channels;
  int sample_bytes;
};

// Loads a lane's 16 bytes of COUNT_ROWS rows. Gives how many of those bytes and rows lie in the
// picture.
DEVICE u32x2 load_rows(const Plane &input, u32x4 (&rows)[COUNT_ROWS]) {
  const int x = (block_x() * WARP + thread_x()) * 16;
  const int y = (block_y() * COUNT_WARPS + thread_y()) * COUNT_ROWS;
  const int bytes = clamp(input.row_bytes - x, 0, 16);
  const int count = bytes == 0 ? 0 : clamp(input.rows - y, 0, COUNT_ROWS);
  UNROLL for (int i = 0; i < COUNT_ROWS; i++) rows[i] =
      i < count ? load<u32x4>(input.at(x, y + i)) : 0;
  return {u32(bytes), u32(count)};
}

KERNEL(WARP * COUNT_WARPS) otsu_count_8(Args args) {
  SHARED u32 counts[4 * 256];
  const int thread = thread_y() * WARP + thread_x(), bins = args.channels * 256;
  u32x4 rows[COUNT_ROWS];
  const u32x2 size = load_rows(args.input, rows);
  for (int bin = thread; bin < bins; bin += WARP * COUNT_WARPS) counts[bin] = 0;
  syncthreads();

  int channel = (u32)(block_x() * WARP + thread_x()) * 16 % args.channels;
  UNROLL for (u32 byte = 0; byte < 16; byte++) {
    UNROLL for (u32 i = 0; i < COUNT_ROWS; i++) {
      const int level = byte_of(rows[i][byte / 4], byte % 4);
      if (byte < size.x && i < size.y) atomic_inc_shared(counts[channel * 256 + level]);
    }
    channel = channel + 1 == args.channels ? 0 : channel + 1;
  }
  syncthreads();

  for (int bin = thread; bin < bins; bin += WARP * COUNT_WARPS) {
    if (counts[bin] != 0) atomic_add(args.counts + 4 * bin, counts[bin]);
  }
}

// A 16-bit histogram does not fit in shared memory, so this counts in global memory. A run of equal
// neighbours is added in one go, since atomics on one address wait for each other.
KERNEL(WARP * COUNT_WARPS) otsu_count_16(Args args) {
  u32x4 rows[COUNT_ROWS];
  const u32x2 size = load_rows(args.input, rows);
  u32 last = 0, run = 0;
  UNROLL for (u32 i = 0; i < COUNT_ROWS * 8; i++) {
    const u32 level = rows[i / 8][i % 8 / 2] >> 16 * (i % 2) & 0xffff;
    if (i / 8 >= size.y || 2 * (i % 8) >= size.x) continue;
    if (level != last && run != 0) atomic_add(args.counts + 4 * last, run);
    run = level == last ? run + 1 : 1, last = level;
  }
  if (run != 0) atomic_add(args.counts + 4 * last, run);
}

// A set of pixels, described by their number and the sum of their levels.
struct Class {
  u64 pixels, sum;

  DEVICE Class operator+(Class other) const { return {pixels + other.pixels, sum + other.sum}; }
};

// Mirrors `separation` in `ops/morph/cpu/threshold.rs`.
DEVICE double separation(Class dark, Class all) {
  using u128 = unsigned __int128;
  const u64 pairs = dark.pixels * (all.pixels - dark.pixels);
  const u128 gap = (u128)all.sum * dark.pixels - (u128)dark.sum * all.pixels;
  const double wide = double(u64(gap >> 64)) * 0x1p64 + double(u64(gap));
  return pairs == 0 ? 0 : wide * wide / double(pairs);
}

// A block handles one channel, and each of its threads scores a 256th of the levels.
KERNEL(CHOOSERS) otsu_choose(Args args) {
  SHARED Class classes[2][CHOOSERS];
  SHARED double scores[CHOOSERS];
  SHARED int winners[CHOOSERS];
  const int thread = thread_y() * WARP + thread_x(), share = args.sample_bytes == 1 ? 1 : 256;
  const u64 counts = args.counts + 4 * block_x() * CHOOSERS * share;
  const int first = thread * share, end = first + share;

  Class own = {};
  for (int level = first; level < end; level++) {
    const u64 pixels = load<u32>(counts + 4 * level);
    own = own + Class{pixels, pixels * level};
  }
  Class so_far = own;
  classes[0][thread] = own;
  UNROLL for (int step = 0; step < 8; step++) {
    syncthreads();
    if (thread >= 1 << step) so_far = so_far + classes[step % 2][thread - (1 << step)];
    classes[1 - step % 2][thread] = so_far;
  }
  syncthreads();

  const Class all = classes[0][CHOOSERS - 1];
  Class dark = {so_far.pixels - own.pixels, so_far.sum - own.sum};
  double best = 0;
  int winner = 0;
  ROLLED for (int level = first; level < end; level++) {
    const u64 pixels = share == 1 ? own.pixels : load<u32>(counts + 4 * level);
    if (pixels == 0) continue;
    store<u32>(counts + 4 * level, 0);
    dark = dark + Class{pixels, pixels * level};
    const double score = separation(dark, all);
    if (score > best) best = score, winner = level;
  }

  // Finds the best score. Each step compares neighbouring ranges of levels, so the lower level wins
  // a tie.
  UNROLL for (int distance = 1; distance < CHOOSERS; distance *= 2) {
    if (thread % (2 * distance) == distance) scores[thread] = best, winners[thread] = winner;
    syncthreads();
    if (thread % (2 * distance) == 0 && scores[thread + distance] > best) {
      best = scores[thread + distance], winner = winners[thread + distance];
    }
  }
  if (thread == 0) winners[0] = winner;
  syncthreads();
  if (thread < 48 && thread / args.sample_bytes % args.channels == block_x()) {
    store<u8>(args.levels + thread, winners[0] >> 8 * (thread % args.sample_bytes));
  }
}
