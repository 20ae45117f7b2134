import contextlib
import random
import resource
import shutil
import signal
import sqlite3
import subprocess
import time

from harness import BRIEF_CLIPS, NO_CAMERAS, PROGRAM, camera, decoded, first_arrivals, until


def test_what_was_seen_survives_kills_and_every_clip_plays(site, video, hook):
    site.write(
        f'record = "continuous"\nwebhook = [{{ uri = "http://{hook.address}" }}]\n'
        + camera("a", video)
    )
    moments, seen = random.Random(29), set()
    for _ in range(3):
        old = set(site.data.glob("clips/*/*/*.mp4"))
        site.start()
        until(lambda it=old: set(site.data.glob("clips/*/*/*.mp4")) - it)
        until(lambda: site.cameras()["a"]["frames"] > 20 and site.events())
        time.sleep(moments.random())
        seen |= {it["id"] for it in site.events()}
        site.stop(signal.SIGKILL)
    site.start(f'webhook = [{{ uri = "http://{hook.address}" }}]')
    stored = site.events()
    until(lambda: first_arrivals(hook.events) == [it["id"] for it in stored])
    assert seen and seen <= {it["id"] for it in stored}
    clips = list(site.data.glob("clips/*/*/*.mp4"))
    assert len(clips) == 3 and all(decoded(it) for it in clips)
    # No recorder has announced them.
    assert any("clip" in it for it in stored)
    assert site.metric("storage_used_bytes") >= sum(it.stat().st_size for it in clips)


def test_events_wait_for_a_full_disk(site, video, hook):
    site.start(
        f'webhook = [{{ uri = "http://{hook.address}" }}]\n{BRIEF_CLIPS}' + camera("a", video)
    )
    until(site.events)
    limits = resource.prlimit(site.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(site.process.pid, resource.RLIMIT_FSIZE, (0, limits[1]))
    until(lambda: site.metric("unstored_events") > 2)
    until(lambda: "Cannot record" in site.cameras()["a"].get("record_reason", ""))
    stored, waiting = site.events(), site.metric("unstored_events")
    assert {it["id"] for it in hook.events} <= {it["id"] for it in stored}
    resource.prlimit(site.process.pid, resource.RLIMIT_FSIZE, limits)
    until(lambda: len(site.events()) >= len(stored) + waiting and site.events("type=disk-full"))
    later = len(site.events())
    until(lambda: any("clip" in it and "snapshot" in it for it in site.events()[later:]))
    until(lambda: "record_reason" not in site.cameras()["a"])


def test_retention_spares_what_is_kept_and_what_is_not_ours(site, video):
    site.start('record = "continuous"\n' + camera("a", video) + camera("b", video))
    until(
        lambda: all(
            len([it for it in site.events(f"camera={name}") if "snapshot" in it]) > 1
            for name in "ab"
        )
    )
    site.reload(NO_CAMERAS)
    kept = until(
        lambda: [it for it in site.events("camera=a") if "snapshot" in it and "clip" in it]
    )[0]
    until(lambda: any("clip" in it for it in site.events("camera=b")))
    assert site.request(f"/api/events/{kept['id']}/keep", "PUT")[0] == 200
    mine = next(site.data.glob("clips/b/*")) / "99999999 my own.mp4"
    mine.write_text("mine")
    site.stop()

    site.start(f"[storage]\nmin-free = {shutil.disk_usage(site.data).total - 1}")
    until(lambda: site.events("type=disk-full"))
    assert [it["id"] for it in site.events() if "snapshot" in it] == [kept["id"]]
    assert [it for it in site.data.glob("clips/b/*/*") if it.suffix != ".part"] == [mine]
    site.reload("[storage]\nkeep-days = 0.000001")
    until(lambda: [it["id"] for it in site.events()] == [kept["id"]])
    assert [site.request(kept[it])[0] for it in ("snapshot", "clip")] == [200, 200]


def test_a_folder_in_use_or_of_a_newer_version_is_refused_untouched(site):
    def refusal():
        command = [PROGRAM, "run", "--listen", "127.0.0.1:0", site.file]
        result = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert result.returncode == 1
        return result.stderr

    site.start(NO_CAMERAS)
    assert "another cudavision is using it" in refusal()
    site.stop()
    database = site.data / "events.sqlite"
    with contextlib.closing(sqlite3.connect(database)) as connection:
        connection.execute("PRAGMA user_version = 99")
    before = database.read_bytes()
    assert "version 99, from a newer cudavision" in refusal()
    assert database.read_bytes() == before


def test_a_camera_says_why_it_is_not_recorded(site, video, tmp_path):
    old = tmp_path / "old.avi"
    subprocess.run(["ffmpeg", "-v", "error", "-i", video, "-c:v", "mpeg4", old], check=True)
    site.start(camera("old", old) + camera("new", video))
    until(lambda: "Only decoding" in site.cameras()["old"].get("record_reason", ""))
    assert site.metric("camera_record_down") == 1
