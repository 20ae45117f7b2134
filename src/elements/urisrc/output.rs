//! One stream on the source pad, made of the decoded frames of one attempt after another.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use gst::prelude::*;
use gst::{ClockTime, FlowError, FormattedSegment};
use parking_lot::Mutex;

use super::UriSrc;
use super::address::Kind;
use super::feed::{Feed, Outcome, Progress, State};
use super::playout::time_of_day;
use super::retime::HEADROOM;
use super::timeline::{Clock, USUAL_STEP, shifted, signed};
use crate::base::{gaps, pads};
use crate::caps;
use crate::log::log;
use crate::meta::identity;

type Flow = Result<gst::FlowSuccess, FlowError>;

/// How often a file that has been unlinked looks for a new peer.
const RELINK_PERIOD: Duration = Duration::from_millis(20);

pub struct Output {
    feed: Arc<Feed>,
    /// Held while pushing, since both an attempt and the supervisor do.
    turn: Mutex<()>,
}

/// The same stretch of the file, with timestamps that are its stream time.
fn in_stream_time(given: &FormattedSegment<ClockTime>) -> FormattedSegment<ClockTime> {
    let mut segment = given.clone();
    segment.set_start(stream_time(given, given.start()));
    segment.set_stop(stream_time(given, given.stop()));
    segment.set_position(stream_time(given, given.position()));
    segment
}

fn stream_time(
    segment: &FormattedSegment<ClockTime>,
    time: Option<ClockTime>,
) -> Option<ClockTime> {
    Some(time?.saturating_sub(segment.start()?).saturating_add(segment.time()?))
}

impl Output {
    pub fn new(feed: Arc<Feed>) -> Arc<Self> {
        Arc::new(Self { feed, turn: Mutex::default() })
    }

    /// Begins an attempt, and gives the pad for its frames.
    pub fn new_intake(self: &Arc<Self>) -> gst::Pad {
        let [for_frames, for_events, for_queries] = [(); 3].map(|()| self.clone());
        let intake = gst::Pad::builder(gst::PadDirection::Sink)
            .name("intake")
            .chain_function(move |_, _, frame| {
                for_frames.guarded(Err(FlowError::Error), |it| it.deliver(frame))
            })
            .event_function(move |_, _, event| for_events.guarded(false, |it| it.take_event(event)))
            .query_function(move |_, _, query| {
                for_queries.guarded(false, |it| it.take_query(query))
            })
            .build();
        let config = &self.feed.config;
        self.feed.change(|state| {
            // A camera that gives one picture for each request has not been away.
            let is_snapshot = state.attempt.arrived == 1 && !state.attempt.has_failed;
            state.encoded.iter().for_each(|it| it.start_attempt(config.is_file() || is_snapshot));
            state.attempt = Progress {
                intake: Some(intake.clone()),
                is_paced: config.is_file(),
                waiting_since: Some(Instant::now()),
                ..Progress::default()
            };
            // Only `rtspsrc` gives running times that can be trusted.
            state.timeline.offset = (config.address.kind == Kind::Rtsp).then_some(0);
            state.playout.offset.take_if(|_| !config.is_file());
            state.selection.iter_mut().for_each(|it| it.restart(!config.is_plain_file()));
        });
        intake
    }

    /// The intake has no parent, so its panics are reported by the element of the source pad.
    fn guarded<T>(&self, fallback: T, function: impl FnOnce(&Self) -> T) -> T {
        pads::guarded(self.feed.pad.parent().as_ref(), fallback, |_: &UriSrc| function(self))
    }

    fn take_query(&self, query: &mut gst::QueryRef) -> bool {
        if query.is_serialized() {
            self.untimed(|| ask_downstream(&self.feed, query))
        } else {
            ask_downstream(&self.feed, query)
        }
    }

    /// Downstream may take long, as when it builds a model. That is no silence of the camera's.
    fn untimed<T>(&self, call: impl FnOnce() -> T) -> T {
        let start = self.feed.clock();
        self.feed.state.lock().attempt.waiting_since = None;
        let result = call();
        let (end, mut state) = (self.feed.clock(), self.feed.state.lock());
        state.attempt.waiting_since = Some(Instant::now());
        if let Some((start, end)) = start.zip(end) {
            state.playout.note_push(start.now, end.now);
        }
        result
    }

