"""Times our kernels, the copy floor and the peers on one GPU, and prints Markdown tables.

Usage: run.py LIBBENCH_KERNELS.SO [FILTER]

FILTER is a regular expression that selects rows: by title in the first table, and in the others by
the table's heading and the case, as in "Blobs.*spiral 4". Every time that went into the tables is
also written to standard error. docs/performance.md has the method.
"""

import ctypes
import os
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Iterable
from functools import partial
from types import ModuleType

import blobs
import boxes
import cupy
import cuts
import cv2
import cvcuda
import filters
import fusion
import masks
import numpy as np
import peer_cvcuda
import peer_npp
import timing
from jobs import INSPECTION, JOBS, Array, Job
from ours import Ours
from timing import Binder, Call, DeviceArray

# Peers round and convert colours in their own ways. This mean difference from OpenCV, as a share
# of the result's spread, allows for that; an unrelated picture has about 1.1.
PEER_TOLERANCE = 0.3
COLD_STARTS = ["cudayuv2rgb", "cudaletterbox", "cudamorph", f'cudamorph steps="{INSPECTION}"']
# Each has a HEADER, and a `row` for each of its CASES.
OWN_TABLES: list[ModuleType] = [cuts, boxes, blobs, masks, filters, fusion]
COLD_TITLE = "First frame, in seconds"
PIPELINE_TITLE = "a frozen 1080p NV12 frame to RGB in gst-launch"


def without_spare_columns(made: DeviceArray, wanted: Array) -> DeviceArray:
    return made[:, : wanted.shape[1]]


def checked_time(
    bind: Binder, frames: list[tuple[DeviceArray, DeviceArray]], wanted: Array, tolerance: float
) -> float:
    for _, target in frames:
        target.fill(77)
    calls = [bind(source, target) for source, target in frames]
    calls[-1]()
    made = without_spare_columns(frames[-1][1], wanted)
    difference = cupy.abs(made.astype(float) - cupy.asarray(wanted)).mean()
    if not float(difference) <= (tolerance and tolerance * wanted.std(dtype=float)):
        raise ValueError(f"the result is {float(difference):.3g} off OpenCV's on average")
    return timing.microseconds(calls)


def cpu_ratio(ours: Ours, job: Job, frame: Array, wanted: Array) -> float:
    made = job.blank_output(frame)
    calls: list[Call] = [partial(ours.run_on_cpu, frame, made), partial(job.by_opencv, frame)]
    our_time, opencv_time = (min(timeit.repeat(call, number=1, repeat=3)) for call in calls)
    if not np.array_equal(without_spare_columns(made, wanted), wanted):
        raise ValueError(f"{job.title}: the CPU backend differs from OpenCV")
    return our_time / opencv_time


def kernel_row(library: ctypes.CDLL, job: Job) -> list[str]:
    frame = job.random_input()
    ours = Ours(library, job.description)
    blank = job.blank_output(frame)
    wanted = job.by_opencv(frame) if job.is_in_opencv else blank
    if not job.is_in_opencv:
        ours.run_on_cpu(frame, wanted)
    count = timing.frames_to_rotate(job.bytes_needed(frame))
    on_device = cupy.asarray(frame)
    frames = [(on_device.copy(), cupy.empty(blank.shape, blank.dtype)) for _ in range(count)]

    floor = timing.floor(job.bytes_needed(frame) + blank.nbytes, count)
    time = checked_time(ours.bind, frames, wanted, tolerance=0)
    has_cpu_time = job.is_in_opencv and job.operation != "batch"
    on_cpu = f"{cpu_ratio(ours, job, frame, wanted):.1f}" if has_cpu_time else ""
    ours.close()

    peers = []
    for peer in (peer_cvcuda, peer_npp):
        times = []
        for name, bind in peer.ways(job) if job.has_peers else []:
            try:
                times.append(checked_time(bind, frames, wanted, PEER_TOLERANCE))
                outcome = f"{times[-1]:.2f} µs"
            except (RuntimeError, ValueError) as error:
                outcome = f"left out, {error}"
            print(f"{job.title}: {peer.__name__} {name}: {outcome}", file=sys.stderr)
        peers.append(min(times, default=0))
    lead = min(filter(None, peers), default=0) / time
    return [
        job.title,
        *(f"{floor:.1f}", f"{time:.1f}", f"{time / floor:.2f}"),
        *(f"{peer:.1f}" if peer else "" for peer in peers),
        f"{lead:.1f}x" if lead else "",
        on_cpu,
    ]


