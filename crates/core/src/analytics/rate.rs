//! Thins a stream to a rate.

use std::time::Duration;

/// The highest value of a property `max-rate`.
pub const MAX_RATE: f64 = 1000.0;
/// Lower rates count as this: one frame a day.
const LONGEST_INTERVAL: f64 = 86_400.0;
/// How early a frame may be, since timestamps are rounded and jitter.
const SLACK: Duration = Duration::from_millis(10);

/// The time from one frame to the next at `rate`. It is zero for a rate of 0, which is no limit.
pub fn interval_of(rate: f64) -> Duration {
    Duration::from_secs_f64(if rate > 0.0 { rate.recip().min(LONGEST_INTERVAL) } else { 0.0 })
}

/// A frame that comes late does not delay the next, so the mean rate is exact whatever the
/// stream's own is.
#[derive(Clone, Copy, Debug, Default)]
pub struct RateLimit {
    /// When the last frame was due.
    last: Option<Duration>,
}

impl RateLimit {
    /// The earliest time at which a frame passes.
    pub fn next(self, interval: Duration) -> Duration {
        self.last.map_or(Duration::ZERO, |last| last + interval - SLACK.min(interval / 8))
    }

    /// Whether the frame at `time` passes. If it does, it is counted.
    pub fn admit(&mut self, time: Duration, interval: Duration) -> bool {
        let passes = time >= self.next(interval);
        if passes {
            let due = self.last.map(|last| last + interval);
            self.last = Some(due.filter(|&due| time < due + interval).unwrap_or(time));
        }
        passes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mean_rate_is_the_lower_of_the_limit_and_the_streams() {
        let mut random = fastrand::Rng::with_seed(24);
        for _ in 0..500 {
            let own = random.choice([5.0, 10.0, 12.5, 25.0, 29.97, 30.0, 60.0]).unwrap();
            let limit: f64 = random.choice([0.2, 1.0, 5.0, 7.0, 20.0, 25.0, 30.0, own]).unwrap();
            let (jitter, mut rate) = (random.f64() * 0.002, RateLimit::default());
            let times = (0..(100.0 * own) as u32).map(|n| f64::from(n) / own);
            let times = times.map(|time| Duration::from_secs_f64(time + jitter * random.f64()));
            let passed = times.filter(|&time| rate.admit(time, interval_of(limit))).count();
            let wanted = 100.0 * limit.min(own);
            assert!((passed as f64 - wanted).abs() <= 1.0, "{own} to {limit}: {passed} frames");
        }
    }

    #[test]
    fn a_pause_earns_no_burst() {
        let mut rate = RateLimit::default();
        let times = [0, 9000, 9040, 9080, 9960, 10_000].map(Duration::from_millis);
        let passed = times.map(|time| rate.admit(time, interval_of(1.0)));
        assert_eq!(passed, [true, true, false, false, false, true]);
    }
}
