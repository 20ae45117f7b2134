"""Cameras through a second model, and through a compiled PyTorch model.

Usage: models.py CLIP.mp4 [DETECTOR.onnx RESNET18.onnx]

With no files it runs the PyTorch model.
"""

import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import cudavision
import detector
import torch

CAMERAS, SECONDS = 32, 4


def frames_a_second(clip: Path, chain: str, model: Callable[[Any], Any] | None = None) -> float:
    cameras = " ".join(f"cudaurisrc name=c{index} loop=true ! b." for index in range(CAMERAS))
    description = f"cudabatch name=b ! {chain} ! fakesink sync=false {cameras}"
    with cudavision.Pipeline(description) as pipeline:
        for index in range(CAMERAS):
            pipeline[f"c{index}::uri"] = clip.resolve().as_uri()
        if model:
            pipeline.set_model(model)

        def progress_after(seconds: float) -> tuple[int, float]:
            with suppress(TimeoutError):
                pipeline.pull(seconds)
            return sum(it["frames"] for it in pipeline["b::stats"]["cameras"]), time.monotonic()

        # Until then models are being built.
        while progress_after(1)[0] < 20 * CAMERAS:
            pass
        (first, start), (last, end) = progress_after(1), progress_after(SECONDS)
    return (last - first) / (end - start)


def alone(model: Any) -> float:
    pictures = torch.zeros(
        CAMERAS, 3, detector.SIDE, detector.SIDE, dtype=torch.half, device="cuda"
    )
    for rounds in (5, 200):
        start = time.monotonic()
        for _ in range(rounds):
            model(pictures)
        torch.cuda.synchronize()
    return rounds * CAMERAS / (time.monotonic() - start)


def second_model(clip: Path, detector_path: str, classifier_path: str) -> None:
    tracked = f"cudainfer provider=cuda model={detector_path} ! cudaboxes ! cudatrack"
    second = f"cudacrop refresh=0 ! cudainfer provider=cuda model={classifier_path} ! cudaclassify"
    first, both = (frames_a_second(clip, it) for it in (tracked, f"{tracked} ! {second}"))
    print(f"| the detector and the tracker | {first:.0f} | |")
    print(f"| and ResNet-18 on each new track | {both:.0f} | {both / first:.2f} |")


def compiled_model(clip: Path) -> None:
    network = detector.Detector().eval().half().cuda().to(memory_format=torch.channels_last)
    compiled = torch.compile(network)
    with torch.inference_mode(), torch.cuda.stream(torch.cuda.Stream()):
        limits = alone(compiled), frames_a_second(clip, "other/tensors,types=float16")
        queue = "queue max-size-buffers=1 max-size-bytes=0"
        chain = f"other/tensors,types=float16 ! {queue} ! cudaappinfer ! {queue} ! cudaboxes"
        rate = frames_a_second(clip, chain, lambda batch: compiled(torch.from_dlpack(batch)))
    print(f"| the compiled detector alone | {limits[0]:.0f} | |\n| no model | {limits[1]:.0f} | |")
    print(f"| the compiled detector, to boxes | {rate:.0f} | {rate / min(limits):.2f} |")


if __name__ == "__main__":
    print(f"| {CAMERAS} streams, with other models | Frames/s | Share |\n| --- | --: | --: |")
    clip, *files = sys.argv[1:]
    if files:
        second_model(Path(clip), *files)
    else:
        compiled_model(Path(clip))
