#!/usr/bin/env python3
"""Checks that cudaletterbox gives the very tensor that Ultralytics feeds its models.

    pip install ultralytics
    examples/ultralytics_parity.py PICTURE [--size 640] [--stride 32]

GStreamer must be able to find the plugin. Exits with 1 if any value differs.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from ultralytics.data.augment import LetterBox


def by_ultralytics(bgr: cv2.typing.MatLike, size: int, stride: int) -> NDArray[np.float32]:
    padded = LetterBox((size, size), auto=stride > 0, stride=stride or 32)(image=bgr)
    return np.asarray(padded[..., ::-1].transpose(2, 0, 1), np.float32) / np.float32(255)


def by_cudavision(bgr: cv2.typing.MatLike, size: int, stride: int) -> NDArray[np.float32]:
    """Both sides get the same decoded pixels, since JPEG decoders differ among themselves."""
    height, width = bgr.shape[:2]
    pipeline = (
        f"filesrc location=input ! rawvideoparse format=bgrx width={width} height={height}"
        f" ! cudaletterbox width={size} height={size} stride={stride}"
        " ! other/tensors,types=float32 ! filesink location=output"
    )
    with tempfile.TemporaryDirectory() as folder:
        cv2.cvtColor(bgr, cv2.COLOR_BGR2BGRA).tofile(Path(folder, "input"))
        command = ["gst-launch-1.0", "--quiet", *pipeline.split()]
        if subprocess.run(command, cwd=folder, check=False).returncode != 0:
            sys.exit("The pipeline failed. Is the plugin installed, or on GST_PLUGIN_PATH?")
        return np.fromfile(Path(folder, "output"), np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("picture")
    parser.add_argument("--size", type=int, default=640, help="the model's imgsz")
    parser.add_argument("--stride", type=int, default=0, help="32 for rectangular inference")
    options = parser.parse_args()
    bgr = cv2.imread(options.picture) if Path(options.picture).is_file() else None
    if bgr is None:
        sys.exit(f"{options.picture} is not a picture that OpenCV can read")

    theirs = by_ultralytics(bgr, options.size, options.stride)
    ours = by_cudavision(bgr, options.size, options.stride)
    if ours.size != theirs.size:
        sys.exit(f"Ultralytics gives {theirs.size} values, and cudaletterbox {ours.size}")
    if different := np.count_nonzero(ours != theirs.ravel()):
        sys.exit(f"{different} of {ours.size} values differ")
    print(f"Identical: all {ours.size} values of the {'x'.join(map(str, theirs.shape))} tensor")


if __name__ == "__main__":
    main()
