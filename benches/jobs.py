"""The jobs that are timed, and what OpenCV makes of each."""

import re
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
UHD, ODD, FULL_HD = (3840, 2160), (3839, 2160), (1920, 1080)
SIDE, PAD, BATCH = 640, 114, 32
DEEP_SHIFTS = {"P010_10LE": 6, "I420_10LE": 0}
INSPECTION = (
    "tophat rect 15x15; close ellipse 5x5; threshold otsu; open ellipse 5x5; close rect 9x9"
)
WEIGHTED = "dilate line angle=30 weights=0,2,4,6,8,6,4,2,0"
PACKED = ["YUY2", "UYVY", "P010_10LE"]
CONVERSIONS = {"convert": "", "linear-chroma": ", linear chroma"}
# What the docs call the jobs whose steps are long.
NICKNAMES = {
    INSPECTION: "the inspection chain",
    WEIGHTED: "dilate, a weighted line of 9",
}


@dataclass(frozen=True)
class Pass:
    """A step that is one call of OpenCV's `morphologyEx`."""

    operation: str
    shape: str
    size: tuple[int, int]

    @staticmethod
    def read(step: str) -> "Pass | None":
        match = re.fullmatch(r"(\w+) (\w+) (\d+)x(\d+)", step)
        return match and Pass(match[1], match[2], (int(match[3]), int(match[4])))

    def element(self) -> Array:
        return cv2.getStructuringElement(getattr(cv2, f"MORPH_{self.shape.upper()}"), self.size)


def after_step(frame: Array, step: str) -> Array:
    if single := Pass.read(step):
        operation = getattr(cv2, f"MORPH_{single.operation.upper()}")
        return cv2.morphologyEx(frame, operation, single.element())
    return cv2.threshold(frame, 0, np.iinfo(frame.dtype).max, cv2.THRESH_OTSU)[1]


