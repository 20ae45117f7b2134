//! Finds how often the model can look at each camera that has motion.
//!
//! It goes by how late batches are, since that shows a backlog whatever runs the model. A backlog
//! counts only if it does not shrink, so a burst does not.

use std::time::Duration;

/// A backlog has this long to shrink by a tenth of that time.
const PATIENCE: Duration = Duration::from_millis(250);
const CALM_STEP: Duration = Duration::from_millis(500);
/// Well below the 200 ms after which `cudabatch` drops frames.
const BACKLOG: Duration = Duration::from_millis(30);
/// So that a backlog with another cause, such as a slow sink, cannot keep the model from its work.
const LONGEST_BACKOFF: Duration = Duration::from_secs(2);
/// A shorter one holds no camera back.
const SHORTEST_BACKOFF: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Throttle {
    backoff: Duration,
    changed_at: Duration,
    /// It goes up by one in each backoff. Were it computed from the time, each change of the
    /// backoff would give many cameras their turn at once.
    round: f64,
    last_batch: Duration,
    /// When a late batch was noted, and how late it was, if all since then have been late.
    backlog: Option<(Duration, Duration)>,
    /// Since the last change: the sum of the times between looks at cameras with motion, and their
    /// number.
    gaps: Duration,
    looks: u32,
    /// How often it has shrunk since it last grew.
    calm: u32,
}

impl Throttle {
    /// How long a camera with motion is to wait between looks. It is zero if the model keeps up.
    pub fn backoff(&self) -> Duration {
        self.backoff
    }

    /// Each camera with motion has a turn in each round. `None` if the model keeps up.
    pub fn round(&self) -> Option<f64> {
        (!self.backoff.is_zero()).then_some(self.round)
    }

    /// A camera with motion gets a look, `gap` after its last.
    pub fn note_look(&mut self, gap: Duration) {
        // After a still spell, the gap says nothing of the model's speed.
        self.gaps += gap.min(PATIENCE.max(2 * self.backoff));
        self.looks = self.looks.saturating_add(1);
    }

    pub fn note_batch(&mut self, now: Duration, lateness: Duration) {
        let elapsed = now.saturating_sub(std::mem::replace(&mut self.last_batch, now));
        self.round += elapsed.div_duration_f64(self.backoff.max(SHORTEST_BACKOFF));
        if lateness <= BACKLOG {
            self.backlog = None;
            if now.abs_diff(self.changed_at) >= CALM_STEP {
                // Slowly at first, to stay near what the model can do, and then ever faster.
                self.calm = (self.calm + 1).min(60);
                self.change(now, self.backoff.mul_f64(1.0 - 0.005 * f64::from(self.calm)));
            }
            return;
        }
        let (since, earlier) = *self.backlog.get_or_insert((now, lateness));
        if now.abs_diff(since) >= PATIENCE {
            self.backlog = Some((now, lateness));
            if lateness + PATIENCE / 10 > earlier {
                let achieved = self.gaps.checked_div(self.looks).unwrap_or_default();
                self.calm = 0;
                self.change(now, self.backoff.max(achieved).mul_f64(1.2).min(LONGEST_BACKOFF));
            }
        }
    }

    fn change(&mut self, now: Duration, backoff: Duration) {
        self.backoff = if backoff < SHORTEST_BACKOFF { Duration::ZERO } else { backoff };
        (self.changed_at, self.gaps, self.looks) = (now, Duration::ZERO, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analytics::gate::{Activity, History, Policy, Verdict};

    const MS: fn(u64) -> Duration = Duration::from_millis;

    /// 25 batches a second go to a model that takes `cost` for a slot, and are dropped when 200 ms
    /// late. Gives the batches that were dropped and each camera's looks, from 10 s to 70 s.
    fn run(cameras: u32, busy: u32, cost: Duration) -> (u32, Vec<u32>, Throttle) {
        let (mut throttle, mut free_at, mut drops) = (Throttle::default(), Duration::ZERO, 0);
        let mut cameras: Vec<_> = (0..cameras).map(|it| (History::new(it), 0)).collect();
        for time in (0..70_000).step_by(40).map(MS) {
            let (lateness, counts) = (free_at.saturating_sub(time), u32::from(time >= MS(10_000)));
            if lateness > MS(200) {
                drops += counts;
                continue;
            }
            free_at = free_at.max(time);
            throttle.note_batch(free_at, lateness);
            let round = throttle.round();
            let policy = Policy { interval: MS(0), refresh: MS(2000), hold: MS(0), round };
            for (number, (history, looks)) in (0..).zip(&mut cameras) {
                let activity = if number < busy { Activity::Motion } else { Activity::Still };
                let verdict = history.decide(time, activity, &policy);
                if let Verdict::Motion(gap) = verdict {
                    throttle.note_look(gap);
                }
                if verdict.keeps_slot() {
                    (free_at, *looks) = (free_at + cost, *looks + counts);
                }
            }
        }
        (drops, cameras.into_iter().map(|(_, looks)| looks).collect(), throttle)
    }

    #[test]
    fn a_model_that_keeps_up_is_never_held_back() {
        let (drops, looks, throttle) = run(100, 20, Duration::from_micros(1500));
        assert_eq!((drops, throttle.backoff()), (0, Duration::ZERO));
        assert_eq!(looks[..20], [1500; 20]);
    }

    #[test]
    fn a_slow_model_is_kept_busy_with_motion_and_no_camera_starves() {
        let mut random = fastrand::Rng::with_seed(24);
        for _ in 0..40 {
            let cameras = random.u32(40..200);
            let (busy, overload) = (random.u32(cameras / 4..cameras), 1.3 + 8.0 * random.f64());
            let cost = MS(40).mul_f64(overload) / busy;
            let (drops, looks, _) = run(cameras, busy, cost);
            let case = format!("{busy} of {cameras}, {overload:.1} times too many");
            let (moving, still) = looks.split_at(busy as usize);
            let used = (cost * looks.iter().sum::<u32>()).as_secs_f64() / 60.0;
            assert!(drops < 30 && used > 0.75, "{case}: {drops} drops, {used:.2} used");
            let [least, most] = [moving.iter().min(), moving.iter().max()].map(|it| *it.unwrap());
            assert!(4 * most <= 5 * least, "{case}: {least} to {most} looks");
            assert!(still.iter().all(|&it| it >= 15 && 3 * it <= least), "{case}: {still:?}");
        }
    }
}
