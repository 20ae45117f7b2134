//! Reads the pad `video`: from buffers to the frames that clips are made of.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use cudavision_core::analytics::USUAL_FRAME;
use cudavision_core::analytics::clips::Frame;
use gst::ClockTime;

use super::file::Sample;
use super::parser::{Format, Parser};
use super::preamble::Preamble;
use super::{ORIGIN, Segment, paths, time_in};
use crate::base::gaps::clock_time;
use crate::meta::identity;

/// A frame whose own timestamps are this far apart is decoded before it is shown.
const DELAY: ClockTime = ClockTime::from_mseconds(5);

#[derive(Default)]
pub struct Video {
    pub parser: Parser,
    pub segment: Segment,
    /// The property, which wins over the name on the frames.
    camera: Option<String>,
    /// Those of the last key frame.
    stream: Option<(Arc<Format>, Arc<str>)>,
    /// For a frame that has no time of its own.
    next_time: Option<Duration>,
    /// A time and its UTC, for frames that have none of their own.
    anchor: Option<(Duration, Duration)>,
    /// A frame could not be stored, and others may refer to it.
    awaits_key: bool,
    preamble: Preamble,
    /// Frames are missing before the next picture.
    is_discont: bool,
}

pub struct Read {
    pub frame: Frame<Sample>,
    /// Whether its own timestamps show that the stream is reordered.
    pub is_delayed: bool,
}

impl Video {
    pub fn new(camera: Option<String>) -> Self {
        Self { camera, ..Self::default() }
    }

    /// The next file has nothing to do with the last.
    pub fn break_off(&mut self) {
        (self.stream, self.next_time, self.anchor, self.preamble) = Default::default();
    }

    /// Gives `None` while it waits for a picture or a key frame. Fails with the reason why a frame is left out.
    pub fn read(&mut self, buffer: gst::Buffer) -> Result<Option<Read>, String> {
        let step = buffer.duration().map_or(USUAL_FRAME, Duration::from);
        let given = buffer.pts().or(buffer.dts()).and_then(|time| time_in(&self.segment, time));
        let time = given.or(self.next_time).unwrap_or(ORIGIN);
        self.next_time = Some(time + step);
        let is_delayed = buffer
            .pts()
            .zip(buffer.dts())
            .is_some_and(|(pts, dts)| pts.saturating_sub(dts) > DELAY);
        let (utc, named) = (identity::time_of(&buffer), identity::camera_of(&buffer));
        if buffer.flags().contains(gst::BufferFlags::DISCONT) {
            (self.is_discont, self.preamble) = (true, Preamble::default());
        }

        let (buffer, format) = self.parser.parse(buffer).inspect_err(|_| self.awaits_key = true)?;
        let Some(buffer) = self.preamble.complete(buffer, &format) else {
            // A parser ahead of us removes a timestamp that repeats, as the picture's does.
            self.next_time = Some(time);
            return Ok(None);
        };
        let is_discont = std::mem::take(&mut self.is_discont);
        let is_key = !buffer.flags().contains(gst::BufferFlags::DELTA_UNIT);
        self.awaits_key &= !is_key;
        let mut follows_break = false;
        // Parameter sets that change between key frames stay in the frames that bring them.
        if is_key {
            let camera = paths::name_of(self.camera.as_deref().or(named.as_deref()));
            let suits =
                |(known, name): &(Arc<Format>, Arc<str>)| known.suits(&format) && **name == *camera;
            follows_break = is_discont || !self.stream.as_ref().is_some_and(suits);
            self.stream = Some((format, camera.into()));
        }
        let Some((format, camera)) = self.stream.clone().filter(|_| !self.awaits_key) else {
            return Ok(None);
        };
        let utc = utc.unwrap_or_else(|| self.utc_of(time));
        let (bytes, payload) = (buffer.size(), Sample { buffer, format, camera, time, utc });
        Ok(Some(Read { frame: Frame { payload, time, bytes, is_key, follows_break }, is_delayed }))
    }

    /// The first frame counts as taken when it came.
    fn utc_of(&mut self, time: Duration) -> ClockTime {
        let today = || (time, SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        let (then, utc) = *self.anchor.get_or_insert_with(today);
        clock_time((utc + time).saturating_sub(then))
    }
}
