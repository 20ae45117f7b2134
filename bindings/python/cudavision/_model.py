"""Runs the application's own model for a cudaappinfer."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _native
from ._sample import Sample

_DLPACK_CUDA = 2


@dataclass(frozen=True)
class Model:
    function: Callable[[Sample], Any]
    labels: list[str]

    def answer(self, request: _native.Request) -> None:
        batch = Sample(request.batch())
        result = self.function(batch)
        if isinstance(result, list):
            filled = sum(not slot.is_skipped for slot in batch.slots)
            request.give_boxes(_rows_of(result, filled), self.labels)
        else:
            _give_tensors(request, result)


def _rows_of(pictures: list[Any], filled: int) -> list[tuple[int, list[float]]]:
    if len(pictures) < filled:
        raise ValueError(f"The model gave boxes for {len(pictures)} of {filled} pictures")
    rows = []
    for slot, boxes in enumerate(pictures[:filled]):
        table = np.array(boxes.tolist() if hasattr(boxes, "tolist") else boxes, float)
        if table.size and (table.ndim != 2 or table.shape[1] != 6):
            raise ValueError(
                f"The model gave {table.shape} for a picture, but boxes are rows of left, top, "
                "right, bottom, confidence and class. Several tensors go in a tuple, not a list."
            )
        rows += [(slot, row) for row in table.reshape(-1, 6).tolist()]
    return rows


def _dense(tensor: Any) -> Any:
    if hasattr(tensor, "contiguous"):
        return tensor.detach().contiguous()
    if not hasattr(tensor, "__dlpack__"):
        raise TypeError(
            f"The model gave a {type(tensor).__name__}, but must give a list with each picture's "
            "boxes, or a tensor, or a tuple or a dict of them"
        )
    # NumPy does not export what is read-only.
    flags = getattr(tensor, "flags", None)
    is_ready = flags is None or (flags.c_contiguous and getattr(flags, "writeable", True))
    return tensor if is_ready else tensor.copy(order="C")


def _give_tensors(request: _native.Request, result: Any) -> None:
    unnamed = result if isinstance(result, tuple) else (result,)
    named = result.items() if isinstance(result, Mapping) else [("", it) for it in unnamed]
    tensors = [(str(name), _dense(tensor)) for name, tensor in named]
    kind, number = tensors[0][1].__dlpack_device__() if tensors else (None, None)
    device = number if kind == _DLPACK_CUDA else None
    stream = {} if device is None else {"stream": request.stream(device)}
    capsules = [(name, tensor.__dlpack__(**stream)) for name, tensor in tensors]
    # DLPack cannot order a library's later work after our copy, so for others we wait for that.
    torch: Any = sys.modules.get("torch")
    overlaps = bool(stream and torch) and all(torch.is_tensor(it) for _, it in tensors)
    request.give_tensors(device, capsules, sleeps=not overlaps)
    if overlaps:
        theirs = torch.cuda.current_stream(device)
        theirs.wait_stream(torch.cuda.ExternalStream(stream["stream"], device))
        for _, tensor in tensors:
            tensor.record_stream(theirs)
