//! Any picture to RGB of the same size. Each chroma sample is repeated, as in OpenCV's `cvtColor`, or
//! interpolated.

mod cpu;
mod gpu;

use super::{LoadedPlan, Plan};
use crate::gpu::Queue;
use crate::image::{Colorimetry, Family, Format, Picture, Plane, PlaneMut, Siting, Source};

#[derive(Clone, Copy)]
struct Yuv2Rgb {
    source: Source,
    /// 1 for three planes, else 3 or 4 for one.
    pixel_bytes: usize,
    /// Whether the input's alpha is copied. Otherwise a fourth byte is set to 255.
    copies_alpha: bool,
}

/// Plans the conversion. If a `siting` is given, chroma is interpolated rather than repeated.
pub fn plan(
    input: Picture,
    colorimetry: Colorimetry,
    siting: Option<Siting>,
    output: Format,
) -> Box<dyn Plan> {
    assert_eq!(output.family(), Family::Rgb);
    let source = Source::new(input, colorimetry, siting, output.is_reversed());
    let copies_alpha = input.format.has_alpha() && output.has_alpha();
    Box::new(Yuv2Rgb { source, pixel_bytes: output.pixel_bytes()[0], copies_alpha })
}

impl Plan for Yuv2Rgb {
    fn run(&mut self, input: &[Plane<'_>], output: &mut [PlaneMut<'_>]) {
        match self.source.chroma_lag {
            Some(_) => cpu::run_interpolating(self, input, output),
            None => cpu::run(self, input, output),
        }
    }

    fn load(&self, queue: &Queue<'_>) -> crate::gpu::Result<Box<dyn LoadedPlan>> {
        Ok(Box::new(gpu::Loaded::new(queue, self)?))
    }
}
