//! One stream on the source pad, made of the frames of one attempt after another.

use std::sync::Arc;
use std::time::{Duration, Instant};

use gst::prelude::*;
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::Config;
use super::address::Kind;
use super::timeline::{Anchor, Live, Timeline};
use crate::base::{caps, silence};

/// Why an attempt is over.
pub enum Outcome {
    Ended,
    Failed {
        reason: String,
        may_be_the_decoder: bool,
    },
    /// Downstream wants no more.
    Refused,
}

impl Outcome {
    pub fn failed(reason: impl Into<String>) -> Self {
        Self::Failed { reason: reason.into(), may_be_the_decoder: false }
    }
}

#[derive(Default)]
pub struct State {
    pub is_playing: bool,
    pub is_stopping: bool,
    pub wants_eos: bool,
    /// A plain file is kept at its end, since a seek may follow.
    pub is_at_end: bool,
    /// Of the current attempt.
    pub intake: Option<gst::Pad>,
    pub outcome: Option<Outcome>,
    /// Since the attempt began, or last went back to the start.
    pub frames: u64,
    /// Since when a frame has been awaited. `None` while one is being delivered.
    pub waiting_since: Option<Instant>,
    pub latency: gst::ClockTime,
    pub timeline: Timeline,
    segment: gst::FormattedSegment<gst::ClockTime>,
}

impl State {
    pub fn is_called_off(&self) -> bool {
        self.is_stopping || self.wants_eos
    }
}

pub struct Feed {
    pub config: Config,
    pad: gst::Pad,
    group: gst::GroupId,
    pub state: Mutex<State>,
    /// Wakes the supervisor.
    pub news: Condvar,
    /// Wakes a frame that waits for its time.
    orders: Condvar,
    /// Held while pushing, since both an attempt and the supervisor do.
    turn: Mutex<()>,
}

impl Feed {
    pub fn new(config: Config, pad: gst::Pad) -> Arc<Self> {
        let state = Mutex::new(State { latency: config.least_latency(), ..State::default() });
        let (news, orders) = (Condvar::new(), Condvar::new());
        Arc::new(Self {
            config,
            pad,
            group: gst::GroupId::next(),
            state,
            news,
            orders,
            turn: Mutex::default(),
        })
    }

