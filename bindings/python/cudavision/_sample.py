"""What an appsink gives."""

from functools import cached_property
from typing import Any

from . import _native
from ._pygobject import address_of
from ._slot import Attribute, Event, Mask, Region, Slot
from ._tensor import Array, Layout, Tensor


def _region(*fields: Any) -> Region:
    *values, (track, is_predicted, zones, number, parent, mask, answers) = fields
    attributes = {name: Attribute(label, sure, tuple(row)) for name, label, sure, row in answers}
    values += [track, is_predicted, tuple(zones), number, parent, mask and Mask(*mask), attributes]
    return Region(*values)


class Sample(Array):
    """Tensors or a video frame, with their source frames. With one tensor, it acts as that.

    `Sample(gst_sample)` wraps a `Gst.Sample` from an application's own appsink.
    """

    def __init__(self, sample: object, sink: str | None = None) -> None:
        if not isinstance(sample, _native.Sample):
            sample = _native.Sample(address_of(sample, "Sample"))
        self._native = sample
        self.sink = sink
        """The name of the `Pipeline`'s appsink that it came from."""
        self.device = sample.device()
        """The GPU that has the memory; None if the host has it."""
        self.pts = sample.pts()
        """In nanoseconds."""
        self.format = sample.video_format()
        """Of video, as in its caps; else None."""
        self.tensors = [
            Tensor(Layout(sample, index, name, dtype, tuple(shape), tuple(strides)))
            for index, (name, dtype, shape, strides) in enumerate(sample.tensors())
        ]
        """Each tensor, or each plane of video. Anything else, such as JSON, is a row of bytes."""

    @property
    def _layout(self) -> Layout:
        if len(self.tensors) != 1:
            raise ValueError(f"The sample has {self.tensors}: take one of sample.tensors")
        return self.tensors[0]._layout

    @cached_property
    def slots(self) -> list[Slot]:
        """The source frames, in the batch's order. Video that is not derived has one, itself."""
        slots = []
        for fields in self._native.slots():
            source, pts, size, content, ways, found = fields[:6]
            place = source, pts, size, tuple(content), tuple(ways[0]), tuple(ways[1])
            regions = [_region(*region) for region in found]
            events = tuple(Event(*event) for event in fields[10])
            slots.append(Slot(*place, regions, *fields[6:10], events, fields[11]))
        return slots

    @property
    def regions(self) -> list[Region]:
        """Of all slots."""
        return [region for slot in self.slots for region in slot.regions]

    @property
    def events(self) -> list[Event]:
        """Of all slots. `Pipeline.take_events` also has those with no frame."""
        return [event for slot in self.slots for event in slot.events]

    def to_source(self, boxes: Any, slot: int | None = None) -> Any:
        """`Slot.to_source` of the slot with that index, or of the only one."""
        if slot is None and len(self.slots) != 1:
            raise ValueError(f"The sample has {len(self.slots)} slots: say which the boxes are of")
        return self.slots[slot or 0].to_source(boxes)

    def __repr__(self) -> str:
        return f"Sample(tensors={self.tensors}, device={self.device}, pts={self.pts})"
