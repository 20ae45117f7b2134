"""cudafuse's methods in floating point, as docs/fusion.md states them."""

import cv2
import numpy as np
import scipy  # It loads ndimage, which takes a second, only when that is used.


def sampled(pixels, x, y):
    if pixels.ndim == 3:
        return np.dstack([sampled(pixels[..., channel], x, y) for channel in range(3)])
    return scipy.ndimage.map_coordinates(pixels.astype(float), [y, x], order=1, mode="nearest")


def stretching(source, target):
    y, x = np.divide(target[:2], source[:2])
    return np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]])


def places(to_canvas, canvas):
    rows, columns = np.indices(canvas[:2])
    x, y, depth = np.tensordot(np.linalg.inv(to_canvas), [columns, rows, 0 * rows + 1], 1)
    return x / depth, y / depth


def distances(shape, x, y):
    return x + 0.5, y + 0.5, shape[1] - 0.5 - x, shape[0] - 0.5 - y


def automatic_window(pixels):
    low = max(pixels.mean() - 3 * pixels.std(), pixels.min())
    return low, max(min(pixels.mean() + 5 * pixels.std(), pixels.max()), low + 256)


def registered(sensor, canvas, levels, background=None, field=None):
    """The tests' homographies put all four edges within the canvas, where they fade."""
    pixels, homography = sensor["luma"], sensor.get("homography") if field else None
    to_canvas = stretching(pixels.shape, canvas)
    if homography:
        to_canvas = stretching(field, canvas) @ np.reshape(homography, (3, 3))
    x, y, is_deep = *places(to_canvas, canvas), pixels.itemsize == 2
    low, high = (sensor.get("window") or automatic_window(pixels)) if is_deep else sensor["range"]
    luma = (sampled(pixels, x, y) - low) * (levels[1] - levels[0]) / (high - low) + levels[0]
    luma = luma.clip(*(levels if is_deep else (0, 255)))
    if homography:
        share = np.min(distances(pixels.shape, x, y), 0) / max(1, min(pixels.shape) / 32)
        luma = background + (luma - background) * share.clip(0, 1)
    is_as_it_lies = pixels.shape == canvas[:2] and not homography and sensor["is_plane"]
    return luma if is_as_it_lies and sensor["range"] == (0, 255) else luma.round()


def chosen(bands, weights, rule):
    if rule == "max":
        best = np.argmax([weight * abs(it) for weight, it in zip(weights, bands, strict=True)], 0)
        return np.choose(best, bands)
    if rule == "activity":
        energies = [scipy.ndimage.convolve(it**2, np.ones((3, 3)), mode="constant") for it in bands]
        weights = [weight * (it + 9) ** 2 for weight, it in zip(weights, energies, strict=True)]
    return sum(weight * it for weight, it in zip(weights, bands, strict=True)) / sum(weights)


def enlarged(coarse, fine):
    return cv2.pyrUp(coarse)[: fine.shape[0], : fine.shape[1]]


def laplacian(pictures, weights, rule, levels):
    """A weight may be a mask."""
    if levels == 1 or pictures[0].size == 1:
        return chosen(pictures, weights, "average")
    coarse = [cv2.pyrDown(it) for it in pictures]
    bands = [fine - enlarged(it, fine) for fine, it in zip(pictures, coarse, strict=True)]
    smaller = [cv2.pyrDown(it) if np.ndim(it) else it for it in weights]
    rest = laplacian(coarse, smaller, rule, levels - 1)
    return chosen(bands, weights, rule) + enlarged(rest, pictures[0])


def lifted(picture, axis, is_inverse):
    picture = np.moveaxis(picture.copy(), axis, 0)
    steps = [(1, -1 / 2), (0, 1 / 4)] if len(picture) > 1 else []
    for parity, factor in steps[::-1] if is_inverse else steps:
        padded = np.pad(picture, [(1, 1), (0, 0)], "reflect")
        picture[parity::2] += (-factor if is_inverse else factor) * (padded[:-2] + padded[2:])[
            parity::2
        ]
    return np.moveaxis(picture, 0, axis)


def wavelet(pictures, weights, rule, levels):
    if levels == 1 or pictures[0].size == 1:
        return chosen(pictures, weights, "average")
    split = np.array([lifted(lifted(it, 1, False), 0, False) for it in pictures])
    fused = np.empty_like(split[0])
    fused[::2, ::2] = wavelet(list(split[:, ::2, ::2]), weights, rule, levels - 1)
    for y, x in (0, 1), (1, 0), (1, 1):
        if fused[y::2, x::2].size:
            fused[y::2, x::2] = chosen(list(split[:, y::2, x::2]), weights, rule)
    return lifted(lifted(fused, 0, True), 1, True)


def sharpened(method, first, fine):
    canvas, rgb = fine["luma"].shape, first["rgb"]
    x, y = places(stretching(rgb.shape, canvas), canvas)
    colour, background = sampled(rgb, x, y), sampled(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), x, y)
    grey = registered(fine, canvas, (0, 255), background, rgb.shape)[..., None]
    if method == "brovey":
        return (colour + 1 / 256) * grey / (colour + 1 / 256).mean(2, keepdims=True)
    if method == "yiq":
        to_yiq = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])
        return np.dstack([grey, (colour @ to_yiq.T)[..., 1:]]) @ np.linalg.inv(to_yiq).T
    samples = rgb.reshape(-1, 3)
    variances, axes = np.linalg.eigh(np.cov(samples.T, bias=True))
    axes *= np.sign(axes[:, 2].sum())
    components = (colour - samples.mean(0)) @ axes
    components[..., 2:] = (grey - grey.mean()) * np.sqrt(variances[2]) / (grey.std() or 1)
    return components @ axes.T + samples.mean(0)


def stitched(sensors, canvas, levels):
    views, depths = [], []
    for sensor in sensors:
        x, y = places(np.reshape(sensor.get("homography", np.eye(3)), (3, 3)), canvas)
        left, top, right, bottom = distances(sensor["rgb"].shape, x, y)
        across, down = np.minimum(left, right), np.minimum(top, bottom)
        outside = np.minimum(across, down)
        depths.append(np.where(outside > 0, across * down * sensor["weight"], outside))
        views.append(sampled(sensor["rgb"], x, y).round())
    is_seen = np.max(depths, 0) > 0
    masks = [255.0 * (np.argmax(depths, 0) == it) for it in range(len(views))]
    channels = [
        laplacian([it[..., c].copy() for it in views], masks, "average", levels) for c in range(3)
    ]
    return np.dstack(channels) * is_seen[..., None]


def fused(sensors, options, canvas):
    """RGB, or else the luma."""
    method, levels = options.get("method", "laplacian"), int(options.get("levels", 6))
    if method == "seam":
        return stitched(sensors, canvas, levels)
    first = sensors[0]
    if method in ("pca", "brovey", "yiq"):
        return sharpened(method, *sensors[:2])
    own = registered(first, canvas, first["range"])
    lumas = [own] + [registered(it, canvas, first["range"], own, canvas) for it in sensors[1:]]
    weights, rule = [it["weight"] for it in sensors], options.get("rule", "activity")
    split = wavelet if method == "wavelet" else laplacian
    luma = split(lumas, weights, rule, 1 if method == "blend" else levels).clip(0, 255)
    return first["rgb"] + (luma - own)[..., None] if first["is_rgb"] else luma
