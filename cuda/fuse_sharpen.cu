// Enlarges an RGB picture and sharpens it with a grey one. `ops/fuse/cpu/sharpen.rs` does the same.
//
// A thread takes 4 pixels of STRIP rows, and keeps the last horizontally enlarged row of colour in
// registers. A warp's output passes through shared memory, so that stores fill cache lines.
#include "block.cuh"

constexpr int WARPS = 4, THREADS = WARPS * WARP, STRIP = 16, PIXELS = 4, ROWS_AT_ONCE = 4;
// Added to each channel, so that a black pixel takes the grey picture's level. Mirrors `ops::fuse`.
constexpr float BROVEY_FLOOR = 1.0f / 256;

// colour + direction * (gain * grey + offset - weights . colour)
struct Substitution {
  float direction[3], gain, weights[3], offset;
};

struct Args {
  Plane colour, grey, target;
  // The address of a fitted substitution that overrides `substitution`, or 0.
  u64 fitted;
  Substitution substitution;
  // A target pixel maps to `pixel * step + shift` in the colour picture; x comes first, then y.
  float step[2], shift[2];
};

using Staged = u32[2][WARPS][3 * WARP];

// The error is within 1 in 4000. A division that rounds alike on both backends takes twice as long.
DEVICE float rough_reciprocal(float value) {
  float guess = uint_as_float(0x7ef311c7 - float_as_uint(value));
  UNROLL for (int i = 0; i < 2; i++) guess = fmul_rn(guess, fmaf_rn(-value, guess, 2));
  return guess;
}

// Rounds by adding a magic constant, which avoids the slow float-to-int conversion unit.
DEVICE int nearest(float value) {
  return float_as_uint(fadd_rn(value, 0x1.8p23f)) - float_as_uint(0x1.8p23f);
}

// The first of the two samples around a position, and the weight of the second.
struct Tap {
  int first;
  float share;

  DEVICE Tap(int at, float step, float shift, int size) {
    const float place = fminf(fmaxf(fmaf_rn(at, step, shift), 0), size - 1);
    first = min(place, max(size - 2, 0)), share = place - first;
  }
};

