//! The third stage: puts the compressed frames on the source's timeline.
//!
//! A plain file keeps its timestamps, and only its segments are moved, to start at 0. Every other
//! source gets new timestamps, which continue from one connection or loop to the next.

use std::sync::Arc;

use gst::prelude::*;
use gst::{ClockTime, FormattedSegment};

use super::address::Kind;
use super::feed::{Feed, Outcome};
use super::stage::{Step, pad, push, stage};
use super::timeline::{shifted, signed};
use crate::error::Error;

type Segment = FormattedSegment<ClockTime>;

/// New timestamps lie this far above their running time, so that decode-only frames can lie before
/// the segment's start.
pub const HEADROOM: ClockTime = ClockTime::from_seconds(1000 * 3600);

/// How far frames that came with one timestamp are set apart. It is several ticks of RTP's clock.
const REPEAT_STEP: ClockTime = ClockTime::from_useconds(100);

/// The stream time at which a plain file's earliest stream starts. A player shows that as 0.
#[derive(Default)]
pub struct Origin {
    time: Option<ClockTime>,
    is_settled: bool,
}

impl Origin {
    pub fn note(&mut self, segment: &gst::Segment, buffer: &gst::BufferRef) {
        let time = buffer.pts().or(buffer.dts()).filter(|_| !self.is_settled);
        if let Some((segment, time)) = segment.downcast_ref::<ClockTime>().zip(time) {
            // What lies before its segment is not played.
            let time = segment.to_stream_time(time).or(segment.time()).unwrap_or_default();
            self.time = Some(self.time.map_or(time, |known| known.min(time)));
        }
    }

    fn settle(&mut self) -> ClockTime {
        self.is_settled = true;
        self.time.unwrap_or_default()
    }
}

fn rebased(mut segment: Segment, origin: ClockTime) -> Segment {
    let time = segment.time().unwrap_or_default();
    let start = segment.start().unwrap_or_default() + origin.saturating_sub(time);
    segment.set_start(segment.stop().map_or(start, |stop| start.min(stop)));
    segment.set_position(segment.position().max(segment.start()));
    segment.set_time(time.saturating_sub(origin));
    segment
}

/// Shifts `seek` by `origin`, into the demuxer's own times.
fn with_origin(seek: &gst::event::Seek, origin: ClockTime) -> Option<gst::Event> {
    use gst::GenericFormattedValue::Time;
    let (rate, flags, start_type, Time(start), stop_type, Time(stop)) = seek.get() else {
        return None;
    };
    let [start, stop] = [(start_type, start), (stop_type, stop)].map(|(kind, time)| {
        time.map(|time| if kind == gst::SeekType::Set { time.saturating_add(origin) } else { time })
    });
    let moved = gst::event::Seek::builder(rate, flags, start_type, start, stop_type, stop);
    Some(moved.seqnum(seek.seqnum()).trickmode_interval(seek.trickmode_interval()).build())
}

fn running_time(segment: &Segment, time: Option<ClockTime>) -> Option<i128> {
    Some(match segment.to_running_time_full(time?)? {
        gst::Signed::Positive(time) => signed(time),
        gst::Signed::Negative(time) => -signed(time),
    })
}

struct Retime {
    feed: Arc<Feed>,
    /// Upstream's segment. Ours is derived from it and the next frame.
    segment: Option<gst::event::Segment<gst::Event>>,
    is_announced: bool,
    frames: u64,
    last_pts: Option<ClockTime>,
}

impl Retime {
    fn announce(&mut self, segment: &gst::Segment, output: &gst::Pad) {
        if let Some(given) = self.segment.as_ref().filter(|_| !self.is_announced) {
            output.push_event(gst::event::Segment::builder(segment).seqnum(given.seqnum()).build());
            self.is_announced = true;
        }
    }

    /// Whether the source is a file. An HTTP stream with a length and timestamps counts as one.
    fn is_paced(&self, first: &gst::BufferRef) -> bool {
        let config = &self.feed.config;
        let is_clip =
            || self.feed.state.lock().attempt.has_length && first.pts().or(first.dts()).is_some();
        config.is_file() || (config.address.kind == Kind::Http && is_clip())
    }

    /// Every RTP frame has a timestamp, but parsers remove one that repeats. After a stall of the
    /// network, the jitter buffer gives several frames the same.
    fn restore_pts(&mut self, frame: &mut gst::BufferRef) {
        self.last_pts = frame.pts().or(self.last_pts.map(|last| last + REPEAT_STEP));
        frame.set_pts(self.last_pts);
    }

