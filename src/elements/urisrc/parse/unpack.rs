//! Cuts frames out of the bytes that GStreamer's demuxers cannot read, and passes the rest on.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use gst::prelude::*;

use super::dahua::Dahua;
use super::jpeg::Jpegs;
use super::opening::Container;
use super::picture::Picture;
use crate::elements::urisrc::stage::{Step, push, stage};
use crate::error::{Error, unmappable};

pub type Emit<'a> = dyn FnMut(gst::Caps, gst::Buffer) -> Result<(), Error> + 'a;

pub trait Reader: Send {
    /// Emits the complete frames in `bytes`, and returns how many bytes it has consumed. The rest
    /// are passed again in the next call, with what follows them.
    fn read(&mut self, bytes: &[u8], is_last: bool, emit: &mut Emit<'_>) -> Result<usize, Error>;
}

enum Mode {
    /// The container is not known yet. Upstream's segment is held, and forwarded only if we pass
    /// through.
    Unknown(Option<gst::Event>),
    Passing,
    Reading(Box<dyn Reader>),
}

struct Unpack {
    mode: Mode,
    is_passing: Arc<AtomicBool>,
    bytes: Vec<u8>,
    /// How many of `bytes` the reader has consumed.
    done: usize,
}

pub fn new() -> gst::Element {
    stage(
        "unpack",
        Unpack {
            mode: Mode::Unknown(None),
            bytes: Vec::new(),
            done: 0,
            is_passing: Arc::default(),
        },
    )
}

impl Unpack {
    fn advance(&mut self, is_last: bool, output: &gst::Pad) -> Result<(), Error> {
        if let Mode::Unknown(segment) = &mut self.mode {
            self.mode = match Container::of(&self.bytes, is_last) {
                None => return Ok(()),
                Some(Container::Jpeg) => Mode::Reading(Box::new(Jpegs::default())),
                Some(Container::Dahua) => Mode::Reading(Box::new(Dahua::default())),
                Some(Container::Picture) => Mode::Reading(Box::new(Picture)),
                Some(Container::Stock | Container::ProgramStream) => {
                    segment.take().map(|segment| output.push_event(segment));
                    self.is_passing.store(true, Ordering::Relaxed);
                    Mode::Passing
                }
            };
        }
        let Mode::Reading(reader) = &mut self.mode else {
            let mut opening = gst::Buffer::from_mut_slice(std::mem::take(&mut self.bytes));
            opening.make_mut().set_offset(0);
            return if opening.size() > 0 { push(output, opening) } else { Ok(()) };
        };
        let mut emit = |caps: gst::Caps, frame| {
            let known = output.current_caps();
            if known.as_ref() != Some(&caps) {
                output.push_event(gst::event::Caps::new(&caps));
            }
            if known.is_none() {
                let segment = gst::FormattedSegment::<gst::ClockTime>::new();
                output.push_event(gst::event::Segment::new(&segment));
            }
            push(output, frame)
        };
        self.done += reader.read(&self.bytes[self.done..], is_last, &mut emit)?;
        // Compact only once half is consumed, or a large backlog would be moved again for every
        // block.
        if 2 * self.done >= self.bytes.len() {
            self.bytes.drain(..std::mem::take(&mut self.done));
        }
        if is_last && !output.has_current_caps() {
            return Err(Error::Decode("it has no whole frame".into()));
        }
        Ok(())
    }
}

impl Step for Unpack {
    /// Seeks are refused unless we pass through, or a parser would seek in the file's raw bytes.
    fn can_seek(&self) -> Arc<AtomicBool> {
        self.is_passing.clone()
    }

    fn buffer(&mut self, buffer: gst::Buffer, output: &gst::Pad) -> Result<(), Error> {
        if matches!(self.mode, Mode::Passing) {
            return push(output, buffer);
        }
        self.bytes.extend_from_slice(&buffer.map_readable().map_err(|_| unmappable())?);
        self.advance(false, output)
    }

    fn event(&mut self, event: gst::Event, output: &gst::Pad) -> Result<(), Error> {
        match (event.type_(), &mut self.mode) {
            (_, Mode::Passing) => {}
            (gst::EventType::Segment, Mode::Unknown(segment)) => {
                *segment = Some(event);
                return Ok(());
            }
            (gst::EventType::Segment, _) => return Ok(()),
            (gst::EventType::Eos, _) => self.advance(true, output)?,
            _ => {}
        }
        output.push_event(event);
        Ok(())
    }
}

/// Feeds `bytes` to `reader` in blocks of the sizes that `block` gives, and returns the frames.
#[cfg(test)]
pub fn frames_of(
    mut reader: impl Reader,
    bytes: &[u8],
    mut block: impl FnMut() -> usize,
) -> Result<Vec<gst::Buffer>, Error> {
    gst::init().unwrap();
    let (mut frames, mut done, mut end) = (Vec::new(), 0, 0);
    while end < bytes.len() {
        end = bytes.len().min(end + block());
        done += reader.read(&bytes[done..end], end == bytes.len(), &mut |_, frame| {
            frames.push(frame);
            Ok(())
        })?;
    }
    Ok(frames)
}
