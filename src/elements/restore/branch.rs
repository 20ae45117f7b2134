//! One camera's queue, and the thread that empties it. So a branch that is blocked, or a sink that
//! waits for the others to preroll, holds up no other.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use gst::prelude::*;
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::outlet::{Item, Outlet};
use crate::base::gaps::{GAP_PERIOD, clock_time};

/// The least and the most room of a queue that is not live. The room doubles each time that the
/// queue has been full for `STUCK` while another branch starves: a muxer or an encoder wants more.
const BLOCKING_FRAMES: [usize; 2] = [4, 256];
const STUCK: Duration = Duration::from_millis(100);
/// The same for a live queue. The least is enough for a muxer that waits for another camera's gap.
/// Beyond that it keeps only the frames that are still within the pipeline's latency.
const LIVE_FRAMES: [usize; 2] = [30, 1024];
/// How long a camera may lag behind the first before it counts as silent.
const FIRST_FRAME_PATIENCE: Duration = Duration::from_millis(200);

#[derive(Default)]
struct State {
    items: VecDeque<Item>,
    /// Counts starts and stops. A thread ends when this is no longer its own.
    generation: u64,
    is_flushing: bool,
    is_pushing: bool,
    /// Set from a camera's end to its next frame, or to a flush.
    has_ended: bool,
    is_overflowing: bool,
    doublings: u32,
    latency: Duration,
    /// The running time up to which downstream has had frames or gaps.
    covered: Option<gst::ClockTime>,
    /// While nothing is covered: the first running time, and when to send a gap for it.
    first_gap: Option<(gst::ClockTime, Instant)>,
}

impl State {
    fn takes_items(&self) -> bool {
        self.generation % 2 == 1 && !self.is_flushing
    }
}

#[derive(Default)]
pub struct Branch {
    state: Mutex<State>,
    changed: Condvar,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Branch {
    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        self.changed.notify_all();
    }

    pub fn start(self: &Arc<Self>, outlet: Outlet) -> Result<(), gst::LoggableError> {
        let mut state = self.state.lock();
        *state = State { generation: (state.generation + 1) | 1, ..State::default() };
        let (branch, generation) = (self.clone(), state.generation);
        let thread = std::thread::Builder::new()
            .name(format!("restore:{}", outlet.pad.name()))
            .spawn(move || branch.serve(generation, outlet));
        let thread = thread.map_err(|error| {
            gst::loggable_error!(crate::log::CAT, "Cannot start a thread: {error}")
        })?;
        *self.thread.lock() = Some(thread);
        Ok(())
    }

    pub fn stop(&self) {
        self.change(|state| {
            *state = State { generation: (state.generation | 1) + 1, ..State::default() }
        });
    }

    pub fn join(&self) {
        let thread = self.thread.lock().take();
        let _ = thread.map(JoinHandle::join);
    }

    pub fn begin_flush(&self) {
        self.change(|state| {
            state.is_flushing = true;
            state.items.clear();
        });
    }

    pub fn wait_until_idle(&self) {
        self.changed
            .wait_while(&mut self.state.lock(), |state| state.is_flushing && state.is_pushing);
    }

    pub fn end_flush(&self) {
        self.change(|state| {
            (state.is_flushing, state.covered, state.first_gap) = (false, None, None);
            state.has_ended = false;
            state.items = [Item::Restart].into();
        });
    }

    pub fn expect_frame(&self, time: gst::ClockTime) {
        let mut state = self.state.lock();
        (state.covered, state.first_gap) = (Some(time), None);
    }

    /// The input has reached `time`. Gaps stay a period behind, so that no frame falls into one.
    pub fn advance(&self, time: gst::ClockTime) {
        let (mut state, period) = (self.state.lock(), clock_time(GAP_PERIOD));
        let known = state.covered.or(state.first_gap.map(|(first, _)| first));
        match known {
            None => state.first_gap = Some((time, Instant::now() + FIRST_FRAME_PATIENCE)),
            Some(start) if state.takes_items() && time.saturating_sub(start) >= 2 * period => {
                (state.covered, state.first_gap) = (Some(time - period), None);
                match state.items.back_mut() {
                    Some(Item::Gap(_, end)) => *end = time - period,
                    _ => state.items.push_back(Item::Gap(start, time - period)),
                }
            }
            Some(_) => return,
        }
        self.changed.notify_all();
    }

    pub fn set_latency(&self, latency: Duration) {
        self.state.lock().latency = latency;
    }

    /// This includes a branch that has had no frame yet: its gaps come only as the others' frames go on.
    pub fn is_starving(&self) -> bool {
        let state = self.state.lock();
        !state.has_ended && state.items.is_empty() && !state.is_pushing
    }

    pub fn wait_for_room(&self, another_starves: impl Fn() -> bool) {
        let [least, most] = BLOCKING_FRAMES;
        let is_full = |state: &mut State| {
            state.takes_items() && state.items.len() >= least << state.doublings
        };
        let mut state = self.state.lock();
        while self.changed.wait_while_for(&mut state, is_full, STUCK).timed_out() {
            if least << state.doublings < most && MutexGuard::unlocked(&mut state, &another_starves)
            {
                state.doublings += 1;
            }
        }
    }

    /// Drops the oldest items if there are too many. Gives whether that has just begun.
    pub fn make_room(&self) -> bool {
        let ([least, most], mut state) = (LIVE_FRAMES, self.state.lock());
        let was_overflowing = state.is_overflowing;
        state.is_overflowing &= !state.items.is_empty();
        while state.items.len() >= least {
            let oldest = usize::from(matches!(state.items[0], Item::Restart));
            let is_early =
                |queued: Instant| queued.elapsed() < state.latency && state.items.len() < most;
            if matches!(state.items[oldest], Item::Frame { queued, .. } if is_early(queued)) {
                break;
            }
            state.items.remove(oldest);
            state.is_overflowing = true;
        }
        state.is_overflowing && !was_overflowing
    }

    pub fn offer(&self, item: Item) {
        let mut state = self.state.lock();
        let is_frame = matches!(item, Item::Frame { .. });
        state.has_ended = matches!(item, Item::End) || (state.has_ended && !is_frame);
        if state.takes_items() && (is_frame || !matches!(state.items.back(), Some(Item::End))) {
            if let Some((first, _)) = state.first_gap.take() {
                state.covered = Some(first);
                state.items.push_back(Item::Gap(first, first));
            }
            state.items.push_back(item);
            self.changed.notify_all();
        }
    }

    fn serve(&self, generation: u64, mut outlet: Outlet) {
        let mut state = self.state.lock();
        while state.generation == generation {
            let first_gap = state.first_gap.filter(|_| !state.is_flushing);
            let item = match (state.items.pop_front(), first_gap) {
                (Some(item), _) => item,
                (None, Some((first, due))) if due <= Instant::now() => {
                    (state.covered, state.first_gap) = (Some(first), None);
                    Item::Gap(first, first)
                }
                (None, Some((_, due))) => {
                    self.changed.wait_until(&mut state, due);
                    continue;
                }
                (None, None) => {
                    self.changed.wait(&mut state);
                    continue;
                }
            };
            state.is_pushing = true;
            self.changed.notify_all();
            MutexGuard::unlocked(&mut state, || {
                outlet.send(item);
            });
            state.is_pushing = false;
            self.changed.notify_all();
        }
    }
}
