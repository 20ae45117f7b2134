"""Smooths and equalises a thermal camera, fuses it with a visible one, and records the result."""

import argparse
import signal
import sys
from pathlib import Path

import cudavision
import numpy as np

PIPELINE = """
    cudafuse name=fuse ! cudayuv2rgb ! jpegenc ! matroskamux ! filesink name=file
    cudaurisrc name=visible ! fuse.sink_0
    cudaurisrc name=thermal ! cudasmooth method=bilateral ! cudaequalize method=clahe ! fuse.sink_1
"""


def homography(pairs: list[list[float]]) -> list[float]:
    """From four of x and y in the thermal picture, and u and v of that point in the visible one."""
    equations = []
    for x, y, u, v in pairs:
        equations += [[x, y, 1, 0, 0, 0, -u * x, -u * y, u], [0, 0, 0, x, y, 1, -v * x, -v * y, v]]
    system = np.array(equations)
    try:
        cells = [*map(float, np.linalg.solve(system[:, :8], system[:, 8])), 1.0]
    except np.linalg.LinAlgError:
        cells = [0.0] * 9
    if np.linalg.matrix_rank(np.reshape(cells, (3, 3))) < 3:
        sys.exit("Three of the four points lie on one line")
    if len({cells[6] * x + cells[7] * y + 1 > 0 for x, y, *_ in pairs}) > 1:
        sys.exit("The points are in another order in one picture than in the other")
    return cells


def pair(text: str) -> list[float]:
    x, y, u, v = map(float, text.replace(":", ",").split(","))
    return [x, y, u, v]


def record(visible: str, thermal: str, output: str, matrix: list[float]) -> None:
    pipeline = cudavision.Pipeline(PIPELINE)
    for name, source in ("visible", visible), ("thermal", thermal):
        pipeline[f"{name}::uri"] = source if "://" in source else Path(source).resolve().as_uri()
    pipeline["file::location"], pipeline["fuse::sink_1::homography"] = output, matrix
    signal.signal(signal.SIGINT, lambda *_: pipeline.send_eos())
    list(pipeline)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "files", nargs="*", metavar="VISIBLE THERMAL OUTPUT.mkv", help="files or URIs"
    )
    parser.add_argument(
        "--points",
        nargs=4,
        type=pair,
        metavar="X,Y:U,V",
        help="thermal pixels, and where the visible picture shows them; prints their homography",
    )
    arguments = parser.parse_args()
    matrix = homography(arguments.points) if arguments.points else []
    if matrix:
        print(f'sink_1::homography="<{",".join(f"{round(it, 12) + 0:.9g}" for it in matrix)}>"')
    if len(arguments.files) == 3:
        try:
            record(arguments.files[0], arguments.files[1], arguments.files[2], matrix)
        except cudavision.Error as error:
            sys.exit(str(error))
    elif arguments.files or not matrix:
        parser.error("give two sources and an output, or --points alone")
