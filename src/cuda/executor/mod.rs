//! Runs work on one CUDA stream. It owns staging, stream order, waits and the release of inputs.
//!
//! The thread waits only for what stream order cannot do: a result that is needed on the host, or
//! memory that cannot name our stream.

mod guard;
mod release;
mod staging;
mod submission;

use std::sync::Arc;

use cudavision_core::gpu::{Event, Queue};

use self::release::DeferredRelease;
use self::staging::Staging;
pub use self::submission::Submission;
use super::backend::{Device, Stream};
use crate::error::Error;

/// Dropping it waits for its work. So declare it before the fields that hold memory of that work.
pub struct Executor {
    staging: Staging,
    release: Option<DeferredRelease>,
    lane: Lane,
}

/// A stream, with the events that order it and wait for it.
struct Lane {
    handover: Event,
    finished: Event,
    stream: Stream,
    device: Arc<Device>,
}

impl Lane {
    fn queue(&self) -> Result<Queue<'_>, Error> {
        Ok(Queue::enter(&self.device.gpu, self.stream.handle())?)
    }

    fn synchronize(&self) -> Result<(), Error> {
        Ok(self.finished.synchronize(&self.queue()?)?)
    }

    /// Makes the later work of `other`, which may be in another context, wait for what is queued.
    fn precede(&self, other: &Self) -> Result<(), Error> {
        self.handover.record(self.queue()?.stream())?;
        Ok(self.handover.wait_event(other.queue()?.stream())?)
    }
}

impl Executor {
    pub fn new(device: Arc<Device>, stream: Stream) -> Result<Self, Error> {
        let queue = Queue::enter(&device.gpu, stream.handle())?;
        let (handover, finished) = (Event::for_streams(&queue)?, Event::for_threads(&queue)?);
        drop(queue);
        let lane = Lane { handover, finished, stream, device };
        Ok(Self { staging: Staging::default(), release: None, lane })
    }

    pub fn device(&self) -> &Arc<Device> {
        &self.lane.device
    }

    pub fn stream(&self) -> &Stream {
        &self.lane.stream
    }

    /// For loading kernels and allocating. Work on a buffer goes through [`Self::submit`].
    pub fn queue(&self) -> Result<Queue<'_>, Error> {
        self.lane.queue()
    }

    /// Sleeps until all that is queued has run.
    pub fn synchronize(&self) -> Result<(), Error> {
        self.lane.synchronize()
    }

    /// Calls `work` to queue launches on the buffers that it declares to the submission. When this
    /// returns, with an error too, those buffers may be pushed or dropped.
    pub fn submit<'a, T>(
        &'a mut self,
        work: impl FnOnce(&mut Submission<'a>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut submission = Submission::new(&self.lane, &mut self.staging)?;
        let result = work(&mut submission);
        let result = result.and_then(|value| submission.finish(&mut self.release).map(|()| value));
        result.inspect_err(|_| drop(self.lane.synchronize()))
    }

    /// Frees the staging memory of the sources that `is_kept` turns down.
    pub fn retain_sources(&mut self, is_kept: impl Fn(u32) -> bool) -> Result<(), Error> {
        if !self.staging.inputs.keys().all(|&(source, _)| is_kept(source)) {
            self.synchronize()?;
            self.staging.inputs.retain(|&(source, _), _| is_kept(source));
        }
        Ok(())
    }
}

impl Drop for Executor {
    fn drop(&mut self) {
        let _ = self.synchronize();
    }
}
