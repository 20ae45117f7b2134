//! Where a detector keeps its boxes and scores, and what its numbers mean.

use crate::image::{Scalar, Size};

/// The types that a field can have. `cuda/boxes.cu` mirrors their order, and that of [`Scoring`].
pub const NUMBER_TYPES: [Scalar; 4] =
    [Scalar::FLOAT32, Scalar::FLOAT16, Scalar::INT32, Scalar::INT64];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scoring {
    /// The best of a row's scores.
    Plain,
    /// The best of a row's scores, times the objectness that follows the box.
    Objectness,
    /// A row has one score, and names its class.
    Listed,
    /// Each of a row's logits is a candidate of its own.
    Sigmoid,
    /// A softmax over the classes' logits and one more, for "no object".
    Softmax,
}

impl Scoring {
    pub fn takes_logits(self) -> bool {
        matches!(self, Self::Sigmoid | Self::Softmax)
    }
}

/// What a box's four numbers mean. They are in the input's pixels unless the variant says
/// otherwise.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Coding {
    /// The centre and the size.
    Centre,
    CentreInFractions,
    Corners,
    CornersInFractions,
    /// The centre's offset from its grid cell's corner and the logarithm of the size, both in
    /// cells.
    Cells,
}

impl Coding {
    pub fn description(self) -> &'static str {
        match self {
            Self::Centre => "centres and sizes in pixels",
            Self::CentreInFractions => "centres and sizes from 0 to 1",
            Self::Corners => "corners in pixels",
            Self::CornersInFractions => "corners from 0 to 1",
            Self::Cells => "centres and sizes in cells",
        }
    }
}

/// A strided view of some channels of an output. The offset and steps count elements, not bytes.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    pub output: usize,
    pub scalar: Scalar,
    pub offset: usize,
    pub slot_step: usize,
    pub anchor_step: usize,
    pub channel_step: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Keypoints {
    pub field: Field,
    pub count: usize,
    /// The values per key point: 2 for x and y, or 3 with a confidence.
    pub numbers: usize,
}

/// A mask is the sum of some pictures, each times one of its box's weights.
#[derive(Clone, Copy, Debug)]
pub struct Masks {
    pub weights: Field,
    /// Its anchors are the pictures' pixels, row by row.
    pub prototypes: Field,
    pub count: usize,
    /// Of each prototype. It covers all of the input.
    pub size: Size,
}

#[derive(Clone, Debug)]
pub struct Head {
    /// Boxes are always floats. Scores have the same type, unless the scoring is
    /// [`Scoring::Listed`].
    pub boxes: Field,
    pub scores: Field,
    /// Each row's class, for heads that output a list of boxes.
    pub labels: Option<Field>,
    /// How many of a list's rows are filled.
    pub count: Option<Field>,
    /// The slot that each row belongs to, where one list serves the whole batch.
    pub owners: Option<Field>,
    /// Each box's rotation, in radians clockwise.
    pub angles: Option<Field>,
    pub keypoints: Option<Keypoints>,
    pub masks: Option<Masks>,
    pub slots: usize,
    /// The rows per slot. A row is an anchor, a query or a listed box.
    pub rows: usize,
    /// How many scores a row has.
    pub classes: usize,
    pub scoring: Scoring,
    pub coding: Coding,
    pub input: Size,
    pub needs_nms: bool,
}

impl Head {
    /// How many candidates a slot can have.
    pub(super) fn anchors(&self) -> usize {
        if self.scoring == Scoring::Sigmoid { self.rows * self.classes } else { self.rows }
    }

    /// The factors from the units of boxes and key points to pixels.
    pub(super) fn scale(&self) -> [f32; 2] {
        match self.coding {
            Coding::CentreInFractions | Coding::CornersInFractions => {
                [self.input.width as f32, self.input.height as f32]
            }
            _ => [1.0; 2],
        }
    }

    /// How many numbers the key points of one box have.
    pub(super) fn keypoint_numbers(&self) -> usize {
        self.keypoints.map_or(0, |it| it.count * it.numbers)
    }

    pub fn reads(&self, output: usize) -> bool {
        let optional = [self.labels, self.count, self.masks.map(|it| it.prototypes)];
        let optional = optional.into_iter().flatten();
        optional.chain([self.boxes, self.scores]).any(|field| field.output == output)
    }
}
