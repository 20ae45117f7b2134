//! The frames that wait at each pad. It is told the time, and never waits.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use gst::ClockTime;

/// How many frames a camera that is not live may get ahead.
const MAX_BLOCKING_FRAMES: usize = 3;
/// Past either of these limits, a live camera's oldest frame gives way to a newer one. They ride
/// out the burst with which a jitter buffer starts, and a few frame times of delay downstream.
const MAX_LIVE_FRAMES: usize = 10;
const MAX_LIVE_WAIT: Duration = Duration::from_millis(200);

pub trait Timed {
    /// The running times at which a frame starts and ends, if it has a length.
    fn span(&self) -> Option<[ClockTime; 2]>;

    fn start(&self) -> Option<ClockTime> {
        self.span().map(|[start, _]| start)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Running,
    /// It has said that no frame is coming for now.
    InGap,
    Flushing,
    Ended,
    /// Its last frame has left, and downstream knows.
    Gone,
}

pub struct Camera<T> {
    /// Its frames, each with its time of arrival.
    pub waiting: VecDeque<(T, Instant)>,
    /// The frame that is used again until there is a newer one.
    pub current: Option<(T, Instant)>,
    /// Whether `current` has yet to be part of an output.
    pub is_current_new: bool,
    /// Its place in the line. A dropped frame does not lose it, or a fast camera could starve.
    pub ticket: u64,
    /// How many slots each of its frames takes.
    pub slots: usize,
    pub phase: Phase,
    pub is_linked: bool,
    /// It has been sent a flushing seek, and its frames are still those from before.
    pub awaits_flush: bool,
    /// The running time at which its last taken frame ended.
    pub position: Option<ClockTime>,
    /// `None` until upstream answers a latency query.
    pub is_live: Option<bool>,
    pub latency: Duration,
    pub frames: u64,
    pub drops: u64,
    /// Frames that grew stale while downstream was being set up, which is no camera's fault.
    pub setup_drops: u64,
    pub last_arrival: Option<Instant>,
    /// How long its latest frame waited for a batch.
    pub last_wait: Duration,
    /// The warning about its last frame, if that was dropped with one.
    pub last_warning: Option<String>,
}

impl<T> Default for Camera<T> {
    fn default() -> Self {
        Self {
            waiting: VecDeque::new(),
            current: None,
            is_current_new: false,
            ticket: 0,
            slots: 1,
            phase: Phase::Running,
            is_linked: false,
            awaits_flush: false,
            position: None,
            is_live: None,
            latency: Duration::ZERO,
            frames: 0,
            drops: 0,
            setup_drops: 0,
            last_arrival: None,
            last_wait: Duration::ZERO,
            last_warning: None,
        }
    }
}

impl<T> Camera<T> {
    pub fn has_room(&self) -> bool {
        self.is_live == Some(true) || self.waiting.len() < MAX_BLOCKING_FRAMES
    }

    pub fn flush(&mut self) {
        self.waiting.clear();
        (self.current, self.position) = (None, None);
    }

    /// A new peer may not be as live as the old one.
    pub fn set_linked(&mut self, is_linked: bool) {
        self.is_linked = is_linked;
        self.is_live.take_if(|_| is_linked);
    }

    pub fn restart(&mut self) {
        *self = Self { is_linked: self.is_linked, ..Self::default() };
    }

    /// Whether a frame may yet come, and none has.
    pub fn is_awaited(&self) -> bool {
        let is_expected = matches!(self.phase, Phase::Running | Phase::Flushing);
        self.is_linked && is_expected && self.waiting.is_empty()
    }

    pub fn drop_stale_frames(&mut self, now: Instant) {
        self.drops += self.remove_stale_frames(now);
    }

