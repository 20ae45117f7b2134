"""What a sample says of its source frames. Coordinates are pixel edges."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native


@dataclass(frozen=True, slots=True)
class Mask:
    """An object's pixels, as COCO's run lengths. They lie over its box, each edge rounded up."""

    size: tuple[int, int]
    """Rows and columns. Only a box with a side over 1,024 has more pixels than its mask."""
    counts: str

    def numpy(self) -> NDArray[np.bool_]:
        pixels = _native.mask_pixels(self.size, self.counts)
        return np.frombuffer(pixels, np.bool_).reshape(self.size)


@dataclass(frozen=True, slots=True)
class Attribute:
    """An answer of cudaclassify: a label with its confidence, or an embedding of length 1."""

    label: str | None
    confidence: float | None
    embedding: tuple[float, ...]


@dataclass(frozen=True, slots=True)
class Region:
    """Something that was found in a source frame, in that frame's pixels."""

    label: str
    x: float
    y: float
    width: float
    height: float
    class_id: int | None
    confidence: float | None
    area: float | None
    centroid: tuple[float, float] | None
    angle: float | None = None
    """The box is turned clockwise about its centre by so many degrees."""
    keypoints: tuple[tuple[float, float, float], ...] = ()
    """x, y and a confidence from 0 to 1."""
    track: int | None = None
    """The number that cudatrack gave its object."""
    is_predicted: bool = False
    """Whether the box is the tracker's, on a frame that no model saw."""
    zones: tuple[str, ...] = ()
    """The zones of cudarules that it is in."""
    id: int | None = None
    """cudacrop numbers the regions of each frame."""
    parent: int | None = None
    """The id of the region in whose crop it was found."""
    mask: Mask | None = None
    attributes: dict[str, Attribute] = field(default_factory=dict, hash=False)


@dataclass(frozen=True, slots=True)
class Event:
    """A track has crossed a line, or entered, left or stayed in a zone."""

    type: str
    """One of "cross", "enter", "exit" and "dwell"."""
    rule: str
    track: int
    label: str
    direction: str | None
    """The side that a crossing ends on: "left" or "right"."""
    source: int
    """This and the rest are as in `Slot`. An event with no frame has its camera's last."""
    camera: str | None
    pts: int | None
    time: datetime | None


@dataclass(frozen=True, slots=True)
class Slot:
    """One source frame, and where it lies in the picture that was derived from it."""

    source: int
    """The number of the cudabatch pad, else 0."""
    pts: int | None
    """The source frame's timestamp, in nanoseconds."""
    source_size: tuple[int, int]
    """Width and height."""
    content: tuple[int, ...]
    """x, y, width and height of the part of the picture that is not padding."""
    to_output_matrix: tuple[float, ...]
    """2x3, row by row."""
    to_source_matrix: tuple[float, ...]
    regions: list[Region]
    is_truncated: bool
    """Whether cudablobs found more than it may list."""
    camera: str | None
    """The `camera` of its cudaurisrc."""
    time: datetime | None
    """When a live frame was taken, in UTC."""
    is_skipped: bool = False
    """Whether cudagate kept the frame from the model. Such entries follow the tensor's slots."""
    events: tuple[Event, ...] = ()
    """What cudarules found on this frame."""
    region: int | None = None
    """In a tensor of cudacrop's, the id of the region that it shows."""

    def to_source(self, boxes: Any) -> Any:
        """Maps boxes in the picture to the source frame, and clips them to it.

        The last axis starts with left, top, right and bottom; what follows is kept. An array of
        PyTorch, CuPy or NumPy gives a new one of its kind, on its device; a list gives NumPy's.
        """
        if not hasattr(boxes, "dtype"):
            boxes = np.array(boxes, float)
        if tuple(boxes.shape) == (0,):
            boxes = boxes.reshape(0, 4)
        if not boxes.shape or boxes.shape[-1] < 4:
            raise ValueError(f"A box needs four numbers, but the shape is {tuple(boxes.shape)}")
        # Half floats are a pixel apart from 1024 on.
        if boxes.dtype.itemsize < 4:
            boxes = boxes.float() if hasattr(boxes, "float") else boxes.astype("float32")
        mapped = boxes * 1.0
        for corner in (0, 2):
            x, y = boxes[..., corner], boxes[..., corner + 1]
            for axis, side in enumerate(self.source_size):
                by_x, by_y, shift = self.to_source_matrix[3 * axis : 3 * axis + 3]
                mapped[..., corner + axis] = (x * by_x + y * by_y + shift).clip(0, side)
        return mapped
