"""A job of `kernels.rs`."""

import ctypes
from ctypes import c_uint64, c_void_p
from functools import partial

import cupy
from jobs import Array
from timing import Call, DeviceArray


class Ours:
    def __init__(self, library: ctypes.CDLL, description: bytes) -> None:
        library.job_new.restype = c_void_p
        self.library, self.handle = library, c_void_p(library.job_new(description))

    def bind(self, source: DeviceArray, target: DeviceArray = None) -> Call:
        addresses = c_uint64(source.data.ptr), c_uint64(0 if target is None else target.data.ptr)
        stream = c_void_p(cupy.cuda.get_current_stream().ptr)
        return partial(self.library.job_launch, self.handle, *addresses, stream)

    def run_on_cpu(self, source: Array, target: Array) -> None:
        self.library.job_run(self.handle, source.ctypes, target.ctypes)

    def close(self) -> None:
        self.library.job_free(self.handle)
