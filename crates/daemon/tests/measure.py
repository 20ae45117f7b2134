"""The program's benchmark.

CUDAVISION_PROGRAM=target/release/cudavision python crates/daemon/tests/measure.py [ROW...]
"""

import contextlib
import os
import random
import resource
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path
from urllib.parse import quote

import numpy as np
from harness import (
    BRIEF_CLIPS,
    LINE,
    PROGRAM,
    Broker,
    Hook,
    RtspCamera,
    Site,
    camera,
    decoded,
    first_arrivals,
    make_video,
    until,
)

MEDIAMTX = os.environ.get("CUDAVISION_MEDIAMTX", "mediamtx")
MOSQUITTO = os.environ.get("CUDAVISION_MOSQUITTO", "mosquitto")


def cameras(video, count):
    return "".join(camera(f"camera {it}", video) for it in range(count))


def pages(site, _):
    site.start("[storage]\nkeep-days = 0").stop()
    chance, start = random.Random(29), int(time.time() * 1000) - 10**9
    labels, kinds = ["person"] * 8 + ["car", "dog"], ["enter", "exit", "cross"]
    rows = (
        (
            start + it * 1000,
            chance.choice(kinds),
            f"c{chance.randrange(100)}",
            f"r{chance.randrange(4)}",
            chance.choice(labels),
        )
        for it in range(10**6)
    )
    with contextlib.closing(sqlite3.connect(site.data / "events.sqlite")) as database, database:
        database.executemany(
            "INSERT INTO events (time, type, camera, rule, label, details)"
            " VALUES (?, ?, ?, ?, ?, '{}')",
            rows,
        )
    store = site.start().get("/api/events")[0]["id"].split("-")[0]
    for query in [
        "",
        f"before={store}-500",
        "camera=c7&label=dog&rule=r1",
        "label=dog",
        "keep=true",
        "camera=c7&label=cat",
        "rule=r1&label=cat",
        "label=person&type=dwell",
        "rule=r1&label=dog&type=cross",
    ]:
        times = []
        for _ in range(21):
            begin = time.perf_counter()
            count = len(site.get(f"/api/events?{query}"))
            times.append(time.perf_counter() - begin)
        print(f"{query or 'the newest'}: {count} events in {np.median(times) * 1000:.1f} ms")


def delay(site, video):
    broker = Broker(MOSQUITTO, site.file.parent).start()
    site.start(f'mqtt.uri = "mqtt://127.0.0.1:{broker.port}"\n{LINE}' + cameras(video, 16))
    time.sleep(60)
    broker.stop()
    arrivals = [it[2] for it in broker.messages if it[0] == "cudavision/events"]
    delays = np.array(arrivals) - [
        datetime.fromisoformat(it["time"]).timestamp() for it in broker.events()
    ]
    print(f"{len(delays)} events; median and 99% in ms: {np.percentile(delays, [50, 99]) * 1000}")


def cost(site, video):
    def cores(process):
        def seconds():
            fields = Path(f"/proc/{process.pid}/stat").read_text().rsplit(")")[-1].split()
            return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

        time.sleep(5)
        before = seconds()
        time.sleep(30)
        return (seconds() - before) / 30

    own = cores(site.start(LINE + cameras(video, 16)).process)
    print(f"the program: {own:.3f} cores, {site.metric('camera_dropped_frames_total')} drops")
    site.stop()
    line = [
        "cudabatch name=b width=480 height=360 ! cudamotion ! cudamorph",
        "steps=open rect 3x3; close rect 9x9",
    ]
    words = [
        *line[0].split(),
        line[1],
        "!",
        "cudablobs",
        "min-area=150",
        "!",
        "cudatrack",
        "!",
        "cudarules",
        f"rules={LINE}",
        "!",
        "cudarestore",
        "name=r",
    ]
    for it in range(16):
        branch = (
            f"cudaurisrc uri={video} live=1 loop=1 camera=c{it} name=s{it} s{it}.src ! b.sink_{it}"
        )
        branch += (
            f" r.src_{it} ! k{it}.events s{it}.encoded ! cudarecord name=k{it} folder={site.data}"
        )
        words += branch.split()
    with subprocess.Popen(
        ["gst-launch-1.0", "-q", "--gst-plugin-path", Path(PROGRAM).parent, *words]
    ) as peer:
        print(f"gst-launch: {cores(peer):.3f} cores")
        peer.kill()