def pipeline_seconds(element: str, frames: int) -> float:
    on_device = "video/x-raw(memory:CUDAMemory)"
    description = (
        "videotestsrc num-buffers=1 pattern=snow ! video/x-raw,format=NV12,width=1920,height=1080"
        f" ! cudaupload ! {on_device} ! imagefreeze num-buffers={frames}"
        f" ! {element} ! {on_device},format=RGB ! fakesink sync=false"
    )
    log = subprocess.check_output(["gst-launch-1.0", *description.split()], text=True)
    (seconds,) = re.findall(r"Execution ended after 0:00:(\S+)", log)
    return float(seconds)


def pipeline_row() -> list[str]:
    """A short run is subtracted from a long one, which leaves the steady state."""
    short, long = 5_000, 65_000
    times: dict[str, list[float]] = {"cudayuv2rgb backend=cuda": [], "cudaconvertscale": []}
    for _ in range(3):
        for element, samples in times.items():
            seconds = pipeline_seconds(element, long) - pipeline_seconds(element, short)
            samples.append(seconds * 1e6 / (long - short))
    print(f"{PIPELINE_TITLE}: {times}", file=sys.stderr)
    ours, upstream = map(statistics.median, times.values())
    return [PIPELINE_TITLE, f"{ours:.1f}", f"{upstream:.1f}", f"{ours / upstream:.2f}"]


def cold_start_row(element: str) -> list[str]:
    """The wall time of a whole process that makes one frame, with and without compiled kernels."""
    source = "videotestsrc num-buffers=1 ! video/x-raw,format=NV12,width=1920,height=1080"
    command = [
        "gst-launch-1.0",
        "-q",
        *shlex.split(f"{source} ! {element} backend=cuda ! fakesink"),
    ]
    # Has GStreamer scan its plugins, and the system read the files.
    subprocess.check_call(command)
    with tempfile.TemporaryDirectory() as cache:
        launch = partial(
            subprocess.check_call, command, env=os.environ | {"CUDA_CACHE_PATH": cache}
        )
        cold, warm = timeit.repeat(launch, number=1, repeat=2)
    return [
        element.replace(f'steps="{INSPECTION}"', "with the inspection chain"),
        f"{cold:.2f}",
        f"{warm:.2f}",
    ]


def print_table(header: list[str], rows: Iterable[list[str]]) -> None:
    """Each row is printed as it comes, so that a failure loses none."""
    for index, row in enumerate(rows):
        if index == 0:
            print(f"\n| {' | '.join(header)} |\n| --- |{' --: |' * (len(header) - 1)}")
        print(f"| {' | '.join(row)} |")


def main(library_path: str, selection: str = "") -> None:
    cv2.setNumThreads(1)
    library, is_chosen = ctypes.CDLL(library_path), partial(re.search, selection)
    subprocess.check_call(
        ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    )
    print(f"CV-CUDA {cvcuda.__version__}, OpenCV {cv2.__version__}; µs a frame")
    peers = ["CV-CUDA", "NPP", "Lead over the best peer"]
    with cupy.cuda.Stream():
        print_table(
            ["Job", "Floor", "Ours", "Ours / floor", *peers, "CPU backend / OpenCV"],
            (kernel_row(library, job) for job in JOBS if is_chosen(job.title)),
        )
        for table in OWN_TABLES:
            heading = table.HEADER[0]
            cases = [it for it in table.CASES if is_chosen(" ".join(map(str, [heading, *it])))]
            print_table(table.HEADER, (table.row(library, *case) for case in cases))
    if is_chosen(PIPELINE_TITLE):
        print_table(["Pipeline", "cudayuv2rgb", "cudaconvertscale", "Ratio"], [pipeline_row()])
    if is_chosen(cuts.WALL_TITLE):
        print_table(["Wall", "cudamosaic", "cudacompositor", "Ratio"], [cuts.wall_row()])
    if is_chosen(COLD_TITLE):
        header = [COLD_TITLE, "Empty driver cache", "Filled cache"]
        print_table(header, map(cold_start_row, COLD_STARTS))


if __name__ == "__main__":
    main(*sys.argv[1:])
