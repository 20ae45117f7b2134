//! What a model's file, and the files beside it, say about the model.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;

use super::families::Recognised;
use super::labels::{self, Names};
use super::preset::{Preparation, Preset, Sizing};
use super::{huggingface, timm};
use crate::image::{Array, Interpolation, MAX_SIDE, Size};

/// Fragments of layer names that only one family has. They identify the model inside an export that
/// wraps every model in the same inputs and outputs, as DeepStream-Yolo's and MMYOLO's do.
const LAYERS: [(&str, &str, Preset); 5] = [
    ("head.obj_preds", "YOLOX", Preset::Yolox),
    ("head/obj_preds", "YOLOX", Preset::Yolox),
    ("multi_level_conv_obj", "YOLOX", Preset::Yolox),
    ("rtm_cls", "RTMDet", Preset::RtmDet),
    ("dec_score_head", "RT-DETR", Preset::RtDetr),
];

/// The whole names of the last layer's weights in torchvision's and timm's classifiers.
const CLASSIFIERS: [&str; 7] = [
    "fc.weight",
    "head.weight",
    "head.fc.weight",
    "heads.head.weight",
    "classifier.weight",
    "classifier.1.weight",
    "classifier.3.weight",
];

/// What [`Card::read`] needs of a model's file.
pub struct Contents<'a> {
    pub inputs: Vec<String>,
    /// The names of its nodes and weights.
    pub layers: &'a [&'a str],
    pub metadata: BTreeMap<String, String>,
}

/// The metadata that Ultralytics writes.
#[derive(Clone, Debug, PartialEq)]
pub struct Ultralytics {
    pub task: String,
    /// The number of key points, and the number of values in each.
    pub keypoints: Option<[usize; 2]>,
    /// Whether the output is a list of boxes with scores and classes. Old versions omit this.
    pub is_end_to_end: Option<bool>,
    pub is_rt_detr: bool,
}

impl Ultralytics {
    fn read(metadata: &BTreeMap<String, String>) -> Option<Self> {
        let text = |key: &str| metadata.get(key).map_or("", String::as_str);
        let task = metadata.get("task").filter(|_| text("author") == "Ultralytics")?.clone();
        let has_nms = text("args").contains("'nms': True");
        let is_end_to_end = metadata.get("end2end").map(|it| it == "True");
        let title = text("description").to_lowercase().replace('-', "");
        Some(Self {
            task,
            keypoints: pair_in(text("kpt_shape")).filter(|[_, numbers]| (2..=3).contains(numbers)),
            is_end_to_end: if has_nms { Some(true) } else { is_end_to_end },
            is_rt_detr: match text("head") {
                "" => title.starts_with("ultralytics rtdetr"),
                head => head == "RTDETRDecoder",
            },
        })
    }
}

/// Parses a Python list or tuple of two sizes.
fn pair_in(text: &str) -> Option<[usize; 2]> {
    let pair: [usize; 2] = serde_json::from_str(&text.replace('(', "[").replace(')', "]")).ok()?;
    pair.iter().all(|side| (1..=MAX_SIDE as usize).contains(side)).then_some(pair)
}

/// The metadata that RF-DETR writes, from 1.13 on.
#[derive(Deserialize)]
struct RfDetr {
    means: Vec<f32>,
    stds: Vec<f32>,
    #[serde(default)]
    resize_antialias: bool,
    class_id_to_name: Option<Names>,
}

impl RfDetr {
    const KEY: &str = "rfdetr_inference";

    fn preparation(&self) -> Option<Preparation> {
        let interpolation =
            if self.resize_antialias { Interpolation::Antialias } else { Interpolation::Linear };
        let (mean, std) = (per_channel(&self.means)?, per_channel(&self.stds)?);
        Some(Preparation { mean, std, interpolation, ..Preset::RfDetr.preparation() })
    }
}

