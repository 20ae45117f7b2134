//! The families of detectors: how to recognise each, and what its outputs mean.

use super::card::Signature;
use super::layouts::{Found, Layout, Tail};
use super::preset::Preset;
use crate::image::Array;
use crate::ops::PlanError;
use crate::ops::boxes::{Coding, Head, Scoring};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstCudaVisionDecoder")]
pub enum Decoder {
    #[default]
    #[enum_value(name = "Tell by metadata, names, shapes and values", nick = "auto")]
    Auto,
    #[enum_value(name = "YOLOv8 and YOLO11: (4 + classes) x anchors", nick = "yolov8")]
    Yolov8,
    #[enum_value(name = "YOLOv5: anchors x (5 + classes), in pixels", nick = "yolov5")]
    Yolov5,
    #[enum_value(name = "YOLOX: anchors x (5 + classes), in cells", nick = "yolox")]
    Yolox,
    #[enum_value(name = "A list of boxes, each with its score and class", nick = "end2end")]
    EndToEnd,
    #[enum_value(name = "DETR and its kin: queries x classes, and queries x 4", nick = "detr")]
    Detr,
    #[enum_value(name = "YOLO-NAS: anchors x 4, and anchors x classes", nick = "yolo-nas")]
    YoloNas,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstCudaVisionActivation")]
pub enum Activation {
    #[default]
    #[enum_value(name = "Tell by the family, the labels or the queries", nick = "auto")]
    Auto,
    #[enum_value(name = "Softmax, with a last class for no object, as in DETR", nick = "softmax")]
    Softmax,
    #[enum_value(name = "A sigmoid for each class, as in RT-DETR", nick = "sigmoid")]
    Sigmoid,
}

struct Family {
    name: &'static str,
    decoder: Decoder,
    preset: Preset,
    layout: Layout,
    scoring: Scoring,
    /// The possible box codings, likeliest first.
    codings: &'static [Coding],
    /// Whether several anchors report the same object.
    needs_nms: bool,
    /// Whether the model's metadata, names and shapes are consistent with this family.
    matches: fn(&Clues) -> bool,
}

use Coding::{Cells, Centre, CentreInFractions, Corners, CornersInFractions};

const YOLO: Family = Family {
    name: "",
    decoder: Decoder::Yolov8,
    preset: Preset::Yolo,
    layout: Layout::Columns,
    scoring: Scoring::Plain,
    codings: &[Centre, CentreInFractions],
    needs_nms: true,
    matches: |_| true,
};
const OBJECTNESS: Family = Family {
    decoder: Decoder::Yolov5,
    layout: Layout::Rows { has_objectness: true },
    scoring: Scoring::Objectness,
    ..YOLO
};
const TRANSPOSED: Family =
    Family { name: "YOLOv8 or later", layout: Layout::Rows { has_objectness: false }, ..YOLO };
const LIST: Family = Family {
    decoder: Decoder::EndToEnd,
    layout: Layout::List,
    scoring: Scoring::Listed,
    codings: &[Corners],
    needs_nms: false,
    ..YOLO
};
const DETR: Family = Family {
    decoder: Decoder::Detr,
    preset: Preset::Detr,
    layout: Layout::Pair,
    scoring: Scoring::Sigmoid,
    codings: &[CentreInFractions],
    needs_nms: false,
    ..YOLO
};

/// A model belongs to the first family that matches it and that its values confirm. So among
/// families with the same shapes, those that metadata or names identify come first.
#[rustfmt::skip]
const FAMILIES: &[Family] = &[
    // Boxes, scores and classes in outputs of their own.
    Family { name: "RT-DETR or D-FINE", preset: Preset::RtDetr, layout: Layout::Split,
        matches: |it| it.model.card.inputs.len() > 1, ..LIST },
    Family { name: "DeepStream-Yolo", layout: Layout::Split, codings: &[Corners, Centre], needs_nms: true,
        matches: |it| it.has_grid() && it.found.count.is_none() && it.input_is("input"), ..LIST },
    Family { name: "a list of boxes, as from MMYOLO", layout: Layout::Split, ..LIST },

    // One list for the whole batch.
    Family { name: "YOLOv7 with NMS", layout: Layout::Flat { class: 5, score: 6 },
        matches: |it| !it.name().ends_with("flat_predictions"), ..LIST },
    Family { name: "YOLO-NAS with NMS", layout: Layout::Flat { score: 5, class: 6 }, ..LIST },

    // Boxes, and a score for each class.
    Family { name: "RF-DETR", preset: Preset::RfDetr, matches: |it| it.is_rf_detr(), ..DETR },
    Family { name: "YOLO-NAS", decoder: Decoder::YoloNas, layout: Layout::Pair, codings: &[Corners, Centre],
        matches: |it| it.has_grid(), ..YOLO },
    Family { name: "DETR", scoring: Scoring::Softmax, matches: |it| it.has_softmax() == Some(true), ..DETR },
    Family { name: "Deformable DETR",
        matches: |it| it.has_softmax() == Some(false) && it.found.score_columns == COCO_IDS, ..DETR },
    Family { name: "RT-DETR", preset: Preset::RtDetr, matches: |it| it.has_softmax() == Some(false), ..DETR },
    Family { name: "RT-DETR with its sigmoid", preset: Preset::RtDetr, scoring: Scoring::Plain,
        matches: |it| it.has_softmax() == Some(false), ..DETR },

    // One output, with a row or a column for each anchor.
    Family { name: "YOLOv8 or later", matches: |it| it.has_anchors(), ..YOLO },
    Family { name: "YOLOX", decoder: Decoder::Yolox, preset: Preset::Yolox, codings: &[Cells],
        matches: |it| it.has_grid() && it.may_have_objectness(), ..OBJECTNESS },
    Family { name: "DeepStream-Yolo", needs_nms: true,
        matches: |it| it.has_grid() && it.found.tail == Tail::Unread(0) && it.is_anonymous(), ..LIST },
    Family { name: "YOLOv5 or YOLOv7", matches: |it| it.has_anchor_boxes() && it.is_anonymous(), ..OBJECTNESS },
    Family { matches: |it| it.has_anchors() && it.looks_transposed(), ..TRANSPOSED },
    Family { name: "YOLOv6", matches: |it| it.has_grid() && it.name() == "outputs", ..OBJECTNESS },
    Family { name: "YOLOX with its decoding", preset: Preset::Yolox, codings: &[Centre],
        matches: |it| it.has_grid() && it.may_have_objectness(), ..OBJECTNESS },
    Family { matches: |it| it.has_grid() && it.names_each_class() && it.may_lack_objectness(), ..TRANSPOSED },

    // One output, with a row for each of a few hundred boxes.
    Family { name: "DeepStream-Yolo's RT-DETR or D-FINE", preset: Preset::RtDetr,
        matches: |it| it.is_short_list() && it.input_is("input") && it.name() == "output", ..LIST },
    Family { name: "an end-to-end YOLO", codings: &[Centre, CentreInFractions],
        matches: |it| it.is_end_to_end() && it.found.tail == Tail::Angle, ..LIST },
    Family { name: "an end-to-end YOLO", codings: &[Corners, CornersInFractions],
        matches: |it| it.is_end_to_end() && it.found.tail != Tail::Angle, ..LIST },
    Family { name: "Ultralytics' RT-DETR", preset: Preset::UltralyticsRtDetr, codings: &[CentreInFractions],
        matches: |it| it.is_short_list() && it.may_be_ultralytics_rt_detr(), ..LIST },
    Family { name: "Ultralytics' RT-DETR before 8.4.47", preset: Preset::UltralyticsRtDetr,
        layout: Layout::Rows { has_objectness: false }, scoring: Scoring::Plain,
        matches: |it| it.has_queries() && it.may_be_ultralytics_rt_detr(), ..DETR },
];

/// COCO numbers its classes from 1 to 90, so a model that uses those ids has 91 scores.
const COCO_IDS: usize = 91;
const COCO_CLASSES: usize = 80;

/// What a family's `matches` has to go on.
struct Clues<'a> {
    model: &'a Signature<'a>,
    found: &'a Found<'a>,
    activation: Activation,
}

