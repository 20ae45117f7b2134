//! The storage folder: events in SQLite, and the snapshots and clips that belong to them.

mod archivist;
mod events;
mod feed;
mod files;
mod journal;
mod retention;
mod schema;

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use rusqlite::config::DbConfig;
use rusqlite::types::FromSql;
use rusqlite::{Connection, OptionalExtension, ToSql};
use tokio::sync::watch;

pub use self::archivist::{Archivist, Delivery};
pub use self::events::{Counting, Event, Filter, Stored};
pub use self::feed::Feed;
pub use self::files::Kind;
pub use self::journal::Journal;

const DATABASE: &str = "events.sqlite";
const IDLE_READERS: usize = 4;

pub struct Store {
    pub folder: PathBuf,
    /// Starts each event's id, so that those of two stores differ.
    pub name: String,
    writer: Mutex<Connection>,
    readers: Mutex<Vec<Connection>>,
    /// The number of the last event that is on the disk.
    latest: watch::Sender<i64>,
    /// For each receiver, the last event that it has confirmed, and whether that is saved.
    cursors: Mutex<HashMap<String, (i64, bool)>>,
    /// Held while files are deleted, so that no event is marked to keep meanwhile.
    deleting: Mutex<()>,
    _lock: File,
}

fn note<T: FromSql>(connection: &Connection, key: &str) -> Result<Option<T>> {
    let query = "SELECT value FROM notes WHERE key = ?";
    Ok(connection.query_one(query, [key], |row| row.get(0)).optional()?)
}

impl Store {
    pub fn open(folder: &Path) -> Result<Self> {
        let open = || {
            std::fs::DirBuilder::new().recursive(true).mode(0o750).create(folder)?;
            let lock = File::open(folder)?;
            lock.try_lock().ok().context("another cudavision is using it")?;
            let mut writer = Connection::open(folder.join(DATABASE))?;
            // A database that is refused stays as it is.
            writer.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
            schema::migrate(&mut writer).context(DATABASE)?;
            writer.execute_batch(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 16777216",
            )?;
            let latest = "SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'events'";
            anyhow::Ok(Self {
                folder: folder.canonicalize()?,
                name: note(&writer, "store")?.context("the database has lost its name")?,
                latest: watch::Sender::new(writer.query_one(latest, [], |row| row.get(0))?),
                writer: Mutex::new(writer),
                readers: Mutex::default(),
                cursors: Mutex::default(),
                deleting: Mutex::default(),
                _lock: lock,
            })
        };
        open().with_context(|| format!("cannot use the storage folder {}", folder.display()))
    }

    /// A reader never waits for the writer.
    fn read<T>(&self, query: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let idle = self.readers.lock().pop();
        let connection = idle.map_or_else(|| Connection::open(self.folder.join(DATABASE)), Ok)?;
        let result = query(&connection);
        let mut readers = self.readers.lock();
        if readers.len() < IDLE_READERS {
            readers.push(connection);
        }
        result
    }

    pub fn note<T: FromSql>(&self, key: &str) -> Result<Option<T>> {
        self.read(|connection| note(connection, key))
    }

    pub fn set_note(&self, key: &str, value: impl ToSql) -> Result<()> {
        self.writer.lock().execute("REPLACE INTO notes VALUES (?, ?)", (key, value))?;
        Ok(())
    }

    /// The bytes that snapshots and clips take, and those that are free on their disk.
    pub fn usage(&self) -> Result<[u64; 2]> {
        let disk = rustix::fs::statvfs(&self.folder)?;
        Ok([self.note::<i64>("bytes")?.unwrap_or(0) as u64, disk.f_bavail * disk.f_frsize])
    }
}

/// The name of the store that has the event with this id.
pub fn store_of(id: &str) -> &str {
    id.split('-').next().unwrap_or_default()
}

/// The time of day, in milliseconds since 1970.
pub fn now() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

fn timestamp(time: i64) -> jiff::Timestamp {
    jiff::Timestamp::from_millisecond(time).unwrap_or_default()
}
