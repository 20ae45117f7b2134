#![allow(unsafe_code, reason = "launches kernels")]

use bytemuck::{Pod, Zeroable};

use super::{Axis, Orient, PlaneMap};
use crate::gpu::{DevicePlane, Grid, Kernel, Ptx, Queue, Result, WARP};
use crate::ops::LoadedPlan;

// As in `cuda/orient.cu`.
const WARPS: usize = 8;
const ROWS: usize = 4;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Args {
    input: DevicePlane,
    output: DevicePlane,
    across: Axis,
    down: Axis,
    transposes: u32,
    unused: u32,
}

pub struct Loaded {
    plan: Orient,
    /// One for each plane.
    kernels: Vec<Kernel>,
}

impl Loaded {
    pub fn new(queue: &Queue<'_>, plan: Orient) -> Result<Self> {
        let load = |map: &PlaneMap| {
            Kernel::load(queue, &Ptx::ORIENT, &format!("orient_{}", map.pixel_bytes))
        };
        Ok(Self { kernels: plan.planes.iter().map(load).collect::<Result<_>>()?, plan })
    }
}

impl LoadedPlan for Loaded {
    unsafe fn launch(
        &self,
        queue: &Queue<'_>,
        input: &[DevicePlane],
        output: &[DevicePlane],
    ) -> Result<()> {
        for (plane, &PlaneMap { across, down, .. }) in self.plan.planes.iter().enumerate() {
            let (input, output, transposes) =
                (input[plane], output[plane], self.plan.transposes.into());
            let args = Args { input, output, across, down, transposes, unused: 0 };
            let grid = Grid::covering(output.extent(), 4 * WARP, ROWS * WARPS, WARPS);
            // SAFETY: as the caller promises, and the axes stay within the planned input.
            unsafe { queue.launch(&self.kernels[plane], grid, &args)? };
        }
        Ok(())
    }
}
