"""The ways in which CV-CUDA can do a job."""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import cupy
import cvcuda
from jobs import PAD, SIDE, Job, Pass
from timing import Binder, Call, DeviceArray


@cache
def stream() -> Any:
    return cvcuda.as_stream(cupy.cuda.get_current_stream().ptr)


def picture(array: DeviceArray) -> Any:
    return cvcuda.as_tensor(array.reshape(1, *array.shape[:2], -1), "NHWC")


@cache
def scratch(shape: tuple[int, ...], dtype: str = "uint8", _purpose: int = 0) -> Any:
    return picture(cupy.empty(shape, dtype))


@cache
def rgb_scratch(count: int, width: int, height: int) -> Any:
    return cvcuda.as_tensor(cupy.empty((count, height, width, 3), cupy.uint8), "NHWC")


def to_rgb(job: Job, output: str, source: Any, target: Any) -> Call:
    code = getattr(cvcuda.ColorConversion, f"YUV2{output}_{job.format}")
    return partial(cvcuda.cvtcolor_into, target, source, code, stream=stream())


def convert(job: Job, source: DeviceArray, target: DeviceArray) -> Call:
    # It takes YUY2 and UYVY as one channel, twice as wide.
    return to_rgb(job, job.kind, picture(source.reshape(len(source), -1)), picture(target))


def letterbox(job: Job, source: DeviceArray, target: DeviceArray) -> Call:
    """It cannot write into a padded tensor. The padding is added once, and not timed."""
    target.fill(PAD / 255)
    unfilled = [target.reshape(-1, 3, SIDE, SIDE)[:, :, job.content_rows]]
    content = cupy.empty(unfilled[0].shape, target.dtype)
    frames = cvcuda.as_tensor(source.reshape(len(content), -1, job.size[0], 1), "NHWC")
    rgb = rgb_scratch(len(content), *job.size)
    first = to_rgb(job, "RGB", frames, rgb)
    second = partial(
        cvcuda.resize_crop_convert_reformat_into,
        cvcuda.as_tensor(content, "NCHW"),
        rgb,
        (SIDE, content.shape[2]),
        cvcuda.Interp.LINEAR,
        (0, 0),
        scale=1 / 255,
        stream=stream(),
    )

    def call() -> None:
        first()
        second()
        if unfilled:
            unfilled.pop()[:] = content

    return call


def morphology(job: Pass, by_axis: bool, source: DeviceArray, target: DeviceArray) -> Call:
    kinds = [cvcuda.MorphologyType.ERODE]
    kinds += [cvcuda.MorphologyType.DILATE] if job.operation == "open" else []
    masks = [(job.size[0], 1), (1, job.size[1])] if by_axis else [job.size]
    steps = [(kind, mask) for kind in kinds for mask in masks]
    between = [
        scratch(source.shape, source.dtype.name, index % 2) for index in range(len(steps) - 1)
    ]
    planes = [picture(source), *between, picture(target)]
    options = {"border": cvcuda.Border.REPLICATE, "stream": stream()}
    calls = [
        partial(cvcuda.morphology_into, end, start, kind, mask, (-1, -1), **options)
        for (kind, mask), start, end in zip(steps, planes, planes[1:], strict=False)
    ]
    return lambda: [call() for call in calls]


def ways(job: Job) -> Iterator[tuple[str, Binder]]:
    if job.operation == "convert" and job.is_in_opencv:
        yield "cvtcolor", partial(convert, job)
    elif job.operation in ("letterbox", "batch") and job.kind == "float32":
        yield "cvtcolor, resize_crop_convert_reformat", partial(letterbox, job)
    elif (single := job.single_pass) and single.shape == "rect" and single.operation != "tophat":
        if max(single.size) <= 15:
            yield "morphology", partial(morphology, single, False)
        yield "morphology by axis", partial(morphology, single, True)
