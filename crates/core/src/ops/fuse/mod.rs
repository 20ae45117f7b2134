//! Fuses several pictures of one scene into one. docs/fusion.md describes the methods.
//!
//! `builder` translates a method into a program of steps on planes, which both backends execute.

mod builder;
mod cpu;
mod gpu;
mod placement;
mod program;

use std::any::Any;

use self::program::Program;
use super::{LoadedPlan, Observer, Plan, PlanError};
use crate::gpu::Queue;
use crate::image::{Colorimetry, Family, Format, Picture, Plane, PlaneMut};

pub const MAX_SENSORS: usize = 8;
/// Enough to bring the largest picture down to a pixel.
pub const MAX_LEVELS: u32 = 15;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstCudaVisionFusion")]
pub enum Method {
    #[default]
    #[enum_value(name = "Choose among the levels of Laplacian pyramids", nick = "laplacian")]
    Laplacian,
    #[enum_value(name = "Choose among the bands of CDF 5/3 wavelets", nick = "wavelet")]
    Wavelet,
    #[enum_value(name = "A weighted mean", nick = "blend")]
    Blend,
    #[enum_value(
        name = "Sharpen: the grey picture becomes the first principal component",
        nick = "pca"
    )]
    Pca,
    #[enum_value(name = "Sharpen: scale the colours to the grey picture", nick = "brovey")]
    Brovey,
    #[enum_value(name = "Sharpen: the grey picture becomes the luma", nick = "yiq")]
    Yiq,
    #[enum_value(name = "Stitch overlapping views, band by band", nick = "seam")]
    Seam,
}

impl Method {
    pub fn sharpens(self) -> bool {
        matches!(self, Self::Pca | Self::Brovey | Self::Yiq)
    }

    /// Returns the output's format, given the first sensor's.
    pub fn output_format(self, format: Format) -> Format {
        match format.family() {
            _ if self.sharpens() || self == Self::Seam => Format::Rgb,
            Family::Gray => Format::Gray8,
            Family::Yuv if !Format::PLANAR_YUV.contains(&format) => Format::Rgb,
            _ => format,
        }
    }
}

/// `cuda/fuse_bands.cu` mirrors the order of the variants.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstCudaVisionFusionRule")]
pub enum Rule {
    #[default]
    #[enum_value(name = "Mostly the one with the most energy in 3x3 samples", nick = "activity")]
    Activity,
    #[enum_value(name = "The largest", nick = "max")]
    Max,
    #[enum_value(name = "A weighted mean", nick = "average")]
    Average,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Params {
    pub method: Method,
    pub rule: Rule,
    pub levels: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Sensor {
    /// The sensor's index, below [`MAX_SENSORS`]. It identifies its automatic window across plans.
    pub number: usize,
    pub picture: Picture,
    pub colorimetry: Colorimetry,
    pub weight: f32,
    /// Maps this sensor's pixels to the first sensor's, or for [`Method::Seam`] to the canvas.
    pub homography: Option<[f64; 9]>,
    /// The levels of GRAY16 that become black and white.
    pub window: Option<[f32; 2]>,
}

/// The plan's input is the planes of all sensors, concatenated in the sensors' order.
pub struct Fuse {
    program: Program,
    machine: cpu::Machine,
}

impl Fuse {
    /// The first sensor supplies the colour, except with [`Method::Seam`].
    pub fn plan(params: Params, sensors: &[Sensor], output: Picture) -> Result<Self, PlanError> {
        assert!((1..=MAX_SENSORS).contains(&sensors.len()));
        Ok(Self {
            program: builder::build(params, sensors, output)?,
            machine: cpu::Machine::default(),
        })
    }
}

impl Plan for Fuse {
    fn run(&mut self, input: &[Plane<'_>], output: &mut [PlaneMut<'_>]) {
        self.machine.run(&mut self.program, input, output);
    }

    fn load(&self, queue: &Queue<'_>) -> crate::gpu::Result<Box<dyn LoadedPlan>> {
        Ok(Box::new(gpu::Loaded::new(queue, &self.program)?))
    }

    fn observer(&mut self) -> Option<&mut dyn Observer> {
        Some(self)
    }
}

impl Observer for Fuse {
    fn inherit(&mut self, earlier: &mut dyn Any) {
        if let Some(earlier) = earlier.downcast_ref::<Self>() {
            self.machine.windows = earlier.machine.windows;
        }
    }
}
