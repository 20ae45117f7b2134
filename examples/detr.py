"""Exports DETR to ONNX, and compares the pipeline's detections with the model's own Python code.

    pip install torch torchvision transformers timm onnx onnxscript onnxruntime opencv-python
    python examples/detr.py export detr/model.onnx
    python examples/detr.py check detr/model.onnx PICTURE_OR_VIDEO...

`export` also saves Hugging Face's config.json and preprocessor_config.json beside the model.
`check` needs the plugin where GStreamer finds it. It draws on each frame that it compares, in the
folder detr-check, and fails unless both find the same labels with an IoU of at least 0.98.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoImageProcessor, DetrForObjectDetection

NAME = "facebook/detr-resnet-50"
CONFIDENCE, MIN_IOU = 0.7, 0.98
# A score this near the threshold may fall on either side of it.
MARGIN = 0.02
FRAME_STEP = 15


class Found(NamedTuple):
    label: str
    score: float
    edges: list[float]


class Heads(torch.nn.Module):  # type: ignore[misc]
    """The model with the picture as its only input."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixel_values: Any) -> tuple[Any, Any]:
        outputs = self.model(pixel_values=pixel_values)
        return outputs.logits, outputs.pred_boxes


def export(path: Path) -> None:
    model = DetrForObjectDetection.from_pretrained(NAME, attn_implementation="eager").eval()
    model.config.save_pretrained(path.parent)
    AutoImageProcessor.from_pretrained(NAME).save_pretrained(path.parent)
    outputs = ["logits", "pred_boxes"]
    axes = {"pixel_values": {0: "batch", 2: "height", 3: "width"}}
    torch.onnx.export(
        Heads(model).eval(),
        (torch.zeros(2, 3, 480, 640),),
        str(path),
        input_names=["pixel_values"],
        output_names=outputs,
        dynamic_axes=axes | {name: {0: "batch"} for name in outputs},
        dynamo=False,
    )


def frames(path: Path) -> Iterator[tuple[str, NDArray[Any]]]:
    video, index = cv2.VideoCapture(str(path)), 0
    if not video.isOpened():
        sys.exit(f"cannot read {path}")
    while (frame := video.read()[1]) is not None:
        if index % FRAME_STEP == 0:
            yield f"{path.stem}-{index:04}", frame
        index += 1


def by_pipeline(model: Path, frame: NDArray[Any], drawn: Path) -> list[Found]:
    with tempfile.TemporaryDirectory() as folder:
        picture, lines = Path(folder, "frame.png"), Path(folder, "regions.jsonl")
        cv2.imwrite(str(picture), frame)
        command = [
            *["gst-launch-1.0", "-q", "filesrc", f"location={picture}", "!", "pngdec", "!"],
            *["cudaletterbox", "!", "cudainfer", f"model={model}", "!"],
            *["cudaboxes", f"confidence={CONFIDENCE - MARGIN}"],
            *["!", "cudarestore", "!", "cudaoverlay", "!", "tee", "name=fork"],
            *["!", "queue", "!", "cudaregions2json", "!", "filesink", f"location={lines}"],
            *["fork.", "!", "queue", "!", "pngenc", "!", "filesink", f"location={drawn}"],
        ]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
        regions = json.loads(lines.read_text())["regions"]
    return [
        Found(it["label"], it["confidence"], [x, y, x + it["width"], y + it["height"]])
        for it in regions
        for x, y in [(it["x"], it["y"])]
    ]


def by_python(model: Any, processor: Any, frame: NDArray[Any]) -> list[Found]:
    inputs = processor(images=cv2.cvtColor(frame, cv2.COLOR_BGR2RGB), return_tensors="pt")
    with torch.no_grad():
        outputs = model(**inputs)
    height, width = frame.shape[:2]
    (result,) = processor.post_process_object_detection(
        outputs, threshold=CONFIDENCE - MARGIN, target_sizes=[(height, width)]
    )
    # It leaves boxes that reach past the frame as they are.
    boxes = result["boxes"].numpy().clip(0, [width, height] * 2).tolist()
    labels = [model.config.id2label[label] for label in result["labels"].tolist()]
    return list(map(Found, labels, result["scores"].tolist(), boxes))


def iou(first: Found, second: Found) -> float:
    a, b = np.reshape(first.edges, (2, 2)), np.reshape(second.edges, (2, 2))
    shared = (np.minimum(a[1], b[1]) - np.maximum(a[0], b[0])).clip(0).prod()
    return float(shared / ((a[1] - a[0]).prod() + (b[1] - b[0]).prod() - shared))


def matches(some: list[Found], others: list[Found]) -> list[float]:
    """For each sure detection among `some`, its IoU with the best of the same label."""
    return [
        max((iou(one, other) for other in others if other.label == one.label), default=0)
        for one in some
        if one.score > CONFIDENCE
    ]


def check(path: Path, media: list[Path]) -> None:
    model = DetrForObjectDetection.from_pretrained(NAME).eval()
    processor, folder = AutoImageProcessor.from_pretrained(NAME), Path("detr-check")
    folder.mkdir(exist_ok=True)
    objects, ious = 0, list[float]()
    for name, frame in (named for file in media for named in frames(file)):
        theirs = by_python(model, processor, frame)
        ours = by_pipeline(path, frame, folder / f"{name}.png")
        found = matches(theirs, ours)
        objects, ious = objects + len(found), ious + found + matches(ours, theirs)
        print(name, [it.label for it in theirs if it.score > CONFIDENCE], np.round(found, 4))
    print(f"{objects} objects; the lowest IoU is {min(ious, default=0):.4f}")
    sys.exit(min(ious, default=0) < MIN_IOU)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("command", choices=["export", "check"])
    parser.add_argument("model", type=Path)
    parser.add_argument("media", type=Path, nargs="*")
    arguments = parser.parse_args()
    if arguments.command == "export":
        export(arguments.model)
    else:
        check(arguments.model, arguments.media)
