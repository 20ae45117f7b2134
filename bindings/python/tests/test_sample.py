"""What a sample holds, on whichever backend the machine has."""

import gc
import json
import subprocess
import sys
from datetime import datetime, timezone
from pathlib import Path

import cv2
import numpy as np
import pytest
from cudavision import Pipeline, Sample

ORACLE = Path(__file__).parents[3] / "tests/oracle_detect.py"


def still(tmp_path, picture):
    cv2.imwrite(str(tmp_path / "still.png"), picture[..., ::-1])
    return f"filesrc location={tmp_path}/still.png ! pngdec"


def noise(width, height):
    return np.random.default_rng(1).integers(0, 256, (height, width, 3), np.uint8)


def test_a_tensor_is_opencvs(tmp_path, device):
    picture = noise(96, 48)
    chain = "cudaletterbox width=64 height=64 ! other/tensors,types=float32"
    (batch,) = Pipeline(f"{still(tmp_path, picture)} ! {chain} ! appsink name=out")
    wanted = np.pad(cv2.resize(picture, (64, 32)), ((16, 16), (0, 0), (0, 0)), constant_values=114)
    assert np.array_equal(batch.numpy(), wanted.transpose(2, 0, 1)[None] / np.float32(255))
    assert (batch.device, batch.sink, batch.format) == (device, "out", None)
    assert (batch.shape, batch.dtype) == ((1, 3, 64, 64), np.float32)
    assert hasattr(batch, "__cuda_array_interface__") == (device is not None)


def test_a_frame_has_its_strides_and_outlives_everything_else(tmp_path, device):
    picture = noise(33, 17)
    (frame,) = Pipeline(f"{still(tmp_path, picture)} ! cudayuv2rgb ! appsink")
    assert (frame.device, frame.format) == (device, "RGB")
    assert frame.strides == (100 if device is None else 512, 3, 1)
    arrays = [np.asarray(frame), np.from_dlpack(frame, device="cpu")]
    assert np.shares_memory(*arrays)
    del frame
    gc.collect()
    list(Pipeline(f"{still(tmp_path, 0 * picture)} ! cudayuv2rgb ! appsink"))
    for array in arrays:
        assert np.array_equal(array, picture) and not array.flags.writeable


def test_planes_are_taken_one_by_one():
    source = "videotestsrc num-buffers=1 pattern=white ! video/x-raw,format=NV12,width=6,height=4"
    (frame,) = Pipeline(f"{source} ! cudamorph ! appsink")
    luma, chroma = (plane.numpy() for plane in frame.tensors)
    assert np.array_equal(luma, np.full((4, 6), 235))
    assert np.array_equal(chroma, np.full((2, 3, 2), 128))
    with pytest.raises(ValueError, match=r"take one of sample\.tensors"):
        np.from_dlpack(frame)


def test_dlpack_honours_its_arguments(device):
    (frame,) = Pipeline("videotestsrc num-buffers=1 ! cudayuv2rgb ! appsink")
    assert frame.__dlpack_device__() == ((1, 0) if device is None else (2, 0))
    assert '"dltensor"' in repr(frame.__dlpack__())
    assert '"dltensor_versioned"' in repr(frame.__dlpack__(stream=-1, max_version=(1, 1)))
    copy = np.from_dlpack(frame, device="cpu", copy=True)
    assert np.array_equal(copy, frame) and not np.shares_memory(copy, frame.numpy())
    with pytest.raises(BufferError):
        frame.__dlpack__(dl_device=(2, 7))


def test_memory_goes_back_to_its_pool_only_when_the_last_array_does():
    def address(array):
        return array.__array_interface__["data"][0]

    pipeline = Pipeline("videotestsrc num-buffers=60 pattern=snow ! cudayuv2rgb ! appsink")
    kept = np.from_dlpack(next(pipeline), device="cpu")
    before, addresses = kept.copy(), set()
    for frame in pipeline:
        frame.__dlpack__()  # A capsule that no one takes.
        addresses.add(address(np.from_dlpack(frame, device="cpu")))
    assert np.array_equal(kept, before) and address(kept) not in addresses
    assert len(addresses) < 8


