//! Lets only a few threads work at once. A turn expires, so a blocked thread holds up no one for long.

use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

#[derive(Default)]
struct Line {
    /// When each thread that is at work got its turn.
    working: Vec<Instant>,
    waiting: usize,
}

pub struct Turns {
    count: usize,
    length: Duration,
    line: Mutex<Line>,
    vacated: Condvar,
}

pub struct Turn<'a> {
    turns: &'a Turns,
    since: Instant,
}

impl Turns {
    pub fn new(count: usize, length: Duration) -> Self {
        Self { count, length, line: Mutex::default(), vacated: Condvar::new() }
    }

    /// Waits behind those who came earlier, for as long as `goes_on`.
    pub fn take(&self, goes_on: impl Fn() -> bool) -> Option<Turn<'_>> {
        let mut line = self.line.lock();
        let mut is_last = line.waiting > 0;
        line.waiting += 1;
        let turn = loop {
            let now = Instant::now();
            line.working.retain(|&since| now - since < self.length);
            if !std::mem::take(&mut is_last) && line.working.len() < self.count {
                line.working.push(now);
                break Some(Turn { turns: self, since: now });
            }
            self.vacated.wait_for(&mut line, self.length);
            if !MutexGuard::unlocked(&mut line, &goes_on) {
                break None;
            }
        };
        line.waiting -= 1;
        if line.working.len() < self.count {
            self.vacated.notify_one();
        }
        turn
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut line = self.turns.line.lock();
        if let Some(index) = line.working.iter().position(|&since| since == self.since) {
            line.working.swap_remove(index);
        }
        self.turns.vacated.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TURN: Duration = Duration::from_millis(100);

    #[test]
    fn no_more_work_at_once_than_there_are_turns() {
        let turns = Turns::new(3, TURN);
        let work = || {
            let turn = turns.take(|| true).unwrap();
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
    fn a_blocked_thread_holds_up_the_next_for_one_turn() {
        let turns = Turns::new(1, TURN);
        let (blocked, next) = (turns.take(|| true).unwrap(), turns.take(|| true).unwrap());
        assert!(next.since >= blocked.since + TURN);
        drop(blocked);
        assert_eq!(turns.line.lock().working, [next.since]);
    }

    #[test]
    fn one_who_gives_up_leaves_the_line() {
        let turns = Turns::new(1, TURN / 100);
        turns.line.lock().waiting = 1;
        assert!(turns.take(|| false).is_none());
        assert_eq!(turns.line.lock().waiting, 1);
    }
}
