"""Times smoothing and equalisation, beside CV-CUDA."""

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
from jobs import FULL_HD, Array
from ours import Ours
from timing import Call, DeviceArray

HEADER = ["Filters: 1080p", "Floor", "Ours", "CV-CUDA", "Lead", "CPU backend / OpenCV"]
CASES = [
    *(("GRAY8", it) for it in ["gaussian 5", "gaussian 9", "gaussian 21", "bilateral 9"]),
    *(("GRAY8", it) for it in ["equalize", "clahe"]),
    *(("RGB", it) for it in ["gaussian 5", "bilateral 9"]),
]


def by_opencv(name: str, side: int, frame: Array) -> Array:
    filters: dict[str, Callable[[], Array]] = {
        "gaussian": lambda: cv2.GaussianBlur(frame, (side, side), 0),
        "bilateral": lambda: cv2.bilateralFilter(frame, side, 40, 3),
        "equalize": lambda: cv2.equalizeHist(frame),
        "clahe": lambda: cv2.createCLAHE(2, (8, 8)).apply(frame),
    }
    return filters[name]()


def by_cvcuda(name: str, side: int, source: DeviceArray, target: DeviceArray) -> Call:
    pictures, stream = map(peer_cvcuda.picture, (target, source)), peer_cvcuda.stream()
    if name == "equalize":
        return partial(cvcuda.histogrameq_into, *pictures, stream=stream)
    options = {"border": cvcuda.Border.REFLECT101, "stream": stream}
    if name == "bilateral":
        return partial(cvcuda.bilateral_filter_into, *pictures, side, 40, 3, **options)
    return partial(
        cvcuda.gaussian_into, *pictures, (side, side), (0.15 * side + 0.35,) * 2, **options
    )


def row(library: ctypes.CDLL, format: str, job: str) -> list[str]:
    name, side = job.split()[0], int(job.partition(" ")[2] or 0)
    shape = (*FULL_HD[::-1], 3) if format == "RGB" else FULL_HD[::-1]
    frame = np.random.default_rng(1).integers(20, 220, shape, np.uint8)
    wanted, ours = by_opencv(name, side, frame), Ours(library, f"{format} 1920 1080 {job}".encode())
    frames = [
        (cupy.asarray(frame), cupy.empty(shape, np.uint8))
        for _ in range(timing.frames_to_rotate(frame.nbytes))
    ]

    def time_of(bind: timing.Binder, levels: int) -> float:
        calls = [bind(*pair) for pair in frames]
        frames[0][1].fill(0)
        calls[0]()
        if (off := abs(frames[0][1].get().astype(int) - wanted).max()) > levels:
            raise ValueError(f"{job}: the result is {off} levels off OpenCV's")
        return timing.microseconds(calls)

    time = time_of(ours.bind, int(name == "bilateral"))
    peer = 0 if name == "clahe" else time_of(partial(by_cvcuda, name, side), 16)
    made = np.empty_like(wanted)
    on_cpu: list[Call] = [
        partial(ours.run_on_cpu, frame, made),
        partial(by_opencv, name, side, frame),
    ]
    our_time, opencv_time = (min(timeit.repeat(call, number=1, repeat=2)) for call in on_cpu)
    ours.close()
    if abs(made.astype(int) - wanted).max() > int(name == "bilateral"):
        raise ValueError(f"{job}: the CPU backend differs from OpenCV")
    lead = [f"{peer:.1f}", f"{peer / time:.1f}x"] if peer else ["", ""]
    floor = timing.floor(2 * frame.nbytes, len(frames))
    return [
        f"{format}, {job}",
        f"{floor:.1f}",
        f"{time:.1f}",
        *lead,
        f"{our_time / opencv_time:.1f}",
    ]
