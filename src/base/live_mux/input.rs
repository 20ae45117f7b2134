//! A camera's stream as it arrives: its caps, and the times of its frames.

use cudavision_core::image::{PerPlane, PlaneLayout};
use gst::ClockTime;

use super::Timed;
use crate::caps::VideoInput;
use crate::cuda::Input;
use crate::cuda::planes::{FrameSpec, visible_part};
use crate::error::Error;

/// A frame whose planes were checked.
#[derive(Clone)]
pub struct Arrived {
    pub pad: gst::Pad,
    pub source: u32,
    pub buffer: gst::Buffer,
    pub caps: gst::Caps,
    pub segment: gst::FormattedSegment<ClockTime>,
    pub video: VideoInput,
    pub layouts: PerPlane<PlaneLayout>,
    /// Its running time, moved on so that it never goes back.
    pub time: ClockTime,
    /// How long it is shown. Zero if that is not known.
    length: ClockTime,
}

impl Arrived {
    pub fn input(&self) -> Input<'_> {
        Input { buffer: &self.buffer, layouts: &self.layouts }
    }
}

impl Timed for Arrived {
    fn span(&self) -> Option<[ClockTime; 2]> {
        (!self.length.is_zero()).then(|| [self.time, self.time.saturating_add(self.length)])
    }

    fn start(&self) -> Option<ClockTime> {
        Some(self.time)
    }
}

#[derive(Default)]
pub struct InputStream {
    format: Option<(gst::Caps, VideoInput, FrameSpec)>,
    pub segment: gst::FormattedSegment<ClockTime>,
    /// Where the last frame began and ended.
    last: Option<(ClockTime, ClockTime)>,
    offset: ClockTime,
}

impl InputStream {
    pub fn set_caps(&mut self, caps: gst::Caps) {
        let video = caps.structure(0).and_then(VideoInput::from_structure);
        self.format =
            video.zip(FrameSpec::from_caps(&caps)).map(|(video, spec)| (caps, video, spec));
    }

    /// Forgets the times of the stream so far.
    pub fn rewind(&mut self) {
        (self.last, self.offset) = (None, ClockTime::ZERO);
    }

    /// The frame's time and length. With no duration, it is taken to last as long as the one before.
    fn times_of(&mut self, buffer: &gst::BufferRef) -> (ClockTime, ClockTime) {
        let (start, end) = self.last.unwrap_or_default();
        let given = self.segment.to_running_time(buffer.pts());
        let mut time = given.map_or(end, |given| given.saturating_add(self.offset));
        if time < start {
            self.offset = self.offset.saturating_add(end - time);
            time = end;
        }
        let length = buffer.duration().or(self.last.map(|_| time - start)).unwrap_or_default();
        self.last = Some((time, time.saturating_add(buffer.duration().unwrap_or_default())));
        (time, length)
    }

    pub fn receive(
        &mut self,
        pad: &gst::Pad,
        source: u32,
        buffer: gst::Buffer,
    ) -> Result<Arrived, Error> {
        let (time, length) = self.times_of(&buffer);
        let unreadable = || Error::Buffer("it came with no caps that can be read".into());
        let (caps, video, spec) = self.format.as_ref().ok_or_else(unreadable)?;
        Ok(Arrived {
            pad: pad.clone(),
            source,
            caps: caps.clone(),
            segment: self.segment.clone(),
            video: VideoInput { visible: visible_part(&buffer, video.picture), ..*video },
            layouts: spec.layouts(&buffer)?,
            buffer,
            time,
            length,
        })
    }
}
