import base64
import json
import re
import signal
import subprocess

from conftest import ROOT
from harness import LINE, Broker, Hook, camera, first_arrivals, make_certificate, until

ODD = 'a/+#"\\ <b>'
ESCAPED = 'a%2F%2B%23"\\ <b>'


def test_receivers_get_each_event_in_order_after_an_outage_and_a_restart(site, video, broker, hook):
    hook.status = 503
    receivers = f'mqtt.uri = "mqtt://127.0.0.1:{broker.port}"\n'
    receivers += f'webhook = [{{ uri = "http://me:hunter%402@{hook.address}/hunter3" }}]\n'
    site.start(receivers + camera("a", video) + camera("b", video))
    until(lambda: len(site.events()) > 2 and hook.refused > 1)
    site.stop(signal.SIGKILL)
    # The webhook's address was wrong.
    site.start(site.file.read_text().replace("/hunter3", "/hunter4"))
    hook.status = 200
    broker.start(frozen=site.process)
    missed = len(site.events())
    until(lambda: min(len(broker.events()), len(hook.events)) > missed)
    site.reload(receivers)
    for events in (broker.events, lambda: hook.events):
        until(lambda got=events: first_arrivals(got()) == [it["id"] for it in site.events()])
    links = {"snapshot": None, "clip": None, "offset": None}
    assert broker.events()[0] | links == hook.events[0] | links == site.events()[0] | links
    assert hook.logins == {"Basic " + base64.b64encode(b"me:hunter@2").decode()}
    assert "hunter" not in site.log + site.request("/metrics")[1].decode()
    assert not [it for it in site.data.glob("events.*") if b"hunter" in it.read_bytes()]


def test_over_tls_only_a_trusted_receiver_gets_events(site, video, tool, tmp_path, request):
    ours, other = (make_certificate(tmp_path / it) for it in ("ours.pem", "other.pem"))
    broker, hook = Broker(tool("mosquitto"), tmp_path, ours), Hook(ours)
    for receiver in (broker, hook):
        request.addfinalizer(receiver.stop)
    broker.start()
    receivers = f'mqtt.uri = "mqtts://127.0.0.1:{broker.tls_port}"\n'
    receivers += f'webhook = [{{ uri = "https://{hook.address}" }}]\n'
    site.start(receivers + camera("a", video), SSL_CERT_FILE=str(other))
    first = until(site.events)[0]
    until(lambda: len(re.findall("(broker|webhook).*certificate", site.log)) >= 2)
    site.stop()
    assert not broker.messages and not hook.events
    site.start(SSL_CERT_FILE=str(ours))
    until(lambda: broker.events() and hook.events)
    assert broker.events()[0]["id"] == hook.events[0]["id"] == first["id"]


def test_home_assistant_finds_the_counts_and_loses_a_camera_that_has_left(site, video, broker):
    broker.start()
    receivers = f'mqtt.uri = "mqtt://127.0.0.1:{broker.port}"\n'
    site.start(receivers + camera(ODD, video, LINE) + camera("yard", video))
    until(lambda: int(broker.latest().get(f"cudavision/{ESCAPED}/line/middle/left", 0)) > 0)
    until(lambda: broker.latest().get("cudavision/yard/zone/frame") == "1")
    until(lambda: sum(it.startswith("homeassistant/") for it in broker.latest()) == 5)
    topics = broker.latest()
    configs = {
        topic: json.loads(it) for topic, it in topics.items() if topic.startswith("homeassistant/")
    }
    assert sorted((it["device"]["name"], it["name"]) for it in configs.values()) == [
        (ODD, "Connection"),
        (ODD, "middle left"),
        (ODD, "middle right"),
        ("yard", "Connection"),
        ("yard", "frame"),
    ]
    for topic, config in configs.items():
        assert re.fullmatch(r"homeassistant/(binary_)?sensor/[\w-]+/config", topic)
        assert config["state_topic"] in topics and topics[config["availability_topic"]] == "online"

    site.stop(signal.SIGKILL)
    until(lambda: broker.latest()["cudavision/available"] == "offline")
    site.start(receivers + camera("yard", video))
    gone = [topic for topic, it in configs.items() if it["device"]["name"] == ODD]
    until(
        lambda: (
            [broker.latest()[it] for it in [*gone, f"cudavision/{ESCAPED}/connection"]] == [""] * 4
        )
    )
    retained = []
    client = broker.subscribe(retained)
    until(lambda: {it[0] for it in retained} >= set(configs) - set(gone))
    client.disconnect()


def test_promtool_takes_the_metrics_and_the_dashboards_queries(
    site, video, marker, hook, tool, tmp_path
):
    text = f'model = "{marker}"\nwebhook = [{{ uri = "http://{hook.address}" }}]\n'
    site.start(text + camera(ODD, video, LINE) + camera("yard", video))
    until(lambda: site.metric("line_crossings_total") and site.metric("events_total"))
    metrics = site.request("/metrics")[1]
    subprocess.run([tool("promtool"), "check", "metrics"], input=metrics, check=True)
    until(lambda: site.metric("camera_up") == 2)
    assert re.search(rb'item="pictures",stage="cudainfer"} [1-9]', metrics)

    panels = json.loads((ROOT / "deploy/dashboard.json").read_text())["panels"]
    queries = [
        it["expr"].replace("$__rate_interval", "1m") for panel in panels for it in panel["targets"]
    ]
    assert not [
        it
        for it in re.findall(r"cudavision_\w+", " ".join(queries))
        if f"TYPE {it} ".encode() not in metrics
    ]
    rules = [{"record": f"panel{number}", "expr": it} for number, it in enumerate(queries)]
    (tmp_path / "rules.json").write_text(json.dumps({"groups": [{"name": "all", "rules": rules}]}))
    subprocess.run([tool("promtool"), "check", "rules", tmp_path / "rules.json"], check=True)
