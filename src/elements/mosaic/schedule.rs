//! When the next picture is due, and what each camera shows on it. It is told the time, and never waits.
//!
//! With any live camera the clock sets the pace, and no one is waited for. Files alone go by their
//! timestamps, as fast as they come.

use std::time::Instant;

use gst::ClockTime;

use crate::base::live_mux::{Camera, Due, Phase, Schedule, Timed};

/// Containers round timestamps to milliseconds.
const SLACK: ClockTime = ClockTime::from_mseconds(2);

fn span<T: Timed>(frame: Option<&(T, Instant)>) -> Option<[ClockTime; 2]> {
    frame?.0.span()
}

/// Whether its next frame is to be shown at `time`.
fn has_news<T: Timed>(camera: &Camera<T>, time: ClockTime) -> bool {
    let has_begun =
        |(frame, _): &(T, Instant)| frame.start().is_none_or(|start| start <= time + SLACK);
    camera.waiting.front().is_some_and(|frame| camera.is_live == Some(true) || has_begun(frame))
}

/// Whether all that it has sent is over by `time`.
fn is_spent<T: Timed>(camera: &Camera<T>, time: ClockTime) -> bool {
    let lasts = span(camera.current.as_ref()).is_some_and(|[_, end]| end > time + SLACK);
    camera.waiting.is_empty() && !camera.is_current_new && !lasts
}

/// Whether a file may yet send a frame for `time`.
fn lags<T: Timed>(camera: &Camera<T>, time: ClockTime) -> bool {
    camera.is_awaited() && span(camera.current.as_ref()).is_none_or(|[_, end]| end <= time + SLACK)
}

pub fn due<T: Timed>(schedule: &Schedule<T>, now: Instant) -> Due {
    let (cameras, (time, deadline)) = (|| schedule.cameras.values(), schedule.next_output);
    let is_over = |it: &Camera<T>| {
        let is_done =
            if it.is_live == Some(true) { it.waiting.is_empty() } else { is_spent(it, time) };
        !it.is_linked || (it.phase == Phase::Ended && is_done)
    };
    if cameras().any(|it| it.phase == Phase::Ended) && cameras().all(is_over) {
        Due::EndOfStream
    } else if schedule.is_live() {
        if deadline.is_none_or(|it| it <= now) { Due::Output } else { Due::Nothing(deadline) }
    } else if cameras().any(|it| has_news(it, time))
        || (!cameras().any(|it| lags(it, time)) && !cameras().all(|it| is_spent(it, time)))
    {
        Due::Output
    } else {
        Due::Nothing(None)
    }
}

/// Brings each camera to the picture's time. Gives whether that picture can be made.
pub fn advance<T: Timed>(schedule: &mut Schedule<T>) -> bool {
    let time = schedule.next_output.0;
    for camera in schedule.cameras.values_mut() {
        while has_news(camera, time) {
            (camera.current, camera.is_current_new) = (camera.waiting.pop_front(), true);
        }
    }
    schedule.is_live() || !schedule.cameras.values().any(|camera| lags(camera, time))
}

pub enum Cell<T> {
    /// A frame, and whether it is shown for the first time.
    Frame(T, bool),
    Silent,
    Ended,
}

/// Each camera's source and cell.
pub fn take<T: Timed + Clone>(schedule: &mut Schedule<T>, now: Instant) -> Vec<(u32, Cell<T>)> {
    let (time, timeout) = (schedule.next_output.0, schedule.timeout);
    let cell = |(&source, camera): (&u32, &mut Camera<T>)| {
        let has_ended = camera.phase == Phase::Ended && is_spent(camera, time);
        let age = |(frame, arrival): &(T, Instant)| match frame.span() {
            Some([_, end]) if camera.is_live != Some(true) => time.saturating_sub(end).into(),
            _ => now - *arrival,
        };
        let is_stale =
            !timeout.is_zero() && camera.current.as_ref().is_some_and(|it| age(it) > timeout);
        camera.current.take_if(|_| has_ended || is_stale);
        let cell = match &camera.current {
            Some((frame, _)) => Cell::Frame(frame.clone(), camera.is_current_new),
            None if has_ended => Cell::Ended,
            None => Cell::Silent,
        };
        camera.is_current_new = false;
        (source, cell)
    };
    schedule.cameras.iter_mut().map(cell).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Its number, and its file's rate.
    #[derive(Clone, Copy)]
    struct Frame(u64, u64);

    impl Timed for Frame {
        fn span(&self) -> Option<[ClockTime; 2]> {
            Some([self.0, self.0 + 1].map(|number| ClockTime::SECOND * number / self.1))
        }
    }

    /// The files deliver in a random order, and last one second or two.
    #[test]
    fn files_of_any_rates_show_the_frame_of_the_pictures_time() {
        let (mut random, now) = (fastrand::Rng::with_seed(28), Instant::now());
        for _ in 0..300 {
            let mut rate = || random.choice([1, 10, 25, 30, 60]).unwrap();
            let (output_rate, rates) = (rate(), [rate(), rate(), rate()]);
            let camera = |source| {
                (source, Camera { is_linked: true, is_live: Some(false), ..Camera::default() })
            };
            let mut schedule = Schedule {
                cameras: (0..3).map(camera).collect(),
                rule: due,
                ..Schedule::default()
            };
            let (mut sent, mut pictures, seconds) = ([0; 3], 0, [1, 2, 1]);
            while schedule.due(now) != Due::EndOfStream {
                let source = random.usize(..3);
                let camera = schedule.cameras.get_mut(&(source as u32)).unwrap();
                if sent[source] == seconds[source] * rates[source] {
                    camera.phase = Phase::Ended;
                } else if camera.has_room() {
                    schedule.push(source as u32, Frame(sent[source], rates[source]), now);
                    sent[source] += 1;
                }
                if schedule.due(now) == Due::Output && advance(&mut schedule) {
                    for (source, cell) in take(&mut schedule, now) {
                        let (rate, seconds) = (rates[source as usize], seconds[source as usize]);
                        let wanted =
                            (pictures * 1000 + 2 * output_rate) * rate / (1000 * output_rate);
                        match cell {
                            Cell::Frame(Frame(number, _), _) => {
                                assert_eq!(number, wanted.min(seconds * rate - 1))
                            }
                            _ => assert!(wanted >= seconds * rate),
                        }
                    }
                    pictures += 1;
                    schedule.next_output.0 = ClockTime::SECOND * pictures / output_rate;
                }
            }
            // The last frames may come after the last picture's time, and then get one more.
            assert!((0..=1).contains(&(pictures - 2 * output_rate)), "{pictures} at {output_rate}");
        }
    }
}
