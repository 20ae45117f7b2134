//! The values that have the right type, and are wrong all the same.

use std::collections::HashSet;

use bytesize::ByteSize;
use url::Url;

use super::schema::{Camera, File, Webhook};

const MAX_NAME: usize = 128;
/// With the whole picture, they fill the largest batch.
const MAX_TILES: u32 = 127;

impl Camera {
    /// The first key that has a wrong value, and what it must be.
    pub(super) fn mistake(&self) -> Option<(&'static str, &'static str)> {
        let is_within =
            |value: Option<f64>, most| value.is_none_or(|it| (0.0..=most).contains(&it));
        let has_nul = |text: &String| text.contains('\0');
        let is_grid = |it: &Vec<u8>| matches!(it[..], [columns @ 1..=16, rows @ 1..=16] if u32::from(columns) * u32::from(rows) <= MAX_TILES);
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
            ("load", self.load != Some(0), "expected 1 or more"),
            (
                "tiles",
                self.tiles.iter().all(is_grid),
                "expected columns and rows, up to 16 each and 127 tiles",
            ),
        ];
        checks.into_iter().find(|it| !it.1).map(|(key, _, reason)| (key, reason))
    }
}

fn parsed(uri: &str, schemes: [&str; 2]) -> Option<Url> {
    Url::parse(uri).ok().filter(|it| schemes.contains(&it.scheme()) && it.has_host())
}

impl Webhook {
    /// Its host and a digest of the rest, which often holds a secret. A new login keeps the name.
    pub fn name(&self) -> Option<String> {
        let url = parsed(&self.uri, ["http", "https"])?;
        Some(format!(
            "webhook {} {}",
            url.host_str()?,
            &crate::digest(&url[url::Position::BeforeHost..])[..8]
        ))
    }
}

impl File {
    /// The path of the first wrong value outside the cameras, and what it must be.
    pub(super) fn mistake(&self) -> Option<(String, &'static str)> {
        let (storage, mqtt) = (&self.storage, self.mqtt.as_ref());
        // Whoever writes `max-size = 500` does not mean bytes, and would lose every clip.
        let has_unit = |size: ByteSize| size >= ByteSize::kb(100);
        let unit = "expected 100 kB or more, with a unit, as '500 GB'";
        // A / in a password would make the rest a path.
        let is_broker = |uri| parsed(uri, ["mqtt", "mqtts"]).is_some_and(|it| it.path().len() <= 1);
        let is_topic = |topic: &str| !topic.contains(['+', '#', '\0']);
        let checks = [
            ("storage.keep-days", storage.keep_days >= 0.0, "expected 0 or more"),
            ("storage.max-size", storage.max_size.is_none_or(has_unit), unit),
            ("storage.min-free", storage.min_free.0 == 0 || has_unit(storage.min_free), unit),
            (
                "mqtt.uri",
                mqtt.is_none_or(|it| is_broker(&it.uri)),
                "expected mqtt://HOST or mqtts://HOST, with a / in a password as %2F",
            ),
            (
                "mqtt.prefix",
                mqtt.is_none_or(|it| is_topic(&it.prefix) && !it.prefix.is_empty()),
                "expected a topic with no + or #",
            ),
            (
                "mqtt.discovery",
                mqtt.is_none_or(|it| is_topic(&it.discovery)),
                "expected a topic with no + or #",
            ),
        ];
        if let Some((path, _, reason)) = checks.into_iter().find(|it| !it.1) {
            return Some((path.into(), reason));
        }
        let mut seen = HashSet::new();
        self.webhook.iter().enumerate().find_map(|(index, hook)| {
            let reason = match hook.name() {
                None => Some("expected an HTTP address"),
                Some(name) => (!seen.insert(name)).then_some("another webhook has this address"),
            };
            Some((format!("webhook.{index}.uri"), reason?))
        })
    }
}
