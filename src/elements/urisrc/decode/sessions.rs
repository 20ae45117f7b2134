//! Lets cameras take a GPU's decoder sessions, a few at a time, while there are any.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cudavision_core::gpu::{Context, DecoderSession, OpeningTurn};
use parking_lot::Mutex;

use super::ledger::{Ledger, OPENING_AT_ONCE};
use crate::elements::urisrc::turns::{Turn, Turns};

/// A camera that takes longer over its first frame no longer holds up the next.
const TURN: Duration = Duration::from_millis(300);

#[derive(Default)]
struct Shared {
    ledger: Ledger<DecoderSession>,
    has_told_of_limit: bool,
}

struct Sessions {
    shared: Mutex<Shared>,
    turns: Turns,
}

static OF_GPU: Mutex<BTreeMap<u32, &Sessions>> = Mutex::new(BTreeMap::new());

impl Sessions {
    /// They last as long as the process.
    fn of(ordinal: u32) -> &'static Self {
        OF_GPU.lock().entry(ordinal).or_insert_with(|| {
            let turns = Turns::new(OPENING_AT_ONCE, TURN);
            Box::leak(Box::new(Self { shared: Mutex::default(), turns }))
        })
    }
}

/// Call it now and then.
pub fn close_idle_spares() {
    let Some(_turn) = OpeningTurn::take(Duration::ZERO) else { return };
    let all = Vec::from_iter(OF_GPU.lock().values().copied());
    for mut shared in all.iter().filter_map(|sessions| sessions.shared.try_lock()) {
        shared.ledger.close_idle_spares(Instant::now());
    }
}

/// A camera's right to a session.
pub struct Permit {
    sessions: &'static Sessions,
    context: Arc<Context>,
    granted_at: Instant,
    /// Until the first frame.
    opening: Option<(Turn<'static>, OpeningTurn)>,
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
        let sessions = Sessions::of(ordinal);
        let opening = loop {
            let turn = sessions.turns.take(&goes_on)?;
            if let Some(opening) = OpeningTurn::take(Duration::ZERO) {
                break (turn, opening);
            }
            // A model is being built.
            drop(turn);
            drop(OpeningTurn::take(TURN));
            goes_on().then_some(())?;
        };
        let mut shared = sessions.shared.lock();
        let is_granted =
            shared.ledger.grant(leave_room, Instant::now(), || DecoderSession::open(&context));
        let is_first = !std::mem::replace(&mut shared.has_told_of_limit, !is_granted);
        Some(match is_granted {
            true => {
                Ok(Self { sessions, context, granted_at: Instant::now(), opening: Some(opening) })
            }
            false => Err(Refusal { limit: shared.ledger.limit().unwrap_or_default(), is_first }),
        })
    }

    pub fn is_crowded(&self) -> bool {
        self.sessions.shared.lock().ledger.is_crowded()
    }

    /// Call it with the first decoded frame.
    pub fn confirm(&mut self) {
        self.sessions.shared.lock().ledger.confirm();
        self.opening = None;
    }

    /// The GPU's limit, if that is why the decoder has failed.
    pub fn limit_to_blame(&self) -> Option<usize> {
        let (ledger, open) =
            (&mut self.sessions.shared.lock().ledger, || DecoderSession::open(&self.context));
        let is_to_blame =
            self.opening.is_some() && ledger.is_to_blame(self.granted_at, Instant::now(), open);
        ledger.limit().filter(|_| is_to_blame)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.sessions.shared.lock().ledger.give_back(self.opening.is_none());
    }
}
