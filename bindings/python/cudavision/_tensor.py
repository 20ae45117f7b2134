"""A sample's memory, under the protocols that array libraries read."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _native

_DLPACK_CPU, _DLPACK_CUDA = 1, 2
_LEGACY_DEFAULT_STREAM, _NO_STREAM = 1, -1


@dataclass(frozen=True)
class Layout:
    sample: _native.Sample
    index: int
    name: str
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def interface(self, address: int, is_read_only: bool) -> dict[str, Any]:
        typestr, data = np.dtype(self.dtype).str, (address, is_read_only)
        fields = {"shape": self.shape, "strides": self.strides, "typestr": typestr, "data": data}
        return {"version": 3, **fields}

    @property
    def __array_interface__(self) -> dict[str, Any]:
        return self.interface(self.sample.host_address(self.index), is_read_only=True)


class Array(ABC):
    """Memory that lives as long as any array made from it. Other branches may share it."""

    @property
    @abstractmethod
    def _layout(self) -> Layout: ...

    @property
    def shape(self) -> tuple[int, ...]:
        return self._layout.shape

    @property
    def strides(self) -> tuple[int, ...]:
        """In bytes."""
        return self._layout.strides

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self._layout.dtype)

    def numpy(self) -> NDArray[Any]:
        """A read-only view on the host. CUDA memory is waited for and downloaded, once."""
        return np.asarray(self._layout)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        device = self._layout.sample.device()
        return (_DLPACK_CPU, 0) if device is None else (_DLPACK_CUDA, device)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        layout, own_device = self._layout, self.__dlpack_device__()
        target = tuple(dl_device or own_device)
        if target not in (own_device, (_DLPACK_CPU, 0)) or (target != own_device and copy is False):
            raise BufferError(f"The memory is on the DLPack device {own_device}, not on {target}")
        if copy and target == (_DLPACK_CPU, 0):
            return self.numpy().copy().__dlpack__()
        if copy:
            raise BufferError("Take the tensor as it is, and then copy it")
        first = None if stream == _NO_STREAM else stream or _LEGACY_DEFAULT_STREAM
        device = target[1] if target[0] == _DLPACK_CUDA else None
        return layout.sample.dlpack(layout.index, device, first, (max_version or (0, 0))[0] >= 1)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        layout = self._layout
        if layout.sample.device() is None:
            raise AttributeError("The sample is in host memory")
        address = layout.sample.device_address(layout.index, None)
        # PyTorch would ignore a stream here, and refuses memory that is marked read-only.
        layout.sample.wait()
        return layout.interface(address, is_read_only=False)


class Tensor(Array):
    """A tensor, or a plane of video: rows, columns and, if it has several, channels."""

    def __init__(self, layout: Layout) -> None:
        self._own_layout = layout

    @property
    def _layout(self) -> Layout:
        return self._own_layout

    @property
    def name(self) -> str:
        """That of a model's output, else empty."""
        return self._layout.name

    def __repr__(self) -> str:
        return f"Tensor(name={self.name!r}, shape={self.shape}, dtype={self.dtype})"