template <bool IS_BROVEY, bool IS_SCALED> DEVICE void sharpen(const Args &args, Staged &staged) {
  const int lane = thread_x(), top = (block_y() * WARPS + thread_y()) * STRIP,
            height = args.target.rows;
  const int last_group = (args.target.row_bytes / 3 - 1) / PIXELS;
  const int x = min(block_x() * WARP + lane, last_group) * PIXELS,
            byte = block_x() * 3 * PIXELS * WARP + 16 * lane;
  if (top >= height) return;
  Substitution by = args.substitution;
  if (!IS_BROVEY && args.fitted) {
    const u32x4 a = load<u32x4>(args.fitted), b = load<u32x4>(args.fitted + 16);
    by = {{uint_as_float(a.x), uint_as_float(a.y), uint_as_float(a.z)},
          uint_as_float(a.w),
          {uint_as_float(b.x), uint_as_float(b.y), uint_as_float(b.z)},
          uint_as_float(b.w)};
  }
  struct Fetched {
    u32 grey, colour[3];
  } ahead[ROWS_AT_ONCE];
  const auto fetch = [&](int y) INLINED {
    Fetched it = {load<u32>(args.grey.at(x, min(y, height - 1))), {}};
    UNROLL for (int i = 0; i < 3; i++) {
      if (!IS_SCALED && 3 * x + 4 * i < args.colour.row_bytes)
        it.colour[i] = load<u32>(args.colour.at(3 * x + 4 * i, min(y, height - 1)));
    }
    return it;
  };
  UNROLL for (int row = 0; row < ROWS_AT_ONCE; row++) ahead[row] = fetch(top + row);

  const int colour_width = args.colour.row_bytes / 3, next = colour_width > 1 ? 3 : 0;
  const auto column = [&](int i) INLINED {
    return Tap(x + i, args.step[0], args.shift[0], colour_width);
  };
  const Tap columns[PIXELS] = {column(0), column(1), column(2), column(3)};
  float lower[3 * PIXELS] = {}, rise[3 * PIXELS] = {};
  int lower_y = -2;
  const auto advance_to = [&](int y) INLINED {
    const u64 start = args.colour.at(0, min(y, args.colour.rows - 1));
    UNROLL for (int i = 0; i < 3 * PIXELS; i++) {
      const u64 at = start + (u32)(3 * columns[i / 3].first) + i % 3;
      const float left = load<u8>(at), right = load<u8>(at + next);
      const float level =
          fmaf_rn(right - left, columns[i / 3].share, IS_BROVEY ? left + BROVEY_FLOOR : left);
      rise[i] = level - lower[i], lower[i] = level;
    }
    lower_y = y;
  };

  const auto make_row = [&](int y, Fetched fetched, u32 *words) INLINED {
    const Tap tap(y, args.step[1], args.shift[1], args.colour.rows);
    if (IS_SCALED) ROLLED while (lower_y <= tap.first) advance_to(max(lower_y + 1, tap.first));
    int levels[3 * PIXELS];
    UNROLL for (int pixel = 0; pixel < PIXELS; pixel++) {
      float colour[3];
      UNROLL for (int c = 0; c < 3; c++) {
        const int i = 3 * pixel + c;
        if (IS_SCALED) colour[c] = fmaf_rn(rise[i], tap.share - 1, lower[i]);
        else colour[c] = byte_of(fetched.colour[i / 4], i % 4);
      }
      if (IS_BROVEY && !IS_SCALED) UNROLL for (float &level : colour) level += BROVEY_FLOOR;
      const float grey = byte_of(fetched.grey, pixel);
      float amount;
      if (IS_BROVEY) {
        amount =
            fmul_rn(grey, rough_reciprocal(fmul_rn(colour[0] + colour[1] + colour[2], 1.0f / 3)));
      } else {
        amount = fmaf_rn(by.gain, grey, by.offset);
        UNROLL for (int c = 0; c < 3; c++) amount = fmaf_rn(-by.weights[c], colour[c], amount);
      }
      UNROLL for (int c = 0; c < 3; c++)
        levels[3 * pixel + c] = nearest(IS_BROVEY ? fmul_rn(colour[c], amount)
                                                  : fmaf_rn(by.direction[c], amount, colour[c]));
    }
    UNROLL for (int i = 0; i < 3; i++)
      words[3 * lane + i] =
          pack_clamped(levels[4 * i], levels[4 * i + 1], levels[4 * i + 2], levels[4 * i + 3]);
    syncwarp();
    if (lane < 3 * WARP / 4 && byte < args.target.row_bytes && y < height)
      store(args.target.at(byte, y), ((const u32x4 *)words)[lane]);
  };
  ROLLED for (int y = top; y < top + STRIP; y += ROWS_AT_ONCE) {
    UNROLL for (int row = 0; row < ROWS_AT_ONCE; row++) {
      const Fetched fetched = ahead[row];
      if (y + ROWS_AT_ONCE < top + STRIP) ahead[row] = fetch(y + row + ROWS_AT_ONCE);
      make_row(y + row, fetched, staged[row % 2][thread_y()]);
    }
  }
}

#define SHARPEN(name, ...)                                                                         \
  KERNEL(THREADS, blocks_to_fit(6)) name(Args args) {                                              \
    SHARED Staged staged;                                                                          \
    sharpen<__VA_ARGS__>(args, staged);                                                            \
  }
SHARPEN(fuse_brovey, true, false)
SHARPEN(fuse_brovey_scaled, true, true)
SHARPEN(fuse_substitute, false, false)
SHARPEN(fuse_substitute_scaled, false, true)
