//! `max-rate` and `key-frames-only`: which frames are given, and which must be decoded for them.
//!
//! Whether a frame is needed shows only later: the next key frame may come before the next frame
//! that is given. So compressed frames are held until one is wanted, and a key frame discards them.

use std::collections::VecDeque;
use std::time::Duration;

use cudavision_core::analytics::RateLimit;

use super::coding::Coding;

/// Past either of these, the held frames are decoded.
const MAX_HELD_FRAMES: usize = 1024;
const MAX_HELD_BYTES: usize = 16 << 20;
/// Reordering moves no frame further back than this. More is a jump in time.
const REORDERING: Duration = Duration::from_secs(1);

/// The choice among decoded frames, which come in the order of their times.
#[derive(Default)]
pub struct Selection {
    interval: Duration,
    limit: RateLimit,
    /// With `key-frames-only`, the times of those that are in the decoder.
    keys: Option<VecDeque<Duration>>,
}

impl Selection {
    /// `None` if all frames are given.
    pub fn new(interval: Duration, keys_only: bool) -> Option<Self> {
        let (limit, keys) = (RateLimit::default(), keys_only.then(VecDeque::new));
        (keys_only || !interval.is_zero()).then_some(Self { interval, limit, keys })
    }

    /// Call it when the decoder is flushed or replaced. `time_goes_on` unless it is for a seek.
    pub fn restart(&mut self, time_goes_on: bool) {
        self.keys.iter_mut().for_each(VecDeque::clear);
        self.limit = if time_goes_on { self.limit } else { RateLimit::default() };
    }

    /// The earliest time at which a frame is wanted, in a stream that is at `time`.
    fn due(&mut self, time: Duration) -> Duration {
        if time + self.interval + REORDERING < self.limit.next(self.interval) {
            self.limit = RateLimit::default();
        }
        self.limit.next(self.interval)
    }

    pub fn admits(&mut self, time: Duration) -> bool {
        if let Some(keys) = &mut self.keys {
            let passed = keys.iter().take_while(|&&key| key <= time).count();
            if keys.drain(..passed).len() == 0 {
                return false;
            }
        }
        self.due(time);
        self.limit.admit(time, self.interval)
    }
}

pub struct Compressed<T> {
    pub frame: T,
    pub bytes: usize,
    /// When it is shown.
    pub time: Duration,
    pub is_key: bool,
    pub coding: Option<Coding>,
}

/// The choice among compressed frames, which come in the order of decoding.
pub struct Backlog<T> {
    held: Vec<T>,
    held_bytes: usize,
    holds_parameters: bool,
    /// The last key frame's time, and its distance from the one before.
    last_key: Option<(Duration, Option<Duration>)>,
    /// The due time for which a frame went to the decoder. Until that has come out, the decoder
    /// gets those that follow, since it may be holding it back for them.
    awaited: Option<Duration>,
}

impl<T> Default for Backlog<T> {
    fn default() -> Self {
        Self {
            held: Vec::new(),
            held_bytes: 0,
            holds_parameters: false,
            last_key: None,
            awaited: None,
        }
    }
}

impl<T> Backlog<T> {
    pub fn release(&mut self) -> Vec<T> {
        (self.held_bytes, self.holds_parameters) = (0, false);
        std::mem::take(&mut self.held)
    }

    /// Whether key frames alone give the rate, and the next is not overdue.
    fn expects_key(&self, time: Duration, interval: Duration) -> bool {
        let Some((last, Some(group))) = self.last_key else { return false };
        group <= interval + interval / 50 && time < last + group + group / 4
    }

