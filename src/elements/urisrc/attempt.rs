//! One try at a camera or a file, through the stages: connect, parse, retime, thin and decode.

use std::sync::Arc;

use cudavision_core::ops::jpeg::KeptOpen;
use gst::prelude::*;

use super::address::Kind;
use super::connect::{Connection, factory_of};
use super::decode::bin::AttemptBin;
use super::decode::decoders::Decoders;
use super::decode::{Decode, upright};
use super::feed::Feed;
use super::stage::{link, make, pad};
use super::{parse, retime, thin};

/// The choices that can differ from one attempt to the next.
#[derive(Clone, Copy)]
pub struct Way {
    pub decoders: Decoders,
    /// Whether to tunnel RTSP through HTTP, if `protocols` allows both that and a direct transport.
    pub is_second: bool,
}

pub struct Attempt {
    parent: gst::Bin,
    bin: AttemptBin,
    connection: Connection,
    pub decode: Decode,
    /// The pad that receives the decoded frames.
    pub intake: gst::Pad,
}

/// Fails with the name of a missing element, so that it is reported before the first attempt.
pub fn check_installed(kind: &Kind) -> Result<(), String> {
    [factory_of(kind), "parsebin", "decodebin", "videoconvert"]
        .into_iter()
        .try_for_each(|name| make(name).map(drop))
}

impl Attempt {
    /// Builds the attempt's elements. Errors that they post later are reported to `feed`.
    pub fn new(
        parent: &gst::Bin,
        feed: &Arc<Feed>,
        way: Way,
        nvjpeg: KeptOpen,
        intake: gst::Pad,
    ) -> Result<Self, String> {
        let bin = AttemptBin::new(feed.config.context.as_ref());
        let (retime, (queue, thin)) = (retime::new(feed), thin::new(feed)?);
        bin.add_many([&retime, &queue, &thin]).map_err(|error| error.to_string())?;
        let orientation = upright::take_orientation(&pad(&retime, "sink"));

        let bytes = parse::build(bin.upcast_ref(), feed, pad(&retime, "sink"))?;
        let connection = Connection::new(parent.upcast_ref(), feed, way.is_second, bytes)?;
        let decode =
            Decode::new(bin.upcast_ref(), feed, way.decoders, nvjpeg, orientation, &intake)?;
        link(&pad(&retime, "src"), &pad(&queue, "sink"));
        link(&pad(&queue, "src"), &pad(&thin, "sink"));
        link(&pad(&thin, "src"), &decode.input);

        intake.set_active(true).map_err(|error| error.to_string())?;
        parent.add(&bin).map_err(|error| error.to_string())?;
        Ok(Self { parent: parent.clone(), bin, connection, decode, intake })
    }

    /// The source goes to READY first, since a demuxer in pull mode activates it by itself.
    pub fn play(&self) -> bool {
        self.connection.set_state(gst::State::Ready)
            && self.bin.set_state(gst::State::Playing).is_ok()
            && self.connection.set_state(gst::State::Playing)
    }

    /// A `typefind` that a demuxer pulls through pauses its task for good, but keeps the thread.
    pub fn release_idle_threads(&self) {
        let finders = self.bin.iterate_all_by_element_factory_name("typefind");
        for finder in finders.into_iter().flatten() {
            let input = pad(&finder, "sink");
            if pad(&finder, "src").mode() == gst::PadMode::Pull
                && input.task_state() == gst::TaskState::Paused
            {
                let _ = input.stop_task();
            }
        }
    }

    pub fn rewind(&self) -> bool {
        use gst::{SeekFlags, SeekType};
        let (start, stop) = (Some(gst::ClockTime::ZERO), gst::ClockTime::NONE);
        self.intake.push_event(gst::event::Seek::new(
            1.0,
            SeekFlags::FLUSH,
            SeekType::Set,
            start,
            SeekType::None,
            stop,
        ))
    }
}

impl Drop for Attempt {
    /// Removes the bin before stopping it, or the parent's state changes would wait for this one.
    fn drop(&mut self) {
        self.connection.silence();
        let _ = self.parent.remove(&self.bin);
        let _ = self.bin.set_state(gst::State::Null);
        let _ = self.intake.set_active(false);
    }
}
