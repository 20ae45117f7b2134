"""How a pipeline starts, waits, fails and stops."""

import os
import signal
import subprocess
import sys
import threading
import time

import cv2
import pytest
from cudavision import Error, Pipeline

SILENT = "appsrc ! appsink"
SMALL = "video/x-raw,format=GRAY8,width=8,height=8"


@pytest.mark.parametrize(
    ("description", "cause"),
    [
        ("", "empty"),
        ("nosuchelement ! appsink", "nosuchelement"),
        ("videotestsrc\0 ! appsink", "NUL"),
        ("cudaurisrc name=gate uri=file:///no/such.mp4 ! appsink", "gate: .*/no/such.mp4"),
        ('videotestsrc ! cudaletterbox crop="<0,0,999,9>" ! appsink', "Impossible properties"),
    ],
)
def test_errors_are_exceptions(description, cause):
    with pytest.raises(Error, match=cause):
        list(Pipeline(description))


def test_warnings_are_logged(caplog):
    cameras = f'videotestsrc num-buffers=1 ! {SMALL} ! b.sink_0 cudabatch name=b crop="<0,0,9,9>"'
    assert list(Pipeline(f"{cameras} ! appsink")) == []
    assert "b: Dropping frames of sink_0" in caplog.text


def test_the_queue_is_bounded_and_loses_nothing():
    pipeline = Pipeline(f"videotestsrc num-buffers=50 ! {SMALL} ! identity name=tap ! appsink")
    first = next(pipeline)
    time.sleep(0.3)
    assert pipeline["tap::stats"]["num-buffers"] <= 4
    assert [it.pts for it in [first, *pipeline]] == [n * 10**9 // 30 for n in range(50)]
    assert pipeline.pull() is None


def test_the_description_has_the_last_word():
    plain = Pipeline("videotestsrc ! identity sync=true ! appsink name=s")
    assert (plain["s::sync"], plain["s::max-buffers"]) == (False, 2)
    told = Pipeline('videotestsrc ! appsink name=s caps="video/x-raw" sync=true max-buffers=9')
    assert (told["s::sync"], told["s::max-buffers"], told["s::caps"]) == (True, 9, "video/x-raw")


def test_properties_keep_text_as_text(tmp_path):
    path = tmp_path / 'a ! b "c" ü.png'
    pipeline = Pipeline(
        "videotestsrc num-buffers=1 ! cudaletterbox name=box ! pngenc ! filesink name=file"
        " cudaboxes name=boxes cudablobs name=blobs"
    )
    pipeline["file::location"], pipeline["box::width"] = path, 48
    pipeline["box::mean"], pipeline["box::fit"], pipeline["box::scale-up"] = [0.5], "stretch", False
    pipeline["boxes::classes"] = ['a, "b"', 3]
    assert pipeline["boxes::classes"] == ['a, "b"', 3]
    assert [pipeline[f"box::{it}"] for it in ("mean", "fit", "scale-up")] == [
        [0.5],
        "stretch",
        False,
    ]
    for name, value in [("width", 99999), ("width", "wide"), ("fit", "snug")]:
        with pytest.raises(ValueError, match=f"box::{name} cannot be"):
            pipeline[f"box::{name}"] = value
    with pytest.raises(ValueError, match="cannot be"):
        pipeline["blobs::min-area"] = -1
    for name in "box::colour", "nobody::width", "box::active-backend":
        with pytest.raises(KeyError, match=name):
            pipeline[name] = 1
    pipeline["box::mean"] = [0]  # A picture cannot be normalised.
    assert list(pipeline) == []
    assert cv2.imread(str(path)).shape == (48, 48, 3)


def test_eos_ends_an_endless_source():
    pipeline = Pipeline(f"videotestsrc ! {SMALL} ! appsink")
    next(pipeline)
    pipeline.send_eos()
    deadline = time.monotonic() + 30
    while pipeline.pull(30):
        assert time.monotonic() < deadline


def test_waiting_lets_other_threads_run_and_close():
    pipeline = Pipeline(SILENT)
    with pytest.raises(TimeoutError):
        pipeline.pull(0.01)
    waiter = threading.Thread(target=list, args=[pipeline])
    waiter.start()
    start = time.monotonic()
    for _ in range(100):
        time.sleep(0.001)
    # Each would take a whole wait of 50 ms if that held the GIL.
    assert time.monotonic() - start < 2.5
    pipeline.close()
    waiter.join(10)
    assert not waiter.is_alive()


def test_ctrl_c_interrupts_a_wait_and_the_exit_is_clean():
    script = f"""import cudavision
busy = cudavision.Pipeline("videotestsrc ! cudayuv2rgb ! appsink")
kept = next(busy).__dlpack__()
print(flush=True)
list(cudavision.Pipeline({SILENT!r}))"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    # A shell's background job inherits an ignored SIGINT.
    script = "import signal; signal.signal(2, signal.default_int_handler)\n" + script
    child = subprocess.Popen([sys.executable, "-c", script], text=True, **pipes)
    child.stdout.readline()
    time.sleep(0.3)
    child.send_signal(signal.SIGINT)
    assert child.communicate(timeout=30)[1].endswith("KeyboardInterrupt\n")
    assert child.returncode == -signal.SIGINT


def test_leaving_a_loop_stops_the_pipeline_and_leaks_nothing():
    def usage_after(starts):
        for _ in range(starts):
            for _ in Pipeline(f"videotestsrc ! {SMALL} ! cudamorph ! appsink"):
                break
        return len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd"))

    # Keeps the CUDA context, which takes long to make.
    _kept = next(Pipeline(f"videotestsrc ! {SMALL} ! cudamorph ! appsink"))
    (threads, files), after = usage_after(3), usage_after(200)
    # GLib's pool keeps some idle threads for a while, and others may still be on their way out.
    assert after[0] <= threads + 10 and after[1] <= files
