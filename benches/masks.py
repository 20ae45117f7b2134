"""Times cudamotion's kernel."""

import ctypes

import cupy
import numpy as np
import timing
from jobs import FULL_HD, UHD
from ours import Ours

HEADER = ["Motion: NV12, scale", "Floor", "Ours", "Ours / floor", "Floor without the model"]
CASES = [(FULL_HD, 1), (FULL_HD, 2), (FULL_HD, 4), (UHD, 1), (UHD, 4)]
# A mean and a variance, read and written.
MODEL_BYTES = 8


def row(library: ctypes.CDLL, size: tuple[int, int], scale: int) -> list[str]:
    (width, height), random = size, np.random.default_rng(1)
    background = random.integers(0, 128, (height * 3 // 2, width), np.uint8)
    frame = background + random.integers(0, 8, background.shape, np.uint8)
    frame[: height // 5] += 100
    wanted = np.zeros((height // scale, width // scale), np.uint8)
    pixels = width * height + wanted.size
    moved = pixels + MODEL_BYTES * wanted.size

    # A camera for each frame, so that the models leave the cache too.
    count = timing.frames_to_rotate(pixels + MODEL_BYTES // 2 * wanted.size)
    cameras = [
        Ours(library, f"NV12 {width} {height} motion {scale}".encode()) for _ in range(count)
    ]
    frames = [(cupy.asarray(background), cupy.asarray(wanted)) for _ in cameras]
    calls = [camera.bind(*pair) for camera, pair in zip(cameras, frames, strict=True)]
    for call, (source, _) in zip(calls, frames, strict=True):
        call()
        source.set(frame)
        call()
    for picture in background, frame:
        cameras[0].run_on_cpu(picture, wanted)
    if not wanted.any() or not np.array_equal(frames[0][1].get(), wanted):
        raise ValueError("the backends' masks differ")
    time, floors = timing.microseconds(calls), [timing.floor(it, count) for it in (moved, pixels)]
    for camera in cameras:
        camera.close()
    figures = [f"{floors[0]:.1f}", f"{time:.1f}", f"{time / floors[0]:.2f}", f"{floors[1]:.1f}"]
    return [f"{width}x{height}, 1/{scale}", *figures]
