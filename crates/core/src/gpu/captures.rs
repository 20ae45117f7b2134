//! Keeps stream captures apart from the calls that spoil them.
//!
//! While any stream is captured, a wait for the whole context fails, and so does the capture. cuDNN
//! captures in a model's first run, and we do for a graph. Building or dropping a model waits for
//! the context, and so does opening a decoder. So those take turns.

use std::thread::{self, ThreadId};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// A decoder that takes longer is waiting for its camera, and not opening.
const OPENING_PATIENCE: Duration = Duration::from_secs(1);

struct State {
    capturer: Option<ThreadId>,
    openings: usize,
}

/// One for all GPUs, since a failed wait leaves its error with the thread, whatever its device.
static STATE: Mutex<State> = Mutex::new(State { capturer: None, openings: 0 });
static CHANGED: Condvar = Condvar::new();

/// The right to capture streams, and to wait for the context. A thread may take it while it has it.
pub struct CaptureTurn {
    is_nested: bool,
}

impl CaptureTurn {
    pub fn take() -> Self {
        let (mut state, own) = (STATE.lock(), Some(thread::current().id()));
        if state.capturer == own {
            return Self { is_nested: true };
        }
        CHANGED.wait_while(&mut state, |state| state.capturer.is_some());
        state.capturer = own;
        CHANGED.wait_while_for(&mut state, |state| state.openings > 0, OPENING_PATIENCE);
        Self { is_nested: false }
    }
}

impl Drop for CaptureTurn {
    fn drop(&mut self) {
        if !self.is_nested {
            STATE.lock().capturer = None;
            CHANGED.notify_all();
        }
    }
}

/// The right to open a decoder, which many may have at once.
pub struct OpeningTurn(());

impl OpeningTurn {
    /// `None` if a capture has gone on for all of `patience`.
    pub fn take(patience: Duration) -> Option<Self> {
        let mut state = STATE.lock();
        CHANGED.wait_while_for(&mut state, |state| state.capturer.is_some(), patience);
        state.capturer.is_none().then(|| {
            state.openings += 1;
            Self(())
        })
    }
}

impl Drop for OpeningTurn {
    fn drop(&mut self) {
        STATE.lock().openings -= 1;
        CHANGED.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;

    #[test]
    fn a_capture_waits_a_while_for_decoders_and_then_keeps_them_out() {
        let (openings, start) =
            ([(); 2].map(|()| OpeningTurn::take(Duration::ZERO)), Instant::now());
        let capture = CaptureTurn::take();
        assert!(openings.iter().all(Option::is_some) && start.elapsed() >= OPENING_PATIENCE);
        drop(CaptureTurn::take());
        assert!(OpeningTurn::take(Duration::from_millis(10)).is_none());
        drop(capture);
        assert!(OpeningTurn::take(Duration::ZERO).is_some());
    }
}
