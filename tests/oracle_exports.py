"""Models with the inputs, outputs and metadata of real exports, and the regions that they mean.

Usage: oracle_exports.py REQUEST FOLDER

Writes FOLDER/frame.rgb and a folder for each export, and prints what each should give as JSON. A
model has no weights. It reports its objects only for a picture that is exactly what its family's
own code makes of that frame, and for any other only clutter.
"""

import json
import sys
from pathlib import Path

import cv2
import numpy as np
import onnx
from onnx import helper, numpy_helper
from PIL import Image

SOURCE, SIZE = np.array([333, 250]), np.array([160, 96])
FRAME = np.random.default_rng(0).integers(256, size=(*SOURCE[::-1], 3), dtype=np.uint8)
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
# Centre, size and score, in the frame. The last two overlap, and differ only in their class.
OBJECTS = [([70, 90, 80, 120], 0.9), ([240, 160, 120, 60], 0.7), ([244, 162, 120, 60], 0.5)]
ANGLES = [-30, 80, 20]
CELLS = np.array(
    [(x, y, step) for step in (8, 16, 32) for y in range(96 // step) for x in range(160 // step)]
)


class Preparation:
    """The tensor that a family's code makes of the frame, and where the frame lies in it."""

    def __init__(self, fit="centre", antialias=False, bgr=False, grey=False, **levels):
        exact = SOURCE * (SIZE / SOURCE).min()
        size = {"centre": exact.round(), "corner": exact, "stretch": SIZE}[fit].astype(int)
        self.gain, self.offset = size / SOURCE, (SIZE - size) // 2 * (fit == "centre")
        resized = cv2.resize(FRAME, size)
        if antialias:
            resized = np.asarray(Image.fromarray(FRAME).resize(size.tolist(), Image.BILINEAR))
        (left, top), (right, bottom) = self.offset, SIZE - size - self.offset
        pixels = np.pad(resized, [(top, bottom), (left, right), (0, 0)], constant_values=114)
        pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)[..., None] if grey else pixels
        values = pixels[..., :: -1 if bgr else 1] / levels.get("divisor", 255)
        self.tensor = ((values - levels.get("mean", 0)) / levels.get("std", 1)).transpose(2, 0, 1)


YOLO, GREY, STRETCH = Preparation(), Preparation(grey=True), Preparation("stretch")
YOLOX = Preparation("corner", bgr=True, divisor=1)
RTMDET = Preparation(
    bgr=True, divisor=1, mean=[103.53, 116.28, 123.675], std=[57.375, 57.12, 58.395]
)
RTDETR, RFDETR = Preparation("stretch", True), Preparation("stretch", mean=MEAN, std=STD)
DETR = Preparation("stretch", True, mean=MEAN, std=STD)


class Export:
    """Has `boxes`, `scores` and `tail` for each row, and builds a graph that gives them."""

    def __init__(self, preparation, rows, classes, task="detect", picture="images", points=(17, 3)):
        self.classes, self.task, self.points, self.picture = classes, task, points, picture
        self.metadata, self.files, self.regions = {}, {}, []
        self.nodes, self.constants, self.outputs = [], [], []
        shape = ["n", *preparation.tensor.shape]
        self.inputs = [helper.make_tensor_value_info(picture, onnx.TensorProto.FLOAT, shape)]
        error = self.op("Abs", self.op("Sub", picture, preparation.tensor))
        self.sees = self.op("Less", self.op("ReduceMax", error, axes=[1, 2, 3], keepdims=0), 1e-3)

        random = np.random.default_rng(1)
        self.boxes = random.uniform([0.1, 0.1, 0.05, 0.05], [0.9, 0.9, 0.3, 0.3], (rows, 4))
        self.boxes *= np.tile(SIZE, 2)
        self.scores = random.uniform(1e-4, 0.01, (rows, classes))
        self.tail = {
            "detect": np.zeros((rows, 0)),
            "segment": random.normal(size=(rows, 32)),
            "obb": random.uniform(-0.7, 2.3, (rows, 1)),
            "pose": random.uniform(0, [*SIZE, 1], (rows, points[0], 3))[..., : points[1]],
        }[task].reshape(rows, -1)
        # A grid reports each object again, a little worse. So does nothing else.
        for number in range(min(classes + 1, len(OBJECTS))):
            self.plant(
                preparation, number, [3 + 7 * number, 40 + number][: 1 + (rows >= len(CELLS))]
            )

    def plant(self, preparation, number, rows):
        (box, score), label = OBJECTS[number], (self.classes - 1 - number) % self.classes
        region = region_of(box, score, label)
        self.boxes[rows] = box * np.tile(preparation.gain, 2) + [*preparation.offset, 0, 0]
        self.scores[rows, label] = [score, score - 0.1][: len(rows)]
        if self.task == "obb":
            region["angle"], self.tail[rows] = ANGLES[number], np.radians(ANGLES[number])
        if self.task == "pose":
            count, numbers = self.points
            points = np.linspace([*box[:2], 0.1], [box[0] + 30, box[1] - 20, 1], count)
            points[:, 2] = points[:, 2] if numbers == 3 else 1
            placed = points * [*preparation.gain, 1] + [*preparation.offset, 0]
            region["keypoints"], self.tail[rows] = points.tolist(), placed[:, :numbers].ravel()
        self.regions.append(region)

    def op(self, kind, *operands, **attributes):
        names = [self.constant(it) if not isinstance(it, str) else it for it in operands]
        self.nodes.append(helper.make_node(kind, names, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def constant(self, value):
        value = np.asarray(value)
        value = value.astype(np.float32) if value.dtype.kind == "f" else value
        self.constants.append(numpy_helper.from_array(value, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def gated(self, table):
        """`table` of the scores, for each picture; of weak ones where the picture is wrong."""
        seen, blind = (np.asarray(table(it), float) for it in [self.scores, self.scores / 100])
        sees = self.op("Reshape", self.sees, [-1] + [1] * seen.ndim)
        return self.op("Where", sees, seen[None], blind[None])

    def give(self, name, value, kind=onnx.TensorProto.FLOAT, shape=None):
        value = self.gated(value) if callable(value) else value
        self.nodes.append(helper.make_node("Cast", [value], [name], to=kind))
        self.outputs.append(helper.make_tensor_value_info(name, kind, shape))
        return self

    def by_ultralytics(self, **more):
        names = {number: f"c{number}" for number in range(self.classes)}
        self.metadata = {"author": "Ultralytics", "task": self.task, "names": names}
        self.metadata |= {"kpt_shape": list(self.points)} if self.task == "pose" else {}
        self.metadata |= more
        return self

    def with_masks(self):
        masks = np.zeros((32, 24, 40))
        return self.give("output1", lambda _: masks) if self.task == "segment" else self

    def with_layer(self, name):
        self.nodes[0].name = name
        return self

    def with_files(self, files):
        self.files = files
        return self

    def save(self, folder):
        graph = helper.make_graph(self.nodes, "export", self.inputs, self.outputs, self.constants)
        model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
        helper.set_model_props(model, {key: str(value) for key, value in self.metadata.items()})
        (folder / "onnx").mkdir(parents=True)
        onnx.save(model, folder / "onnx/model.onnx")
        for name, contents in self.files.items():
            (folder / name).write_text(json.dumps(contents))
        is_named = bool(self.metadata or self.files)
        return [it | {"label": "c" * is_named + str(it["class"])} for it in self.regions]


def corners(boxes):
    return np.concatenate(
        [boxes[..., :2] - boxes[..., 2:] / 2, boxes[..., :2] + boxes[..., 2:] / 2], -1
    )


def region_of(box, score, label):
    x, y, width, height = box
    place = {"x": x - width / 2, "y": y - height / 2, "width": width, "height": height}
    return place | {"confidence": score, "class": int(label)}


def logits(scores):
    return np.log(scores / (1 - scores))


def in_fractions(model):
    model.boxes /= np.tile(SIZE, 2)
    if model.task == "pose":
        model.tail /= np.tile([*SIZE, 1][: model.points[1]], model.points[0])
    return model


def raw(model, name="output0", transposed=False):
    def table(scores):
        rows = np.c_[model.boxes, scores, model.tail]
        return rows if transposed else rows.T

    return model.give(name, table).with_masks()


def listed(model, name="output0", centres=False):
    boxes = model.boxes if centres or model.task == "obb" else corners(model.boxes)
    return model.give(
        name, lambda it: np.c_[boxes, it.max(1), it.argmax(1), model.tail]
    ).with_masks()


def with_objectness(model, name, in_cells=False):
    boxes = model.boxes
    if in_cells:
        boxes = np.c_[
            boxes[:, :2] / CELLS[:, 2:] - CELLS[:, :2], np.log(boxes[:, 2:] / CELLS[:, 2:])
        ]

    def table(scores):
        objectness = (
            np.ones((len(scores), 1)) if name == "outputs" else scores.max(1)[:, None] / 0.95
        )
        return np.c_[boxes, objectness, scores / objectness, model.tail]

    return model.give(name, table).with_masks()


def pair(model, boxes="pred_boxes", scores="logits", spare=None):
    def table(it):
        if spare == "no object":
            return np.log(np.c_[it, 1 - it.sum(1)])
        return np.c_[logits(it), np.full((len(it), int(spare == "unused")), -9)]

    return model.give(scores, table).give(boxes, lambda _: model.boxes / np.tile(SIZE, 2))


def split(model, names, boxes, kind=onnx.TensorProto.INT64):
    model.give(names[0], boxes).give(names[1], lambda it: it.max(1))
    return model.give(names[2], lambda it: it.argmax(1), kind)


def d_fine():
    model = Export(RTDETR, 300, 3)
    size = helper.make_tensor_value_info("orig_target_sizes", onnx.TensorProto.INT64, ["n", 2])
    model.inputs.append(size)
    sides = model.op("Reshape", model.op("Tile", size.name, [1, 2]), [-1, 1, 4])
    fractions = corners(model.boxes) / np.tile(SIZE, 2)
    boxes = model.op("Mul", model.op("Cast", sides, to=onnx.TensorProto.FLOAT), fractions)
    return split(model, ["boxes", "scores", "labels"], boxes)


def with_mask(model):
    """Optimum's DETR, which here finds nothing unless all of its mask is set."""
    mask = helper.make_tensor_value_info("pixel_mask", onnx.TensorProto.INT64, ["n", 64, 64])
    model.inputs.append(mask)
    least = model.op(
        "ReduceMin", model.op("Cast", mask.name, to=onnx.TensorProto.FLOAT), keepdims=0
    )
    model.sees = model.op("And", model.sees, model.op("Equal", least, 1.0))
    return model


def counted():
    """As long as the batch's longest list and one more row. Rows past the count hold junk."""
    model = Export(YOLO, 30, 3)
    order = np.argsort(-model.scores.max(1))
    scores = model.scores[order]
    scores[len(model.regions) :, 0] = 0.99
    count = model.gated(lambda it: [(it.max(1) > 0.25).sum()])
    end = model.op(
        "Cast", model.op("ReduceMax", count, axes=[1, 0], keepdims=0), to=onnx.TensorProto.INT64
    )
    for name, rows, kind in [
        ("boxes", corners(model.boxes)[order], onnx.TensorProto.FLOAT),
        ("scores", scores.max(1), onnx.TensorProto.FLOAT),
        ("labels", scores.argmax(1), onnx.TensorProto.INT32),
    ]:
        cut = model.op(
            "Slice", model.gated(lambda _, rows=rows: rows), [0], model.op("Add", end, [1]), [1]
        )
        model.give(name, cut, kind, ["n", "found", *rows.shape[1:]])
    return model.give("num_dets", count, onnx.TensorProto.INT64, ["n", 1])


def flat(name, score_first):
    model = Export(YOLO, 30, 3)
    passes = model.op("Greater", model.gated(lambda it: it.max(1)), 0.25)
    found = model.op("Transpose", model.op("NonZero", passes))
    ends = [model.scores.max(1), model.scores.argmax(1)][:: 1 if score_first else -1]
    rows = model.op(
        "Gather",
        np.column_stack([corners(model.boxes), *ends]),
        model.op("Gather", found, 1, axis=1),
    )
    owners = model.op("Cast", model.op("Gather", found, [0], axis=1), to=onnx.TensorProto.FLOAT)
    return model.give(name, model.op("Concat", owners, rows, axis=1), shape=["n", 7])


def probabilistic_iou(first, second):
    """By Llerena et al., Gaussian Bounding Boxes and Probabilistic IoU, 2021."""

    def covariance(box):
        turn = np.array([[np.cos(box[4]), -np.sin(box[4])], [np.sin(box[4]), np.cos(box[4])]])
        return turn @ np.diag(box[2:4] ** 2 / 12) @ turn.T

    a, b, step = covariance(first), covariance(second), first[:2] - second[:2]
    mean, det = (a + b) / 2, np.linalg.det
    distance = (
        step @ np.linalg.solve(mean, step) / 8 + np.log(det(mean) / np.sqrt(det(a) * det(b))) / 2
    )
    return 1 - np.sqrt(1 - np.exp(-distance))


def crowd():
    """More turned boxes than a block has threads. Each yields to any better one, kept or not."""
    model, random = Export(YOLO, len(CELLS), 2, "obb"), np.random.default_rng(2)
    model.boxes = random.uniform([68, 38, 30, 8], [92, 58, 50, 14], model.boxes.shape)
    model.scores = random.uniform(0.1, 1, model.scores.shape)
    turned, labels = np.c_[model.boxes, model.tail], model.scores.argmax(1)
    order = [it for it in np.argsort(-model.scores.max(1)) if model.scores[it].max() > 0.25]
    boxes = (model.boxes - [*YOLO.offset, 0, 0]) / np.tile(YOLO.gain, 2)
    model.regions = [
        region_of(boxes[it], model.scores[it].max(), labels[it])
        | {"angle": np.degrees(turned[it, 4])}
        for rank, it in enumerate(order)
        if all(
            labels[it] != labels[other] or probabilistic_iou(turned[it], turned[other]) <= 0.7
            for other in order[:rank]
        )
    ]
    assert 50 < len(model.regions) < len(order) - 50
    return raw(model).by_ultralytics()


def ultralytics():
    grid = len(CELLS)
    for task, counts in [
        ("detect", [1, 2, 34]),
        ("segment", [2, 34]),
        ("obb", [1, 2]),
        ("pose", [1, 2]),
    ]:
        for classes in counts:
            name = f"{task}-{classes}"
            yield name, raw(Export(YOLO, grid, classes, task)).by_ultralytics(end2end=False)
            yield f"{name}-bare", raw(Export(YOLO, grid, classes, task))
            yield (
                f"{name}-transposed",
                raw(Export(YOLO, grid, classes, task), "output", True).by_ultralytics(),
            )
            yield (
                f"{name}-end2end",
                listed(Export(YOLO, 300, classes, task)).by_ultralytics(end2end=True),
            )
        yield f"{task}-end2end-bare", listed(Export(YOLO, 300, 2, task))
        yield f"{task}-fractions", raw(in_fractions(Export(YOLO, grid, 2, task))).by_ultralytics()
        with_nms = listed(in_fractions(Export(YOLO, 100, 2, task)))
        yield f"{task}-nms-fractions", with_nms.by_ultralytics(end2end=False, args={"nms": True})
    yield "pose-of-4-by-2", raw(Export(YOLO, grid, 1, "pose", points=(4, 2))).by_ultralytics()
    yield "grey", raw(Export(GREY, grid, 2)).by_ultralytics(channels=1)
    yield "crowd", crowd()
    for name in ["output0", "output"]:
        yield f"transposed-bare-{name}", raw(Export(YOLO, grid, 3), name, True)
    for classes in [1, 2, 34]:
        old = raw(in_fractions(Export(STRETCH, 300, classes)), transposed=True)
        yield f"rt-detr-old-{classes}", old.by_ultralytics()
    yield "rt-detr-old-bare", raw(in_fractions(Export(STRETCH, 300, 2)), transposed=True)
    for name, more in [
        ("8.4.47", {"end2end": False}),
        ("new", {"head": "RTDETRDecoder"}),
        ("bare", None),
    ]:
        model = listed(in_fractions(Export(STRETCH, 300, 2)), centres=True)
        yield f"rt-detr-{name}", model.by_ultralytics(**more) if more else model


def other_yolos():
    grid = len(CELLS)
    for classes in [1, 3]:
        yield f"yolox-{classes}", with_objectness(Export(YOLOX, grid, classes), "output", True)
        yield f"yolox-decoded-{classes}", with_objectness(Export(YOLOX, grid, classes), "output")
        yield f"yolov5-{classes}", with_objectness(Export(YOLO, 3 * grid, classes), "output0")
        yield f"yolov6-{classes}", with_objectness(Export(YOLO, grid, classes), "outputs")
    yield "yolox-renamed", with_objectness(Export(YOLOX, grid, 3, picture="x"), "output0", True)
    yield "yolov5-segment", with_objectness(Export(YOLO, 3 * grid, 2, "segment"), "output0")
    yield "yolov5-fractions", with_objectness(in_fractions(Export(YOLO, 3 * grid, 3)), "Identity")
    for name, preparation, rows, layer in [
        ("v8", YOLO, grid, "/0/model.22/Conv"),
        ("v5", YOLO, 3 * grid, "/0/model.24/Conv"),
        ("yolox", YOLOX, grid, "/0/head/obj_preds.0/Conv"),
        ("rtmdet", RTMDET, grid, "/0/bbox_head/rtm_cls.0/Conv"),
        ("rt-detr", RTDETR, 300, "/0/decoder/Add"),
    ]:
        model = Export(preparation, rows, 3, picture="input").with_layer(layer)
        yield f"deepstream-{name}", listed(model, "output")
    old = Export(YOLO, grid, 3, picture="input")
    yield (
        "deepstream-2023",
        split(old, ["boxes", "scores", "classes"], lambda _: old.boxes, onnx.TensorProto.FLOAT),
    )
    nas = Export(YOLO, grid, 4, picture="input.1")
    yield "yolo-nas", nas.give("913", lambda _: corners(nas.boxes)).give("904", lambda it: it)
    yield "yolo-nas-nms", flat("graph2_flat_predictions", score_first=True)
    yield "yolov7-nms", flat("output", score_first=False)
    yield "mmyolo", counted()


def detrs():
    yield "detr", pair(Export(DETR, 100, 3), spare="no object")
    yield (
        "detr-optimum",
        pair(with_mask(Export(DETR, 100, 5, picture="pixel_values")), spare="no object"),
    )
    yield "deformable-detr", pair(Export(DETR, 300, 91))
    yield "rt-detr", pair(Export(RTDETR, 300, 4))
    yield "d-fine", d_fine()
    yield "rf-detr", pair(Export(RFDETR, 300, 3, picture="input"), "dets", "labels", "unused")

    # A query counts for each of its classes.
    both = Export(RTDETR, 300, 3)
    both.scores[3, 0] = 0.3
    both.regions.append(both.regions[0] | {"class": 0, "confidence": 0.3})
    yield "rt-detr-two-classes-at-once", pair(both)

    names, halves = {"0": "c0", "1": "c1", "2": "c2"}, {"mean": [0.5] * 3, "std": [0.25] * 3}
    stated = pair(Export(Preparation("stretch", **halves), 300, 3), "a", "b", "unused")
    fields = {"means": halves["mean"], "stds": halves["std"]}
    fields["class_id_to_name"] = names | {"79": "a name of its pretraining"}
    stated.metadata["rfdetr_inference"] = json.dumps(fields)
    yield "rf-detr-with-metadata", stated

    hub = pair(Export(Preparation("stretch", True, **halves), 50, 3), spare="no object")
    processor = {
        "image_mean": halves["mean"],
        "image_std": halves["std"],
        "size": {"height": 96, "width": 160},
    }
    yield (
        "hugging-face",
        hub.with_files({"config.json": {"id2label": names}, "preprocessor_config.json": processor}),
    )


if __name__ == "__main__":
    folder = Path(sys.argv[2])
    FRAME.tofile(folder / "frame.rgb")
    exports = globals()[json.loads(sys.argv[1])["group"]]()
    print(json.dumps({name: model.save(folder / name) for name, model in exports}))
