"""What OpenCV makes of a frame: the expected values of the test suite.

Reads requests from standard input, each a line of JSON and then the frame's planes with no
padding, and answers in the same form. A request's `chain` is a pipeline of our elements.
"""

import json
import sys
from dataclasses import dataclass

import cv2
import numpy as np

CHROMA_DIVISORS = {
    **dict.fromkeys(["NV12", "NV21", "I420", "YV12"], (2, 2)),
    **dict.fromkeys(["NV16", "Y42B"], (2, 1)),
    "Y444": (1, 1),
}
LUMA_WEIGHTS = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593)}


@dataclass
class Picture:
    format: str
    pixels: np.ndarray  # Luma, grey, or RGB in that order.
    rest: np.ndarray | None = None  # Chroma as stored, or alpha.


def unpack(data, format, width, height):
    data = np.frombuffer(data, np.uint8)
    if format == "GRAY8" or format in CHROMA_DIVISORS:
        luma, chroma = np.split(data, [width * height])
        return Picture(format, luma.reshape(height, width), chroma)
    if format.endswith("P"):
        pixels = data.reshape(3, height, width).transpose(1, 2, 0)
    else:
        pixels = data.reshape(height, width, len(format))
    colours = pixels[..., 2::-1] if format.startswith("B") else pixels[..., :3]
    return Picture(format, np.ascontiguousarray(colours), pixels[..., 3:])


def pack(picture, format):
    if format == "GRAY8":
        return picture.pixels.tobytes()
    if format in CHROMA_DIVISORS:
        return picture.pixels.tobytes() + picture.rest.tobytes()
    pixels = picture.pixels[..., ::-1] if format.startswith("B") else picture.pixels
    if format.endswith("P"):
        return pixels.transpose(2, 0, 1).tobytes()
    if len(format) == 4:
        opaque = np.full((*pixels.shape[:2], 1), 255, np.uint8)
        pixels = np.dstack([pixels, opaque if picture.rest is None else picture.rest])
    return pixels.tobytes()


