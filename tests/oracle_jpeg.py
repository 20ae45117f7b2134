"""JPEG and PNG files, made and read by libjpeg-turbo and libpng, through OpenCV and Pillow."""

import io

import cv2
import numpy as np
from PIL import Image


def scene(width, height, seed):
    """Smooth colours with some grain, in BGR."""
    random = np.random.default_rng(seed)
    coarse = random.integers(20, 236, (height // 6 + 2, width // 6 + 2, 3), np.uint8)
    grain = random.integers(0, 20, (height, width, 1), np.uint8)
    return cv2.resize(coarse, (width, height)) + grain


def encoded(width, height, options):
    pixels, sampling = scene(width, height, int(options.get("seed", 0))), options["sampling"]
    file, image = io.BytesIO(), Image.fromarray(pixels)
    if sampling == "mpo":
        image.save(file, "MPO", save_all=True, append_images=[image.reduce(2), image.reduce(4)])
        return file.getvalue()
    if sampling in ("rgb", "cmyk"):
        image.convert(sampling.upper()).save(file, "JPEG", keep_rgb=True)
        return file.getvalue()
    settings = [cv2.IMWRITE_JPEG_PROGRESSIVE, int(options.get("progressive", 0))]
    settings += [cv2.IMWRITE_JPEG_RST_INTERVAL, int(options.get("restarts", 0))]
    if sampling == "grey":
        pixels = pixels[..., 0]
    else:
        factor = getattr(cv2, f"IMWRITE_JPEG_SAMPLING_FACTOR_{sampling}")
        settings += [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, factor]
    return cv2.imencode(".jpg", pixels, settings)[1].tobytes()


def decoded(data, format):
    flag = {"GRAY8": cv2.IMREAD_GRAYSCALE, "RGB": cv2.IMREAD_COLOR_RGB, "BGR": cv2.IMREAD_COLOR}
    return cv2.imdecode(np.frombuffer(data, np.uint8), flag[format])


def oriented(pixels, exif_value):
    """As Pillow's exif_transpose."""
    names = "FLIP_LEFT_RIGHT ROTATE_180 FLIP_TOP_BOTTOM TRANSPOSE ROTATE_270 TRANSVERSE ROTATE_90"
    name = dict(enumerate(names.split(), 2)).get(exif_value)
    return np.array(Image.fromarray(pixels).transpose(Image.Transpose[name])) if name else pixels


def as_png(picture):
    pixels = picture.pixels
    if pixels.ndim == 3:
        pixels = np.dstack([pixels[..., ::-1], picture.rest])
    return cv2.imencode(".png", pixels)[1].tobytes()
