//! Where each kind of detector keeps its boxes and scores, and how to tell the kinds apart.

use std::ops::RangeInclusive;

use super::MAX_CLASS;
use crate::image::{Array, Scalar, Size};
use crate::ops::PlanError;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstCudaVisionDecoder")]
pub enum Decoder {
    #[default]
    #[enum_value(name = "Tell by the shape", nick = "auto")]
    Auto,
    #[enum_value(name = "YOLOv8 and YOLO11: (4 + classes) x anchors", nick = "yolov8")]
    Yolov8,
    #[enum_value(name = "YOLOv5: anchors x (5 + classes), in pixels", nick = "yolov5")]
    Yolov5,
    #[enum_value(name = "YOLOX: anchors x (5 + classes), in cells", nick = "yolox")]
    Yolox,
    #[enum_value(name = "YOLOv10 and YOLO26: boxes x 6", nick = "end2end")]
    EndToEnd,
    #[enum_value(name = "DETR and its kin: queries x classes, and queries x 4", nick = "detr")]
    Detr,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstCudaVisionActivation")]
pub enum Activation {
    #[default]
    #[enum_value(name = "Tell by the number of labels, or else of queries", nick = "auto")]
    Auto,
    #[enum_value(name = "Softmax, with a last class for no object, as in DETR", nick = "softmax")]
    Softmax,
    #[enum_value(name = "A sigmoid for each class, as in RT-DETR", nick = "sigmoid")]
    Sigmoid,
}

/// What is known of a model beside the shapes of its outputs.
pub struct Hints {
    pub input: Size,
    /// How many classes the model's own metadata names.
    pub own_labels: Option<usize>,
    /// How many labels are in use, from there or from a file.
    pub labels: Option<usize>,
}

impl Hints {
    /// The cells of the grids with strides of 2 to these powers.
    fn cells(&self, powers: RangeInclusive<u32>) -> usize {
        let Size { width, height } = self.input;
        let level =
            |power| (width.div_ceil(1_u32 << power) * height.div_ceil(1_u32 << power)) as usize;
        powers.map(level).sum()
    }

    fn is_one_for_each_cell(&self, anchors: usize) -> bool {
        [3..=5, 3..=6, 2..=5, 4..=5].into_iter().any(|powers| self.cells(powers) == anchors)
    }
}

/// `cuda/boxes.cu` mirrors this and the next.
#[derive(Clone, Copy, PartialEq)]
pub enum Scoring {
    Plain,
    /// Times the number after the box.
    Objectness,
    /// The two numbers after the box are its score and its class.
    Listed,
    Sigmoid,
    /// Over one more than the classes.
    Softmax,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Coding {
    /// The centre and the size, to be scaled.
    Centre,
    Corners,
    /// The centre from a cell's corner and the size's logarithm, both in cells.
    Cells,
}

/// Some of the channels of an output. The distances are in numbers, not bytes.
#[derive(Clone, Copy)]
pub struct Field {
    pub output: usize,
    pub offset: usize,
    pub slot_step: usize,
    pub anchor_step: usize,
    pub channel_step: usize,
}

pub struct Head {
    pub decoder: Decoder,
    pub scalar: Scalar,
    pub boxes: Field,
    pub scores: Field,
    pub slots: usize,
    pub anchors: usize,
    pub classes: usize,
    pub scoring: Scoring,
    pub coding: Coding,
    pub input: Size,
    pub scale: [f32; 2],
    pub has_duplicates: bool,
}

/// An output that holds a matrix of floats for each picture.
#[derive(Clone, Copy)]
struct Table<'a> {
    output: usize,
    array: &'a Array,
    slots: usize,
    rows: usize,
    columns: usize,
}

impl<'a> Table<'a> {
    /// NNStreamer adds outer sides of 1, or leaves them out.
    fn new((output, array): (usize, &'a Array)) -> Option<Self> {
        let (outer, &[rows, columns]) = array.sides.split_last_chunk()?;
        let (&slots, beyond) = outer.split_last().unwrap_or((&1, &[]));
        let is_float = [Scalar::FLOAT32, Scalar::FLOAT16].contains(&array.scalar);
        (is_float && beyond.iter().all(|&side| side == 1)).then_some(Self {
            output,
            array,
            slots,
            rows,
            columns,
        })
    }

    fn field(self, first_channel: usize, has_anchors_in_rows: bool) -> Field {
        let (anchor_step, channel_step) =
            if has_anchors_in_rows { (self.columns, 1) } else { (1, self.columns) };
        let (offset, slot_step) = (first_channel * channel_step, self.rows * self.columns);
        Field { output: self.output, offset, slot_step, anchor_step, channel_step }
    }
}

/// DETR's boxes and logits. If both have four columns, a name decides, or else the usual order.
fn pair<'a>(tables: &[Table<'a>]) -> Option<(Table<'a>, Table<'a>)> {
    let is_named = |table: &Table| ["box", "det"].iter().any(|it| table.array.name.contains(it));
    let boxes = tables.iter().filter(|it| it.columns == 4).max_by_key(|it| is_named(it))?;
    let key = |table: &Table| (table.slots, table.rows, table.array.scalar);
    let logits = tables.iter().find(|it| it.output != boxes.output && key(it) == key(boxes))?;
    Some((*boxes, *logits))
}

