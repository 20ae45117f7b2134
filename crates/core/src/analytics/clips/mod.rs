//! Which compressed frames of one camera go into which clip, and which notes go beside them.
//!
//! Video and events arrive on one timeline, and either may be ahead. As long as the held frames fit
//! their bytes, the clips do not depend on which.

mod decode_times;
mod held;
mod movers;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

pub use self::decode_times::{DecodeTimes, Reordering};
pub use self::held::Frame;
use self::held::{Held, Notes};
pub use self::movers::Movers;

/// A clip begins once so many frames, or so much time, have shown how the stream is reordered.
const OPENING_FRAMES: u64 = 8;
const OPENING: Duration = Duration::from_millis(500);
/// A clip may be this much too long, so that jitter in a camera's times does not cost it a group.
const SLACK: Duration = Duration::from_millis(20);
/// Each clip that waits for its notes keeps files open.
const MAX_UNCLOSED: usize = 16;
/// Events wait for their video, which may never come.
const MAX_CUES: usize = 1 << 16;

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub is_continuous: bool,
    pub before: Duration,
    pub after: Duration,
    pub max_duration: Duration,
    /// Of the frames that are held.
    pub max_bytes: usize,
}

/// What to do with the clip of that number. Only one clip at a time gets frames.
#[derive(Debug, PartialEq)]
pub enum Step<F, N> {
    /// A clip's first is a key frame.
    Frame(u64, F),
    Note(u64, N),
    /// It gets no more frames.
    End(u64),
    /// Nor any more notes.
    Close(u64),
}

/// A stretch of time that is to be recorded.
#[derive(Clone, Copy)]
struct Window {
    start: Duration,
    end: Duration,
    /// Its next clip goes on where the last one stopped.
    is_begun: bool,
}

struct Clip {
    number: u64,
    start: Duration,
    /// The time of its latest frame, and once it has ended, the end of that frame.
    reach: Duration,
    last_key: Duration,
    next_note: u64,
}

pub struct Clips<F, N> {
    settings: Settings,
    held: Held<F>,
    notes: Notes<N>,
    /// The number of the next frame for the open clip, or with none, the first that no clip has had.
    cursor: u64,
    /// The times of events, and with false, of movements that only extend a window.
    cues: BTreeMap<Duration, bool>,
    window: Option<Window>,
    open: Option<Clip>,
    unclosed: VecDeque<Clip>,
    begun: u64,
    events_until: Duration,
    awaits_events: bool,
    is_quiet: bool,
    steps: Vec<Step<F, N>>,
}

impl<F: Clone, N: Clone> Clips<F, N> {
    pub fn new(settings: Settings) -> Self {
        let all = Window { start: Duration::ZERO, end: Duration::MAX, is_begun: true };
        Self {
            settings,
            held: Held::default(),
            notes: Notes::default(),
            cursor: 0,
            cues: BTreeMap::new(),
            window: settings.is_continuous.then_some(all),
            open: None,
            unclosed: VecDeque::new(),
            begun: 0,
            events_until: Duration::ZERO,
            awaits_events: false,
            is_quiet: false,
            steps: Vec::new(),
        }
    }

    /// Frames come in decoding order.
    pub fn push(&mut self, frame: Frame<F>) {
        if frame.is_key && self.held.last_key_time().is_some_and(|last| frame.time <= last) {
            self.forget_video();
            self.forget_events();
        }
        self.is_quiet = false;
        self.held.push(frame);
    }

    /// Whether a frame of so many bytes is better pushed once more events are known.
    pub fn is_ahead(&self, bytes: usize) -> bool {
        let is_full =
            !self.settings.is_continuous && self.held.bytes() + bytes > self.settings.max_bytes;
        (is_full || self.unclosed.len() >= MAX_UNCLOSED) && self.horizon() < self.held.newest()
    }

    /// The time of the latest frame.
    pub fn newest(&self) -> Duration {
        self.held.newest()
    }

    /// The time between the latest two frames.
    pub fn interval(&self) -> Duration {
        self.held.interval()
    }

