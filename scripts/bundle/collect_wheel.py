"""Installs CV-CUDA or ONNX Runtime so that it compresses to a fraction of its wheel.

Usage: collect_wheel.py cvcuda|onnxruntime ARCH PYTHON_VERSION FOLDER

Its library holds machine code for many GPUs. That for all but ARCH is overwritten with zeros.
"""

import mmap
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

# The requirement, its library with the GPU's code, and its bindings to Python.
WHEELS = {
    "cvcuda": ("cvcuda-cu13==0.19.0", "*.libs/libcvcuda*", "cvcuda/_cvcuda.cpython-*.so"),
    "onnxruntime": ("onnxruntime-gpu==1.30.0", "*/capi/*providers_cuda.so", "*/capi/*pybind*.so"),
}
# A fat binary starts with its magic number, version 1 and the length of this 16-byte header.
FAT_BINARY = re.compile(rb"\x50\xed\x55\xba\x01\x00\x10\x00")
MACHINE_CODE = 2


def images(library: mmap.mmap) -> Iterator[tuple[int | None, slice]]:
    """Yields where each GPU image lies, and its architecture if it is machine code."""

    def number(at: int, size: int) -> int:
        return int.from_bytes(library[at : at + size], "little")

    for start in [match.start() for match in FAT_BINARY.finditer(library)]:
        entry = start + 16
        end = entry + number(start + 8, 8)
        while entry < end:
            first = entry + number(entry + 4, 4)
            image = slice(first, first + number(entry + 8, 8))
            yield (number(entry + 28, 4) if number(entry, 2) == MACHINE_CODE else None), image
            entry = image.stop


def collect(name: str, arch: int, python: str, folder: Path) -> None:
    requirement, gpu_code, bindings = WHEELS[name]
    platform = [f"--platform=manylinux{age}_x86_64" for age in ("2014", "_2_28")]
    platform.append(f"--python-version={python}")
    options = ["--quiet", "--no-deps", "--no-compile", "--only-binary=:all:", f"--target={folder}"]
    subprocess.check_call(
        [sys.executable, "-m", "pip", "install", *platform, *options, requirement]
    )

    for binding in folder.glob(bindings):
        if name == "onnxruntime" or f"-{python.replace('.', '')}-" not in binding.name:
            binding.unlink()
    (path,) = folder.glob(gpu_code)
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as library:
        found = list(images(library))
        if all(image_arch != arch for image_arch, _ in found):
            sys.exit(f"{requirement} has no code for sm_{arch}")
        for image in (image for image_arch, image in found if image_arch != arch):
            library[image] = bytes(image.stop - image.start)


if __name__ == "__main__":
    collect(sys.argv[1], int(sys.argv[2]), sys.argv[3], Path(sys.argv[4]))
