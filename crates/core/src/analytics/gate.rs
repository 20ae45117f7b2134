//! Which of a camera's frames are worth the model's time.

use std::time::Duration;

use super::RateLimit;
use crate::ops::gate::Counts;

/// One cell alone is often noise, even if it counts twice for having changed strongly.
const LEAST_SCORE: u32 = 3;
/// A reference is kept this long, so that slow things add up to a change, and slow light does not.
const REFERENCE_LIFE: Duration = Duration::from_secs(4);
/// Scene changes that follow each other more closely are a flashing light or a turning camera.
const SCENE_PAUSE: Duration = Duration::from_secs(2);
/// Under overload a still camera waits this many times as long as one with motion.
const STILL_WAITS: f64 = 4.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Still,
    Motion,
    SceneChange,
}

impl Activity {
    /// `least_cells` is the smallest area that counts, of the `watched` cells.
    pub fn of(counts: Counts, watched: u32, least_cells: f64) -> Self {
        // A large object passes for noise in the cells' own limits, so it is counted apart.
        let cells = counts.moved.max(if counts.far > watched / 16 { counts.far } else { 0 });
        match cells {
            _ if counts.far > watched / 2 => Self::SceneChange,
            _ if cells + counts.strongly < LEAST_SCORE || f64::from(cells) < least_cells => {
                Self::Still
            }
            _ => Self::Motion,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// From `max-rate`.
    pub interval: Duration,
    /// Zero is never.
    pub refresh: Duration,
    pub hold: Duration,
    /// From [`super::throttle`], while the model cannot keep up.
    pub round: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It is the camera's first frame, or the first of a new scene.
    NewScene,
    /// It has motion, or follows some. The camera's last look was this long before.
    Motion(Duration),
    Refresh,
    Still,
    OverRate,
    Overload,
}

impl Verdict {
    pub fn keeps_slot(self) -> bool {
        matches!(self, Self::NewScene | Self::Motion(_) | Self::Refresh)
    }
}

/// What the gate remembers of one slot of one camera. Times are the camera's own.
#[derive(Default)]
pub struct History {
    /// From 0 to 1: where in each period the camera's turn comes.
    phase: f64,
    last_frame: Duration,
    last_look: Option<Duration>,
    round_of_last_look: Option<f64>,
    last_motion: Option<Duration>,
    last_scene_change: Option<Duration>,
    reference_time: Duration,
    /// Something has moved that the model has not seen yet.
    owes_look: bool,
    rate: RateLimit,
}

impl History {
    /// Multiples of the golden ratio spread evenly, however many there are.
    pub fn new(number: u32) -> Self {
        Self { phase: (f64::from(number) * 0.618_033_988_749_895).fract(), ..Self::default() }
    }

    /// Whether the frame becomes the one that later ones are compared with.
    pub fn takes_reference(&mut self, time: Duration, activity: Activity, counts: Counts) -> bool {
        let is_old = time.checked_sub(self.reference_time).is_none_or(|age| age >= REFERENCE_LIFE);
        let takes = is_old || activity != Activity::Still || counts.has_drifted != 0;
        self.reference_time = if takes { time } else { self.reference_time };
        takes
    }

    /// Whether the camera's turn in some `period` lies after `earlier`, and not after `now`.
    fn has_turn(&self, earlier: f64, now: f64, period: f64) -> bool {
        (now / period + self.phase).floor() > (earlier / period + self.phase).floor()
    }

    pub fn decide(&mut self, time: Duration, activity: Activity, policy: &Policy) -> Verdict {
        self.settle(time, activity, policy, |verdict| verdict)
    }

    /// For a tile, which passes only with its whole picture. That has had `whole`, by the activity of
    /// all its tiles, and so keeps the rate for them.
    pub fn decide_for_tile(
        &mut self,
        time: Duration,
        activity: Activity,
        policy: &Policy,
        whole: Verdict,
    ) -> Verdict {
        let policy = Policy { interval: Duration::ZERO, round: None, ..*policy };
        self.settle(time, activity, &policy, |own| match own {
            _ if whole.keeps_slot() => own,
            Verdict::Still | Verdict::Refresh => Verdict::Still,
            _ if whole == Verdict::Overload => whole,
            _ => Verdict::OverRate,
        })
    }

    fn settle(
        &mut self,
        time: Duration,
        activity: Activity,
        policy: &Policy,
        revise: impl FnOnce(Verdict) -> Verdict,
    ) -> Verdict {
        if time < self.last_frame {
            *self = Self { phase: self.phase, reference_time: time, ..Self::default() };
        }
        let verdict = revise(self.verdict(time, activity, policy));
        self.last_frame = time;
        if activity == Activity::SceneChange {
            self.last_scene_change = Some(time);
        }
        if activity != Activity::Still {
            (self.last_motion, self.owes_look) = (Some(time), true);
        }
        if verdict.keeps_slot() {
            self.rate.admit(time, policy.interval);
            (self.last_look, self.owes_look) = (Some(time), false);
            self.round_of_last_look = policy.round;
        }
        verdict
    }

    fn verdict(&self, time: Duration, activity: Activity, policy: &Policy) -> Verdict {
        let is_within =
            |earlier: Option<Duration>, span| earlier.is_some_and(|it| time - it < span);
        let is_new =
            activity == Activity::SceneChange && !is_within(self.last_scene_change, SCENE_PAUSE);
        let Some(last_look) = self.last_look.filter(|_| !is_new) else { return Verdict::NewScene };

        let is_wanted = activity != Activity::Still
            || self.owes_look
            || is_within(self.last_motion, policy.hold);
        let is_in_rate = time >= self.rate.next(policy.interval);
        let rounds = self.round_of_last_look.zip(policy.round);
        let has_waited = |count| rounds.is_none_or(|(last, now)| self.has_turn(last, now, count));
        let needs_refresh = !policy.refresh.is_zero()
            && self.has_turn(
                last_look.as_secs_f64(),
                time.as_secs_f64(),
                policy.refresh.as_secs_f64(),
            )
            && has_waited(STILL_WAITS)
            && (is_in_rate || time - last_look >= policy.refresh);
        match (is_wanted, is_in_rate) {
            (true, true) if has_waited(1.0) => Verdict::Motion(time - last_look),
            _ if needs_refresh => Verdict::Refresh,
            (true, true) => Verdict::Overload,
            (true, false) => Verdict::OverRate,
            (false, _) => Verdict::Still,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: fn(u64) -> Duration = Duration::from_millis;

    /// The policy at each time.
    fn policy(interval: u64, refresh: u64, backoff: u64) -> impl Fn(u64) -> Policy {
        move |time| {
            let round = (backoff > 0).then(|| time as f64 / backoff as f64);
            Policy { interval: MS(interval), refresh: MS(refresh), hold: MS(500), round }
        }
    }

    /// The times of the looks at a camera of 25 frames/s, in a minute.
    fn looks(
        number: u32,
        policy: &impl Fn(u64) -> Policy,
        mut activity: impl FnMut(u64) -> Activity,
    ) -> Vec<u64> {
        let mut history = History::new(number);
        let times = (0..60_000).step_by(40);
        times.filter(|&it| history.decide(MS(it), activity(it), &policy(it)).keeps_slot()).collect()
    }

    fn longest_gap(times: &[u64]) -> u64 {
        times.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap()
    }

    #[test]
    fn whatever_happens_a_camera_is_refreshed_and_keeps_to_its_rate() {
        let mut random = fastrand::Rng::with_seed(24);
        for number in 0..300 {
            let (interval, refresh) = (random.u64(..500), random.u64(1000..5000));
            let (backoff, busy) = (random.u64(..1000) * random.u64(..2), random.f64().powi(3));
            let mut moved = Vec::new();
            let looks = looks(number, &policy(interval, refresh, backoff), |time| {
                moved.extend((random.f64() < busy).then_some(time));
                if moved.last() == Some(&time) { Activity::Motion } else { Activity::Still }
            });
            assert!(longest_gap(&looks) <= refresh.max(4 * backoff) + 40);
            assert!((looks.len() as u64 - 2) * interval <= 60_000);
            for time in moved.into_iter().filter(|&time| time < 55_000) {
                let next = looks[looks.partition_point(|&look| look < time)];
                assert!(next - time <= interval.max(backoff) + 40, "motion at {time} went unseen");
            }
        }
    }

    #[test]
    fn still_cameras_take_their_turns_at_different_times() {
        let mut in_each_frame = [0; 1500];
        for number in 0..1000 {
            let looks = looks(number, &policy(0, 2000, 0), |_| Activity::Still);
            looks[1..].iter().for_each(|time| in_each_frame[*time as usize / 40] += 1);
        }
        // 1,000 cameras over 50 frames.
        assert!(in_each_frame[1..].iter().all(|count| (17..=23).contains(count)));
    }

    #[test]
    fn motion_holds_the_gate_open_for_a_while() {
        let activity = |time| if time == 1000 { Activity::Motion } else { Activity::Still };
        let wanted = [0].into_iter().chain((1000..1500).step_by(40));
        assert_eq!(looks(0, &policy(0, 0, 0), activity), Vec::from_iter(wanted));
    }

    #[test]
    fn a_new_scene_is_seen_at_once_but_a_flashing_light_keeps_to_the_rate() {
        let activity = |time| if time >= 1000 { Activity::SceneChange } else { Activity::Still };
        assert_eq!(looks(0, &policy(30_000, 0, 0), activity), [0, 1000, 30_000]);
    }

    #[test]
    fn a_camera_whose_time_goes_back_starts_afresh() {
        let (mut history, policy) = (History::new(3), policy(1000, 0, 0));
        let verdicts =
            [5000, 5040, 0, 40].map(|it| history.decide(MS(it), Activity::Still, &policy(it)));
        assert_eq!(verdicts, [Verdict::NewScene, Verdict::Still].repeat(2)[..]);
    }
}
