"""Small ONNX models with known outputs, and the regions that should be found in those.

Usage: oracle_detect.py REQUEST PATH

Writes what the JSON request asks for to PATH, and prints the expected result as JSON.
"""

import json
import sys

import cv2
import numpy as np
import onnx
import onnx.parser
from onnx import helper, numpy_helper
from PIL import Image, ImageDraw, ImageFont

ONNX_TYPES = {"float32": "float", "float16": "float16", "uint8": "uint8"}
HEADER = '<ir_version: 8, opset_import: ["" : 17]>'

# Gives its input back, and two things worked out from it.
ECHO = """echo ({type}[{shape}] image) => ({type}[{shape}] same, float[?, ?] sums, int64[?] top) {{
    same = Identity(image)
    floats = Cast<to = 1>(image)
    axes = Constant<value = int64[2] {{2, 3}}>()
    sums = ReduceSum<keepdims = 0>(floats, axes)
    top = ArgMax<axis = 1, keepdims = 0>(sums)
}}"""

# Finds a red rectangle by its centre of mass and its extent, to a fraction of a pixel.
MARKER = """marker (float[n, 3, 320, 320] image) => (float[n, 1, 6] found) {
    red, green, blue = Split<axis = 1>(image)
    mask = Sub(red, green)
    down = Constant<value = int64[1] {2}>()
    across = Constant<value = int64[1] {3}>()
    columns = ReduceSum<keepdims = 0>(mask, down)
    rows = ReduceSum<keepdims = 0>(mask, across)
    profiles = Concat<axis = 1>(columns, rows)
    mass = ReduceSum(profiles, down)
    weighted = Mul(profiles, places)
    moment = ReduceSum(weighted, down)
    centre = Div(moment, mass)
    peak = ReduceMax<axes = [2]>(profiles)
    twice = Add(peak, peak)
    half = Div(mass, twice)
    near = Sub(centre, half)
    far = Add(centre, half)
    one = Div(mass, mass)
    numbers = Concat<axis = 1>(near, far, one)
    found = Transpose<perm = [0, 2, 1]>(numbers)
}"""

# Enough for tuning to have layouts and biases to choose among. The uneven Concat has its
# arguments in pinned memory, which a graph must keep.
CONVOLUTIONS = """layers (float[n, 3, 32, 32] image) => (float[n, 19, 32, 32] both) {
    first = Conv<pads = [1, 1, 1, 1]>(image, weights, bias)
    bent = Relu(first)
    second = Conv<pads = [1, 1, 1, 1]>(bent, more_weights, bias)
    both = Concat<axis = 1>(image, second)
}"""


def parsed(text, constants=None):
    model = onnx.parser.parse_model(HEADER + text)
    for name, value in (constants or {}).items():
        model.graph.initializer.append(numpy_helper.from_array(value, name))
    return model


def constant_model(outputs, size, element_type):
    """Each output is its constant plus nothing times the input, so that it is really computed."""
    kind, batch = ONNX_TYPES[element_type], len(next(iter(outputs.values())))
    declared = ", ".join(f"{kind}{list(value.shape)} {name}" for name, value in outputs.items())
    sums = "\n".join(f"{name} = Add({name}_values, zero)" for name in outputs)
    text = f"""fixed ({kind}[{batch}, 3, {size[1]}, {size[0]}] image) => ({declared}) {{
        peak = ReduceMax<keepdims = 0>(image)
        zero = Sub(peak, peak)
        {sums}
    }}"""
    return parsed(text, {f"{name}_values": value for name, value in outputs.items()})