def test_slots_say_whose_they_are():
    def camera(pad, size):
        caps = f"video/x-raw,width={size[0]},height={size[1]}"
        return f"videotestsrc num-buffers=1 timestamp-offset={pad} ! {caps} ! b.sink_{pad}"

    cameras = camera(3, (1920, 1080)), camera(8, (1600, 2128))
    (batch,) = Pipeline(f"cudabatch name=b ! appsink {' '.join(cameras)}")
    assert [(it.source, it.pts, it.source_size, it.content) for it in batch.slots] == [
        (3, 3, (1920, 1080), (0, 140, 640, 360)),
        (8, 8, (1600, 2128), (79, 0, 481, 640)),
    ]
    box, wanted = [308.406, 376.330, 463.912, 500.436, 0.5], [925.22, 708.99, 1391.74, 1080, 0.5]
    assert batch.to_source([box], 0) == pytest.approx(np.array([wanted]), abs=0.01)
    assert batch.slots[1].to_source(np.array([79, 0, 560, 640])) == pytest.approx(
        [0, 0, 1600, 2128]
    )
    assert batch.to_source(np.float16([[639.5] * 4]), 0)[0, 0] == 1918.5
    assert batch.to_source([], 0).shape == (0, 4)
    with pytest.raises(ValueError, match="2 slots"):
        batch.to_source([box])


def test_regions_come_with_tensors_frames_and_json(tmp_path):
    request = {"kind": "yolov8", "size": [64, 64], "names": ["person", "Käfer"], "hits": 9}
    command = [sys.executable, ORACLE, json.dumps(request), tmp_path / "model.onnx"]
    (wanted,) = json.loads(subprocess.check_output(command, env={}))
    pipeline = Pipeline(
        "videotestsrc num-buffers=1 ! video/x-raw,width=64,height=64 ! b.sink_5"
        " cudabatch name=b ! cudainfer name=infer provider=cpu ! cudaboxes ! tee name=t"
        " t. ! queue ! appsink name=tensors  t. ! queue ! cudaregions2json ! appsink name=json"
        " t. ! queue ! cudarestore name=r r.src_5 ! appsink name=frames"
    )
    pipeline["infer::model"] = tmp_path / "model.onnx"
    samples = {sample.sink: sample for sample in pipeline}
    assert len(json.loads(samples.pop("json").numpy().tobytes())["regions"]) == len(wanted) > 0
    assert samples["tensors"].tensors[0].name == "output0"
    for sample in samples["tensors"], samples["frames"]:
        assert sample.slots[0].source == 5
        for it, (number, *rest) in zip(sample.regions, wanted, strict=True):
            assert (it.class_id, it.label) == (number, request["names"][number])
            assert [it.confidence, it.x, it.y, it.width, it.height] == pytest.approx(rest, abs=1e-3)


@pytest.mark.parametrize("is_live", [False, True])
def test_a_slot_has_its_camera_and_time(tmp_path, is_live):
    cv2.imwrite(str(tmp_path / "photo.jpg"), np.zeros((16, 16), np.uint8))
    pipeline = Pipeline(f"cudaurisrc name=source live={is_live} ! cudaletterbox ! appsink")
    pipeline["source::uri"], pipeline["source::camera"] = tmp_path / "photo.jpg", "Tür"
    before = datetime.now(timezone.utc)
    ((slot,),) = [sample.slots for sample in pipeline]
    assert slot.camera == "Tür"
    assert before <= slot.time <= datetime.now(timezone.utc) if is_live else slot.time is None


def test_regions_have_angles_and_key_points(tmp_path):
    numbers = {"angle": "32, 32, 20, 10, 0.9, 0, 0.5", "keypoints": "9, 9, 40, 40, 0.9, 0"}
    numbers["keypoints"] += ", 12, 14, 0.5" * 17
    regions = {}
    for name, row in numbers.items():
        kind = f"float[1, 1, {row.count(',') + 1}]"
        body = f"b = Constant<value = {kind} {{{row}}}>()"
        graph = f"g (float[1, 3, 64, 64] a) => ({kind} b) {{ {body} }}"
        request, model = json.dumps({"kind": "text", "graph": graph}), tmp_path / f"{name}.onnx"
        subprocess.check_output([sys.executable, ORACLE, request, model], env={})
        (sample,) = Pipeline(
            "videotestsrc num-buffers=1 ! video/x-raw,width=128,height=128 ! cudaletterbox"
            f" ! cudainfer provider=cpu model={model} ! cudaboxes ! cudarestore ! appsink"
        )
        (regions[name],) = set(sample.regions)
    turned, person = regions.values()
    assert (turned.x, turned.width, turned.angle) == pytest.approx((44, 40, 28.64789))
    assert (turned.keypoints, person.angle, person.keypoints) == ((), None, ((24, 28, 0.5),) * 17)


def test_only_a_sample_can_be_wrapped():
    with pytest.raises(TypeError, match=r"Gst\.Sample, not int"):
        Sample(1234)
