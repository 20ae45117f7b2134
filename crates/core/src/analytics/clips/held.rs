//! The frames and notes that a clip may still want. Each has a number, which counts from the first.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use crate::analytics::USUAL_FRAME;

/// So many frames are held whatever their bytes: a key frame, and the most that may be shown before it.
pub const MIN_FRAMES: usize = 18;
/// What a frame costs beside its bytes, so that empty ones are bounded too.
const FRAME_OVERHEAD: usize = 256;
const MAX_NOTE_BYTES: usize = 16 << 20;

#[derive(Clone, Debug)]
pub struct Frame<F> {
    pub payload: F,
    /// When it is shown.
    pub time: Duration,
    pub bytes: usize,
    pub is_key: bool,
    /// It is a key frame that cannot share a file with the frames before it.
    pub follows_break: bool,
}

pub struct Held<F> {
    frames: VecDeque<Frame<F>>,
    first: u64,
    /// The number and the time of each key frame.
    keys: VecDeque<(u64, Duration)>,
    bytes: usize,
    /// The latest two times.
    latest: [Option<Duration>; 2],
    has_overflowed: bool,
}

impl<F> Default for Held<F> {
    fn default() -> Self {
        let (frames, first, keys, bytes, latest, has_overflowed) = Default::default();
        Self { frames, first, keys, bytes, latest, has_overflowed }
    }
}

impl<F> Held<F> {
    pub fn push(&mut self, frame: Frame<F>) {
        if frame.is_key {
            self.keys.push_back((self.end(), frame.time));
        }
        let ([second, newest], time) = (self.latest, Some(frame.time));
        if time != newest {
            self.latest = [second.max(newest.min(time)), newest.max(time)];
        }
        self.bytes += frame.bytes + FRAME_OVERHEAD;
        self.frames.push_back(frame);
    }

    /// With room for one more frame's overhead.
    pub fn bytes(&self) -> usize {
        self.bytes + FRAME_OVERHEAD
    }

    /// The number of the next frame to come.
    pub fn end(&self) -> u64 {
        self.first + self.frames.len() as u64
    }

    pub fn newest(&self) -> Duration {
        self.latest[1].unwrap_or_default()
    }

    pub fn oldest(&self) -> Duration {
        self.frames.front().map_or(self.newest(), |frame| frame.time)
    }

    pub fn interval(&self) -> Duration {
        self.latest[0].map_or(USUAL_FRAME, |second| self.newest() - second)
    }

    pub fn last_key_time(&self) -> Option<Duration> {
        self.keys.back().map(|&(_, time)| time)
    }

    pub fn has_overflowed(&self) -> bool {
        self.has_overflowed
    }

    pub fn get(&self, number: u64) -> Option<&Frame<F>> {
        self.frames.get(number.checked_sub(self.first)? as usize)
    }

    pub fn from(&self, number: u64) -> impl Iterator<Item = (u64, &Frame<F>)> {
        let number = number.clamp(self.first, self.end());
        (number..).zip(self.frames.range((number - self.first) as usize..))
    }

    pub fn has_break_in(&self, numbers: Range<u64>) -> bool {
        numbers.filter_map(|number| self.get(number)).any(|frame| frame.follows_break)
    }

    /// The key frame from which that frame is decoded, or failing that, the first.
    pub fn key_of(&self, number: u64) -> Option<(u64, Duration)> {
        self.keys.iter().rfind(|key| key.0 <= number).or(self.keys.front()).copied()
    }

    /// The last key frame up to `time`, unless its stream broke off before then. Else the next.
    pub fn key_for(&self, time: Duration) -> Option<(u64, Duration)> {
        let at = self.keys.iter().rposition(|key| key.1 <= time).unwrap_or(0);
        let (key, next) = (*self.keys.get(at)?, self.keys.get(at + 1).copied());
        let has_broken_off = |&(next, _): &(u64, Duration)| {
            let mut group = self.from(key.0).take((next - key.0) as usize);
            self.has_break_in(next..next + 1) && group.all(|(_, frame)| frame.time < time)
        };
        next.filter(has_broken_off).or(Some(key))
    }

    fn pop(&mut self) {
        if let Some(frame) = self.frames.pop_front() {
            self.bytes -= frame.bytes + FRAME_OVERHEAD;
            self.first += 1;
            if frame.is_key {
                self.keys.pop_front();
            }
        }
    }

    /// Keeps the groups that are needed to show `time`, and to decode the frame of that number.
    pub fn forget_groups_before(&mut self, time: Duration, number: u64) {
        while let Some(&(next, _)) = self.keys.get(1).filter(|it| it.0 <= number && it.1 <= time) {
            (self.first..next).for_each(|_| self.pop());
        }
    }

    /// Drops the oldest frames, and then those with no key frame, but for what a clip is to get
    /// from `cursor` on.
    pub fn fit(&mut self, max_bytes: usize, cursor: Option<u64>) {
        while self.bytes > max_bytes && self.frames.len() > MIN_FRAMES {
            self.has_overflowed |= self.keys.len() == 1 && self.frames[0].is_key;
            self.pop();
        }
        let key = self.keys.front().map_or(self.end(), |key| key.0);
        (self.first..cursor.map_or(key, |cursor| cursor.min(key))).for_each(|_| self.pop());
    }
}

pub struct Notes<N> {
    notes: VecDeque<(Duration, N, usize)>,
    first: u64,
    bytes: usize,
}

impl<N> Default for Notes<N> {
    fn default() -> Self {
        Self { notes: VecDeque::new(), first: 0, bytes: 0 }
    }
}

impl<N: Clone> Notes<N> {
    pub fn push(&mut self, time: Duration, note: N, bytes: usize) {
        self.notes.push_back((time, note, bytes));
        self.bytes += bytes;
    }

    /// The notes within `times`, from the number `next` on, which is moved past them.
    pub fn take(&self, next: &mut u64, times: Range<Duration>) -> Vec<N> {
        *next = self.first.max(*next);
        let unseen = self.notes.range((*next - self.first) as usize..);
        let due = unseen.take_while(|note| note.0 < times.end).inspect(|_| *next += 1);
        due.filter(|note| note.0 >= times.start).map(|note| note.1.clone()).collect()
    }

    pub fn forget_before(&mut self, time: Duration) {
        while let Some(note) =
            self.notes.front().filter(|it| it.0 < time || self.bytes > MAX_NOTE_BYTES)
        {
            (self.first, self.bytes) = (self.first + 1, self.bytes - note.2);
            self.notes.pop_front();
        }
    }
}
