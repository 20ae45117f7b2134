//! Keeps input buffers until the GPU has read them.
//!
//! Memory that names no stream gives us nothing to order its next writer on. Rather than wait for
//! each frame, we keep it from its pool. A thread lets go of it, since a producer with a small
//! pool would never send the next frame that could prompt us to.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use cudavision_core::gpu::{self, Event, Queue};
use parking_lot::{Condvar, Mutex};

use crate::cuda::backend::{Device, Stream};
use crate::error::Error;

/// Once so many buffers wait, the element waits too. More would only make the producer's pool grow.
const MAX_WAITING: usize = 4;
/// How long a lone buffer waits for company. Waking the thread costs more than a launch.
const LINGER: Duration = Duration::from_millis(1);

#[derive(Default)]
struct Inbox {
    buffers: Vec<gst::Buffer>,
    failure: Option<gpu::Error>,
    is_closed: bool,
}

#[derive(Default)]
struct Shared {
    inbox: Mutex<Inbox>,
    changed: Condvar,
}

pub struct DeferredRelease {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

impl DeferredRelease {
    pub fn start(queue: &Queue<'_>, device: &Arc<Device>, stream: &Stream) -> Result<Self, Error> {
        let shared = Arc::<Shared>::default();
        let (inbox, device, stream) = (shared.clone(), device.clone(), stream.clone());
        let read = Event::for_threads(queue)?;
        let release = move || {
            while let Some(_buffers) = inbox.take() {
                let queue = Queue::enter(&device.gpu, stream.handle());
                if let Err(error) = queue.and_then(|queue| read.synchronize(&queue)) {
                    inbox.inbox.lock().failure = Some(error);
                }
            }
        };
        let thread = std::thread::Builder::new().name("cudavision-keep".into()).spawn(release);
        Ok(Self { shared, thread: Some(thread.map_err(Error::Thread)?) })
    }

    /// Keeps `buffers`, each of one memory, until the work that is now queued has run.
    pub fn keep(&self, mut buffers: Vec<gst::Buffer>) -> gpu::Result<()> {
        let memory = |buffer: &gst::Buffer| buffer.peek_memory(0).as_ptr();
        let mut inbox = self.shared.inbox.lock();
        buffers.retain(|new| inbox.buffers.iter().all(|kept| memory(kept) != memory(new)));
        if !buffers.is_empty() {
            self.shared.changed.wait_while(&mut inbox, |inbox| inbox.buffers.len() >= MAX_WAITING);
            inbox.buffers.append(&mut buffers);
            self.shared.changed.notify_one();
        }
        inbox.failure.take().map_or(Ok(()), Err)
    }
}

impl Shared {
    /// All that is waiting, once there is any; `None` when no more will come.
    fn take(&self) -> Option<Vec<gst::Buffer>> {
        let fewer_than =
            |count| move |inbox: &mut Inbox| inbox.buffers.len() < count && !inbox.is_closed;
        let mut inbox = self.inbox.lock();
        self.changed.wait_while(&mut inbox, fewer_than(1));
        self.changed.wait_while_for(&mut inbox, fewer_than(2), LINGER);
        self.changed.notify_one();
        Some(std::mem::take(&mut inbox.buffers)).filter(|buffers| !buffers.is_empty())
    }
}

impl Drop for DeferredRelease {
    fn drop(&mut self) {
        self.shared.inbox.lock().is_closed = true;
        self.shared.changed.notify_one();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