impl Clues<'_> {
    fn name(&self) -> &str {
        &self.found.matrix.array.name
    }

    fn input_is(&self, name: &str) -> bool {
        self.model.card.inputs.first().is_some_and(|input| input == name)
    }

    /// Whether the model's metadata names no exporter.
    fn is_anonymous(&self) -> bool {
        self.model.card.ultralytics.is_none() && !self.model.card.is_rf_detr
    }

    fn is_rf_detr(&self) -> bool {
        let scores = &self.model.outputs[self.found.scores.output].name;
        self.model.card.is_rf_detr || (self.name() == "dets" && scores == "labels")
    }

    /// Whether there are three anchors per grid cell, as in YOLOv5.
    fn has_anchor_boxes(&self) -> bool {
        self.model.is_grid(self.found.matrix.rows, 3)
    }

    fn has_grid(&self) -> bool {
        self.model.is_grid(self.found.matrix.rows, 1) || self.has_anchor_boxes()
    }

    /// Whether each row is a grid cell. With Ultralytics' metadata, any strides are accepted.
    fn has_anchors(&self) -> bool {
        let matrix = self.found.matrix;
        match &self.model.card.ultralytics {
            Some(it) if it.is_end_to_end == Some(true) || it.is_rt_detr => false,
            Some(_) if self.found.boxes.anchor_step == 1 => {
                matrix.rows > matrix.columns || self.names_each_class()
            }
            _ => self.model.is_grid(matrix.rows, 1),
        }
    }

    /// Whether the model's own labels, if it has any, are as many as the scores.
    fn names_each_class(&self) -> bool {
        let card = self.model.card;
        !card.has_own_labels || card.labels.len() == self.found.score_columns
    }

    fn may_have_objectness(&self) -> bool {
        self.is_anonymous() && !self.has_anchor_boxes() && self.names_each_class()
    }

    fn may_lack_objectness(&self) -> bool {
        let scores = self.found.score_columns;
        let is_yolox = self.model.card.layers.is_some_and(|(_, preset)| preset == Preset::Yolox);
        // With no labels to count, COCO's are the likeliest.
        !is_yolox && scores != self.model.labels.unwrap_or(COCO_CLASSES) + 1
    }

    fn looks_transposed(&self) -> bool {
        match self.model.card {
            _ if !self.is_anonymous() => true,
            card if card.has_own_labels => {
                self.names_each_class() && self.found.tail == Tail::Unread(0)
            }
            _ => self.name() == "output0" && self.found.tail != Tail::Angle,
        }
    }

    /// Whether the last of a DETR's logits is for "no object", or `None` if there is no evidence.
    fn has_softmax(&self) -> Option<bool> {
        let spare = self.model.labels.and_then(|it| self.found.score_columns.checked_sub(it));
        match (self.activation, spare, self.found.matrix.rows) {
            (Activation::Softmax, ..) | (Activation::Auto, Some(1), _) => Some(true),
            (Activation::Sigmoid, ..) => Some(false),
            // A list of labels may name the class for no object too.
            (_, _, 100) => Some(true),
            (_, Some(0), _) | (_, _, 300 | 900) => Some(false),
            _ => None,
        }
    }

    fn is_short_list(&self) -> bool {
        self.found.tail == Tail::Unread(0) && !self.has_grid()
    }

    fn is_end_to_end(&self) -> bool {
        let is_explained = match self.found.tail {
            Tail::Unread(1..) => self.model.outputs.iter().any(|it| it.sides.len() == 4),
            _ => self.found.matrix.array.sides.len() > 2 || self.found.tail == Tail::Unread(0),
        };
        match &self.model.card.ultralytics {
            Some(it) => !it.is_rt_detr && it.is_end_to_end.unwrap_or(is_explained),
            None => is_explained,
        }
    }

    /// Before Ultralytics' metadata named the head, RT-DETR was its only export with few boxes that
    /// was not marked end-to-end.
    fn may_be_ultralytics_rt_detr(&self) -> bool {
        let ultralytics = self.model.card.ultralytics.as_ref();
        ultralytics.is_none_or(|it| it.is_rt_detr || it.is_end_to_end != Some(true))
    }

    fn has_queries(&self) -> bool {
        let is_stated = self.model.card.ultralytics.as_ref().is_some_and(|it| it.is_rt_detr);
        let has_room = self.found.tail == Tail::Unread(0) && self.names_each_class();
        (is_stated || self.found.matrix.rows == 300) && has_room
    }
}

