//! Decoding times for a file, made from the times at which frames are shown. RTP and Matroska carry
//! none, and what GStreamer's parsers guess for them is wrong where there are B-frames.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::time::Duration;

/// A codec may hold back 16 frames.
const MAX_DEPTH: usize = 16;
/// Two samples of a file must be a tick of its clock apart.
const LEAST_STEP: Duration = Duration::from_micros(100);

/// Finds the most frames that come before a frame and are shown after it.
#[derive(Default)]
pub struct Reordering {
    recent: VecDeque<Duration>,
    depth: usize,
}

impl Reordering {
    /// `is_delayed` says that the stream itself has the frame decoded before it is shown.
    pub fn note(&mut self, time: Duration, is_delayed: bool) {
        // Encoders use two with their usual settings, but perhaps not in the first seconds.
        let stated = if is_delayed { 2 } else { 0 };
        let seen = self.recent.iter().filter(|&&earlier| earlier > time).count();
        self.depth = self.depth.max(seen).max(stated);
        self.recent.truncate(MAX_DEPTH - 1);
        self.recent.push_front(time);
    }

    pub fn depth(&self) -> usize {
        self.depth
    }
}

/// A frame is decoded when the one `depth` places before it, in the order of showing, is shown.
#[derive(Default)]
pub struct DecodeTimes {
    unused: BinaryHeap<Reverse<Duration>>,
    last: Option<Duration>,
}

impl DecodeTimes {
    /// Gives the times of decoding and of showing. The first rise, and never pass the second, which
    /// are later than `time` only where `depth` was too small or the stream's times are wrong.
    pub fn next(&mut self, time: Duration, depth: usize, interval: Duration) -> [Duration; 2] {
        self.unused.push(Reverse(time));
        let earliest = self.unused.peek().map_or(time, |it| it.0);
        let missing = (depth + 1).saturating_sub(self.unused.len());
        if missing == 0 {
            self.unused.pop();
        }
        let wanted = earliest.saturating_sub(interval * missing as u32);
        let decoded = self.last.map_or(wanted, |last| wanted.max(last + LEAST_STEP));
        self.last = Some(decoded);
        [decoded, time.max(decoded)]
    }
}
