import datetime
import os
import shutil
import signal
import subprocess
import time

import cv2
import numpy as np
import onnx
import pytest
from harness import BRIEF_CLIPS, LINE, NO_CAMERAS, camera, decoded, free_port, until

COLOUR = """<ir_version: 8, opset_import: ["": 13]>
colour (float[n, 3, 8, 8] x) => (float[n, 3] y) {
    y = ReduceMean<axes = [2, 3], keepdims = 0>(x)
}"""


def test_a_video_needs_nothing_and_leaves_nothing(site, video, tmp_path):
    (tmp_path / "tmp").mkdir()
    site.start(arguments=[video], TMPDIR=str(tmp_path / "tmp"))
    # It has one walker, so the second is from the loop.
    events = until(lambda: len(found := site.events("type=enter")) > 1 and found)
    assert (events[0]["camera"], events[0]["rule"]) == ("camera1", "frame")
    assert list((tmp_path / "tmp").iterdir())
    assert site.stop(signal.SIGHUP) == 0
    assert not list((tmp_path / "tmp").iterdir())


@pytest.mark.parametrize("driver", ["none", "stand-in"])
def test_a_crossing_has_its_box_its_colour_its_snapshot_and_its_clip(
    site, video, marker, tmp_path, driver
):
    onnx.save(onnx.parser.parse_model(COLOUR), tmp_path / "colour.onnx")
    (tmp_path / "colours.txt").write_text("red\ngreen\nblue\n")
    second = (
        'second-model = [{ model = "colour.onnx", labels = "colours.txt", attribute = "colour" }]\n'
    )
    text = f'model = "{marker}"\n{second}{LINE}{BRIEF_CLIPS}' + camera("a/b", video)
    text += camera("motion", video, 'model = ""\nsecond-model = []\nrecord = "off"')
    standin = os.environ["CUDAVISION_STANDIN"]
    site.start(
        text,
        **{"LD_LIBRARY_PATH": standin, "STANDIN_KERNELS": standin} if driver == "stand-in" else {},
    )

    event = until(
        lambda: [it for it in site.events("camera=a/b") if "clip" in it and "snapshot" in it]
    )[0]
    # To one who walks down the picture, its right side is on the left.
    assert [event[it] for it in ("type", "rule", "label", "direction")] == [
        "cross",
        "middle",
        "walker",
        "left",
    ]
    box = event["region"]
    assert [box["y"], box["width"], box["height"]] == pytest.approx([100, 40, 60], abs=5)
    assert box["attributes"]["colour"]["label"] == "red"
    picture = cv2.imdecode(
        np.frombuffer(site.request(event["snapshot"])[1], np.uint8), cv2.IMREAD_COLOR
    )
    assert picture.shape == (240, 320, 3)
    assert picture[150, int(box["x"] + 20)].tolist() == pytest.approx([0, 0, 255], abs=50)

    (tmp_path / "clip.mp4").write_bytes(site.request(event["clip"])[1])
    assert set(decoded(tmp_path / "clip.mp4")) == {(320, 240)}
    clip = cv2.VideoCapture(tmp_path / "clip.mp4")
    frame = [clip.read()[1] for _ in range(round(event["offset"] / 100) + 1)][-1]
    assert np.flatnonzero(frame[130, :, 1] < 60)[0] == pytest.approx(box["x"], abs=5)
    assert site.request(event["clip"], Range="bytes=4-7") == (206, b"ftyp")

    until(lambda: [it for it in site.events("camera=motion&type=cross") if "snapshot" in it])
    assert not (site.data / "clips/motion").exists()
    if driver == "stand-in":
        assert [it["gpu"] for it in site.cameras().values()] == [0, 1]


