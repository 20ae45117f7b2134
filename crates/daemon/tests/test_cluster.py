import json
import shutil
import signal
import time
import tomllib

import pytest
from conftest import ROOT
from harness import BRIEF_CLIPS, LINE, camera, decoded, until
from kubernetes import Kubernetes, Pod

CHART = ROOT / "deploy/chart"
NAMES = {f"camera {it}" for it in range(6)}


@pytest.fixture(scope="module")
def kubernetes(tool, tmp_path_factory):
    kubernetes = Kubernetes(tool, tmp_path_factory.mktemp("kubernetes"))
    try:
        kubernetes.start()
        yield kubernetes
    finally:
        kubernetes.stop()


@pytest.fixture
def install(kubernetes, tmp_path):
    """Installs or upgrades the chart, under the strictest standard for pods, and gives three."""
    namespace, pods = tmp_path.name.replace("_", "-"), []
    kubernetes.run("kubectl", "create", "namespace", namespace)
    kubernetes.run(
        "kubectl", "label", "namespace", namespace, "pod-security.kubernetes.io/warn=restricted"
    )

    def install(**values):
        (tmp_path / "values.json").write_text(json.dumps(values))
        kubernetes.run(
            "helm",
            "-n",
            namespace,
            "upgrade",
            "--install",
            "cudavision",
            CHART,
            "-f",
            tmp_path / "values.json",
        )
        pods[:] = pods or [
            Pod(kubernetes, namespace, f"cudavision-{it}", tmp_path) for it in range(3)
        ]
        return pods

    yield install
    for pod in pods:
        pod.close()


def shares(pods, names=NAMES):
    """Waits until the pods watch each camera once, and gives who watches which."""

    def settled():
        found = [pod.watched() for pod in pods]
        knows_all = all(pod.metric("pods") == len(pods) for pod in pods)
        return (
            knows_all
            and all(found)
            and sorted(it for one in found for it in one) == sorted(names)
            and found
        )

    return until(settled)


def missing(pod):
    with pod.open("/api/events") as reply:
        return reply.headers["Cudavision-Missing"]


def is_all_watched(pods):
    # A camera may move between two looks, but not twice.
    return set().union(*(pod.watched() for pod in pods * 2)) == NAMES


def with_no_gap(pods, condition):
    def check():
        assert is_all_watched(pods)
        return condition()

    until(check)


def test_the_chart_is_valid_with_no_values_and_with_all(kubernetes, install, tmp_path):
    kubernetes.run("helm", "lint", "--strict", CHART)
    namespace = install()[0].namespace
    secret = kubernetes.get("secret", namespace)["data"]

    def container():
        return kubernetes.get("statefulset", namespace)["spec"]["template"]["spec"]["containers"][0]

    assert container()["resources"]["limits"] == {"nvidia.com/gpu": "1"}
    account = f"--as=system:serviceaccount:{namespace}:cudavision"
    assert (
        kubernetes.run(
            "kubectl", "-n", namespace, "auth", "can-i", "get", "secrets", account, check=False
        )
        == "no\n"
    )
    models = {
        "volumes": [{"name": "models", "emptyDir": {}}],
        "volumeMounts": [{"name": "models", "mountPath": "/models"}],
    }
    text = '# {{ "ü" }}\r\n\t'
    install(
        site=text,
        token=None,
        gpus=0,
        existingSecret="mine",
        tokenSecret="sealed",
        runtimeClassName="nvidia",
        autoscaling={"enabled": True},
        **models,
    )
    assert kubernetes.get("secret", namespace)["data"] == secret
    assert kubernetes.get("configmap", namespace)["data"]["site.toml"] == text
    token = {"secretKeyRef": {"name": "sealed", "key": "CUDAVISION_TOKEN"}}
    assert {"name": "CUDAVISION_TOKEN", "valueFrom": token} in container()["env"]
    assert "limits" not in container()["resources"]
    assert kubernetes.get("hpa", namespace)["spec"]["minReplicas"] == 2
    assert "kind: PodMonitor" in kubernetes.run(
        "helm", "template", CHART, "--set", "monitoring.enabled=true"
    )


def test_pods_are_stopped_killed_frozen_and_cut_off(kubernetes, install, rtsp):
    rtsp.start()
    uri = f"rtsp://viewer:${{KEY}}@127.0.0.1:{rtsp.port}/sub"
    text = 'record = "off"\nkey-frames-only = true\n' + "".join(camera(it, uri) for it in NAMES)
    a, b, c = pods = install(site=text, secrets={"KEY": rtsp.password})
    shares([a.join(), b.join()])
    c.join()
    with_no_gap(pods, lambda: sum(len(it.watched()) for it in pods) == 6 and c.watched())
    before = shares(pods)
    assert max(map(len, before)) <= 3

    c.process.terminate()
    c.process.wait(60)
    assert c.process.returncode == 0 and a.watched() | b.watched() == NAMES
    c.join()
    assert shares(pods) == before

    kubernetes.server.process.send_signal(signal.SIGSTOP)
    time.sleep(13)
    during = [it.watched() for it in pods]
    kubernetes.server.process.send_signal(signal.SIGCONT)
    assert during == before
    until(lambda: all("API server works again" in it.log for it in pods))
    assert [it.watched() for it in pods] == before

    c.link.is_cut = True
    with_no_gap(pods, lambda: a.watched() | b.watched() == NAMES)
    assert c.watched() == before[2]
    c.link.is_cut = False
    with_no_gap(pods, lambda: [it.watched() for it in pods] == before)

    b.process.send_signal(signal.SIGSTOP)
    c.stop(signal.SIGKILL)
    start = time.monotonic()
    until(lambda: a.watched() == NAMES, patience=40)
    print(f"The cameras ran again after {time.monotonic() - start:.1f} s")
    assert missing(a) == f"{b.name},{c.name}"
    b.process.send_signal(signal.SIGCONT)
    shares([a, b])


