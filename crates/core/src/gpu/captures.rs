//! Keeps stream captures apart from the calls that spoil them.
//!
//! While any stream is captured, a wait for the whole context fails, and so does the capture. cuDNN
//! captures in a model's first run, and we do for a graph. Building a model waits for the context,
//! and so does opening a decoder. So those take turns.

use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// A decoder that takes longer is waiting for its camera, and not opening.
const OPENING_PATIENCE: Duration = Duration::from_secs(1);

struct State {
    is_capturing: bool,
    openings: usize,
}

/// One for all GPUs, since a failed wait leaves its error with the thread, whatever its device.
static STATE: Mutex<State> = Mutex::new(State { is_capturing: false, openings: 0 });
static CHANGED: Condvar = Condvar::new();

/// The right to capture streams, and to wait for the context.
pub struct CaptureTurn(());

impl CaptureTurn {
    pub fn take() -> Self {
        let mut state = STATE.lock();
        CHANGED.wait_while(&mut state, |state| state.is_capturing);
        state.is_capturing = true;
        CHANGED.wait_while_for(&mut state, |state| state.openings > 0, OPENING_PATIENCE);
        Self(())
    }
}

impl Drop for CaptureTurn {
    fn drop(&mut self) {
        STATE.lock().is_capturing = false;
        CHANGED.notify_all();
    }
}

/// The right to open a decoder, which many may have at once.
pub struct OpeningTurn(());

impl OpeningTurn {
    /// `None` if a capture has gone on for all of `patience`.
    pub fn take(patience: Duration) -> Option<Self> {
        let mut state = STATE.lock();
        CHANGED.wait_while_for(&mut state, |state| state.is_capturing, patience);
        (!state.is_capturing).then(|| {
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
        assert!(OpeningTurn::take(Duration::from_millis(10)).is_none());
        drop(capture);
        assert!(OpeningTurn::take(Duration::ZERO).is_some());
    }
}
