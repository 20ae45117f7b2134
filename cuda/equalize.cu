// Histogram equalisation, either global (a single tile) or CLAHE (tiles that are blended).
//
// `equalize_count`   a warp takes a row of a tile, and a lane 16 bytes at a time.
// `equalize_tables`  a block takes a tile, and a thread 1/256 of its levels.
// `equalize_blend`   a thread takes 4 pixels of a row.
// `equalize_map`     8-bit and global only: each block builds the table, which saves a launch.
#include "block.cuh"

constexpr int WARPS = 8, THREADS = WARPS * WARP, MAPPED_ROWS = 2;
// Each lane keeps this many loads in flight, which lets a warp cover a whole row of 1080p.
constexpr int LOADS = 4;

struct Args {
  Plane input, output;
  // Each tile's histogram, which must start at zero. `spare` is zeroed here for the next frame.
  u64 counts, spare;
  // Each tile's lookup table, with one output sample per level.
  u64 tables;
  int tiles, tile_width, tile_height;
  // CLAHE's clip limit for a histogram bin, or 0 for global equalisation.
  u32 clip;
};

template <class Sample> constexpr int LEVELS = 1 << 8 * sizeof(Sample);

// Calls `add` with each sample in this warp's row of the tile. Where a tile extends past the
// picture, the picture is mirrored.
template <class Sample, class Add> DEVICE void visit_tile(const Args &args, Add add) {
  constexpr int GROUP = 16 / sizeof(Sample);
  const int width = args.input.row_bytes / sizeof(Sample), row = block_y() * WARPS + thread_y();
  if (row >= args.tile_height) return;
  const int y = mirrored(block_x() / args.tiles * args.tile_height + row, args.input.rows);
  const int left = block_x() % args.tiles * args.tile_width, right = left + args.tile_width;
  const int end = min(right, width);
  for (int first = left / GROUP * GROUP + thread_x() * GROUP; first < end;
       first += LOADS * WARP * GROUP) {
    u32x4 words[LOADS];
    UNROLL for (int part = 0; part < LOADS; part++) {
      const int x = first + part * WARP * GROUP;
      words[part] = x < end ? load<u32x4>(args.input.at(x * sizeof(Sample), y)) : 0;
    }
    UNROLL for (int part = 0; part < LOADS; part++) {
      const int x = first + part * WARP * GROUP;
      if (x >= end) break;
      UNROLL for (int i = 0; i < GROUP; i++) {
        const int bit = i * 8 * sizeof(Sample);
        if (x + i >= left && x + i < end) add(Sample(words[part][bit / 32] >> bit % 32));
      }
    }
  }
  ROLLED for (int x = max(left, width) + thread_x(); x < right; x += WARP)
    add(load<Sample>(args.input.at(mirrored(x, width) * sizeof(Sample), y)));
}

KERNEL(THREADS) equalize_count_1(Args args) {
  SHARED u32 counts[THREADS];
  const int level = thread_in_block();
  counts[level] = 0;
  syncthreads();
  visit_tile<u8>(args, [&](int level) INLINED { atomic_inc_shared(counts[level]); });
  syncthreads();
  if (counts[level]) atomic_add(args.counts + 4 * (block_x() * THREADS + level), counts[level]);
}

KERNEL(THREADS) equalize_count_2(Args args) {
  visit_tile<u16>(args, [&](int level) INLINED {
    atomic_add(args.counts + 4 * ((u64)block_x() << 16 | level), 1);
  });
}

struct Scratch {
  u32 sums[2][WARPS];
};

// Calls `set` with each of this thread's levels and its new value.
template <class Sample, class Set>
DEVICE void make_table(const Args &args, u64 counts, Scratch &scratch, Set set) {
  constexpr u32 SHARE = LEVELS<Sample> / THREADS;
  const u32 first = thread_in_block() * SHARE, area = args.tile_width * args.tile_height;
  const auto count = [&](u32 level) INLINED { return load<u32>(counts + 4 * level); };
  const auto limited = [&](u32 pixels) INLINED {
    return args.clip && pixels > args.clip ? args.clip : pixels;
  };
  u32 own = 0, darkest = 0;
  for (u32 level = first; level < first + SHARE; level++) {
    if (!own) darkest = count(level);
    own += limited(count(level));
  }
  const Sums kept = sums_in_block(own, scratch.sums[0]);
  // Global equalisation maps the darkest level to 0. CLAHE spreads clipped counts over all levels.
  const u32 skipped = args.clip ? 0 : sums_in_block(kept.before ? 0 : darkest, scratch.sums[1]).all;
  const u32 each = (area - kept.all) / LEVELS<Sample>, rest = (area - kept.all) % LEVELS<Sample>;
  const u32 step = LEVELS<Sample> / (rest ? rest : 1);
  const float gain = float(LEVELS<Sample> - 1) / float(area - skipped);
  u32 sum = kept.before;
  for (u32 level = first; level < first + SHARE; level++) {
    sum += limited(count(level));
    const int so_far = max(sum + each * (level + 1) + min(level / step + 1, rest) - skipped, 0);
    set(level,
        skipped == area ? level : min(float2int_rn(fmul_rn(so_far, gain)), LEVELS<Sample> - 1));
  }
}

