"""PyTorch and CuPy, on a real GPU."""

import ctypes
import subprocess
import sys

import numpy as np
import pytest
from cudavision import Pipeline

torch, cupy = pytest.importorskip("torch"), pytest.importorskip("cupy")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

# About 50 ms.
DELAY_CYCLES = 100_000_000
TENSOR = "cudaletterbox width=64 height=64 fit=stretch ! other/tensors,types=uint8 ! appsink"


@pytest.fixture
def counting(tmp_path):
    """Frame n is filled with n."""
    np.arange(120, dtype=np.uint8).repeat(64 * 64).tofile(tmp_path / "frames")
    caps = "video/x-raw,format=GRAY8,width=64,height=64,framerate=30/1"
    return f"filesrc location={tmp_path}/frames blocksize=4096 ! {caps}"


def test_a_tensor_has_the_same_pointer_and_stays_unchanged(counting):
    with Pipeline(f"{counting} ! {TENSOR}") as pipeline:
        next(pipeline)
        batch = next(pipeline)
        address = batch.__cuda_array_interface__["data"][0]
        tensors = [torch.from_dlpack(batch), torch.as_tensor(batch, device="cuda")]
        arrays = [cupy.from_dlpack(batch), cupy.asarray(batch)]
        assert {it.data_ptr() for it in tensors} | {it.data.ptr for it in arrays} == {address}
        assert batch.to_source(torch.tensor([[1.0, 2, 3, 99]]).cuda()).tolist() == [[1, 2, 3, 64]]
        assert batch.to_source(cupy.array([[1, 2, 3, 99]])).tolist() == [[1, 2, 3, 64]]
        kept = tensors[0]
        del batch, tensors, arrays
        for _ in range(100):
            next(pipeline)
        assert (kept == 1).all()
    assert kept.is_cuda and kept.shape == (1, 3, 64, 64) and (kept == 1).all()


def test_each_plane_starts_at_its_own_pointer():
    source = "videotestsrc num-buffers=1 ! video/x-raw,format=NV12,width=66,height=34"
    (on_host,) = Pipeline(f"{source} ! appsink")
    (frame,) = Pipeline(f"{source} ! cudamorph iterations=0 ! appsink")
    for plane, wanted in zip(frame.tensors, on_host.tensors, strict=True):
        assert torch.from_dlpack(plane).is_cuda and not torch.from_dlpack(plane).is_contiguous()
        assert np.array_equal(torch.from_dlpack(plane).cpu(), torch.from_dlpack(wanted))
        assert np.array_equal(cupy.asarray(plane).get(), wanted)


@pytest.mark.parametrize("late", ["producer", "consumer"])
def test_a_side_stream_is_ordered_both_ways(counting, late):
    side, copies = torch.cuda.Stream(), torch.zeros(120, 3, 64, 64, dtype=torch.uint8).cuda()
    torch.cuda.synchronize()
    for index, batch in enumerate(Pipeline(f"{counting} ! {TENSOR}")):
        if index % 20 == 10:
            # The pipeline's streams wait for the default one, and the side stream does not.
            with torch.cuda.stream(side if late == "consumer" else torch.cuda.default_stream()):
                torch.cuda._sleep(DELAY_CYCLES)
        with torch.cuda.stream(side):
            copies[index].copy_(torch.from_dlpack(batch)[0])
    side.synchronize()
    assert (copies.cpu() == torch.arange(120).view(-1, 1, 1, 1)).all()


def test_starts_and_stops_leave_device_memory_flat(counting):
    def free_after(starts):
        for _ in range(starts):
            assert not torch.from_dlpack(next(Pipeline(f"{counting} ! {TENSOR}"))).any()
        return torch.cuda.mem_get_info()[0]

    before = free_after(3)
    assert free_after(200) >= before


def test_sixteen_pipelines_share_pytorchs_context(counting, driver):
    def context_of(tensor):
        context, address = ctypes.c_void_p(), ctypes.c_uint64(tensor.data_ptr())
        assert driver.cuPointerGetAttribute(ctypes.byref(context), 1, address) == 0
        return context.value

    # Left alone, cudaupload would make a context of its own.
    uploaded = "videotestsrc ! cudaupload ! video/x-raw(memory:CUDAMemory),format=RGBA ! appsink"
    descriptions = [f"{counting} ! {TENSOR}", uploaded]
    pipelines = [Pipeline(description) for description in descriptions * 8]
    contexts = {context_of(torch.from_dlpack(next(pipeline))) for pipeline in pipelines}
    assert contexts == {context_of(torch.zeros(1).cuda())}


SCRIPT = """
import ctypes, sys, threading
description, order, place = sys.argv[1:]
driver, sums = ctypes.CDLL("libcuda.so.1"), []

def current():
    context = ctypes.c_void_p()
    driver.cuCtxGetCurrent(ctypes.byref(context))
    return context.value

def consume(batch):
    import torch
    before = current()
    batch.__dlpack__(), batch.__cuda_array_interface__
    assert current() == before
    sums.append(int(torch.from_dlpack(batch).sum()))

if order == "before":
    import torch
    torch.zeros(1).cuda()
import cudavision
before = current()
if place == "thread":
    with cudavision.Pipeline(description) as pipeline:
        pipeline.start()
        thread = threading.Thread(target=lambda: [consume(batch) for batch in pipeline])
        thread.start(), thread.join()
else:
    import gi
    gi.require_version("Gst", "1.0")
    from gi.repository import Gst
    Gst.init([]), cudavision.register()
    pipeline = Gst.parse_launch(description + " name=sink emit-signals=true sync=false")
    def on_sample(sink):
        consume(cudavision.Sample(sink.emit("pull-sample")))
        return Gst.FlowReturn.OK
    pipeline.get_by_name("sink").connect("new-sample", on_sample)
    pipeline.set_state(Gst.State.PAUSED), pipeline.get_state(60 * Gst.SECOND)
    import torch  # It crashes if it is first imported on a thread that Python did not start.
    pipeline.set_state(Gst.State.PLAYING)
    pipeline.get_bus().timed_pop_filtered(60 * Gst.SECOND, Gst.MessageType.EOS)
    pipeline.set_state(Gst.State.NULL)
assert current() == before
assert sums == [n * 3 * 64 * 64 for n in range(120)], sums
"""


@pytest.mark.parametrize("place", ["thread", "callback"])
@pytest.mark.parametrize("order", ["before", "after"])
def test_pytorch_may_start_at_any_time_and_read_on_any_thread(counting, order, place):
    if place == "callback":
        pytest.importorskip("gi")
    command = [sys.executable, "-c", SCRIPT, f"{counting} ! {TENSOR}", order, place]
    assert subprocess.run(command, timeout=120).returncode == 0


def test_a_model_may_overwrite_its_output_in_its_next_call(counting):
    output = torch.zeros(1, 1 << 24, dtype=torch.uint8, device="cuda")

    def model(batch):
        output.fill_(255)
        torch.cuda._sleep(DELAY_CYCLES // 10)
        return output.copy_(torch.from_dlpack(batch)[0, 0, 0, 0])

    description = f"{counting} ! {TENSOR}".replace("appsink", "cudaappinfer ! appsink")
    with Pipeline(description) as pipeline, torch.cuda.stream(torch.cuda.Stream()):
        pipeline.set_model(model)
        ends = [torch.stack(torch.from_dlpack(sample).aminmax()) for sample in pipeline]
        assert torch.stack(ends).tolist() == [[n, n] for n in range(120)]