    /// Gives the frames that are to be decoded now. The first frame always is, which shows that
    /// the stream can be.
    pub fn offer(&mut self, offered: Compressed<T>, selection: &mut Selection) -> Vec<T> {
        let Compressed { frame, bytes, time, is_key, coding } = offered;
        let (due, is_first) = (selection.due(time), self.last_key.is_none());
        if is_key {
            self.last_key =
                Some((time, self.last_key.and_then(|(last, _)| time.checked_sub(last))));
        }
        let takes_any = selection.keys.is_none() && !self.expects_key(time, selection.interval);
        let is_wanted = time >= due && (is_key || takes_any);
        selection.keys.iter_mut().for_each(|keys| keys.extend(is_wanted.then_some(time)));
        let Some(coding) = coding else { return vec![frame] };
        if coding.starts_afresh && (coding.has_parameters || !self.holds_parameters) {
            self.release();
        }
        self.awaited = if is_wanted { Some(due) } else { self.awaited };
        if is_wanted || is_first || !coding.is_disposable {
            self.held.push(frame);
            self.held_bytes += bytes;
            self.holds_parameters |= coding.has_parameters;
        }
        let is_full = self.held.len() > MAX_HELD_FRAMES || self.held_bytes > MAX_HELD_BYTES;
        let awaits = selection.keys.as_ref().map_or(self.awaited == Some(due), |it| !it.is_empty());
        if awaits || is_first || is_full { self.release() } else { Vec::new() }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    const FRAME: Duration = Duration::from_millis(40);

    /// A minute of frames in the order of decoding: each one's number, and the reference frames
    /// that it needs. `between` disposable frames are shown before each reference frame.
    fn stream(group: u32, between: u32) -> Vec<(u32, Vec<u32>, bool)> {
        let mut frames = Vec::new();
        for key in (0..1500).step_by(group as usize) {
            frames.push((key, Vec::new(), true));
            let mut earlier = key;
            while earlier + 1 < key + group {
                let later = (earlier + between + 1).min(key + group - 1);
                frames.push((later, vec![earlier], true));
                frames.extend(
                    (earlier + 1..later).map(|number| (number, vec![earlier, later], false)),
                );
                earlier = later;
            }
        }
        frames
    }

    /// The frames that are given, and how many were decoded, by a decoder that holds `delay` back.
    fn play(
        frames: &[(u32, Vec<u32>, bool)],
        delay: usize,
        mut selection: Selection,
    ) -> (Vec<u32>, usize) {
        let (mut backlog, mut given) = (Backlog::default(), Vec::new());
        let (mut decoded, mut inside) = (BTreeSet::new(), BTreeSet::new());
        for frame @ (number, needs, is_reference) in frames {
            let coding = Coding {
                starts_afresh: needs.is_empty(),
                is_disposable: !is_reference,
                has_parameters: false,
            };
            let offered = Compressed {
                frame,
                bytes: 1,
                time: FRAME * *number,
                is_key: needs.is_empty(),
                coding: Some(coding),
            };
            for (number, needs, _) in backlog.offer(offered, &mut selection) {
                assert!(
                    needs.iter().all(|it| decoded.contains(it)),
                    "{number} lacks one of {needs:?}"
                );
                decoded.insert(*number);
                inside.insert(*number);
                let out = (inside.len() > delay).then(|| inside.pop_first().unwrap());
                given.extend(out.filter(|&number| selection.admits(FRAME * number)));
            }
        }
        given.extend(inside.into_iter().filter(|&number| selection.admits(FRAME * number)));
        (given, decoded.len())
    }

    #[test]
    fn each_given_frame_has_its_references_and_the_rate_is_kept() {
        let mut random = fastrand::Rng::with_seed(24);
        for _ in 0..300 {
            let (group, between) = (random.choice([1, 10, 25, 50, 250]).unwrap(), random.u32(..4));
            let (interval, delay) =
                (random.u64(40..6000), random.usize(..4) + usize::from(between > 0));
            let (frames, case) =
                (stream(group, between), format!("{group} {between} {interval} {delay}"));
            let selection =
                |keys_only| Selection::new(Duration::from_millis(interval), keys_only).unwrap();
            let (given, _) = play(&frames, delay, selection(false));
            assert!((given.len() as u64).abs_diff(60_000 / interval) <= 1, "{case}: {given:?}");
            let (keys, _) = play(&frames, delay, selection(true));
            assert!(keys.iter().all(|number| number % group == 0), "{case}: {keys:?}");
            let most = 60_000 / interval.max(40 * u64::from(group));
            assert!((keys.len() as u64).abs_diff(most) <= 1, "{case}: {keys:?}");
        }
    }

    #[test]
    fn only_what_is_needed_is_decoded() {
        let decoded = |group, between, interval, keys_only| {
            let selection = Selection::new(Duration::from_millis(interval), keys_only).unwrap();
            play(&stream(group, between), usize::from(between > 0), selection).1
        };
        // Key frames alone; each group's first half; no disposable frame.
        assert_eq!(decoded(25, 0, 0, true), 60);
        assert_eq!(decoded(25, 0, 1000, false), 60);
        assert_eq!(decoded(25, 0, 1500, false), 40);
        assert_eq!(decoded(50, 0, 1000, false), 30 * 26);
        assert!(decoded(250, 2, 240, false) < 750);
    }
}
