"""What cudamorph should make: OpenCV's result, or where it has none, the docs' definition."""

import math

import cv2
import numpy as np

CV_BORDERS = {"replicate": cv2.BORDER_REPLICATE, "reflect": cv2.BORDER_REFLECT_101}
SHAPES = ("rect", "cross", "ellipse", "diamond", "line")


def rounded(values):
    """Halves go away from zero."""
    return (np.sign(values) * np.floor(np.abs(values) + 0.5)).astype(int)


def drawn(options):
    """The kernel of 1, 0 and -1, its weights and its anchor."""
    side = int(options.get("kernel-size", 3))
    size = (int(options.get("kernel-width", side)), int(options.get("kernel-height", side)))
    kernel = weights = None
    if "weights" in options:
        weights = np.array([row.split(",") for row in options["weights"].split("/")], int)
        size = weights.shape[::-1]
    if "mask" in options:
        rows = options["mask"].split("/")
        kernel = np.array([["-01".index(cell) - 1 for cell in row] for row in rows])
        size = kernel.shape[::-1]
    if is_line(options):
        size = (size[0], 1)
    given = (int(options.get(f"anchor-{axis}", -1)) for axis in "xy")
    anchor = tuple(side // 2 if at < 0 else at for at, side in zip(given, size, strict=True))
    if kernel is None:
        shape = "rect" if is_line(options) else options.get("shape", "rect")
        kernel = cv2.getStructuringElement(getattr(cv2, f"MORPH_{shape.upper()}"), size, anchor)
    return kernel.astype(int), np.zeros(kernel.shape, int) if weights is None else weights, anchor


def is_line(options):
    return options.get("shape") == "line" or options.get("adaptive") == "direction"


def turned(options, more_degrees=0):
    """As `drawn`, turned about the anchor and cut to the cells that are used."""
    kernel, weights, (ax, ay) = drawn(options)
    angle = math.radians(float(options.get("angle", 0)) + more_degrees)
    if angle == 0:
        return kernel, weights, (ax, ay)
    cos, sin = (int(rounded(65536 * value)) for value in (math.cos(angle), math.sin(angle)))
    reach = 2 * max(kernel.shape)
    both, made = np.dstack([kernel, weights]), np.zeros((2 * reach + 1, 2 * reach + 1, 2), int)
    if is_line(options):
        t, major = np.arange(kernel.shape[1]) - ax, max(abs(cos), abs(sin))
        made[reach - rounded(t * sin / major), reach + rounded(t * cos / major)] = both[0]
    else:
        y, x = np.mgrid[-reach : reach + 1, -reach : reach + 1]
        u, v = ax + rounded((x * cos - y * sin) / 65536), ay + rounded((x * sin + y * cos) / 65536)
        inside = (u >= 0) & (u < kernel.shape[1]) & (v >= 0) & (v < kernel.shape[0])
        made[inside] = both[v[inside], u[inside]]
    ys, xs = (np.append(found, reach) for found in np.nonzero(made[..., 0]))
    made = made[ys.min() : ys.max() + 1, xs.min() : xs.max() + 1]
    return made[..., 0], made[..., 1], (int(reach - xs.min()), int(reach - ys.min()))


def by_cells(plane, sign, element, options):
    """Erosion for the sign 1, and dilation for -1, from their definition."""
    kernel, weights, (ax, ay) = element
    white, (height, width) = options["white"], plane.shape
    margins = [(ay, kernel.shape[0] - 1 - ay), (ax, kernel.shape[1] - 1 - ax)]
    how = {
        "ignore": {"constant_values": sign * np.inf},
        "constant": {"constant_values": min(int(options.get("border-value", 0)), white)},
        "replicate": {"mode": "edge"},
        "reflect": {"mode": "reflect"},
    }[options.get("border", "ignore")]
    padded, least = sign * np.pad(plane.astype(float), margins, **how), np.inf
    for y, x in np.argwhere(kernel):
        least = np.minimum(least, padded[y : y + height, x : x + width] - weights[y, x])
    return np.clip(sign * least, 0, white).astype(plane.dtype)


def adapted(plane, options):
    """The elements, and which of them each pixel takes."""
    kernel, _, (ax, ay) = drawn(options)
    side = int(options.get("adaptive-window", 0)) or max(kernel.shape) * 3 // 2
    side = min(max(side | 1, 3), 31)

    def summed(values):
        padded = np.pad(values.astype(np.int64), side // 2, "reflect")
        return np.lib.stride_tricks.sliding_window_view(padded, (side, side)).sum(axis=(2, 3))

    if options["adaptive"] == "direction":
        gx, gy = (cv2.Sobel(plane, cv2.CV_64F, *order) for order in [(1, 0), (0, 1)])
        a, b = summed(gx * gx - gy * gy), summed(2 * gx * gy)
        doubled = np.radians(22.5 * np.arange(16))
        table = zip(rounded(1024 * np.cos(doubled)), rounded(1024 * np.sin(doubled)), strict=True)
        choices = np.argmin([a * cos - b * sin for cos, sin in table], axis=0)
        return [turned(options, 11.25 * k) for k in range(16)], choices

    n, limit = side * side, int(options.get("adaptive-deviation", 32))
    spread = n * summed(plane.astype(float) ** 2) - summed(plane) ** 2
    elements, sides = [], np.array([ax, kernel.shape[1] - 1 - ax, ay, kernel.shape[0] - 1 - ay])
    for k in range(5):
        left, right, top, bottom = rounded(sides * (4 - k) / 4)
        size = {"kernel-width": left + 1 + right, "kernel-height": top + 1 + bottom}
        elements.append(turned({**options, **size, "anchor-x": left, "anchor-y": top}))
    return elements, sum(16 * spread >= (k * limit * n) ** 2 for k in range(1, 5))


def by_definition(plane, options):
    is_adaptive = options.get("adaptive", "none") != "none"
    elements, choices = adapted(plane, options) if is_adaptive else ([turned(options)], 0)

    def passed(values, *signs):
        for sign in np.repeat(signs, int(options.get("iterations", 1))):
            values = np.choose(choices, [by_cells(values, sign, it, options) for it in elements])
        return values

    def less(a, b):
        return a - np.minimum(a, b)

    return {
        "erode": lambda: passed(plane, 1),
        "dilate": lambda: passed(plane, -1),
        "open": lambda: passed(plane, 1, -1),
        "close": lambda: passed(plane, -1, 1),
        "gradient": lambda: less(passed(plane, -1), passed(plane, 1)),
        "tophat": lambda: less(plane, passed(plane, 1, -1)),
        "blackhat": lambda: less(passed(plane, -1, 1), plane),
    }[options.get("operation", "erode")]()


def filtered(plane, options):
    if "weights" in options or options.get("adaptive", "none") != "none":
        return by_definition(plane, options)
    kernel, _, anchor = turned(options)
    operation, border = options.get("operation", "erode"), options.get("border", "ignore")
    white = options["white"]
    if white == 1023 and border == "ignore" and operation != "hitmiss":
        # Where no cell lies on the picture, OpenCV's erosion would give 65535.
        return by_definition(plane, options)
    how = {"anchor": anchor, "iterations": int(options.get("iterations", 1))}
    if border == "constant":
        how["borderValue"] = min(int(options.get("border-value", 0)), white)
    elif border != "ignore":
        how["borderType"] = CV_BORDERS[border]
    if operation == "hitmiss" and plane.dtype != np.uint8:
        # OpenCV takes only bytes, and makes this of them.
        sides = [(plane, kernel == 1), (white - plane, kernel == -1)]
        eroded = [cv2.erode(it, np.uint8(cells), **how) for it, cells in sides if cells.any()]
        return np.bitwise_and.reduce(eroded) & white
    kernel = kernel.astype(np.int8 if operation == "hitmiss" else np.uint8)
    return cv2.morphologyEx(plane, getattr(cv2, f"MORPH_{operation.upper()}"), kernel, **how)


def thresholded(plane, level, white):
    if level == "otsu":
        return cv2.threshold(plane, 0, white, cv2.THRESH_OTSU)[1]
    return cv2.threshold(plane, int(level), white, cv2.THRESH_BINARY)[1]


def after_step(plane, text, options):
    """Reads only the plain spelling of a step."""
    operation, *words = text.split()
    if operation == "threshold":
        return thresholded(plane, *words, options["white"])
    options = {**options, "operation": operation}
    for word in words:
        if word in SHAPES:
            options["shape"] = word
        elif "=" in word:
            options.update([word.split("=")])
        else:
            sides = word.split("x")
            options["kernel-width"], options["kernel-height"] = sides[0], sides[-1]
    return filtered(plane, options)


def morphed(pixels, options):
    """`options` has the properties, and as `white` the highest level."""
    if pixels.ndim == 3:
        return np.dstack([morphed(plane, options) for plane in pixels.transpose(2, 0, 1)])
    plane = np.ascontiguousarray(pixels)
    for text in options.get("steps", options.get("operation", "erode")).split(";"):
        plane = after_step(plane, text, options)
    if "threshold" in options:
        return thresholded(plane, options["threshold"], options["white"])
    return plane
