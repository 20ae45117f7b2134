"""Times `cudatrack` beside Roboflow's trackers, on files of JSON Lines from `cudaregions2json`.

Usage: peer_trackers.py BENCH_CAMERAS REGIONS.jsonl...

Needs `pip install trackers`. A peer's time is that of its `update` alone.
"""

import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import supervision
import trackers

PEERS = ["SORT", "ByteTrack", "OCSORT", "BoTSORT", "CBIoU"]


def detections_of(frame: dict[str, Any]) -> Any:
    keys = ["x", "y", "width", "height", "confidence"]
    rows = np.array([[region[key] for key in keys] for region in frame["regions"]]).reshape(-1, 5)
    rows[:, 2:4] += rows[:, :2]
    return supervision.Detections(rows[:, :4], confidence=rows[:, 4])


def microseconds(peer: str, frames: list[dict[str, Any]]) -> float:
    tracker = getattr(trackers, f"{peer}Tracker")(
        frame_rate=1e9 / (frames[1]["pts"] - frames[0]["pts"])
    )
    inputs = [detections_of(frame) for frame in frames]
    start = time.perf_counter()
    for detections in inputs:
        tracker.update(detections)
    return (time.perf_counter() - start) * 1e6 / len(frames)


def main(bench_cameras: str, *files: str) -> None:
    print(
        "| Sequence | `cudatrack`, µs a frame | Fastest peer | Ratio |\n| --- | --: | --: | --: |"
    )
    for file in files:
        table = subprocess.check_output([bench_cameras, "tracking", file], text=True)
        ours = float(table.splitlines()[-1].split("|")[-3])
        frames = [json.loads(line) for line in Path(file).read_text().splitlines()]
        best, peer = min((microseconds(peer, frames), peer) for peer in PEERS)
        print(f"| {Path(file).stem} | {ours:.1f} | {best:.0f} ({peer}) | {ours / best:.3f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
