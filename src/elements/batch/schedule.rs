//! When a batch leaves and who is in it. It is told the time, and never waits.

use std::time::Instant;

use crate::base::live_mux::{Camera, Due, Phase, Schedule};

pub struct Taken<T> {
    pub source: u32,
    pub frame: T,
    pub arrival: Instant,
}

pub fn due<T>(schedule: &Schedule<T>, now: Instant) -> Due {
    let cameras = || schedule.cameras.values();
    let has_ended = |camera: &Camera<T>| camera.phase == Phase::Ended && camera.waiting.is_empty();
    if let Some((&source, _)) = schedule.cameras.iter().find(|(_, camera)| has_ended(camera)) {
        return Due::End(source);
    }
    let arrivals = || cameras().filter_map(|camera| Some(camera.waiting.front()?.1));
    let Some(oldest) = arrivals().min() else {
        let is_over = cameras().any(|camera| camera.phase == Phase::Gone)
            && cameras().all(|camera| camera.phase == Phase::Gone || !camera.is_linked);
        return if is_over { Due::EndOfStream } else { Due::Nothing(None) };
    };
    let deadline = schedule.is_live().then(|| oldest + schedule.timeout);
    let leaves = arrivals().count() >= schedule.slots
        || !cameras().any(Camera::is_awaited)
        || cameras().any(|camera| camera.is_live == Some(true) && camera.waiting.len() > 1)
        || deadline.is_some_and(|deadline| deadline <= now);
    if leaves { Due::Output } else { Due::Nothing(deadline) }
}

/// One frame from each of the cameras that have waited longest, in order of source.
pub fn take<T>(schedule: &mut Schedule<T>, now: Instant) -> Vec<Taken<T>> {
    let mut line: Vec<_> =
        schedule.cameras.iter_mut().filter(|(_, camera)| !camera.waiting.is_empty()).collect();
    line.sort_unstable_by_key(|(_, camera)| camera.ticket);
    let taken = line.into_iter().take(schedule.slots).filter_map(|(&source, camera)| {
        camera.drop_stale_frames(now);
        let (frame, arrival) = camera.waiting.pop_front()?;
        schedule.tickets += 1;
        (camera.ticket, camera.last_wait) = (schedule.tickets, now - arrival);
        camera.frames += 1;
        Some(Taken { source, frame, arrival })
    });
    let mut taken: Vec<_> = taken.collect();
    taken.sort_unstable_by_key(|taken| taken.source);
    taken
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const TIMEOUT: Duration = Duration::from_millis(40);

    fn schedule(cameras: u32, slots: usize, is_live: bool) -> Schedule<u32> {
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
            let mut schedule = schedule(3, 3, is_live);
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
        [2, 0].into_iter().for_each(|source| full.push(source, source, now));
        assert_eq!(full.due(now), Due::Output);
        assert_eq!(
            take(&mut full, now).iter().map(|taken| taken.frame).collect::<Vec<_>>(),
            [0, 2]
        );

        let mut short = schedule(4, 4, false);
        short.push(0, 0, now);
        short.cameras.get_mut(&1).unwrap().phase = Phase::Gone;
        short.cameras.get_mut(&2).unwrap().phase = Phase::InGap;
        assert_eq!(short.due(now), Due::Nothing(None));
        short.cameras.get_mut(&3).unwrap().is_linked = false;
        assert_eq!(short.due(now), Due::Output);
    }

    /// Camera n sends n + 1 frames every 200 ms, and a batch of two leaves as often.
    #[test]
    fn under_overload_cameras_take_turns_and_frames_stay_fresh() {
        let (mut schedule, start) = (schedule(5, 2, true), Instant::now());
        for tick in 0..6000 {
            let now = start + Duration::from_micros(3334) * tick;
            for source in (0..5).filter(|source| tick % (60 / (source + 1)) == 0) {
                schedule.push(source, tick, now);
            }
            if tick % 60 == 59 {
                assert!(take(&mut schedule, now).iter().all(|taken| tick - taken.frame <= 60));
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
