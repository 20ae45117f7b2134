"""Runs a pipeline, and gives what reaches its appsinks."""

import logging
import math
import re
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from . import _native
from ._model import Model
from ._pygobject import address_of
from ._sample import Sample
from ._slot import Event

_LOG = logging.getLogger("cudavision")
# Python runs signal handlers only between two waits.
_LONGEST_WAIT = 0.05
_APPSINK_WITH_SYNC = re.compile(r"\bappsink(\s+[\w-]+\s*=\s*(\"[^\"]*\"|\S+))*?\s+sync\s*=")


def _as_text(value: object) -> str:
    if isinstance(value, list | tuple):
        return f"<{','.join(map(_as_item, value))}>"
    return str(value).lower() if isinstance(value, bool) else str(value)


def _as_item(value: object) -> str:
    if isinstance(value, str):
        return '(string)"' + re.sub(r'["\\]', r"\\\g<0>", value) + '"'
    return _as_text(value)


class Pipeline(Iterator[Sample]):
    """A description as for gst-launch-1.0. Iterating starts it, and gives its appsinks' samples.

    Unless the description says otherwise, an appsink prefers CUDA memory, holds two samples, and
    does not wait for the clock. An error raises `Error`; warnings go to the logger "cudavision".
    It stops at its end, at an error, on `close`, and when it is garbage-collected.
    """

    def __init__(self, description: str) -> None:
        self._native = _native.Pipeline(description, bool(_APPSINK_WITH_SYNC.search(description)))
        self._close = weakref.finalize(self, self._native.close)
        self._has_started = False
        self._models: dict[str, Model] = {}

    def set_model(
        self, function: Callable[[Sample], Any], name: str | None = None, labels: Iterable[str] = ()
    ) -> None:
        """Gives a model to the cudaappinfer of that name, or to the only one.

        `function` takes each batch, on the thread that iterates. It returns a list with each
        picture's boxes, as rows of left, top, right, bottom, confidence and an index into `labels`.
        Or it returns a tensor, or a tuple or a dict of them, for cudaboxes or cudaclassify.
        Its exception closes the pipeline, and comes out of the iteration.
        """
        self._models[self._native.serve(name)] = Model(function, list(labels))

    def _run_a_model(self) -> None:
        if request := self._native.take_request():
            try:
                self._models[request.name()].answer(request)
            except BaseException:
                request.close()
                self.close()
                raise

    def start(self) -> None:
        if self._has_started or not self._close.alive:
            return
        self._has_started = True
        try:
            self._native.start()
        except _native.Error:
            self.close()
            raise

    def pull(self, timeout: float | None = None) -> Sample | None:
        """The next sample, or None at the end. Raises TimeoutError after `timeout` seconds."""
        self.start()
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while True:
            has_ended, left = self._native.has_ended(), deadline - time.monotonic()
            try:
                polled = self._native.poll(min(max(0, left), _LONGEST_WAIT))
            except _native.Error:
                self.close()
                raise
            self._run_a_model()
            self._log_warnings()
            if polled:
                return Sample(*polled)
            if has_ended:
                self.close()
                return None
            if left <= 0:
                raise TimeoutError(f"No sample came within {timeout} s")

    def __next__(self) -> Sample:
        if (sample := self.pull()) is None:
            raise StopIteration
        return sample

    def take_events(self) -> list[Event]:
        """All that cudarules has found since the last call, up to the latest 100,000.

        That includes events with no frame, such as the exits at the end of a stream.
        """
        return [Event(*fields) for fields in self._native.take_events()]

    def send_eos(self) -> None:
        """Ends the sources, so that files get finished. Go on iterating until it ends."""
        self.start()
        self._native.send_eos()

    def close(self) -> None:
        """Stops at once. Samples stay valid."""
        self._close()
        self._log_warnings()

    def __enter__(self) -> "Pipeline":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getitem__(self, path: str) -> Any:
        """A property, as "element::property". A structure is a dict, and an enum its nick."""
        return self._native.get(path)

    def __setitem__(self, path: str, value: object) -> None:
        """Text stays text here, so this is the place for URIs and file names."""
        self._native.set(path, _as_text(value))

    def _log_warnings(self) -> None:
        for warning in self._native.take_warnings():
            _LOG.warning("%s", warning)


def prepare_sink(appsink: object) -> None:
    """Makes a PyGObject pipeline give that appsink CUDA memory, in PyTorch's context.

    Call it before the pipeline starts.
    """
    _native.prepare_sink(address_of(appsink, "Element"))
