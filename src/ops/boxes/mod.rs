//! A detector's output to boxes in the pixels of its input: the best class of each anchor, a
//! threshold, and greedy suppression within each class.

mod cpu;
mod gpu;
mod head;
pub mod labels;

use bytemuck::{Pod, Zeroable};

pub use self::gpu::Loaded;
use self::head::Head;
pub use self::head::{Activation, Decoder, Hints};
use super::PlanError;
use crate::image::{Array, MAX_BATCH};

/// Only the best so many are considered, as in Ultralytics. It bounds the time of a frame.
pub const MAX_CANDIDATES: u32 = 30_000;
pub const MAX_CLASS: u32 = 65_535;
/// In a batch. Each takes 40 bytes of scratch memory.
const MAX_ANCHORS: usize = 1 << 26;

pub struct Params {
    pub decoder: Decoder,
    pub activation: Activation,
    pub confidence: f32,
    pub iou: f32,
    /// Empty for all.
    pub classes: Vec<u32>,
    pub max_boxes: u32,
}

/// `cuda/boxes.cu` writes these.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
pub struct Detection {
    /// Left, top, right and bottom.
    pub edges: [f32; 4],
    pub score: f32,
    pub class: u32,
    unused: [u32; 2],
}

pub struct Boxes {
    head: Head,
    confidence: f32,
    iou: f32,
    /// Whether each class is wanted. Empty if all are.
    wanted: Vec<u8>,
    max_boxes: usize,
}

impl Boxes {
    pub fn plan(params: &Params, outputs: &[Array], hints: &Hints) -> Result<Self, PlanError> {
        let head = Head::read(params.decoder, params.activation, outputs, hints)?;
        if head.slots > MAX_BATCH as usize || head.slots * head.anchors > MAX_ANCHORS {
            return Err(PlanError(format!(
                "{} is more than {MAX_BATCH} pictures, or {MAX_ANCHORS} boxes in all",
                Array::listed(outputs)
            )));
        }
        let mut wanted = Vec::new();
        for &class in &params.classes {
            if class as usize >= head.classes {
                return Err(PlanError(format!(
                    "classes has {class}, but the model's last class is {}",
                    head.classes - 1
                )));
            }
            wanted.resize(wanted.len().max(class as usize + 1), 0);
            wanted[class as usize] = 1;
        }
        Ok(Self {
            confidence: params.confidence,
            iou: if head.has_duplicates { params.iou } else { f32::INFINITY },
            wanted,
            max_boxes: head.anchors.min(params.max_boxes as usize),
            head,
        })
    }

    pub fn decoder(&self) -> Decoder {
        self.head.decoder
    }

    /// `None` if the shapes do not tell.
    pub fn classes(&self) -> Option<usize> {
        (self.head.decoder != Decoder::EndToEnd).then_some(self.head.classes)
    }

    /// How many pictures the outputs are for.
    pub fn slots(&self) -> usize {
        self.head.slots
    }

    /// Which of the outputs hold the boxes and the scores. They may be the same.
    pub fn outputs(&self) -> [usize; 2] {
        [self.head.boxes.output, self.head.scores.output]
    }
}
