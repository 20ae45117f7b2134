"""Times connected components with their statistics, beside CV-CUDA's `label`."""

import ctypes
import timeit
from collections.abc import Callable
from functools import partial

import cupy
import cv2
import cvcuda
import numpy as np
import peer_cvcuda
import timing
from jobs import FULL_HD, INSPECTION, Array, Job
from ours import Ours
from timing import Call, DeviceArray

HEADER = ["Blobs: mask, connectivity", "Count", "Ours", "CV-CUDA", "Lead", "CPU backend / OpenCV"]
MAX_BLOBS = 4096
CHAIN = Job("GRAY8", (2048, 1536), "morph", INSPECTION)
ROWS, COLUMNS = np.indices(FULL_HD[::-1])


def blobs() -> Array:
    noise = np.random.default_rng(1).standard_normal(ROWS.shape, np.float32)
    smooth = cv2.GaussianBlur(noise, (0, 0), 12)
    return np.asarray(smooth > np.quantile(smooth, 0.8))


def spiral() -> Array:
    ring = np.minimum.reduce([ROWS, COLUMNS, ROWS[::-1], COLUMNS[:, ::-1]])
    return np.asarray((ring % 2 == 0) ^ ((ROWS == COLUMNS + 1) & (ring == COLUMNS)))


MASKS: dict[str, Callable[[], Array]] = {
    "1080p blobs": blobs,
    "1080p white": lambda: ROWS >= 0,
    "1080p spiral": spiral,
    "1080p checkerboard": lambda: (ROWS + COLUMNS) % 2 == 0,
    "1080p 50% noise": lambda: np.random.default_rng(1).random(ROWS.shape) < 0.5,
}
CASES = [(name, it) for it in (4, 8) for name in MASKS] + [(f"{CHAIN.title} and blobs", 8)]


def by_cvcuda(masks: list[DeviceArray], connectivity: int, blob_count: int) -> float:
    """It also writes the labels, which cannot be left out. 0 if it lacks the connectivity."""
    kind = getattr(cvcuda.ConnectivityType, f"CONNECTIVITY_{connectivity}_2D")
    labels = peer_cvcuda.picture(cupy.empty(masks[0].shape, cupy.int32))
    count, background = cupy.zeros(1, cupy.int32), cupy.zeros(1, cupy.uint8)
    stats = cvcuda.as_tensor(cupy.zeros((1, MAX_BLOBS, 7), cupy.int32), "NMA")
    outputs = labels, cvcuda.as_tensor(count, "N"), stats
    options = {"bg_label": cvcuda.as_tensor(background, "N"), "stream": peer_cvcuda.stream()}
    calls: list[Call] = [
        partial(cvcuda.label_into, *outputs, peer_cvcuda.picture(mask), kind, **options)
        for mask in masks
    ]
    try:
        calls[0]()
    except RuntimeError:
        if connectivity == 4:
            raise
        return 0
    if min(int(count[0]), MAX_BLOBS) != min(blob_count, MAX_BLOBS):
        raise ValueError(f"CV-CUDA counts {count[0]} blobs, and OpenCV {blob_count}")
    return timing.microseconds(calls)


def row(library: ctypes.CDLL, name: str, connectivity: int) -> list[str]:
    frame = 255 * MASKS[name]().astype(np.uint8) if name in MASKS else CHAIN.random_input()
    mask = frame if name in MASKS else CHAIN.by_opencv(frame)
    by_opencv = partial(cv2.connectedComponentsWithStats, mask, connectivity=connectivity)
    wanted = by_opencv()[2][1:, cv2.CC_STAT_AREA]
    ours = Ours(library, f"GRAY8 {mask.shape[1]} {len(mask)} blobs {connectivity}".encode())
    morph, on_device = Ours(library, CHAIN.description), cupy.asarray(mask)
    frames = [cupy.asarray(frame) for _ in range(timing.frames_to_rotate(frame.nbytes))]

    def after_chain(source: DeviceArray) -> Call:
        first, second = morph.bind(source, on_device), ours.bind(on_device)
        return lambda: (first(), second())

    calls = list(map(ours.bind if name in MASKS else after_chain, frames))
    calls[0]()
    cupy.cuda.get_current_stream().synchronize()
    areas = np.zeros(MAX_BLOBS, np.uint32)
    total = library.job_blobs(ours.handle, areas.ctypes)
    if total != len(wanted) or not np.array_equal(areas[:total], wanted[:MAX_BLOBS]):
        raise ValueError(f"{name}: the blobs differ from OpenCV's")
    time = timing.microseconds(calls)
    peer = by_cvcuda(frames, connectivity, total) if name in MASKS else 0
    on_cpu: list[Call] = [partial(ours.run_on_cpu, mask, np.empty_like(mask)), by_opencv]
    our_time, opencv_time = (min(timeit.repeat(call, number=1, repeat=3)) for call in on_cpu)
    ours.close()
    morph.close()
    lead = [f"{peer:.1f}", f"{peer / time:.1f}x"] if peer else ["", ""]
    return [
        f"{name}, {connectivity}",
        str(total),
        f"{time:.1f}",
        *lead,
        f"{our_time / opencv_time:.1f}",
    ]
