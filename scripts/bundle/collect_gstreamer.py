"""Copies the part of a GStreamer installation that the tests use into a folder of its own.

Usage: collect_gstreamer.py PREFIX [CAMERA] FOLDER
       collect_gstreamer.py --libav PREFIX FOLDER

With the tests' RTSP camera, it also copies that, what it encodes with, and the HTTP source.
With --libav it copies only that plugin, whose libraries are larger than all the rest.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

PROGRAMS = ["gst-launch-1.0", "gst-inspect-1.0", "gst-plugin-scanner"]
LIBRARIES = ["controller"]
PLUGINS = [
    *["app", "coreelements", "coretracers", "imagefreeze", "isomp4", "nvcodec", "playback"],
    *["jpeg", "matroska", "multifile", "png", "rawparse", "videobox", "videocrop"],
    *["compositor", "debug", "mpegtsmux", "videorate"],
    *["avi", "flv", "mpegpsdemux", "mpegtsdemux"],
    *["rtp", "rtpmanager", "rtsp", "udp"],
    *["typefindfunctions", "videoconvertscale", "videoparsersbad", "videotestsrc"],
]
CAMERA_PLUGINS = ["alaw", "audiotestsrc", "multipart", "openh264", "soup"]
# The soup plugin opens it at run time, so ldd does not list it.
SOUP = "libsoup-3.0.so.0"
# These must be the GPU machine's own, or its driver and its Python would not load.
SYSTEM_LIBRARY = re.compile(r"lib(c|dl|gcc_s|m|pthread|resolv|rt|stdc\+\+|util)\.so")


def find(prefix: Path, name: str) -> Path:
    places = ["bin", "lib", "lib/*-linux-gnu", "lib/*-linux-gnu/gstreamer1.0", "libexec"]
    for place in places:
        for pattern in (f"{place}/{name}", f"{place}/gstreamer-1.0/{name}"):
            if found := next(prefix.glob(pattern), None):
                return found
    sys.exit(f"{prefix} has no {name}")


def needed_by(binary: Path) -> list[Path]:
    listing = subprocess.check_output(["ldd", binary], text=True)
    paths = map(Path, re.findall(r"=> (/\S+)", listing))
    return [path for path in paths if not SYSTEM_LIBRARY.match(path.name)]


def collect(prefix: Path, cameras: list[Path], folder: Path) -> None:
    plugins = PLUGINS + (CAMERA_PLUGINS if cameras else [])
    wanted = {
        "bin": [find(prefix, name) for name in PROGRAMS] + cameras,
        "plugins": [find(prefix, f"libgst{name}.so") for name in plugins],
        "lib": [find(prefix, f"libgst{name}-1.0.so.0") for name in LIBRARIES]
        + ([find(prefix, SOUP)] if cameras else []),
    }
    copy_with_libraries(wanted, folder)


def copy_with_libraries(wanted: dict[str, list[Path]], folder: Path) -> None:
    binaries = [binary for group in wanted.values() for binary in group]
    wanted["lib"] += [library for binary in binaries for library in needed_by(binary)]
    for place, files in wanted.items():
        (folder / place).mkdir(parents=True)
        for name, file in {file.name: file for file in files}.items():
            copy = shutil.copy(file, folder / place / name)
            subprocess.check_call(["strip", "--strip-debug", copy])


if __name__ == "__main__":
    prefix, *cameras, folder = (Path(it) for it in sys.argv[1:] if it != "--libav")
    if "--libav" in sys.argv:
        copy_with_libraries({"plugins": [find(prefix, "libgstlibav.so")], "lib": []}, folder)
    else:
        collect(prefix, cameras, folder)
