"""GPU time of a call, and the copy that is its floor."""

import statistics
from collections.abc import Callable, Sequence
from typing import Any

import cupy

# Device arrays: CuPy has no type information.
DeviceArray = Any
Call = Callable[[], object]
# Prepares a call that makes the second array from the first.
Binder = Callable[[DeviceArray, DeviceArray], Call]

REPEATS = 9
# A slow peer gets fewer repeats.
MILLISECONDS_AT_MOST = 300

KERNELS = cupy.RawModule(
    code=r"""
extern "C" __global__ void copy(const uint4 *from, uint4 *to, int count) {
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index < count) to[index] = from[index];
}
extern "C" __global__ void delay(long long cycles) {
  for (const long long start = clock64(); clock64() - start < cycles;) {}
}
"""
)


def frames_to_rotate(frame_bytes: int) -> int:
    """Enough that a frame has left the L2 cache when its turn comes again."""
    cache_bytes = int(cupy.cuda.Device().attributes["L2CacheSize"])
    return max(32 if frame_bytes < cache_bytes // 2 else 8, 4 * cache_bytes // frame_bytes)


def microseconds(calls: Sequence[Call]) -> float:
    """The median time of one call, queued behind a delay that hides the host's share."""
    start, end = cupy.cuda.Event(), cupy.cuda.Event()
    delay_cycles = 4_000_000
    times: list[float] = []
    while len(times) < REPEATS and (len(times) < 2 or sum(times) < MILLISECONDS_AT_MOST):
        KERNELS.get_function("delay")((1,), (1,), (cupy.int64(delay_cycles),))
        start.record()
        for call in calls:
            call()
        end.record()
        host_fell_behind = start.done
        end.synchronize()
        if not host_fell_behind:
            times.append(cupy.cuda.get_elapsed_time(start, end))
        elif (delay_cycles := delay_cycles * 2) > 1 << 29:
            raise RuntimeError("the call waits for the GPU")
    return statistics.median(times) * 1000 / len(calls)


def floor(moved_bytes: int, frames: int) -> float:
    """The time of a copy that reads and writes `moved_bytes` in all, 16 bytes a thread."""
    count, threads = moved_bytes // 32, 256
    copy = KERNELS.get_function("copy")

    def new_call() -> Call:
        source = cupy.random.randint(0, 1 << 31, 4 * count, dtype=cupy.int32)
        arguments = (source, cupy.empty_like(source), cupy.int32(count))
        return lambda: copy((-(-count // threads),), (threads,), arguments)

    return microseconds([new_call() for _ in range(frames)])
