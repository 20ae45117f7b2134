//! What is kept of tracked objects for a second model: when each is due, and its answers so far.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

/// Another tracker does not say when a track has ended, so it is forgotten after this absence.
const ABSENCE: Duration = Duration::from_secs(30);
/// A box that has grown by this factor of its area shows more, and gets a new look.
const GROWTH: f64 = 1.5;
/// A mean is over about so many answers, so that it follows a real change.
const MEMORY: f32 = 16.0;

/// A tracked object, or something that was found within one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Subject {
    pub track: u64,
    /// Tells the object's parts apart. It is 0 for the object itself.
    pub part: u64,
}

/// A state for each of one camera's subjects.
pub struct Subjects<T> {
    states: HashMap<Subject, (Duration, T)>,
    now: Duration,
}

impl<T> Default for Subjects<T> {
    fn default() -> Self {
        Self { states: HashMap::new(), now: Duration::ZERO }
    }
}

impl<T> Subjects<T> {
    /// Starts a frame. `live` is its tracker's list, if there is one.
    pub fn advance(&mut self, time: Option<Duration>, live: Option<&HashSet<u64>>) -> Duration {
        let now = time.unwrap_or(self.now + super::USUAL_FRAME);
        let has_gone_back = now < std::mem::replace(&mut self.now, now);
        self.states.retain(|subject, (seen, _)| {
            !has_gone_back && live.map_or(now - *seen < ABSENCE, |it| it.contains(&subject.track))
        });
        now
    }

    pub fn get(&mut self, subject: Subject) -> &mut T
    where
        T: Default,
    {
        let (seen, state) = self.states.entry(subject).or_default();
        *seen = self.now;
        state
    }
}

/// When a subject was last looked at, and its area then.
#[derive(Default)]
pub struct LastLook(Option<(Duration, f64)>);

impl LastLook {
    /// Gives whether a look is due, and if so counts it. A `refresh` of zero is never.
    pub fn take_turn(&mut self, now: Duration, area: f64, refresh: Duration) -> bool {
        let is_due = self.0.is_none_or(|(then, old_area)| {
            (!refresh.is_zero() && now - then >= refresh) || area >= GROWTH * old_area
        });
        self.0 = if is_due { Some((now, area)) } else { self.0 };
        is_due
    }
}

/// The mean of a subject's answers.
#[derive(Default)]
pub struct Mean {
    pub values: Vec<f32>,
    count: f32,
}

impl Mean {
    pub fn add(&mut self, answer: &[f32]) {
        self.values.resize(answer.len(), 0.0);
        self.count = (self.count + 1.0).min(MEMORY);
        self.values
            .iter_mut()
            .zip(answer)
            .for_each(|(mean, it)| *mean += (it - *mean) / self.count);
    }
}

/// Turns logits into probabilities: a softmax, or for a lone one a sigmoid.
pub fn activate(logits: &mut [f32]) {
    if let [lone] = logits {
        return *lone = 1.0 / (1.0 + (-*lone).exp());
    }
    let highest = logits.iter().copied().fold(f32::MIN, f32::max);
    logits.iter_mut().for_each(|it| *it = (*it - highest).exp());
    let sum: f32 = logits.iter().sum();
    logits.iter_mut().for_each(|it| *it /= sum);
}

/// Scales it to a length of 1, unless it is all zeros.
pub fn normalize(vector: &mut [f32]) {
    let length = vector.iter().map(|&it| f64::from(it).powi(2)).sum::<f64>().sqrt();
    vector.iter_mut().for_each(|it| *it = (f64::from(*it) / length.max(f64::MIN_POSITIVE)) as f32);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subject_is_due_each_refresh_or_when_it_has_grown() {
        let mut random = fastrand::Rng::with_seed(27);
        for _ in 0..200 {
            let (refresh, step) = (random.u64(1..3000), random.u64(1..500));
            let (mut still, mut growing) = (LastLook::default(), LastLook::default());
            let count = |look: &mut LastLook, growth: f64, refresh| {
                let [step, refresh] = [step, refresh].map(Duration::from_millis);
                (0..100)
                    .filter(|&it| look.take_turn(step * it, growth.powi(it as i32), refresh))
                    .count()
            };
            assert_eq!(
                count(&mut still, 1.0, refresh) as u64,
                100_u64.div_ceil(refresh.div_ceil(step))
            );
            // 1.1 to the fifth power is the first above 1.5.
            assert_eq!(count(&mut growing, 1.1, 0), 20);
        }
    }

    #[test]
    fn a_state_ends_with_its_track_an_absence_or_a_jump_back() {
        let (subject, at) = (Subject { track: 7, part: 0 }, |it| Some(Duration::from_secs(it)));
        for (time, live, is_kept) in [
            (999, Some(7), true),
            (11, Some(8), false),
            (39, None, true),
            (40, None, false),
            (9, Some(7), false),
        ] {
            let mut subjects = Subjects::default();
            subjects.advance(at(10), None);
            *subjects.get(subject) = true;
            subjects.advance(at(time), live.map(|it| HashSet::from([it])).as_ref());
            assert_eq!(*subjects.get(subject), is_kept, "{time}");
        }
    }
}
