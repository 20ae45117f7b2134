//! Gives compressed frames their last timestamps, and pushes them after the events that they need.

use std::time::SystemTime;

use gst::prelude::*;
use gst::{ClockTime, FlowError, FormattedSegment};

use super::queue::{Frame, Item};
use crate::base::gaps;
use crate::elements::urisrc::feed::{Feed, Outcome};
use crate::elements::urisrc::playout::time_of_day;
use crate::elements::urisrc::retime::HEADROOM;
use crate::elements::urisrc::timeline::{shifted, signed};
use crate::error::Error;
use crate::meta::identity;

pub struct Sender {
    pad: gst::Pad,
    /// How far timestamps lie above running time. It is 0 until one would be negative.
    lead: ClockTime,
    segment: gst::Event,
    has_complained: bool,
}

/// `now` is the present, as the frame's timestamps count.
pub fn set_time_of_day(frame: &mut gst::BufferRef, now: ClockTime) {
    let today = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as i128;
    let time = frame.pts().or(frame.dts()).unwrap_or(now);
    let ours = shifted(today, signed(time) - signed(now)).unwrap_or_default();
    identity::set_time(frame, time_of_day(identity::time_on(frame, "timestamp/x-ntp"), ours));
}

fn segment_from(start: ClockTime) -> gst::Event {
    let mut segment = FormattedSegment::<ClockTime>::new();
    segment.set_start(start);
    segment.set_position(start);
    gst::event::Segment::new(&segment)
}

impl Sender {
    pub fn new(pad: gst::Pad) -> Self {
        let lead = ClockTime::ZERO;
        Self { pad, lead, segment: segment_from(lead), has_complained: false }
    }

    /// `offset` is from the source's timeline to running time.
    pub fn send(&mut self, feed: &Feed, item: Item, offset: i128) {
        if self.pad.sticky_event::<gst::event::StreamStart>(0).is_none() {
            self.pad.push_event(gaps::stream_start(&self.pad, feed.group));
        }
        match item {
            Item::Frame { mut frame, awaits_turn } => {
                if !feed.config.is_plain_file() {
                    self.move_to_running_time(&mut frame, offset);
                }
                if let Some(clock) = awaits_turn.then(|| feed.clock()).flatten() {
                    set_time_of_day(frame.buffer.make_mut(), self.lead + clock.now);
                }
                self.send_frame(feed, frame);
            }
            Item::Gap { start, end } => {
                let gap = gst::event::Gap::builder(self.lead + start).duration(end - start);
                self.pad.push_event(gap.build());
            }
            Item::End(event) => _ = self.pad.push_event(event),
        }
    }

    fn move_to_running_time(&mut self, frame: &mut Frame, offset: i128) {
        let buffer = frame.buffer.make_mut();
        let times =
            [buffer.pts(), buffer.dts()].map(|it| Some(signed(it?) - signed(HEADROOM) + offset));
        if self.lead.is_zero() && times.iter().flatten().any(|&time| time < 0) {
            (self.lead, self.segment) = (HEADROOM, segment_from(HEADROOM));
        }
        let [pts, dts] = times.map(|time| shifted(time?, signed(self.lead)));
        buffer.set_pts(pts);
        buffer.set_dts(dts);
        frame.segment = self.segment.clone();
    }

    fn send_frame(&mut self, feed: &Feed, Frame { mut buffer, caps, segment, .. }: Frame) {
        let pad = &self.pad;
        if pad.current_caps().as_ref() != Some(&caps) {
            pad.push_event(gst::event::Caps::new(&caps));
        }
        let sent = pad.sticky_event::<gst::event::Segment>(0);
        if sent.is_none_or(|sent| sent.as_ptr() != segment.as_ptr()) {
            pad.push_event(segment);
        }
        if let Some(camera) = &feed.config.settings.camera {
            identity::set_camera(buffer.make_mut(), camera);
        }
        match pad.push(buffer) {
            Ok(_) => self.has_complained = false,
            Err(FlowError::NotNegotiated) => self.complain(feed, &caps),
            // Whoever failed has said so, and the decoded frames may still be wanted.
            Err(FlowError::Eos | FlowError::Error) if !feed.state.lock().attempt.decodes => {
                feed.report(Outcome::Refused)
            }
            Err(_) => {}
        }
    }

    fn complain(&mut self, feed: &Feed, caps: &gst::Caps) {
        let is_first = !std::mem::replace(&mut self.has_complained, true);
        let Some(element) = self.pad.parent_element().filter(|_| is_first) else { return };
        let error = Error::Caps(format!(
            "what follows `encoded` does not take {caps}; put a parser between them"
        ));
        if feed.config.is_file() {
            element.post_error_message(error.to_message());
        } else {
            gst::element_warning!(element, gst::CoreError::Negotiation, ("{error}"));
            gaps::preroll_sinks(&self.pad, |_| true);
        }
    }
}
