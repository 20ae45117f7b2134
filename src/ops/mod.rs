//! The operations. Each turns its parameters and the shapes of input and output into a plan,
//! which makes every decision; the two backends only execute it.

pub mod boxes;
pub mod copy;
pub mod infer;
pub mod letterbox;
pub mod morph;
pub mod overlay;
pub mod yuv2rgb;

use crate::gpu::{self, DevicePlane, Queue};
use crate::image::{Affine, Plane, PlaneMut, Rect};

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
}

pub trait Plan: Send {
    /// `None` if pixels stay where they are.
    fn mapping(&self) -> Option<Mapping> {
        None
    }

    /// Panics unless the planes have the shapes that were planned for.
    fn run(&mut self, input: &[Plane<'_>], output: &mut [PlaneMut<'_>]);

    /// Loads the kernels and allocates all the device memory that launches will need.
    fn load(&self, queue: &Queue<'_>) -> gpu::Result<Box<dyn LoadedPlan>>;
}

/// A plan on one stream of one GPU. Drop it only once its launches have run.
pub trait LoadedPlan: Send {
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
