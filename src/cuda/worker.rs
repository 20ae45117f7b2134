//! A stream to work on, with the events that order it and wait for it.

use std::sync::Arc;

use cudavision_core::gpu::{Event, Queue};

use crate::cuda::backend::{Device, Stream};
use crate::cuda::guard::StreamGuard;
use crate::error::Error;

pub struct Worker {
    handover: Event,
    finished: Event,
    pub stream: Stream,
    pub device: Arc<Device>,
}

impl Worker {
    pub fn new(device: Arc<Device>, stream: Stream) -> Result<Self, Error> {
        let queue = Queue::enter(&device.gpu, stream.handle())?;
        let (handover, finished) = (Event::for_streams(&queue)?, Event::for_threads(&queue)?);
        drop(queue);
        Ok(Self { handover, finished, stream, device })
    }

    pub fn queue(&self) -> Result<Queue<'_>, Error> {
        Ok(Queue::enter(&self.device.gpu, self.stream.handle())?)
    }

    pub fn loan(&self) -> StreamGuard<'_> {
        StreamGuard::new(self.stream.handle(), &self.handover)
    }

    /// Sleeps until all that is queued has run.
    pub fn synchronize(&self) -> Result<(), Error> {
        Ok(self.finished.synchronize(&self.queue()?)?)
    }

    /// Ends a loan whose work is queued. It waits only if the lent memory has no stream to be
    /// ordered with, or if ours is one that no output can name.
    pub fn settle(&self, loan: StreamGuard<'_>) -> Result<(), Error> {
        let must_wait = loan.has_unordered() || self.stream.shared().is_none();
        if must_wait { self.synchronize() } else { loan.give_back() }
    }

    /// Holds the later work of `other`, which may be in another context, for what is queued here.
    pub fn precede(&self, other: &Self) -> Result<(), Error> {
        self.handover.record(self.queue()?.stream())?;
        Ok(self.handover.wait_event(other.queue()?.stream())?)
    }
}
