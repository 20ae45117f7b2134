#![allow(unsafe_code, reason = "launches kernels")]

use bytemuck::{Pod, Zeroable};

use super::Yuv2Rgb;
use crate::gpu::{DevicePlane, Grid, Kernel, Ptx, Queue, Result, WARP};
use crate::image::Conversion;
use crate::ops::LoadedPlan;

// As in `cuda/yuv2rgb.cu`.
const WARPS: usize = 4;
const PIXELS: usize = 16;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Args {
    input: [DevicePlane; 3],
    output: [DevicePlane; 3],
    conversion: Conversion,
    unused: u32,
}

pub struct Loaded {
    kernel: Kernel,
    conversion: Conversion,
}

impl Loaded {
    pub fn new(queue: &Queue<'_>, plan: &Yuv2Rgb) -> Result<Self> {
        let chroma = if plan.input.pixel_bytes().len() == 2 { "semi_planar" } else { "planar" };
        let name = format!("yuv2rgb_{chroma}_{}", plan.pixel_bytes);
        Ok(Self { kernel: Kernel::load(queue, &Ptx::YUV2RGB, &name)?, conversion: plan.conversion })
    }
}

impl LoadedPlan for Loaded {
    unsafe fn launch(
        &self,
        queue: &Queue<'_>,
        input: &[DevicePlane],
        output: &[DevicePlane],
    ) -> Result<()> {
        let luma = input[0].extent();
        let grid = Grid {
            blocks_across: luma.row_bytes.div_ceil(WARP * PIXELS),
            blocks_down: luma.rows.div_ceil(2 * WARPS),
            warps_per_block: WARPS,
        };
        let args = Args {
            input: DevicePlane::triple(input),
            output: DevicePlane::triple(output),
            conversion: self.conversion,
            unused: 0,
        };
        // SAFETY: the kernel stays within the planes' padded rows, which the caller vouches for.
        unsafe { queue.launch(&self.kernel, grid, &args) }
    }
}
