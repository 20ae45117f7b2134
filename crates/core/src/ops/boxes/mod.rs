//! A detector's output to boxes in the pixels of its input: the best class of each anchor, a
//! threshold, and suppression within each class.
//!
//! Upright boxes are suppressed greedily. Turned ones are suppressed as Ultralytics does it: by
//! their probabilistic IoU with every better box, even one that is suppressed itself.

mod cpu;
mod gpu;
mod head;
mod maths;
mod row;

use bytemuck::{Pod, Zeroable};

pub use self::gpu::Loaded;
pub use self::head::{Coding, Field, Head, Keypoints, NUMBER_TYPES, Scoring};
pub use self::row::{Outputs, Row};
use super::PlanError;
use crate::image::MAX_BATCH;

/// Only the best so many upright boxes are considered, as in Ultralytics. It bounds a frame's time.
pub const MAX_CANDIDATES: u32 = 30_000;
pub const MAX_CLASS: u32 = 65_535;
/// A quantised model's scores pass 1 by a step or two.
pub const MAX_SCORE: f32 = 1.02;
/// In radians: a little more than a full turn.
pub const MAX_ANGLE: f32 = 7.0;
/// In a batch. Each takes 40 bytes of scratch memory.
const MAX_ANCHORS: usize = 1 << 26;

pub struct Params {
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
    /// Left, top, right and bottom, before it is turned.
    pub edges: [f32; 4],
    pub score: f32,
    pub class: u32,
    row: u32,
    /// In radians, clockwise about its centre.
    angle: f32,
}

/// One picture's.
#[derive(Clone, Debug, PartialEq)]
pub struct Detections {
    /// Best first.
    pub boxes: Vec<Detection>,
    /// The model's own numbers, box after box.
    keypoints: Vec<f32>,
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
    pub fn plan(params: &Params, head: Head) -> Result<Self, PlanError> {
        if head.slots > MAX_BATCH as usize || head.slots * head.anchors() > MAX_ANCHORS {
            return Err(PlanError(format!(
                "{} pictures of {} boxes are more than {MAX_BATCH} pictures, or {MAX_ANCHORS} boxes \
                 in all",
                head.slots,
                head.anchors()
            )));
        }
        let last = if head.labels.is_some() { MAX_CLASS as usize } else { head.classes - 1 };
        let mut wanted = Vec::new();
        for class in params.classes.iter().map(|&class| class as usize) {
            if class > last {
                return Err(PlanError(format!(
                    "classes has {class}, but the model's last class is {last}"
                )));
            }
            wanted.resize(wanted.len().max(class + 1), 0);
            wanted[class] = 1;
        }
        let max_boxes = head.anchors().min(params.max_boxes as usize);
        Ok(Self { confidence: params.confidence, iou: params.iou, wanted, max_boxes, head })
    }

    pub fn head(&self) -> &Head {
        &self.head
    }

    fn upright_iou(&self) -> f32 {
        if self.head.needs_nms && self.head.angles.is_none() { self.iou } else { f32::INFINITY }
    }

    /// If turned boxes are to be suppressed, the square of the Bhattacharyya coefficient at which
    /// their probabilistic IoU, `1 - sqrt(1 + 1e-7 - coefficient)`, is the threshold.
    fn turned_bound(&self) -> Option<f32> {
        let coefficient = 1.0 + 1e-7 - (1.0 - f64::from(self.iou)).powi(2);
        let suppresses = self.head.needs_nms && self.head.angles.is_some() && self.iou < 1.0;
        suppresses.then_some(coefficient.powi(2) as f32)
    }

    /// In degrees, if the model turns its boxes.
    pub fn angle_of(&self, found: &Detection) -> Option<f64> {
        self.head.angles.map(|_| f64::from(found.angle).to_degrees())
    }

    /// Those of the box with that index: x and y in the input's pixels, and the confidence.
    pub fn keypoints_of(&self, found: &Detections, index: usize) -> Vec<[f64; 3]> {
        let Some(Keypoints { count, numbers, .. }) = self.head.keypoints else { return Vec::new() };
        let [across, down] = self.head.scale();
        let point = |it: &[f32]| match [it[0] * across, it[1] * down, *it.get(2).unwrap_or(&1.0)] {
            point if point.iter().all(|number| number.is_finite()) => point.map(f64::from),
            _ => [0.0; 3],
        };
        found.keypoints.chunks(numbers).skip(index * count).take(count).map(point).collect()
    }
}
