"""cudamotion's arithmetic, as docs/motion.md states it."""

import numpy as np


def shrunk(grey, scale):
    height, width = (-(-side // scale) for side in grey.shape)
    padding = [(0, -side % scale) for side in grey.shape]
    squares = np.pad(grey, padding, "edge").reshape(height, scale, width, scale)
    return (squares.sum((1, 3), np.int64) + scale**2 // 2) // scale**2


class MotionModel:
    age = frames = drift = 0

    def step(self, grey, options, excluded):
        scale = float(options.get("scale", 1))
        scale = round(max(scale, 1 / scale))
        luma, dither = shrunk(grey, scale), self.frames * 10125 % 16384
        self.frames += 1
        if self.age == 0:
            self.mean, self.variance, self.age, self.drift = 256 * luma, 0 * luma + 1024, 1, 0
            return np.zeros(luma.shape, np.uint8)

        mean = (self.mean + self.drift).clip(0, 65280)
        difference = 256 * luma - mean
        square = (difference >> 6) ** 2
        factor = int(16 * float(options.get("threshold", 4)) ** 2 + 0.5)
        least = 16 * int(options.get("min-difference", 16)) ** 2
        limit = np.maximum(self.variance * factor >> 4, least)
        moves = square > limit
        rate = max(
            int(16384 * float(options.get("learning-rate", 0.02)) + 0.5), 16384 // (self.age + 1)
        )
        rate = np.where(moves, rate >> 3, rate)
        self.mean = mean + (difference * rate + dither >> 14)
        self.variance += (
            np.minimum(square, limit).clip(0, 65535) - self.variance
        ) * rate + dither >> 14
        self.drift = int(difference[abs(difference) <= 24 * 256].sum() / difference.size)
        self.age += 1

        watched = np.ones(luma.shape, bool)
        for x, y, width, height in np.reshape(excluded, (-1, 4)).astype(int):
            watched[
                y // scale : -(-(y + height) // scale), x // scale : -(-(x + width) // scale)
            ] = 0
        moves &= watched
        if moves.sum() > float(options.get("scene-change", 0.6)) * watched.sum():
            self.age, moves = 0, 0 * moves
        return 255 * moves.astype(np.uint8)