    fn take_event(&self, mut event: gst::Event) -> bool {
        use gst::EventView::*;
        let (feed, mut state) = (&self.feed, self.feed.state.lock());
        if let Segment(given) = event.view() {
            state.attempt.segment = given.segment().downcast_ref().cloned().unwrap_or_default();
            let segment = in_stream_time(&state.attempt.segment);
            event = gst::event::Segment::builder(&segment).seqnum(event.seqnum()).build();
        }
        if let Caps(given) = event.view() {
            event = gst::event::Caps::new(&feed.config.settings.caps_for(given.caps_owned()));
        }
        let is_end = event.type_() == gst::EventType::Eos;
        // The supervisor deals with a file that ends with no frame. So it does with the EOS that a
        // demuxer sends after an error, which would otherwise reach the application first.
        let is_passed_on = feed.config.is_plain_file()
            && !state.wants_eos
            && (!is_end || (state.attempt.frames > 0 && !state.attempt.has_failed));
        drop(state);
        match event.view() {
            Eos(_) | FlushStop(_) if is_passed_on => feed.change(|state| state.is_at_end = is_end),
            // A decoder's, in the demuxer's time.
            Gap(_) => return true,
            _ if is_passed_on => {}
            Eos(_) => feed.report(Outcome::Ended),
            Caps(_) => {
                let _turn = self.turn.lock();
                self.start_stream();
                self.untimed(|| feed.pad.push_event(event.clone()));
            }
            _ => {}
        }
        !is_passed_on || feed.pad.push_event(event)
    }

    fn start_stream(&self) {
        let pad = &self.feed.pad;
        if pad.sticky_event::<gst::event::StreamStart>(0).is_none() {
            pad.push_event(gaps::stream_start(pad, self.feed.group));
        }
    }

    fn start_segment(&self) {
        let pad = &self.feed.pad;
        if pad.sticky_event::<gst::event::Segment>(0).is_none() {
            pad.push_event(gst::event::Segment::new(&FormattedSegment::<ClockTime>::new()));
        }
    }

    fn deliver(&self, mut frame: gst::Buffer) -> Flow {
        let feed = &self.feed;
        let mut state = feed.state.lock();
        if state.attempt.frames == 0 {
            feed.news.notify_all();
        }
        state.attempt.frames += 1;
        state.decoded += 1;
        let time = frame.pts().unwrap_or(USUAL_STEP * state.decoded).into();
        if !state.selection.as_mut().is_none_or(|selection| selection.admits(time)) {
            state.attempt.waiting_since = Some(Instant::now());
            return Ok(gst::FlowSuccess::Ok);
        }
        state.attempt.waiting_since = None;
        drop(state);

        let is_wanted = self.stamp(frame.make_mut());
        if feed.state.lock().is_called_off() {
            return Err(FlowError::Flushing);
        }
        let flow =
            self.untimed(|| if is_wanted { self.push(frame) } else { Ok(gst::FlowSuccess::Ok) });
        match flow {
            // A camera goes on while its branch is being relinked.
            Err(FlowError::NotLinked | FlowError::Flushing) if feed.config.is_live() => {
                Ok(gst::FlowSuccess::Ok)
            }
            // Whoever failed has said so.
            Err(FlowError::Eos | FlowError::Error) => {
                feed.report(Outcome::Refused);
                Err(FlowError::Flushing)
            }
            flow => flow,
        }
    }

    fn push(&self, frame: gst::Buffer) -> Flow {
        let (feed, pad) = (&self.feed, &self.feed.pad);
        // A file that was linked waits, since it is about to be stopped or linked again.
        let is_cut_off =
            || !feed.config.is_live() && !pad.is_linked() && feed.state.lock().was_linked;
        while is_cut_off() {
            let is_flushing = pad.pad_flags().contains(gst::PadFlags::FLUSHING);
            let mut state = feed.state.lock();
            if is_flushing || state.is_attempt_over() {
                return Err(FlowError::Flushing);
            }
            feed.orders.wait_for(&mut state, RELINK_PERIOD);
        }
        let _turn = self.turn.lock();
        self.start_segment();
        feed.state.lock().frames += 1;
        match pad.push(frame) {
            Err(FlowError::NotLinked) if is_cut_off() => Ok(gst::FlowSuccess::Ok),
            flow => flow.inspect(|_| feed.state.lock().was_linked = true),
        }
    }

