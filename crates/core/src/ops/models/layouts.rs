//! The ways in which detectors lay their numbers out, and how to find each among a model's outputs.

use std::ops::RangeInclusive;

use super::card::Signature;
use crate::image::{Array, Scalar, Size};
use crate::ops::boxes::{Field, Keypoints, Masks, NUMBER_TYPES};

/// The shape of COCO's person key points, which a model with no metadata most likely has.
const PERSON: [usize; 2] = [17, 3];
/// The usual number of mask weights, which tells whether the masks' channels come first or last.
const MASKS: usize = 32;
/// The usual lengths of box lists. They never count as grids, though a few small inputs have that
/// many cells.
const USUAL_LISTS: [usize; 2] = [100, 300];

/// An output that holds a matrix for each picture.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    output: usize,
    pub array: &'a Array,
    slots: usize,
    pub rows: usize,
    pub columns: usize,
    row_step: usize,
    column_step: usize,
}

impl<'a> Matrix<'a> {
    /// Ignores outer dimensions of 1, which NNStreamer may add or leave out.
    fn new((output, array): (usize, &'a Array)) -> Option<Self> {
        let (outer, &[rows, columns]) = array.sides.split_last_chunk()?;
        let (&slots, beyond) = outer.split_last().unwrap_or((&1, &[]));
        let matrix =
            Self { output, array, slots, rows, columns, row_step: columns, column_step: 1 };
        beyond.iter().all(|&side| side == 1).then_some(matrix)
    }

    /// Views an output as a column of `rows` numbers for each slot of `self`, if its size fits.
    fn column_of(self, (output, array): (usize, &'a Array), rows: usize) -> Option<Self> {
        let fits = array.sides.iter().product::<usize>() == self.slots * rows
            && NUMBER_TYPES.contains(&array.scalar);
        fits.then_some(Self { output, array, rows, columns: 1, row_step: 1, ..self })
    }

    fn transposed(self) -> Self {
        let Self {
            rows: columns, columns: rows, row_step: column_step, column_step: row_step, ..
        } = self;
        Self { rows, columns, row_step, column_step, ..self }
    }

    fn field(self, column: usize) -> Field {
        Field {
            output: self.output,
            scalar: self.array.scalar,
            offset: column * self.column_step,
            slot_step: self.rows * self.columns,
            anchor_step: self.row_step,
            channel_step: self.column_step,
        }
    }

    fn is_called(&self, words: &[&str]) -> bool {
        is_called(self.array, words)
    }
}

fn is_called(array: &Array, words: &[&str]) -> bool {
    words.iter().any(|word| array.name.to_lowercase().contains(word))
}

impl<'a> Signature<'a> {
    /// The outputs that are non-empty matrices of floats.
    pub(super) fn matrices(&self) -> impl Iterator<Item = Matrix<'a>> + use<'a> {
        let is_float = |it: &Matrix| [Scalar::FLOAT32, Scalar::FLOAT16].contains(&it.array.scalar);
        let is_filled = |it: &Matrix| it.array.bytes() > 0;
        self.outputs.iter().enumerate().filter_map(Matrix::new).filter(is_float).filter(is_filled)
    }

    /// Counts the cells of all grids whose strides are 2 to these powers.
    pub(super) fn cells(&self, powers: RangeInclusive<u32>) -> usize {
        let side = |side: u32, power: u32| side.div_ceil(1 << power) as usize;
        powers.map(|power| side(self.input.width, power) * side(self.input.height, power)).sum()
    }

    /// Whether `anchors` is `each` times the cell count of one of the usual sets of grids.
    pub(super) fn is_grid(&self, anchors: usize, each: usize) -> bool {
        let grids = [3..=5, 3..=6, 2..=5, 4..=5, 2..=6];
        !USUAL_LISTS.contains(&anchors)
            && grids.into_iter().any(|powers| each * self.cells(powers) == anchors)
    }

    /// Returns what may follow the scores in at most `room` numbers, likeliest first.
    fn tails(&self, room: usize, classes: Option<usize>) -> Vec<Tail> {
        // A segmenter's second output has a picture for each of its mask weights.
        let masks = match self.outputs {
            [_, Array { sides, .. }] | [Array { sides, .. }, _] if sides.len() == 4 => {
                sides[1..].iter().copied().find(|&side| side == MASKS).or(Some(sides[1]))
            }
            _ => None,
        };
        let stated = self.card.ultralytics.as_ref().and_then(|it| match &*it.task {
            "obb" => Some(Tail::Angle),
            "pose" => it.keypoints.map(Tail::Keypoints),
            "detect" => Some(Tail::Unread(0)),
            _ => None,
        });
        let rest = classes.map(|classes| (room + 1).saturating_sub(classes));
        let tails = match (stated.or(masks.map(Tail::Unread)), rest) {
            (Some(tail), _) => vec![tail],
            // If the extra columns also pass for scores, the labels are wrong, so try that reading
            // first.
            (None, Some(rest @ 1..)) => vec![Tail::Unread(0), Tail::Unread(rest)],
            (None, Some(0)) => vec![Tail::Unread(0)],
            (None, None) => vec![Tail::Unread(0), Tail::Keypoints(PERSON), Tail::Angle],
        };
        tails.into_iter().filter(|tail| tail.length() <= room).collect()
    }
}

/// What follows a box's scores.
#[derive(Clone, Copy, PartialEq)]
pub enum Tail {
    /// This many numbers that have no bearing on the box, such as mask weights.
    Unread(usize),
    Angle,
    /// The number of key points, and the number of values in each.
    Keypoints([usize; 2]),
}

impl Tail {
    pub fn length(self) -> usize {
        match self {
            Self::Unread(length) => length,
            Self::Angle => 1,
            Self::Keypoints([count, numbers]) => count * numbers,
        }
    }
}

#[derive(Clone, Copy)]
pub enum Layout {
    /// Each anchor has a row: a box, perhaps an objectness, a score per class, and a tail.
    Rows { has_objectness: bool },
    /// Like `Rows` with no objectness, but transposed, so that each anchor has a column.
    Columns,
    /// Each box has a row: its corners, score and class, and a tail.
    List,
    /// One list for the whole batch. A row has the picture's index, a box, and the score and class
    /// in the given columns.
    Flat { score: usize, class: usize },
    /// An output of boxes, and one with a score for each class.
    Pair,
    /// Separate outputs for boxes, scores and classes, and perhaps one with their count. The scores
    /// may instead be a fifth column of the boxes.
    Split,
}

/// A layout, as found among a model's outputs.
#[derive(Clone, Copy)]
pub struct Found<'a> {
    /// The output that holds the boxes, viewed with one row per box.
    pub matrix: Matrix<'a>,
    pub slots: usize,
    pub boxes: Field,
    pub scores: Field,
    /// How many scores each box has.
    pub score_columns: usize,
    pub classes: Option<Field>,
    pub count: Option<Field>,
    pub owners: Option<Field>,
    pub tail: Tail,
}

impl<'a> Found<'a> {
    fn new(matrix: Matrix<'a>, scores: Field, score_columns: usize) -> Self {
        let (slots, boxes, tail) = (matrix.slots, matrix.field(0), Tail::Unread(0));
        let (classes, count, owners) = (None, None, None);
        Self { matrix, slots, boxes, scores, score_columns, classes, count, owners, tail }
    }