@dataclass(frozen=True)
class Job:
    format: str
    size: tuple[int, int]
    operation: str
    # The output format, the tensor's type, or for `morph` its steps.
    kind: str

    @property
    def title(self) -> str:
        source = f"{self.size[0]}x{self.size[1]} {self.format}"
        if self.operation == "morph":
            return f"{source}, {NICKNAMES.get(self.kind, self.kind)}"
        if self.operation == "batch":
            return f"{BATCH} x {self.one_of_batch.title}"
        if self.operation == "rgb2yuv":
            return f"{source} to {self.kind}"
        if self.operation in CONVERSIONS:
            return f"{source} to {self.kind}{CONVERSIONS[self.operation]}"
        method = "" if self.operation == "letterbox" else f", {self.operation}"
        return f"{source} to {SIDE}x{SIDE} {self.kind}{method}"

    @property
    def description(self) -> bytes:
        """As `kernels.rs` reads it."""
        return " ".join(map(str, [self.format, *self.size, self.operation, self.kind])).encode()

    @property
    def one_of_batch(self) -> "Job":
        return replace(self, operation="letterbox")

    @property
    def stored_width(self) -> int:
        """Kernels need aligned rows, so an odd frame has spare columns, as in a video buffer."""
        return -(-self.size[0] // 16) * 16

    @property
    def single_pass(self) -> "Pass | None":
        is_plain = self.operation == "morph" and self.format not in PACKED
        return Pass.read(self.kind) if is_plain else None

    def bytes_needed(self, frame: Array) -> int:
        """Of the input. A linear letterbox needs only the rows that its taps give a weight."""
        if self.operation == "batch":
            return BATCH * self.one_of_batch.bytes_needed(frame[0])
        if self.operation != "letterbox":
            return frame.nbytes
        count = self.content_rows.stop - self.content_rows.start
        places = (np.arange(count) + 0.5) * self.size[1] / count - 0.5
        rows = np.union1d(np.floor(places), np.ceil(places))
        return (len(rows) + len(np.unique(rows // 2))) * self.size[0]

    @property
    def content_rows(self) -> slice:
        """The rows of a letterbox that are not padding."""
        rows = round(self.size[1] * SIDE / self.size[0])
        return slice((SIDE - rows) // 2, (SIDE - rows) // 2 + rows)

    def random_input(self) -> Array:
        width, height = self.stored_width, self.size[1]
        shape = {
            **dict.fromkeys(["GRAY8", "GRAY16_LE"], (height, width)),
            "RGB": (height, width, 3),
            **dict.fromkeys(["YUY2", "UYVY"], (height, width, 2)),
            **dict.fromkeys(["NV16", "Y42B"], (2 * height, width)),
            **dict.fromkeys(["Y444", "RGBP"], (3 * height, width)),
        }
        random = np.random.default_rng(1)
        if self.operation == "batch":
            return random.integers(0, 256, (BATCH, height * 3 // 2, width), np.uint8)
        if self.format in DEEP_SHIFTS:
            samples = random.integers(0, 1024, (height * 3 // 2, width), np.uint16)
            return np.asarray(samples << DEEP_SHIFTS[self.format])
        frame = random.integers(0, 256, shape.get(self.format, (height * 3 // 2, width)), np.uint8)
        if self.kind == INSPECTION:
            # Patches, since no white would be left of noise.
            return np.asarray(
                frame[::12, ::12].repeat(12, 0).repeat(12, 1)[:height, :width] // 2 + frame // 16
            )
        if self.single_pass and (cells := np.prod(self.single_pass.size)) > 25:
            # Eroded noise is all but black, on which a wrong result would pass.
            frame[random.random(frame.shape) > 4 / cells] |= 128
        if self.format == "GRAY16_LE":
            return np.asarray(frame * np.uint16(256) + frame[::-1])
        return frame

    @property
    def is_in_opencv(self) -> bool:
        if self.operation == "morph" and self.format in PACKED:
            return False
        if self.operation == "morph":
            return all(Pass.read(it) or it == "threshold otsu" for it in self.kind.split("; "))
        has_format = self.format not in ["NV16", "Y42B", "Y444", *DEEP_SHIFTS]
        return has_format and self.operation not in ["antialias", "linear-chroma", "rgb2yuv"]

    @property
    def has_peers(self) -> bool:
        """The other sizes are there to compare with ours."""
        return self.size[0] == self.stored_width and self.size[0] <= UHD[0]

    def blank_output(self, frame: Array) -> Array:
        if self.operation == "morph":
            return np.zeros_like(frame)
        if self.operation == "rgb2yuv":
            return np.zeros((self.size[1] * 3 // 2, self.stored_width), np.uint8)
        if self.operation in CONVERSIONS:
            return np.zeros((self.size[1], self.stored_width, len(self.kind)), np.uint8)
        return np.zeros((*frame.shape[:-2], 3, SIDE, SIDE), self.kind)

    def by_opencv(self, frame: Array) -> Array:
        """With no spare columns."""
        if self.operation == "morph":
            return reduce(after_step, self.kind.split("; "), frame[:, : self.size[0]])
        if self.operation == "batch":
            return np.stack([self.one_of_batch.by_opencv(one) for one in frame])
        output = self.kind if self.operation == "convert" else "RGB"
        rgb = cv2.cvtColor(frame, getattr(cv2, f"COLOR_YUV2{output}_{self.format}"))
        if self.operation == "convert":
            return rgb[:, : self.size[0]]
        rows = self.content_rows
        picture = np.full((SIDE, SIDE, 3), PAD, np.uint8)
        method = cv2.INTER_AREA if self.operation == "area" else cv2.INTER_LINEAR
        picture[rows] = cv2.resize(rgb, (SIDE, rows.stop - rows.start), interpolation=method)
        planes = np.ascontiguousarray(picture.transpose(2, 0, 1), np.float32) / np.float32(255)
        return planes.astype(self.kind, copy=False)


def squares(step: str, sides: list[int]) -> list[Job]:
    return [Job("GRAY8", UHD, "morph", f"{step} {side}x{side}") for side in sides]


JOBS = [
    *(
        Job(format, UHD, "convert", output)
        for format in ["NV12", "I420", "NV16", "Y42B", "YUY2", "UYVY", "Y444", *DEEP_SHIFTS]
        for output in ["RGB", "RGBA"]
    ),
    Job("NV12", FULL_HD, "convert", "RGB"),
    Job("NV12", ODD, "convert", "RGB"),
    Job("NV12", UHD, "linear-chroma", "RGB"),
    *(Job("RGBP", UHD, "rgb2yuv", output) for output in ["NV12", "I420"]),
    *(
        Job("NV12", size, "letterbox", kind)
        for kind in ["float32", "float16"]
        for size in [(1280, 720), FULL_HD, (2688, 1520), UHD]
    ),
    Job("NV12", FULL_HD, "batch", "float32"),
    *(Job("NV12", (2688, 1520), method, "float32") for method in ["area", "antialias"]),
    *squares("erode rect", [3, 5, 7, 9, 15, 21, 31, 45, 63, 101, 255]),
    *squares("erode ellipse", [3, 4, 5, 9, 15, 21, 31, 63]),
    *squares("open rect", [3, 4, 5, 7, 9, 15]),
    *(
        Job("GRAY8", UHD, "morph", steps)
        for steps in [
            *["erode rect 14x6", "erode ellipse 14x6", "close ellipse 5x5", "tophat rect 15x15"],
            *["threshold otsu", "erode line 15 angle=30", WEIGHTED],
            *["dilate 15 adaptive=direction", "erode ellipse 15 adaptive=size"],
        ]
    ),
    *(Job("GRAY8", ODD, "morph", f"erode {it}") for it in ["rect 5x5", "ellipse 15x15"]),
    *(Job(format, UHD, "morph", "erode rect 5x5") for format in ["RGB", "GRAY16_LE"]),
    *(Job(format, UHD, "morph", "erode rect 5x5") for format in ["YUY2", "P010_10LE"]),
    Job("GRAY16_LE", UHD, "morph", "threshold otsu"),
    Job("GRAY8", (2048, 1536), "morph", INSPECTION),
    *(Job("GRAY8", (side, side), "morph", "open ellipse 15x15") for side in [4096, 16384]),
]