def test_sigterm_finishes_the_clips_and_the_visits(site, video):
    site.start('record = "continuous"\n' + camera("a", video))
    until(lambda: site.events("type=enter") and list(site.data.glob("clips/*/*/*.mp4")))
    assert site.stop() == 0
    (clip,) = site.data.glob("clips/*/*/*.mp4")
    stated = ["ffprobe", "-v", "error", "-show_entries", "format=duration", "-of", "csv=p=0", clip]
    assert float(subprocess.check_output(stated)) == pytest.approx(len(decoded(clip)) / 10, abs=0.2)
    site.start(NO_CAMERAS)
    assert len(site.events("type=enter")) == len(site.events("type=exit"))
    assert "clip" in site.events("type=enter")[0]


def test_a_reload_restarts_only_what_has_changed(site, video):
    same = 'record = "continuous"\n' + camera("same", video)
    site.start(same + camera("changed", video) + camera("gone", video))
    until(lambda: site.events("camera=gone") and list(site.data.glob("clips/changed/*/*.mp4")))
    site.write(same + LINE + camera("changed", video, "max-rate = 5") + camera("new", video))
    until(lambda: set(site.cameras()) == {"same", "changed", "new"})
    until(lambda: site.events("camera=same&type=cross") and site.events("camera=new"))
    until(lambda: site.events("camera=gone")[-1]["type"] == "exit")
    until(lambda: len(list(site.data.glob("clips/changed/*/*.mp4"))) > 1)
    until(lambda: all(it["connection"] == "playing" for it in site.cameras().values()))

    site.write(same + "max-rat = 1")
    assert "line 6: `max-rat`" in until(lambda: site.get("/api/site")["refusal"])
    assert [it["connection"] for it in site.cameras().values()] == ["playing"] * 3
    site.reload(same)
    assert site.get("/api/site")["refusal"] is None
    frames = site.cameras()["same"]["frames"]
    site.stop()
    files = {it: list(site.data.glob(f"clips/{it}/*/*.mp4")) for it in ("same", "changed")}
    assert [len(it) for it in files.values()] == [1, 2]
    assert len(decoded(files["same"][0])) >= frames


def test_reloads_leave_nothing_behind(site, video):
    def text(turn):
        return camera("steady", video) + camera(
            f"guest {turn}", video, f'record = "{["off", "continuous"][turn % 2]}"'
        )

    site.start(text(0))
    until(lambda: site.events("camera=steady"))
    threads, files, _ = site.usage()
    for turn in range(1, 31):
        site.reload(text(turn))
        time.sleep(turn % 3 / 10)
    # Idle threads of the pools end after a while.
    until(lambda: site.usage()[0] < threads + 15 and site.usage()[1] < files + 20)
    until(lambda: site.events("camera=guest+30"))


def test_a_rule_applies_only_in_its_hours(site, video):
    now = datetime.datetime.now(datetime.timezone(datetime.timedelta(hours=9)))

    def line(start):
        hours = "-".join(f"{now + datetime.timedelta(hours=it):%H:%M}" for it in (start, start + 2))
        return LINE.replace(" }", f', hours = "{hours}" }}')

    site.start(
        'time-zone = "Asia/Tokyo"\n' + camera("on", video, line(-1)) + camera("off", video, line(1))
    )
    until(lambda: len(site.events("camera=on")) > 1)
    assert site.events("camera=off") == []


def test_a_failed_model_or_file_is_retried_and_the_rest_go_on(site, video, marker, tmp_path):
    (tmp_path / "model.onnx").write_text("half a download")
    site.start(
        camera("good", video)
        + camera("model", video, 'model = "model.onnx"')
        + camera("file", "late.mp4")
    )
    until(lambda: site.events("camera=good") and len(site.events("type=offline")) == 2)
    cameras = until(
        lambda: (
            (all_ := site.cameras())["model"].get("reason") and all_["file"].get("reason") and all_
        )
    )
    assert "model.onnx" in cameras["model"]["reason"]
    assert "late.mp4" in cameras["file"]["reason"]
    assert [site.request(it) for it in ("/healthz", "/readyz")] == [(200, b"")] * 2

    shutil.copy(marker, tmp_path / "model.onnx")
    shutil.copy(video, tmp_path / "late.mp4")
    until(
        lambda: site.events("camera=model&label=walker") and site.events("camera=file&type=enter")
    )
    for name in ("model", "file"):
        until(lambda it=name: site.events(f"camera={it}&type=online"))
        assert len(site.events(f"camera={name}&type=offline")) == 1


