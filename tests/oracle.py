"""What OpenCV makes of a frame: the expected values of the test suite.

Reads requests from standard input, each a line of JSON and then the frame's planes with no
padding, and answers in the same form. A request's `chain` is a pipeline of our elements, or the
name of a framework.
"""

import json
import shlex
import sys
from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np
from oracle_fuse import fused
from oracle_jpeg import as_png, decoded, encoded, oriented
from oracle_morph import morphed
from oracle_motion import MotionModel
from PIL import Image

CHROMA_DIVISORS = {
    **dict.fromkeys(["NV12", "NV21", "I420", "YV12", "P010_10LE", "I420_10LE"], (2, 2)),
    **dict.fromkeys(["NV16", "Y42B", "YUY2", "UYVY"], (2, 1)),
    "Y444": (1, 1),
}
LUMA_WEIGHTS = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593)}
# The matrix of a colorimetry in caps, and whether its range is full.
COLORIMETRIES = {
    **{matrix: (matrix, False) for matrix in LUMA_WEIGHTS},
    "1:4:0:0": ("bt601", True),
    "1:3:5:1": ("bt709", True),
}


@dataclass
class Picture:
    format: str
    pixels: np.ndarray  # Luma, grey, or RGB in that order.
    rest: np.ndarray | None = None  # Chroma as stored, or alpha.
    stored: np.ndarray | None = None  # All the samples of YUV, as they came.


def unpack(data, format, width, height):
    data = stored = np.frombuffer(data, "<u2" if format.endswith("LE") else np.uint8)
    if format.endswith("10LE"):
        data = data >> {"P010_10LE": 6, "I420_10LE": 0}[format] & 1023
    if format in ("YUY2", "UYVY"):
        pairs = data.reshape(height, -1, 2)[..., :: 1 if format == "YUY2" else -1]
        return Picture(format, pairs[:, :width, 0], pairs[..., 1].ravel(), stored)
    if format.startswith("GRAY") or format in CHROMA_DIVISORS:
        luma, chroma = np.split(data, [width * height])
        return Picture(format, luma.reshape(height, width), chroma, stored)
    if format.endswith("P"):
        pixels = data.reshape(3, height, width).transpose(1, 2, 0)
    else:
        pixels = data.reshape(height, width, len(format))
    colours = pixels[..., 2::-1] if format.startswith("B") else pixels[..., :3]
    return Picture(format, np.ascontiguousarray(colours), pixels[..., 3:])


def with_new_luma(picture):
    """The YUY2, UYVY or P010 that came in, with only its luma replaced."""
    data, (height, width) = picture.stored.copy(), picture.pixels.shape
    if picture.format == "P010_10LE":
        data[: height * width] = picture.pixels.ravel() << 6
    else:
        data.reshape(height, -1, 2)[:, :width, picture.format.index("Y")] = picture.pixels
    return data.tobytes()


