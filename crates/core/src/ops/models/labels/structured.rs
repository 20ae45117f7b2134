//! Labels in JSON and in YAML.

use std::fmt;

use serde::Deserialize;
use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};

use crate::ops::boxes::MAX_CLASS;

/// The keys under which Ultralytics, Hugging Face and others keep labels in a larger file.
const KEYS: [&str; 5] = ["names", "id2label", "labels", "classes", "class_names"];

/// A list of names, a map between numbers and names, or a map that has one of those among [`KEYS`].
#[derive(Clone, Debug, PartialEq)]
pub struct Names {
    pub by_class: Vec<String>,
    pub is_numbered: bool,
}

impl Names {
    pub fn listed(by_class: Vec<String>) -> Self {
        Self { by_class, is_numbered: false }
    }

    pub fn numbered(entries: impl IntoIterator<Item = (usize, String)>) -> Result<Self, String> {
        let mut by_class = Vec::new();
        for (class, name) in entries {
            if class > MAX_CLASS as usize {
                return Err(format!(
                    "{name:?} has the number {class}, but the last is {MAX_CLASS}"
                ));
            }
            by_class.resize(by_class.len().max(class + 1), None);
            if let Some(other) = by_class[class].replace(name) {
                return Err(format!("{other:?} and another name both have the number {class}"));
            }
        }
        let by_class = by_class.into_iter().map(Option::unwrap_or_default).collect();
        Ok(Self { by_class, is_numbered: true })
    }
}

/// A scalar read as text, so that YAML's `no` and `007` stay names.
#[derive(Deserialize)]
#[serde(try_from = "Option<String>")]
struct Name(String);

impl TryFrom<Option<String>> for Name {
    type Error = &'static str;

    fn try_from(name: Option<String>) -> Result<Self, Self::Error> {
        let name = name.unwrap_or_default();
        if name.contains('\0') { Err("a name has a null character") } else { Ok(Self(name)) }
    }
}

struct NamesVisitor;

impl<'de> Visitor<'de> for NamesVisitor {
    type Value = Names;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of names, or a map from numbers to names")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Names, A::Error> {
        let names = std::iter::from_fn(|| list.next_element().transpose());
        names.map(|name| name.map(|Name(name)| name)).collect::<Result<_, _>>().map(Names::listed)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Names, A::Error> {
        let (mut inner, mut by_number, mut by_name) = (None, Vec::new(), Some(Vec::new()));
        while let Some(Name(key)) = map.next_key()? {
            if let Ok(class) = key.trim().parse() {
                by_number.push((class, map.next_value::<Name>()?.0));
            } else if inner.is_none() && KEYS.contains(&&*key.to_lowercase()) {
                inner = Some(map.next_value()?);
            } else {
                let class = map.next_value::<serde_json::Value>()?.as_u64();
                by_name = by_name.zip(class).map(|(mut entries, class)| {
                    entries.push((class as usize, key));
                    entries
                });
            }
        }
        let entries =
            Some(by_number).filter(|it| !it.is_empty()).or(by_name).filter(|it| !it.is_empty());
        match (inner, entries) {
            (Some(names), _) => Ok(names),
            (None, Some(entries)) => Names::numbered(entries).map_err(de::Error::custom),
            (None, None) => {
                Err(de::Error::custom("it has no `names`, and maps no numbers to names"))
            }
        }
    }
}

impl<'de> Deserialize<'de> for Names {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NamesVisitor)
    }
}

/// Returns `None` unless the text is JSON or YAML. The YAML parser reads both, and most of what
/// Python prints.
pub fn read(text: &str, extension: &str) -> Option<Result<Names, String>> {
    let lines = text.split(['\n', '\r']).map(str::trim);
    let mut lines = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
    let (first, last) = (lines.clone().next()?, lines.clone().next_back()?);
    let is_bracketed = first.starts_with(['[', '{']) && last.ends_with([']', '}']);
    let is_heading =
        |line: &str| line.split_once(':').is_some_and(|(key, _)| key.eq_ignore_ascii_case(KEYS[0]));
    let is_yaml = lines.clone().all(|line| line.starts_with("- ")) || lines.any(is_heading);
    (is_bracketed || is_yaml || ["json", "yaml", "yml"].contains(&extension))
        .then(|| serde_saphyr::from_str(text).map_err(|error| error.without_snippet().to_string()))
}
