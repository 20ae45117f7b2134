//! The names of a model's classes, by number. An empty string is a class with no name.
//!
//! A file may have several readings: a blank line may be a class, and a leading number part of a
//! name. The model's count of classes picks one, so that no name is ever shifted.

mod lines;
mod metadata;
mod structured;

use std::path::Path;

pub use self::metadata::from_metadata;
pub(super) use self::structured::Names;
use super::Card;
use crate::ops::boxes::MAX_CLASS;

/// The numbers from 1 to 90 that COCO gives to none of its 80 classes.
const COCO_GAPS: [usize; 10] = [12, 26, 29, 30, 45, 66, 68, 69, 71, 83];

/// What a model's output shows about its number of classes.
#[derive(Clone, Copy, Debug)]
pub enum Classes {
    Exactly(usize),
    /// The last of this many classes may be a spare with no name, as in RF-DETR.
    WithSpare(usize),
    /// This many classes are followed by one for "no object", which may have a name, as in DETR.
    AndNoObject(usize),
    /// A list of boxes gives only a lower bound.
    AtLeast(usize),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Labels {
    /// The possible readings of the file, likeliest first.
    readings: Vec<Names>,
    /// Why the first reading cannot be trusted without a class count to check it against.
    doubt: Option<String>,
    /// Skips the check against the class count. RF-DETR's own code looks classes up in its map,
    /// which may have more or fewer names.
    is_authority: bool,
}

impl Labels {
    pub fn of_model(card: &Card) -> Self {
        let names = Names { by_class: card.labels.clone(), is_numbered: true };
        Self { is_authority: card.is_rf_detr, ..Self::from(names) }
    }

    pub fn from_file(path: &Path) -> Result<Self, String> {
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        Self::from_text(&crate::text::read(path)?, &extension)
    }

    fn from_text(text: &str, extension: &str) -> Result<Self, String> {
        let labels = match structured::read(text, extension) {
            Some(names) => Self::from(names?),
            None => lines::read(text)?,
        };
        let names = &labels.readings[0].by_class;
        if names.iter().all(String::is_empty) || names.len() > MAX_CLASS as usize + 1 {
            return Err(format!("it must have 1 to {} names", MAX_CLASS + 1));
        }
        Ok(labels)
    }

    /// The number of names in the likeliest reading.
    pub fn count(&self) -> usize {
        self.readings[0].by_class.len()
    }

    /// Returns the name of each class, from the first reading that fits `classes`.
    pub fn matched_to(&self, classes: Classes) -> Result<Vec<String>, String> {
        if self.is_authority {
            return Ok(self.readings[0].by_class.clone());
        }
        if let (Classes::AtLeast(_), Some(doubt)) = (classes, &self.doubt) {
            return Err(doubt.clone());
        }
        self.readings.iter().find_map(|names| names.matched_to(classes)).ok_or_else(|| {
            let ours = match &self.readings[0] {
                Names { is_numbered: true, .. } => {
                    format!("are numbered up to {}", self.count() - 1)
                }
                _ => format!("have {} name(s)", self.count()),
            };
            let theirs = match classes {
                Classes::Exactly(count) | Classes::AndNoObject(count) => {
                    format!("has {count} classes, from 0 on")
                }
                Classes::WithSpare(count) => format!("has {} classes and a spare", count - 1),
                Classes::AtLeast(count) => format!("reports class {}", count - 1),
            };
            format!("the labels {ours}, but the model {theirs}")
        })
    }
}

impl From<Names> for Labels {
    fn from(names: Names) -> Self {
        Self { readings: vec![names], doubt: None, is_authority: false }
    }
}

impl Names {
    fn matched_to(&self, classes: Classes) -> Option<Vec<String>> {
        let (names, length) = (&self.by_class[..], self.by_class.len());
        let (count, allowed) = match classes {
            Classes::AtLeast(count) => return (length >= count).then(|| names.into()),
            Classes::Exactly(count) => (count, count..=count),
            Classes::WithSpare(count) => (count, count - 1..=count),
            Classes::AndNoObject(count) => (count, count..=count + 1),
        };
        let has_gaps = names.iter().skip(1).any(String::is_empty);
        if allowed.contains(&length) || (self.is_numbered && has_gaps && length < count) {
            return Some(names.into());
        }
        if self.is_numbered && !has_gaps && names[0].is_empty() && length == count + 1 {
            // The file numbers its classes from 1.
            return Some(names[1..].into());
        }
        let is_coco = length == 80
            && [&names[0], &names[79]].map(|it| it.to_lowercase()) == ["person", "toothbrush"];
        (is_coco && count == 91).then(|| {
            let mut names = names.iter().cloned();
            let is_gap = |id| id == 0 || COCO_GAPS.contains(&id);
            let name =
                |id| if is_gap(id) { String::new() } else { names.next().unwrap_or_default() };
            (0..count).map(name).collect()
        })
    }
}

#[cfg(test)]
mod tests;
