//! One try at a camera or a file, through the stages: connect, parse, retime, split, thin and
//! decode.

use std::sync::Arc;

use cudavision_core::ops::jpeg::KeptOpen;
use cudavision_core::ops::orient::Orientation;
use gst::prelude::*;
use parking_lot::Mutex;

use super::address::Kind;
use super::connect::{Connection, factory_of};
use super::decode::bin::AttemptBin;
use super::decode::decoders::Decoders;
use super::decode::{Decode, upright};
use super::feed::Feed;
use super::stage::{link, make, pad};
use super::{parse, retime, split, thin};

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
    decoders: Decoders,
    orientation: Arc<Mutex<Orientation>>,
    /// The pad that gives the compressed frames.
    compressed: gst::Pad,
    pub decode: Option<Decode>,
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
    /// Builds the elements up to the split. Errors that they post later are reported to `feed`.
    pub fn new(
        parent: &gst::Bin,
        feed: &Arc<Feed>,
        way: Way,
        intake: gst::Pad,
    ) -> Result<Self, String> {
        let bin = AttemptBin::new(feed.config.context.as_ref());
        let (retime, split) = (retime::new(feed), split::new(feed));
        bin.add_many([&retime, &split]).map_err(|error| error.to_string())?;
        let orientation = upright::take_orientation(&pad(&retime, "sink"));

        let bytes = parse::build(bin.upcast_ref(), feed, pad(&retime, "sink"))?;
        let connection = Connection::new(parent.upcast_ref(), feed, way.is_second, bytes)?;
        link(&pad(&retime, "src"), &pad(&split, "sink"));
        let compressed = pad(&split, "src");
        feed.state.lock().attempt.compressed = Some(compressed.clone());

        intake.set_active(true).map_err(|error| error.to_string())?;
        parent.add(&bin).map_err(|error| error.to_string())?;
        let (parent, decoders) = (parent.clone(), way.decoders);
        Ok(Self {
            parent,
            bin,
            connection,
            decoders,
            orientation,
            compressed,
            decode: None,
            intake,
        })
    }

    /// Adds the last two stages once their frames are wanted, which may be while it plays.
    pub fn decode_if_wanted(&mut self, feed: &Arc<Feed>, nvjpeg: &KeptOpen) -> Result<(), String> {
        if !feed.lacks_decoder(&feed.state.lock()) {
            return Ok(());
        }
        let (bin, earlier) = (self.bin.upcast_ref::<gst::Bin>(), self.bin.children());
        let (nvjpeg, orientation) = (nvjpeg.clone(), self.orientation.clone());
        let decode = Decode::new(bin, feed, self.decoders, nvjpeg, orientation, &self.intake)?;
        let (queue, thin) = thin::new(feed, decode.admission.clone())?;
        bin.add_many([&queue, &thin]).map_err(|error| error.to_string())?;
        link(&pad(&queue, "src"), &pad(&thin, "sink"));
        link(&pad(&thin, "src"), &decode.input);
        self.decode = Some(decode);
        for element in bin.children().iter().filter(|it| !earlier.contains(it)) {
            element.sync_state_with_parent().map_err(|error| error.to_string())?;
        }
        link(&self.compressed, &pad(&queue, "sink"));
        feed.change(|state| state.attempt.decodes = true);
        Ok(())
    }

    /// The source goes to READY first, since a demuxer in pull mode activates it by itself.
    pub fn play(&self) -> bool {
        // Such a demuxer pushes as soon as it is paused, and stops for good at a pad that is not
        // active yet. A bin starts its children in order only where they are linked already.
        let pauses =
            |it: &gst::Element| it.is::<gst::Bin>() || it.set_state(gst::State::Paused).is_ok();
        self.connection.set_state(gst::State::Ready)
            && self.bin.set_state(gst::State::Ready).is_ok()
            && self.bin.children().iter().all(pauses)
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
        self.intake.peer().as_ref().unwrap_or(&self.compressed).send_event(gst::event::Seek::new(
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
        self.connection.unlink();
        let _ = self.intake.set_active(false);
    }
}
