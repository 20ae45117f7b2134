"""What cudagate keeps of real footage, judged by what the ungated model finds in it.

Usage: gate_footage.py MODEL.onnx VIDEO...

It needs the plugin in GST_PLUGIN_PATH, and a model of COCO's classes.
"""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

PERSON = ("0", "person")


class Box(NamedTuple):
    label: str
    x: float
    y: float
    width: float
    height: float

    def iou(self, other: "Box") -> float:
        across = min(self.x + self.width, other.x + other.width) - max(self.x, other.x)
        down = min(self.y + self.height, other.y + other.height) - max(self.y, other.y)
        shared = max(across, 0) * max(down, 0)
        return shared / (self.width * self.height + other.width * other.height - shared)


def lines(video: str, chain: list[str]) -> list[dict[str, Any]]:
    source = ["cudaurisrc", f"uri={video}", "!", "cudaletterbox", "!"]
    command = ["gst-launch-1.0", "-q", *source, *chain, "!", "cudaregions2json", "!", "fdsink"]
    return [json.loads(line) for line in subprocess.check_output(command).splitlines()]


def has_moving_box(boxes: list[list[Box]], frame: int, rate: float) -> bool:
    """A box moves if a neighbouring frame has it too, and none 0.5 to 2 s away has it in place.

    One that is in just the same place at some later or earlier time is a fixture, which the model
    finds only now and then.
    """

    def overlaps(box: Box, distances: range, least: float) -> bool:
        frames = (frame + sign * distance for distance in distances for sign in (-1, 1))
        others = (other for it in frames if 0 <= it < len(boxes) for other in boxes[it])
        return any(box.iou(other) > least for other in others)

    near, far = range(round(rate / 2), round(2 * rate)), range(round(2 * rate), len(boxes))
    return any(
        overlaps(box, range(1, 2), 0.3)
        and not (overlaps(box, near, 0.8) or overlaps(box, far, 0.98))
        for box in boxes[frame]
    )


def row(model: str, video: str) -> None:
    detector = ["cudainfer", f"model={model}", "!", "cudaboxes", "confidence=0.5"]
    ungated, gated = lines(video, detector), lines(video, ["cudagate", "!", *detector])
    rate = (len(ungated) - 1) * 1e9 / (ungated[-1]["pts"] - ungated[0]["pts"])
    boxes = [
        [Box(*(it[name] for name in Box._fields)) for it in line["regions"]] for line in ungated
    ]
    frames, near = range(len(boxes)), round(2 * rate)
    moves = [has_moving_box(boxes, frame, rate) for frame in frames]
    is_busy = [moves[frame] or any(it.label in PERSON for it in boxes[frame]) for frame in frames]
    is_empty = [not any(is_busy[max(frame - near, 0) : frame + near + 1]) for frame in frames]

    def cells(chosen: list[bool], is_skipped: bool) -> str:
        skips = [line.get("skipped", False) for line, it in zip(gated, chosen, strict=True) if it]
        return f"{len(skips)} | " + (f"{skips.count(is_skipped) / len(skips):.1%}" if skips else "")

    print(
        f"| {Path(video).stem} | {len(boxes)} | {cells(moves, False)} | {cells(is_empty, True)} |"
    )


if __name__ == "__main__":
    print(
        "| Footage | Frames | With a moving object | Kept | Empty | Skipped |\n| --- |"
        + " --: |" * 5
    )
    for path in sys.argv[2:]:
        row(sys.argv[1], path)
