//! Lets cameras take a GPU's decoder sessions, a few at a time, while there are any.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cudavision_core::gpu::{Context, DecoderSession, OpeningTurn};
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::ledger::Ledger;

/// The driver makes one session at a time, and the threads that wait for it spin.
const OPENING_AT_ONCE: usize = 3;
/// A camera that takes longer over its first frame no longer holds up the next.
const TURN: Duration = Duration::from_millis(300);

#[derive(Default)]
struct Shared {
    ledger: Ledger<DecoderSession>,
    /// When each camera that is opening a session got its turn.
    opening: Vec<Instant>,
    has_told_of_limit: bool,
}

#[derive(Default)]
struct Sessions {
    shared: Mutex<Shared>,
    turn: Condvar,
}

static OF_GPU: Mutex<BTreeMap<u32, Arc<Sessions>>> = Mutex::new(BTreeMap::new());

/// Call it now and then.
pub fn close_idle_spares() {
    let Some(_turn) = OpeningTurn::take(Duration::ZERO) else { return };
    let all = Vec::from_iter(OF_GPU.lock().values().cloned());
    for mut shared in all.iter().filter_map(|sessions| sessions.shared.try_lock()) {
        shared.ledger.close_idle_spares(Instant::now());
    }
}

/// A camera's right to a session.
pub struct Permit {
    sessions: Arc<Sessions>,
    context: Arc<Context>,
    granted_at: Instant,
    is_confirmed: bool,
    /// Until the first frame.
    opening: Option<OpeningTurn>,
}

pub struct Refusal {
    pub limit: usize,
    /// No other camera has been refused since one was last let in.
    pub is_first: bool,
}

impl Permit {
    /// Waits for a turn for as long as `goes_on`, and gives `None` when that ends.
    pub fn ask(
        (ordinal, context): (u32, Arc<Context>),
        leave_room: bool,
        goes_on: impl Fn() -> bool,
    ) -> Option<Result<Self, Refusal>> {
        let sessions = OF_GPU.lock().entry(ordinal).or_default().clone();
        let mut shared = sessions.shared.lock();
        let opening = loop {
            shared.opening.retain(|since| since.elapsed() < TURN);
            if shared.opening.len() >= OPENING_AT_ONCE {
                sessions.turn.wait_for(&mut shared, TURN);
            } else if let Some(opening) = OpeningTurn::take(Duration::ZERO) {
                break opening;
            } else {
                // A model is being built.
                MutexGuard::unlocked(&mut shared, || drop(OpeningTurn::take(TURN)));
            }
            if !MutexGuard::unlocked(&mut shared, &goes_on) {
                return None;
            }
        };
        let is_granted =
            shared.ledger.grant(leave_room, Instant::now(), || DecoderSession::open(&context));
        let is_first = !std::mem::replace(&mut shared.has_told_of_limit, !is_granted);
        if !is_granted {
            sessions.turn.notify_one();
            return Some(Err(Refusal {
                limit: shared.ledger.limit().unwrap_or_default(),
                is_first,
            }));
        }
        let granted_at = Instant::now();
        shared.opening.push(granted_at);
        drop(shared);
        Some(Ok(Self {
            sessions,
            context,
            granted_at,
            is_confirmed: false,
            opening: Some(opening),
        }))
    }

    fn end_turn(&self, shared: &mut Shared) {
        shared.opening.retain(|&since| since != self.granted_at);
        self.sessions.turn.notify_one();
    }

    pub fn is_crowded(&self) -> bool {
        self.sessions.shared.lock().ledger.is_crowded()
    }

    /// Call it with the first decoded frame.
    pub fn confirm(&mut self) {
        let mut shared = self.sessions.shared.lock();
        (self.is_confirmed, self.opening) = (true, None);
        shared.ledger.confirm();
        self.end_turn(&mut shared);
    }

    /// The GPU's limit, if that is why the decoder has failed.
    pub fn limit_to_blame(&self) -> Option<usize> {
        let (ledger, open) =
            (&mut self.sessions.shared.lock().ledger, || DecoderSession::open(&self.context));
        let is_to_blame =
            !self.is_confirmed && ledger.is_to_blame(self.granted_at, Instant::now(), open);
        ledger.limit().filter(|_| is_to_blame)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut shared = self.sessions.shared.lock();
        shared.ledger.give_back(self.is_confirmed);
        self.end_turn(&mut shared);
    }
}
