//! Which frames are fused, and when. It is told the time, and never waits.
//!
//! The first sensor that is not lost leads: each of its frames makes one of the output. The others
//! follow with their newest frame, which between files is the newest by the leader's timestamp.
//! Where a file's time stands still, as in a series of photos, it gives one frame to each output.

use std::time::Instant;

use crate::base::live_mux::{Arrived, Camera, Due, Phase, Schedule};

type Sensors = Schedule<Arrived>;
type Sensor = Camera<Arrived>;

/// Containers round timestamps to milliseconds.
const SLACK: gst::ClockTime = gst::ClockTime::from_mseconds(2);

fn is_live(sensor: &Sensor) -> bool {
    sensor.is_live == Some(true)
}

/// When a live sensor counts as lost unless it sends a frame.
fn deadline(sensors: &Sensors, sensor: &Sensor) -> Option<Instant> {
    Some(
        sensor.last_arrival.or(sensors.first_arrival).filter(|_| is_live(sensor))?
            + sensors.timeout,
    )
}

fn is_lost(sensors: &Sensors, sensor: &Sensor, now: Instant) -> bool {
    sensor.waiting.is_empty()
        && (!sensor.is_linked || deadline(sensors, sensor).is_some_and(|it| it <= now))
}

fn leader(sensors: &Sensors, now: Instant) -> Option<(u32, &Sensor)> {
    let mut present = sensors.cameras.iter().filter(|(_, sensor)| !is_lost(sensors, sensor, now));
    present.next().map(|(&source, sensor)| (source, sensor))
}

/// Whether a follower's next frame takes the place of its current one, for the leader's at `time`.
fn can_advance(sensor: &Sensor, time: gst::ClockTime) -> bool {
    let is_due = |next: &Arrived| match &sensor.current {
        Some((current, _)) if !is_live(sensor) => {
            next.time <= time + SLACK && !(sensor.is_current_new && next.time == current.time)
        }
        _ => true,
    };
    sensor.waiting.front().is_some_and(|(next, _)| is_due(next))
}

/// Whether a file may yet give a better frame for `time`.
fn is_behind(sensor: &Sensor, time: gst::ClockTime) -> bool {
    let end = |frame: &Arrived| frame.time + frame.buffer.duration().unwrap_or_default();
    !is_live(sensor)
        && sensor.is_awaited()
        && sensor.current.as_ref().is_none_or(|it| end(&it.0) <= time + SLACK)
}

pub fn due(sensors: &Sensors, now: Instant) -> Due {
    let has_ended = |sensor: &Sensor| sensor.phase == Phase::Ended && sensor.waiting.is_empty();
    let all = || sensors.cameras.values();
    let Some((source, leader)) = leader(sensors, now) else {
        let is_over = all().any(has_ended) && all().all(|it| has_ended(it) || !it.is_linked);
        return if is_over { Due::EndOfStream } else { Due::Nothing(None) };
    };
    let Some((frame, _)) = leader.waiting.front() else {
        let may_go_on = is_live(leader) && all().any(|it| it.is_linked && it.phase != Phase::Ended);
        return if has_ended(leader) && !may_go_on {
            Due::EndOfStream
        } else {
            Due::Nothing(deadline(sensors, leader))
        };
    };
    let followers = || sensors.cameras.range(source + 1..).map(|(_, sensor)| sensor);
    let must_wait = !is_live(leader) && followers().any(|sensor| is_behind(sensor, frame.time));
    if must_wait && !followers().any(|sensor| can_advance(sensor, frame.time)) {
        Due::Nothing(None)
    } else {
        Due::Output
    }
}

/// The leader's frame, and then those of the followers. Empty if one of those must be waited for.
pub fn take(sensors: &mut Sensors, now: Instant) -> Vec<Arrived> {
    let Some((source, first)) = leader(sensors, now) else { return Vec::new() };
    let (waits, is_stand_in) = (!is_live(first), sensors.cameras.keys().next() != Some(&source));
    let Some(time) = first.waiting.front().map(|(frame, _)| frame.time) else { return Vec::new() };
    for (_, sensor) in sensors.cameras.range_mut(source + 1..) {
        while can_advance(sensor, time) {
            (sensor.current, sensor.is_current_new) = (sensor.waiting.pop_front(), true);
        }
    }
    let followers = || sensors.cameras.range(source + 1..).map(|(_, sensor)| sensor);
    if waits && followers().any(|sensor| is_behind(sensor, time)) {
        return Vec::new();
    }
    let present = followers().filter(|sensor| !is_lost(sensors, sensor, now));
    let mut frames: Vec<_> =
        present.filter_map(|sensor| Some(sensor.current.as_ref()?.0.clone())).collect();
    sensors.cameras.values_mut().for_each(|sensor| sensor.is_current_new = false);

    let leader = sensors.cameras.get_mut(&source).expect("it was found above");
    leader.drop_stale_frames(now);
    let next = leader.waiting.pop_front().expect("one was waiting, and the last is never stale");
    frames.insert(0, next.0.clone());
    // It follows again when the first sensor returns.
    leader.current = is_stand_in.then_some(next);
    frames
}
