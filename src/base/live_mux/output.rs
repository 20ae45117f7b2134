//! The stream that leaves the element: its events and its times.

use std::time::Instant;

use gst::prelude::*;
use gst::subclass::prelude::*;
use gst::{ClockTime, FormattedSegment};

use super::LiveMux;
use crate::base::gaps::{self, clock_time};
use crate::cuda::pool::Offer;
use crate::error::Error;
use crate::log::log;

#[derive(Default)]
pub struct Stream {
    segment: FormattedSegment<ClockTime>,
    is_segment_sent: bool,
    /// That of the last seek.
    pub seqnum: Option<gst::Seqnum>,
    /// The running time of the last buffer or gap.
    last_time: Option<ClockTime>,
}

impl Stream {
    /// `sought` is `None` for a seek that no camera took.
    pub fn restart(
        &mut self,
        sought: Option<(FormattedSegment<ClockTime>, gst::Seqnum)>,
        flushed: bool,
    ) {
        if let Some((segment, seqnum)) = sought {
            (self.segment, self.seqnum) = (segment, Some(seqnum));
            self.last_time.take_if(|_| flushed);
        }
        self.is_segment_sent = false;
    }
}

impl LiveMux {
    fn start_stream(&self) {
        let pad = self.src_pad();
        if pad.sticky_event::<gst::event::StreamStart>(0).is_none() {
            pad.push_event(gaps::stream_start(pad, gst::GroupId::next()));
        }
    }

    /// Sends `caps` downstream, and gives its answer to an allocation query.
    pub fn announce(&self, caps: &gst::Caps) -> Offer {
        log!(debug, self, "To {caps}");
        self.set_caps(caps);
        let mut query = gst::query::Allocation::new(Some(caps), true);
        self.src_pad().peer_query(&mut query);
        Offer::of(&query)
    }

    pub fn set_caps(&self, caps: &gst::Caps) {
        self.start_stream();
        if self.src_pad().current_caps().as_ref() != Some(caps) {
            self.src_pad().push_event(gst::event::Caps::new(caps));
        }
    }

    /// Call it once the pad has caps.
    pub fn start_segment(&self) {
        let mut stream = self.imp().stream.lock();
        let is_sent = std::mem::replace(&mut stream.is_segment_sent, true);
        // A flush takes the segment off the pad.
        if !is_sent || self.src_pad().sticky_event::<gst::event::Segment>(0).is_none() {
            let event =
                gst::event::Segment::builder(&stream.segment).seqnum_if_some(stream.seqnum).build();
            drop(stream);
            self.src_pad().push_event(event);
        }
    }

    pub fn push_event(&self, event: gst::Event) {
        self.start_segment();
        self.src_pad().push_event(event);
    }

    pub fn push(&self, buffer: gst::Buffer) -> Result<(), Error> {
        self.start_segment();
        self.src_pad().push(buffer).map(drop).map_err(Error::Flow)
    }

    pub(super) fn push_eos(&self) {
        self.start_stream();
        if self.src_pad().has_current_caps() {
            self.start_segment();
        }
        let seqnum = self.imp().stream.lock().seqnum;
        self.src_pad().push_event(gst::event::Eos::builder().seqnum_if_some(seqnum).build());
    }

    /// A gap for the present moment.
    pub fn gap(&self) -> Option<gst::Event> {
        Some(gst::event::Gap::builder(self.position_at(self.live_time(Instant::now())?)?).build())
    }

    /// The running time for a frame that came at `arrival`, if any camera is live. Upstream's
    /// latency is taken off, so that a sink which waits for the clock holds nothing up.
    pub fn live_time(&self, arrival: Instant) -> Option<ClockTime> {
        let latency = self.upstream_latency()?;
        // The base time is stale until we play. `position_at` turns zero into the last time.
        if self.current_state() != gst::State::Playing {
            return Some(ClockTime::ZERO);
        }
        Some(self.current_running_time()?.saturating_sub(clock_time(arrival.elapsed() + latency)))
    }

    /// The timestamp for a running time, which never goes back.
    pub fn position_at(&self, time: ClockTime) -> Option<ClockTime> {
        let mut stream = self.imp().stream.lock();
        let time = time.max(stream.last_time.unwrap_or_default());
        stream.last_time = Some(time);
        let position = stream.segment.position_from_running_time(time)?;
        stream.segment.set_position(position);
        Some(position)
    }

    pub(super) fn stream_time(&self) -> Option<ClockTime> {
        let segment = &self.imp().stream.lock().segment;
        segment.to_stream_time(segment.position())
    }

    /// `None` unless `seek` is in time, and possible.
    pub(super) fn segment_after(
        &self,
        seek: &gst::event::Seek,
    ) -> Option<FormattedSegment<ClockTime>> {
        let (rate, flags, start_type, start, stop_type, stop) = seek.get();
        let [start, stop] = [start, stop].map(|it| Option::<ClockTime>::try_from(it).ok());
        let mut segment = self.imp().stream.lock().segment.clone();
        segment.do_seek(rate, flags, start_type, start?, stop_type, stop?).map(|_| segment)
    }
}
