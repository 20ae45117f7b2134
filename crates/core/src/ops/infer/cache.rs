//! The folders in which TensorRT's engines are kept.
//!
//! ONNX Runtime writes an engine in place, and loads whatever it finds. So a folder is locked
//! during a build, and is trusted only if its manifest, which is written last, matches its files.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

const MANIFEST: &str = "manifest";
const VERSION: &str = "cudavision engine cache 1\n";

pub struct EngineCache {
    pub folder: PathBuf,
    /// Whether an earlier build has left its engines.
    pub is_filled: bool,
    _lock: File,
}

/// ONNX Runtime identifies an engine by the names of the file and its nodes, so a retrained model
/// would get the old weights. So the key hashes the file, and also its modification time, in case
/// the weights are in a separate file.
pub fn key_of(model: &Path, variant: &str) -> io::Result<String> {
    let mut sum = glib::Checksum::new(glib::ChecksumType::Sha256).expect("GLib has it");
    let (mut file, mut block) = (File::open(model)?, vec![0; 1 << 16]);
    while let count @ 1.. = file.read(&mut block)? {
        sum.update(&block[..count]);
    }
    sum.update(format!("{:?} {variant}", file.metadata()?.modified()?).as_bytes());
    Ok(sum.string().expect("the sum is open"))
}

impl EngineCache {
    /// `variant` describes everything besides the model that an engine depends on. `before_waiting`
    /// is called if another build holds the folder's lock.
    pub fn open(
        root: &Path,
        model: &Path,
        variant: &str,
        before_waiting: impl FnOnce(),
    ) -> io::Result<Self> {
        let folder = root.join(key_of(model, variant)?);
        fs::create_dir_all(&folder)?;
        let lock = File::open(&folder)?;
        if lock.try_lock().is_err() {
            before_waiting();
            lock.lock()?;
        }
        let mut cache = Self { folder, is_filled: true, _lock: lock };
        if fs::read_to_string(cache.folder.join(MANIFEST)).ok() != Some(cache.listing()?) {
            cache.empty()?;
        }
        Ok(cache)
    }

    fn files(&self) -> io::Result<Vec<PathBuf>> {
        let mut files: Vec<_> =
            self.folder.read_dir()?.map(|it| Ok(it?.path())).collect::<io::Result<_>>()?;
        files.retain(|file| !file.ends_with(MANIFEST));
        files.sort();
        Ok(files)
    }

    fn listing(&self) -> io::Result<String> {
        let line = |file: PathBuf| {
            Ok(format!("{} {:?}\n", file.metadata()?.len(), file.file_name().unwrap_or_default()))
        };
        [Ok(VERSION.into())].into_iter().chain(self.files()?.into_iter().map(line)).collect()
    }

    pub fn empty(&mut self) -> io::Result<()> {
        self.is_filled = false;
        fs::write(self.folder.join(MANIFEST), "")?;
        self.files()?.into_iter().try_for_each(fs::remove_file)
    }

    /// Marks the folder as complete. Call it once the model is built.
    pub fn seal(self) -> io::Result<()> {
        // Sync first, since after a power cut a file can have its length without its contents.
        self.files()?.into_iter().try_for_each(|file| File::open(file)?.sync_all())?;
        fs::write(self.folder.join(MANIFEST), self.listing()?)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    fn open(root: &Path, variant: &str, before_waiting: impl FnOnce()) -> (EngineCache, PathBuf) {
        let model = std::env::current_exe().unwrap();
        let cache = EngineCache::open(root, &model, variant, before_waiting).unwrap();
        let engine = cache.folder.join("model.engine");
        (cache, engine)
    }

    #[test]
    fn only_a_whole_build_is_kept() {
        let root = tempfile::tempdir().unwrap();
        let build = |variant, ends: bool| {
            let (cache, engine) = open(root.path(), variant, || panic!("it is free"));
            let was_kept = cache.is_filled;
            assert_eq!(engine.exists(), was_kept);
            fs::write(&engine, "whole").unwrap();
            ends.then(|| cache.seal().unwrap());
            (was_kept, engine)
        };
        assert!(!build("fp32", false).0);
        assert!(!build("fp32", true).0);
        assert!(!build("fp16", true).0);
        let (was_kept, engine) = build("fp32", true);
        assert!(was_kept);
        fs::write(engine, "wh").unwrap();
        assert!(!build("fp32", true).0);
    }

    #[test]
    fn a_second_build_waits_for_the_first() {
        let root = tempfile::tempdir().unwrap();
        let ((first, engine), (waits, waiting)) = (open(root.path(), "", || ()), mpsc::channel());
        fs::write(&engine, "wh").unwrap();
        std::thread::scope(|scope| {
            let second = scope.spawn(|| open(root.path(), "", move || waits.send(()).unwrap()).0);
            waiting.recv().unwrap();
            fs::write(&engine, "whole").unwrap();
            first.seal().unwrap();
            assert!(second.join().unwrap().is_filled);
        });
        assert_eq!(fs::read(engine).unwrap(), b"whole");
    }
}
