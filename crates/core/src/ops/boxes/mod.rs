//! Decodes a detector's output to boxes in the pixels of its input. It takes each anchor's best
//! class, applies a threshold, and runs non-maximum suppression within each class.
//!
//! Upright boxes are suppressed greedily. Rotated ones are suppressed as Ultralytics does it: by
//! their probabilistic IoU with every better box, even one that is suppressed itself.

mod cpu;
mod gpu;
mod head;
pub mod masks;
mod maths;
mod row;
mod suppression;

use bytemuck::{Pod, Zeroable};

pub use self::gpu::Loaded;
pub use self::head::{Coding, Field, Head, Keypoints, Masks, NUMBER_TYPES, Scoring};
pub use self::row::{Outputs, Row};
use super::PlanError;
use crate::image::MAX_BATCH;

/// Only this many of the best upright boxes enter suppression, as in Ultralytics. That bounds the
/// time per frame.
pub const MAX_CANDIDATES: u32 = 30_000;
pub const MAX_CLASS: u32 = 65_535;
/// A quantised model's scores can exceed 1 by a quantisation step or two.
pub const MAX_SCORE: f32 = 1.02;
/// The largest valid angle in radians, which is a little more than a full turn.
pub const MAX_ANGLE: f32 = 7.0;
/// The limit for a whole batch. Each anchor takes 40 bytes of scratch memory.
const MAX_ANCHORS: usize = 1 << 26;

pub struct Params {
    pub confidence: f32,
    pub iou: f32,
    /// The classes to keep. An empty list keeps all of them.
    pub classes: Vec<u32>,
    pub max_boxes: u32,
}

/// One box, in the layout that `cuda/boxes.cu` writes.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
pub struct Detection {
    /// Left, top, right and bottom, before the box is rotated.
    pub edges: [f32; 4],
    pub score: f32,
    pub class: u32,
    pub row: u32,
    /// The rotation about the box's centre, in radians clockwise.
    angle: f32,
}

/// The detections in one picture.
#[derive(Clone, Debug, PartialEq)]
pub struct Detections {
    /// The boxes are sorted by descending score.
    pub boxes: Vec<Detection>,
    /// The model's raw key point values for each box, concatenated.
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

    /// Returns the squared Bhattacharyya coefficient at which the probabilistic IoU,
    /// `1 - sqrt(1 + 1e-7 - coefficient)`, reaches the threshold. It is `None` unless rotated boxes
    /// are to be suppressed.
    fn turned_bound(&self) -> Option<f32> {
        let coefficient = 1.0 + 1e-7 - (1.0 - f64::from(self.iou)).powi(2);
        let suppresses = self.head.needs_nms && self.head.angles.is_some() && self.iou < 1.0;
        suppresses.then_some(coefficient.powi(2) as f32)
    }

    /// Returns the box's angle in degrees, if the model outputs rotated boxes.
    pub fn angle_of(&self, found: &Detection) -> Option<f64> {
        self.head.angles.map(|_| f64::from(found.angle).to_degrees())
    }

    /// Returns the key points of box `index`, each as x and y in the input's pixels and a
    /// confidence.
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
