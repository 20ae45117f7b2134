//! Streams. Work runs only when something waits for it, so a missing wait gives wrong pixels.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

/// How a thread waits.
#[derive(Clone, Copy, PartialEq)]
pub enum Waiting {
    Asleep,
    /// The driver's default, which takes a core.
    Spinning,
}

pub enum Work {
    Device(Box<dyn FnOnce() + Send>),
    Host(Box<dyn FnOnce() + Send>),
    After(Point),
}

#[derive(Default)]
struct Queue {
    pending: VecDeque<Work>,
    queued: u64,
}

#[derive(Default)]
pub struct Stream {
    pub context: usize,
    /// Whether it is ordered with its context's default stream.
    pub is_blocking: bool,
    queue: Mutex<Queue>,
    done: AtomicU64,
    running: Mutex<()>,
}

/// The work that was on a stream at some time.
#[derive(Clone)]
pub struct Point {
    stream: Arc<Stream>,
    count: u64,
}

impl Stream {
    pub fn new(context: usize, is_blocking: bool) -> Arc<Self> {
        Arc::new(Self { context, is_blocking, ..Self::default() })
    }

    /// Gives the length of the queue.
    pub fn push(&self, work: Work) -> usize {
        let mut queue = self.queue.lock();
        queue.pending.push_back(work);
        queue.queued += 1;
        queue.pending.len()
    }

    pub fn now(self: &Arc<Self>) -> Point {
        Point { stream: self.clone(), count: self.queue.lock().queued }
    }
}

impl Point {
    pub fn is_reached(&self) -> bool {
        self.stream.done.load(Ordering::Acquire) >= self.count
    }

    pub fn wait(&self, waiting: Waiting) {
        while !self.is_reached() {
            // Another thread may be running this stream past our point, and wait for us there.
            let Some(_running) =
                self.stream.running.try_lock_for(std::time::Duration::from_millis(1))
            else {
                continue;
            };
            if self.is_reached() {
                return;
            }
            let work = self.stream.queue.lock().pending.pop_front().expect("the point is ahead");
            match work {
                Work::After(point) => point.wait(waiting),
                Work::Host(function) if waiting == Waiting::Spinning => {
                    let thread = std::thread::spawn(function);
                    while !thread.is_finished() {
                        std::hint::spin_loop();
                    }
                }
                Work::Device(function) | Work::Host(function) => function(),
            }
            self.stream.done.fetch_add(1, Ordering::Release);
        }
    }
}
