//! The fifth stage: a queue that lets a camera go on while its decoder waits, and the choice of the
//! frames that are worth decoding.

mod coding;
mod sparse;

use std::sync::Arc;
use std::time::Instant;

use gst::prelude::*;

use self::coding::Reader;
pub use self::sparse::Selection;
use self::sparse::{Backlog, Compressed};
use super::decode::admission::Admission;
use super::feed::{Feed, Outcome};
use super::retime::{HEADROOM, is_intra_only};
use super::stage::{Step, make, push, stage};
use super::timeline::Lateness;
use crate::error::Error;

/// This is ten seconds of a usual camera. Past this or the byte limit, the oldest frames are
/// dropped.
const CAMERA_FRAMES: u32 = 256;
const MAX_QUEUED_BYTES: u32 = 32 << 20;
const FILE_FRAMES: u32 = 8;
/// A decoder that stays this far behind, beyond the latency, cannot keep up.
const OVERLOAD: gst::ClockTime = gst::ClockTime::from_mseconds(500);

/// Blocks frames until the next key frame, since one whose reference was not decoded would come out
/// grey or smeared.
#[derive(Default)]
struct KeyFrameGate {
    is_open: bool,
}

impl KeyFrameGate {
    fn passes(&mut self, is_key: bool, follows_loss: bool, is_unwanted: bool) -> bool {
        self.is_open = !is_unwanted && (is_key || (self.is_open && !follows_loss));
        self.is_open
    }
}

struct Thin {
    feed: Arc<Feed>,
    admission: Arc<Admission>,
    queue: gst::Element,
    gate: KeyFrameGate,
    lateness: Lateness,
    has_started: bool,
    reader: Option<Reader>,
    backlog: Backlog<gst::Buffer>,
}

impl Thin {
    /// The frames to decode now that `frame` has come.
    fn choose(&mut self, frame: gst::Buffer, is_key: bool, output: &gst::Pad) -> Vec<gst::Buffer> {
        let config = &self.feed.config;
        // A frame's time must reach the output, and a picture that comes in pieces has none.
        let time = frame.pts().or(frame.dts().filter(|_| !config.is_plain_file()));
        let is_timed = || {
            let segment = output.sticky_event::<gst::event::Segment>(0);
            segment.is_some_and(|it| it.segment().format() == gst::Format::Time)
        };
        let Some(time) = time.filter(|_| config.settings.is_sparse() && is_timed()) else {
            return self.backlog.release().into_iter().chain([frame]).collect();
        };
        let read = |reader: &mut Reader| Some(reader.read(&frame.map_readable().ok()?, is_key));
        let (coding, bytes) = (self.reader.as_mut().and_then(read), frame.size());
        let mut state = self.feed.state.lock();
        let selection = state.selection.as_mut().expect("a sparse source has one");
        let chosen = self
            .backlog
            .offer(Compressed { frame, bytes, time: time.into(), is_key, coding }, selection);
        // That the decoder gives nothing is then no fault of the camera's.
        if chosen.is_empty() {
            state.attempt.waiting_since = state.attempt.waiting_since.map(|_| Instant::now());
        }
        chosen
    }
}

impl Step for Thin {
    fn buffer(&mut self, frame: gst::Buffer, output: &gst::Pad) -> Result<(), Error> {
        let time = frame.dts().or(frame.pts()).and_then(|time| time.checked_sub(HEADROOM));
        let clock = self.feed.clock();
        let is_key = !frame.flags().contains(gst::BufferFlags::DELTA_UNIT)
            || is_intra_only(output.current_caps());

        let mut state = self.feed.state.lock();
        let (is_camera, is_first) = (!state.attempt.is_paced, state.attempt.taken == 0);
        let number =
            if is_camera && time.is_some() { frame.offset() } else { state.attempt.taken + 1 };
        let last = std::mem::replace(&mut state.attempt.taken, number);
        // A decoder may join a stream that is under way.
        let lost = if is_first { 0 } else { number.saturating_sub(last + 1) };
        let is_overloaded = clock.zip(time).filter(|_| is_camera).is_some_and(|(clock, time)| {
            let is_late = state.attempt.has_backlog() && clock.is_later_than(time, OVERLOAD);
            self.lateness.has_lasted(is_late, clock.now)
        });
        let passes = self.gate.passes(is_key, lost > 0, is_overloaded);
        self.has_started |= passes;
        state.drops += lost + u64::from(!passes && self.has_started && is_camera);
        state.attempt.has_key_frame = passes;
        drop(state);

        if is_camera && is_first {
            self.queue.set_property_from_str("leaky", "downstream");
        }
        let chosen = if passes { self.choose(frame, is_key, output) } else { Vec::new() };
        chosen.into_iter().try_for_each(|frame| self.admission.in_turn(|| push(output, frame)))
    }

    fn event(&mut self, event: gst::Event, output: &gst::Pad) -> Result<(), Error> {
        if matches!(event.type_(), gst::EventType::Caps | gst::EventType::Segment) {
            self.backlog.release().into_iter().for_each(|frame| _ = output.push(frame));
        }
        match event.view() {
            gst::EventView::Caps(event) => self.reader = Reader::new(&event.caps_owned()),
            gst::EventView::FlushStop(_) => {
                (self.gate, self.backlog) = Default::default();
                let time_goes_on = !self.feed.config.is_plain_file();
                self.feed.state.lock().selection.iter_mut().for_each(|it| it.restart(time_goes_on));
            }
            gst::EventView::Eos(_) if !self.has_started => {
                self.feed.report(Outcome::Ended);
                return Ok(());
            }
            _ => {}
        }
        output.push_event(event);
        Ok(())
    }
}

/// Returns the queue, and the element that follows it.
pub fn new(
    feed: &Arc<Feed>,
    admission: Arc<Admission>,
) -> Result<(gst::Element, gst::Element), String> {
    let queue = make("queue")?;
    queue.set_properties(&[
        ("max-size-buffers", &if feed.config.is_file() { FILE_FRAMES } else { CAMERA_FRAMES }),
        ("max-size-bytes", &MAX_QUEUED_BYTES),
        ("max-size-time", &0u64),
        ("silent", &true),
    ]);
    let (gate, lateness, has_started, reader, backlog) = Default::default();
    let thin = Thin {
        feed: feed.clone(),
        admission,
        queue: queue.clone(),
        gate,
        lateness,
        has_started,
        reader,
        backlog,
    };
    Ok((queue, stage("thin", thin)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_passes_just_if_all_since_its_key_frame_did() {
        let mut random = fastrand::Rng::with_seed(22);
        let frames: Vec<_> = (0..5000).map(|_| [8, 20, 20].map(|n| random.u8(..n) == 0)).collect();
        let mut gate = KeyFrameGate::default();
        for (index, &[is_key, follows_loss, is_unwanted]) in frames.iter().enumerate() {
            let key = frames[..=index].iter().rposition(|frame| frame[0]);
            let is_whole = key.is_some_and(|key| {
                !frames[key][2] && frames[key + 1..=index].iter().all(|it| !it[1] && !it[2])
            });
            assert_eq!(gate.passes(is_key, follows_loss, is_unwanted), is_whole, "frame {index}");
        }
    }
}