pub(super) fn per_channel(numbers: &[f32]) -> Option<[f32; 3]> {
    match *numbers {
        [all] => Some([all; 3]),
        _ => numbers.try_into().ok(),
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Card {
    /// The names of the model's inputs, with the picture first.
    pub inputs: Vec<String>,
    /// The name of each class. It is empty if the model names none.
    pub labels: Vec<String>,
    /// Whether `labels` came from the model's own file. A file beside it may be another model's.
    pub has_own_labels: bool,
    pub ultralytics: Option<Ultralytics>,
    pub is_rf_detr: bool,
    pub sizing: Option<Sizing>,
    /// The preprocessing that the model states, after the name of the source that states it.
    pub stated: Option<(String, Preparation)>,
    /// The family that the names of its layers show.
    pub layers: Recognised,
}

impl Card {
    pub fn read(contents: Contents<'_>, path: &Path) -> Result<Self, String> {
        let Contents { inputs, layers, metadata } = contents;
        let from = |key: &&str| labels::from_metadata(metadata.get(*key)?);
        let is_in_graph = |part| layers.iter().any(|layer| layer.contains(part));
        let size = metadata.get("imgsz").and_then(|text| pair_in(text));
        let family = LAYERS.iter().find(|it| is_in_graph(it.0)).map(|it| (it.1, it.2));
        let is_classifier = layers.iter().any(|layer| CLASSIFIERS.contains(layer));
        let mut card = Self {
            inputs,
            labels: ["names", "id2label", "labels"].iter().find_map(from).unwrap_or_default(),
            ultralytics: Ultralytics::read(&metadata),
            sizing: size
                .map(|[down, across]| Sizing::Exactly(Size::new(across as u32, down as u32))),
            layers: family
                .or(is_classifier.then_some(("a classifier from PyTorch", Preset::ImageNet))),
            ..Self::default()
        };
        if card.ultralytics.as_ref().is_some_and(|it| it.task == "classify") {
            let preparation = Preset::UltralyticsClassify.preparation();
            card.stated = Some(("Ultralytics classifier".into(), preparation));
        }
        if let Some(text) = metadata.get(RfDetr::KEY) {
            card.add_rf_detr(text).map_err(|reason| format!("{}: {reason}", RfDetr::KEY))?;
        }
        card.has_own_labels = !card.labels.is_empty();
        if card.ultralytics.is_none() && !card.is_rf_detr {
            card.add_files_beside(path)?;
        }
        Ok(card)
    }

    fn add_rf_detr(&mut self, text: &str) -> Result<(), String> {
        let stated: RfDetr = serde_json::from_str(text).map_err(|error| error.to_string())?;
        let preparation = stated.preparation().ok_or("means and stds must have 1 or 3 numbers")?;
        (self.is_rf_detr, self.stated) = (true, Some(("RF-DETR's metadata".into(), preparation)));
        if let Some(names) = stated.class_id_to_name {
            self.labels = names.by_class;
        }
        Ok(())
    }

    fn add_files_beside(&mut self, path: &Path) -> Result<(), String> {
        if !self.has_own_labels {
            self.labels = huggingface::labels_beside(path)?.unwrap_or_default();
        }
        let mut stated = huggingface::preparation_beside(path)?;
        if let Some((file, config)) = timm::Config::beside(path)? {
            stated = stated.or(Some((file, config.preparation()?)));
            if self.labels.is_empty() {
                self.labels = config.label_names;
            }
        }
        if let Some((file, preparation)) = stated {
            self.sizing = self.sizing.or(preparation.sizing);
            self.stated = Some((file.display().to_string(), preparation));
        }
        Ok(())
    }

    /// Returns the name of what was recognised, and the preprocessing it needs. `family` is the one
    /// that the outputs match.
    pub fn preparation(&self, family: Recognised) -> Option<(String, Preparation)> {
        let of_preset = |(name, preset): (&str, Preset)| (name.into(), preset.preparation());
        // Generic export wrappers mostly look like YOLO, so layer names overrule that match.
        let is_specific = |family: &(&str, Preset)| family.1 != Preset::Yolo;
        let family = family.filter(is_specific).or(self.layers).or(family);
        self.stated.clone().or(family.map(of_preset))
    }
}

/// Everything that can identify a detector before it has run.
#[derive(Clone, Copy)]
pub struct Signature<'a> {
    pub card: &'a Card,
    pub outputs: &'a [Array],
    /// The size of each input picture.
    pub input: Size,
    /// How many pictures the outputs are for, if their shapes do not say.
    pub batch: usize,
    /// How many labels are in use, from the card or from a file.
    pub labels: Option<usize>,
}
