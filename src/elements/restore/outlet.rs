//! One camera's source pad: its events, and what becomes of it when its branch ends or fails.

use std::time::{Duration, Instant};

use gst::prelude::*;
use gst::{ClockTime, FlowError};

use super::negotiated::{Negotiated, expected_caps};
use crate::base::{gaps, pads};
use crate::error::Error;
use crate::log::log;
use crate::meta::originals::Original;
use crate::meta::{Region, identity, roi};

/// How long the EOS of a failed branch may take to reach its sinks by itself.
const EOS_PATIENCE: Duration = Duration::from_secs(1);

/// Times are running times.
pub enum Item {
    Frame {
        original: Original,
        regions: Vec<Region<'static>>,
        time: ClockTime,
        queued: Instant,
    },
    Gap(ClockTime, ClockTime),
    /// Those of `cudarules` that have no frame.
    Events(gst::Event),
    End,
    /// A flush has passed.
    Restart,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    New,
    Streaming,
    /// The camera has ended, and may return.
    Ended,
    /// Downstream wants no more.
    Refused,
    /// Downstream failed at that time.
    Failed(Instant),
}

pub struct Outlet {
    pub pad: gst::Pad,
    source: u32,
    group: gst::GroupId,
    phase: Phase,
    negotiated: Option<Negotiated>,
    /// The segment that downstream has.
    segment: Option<gst::Segment>,
    /// The camera has come back after an EOS, which downstream may still be holding on to.
    has_returned: bool,
    /// A warning is not repeated until a frame has got through.
    has_warned: bool,
}

fn is_only_input(input: &gst::Pad) -> bool {
    input.parent_element().is_none_or(|element| element.num_sink_pads() == 1)
}

impl Outlet {
    pub fn new(pad: gst::Pad, source: u32, group: gst::GroupId) -> Self {
        let (negotiated, segment, has_returned, has_warned) = Default::default();
        Self {
            pad,
            source,
            group,
            phase: Phase::New,
            negotiated,
            segment,
            has_returned,
            has_warned,
        }
    }

    /// Whatever goes wrong costs this branch its frames, and nothing else.
    pub fn send(&mut self, item: Item) {
        // The branch has been linked anew.
        if matches!(self.phase, Phase::Refused | Phase::Failed(_)) && self.pad.needs_reconfigure() {
            self.phase = Phase::Ended;
        }
        match (item, self.phase) {
            (Item::Restart, Phase::New) => {}
            (Item::Restart, _) => (self.phase, self.segment) = (Phase::Streaming, None),
            (Item::End, Phase::Failed(since)) => self.end_sinks(since),
            (_, Phase::Refused | Phase::Failed(_)) | (Item::Gap(..) | Item::End, Phase::Ended) => {}
            (Item::Events(event), _) => _ = self.pad.push_event(event),
            (Item::Gap(start, end), _) => self.send_gap(start, end),
            (Item::End, _) => self.end(Phase::Ended),
            (Item::Frame { original, regions, time, .. }, _) => {
                self.deliver(original, regions, time)
            }
        }
    }

    fn deliver(&mut self, original: Original, regions: Vec<Region<'static>>, time: ClockTime) {
        // A spare would make the next element copy the frame, so only a returning one has one.
        let spare = (self.phase == Phase::Ended).then(|| (original.clone(), regions.clone()));
        self.has_returned |= spare.is_some();
        let mut result = self.send_frame(original, regions);
        // A sink that refuses the new stream's events shows as a plain error.
        let is_refusal = result.as_ref().is_err_and(|error| {
            !matches!(error, Error::Flow(FlowError::Flushing | FlowError::NotLinked))
        });
        if is_refusal && std::mem::take(&mut self.has_returned) {
            if !self.reopen() {
                self.warn("Its camera is back, but its branch has finished its file");
                return self.fail();
            }
            result = spare.map_or(Ok(()), |(original, regions)| self.send_frame(original, regions));
        }
        match result {
            Ok(()) => self.has_warned = false,
            Err(Error::Flow(FlowError::Eos)) => self.end(Phase::Refused),
            // Downstream has posted an error, and would post another for each frame.
            Err(Error::Flow(FlowError::Error)) => self.fail(),
            Err(Error::Flow(FlowError::Flushing | FlowError::NotLinked)) => {}
            Err(error) => {
                self.warn(&error.to_string());
                self.send_gap(time, time);
            }
        }
    }

    /// Many elements take a stream after EOS only once they are flushed, as do all sinks of
    /// GStreamer 1.22. Gives false if that would cost a recording: a flush empties `filesink`'s file.
    fn reopen(&mut self) -> bool {
        let writes_file = |input: &gst::Pad| {
            let class = input
                .parent_element()
                .and_then(|it| it.metadata(gst::ELEMENT_METADATA_KLASS).map(String::from));
            pads::is_of_sink(input) && class.is_some_and(|class| class.contains("File"))
        };
        // An aggregator keeps the flush of one input to itself.
        let passes = |input: &gst::Pad| !input.is::<gst_base::AggregatorPad>();
        if pads::linked_to(&self.pad, passes).iter().any(writes_file) {
            return false;
        }
        log!(info, &self.pad, "Flushing the branch, so that it takes the camera's new stream");
        self.pad.push_event(gst::event::FlushStart::new());
        self.pad.push_event(gst::event::FlushStop::new(false));
        (self.phase, self.negotiated) = (Phase::New, None);
        true
    }

