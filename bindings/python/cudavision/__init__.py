"""GStreamer pipelines whose tensors and frames reach PyTorch, CuPy and NumPy with no copy.

>>> for batch in Pipeline("videotestsrc num-buffers=1 ! cudaletterbox ! other/tensors ! appsink"):
...     batch.shape, batch.slots[0].source_size
((1, 3, 640, 640), (320, 240))
"""

from ._native import Error, __version__, register
from ._pipeline import Pipeline, prepare_sink
from ._sample import Sample
from ._slot import Attribute, Event, Mask, Region, Slot
from ._tensor import Tensor

__all__ = [
    "Attribute",
    "Error",
    "Event",
    "Mask",
    "Pipeline",
    "Region",
    "Sample",
    "Slot",
    "Tensor",
    "__version__",
    "prepare_sink",
    "register",
]