def pack(picture, format):
    if format in ("YUY2", "UYVY", "P010_10LE"):
        return with_new_luma(picture)
    if (picture.format, format) == ("P010_10LE", "GRAY8"):
        return to_grey(picture).tobytes()
    if format.startswith("GRAY") or format in ("int32", "stats"):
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
    """U and V as they are stored."""
    (height, width), (across, down) = picture.pixels.shape, CHROMA_DIVISORS[picture.format]
    shape = (-(-height // down), -(-width // across))
    if picture.format.startswith(("NV", "P010", "YUY2", "UYVY")):
        planes = picture.rest.reshape(*shape, 2).transpose(2, 0, 1)
    else:
        planes = picture.rest.reshape(2, *shape)
    return planes[::-1] if picture.format in ("NV21", "YV12") else planes


def full_size_chroma(picture, siting):
    """U and V for each pixel: repeated, or with a siting interpolated."""
    planes = chroma_planes(picture).astype(float)
    cosited = [siting in ("mpeg2", "cosited"), siting == "cosited"]
    axes = zip((2, 1), picture.pixels.shape[::-1], CHROMA_DIVISORS[picture.format], strict=True)
    for (axis, length, divisor), on_first in zip(axes, cosited, strict=True):
        pixels = np.arange(length)
        places = np.arange(planes.shape[axis]) * divisor + (0 if on_first else (divisor - 1) / 2)
        if siting:
            planes = np.apply_along_axis(partial(np.interp, pixels, places), axis, planes)
        else:
            planes = planes.take(pixels // divisor, axis)
    return np.floor(planes + 0.5)


def by_formula(y, u, v, bits, matrix, full_range, exact):
    """The standards' formula, for what OpenCV lacks. Unless `exact`, with the documented gains."""
    unit, (kr, kb) = 2 ** (bits - 8), LUMA_WEIGHTS[matrix]
    spans = [2**bits - 1] * 3 if full_range else [219 * unit, 224 * unit, 224 * unit]
    to_yuv = np.array([[kr, 1 - kr - kb, kb]] * 3)
    to_yuv[1] = ([0, 0, 1] - to_yuv[0]) / (2 - 2 * kb)
    to_yuv[2] = ([1, 0, 0] - to_yuv[0]) / (2 - 2 * kr)
    gains = np.linalg.inv(to_yuv) * 255 / spans
    if not exact:
        gains = np.round(gains * 2**20) / 2**20
    luma = y if full_range else np.maximum(y - 16.0 * unit, 0)
    rgb = np.dstack([luma, u - 128 * unit, v - 128 * unit]) @ gains.T
    return np.floor(rgb + 0.5).clip(0, 255).astype(np.uint8)


def to_rgb(picture, options, request):
    format, luma = picture.format, picture.pixels
    if format.startswith("GRAY"):
        return cv2.cvtColor((luma >> 8 * (luma.itemsize - 1)).astype(np.uint8), cv2.COLOR_GRAY2RGB)
    if format not in CHROMA_DIVISORS:
        return picture.pixels
    siting = request["siting"] if options.get("chroma") == "linear" else None
    matrix, full_range = options.get("matrix", "bt601"), options.get("range") == "full"
    bits = 10 if format.endswith("LE") else 8
    if matrix != "bt601" or full_range or bits > 8:
        u, v = full_size_chroma(picture, siting)
        return by_formula(luma, u, v, bits, matrix, full_range, exact="matrix" in options)
    if siting or CHROMA_DIVISORS[format] != (2, 2):
        # Each pixel twice, as a pair of YUY2.
        u, v = full_size_chroma(picture, siting).astype(np.uint8)
        pairs = np.dstack([luma, u, luma, v]).reshape(len(luma), -1, 2)
        return np.ascontiguousarray(cv2.cvtColor(pairs, cv2.COLOR_YUV2RGB_YUY2)[:, ::2])
    # OpenCV takes only even sizes.
    height, width = luma.shape
    luma = np.pad(luma, [(0, height % 2), (0, width % 2)])
    stacked = np.concatenate([luma.ravel(), picture.rest]).reshape(-1, luma.shape[1])
    return cv2.cvtColor(stacked, getattr(cv2, f"COLOR_YUV2RGB_{format}"))[:height, :width]


def to_yuv(rgb, request):
    """The standards' formula for NV12 or I420, with the documented gains unless `exact`."""
    caps, is_tall = request.get("caps", {}), len(rgb) > 576
    usual = "bt709" if is_tall and request["format"] not in CHROMA_DIVISORS else "bt601"
    matrix, full_range = COLORIMETRIES[caps.get("colorimetry", usual)]
    kr, kb = LUMA_WEIGHTS[matrix]
    luma = np.array([kr, 1 - kr - kb, kb])
    gains = np.array([luma, ([0, 0, 1] - luma) / (2 - 2 * kb), ([1, 0, 0] - luma) / (2 - 2 * kr)])
    gains *= 1 if full_range else np.array([[219], [224], [224]]) / 255
    if "exact" not in caps:
        totals, gains = np.round(gains.sum(axis=1) * 2**16), np.round(gains * 2**16)
        gains[:, 1] += totals - gains.sum(axis=1)
        gains /= 2**16

    site = caps.get("chroma-site", "jpeg")
    across, down = (
        np.array([1, 2, 1] if site in cosited else [0, 2, 2]) / 4
        for cosited in [("cosited", "h-cosited", "mpeg2"), ("cosited", "v-cosited")]
    )
    means = cv2.sepFilter2D(rgb.astype(float), -1, across, down, borderType=cv2.BORDER_REPLICATE)
    y = rgb @ gains[0] + (0 if full_range else 16)
    chroma = means[::2, ::2] @ gains[1:].T + 128
    y, chroma = (np.floor(it + 0.5).clip(0, 255).astype(np.uint8) for it in (y, chroma))
    is_planar = request["output"] == "I420"
    return Picture(request["output"], y, chroma.transpose(2, 0, 1) if is_planar else chroma)


def capsfilter(picture, options, request):
    """Notes what the caps ask of YUV output."""
    request["caps"] = dict(field.split("=") for field in options["caps"].split(",")[1:])
    return picture


def cudayuv2rgb(picture, options, request):
    keeps_alpha = picture.format.endswith("A") and request["output"].endswith("A")
    return Picture("RGB", to_rgb(picture, options, request), picture.rest if keeps_alpha else None)


def cudamorph(picture, options, request):
    white = 1023 if picture.format == "P010_10LE" else np.iinfo(picture.pixels.dtype).max
    return replace(picture, pixels=morphed(picture.pixels, options | {"white": white}))


def cudasmooth(picture, options, request):
    side, sigma = int(options.get("kernel-size", 5)), float(options.get("sigma", 0))
    side, pixels = side and side | 1, np.ascontiguousarray(picture.pixels)
    if options.get("method") != "bilateral":
        return Picture(picture.format, cv2.GaussianBlur(pixels, (side, side), sigma), picture.rest)
    sigmas = float(options.get("sigma-color", 25)), sigma or 0.3 * max(side // 2, 1) + 0.5
    if pixels.itemsize == 1:
        return Picture(picture.format, cv2.bilateralFilter(pixels, side, *sigmas), picture.rest)
    # OpenCV has it for floats, not for 16 bits.
    smooth = cv2.bilateralFilter(pixels.astype(np.float32), side, *sigmas)
    return Picture(picture.format, smooth.round().astype(np.uint16))


def cudaequalize(picture, options, request):
    pixels = np.ascontiguousarray(picture.pixels)
    if options.get("method") == "clahe":
        tiles = (int(options.get("tiles", 8)),) * 2
        made = cv2.createCLAHE(float(options.get("clip-limit", 2)), tiles).apply(pixels)
    elif pixels.itemsize == 1:
        made = cv2.equalizeHist(pixels)
    else:  # Its rule, with more levels.
        counts = np.bincount(pixels.ravel()).cumsum() - (pixels == pixels.min()).sum()
        gain = np.float32(65535) / np.float32(counts[-1] or 1)
        made = (counts.astype(np.float32) * gain).round()[pixels] if counts[-1] else pixels
    return Picture(picture.format, made.astype(pixels.dtype), picture.rest)


def cudablobs(picture, options, request):
    """The labels, if a tensor is asked for; or as "stats", each blob's seven numbers as doubles."""
    connectivity = int(options.get("connectivity", 8))
    _, labels, stats, centroids = cv2.connectedComponentsWithStats(
        np.ascontiguousarray(picture.pixels), connectivity=connectivity
    )
    areas = stats[:, cv2.CC_STAT_AREA]
    kept = (areas >= int(options.get("min-area", 1))) & (
        areas <= int(options.get("max-area", 2**30))
    )
    kept[0] = False
    made = {
        "int32": (np.cumsum(kept) * kept).astype(np.int32)[labels],
        "stats": np.hstack([stats, centroids])[kept][: int(options.get("max-blobs", 4096))],
    }
    return Picture("GRAY8", made.get(request["output"], picture.pixels))


def to_grey(picture):
    if picture.pixels.ndim == 3:
        return cv2.cvtColor(picture.pixels, cv2.COLOR_RGB2GRAY)
    bits = 10 if picture.format.endswith("10LE") else 8 * picture.pixels.itemsize
    return (picture.pixels >> bits - 8).astype(np.uint8)


def cudamotion(picture, options, request):
    """A request with `history` carries on from the one before."""
    if not request["history"]:
        cudamotion.model = MotionModel()
    excluded = numbers(options.get("exclude", "<>"))
    return Picture("GRAY8", cudamotion.model.step(to_grey(picture), options, excluded))


def remember(picture, options, request):
    """Keeps a sensor's picture for `cudafuse`, with its pad's properties."""
    sensor = {name: numbers(value) for name, value in ({"weight": "1"} | options).items()}
    is_yuv, is_first = picture.format in CHROMA_DIVISORS, not request["history"]
    is_plane = picture.format == "GRAY8" or (
        is_yuv and picture.format[0] in "NIY" and picture.format[-1] != "E"
    )
    is_plane &= picture.format != "YUY2"
    rgb = to_rgb(picture, {}, request)
    sensor |= {"picture": picture, "rgb": rgb, "is_plane": is_plane}
    sensor["is_rgb"] = not is_plane and picture.format != "GRAY16_LE"
    if is_first and sensor["is_rgb"]:
        picture, is_yuv = Picture("RGB", rgb), False
    sensor["luma"] = picture.pixels if picture.format == "GRAY16_LE" else to_grey(picture)
    sensor["range"] = (16, 235) if is_yuv else (0, 255)
    remember.sensors = [sensor] if is_first else [*remember.sensors, sensor]
    return Picture("GRAY8", rgb[:1, :1, 0])


def cudafuse(canvas, options, request):
    """Fuses the sensors that were remembered. The request's own picture has the output's size."""
    made = fused(remember.sensors, options, canvas.pixels.shape[:2])
    first = remember.sensors[0]["picture"]
    rest = first.rest if first.format == request["output"] else None
    return Picture(request["output"], made.round().clip(0, 255).astype(np.uint8), rest)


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


def resize(pixels, size, interpolation):
    if interpolation.startswith("antialias"):
        method = Image.Resampling.BICUBIC if "cubic" in interpolation else Image.Resampling.BILINEAR
        return np.asarray(Image.fromarray(pixels).resize(size, method))
    return cv2.resize(pixels, size, interpolation=getattr(cv2, f"INTER_{interpolation.upper()}"))


def cudaletterbox(picture, options, request):
    pixels = to_rgb(picture, options, request)
    if "crop" in options:
        x, y, width, height = numbers(options["crop"])
        pixels = pixels[y : y + height, x : x + width]
    side = options.get("width", options.get("height", 640))
    target = (int(options.get("width", side)), int(options.get("height", side)))
    aspect = request["aspect"] if options.get("square-pixels") == "true" else 1
    size = resized_size(pixels.shape[1] * aspect, pixels.shape[0], target, options)
    pixels = resize(np.ascontiguousarray(pixels), size, options.get("interpolation", "linear"))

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


def cudacrop(picture, options, request):
    """A turned box, given as x, y, width, height and angle, set upright and stretched."""
    x, y, width, height, angle = numbers(options["box"])
    size, centre = (int(options["width"]), int(options["height"])), (x + width / 2, y + height / 2)
    corners = cv2.boxPoints((centre, (width, height), angle))[1:] - 0.5
    targets = np.float32([[0, 0], [size[0], 0], size]) - 0.5
    matrix, pixels = cv2.getAffineTransform(corners, targets), to_rgb(picture, options, request)
    return Picture("RGB", cv2.warpAffine(pixels, matrix, size, borderMode=cv2.BORDER_REPLICATE))


def to_tensor(pixels, element_type, options):
    # No property: the caps ask for it.
    if options.get("channels") == "1":
        pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)[..., None]
    if options.get("channel-order") == "bgr":
        pixels = pixels[..., ::-1]
    if element_type != "uint8":
        mean = np.float32(numbers(options.get("mean", "0")))
        std = np.float32(numbers(options.get("std", "1")))
        pixels = (pixels.astype(np.float32) / np.float32(options.get("divisor", 255)) - mean) / std
    if options.get("layout") != "nhwc":
        pixels = pixels.transpose(2, 0, 1)
    return pixels.astype(element_type).tobytes()


def as_trained(rgb, framework):
    """The tensor that a framework's own preprocessing makes, apart from our properties."""
    height, width = rgb.shape[:2]
    ratio = min(640 / height, 640 / width)
    mean, std, divisor = 0, 1, 255
    if framework.startswith("Ultralytics"):
        rgb = resize(rgb, (round(width * ratio), round(height * ratio)), "linear")
        spare = [(640 - side) % (32 if "rectangular" in framework else 640) for side in rgb.shape]
        padding = [(round(n / 2 - 0.1), round(n / 2 + 0.1)) for n in spare[:2]]
        rgb = np.pad(rgb, [*padding, (0, 0)], constant_values=114)
    elif framework == "YOLOX":
        small = resize(rgb, (int(width * ratio), int(height * ratio)), "linear")
        rgb, divisor = np.full((640, 640, 3), 114), 1
        rgb[: small.shape[0], : small.shape[1]] = small[..., ::-1]
    elif framework == "RT-DETR":
        rgb = resize(rgb, (640, 640), "antialias")
    else:
        assert framework == "torchvision classifiers"
        size = [int(256 * side / min(width, height)) for side in (width, height)]
        left, top = (round((side - 224) / 2) for side in size)
        rgb = resize(rgb, size, "antialias")[top : top + 224, left : left + 224]
        mean, std = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
    values = (rgb.astype(np.float32) / np.float32(divisor) - np.float32(mean)) / np.float32(std)
    data = values.transpose(2, 0, 1).tobytes()
    return {"width": rgb.shape[1], "height": rgb.shape[0], "bytes": len(data)}, data


def answer_of_files(request, data):
    width, height = request["width"], request["height"]
    if request["format"] == "JPEG":
        pixels = decoded(data, request["output"])
        (height, width), data = pixels.shape[:2], pixels.tobytes()
    elif request["output"] == "JPEG":
        data = encoded(width, height, dict(it.split("=") for it in request["chain"].split()))
    else:
        data = as_png(unpack(data, request["format"], width, height))
    return {"width": width, "height": height, "bytes": len(data)}, data


def answer(request, data):
    if {request["format"], request["output"]} & {"JPEG", "PNG"}:
        return answer_of_files(request, data)
    picture = unpack(data, request["format"], request["width"], request["height"])
    if request["chain"] in ("cudaoverlay", "cudaredact"):  # With no regions.
        return {name: request[name] for name in ("width", "height", "bytes")}, data
    if request["chain"].startswith("orient="):
        pixels = oriented(picture.pixels, int(request["chain"].removeprefix("orient=")))
        height, width = pixels.shape[:2]
        return {"width": width, "height": height, "bytes": pixels.size}, pixels.tobytes()
    if not request["chain"].startswith(("cuda", "remember")):
        return as_trained(picture.pixels, request["chain"])
    for link in request["chain"].split("!"):
        name, *settings = shlex.split(link)
        options = dict(setting.split("=", 1) for setting in settings)
        picture = globals()[name](picture, options, request)
    output = request["output"]
    if picture.format == "RGB" and output in ("NV12", "I420"):
        picture = to_yuv(picture.pixels, request)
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
