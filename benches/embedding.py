"""Python receiving batches from 32 decoders, beside the same pipeline into fakesink.

Usage: embedding.py CLIP.mp4
"""

import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import cudavision
import torch

CAMERAS, ROUNDS, SECONDS = 32, 3, 2.5
SINKS = {"`fakesink`": "fakesink enable-last-sample=false", "Python and PyTorch": "appsink"}


def consume(pipeline: cudavision.Pipeline, seconds: float) -> None:
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        batch = next(pipeline)
        # Reads each slot, on the host and on the GPU.
        torch.from_dlpack(batch)[: len(batch.slots), :, 320].sum()


def frames_a_second(clip: Path, sink: str) -> float:
    cameras = (f"cudaurisrc name=c{index} loop=true ! b." for index in range(CAMERAS))
    with cudavision.Pipeline(f"cudabatch name=b ! {sink} {' '.join(cameras)}") as pipeline:
        for index in range(CAMERAS):
            pipeline[f"c{index}::uri"] = clip.resolve().as_uri()
        spend: Callable[[float], None] = time.sleep
        if sink == "appsink":
            spend = lambda seconds: consume(pipeline, seconds)  # noqa: E731

        def progress_after(seconds: float) -> tuple[int, float]:
            spend(seconds)
            return sum(it["frames"] for it in pipeline["b::stats"]["cameras"]), time.monotonic()

        pipeline.start()
        while progress_after(0.5)[0] < 10 * CAMERAS:
            pass
        (first, start), (last, end) = progress_after(0), progress_after(SECONDS)
    return (last - first) / (end - start)


def main(clip: Path) -> None:
    torch.zeros(1).cuda()
    rounds = [[frames_a_second(clip, sink) for sink in SINKS.values()] for _ in range(ROUNDS)]
    rates = [statistics.median(column) for column in zip(*rounds, strict=True)]
    print(f"| {CAMERAS} streams, flat out, into | Frames/s | Ratio |\n| --- | --: | --: |")
    for name, rate in zip(SINKS, rates, strict=True):
        print(f"| {name} | {rate:.0f} | {rate / rates[0]:.3f} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
