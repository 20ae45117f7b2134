// Gaussian filters, with a mirrored border.
//
// `gaussian_N`     8-bit grey and radius N, in registers: a thread takes 4 pixels of STRIP rows.
// `gaussian_span`  any radius and channels. A block takes a span of BAND rows, and a thread four
//                  samples of each: down into shared memory, and then across. The threads at each
//                  end of the span are a halo.
#include "block.cuh"

constexpr int WARPS = 8, THREADS = WARPS * WARP, STRIP = 8;
constexpr int SPAN_WARPS = 4, SPAN_THREADS = SPAN_WARPS * WARP, BAND = 4;
// Mirrors `ops::smooth`.
constexpr int MAX_RADIUS = 31;

struct Args {
  Plane input, output;
  // One byte per pixel from 8 left of the centre to 7 right of it.
  u32 weights[4];
  int width;
  int unused;
};

template <int RADIUS> DEVICE void gaussian_in_registers(const Args &args) {
  const int x = (block_x() * WARP + thread_x()) * 4, top = (block_y() * WARPS + thread_y()) * STRIP;
  const int width = args.width, height = args.input.rows;
  if (x >= width || top >= height) return;
  const bool is_first = x == 0, is_last = x + 4 >= width, is_at_edge = is_first || x + 8 > width;

  u32 words[STRIP + 2 * RADIUS][3];
  UNROLL for (int row = 0; row < STRIP + 2 * RADIUS; row++) {
    const int y = top + row - RADIUS;
    const u64 at = args.input.at(x, max(y < height ? max(y, -y) : 2 * height - 2 - y, 0));
    words[row][0] = is_first ? 0 : load<u32>(at - 4);
    words[row][1] = load<u32>(at);
    words[row][2] = is_last ? 0 : load<u32>(at + 4);
  }
  if (is_at_edge) {
    u32 for_own = 0, for_next = 0;
    UNROLL for (int i = 0; i < 4; i++) {
      const auto source = [&](int at) INLINED { return min(at, 2 * width - 2 - at) - x; };
      for_own |= clamp(source(x + i) + 4, 0, 7) << 4 * i;
      for_next |= clamp(source(x + 4 + i) + (is_last ? 4 : 0), 0, 7) << 4 * i;
    }
    UNROLL for (auto &[before, own, next] : words) {
      if (is_first) before = byte_perm(own, next, 0x1234);
      next = byte_perm(is_last ? before : own, is_last ? own : next, for_next);
      own = byte_perm(before, own, for_own);
    }
  }

  u32 across[STRIP + 2 * RADIUS][4] = {};
  UNROLL for (int i = 0; i < 4; i++) {
    UNROLL for (int word = 0; word < 3; word++) {
      const int first = 4 * word - 4 - i;
      if (first > RADIUS || first + 3 < -RADIUS) continue;
      const u32 weights = straddle(args.weights[(first + 8) / 4],
                                   args.weights[((first + 8) / 4 + 1) % 4], (first + 8) % 4);
      UNROLL for (int row = 0; row < STRIP + 2 * RADIUS; row++)
        across[row][i] = dp4a(words[row][word], weights, across[row][i]);
    }
  }
  UNROLL for (int row = 0; row < STRIP; row++) {
    u32 sums[4];
    UNROLL for (int i = 0; i < 4; i++) {
      sums[i] = 32768;
      UNROLL for (int tap = -RADIUS; tap <= RADIUS; tap++)
        sums[i] += across[row + RADIUS + tap][i] *
                   (args.weights[(tap + 8) / 4] >> (tap + 8) % 4 * 8 & 255);
    }
    const u32 levels =
        byte_perm(byte_perm(sums[0], sums[1], 0x62), byte_perm(sums[2], sums[3], 0x62), 0x5410);
    if (top + row < height) store(args.output.at(x, top + row), levels);
  }
}

KERNEL(THREADS) gaussian_1(Args args) { gaussian_in_registers<1>(args); }
KERNEL(THREADS) gaussian_2(Args args) { gaussian_in_registers<2>(args); }
KERNEL(THREADS) gaussian_3(Args args) { gaussian_in_registers<3>(args); }
KERNEL(THREADS) gaussian_4(Args args) { gaussian_in_registers<4>(args); }