fn guess(table: Table, hints: &Hints) -> Option<Decoder> {
    let Table { rows, columns, .. } = table;
    let has_no_objectness = columns == 5 || hints.own_labels.is_some_and(|it| it + 4 == columns);
    match [rows, columns].map(|side| hints.is_one_for_each_cell(side)) {
        [true, true] => None,
        [false, true] => Some(Decoder::Yolov8),
        [true, false] if has_no_objectness => Some(Decoder::Yolov8),
        [true, false] => Some(Decoder::Yolox),
        _ if rows.is_multiple_of(3) && hints.is_one_for_each_cell(rows / 3) => {
            Some(Decoder::Yolov5)
        }
        _ if columns == 6 => Some(Decoder::EndToEnd),
        // Ultralytics' RT-DETR.
        _ if rows == 300 && hints.labels.is_none_or(|it| it + 4 == columns) => Some(Decoder::Detr),
        _ => None,
    }
}

fn scoring_of(logits: Table, activation: Activation, hints: &Hints) -> Result<Scoring, PlanError> {
    let spare = hints.labels.and_then(|labels| logits.columns.checked_sub(labels));
    match (activation, spare, logits.rows) {
        (Activation::Softmax, ..) | (Activation::Auto, Some(1), _) => Ok(Scoring::Softmax),
        (Activation::Sigmoid, ..) => Ok(Scoring::Sigmoid),
        // A list of labels may name the class for no object too.
        (_, _, 100) => Ok(Scoring::Softmax),
        (_, Some(0), _) | (_, _, 300 | 900) => Ok(Scoring::Sigmoid),
        _ => Err(PlanError(format!(
            "cannot tell how the logits {} become scores: set activation to softmax (DETR) or \
             sigmoid (RT-DETR, Deformable DETR)",
            logits.array
        ))),
    }
}

