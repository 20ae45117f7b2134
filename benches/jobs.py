"""The jobs that are timed, and what OpenCV makes of each."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
UHD, FULL_HD = (3840, 2160), (1920, 1080)
SIDE, PAD = 640, 114
DEEP_SHIFTS = {"P010_10LE": 6, "I420_10LE": 0}


@dataclass(frozen=True)
class Job:
    format: str
    size: tuple[int, int]
    operation: str
    # The output format, the tensor's type, or the element's shape.
    kind: str
    side: int = 0

    @property
    def title(self) -> str:
        source = f"{self.size[0]}x{self.size[1]} {self.format}"
        if self.operation == "convert":
            return f"{source} to {self.kind}"
        if not self.side:
            method = "" if self.operation == "letterbox" else f", {self.operation}"
            return f"{source} to {SIDE}x{SIDE} {self.kind}{method}"
        return f"{source}, {self.operation} {self.kind} {self.side}x{self.side}"

    @property
    def description(self) -> bytes:
        """As `kernels.rs` reads it."""
        words = [self.format, *self.size, self.operation, self.kind, self.side]
        return " ".join(str(word) for word in words if word).encode()

    @property
    def content_rows(self) -> slice:
        """The rows of a letterbox that are not padding."""
        rows = round(self.size[1] * SIDE / self.size[0])
        return slice((SIDE - rows) // 2, (SIDE - rows) // 2 + rows)

    def element(self) -> Array:
        shape = cv2.MORPH_ELLIPSE if self.kind == "ellipse" else cv2.MORPH_RECT
        return cv2.getStructuringElement(shape, (self.side, self.side))

    def random_input(self) -> Array:
        width, height = self.size
        shape = {
            "GRAY8": (height, width),
            "RGB": (height, width, 3),
            **dict.fromkeys(["YUY2", "UYVY"], (height, width, 2)),
            **dict.fromkeys(["NV16", "Y42B"], (2 * height, width)),
            "Y444": (3 * height, width),
        }
        random = np.random.default_rng(1)
        if self.format in DEEP_SHIFTS:
            samples = random.integers(0, 1024, (height * 3 // 2, width), np.uint16)
            return np.asarray(samples << DEEP_SHIFTS[self.format])
        frame = random.integers(0, 256, shape.get(self.format, (height * 3 // 2, width)), np.uint8)
        if self.side > 5:
            # Eroded noise is all but black, on which a wrong result would pass.
            frame[random.random(frame.shape) > 4 / self.side**2] |= 128
        return frame

    @property
    def is_in_opencv(self) -> bool:
        has_format = self.format not in ["NV16", "Y42B", "Y444", *DEEP_SHIFTS]
        return has_format and self.operation != "antialias"

    def blank_output(self) -> Array:
        if self.operation == "convert":
            return np.zeros((self.size[1], self.size[0], len(self.kind)), np.uint8)
        return np.zeros((3, SIDE, SIDE), self.kind)

    def by_opencv(self, frame: Array) -> Array:
        if self.side:
            operation = cv2.MORPH_OPEN if self.operation == "open" else cv2.MORPH_ERODE
            return cv2.morphologyEx(frame, operation, self.element())
        output = self.kind if self.operation == "convert" else "RGB"
        rgb = cv2.cvtColor(frame, getattr(cv2, f"COLOR_YUV2{output}_{self.format}"))
        if self.operation == "convert":
            return rgb
        rows = self.content_rows
        picture = np.full((SIDE, SIDE, 3), PAD, np.uint8)
        method = cv2.INTER_AREA if self.operation == "area" else cv2.INTER_LINEAR
        picture[rows] = cv2.resize(rgb, (SIDE, rows.stop - rows.start), interpolation=method)
        planes = np.ascontiguousarray(picture.transpose(2, 0, 1), np.float32) / np.float32(255)
        return planes.astype(self.kind, copy=False)


JOBS = [
    *(
        Job(format, UHD, "convert", output)
        for format in ["NV12", "I420", "NV16", "Y42B", "YUY2", "UYVY", "Y444", *DEEP_SHIFTS]
        for output in ["RGB", "RGBA"]
    ),
    Job("NV12", FULL_HD, "convert", "RGB"),
    *(
        Job("NV12", size, "letterbox", "float32")
        for size in [(1280, 720), FULL_HD, (2688, 1520), UHD]
    ),
    Job("NV12", FULL_HD, "letterbox", "float16"),
    *(Job("NV12", (2688, 1520), method, "float32") for method in ["area", "antialias"]),
    *(Job("GRAY8", UHD, "erode", "rect", side) for side in [3, 5, 7, 9, 15, 31, 63, 255]),
    *(Job("GRAY8", UHD, "erode", "ellipse", side) for side in [5, 15, 31]),
    *(Job("GRAY8", UHD, "open", "rect", side) for side in [5, 15]),
    Job("RGB", UHD, "erode", "rect", 5),
]
