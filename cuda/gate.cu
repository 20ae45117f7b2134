// Compares each slot of a tensor with an earlier picture of its camera. docs/gate.md has the method.
//
// A block takes a slot, and a thread takes cells of CELL x CELL pixels. The limit of a cell depends
// on sums over the whole picture, so the block goes over its cells three times.
#include "block.cuh"

constexpr int WARPS = 16, THREADS = WARPS * WARP;
// These mirror `ops::gate`. Levels count in quarters.
constexpr int CELL = 4, WHITE = 1020, SMALL = 64, EDGE = 128, NOISE_BITS = 7, EXCLUDED = 0xffff;

struct Slot {
  u64 pixels;
  // Pictures with a word for each cell, which holds three levels of ten bits.
  u64 reference, previous, current;
  // 16 bits for each cell.
  u64 noise;
  // The cells that show the frame, and how many of them are not excluded.
  int x, y, across, down;
  u32 watched, unused;
};

struct Args {
  // Both are in pinned host memory. `changes` gets a `gate::Counts` for each slot.
  u64 slots, changes;
  float scale[3], offset[3];
  int width, height, channels, is_interleaved, threshold, unused;
};

DEVICE float to_float(u8 value) { return value; }
DEVICE float to_float(u16 bits) { return half2float(bits); }
DEVICE float to_float(float value) { return value; }

template <class T> DEVICE void add_four(u64 address, bool is_aligned, float (&sums)[CELL]) {
  using Four = T __attribute__((ext_vector_type(CELL)));
  Four values;
  if (is_aligned) values = load<Four>(address);
  else UNROLL for (int i = 0; i < CELL; i++) values[i] = load<T>(address + i * sizeof(T));
  UNROLL for (int i = 0; i < CELL; i++) sums[i] = fadd_rn(sums[i], to_float((T)values[i]));
}

// In either layout, a row of a cell is three runs of four values. Grey reads its one run thrice.
template <class T> DEVICE u32 read_cell(const Args &args, u64 pixels, int x, int y) {
  const int pixel_step = args.is_interleaved ? 3 : 1;
  const int run_step = args.channels == 1 ? 0 : args.is_interleaved ? CELL : args.width * args.height;
  float runs[3][CELL] = {};
  UNROLL for (int row = 0; row < CELL; row++) {
    const int first = ((CELL * y + row) * args.width + CELL * x) * pixel_step;
    UNROLL for (int run = 0; run < 3; run++)
      add_four<T>(pixels + (u64)(first + run * run_step) * sizeof(T), args.width % CELL == 0,
                  runs[run]);
  }
  u32 cell = 0;
  UNROLL for (int channel = 0; channel < 3; channel++) {
    float sum = 0;
    UNROLL for (int i = 0; i < CELL; i++) {
      const int at = 3 * i + channel;
      sum = fadd_rn(sum, args.is_interleaved ? runs[at / CELL][at % CELL] : runs[channel][i]);
    }
    const float level = fadd_rn(fmul_rn(sum, args.scale[channel]), args.offset[channel]);
    cell |= clamp(float2int_rn(level), 0, WHITE) << 10 * channel;
  }
  return cell;
}

DEVICE int level_of(u32 cell, int channel) { return cell >> 10 * channel & 1023; }

DEVICE int distance(u32 a, u32 b) {
  int most = 0;
  UNROLL for (int channel = 0; channel < 3; channel++)
    most = max(most, usad(level_of(a, channel), level_of(b, channel), 0));
  return most;
}

struct Cell {
  u32 now, before;
  // How far it is from the reference, and how far its neighbours there are from it.
  int change, contrast;
};

DEVICE Cell compare(const Slot &slot, int index) {
  const int y = index / slot.across, x = index - y * slot.across;
  const auto at = [&](int x, int y) INLINED {
    const int index = clamp(y, 0, slot.down - 1) * slot.across + clamp(x, 0, slot.across - 1);
    return load<u32>(slot.reference + 4 * index);
  };
  const u32 now = load<u32>(slot.current + 4 * index), before = at(x, y);
  const int across = max(distance(before, at(x - 1, y)), distance(before, at(x + 1, y)));
  const int down = max(distance(before, at(x, y - 1)), distance(before, at(x, y + 1)));
  return {now, before, distance(now, before), max(across, down)};
}

// Mirrors `gate::cpu::Sums`.
enum { SPREAD, DRIFT, LEVEL, LEFT_SHIFT, LEFT_EDGES, RIGHT_SHIFT, RIGHT_EDGES, SUMS };
enum { MOVED = SUMS, STRONGLY, FAR, TOTALS };

