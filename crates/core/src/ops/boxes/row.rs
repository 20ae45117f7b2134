//! Reads a detector's output on the host. The arithmetic is that of `cuda/boxes.cu`, step for
//! step, so that the backends agree exactly.

use super::head::{Coding, Field, Head, Scoring};
use super::maths::exponential;
use crate::image::Scalar;

/// The bytes of each of a model's outputs. Those that the head does not read may be empty.
pub type Outputs<'a> = [&'a [u8]];

/// One anchor, query or listed box.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub head: &'a Head,
    pub outputs: &'a Outputs<'a>,
    pub slot: usize,
    pub row: usize,
}

fn float<const BYTES: usize>(bytes: [u8; BYTES]) -> f32 {
    match bytes[..] {
        [a, b, c, d] => f32::from_le_bytes([a, b, c, d]),
        [a, b] => half::f16::from_le_bytes([a, b]).to_f32(),
        _ => unreachable!("a head has two kinds of floats"),
    }
}

impl<'a> Row<'a> {
    /// The bytes of the field's first `count` channels.
    fn channels<const BYTES: usize>(
        self,
        field: Field,
        count: usize,
    ) -> impl Iterator<Item = [u8; BYTES]> + use<'a, BYTES> {
        let first = field.offset + self.slot * field.slot_step + self.row * field.anchor_step;
        let numbers = &self.outputs[field.output].as_chunks().0[first..];
        (0..count).map(move |channel| numbers[channel * field.channel_step])
    }

    pub fn number(self, field: Field, channel: usize) -> f32 {
        let field = Field { offset: field.offset + channel * field.channel_step, ..field };
        let number = match field.scalar {
            Scalar::FLOAT32 => self.channels::<4>(field, 1).map(float).next(),
            Scalar::FLOAT16 => self.channels::<2>(field, 1).map(float).next(),
            Scalar::INT32 => self.channels(field, 1).map(|it| i32::from_le_bytes(it) as f32).next(),
            _ => self.channels(field, 1).map(|it| i64::from_le_bytes(it) as i32 as f32).next(),
        };
        number.expect("there is one")
    }

    pub fn box_numbers(self) -> [f32; 4] {
        [0, 1, 2, 3].map(|channel| self.number(self.head.boxes, channel))
    }

    /// Whether the row is in use and belongs to this slot.
    pub fn is_listed(self) -> bool {
        self.head.count.is_none_or(|field| (self.row as f32) < self.number(field, 0))
            && self.head.owners.is_none_or(|field| self.number(field, 0) == self.slot as f32)
    }

    /// Returns the highest score and its class. The first wins a tie, and a NaN never wins.
    fn best_class(self) -> (f32, usize) {
        fn best(scores: impl Iterator<Item = f32>) -> (f32, usize) {
            let better = |best: (f32, usize), (class, score)| {
                if score > best.0 { (score, class) } else { best }
            };
            scores.enumerate().fold((f32::NEG_INFINITY, 0), better)
        }
        let Head { scores, classes, .. } = *self.head;
        match scores.scalar {
            Scalar::FLOAT16 => best(self.channels::<2>(scores, classes).map(float)),
            _ => best(self.channels::<4>(scores, classes).map(float)),
        }
    }

    pub(super) fn objectness(self) -> f32 {
        if self.head.scoring == Scoring::Objectness { self.number(self.head.boxes, 4) } else { 1.0 }
    }

    pub(super) fn sigmoid(self, class: usize) -> f32 {
        1.0 / (1.0 + exponential(-self.number(self.head.scores, class)))
    }

    /// Returns the row's best score and its class, which is not yet checked to be a valid index.
    pub(super) fn best(self) -> (f32, f32) {
        let head = self.head;
        if let Some(labels) = head.labels {
            return (self.number(head.scores, 0), self.number(labels, 0));
        }
        let (best, class) = self.best_class();
        let score = match head.scoring {
            Scoring::Sigmoid => self.sigmoid(class),
            Scoring::Softmax => {
                let power = |class| exponential(self.number(head.scores, class) - best);
                1.0 / (0..=head.classes).map(power).sum::<f32>()
            }
            _ => best * self.objectness(),
        };
        (score, class as f32)
    }

    pub fn best_score(self) -> f32 {
        self.best().0
    }

    /// Left, top, right and bottom, in the input's pixels.
    pub fn edges(self) -> [f32; 4] {
        let ([mut x, mut y, mut width, mut height], mut scale) =
            (self.box_numbers(), self.head.scale());
        match self.head.coding {
            Coding::Corners | Coding::CornersInFractions => {
                return [x * scale[0], y * scale[1], width * scale[0], height * scale[1]];
            }
            Coding::Centre | Coding::CentreInFractions => {}
            Coding::Cells => {
                let mut anchor = self.row;
                for stride in [8, 16, 32, 64] {
                    let across = self.head.input.width.div_ceil(stride) as usize;
                    let cells = across * self.head.input.height.div_ceil(stride) as usize;
                    if anchor < cells {
                        (x, y) = (x + (anchor % across) as f32, y + (anchor / across) as f32);
                        scale = [stride as f32; 2];
                        break;
                    }
                    anchor -= cells;
                }
                (width, height) = (exponential(width), exponential(height));
            }
        }
        [
            (x - width * 0.5) * scale[0],
            (y - height * 0.5) * scale[1],
            (x + width * 0.5) * scale[0],
            (y + height * 0.5) * scale[1],
        ]
    }
}
