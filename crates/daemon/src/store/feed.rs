//! Gives a receiver each stored event, in order.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::{Kind, Store, Stored};

const CURSOR: &str = "cursor ";

pub struct Feed {
    store: Arc<Store>,
    /// The receiver's name, if its place outlasts the program.
    name: Option<String>,
    /// The number of the last event that it has had.
    cursor: i64,
}

impl Feed {
    /// Starts after the event `number`, or else now.
    pub fn after(store: Arc<Store>, number: Option<i64>) -> Self {
        let cursor = number.unwrap_or(*store.latest.borrow());
        Self { store, name: None, cursor }
    }

    /// Goes on where the receiver of this name has left off. A new one starts now.
    pub fn resume(store: Arc<Store>, name: &str) -> Result<Self> {
        let known = store.cursors.lock().get(name).map(|it| it.0);
        let saved = store.note(&format!("{CURSOR}{name}"))?;
        let mut feed = Self::after(store, known.or(saved));
        feed.name = Some(name.into());
        feed.confirm(feed.cursor);
        // If the disk is full, it is saved later.
        let _ = feed.store.save_cursors();
        Ok(feed)
    }

    /// Waits for the events after the last one that was confirmed.
    pub async fn next(&self) -> Vec<Stored> {
        let (mut latest, mut seen) = (self.store.latest.subscribe(), self.cursor);
        loop {
            let newest = latest.wait_for(|&it| it > seen).await.map_or(seen, |it| *it);
            let (store, cursor) = (self.store.clone(), self.cursor);
            match tokio::task::spawn_blocking(move || store.events_after(cursor)).await {
                // Retention has taken them.
                Ok(Ok(events)) if events.is_empty() => seen = newest,
                Ok(Ok(events)) => return events.into_iter().map(with_coming_files).collect(),
                _ => tokio::time::sleep(Duration::from_secs(1)).await,
            }
        }
    }

    pub fn confirm(&mut self, number: i64) {
        self.cursor = number;
        if let Some(name) = &self.name {
            self.store.cursors.lock().insert(name.clone(), (number, false));
        }
    }
}

/// An event is sent once, and before its files are written, so it has the links that they will have.
fn with_coming_files(mut stored: Stored) -> Stored {
    if stored.event.rule.is_some() {
        (stored.snapshot, stored.clip) =
            (Some(stored.link(Kind::Snapshot)), Some(stored.link(Kind::Clip)));
    }
    stored
}

impl Store {
    pub fn save_cursors(&self) -> Result<()> {
        let cursors = self.cursors.lock().clone();
        for (name, (number, _)) in cursors.into_iter().filter(|(_, (_, is_saved))| !is_saved) {
            self.set_note(&format!("{CURSOR}{name}"), number)?;
            self.cursors.lock().entry(name).and_modify(|it| it.1 = it.0 == number);
        }
        Ok(())
    }

    /// Forgets, until the next [`Feed::resume`], the receivers that have left the site.
    pub fn keep_receivers(&self, is_wanted: impl Fn(&str) -> bool) {
        self.cursors.lock().retain(|name, _| is_wanted(name));
    }

    /// How many events each receiver has yet to get.
    pub fn backlog(&self) -> BTreeMap<String, i64> {
        let latest = *self.latest.borrow();
        self.cursors
            .lock()
            .iter()
            .map(|(name, it)| (name.clone(), (latest - it.0).max(0)))
            .collect()
    }
}
