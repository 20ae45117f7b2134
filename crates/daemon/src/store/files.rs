//! The snapshots and clips that we have written.

use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rusqlite::{Connection, OptionalExtension};
use serde::Deserialize;

use super::{Event, Store, timestamp};

const CLIPS: &str = "clips";
const SIDECAR: &str = "jsonl";

#[derive(Clone, Copy)]
pub enum Kind {
    Snapshot,
    Clip,
}

impl Kind {
    /// In an event's links, and in the column `kind`.
    pub fn file_name(self) -> &'static str {
        match self {
            Self::Snapshot => "snapshot.jpg",
            Self::Clip => "clip.mp4",
        }
    }
}

pub(super) struct Found {
    path: String,
    pub start: i64,
}

pub(super) fn of(connection: &Connection, event: &Event, kind: Kind) -> Result<Option<Found>> {
    let mut query = connection.prepare_cached(
        "SELECT path, start, end FROM files WHERE camera = ? AND kind = ? AND start <= ? ORDER BY start DESC LIMIT 1",
    )?;
    let last: Option<(_, _, i64)> = query
        .query_one((&event.camera, kind.file_name(), event.time), |row| row.try_into())
        .optional()?;
    Ok(last.filter(|it| it.2 >= event.time).map(|(path, start, _)| Found { path, start }))
}

/// The first line of a clip's sidecar.
#[derive(Deserialize)]
struct Header {
    #[serde(rename = "version")]
    _version: u32,
    camera: String,
    time: jiff::Timestamp,
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

impl Store {
    pub fn clips_folder(&self) -> PathBuf {
        self.folder.join(CLIPS)
    }

    pub fn file_of(&self, event: &Event, kind: Kind) -> Result<Option<PathBuf>> {
        Ok(self.read(|connection| of(connection, event, kind))?.map(|it| self.folder.join(it.path)))
    }

    pub(super) fn add_file(
        &self,
        path: &Path,
        kind: Kind,
        camera: &str,
        [start, end]: [i64; 2],
    ) -> Result<()> {
        let sizes =
            [path, &path.with_extension(SIDECAR)].map(|it| it.metadata().map_or(0, |it| it.len()));
        let path = path.strip_prefix(&self.folder)?.to_string_lossy();
        let values = (path, kind.file_name(), camera, start, end, (sizes[0] + sizes[1]) as i64);
        self.writer
            .lock()
            .execute("INSERT OR IGNORE INTO files VALUES (?, ?, ?, ?, ?, ?)", values)?;
        Ok(())
    }

    pub(super) fn add_snapshot(&self, camera: &str, time: i64, jpeg: &[u8]) -> Result<()> {
        let digest = crate::digest(camera);
        let name = timestamp(time).strftime("snapshots/%F/%H/%H%M%S%.3fZ");
        let path = self.folder.join(format!("{name}-{}.jpg", &digest[..12]));
        std::fs::create_dir_all(path.parent().context("it has a folder")?)?;
        let written = std::fs::write(&path, jpeg).map_err(Into::into);
        written.and_then(|()| self.add_file(&path, Kind::Snapshot, camera, [time; 2])).inspect_err(
            |_| {
                let _ = std::fs::remove_file(&path);
            },
        )
    }

    /// Deletes a file with its sidecar, and the folders that this leaves empty.
    pub(super) fn delete_file(&self, path: &str) -> Result<()> {
        let path = self.folder.join(path);
        for file in [&path.with_extension(SIDECAR), &path] {
            match std::fs::remove_file(file) {
                Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
                    return Err(error).with_context(|| format!("cannot delete {}", file.display()));
                }
                _ => {}
            }
        }
        // A recorder may be about to write into today's.
        let today = timestamp(super::now()).strftime("%F").to_string();
        let folders = path.ancestors().skip(1).take(2).take_while(|it| !it.ends_with(&today));
        folders.for_each(|folder| drop(std::fs::remove_dir(folder)));
        Ok(())
    }

    /// Takes in the clips that were open when the program was killed. Call it before any recorder starts.
    pub fn recover_clips(&self) -> Result<()> {
        let query = "SELECT coalesce(max(end), 0) FROM files";
        let last: i64 = self.read(|it| Ok(it.query_one(query, [], |row| row.get(0))?))?;
        // No clip lasts an hour.
        let since = timestamp(last.min(super::now()) - 3_600_000);
        let [day, name] = ["%F", "%Y%m%dT%H%M%S"].map(|format| since.strftime(format).to_string());
        let is_from = |path: &Path, first: &str| path.file_name().is_some_and(|it| it >= first);
        let days = entries(&self.clips_folder()).flat_map(|camera| entries(&camera));
        let files = days.filter(|it| is_from(it, &day)).flat_map(|day| entries(&day));
        for clip in
            files.filter(|it| is_from(it, &name) && it.extension().is_some_and(|it| it == "mp4"))
        {
            let read = || {
                let mut line = String::new();
                let sidecar = std::fs::File::open(clip.with_extension(SIDECAR))?;
                BufReader::new(sidecar.take(4096)).read_line(&mut line)?;
                let end = jiff::Timestamp::try_from(clip.metadata()?.modified()?)?;
                anyhow::Ok((serde_json::from_str::<Header>(&line)?, end))
            };
            // A file with no such sidecar is not ours.
            if let Ok((header, end)) = read() {
                let period = [header.time, end].map(|it| it.as_millisecond());
                self.add_file(&clip, Kind::Clip, &header.camera, period)?;
            }
        }
        Ok(())
    }
}