    fn tail_field(&self) -> Field {
        self.matrix.field(self.matrix.columns - self.tail.length())
    }

    pub fn angles(&self) -> Option<Field> {
        (self.tail == Tail::Angle).then(|| self.tail_field())
    }

    /// A segmenter's other output has a picture for each number of the tail.
    pub fn masks(&self, model: &Signature<'_>) -> Option<Masks> {
        let Tail::Unread(count @ 1..) = self.tail else { return None };
        model.outputs.iter().enumerate().find_map(|(output, Array { scalar, sides, .. })| {
            let (height, width, anchor_step, channel_step) = match sides[..] {
                [_, first, height, width] if first == count => (height, width, 1, height * width),
                [_, height, width, last] if last == count => (height, width, count, 1),
                _ => return None,
            };
            let (scalar, slot_step) = (*scalar, count * height * width);
            let is_usable = output != self.boxes.output
                && sides[0] >= self.slots
                && slot_step > 0
                && [Scalar::FLOAT32, Scalar::FLOAT16].contains(&scalar);
            is_usable.then(|| Masks {
                weights: self.tail_field(),
                prototypes: Field {
                    output,
                    scalar,
                    offset: 0,
                    slot_step,
                    anchor_step,
                    channel_step,
                },
                count,
                size: Size::new(width as u32, height as u32),
            })
        })
    }

