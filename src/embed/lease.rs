//! Guards the pipeline's CUDA memory while the application's GPU work reads it.
//!
//! Pools reuse memory without synchronizing. So when the lease ends, the memory's stream waits on
//! an event that follows the readers' work. If the memory has no stream, the host waits instead.

use std::sync::Arc;

use cudavision_core::gpu::{self, Event, Queue, StreamHandle};
use parking_lot::Mutex;

use crate::cuda::gstcuda::{CudaContext, CudaMemory, CudaStream};
use crate::error::Error;

#[derive(Default)]
struct Readers {
    streams: Vec<StreamHandle>,
    may_be_any: bool,
}

pub struct Lease {
    pub context: CudaContext,
    gpu: Arc<gpu::Context>,
    /// The stream of each memory, if it has one.
    owners: Vec<Option<CudaStream>>,
    readers: Mutex<Readers>,
}

impl Lease {
    /// Returns `None` if there are no memories, or if they are in different contexts.
    pub fn new(memories: &[CudaMemory<'_>]) -> Result<Option<Self>, Error> {
        let context = memories.first().map(|first| first.context());
        let Some(context) = context.filter(|context| memories.iter().all(|it| it.is_in(context)))
        else {
            return Ok(None);
        };
        let owners = memories.iter().map(|memory| memory.stream()).collect();
        Ok(Some(Self {
            gpu: context.to_gpu_context()?,
            context,
            owners,
            readers: Mutex::default(),
        }))
    }

    pub fn is_in_primary_context(&self) -> Result<bool, Error> {
        Ok(gpu::PrimaryContext::retain(self.context.ordinal())?.handle() == self.gpu.handle())
    }

    fn owners(&self) -> impl Iterator<Item = StreamHandle> {
        self.owners.iter().flatten().map(CudaStream::handle)
    }

    /// Makes later work on `reader` wait until the memory has been written.
    pub fn order_onto(&self, reader: StreamHandle) -> Result<(), Error> {
        let queue = Queue::enter(&self.gpu, reader)?;
        let written = Event::for_streams(&queue)?;
        Ok(self.owners().try_for_each(|owner| written.order(owner, reader))?)
    }

    pub fn wait(&self) -> Result<(), Error> {
        Ok(self.owners().try_for_each(|owner| {
            let queue = Queue::enter(&self.gpu, owner)?;
            Event::for_threads(&queue)?.synchronize(&queue)
        })?)
    }

    /// Registers a stream that reads the memory. `None` stands for all streams of the context.
    pub fn add_reader(&self, stream: Option<StreamHandle>) {
        let mut readers = self.readers.lock();
        match stream {
            Some(stream) if !readers.streams.contains(&stream) => readers.streams.push(stream),
            stream => readers.may_be_any |= stream.is_none(),
        }
    }

    fn hold_owners(&self, queue: &Queue<'_>, reader: Option<StreamHandle>) -> gpu::Result<()> {
        let read = Event::for_threads(queue)?;
        reader.map_or_else(|| read.record_context(queue), |reader| read.record(reader))?;
        if self.owners.iter().any(Option::is_none) {
            return read.wait();
        }
        self.owners().try_for_each(|owner| read.wait_event(owner))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let Readers { streams, may_be_any } = std::mem::take(self.readers.get_mut());
        let readers = if may_be_any { vec![None] } else { streams.into_iter().map(Some).collect() };
        for reader in readers {
            let Ok(queue) = Queue::enter(&self.gpu, StreamHandle::DEFAULT) else { return };
            // Drivers before CUDA 12.5 cannot record a whole context.
            let _ = self.hold_owners(&queue, reader).or_else(|_| queue.synchronize_context());
        }
    }
}
