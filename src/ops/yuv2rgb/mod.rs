//! 4:2:0 YUV to RGB, with each chroma sample repeated, as in OpenCV's `cvtColor`.

mod cpu;
mod gpu;

use super::{LoadedPlan, Plan};
use crate::gpu::Queue;
use crate::image::{Colorimetry, Conversion, Format, Plane, PlaneMut};

#[derive(Clone, Copy)]
pub struct Yuv2Rgb {
    input: Format,
    /// 1 for three planes, else 3 or 4 for one.
    pixel_bytes: usize,
    conversion: Conversion,
}

impl Yuv2Rgb {
    pub const INPUTS: [Format; 4] = Format::YUV_420;

    pub fn plan(colorimetry: Colorimetry, input: Format, output: Format) -> Self {
        assert!(Self::INPUTS.contains(&input) && Format::RGB.contains(&output));
        Self {
            input,
            pixel_bytes: output.pixel_bytes()[0],
            conversion: Conversion::new(colorimetry, input.is_reversed(), output.is_reversed()),
        }
    }
}

impl Plan for Yuv2Rgb {
    fn run(&mut self, input: &[Plane<'_>], output: &mut [PlaneMut<'_>]) {
        cpu::run(self, input, output);
    }

    fn load(&self, queue: &Queue<'_>) -> crate::gpu::Result<Box<dyn LoadedPlan>> {
        Ok(Box::new(gpu::Loaded::new(queue, self)?))
    }
}