DEVICE void add_cell(const Slot &slot, int index, u32 (&sums)[TOTALS]) {
  const Cell cell = compare(slot, index);
  sums[SPREAD] += min(cell.change, SMALL);
  UNROLL for (int channel = 0; channel < 3; channel++) {
    const int before = level_of(cell.before, channel);
    sums[DRIFT] += clamp(level_of(cell.now, channel) - before, -SMALL, SMALL);
    sums[LEVEL] += before;
  }
  if (cell.contrast < EDGE) return;
  const int third = 3 * (index % slot.across) / slot.across;
  const int shift = min(cell.change, cell.contrast / 2);
  if (third == 0) sums[LEFT_SHIFT] += shift, sums[LEFT_EDGES] += cell.contrast;
  if (third == 2) sums[RIGHT_SHIFT] += shift, sums[RIGHT_EDGES] += cell.contrast;
}

// In 256ths.
DEVICE int share(u32 part, u32 whole) { return part >= whole ? 256 : ((u64)part << 8) / whole; }

template <class T> DEVICE void look(const Args &args, Slot &slot, u32 (&scratch)[TOTALS][WARPS]) {
  if (const u32 word = thread_in_block(); word < sizeof(Slot) / 8)
    ((u64 *)&slot)[word] = load<u64>(args.slots + block_x() * sizeof(Slot) + 8 * word);
  syncthreads();
  const int cells = slot.across * slot.down;
  ROLLED for (int index = thread_in_block(); index < cells; index += THREADS) {
    const int y = index / slot.across, x = index - y * slot.across;
    store(slot.current + 4 * index, read_cell<T>(args, slot.pixels, slot.x + x, slot.y + y));
  }
  // A camera's first picture is its own reference.
  syncthreads();

  u32 sums[TOTALS] = {};
  ROLLED for (int index = thread_in_block(); index < cells; index += THREADS)
    if (load<u16>(slot.noise + 2 * index) != EXCLUDED) add_cell(slot, index, sums);
  UNROLL for (int i = 0; i < SUMS; i++) sums[i] = sums_in_block(sums[i], scratch[i]).all;

  // Mirrors `gate::cpu::Tolerance`.
  const int least = max(args.threshold, 7 * sums[SPREAD] / max(slot.watched, 1));
  const int gain = share(max(sums[DRIFT], -sums[DRIFT]), sums[LEVEL] + 1);
  const int left = share(sums[LEFT_SHIFT], sums[LEFT_EDGES] + 32 * EDGE);
  const int right = share(sums[RIGHT_SHIFT], sums[RIGHT_EDGES] + 32 * EDGE);
  const int shake = share(sums[LEFT_SHIFT] + sums[RIGHT_SHIFT],
                          sums[LEFT_EDGES] + sums[RIGHT_EDGES] + 64 * EDGE);
  const int of_contrast = min(32 + 4 * shake, 192);

  ROLLED for (int index = thread_in_block(); index < cells; index += THREADS) {
    const int noise = load<u16>(slot.noise + 2 * index);
    if (noise == EXCLUDED) continue;
    const Cell cell = compare(slot, index);
    const int explained = 2 * gain * distance(cell.before, 0) + of_contrast * cell.contrast;
    const int limit = max(least, 4 * noise >> NOISE_BITS) + (explained >> 8);
    sums[MOVED] += cell.change > limit;
    sums[STRONGLY] += cell.change > 2 * limit;
    sums[FAR] += cell.change > 2 * args.threshold;
    const int step = min(distance(cell.now, load<u32>(slot.previous + 4 * index)), SMALL);
    store<u16>(slot.noise + 2 * index, noise + step - (noise >> NOISE_BITS));
  }
  UNROLL for (int i = SUMS; i < TOTALS; i++) sums[i] = sums_in_block(sums[i], scratch[i]).all;
  const u32 has_drifted = gain > 4 || min(left, right) > 8;
  if (thread_in_block() == 0)
    store(args.changes + 16 * block_x(), u32x4{sums[MOVED], sums[STRONGLY], sums[FAR], has_drifted});
}

#define GATE(name, T)                                                                              \
  KERNEL(THREADS) name(Args args) {                                                                \
    SHARED u32 scratch[TOTALS][WARPS];                                                             \
    SHARED Slot slot;                                                                              \
    look<T>(args, slot, scratch);                                                                  \
  }

GATE(gate_uint8, u8)
GATE(gate_float16, u16)
GATE(gate_float32, float)
