#![allow(unsafe_code, reason = "launches kernels")]

use bytemuck::{Pod, Zeroable};

use super::Yuv2Rgb;
use crate::gpu::{DevicePlane, Grid, Kernel, Ptx, Queue, Result, WARP};
use crate::image::{Conversion, Format};
use crate::ops::LoadedPlan;

// As in `cuda/yuv2rgb.cuh`.
const WARPS: usize = 4;
const PIXELS: usize = 16;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Args {
    input: [DevicePlane; 3],
    output: [DevicePlane; 3],
    conversion: Conversion,
    swaps: u32,
    least_alpha: u32,
    lag: [u32; 2],
    last_chroma: u32,
}

pub struct Loaded {
    kernel: Kernel,
    /// `launch` fills in the planes.
    args: Args,
    pixel_bytes: usize,
}

/// Returns the module for `input`, and the format with the same layout that names its kernels.
fn layout_of(input: Format) -> (&'static Ptx, Format) {
    use Format::*;
    match input {
        Nv12 | Nv21 => (&Ptx::YUV2RGB_420, Nv12),
        I420 | Yv12 => (&Ptx::YUV2RGB_420, I420),
        Nv16 | Y42b | Yuy2 | Uyvy | Y444 => (&Ptx::YUV2RGB_422, input),
        P010 | I420Deep => (&Ptx::YUV2RGB_DEEP, input),
        Gray8 | Gray16 => (&Ptx::YUV2RGB_RGB, input),
        Rgb | Bgr => (&Ptx::YUV2RGB_RGB, Rgb),
        Rgba | Bgra | Rgbx | Bgrx => (&Ptx::YUV2RGB_RGB, Rgba),
        Rgbp | Bgrp => (&Ptx::YUV2RGB_RGB, Rgbp),
    }
}

impl Loaded {
    pub fn new(queue: &Queue<'_>, plan: &Yuv2Rgb) -> Result<Self> {
        let &Yuv2Rgb { source, pixel_bytes, copies_alpha } = plan;
        let (ptx, layout) = layout_of(source.format);
        let args = Args {
            conversion: source.conversion.unwrap_or_else(Conversion::zeroed),
            swaps: (source.components != source.format.components()).into(),
            least_alpha: if copies_alpha { 0 } else { 255 },
            lag: source.chroma_lag.unwrap_or_default(),
            last_chroma: source.last_chroma[0],
            ..Args::zeroed()
        };
        let (ptx, family) = match source.chroma_lag {
            Some(_) => (&Ptx::YUV2RGB_LINEAR, "yuv2rgb_linear"),
            None => (ptx, "yuv2rgb"),
        };
        let kernel = Kernel::load(queue, ptx, &format!("{family}_{layout}_{pixel_bytes}"))?;
        Ok(Self { kernel, args, pixel_bytes })
    }
}

impl LoadedPlan for Loaded {
    unsafe fn launch(
        &self,
        queue: &Queue<'_>,
        input: &[DevicePlane],
        output: &[DevicePlane],
    ) -> Result<()> {
        let block_bytes = WARP * PIXELS * self.pixel_bytes;
        let grid = Grid::covering(output[0].extent(), block_bytes, 2 * WARPS, WARPS);
        let args = Args {
            input: DevicePlane::triple(input),
            output: DevicePlane::triple(output),
            ..self.args
        };
        // SAFETY: the kernel stays within the planes' padded rows, which the caller vouches for.
        unsafe { queue.launch(&self.kernel, grid, &args) }
    }
}