def kills(site, video):
    chance, seen = random.Random(29), set()
    broker, hook = Broker(MOSQUITTO, site.file.parent).start(), Hook()
    receivers = f'mqtt.uri = "mqtt://127.0.0.1:{broker.port}"\n'
    receivers += f'webhook = [{{ uri = "http://{hook.address}" }}]\n'
    site.write(receivers + cameras(video, 4))
    for turn in range(100):
        site.start()
        time.sleep(chance.uniform(0, 3))
        if turn % 7 == 0:
            resource.prlimit(site.process.pid, resource.RLIMIT_FSIZE, (0, 0))
        time.sleep(chance.uniform(0, 1))
        seen |= {it["id"] for it in site.events()}
        site.stop(signal.SIGKILL)
        if turn % 10 == 2:
            time.sleep(0.3)
            broker.stop()
        if turn % 10 == 5:
            broker.start()
    stored = [it["id"] for it in site.start(receivers).events()]
    until(lambda: site.metric("undelivered_events") == 0)
    time.sleep(1)
    broker.stop()
    clips = list(site.data.glob("clips/*/*/*.mp4"))
    print(f"{len(stored)} events stored, {len(seen - set(stored))} seen and lost")
    for receiver, events in [("MQTT", broker.events()), ("the webhook", hook.events)]:
        print(f"{receiver} has all in order: {first_arrivals(events) == stored}")
    print(f"{sum(bool(decoded(it)) for it in clips)} of {len(clips)} clips play")


def full(site, video):
    """Another program fills the disk five times, once with a kill. It mounts, so it needs root."""
    hook, seen, filler = Hook(), set(), site.data / "filler"
    site.data.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", site.data], check=True)
    try:
        text = f'webhook = [{{ uri = "http://{hook.address}" }}]\nstorage.min-free = "8 MB"\n'
        site.start(text + BRIEF_CLIPS + cameras(video, 4))
        for turn in range(5):
            since = len(site.events())
            until(lambda it=since: sum("clip" in event for event in site.events()[it:]) > 4)
            with filler.open("wb", buffering=0) as file:
                for _ in range(300):
                    with contextlib.suppress(OSError):
                        file.write(bytes(64 << 20))
                    time.sleep(0.05)
            seen |= {it["id"] for it in site.events() + hook.events}
            if turn == 2:
                site.stop(signal.SIGKILL)
                site.start()
            filler.unlink()
        until(lambda: site.metric("unstored_events") == 0)
        site.stop()
        events = site.start(text).events()
        until(lambda: site.metric("undelivered_events") == 0)
        stored, clips = [it["id"] for it in events], list(site.data.glob("clips/*/*/*.mp4"))
        print(f"{len(stored)} events stored, {len(seen - set(stored))} seen and lost")
        print(f"{sum(it['type'] == 'disk-full' for it in events)} say that the disk was full")
        print(f"the webhook has all in order: {first_arrivals(hook.events) == stored}")
        print(f"{sum(bool(decoded(it)) for it in clips)} of {len(clips)} clips play")
    finally:
        site.stop()
        subprocess.run(["umount", site.data], check=True)


def reloads(site, video):
    site.start(cameras(video, 4))
    for turn in range(1, 1001):
        site.reload(cameras(video, 4) + camera(f"guest {turn}", video, 'record = "continuous"'))
        time.sleep(turn % 3 / 10)
        if turn in (100, 500, 1000):
            time.sleep(2)
            threads, files, memory = site.usage()
            print(f"after {turn}: {threads} threads, {files} open files, {memory >> 20} MiB")


def churn(site, video):
    """For an hour, two servers of four cameras each come and go, beside four cameras that stay."""
    chance, servers, text = random.Random(29), [], "storage.max-size = '200 MB'\n" + LINE
    for number in range(2):
        (folder := site.file.with_name(f"server {number}")).mkdir()
        servers.append(server := RtspCamera(MEDIAMTX, video, folder).start())
        for it in range(4):
            uri = f"rtsp://viewer:{quote(server.password)}@127.0.0.1:{server.port}/sub"
            text += camera(f"{number}.{it}", uri)
    site.start(text + cameras(video, 4))
    try:
        for minutes in range(10, 61, 10):
            end = time.monotonic() + 600
            while time.monotonic() < end:
                server = chance.choice(servers)
                server.stop()
                time.sleep(chance.uniform(0, 5))
                server.start()
                time.sleep(chance.uniform(2, 15))
            until(lambda: site.metric("camera_up") == 12)
            threads, files, memory = np.median(
                [time.sleep(0.5) or site.usage() for _ in range(9)], 0
            )
            print(
                f"{minutes} min, {len(site.events('type=offline'))} outages:"
                f" {threads:.0f} threads, {files:.0f} open files, {memory / 2**20:.0f} MiB",
                flush=True,
            )
    finally:
        for server in servers:
            server.stop()


if __name__ == "__main__":
    rows = {it.__name__: it for it in (pages, delay, cost, kills, full, reloads, churn)}
    for name in sys.argv[1:] or rows:
        print(f"== {name}")
        with tempfile.TemporaryDirectory() as folder:
            site = Site(Path(folder))
            try:
                rows[name](site, make_video(Path(folder, "walk.mp4")))
            finally:
                site.stop()