    /// Gives `frame` its new timestamps, and returns the segment that would start with it.
    fn stamp(&self, segment: &Segment, frame: &mut gst::BufferRef, is_reordered: bool) -> Segment {
        let [pts, dts, start, stop] = [frame.pts(), frame.dts(), segment.start(), segment.stop()]
            .map(|time| running_time(segment, time));
        let (given, start) = (pts.or(dts), start.unwrap_or(0));
        let is_hidden = pts.is_some_and(|pts| {
            (pts < start && self.feed.state.lock().attempt.is_paced)
                || stop.is_some_and(|stop| pts >= stop)
        });

        let clock = self.feed.clock();
        let mut state = self.feed.state.lock();
        let clock = clock.filter(|_| !state.attempt.is_paced);
        let (time, offset) = if is_hidden {
            let offset = state.timeline.offset_from(start, clock);
            (shifted(start, offset).unwrap_or_default(), offset)
        } else {
            let time = state.timeline.place(given, frame.duration(), clock);
            (time, signed(time) - given.unwrap_or(0))
        };
        drop(state);

        let moved = |time: Option<i128>| shifted(time?, offset + signed(HEADROOM));
        match given {
            Some(_) => (frame.set_pts(moved(pts)), frame.set_dts(moved(dts))),
            // Set only the DTS, which the decoder hands out to frames in presentation order.
            None if is_reordered => ((), frame.set_dts(HEADROOM + time)),
            None => (frame.set_pts(HEADROOM + time), ()),
        };
        let mut ours = Segment::new();
        ours.set_start(HEADROOM + time);
        ours.set_position(HEADROOM + time);
        ours.set_stop(
            moved(stop).filter(|_| self.feed.config.is_file()).map(|it| it.max(HEADROOM + time)),
        );
        ours.set_base(time);
        ours.set_time(time);
        ours
    }
}

/// Whether each frame stands alone.
pub fn is_intra_only(caps: Option<gst::Caps>) -> bool {
    let is_so =
        |it: &gst::StructureRef| it.name().starts_with("image/") || it.name() == "video/x-raw";
    caps.is_some_and(|caps| caps.iter().any(is_so))
}

impl Step for Retime {
    fn buffer(&mut self, mut frame: gst::Buffer, output: &gst::Pad) -> Result<(), Error> {
        if self.frames == 0 {
            let is_paced = self.is_paced(&frame);
            self.feed.state.lock().attempt.is_paced = is_paced;
        }
        self.frames += 1;
        self.feed.state.lock().attempt.arrived = self.frames;
        if self.feed.config.address.kind == Kind::Rtsp {
            self.restore_pts(frame.make_mut());
        }

        let given = self.segment.as_ref().map(|event| event.segment().clone()).unwrap_or_default();
        let ours = match given.downcast_ref::<ClockTime>() {
            // Without a time segment, the buffers are pieces of a picture that only its decoder can
            // read.
            None => given,
            Some(segment) if self.feed.config.is_plain_file() => {
                let origin = &mut self.feed.state.lock().attempt.origin;
                origin.note(&given, &frame);
                rebased(segment.clone(), origin.settle()).upcast()
            }
            Some(segment) => {
                let is_reordered = !is_intra_only(output.current_caps());
                // The next stage uses gaps in these numbers to see what the queue has dropped.
                frame.make_mut().set_offset(self.frames);
                self.stamp(segment, frame.make_mut(), is_reordered).upcast()
            }
        };
        self.announce(&ours, output);
        push(output, frame)
    }

    /// Sticky events wait for the first frame, so that the tags after the caps are known when it is
    /// decoded.
    fn event(&mut self, event: gst::Event, output: &gst::Pad) -> Result<(), Error> {
        match event.view() {
            gst::EventView::Segment(segment) => {
                (self.segment, self.is_announced) = (Some(segment.to_owned()), false);
            }
            gst::EventView::Gap(_) => {}
            gst::EventView::Eos(_) if self.frames == 0 => self.feed.report(Outcome::Ended),
            gst::EventView::Eos(_) => {
                let given = self.segment.as_ref().map(|event| event.segment().clone());
                given.inspect(|given| self.announce(given, output));
                output.push_event(event);
            }
            _ if event.is_sticky() && self.frames == 0 => _ = output.store_sticky_event(&event),
            _ => _ = output.push_event(event),
        }
        Ok(())
    }
}

/// Adds a pad probe that shifts a plain file's seeks by its origin, and answers latency queries as
/// live for a camera, so that decoders hold no frames back.
fn answer_upstream(output: &gst::Pad, feed: Arc<Feed>) {
    use gst::PadProbeType as Type;
    output.add_probe(Type::PUSH | Type::QUERY_UPSTREAM | Type::EVENT_UPSTREAM, move |_, probe| {
        if let Some(event) = probe.event_mut()
            && let gst::EventView::Seek(seek) = event.view()
            && let Some(origin) =
                feed.state.lock().attempt.origin.time.filter(|_| feed.config.is_plain_file())
            && let Some(moved) = with_origin(seek, origin)
        {
            *event = moved;
        } else if let Some(gst::QueryViewMut::Latency(query)) =
            probe.query_mut().map(|it| it.view_mut())
            && !feed.state.lock().attempt.is_paced
        {
            query.set(true, feed.config.least_latency(), None);
            return gst::PadProbeReturn::Handled;
        }
        gst::PadProbeReturn::Ok
    });
}

pub fn new(feed: &Arc<Feed>) -> gst::Element {
    let retime = Retime {
        feed: feed.clone(),
        segment: None,
        is_announced: false,
        frames: 0,
        last_pts: None,
    };
    let element = stage("retime", retime);
    answer_upstream(&pad(&element, "src"), feed.clone());
    element
}
