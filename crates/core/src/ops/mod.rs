//! The operations. Each turns its parameters and the shapes of input and output into a plan,
//! which makes every decision; the two backends only execute it.

pub mod blobs;
pub mod boxes;
pub mod copy;
pub mod deinterlace;
pub mod equalize;
pub mod fuse;
pub mod gate;
pub mod infer;
pub mod jpeg;
pub mod letterbox;
pub mod models;
pub mod morph;
pub mod motion;
pub mod orient;
pub mod overlay;
pub mod paint;
pub mod redact;
pub mod rgb2yuv;
pub mod roster;
pub mod smooth;
pub mod yuv2rgb;

use std::any::Any;

use self::roster::Occupant;
use crate::gpu::{self, DevicePlane, Queue};
use crate::image::{Affine, Plane, PlaneMut, Rect, Size};

/// Parameters that cannot work, alone or on this picture.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct PlanError(pub String);

/// Where an operation that moves pixels puts them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mapping {
    /// The part of the input that was asked for.
    pub source: Rect,
    /// The part of the output that shows picture, not padding.
    pub content: Rect,
    pub to_output: Affine,
    pub to_source: Affine,
    /// `None` if the output holds plain levels.
    pub normalization: Option<letterbox::Normalization>,
}

impl Mapping {
    /// Where its output is the part `place` of a larger picture.
    pub fn moved_to(self, place: Rect) -> Self {
        let shift = Affine([1.0, 0.0, place.x.into(), 0.0, 1.0, place.y.into()]);
        let content =
            Rect { x: self.content.x + place.x, y: self.content.y + place.y, ..self.content };
        Self {
            content,
            to_output: self.to_output.then(shift),
            to_source: shift.inverse().then(self.to_source),
            ..self
        }
    }

    pub fn identity(size: Size) -> Self {
        let (whole, same) = (Rect::whole(size), Affine::IDENTITY);
        Self {
            source: whole,
            content: whole,
            to_output: same,
            to_source: same,
            normalization: None,
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum Finding {
    /// A list for each picture.
    Blobs(Vec<blobs::BlobList>),
    /// The time of the frame in which the scene changed, and in a batch its camera.
    SceneChange { time: Option<u64>, source: Option<u32> },
}

/// A plan, on either backend, that learns from frames or finds things in them.
pub trait Observer: Any {
    /// Takes over what the plan before it has learnt, if that still holds.
    fn inherit(&mut self, _earlier: &mut dyn Any) {}

    /// Tells it the time of the next frame.
    fn set_time(&mut self, _time: Option<u64>) {}

    /// Whether findings can be taken only once the work has run.
    fn must_be_awaited(&self) -> bool {
        false
    }

    /// Gives what it has found since the last call.
    fn take_findings(&mut self) -> Vec<Finding> {
        Vec::new()
    }
}

pub trait Plan: Send {
    /// Whether the output is the input again. It can then be given no output planes.
    fn only_looks(&self) -> bool {
        false
    }

    fn observer(&mut self) -> Option<&mut dyn Observer> {
        None
    }

    /// `None` if pixels stay where they are.
    fn mapping(&self) -> Option<Mapping> {
        None
    }

    /// Tells a plan for batches of grey pictures what the next one holds. Its planes are
    /// [`crate::image::Tensor::as_stack`], and it works on one slot for each occupant.
    fn set_occupants(&mut self, _occupants: &[Occupant]) {}

    /// Panics unless the planes have the shapes that were planned for.
    fn run(&mut self, input: &[Plane<'_>], output: &mut [PlaneMut<'_>]);

    /// Loads the kernels and allocates all the device memory that launches will need.
    fn load(&self, queue: &Queue<'_>) -> gpu::Result<Box<dyn LoadedPlan>>;
}

/// A plan on one stream of one GPU. Drop it only once its launches have run.
pub trait LoadedPlan: Any + Send {
    fn observer(&mut self) -> Option<&mut dyn Observer> {
        None
    }

    /// As [`Plan::set_occupants`].
    fn set_occupants(&mut self, _: &Queue<'_>, _occupants: &[Occupant]) -> gpu::Result<()> {
        Ok(())
    }

    /// Queues the work, and does not wait for it.
    ///
    /// # Safety
    /// The planes have the shapes that were planned for, and stay allocated until the work has
    /// run. Those of video satisfy [`gpu::DeviceSpan::suits_kernels`].
    #[allow(unsafe_code, reason = "kernels trust their arguments")]
    unsafe fn launch(
        &self,
        queue: &Queue<'_>,
        input: &[DevicePlane],
        output: &[DevicePlane],
    ) -> gpu::Result<()>;
}

/// Lets `new` take over from `old`, if both are observers.
pub fn hand_over(old: Option<&mut dyn Observer>, new: Option<&mut dyn Observer>) {
    if let Some((old, new)) = old.zip(new) {
        new.inherit(old);
    }
}