impl Head {
    pub fn read(
        decoder: Decoder,
        activation: Activation,
        outputs: &[Array],
        hints: &Hints,
    ) -> Result<Self, PlanError> {
        let (listed, input) = (Array::listed(outputs), hints.input);
        let tables: Vec<_> = outputs.iter().enumerate().filter_map(Table::new).collect();
        let Some(&first) = tables.first() else {
            return Err(PlanError(format!(
                "the model gives {listed}, but a detector gives a float32 or float16 matrix for each picture"
            )));
        };
        let pair = pair(&tables).filter(|_| matches!(decoder, Decoder::Auto | Decoder::Detr));
        let decoder = match decoder {
            Decoder::Auto => pair.map(|_| Decoder::Detr).or_else(|| guess(first, hints)),
            given => Some(given),
        };
        let decoder = decoder.ok_or_else(|| {
            PlanError(format!(
                "cannot tell what kind of detector gives {listed} for a picture of {input}: set \
                 decoder to yolov8, yolov5, yolox, end2end or detr"
            ))
        })?;
        let refuse = |wanted: &str| {
            PlanError(format!("the model gives {listed}, but this decoder needs {wanted}"))
        };

        let (boxes, scores) = pair.unwrap_or((first, first));
        let Table { slots, rows, columns, .. } = boxes;
        let has_anchors_in_rows = decoder != Decoder::Yolov8
            || (!hints.is_one_for_each_cell(columns)
                && (hints.is_one_for_each_cell(rows) || rows > columns));
        let (anchors, channels) =
            if has_anchors_in_rows { (rows, scores.columns) } else { (columns, rows) };
        // And the channels that come before the classes.
        let (scoring, coding, before) = match decoder {
            Decoder::Yolov5 => (Scoring::Objectness, Coding::Centre, 5),
            Decoder::Yolox => (Scoring::Objectness, Coding::Cells, 5),
            Decoder::EndToEnd => (Scoring::Listed, Coding::Corners, 5),
            _ if pair.is_some() => (scoring_of(scores, activation, hints)?, Coding::Centre, 0),
            _ => (Scoring::Plain, Coding::Centre, 4),
        };
        let others = before + usize::from(scoring == Scoring::Softmax);
        if channels <= others {
            return Err(refuse(&format!("more than {others} numbers for each box")));
        }
        let grids = [hints.cells(3..=5), hints.cells(3..=6)];
        if coding == Coding::Cells && !grids.contains(&anchors) {
            return Err(refuse(&format!("{} anchors for a picture of {input}", grids[0])));
        }
        let classes = match (scoring, hints.own_labels) {
            (Scoring::Listed, _) => MAX_CLASS as usize + 1,
            // Models that also give masks or key points put those after the classes.
            (Scoring::Plain | Scoring::Objectness, Some(named)) => named.min(channels - others),
            _ => channels - others,
        };
        let is_detr = decoder == Decoder::Detr;
        Ok(Self {
            decoder,
            scalar: boxes.array.scalar,
            boxes: boxes.field(0, has_anchors_in_rows),
            scores: scores.field(before, has_anchors_in_rows),
            slots,
            anchors,
            classes,
            scoring,
            coding,
            input,
            scale: if is_detr { [input.width as f32, input.height as f32] } else { [1.0; 2] },
            has_duplicates: !is_detr && decoder != Decoder::EndToEnd,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The decoder, anchors and classes, for 640x640.
    fn read(shapes: &[&[usize]], labels: Option<usize>) -> Result<(Decoder, usize, usize), String> {
        let array = |sides: &&[usize]| Array {
            name: String::new(),
            scalar: Scalar::FLOAT32,
            sides: sides.to_vec(),
        };
        let outputs: Vec<_> = shapes.iter().map(array).collect();
        let hints = Hints { input: Size::new(640, 640), own_labels: labels, labels };
        let head = Head::read(Decoder::Auto, Activation::Auto, &outputs, &hints);
        head.map(|head| (head.decoder, head.anchors, head.classes)).map_err(|error| error.0)
    }

    #[test]
    fn published_models_are_told_apart() {
        use Decoder::*;
        let models: [(&[&[usize]], _, _); 15] = [
            (&[&[1, 84, 8400]], None, (Yolov8, 8400, 80)),
            (&[&[1, 1, 5, 8400]], None, (Yolov8, 8400, 1)),
            (&[&[4, 84, 8500]], None, (Yolov8, 8500, 80)),
            (&[&[1, 8400, 84]], Some(80), (Yolov8, 8400, 80)),
            (&[&[1, 116, 8400], &[1, 32, 160, 160]], Some(80), (Yolov8, 8400, 80)),
            (&[&[1, 56, 8400]], Some(1), (Yolov8, 8400, 1)),
            (&[&[1, 25200, 85], &[1, 3, 80, 80, 85]], None, (Yolov5, 25200, 80)),
            (&[&[1, 25200, 6]], None, (Yolov5, 25200, 1)),
            (&[&[1, 8400, 85]], None, (Yolox, 8400, 80)),
            (&[&[1, 8400, 6]], None, (Yolox, 8400, 1)),
            (&[&[1, 300, 6]], Some(80), (EndToEnd, 300, 65536)),
            (&[&[1, 300, 84]], Some(80), (Detr, 300, 80)),
            (&[&[1, 100, 92], &[1, 100, 4]], None, (Detr, 100, 91)),
            (&[&[1, 300, 4], &[1, 300, 80]], None, (Detr, 300, 80)),
            (&[&[1, 15, 3], &[1, 15, 4]], Some(2), (Detr, 15, 2)),
        ];
        for (shapes, labels, wanted) in models {
            assert_eq!(read(shapes, labels), Ok(wanted), "{shapes:?}");
        }
    }

    #[test]
    fn others_are_refused_with_advice() {
        let models: [(&[&[usize]], _); 4] = [
            (&[&[1, 1000]], "set decoder"),
            (&[&[2, 21, 64, 64]], "a detector gives"),
            (&[&[1, 4, 8400]], "more than 4 numbers"),
            (&[&[1, 15, 3], &[1, 15, 4]], "set activation"),
        ];
        for (shapes, advice) in models {
            assert!(read(shapes, None).is_err_and(|error| error.contains(advice)), "{shapes:?}");
        }
    }
}
