"""The GPU time of `cudaboxes` for a batch of 32 outputs of YOLOv8."""

import ctypes
from ctypes import c_uint64, c_void_p
from functools import partial

import cupy
import numpy as np
import timing
from jobs import BATCH, SIDE, Array

ANCHORS, CLASSES = 8400, 80
HEADER = [f"cudaboxes, {BATCH}x{4 + CLASSES}x{ANCHORS}: candidates", "Boxes", "Floor", "Ours"]
# The type, the candidates in a frame, and the objects that they crowd around.
CASES = [
    ("float32", 300, 30),
    ("float32", 300, 300),
    ("float16", 300, 30),
    ("float32", 1000, 100),
    ("float32", ANCHORS, 100),
]


def outputs(element_type: str, candidates: int, objects: int) -> Array:
    random = np.random.default_rng(1)
    tensor = random.random((BATCH, 4 + CLASSES, ANCHORS), np.float32) / 5
    for slot in tensor:
        owners, anchors = np.arange(candidates) % objects, random.permutation(ANCHORS)[:candidates]
        boxes = random.uniform([0, 0, 40, 40], [SIDE, SIDE, 120, 120], (objects, 4))
        slot[:4, anchors] = (boxes[owners] + random.normal(0, 2, (candidates, 4))).T
        # Few classes, as on a street, which leaves the most pairs to compare.
        slot[4 + owners % 3, anchors] = random.uniform(0.3, 1, candidates)
    return tensor.astype(element_type)


def row(library: ctypes.CDLL, element_type: str, candidates: int, objects: int) -> list[str]:
    tensor, stream = outputs(element_type, candidates, objects), cupy.cuda.get_current_stream()
    library.boxes_new.restype = c_void_p
    job = c_void_p(library.boxes_new(element_type == "float16", c_void_p(stream.ptr)))
    copies = [cupy.asarray(tensor) for _ in range(timing.frames_to_rotate(tensor.nbytes))]
    calls = [partial(library.boxes_launch, job, c_uint64(copy.data.ptr)) for copy in copies]
    calls[0]()
    stream.synchronize()
    if (found := library.boxes_check(job, tensor.ctypes)) < 0:
        raise ValueError("the backends find different boxes")
    time = timing.microseconds(calls)
    library.boxes_free(job)
    floor = timing.floor(tensor.nbytes, len(copies))
    return [
        f"{element_type}, {candidates} of {objects} objects",
        f"{found / BATCH:.0f}",
        f"{floor:.1f}",
        f"{time:.1f}",
    ]
