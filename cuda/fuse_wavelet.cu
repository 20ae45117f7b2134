// The CDF 5/3 wavelet, along both axes in one launch. A level's bands are interleaved, with the
// low-pass band at the even positions.
//
// `fuse_split`  a thread makes 4x4 coefficients of one input.
// `fuse_merge`  a thread fuses 2x2 coefficients, and turns them into 2x2 samples. The two
//               outer rings of a block are a halo and store nothing.
#include "fuse_bands.cuh"

constexpr int HALO = 2;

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

using Details = float __attribute__((ext_vector_type(4)));

// An input's details at the even position `x`, `y`, by band. They are 0 outside the picture.
DEVICE Details details_at(const Args &args, int input, int x, int y) {
  Details details = 0;
  UNROLL for (int row = 0; row < 2; row++) {
    const bool is_inside = (u32)x < (u32)args.width && u32(y + row) < (u32)args.height;
    const u32 pair = is_inside ? load<u32>(args.first[input].row(y + row) + 2 * x) : 0;
    if (row) details[2] = signed_half_of(pair, 0);
    details[2 * row + 1] = x + 1 < args.width ? signed_half_of(pair, 1) : 0;
  }
  return details;
}

// Chooses among the inputs' details, by the energy of the 3x3 around each in its own band. The
// whole block calls this, and the threads on its edge get no true result.
DEVICE void choose_details(const Args &args, int x, int y, Choice (&choices)[4]) {
  SHARED Details shared[2][EXPAND_WARPS + 2][WARP + 2];
  Details next = details_at(args, 0, x, y);
  ROLLED for (int input = 0; input < args.count; input++) {
    const Details own = shared[input % 2][thread_y() + 1][thread_x() + 1] = next;
    if (input + 1 < args.count) next = details_at(args, input + 1, x, y);
    syncthreads();
    float energies[4] = {};
    UNROLL for (int i = 0; i < 9; i++) {
      const Details near = shared[input % 2][thread_y() + i / 3][thread_x() + i % 3];
      UNROLL for (int band = 1; band < 4; band++) {
        energies[band] = fmaf_rn(near[band], near[band], energies[band]);
      }
    }
    UNROLL for (int band = 1; band < 4; band++) {
      choices[band].add(args.rule, own[band], energies[band], args.weights[input]);
    }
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
  constexpr int ACROSS = WARP - 2 * HALO, DOWN = EXPAND_WARPS - 2 * HALO;
  const int x = 2 * (block_x() * ACROSS + lane - HALO), y = 2 * (block_y() * DOWN + warp - HALO);
  const bool is_inside = (u32)x < (u32)args.width && (u32)y < (u32)args.height;

  int quad[2][2] = {{is_inside ? args.coarse.at(x / 2, y / 2) : 0}};
  Choice choices[4];
  choose_details(args, x, y, choices);
  UNROLL for (int i = 1; i < 4; i++) quad[i / 2][i % 2] = narrowed(choices[i].result(args.rule));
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

  if (!is_inside || u32(lane - HALO) >= ACROSS || u32(warp - HALO) >= DOWN) return;
  args.target.set(x, y, quad[0]);
  if (y + 1 < args.height) args.target.set(x, y + 1, quad[1]);
}
