//! A clip's two files. The MP4 gets its name only once it has a fragment, and grows by whole
//! fragments, so it plays whenever the process or the power is cut.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// A stream of only key frames has a fragment for each.
const MIN_SYNC_PERIOD: Duration = Duration::from_millis(400);
const FRAGMENT_END: &[u8; 4] = b"mdat";

/// A file that keeps only what was written in full.
struct Growing {
    file: File,
    length: u64,
    is_synced: bool,
}

impl Growing {
    fn create(path: &Path) -> io::Result<Self> {
        Ok(Self { file: File::create_new(path)?, length: 0, is_synced: true })
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all(bytes).inspect_err(|_| _ = self.file.set_len(self.length))?;
        self.length += bytes.len() as u64;
        self.is_synced &= bytes.is_empty();
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        if std::mem::replace(&mut self.is_synced, true) { Ok(()) } else { self.file.sync_data() }
    }
}

struct Files {
    path: PathBuf,
    video: Growing,
    sidecar: Growing,
    synced: Instant,
}

fn sync_folder(folder: &Path) {
    // Some file systems cannot do it, and need not.
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
}

fn create_folder(folder: &Path) -> io::Result<()> {
    let missing = folder.ancestors().take_while(|it| !it.is_dir()).count();
    fs::create_dir_all(folder)?;
    folder.ancestors().skip(1).take(missing).for_each(sync_folder);
    Ok(())
}

impl Files {
    /// Fails with `AlreadyExists` if the name is taken. Whoever creates the sidecar has the name.
    fn create(path: PathBuf, video: &[u8], lines: &[u8]) -> io::Result<Self> {
        let [sidecar_path, part] = ["jsonl", "part"].map(|it| path.with_extension(it));
        if [&path, &part].iter().any(|it| it.symlink_metadata().is_ok()) {
            return Err(ErrorKind::AlreadyExists.into());
        }
        let mut sidecar = Growing::create(&sidecar_path)?;
        let filled = Growing::create(&part).and_then(|mut file| {
            file.append(video).and_then(|()| sidecar.append(lines))?;
            file.sync().and_then(|()| sidecar.sync())?;
            fs::rename(&part, &path).map(|()| file)
        });
        let video = filled
            .inspect_err(|_| [part, sidecar_path].iter().for_each(|it| _ = fs::remove_file(it)))?;
        path.parent().inspect(|folder| sync_folder(folder));
        Ok(Self { path, video, sidecar, synced: Instant::now() })
    }

    fn sync(&mut self) -> io::Result<()> {
        self.synced = Instant::now();
        if self.video.file.metadata()?.nlink() == 0 {
            return Err(io::Error::new(ErrorKind::NotFound, "the file was deleted"));
        }
        self.video.sync().and_then(|()| self.sidecar.sync())
    }
}

/// The size and the type of the box that `bytes` start with.
fn box_at(bytes: &[u8]) -> Option<(usize, &[u8; 4])> {
    let (size, rest) = bytes.split_first_chunk()?;
    let (kind, rest) = rest.split_first_chunk()?;
    let size = match u32::from_be_bytes(*size) {
        1 => u64::from_be_bytes(*rest.first_chunk()?),
        size => size.into(),
    };
    Some((usize::try_from(size).ok().filter(|&size| size >= 8)?, kind))
}

pub struct Store {
    candidates: Box<dyn Iterator<Item = PathBuf> + Send>,
    files: Option<Files>,
    /// What the muxer has given since the last whole fragment, and how much of that is whole boxes.
    video: Vec<u8>,
    scanned: usize,
    lines: Vec<u8>,
    /// Set while the muxer rewrites its header.
    position: Option<u64>,
    failure: Option<String>,
}

impl Store {
    pub fn new(candidates: impl Iterator<Item = PathBuf> + Send + 'static) -> Self {
        let (files, video, scanned, lines, position, failure) = Default::default();
        Self { candidates: Box::new(candidates), files, video, scanned, lines, position, failure }
    }

    /// The MP4's path and size, if it has come to exist.
    pub fn stored(&self) -> Option<(&Path, u64)> {
        self.files.as_ref().map(|files| (&*files.path, files.video.length))
    }

