//! When a batch leaves and who is in it. It is told the time, and never waits.
//!
//! Live cameras go as their frames come. Files go by their timestamps, so that those of different
//! rates stay in step: a batch has the earliest frame, and the others that start before any ends.

use std::time::{Duration, Instant};

use gst::ClockTime;

use crate::base::live_mux::{Camera, Due, Phase, Schedule, Timed};

/// Containers round timestamps to milliseconds.
const SLACK: ClockTime = ClockTime::from_mseconds(2);
/// A full batch waits for a file that is behind it, but not for one that has been quiet so long.
const PATIENCE: Duration = Duration::from_secs(1);

/// The span of a file's next frame.
fn next_span<T: Timed>(camera: &Camera<T>) -> Option<[ClockTime; 2]> {
    camera.waiting.front().filter(|_| camera.is_live != Some(true))?.0.span()
}

/// A file's frame that starts after this belongs to a later batch.
fn horizon<T: Timed>(schedule: &Schedule<T>) -> Option<ClockTime> {
    let spans = schedule.cameras.values().filter_map(next_span);
    spans.map(|[start, end]| start.max(end.saturating_sub(SLACK))).min()
}

fn is_ready<T: Timed>(camera: &Camera<T>, horizon: Option<ClockTime>) -> bool {
    !camera.waiting.is_empty() && next_span(camera).is_none_or(|[start, _]| Some(start) <= horizon)
}

/// The files whose next frame may come before all that are waiting.
fn laggards<T: Timed>(schedule: &Schedule<T>) -> impl Iterator<Item = &Camera<T>> {
    let earliest = schedule.cameras.values().filter_map(next_span).map(|[start, _]| start).min();
    schedule.cameras.values().filter(move |camera| {
        camera.is_awaited() && camera.position.map(|it| it.saturating_add(SLACK)) < earliest
    })
}

/// When a full batch of files leaves. Ahead of a mixer it never leaves a laggard behind: the mixer
/// would drop that one's frames, or wait for them until the other branches are full.
fn deadline_when_full<T: Timed>(schedule: &Schedule<T>, now: Instant) -> Option<Instant> {
    let quiet_since =
        laggards(schedule).map(|it| it.last_arrival.max(schedule.first_arrival)).max();
    match quiet_since {
        None => Some(now),
        Some(_) if schedule.is_mixed => None,
        Some(since) => Some(since.map_or(now, |since| since + PATIENCE)),
    }
}

pub fn due<T: Timed>(schedule: &Schedule<T>, now: Instant) -> Due {
    let cameras = || schedule.cameras.values();
    let has_ended = |camera: &Camera<T>| camera.phase == Phase::Ended && camera.waiting.is_empty();
    if let Some((&source, _)) = schedule.cameras.iter().find(|(_, camera)| has_ended(camera)) {
        return Due::End(source);
    }
    let Some(oldest) = cameras().filter_map(|camera| Some(camera.waiting.front()?.1)).min() else {
        let is_over = cameras().any(|camera| camera.phase == Phase::Gone)
            && cameras().all(|camera| camera.phase == Phase::Gone || !camera.is_linked);
        return if is_over { Due::EndOfStream } else { Due::Nothing(None) };
    };
    if !cameras().any(Camera::is_awaited) {
        return Due::Output;
    }
    let horizon = horizon(schedule);
    let ready = cameras().filter(|camera| is_ready(camera, horizon));
    let is_full = ready.map(|camera| camera.slots).sum::<usize>() >= schedule.slots;
    let deadline = if schedule.is_live() {
        let has_second =
            |camera: &Camera<T>| camera.is_live == Some(true) && camera.waiting.len() > 1;
        Some(if is_full || cameras().any(has_second) { now } else { oldest + schedule.timeout })
    } else {
        is_full.then(|| deadline_when_full(schedule, now)).flatten()
    };
    if deadline.is_some_and(|deadline| deadline <= now) {
        Due::Output
    } else {
        Due::Nothing(deadline)
    }
}

