import json
import re
import subprocess
import tomllib

import jsonschema
import pytest
from conftest import ROOT
from harness import LINE, PROGRAM, camera

GATE = camera("gate", "rtsp://viewer:hunter2@127.0.0.1:1/live")


def check(site, content):
    site.file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return subprocess.run([PROGRAM, "check", site.file], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (GATE + "max-rat = 5", 5, "`max-rat`: there is no such key; the nearest is `max-rate`"),
        ("[storage]\n\nkeep-day = 3", 3, "the nearest is `keep-days`"),
        ("[[cameras]]", 1, "the nearest is `camera`"),
        (
            'record = "continous"',
            1,
            "`record`: there is no such value; the nearest is `continuous`",
        ),
        ('[camera]\nname = "a"', 1, "[[two brackets]]"),
        ('\n[[camera]]\nname = "a"', 2, "lacks `uri`"),
        (GATE + 'max-rate = "rtsp://a:hunter2@b"', 5, "`max-rate`: expected a number"),
        ('\ncamera = ["rtsp://a:hunter2@b"]', 2, "`camera`: expected"),
        ("[[camera]]\nuri = rtsp://a:hunter2@b", 2, "quote"),
        (GATE + GATE, 6, "`name`: another camera has this name"),
        (GATE + "max_rate = 1\nMax-Rate = 2", None, "`max-rate` is given twice"),
        ("\nconfidence = 50\n" + GATE, 2, "`confidence`: expected a number from 0 to 1"),
        ('model = "absent.onnx"\n' + GATE, 1, "`model`: there is no file"),
        (camera("a", "rtsp://me:${NOT_SET}@b"), 3, "`uri`: the variable NOT_SET is not set"),
        (
            GATE
            + 'line = [\n{ name = "a", points = [[0, 0], [1, 1]] },\n'
            + '{ name = "b", points = [[0, 0], [640, 480]] }]',
            7,
            "look like pixels",
        ),
        (
            GATE + '[[camera.zone]]\nname = "a"\npoints = [[0, 0], [1, 1]]',
            5,
            "`zone`: `points` must have three",
        ),
        (GATE + '[[camera.line]]\npoints = []\nhours = "9-5"', 7, "`hours`: write hours as"),
        (camera("a", "rstp://me:hunter2@b"), 3, "its scheme must be rtsp"),
        (GATE + 'record-uri = "rtsp://me:hun/ter2@b"', 5, "%2F"),
        ('time-zone = "Mars"', 1, "`time-zone`"),
        ("[storage]\nmax-size = 500", 2, "with a unit"),
        ('[mqtt]\nuri = "tcp://me:hunter2@b"', 2, "`uri`: expected mqtt://"),
        ("# nothing\n", 1, "it is empty"),
        ('storage.min-free = "900 PB"', None, "more than the disk has"),
        ('storage.folder = "~/clips"', 1, "${HOME}"),
        ("tiles = [17, 1]\n" + GATE, 1, "up to 16 each"),
        ("tiles = [2, 2, 2]\n" + GATE, 1, "columns and rows"),
        (GATE + 'time-zone = "UTC"', 5, "belongs at the top"),
        (GATE + 'password = "hunter2"', 5, "a login goes into `uri`"),
        (GATE + LINE.replace(" }", ', classes = "car" }'), 5, "`classes`: it needs a `model`"),
        ("record = false", 1, "'events', 'continuous' or 'off'"),
        ('http.listen = "localhost:1"', 1, "an IP address and a port"),
        ('mqtt.uri = "mqtt://u:12/hunter2@b"', 1, "%2F"),
        ('webhook = [{ uri = "http://a@c" }, { uri = "http://b@c" }]', 1, "another webhook"),
        (camera("a", "me:hunter2@b/live"), None, '`uri` of the camera "a" is neither a URI nor'),
        (GATE + 'record-uri = "absent.mp4"', None, "nor a file that exists"),
        ("version = 2", 1, "reads only 1"),
        ('[http]\nlisten = "0.0.0.0:8470"', None, "needs a token"),
    ],
)
def test_a_mistake_is_named(site, text, line, words):
    result = check(site, text)
    assert result.returncode == 1
    assert words in result.stderr
    assert line is None or f"site.toml, line {line}: " in result.stderr
    assert "hunter2" not in result.stderr


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_it_is_read_as_people_save_it(site, encoding):
    rule = '[[Camera.Line]]\nName = "a"\nPoints = [[0, 0], [1, 1]]\n'
    rule += 'classes = "blob"\nhours = "Mon, Fri"'
    text = f'# Süd\n\nRecord = "Off"\nMAX_RATE = 5\n{GATE.replace("camera", "Camera")}{rule}'
    assert "Cameras: 1" in check(site, text.replace("\n", "\r\n").encode(encoding)).stdout


def test_the_documented_files_are_valid_and_fit_the_schema(site, monkeypatch):
    schema = json.loads(subprocess.check_output([PROGRAM, "schema"]))
    texts = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/site.md").read_text(), re.S)
    assert texts
    for text in [*texts, (ROOT / "deploy/site.toml").read_text()]:
        for name in re.findall(r"\$\{(\w+)\}", text):
            monkeypatch.setenv(name, "secret")
        for name in re.findall(r'"(\w+\.(?:onnx|txt))"', text):
            site.file.with_name(name).touch()
        assert not check(site, text).stderr
        jsonschema.validate(tomllib.loads(text), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"max-rat": 1}, schema)
    keys = schema["properties"] | schema["$defs"]["Camera"]["properties"]
    assert [
        it
        for it in keys
        if f"`{it}`" not in (ROOT / "docs/site.md").read_text().replace("[", "").replace("]", "")
    ] == []


def test_the_doctor_names_the_cure(monkeypatch, tmp_path):
    assert re.search(
        "^ok +ONNX Runtime", subprocess.check_output([PROGRAM, "doctor"], text=True), re.M
    )
    monkeypatch.setenv("GST_PLUGIN_SYSTEM_PATH", str(tmp_path))
    monkeypatch.setenv("GST_REGISTRY", str(tmp_path / "registry"))
    result = subprocess.run([PROGRAM, "doctor"], capture_output=True, text=True)
    assert result.returncode == 1
    assert "no h264parse, h265parse; install gstreamer1.0-plugins-bad" in result.stdout
