//! Lets only a few software decoders work at once on each core.
//!
//! With hundreds of them ready to run, the one thread that batches their frames would wait behind
//! all of them each time that it wakes, and every frame would be decoded only to be dropped.

use std::num::NonZero;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

/// A decoder that takes longer over a frame may be blocked, and no longer holds up the next.
const TURN: Duration = Duration::from_millis(100);

/// With one, a busy host's decoders would nearly always wait, and waking them costs 6% of its time.
const TURNS_EACH: usize = 2;

pub static CORES: LazyLock<Cores> = LazyLock::new(|| {
    Cores::new(TURNS_EACH * std::thread::available_parallelism().map_or(1, NonZero::get))
});

#[derive(Default)]
struct Line {
    /// When each decoder that is at work got its turn.
    working: Vec<Instant>,
    waiting: usize,
}

pub struct Cores {
    count: usize,
    line: Mutex<Line>,
    vacated: Condvar,
}

pub struct Turn<'a> {
    cores: &'a Cores,
    since: Instant,
}

impl Cores {
    fn new(count: usize) -> Self {
        Self { count, line: Mutex::default(), vacated: Condvar::new() }
    }

    /// Waits behind those who came earlier.
    pub fn take(&self) -> Turn<'_> {
        let mut line = self.line.lock();
        let mut is_last = line.waiting > 0;
        line.waiting += 1;
        loop {
            let now = Instant::now();
            line.working.retain(|&since| now - since < TURN);
            if !std::mem::take(&mut is_last) && line.working.len() < self.count {
                line.waiting -= 1;
                line.working.push(now);
                if line.working.len() < self.count {
                    self.vacated.notify_one();
                }
                return Turn { cores: self, since: now };
            }
            self.vacated.wait_for(&mut line, TURN);
        }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut line = self.cores.line.lock();
        if let Some(index) = line.working.iter().position(|&since| since == self.since) {
            line.working.swap_remove(index);
        }
        self.cores.vacated.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_more_work_at_once_than_there_are_turns() {
        let cores = Cores::new(3);
        let work = || {
            let turn = cores.take();
            std::thread::sleep(Duration::from_millis(1));
            turn.since..Instant::now().min(turn.since + TURN)
        };
        let spans = std::thread::scope(|scope| {
            let threads = [(); 12].map(|()| scope.spawn(|| [(); 10].map(|()| work())));
            threads.map(|thread| thread.join().unwrap()).concat()
        });
        let at_work = |at: Instant| spans.iter().filter(|span| span.contains(&at)).count();
        assert_eq!(spans.iter().map(|span| at_work(span.start)).max(), Some(3));
    }

    #[test]
    fn a_blocked_decoder_holds_up_the_next_for_one_turn() {
        let cores = Cores::new(1);
        let (blocked, next) = (cores.take(), cores.take());
        assert!(next.since >= blocked.since + TURN);
        drop(blocked);
        assert_eq!(cores.line.lock().working, [next.since]);
    }
}