    /// EOS lets what still works finish its file. If only sinks that have failed are there, it would
    /// just make a muxer write to them again.
    fn fail(&mut self) {
        log!(info, &self.pad, "Its branch has failed, and gets no more frames");
        let inputs = pads::linked_to(&self.pad, is_only_input);
        let has_failed = |input: &gst::Pad| {
            input.peer().is_some_and(|it| it.last_flow_result() == Err(FlowError::Error))
        };
        let mut sinks = inputs.iter().filter(|input| pads::is_of_sink(input)).peekable();
        let is_hopeless =
            inputs.iter().all(is_only_input) && sinks.peek().is_some() && sinks.all(has_failed);
        let phase = Phase::Failed(Instant::now());
        if is_hopeless { self.enter(phase) } else { self.end(phase) }
    }

    /// The pipeline waits for every sink's EOS, and one that cannot write may have failed that too.
    /// So those that only this branch feeds are sent it directly.
    fn end_sinks(&self, since: Instant) {
        std::thread::sleep(EOS_PATIENCE.saturating_sub(since.elapsed()));
        for input in pads::linked_to(&self.pad, is_only_input).into_iter().filter(pads::is_of_sink)
        {
            // `filesink` fails the first if it has bytes left to write.
            let has_ended = |_| {
                input.pad_flags().contains(gst::PadFlags::EOS)
                    || input.send_event(gst::event::Eos::new())
            };
            (0..2).any(has_ended);
        }
    }

    fn start(&mut self) {
        if std::mem::replace(&mut self.phase, Phase::Streaming) != Phase::Streaming {
            self.pad.push_event(gaps::stream_start(&self.pad, self.group));
            self.segment = None;
        }
    }

    fn end(&mut self, phase: Phase) {
        log!(info, &self.pad, "Sending EOS");
        self.start();
        self.pad.push_event(gst::event::Eos::new());
        self.enter(phase);
    }

    fn enter(&mut self, phase: Phase) {
        // A request from before the end must not pass for a new link.
        if phase != Phase::Ended && self.pad.check_reconfigure() {
            self.negotiated = None;
        }
        self.phase = phase;
    }

    fn set_segment(&mut self, segment: &gst::Segment) {
        if self.segment.as_ref() != Some(segment) {
            self.pad.push_event(gst::event::Segment::new(self.segment.insert(segment.clone())));
        }
    }

    fn send_gap(&mut self, start: gst::ClockTime, end: gst::ClockTime) {
        self.start();
        // A mixer starts at the size and rate of the first caps, and a file cannot change them.
        if !self.pad.has_current_caps()
            && let Some(caps) = expected_caps(&self.pad, self.source)
        {
            self.pad.push_event(gst::event::Caps::new(&caps));
        }
        let known =
            self.segment.as_ref().and_then(|segment| segment.downcast_ref::<gst::ClockTime>());
        let segment = known.cloned().unwrap_or_default();
        let gap = |position| gst::event::Gap::builder(position).duration(end - start).build();
        let event = segment.position_from_running_time(start).map(gap);
        gaps::push_gap(&self.pad.clone(), || self.set_segment(segment.upcast_ref()), event);
    }

    fn send_frame(&mut self, original: Original, regions: Vec<Region<'_>>) -> Result<(), Error> {
        let Original { buffer: mut frame, caps, segment, .. } = original;
        if !self.pad.is_linked() {
            return Ok(());
        }
        self.start();
        self.negotiated.take_if(|old| self.pad.needs_reconfigure() || old.caps != caps);
        if self.negotiated.is_none() {
            self.pad.check_reconfigure();
            self.negotiated = Some(Negotiated::new(&self.pad, &caps)?);
        }
        self.set_segment(&segment);
        let negotiated = self.negotiated.as_mut().expect("it was set above");
        if !negotiated.takes(&frame) {
            log!(
                log,
                &self.pad,
                "Copying a frame, since the branch takes only default strides in system memory"
            );
            frame = negotiated.repacked(&frame)?;
        }
        if !regions.is_empty() {
            roi::attach(frame.make_mut(), negotiated.spec.shape.size(), regions);
        }
        identity::set_source(&mut frame, self.source);
        self.pad.push(frame).map(drop).map_err(Error::Flow)
    }

    fn warn(&mut self, cause: &str) {
        log!(debug, &self.pad, "Dropped a frame. {cause}");
        let is_flushing = self.pad.pad_flags().contains(gst::PadFlags::FLUSHING);
        if let Some(element) = self.pad.parent_element().filter(|_| !is_flushing)
            && !std::mem::replace(&mut self.has_warned, true)
        {
            gst::element_warning!(
                element,
                gst::StreamError::Format,
                ("Dropping frames of {}. {cause}", self.pad.name())
            );
        }
    }
}