def test_any_pod_answers_for_the_site(install, video, tmp_path):
    text = LINE + BRIEF_CLIPS + "".join(camera(it, video) for it in NAMES)
    a, b, c = pods = [it.join() for it in install(site=text, capacity=3)]
    theirs = min(shares(pods)[1])
    until(lambda: a.cameras()[theirs].get("pod") == b.name)
    path = f"/api/cameras/{theirs.replace(' ', '%20')}"
    assert a.request(f"{path}/snapshot.jpg")[1].startswith(b"\xff\xd8")
    with a.open("/api/events/stream") as stream:
        heard = (json.loads(it[5:])["camera"] for it in stream if it.startswith(b"data:"))
        assert theirs in (next(heard) for _ in range(60))
    with a.open("/api/events/stream") as stream:
        last = next(it for it in stream if it.startswith(b"id:") and it.count(b",") == 2)
    numbers = dict(it.split("-") for it in last[3:].decode().strip().split(","))
    missed = {f"{store}-{int(number) + 1}" for store, number in numbers.items()}
    until(lambda: missed <= {it["id"] for it in a.events()})
    with c.open("/api/events/stream", Last_Event_ID=last[3:].strip()) as stream:
        heard = (json.loads(it[5:])["id"] for it in stream if it.startswith(b"data:"))
        until(lambda: missed.discard(next(heard)) or not missed)
    event = until(lambda: [it for it in a.events() if it["pod"] == b.name and "clip" in it])[0]
    (tmp_path / "clip.mp4").write_bytes(c.request(event["clip"])[1])
    assert decoded(tmp_path / "clip.mp4")
    assert c.request(event["clip"], Range="bytes=4-7") == (206, b"ftyp")
    assert c.request(f"/api/events/{event['id']}/keep", "PUT")[0] == 200
    until(lambda: [it["id"] for it in a.events("keep=true")] == [event["id"]])
    rules = {"line": [{"name": "new", "points": [[0, 0.5], [1, 0.5]]}], "zone": [], "ignore": []}
    status, body = a.request(f"{path}/rules", "PUT", rules)
    assert (status, tomllib.loads(json.loads(body)["toml"])) == (409, rules)

    install(site=camera("huge", video, "load = 4"), capacity=3)
    for pod in pods:
        pod.mount_config()
    until(
        lambda: {name: it["connection"] for name, it in a.cameras().items()} == {"huge": "unplaced"}
    )
    until(lambda: a.metric("capacity_used_percent") == 100 * 4 // 9)

    def is_paged_whole():
        paged = a.get("/api/events?limit=2")
        while page := c.get(f"/api/events?limit=2&before={paged[-1]['id']}"):
            paged += page
        whole, counts = b.get("/api/events?limit=1000"), a.get("/api/counts?step=86400000")
        crossings = sum(it["type"] == "cross" for it in whole)
        return [it["id"] for it in paged] == [it["id"] for it in whole] and [
            it["count"] for it in counts
        ] == [crossings]

    # The last events may still be on their way.
    until(is_paged_whole)

    c.stop()
    c.token = c.variables["CUDAVISION_TOKEN"] = "another"
    c.join()
    until(lambda: c.metric("pods") == 3 == a.metric("pods"))
    until(lambda: [missing(a), missing(c)] == [c.name, f"{a.name},{b.name}"])


def test_an_outage_that_ends_on_another_pod_is_two_events(install, video, tmp_path):
    late = tmp_path / "late.mp4"
    a, b, _ = install(site='record = "off"\n' + "".join(camera(it, late) for it in NAMES))
    a.join()
    until(lambda: len(a.events("type=offline")) == len(NAMES))
    until(lambda: all(it in a.lease() for it in NAMES))
    b.join()
    until(lambda: a.request("/metrics")[1].count(b"\ncudavision_camera_up") < len(NAMES))
    shutil.copy(video, tmp_path / "whole.mp4")
    (tmp_path / "whole.mp4").rename(late)
    until(lambda: len(a.events("type=online")) == len(NAMES))
    assert {it["pod"] for it in a.events("type=online")} == {a.name, b.name}
    assert len(a.events("type=offline")) == len(NAMES)
