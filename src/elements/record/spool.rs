//! The jobs that wait for the disk. A shared thread does them, and leaves when there are none, so
//! no streaming thread ever touches the disk.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use gst::prelude::*;
use parking_lot::{Condvar, Mutex};

use super::Record;
use super::file::Cadence;
use super::writer::{Job, Reporter, Step, Writer};
use crate::base::pads;

/// A minute at 4 Mbit/s. It comes on top of what may be held for one event.
const MAX_BACKLOG: usize = 32 << 20;
/// A file that is not live is read only so far ahead of the disk.
const READ_AHEAD: usize = 4 << 20;
/// What a job costs beside its bytes.
const JOB_OVERHEAD: usize = 256;

#[derive(Default)]
struct Jobs {
    waiting: VecDeque<Job>,
    bytes: usize,
    is_busy: bool,
    /// Frames are being dropped, until the disk has half caught up.
    is_dropping: bool,
    owes_warning: bool,
    /// The last clip of which a frame was taken.
    last_clip: Option<u64>,
    when_done: Option<Box<dyn FnOnce() + Send>>,
}

pub struct Spool {
    jobs: Mutex<Jobs>,
    progress: Condvar,
    max_bytes: usize,
    writer: Mutex<Writer>,
    reporter: Arc<Reporter>,
}

fn bytes_of(job: &Job) -> usize {
    JOB_OVERHEAD
        + match job {
            Job::Step(Step::Frame(_, sample), _) => sample.buffer.size(),
            Job::Step(Step::Note(_, line), _) => line.len(),
            _ => 0,
        }
}

impl Jobs {
    fn push(&mut self, job: Job) {
        self.bytes += bytes_of(&job);
        self.waiting.push_back(job);
    }
}

impl Spool {
    pub fn new(reporter: Arc<Reporter>, held_bytes: usize) -> Arc<Self> {
        let (jobs, progress) = Default::default();
        let writer = Mutex::new(Writer::new(reporter.clone()));
        Arc::new(Self { jobs, progress, max_bytes: held_bytes + MAX_BACKLOG, writer, reporter })
    }

    /// The steps wait for [`Self::start`]. If `may_drop`, those that do not fit are dropped.
    pub fn add(&self, steps: Vec<Step>, cadence: Cadence, may_drop: bool) {
        let mut jobs = self.jobs.lock();
        for step in steps {
            let limit = if jobs.is_dropping { self.max_bytes / 2 } else { self.max_bytes };
            let is_full = may_drop && jobs.bytes > limit;
            match step {
                Step::Frame(clip, _) if is_full => {
                    let mut tally = self.reporter.tally.lock();
                    tally.drops += 1;
                    if !std::mem::replace(&mut jobs.is_dropping, true) {
                        (tally.losses_ahead, jobs.owes_warning) = (tally.losses_ahead + 1, true);
                        jobs.push(Job::Loss(clip));
                    }
                    continue;
                }
                Step::Frame(clip, _) => (jobs.is_dropping, jobs.last_clip) = (false, Some(clip)),
                Step::Note(..) if is_full => continue,
                // A disk that hangs for days must not collect these.
                Step::End(clip) | Step::Close(clip) if Some(clip) > jobs.last_clip => continue,
                _ => {}
            }
            jobs.push(Job::Step(step, cadence));
        }
    }

    /// Has the waiting jobs done. Call it with no lock held, since it may post a warning.
    pub fn start(self: &Arc<Self>) {
        let mut jobs = self.jobs.lock();
        let has_work = !jobs.waiting.is_empty() || jobs.when_done.is_some();
        let (starts, warns) = (has_work && !jobs.is_busy, std::mem::take(&mut jobs.owes_warning));
        jobs.is_busy |= starts;
        drop(jobs);
        if warns {
            self.reporter.fail("the disk is too slow");
        }
        if let Some(element) = self.reporter.element().filter(|_| starts) {
            let this = self.clone();
            element.call_async(move |element| {
                pads::guarded(Some(element.upcast_ref()), (), |_: &Record| this.work())
            });
        }
    }

    /// Calls `done` once all jobs are.
    pub fn when_done(self: &Arc<Self>, done: impl FnOnce() + Send + 'static) {
        self.jobs.lock().when_done = Some(Box::new(done));
        self.start();
    }

    fn work(&self) {
        let mut jobs = self.jobs.lock();
        while let Some(job) = jobs.waiting.pop_front() {
            jobs.bytes -= bytes_of(&job);
            if jobs.bytes <= READ_AHEAD / 2 {
                self.progress.notify_all();
            }
            parking_lot::MutexGuard::unlocked(&mut jobs, || self.writer.lock().run(job));
        }
        jobs.is_busy = false;
        let done = jobs.when_done.take();
        drop(jobs);
        self.progress.notify_all();
        done.into_iter().for_each(|done| done());
    }

    /// Gives false if there is still none after `patience`.
    pub fn wait_for_room(&self, patience: Duration) -> bool {
        let mut jobs = self.jobs.lock();
        if jobs.bytes > READ_AHEAD {
            self.progress.wait_for(&mut jobs, patience);
        }
        jobs.bytes <= READ_AHEAD
    }

    /// Gives false if the disk has done no job for `patience`. The jobs are then left to it.
    pub fn wait_until_done(&self, patience: Duration) -> bool {
        let mut jobs = self.jobs.lock();
        while jobs.is_busy {
            let left = jobs.waiting.len();
            self.progress.wait_while_for(&mut jobs, |jobs| jobs.is_busy, patience);
            if jobs.is_busy && jobs.waiting.len() == left {
                return false;
            }
        }
        true
    }
}
