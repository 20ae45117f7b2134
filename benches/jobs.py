"""The jobs that are timed, and what OpenCV makes of each."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
UHD, FULL_HD = (3840, 2160), (1920, 1080)
SIDE, PAD = 640, 114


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
        if self.operation == "letterbox":
            return f"{source} to {SIDE}x{SIDE} {self.kind}"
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
        shape = {"GRAY8": (height, width), "RGB": (height, width, 3)}
        random = np.random.default_rng(1)
        frame = random.integers(0, 256, shape.get(self.format, (height * 3 // 2, width)), np.uint8)
        if self.side > 5:
            # Eroded noise is all but black, on which a wrong result would pass.
            frame[random.random(frame.shape) > 4 / self.side**2] |= 128
        return frame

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
        picture[rows] = cv2.resize(rgb, (SIDE, rows.stop - rows.start))
        planes = np.ascontiguousarray(picture.transpose(2, 0, 1), np.float32) / np.float32(255)
        return planes.astype(self.kind, copy=False)


JOBS = [
    Job("NV12", UHD, "convert", "RGB"),
    Job("NV12", UHD, "convert", "RGBA"),
    Job("I420", UHD, "convert", "RGB"),
    Job("NV12", FULL_HD, "convert", "RGB"),
    *(
        Job("NV12", size, "letterbox", "float32")
        for size in [(1280, 720), FULL_HD, (2688, 1520), UHD]
    ),
    Job("NV12", FULL_HD, "letterbox", "float16"),
    *(Job("GRAY8", UHD, "erode", "rect", side) for side in [3, 5, 7, 9, 15, 31, 63, 255]),
    *(Job("GRAY8", UHD, "erode", "ellipse", side) for side in [5, 15, 31]),
    *(Job("GRAY8", UHD, "open", "rect", side) for side in [5, 15]),
    Job("RGB", UHD, "erode", "rect", 5),
]
