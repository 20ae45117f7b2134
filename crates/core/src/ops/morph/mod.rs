//! Grey-level morphology and thresholds, as OpenCV's `morphologyEx` and `threshold` do them.
//!
//! `syntax` parses text into steps, and `drawing` makes each step's structuring element. `chain`
//! then expands the steps into stages, which both backends execute.

mod adaptive;
mod chain;
mod cpu;
mod drawing;
mod element;
mod gpu;
mod luma;
mod places;
mod program;
mod stage;
mod step;
pub mod syntax;

pub use step::*;

use self::luma::Repack;
use self::stage::{Pixels, Stages};
use super::roster::Occupant;
use super::{LoadedPlan, Plan, PlanError};
use crate::gpu::Queue;
use crate::image::{Family, Format, Picture, Plane, PlaneMut, Tensor};

pub struct Morph {
    stages: Stages,
    /// What comes before and after the stages, for formats whose luma is not a plain plane.
    unpacking: Option<Repack>,
    packing: Option<Repack>,
    /// The planes after these hold chroma, and are copied.
    filtered_planes: usize,
    copies_chroma: bool,
    host: cpu::Runner,
    slots: usize,
    filled: usize,
}

impl Morph {
    /// Of YUV only the luma is filtered. The levels of P010 run from 0 to 1023.
    ///
    /// `output` is the input's format, or for YUV it may be GRAY8. Panics if there is no step.
    pub fn plan(steps: &[Step], input: Picture, output: Format) -> Result<Self, PlanError> {
        let (format, bits) = match input.format {
            Format::Yuy2 | Format::Uyvy => (Format::Gray8, 8),
            Format::P010 => (Format::Gray16, 10),
            Format::Gray16 => (Format::Gray16, 16),
            format => (format, 8),
        };
        let extents = Picture { format, ..input }.extents();
        let pixels = Pixels { extent: extents[0], bytes: format.pixel_bytes()[0], bits };
        let stages = chain::spell(steps, pixels)?;
        let filtered_planes = if format.family() == Family::Rgb { extents.len() } else { 1 };
        Ok(Self {
            unpacking: Repack::unpacking(input.format),
            packing: Repack::packing(input.format, output),
            filtered_planes,
            copies_chroma: output.pixel_bytes().len() > filtered_planes,
            host: cpu::Runner::new(&stages),
            stages,
            slots: 1,
            filled: 1,
        })
    }

    /// For a batch of grey bytes. Each slot is a picture of its own, padding and all.
    pub fn plan_batch(steps: &[Step], tensor: Tensor) -> Result<Self, PlanError> {
        let plan = Self::plan(steps, tensor.as_picture(), Format::Gray8)?;
        Ok(Self { slots: tensor.batch as usize, ..plan })
    }
}

impl Plan for Morph {
    fn set_occupants(&mut self, occupants: &[Occupant]) {
        self.filled = occupants.len();
    }

    fn run(&mut self, input: &[Plane<'_>], output: &mut [PlaneMut<'_>]) {
        if self.slots > 1 {
            for slot in (0..self.filled).map(|index| self.stages.pixels.extent.slot(index)) {
                self.host.run(
                    &self.stages,
                    None,
                    None,
                    input[0].part(slot),
                    &mut output[0].part(slot),
                );
            }
            return;
        }
        for (index, (input, output)) in input.iter().zip(output).enumerate() {
            if index < self.filtered_planes {
                self.host.run(&self.stages, self.unpacking, self.packing, *input, output);
            } else {
                output.copy_from(*input);
            }
        }
    }

    fn load(&self, queue: &Queue<'_>) -> crate::gpu::Result<Box<dyn LoadedPlan>> {
        Ok(Box::new(gpu::Loaded::new(queue, self)?))
    }
}
