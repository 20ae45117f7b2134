#![allow(unsafe_code, reason = "launches kernels")]

use std::cell::Cell;

use bytemuck::{Pod, Zeroable};

use super::{Deinterlace, Field};
use crate::gpu::{DeviceFrame, DevicePlane, Grid, Kernel, Ptx, Queue, Result, WARP};
use crate::ops::LoadedPlan;
use crate::ops::copy::PlainCopy;

// As in `cuda/deinterlace.cu`.
const WARPS: usize = 8;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Args {
    input: DevicePlane,
    previous: DevicePlane,
    output: DevicePlane,
    kept_parity: u32,
    has_previous: u32,
}

pub struct Loaded {
    kernel: Kernel,
    kept: Field,
    previous: DeviceFrame,
    has_previous: Cell<bool>,
}

impl Loaded {
    pub fn new(queue: &Queue<'_>, plan: &Deinterlace) -> Result<Self> {
        let name = format!("deinterlace_{}", plan.sample_bytes());
        Ok(Self {
            kernel: Kernel::load(queue, &Ptx::DEINTERLACE, &name)?,
            kept: plan.kept,
            previous: DeviceFrame::allocate(queue, &plan.picture.extents())?,
            has_previous: false.into(),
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
        let (kept_parity, has_previous) =
            (self.kept as u32, self.has_previous.replace(true).into());
        // SAFETY: as the caller promises, and `previous` was sized for the same picture.
        unsafe {
            for ((&input, &previous), &output) in
                input.iter().zip(self.previous.planes()).zip(output)
            {
                let args = Args { input, previous, output, kept_parity, has_previous };
                let grid = Grid::covering(output.extent(), 16 * WARP, WARPS, WARPS);
                queue.launch(&self.kernel, grid, &args)?;
            }
            PlainCopy.launch(queue, input, self.previous.planes())
        }
    }
}
