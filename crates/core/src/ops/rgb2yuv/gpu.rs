#![allow(unsafe_code, reason = "launches kernels")]

use bytemuck::{Pod, Zeroable};

use super::{Coefficients, Rgb2Yuv};
use crate::gpu::{DeviceFrame, DevicePlane, Grid, Kernel, Ptx, Queue, Result, WARP};
use crate::ops::LoadedPlan;

// These must match `cuda/rgb2yuv.cu`.
const WARPS: usize = 4;
const PIXELS: usize = 16;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Args {
    input: [DevicePlane; 3],
    output: [DevicePlane; 3],
    coefficients: Coefficients,
    unused: u32,
}

pub struct Loaded {
    kernel: Kernel,
    coefficients: Coefficients,
}

impl Loaded {
    pub fn new(queue: &Queue<'_>, plan: &Rgb2Yuv) -> Result<Self> {
        let name = format!("rgb2yuv_{}", plan.output.format);
        Ok(Self {
            kernel: Kernel::load(queue, &Ptx::RGB2YUV, &name)?,
            coefficients: plan.coefficients,
        })
    }
}

impl LoadedPlan for Loaded {
    unsafe fn launch(
        &self,
        queue: &Queue<'_>,
        input: &[DevicePlane],
        output: &[DevicePlane],
    ) -> Result<()> {
        let grid = Grid::covering(output[0].extent(), WARP * PIXELS, 2 * WARPS, WARPS);
        let args = Args {
            input: DevicePlane::triple(input),
            output: DevicePlane::triple(output),
            coefficients: self.coefficients,
            unused: 0,
        };
        // SAFETY: the kernel stays within the planes' padded rows, which the caller vouches for.
        unsafe { queue.launch(&self.kernel, grid, &args) }
    }
}

/// Another plan, the RGB picture that it makes, and the conversion of that picture.
pub struct Chained {
    first: Box<dyn LoadedPlan>,
    rgb: DeviceFrame,
    second: Loaded,
}

impl Chained {
    pub fn new(queue: &Queue<'_>, first: Box<dyn LoadedPlan>, second: &Rgb2Yuv) -> Result<Self> {
        let rgb = DeviceFrame::zeroed(queue, &second.input().extents())?;
        Ok(Self { first, rgb, second: Loaded::new(queue, second)? })
    }
}

impl LoadedPlan for Chained {
    unsafe fn launch(
        &self,
        queue: &Queue<'_>,
        input: &[DevicePlane],
        output: &[DevicePlane],
    ) -> Result<()> {
        // SAFETY: the RGB picture is ours, and the caller vouches for the other planes.
        unsafe {
            self.first.launch(queue, input, self.rgb.planes())?;
            self.second.launch(queue, self.rgb.planes(), output)
        }
    }
}