    pub fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        self.news.notify_all();
        self.orders.notify_all();
    }

    /// Only the first outcome counts: the rest follow from it.
    pub fn report(&self, outcome: Outcome) {
        self.change(|state| _ = state.outcome.get_or_insert(outcome));
    }

    pub fn intake(&self) -> Option<gst::Pad> {
        self.state.lock().intake.clone()
    }

    /// A pad for a new attempt's frames.
    pub fn new_intake(self: &Arc<Self>) -> gst::Pad {
        let [for_frames, for_events, for_queries] = [(); 3].map(|()| self.clone());
        let intake = gst::Pad::builder(gst::PadDirection::Sink)
            .name("intake")
            .chain_function(move |_, _, frame| for_frames.deliver(frame))
            .event_function(move |_, _, event| for_events.take_event(event))
            .query_function(move |_, _, query| match query.is_serialized() {
                true => for_queries.untimed(|| ask_downstream(&for_queries.pad, query)),
                false => ask_downstream(&for_queries.pad, query),
            })
            .build();
        self.change(|state| {
            (state.intake, state.outcome, state.frames) = (Some(intake.clone()), None, 0);
            state.waiting_since = Some(Instant::now());
            match self.config.address.kind {
                Kind::Rtsp => state.timeline.anchor = Anchor::Offset(0),
                Kind::Http => state.timeline.anchor = Anchor::Now,
                Kind::File(_) => state.timeline.is_of_file = true,
            }
        });
        intake
    }

    /// Downstream may build a model before it returns, which is no silence of the camera's.
    fn untimed<T>(&self, call: impl FnOnce() -> T) -> T {
        self.state.lock().waiting_since = None;
        let result = call();
        self.state.lock().waiting_since = Some(Instant::now());
        result
    }

    fn now(&self) -> Option<gst::ClockTime> {
        self.pad.parent_element()?.current_running_time()
    }

    fn take_event(&self, event: gst::Event) -> bool {
        use gst::EventView::*;
        if self.config.is_plain_file() && !self.state.lock().wants_eos {
            if matches!(event.view(), Eos(_) | FlushStop(_)) {
                self.change(|state| state.is_at_end = event.type_() == gst::EventType::Eos);
            }
            return self.pad.push_event(event);
        }
        match event.view() {
            Caps(_) => {
                let _turn = self.turn.lock();
                self.start_stream();
                self.untimed(|| self.pad.push_event(event));
            }
            Segment(event) => {
                self.state.lock().segment =
                    event.segment().downcast_ref().cloned().unwrap_or_default()
            }
            Eos(_) => self.report(Outcome::Ended),
            _ => {}
        }
        true
    }

    fn start_stream(&self) {
        if self.pad.sticky_event::<gst::event::StreamStart>(0).is_none() {
            self.pad.push_event(silence::stream_start(&self.pad, self.group));
        }
    }

    fn start_segment(&self) {
        if self.pad.sticky_event::<gst::event::Segment>(0).is_none() {
            self.pad.push_event(gst::event::Segment::new(
                &gst::FormattedSegment::<gst::ClockTime>::new(),
            ));
        }
    }

    fn deliver(&self, mut frame: gst::Buffer) -> Result<gst::FlowSuccess, gst::FlowError> {
        let mut state = self.state.lock();
        if state.frames == 0 {
            self.news.notify_all();
        }
        (state.frames, state.waiting_since) = (state.frames + 1, None);
        let is_wanted = if self.config.is_plain_file() {
            let time = state.timeline.complete(frame.pts(), frame.duration());
            if frame.pts().is_none() {
                frame.make_mut().set_pts(time);
            }
            true
        } else {
            self.retime(&mut state, &mut frame)
        };
        if state.is_called_off() {
            return Err(gst::FlowError::Flushing);
        }
        drop(state);

        let flow = if is_wanted {
            let _turn = self.turn.lock();
            self.start_segment();
            self.pad.push(frame)
        } else {
            Ok(gst::FlowSuccess::Ok)
        };
        self.state.lock().waiting_since = Some(Instant::now());
        match flow {
            // A camera goes on while its branch is being relinked.
            Err(gst::FlowError::NotLinked | gst::FlowError::Flushing) if self.config.is_live() => {
                Ok(gst::FlowSuccess::Ok)
            }
            // Whoever failed has said so.
            Err(gst::FlowError::Eos | gst::FlowError::Error) => {
                self.report(Outcome::Refused);
                Err(gst::FlowError::Flushing)
            }
            flow => flow,
        }
    }

    /// Gives the frame its timestamp, and if it is paced, waits for that. False drops it.
    fn retime(&self, state: &mut MutexGuard<'_, State>, frame: &mut gst::Buffer) -> bool {
        let (is_live, is_camera) = (self.config.is_live(), self.config.address.kind == Kind::Rtsp);
        let is_held = |state: &mut State| !state.is_playing && !state.is_called_off();
        if is_camera && !state.is_playing {
            return false;
        }
        if is_live {
            self.orders.wait_while(state, is_held);
        }
        let now = MutexGuard::unlocked(state, || self.now()).filter(|_| is_live);
        let live = now.map(|now| Live { now, latency: state.latency, is_paced: !is_camera });
        let given = state.segment.to_running_time(frame.pts());
        let time = state.timeline.place(given, frame.duration(), live);
        frame.make_mut().set_pts(time);
        frame.make_mut().set_dts(None);

        let mut now = now.filter(|_| !is_camera);
        while let Some(early) =
            now.map(|now| time.saturating_sub(now)).filter(|early| !early.is_zero())
        {
            self.orders.wait_for(state, Duration::from(early));
            self.orders.wait_while(state, is_held);
            let goes_on = !state.is_called_off() && state.intake.is_some();
            now = MutexGuard::unlocked(state, || self.now()).filter(|_| goes_on);
        }
        true
    }

    /// Says that there is no frame, unless one is just being pushed.
    pub fn push_gap(&self) {
        let (Some(_turn), Some(now)) = (self.turn.try_lock(), self.now()) else { return };
        self.start_stream();
        // It ends where a frame that came now would begin.
        let period = silence::clock_time(silence::GAP_PERIOD);
        let end = now.saturating_sub(self.state.lock().latency);
        let start = end.saturating_sub(period);
        let gap = gst::event::Gap::builder(start).duration(end - start).build();
        silence::push_gap(&self.pad, || self.start_segment(), Some(gap));
    }

    /// Call it with no attempt running.
    pub fn push_eos(&self) {
        self.start_stream();
        self.pad.push_event(gst::event::Eos::new());
    }
}

fn ask_downstream(pad: &gst::Pad, query: &mut gst::QueryRef) -> bool {
    match query.view_mut() {
        gst::QueryViewMut::Caps(query) => {
            let allowed = caps::named_memories_only(&pad.peer_query_caps(None));
            let filter = query.filter_owned().unwrap_or_else(gst::Caps::new_any);
            let allowed = allowed
                .intersect_with_mode(&pad.pad_template_caps(), gst::CapsIntersectMode::First);
            query.set_result(&filter.intersect_with_mode(&allowed, gst::CapsIntersectMode::First));
            true
        }
        gst::QueryViewMut::AcceptCaps(query) => {
            let is_taken = !pad.is_linked() || pad.peer_query_accept_caps(&query.caps_owned());
            query.set_result(is_taken);
            true
        }
        _ => pad.peer_query(query),
    }
}
