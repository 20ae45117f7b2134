//! The fourth stage: hands each compressed frame to the pad `encoded`, and to the decoder if there
//! is one.

use std::sync::Arc;
use std::time::Instant;

use gst::prelude::*;
use gst::{BufferFlags, ClockTime};

use super::encoded::{self, Encoded, Frame};
use super::feed::{Feed, Outcome};
use super::retime::is_intra_only;
use super::stage::{Step, pad, push, stage};
use super::timeline::USUAL_STEP;
use crate::error::Error;

struct Split {
    feed: Arc<Feed>,
    caps: Option<gst::Caps>,
    /// The segment, if it is in time, with its start.
    segment: Option<(gst::Event, ClockTime)>,
    /// Since the start or the last flush.
    frames: u64,
    has_key_frame: bool,
}

impl Split {
    /// Fails with the reason why `encoded` cannot give such a frame.
    fn describe(&self, mut buffer: gst::Buffer) -> Result<Frame, String> {
        let caps = self.caps.clone().unwrap_or_else(gst::Caps::new_empty);
        let Some((segment, start)) = self.segment.clone().filter(|_| encoded::takes(&caps)) else {
            let codec = caps.structure(0).map_or("of no known kind", |it| it.name().as_str());
            return Err(format!(
                "its video is {codec}, and the pad `encoded` gives only H.264, H.265 and JPEG"
            ));
        };
        let is_picture = is_intra_only(self.caps.clone());
        let frame = buffer.make_mut();
        if is_picture {
            frame.unset_flags(BufferFlags::DELTA_UNIT);
        }
        // A plain file with no timestamps gets the rate that its decoded frames get.
        if frame.dts_or_pts().is_none() {
            let time = start + frame.duration().unwrap_or(USUAL_STEP) * (self.frames - 1);
            if is_picture { frame.set_pts(time) } else { frame.set_dts(time) }
        }
        Ok(Frame { buffer, caps, segment, number: self.frames })
    }

    /// With no decoder, the supervisor watches the compressed frames.
    fn give_undecoded(&mut self, encoded: &Arc<Encoded>, frame: Frame) {
        let feed = &self.feed;
        self.has_key_frame |= frame.is_key();
        let mut state = feed.state.lock();
        state.attempt.has_key_frame = self.has_key_frame;
        if !self.has_key_frame {
            return;
        }
        if state.attempt.frames == 0 {
            feed.news.notify_all();
        }
        state.attempt.frames += 1;
        state.attempt.waiting_since = None;
        drop(state);
        encoded.offer(frame);
        feed.state.lock().attempt.waiting_since = Some(Instant::now());
    }
}

impl Step for Split {
    fn buffer(&mut self, buffer: gst::Buffer, output: &gst::Pad) -> Result<(), Error> {
        self.frames += 1;
        let state = self.feed.state.lock();
        let (encoded, decodes) = (state.encoded.clone(), state.attempt.decodes);
        drop(state);
        if let Some(encoded) = encoded {
            match self.describe(buffer.clone()) {
                Ok(frame) if decodes => encoded.offer(frame),
                Ok(frame) => self.give_undecoded(&encoded, frame),
                Err(reason) if decodes => encoded.go_without(&reason),
                Err(reason) => {
                    self.feed.report(Outcome::failed(reason));
                    return Err(Error::Flow(gst::FlowError::Flushing));
                }
            }
        }
        if decodes { push(output, buffer) } else { Ok(()) }
    }

    fn event(&mut self, event: gst::Event, output: &gst::Pad) -> Result<(), Error> {
        let (feed, state) = (&self.feed, self.feed.state.lock());
        let (encoded, decodes) = (state.encoded.clone(), state.attempt.decodes);
        let is_plain = feed.config.is_plain_file() && !state.wants_eos;
        // The supervisor deals with any other end.
        let is_passed_on =
            is_plain && !state.attempt.has_failed && (decodes || state.attempt.frames > 0);
        drop(state);
        match event.view() {
            gst::EventView::Caps(given) => self.caps = Some(given.caps_owned()),
            gst::EventView::Segment(given) => {
                let start = given.segment().downcast_ref::<ClockTime>().and_then(|it| it.start());
                self.segment = start.map(|start| (event.clone(), start));
            }
            gst::EventView::FlushStop(_) if feed.config.is_plain_file() => {
                self.frames = 0;
                encoded.inspect(|it| it.stop_flush(event.clone()));
                feed.change(|state| state.is_at_end &= decodes);
            }
            gst::EventView::Eos(_) if is_passed_on => {
                encoded.inspect(|it| it.end(event.clone()));
                feed.change(|state| state.is_at_end |= !decodes);
            }
            gst::EventView::Eos(_) if !decodes => feed.report(Outcome::Ended),
            _ => {}
        }
        // With no decoder yet, the pad keeps the sticky ones for it.
        output.push_event(event);
        Ok(())
    }
}

pub fn new(feed: &Arc<Feed>) -> gst::Element {
    let (caps, segment, frames, has_key_frame) = Default::default();
    let element =
        stage("split", Split { feed: feed.clone(), caps, segment, frames, has_key_frame });
    let feed = feed.clone();
    // A step does not see the start of a flush, which may come while it waits.
    pad(&element, "sink").add_probe(gst::PadProbeType::EVENT_FLUSH, move |_, probe| {
        if let Some(event) = probe.event().filter(|it| it.type_() == gst::EventType::FlushStart)
            && let Some(encoded) = feed.encoded().filter(|_| feed.config.is_plain_file())
        {
            encoded.start_flush(event.clone());
        }
        gst::PadProbeReturn::Ok
    });
    element
}
