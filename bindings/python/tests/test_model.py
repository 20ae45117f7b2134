"""The application's own model, in a cudaappinfer."""

import json
import threading

import numpy as np
import pytest
from cudavision import Attribute, Error, Pipeline

# A white square of 20 at (30, 10) in a black frame of 128x64.
SQUARE = (
    "videotestsrc pattern=white num-buffers=4 ! video/x-raw,format=GRAY8,width=20,height=20"
    " ! videobox left=-30 top=-10 right=-78 bottom=-34 ! video/x-raw,format=GRAY8"
)
BATCH = f"{SQUARE} ! cudabatch width=64 height=64 pad-value=0"


def bright_boxes(batch):
    found = []
    for picture in batch.numpy():
        rows, columns = np.nonzero(picture[0] > 0.5)
        box = (
            [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1, 0.9, 1]
            if len(rows)
            else None
        )
        found.append([box] if box else [])
    return found


def places(sample):
    return [(it.label, it.x, it.y, it.width, it.height) for it in sample.regions]


@pytest.mark.parametrize("tiles", ["", "tiles=<2,1> tile-overlap=0.9 scale-up=false"])
def test_boxes_reach_the_tracker_on_the_iterating_thread(tiles):
    threads = set()

    def model(batch):
        threads.add(threading.get_ident())
        return bright_boxes(batch)

    with Pipeline(f"{BATCH} {tiles} ! cudaappinfer ! cudatrack ! cudarules ! appsink") as pipeline:
        pipeline.set_model(model, labels=["none", "square"])
        samples = list(pipeline)
        assert [it.type for it in pipeline.take_events()] == ["enter", "exit"]
    assert threads == {threading.get_ident()} and len(samples) == 4
    for sample in samples:
        (region,) = sample.regions
        assert (region.label, region.track) == ("square", 1)
        assert places(sample)[0][1:] == pytest.approx((30, 10, 20, 20), abs=1)


@pytest.mark.parametrize("wrap", [lambda it: it, lambda it: (it,), lambda it: {"output0": it}])
def test_tensors_reach_cudaboxes_and_skipped_frames_need_no_model(wrap):
    calls = []

    def model(batch):
        calls.append(batch.pts)
        # Only the filled slot, and not contiguous.
        return wrap(np.asfortranarray(np.float32(bright_boxes(batch)[:1]).repeat(2, 1)))

    rest = (
        "cudagate hold=0 refresh=0 ! cudaappinfer ! cudaboxes max-boxes=1 ! cudarestore ! appsink"
    )
    with Pipeline(f"{BATCH} batch-size=3 ! {rest}") as pipeline:
        pipeline.set_model(model)
        assert [places(it) for it in pipeline] == [[("1", 30, 10, 20, 20)], [], [], []]
    assert len(calls) == 1


def test_two_models_detect_and_classify():
    second = (
        "cudacrop width=8 batch-size=2 ! cudaappinfer name=second ! cudaclassify attribute=tone"
    )
    with Pipeline(f"{BATCH} ! cudaappinfer name=first ! {second} ! appsink") as pipeline:
        with pytest.raises(Error, match="has 2 cudaappinfer"):
            pipeline.set_model(bright_boxes)
        pipeline.set_model(bright_boxes, "first")
        pipeline.set_model(
            lambda crops: np.float32([[0.25, 0.75 * crops.numpy()[0].min()]]), "second"
        )
        answers = [region.attributes for sample in pipeline for region in sample.regions]
    assert answers == [{"tone": Attribute("1", pytest.approx(0.75 * 235 / 255), ())}] * 4


@pytest.mark.parametrize(
    ("model", "kind", "cause"),
    [
        (lambda _: 1 / 0, ZeroDivisionError, "division by zero"),
        (lambda _: None, TypeError, "gave a NoneType"),
        (lambda _: [], ValueError, "boxes for 0 of 1 pictures"),
        (lambda _: [np.zeros((2, 4))], ValueError, "rows of left, top"),
        (lambda _: np.zeros((1, 0)), Error, "none empty"),
        (lambda _: np.zeros(3, bool), BufferError, "no type that caps have"),
        (None, Error, "has no model"),
    ],
)
def test_a_failure_is_one_error_and_closes_the_pipeline(model, kind, cause):
    pipeline = Pipeline(f"{BATCH} ! cudaappinfer ! appsink")
    if model:
        pipeline.set_model(model)
    with pytest.raises(kind, match=cause):
        next(pipeline)
    assert pipeline.pull() is None


def test_closing_frees_a_batch_that_waits():
    pipeline = Pipeline("videotestsrc ! cudabatch width=8 ! cudaappinfer ! appsink")
    pipeline.set_model(lambda _: [[]])
    assert next(pipeline).regions == []
    pipeline.close()
    assert len(list(pipeline)) == 0


def test_a_mask_comes_as_pixels(tmp_path):
    mask = {"size": [2, 3], "counts": "132"}
    region = {"x": 0, "y": 0, "width": 3, "height": 2, "mask": mask}
    (tmp_path / "log").write_text(json.dumps({"width": 9, "height": 9, "regions": [region]}))
    (sample,) = Pipeline(f"filesrc location={tmp_path}/log ! cudajson2regions ! appsink")
    assert sample.regions[0].mask.numpy().tolist() == [[0, 1, 0], [1, 1, 0]]


def test_tensors_are_copied_on_the_device(driver):
    if not driver:
        pytest.skip("needs a GPU")
    with Pipeline(f"{BATCH} ! other/tensors,types=uint8 ! cudaappinfer ! appsink") as pipeline:
        pipeline.set_model(lambda batch: batch)
        sample = next(pipeline)
    assert sample.device == 0 and np.count_nonzero(sample.numpy() > 128) == 3 * 10 * 10
