"""An application that already uses PyGObject. Each case needs a process of its own."""

import importlib.util
import subprocess
import sys

import pytest

SCRIPT = """
import sys, gi
gi.require_version("Gst", "1.0")
from gi.repository import Gst
Gst.init([])
is_installed = Gst.ElementFactory.find("cudamorph") is not None
if sys.argv[1] == "installed first" and is_installed:
    Gst.ElementFactory.make("cudamorph")
import cudavision
if sys.argv[1] != "installed only" or not is_installed:
    cudavision.register()

pipeline = Gst.parse_launch(
    "videotestsrc pattern=white ! video/x-raw,format=RGB,width=64,height=32"
    " ! cudaletterbox width=16 height=16 ! appsink name=sink")
sink = pipeline.get_by_name("sink")
cudavision.prepare_sink(sink)
pipeline.set_state(Gst.State.PLAYING)
frame = cudavision.Sample(sink.emit("pull-sample"))
pipeline.set_state(Gst.State.NULL)
assert frame.numpy()[:, 0, 0].tolist() == [114] * 4 + [255] * 8 + [114] * 4
assert frame.slots[0].source_size == (64, 32)
assert len(list(cudavision.Pipeline("videotestsrc num-buffers=2 ! cudaletterbox ! appsink"))) == 2
print(frame.device)
"""


def has_pygobject():
    command = [sys.executable, "-c", "import gi"]
    return importlib.util.find_spec("gi") and not subprocess.run(command).returncode


@pytest.mark.skipif(not has_pygobject(), reason="needs PyGObject")
@pytest.mark.parametrize("order", ["ours first", "installed first", "installed only"])
def test_its_own_sample_can_be_wrapped(order, device):
    output = subprocess.check_output([sys.executable, "-c", SCRIPT, order], text=True, timeout=120)
    assert output == f"{device}\n"