def chroma_planes(picture):
    height, width = picture.pixels.shape
    shape = ((height + 1) // 2, (width + 1) // 2)
    if picture.format.startswith("NV"):
        planes = picture.rest.reshape(*shape, 2).transpose(2, 0, 1)
    else:
        planes = picture.rest.reshape(2, *shape)
    return planes[::-1] if picture.format in ("NV21", "YV12") else planes


def by_formula(picture, matrix, full_range):
    """The standards' formula in floating point, for the matrices that OpenCV lacks."""
    height, width = picture.pixels.shape
    u, v = chroma_planes(picture).repeat(2, 1).repeat(2, 2)[:, :height, :width] - 128.0
    y = picture.pixels.astype(float)
    if not full_range:
        y, u, v = np.maximum(y - 16, 0) * 255 / 219, u * 255 / 224, v * 255 / 224
    kr, kb = LUMA_WEIGHTS[matrix]
    red, blue = y + 2 * (1 - kr) * v, y + 2 * (1 - kb) * u
    green = (y - kr * red - kb * blue) / (1 - kr - kb)
    return np.dstack([red, green, blue]).round().clip(0, 255).astype(np.uint8)


def to_rgb(picture, options):
    if picture.format == "GRAY8":
        return cv2.cvtColor(picture.pixels, cv2.COLOR_GRAY2RGB)
    if picture.format not in CHROMA_DIVISORS:
        return picture.pixels
    matrix, full_range = options.get("matrix", "bt601"), options.get("range") == "full"
    if matrix != "bt601" or full_range:
        return by_formula(picture, matrix, full_range)
    # OpenCV takes only even sizes.
    height, width = picture.pixels.shape
    luma = np.pad(picture.pixels, [(0, height % 2), (0, width % 2)])
    stacked = np.concatenate([luma.ravel(), picture.rest]).reshape(-1, luma.shape[1])
    return cv2.cvtColor(stacked, getattr(cv2, f"COLOR_YUV2RGB_{picture.format}"))[:height, :width]


def cudayuv2rgb(picture, options, request):
    return Picture("RGB", to_rgb(picture, options))


def cudamorph(picture, options, request):
    side = int(options.get("kernel-size", 3))
    size = (int(options.get("kernel-width", side)), int(options.get("kernel-height", side)))
    anchor = (int(options.get("anchor-x", -1)), int(options.get("anchor-y", -1)))
    shape = getattr(cv2, "MORPH_" + options.get("shape", "rect").upper())
    border = {
        "ignore": {},
        "replicate": {"borderType": cv2.BORDER_REPLICATE},
        "reflect": {"borderType": cv2.BORDER_REFLECT_101},
        "constant": {"borderValue": [int(options.get("border-value", 0))] * 4},
    }[options.get("border", "ignore")]
    pixels = cv2.morphologyEx(
        np.ascontiguousarray(picture.pixels),
        getattr(cv2, "MORPH_" + options.get("operation", "erode").upper()),
        cv2.getStructuringElement(shape, size, anchor),
        anchor=anchor,
        iterations=int(options.get("iterations", 1)),
        **border,
    )
    return Picture(picture.format, pixels, picture.rest)


def numbers(text):
    return json.loads(text.strip('"').replace("<", "[").replace(">", "]"))


def resized_size(width, height, target, options):
    fit = options.get("fit", "contain")
    if fit == "stretch":
        return target
    if fit == "contain":  # Ultralytics' LetterBox, and with rounding=down YOLOX's preproc.
        ratio = min(target[1] / height, target[0] / width)
        size = (width * ratio, height * ratio)
    elif short := int(options.get("cover-size", 0)):  # torchvision's Resize.
        size = (short * width / min(width, height), short * height / min(width, height))
    else:
        size = (
            max(target[0], target[1] * width / height),
            max(target[1], target[0] * height / width),
        )
    if options.get("scale-up") == "false" and size[1] > height:
        size = (width, height)
    whole = int if options.get("rounding") == "down" else round
    return tuple(max(1, whole(side)) for side in size)


def cudaletterbox(picture, options, request):
    pixels = to_rgb(picture, options)
    if "crop" in options:
        x, y, width, height = numbers(options["crop"])
        pixels = pixels[y : y + height, x : x + width]
    target = (int(options.get("width", 640)), int(options.get("height", 640)))
    aspect = request["aspect"] if options.get("square-pixels") == "true" else 1
    size = resized_size(pixels.shape[1] * aspect, pixels.shape[0], target, options)
    pixels = cv2.resize(np.ascontiguousarray(pixels), size, interpolation=cv2.INTER_LINEAR)

    centred = options.get("align", "center") == "center"
    kept, padding = [], []
    for have, want in zip(size[::-1], target[::-1], strict=True):
        cut = round(max(have - want, 0) / 2) if centred else 0  # torchvision's CenterCrop.
        spare = max(want - have, 0) % int(options.get("stride", want + 1))
        before = round(spare / 2 - 0.1) if centred else 0
        kept.append(slice(cut, cut + want))
        padding += [before, spare - before]
    value = [int(options.get("pad-value", 114))] * 3
    pixels = cv2.copyMakeBorder(pixels[tuple(kept)], *padding, cv2.BORDER_CONSTANT, value=value)
    return Picture("RGB", pixels)


def to_tensor(pixels, element_type, options):
    if options.get("channel-order") == "bgr":
        pixels = pixels[..., ::-1]
    if element_type != "uint8":
        mean = np.float32(numbers(options.get("mean", "0")))
        std = np.float32(numbers(options.get("std", "1")))
        pixels = (pixels.astype(np.float32) / np.float32(options.get("divisor", 255)) - mean) / std
    if options.get("layout") != "nhwc":
        pixels = pixels.transpose(2, 0, 1)
    return pixels.astype(element_type).tobytes()


def answer(request, data):
    elements = {element.__name__: element for element in (cudayuv2rgb, cudamorph, cudaletterbox)}
    picture = unpack(data, request["format"], request["width"], request["height"])
    for link in request["chain"].split("!"):
        name, *settings = link.split()
        options = dict(setting.split("=") for setting in settings)
        picture = elements[name](picture, options, request)
    output = request["output"]
    is_tensor = output in ("float32", "float16", "uint8")
    data = to_tensor(picture.pixels, output, options) if is_tensor else pack(picture, output)
    height, width = picture.pixels.shape[:2]
    return {"width": width, "height": height, "bytes": len(data)}, data


def main():
    while line := sys.stdin.buffer.readline():
        request = json.loads(line)
        header, data = answer(request, sys.stdin.buffer.read(request["bytes"]))
        sys.stdout.buffer.write(json.dumps(header).encode() + b"\n" + data)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