    pub fn keypoints(&self) -> Option<Keypoints> {
        let Tail::Keypoints([count, numbers]) = self.tail else { return None };
        Some(Keypoints { field: self.tail_field(), count, numbers })
    }
}

impl Layout {
    /// Each way in which the outputs can have this layout.
    pub fn find<'a>(self, model: &Signature<'a>) -> Vec<Found<'a>> {
        let Some(first) = model.matrices().next() else { return Vec::new() };
        match self {
            Self::Rows { has_objectness } => rows(model, first, 4 + usize::from(has_objectness)),
            Self::Columns => rows(model, first.transposed(), 4),
            Self::List => list(model, first),
            Self::Flat { score, class } => Vec::from_iter(flat(model, first, score, class)),
            Self::Pair => pairs(model),
            Self::Split => Vec::from_iter(split(model)),
        }
    }
}

fn rows<'a>(model: &Signature<'a>, matrix: Matrix<'a>, before: usize) -> Vec<Found<'a>> {
    let Some(room) = matrix.columns.checked_sub(before + 1) else { return Vec::new() };
    let named = model.card.has_own_labels.then_some(model.card.labels.len());
    let with = |tail: Tail| Found {
        tail,
        ..Found::new(matrix, matrix.field(before), room + 1 - tail.length())
    };
    model.tails(room, named).into_iter().map(with).collect()
}

fn list<'a>(model: &Signature<'a>, matrix: Matrix<'a>) -> Vec<Found<'a>> {
    let Some(room) = matrix.columns.checked_sub(6) else { return Vec::new() };
    let exact = model.tails(room, None).into_iter().find(|tail| tail.length() == room);
    let (classes, tail) = (Some(matrix.field(5)), exact.unwrap_or(Tail::Unread(room)));
    vec![Found { classes, tail, ..Found::new(matrix, matrix.field(4), 1) }]
}

fn flat<'a>(
    model: &Signature<'a>,
    matrix: Matrix<'a>,
    score: usize,
    class: usize,
) -> Option<Found<'a>> {
    (matrix.array.sides.len() == 2 && matrix.columns == 7).then(|| {
        let field = |column| Field { slot_step: 0, ..matrix.field(column) };
        let (boxes, classes, owners) = (field(1), Some(field(class)), Some(field(0)));
        Found { slots: model.batch, boxes, classes, owners, ..Found::new(matrix, field(score), 1) }
    })
}

/// If the scores have four columns too and no name tells, either may be the boxes.
fn pairs<'a>(model: &Signature<'a>) -> Vec<Found<'a>> {
    let mut boxes: Vec<_> = model.matrices().filter(|it| it.columns == 4).collect();
    let is_named = |it: &Matrix| it.is_called(&["box", "det"]);
    if boxes.iter().any(is_named) {
        boxes.retain(is_named);
    }
    let key = |matrix: &Matrix| (matrix.slots, matrix.rows, matrix.array.scalar);
    let with_scores = |boxes: Matrix<'a>| {
        let scores =
            model.matrices().find(|it| it.output != boxes.output && key(it) == key(&boxes))?;
        Some(Found::new(boxes, scores.field(0), scores.columns))
    };
    // DETR gives its boxes last.
    boxes.into_iter().rev().filter_map(with_scores).collect()
}

fn split<'a>(model: &Signature<'a>) -> Option<Found<'a>> {
    let is_boxes = |it: &Matrix| (4..=5).contains(&it.columns) && it.is_called(&["box", "dets"]);
    let boxes = model.matrices().find(is_boxes)?;
    let column = |words: &[&str], rows| {
        let named = model.outputs.iter().enumerate().filter(|(_, it)| is_called(it, words));
        named.filter_map(|it| boxes.column_of(it, rows)).map(|it| it.field(0)).next()
    };
    let scores = match boxes.columns {
        5 => boxes.field(4),
        _ => column(&["score", "conf"], boxes.rows)?,
    };
    let classes = Some(column(&["label", "class"], boxes.rows)?);
    let count = column(&["num", "count"], 1).map(|it| Field { anchor_step: 0, ..it });
    Some(Found { classes, count, ..Found::new(boxes, scores, 1) })
}
