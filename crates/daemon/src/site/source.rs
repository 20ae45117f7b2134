//! Where the site's text comes from: a file that may change, or the command line.

use std::io::Write;
use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use toml_edit::{ArrayOfTables, DocumentMut, Table, value};

use super::{Rules, Site, edit, is_uri_or_file, read_text};

enum Text {
    File(PathBuf),
    Memory(String),
}

/// What tells one state of a file from another.
type Stamp = Option<[i64; 4]>;

/// What takes the place of the file's own values.
#[derive(clap::Args, Default)]
pub struct Overrides {
    /// The page's address, in place of the site file's or 127.0.0.1:8470
    #[arg(long, value_name = "IP:PORT")]
    listen: Option<SocketAddr>,
    /// Where events and clips are kept, in place of the site file's folder
    #[arg(long, value_name = "FOLDER")]
    storage: Option<PathBuf>,
}

pub struct Source {
    text: Text,
    folder: PathBuf,
    overrides: Overrides,
    loaded: Stamp,
    last_seen: Stamp,
}

impl Source {
    pub fn file(path: &Path, overrides: Overrides) -> Result<Self> {
        let folder = std::path::absolute(path)?.parent().context("that is no file")?.into();
        Ok(Self { text: Text::File(path.into()), folder, overrides, loaded: None, last_seen: None })
    }

    /// A site of these videos, which keeps what it records in `storage`. `files` are keys and paths.
    pub fn trial(
        uris: &[String],
        files: [(&str, Option<String>); 2],
        storage: &Path,
        overrides: Overrides,
    ) -> Result<Self> {
        let literal = |text: &str| value(text.replace("${", "$${"));
        let mut document = DocumentMut::new();
        for (key, path) in files {
            path.inspect(|path| document[key] = literal(path));
        }
        let mut cameras = ArrayOfTables::new();
        for (number, uri) in (1..).zip(uris) {
            ensure!(is_uri_or_file(uri), "video {number} is neither a URI nor a file that exists");
            let name = value(format!("camera{number}"));
            cameras.push(Table::from_iter([("name", name), ("uri", literal(uri))]));
        }
        document["camera"] = cameras.into();
        document["storage"]["folder"] = literal(&storage.to_string_lossy());
        document["storage"]["max-size"] = value("1 GB");
        let (text, folder) = (Text::Memory(document.to_string()), std::env::current_dir()?);
        Ok(Self { text, folder, overrides, loaded: None, last_seen: None })
    }

    pub fn is_file(&self) -> bool {
        matches!(self.text, Text::File(_))
    }

    fn stamp(&self) -> Stamp {
        let Text::File(path) = &self.text else { return None };
        let about = path.metadata().ok()?;
        Some([about.ino() as i64, about.len() as i64, about.ctime(), about.ctime_nsec()])
    }

    /// A change counts once two calls have seen it, so that a file is not read half written.
    pub fn has_changed(&mut self) -> bool {
        let stamp = self.stamp();
        std::mem::replace(&mut self.last_seen, stamp) == stamp && stamp != self.loaded
    }

    fn read(&self) -> Result<String> {
        match &self.text {
            Text::File(path) => read_text(path),
            Text::Memory(text) => Ok(text.clone()),
        }
    }

    fn parse(&self, text: &str) -> Result<Site> {
        let mut site = Site::parse(text, &self.folder).map_err(|error| match &self.text {
            Text::File(path) => anyhow::anyhow!("{}, {error}", path.display()),
            // Its lines would mean nothing to the user.
            Text::Memory(_) => {
                anyhow::anyhow!("{}", error.to_string().split_once(": ").unwrap_or_default().1)
            }
        })?;
        site.storage.folder = self.overrides.storage.clone().unwrap_or(site.storage.folder);
        let disk = site.storage.folder.ancestors().find_map(|it| rustix::fs::statvfs(it).ok());
        let size = disk.map_or(u64::MAX, |it| it.f_blocks * it.f_frsize);
        ensure!(
            site.storage.min_free.0 < size,
            "`min-free` is more than the disk has, so all clips would be deleted"
        );
        let http = &mut site.http;
        http.listen = self.overrides.listen.unwrap_or(http.listen);
        ensure!(
            http.listen.ip().is_loopback() || http.token.is_some(),
            "others can reach {}, so it needs a token: set `token` under [http], or CUDAVISION_TOKEN",
            http.listen
        );
        Ok(site)
    }

    pub fn load(&mut self) -> Result<Site> {
        self.loaded = self.stamp();
        self.parse(&self.read()?)
    }

    /// Gives a camera these rules, if the site is valid with them.
    pub fn save_rules(&mut self, camera: &str, rules: &Rules) -> Result<()> {
        let text = self.read()?;
        let site = self.parse(&text)?;
        let &index = site.by_name.get(camera).context("the site file has no such camera")?;
        let edited = edit::with_rules(&text, index, &site.cameras[index].rules, rules)?;
        self.parse(&edited)?;
        match &mut self.text {
            Text::Memory(text) => *text = edited,
            Text::File(path) => replace_file(path, &edited)
                .with_context(|| format!("cannot write {}", path.display()))?,
        }
        Ok(())
    }
}

/// After a crash or on a full disk, the file is the old one or the new one, whole.
fn replace_file(path: &Path, text: &str) -> Result<()> {
    let path = path.canonicalize()?;
    let about = std::fs::OpenOptions::new().write(true).open(&path)?.metadata()?;
    let mut file = tempfile::NamedTempFile::new_in(path.parent().context("it has no folder")?)?;
    file.write_all(text.as_bytes())?;
    // Only root may give a file away.
    let _ = std::os::unix::fs::fchown(&file, Some(about.uid()), Some(about.gid()));
    file.as_file().set_permissions(about.permissions())?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}
