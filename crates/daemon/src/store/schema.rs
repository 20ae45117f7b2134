//! The database's tables, and the steps from each version to the next.

use anyhow::{Result, ensure};
use rusqlite::Connection;

/// Step N leads from version N to N + 1. A step that has been released never changes.
const STEPS: [&str; 1] = ["
    CREATE TABLE notes (key TEXT PRIMARY KEY, value NOT NULL) WITHOUT ROWID;
    INSERT INTO notes VALUES ('store', lower(hex(randomblob(4)))), ('bytes', 0);

    -- Times are milliseconds since 1970. AUTOINCREMENT never gives a number twice.
    CREATE TABLE events (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        time INTEGER NOT NULL,
        type TEXT NOT NULL,
        camera TEXT,
        rule TEXT,
        label TEXT COLLATE NOCASE,
        direction TEXT,
        details TEXT NOT NULL,
        keep INTEGER NOT NULL DEFAULT 0
    );
    -- Each has the columns of the filters after it, so that a search reads no row that it rejects.
    CREATE INDEX by_keep ON events (time, number) WHERE keep;
    CREATE INDEX by_camera ON events (camera, time, number, rule, label, type);
    CREATE INDEX by_rule ON events (rule, time, number, label, type);
    CREATE INDEX by_label ON events (label, time, number, type);
    CREATE INDEX by_type ON events (type, time, number);
    CREATE INDEX by_time ON events (time, number);

    -- Clips and snapshots. Each belongs to the events of its camera from its start to its end.
    CREATE TABLE files (
        path TEXT PRIMARY KEY,
        kind TEXT NOT NULL,
        camera TEXT NOT NULL,
        start INTEGER NOT NULL,
        end INTEGER NOT NULL,
        bytes INTEGER NOT NULL
    );
    CREATE INDEX by_start ON files (camera, kind, start);
    CREATE INDEX by_end ON files (end);
    CREATE TRIGGER added AFTER INSERT ON files
        BEGIN UPDATE notes SET value = value + new.bytes WHERE key = 'bytes'; END;
    CREATE TRIGGER removed AFTER DELETE ON files
        BEGIN UPDATE notes SET value = value - old.bytes WHERE key = 'bytes'; END;
"];

pub fn migrate(connection: &mut Connection) -> Result<()> {
    run(connection, &STEPS)
}

/// All steps succeed, or none has any effect.
fn run(connection: &mut Connection, steps: &[&str]) -> Result<()> {
    let version =
        connection.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0))?;
    ensure!(
        version as usize <= steps.len(),
        "it has version {version}, from a newer cudavision; this one knows up to {}",
        steps.len()
    );
    let transaction = connection.transaction()?;
    for (next, step) in (1u32..).zip(steps).skip(version as usize) {
        transaction.execute_batch(step)?;
        transaction.pragma_update(None, "user_version", next)?;
    }
    Ok(transaction.commit()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_migration_keeps_the_rows_and_one_that_fails_changes_nothing() {
        let mut connection = Connection::open_in_memory().unwrap();
        migrate(&mut connection).unwrap();
        connection
            .execute("INSERT INTO events (time, type, details) VALUES (7, '', '')", [])
            .unwrap();
        let with = |more: &[&'static str]| [&STEPS[..], more].concat();
        let shift = "UPDATE events SET time = time + 1";
        run(&mut connection, &with(&[shift, "no such statement"])).unwrap_err();
        for _ in 0..2 {
            run(&mut connection, &with(&[shift])).unwrap();
        }
        assert_eq!(connection.query_one("SELECT time FROM events", [], |row| row.get(0)), Ok(8));
        assert!(migrate(&mut connection).unwrap_err().to_string().contains("newer"));
    }
}
