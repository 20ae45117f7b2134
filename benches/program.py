"""The program's frames a second, beside those of the same pipeline in gst-launch-1.0.

Usage: program.py PROGRAM MODEL.onnx CLIP.mp4 CAMERAS SECONDS [gated [OBJECTS]]

Each camera plays the clip in a loop. gst-launch-1.0 cannot show a counter, so both are judged by
the frames of a few of their cameras. With no gate, give more cameras than the model can take.
OBJECTS is how many of the detector's 30 are kept.
"""

import json
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

COUNTED = 16
SETTLING = 5
PATIENCE = 300

# Gives how many frames each of the counted cameras has had analysed.
Counter = Callable[[], list[int]]


@contextmanager
def running(*command: str) -> Iterator[tuple[int, IO[bytes]]]:
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        try:
            yield process.pid, process.stdout
        finally:
            process.kill()


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rsplit(")")[-1].split()
    return (int(fields[11]) + int(fields[12])) / 100


def next_change(count: Counter) -> tuple[list[int], float]:
    """The counts when they next move, and that time. The program's move only twice a second."""
    before, deadline = count(), time.monotonic() + PATIENCE
    while (frames := count()) == before:
        assert time.monotonic() < deadline, "the cameras have stopped"
        time.sleep(0.01)
    return frames, time.monotonic()


def measured(pid: int, count: Counter, seconds: float) -> tuple[float, float]:
    """A counted camera's mean frames a second, and the process's cores."""
    deadline = time.monotonic() + PATIENCE
    while not all(count()):
        assert time.monotonic() < deadline, "the cameras did not start"
        time.sleep(0.5)
    time.sleep(SETTLING)
    (first, start), cpu = next_change(count), cpu_seconds(pid)
    time.sleep(seconds)
    cores = (cpu_seconds(pid) - cpu) / seconds
    last, end = next_change(count)
    return (sum(last) - sum(first)) / len(first) / (end - start), cores


def main(
    program: str, model: str, clip: str, cameras: int, seconds: float, is_gated: bool, objects: int
) -> None:
    # They are spread over the site, and the last of them is also the last to start.
    counted = sorted({cameras - 1 - it * cameras // COUNTED for it in range(COUNTED)})
    names, classes = [f"{it:05}" for it in range(cameras)], list(range(objects))

    with tempfile.TemporaryDirectory() as folder:
        settings = {"model": model, "gate": is_gated, "record": "off", "classes": classes}
        lines = [f"{key} = {json.dumps(value)}" for key, value in settings.items()]
        lines += [f'[[camera]]\nname = "{name}"\nuri = {json.dumps(clip)}' for name in names]
        (site := Path(folder, "site.toml")).write_text("\n".join(lines))
        with running(program, "run", "--listen=127.0.0.1:0", str(site)) as (pid, output):
            address = output.readline().split()[-1].decode()

            def ask() -> list[int]:
                with urllib.request.urlopen(f"{address}api/cameras") as reply:
                    frames = {it["name"]: it["frames"] for it in json.load(reply)}
                return [frames.get(names[it], 0) for it in counted]

            ours = measured(pid, ask, seconds)

    words = [
        "cudabatch",
        "name=b",
        "!",
        *["cudagate", "!"] * is_gated,
        "cudainfer",
        f"model={model}",
    ]
    words += ["!", "cudaboxes", f"classes=<{','.join(map(str, classes))}>"]
    words += ["!", "cudatrack", "!", "cudarules", "!", "cudarestore", "name=r"]
    for index, name in enumerate(names):
        words += ["cudaurisrc", f"uri={clip}", "live=1", "loop=1", f"camera={name}"]
        sink = "cudaregions2json ! fdsink" if index in counted else "fakesink"
        memory = "video/x-raw(memory:CUDAMemory);video/x-raw"
        words += f"! b.sink_{index} r.src_{index} ! {memory} ! {sink} sync=0 async=0".split()
    with running("gst-launch-1.0", "-q", *words) as (pid, output):
        frames = dict.fromkeys(counted, 0)

        def read() -> None:
            for line in output:
                frames[json.loads(line)["source"]] += 1

        threading.Thread(target=read, daemon=True).start()
        peer = measured(pid, lambda: list(frames.values()), seconds)

    title = f"{cameras} of {Path(clip).stem}{f', gated, {objects} objects each' * is_gated}"
    print("| Cameras, to events | Frames/s | In `gst-launch-1.0` | Ratio | Cores | Its cores |")
    print("| --- | --: | --: | --: | --: | --: |")
    rates = f"{ours[0] * cameras:.0f} | {peer[0] * cameras:.0f} | {ours[0] / peer[0]:.3f}"
    print(f"| {title} | {rates} | {ours[1]:.1f} | {peer[1]:.1f} |")


if __name__ == "__main__":
    program, model, clip, cameras, seconds, *rest = sys.argv[1:]
    files = [str(Path(it).resolve()) for it in (model, clip)]
    objects = int(rest[1]) if rest[1:] else 30
    main(program, files[0], files[1], int(cameras), float(seconds), "gated" in rest, objects)
