//! One run of the element: tells the clips what the two pads bring, and hands their steps on.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cudavision_core::analytics::clips::{Clips, Reordering};
use gst::prelude::*;
use gst::{FlowError, FlowSuccess};
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::ORIGIN;
use super::events::{Events, News};
use super::file::{Cadence, Sample};
use super::settings::Settings;
use super::spool::Spool;
use super::video::{Read, Video};
use super::writer::Reporter;
use crate::base::analyzer::Frames;
use crate::error::Error;
use crate::meta::Frame;

/// A live stream's frames go to the disk's thread together, so often. That saves waking it for each.
pub const TICK: Duration = Duration::from_millis(250);
/// A camera is silent after this long, and after four of its frames.
const SILENCE: Duration = Duration::from_secs(3);
const MAX_SILENCE: Duration = Duration::from_secs(120);
/// Its last clip then waits so long for the exits, which `cudarules` gives after 5 s.
const LINGER: Duration = Duration::from_secs(3);
/// A live stream's events are awaited for so long.
const MAX_LAG: Duration = Duration::from_secs(10);
/// A file's are awaited until they stand still for so long. Before the first, a model may be built.
const STALL: Duration = Duration::from_secs(30);
const FIRST_STALL: Duration = Duration::from_secs(1800);
/// So many frames in a row that cannot be stored are more than a stream's ragged start.
const BAD_FRAMES: u32 = 250;
/// A stop waits so long for a disk that does nothing.
const STOP_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub enum Input {
    Video,
    Events,
}

struct State {
    clips: Clips<Sample, Arc<[u8]>>,
    reordering: Reordering,
    is_live: bool,
    is_playing: bool,
    /// By [`Input`].
    is_flushing: [bool; 2],
    has_ended: [bool; 2],
    /// Both have ended, and the files are closed.
    is_finished: bool,
    last_frame: Option<Instant>,
    /// How many times events have been heard of, and that count when waiting for them was given up.
    news: u64,
    given_up_at: Option<u64>,
    /// The signal came before any frame.
    is_triggered: bool,
    /// The frames in a row that could not be stored, and why the last could not.
    refusals: Option<(u32, String)>,
    has_warned_of_size: bool,
}

pub struct Session {
    pub video: Mutex<Video>,
    pub events: Mutex<Events>,
    pub frames: Frames,
    pub reporter: Arc<Reporter>,
    /// The pads, by [`Input`].
    pads: [gst::Pad; 2],
    state: Mutex<State>,
    /// Wakes the video that waits.
    changed: Condvar,
    spool: Arc<Spool>,
}

impl Session {
    pub fn new(
        element: &gst::Element,
        pads: [gst::Pad; 2],
        settings: Settings,
    ) -> Result<Arc<Self>, Error> {
        let (reporter, for_clips) =
            (Reporter::new(element, settings.folder()?), settings.for_clips());
        let state = State {
            clips: Clips::new(for_clips),
            reordering: Reordering::default(),
            is_live: false,
            is_playing: false,
            is_flushing: [false; 2],
            has_ended: [false; 2],
            is_finished: false,
            last_frame: None,
            news: 0,
            given_up_at: None,
            is_triggered: false,
            refusals: None,
            has_warned_of_size: false,
        };
        Ok(Arc::new(Self {
            video: Mutex::new(Video::new(settings.camera)),
            events: Mutex::default(),
            frames: Frames::default(),
            spool: Spool::new(reporter.clone(), for_clips.max_bytes),
            reporter,
            pads,
            state: Mutex::new(state),
            changed: Condvar::new(),
        }))
    }

    fn warn(&self, text: &str) {
        self.reporter.tell(|element| {
            gst::element_warning!(element, gst::StreamError::Failed, ("{text}"));
        });
    }

