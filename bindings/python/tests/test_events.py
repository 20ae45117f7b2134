"""Tracks, zones and events."""

import json
from datetime import UTC, datetime

from cudavision import Event, Pipeline

RULES = """
line = [{ name = "gate", points = [[0.5, 0], [0.5, 1]] }]
zone = [{ name = "yard", points = [[0.5, 0], [1, 0], [1, 1], [0.5, 1]] }]
"""


def test_a_walk_gives_tracks_zones_events_and_counts(tmp_path):
    def line(frame):
        box = {"label": "cat", "x": 400 + 20 * frame, "y": 400, "width": 60, "height": 100}
        seen = {"regions": [box]} if frame < 9 else {"regions": [], "skipped": True}
        stamp = {"camera": "back", "pts": frame * 10**8, "time": f"2026-01-31T08:00:00.{frame}Z"}
        return json.dumps({"source": 3, "width": 1000, "height": 1000, **stamp, **seen})

    (tmp_path / "walk").write_text("\n".join(map(line, range(10))))
    pipeline = Pipeline(
        "filesrc name=f ! cudajson2regions ! cudatrack ! cudarules name=r ! appsink"
    )
    pipeline["f::location"], pipeline["r::rules"] = tmp_path / "walk", RULES
    samples = list(pipeline)

    def event(kind, rule, direction, frame):
        time = datetime(2026, 1, 31, 8, 0, 0, frame * 10**5, UTC)
        return Event(kind, rule, 1, "cat", direction, 3, "back", frame * 10**8, time)

    # The foot is at 430 + 20 * frame, and must be more than 10 past the middle.
    on_frame = [event("cross", "gate", "left", 5), event("enter", "yard", None, 5)]
    assert [it.events for it in samples] == [[]] * 5 + [on_frame] + [[]] * 4
    assert pipeline.take_events() == [*on_frame, event("exit", "yard", None, 9)]
    regions = [(it.track, it.zones, it.is_predicted) for s in samples for it in s.regions]
    assert regions == [(1, (), False)] * 5 + [(1, ("yard",), False)] * 4 + [(1, ("yard",), True)]
    where = {"source": 3, "camera": "back"}
    assert pipeline["r::counts"] == {
        "lines": [{"name": "gate", "left": 1, "right": 0, **where}],
        "zones": [{"name": "yard", "occupancy": 0, **where}],
    }
