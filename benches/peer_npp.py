"""The ways in which NPP can do a job."""

import ctypes
from collections.abc import Iterator
from ctypes import c_int, c_size_t, c_void_p
from functools import cache, partial

import cupy
from jobs import Job, Pass
from timing import Binder, Call, DeviceArray

BORDER_REPLICATE = 2


class Pair(ctypes.Structure):
    _fields_ = (("x", c_int), ("y", c_int))


class StreamContext(ctypes.Structure):
    _fields_ = (
        ("stream", c_void_p),
        ("device_and_thread_limits", c_int * 4),
        ("shared_bytes", c_size_t),
        ("capability_and_flags", c_int * 4),
    )


@cache
def stream_context() -> StreamContext:
    device = cupy.cuda.Device().attributes
    limits = ["MultiProcessorCount", "MaxThreadsPerMultiProcessor", "MaxThreadsPerBlock"]
    major, minor = divmod(int(cupy.cuda.Device().compute_capability), 10)
    return StreamContext(
        cupy.cuda.get_current_stream().ptr,
        (0, *(device[limit] for limit in limits)),
        device["MaxSharedMemoryPerBlock"],
        (major, minor, 0, 0),
    )


def bound(library: str, name: str, *arguments: object) -> Call:
    function = getattr(ctypes.CDLL(f"libnppi{library}.so"), f"nppi{name}_Ctx")

    def call() -> None:
        if status := function(*arguments, stream_context()):
            raise RuntimeError(f"nppi{name} gave status {status}")

    return call


def pitched(array: DeviceArray) -> tuple[c_void_p, int]:
    return c_void_p(array.data.ptr), array.strides[0]


def convert(job: Job, source: DeviceArray, target: DeviceArray) -> Call:
    planes = (c_void_p * 2)(source.data.ptr, source[job.size[1] :].data.ptr)
    return bound("cc", "NV12ToRGB_8u_P2C3R", planes, job.size[0], *pitched(target), Pair(*job.size))


def erode(job: Job, single: Pass, method: str, source: DeviceArray, target: DeviceArray) -> Call:
    size = Pair(*job.size)
    layout = {"GRAY8": "8u_C1R", "GRAY16_LE": "16u_C1R", "RGB": "8u_C3R"}[job.format]

    def step(library: str, name: str, start: DeviceArray, end: DeviceArray, *mask: object) -> Call:
        planes = (*pitched(start), size, Pair(0, 0), *pitched(end), size)
        return bound(library, f"{name}Border_{layout}", *planes, *mask, BORDER_REPLICATE)

    def window(width: int, height: int) -> tuple[Pair, Pair]:
        return Pair(width, height), Pair(width // 2, height // 2)

    if method == "Erode3x3":
        return step("m", method, source, target)
    if method == "FilterMin":
        return step("f", method, source, target, *window(*single.size))
    if method == "Erode":
        mask = c_void_p(device_mask(single).data.ptr)
        return step("m", method, source, target, mask, *window(*single.size))
    between = scratch(source.shape, source.dtype.name)
    across = step("f", "FilterMin", source, between, *window(single.size[0], 1))
    down = step("f", "FilterMin", between, target, *window(1, single.size[1]))
    return lambda: (across(), down())


@cache
def device_mask(single: Pass) -> DeviceArray:
    return cupy.asarray(single.element())


@cache
def scratch(shape: tuple[int, ...], dtype: str) -> DeviceArray:
    return cupy.empty(shape, dtype)


def ways(job: Job) -> Iterator[tuple[str, Binder]]:
    if (job.format, job.operation, job.kind) == ("NV12", "convert", "RGB"):
        yield "NV12ToRGB", partial(convert, job)
    if (single := job.single_pass) and single.operation == "erode":
        is_rect, side = single.shape == "rect", max(single.size)
        methods = {
            "Erode3x3": is_rect and side == 3,
            "Erode": not is_rect or side <= 5,
            "FilterMin": is_rect and side <= 15,
            "FilterMin by axis": is_rect,
        }
        for method in filter(methods.get, methods):
            yield method, partial(erode, job, single, method)