def test_continuous_recording_outlasts_a_failed_model(site, rtsp, marker, tmp_path):
    def clips(name):
        return sorted(site.data.glob(f"clips/{name}/*/*.mp4"))

    (tmp_path / "model.onnx").write_text("half a download")
    uri = f"rtsp://viewer:${{KEY}}@127.0.0.1:{rtsp.start().port}"
    gate = camera("gate", f"{uri}/sub", f'record-uri = "{uri}/main"')
    defaults = 'model = "model.onnx"\nrecord = "continuous"\n'
    site.start(defaults + gate + camera("gone", f"{uri}/sub"), KEY=rtsp.password)
    until(lambda: clips("gate") and clips("gone"))
    began = time.monotonic()
    site.reload(defaults + gate)
    # The group is tried again at least once meanwhile.
    time.sleep(4)
    left = [it.stat().st_size for it in clips("gone")]
    (first,) = clips("gate")
    lasted = time.monotonic() - began

    shutil.copy(marker, tmp_path / "model.onnx")
    until(lambda: site.events("label=walker") and len(clips("gate")) > 1)
    finished = first.stat().st_size
    time.sleep(2)
    assert first.stat().st_size == finished
    assert len(decoded(first)) >= 10 * lasted and set(decoded(first)) == {(640, 480)}
    assert [it.stat().st_size for it in clips("gone")] == left


def test_a_fault_is_one_event_and_its_end_another_also_across_a_restart(site, video, marker):
    def states(name):
        return [it["type"] for it in site.events(f"camera={name}") if "rule" not in it]

    unrecorded = camera("b", video, f'record-uri = "rtsp://127.0.0.1:{free_port()}"')
    site.start(camera("a", video, f'model = "{marker}"\nclasses = "wlker"') + unrecorded)
    until(
        lambda: site.log.count("Built with") > 1 and site.cameras()["a"]["connection"] == "failed"
    )
    until(lambda: site.cameras()["b"].get("record_reason") and site.events("camera=b&type=enter"))
    site.stop()
    site.start(camera("a", video))
    until(lambda: states("a") == ["offline", "online"])
    assert states("b") == ["record-offline"]


def test_a_camera_with_a_password_goes_and_comes_back(site, rtsp, tmp_path):
    def states():
        return [it["type"] for it in site.events() if it["type"] in ("offline", "online")]

    uri = f"rtsp://viewer:${{KEY}}@127.0.0.1:{rtsp.port}"
    gate = camera("gate", f"{uri}/sub", f'record-uri = "{uri}/main"')
    site.start(LINE + BRIEF_CLIPS + gate, KEY=rtsp.password)
    until(states)
    rtsp.start()
    event = until(lambda: [it for it in site.events("type=cross") if "clip" in it])[0]
    (tmp_path / "clip.mp4").write_bytes(site.request(event["clip"])[1])
    assert (event["width"], set(decoded(tmp_path / "clip.mp4"))) == (320, {(640, 480)})
    rtsp.stop()
    until(lambda: states()[-3:] == ["offline", "online", "offline"])
    until(lambda: site.cameras()["gate"].get("reason"))
    assert site.request("/api/cameras/gate/snapshot.jpg")[0] == 503
    seen = [site.request(it)[1] for it in ("/api/cameras", "/api/events", "/api/site", "/metrics")]
    assert site.stop(signal.SIGINT) == 0
    seen += [it.read_bytes() for it in [site.log_file, *site.data.rglob("*")] if it.is_file()]
    assert not [it for it in seen if b"s3cr" in it]
