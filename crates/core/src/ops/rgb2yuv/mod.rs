//! Converts planar RGB to NV12 or I420 of the same size.
//!
//! Luma and chroma follow the standards' formula, with gains rounded to 16 fractional bits. A
//! chroma sample is computed from a weighted mean of the pixels around it, and is rounded only
//! once. Pixels beyond the picture repeat its edge, so any size works.

mod cpu;
mod gpu;

use bytemuck::{Pod, Zeroable};

use super::{LoadedPlan, Mapping, Plan};
use crate::gpu::Queue;
use crate::image::{
    Colorimetry, Format, PerPlane, Picture, Plane, PlaneLayout, PlaneMut, Range, Siting,
};

/// The output formats, in order of preference.
pub const FORMATS: [Format; 2] = [Format::Nv12, Format::I420];

/// Each chroma sample is of exactly 2x2 pixels.
pub const CENTRED: Siting = Siting { cosited: [false; 2] };

const FRACTION_BITS: u32 = 16;
/// The weights of the pixels that make one chroma sample add up to `1 << WEIGHT_BITS`.
const WEIGHT_BITS: u32 = 4;

/// The fixed-point form of the conversion. `cuda/rgb2yuv.cu` mirrors it.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Coefficients {
    /// For Y, U and V: the gains of red, green and blue.
    gains: [[i32; 3]; 3],
    /// The level of black, plus a half for rounding.
    luma_bias: i32,
    /// Across and down: the weights of pixels `2n - 1`, `2n` and `2n + 1` in chroma sample `n`.
    /// Each three add up to 4.
    weights: [[u16; 3]; 2],
}

impl Coefficients {
    fn new(colorimetry: Colorimetry, siting: Siting) -> Self {
        let (red, blue) = colorimetry.matrix.weights();
        let (black, luma, chroma) = match colorimetry.range {
            Range::Limited => (16, 219.0 / 255.0, 224.0 / 255.0),
            Range::Full => (0, 1.0, 1.0),
        };
        let fixed = |gain: f64| (gain * f64::from(1 << FRACTION_BITS)).round() as i32;
        // Green takes up the rounding error, so that every grey has a chroma of exactly 128.
        let row = |red, blue, total| {
            let (red, blue) = (fixed(red), fixed(blue));
            [red, fixed(total) - red - blue, blue]
        };
        Self {
            gains: [
                row(luma * red, luma * blue, luma),
                row(-chroma * red / (2.0 - 2.0 * blue), chroma / 2.0, 0.0),
                row(chroma / 2.0, -chroma * blue / (2.0 - 2.0 * red), 0.0),
            ],
            luma_bias: (2 * black + 1) << (FRACTION_BITS - 1),
            weights: siting.cosited.map(|cosited| if cosited { [1, 2, 1] } else { [0, 2, 2] }),
        }
    }
}

/// The nine gains and luma's bias, for a kernel that converts as it stores.
pub(super) fn gains(colorimetry: Colorimetry) -> Vec<u32> {
    let Coefficients { gains, luma_bias, .. } = Coefficients::new(colorimetry, CENTRED);
    gains.into_iter().flatten().chain([luma_bias]).map(i32::cast_unsigned).collect()
}

/// The conversion itself. Its input is an RGBP picture of the output's size.
pub struct Rgb2Yuv {
    output: Picture,
    coefficients: Coefficients,
    /// Scratch for the CPU backend.
    rows: cpu::Rows,
}

impl Rgb2Yuv {
    /// Panics unless the output has one of [`FORMATS`].
    pub fn plan(output: Picture, colorimetry: Colorimetry, siting: Siting) -> Self {
        assert!(FORMATS.contains(&output.format), "{output} is neither NV12 nor I420");
        let coefficients = Coefficients::new(colorimetry, siting);
        Self { output, coefficients, rows: cpu::Rows::default() }
    }

    pub fn input(&self) -> Picture {
        Picture { format: Format::Rgbp, ..self.output }
    }

    /// A plan that runs `first`, which must make [`Self::input`], and converts the result.
    pub fn after(self, first: Box<dyn Plan>) -> Box<dyn Plan> {
        Box::new(Chained { first, second: self, rgb: Vec::new() })
    }
}

impl Plan for Rgb2Yuv {
    fn run(&mut self, input: &[Plane<'_>], output: &mut [PlaneMut<'_>]) {
        cpu::run(&self.coefficients, &mut self.rows, input, output);
    }

    fn load(&self, queue: &Queue<'_>) -> crate::gpu::Result<Box<dyn LoadedPlan>> {
        Ok(Box::new(gpu::Loaded::new(queue, self)?))
    }
}

struct Chained {
    first: Box<dyn Plan>,
    second: Rgb2Yuv,
    /// The picture between the two plans on the CPU backend. The first frame allocates it.
    rgb: Vec<u8>,
}

impl Plan for Chained {
    fn mapping(&self) -> Option<Mapping> {
        self.first.mapping()
    }

    fn run(&mut self, input: &[Plane<'_>], output: &mut [PlaneMut<'_>]) {
        let (layouts, bytes) = PlaneLayout::stacked(&self.second.input().extents(), 1);
        self.rgb.resize(bytes, 0);
        let mut rgb = PlaneMut::split(&mut self.rgb, &layouts).expect("it was sized for them");
        self.first.run(input, &mut rgb);
        self.second.run(&rgb.iter().map(PlaneMut::as_plane).collect::<PerPlane<_>>(), output);
    }

    fn load(&self, queue: &Queue<'_>) -> crate::gpu::Result<Box<dyn LoadedPlan>> {
        Ok(Box::new(gpu::Chained::new(queue, self.first.load(queue)?, &self.second)?))
    }
}