    fn remove_stale_frames(&mut self, now: Instant) -> u64 {
        let before = self.waiting.len();
        while self.is_live == Some(true)
            && self.waiting.len() > 1
            && (self.waiting.len() > MAX_LIVE_FRAMES || now - self.waiting[0].1 > MAX_LIVE_WAIT)
        {
            self.waiting.pop_front();
        }
        (before - self.waiting.len()) as u64
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Due {
    Output,
    /// That camera's end is to be announced.
    End(u32),
    EndOfStream,
    /// Nothing, until something changes or that time comes.
    Nothing(Option<Instant>),
}

/// An element's way to tell what is due.
pub type Rule<T> = fn(&Schedule<T>, Instant) -> Due;

pub struct Schedule<T> {
    pub cameras: BTreeMap<u32, Camera<T>>,
    pub rule: Rule<T>,
    /// How many slots one output has.
    pub slots: usize,
    pub timeout: Duration,
    pub tickets: u64,
    /// For an output of a steady rate: its next running time, and if it is live, when that comes.
    pub next_output: (ClockTime, Option<Instant>),
    /// When the first frame of any camera came, since the start or a flushing seek.
    pub first_arrival: Option<Instant>,
    /// Downstream has new caps, and may be building a model for them.
    pub is_negotiating: bool,
    /// The cameras' branches meet again downstream, so one that falls behind holds up the others.
    pub is_mixed: bool,
}

impl<T> Default for Schedule<T> {
    fn default() -> Self {
        let (cameras, timeout, next_output) = Default::default();
        Self {
            cameras,
            rule: |_, _| Due::Nothing(None),
            slots: 1,
            timeout,
            tickets: 0,
            next_output,
            first_arrival: None,
            is_negotiating: false,
            is_mixed: false,
        }
    }
}

impl<T> Schedule<T> {
    pub fn is_live(&self) -> bool {
        self.cameras.values().any(|camera| camera.is_live == Some(true))
    }

    pub fn latency(&self) -> Duration {
        self.cameras.values().map(|camera| camera.latency).max().unwrap_or_default()
    }

    pub fn linked(&self) -> usize {
        self.cameras.values().filter(|camera| camera.is_linked).count()
    }

    /// Gives how many stale frames have made way for it.
    pub fn push(&mut self, source: u32, frame: T, now: Instant) -> u64 {
        let Some(camera) = self.cameras.get_mut(&source) else { return 0 };
        self.first_arrival.get_or_insert(now);
        if camera.waiting.is_empty() {
            self.tickets += 1;
            camera.ticket = self.tickets;
        }
        (camera.phase, camera.last_arrival) = (Phase::Running, Some(now));
        camera.waiting.push_back((frame, now));
        let stale = camera.remove_stale_frames(now);
        *if self.is_negotiating { &mut camera.setup_drops } else { &mut camera.drops } += stale;
        stale
    }

    /// A live camera that has lost frames meanwhile goes on from its newest, since a backlog
    /// would only be dropped next.
    pub fn end_negotiation(&mut self, now: Instant) {
        self.is_negotiating = false;
        for camera in self.cameras.values_mut() {
            camera.setup_drops += camera.remove_stale_frames(now);
            if camera.setup_drops > 0 {
                let backlog = camera.waiting.drain(..camera.waiting.len().saturating_sub(1));
                camera.setup_drops += backlog.count() as u64;
            }
        }
    }

    /// How many cameras may send a frame, where they have none waiting, before that can change
    /// what is due. It holds for a rule that waits for the slots to fill or for the last camera.
    pub fn quiet_arrivals(&self) -> usize {
        let (mut filled, mut awaited, mut widest) = (0, 0_usize, 1);
        for camera in self.cameras.values() {
            filled += if camera.waiting.is_empty() { 0 } else { camera.slots };
            (awaited, widest) =
                (awaited + usize::from(camera.is_awaited()), camera.slots.max(widest));
        }
        let room = self.slots.saturating_sub(filled) / widest;
        if filled == 0 { 0 } else { awaited.min(room).saturating_sub(1) }
    }

    pub fn due(&self, now: Instant) -> Due {
        let is_seeking = self.cameras.values().any(|camera| camera.awaits_flush);
        if is_seeking { Due::Nothing(None) } else { (self.rule)(self, now) }
    }
}