struct SpanArgs {
  Plane input, output;
  int radius, width;
  // From one end of the window to the other, with zeros after it.
  u32 taps[2 * MAX_RADIUS + 2];
  // For each four rows that a band reads, and each of its own rows: the four taps, as bytes.
  u32 quads[(2 * MAX_RADIUS + BAND + 7) / 8 * 2][BAND];
};

// Both kinds of sample sum down into a `Column`, which has one sample of each row of the band.
// `sum_down` calls `row_at` for each row in turn.
struct Bytes {
  // The taps add up to 256, so each sum fits 16 bits.
  using Column = u32x2;
  using Sum = u32;
  static constexpr int BYTES = 1;

  // A transposition puts four rows of a column into a word, so one instruction takes four taps.
  template <class Address>
  static DEVICE void sum_down(const SpanArgs &args, Address row_at, Column (&columns)[4]) {
    u32 sums[4][BAND] = {};
    ROLLED for (int first = 0; first < 2 * args.radius + BAND; first += 8) {
      u32 words[8];
      UNROLL for (int i = 0; i < 8; i++) words[i] = load<u32>(row_at(first + i));
      UNROLL for (int quad = 0; quad < 2; quad++) {
        const u32 *rows = words + 4 * quad;
        UNROLL for (int i = 0; i < 4; i++) {
          const u32 half = i < 2 ? 0x5140 : 0x7362;
          const u32 column = byte_perm(byte_perm(rows[0], rows[1], half),
                                       byte_perm(rows[2], rows[3], half), i % 2 ? 0x7632 : 0x5410);
          UNROLL for (int row = 0; row < BAND; row++) {
            sums[i][row] = dp4a(column, args.quads[first / 4 + quad][row], sums[i][row]);
          }
        }
      }
    }
    UNROLL for (int i = 0; i < 4; i++) {
      columns[i] = {sums[i][0] | sums[i][1] << 16, sums[i][2] | sums[i][3] << 16};
    }
  }

  static DEVICE Sum weigh(Column column, int row, u32 tap, Sum sum) {
    return dp2a<0>(column[row / 2], tap << 8 * (row % 2), sum);
  }

  static DEVICE u32 levels_of(const Sum (&sums)[4]) {
    return byte_perm(byte_perm(sums[0], sums[1], 0x62), byte_perm(sums[2], sums[3], 0x62), 0x5410);
  }
};

struct Words {
  using Column = u32x4;
  using Sum = u64;
  static constexpr int BYTES = 2;

  template <class Address>
  static DEVICE void sum_down(const SpanArgs &args, Address row_at, Column (&columns)[4]) {
    // The tap of each of the band's rows for the row that is read.
    Column taps = 0;
    UNROLL for (Column &column : columns) column = 0;
    for (int row = 0; row < 2 * args.radius + BAND; row++) {
      const u32x2 pairs = load<u32x2>(row_at(row));
      taps = {args.taps[min(row, 2 * MAX_RADIUS + 1)], taps.x, taps.y, taps.z};
      UNROLL for (int i = 0; i < 4; i++) {
        columns[i] += taps * (pairs[i / 2] >> 16 * (i % 2) & 0xffff);
      }
    }
  }

  static DEVICE Sum weigh(Column column, int row, u32 tap, Sum sum) {
    return mad_wide(sum, column[row], tap);
  }

  static DEVICE u32x2 levels_of(const Sum (&sums)[4]) {
    return {byte_perm(sums[0] >> 32, sums[1] >> 32, 0x5410),
            byte_perm(sums[2] >> 32, sums[3] >> 32, 0x5410)};
  }
};

// The sums down of a block's samples. Every fourth shares a row, so that lanes read side by side.
template <class Column> struct Span {
  static constexpr u32 SAMPLES = 4 * SPAN_THREADS;
  Column columns[4][SPAN_THREADS];

  DEVICE Column &operator[](u32 place) { return columns[place % 4][place / 4]; }
};

