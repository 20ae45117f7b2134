//! Deletes what is too old, or takes too much room.

use anyhow::Result;

use super::Store;
use crate::site::schema::Storage;

/// So much is deleted at a time, so that new events wait little for the database.
const FILES: usize = 200;
const EVENTS: i64 = 500;

pub enum Outcome {
    Done,
    /// There is more to delete.
    Unfinished,
    /// Too little is free, and nothing is left to delete.
    Full,
}

impl Store {
    /// Takes one step. `usage` is as [`Store::usage`] gives it.
    pub(super) fn retain(
        &self,
        policy: &Storage,
        now: i64,
        [used, free]: [u64; 2],
    ) -> Result<Outcome> {
        let age = Some(policy.keep_days).filter(|&days| days > 0.0).unwrap_or(f64::INFINITY);
        let expiry = now.saturating_sub((age * 86_400_000.0) as i64);
        let lack = policy.min_free.as_u64().saturating_sub(free);
        let excess = lack.max(policy.max_size.map_or(0, |most| used.saturating_sub(most.as_u64())));

        let _guard = self.deleting.lock();
        let oldest: Vec<(String, i64, i64)> = self.read(|connection| {
            let mut query = connection.prepare_cached(
                "SELECT path, end, bytes FROM files WHERE end < ? AND NOT EXISTS (
                     SELECT 1 FROM events INDEXED BY by_keep
                     WHERE keep AND time BETWEEN start AND end AND events.camera = files.camera
                 ) ORDER BY end LIMIT ?",
            )?;
            let bounds = (if excess > 0 { i64::MAX } else { expiry }, FILES as i64);
            Ok(query.query_map(bounds, |row| row.try_into())?.collect::<Result<_, _>>()?)
        })?;
        let (mut freed, mut deleted, mut failure) = (0, Vec::new(), None);
        for (path, end, bytes) in oldest {
            if end >= expiry && freed >= excess {
                break;
            }
            // The file goes first, since on a full disk the database cannot be written.
            match self.delete_file(&path) {
                Ok(()) => {
                    freed += bytes as u64;
                    deleted.push(path);
                }
                Err(error) => failure = Some(error),
            }
        }

        let mut writer = self.writer.lock();
        let transaction = writer.transaction()?;
        for path in &deleted {
            transaction.execute("DELETE FROM files WHERE path = ?", [path])?;
        }
        let events = transaction.execute(
            "DELETE FROM events WHERE number IN (SELECT number FROM events WHERE time < ? AND NOT keep LIMIT ?)",
            (expiry, EVENTS),
        )?;
        transaction.commit()?;
        match failure {
            Some(error) => Err(error),
            None if deleted.len() == FILES || events as i64 == EVENTS => Ok(Outcome::Unfinished),
            None if freed < lack => Ok(Outcome::Full),
            None => Ok(Outcome::Done),
        }
    }
}

#[cfg(test)]
mod tests {
    use bytesize::ByteSize;

    use super::*;
    use crate::store::{Event, Filter, Kind};

    /// A snapshot of 1,000 bytes for each of 30 days, of which some are marked to keep.
    #[test]
    fn the_oldest_go_first_and_no_more_than_must() {
        let mut random = fastrand::Rng::with_seed(29);
        for _ in 0..25 {
            let folder = tempfile::tempdir().unwrap();
            let store = Store::open(folder.path()).unwrap();
            store.writer.lock().execute_batch("PRAGMA synchronous = OFF").unwrap();
            let event = |day: i64| Event {
                time: day * 86_400_000,
                camera: Some("a".into()),
                ..Event::default()
            };
            let is_kept = Vec::from_iter((0..30).map(|_| random.u8(..5) == 0));
            for (day, &keep) in (0..).zip(&is_kept) {
                store.add_events(&[event(day)]).unwrap();
                store.add_snapshot("a", event(day).time, &[0; 1000]).unwrap();
                store.set_keep(&format!("{}-{}", store.name, day + 1), keep).unwrap();
            }
            let paths = Vec::from_iter(
                (0..30).map(|day| store.file_of(&event(day), Kind::Snapshot).unwrap().unwrap()),
            );
            let foreign = paths[0].with_file_name("mine.jpg");
            std::fs::write(&foreign, "").unwrap();

            let (days, most, free) = (random.i64(0..40), random.u64(5..40), random.u64(0..60));
            let (max_size, min_free) = (Some(ByteSize(most * 1000)), ByteSize(30_000));
            let policy =
                Storage { keep_days: days as f64, max_size, min_free, ..Storage::default() };
            let outcome = store.retain(&policy, event(30).time, [30_000, free * 1000]).unwrap();

            let is_old = |day: usize| days > 0 && (day as i64) < 30 - days;
            let mut left = 30;
            for (day, path) in paths.iter().enumerate() {
                let goes = !is_kept[day] && (is_old(day) || left > most || free + 30 - left < 30);
                left -= u64::from(goes);
                assert_eq!(path.exists(), !goes, "day {day}");
            }
            assert!(foreign.exists());
            assert_eq!(store.usage().unwrap()[0], left * 1000);
            assert_eq!(matches!(outcome, Outcome::Full), free + 30 - left < 30);
            let events = store.page(&Filter::default()).unwrap().unwrap();
            assert_eq!(events.len(), (0..30).filter(|&day| is_kept[day] || !is_old(day)).count());
        }
    }
}
