//! What the threads of a running source share.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cudavision_core::analytics::interval_of;
use gst::prelude::*;
use parking_lot::{Condvar, Mutex};

use super::Config;
use super::encoded::Encoded;
use super::playout::Playout;
use super::reason::reason_of;
use super::retime::Origin;
use super::thin::Selection;
use super::timeline::{Clock, Timeline};
use super::watchdog;
use crate::base::gaps::SILENCE;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Blame {
    Source,
    Login,
    MaybeTheDecoder,
}

/// Why an attempt is over.
pub enum Outcome {
    Ended,
    Failed {
        reason: String,
        blame: Blame,
    },
    /// Downstream wants no more.
    Refused,
}

impl Outcome {
    pub fn failed(reason: impl Into<String>) -> Self {
        Self::Failed { reason: reason.into(), blame: Blame::Source }
    }
}

/// What starts afresh with each attempt.
#[derive(Default)]
pub struct Progress {
    pub intake: Option<gst::Pad>,
    /// The pad that a decoder is linked to, if there is one.
    pub compressed: Option<gst::Pad>,
    pub outcome: Option<Outcome>,
    /// It stays set once the supervisor has taken the outcome.
    pub has_failed: bool,
    /// The server has said how long the stream is.
    pub has_length: bool,
    /// The frames come as fast as they are taken, so when they come says nothing.
    pub is_paced: bool,
    pub origin: Origin,
    pub last_packet: Option<Instant>,
    /// The numbers of the last compressed frames that entered the queue, and that left it.
    pub arrived: u64,
    pub taken: u64,
    pub has_key_frame: bool,
    /// Whether it has a decoder, and how many frames have come out: of that, or else compressed.
    pub decodes: bool,
    pub frames: u64,
    /// Since when such a frame has been awaited. `None` while one is being delivered.
    pub waiting_since: Option<Instant>,
    /// The decoder's.
    pub segment: gst::FormattedSegment<gst::ClockTime>,
}

impl Progress {
    pub fn has_backlog(&self) -> bool {
        self.arrived > self.taken
    }
}

#[derive(Default)]
pub struct State {
    pub is_playing: bool,
    pub is_stopping: bool,
    pub wants_eos: bool,
    /// A plain file is kept at its end, since a seek may follow.
    pub is_at_end: bool,
    /// The pad has had a peer since the start.
    pub was_linked: bool,
    pub encoded: Option<Arc<Encoded>>,
    pub attempt: Progress,
    /// Our own, and the pipeline's.
    pub latency: gst::ClockTime,
    pub pipeline_latency: gst::ClockTime,
    /// The running time when it was last read, which stands still unless playing.
    now: gst::ClockTime,
    pub timeline: Timeline,
    pub playout: Playout,
    pub selection: Option<Selection>,
    /// Whether the last decoder that gave a frame was on the GPU.
    pub uses_gpu: bool,
    pub decoded: u64,
    pub frames: u64,
    pub drops: u64,
    /// Goes on with a supervisor that has given up its thread.
    pub resume: Option<Box<dyn FnOnce() + Send>>,
}

impl State {
    pub fn is_called_off(&self) -> bool {
        self.is_stopping || self.wants_eos
    }

    /// For how long a frame has been awaited, if one is.
    pub fn silence(&self) -> Option<Duration> {
        self.attempt.waiting_since.filter(|_| self.is_playing).map(|since| since.elapsed())
    }

    /// Whether a frame that waits has no reason to wait any longer.
    pub fn is_attempt_over(&self) -> bool {
        self.is_called_off() || self.attempt.intake.is_none()
    }
}

pub struct Feed {
    pub config: Config,
    pub pad: gst::Pad,
    pub group: gst::GroupId,
    pub state: Mutex<State>,
    /// Wakes the supervisor.
    pub news: Condvar,
    /// Wakes a frame that waits for its time.
    pub orders: Condvar,
}

impl Feed {
    pub fn new(config: Config, pad: gst::Pad) -> Arc<Self> {
        let (latency, was_linked) = (config.least_latency(), pad.is_linked());
        let (interval, keys_only) =
            (interval_of(config.settings.max_rate), config.settings.key_frames_only);
        let (selection, playout) =
            (Selection::new(interval, keys_only), Playout::new(interval, keys_only));
        let state =
            Mutex::new(State { latency, was_linked, selection, playout, ..State::default() });
        let group = gst::GroupId::next();
        Arc::new(Self { config, pad, group, state, news: Condvar::new(), orders: Condvar::new() })
    }

    pub fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        let resume = state.resume.take();
        drop(state);
        resume.into_iter().for_each(watchdog::spawn);
        self.news.notify_all();
        self.orders.notify_all();
    }

    /// Whether a camera has been quiet for so long that its supervisor has work to do.
    pub fn is_overdue(&self, state: &State) -> bool {
        let timeout = Duration::from_millis(self.config.settings.timeout.into());
        let patience = if timeout.is_zero() { SILENCE } else { SILENCE.min(timeout) };
        !self.config.is_file() && state.silence().is_some_and(|silence| silence >= patience)
    }

    /// Only the first outcome counts: the rest follow from it.
    pub fn report(&self, outcome: Outcome) {
        self.change(|state| {
            state.attempt.has_failed |= matches!(outcome, Outcome::Failed { .. });
            state.attempt.outcome.get_or_insert(outcome);
        });
    }

    pub fn report_error(&self, message: &gst::message::Error) {
        let (error, debug) = (message.error(), message.debug().unwrap_or_default());
        let blame = match error.kind::<gst::ResourceError>() {
            Some(gst::ResourceError::NotAuthorized) => Blame::Login,
            Some(_) => Blame::Source,
            None => Blame::MaybeTheDecoder,
        };
        let refusal = self.config.verifier.as_ref().and_then(|it| it.refusal());
        let reason = refusal.unwrap_or_else(|| {
            let reason = reason_of(&error, &debug, self.config.decoders.allows_software);
            self.config.address.redacted(&reason)
        });
        self.report(Outcome::Failed { reason, blame });
    }

    /// GIO asks about the certificate of a TLS session that it resumes, and ignores the answer.
    pub fn ends_if_distrusted(&self) -> bool {
        let refusal = self.config.verifier.as_ref().and_then(|it| it.refusal());
        refusal.map(|reason| self.report(Outcome::failed(reason))).is_some()
    }

    /// The attempt's last source pad, which takes the events and queries that go upstream.
    pub fn last_pad(&self) -> Option<gst::Pad> {
        let attempt = &self.state.lock().attempt;
        attempt.intake.as_ref()?.peer().or_else(|| attempt.compressed.clone())
    }

    pub fn encoded(&self) -> Option<Arc<Encoded>> {
        self.state.lock().encoded.clone()
    }

    pub fn close_encoded(&self) {
        let encoded = self.state.lock().encoded.take();
        encoded.inspect(|it| it.close());
    }

    /// Whether decoded frames are wanted, and the attempt makes none yet.
    pub fn lacks_decoder(&self, state: &State) -> bool {
        !state.attempt.decodes && (state.encoded.is_none() || self.pad.is_linked())
    }

    /// `None` unless the source is live. Call it with the state unlocked.
    pub fn clock(&self) -> Option<Clock> {
        let element = self.pad.parent_element().filter(|_| self.config.is_live())?;
        let now = element.current_running_time();
        let mut state = self.state.lock();
        state.now = now.filter(|_| state.is_playing).unwrap_or(state.now);
        Some(Clock { now: state.now, latency: state.latency.max(state.pipeline_latency) })
    }
}
