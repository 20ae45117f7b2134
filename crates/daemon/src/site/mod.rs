//! The site: what its file says, checked, with the defaults and secrets filled in.

mod document;
mod edit;
mod hours;
pub mod rules;
pub mod schema;
mod secrets;
mod source;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::tz::TimeZone;
use url::Url;

use self::document::Document;
pub use self::rules::Rules;
pub use self::source::Source;
use crate::log;

const MAX_BYTES: u64 = 16 << 20;
const MAX_NAME: usize = 128;
/// With the whole picture, they fill the largest batch.
const MAX_TILES: u32 = 127;

pub struct Camera {
    /// All but its rules, which change with no restart.
    pub settings: schema::Camera,
    pub rules: Rules,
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
        for uri in [Some(&mut self.uri), self.record_uri.as_mut()].into_iter().flatten() {
            *uri = uri.trim().into();
            if !uri.contains("://") {
                *uri = folder.join(&uri).to_string_lossy().into();
            }
        }
    }

    /// The first key that has a wrong value, and what it must be.
    fn mistake(&self) -> Option<(&'static str, &'static str)> {
        let is_within =
            |value: Option<f64>, most| value.is_none_or(|it| (0.0..=most).contains(&it));
        let has_nul = |text: &String| text.contains('\0');
        let tiles = self.tiles.map_or(1, |[columns, rows]| u32::from(columns) * u32::from(rows));
        let name = &self.name;
        let is_name = !matches!(name.trim(), "" | "." | "..")
            && name.len() <= MAX_NAME
            && !name.contains(char::is_control);
        let checks = [
            ("name", is_name, "expected up to 128 bytes of text, with more than dots or spaces"),
            ("uri", !self.uri.trim().is_empty() && !has_nul(&self.uri), "expected a URI or a path"),
            ("record-uri", !self.record_uri.iter().any(has_nul), "expected a URI or a path"),
            ("confidence", is_within(self.confidence, 1.0), "expected a number from 0 to 1"),
            ("max-rate", is_within(self.max_rate, 1000.0), "expected a number from 0 to 1000"),
            ("tiles", (1..=MAX_TILES).contains(&tiles), "expected from 1 to 127 tiles in all"),
        ];
        checks.into_iter().find(|it| !it.1).map(|(key, _, reason)| (key, reason))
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

fn has_scheme(uri: &str, schemes: [&str; 2]) -> bool {
    Url::parse(uri).is_ok_and(|it| schemes.contains(&it.scheme()) && it.has_host())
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
            for (key, file) in settings.files() {
                require(
                    file.is_file(),
                    &path(&key),
                    &format!("there is no file {}", file.display()),
                )?;
            }
            cameras.push(Camera { rules: settings.take_rules(), settings });
        }
        rules::check(&Vec::from_iter(cameras.iter().map(|it| (&*it.settings.name, &it.rules))))
            .map_err(|(path, reason)| document.mistake(&path, reason))?;

        let time_zone = file.time_zone.map_or(Ok(TimeZone::system()), |name| TimeZone::get(&name));
        let time_zone = time_zone.map_err(|_| {
            document.mistake("time-zone", "expected a name such as 'Europe/Berlin'")
        })?;
        require(file.storage.keep_days >= 0.0, "storage.keep-days", "expected 0 or more")?;
        // Whoever writes `max-size = 500` does not mean bytes, and would lose every clip.
        let is_roomy = file.storage.max_size.is_none_or(|it| it.as_u64() >= 100_000);
        require(is_roomy, "storage.max-size", "expected 100 kB or more, with a unit, as '500 GB'")?;
        file.storage.folder = folder.join(&file.storage.folder);
        if let Some(mqtt) = &file.mqtt {
            let is_broker = has_scheme(&mqtt.uri, ["mqtt", "mqtts"]);
            require(is_broker, "mqtt.uri", "expected mqtt://HOST or mqtts://HOST")?;
            for (path, topic) in
                [("mqtt.prefix", &mqtt.prefix), ("mqtt.discovery", &mqtt.discovery)]
            {
                require(!topic.contains(['+', '#', '\0']), path, "a topic has no + and no #")?;
            }
            require(!mqtt.prefix.is_empty(), "mqtt.prefix", "it is empty")?;
        }
        let mut seen = HashSet::new();
        for (index, webhook) in file.webhook.iter().enumerate() {
            let path = format!("webhook.{index}.uri");
            require(
                has_scheme(&webhook.uri, ["http", "https"]),
                &path,
                "expected an HTTP address",
            )?;
            require(seen.insert(&webhook.uri), &path, "another webhook has this address")?;
        }
        let mut http = file.http;
        http.token =
            http.token.or(std::env::var("CUDAVISION_TOKEN").ok()).filter(|it| !it.is_empty());
        http.token.iter().for_each(|token| log::hide(token));
        let (storage, mqtt, webhooks) = (file.storage, file.mqtt, file.webhook);
        Ok(Self { cameras, by_name, time_zone, storage, http, mqtt, webhooks })
    }

    pub fn camera(&self, name: &str) -> Option<&Camera> {
        self.by_name.get(name).map(|&index| &self.cameras[index])
    }
}