    /// Makes a change, and hands on the steps that follow from it.
    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        let awaits = self.pads[Input::Events as usize].is_linked()
            && !state.has_ended[Input::Events as usize];
        state.clips.await_events(awaits);
        let steps = state.clips.decide();
        let cadence =
            Cadence { reordering: state.reordering.depth(), interval: state.clips.interval() };
        self.spool.add(steps, cadence, state.is_live);
        let warns =
            state.clips.has_overflowed() && !std::mem::replace(&mut state.has_warned_of_size, true);
        let is_live = state.is_live;
        drop(state);
        self.changed.notify_all();
        if !is_live {
            self.spool.start();
        }
        if warns {
            self.warn(
                "The video from one key frame to the next is larger than buffer-size, so a clip may \
                 start late or be missed. Raise buffer-size, or the camera's rate of key frames",
            );
        }
    }

    pub fn set_playing(&self, is_playing: bool) {
        self.change(|state| state.is_playing = is_playing);
    }

    pub fn set_live(&self, is_live: bool) {
        self.change(|state| state.is_live = is_live);
    }

    pub fn push_video(&self, buffer: gst::Buffer) -> Result<FlowSuccess, FlowError> {
        self.wait_for_turn(buffer.size())?;
        let read = self.video.lock().read(buffer);
        match read {
            Ok(Some(Read { frame, is_delayed })) => self.change(|state| {
                let time = frame.time;
                state.reordering.note(time, is_delayed);
                state.clips.push(frame);
                if std::mem::take(&mut state.is_triggered) {
                    state.clips.trigger(time);
                }
                if state.is_live {
                    state.clips.know_events_until(time.saturating_sub(MAX_LAG));
                }
                (state.last_frame, state.refusals) = (Some(Instant::now()), None);
            }),
            Ok(None) => {}
            Err(reason) => self.refuse(reason),
        }
        Ok(FlowSuccess::Ok)
    }

    fn refuse(&self, reason: String) {
        self.reporter.tally.lock().drops += 1;
        let mut state = self.state.lock();
        let count = state.refusals.as_ref().map_or(1, |(count, _)| count.saturating_add(1));
        state.refusals = Some((count, reason.clone()));
        drop(state);
        if count == BAD_FRAMES {
            self.warn_of_refusal(&reason);
        }
    }

    fn warn_of_refusal(&self, reason: &str) {
        let text = format!("Cannot record the video. Of its last frame: {reason}");
        self.reporter.warn_of_loss(gst::StreamError::Failed, &text);
    }

    /// Video that is not live waits for PLAYING, for its events and for the disk.
    fn wait_for_turn(&self, bytes: usize) -> Result<(), FlowError> {
        let mut state = self.state.lock();
        let (mut news, mut waited) = (state.news, Duration::ZERO);
        loop {
            if state.is_flushing[Input::Video as usize] {
                return Err(FlowError::Flushing);
            } else if state.is_live {
                return Ok(());
            } else if !state.is_playing {
                self.changed.wait(&mut state);
            } else if state.clips.is_ahead(bytes) && state.given_up_at != Some(state.news) {
                let start = Instant::now();
                self.changed.wait_for(&mut state, TICK);
                let is_stalled = std::mem::replace(&mut news, state.news) == state.news;
                waited = if is_stalled { waited + start.elapsed() } else { Duration::ZERO };
                if waited >= if news == 0 { FIRST_STALL } else { STALL } {
                    state.given_up_at = Some(news);
                    let text = "The events have stalled, so the video goes on without them and clips may be missed. Raise buffer-size";
                    MutexGuard::unlocked(&mut state, || self.warn(text));
                }
            } else if MutexGuard::unlocked(&mut state, || self.spool.wait_for_room(TICK)) {
                return Ok(());
            }
        }
    }

    pub fn push_frames(
        &self,
        frames: &[Frame<'_>],
        pts: Option<gst::ClockTime>,
    ) -> Result<(), Error> {
        for frame in frames {
            let news = self.events.lock().read(frame, pts)?;
            self.push_news(news);
        }
        Ok(())
    }

    fn push_news(&self, News { time, has_event, moves_in_zone, line }: News) {
        self.change(|state| {
            if has_event {
                state.clips.trigger(time);
            } else if moves_in_zone {
                state.clips.extend(time);
            }
            line.into_iter().for_each(|line| state.clips.note(time, line.clone(), line.len()));
            state.clips.know_events_until(time);
            state.news += 1;
        });
    }

    /// A live gap is passed over, since the exits of a silent camera come later with earlier times.
    pub fn push_gap_in_events(&self, end: Duration) {
        self.change(|state| {
            if !state.is_live {
                state.clips.know_events_until(end);
                state.news += 1;
            }
        });
    }

    /// `now` is the running time.
    pub fn trigger(&self, now: Option<gst::ClockTime>) {
        self.change(|state| match now.filter(|_| state.is_live) {
            Some(now) => state.clips.trigger(ORIGIN + now.into()),
            None if state.last_frame.is_some() => state.clips.trigger(state.clips.newest()),
            None => state.is_triggered = true,
        });
    }

    /// Call it every [`TICK`].
    pub fn tick(&self) {
        self.change(|state| {
            let Some(silence) = state.last_frame.filter(|_| state.is_live).map(|it| it.elapsed())
            else {
                return;
            };
            let patience = (4 * state.clips.interval()).clamp(SILENCE, MAX_SILENCE);
            if silence >= patience {
                state.clips.fall_quiet();
            }
            if silence >= patience + LINGER {
                state.clips.know_events_until(state.clips.newest() + state.clips.interval());
            }
        });
        self.spool.start();
    }

    pub fn start_flush(&self, input: Input) {
        self.change(|state| state.is_flushing[input as usize] = true);
    }

    /// Each pad forgets only its own, since the other may have had its flush and new data already.
    pub fn stop_flush(&self, input: Input) {
        self.change(|state| {
            state.is_flushing[input as usize] = false;
            state.resume(input);
            match input {
                Input::Video => state.clips.forget_video(),
                Input::Events => state.clips.forget_events(),
            }
        });
    }

    pub fn start_stream(&self, input: Input) {
        self.change(|state| state.resume(input));
    }

    /// Calls `done` once both inputs have ended and all files are closed.
    pub fn end(self: &Arc<Self>, input: Input, done: impl FnOnce() + Send + 'static) {
        let (mut is_last, mut refusals) = (false, None);
        self.change(|state| {
            state.has_ended[input as usize] = true;
            is_last = self
                .pads
                .iter()
                .zip(state.has_ended)
                .all(|(pad, has_ended)| has_ended || !pad.is_linked());
            if matches!(input, Input::Video) {
                state.clips.fall_quiet();
                refusals = state
                    .refusals
                    .take()
                    .filter(|it| it.0 < BAD_FRAMES && state.last_frame.is_none());
            }
            if is_last {
                state.clips.forget_video();
            }
        });
        refusals.inspect(|(_, reason)| self.warn_of_refusal(reason));
        if is_last {
            let this = self.clone();
            self.spool.when_done(move || {
                let mut state = this.state.lock();
                // A seek may have come meanwhile.
                state.is_finished = state.has_ended[input as usize];
                drop(state);
                this.reporter.tell(|_| done());
            });
        }
    }

    /// Whether the pipeline is to be told of the end now.
    pub fn is_finished_and_playing(&self) -> bool {
        let state = self.state.lock();
        state.is_finished && state.is_playing
    }

    /// Finishes the clips, and waits for the disk.
    pub fn stop(&self) {
        self.change(|state| state.clips.forget_video());
        self.spool.start();
        if !self.spool.wait_until_done(STOP_PATIENCE) {
            self.reporter.fail("the disk does not answer");
        }
        self.reporter.silence();
    }
}

impl State {
    fn resume(&mut self, input: Input) {
        (self.has_ended[input as usize], self.is_finished) = (false, false);
    }
}
