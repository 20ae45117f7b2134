//! Reads the site file's TOML, and finds the line of a mistake. No message quotes a value, since it
//! may hold a password.

use std::ops::Range;
use std::path::Path;

use anyhow::{Error, Result, anyhow};
use serde::de::IntoDeserializer;
use toml::Spanned;
use toml::de::{DeArray, DeTable, DeValue};

use super::rules::KINDS;
use super::schema::File;
use super::secrets;

/// The keys whose lists may be written with no brackets.
const LISTS: [&str; 2] = ["classes", "hours"];

/// A key as the schema spells it.
pub fn canonical(key: &str) -> String {
    key.to_lowercase().replace('_', "-")
}

pub struct Document<'a> {
    text: &'a str,
    root: Spanned<DeValue<'a>>,
}

fn at(text: &str, place: Range<usize>, reason: impl std::fmt::Display) -> Error {
    let line = 1 + text.bytes().take(place.start).filter(|&byte| byte == b'\n').count();
    anyhow!("line {line}: {reason}")
}

/// Spells all keys alike. With a `folder`, it also fills in the secrets.
fn normalise<'a>(
    text: &str,
    key: &str,
    value: &mut Spanned<DeValue<'a>>,
    folder: Option<&Path>,
) -> Result<()> {
    let place = value.span();
    match (value.get_mut(), folder) {
        (DeValue::Table(table), _) => {
            for (mut key, mut value) in std::mem::take(table) {
                let (name, place) = (canonical(key.get_ref()), key.span());
                if LISTS.contains(&&*name) && !value.get_ref().is_array() {
                    let item = |text: &str| {
                        Spanned::new(place.clone(), DeValue::String(text.trim().to_owned().into()))
                    };
                    let items =
                        value.get_ref().as_str().map(|all| all.split(',').map(item).collect());
                    let list = DeValue::Array(items.unwrap_or_else(|| DeArray::from_iter([value])));
                    value = Spanned::new(place.clone(), list);
                }
                // Rules are also written through HTTP, which must not reach the secrets.
                normalise(text, &name, &mut value, folder.filter(|_| !KINDS.contains(&&*name)))?;
                *key.get_mut() = name.clone().into();
                if table.insert(key, value).is_some() {
                    return Err(at(text, place, format!("`{name}` is given twice")));
                }
            }
        }
        (DeValue::Array(items), _) => {
            items.iter_mut().try_for_each(|item| normalise(text, key, item, folder))?
        }
        (DeValue::String(string), _) if key == "record" => *string = string.to_lowercase().into(),
        (DeValue::String(string), Some(folder)) => {
            *string = secrets::expand(key, string, folder)
                .map_err(|reason| at(text, place, format!("`{key}`: {reason}")))?
                .into()
        }
        _ => {}
    }
    Ok(())
}

/// Rewrites one of serde's messages for people.
fn explain(message: &str) -> String {
    let unknown = ["unknown field `", "unknown variant `"].map(|it| message.strip_prefix(it));
    if let Some(rest) = unknown[0].or(unknown[1]) {
        let mut names = rest.split('`').step_by(2).filter(|it| !it.is_empty());
        let given = names.next().unwrap_or_default();
        if ["user", "username", "password"].contains(&given) {
            return "a login goes into `uri`, as USER:PASSWORD@HOST".into();
        }
        if unknown[0].is_some()
            && schemars::schema_for!(File).pointer(&format!("/properties/{given}")).is_some()
        {
            return "it belongs at the top, above the first [table]".into();
        }
        let nearest = names.min_by_key(|name| strsim::damerau_levenshtein(given, name));
        let what = if unknown[0].is_some() { "key" } else { "value" };
        return format!(
            "there is no such {what}; the nearest is `{}`",
            nearest.unwrap_or_default()
        );
    }
    match message.rsplit_once(", expected ") {
        Some((given, "a sequence")) if given.ends_with("map") => {
            "there may be several, so write it in [[two brackets]]".into()
        }
        Some((_, "f64")) => "expected a number".into(),
        Some((_, "u8")) => "expected a whole number from 0 to 255".into(),
        Some((_, "u32")) => "expected a whole number from 0 on".into(),
        Some((_, wanted)) => format!("expected {}", wanted.replace("sequence", "list")),
        None if message.starts_with("wanted string") => {
            "expected 'events', 'continuous' or 'off'".into()
        }
        None if message.contains("socket address") => {
            "expected an IP address and a port, as '127.0.0.1:8470'".into()
        }
        None => message.replace("missing field", "it lacks"),
    }
}

impl<'a> Document<'a> {
    /// `folder` is where the files of secrets are looked for.
    pub fn read(text: &'a str, folder: &Path) -> Result<(Self, File)> {
        let table = DeTable::parse(text)
            .map_err(|error| at(text, error.span().unwrap_or_default(), error.message()))?;
        // A save that fails leaves such a file, and its defaults might delete what the site keeps.
        anyhow::ensure!(
            !table.get_ref().is_empty(),
            "line 1: it is empty; for a site with no cameras, write `version = 1`"
        );
        let mut root = Spanned::new(table.span(), DeValue::Table(table.into_inner()));
        normalise(text, "", &mut root, Some(folder))?;
        let file = serde_path_to_error::deserialize(root.clone().into_deserializer());
        let file = file.map_err(|error: serde_path_to_error::Error<toml::de::Error>| {
            let path = error.path().to_string();
            let key = path.rsplit('.').next().and_then(|it| it.split('[').next()).unwrap_or("");
            let reason = format!("`{key}`: {}", explain(error.inner().message()));
            at(text, error.inner().span().unwrap_or_default(), reason)
        })?;
        Ok((Self { text, root }, file))
    }

    fn find(&self, path: &str) -> Option<&Spanned<DeValue<'a>>> {
        path.split('.').try_fold(&self.root, |value, step| match step.parse::<usize>() {
            Ok(index) => value.get_ref().get(index),
            Err(_) => value.get_ref().get(step),
        })
    }

    /// An error at a path such as `camera.2.line.0`, or at the default that the camera has inherited.
    pub fn mistake(&self, path: &str, reason: impl std::fmt::Display) -> Error {
        let value = self.find(path).or_else(|| self.find(path.splitn(3, '.').nth(2)?));
        let key = path.rsplit('.').find(|step| step.parse::<usize>().is_err()).unwrap_or(path);
        at(self.text, value.map(Spanned::span).unwrap_or_default(), format!("`{key}`: {reason}"))
    }
}
