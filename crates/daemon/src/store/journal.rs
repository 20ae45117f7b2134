//! The thread that puts events on the disk, so that no camera waits for it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::{Event, Store};
use crate::log::Trouble;

/// So many events wait in memory for a disk that fails. Later ones are lost.
const MAX_WAITING: usize = 200_000;
/// The most in one transaction, so that a disk with a little room takes some.
const BATCH: usize = 2000;
const RETRY: Duration = Duration::from_secs(1);

#[derive(Default)]
struct State {
    waiting: Vec<Event>,
    lost: u64,
    /// By camera and type.
    stored: BTreeMap<[String; 2], u64>,
}

#[derive(Default)]
pub struct Journal {
    state: Mutex<State>,
    changed: Condvar,
}

impl Journal {
    pub fn start(store: Arc<Store>) -> Arc<Self> {
        let journal = Arc::<Self>::default();
        let own = journal.clone();
        std::thread::spawn(move || own.run(&store));
        journal
    }

    pub fn add(&self, events: impl IntoIterator<Item = Event>) {
        let mut state = self.state.lock();
        state.waiting.extend(events);
        state.lost += state.waiting.len().saturating_sub(MAX_WAITING) as u64;
        state.waiting.truncate(MAX_WAITING);
        self.changed.notify_all();
    }

    pub fn flush(&self, deadline: Instant) {
        self.changed.wait_while_until(
            &mut self.state.lock(),
            |it| !it.waiting.is_empty(),
            deadline,
        );
    }

    /// The events that wait, those that were lost, and those that were stored by camera and type.
    pub fn tally(&self) -> (usize, u64, BTreeMap<[String; 2], u64>) {
        let state = self.state.lock();
        (state.waiting.len(), state.lost, state.stored.clone())
    }

    fn run(&self, store: &Store) {
        let mut trouble = Trouble::of("Storing events");
        loop {
            let mut state = self.state.lock();
            self.changed.wait_while(&mut state, |it| it.waiting.is_empty());
            let batch = Vec::from_iter(state.waiting.iter().take(BATCH).cloned());
            drop(state);
            if let Err(error) = store.add_events(&batch) {
                if trouble.begin(&error) {
                    self.add([Event::of_state("disk-full", None, Some(&error.to_string()))]);
                }
                std::thread::sleep(RETRY);
                continue;
            }
            trouble.end();
            let mut state = self.state.lock();
            state.waiting.drain(..batch.len());
            for event in batch {
                *state.stored.entry([event.camera.unwrap_or_default(), event.kind]).or_default() +=
                    1;
            }
            self.changed.notify_all();
        }
    }
}
