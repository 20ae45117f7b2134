//! Where the cameras' threads meet the one that makes the output.

use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::input::Arrived;
use super::schedule::{Camera, Due, Phase, Schedule};
use crate::log::log;

/// Up to this many, each camera asks the rule whether its frame is worth waking the output thread.
/// The rule goes through all cameras, so with more their threads would keep that one from the lock.
const FEW_CAMERAS: usize = 16;

pub struct Shared {
    pub schedule: Schedule<Arrived>,
    /// What cameras are told: why the output has stopped, if it has.
    pub flow: Result<gst::FlowSuccess, gst::FlowError>,
    /// The output thread is to pause, for a seek or a stop.
    pub(super) is_interrupted: bool,
    /// What was due when the output thread went to sleep. `None` while it is at work.
    sleeps_on: Option<Due>,
    /// The arrivals for which the rule need not be asked.
    quiet_arrivals: usize,
    pub outputs: u64,
}

impl Shared {
    fn count_quiet_arrivals(&mut self) {
        let is_large = self.schedule.cameras.len() > FEW_CAMERAS;
        // `cudafuse`, whose rule is of another kind, takes no more.
        self.quiet_arrivals = if is_large { self.schedule.quiet_arrivals() } else { 0 };
    }
}

pub struct Inbox {
    shared: Mutex<Shared>,
    work: Condvar,
    room: Condvar,
}

impl Default for Inbox {
    fn default() -> Self {
        let (schedule, is_interrupted, sleeps_on, quiet_arrivals, outputs) = Default::default();
        let shared = Shared {
            schedule,
            flow: Ok(gst::FlowSuccess::Ok),
            is_interrupted,
            sleeps_on,
            quiet_arrivals,
            outputs,
        };
        Self { shared: Mutex::new(shared), work: Condvar::new(), room: Condvar::new() }
    }
}

impl Inbox {
    pub fn read<T>(&self, read: impl FnOnce(&Shared) -> T) -> T {
        read(&self.shared.lock())
    }

    /// For counters and the like, which no thread waits on.
    pub fn count<T>(&self, count: impl FnOnce(&mut Shared) -> T) -> T {
        count(&mut self.shared.lock())
    }

    /// Wakes all who wait.
    pub fn change<T>(&self, change: impl FnOnce(&mut Shared) -> T) -> T {
        let result = change(&mut self.shared.lock());
        self.work.notify_one();
        self.room.notify_all();
        result
    }

    pub fn change_camera(&self, source: u32, change: impl FnOnce(&mut Camera<Arrived>)) {
        self.change(|shared| shared.schedule.cameras.get_mut(&source).map(change));
    }

    /// Waits for room only if the camera is not live.
    pub(super) fn push(&self, frame: Arrived) -> Result<gst::FlowSuccess, gst::FlowError> {
        let (source, pad, mut shared) = (frame.source, frame.pad.clone(), self.shared.lock());
        loop {
            shared.flow?;
            match shared.schedule.cameras.get(&source) {
                None | Some(Camera { phase: Phase::Flushing, .. }) => {
                    return Err(gst::FlowError::Flushing);
                }
                Some(camera) if camera.has_room() => break,
                Some(_) => self.room.wait(&mut shared),
            }
        }
        let (now, is_first) = (Instant::now(), shared.schedule.cameras[&source].waiting.is_empty());
        let stale = shared.schedule.push(source, frame, now);
        // Most frames change nothing for the output thread, and waking it costs more than this.
        if is_first && shared.quiet_arrivals > 0 {
            shared.quiet_arrivals -= 1;
        } else if let Some(before) = shared.sleeps_on
            && (shared.schedule.cameras.len() > FEW_CAMERAS || shared.schedule.due(now) != before)
        {
            shared.sleeps_on = None;
            self.work.notify_one();
        }
        drop(shared);
        if stale > 0 {
            log!(
                debug,
                &pad,
                "Dropped {stale} stale frame(s), since downstream is slower than the cameras"
            );
        }
        Ok(gst::FlowSuccess::Ok)
    }

    /// Gives `Due::Nothing` after `patience`, and `None` when interrupted.
    pub(super) fn wait(&self, patience: Duration) -> Option<Due> {
        let mut shared = self.shared.lock();
        let end = Instant::now() + patience;
        while !shared.is_interrupted {
            let now = Instant::now();
            match shared.schedule.due(now) {
                due @ Due::Nothing(deadline) if now < end => {
                    shared.sleeps_on = Some(due);
                    shared.count_quiet_arrivals();
                    self.work.wait_until(&mut shared, deadline.map_or(end, |at| at.min(end)));
                    shared.sleeps_on = None;
                }
                due => return Some(due),
            }
        }
        None
    }
}