/// One frame from each of the ready cameras that have waited longest, in order of source. Each
/// comes with its time of arrival.
pub fn take<T: Timed>(schedule: &mut Schedule<T>, now: Instant) -> Vec<(T, Instant)> {
    let horizon = horizon(schedule);
    let mut line: Vec<_> =
        schedule.cameras.iter_mut().filter(|(_, camera)| is_ready(camera, horizon)).collect();
    line.sort_unstable_by_key(|(_, camera)| camera.ticket);
    // The first goes even if it is too large, so that it is refused and does not block the line.
    let mut filled = 0;
    let fit = line.iter().take_while(|(_, camera)| {
        filled += camera.slots;
        filled <= schedule.slots
    });
    line.truncate(fit.count().max(1));
    for (_, camera) in &mut line {
        schedule.tickets += 1;
        camera.ticket = schedule.tickets;
    }
    line.sort_unstable_by_key(|(source, _)| **source);
    let take = |(_, camera): (_, &mut Camera<T>)| {
        camera.drop_stale_frames(now);
        let (frame, arrival) = camera.waiting.pop_front()?;
        (camera.position, camera.last_wait) = (frame.span().map(|[_, end]| end), now - arrival);
        Some((frame, arrival))
    };
    line.into_iter().filter_map(take).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_millis(40);

    impl Timed for u32 {
        fn span(&self) -> Option<[ClockTime; 2]> {
            None
        }
    }

    /// A source, and the start and end of its frame in milliseconds.
    impl Timed for (u32, [u64; 2]) {
        fn span(&self) -> Option<[ClockTime; 2]> {
            Some(self.1.map(ClockTime::from_mseconds))
        }
    }

    fn schedule<T: Timed>(cameras: u32, slots: usize, is_live: bool) -> Schedule<T> {
        let camera = |source| {
            (source, Camera { is_linked: true, is_live: Some(is_live), ..Camera::default() })
        };
        Schedule {
            cameras: (0..cameras).map(camera).collect(),
            slots,
            timeout: TIMEOUT,
            rule: due,
            ..Schedule::default()
        }
    }

    #[test]
    fn only_a_live_batch_leaves_for_a_second_frame_or_a_timeout() {
        let now = Instant::now();
        for is_live in [false, true] {
            let mut schedule = schedule::<u32>(3, 3, is_live);
            assert_eq!(schedule.due(now), Due::Nothing(None));
            schedule.push(2, 0, now);
            assert_eq!(schedule.due(now), Due::Nothing(is_live.then_some(now + TIMEOUT)));
            assert_eq!(schedule.due(now + TIMEOUT) == Due::Output, is_live);
            schedule.push(2, 1, now);
            assert_eq!(schedule.due(now) == Due::Output, is_live);
        }
    }

    #[test]
    fn any_batch_leaves_when_full_or_when_no_camera_is_missing() {
        let now = Instant::now();
        let mut full = schedule(3, 2, false);
        [2, 0].into_iter().for_each(|source| _ = full.push(source, source, now));
        assert_eq!(full.due(now), Due::Output);
        assert_eq!(take(&mut full, now).iter().map(|taken| taken.0).collect::<Vec<_>>(), [0, 2]);

        let mut short = schedule::<u32>(4, 4, false);
        short.push(0, 0, now);
        short.cameras.get_mut(&1).unwrap().phase = Phase::Gone;
        short.cameras.get_mut(&2).unwrap().phase = Phase::InGap;
        assert_eq!(short.due(now), Due::Nothing(None));
        short.cameras.get_mut(&3).unwrap().is_linked = false;
        assert_eq!(short.due(now), Due::Output);
    }

    /// The files deliver in a random order, as decoders of different speeds do.
    #[test]
    fn files_of_any_rates_stay_in_step() {
        let (mut random, now) = (fastrand::Rng::with_seed(23), Instant::now());
        for _ in 0..200 {
            let rates: Vec<u64> = (0..random.u32(2..6))
                .map(|_| random.choice([1, 10, 25, 30, 60]).unwrap())
                .collect();
            let slots = random.usize(1..=rates.len());
            let mut schedule = schedule(rates.len() as u32, slots, false);
            let (mut sent, mut received) = (vec![0; rates.len()], vec![0; rates.len()]);
            let time = |source: usize, index: u64| 1000 * index / rates[source];
            while (0..rates.len()).any(|source| received[source] < 3 * rates[source]) {
                let source = random.usize(..rates.len());
                if schedule.cameras[&(source as u32)].has_room() {
                    let span = [0, 1].map(|next| time(source, sent[source] + next));
                    schedule.push(source as u32, (source as u32, span), now);
                    sent[source] += 1;
                }
                if schedule.due(now) == Due::Output {
                    let slowest =
                        (0..rates.len()).map(|it| time(it, received[it] + 1)).min().unwrap();
                    let batch = take(&mut schedule, now);
                    assert!(!batch.is_empty());
                    for ((source, [start, _]), _) in batch {
                        // It starts before any file's next frame ends, give or take a full batch's own.
                        let lead = if slots == rates.len() {
                            0
                        } else {
                            1000 / rates.iter().min().unwrap()
                        };
                        assert!(start <= slowest + lead, "{rates:?} in {slots} slots: {start} ms");
                        received[source as usize] += 1;
                    }
                }
            }
        }
    }

    #[test]
    fn quiet_arrivals_change_nothing() {
        let (mut random, now, mut skipped) = (fastrand::Rng::with_seed(24), Instant::now(), 0);
        for _ in 0..300 {
            let mut order = Vec::from_iter(0..random.u32(2..60));
            let mut schedule = schedule(order.len() as u32, random.usize(1..70), random.bool());
            random.shuffle(&mut order);
            let widest = random.usize(1..4);
            for camera in schedule.cameras.values_mut() {
                camera.phase = if random.u8(..5) == 0 { Phase::InGap } else { Phase::Running };
                camera.slots = random.usize(1..=widest);
            }
            while !order.is_empty() {
                let (before, quiet) = (schedule.due(now), schedule.quiet_arrivals());
                for source in order.drain(..quiet) {
                    schedule.push(source, source, now);
                    assert_eq!(schedule.due(now), before);
                }
                skipped += quiet;
                order.pop().map(|source| schedule.push(source, source, now));
            }
        }
        assert!(skipped > 1000);
    }

    #[test]
    fn a_full_batch_waits_for_a_file_that_lags_but_for_ever_only_ahead_of_a_mixer() {
        let (mut schedule, now) = (schedule(2, 1, false), Instant::now());
        schedule.push(0, (0, [0, 40]), now);
        take(&mut schedule, now);
        schedule.push(1, (1, [80, 120]), now);
        assert_eq!(schedule.due(now), Due::Nothing(Some(now + PATIENCE)));
        assert_eq!(schedule.due(now + PATIENCE), Due::Output);
        schedule.is_mixed = true;
        assert_eq!(schedule.due(now + PATIENCE), Due::Nothing(None));
    }

    #[test]
    fn a_full_batch_waits_for_a_file_that_has_not_begun_but_not_for_ever() {
        let (mut schedule, now) = (schedule(2, 1, false), Instant::now());
        schedule.push(0, (0, [0, 40]), now);
        assert_eq!(schedule.due(now), Due::Nothing(Some(now + PATIENCE)));
        take(&mut schedule, now + PATIENCE);
        schedule.push(0, (0, [40, 80]), now + PATIENCE);
        assert_eq!(schedule.due(now + PATIENCE), Due::Output);
    }

    /// Camera n sends n + 1 frames every 200 ms, and a batch of two leaves as often.
    #[test]
    fn under_overload_cameras_take_turns_and_frames_stay_fresh() {
        let (mut schedule, start) = (schedule(5, 2, true), Instant::now());
        for tick in 0..6000 {
            let now = start + Duration::from_micros(3334) * tick;
            for source in (0..5).filter(|source| tick % (60 / (source + 1)) == 0) {
                schedule.push(source, 5 * tick + source, now);
            }
            if tick % 60 == 59 {
                for (frame, _) in take(&mut schedule, now) {
                    assert!(tick - frame / 5 <= 60);
                    schedule.cameras.get_mut(&(frame % 5)).unwrap().frames += 1;
                }
            }
        }
        for (source, camera) in &schedule.cameras {
            // Of five in line, each is served at least with every third of the 100 batches.
            assert!((33..=50).contains(&camera.frames), "{} frames", camera.frames);
            assert_eq!(
                camera.frames + camera.drops + camera.waiting.len() as u64,
                100 * u64::from(source + 1)
            );
        }
    }
}
