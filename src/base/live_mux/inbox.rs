//! Where the cameras' threads meet the one that makes the output.

use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::camera::{Camera, Due, Phase, Schedule};
use super::pad::Arrived;

pub struct Shared {
    pub schedule: Schedule<Arrived>,
    /// What cameras are told: why the output has stopped, if it has.
    pub flow: Result<gst::FlowSuccess, gst::FlowError>,
    /// While positive, the output thread must not wait: the parent class is about to join it.
    interruptions: u32,
    pub is_stopped: bool,
    pub outputs: u64,
}

pub struct Inbox {
    shared: Mutex<Shared>,
    work: Condvar,
    room: Condvar,
}

impl Default for Inbox {
    fn default() -> Self {
        let shared = Shared {
            schedule: Schedule::default(),
            flow: Ok(gst::FlowSuccess::Ok),
            interruptions: 0,
            is_stopped: false,
            outputs: 0,
        };
        Self { shared: Mutex::new(shared), work: Condvar::new(), room: Condvar::new() }
    }
}

impl Inbox {
    pub fn read<T>(&self, read: impl FnOnce(&Shared) -> T) -> T {
        read(&self.shared.lock())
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

    pub fn interrupted<T>(&self, work: impl FnOnce() -> T) -> T {
        self.change(|shared| shared.interruptions += 1);
        let result = work();
        self.change(|shared| shared.interruptions -= 1);
        result
    }

    /// Waits for room only if the camera is not live.
    pub fn push(&self, source: u32, frame: Arrived) -> Result<gst::FlowSuccess, gst::FlowError> {
        let mut shared = self.shared.lock();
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
        let now = Instant::now();
        let before = shared.schedule.due(now);
        shared.schedule.push(source, frame, now);
        // Most frames change nothing for the output thread, and waking it costs more than this.
        if shared.schedule.due(now) != before {
            self.work.notify_one();
        }
        Ok(gst::FlowSuccess::Ok)
    }

    /// Gives `Due::Nothing` after `patience`, and `None` when interrupted.
    pub fn wait(&self, patience: Duration) -> Option<Due> {
        let mut shared = self.shared.lock();
        let end = Instant::now() + patience;
        while shared.interruptions == 0 && !shared.is_stopped {
            let now = Instant::now();
            match shared.schedule.due(now) {
                Due::Nothing(deadline) if now < end => {
                    self.work.wait_until(&mut shared, deadline.map_or(end, |at| at.min(end)));
                }
                due => return Some(due),
            }
        }
        None
    }
}
