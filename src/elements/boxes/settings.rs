//! The values of `cudaboxes`'s properties, and what they mean with a given list of labels.

use cudavision_core::analytics::ClassFilter;
use cudavision_core::analytics::track::WEAK_CONFIDENCE;
use cudavision_core::ops::PlanError;
use cudavision_core::ops::boxes::Params;
use cudavision_core::ops::models::{Activation, Decoder};
use gst::prelude::*;

use crate::base::analyzer;

pub const DEFAULT_CONFIDENCE: f64 = 0.25;
pub const DEFAULT_IOU: f64 = 0.7;
pub const DEFAULT_MAX_BOXES: u32 = 300;

/// Kept as it was given, so that a bad entry can be reported.
#[derive(Clone, Default)]
pub struct Classes(pub gst::Array);

impl PartialEq for Classes {
    fn eq(&self, other: &Self) -> bool {
        self.0.to_value().eq(&other.0.to_value())
    }
}

impl Classes {
    fn names(&self) -> impl Iterator<Item = String> {
        let text = |it: &glib::SendValue| it.get().or_else(|_| it.serialize().map(String::from));
        self.0.iter().map(move |entry| text(entry).unwrap_or_default())
    }

    pub fn filter(&self) -> ClassFilter {
        self.names().collect()
    }

    /// A label stands for every class that has it.
    fn numbers(&self, labels: &[String]) -> Result<Vec<u32>, PlanError> {
        let mut numbers = Vec::new();
        for (entry, text) in self.0.iter().zip(self.names()) {
            let before = numbers.len();
            let number = text.parse::<u32>().ok();
            if number.is_none() || entry.is::<String>() {
                let wanted = ClassFilter::from_iter([text.clone()]);
                numbers
                    .extend((0..).zip(labels).filter(|it| wanted.takes(it.1, None)).map(|it| it.0));
            }
            if numbers.len() == before {
                numbers.push(number.ok_or_else(|| {
                    PlanError(format!(
                        "classes has {text:?}, which is neither a number from 0 on nor a label: {}",
                        analyzer::why_no_label(labels)
                    ))
                })?);
            }
        }
        Ok(numbers)
    }
}

#[derive(Clone, PartialEq)]
pub struct Settings {
    pub decoder: Decoder,
    pub activation: Activation,
    pub confidence: f64,
    pub iou: f64,
    pub max_boxes: u32,
    pub classes: Classes,
    /// Whether a tracker follows, which has a use for boxes below `confidence`.
    pub keeps_weak: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            decoder: Decoder::Auto,
            activation: Activation::Auto,
            confidence: DEFAULT_CONFIDENCE,
            iou: DEFAULT_IOU,
            max_boxes: DEFAULT_MAX_BOXES,
            classes: Classes::default(),
            keeps_weak: false,
        }
    }
}

impl Settings {
    pub fn params(&self, labels: &[String]) -> Result<Params, PlanError> {
        let least = if self.keeps_weak { WEAK_CONFIDENCE } else { 1.0 };
        Ok(Params {
            confidence: self.confidence.min(least) as f32,
            iou: self.iou as f32,
            classes: self.classes.numbers(labels)?,
            max_boxes: self.max_boxes,
        })
    }
}