def cells(size):
    """Each cell's column, row and stride, as YOLOX lists them."""
    grids = [(stride, range(size[0] // stride), range(size[1] // stride)) for stride in (8, 16, 32)]
    return np.array([(x, y, stride) for stride, xs, ys in grids for y in ys for x in xs], float)


def raw_outputs(request, random):
    """One picture's: boxes in clusters, of which `hits` have a high score."""
    kind, size, classes = request["kind"], np.array(request["size"]), request["classes"]
    usual = {"yolov5": 3 * len(cells(size)), "end2end": 300, "detr": 100}
    usual |= dict.fromkeys(["rtdetr", "ultralytics-rtdetr"], 300)
    count = request.get("anchors", usual.get(kind, len(cells(size))))
    clusters = np.hstack([random.uniform(-0.05, 1.05, (request["clusters"], 2)) * size] * 2)
    clusters[:, 2:] = random.uniform(0.05, 0.4, (len(clusters), 2)) * size
    boxes = clusters[random.integers(len(clusters), size=count)]
    boxes = boxes + random.normal(0, 0.06, (count, 4)) * np.tile(boxes[:, 2:], 2)
    scores = random.uniform(0.001, 0.2, (count, classes))
    hits = random.permutation(count)[: request["hits"]]
    favourites = random.integers(classes, size=3)
    scores[hits, random.choice(favourites, len(hits))] = random.uniform(0.2, 0.999, len(hits))
    objectness = random.uniform(0.2, 1, (count, 1))

    if kind == "yolox":
        grid = cells(size)
        boxes = np.hstack(
            [boxes[:, :2] / grid[:, 2:] - grid[:, :2], np.log(boxes[:, 2:] / grid[:, 2:])]
        )
    if "detr" in kind:
        boxes = boxes / np.tile(size, 2)
    if kind == "detr":
        return {"logits": 3 * np.log(np.hstack([scores, objectness])) + 7, "pred_boxes": boxes}
    if kind == "rtdetr":
        return {"pred_boxes": boxes, "logits": np.log(scores / (1 - scores))}
    if kind == "end2end":
        return {"output0": np.column_stack([corners(boxes), scores.max(1), scores.argmax(1)])}
    if kind in ("yolov5", "yolox"):
        return {"output0": np.hstack([boxes, objectness, scores])}
    # Key points or mask weights, which are no scores.
    table = np.hstack([boxes, scores, random.uniform(0, 9, (count, request.get("extras", 0)))])
    return {"output0": table.T if kind == "yolov8" else table}


def corners(boxes):
    return np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])


def decoded(request, outputs):
    """Each anchor's corners, score and class, by the published formula of its kind of model."""
    kind, size = request["kind"], request["size"]
    table = outputs.get("output0", outputs.get("pred_boxes")).astype(float)
    table = table.T if kind == "yolov8" else table
    boxes, scores = table[:, :4], table[:, 4 : 4 + request["classes"]]
    if kind == "end2end":
        return boxes, np.where(np.isfinite(table[:, 5]), table[:, 4], 0), table[:, 5]
    if kind in ("yolov5", "yolox"):
        scores = table[:, 5:] * np.where(table[:, 4:5] > 0, table[:, 4:5], 0)
    if kind == "yolox":
        grid = cells(size)
        boxes = np.hstack([boxes[:, :2] + grid[:, :2], np.exp(boxes[:, 2:])]) * grid[:, 2:]
    if kind == "detr":
        powers = np.exp(outputs["logits"].astype(float))
        scores = (powers / powers.sum(1, keepdims=True))[:, :-1]
    if kind == "rtdetr":
        scores = 1 / (1 + np.exp(-outputs["logits"].astype(float)))
    if "detr" in kind:
        boxes = boxes * np.tile(size, 2)
    scores = np.where(np.isnan(scores), 0, scores)
    return corners(boxes), scores.max(1), scores.argmax(1)


def regions(request, outputs, source):
    boxes, scores, classes = decoded(request, outputs)
    scores, sides = scores.astype(np.float32), boxes[:, 2:] - boxes[:, :2]
    passes = (scores > np.float32(request.get("confidence", 0.25))) & np.isfinite(scores)
    passes &= (sides > 0).all(1) & np.isfinite(sides).all(1)
    if "wanted" in request:
        passes &= np.isin(classes, request["wanted"])
    kept = np.flatnonzero(passes)
    kept = kept[np.argsort(-scores[kept], kind="stable")][:30_000]
    if request["kind"].startswith("yolo"):
        rects, survivors = np.hstack([boxes[:, :2], sides]), []
        for members in (kept[classes[kept] == label] for label in np.unique(classes[kept])):
            chosen = cv2.dnn.NMSBoxes(rects[members], scores[members], 0, request.get("iou", 0.7))
            survivors.extend(members[chosen])
        kept = kept[np.isin(kept, survivors)]

    # Back through the letterbox, as Ultralytics makes it.
    size, source = np.array(request["size"]), np.array(source)
    content = np.round(source * (size / source).min())
    boxes = (boxes - np.tile((size - content) // 2, 2)) * np.tile(source / content, 2)
    boxes = boxes.clip(0, np.tile(source, 2))
    return [
        [int(classes[at]), float(scores[at]), *boxes[at, :2], *(boxes[at, 2:] - boxes[at, :2])]
        for at in kept[: request.get("max-boxes", 300)]
        if (boxes[at, 2:] > boxes[at, :2]).all()
    ]


def detector(request):
    defaults = {"type": "float32", "hits": 60, "clusters": 8, "sources": [request["size"]]}
    request = defaults | {"classes": len(request.get("names", range(80)))} | request
    random = np.random.default_rng(1)
    slots = [raw_outputs(request, random) for _ in range(request.get("batch", 1))]
    outputs = {name: np.array([slot[name] for slot in slots], request["type"]) for name in slots[0]}
    for values in outputs.values() if "poison" in request else []:
        is_poisoned = random.random(values.shape) < request["poison"]
        values[is_poisoned] = random.choice([np.nan, np.inf, -np.inf], is_poisoned.sum())
    with np.errstate(all="ignore"):
        wanted = [
            regions(request, {name: values[slot] for name, values in outputs.items()}, source)
            for slot, source in enumerate(request["sources"])
        ]
    return constant_model(outputs, request["size"], request["type"]), wanted


def segmenter(request):
    """Boxes on a grid, and each one's mask as Ultralytics' `process_mask_native` makes it."""
    random, (width, height), count = np.random.default_rng(1), request["source"], request["count"]
    noise = [cv2.resize(random.normal(size=(4, 5)), (32, 24)) for _ in range(32)]
    prototypes = np.array(noise, request["type"])
    gain = min(128 / width, 96 / height)
    pad = np.array([128 - width * gain, 96 - height * gain]) / 2
    table = np.zeros((4 + 1 + 32, 1008), request["type"])
    table[:2], table[2:4] = 50, 20
    table[2:4, :count] = random.uniform(0.1, 0.4, (2, count)) * [[width * gain], [height * gain]]
    table[:2, :count] = random.uniform(0.2, 0.8, (2, count)) * [[width * gain], [height * gain]]
    table[:2, :count] += pad[:, None]
    table[4, :count] = np.linspace(0.9, 0.3, count)
    table[5:] = random.normal(size=(32, 1008))
    left, top = (pad / 4).astype(int)
    masks = []
    for column in table.T[: min(count, 12)].astype(np.float32):
        logits = np.tensordot(column[5:], prototypes.astype(np.float32), 1)
        logits = cv2.resize(logits[top : 24 - top, left : 32 - left], (width, height))
        edges = (corners(column[None, :4])[0] - np.tile(pad, 2)) / gain
        x0, y0, x1, y1 = np.ceil(edges).astype(int)
        masks.append(["".join(map(str, row)) for row in np.uint8(logits[y0:y1, x0:x1] > 0)])
    if request.get("channels-last"):
        prototypes = prototypes.transpose(1, 2, 0)
    outputs = {"output0": table[None], "output1": prototypes[None]}
    return constant_model(outputs, [128, 96], request["type"]), masks


def ink(request):
    """The width, height and amount of the ink of a line of text, as FreeType draws it."""
    picture = Image.new("L", (2000, 200))
    font = ImageFont.truetype(request["font"], request["size"])
    ImageDraw.Draw(picture).text((20, 20), request["text"], 255, font)
    left, top, right, bottom = picture.point(lambda level: level > 127).getbbox()
    return [right - left, bottom - top, np.asarray(picture).sum() / 255]


def main(request, path):
    kind, wanted = request["kind"], None
    if kind == "ink":
        return ink(request)
    if kind == "text":
        model = parsed(request["graph"])
    elif kind == "echo":
        model = parsed(ECHO.format(type=ONNX_TYPES[request["type"]], shape=request["shape"]))
    elif kind == "convolutions":
        shapes = {"weights": (16, 3, 3, 3), "more_weights": (16, 16, 3, 3), "bias": (16,)}
        normal = np.random.default_rng(1).normal
        weights = {name: np.float32(normal(0, 0.1, shape)) for name, shape in shapes.items()}
        model = parsed(CONVOLUTIONS, weights)
    elif kind == "segmenter":
        model, wanted = segmenter(request)
    elif kind == "marker":
        model = parsed(MARKER, {"places": np.arange(320, dtype=np.float32) + 0.5})
    else:
        model, wanted = detector(request)
    # As Ultralytics writes them.
    metadata = {"names": str(dict(enumerate(request["names"])))} if "names" in request else {}
    helper.set_model_props(model, metadata | request.get("metadata", {}))
    onnx.save(model, path)
    return wanted


if __name__ == "__main__":
    print(json.dumps(main(json.loads(sys.argv[1]), sys.argv[2])))
