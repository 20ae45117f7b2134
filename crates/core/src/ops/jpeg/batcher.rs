//! Gathers the frames of all decoders in a context into batches for the hardware.
//!
//! nvJPEG serialises its calls, and spreads only the frames of one call over its engines: on an
//! H100, twelve threads with one frame each reach 825 frames/s, and two with six each 4,700. So the
//! next batch gathers while one runs. There is no worker thread: a batch is run by one of the
//! decoders' threads.
#![allow(unsafe_code, reason = "decodes into device memory")]

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak, mpsc};

use parking_lot::Mutex;

use super::nvjpeg::{self, Image, Object};
use crate::gpu::{Context, Event, OwnedStream, Queue};

/// Two batches may be in flight, so that the host prepares one while the engines decode the other.
const LANES: usize = 2;
/// Larger batches gain little, and delay their first frames.
const MAX_BATCH: usize = 28;

struct Job {
    /// The compressed frame's address. The thread that waits for the job keeps the bytes borrowed.
    address: usize,
    length: usize,
    target: Image,
    /// Each job has its own channel, since a shared condition variable wakes threads one by one
    /// while the engines idle.
    owner: mpsc::Sender<Call>,
}

/// The reason that a job's thread is woken.
enum Call {
    Run(Batch),
    Done(Result<(), String>),
}

struct Batch {
    lane: Lane,
    jobs: Vec<Job>,
}

struct Lane {
    state: Object,
    stream: OwnedStream,
    finished: Event,
}

#[derive(Default)]
struct Line {
    idle: Vec<Lane>,
    waiting: VecDeque<Job>,
}

/// Rounds a batch down to whole rounds of the engines, since on seven engines 8 frames take as long
/// as 14. The remaining frames wait for the next batch.
fn batch_size(waiting: usize, engines: usize) -> usize {
    let most = waiting.min(MAX_BATCH);
    if most > engines { most - most % engines } else { most }
}

pub struct Batcher {
    // This must drop before `handle`, which the lanes' states depend on.
    line: Mutex<Line>,
    /// How many frames the hardware decodes at once, or 0 if the GPU has no JPEG engines.
    engines: usize,
    pub decoders: AtomicUsize,
    pub handle: Object,
    context: Arc<Context>,
}

impl Batcher {
    /// Returns the context's one batcher. Creating it takes up to two seconds on an H100.
    pub fn shared(queue: &Queue<'_>) -> Result<Arc<Self>, String> {
        static LIVE: Mutex<Vec<Weak<Batcher>>> = Mutex::new(Vec::new());
        let mut live = LIVE.lock();
        live.retain(|batcher| batcher.strong_count() > 0);
        let mut known = live.iter().filter_map(Weak::upgrade);
        if let Some(batcher) = known.find(|it| Arc::ptr_eq(&it.context, queue.context())) {
            return Ok(batcher);
        }
        let batcher = Arc::new(nvjpeg::start(|| Self::new(queue))?);
        live.push(Arc::downgrade(&batcher));
        Ok(batcher)
    }

    fn new(queue: &Queue<'_>) -> Result<Self, String> {
        // SAFETY: `destroy` is the destructor for what `create` makes.
        let open = |backend| unsafe {
            Object::new(queue, |made| nvjpeg::create(backend, 0, 0, 0, made), nvjpeg::destroy)
        };
        let hardware = open(nvjpeg::BACKEND_HARDWARE);
        let (mut engines, mut cores) = (u32::from(hardware.is_ok()), 5);
        let handle = hardware.or_else(|_| open(nvjpeg::BACKEND_DEFAULT))?;
        let mut line = Line::default();
        if engines > 0 {
            // SAFETY: the handle is live. Versions without this call support only the A100's five
            // cores.
            let _ = unsafe { nvjpeg::count_engines(handle.raw, &mut engines, &mut cores) };
            for _ in 0..LANES {
                line.idle.push(Lane {
                    // SAFETY: `line` is dropped before the handle, here and in `Self`.
                    state: unsafe { Object::state(queue, &handle)? },
                    stream: OwnedStream::new(queue.context()).map_err(|it| it.to_string())?,
                    finished: Event::for_threads(queue).map_err(|it| it.to_string())?,
                });
            }
        }
        let (engines, context) = ((engines * cores) as usize, queue.context().clone());
        Ok(Self { line: line.into(), engines, decoders: 0.into(), handle, context })
    }

