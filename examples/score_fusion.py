"""Fuses each pair in FOLDER/visible and FOLDER/infrared, and prints its Qabf.

That is Xydeas and Petrovic's measure of how much of both pictures' edges survives. It is taken
for each colour channel after JPEG at quality 75, as the VIFB benchmark does. Needs OpenCV.
"""

import argparse
import sys
from pathlib import Path
from typing import Any

import cudavision
import cv2
import numpy as np
from numpy.typing import NDArray

Picture = NDArray[Any]


def edges(picture: Picture) -> tuple[Picture, Picture]:
    """Their strength and direction."""
    x, y = (
        cv2.Sobel(picture, cv2.CV_64F, it, 1 - it, borderType=cv2.BORDER_CONSTANT) for it in (1, 0)
    )
    return np.hypot(x, y), np.where(x == 0, np.pi / 2, np.arctan(-y / np.where(x == 0, 1, x)))


def qabf(sources: list[Picture], fused: Picture) -> float:
    (made, made_angle), kept, whole = edges(fused), [], []
    for strength, angle in map(edges, sources):
        ratio = np.minimum(strength, made) / np.maximum(strength, made).clip(1e-9)
        agreement = 1 - abs(angle - made_angle) / (np.pi / 2)
        quality = (
            0.9994
            / (1 + np.exp(-15 * (ratio - 0.5)))
            * 0.9879
            / (1 + np.exp(-22 * (agreement - 0.8)))
        )
        kept.append((quality * strength).sum((0, 1)))
        whole.append(strength.sum((0, 1)))
    return float(np.mean(np.sum(kept, 0) / np.sum(whole, 0)))


def fuse(pair: list[Path], settings: list[str]) -> Picture:
    sources = (f"filesrc name=file{it} ! decodebin ! cudayuv2rgb ! f.sink_{it}" for it in (0, 1))
    pipeline = cudavision.Pipeline(f"cudafuse name=f ! appsink {' '.join(sources)}")
    pipeline["file0::location"], pipeline["file1::location"] = pair
    for name, _, value in (setting.partition("=") for setting in settings):
        pipeline[f"f::{name}"] = value
    return cv2.cvtColor(next(pipeline).numpy(), cv2.COLOR_RGB2BGR)


def main(folder: Path, settings: list[str], output: Path | None) -> None:
    scores = []
    for visible in sorted((folder / "visible").glob("*")):
        pair = [visible, folder / "infrared" / visible.name]
        _, jpeg = cv2.imencode(".jpg", fuse(pair, settings), [cv2.IMWRITE_JPEG_QUALITY, 75])
        if output:
            output.mkdir(exist_ok=True)
            jpeg.tofile(output / f"{visible.stem}.jpg")
        files = [*(np.fromfile(path, np.uint8) for path in pair), jpeg]
        *sources, fused = (np.asarray(cv2.imdecode(it, cv2.IMREAD_COLOR)) for it in files)
        if sources[0].shape != sources[1].shape:
            sys.exit(f"The two pictures named {visible.name} differ in size")
        scores.append(qabf(sources, fused))
        print(f"{visible.stem:20} {scores[-1]:.4f}")
    if not scores:
        sys.exit(f"{folder}/visible has no pictures")
    print(f"{'mean':20} {np.mean(scores):.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("settings", nargs="*", metavar="PROPERTY=VALUE", help="of cudafuse")
    parser.add_argument("--output", type=Path, help="a folder for the fused pictures")
    arguments = parser.parse_args()
    try:
        main(arguments.folder, arguments.settings, arguments.output)
    except (cudavision.Error, KeyError, ValueError) as error:
        sys.exit(str(error))