    /// Whether the frames since one key frame have ever been too many to hold.
    pub fn has_overflowed(&self) -> bool {
        self.held.has_overflowed() && !self.settings.is_continuous
    }

    /// An event asks for a clip around `time`.
    pub fn trigger(&mut self, time: Duration) {
        self.cue(time, true);
    }

    /// A movement keeps a clip going, but starts none.
    pub fn extend(&mut self, time: Duration) {
        self.cue(time, false);
    }

    fn cue(&mut self, time: Duration, starts: bool) {
        if !self.settings.is_continuous {
            *self.cues.entry(time).or_default() |= starts;
        }
        if self.cues.len() > MAX_CUES {
            self.cues.pop_first();
        }
    }

    /// Goes to each clip that shows `time`.
    pub fn note(&mut self, time: Duration, note: N, bytes: usize) {
        self.notes.push(time, note, bytes);
    }

    /// Whether clips are to wait for [`Self::know_events_until`].
    pub fn await_events(&mut self, awaits: bool) {
        self.awaits_events = awaits;
    }

    pub fn know_events_until(&mut self, time: Duration) {
        self.events_until = self.events_until.max(time);
    }

    /// No frame is expected for now, so a clip ends once it has had all that there are.
    pub fn fall_quiet(&mut self) {
        self.is_quiet = true;
    }

    /// Closes all clips and forgets all frames, since the video will not go on from here.
    pub fn forget_video(&mut self) {
        let awaits_events = std::mem::replace(&mut self.awaits_events, false);
        self.fall_quiet();
        self.steps = self.decide();
        (self.held, self.cursor, self.awaits_events) = (Held::default(), 0, awaits_events);
        self.window.take_if(|it| it.is_begun && !self.settings.is_continuous);
    }

    /// Forgets the events and notes that no clip has had, since time will not go on from them.
    pub fn forget_events(&mut self) {
        (self.cues, self.events_until) = Default::default();
        self.notes.forget_before(Duration::MAX);
        self.window.take_if(|it| !it.is_begun);
    }

    /// Gives the steps that follow from what has been said since the last call.
    pub fn decide(&mut self) -> Vec<Step<F, N>> {
        loop {
            self.take_cues();
            let goes_on =
                if self.open.is_some() { self.continue_clip() } else { self.begin_clip() };
            if !goes_on {
                break;
            }
        }
        self.hand_out_notes();
        self.forget();
        std::mem::take(&mut self.steps)
    }

    fn horizon(&self) -> Duration {
        if self.awaits_events { self.events_until } else { Duration::MAX }
    }

    fn take_cues(&mut self) {
        while let Some(cue) = self.cues.first_entry() {
            let (time, starts) = (*cue.key(), *cue.get());
            let (start, end) =
                (time.saturating_sub(self.settings.before), time + self.settings.after);
            match &mut self.window {
                Some(window) if time > window.end => return,
                Some(window) => window.end = window.end.max(end),
                None => self.window = starts.then_some(Window { start, end, is_begun: false }),
            }
            cue.remove();
        }
    }

    /// Drops the window, unless an event may still extend it.
    fn retire(&mut self, window: Window) -> bool {
        let is_settled = self.horizon() >= window.end;
        self.window.take_if(|_| is_settled).is_some()
    }

    /// Gives false if there is nothing to do for now, as does [`Self::continue_clip`].
    fn begin_clip(&mut self) -> bool {
        let Some(window) = self.window else { return false };
        let held = &self.held;
        let Some((fresh, first)) = held.from(self.cursor).find(|(_, it)| it.time >= window.start)
        else {
            return false;
        };
        let key = if window.is_begun { held.key_of(fresh) } else { held.key_for(window.start) };
        let Some((key, start)) = key else { return false };
        let is_cut_off = || window.is_begun || held.has_break_in(key + 1..fresh + 1);
        if start > window.end || (first.time > window.end && is_cut_off()) {
            return self.retire(window);
        }
        if held.end() - key < OPENING_FRAMES && held.newest() < start + OPENING && !self.is_quiet {
            return false;
        }
        let number = self.begun;
        self.open = Some(Clip { number, start, reach: start, last_key: start, next_note: 0 });
        self.window = Some(Window { is_begun: true, ..window });
        self.steps.extend(held.get(key).map(|it| Step::Frame(number, it.payload.clone())));
        (self.begun, self.cursor) = (number + 1, key + 1);
        true
    }