template <class Sample> DEVICE void write_table(const Args &args, Scratch &scratch) {
  const u64 first = (u64)block_x() * LEVELS<Sample>;
  make_table<Sample>(args, args.counts + 4 * first, scratch, [&](int level, int value) INLINED {
    store<Sample>(args.tables + (first + level) * sizeof(Sample), value);
    store<u32>(args.spare + 4 * (first + level), 0);
  });
}

KERNEL(THREADS) equalize_tables_1(Args args) {
  SHARED Scratch scratch;
  write_table<u8>(args, scratch);
}
KERNEL(THREADS) equalize_tables_2(Args args) {
  SHARED Scratch scratch;
  write_table<u16>(args, scratch);
}

KERNEL(THREADS) equalize_map(Args args) {
  SHARED Scratch scratch;
  SHARED u8 table[THREADS];
  const int x = (block_x() * WARP + thread_x()) * 16,
            top = (block_y() * WARPS + thread_y()) * MAPPED_ROWS;
  const int count = x < args.input.row_bytes ? args.input.rows - top : 0;
  u32x4 rows[MAPPED_ROWS];
  UNROLL for (int row = 0; row < MAPPED_ROWS; row++)
    rows[row] = row < count ? load<u32x4>(args.input.at(x, top + row)) : 0;
  make_table<u8>(args, args.counts, scratch,
                 [&](int level, int value) INLINED { table[level] = value; });
  if (block_x() + block_y() == 0) store<u32>(args.spare + 4 * thread_in_block(), 0);
  syncthreads();
  UNROLL for (int row = 0; row < MAPPED_ROWS; row++) {
    u32x4 mapped = 0;
    UNROLL for (int i = 0; i < 16; i++)
      mapped[i / 4] |= (u32)table[byte_of(rows[row][i / 4], i % 4)] << i % 4 * 8;
    if (row < count) store(args.output.at(x, top + row), mapped);
  }
}

// The two tiles around a pixel along one axis, and the weight of the second.
struct Between {
  int first, second;
  float weight;

  DEVICE Between(int at, int tile_side, int tiles) {
    const float place = fadd_rn(fmul_rn(at, 1.0f / tile_side), -0.5f);
    const int before = place < 0 ? -1 : int(place);
    first = max(before, 0), second = min(before + 1, tiles - 1), weight = fadd_rn(place, -before);
  }

  DEVICE float blend(float a, float b) const {
    return fadd_rn(fmul_rn(a, fadd_rn(1, -weight)), fmul_rn(b, weight));
  }
};

template <class Sample, class Four> DEVICE void blend(const Args &args) {
  constexpr int BITS = 8 * sizeof(Sample);
  const int x = (block_x() * WARP + thread_x()) * 4, y = block_y() * WARPS + thread_y();
  if (x * (int)sizeof(Sample) >= args.input.row_bytes || y >= args.input.rows) return;
  const Four samples = load<Four>(args.input.at(x * sizeof(Sample), y));
  const Between down(y, args.tile_height, args.tiles);
  Four mapped = 0;
  UNROLL for (int i = 0; i < 4; i++) {
    const Between across(min(x + i, args.input.row_bytes / sizeof(Sample) - 1), args.tile_width,
                         args.tiles);
    const auto value = [&](int row, int column) INLINED -> float {
      return load<Sample>(args.tables +
                          ((row * args.tiles + column) << BITS | Sample(samples >> BITS * i)) *
                              sizeof(Sample));
    };
    const auto in_row = [&](int row) INLINED {
      return across.blend(value(row, across.first), value(row, across.second));
    };
    const float level =
        args.clip ? down.blend(in_row(down.first), in_row(down.second)) : value(0, 0);
    mapped |= (Four)min(float2int_rn(level), LEVELS<Sample> - 1) << BITS * i;
  }
  store(args.output.at(x * sizeof(Sample), y), mapped);
}

KERNEL(THREADS) equalize_blend_1(Args args) { blend<u8, u32>(args); }
KERNEL(THREADS) equalize_blend_2(Args args) { blend<u16, u64>(args); }
