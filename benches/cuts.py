"""Times crops, tiles, a mosaic and redaction. `cuts.rs` has the same numbers."""

import ctypes
import re
import subprocess
import sys
from functools import partial

import cupy
import cv2
import cvcuda
import numpy as np
import peer_cvcuda
import timing
from jobs import FULL_HD, PAD, UHD, Array
from ours import Ours
from timing import Call, DeviceArray

Rect = tuple[int, int, int, int]

HEADER = ["Cuts, from NV12", "Floor", "Ours", "Ours / floor", "CV-CUDA"]
CASES = [("crops",), ("tiles",), ("mosaic",), ("redact",)]
TITLES = {
    "crops": "256 crops of 32 x 1080p to 224x224 float32",
    "tiles": "8 x 4K, whole and in 3x2 tiles, to 640x640 float32",
    "mosaic": "64 x 1080p to a 4K RGBA wall",
    "redact": "50 regions of 1080p, pixelated",
}
WALL_TITLE = "64 frozen 1080p NV12 frames to a 4K wall in gst-launch"


def region(number: int) -> Rect:
    return number * 211 % 1700, number * 97 % 700, 60 + number * 37 % 140, 120 + number * 53 % 240


def cuts_of(kind: str) -> list[tuple[int, Rect]]:
    """Each slot's frame and rectangle."""
    if kind == "crops":
        return [(number // 8, region(number)) for number in range(256)]
    if kind == "mosaic":
        return [(frame, (0, 0, *FULL_HD)) for frame in range(64)]
    tiles = [(x, y, 1477, 1200) for y in (0, 960) for x in (0, 1181, 2363)]
    return [(frame, rect) for frame in range(8) for rect in [(0, 0, *UHD), *tiles]]


def content_of(kind: str, rect: Rect) -> tuple[int, int]:
    return {"crops": (224, 224), "mosaic": (480, 270)}.get(
        kind, (640, round(640 * rect[3] / rect[2]))
    )


def by_opencv(kind: str, frames: Array) -> Array:
    slots, pictures = [], [cv2.cvtColor(frame, cv2.COLOR_YUV2RGB_NV12) for frame in frames]
    for frame, (x, y, width, height) in cuts_of(kind):
        size = content_of(kind, (x, y, width, height))
        slot = cv2.resize(pictures[frame][y : y + height, x : x + width], size)
        spare = 640 - len(slot) if kind == "tiles" else 0
        slots.append(
            np.pad(slot, [(spare // 2, spare - spare // 2), (0, 0), (0, 0)], constant_values=PAD)
        )
    if kind == "mosaic":
        wall = np.vstack([np.hstack(slots[first : first + 8]) for first in range(0, 64, 8)])
        return np.asarray(cv2.cvtColor(wall, cv2.COLOR_RGB2RGBA))
    return np.ascontiguousarray(np.stack(slots).transpose(0, 3, 1, 2), np.float32) / np.float32(255)


def bytes_read(kind: str) -> int:
    """As for a letterbox, only the rows whose taps have a weight count."""
    total = 0
    for _, rect in cuts_of(kind):
        count = content_of(kind, rect)[1]
        centres = ((np.arange(count) + 0.5) * rect[3] / count - 0.5).clip(0, rect[3] - 1) + rect[1]
        rows = np.union1d(np.floor(centres), np.ceil(centres))
        total += rect[2] * (len(rows) + len(np.unique(rows // 2)))
    return total


def crops_by_cvcuda(source: DeviceArray, target: DeviceArray) -> Call:
    """It converts whole frames, and then takes a view of each crop."""
    stream, rgb = peer_cvcuda.stream(), cupy.empty((len(source), *FULL_HD[::-1], 3), np.uint8)
    frames, converted = (cvcuda.as_tensor(it, "NHWC") for it in (source[..., None], rgb))
    views = cvcuda.ImageBatchVarShape(256)
    for frame, (x, y, width, height) in cuts_of("crops"):
        views.pushback(
            cvcuda.as_image(rgb[frame, y : y + height, x : x + width], cvcuda.Format.RGB8)
        )
    output, rect = cvcuda.as_tensor(target, "NCHW"), [0, 0]

    def call() -> None:
        cvcuda.cvtcolor_into(converted, frames, cvcuda.ColorConversion.YUV2RGB_NV12, stream=stream)
        cvcuda.resize_crop_convert_reformat_into(
            output, views, (224, 224), cvcuda.Interp.LINEAR, rect, scale=1 / 255, stream=stream
        )

    return call


def row(library: ctypes.CDLL, kind: str) -> list[str]:
    width, height = UHD if kind == "tiles" else FULL_HD
    count = 1 if kind == "redact" else cuts_of(kind)[-1][0] + 1
    frames = np.random.default_rng(1).integers(0, 256, (count, height * 3 // 2, width), np.uint8)
    ours = Ours(library, f"NV12 {width} {height} {kind}".encode())
    if kind == "redact":
        wanted, moved = frames.copy(), 2 * frames.nbytes
        ours.run_on_cpu(frames, wanted)
    else:
        wanted = by_opencv(kind, frames)
        moved = bytes_read(kind) + wanted.nbytes
    start = frames if kind == "redact" else np.zeros_like(wanted)
    rotation = timing.frames_to_rotate(moved)
    pairs = [(cupy.asarray(frames), cupy.asarray(start)) for _ in range(rotation)]
    calls = [ours.bind(*pair) for pair in pairs]
    calls[0]()
    if not np.array_equal(pairs[0][1].get(), wanted):
        raise ValueError(f"{kind}: the result is wrong")
    time, floor, peer = timing.microseconds(calls), timing.floor(moved, rotation), ""
    ours.close()
    try:
        if kind == "crops":
            peer = f"{timing.microseconds([crops_by_cvcuda(*pair) for pair in pairs]):.1f}"
    except (RuntimeError, TypeError, ValueError) as error:
        print(f"{kind}: CV-CUDA is left out, {error}", file=sys.stderr)
    return [TITLES[kind], f"{floor:.1f}", f"{time:.1f}", f"{time / floor:.2f}", peer]


def wall_seconds(element: str, frames: int) -> float:
    on_device = "video/x-raw(memory:CUDAMemory)"
    description = (
        "videotestsrc num-buffers=1 pattern=snow ! video/x-raw,format=NV12,width=1920,height=1080"
        f" ! cudaupload ! {on_device} ! imagefreeze num-buffers={frames}"
        f" ! {on_device},framerate=30/1 ! tee name=t {element} name=wall"
        f" ! {on_device},format=NV12,width=3840,height=2160"
        " ! fakesink sync=false" + "".join(f" t. ! queue ! wall.sink_{it}" for it in range(64))
    )
    log = subprocess.check_output(["gst-launch-1.0", *description.split()], text=True)
    return float(re.findall(r"Execution ended after 0:00:(\S+)", log)[0])


def wall_row() -> list[str]:
    """A short run is subtracted from a long one, which leaves the steady state."""
    sides = [(it, "width", 480) for it in range(64)] + [(it, "height", 270) for it in range(64)]
    sides += [(it, "xpos", it % 8 * 480) for it in range(64)] + [
        (it, "ypos", it // 8 * 270) for it in range(64)
    ]
    compositor = "cudacompositor" + "".join(
        f" sink_{it}::{name}={value}" for it, name, value in sides
    )
    runs = [partial(wall_seconds, it) for it in ("cudamosaic backend=cuda", compositor)]
    ours, upstream = ((run(1100) - run(100)) * 1000 for run in runs)
    return [WALL_TITLE, f"{ours:.1f}", f"{upstream:.1f}", f"{ours / upstream:.2f}"]
