// Sets a batch of turned boxes upright, by bilinear interpolation. Threads lie as `letterbox.cuh`
// says, and `Warp` in `ops/letterbox/turned.rs` does the same arithmetic.
#include "letterbox.cuh"

struct Turned {
  const Args &args;

  template <Reading READING> DEVICE void read(int y, Levels &levels) const {
    UNROLL for (int p = 0; p < PIXELS; p++) {
      const int x = args.canvas.column(p);
      int index[2][2], weight[2][2];
      UNROLL for (int axis = 0; axis < 2; axis++) {
        const int *warp = args.warp + 3 * axis;
        const int position = (int)((u32)warp[0] * x + (u32)warp[1] * y + warp[2]) >> 8;
        weight[axis][1] = position & 255, weight[axis][0] = 256 - weight[axis][1];
        UNROLL for (int i = 0; i < 2; i++) {
          index[axis][i] = clamp((position >> 8) + i, 0, args.last[axis]);
        }
      }
      int sums[3] = {1 << 15, 1 << 15, 1 << 15};
      UNROLL for (int corner = 0; corner < 4; corner++) {
        const int across = corner % 2, down = corner / 2;
        int pixel[3];
        args.source.convert_and_clamp<READING>(
            args.source.fetch<READING>(index[0][across], index[1][down]), pixel);
        UNROLL for (int i = 0; i < 3; i++) sums[i] += weight[0][across] * weight[1][down] * pixel[i];
      }
      UNROLL for (int i = 0; i < 3; i++) levels[p][i] = sums[i] >> 16;
    }
  }

  DEVICE void resize(int y, Levels &levels) const { in_any_reading(args, *this, y, levels); }
};

KERNEL(WARP * WARPS) letterbox_batch_turned(BatchArgs batch) {
  SHARED Args args;
  const int top = fetch_slot(batch, args);
  letterbox(args.canvas, Turned{args}, top, batch.rounds);
}