    /// Why it takes nothing more.
    pub fn failure(&self) -> Option<&str> {
        self.failure.as_deref()
    }

    pub fn fail(&mut self, reason: impl ToString) {
        self.failure.get_or_insert_with(|| reason.to_string());
        (self.video, self.lines) = Default::default();
    }

    fn attempt(&mut self, work: impl FnOnce(&mut Self) -> io::Result<()>) {
        if let Some(Err(error)) = self.failure.is_none().then(|| work(self)) {
            self.fail(error);
        }
    }

    /// They are written with the next fragment.
    pub fn add_line(&mut self, line: &[u8]) {
        if self.failure.is_none() {
            self.lines.extend_from_slice(line);
        }
    }

    pub fn seek(&mut self, position: u64) {
        self.attempt(|this| {
            let length = this.stored().map_or(0, |(_, length)| length);
            this.position = Some(position).filter(|&position| position < length);
            Ok(())
        });
    }

    /// Takes the muxer's output, in pieces of any size.
    pub fn write(&mut self, bytes: &[u8]) {
        self.attempt(|this| {
            if let Some((position, files)) = this.position.as_mut().zip(this.files.as_mut()) {
                files.video.is_synced = false;
                files.video.file.write_all_at(bytes, *position)?;
                *position += bytes.len() as u64;
                return Ok(());
            }
            this.video.extend_from_slice(bytes);
            while let Some((size, kind)) = box_at(&this.video[this.scanned..])
                && size <= this.video.len() - this.scanned
            {
                this.scanned += size;
                if kind == FRAGMENT_END {
                    this.commit()?;
                }
            }
            Ok(())
        });
    }

    /// Writes what is left, such as the index, and waits for the disk.
    pub fn finish(&mut self) {
        self.attempt(|this| match this.files {
            Some(_) => this.commit().and_then(|()| this.files.iter_mut().try_for_each(Files::sync)),
            None => Err(io::Error::other("the muxer made nothing of its frames")),
        });
    }

    fn commit(&mut self) -> io::Result<()> {
        let (video, lines) = (&self.video[..self.scanned], &self.lines);
        if let Some(files) = &mut self.files {
            files.video.append(video).and_then(|()| files.sidecar.append(lines))?;
            if files.synced.elapsed() >= MIN_SYNC_PERIOD {
                files.sync()?;
            }
        }
        while self.files.is_none() {
            let path = self.candidates.next().ok_or(ErrorKind::AlreadyExists)?;
            path.parent().map_or(Ok(()), create_folder)?;
            match Files::create(path, video, lines) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                files => self.files = Some(files?),
            }
        }
        self.video.drain(..std::mem::take(&mut self.scanned));
        self.lines.clear();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn boxed(kind: &[u8; 4], size: usize) -> Vec<u8> {
        [&(size as u32).to_be_bytes()[..], kind, &vec![7; size - 8]].concat()
    }

    #[test]
    fn the_file_has_only_whole_fragments_and_takes_a_name_that_is_free() {
        let fragment = [boxed(b"moof", 40), boxed(b"mdat", 160)].concat();
        let stream = [boxed(b"ftyp", 20), boxed(b"moov", 80), fragment.repeat(4)].concat();
        let mut random = fastrand::Rng::with_seed(28);
        for taken in ["a.mp4", "a.jsonl", "a.part"] {
            let folder = tempfile::tempdir().unwrap();
            let paths = ["a.mp4", "b.mp4"].map(|name| folder.path().join(name));
            fs::write(folder.path().join(taken), "mine").unwrap();
            let (mut store, mut given) = (Store::new(paths.clone().into_iter()), 0);
            while given < stream.len() {
                let end = stream.len().min(given + random.usize(..250));
                store.write(&stream[std::mem::replace(&mut given, end)..end]);
                let wanted = (given >= 300).then(|| &stream[..given - (given - 100) % 200]);
                assert_eq!(fs::read(&paths[1]).ok().as_deref(), wanted);
            }
            assert_eq!(fs::read(folder.path().join(taken)).unwrap(), b"mine");
            assert_eq!(folder.path().read_dir().unwrap().count(), 3);
        }
    }
}
