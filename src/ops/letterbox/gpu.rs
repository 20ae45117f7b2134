#![allow(unsafe_code, reason = "launches kernels")]

use bytemuck::{Pod, Zeroable};

use super::Letterbox;
use crate::gpu::{DeviceMemory, DevicePlane, Grid, Kernel, Ptx, Queue, Result, WARP};
use crate::image::{Component, Conversion};
use crate::ops::LoadedPlan;

// As in `cuda/letterbox.cu`.
const WARPS: usize = 8;
const PIXELS: usize = 4;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct DeviceComponent {
    address: u64,
    pitch: u32,
    step: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Args {
    source: [DeviceComponent; 3],
    output: [DevicePlane; 3],
    column_taps: u64,
    row_taps: u64,
    values: u64,
    conversion: Conversion,
    content: [u32; 4],
    blends: u32,
    pad: u32,
    pixel_elements: u32,
    element_bytes: u32,
    unused: u32,
}

pub struct Loaded {
    kernel: Kernel,
    source: [Component; 3],
    /// All but the planes.
    args: Args,
    _tables: [DeviceMemory; 3],
}

impl Loaded {
    pub fn new(queue: &Queue<'_>, plan: &Letterbox) -> Result<Self> {
        let name = match plan.conversion {
            None => "letterbox_rgb",
            Some(_) if plan.source[1].plane == plan.source[2].plane => "letterbox_semi_planar",
            Some(_) => "letterbox_planar",
        };
        let kernel = Kernel::load(queue, &Ptx::LETTERBOX, name)?;
        let tables = [
            DeviceMemory::with_table(queue, &plan.columns)?,
            DeviceMemory::with_table(queue, &plan.rows)?,
            DeviceMemory::with_table(queue, &plan.values)?,
        ];
        let content = plan.mapping.content;
        let args = Args {
            column_taps: tables[0].address(),
            row_taps: tables[1].address(),
            values: tables[2].address(),
            conversion: plan.conversion.unwrap_or_else(Conversion::zeroed),
            content: [content.x, content.y, content.width, content.height],
            blends: plan.columns.iter().chain(&plan.rows).any(|tap| tap.blends()).into(),
            pad: plan.pad.into(),
            pixel_elements: plan.pixel_elements as u32,
            element_bytes: plan.element_bytes as u32,
            ..Args::zeroed()
        };
        Ok(Self { kernel, source: plan.source, args, _tables: tables })
    }
}

impl LoadedPlan for Loaded {
    unsafe fn launch(
        &self,
        queue: &Queue<'_>,
        input: &[DevicePlane],
        output: &[DevicePlane],
    ) -> Result<()> {
        let source = self.source.map(|Component { plane, offset, step }| DeviceComponent {
            address: input[plane].address() + offset as u64,
            pitch: input[plane].pitch() as u32,
            step: step as u32,
        });
        let args = Args { source, output: DevicePlane::triple(output), ..self.args };
        let pixel_bytes = (args.pixel_elements * args.element_bytes) as usize;
        let extent = output[0].extent();
        let grid = Grid {
            blocks_across: extent.row_bytes.div_ceil(WARP * PIXELS * pixel_bytes),
            blocks_down: extent.rows.div_ceil(WARPS),
            warps_per_block: WARPS,
        };
        // SAFETY: the taps lie within the planned input, and the kernel stays within the output.
        unsafe { queue.launch(&self.kernel, grid, &args) }
    }
}
