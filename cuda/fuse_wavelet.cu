// The CDF 5/3 wavelet, along both axes in one launch. A level's bands are interleaved, with the
// low-pass band at the even positions.
//
// `fuse_split`  a thread makes 4x4 coefficients of one input.
// `fuse_merge`  a thread fuses 2x2 coefficients, and turns them into 2x2 samples. Those on a
//               block's edge are a halo and store nothing.
#include "fuse_bands.cuh"

DEVICE int predicted(int a, int b) { return (a + b) >> 1; }
DEVICE int update(int a, int b) { return (a + b + 2) >> 2; }

// The four coefficients in the middle of seven samples, starting at the third. No level's gain
// takes them out of 16 bits.
DEVICE void lift(const int (&it)[7], int (&made)[4]) {
  int details[3];
  UNROLL for (int i = 0; i < 3; i++) {
    details[i] = it[2 * i + 1] - predicted(it[2 * i], it[2 * i + 2]);
  }
  UNROLL for (int i = 0; i < 2; i++) {
    made[2 * i] = it[2 * i + 2] + update(details[i], details[i + 1]);
    made[2 * i + 1] = details[i + 1];
  }
}

KERNEL(THREADS) fuse_split(Args args) {
  const Patch patch(args);
  if (copies_instead(args) || patch.is_outside(args)) return;
  const int input = patch.input, x = patch.x, y = patch.y, width = args.width, height = args.height;
  const Level source = args.first[input], target = args.second[input];

  int samples[7][7];
  u64 rows[7];
  patch.find_rows(args, rows);
  if (patch.is_in_words(args)) {
    UNROLL for (int row = 0; row < 7; row++) {
      const u64 at = rows[row] + x;
      const u32 words[3] = {load<u32>(at - 4), load<u32>(at), load<u8>(at + 4)};
      UNROLL for (int i = 2; i < 9; i++) {
        samples[row][i - 2] = source.of_byte(byte_of(words[i / 4], i % 4));
      }
    }
  } else {
    u32 columns[7];
    UNROLL for (int i = 0; i < 7; i++) columns[i] = mirrored(x + i - 2, width);
    const auto read = [&](auto sample) INLINED {
      UNROLL for (int i = 0; i < 7 * 7; i++) {
        samples[i / 7][i % 7] = sample(rows[i / 7], columns[i % 7]);
      }
    };
    if (source.gain)
      read([&](u64 row, u32 x) INLINED { return source.of_byte(load<u8>(row + x)); });
    else read([&](u64 row, u32 x) INLINED { return load<short>(row + x * source.step); });
  }

  int across[7][4], down[4][4];
  UNROLL for (int row = 0; row < 7; row++) lift(samples[row], across[row]);
  UNROLL for (int i = 0; i < 4; i++) {
    int column[7];
    UNROLL for (int row = 0; row < 7; row++) column[row] = across[row][i];
    lift(column, down[i]);
  }
  UNROLL for (int row = 0; row < 4; row++) {
    const u32x2 words = {byte_perm(down[0][row], down[1][row], 0x5410),
                         byte_perm(down[2][row], down[3][row], 0x5410)};
    if (y + row < height) store(target.row(y + row) + 2 * x, words);
  }
}

// Adds an input's three details at the even position `x`, `y`. Each has the energy of the 3x3
// around it in its own band.
DEVICE void add_details(const Args &args, int input, int x, int y, Choice (&choices)[2][2]) {
  u32 pairs[6][3];
  UNROLL for (int i = 0; i < 3; i++) {
    const int column = x + 2 * (i - 1);
    UNROLL for (int j = 0; j < 6; j++) {
      const int row = y + j - 2;
      const bool is_inside = (u32)column < (u32)args.width && (u32)row < (u32)args.height;
      pairs[j][i] = is_inside ? load<u32>(args.first[input].row(row) + 2 * x + 4 * (i - 1)) : 0;
      if (i > 0) pairs[j][i] &= column + 1 < args.width ? ~0u : 0xffff;
    }
  }
  UNROLL for (int band = 1; band < 4; band++) {
    const auto near = [&](int i) INLINED {
      return signed_half_of(pairs[i / 3 * 2 + band / 2][i % 3], band % 2);
    };
    float energy = 0;
    UNROLL for (int i = 0; i < 9; i++) energy = fmaf_rn(near(i), near(i), energy);
    choices[band / 2][band % 2].add(args.rule, near(4), energy, args.weights[input]);
  }
}

// Turns the coefficients at `at` and the next place of a line into samples. `from` gives the value
// that the thread before (-1) or after (1) passes to the same call.
template <class From> DEVICE void unlift(int &even, int &odd, int at, int length, From from) {
  const int before = from(-1, odd);
  const int right = at + 1 < length ? odd : length > 1 ? before : 0;
  const int sample = even - update(at > 0 ? before : right, right), next = from(1, sample);
  even = narrowed(sample), odd = narrowed(odd + predicted(sample, at + 2 < length ? next : sample));
}

KERNEL(EXPAND_WARPS * WARP, blocks_to_fit(2)) fuse_merge(Args args) {
  SHARED int passed[2][2][EXPAND_WARPS][WARP];
  const int lane = thread_x(), warp = thread_y();
  const int x = 2 * (block_x() * (WARP - 2) + lane - 1),
            y = 2 * (block_y() * (EXPAND_WARPS - 2) + warp - 1);
  const bool is_inside = (u32)x < (u32)args.width && (u32)y < (u32)args.height;

  int quad[2][2] = {};
  if (is_inside) {
    quad[0][0] = args.coarse.at(x / 2, y / 2);
    Choice choices[2][2];
    ROLLED for (int input = 0; input < args.count; input++) add_details(args, input, x, y, choices);
    UNROLL for (int i = 1; i < 4; i++) {
      quad[i / 2][i % 2] = narrowed(choices[i / 2][i % 2].result(args.rule));
    }
  }
  UNROLL for (int i = 0; i < 2; i++) {
    unlift(quad[0][i], quad[1][i], y, args.height, [&](int step, int value) INLINED {
      auto &values = passed[i][step > 0];
      values[warp][lane] = value;
      syncthreads();
      return values[clamp(warp + step, 0, EXPAND_WARPS - 1)][lane];
    });
  }
  UNROLL for (auto &row : quad) {
    unlift(row[0], row[1], x, args.width,
           [&](int step, u32 value) INLINED -> int { return shfl(value, lane + step); });
  }

  if (!is_inside || lane == 0 || lane == WARP - 1 || warp == 0 || warp == EXPAND_WARPS - 1) return;
  args.target.set(x, y, quad[0]);
  if (y + 1 < args.height) args.target.set(x, y + 1, quad[1]);
}