    /// Gives the frame its times and its camera's name, and waits until it is due. False drops it.
    fn stamp(&self, frame: &mut gst::BufferRef) -> bool {
        let (feed, duration) =
            (&self.feed, self.feed.config.settings.duration_for(frame.duration()));
        frame.set_duration(duration);
        if let Some(camera) = &feed.config.settings.camera {
            identity::set_camera(frame, camera);
        }
        frame.set_dts(None);
        let mut state = feed.state.lock();
        let (segment, is_paced) = (&state.attempt.segment, state.attempt.is_paced);
        if feed.config.is_plain_file() {
            let given = stream_time(segment, frame.pts());
            frame.set_pts(state.playout.complete(given, duration));
            return true;
        }
        // Times that are not ours are a decoder's guess.
        let given =
            segment.to_running_time(frame.pts()).filter(|_| segment.start() >= Some(HEADROOM));
        if !feed.config.is_live() {
            frame.set_pts(state.playout.follow(given, duration, None));
            return true;
        }
        if !is_paced && !state.is_playing {
            return false;
        }
        feed.orders.wait_while(&mut state, is_held);
        drop(state);

        let Some(clock) = feed.clock() else { return false };
        let mut state = feed.state.lock();
        if is_paced && state.playout.offset.is_none() {
            // The compressed frames wait for the offset that is about to be set.
            feed.orders.notify_all();
        }
        let time = match is_paced {
            true => state.playout.pace(given, duration, clock),
            false => state.playout.follow(given, duration, Some(clock.now)),
        };
        if state.attempt.has_backlog() && state.playout.is_stale(time, clock) {
            state.drops += 1;
            drop(state);
            log!(
                debug,
                &feed.pad,
                "Dropped the stale frame of {time}, since downstream is slower than the camera"
            );
            return false;
        }
        drop(state);
        let now = if is_paced { self.wait_until(time) } else { clock.now };
        let today = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as i128;
        let ours = shifted(today, signed(time.min(now)) - signed(now)).unwrap_or_default();
        identity::set_time(frame, time_of_day(identity::time_on(frame, "timestamp/x-ntp"), ours));
        frame.set_pts(time);
        true
    }

    /// Gives the running time at which the wait ended.
    fn wait_until(&self, time: ClockTime) -> ClockTime {
        loop {
            let now = self.feed.clock().map_or(time, |clock| clock.now);
            let mut state = self.feed.state.lock();
            if now >= time || state.is_attempt_over() {
                return now;
            }
            self.feed.orders.wait_for(&mut state, Duration::from(time - now));
            self.feed.orders.wait_while(&mut state, is_held);
        }
    }

    /// Says that there is no frame, unless one is just being pushed.
    pub fn push_gap(&self) {
        let Some(Clock { now, .. }) = self.feed.clock() else { return };
        // It ends where a frame that came now would begin.
        let period = gaps::clock_time(gaps::GAP_PERIOD);
        let end = now.saturating_sub(self.feed.state.lock().latency);
        let start = end.saturating_sub(period);
        self.feed.encoded().inspect(|it| it.push_gap(start, end));
        let Some(_turn) = self.turn.try_lock() else { return };
        self.start_stream();
        let gap = gst::event::Gap::builder(start).duration(end - start).build();
        gaps::push_gap(&self.feed.pad, || self.start_segment(), Some(gap));
    }

    /// Call it with no attempt running.
    pub fn push_eos(&self) {
        self.feed.encoded().inspect(|it| it.end(gst::event::Eos::new()));
        self.start_stream();
        self.feed.pad.push_event(gst::event::Eos::new());
    }
}

fn is_held(state: &mut State) -> bool {
    !state.is_playing && !state.is_attempt_over()
}

fn ask_downstream(feed: &Feed, query: &mut gst::QueryRef) -> bool {
    let pad = &feed.pad;
    // The decoder's rate is then not the one that downstream gets.
    let for_decoder = |mut caps: gst::Caps| {
        if feed.config.settings.is_sparse() {
            caps.make_mut().iter_mut().for_each(|fields| fields.remove_field("framerate"));
        }
        caps
    };
    match query.view_mut() {
        gst::QueryViewMut::Caps(query) => {
            let allowed = for_decoder(caps::named_memories_only(&pad.peer_query_caps(None)));
            let filter = query.filter_owned().unwrap_or_else(gst::Caps::new_any);
            let allowed = allowed
                .intersect_with_mode(&pad.pad_template_caps(), gst::CapsIntersectMode::First);
            query.set_result(&filter.intersect_with_mode(&allowed, gst::CapsIntersectMode::First));
            true
        }
        gst::QueryViewMut::AcceptCaps(query) => {
            let caps = feed.config.settings.caps_for(query.caps_owned());
            let is_taken = !pad.is_linked() || pad.peer_query_accept_caps(&caps);
            query.set_result(is_taken);
            true
        }
        _ => pad.peer_query(query),
    }
}