    fn continue_clip(&mut self) -> bool {
        let Some((clip, window)) = self.open.as_mut().zip(self.window) else { return false };
        let Some(frame) = self.held.get(self.cursor) else {
            let is_lost = self.cursor < self.held.end();
            return (self.is_quiet || is_lost) && self.end_clip(None);
        };
        if frame.follows_break {
            return self.end_clip(None);
        }
        // Frames that are shown before one that the clip has still belong to it.
        if clip.reach >= window.end && frame.time > clip.reach {
            return self.retire(window) && self.end_clip(None);
        }
        if frame.is_key {
            // The next group is taken to be as long as the last.
            let group = frame.time.saturating_sub(clip.last_key);
            if (frame.time + group).saturating_sub(clip.start) > self.settings.max_duration + SLACK
            {
                return self.split_clip(frame.time);
            }
            clip.last_key = frame.time;
        }
        // Frames that follow a clip's first and are shown before it refer to the group before. A
        // later one that seems to be such has only a wrong time, as B-frames over RTP may.
        if frame.time >= clip.start || clip.reach > clip.start {
            clip.reach = clip.reach.max(frame.time);
            self.steps.push(Step::Frame(clip.number, frame.payload.clone()));
        }
        self.cursor += 1;
        true
    }

    /// Ends the clip at the key frame under the cursor. In an open group, the frames that are shown
    /// just before that one need both it and the group before, so the clip gets them and it too.
    fn split_clip(&mut self, time: Duration) -> bool {
        let leading = self.held.from(self.cursor + 1).take_while(|(_, it)| it.time < time);
        let count = leading.count();
        if self.cursor + 1 + count as u64 == self.held.end() && !self.is_quiet {
            return false;
        }
        if let Some(clip) = self.open.as_ref().filter(|_| count > 0) {
            let frames = self.held.from(self.cursor).take(1 + count);
            self.steps.extend(frames.map(|(_, it)| Step::Frame(clip.number, it.payload.clone())));
        }
        self.end_clip(Some(time))
    }

    fn end_clip(&mut self, end: Option<Duration>) -> bool {
        let Some(clip) = self.open.take() else { return false };
        self.steps.push(Step::End(clip.number));
        let reach = end.unwrap_or(clip.reach + self.held.interval());
        self.unclosed.push_back(Clip { reach, ..clip });
        true
    }

    fn hand_out_notes(&mut self) {
        for clip in self.unclosed.iter_mut().chain(&mut self.open) {
            let notes = self.notes.take(&mut clip.next_note, clip.start..clip.reach);
            self.steps.extend(notes.into_iter().map(|note| Step::Note(clip.number, note)));
        }
        while let Some(clip) = self.unclosed.front().filter(|it| it.reach <= self.horizon()) {
            self.steps.push(Step::Close(clip.number));
            self.unclosed.pop_front();
        }
    }

    fn forget(&mut self) {
        let now = self.horizon().min(self.held.newest());
        let next_cue = self.cues.keys().next().map_or(now, |&cue| cue.min(now));
        let wanted = match self.window {
            _ if self.settings.is_continuous => Duration::MAX,
            Some(Window { start, is_begun: false, .. }) => start,
            _ => next_cue.saturating_sub(self.settings.before),
        };
        let unwritten = self.window.filter(|it| it.is_begun).map_or(u64::MAX, |_| self.cursor);
        self.held.forget_groups_before(wanted, unwritten);
        self.held.fit(self.settings.max_bytes, self.open.as_ref().map(|_| self.cursor));
        let reach = self.open.as_ref().map_or(Duration::MAX, |clip| clip.reach);
        self.notes.forget_before(self.held.oldest().min(reach));
    }
}
