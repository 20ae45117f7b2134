// Converts chunks of a source to planar RGB in shared memory, for `letterbox_filter.cu`. The whole
// block calls `fetch` with a chunk, and later `convert`. A chunk's `left` comes from `aligned`.
#pragma once
#include "letterbox.cuh"

// The pixels of a row that are converted at once. That is a whole span's, up to a scale of 7.
constexpr int CHUNK = 960;

// A line for each channel of each row.
using Converted = u8[WARPS * 3][CHUNK];

// The part of the source that is converted at once: at most CHUNK pixels of the first WARPS rows.
struct Chunk {
  int left, top, right, bottom;
};

// Converts NV12 and its kin. A thread takes up to RUNS runs of eight pixels from one row. It loads
// them a chunk ahead, since a lone picture has too few warps to hide the wait.
struct SemiPlanarConverter {
  static constexpr int RUN = 8, STRIDE = WARP * RUN, RUNS = (CHUNK - 1) / STRIDE + 1;
  const Source &source;
  u32x2 lumas[RUNS] = {}, chromas[RUNS] = {};

  // A warp takes four rows. The warps that get a run more than the others share no scheduler.
  static DEVICE int row() { return thread_y() / 4 * 4 + thread_x() / 8; }
  static DEVICE int column() {
    return ((thread_y() + thread_y() / 4) % 4 * 8 + thread_x() % 8) * RUN;
  }
  static DEVICE int room(Chunk chunk) {
    return chunk.top + row() < chunk.bottom ? chunk.right - chunk.left - column() : 0;
  }

  // The source may start within a row, which then has the pixels before it.
  DEVICE int aligned(int x) const { return x - (source.components[0].address + x) % RUN; }

  DEVICE void fetch(Chunk chunk) {
    const int x = chunk.left + column(), y = chunk.top + row();
    const u64 luma = stepped(source.components[0].row(y), x, 1);
    const u64 chroma = stepped(source.components[1].row(y >> source.chroma_shift[1]), x, 1);
    UNROLL for (int i = 0; i < RUNS; i++) {
      if (i * STRIDE >= room(chunk)) continue;
      lumas[i] = load<u32x2>(luma + i * STRIDE), chromas[i] = load<u32x2>(chroma + i * STRIDE);
    }
  }

  DEVICE void convert(Chunk chunk, Converted &converted) const {
    UNROLL for (int i = 0; i < RUNS; i++) {
      if (i * STRIDE >= room(chunk)) return;
      int it[RUN][3];
      UNROLL for (int p = 0; p < RUN; p++) {
        const u32 pair = chromas[i][p / 4] >> p % 4 / 2 * 16;
        source.conversion.levels_of_pair(byte_of(lumas[i][p / 4], p % 4), pair, it[p]);
      }
      UNROLL for (int c = 0; c < 3; c++) {
        *(u32x2 *)&converted[row() * 3 + c][column() + i * STRIDE] = {
            pack_clamped(it[0][c], it[1][c], it[2][c], it[3][c]),
            pack_clamped(it[4][c], it[5][c], it[6][c], it[7][c])};
      }
    }
  }
};

// Converts any format. A warp takes a row, and a lane has PAIRS pairs of pixels in flight.
struct Converter {
  static constexpr int PAIRS = 3, STRIDE = 2 * WARP;
  static_assert(CHUNK % (PAIRS * STRIDE) == 0);
  const Args &args;

  DEVICE int aligned(int x) const { return x; }

  DEVICE void fetch(Chunk chunk) const {
    const int x = chunk.left + (chunk.right - 1 - chunk.left) * thread_x() / (WARP - 1);
    if (chunk.top + thread_y() < chunk.bottom) args.source.prefetch_at(x, chunk.top + thread_y());
  }

  DEVICE void convert(Chunk chunk, Converted &converted) const {
    if (chunk.top + thread_y() < chunk.bottom) in_any_reading(args, *this, chunk, converted);
  }

  template <Reading READING> DEVICE void read(Chunk chunk, Converted &converted) const {
    // That reading has a converter of its own, so no code is made for it here.
    if (READING == Reading::SemiPlanar) return;
    ROLLED for (int at = 2 * thread_x(); chunk.left + at < chunk.right; at += PAIRS * STRIDE) {
      Fetched pixels[2 * PAIRS];
      UNROLL for (int i = 0; i < 2 * PAIRS; i++) {
        const int x = min(chunk.left + at + i / 2 * STRIDE + i % 2, chunk.right - 1);
        pixels[i] = args.source.fetch<READING>(x, chunk.top + thread_y());
      }
      UNROLL for (int i = 0; i < PAIRS; i++) {
        int it[2][3];
        UNROLL for (int p = 0; p < 2; p++) args.source.convert<READING>(pixels[2 * i + p], it[p]);
        UNROLL for (int c = 0; c < 3; c++) {
          u8 *const line = converted[thread_y() * 3 + c];
          *(u16 *)&line[at + i * STRIDE] = pack_clamped(it[0][c], it[1][c]);
        }
      }
    }
  }
};
