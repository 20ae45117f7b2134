"""The examples that are written in Python."""

import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from cudavision import Pipeline

EXAMPLES = Path(__file__).parents[3] / "examples"
pytestmark = pytest.mark.skipif(not EXAMPLES.exists(), reason="needs the checkout")


def lines_of(example, *arguments):
    command = [sys.executable, EXAMPLES / example, *arguments]
    return subprocess.check_output(command, text=True, timeout=120).splitlines()


def write_video(path, frames):
    np.array(frames).tofile(f"{path}.raw")
    height, width = frames[0].shape
    shape = f"format=gray8 width={width} height={height} framerate=10/1"
    source = f"filesrc location={path}.raw ! rawvideoparse {shape}"
    list(Pipeline(f"{source} ! jpegenc quality=98 ! matroskamux ! filesink location={path}"))


def test_objects_are_counted_under_uneven_light(tmp_path):
    discs = np.zeros((120, 300), np.uint8)
    for index in range(7):
        cv2.circle(discs, (25 + 41 * index, 30 + 10 * index), 12, 60, cv2.FILLED)
    cv2.imwrite(str(tmp_path / "photo.png"), discs + (np.arange(300) * 0.4).astype(np.uint8))
    assert lines_of("count.py", tmp_path / "photo.png", "--largest=31")[-1] == "7 objects"


def test_motion_starts_and_ends(tmp_path):
    frames = np.full((30, 96, 160), 60, np.uint8)
    for index in range(10, 16):
        frames[index, 20:60, 10 * index - 90 :][:, :40] = 220
    write_video(tmp_path / "in.mkv", frames)
    lines = lines_of("motion.py", tmp_path / "in.mkv", tmp_path / "drawn.mkv")
    assert lines == ["1.00 s: motion starts", "1.50 s: motion ends"]
    drawn = list(Pipeline(f"cudaurisrc uri=file://{tmp_path}/drawn.mkv ! cudayuv2rgb ! appsink"))
    edges = [int(frame.numpy()[20, 30, 0]) for frame in drawn]
    assert len(edges) == 30 and edges[9] == pytest.approx(60, abs=3) and 65 < edges[10] != 220


def test_four_pairs_give_opencvs_homography_and_a_fused_video(tmp_path):
    corners = np.float32([[0, 0], [39, 0], [39, 29], [0, 29]])
    places = np.float32([[80, 10], [150, 14], [146, 80], [84, 70]])
    points = [
        "--points",
        *(f"{x},{y}:{u},{v}" for (x, y), (u, v) in zip(corners, places, strict=True)),
    ]
    write_video(tmp_path / "visible.mkv", np.full((5, 96, 160), 40, np.uint8))
    write_video(tmp_path / "thermal.mkv", np.full((2, 30, 40), 230, np.uint8))
    videos = [tmp_path / f"{name}.mkv" for name in ("visible", "thermal", "fused")]
    (line,) = lines_of("fuse.py", *videos, *points)
    cells = [float(it) for it in line.split('"')[1].strip("<>").split(",")]
    assert cells == pytest.approx(cv2.getPerspectiveTransform(corners, places).ravel(), abs=1e-5)
    frames = [
        it.numpy()
        for it in Pipeline(f"cudaurisrc uri={videos[2].as_uri()} ! cudayuv2rgb ! appsink")
    ]
    assert len(frames) == 5 and frames[4][45, 115, 0] > 150 > 70 > frames[4][45, 10, 0]


def test_crossed_points_are_refused():
    with pytest.raises(subprocess.CalledProcessError):
        lines_of("fuse.py", "--points", "0,0:0,0", "9,0:9,0", "9,9:0,8", "0,9:7,9")


def test_two_equal_pictures_score_the_most_that_qabf_gives(tmp_path):
    squares = (np.indices((32, 32)) // 8).sum(0).astype(np.uint8) % 2 * 200
    for kind in "visible", "infrared":
        (tmp_path / kind).mkdir()
        cv2.imwrite(str(tmp_path / kind / "squares.png"), squares)
    best = 0.9994 / (1 + np.exp(-7.5)) * 0.9879 / (1 + np.exp(-4.4))
    assert float(lines_of("score_fusion.py", tmp_path)[-1].split()[1]) == pytest.approx(
        best, abs=1e-4
    )