    pub fn has_hardware(&self) -> bool {
        self.engines > 0
    }

    /// Blocks until the frame is decoded. A bad frame fails its whole batch.
    ///
    /// # Safety
    /// The hardware supports the frame, and `target` holds its planes, which no queued work uses.
    pub unsafe fn decode(&self, bytes: &[u8], target: Image) -> Result<(), String> {
        let (owner, calls) = mpsc::channel();
        let address = bytes.as_ptr().expose_provenance();
        let job = Job { address, length: bytes.len(), target, owner };
        if let Some(batch) = self.due_after(|line| line.waiting.push_back(job)) {
            self.run(batch);
        }
        loop {
            match calls.recv().map_err(|_| "its batch was abandoned")? {
                Call::Run(batch) => self.run(batch),
                Call::Done(outcome) => return outcome,
            }
        }
    }

    /// Applies `change` to the waiting line, and takes the batch that is then due, if any.
    fn due_after(&self, change: impl FnOnce(&mut Line)) -> Option<Batch> {
        let mut line = self.line.lock();
        change(&mut line);
        let company = self.decoders.load(Ordering::Relaxed).div_ceil(LANES).min(self.engines);
        // If no batch is in flight, start at once rather than wait for more frames.
        let least = if line.idle.len() == LANES { 1 } else { company.max(1) };
        let count = line.waiting.len();
        let lane = line.idle.pop_if(|_| count >= least)?;
        Some(Batch { lane, jobs: line.waiting.drain(..batch_size(count, self.engines)).collect() })
    }

    /// Decodes a batch and wakes its threads. No wake-up is lost, since each thread listens until
    /// its job is done.
    fn run(&self, Batch { lane, jobs }: Batch) {
        let outcome = self.decode_together(&lane, &jobs);
        if let Some(next) = self.due_after(|line| line.idle.push(lane)) {
            let _ = next.jobs[0].owner.clone().send(Call::Run(next));
        }
        for job in jobs {
            let _ = job.owner.send(Call::Done(outcome.clone()));
        }
    }

    fn decode_together(&self, lane: &Lane, jobs: &[Job]) -> Result<(), String> {
        let queue =
            Queue::enter(&self.context, lane.stream.handle()).map_err(|it| it.to_string())?;
        let starts = jobs.iter().map(|job| std::ptr::with_exposed_provenance(job.address));
        let starts: Vec<_> = starts.collect();
        let (lengths, mut targets): (Vec<_>, Vec<_>) =
            jobs.iter().map(|job| (job.length, job.target)).unzip();
        let (handle, state, stream) = (self.handle.raw, lane.state.raw, queue.stream().raw() as _);
        // SAFETY: we own the lane, and each job's thread stays blocked until we have synchronized.
        let queued = unsafe {
            nvjpeg::begin_batch(handle, state, jobs.len() as i32, 1, nvjpeg::OUTPUT_YUV).and_then(
                |()| {
                    let (starts, lengths) = (starts.as_ptr(), lengths.as_ptr());
                    nvjpeg::decode_batch(
                        handle,
                        state,
                        starts,
                        lengths,
                        targets.as_mut_ptr(),
                        stream,
                    )
                },
            )
        };
        // Sleep on the event, since nvJPEG would spin if it were called again before this work
        // ended.
        queued.and(lane.finished.synchronize(&queue).map_err(|it| it.to_string()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_first_round_may_leave_engines_idle() {
        let waiting = [1, 6, 7, 8, 13, 14, 100];
        assert_eq!(waiting.map(|it| batch_size(it, 7)), [1, 6, 7, 7, 7, 14, 28]);
        assert_eq!(waiting.map(|it| batch_size(it, 5)), [1, 5, 5, 5, 10, 10, 25]);
        assert_eq!(waiting.map(|it| batch_size(it, 56)), [1, 6, 7, 8, 13, 14, 28]);
    }
}
