// The per-pixel steps of a fusion, with one thread per pixel. `ops/fuse/cpu/pixels.rs` does the
// same arithmetic, and `ops/fuse/program.rs` explains the fields.
#include "luma.cuh"

constexpr int WARPS = 8, THREADS = WARPS * WARP, MAX_SENSORS = 8, UNSEEN = 128;

DEVICE int pixel_x() { return block_x() * WARP + thread_x(); }
DEVICE int pixel_y() { return block_y() * WARPS + thread_y(); }
DEVICE bool is_outside(const Plane &plane) {
  return pixel_x() >= plane.row_bytes || pixel_y() >= plane.rows;
}
// A NaN gives `low`.
DEVICE float limited(float value, float low, float high) { return fminf(fmaxf(value, low), high); }
DEVICE float between(float a, float b, float share) { return fmaf_rn(fadd_rn(b, -a), share, a); }

struct Spot {
  float x, y;
  // The distances to the left, top, right and bottom edges. At least one is negative for a point
  // outside the picture or behind the camera.
  float distances[4];
};

struct Placement {
  float matrix[9];
  int width, height;

  DEVICE Spot find() const {
    const auto row = [&](int at) INLINED {
      return fmaf_rn(matrix[at], pixel_x(), fmaf_rn(matrix[at + 1], pixel_y(), matrix[at + 2]));
    };
    const float depth = row(6), x = depth > 0 ? row(0) / depth : -1e9f,
                y = depth > 0 ? row(3) / depth : -1e9f;
    return {limited(x, 0, width - 1), limited(y, 0, height - 1),
            {x + 0.5f, y + 0.5f, (width - 0.5f) - x, (height - 0.5f) - y}};
  }
};

struct View {
  Luma luma;
  Placement placement;
  u32 unused;

  DEVICE float sample(Spot spot) const {
    const int left = spot.x, top = spot.y;
    const int right = min(left + 1, placement.width - 1),
              bottom = min(top + 1, placement.height - 1);
    const auto across = [&](int y) INLINED {
      return between(luma.at(left, y), luma.at(right, y), spot.x - left);
    };
    return between(across(top), across(bottom), spot.y - top);
  }
};

struct RegisterArgs {
  View source, background;
  Plane target;
  // The address of an automatic window that overrides `from`, or 0.
  u64 window;
  float from[2], to[2], limits[2], fades[4];
};

KERNEL(THREADS) fuse_register(RegisterArgs args) {
  if (is_outside(args.target)) return;
  const Spot spot = args.source.placement.find();
  const float low = args.window ? load<float>(args.window) : args.from[0];
  const float high = args.window ? load<float>(args.window + 4) : args.from[1];
  float level =
      fmaf_rn(args.source.sample(spot) - low, (args.to[1] - args.to[0]) / (high - low), args.to[0]);
  level = limited(level, args.limits[0], args.limits[1]);
  if (args.background.placement.width > 0) {
    float share = 1;
    UNROLL for (int edge = 0; edge < 4; edge++)
      share = limited(fmul_rn(spot.distances[edge], args.fades[edge]), 0, share);
    if (share < 1)
      level = between(args.background.sample(args.background.placement.find()), level, share);
  }
  store<u8>(args.target.at(pixel_x(), pixel_y()), float2int_rn(level));
}

struct OwnerArgs {
  Plane target;
  Placement placements[MAX_SENSORS];
  // A weight of 0 ends the list of views.
  float weights[MAX_SENSORS];
};

KERNEL(THREADS) fuse_owners(OwnerArgs args) {
  if (is_outside(args.target)) return;
  int owner = 0;
  float best = -INFINITE;
  UNROLL for (int view = 0; view < MAX_SENSORS; view++) {
    if (args.weights[view] == 0) break;
    const auto [left, top, right, bottom] = args.placements[view].find().distances;
    // Multiply both distances, since views that lie side by side would tie on the vertical one.
    const float across = fminf(left, right), down = fminf(top, bottom);
    float depth = fminf(across, down);
    if (depth > 0) depth = fmul_rn(fmul_rn(across, down), args.weights[view]);
    if (depth > best) best = depth, owner = view;
  }
  store<u8>(args.target.at(pixel_x(), pixel_y()), best > 0 ? owner : owner + UNSEEN);
}

struct ColourArgs {
  // One byte per pixel: the index of the view that owns it, or for `fuse_recolour` its new luma.
  Plane guide;
  Luma source, target;
  u32 view, has_fourth;
};

KERNEL(THREADS) fuse_mask(ColourArgs args) {
  if (is_outside(args.guide)) return;
  const bool is_own = load<u8>(args.guide.at(pixel_x(), pixel_y())) % UNSEEN == args.view;
  store<u8>(args.target.components[0].at(pixel_x(), pixel_y()), is_own ? 255 : 0);
}

KERNEL(THREADS) fuse_interleave(ColourArgs args) {
  if (is_outside(args.guide)) return;
  const int x = pixel_x(), y = pixel_y();
  const bool is_seen = load<u8>(args.guide.at(x, y)) < UNSEEN;
  UNROLL for (int i = 0; i < 3; i++)
    store<u8>(args.target.components[i].at(x, y),
              is_seen ? load<u8>(args.source.components[i].at(x, y)) : 0);
}

KERNEL(THREADS) fuse_recolour(ColourArgs args) {
  if (is_outside(args.guide)) return;
  const int x = pixel_x(), y = pixel_y();
  int levels[3];
  UNROLL for (int i = 0; i < 3; i++) levels[i] = load<u8>(args.source.components[i].at(x, y));
  const int change = load<u8>(args.guide.at(x, y)) - Luma::of_rgb(levels[0], levels[1], levels[2]);
  UNROLL for (int i = 0; i < 3; i++)
    store<u8>(args.target.components[i].at(x, y), clamp(levels[i] + change, 0, 255));
  // Green is the second byte in both RGB and BGR, so the fourth byte lies two past it.
  if (args.has_fourth)
    store(args.target.components[1].at(x, y) + 2, load<u8>(args.source.components[1].at(x, y) + 2));
}
