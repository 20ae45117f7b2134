import json
import re

import cv2
import jsonschema
import numpy as np
import openapi_spec_validator
from conftest import ROOT
from harness import BRIEF_CLIPS, LINE, NO_CAMERAS, camera, until


def test_every_address_answers_as_described(site, video):
    site.start(LINE + BRIEF_CLIPS + camera("a", video))
    spec = site.get("/api/openapi.json")
    openapi_spec_validator.validate(spec)
    event = until(lambda: [it for it in site.events() if "clip" in it and "snapshot" in it])[0]
    routes = re.findall(
        r'route\(\s*"(/api/[^"]*)"', (ROOT / "crates/daemon/src/http/mod.rs").read_text()
    )
    assert set(routes) - set(spec["paths"]) == {"/api/events/{id}/{file}"}
    for path, methods in spec["paths"].items():
        if "get" in methods:
            with site.open(path.format(name="a", id=event["id"])) as reply:
                assert reply.status == 200, path
                for media, content in methods["get"]["responses"]["200"].get("content", {}).items():
                    assert reply.headers.get_content_type() == media
                    if "schema" in content:
                        jsonschema.validate(
                            json.load(reply), content["schema"] | {"components": spec["components"]}
                        )
    site.reload(NO_CAMERAS)
    (count,) = site.get("/api/counts?step=86400000")
    assert (count["rule"], count["direction"]) == ("middle", "left")
    assert 0 < count["count"] <= len(site.events("type=cross"))
    for path, status in [
        ("events?camra=a", 400),
        ("events?from=today", 400),
        ("counts?step=1", 400),
        ("events?type=crossing", 400),
        ("events/1", 404),
        ("cameras/b", 404),
        (f"events/{event['id']}/..%2Fevents.sqlite", 404),
    ]:
        assert site.request(f"/api/{path}")[0] == status, path


def test_pictures_are_made_only_for_those_who_look(site, video):
    # The walker never crosses this line.
    site.start(camera("a", video, LINE.replace("[[0.5, 0], [0.5, 1]]", "[[0, 0.1], [1, 0.1]]")))
    until(lambda: site.cameras()["a"]["frames"] > 10)
    assert site.metric("pictures_total") == 0
    for width, shape in [(160, (120, 160, 3)), (999, (240, 320, 3))]:
        jpeg = site.request(f"/api/cameras/a/snapshot.jpg?width={width}")[1]
        assert cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR).shape == shape
    with site.open("/api/cameras/a/live.mjpeg") as stream:
        assert stream.read(30000).count(b"--picture\r\nContent-Type: image/jpeg") > 1

    def is_quiet():
        pictures, frames = site.metric("pictures_total"), site.cameras()["a"]["frames"]
        until(lambda: site.cameras()["a"]["frames"] > frames + 10)
        return site.metric("pictures_total") == pictures

    until(is_quiet)


def test_the_stream_goes_on_after_the_last_event(site, video):
    site.start(camera("a", video))
    first = until(site.events)[0]
    with site.open("/api/events/stream", Last_Event_ID=first["id"]) as stream:
        messages = (json.loads(it[5:]) for it in stream if it.startswith(b"data:"))
        ids = [next(messages)["id"] for _ in range(2)]
    assert ids == [it["id"] for it in site.events()[1:3]]


def test_a_client_that_has_heard_no_event_yet_misses_none(site, video):
    with site.start(NO_CAMERAS).open("/api/events/stream") as stream:
        last = stream.readline().decode().removeprefix("id:").strip()
    site.reload(camera("a", video))
    first = until(site.events)[0]
    with site.open("/api/events/stream", Last_Event_ID=last) as stream:
        assert next(json.loads(it[5:]) for it in stream if it[:5] == b"data:")["id"] == first["id"]


def test_a_malformed_request_is_refused_in_json(site):
    site.start(NO_CAMERAS)
    for query, word in [("camra=a", "camra"), ("from=yesterday", "from")]:
        status, body = site.request(f"/api/events?{query}")
        assert status == 400 and word in json.loads(body)["error"]


def test_the_variables_token_overrides_the_files(site):
    site.start('http.token = "of the file"', CUDAVISION_TOKEN="of the variable")
    for site.token, status in [("of the file", 401), ("of the variable", 200)]:
        assert site.request("/api/cameras")[0] == status


def test_other_web_sites_are_refused(site, video):
    site.start(camera("a", video))
    before = site.file.read_text()
    foreign = [
        {"Host": "other.example"},
        {"Origin": "http://other.example"},
        {"Origin": "null"},
        {"Sec_Fetch_Site": "cross-site"},
        {"Sec_Fetch_Site": "same-site"},
    ]
    for headers in foreign:
        assert site.request("/api/cameras/a/snapshot.jpg", **headers)[0] == 403
        assert (
            site.request(
                "/api/cameras/a/rules",
                "PUT",
                {"line": [{"name": "a", "points": [[0, 0], [1, 1]]}]},
                **headers,
            )[0]
            == 403
        )
    assert site.file.read_text() == before
    for headers in [{"Host": "localhost:1"}, {"Host": "[::1]:1"}, {"Origin": site.url}]:
        assert site.request("/api/cameras", **headers)[0] == 200


def test_with_a_token_only_the_probes_and_the_bare_page_are_open(site):
    site.start('http.token = "${KEY}"', KEY="open sesame")
    site.token = "open sesame"
    paths = site.get("/api/openapi.json")["paths"]
    assert site.request("/api/cameras", Host="site.example")[0] == 200
    for site.token in [None, "open", "open sesame!"]:
        for path, methods in paths.items():
            for method in methods:
                status = site.request(
                    path.format(name="a", id="1"), method.upper(), {"token": "wrong"}
                )[0]
                assert status == (200 if path in ("/healthz", "/readyz") else 401), path


def test_wrong_rules_are_refused_and_names_stay_text(site, video):
    site.start(camera("a", video), KEY="hunter2")
    before = site.file.read_text()
    status, body = site.request(
        "/api/cameras/a/rules", "PUT", {"zone": [{"name": "a", "points": [[0, 0]]}]}
    )
    assert (status, b"three or more" in body, site.file.read_text()) == (400, True, before)
    rules = {
        "line": [{"name": '${KEY}"] #', "points": [[0.5, 0], [0.5, 1]]}],
        "zone": [],
        "ignore": [],
    }
    assert site.request("/api/cameras/a/rules", "PUT", rules)[0] == 204
    assert site.get("/api/cameras/a/rules") == rules
    assert until(lambda: site.events("type=cross"))[0]["rule"] == '${KEY}"] #'
