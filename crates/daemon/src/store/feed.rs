//! Gives a receiver each stored event, in order.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::{Kind, Store, Stored};
use crate::log::log;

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

    /// Goes on where a receiver of [`Store::set_receivers`] has left off.
    pub fn resume(store: Arc<Store>, name: &str) -> Self {
        let cursor = store.cursors.lock().get(name).map(|it| it.0);
        Self { name: Some(name.into()), ..Self::after(store, cursor) }
    }

    /// The id that the next event follows.
    pub fn last_id(&self) -> String {
        format!("{}-{}", self.store.name, self.cursor)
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
            self.store.cursors.lock().entry(name.clone()).and_modify(|it| *it = (number, false));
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

    /// A new receiver starts now. But if one of its kind has just gone, that is likely the same with
    /// its address corrected, so it takes over that one's place. A name starts with its kind.
    pub fn set_receivers(&self, names: &[&String]) -> Result<()> {
        let mut known: BTreeMap<String, i64> = self.read(|connection| {
            let mut query = connection.prepare(
                "SELECT substr(key, length(?1) + 1), value FROM notes WHERE key GLOB ?1 || '*'",
            )?;
            Ok(query.query_map([CURSOR], |row| row.try_into())?.collect::<Result<_, _>>()?)
        })?;
        let (mut cursors, latest) = (self.cursors.lock(), *self.latest.borrow());
        known.extend(cursors.drain().map(|(name, it)| (name, it.0)));
        let gone = Vec::from_iter(known.extract_if(.., |name, _| !names.contains(&name)));
        let is_like = |a: &str, b: &str| a.split(' ').next() == b.split(' ').next();
        for &name in names {
            let inherited = gone.iter().filter(|it| is_like(&it.0, name)).map(|it| it.1).min();
            cursors.insert(
                name.clone(),
                (known.get(name).copied().or(inherited).unwrap_or(latest), false),
            );
        }
        drop(cursors);
        // If the disk is full, the new ones are saved later.
        let is_saved = self.save_cursors().is_ok();
        for (name, cursor) in gone.iter().filter(|_| is_saved) {
            if *cursor < latest
                && !names.iter().any(|it| !known.contains_key(*it) && is_like(it, name))
            {
                log!(
                    "The receiver {name} has left the site with {} events undelivered",
                    latest - cursor
                );
            }
            self.writer
                .lock()
                .execute("DELETE FROM notes WHERE key = ?", [format!("{CURSOR}{name}")])?;
        }
        Ok(())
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
