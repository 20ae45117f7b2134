//! The thread that files snapshots and clips, and keeps the storage within its limits.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::{Condvar, Mutex};
use tokio::sync::watch;

use super::retention::Outcome;
use super::{Event, Journal, Kind, Store, now};
use crate::log::Trouble;
use crate::site::Site;

const PERIOD: Duration = Duration::from_secs(1);
/// A snapshot is dropped if so much waits for the disk already.
const MAX_WAITING: usize = 256;

/// Times are milliseconds since 1970.
#[derive(Clone)]
pub enum Delivery {
    Snapshot { camera: String, time: i64, jpeg: axum::body::Bytes },
    Clip { camera: String, path: PathBuf, period: [i64; 2] },
}

#[derive(Default)]
pub struct Archivist {
    waiting: Mutex<VecDeque<Delivery>>,
    changed: Condvar,
}

impl Archivist {
    pub fn start(
        store: Arc<Store>,
        journal: Arc<Journal>,
        site: watch::Receiver<Arc<Site>>,
    ) -> Arc<Self> {
        let archivist = Arc::<Self>::default();
        let own = archivist.clone();
        std::thread::spawn(move || own.run(&store, &journal, &site));
        archivist
    }

    pub fn add(&self, delivery: Delivery) {
        let mut waiting = self.waiting.lock();
        if waiting.len() < MAX_WAITING || matches!(delivery, Delivery::Clip { .. }) {
            waiting.push_back(delivery);
            self.changed.notify_all();
        }
    }

    pub fn flush(&self, deadline: Instant) {
        self.changed.wait_while_until(&mut self.waiting.lock(), |it| !it.is_empty(), deadline);
    }

    /// Files what comes until `deadline`. A clip that cannot be filed is tried again after the
    /// others, since retention would not know of it.
    fn file_until(&self, store: &Store, deadline: Instant, trouble: &mut Trouble) -> Result<()> {
        loop {
            let mut waiting = self.waiting.lock();
            self.changed.wait_while_until(&mut waiting, |it| it.is_empty(), deadline);
            let Some(delivery) = waiting.front().cloned() else { return Ok(()) };
            drop(waiting);
            let result = match &delivery {
                Delivery::Snapshot { camera, time, jpeg } => {
                    store.add_snapshot(camera, *time, jpeg)
                }
                Delivery::Clip { camera, path, period } => {
                    store.add_file(path, Kind::Clip, camera, *period)
                }
            };
            let mut waiting = self.waiting.lock();
            waiting.pop_front();
            if result.is_err() && matches!(delivery, Delivery::Clip { .. }) {
                waiting.push_back(delivery);
            }
            drop(waiting);
            self.changed.notify_all();
            result?;
            trouble.end();
            if Instant::now() >= deadline {
                return Ok(());
            }
        }
    }

    fn run(&self, store: &Store, journal: &Journal, site: &watch::Receiver<Arc<Site>>) {
        let [mut filing, mut room] = ["Storing files", "The storage folder"].map(Trouble::of);
        loop {
            let policy = site.borrow().storage.clone();
            let usage = store.usage();
            // Space hovers at the floor while it is short, which is one fault and not many.
            let is_roomy =
                usage.as_ref().is_ok_and(|[_, free]| free / 11 * 10 > policy.min_free.as_u64());
            let outcome = usage.and_then(|usage| store.retain(&policy, now(), usage));
            let pause =
                if matches!(outcome, Ok(Outcome::Unfinished)) { PERIOD / 20 } else { PERIOD };
            let fault = match outcome {
                Ok(Outcome::Full) => Some(format!(
                    "less than {} is free, and nothing is left to delete",
                    policy.min_free
                )),
                Ok(_) => None,
                Err(error) => Some(format!("{error:#}")),
            };
            match fault {
                Some(reason) if room.begin(&reason) => {
                    journal.add([Event::of_state("disk-full", None, Some(&reason))])
                }
                None if is_roomy => room.end(),
                _ => {}
            }
            let deadline = Instant::now() + pause;
            if let Err(error) =
                self.file_until(store, deadline, &mut filing).and_then(|()| store.save_cursors())
            {
                filing.begin(error);
                std::thread::sleep(deadline.saturating_duration_since(Instant::now()));
            }
        }
    }
}
