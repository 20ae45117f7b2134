//! Tells a camera's next frame from a jump in its time.

use std::time::Duration;

/// The length of a frame that has no timestamp.
pub const USUAL_FRAME: Duration = Duration::from_millis(40);
/// Timestamps may jitter back by this much.
const JITTER: Duration = Duration::from_millis(250);
/// A gap of so many frames is an outage, and not the camera's rate.
const OUTAGE: u32 = 4;
/// A gap up to this long may be the camera's habit, as with bursts or key frames alone.
const LONGEST_HABIT: Duration = Duration::from_secs(15);
/// A long interval is forgotten over about so many times its length.
const MEMORY: f64 = 10.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    /// The time since the last frame, which is zero for the first.
    Next(Duration),
    /// The same, but many frames are missing.
    Outage(Duration),
    /// The time has gone back, so nothing that was known still holds.
    Back,
}

#[derive(Clone, Copy, Default)]
pub struct Pace {
    time: Option<Duration>,
    /// It rises at once and falls slowly, so that uneven rates count by their longer gaps.
    interval: Option<Duration>,
}

impl Pace {
    pub fn step(&mut self, time: Option<Duration>) -> Step {
        let last = self.time.or(time).unwrap_or_default();
        let time = time.unwrap_or(last + USUAL_FRAME);
        if time + JITTER < last {
            self.time = Some(time);
            return Step::Back;
        }
        let elapsed = time.saturating_sub(last);
        self.time = Some(last + elapsed);
        if elapsed.is_zero() {
            return Step::Next(elapsed);
        }
        let longest = self.longest_gap().unwrap_or(elapsed);
        let faded = self
            .interval
            .map_or(elapsed, |old| old.div_f64(1.0 + elapsed.div_duration_f64(old) / MEMORY));
        let habit = if elapsed <= LONGEST_HABIT { elapsed / 2 } else { Duration::ZERO };
        self.interval = Some(faded.max(habit).max(elapsed.min(longest)));
        if elapsed > longest { Step::Outage(elapsed) } else { Step::Next(elapsed) }
    }

    /// The longest time between two frames that is no outage. `None` before the second frame.
    pub fn longest_gap(&self) -> Option<Duration> {
        self.interval.map(|interval| interval * OUTAGE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_are_told_apart() {
        let (mut pace, ms) = (Pace::default(), Duration::from_millis);
        for (time, wanted) in [
            (Some(500), Step::Next(ms(0))),
            (Some(540), Step::Next(ms(40))),
            (None, Step::Next(ms(40))),
            (Some(570), Step::Next(ms(0))),
            (Some(700), Step::Next(ms(120))),
            // A lower rate is an outage only the first time.
            (Some(3700), Step::Outage(ms(3000))),
            (Some(6700), Step::Next(ms(3000))),
            (Some(66_700), Step::Outage(ms(60_000))),
            (Some(0), Step::Back),
        ] {
            assert_eq!(pace.step(time.map(ms)), wanted, "at {time:?}");
        }
    }
}