/// The name and the preset of a model's family, if it is of any that we know.
pub type Recognised = Option<(&'static str, Preset)>;

/// One way to read a model's outputs.
#[derive(Clone)]
pub struct Candidate {
    pub family: &'static str,
    pub preset: Preset,
    pub head: Head,
}

impl Family {
    fn candidates(&self, model: &Signature, found: &Found) -> Vec<Candidate> {
        let (rows, columns) = (found.matrix.rows, found.score_columns);
        let classes = columns - usize::from(self.scoring == Scoring::Softmax);
        let has_cells = [model.cells(3..=5), model.cells(3..=6)].contains(&rows);
        let codings = self.codings.iter().filter(|&&it| classes > 0 && (it != Cells || has_cells));
        let head = |&coding| Head {
            boxes: found.boxes,
            scores: found.scores,
            labels: found.classes,
            count: found.count,
            owners: found.owners,
            angles: found.angles(),
            keypoints: found.keypoints(),
            masks: found.masks(model),
            slots: found.slots,
            rows,
            classes,
            scoring: self.scoring,
            coding,
            input: model.input,
            needs_nms: self.needs_nms,
        };
        let candidate = |head| Candidate { family: self.name, preset: self.preset, head };
        codings.map(head).map(candidate).collect()
    }

    fn allows(&self, decoder: Decoder, activation: Activation) -> bool {
        let is_activated = match (self.layout, self.decoder, activation) {
            (Layout::Pair, Decoder::Detr, Activation::Softmax) => self.scoring == Scoring::Softmax,
            (Layout::Pair, Decoder::Detr, Activation::Sigmoid) => self.scoring == Scoring::Sigmoid,
            _ => true,
        };
        is_activated && (decoder == Decoder::Auto || decoder == self.decoder)
    }
}

/// Returns the readings of the outputs that `decoder` allows, likeliest first. It is never empty.
pub fn candidates(
    model: &Signature,
    decoder: Decoder,
    activation: Activation,
) -> Result<Vec<Candidate>, PlanError> {
    // When boxes and scores are separate outputs, either could pass for a single combined output.
    let is_spread = [Layout::Pair, Layout::Split].iter().any(|it| !it.find(model).is_empty());
    let those = |is_wanted: &dyn Fn(&Family, &Clues) -> bool| {
        let mut all = Vec::new();
        for family in FAMILIES.iter().filter(|it| it.allows(decoder, activation)) {
            for found in family.layout.find(model) {
                if is_wanted(family, &Clues { model, found: &found, activation }) {
                    all.extend(family.candidates(model, &found));
                }
            }
        }
        Some(all).filter(|all| !all.is_empty())
    };
    let matching = those(&|family, clues| {
        is_spread == matches!(family.layout, Layout::Pair | Layout::Split)
            && (family.matches)(clues)
    });
    // If the user named a decoder, any number of anchors is accepted.
    let named = || {
        those(&|family, clues| {
            let matrix = clues.found.matrix;
            decoder != Decoder::Auto
                && match (decoder, family.layout) {
                    (Decoder::Yolov8, _) => matrix.rows >= matrix.columns,
                    (Decoder::Yolov5, _) => family.preset == Preset::Yolo,
                    (Decoder::EndToEnd, _) => !family.needs_nms,
                    (Decoder::Detr, Layout::Pair) => activation != Activation::Auto,
                    (Decoder::Detr, _) => !is_spread,
                    _ => true,
                }
        })
    };
    matching.or_else(named).ok_or_else(|| PlanError(refusal(model, decoder)))
}

fn refusal(model: &Signature, decoder: Decoder) -> String {
    let (outputs, input) = (Array::listed(model.outputs), model.input);
    let task = model.card.ultralytics.as_ref().map_or("detect", |it| &it.task);
    match decoder {
        _ if !["detect", "segment", "pose", "obb"].contains(&task) => {
            format!("the model's task is {task:?}, which gives no boxes")
        }
        _ if model.matrices().next().is_none() => format!(
            "the model gives {outputs}, but a detector gives a float32 or float16 matrix for each \
             picture; export it with its decoding (YOLOv7's --grid)"
        ),
        Decoder::Auto | Decoder::Detr if !Layout::Pair.find(model).is_empty() => format!(
            "cannot tell how the logits among {outputs} become scores: set activation to softmax \
             (DETR) or sigmoid (RT-DETR, Deformable DETR)"
        ),
        Decoder::Auto => format!(
            "cannot tell what kind of detector gives {outputs} for a picture of {input}: set \
             decoder to yolov8, yolov5, yolox, end2end, detr or yolo-nas"
        ),
        Decoder::Yolox => format!(
            "the model gives {outputs}, but this decoder needs {} anchors for a picture of {input}, \
             each with more than 5 numbers",
            model.cells(3..=5)
        ),
        _ => format!(
            "the model gives {outputs}, which this decoder cannot read; leave decoder unset"
        ),
    }
}