// Fills in what lies past each end of the picture's rows. `first` is the span's first sample.
template <int CHANNELS, class Column>
DEVICE void mirror_ends(const SpanArgs &args, int first, Span<Column> &span) {
  const u32 pixel = (u32)thread_in_block() / CHANNELS, channel = (u32)thread_in_block() % CHANNELS;
  UNROLL for (int end = 0; end < 2; end++) {
    const int x = pixel + (end ? args.width : -args.radius);
    const u32 to = x * CHANNELS + channel - first;
    if ((int)pixel >= args.radius || to >= span.SAMPLES) continue;
    const u32 from = mirrored(x, args.width) * CHANNELS + channel - first;
    if (from < span.SAMPLES) span[to] = span[from];
  }
}

template <class S, int CHANNELS> DEVICE void gaussian_in_span(const SpanArgs &args) {
  using Column = typename S::Column;
  SHARED Span<Column> span;
  const int samples = args.width * CHANNELS, reach = args.radius * CHANNELS, halo = (reach + 3) / 4;
  const int left = 4 * block_x() * (SPAN_THREADS - 2 * halo), top = block_y() * BAND;
  const int thread = thread_in_block() - halo, own = left + 4 * thread, first = left - reach;
  const int height = args.input.rows;

  if ((u32)own < (u32)samples) {
    Column columns[4];
    const u64 address = args.input.address + own * S::BYTES;
    const int highest = top - args.radius, pitch = args.input.pitch;
    // `sum_down` may read up to seven rows more than it weighs.
    if (highest >= 0 && top + args.radius + BAND + 7 <= height) {
      u64 next = stepped(address, highest - 1, pitch);
      S::sum_down(args, [&](int) INLINED { return next += args.input.pitch; }, columns);
    } else {
      const auto row_at = [&](int row) INLINED {
        return stepped(address, mirrored(highest + row, height), pitch);
      };
      S::sum_down(args, row_at, columns);
    }
    UNROLL for (int i = 0; i < 4; i++) {
      if (own + i >= first) span[own + i - first] = columns[i];
    }
  }
  syncthreads();
  if (first < 0 || first + (int)span.SAMPLES > samples) {
    mirror_ends<CHANNELS>(args, first, span);
    syncthreads();
  }
  if ((u32)thread >= u32(SPAN_THREADS - 2 * halo) || own >= samples) return;

  typename S::Sum sums[BAND][4];
  UNROLL for (int i = 0; i < BAND * 4; i++) sums[i / 4][i % 4] = 1ull << (16 * S::BYTES - 1);
  // Four taps further on, the window has moved by whole threads, so the offsets are constants.
  const auto add_tap = [&](int round, int tap) INLINED {
    UNROLL for (int i = 0; i < 4; i++) {
      const int offset = tap * CHANNELS + i;
      const Column column = span.columns[offset % 4][thread + round * CHANNELS + offset / 4];
      UNROLL for (int row = 0; row < BAND; row++) {
        sums[row][i] = S::weigh(column, row, args.taps[4 * round + tap], sums[row][i]);
      }
    }
  };
  const int rounds = args.radius / 2;
  ROLLED for (int round = 0; round < rounds; round++) {
    UNROLL for (int tap = 0; tap < 4; tap++) add_tap(round, tap);
  }
  add_tap(rounds, 0);
  if (args.radius % 2) add_tap(rounds, 1), add_tap(rounds, 2);

  u64 address = args.output.at(own * S::BYTES, top);
  UNROLL for (int row = 0; row < BAND; row++, address += args.output.pitch) {
    if (top + row >= height) continue;
    auto levels = S::levels_of(sums[row]);
    if constexpr (CHANNELS == 4) {
      levels = byte_perm(levels, load<u32>(args.input.at(own, top + row)), 0x7210);
    }
    store(address, levels);
  }
}

// The number in a kernel's name is its bytes per pixel.
KERNEL(SPAN_THREADS) gaussian_span_1(SpanArgs args) { gaussian_in_span<Bytes, 1>(args); }
KERNEL(SPAN_THREADS) gaussian_span_2(SpanArgs args) { gaussian_in_span<Words, 1>(args); }
KERNEL(SPAN_THREADS) gaussian_span_3(SpanArgs args) { gaussian_in_span<Bytes, 3>(args); }
KERNEL(SPAN_THREADS) gaussian_span_4(SpanArgs args) { gaussian_in_span<Bytes, 4>(args); }
