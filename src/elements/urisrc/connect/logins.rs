//! Spaces out logins after a camera refuses one. Cameras lock an account after about five failures.

use std::time::{Duration, Instant};

/// These waits are used in rotation. They add up to more than half an hour, so no half hour sees
/// four logins. The first is short, since a camera may refuse logins while it boots.
const WAITS: [Duration; 3] =
    [Duration::from_secs(30), Duration::from_secs(5 * 60), Duration::from_secs(25 * 60)];

/// This state survives stopping the element, but not a change of the URI.
#[derive(Clone, Copy, Default)]
pub struct Logins {
    refusals: usize,
    not_before: Option<Instant>,
}

impl Logins {
    pub fn note_refusal(&mut self, now: Instant) {
        self.not_before = Some(now + WAITS[self.refusals % WAITS.len()]);
        self.refusals += 1;
    }

    /// Returns how long to wait before the next login.
    pub fn wait(&self, now: Instant) -> Duration {
        self.not_before.map_or(Duration::ZERO, |time| time.saturating_duration_since(now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_half_hour_has_more_than_three_and_none_has_none() {
        let (mut logins, mut now, mut times) = (Logins::default(), Instant::now(), Vec::new());
        for _ in 0..20 {
            now += logins.wait(now);
            logins.note_refusal(now);
            times.push(now);
        }
        let half_hour = Duration::from_secs(30 * 60);
        assert!(times.windows(4).all(|four| four[3] - four[0] > half_hour));
        assert!(times.windows(2).all(|two| two[1] - two[0] < half_hour));
        assert!(times[1] - times[0] <= Duration::from_secs(60));
    }
}
