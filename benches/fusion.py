"""Times cudafuse, and its default method also in PyTorch and in OpenCV."""

import ctypes
import timeit
from functools import partial
from typing import Any

import cupy
import cv2
import numpy as np
import timing
import torch
from jobs import FULL_HD, Array
from ours import Ours
from timing import DeviceArray
from torch.nn import functional

HEADER = ["Fusion, with grey", "Floor", "Ours", "Ours / floor", "PyTorch", "OpenCV", "CPU backend"]
LEVELS, LARGE = 6, (4096, 4096)
CASES = [
    *((method, "NV12", FULL_HD, FULL_HD) for method in ["laplacian", "wavelet", "blend"]),
    ("laplacian", "NV12", FULL_HD, (640, 512)),
    *(
        (method, "RGB", (side, side), LARGE)
        for method in ["brovey", "yiq", "pca"]
        for side in [1024, 4096]
    ),
]


def by_opencv(first: Array, second: Array, levels: int = LEVELS) -> Array:
    if levels == 1:
        return cv2.addWeighted(first, 0.5, second, 0.5, 0)
    size, coarse = first.shape[::-1], [cv2.pyrDown(first), cv2.pyrDown(second)]
    bands = [
        it - cv2.pyrUp(small, dstsize=size)
        for it, small in zip([first, second], coarse, strict=True)
    ]
    a, b = (
        cv2.pow(cv2.sqrBoxFilter(it, cv2.CV_32F, (3, 3), normalize=False, borderType=0) + 9, 2)
        for it in bands
    )
    rest = cv2.pyrUp(by_opencv(coarse[0], coarse[1], levels - 1), dstsize=size)
    return cv2.add(cv2.blendLinear(bands[0], bands[1], a, b), rest)


def by_pytorch(pictures: Any, taps: Any, levels: int = LEVELS) -> Any:
    """Both pictures are channels of one tensor. Its borders are simpler than ours."""
    if levels == 1:
        return pictures.mean(1, keepdim=True)

    def enlarged(coarse: Any) -> Any:
        count, (height, width) = coarse.shape[1], pictures.shape[2:]
        padded = functional.pad(coarse, [1] * 4, "replicate")
        large = functional.conv_transpose2d(padded, taps[1][:count], stride=2, groups=count)
        return large[..., 4 : 4 + height, 4 : 4 + width]

    coarse = functional.conv2d(
        functional.pad(pictures, [2] * 4, "reflect"), taps[0], stride=2, groups=2
    )
    bands = pictures - enlarged(coarse)
    weights = (functional.avg_pool2d(bands.square(), 3, 1, 1) + 1).square()
    chosen = (weights * bands).sum(1, keepdim=True) / weights.sum(1, keepdim=True)
    return chosen + enlarged(by_pytorch(coarse, taps, levels - 1))


def peers(frame: Array, wanted: Array) -> list[float]:
    width, height = FULL_HD
    rows, kernel = frame.reshape(-1, width), np.outer([1, 4, 6, 4, 1], [1, 4, 6, 4, 1]) / 256

    def on_host() -> Array:
        grey = rows[-height:] * np.float32(219 / 255) + 16
        return (
            by_opencv(rows[:height].astype(np.float32), grey).round().clip(0, 255).astype(np.uint8)
        )

    with torch.cuda.stream(torch.cuda.ExternalStream(cupy.cuda.get_current_stream().ptr)):
        taps = [torch.tensor(it * kernel).float().cuda().repeat(2, 1, 1, 1) for it in (1, 4)]
        source = torch.from_numpy(rows).cuda()

        def on_device() -> Any:
            pictures = torch.stack([source[:height].float(), source[-height:] * (219 / 255) + 16])
            return by_pytorch(pictures[None], taps)[0, 0].round().clamp(0, 255).byte()

        for made in on_host(), on_device().cpu().numpy():
            if abs(made.astype(int) - wanted.reshape(-1, width)[:height]).mean() > 0.5:
                raise ValueError("a peer's fusion differs from ours")
        return [
            timing.microseconds([on_device] * 2),
            1e6 * min(timeit.repeat(on_host, number=1, repeat=3)),
        ]


def row(
    library: ctypes.CDLL, method: str, format: str, size: tuple[int, int], grey: tuple[int, int]
) -> list[str]:
    first_bytes = size[0] * size[1] * 3 // (2 if format == "NV12" else 1)
    frame = np.random.default_rng(1).integers(0, 256, first_bytes + grey[0] * grey[1], np.uint8)
    wanted = np.zeros(first_bytes if format == "NV12" else 3 * grey[0] * grey[1], np.uint8)
    ours = Ours(library, " ".join(map(str, [format, *size, "fuse", method, *grey])).encode())
    on_cpu = timeit.repeat(
        partial(ours.run_on_cpu, frame, wanted), number=1, repeat=1 + (format == "NV12")
    )
    source: DeviceArray = cupy.asarray(frame)
    frames = [
        (source.copy(), cupy.empty(wanted.shape, np.uint8))
        for _ in range(timing.frames_to_rotate(frame.nbytes))
    ]
    # The queue of launches must not fill up behind the delay.
    calls = [ours.bind(*pair) for pair in frames[: 24 if method == "wavelet" else None]]
    calls[0]()
    if not np.array_equal(frames[0][1].get(), wanted):
        raise ValueError(f"{method}: the backends differ")
    time, floor = (
        timing.microseconds(calls),
        timing.floor(frame.nbytes + wanted.nbytes, len(frames)),
    )
    ours.close()
    has_peers = method == "laplacian" and size == grey
    others = (
        [f"{it:.0f} ({it / time:.0f}x)" for it in peers(frame, wanted)] if has_peers else ["", ""]
    )
    title = f"{method}: {size[0]}x{size[1]} {format}, {grey[0]}x{grey[1]}"
    return [
        title,
        f"{floor:.1f}",
        f"{time:.1f}",
        f"{time / floor:.2f}",
        *others,
        f"{1e6 * min(on_cpu):.0f}",
    ]
