//! The site: what its file says, checked, with the defaults and secrets filled in.

mod checks;
mod document;
mod edit;
mod hours;
pub mod rules;
pub mod schema;
mod secrets;
mod source;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::tz::TimeZone;

use self::document::Document;
pub use self::rules::Rules;
use self::schema::Class;
pub use self::source::{Overrides, Source};
use crate::log;

const MAX_BYTES: u64 = 16 << 20;

pub struct Camera {
    /// All but its rules and its load, which change with no restart.
    pub settings: schema::Camera,
    pub rules: Rules,
    pub load: u32,
}

impl Camera {
    /// A site runs without a missing video, which may yet appear, so only `check` asks this.
    pub fn check_videos(&self) -> Result<()> {
        let schema::Camera { name, uri, record_uri, .. } = &self.settings;
        for (key, uri) in [("uri", Some(uri)), ("record-uri", record_uri.as_ref())] {
            let exists = uri.is_none_or(|it| is_uri_or_file(it));
            ensure!(
                exists,
                "`{key}` of the camera {name:?} is neither a URI nor a file that exists"
            );
        }
        Ok(())
    }
}

fn is_uri_or_file(text: &str) -> bool {
    text.contains("://") || Path::new(text).is_file()
}

pub struct Site {
    pub cameras: Vec<Camera>,
    by_name: HashMap<String, usize>,
    pub time_zone: TimeZone,
    pub storage: schema::Storage,
    pub http: schema::Http,
    pub mqtt: Option<schema::Mqtt>,
    pub webhooks: Vec<schema::Webhook>,
}

/// Reads text in UTF-8, or in what its byte order mark says.
fn read_text(path: &Path) -> Result<String> {
    let read = || {
        let about = path.metadata()?;
        ensure!(about.is_file(), "it is not a file");
        ensure!(about.len() <= MAX_BYTES, "it is larger than 16 MiB");
        let bytes = std::fs::read(path)?;
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        ensure!(!is_malformed, "it is not Unicode text; save it as UTF-8");
        Ok(text.into_owned())
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

impl schema::Camera {
    fn take_rules(&mut self) -> Rules {
        let [line, zone, ignore] = [&mut self.line, &mut self.zone, &mut self.ignore]
            .map(|rules| rules.take().unwrap_or_default());
        Rules { line, zone, ignore }
    }

    /// Has its paths start at `folder`.
    fn anchor(&mut self, folder: &Path) {
        let files = [&mut self.model, &mut self.labels, &mut self.tls_ca_file];
        for file in files {
            *file = file.take().filter(|it| it != Path::new("")).map(|it| folder.join(it));
        }
        for second in self.second_model.iter_mut().flatten() {
            second.model = folder.join(&second.model);
            second.labels = second.labels.take().map(|it| folder.join(it));
        }
        self.record_uri.take_if(|it| it.trim().is_empty());
        for uri in [Some(&mut self.uri), self.record_uri.as_mut()].into_iter().flatten() {
            *uri = uri.trim().into();
            if !uri.contains("://") {
                *uri = folder.join(&uri).to_string_lossy().into();
            }
        }
    }

    /// The models and other files that it needs, with their keys.
    fn files(&self) -> Vec<(String, &PathBuf)> {
        let own =
            [("model", &self.model), ("labels", &self.labels), ("tls-ca-file", &self.tls_ca_file)];
        let mut files =
            Vec::from_iter(own.iter().filter_map(|it| Some((it.0.into(), it.1.as_ref()?))));
        for (index, second) in self.second_model.iter().flatten().enumerate() {
            files.push((format!("second-model.{index}.model"), &second.model));
            files.extend(
                second.labels.iter().map(|it| (format!("second-model.{index}.labels"), it)),
            );
        }
        files
    }
}

impl Site {
    /// Paths start at `folder`.
    fn parse(text: &str, folder: &Path) -> Result<Self> {
        let (document, mut file) = Document::read(text, folder)?;
        let require = |holds: bool, path: &str, reason: &str| match holds {
            true => Ok(()),
            false => Err(document.mistake(path, reason)),
        };
        require(file.version.is_none_or(|it| it == 1), "version", "this program reads only 1")?;

        let (mut cameras, mut by_name) = (Vec::new(), HashMap::new());
        for (index, mut settings) in std::mem::take(&mut file.camera).into_iter().enumerate() {
            let path = |key: &str| format!("camera.{index}.{key}");
            settings.inherit(&file);
            if let Some((key, reason)) = settings.mistake() {
                return Err(document.mistake(&path(key), reason));
            }
            let is_new = by_name.insert(settings.name.clone(), index).is_none();
            require(is_new, &path("name"), "another camera has this name")?;
            settings.anchor(folder);
            for (key, uri) in
                [("uri", Some(&settings.uri)), ("record-uri", settings.record_uri.as_ref())]
            {
                if let Some(reason) = uri.and_then(|it| crate::video::mistake_in_uri(it)) {
                    return Err(document.mistake(&path(key), reason));
                }
            }
            for (key, file) in settings.files() {
                require(
                    file.is_file(),
                    &path(&key),
                    &format!("there is no file {}", file.display()),
                )?;
            }
            let (rules, load) = (settings.take_rules(), settings.load.take().unwrap_or(1));
            for (kind, all) in
                rules::KINDS.iter().zip(rules.by_kind()).filter(|_| settings.model.is_none())
            {
                let blob = [Class::Label("blob".into())];
                if let Some(at) =
                    all.iter().position(|it| !it.classes.is_empty() && it.classes != blob)
                {
                    return Err(document
                        .mistake(&path(&format!("{kind}.{at}.classes")), "it needs a `model`"));
                }
            }
            cameras.push(Camera { settings, rules, load });
        }
        rules::check(&Vec::from_iter(cameras.iter().map(|it| (&*it.settings.name, &it.rules))))
            .map_err(|(path, reason)| document.mistake(&path, reason))?;

        let time_zone =
            file.time_zone.take().map_or(Ok(TimeZone::system()), |name| TimeZone::get(&name));
        let time_zone = time_zone.map_err(|_| {
            document.mistake("time-zone", "expected a name such as 'Europe/Berlin'")
        })?;
        require(!file.storage.folder.starts_with("~"), "storage.folder", "write ${HOME} for ~")?;
        file.storage.folder = folder.join(&file.storage.folder);
        if let Some((path, reason)) = file.mistake() {
            return Err(document.mistake(&path, reason));
        }
        let mut http = file.http;
        let tokens = [std::env::var("CUDAVISION_TOKEN").ok(), http.token];
        let tokens = Vec::from_iter(tokens.into_iter().flatten().filter(|it| !it.is_empty()));
        tokens.iter().for_each(|token| log::hide(token));
        http.token = tokens.into_iter().next();
        let (storage, mqtt, webhooks) = (file.storage, file.mqtt, file.webhook);
        Ok(Self { cameras, by_name, time_zone, storage, http, mqtt, webhooks })
    }

    pub fn camera(&self, name: &str) -> Option<&Camera> {
        self.by_name.get(name).map(|&index| &self.cameras[index])
    }
}
