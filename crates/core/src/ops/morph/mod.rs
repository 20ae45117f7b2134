//! Grey-level morphology and thresholds, as OpenCV's `morphologyEx` and `threshold` do them.
//!
//! Text becomes steps (`syntax`), each step's element is drawn (`drawing`), and the steps are
//! spelt out as stages (`chain`), which both backends execute.

mod adaptive;
mod chain;
mod cpu;
mod drawing;
mod element;
mod gpu;
mod places;
mod program;
mod stage;
mod step;
pub mod syntax;

pub use step::*;

use self::stage::{Pixels, Stages};
use super::{LoadedPlan, Plan, PlanError};
use crate::gpu::Queue;
use crate::image::{Family, Format, Picture, Plane, PlaneMut};

pub struct Morph {
    stages: Stages,
    /// Later planes, chroma, are copied.
    filtered_planes: usize,
    has_chroma: bool,
    host: cpu::Runner,
}

impl Morph {
    /// YUV is filtered on luma. Its chroma is copied if the output has planes for it.
    ///
    /// Panics if there is no step.
    pub fn plan(steps: &[Step], input: Picture) -> Result<Self, PlanError> {
        let (extents, family) = (input.extents(), input.format.family());
        let pixels = Pixels {
            extent: extents[0],
            bytes: input.format.pixel_bytes()[0],
            is_deep: input.format == Format::Gray16,
        };
        let stages = chain::spell(steps, pixels)?;
        Ok(Self {
            filtered_planes: if family == Family::Rgb { extents.len() } else { 1 },
            has_chroma: family == Family::Yuv,
            host: cpu::Runner::new(&stages),
            stages,
        })
    }
}

impl Plan for Morph {
    fn run(&mut self, input: &[Plane<'_>], output: &mut [PlaneMut<'_>]) {
        for (index, (input, output)) in input.iter().zip(output).enumerate() {
            if index < self.filtered_planes {
                self.host.run(&self.stages, *input, output);
            } else {
                output.copy_from(*input);
            }
        }
    }

    fn load(&self, queue: &Queue<'_>) -> crate::gpu::Result<Box<dyn LoadedPlan>> {
        Ok(Box::new(gpu::Loaded::new(queue, self)?))
    }
}
