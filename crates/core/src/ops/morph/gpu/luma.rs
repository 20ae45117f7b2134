//! Unpacks luma for the stages and packs their result, with `cuda/morph_luma.cu`.

use bytemuck::{Pod, Zeroable};

use crate::gpu::{DeviceFrame, DevicePlane, Grid, Kernel, Ptx, Queue, Result, WARP};
use crate::ops::morph::luma::Repack;
use crate::ops::morph::stage::Pixels;

// These must match `cuda/morph_luma.cu`.
const WARPS: usize = 4;
const ROWS: usize = 4;
const PIXELS: usize = 8;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Args {
    source: DevicePlane,
    target: DevicePlane,
    original: DevicePlane,
    width: u32,
    shift: u32,
}

/// One of the kernels, and the plane of plain levels that it writes or reads.
pub struct Repacker {
    kernel: Kernel,
    grid: Grid,
    args: Args,
    levels: DeviceFrame,
}

impl Repacker {
    pub fn new(queue: &Queue<'_>, repack: Repack, pixels: Pixels) -> Result<Self> {
        let (name, shift) = match repack {
            Repack::Narrow(shift) => ("morph_luma_narrow", shift),
            Repack::ShiftDown(shift) => ("morph_luma_shift_down", shift),
            Repack::ShiftUp(shift) => ("morph_luma_shift_up", shift),
            Repack::Interleave(shift) => ("morph_luma_interleave", shift),
        };
        Ok(Self {
            kernel: Kernel::load(queue, &Ptx::MORPH_LUMA, name)?,
            grid: Grid::covering(pixels.extent, WARP * PIXELS * pixels.bytes, WARPS * ROWS, WARPS),
            args: Args { width: pixels.width() as u32, shift, ..Args::zeroed() },
            levels: DeviceFrame::zeroed(queue, &[pixels.extent])?,
        })
    }

    pub fn levels(&self) -> DevicePlane {
        self.levels.planes()[0]
    }

    /// `original` is the first plane of the element's input.
    ///
    /// # Safety
    /// The planes have the planned shapes, suit kernels, and stay allocated until the work has run.
    pub unsafe fn launch(
        &self,
        queue: &Queue<'_>,
        source: DevicePlane,
        original: DevicePlane,
        target: DevicePlane,
    ) -> Result<()> {
        let args = Args { source, target, original, ..self.args };
        // SAFETY: the kernel stays within the planes' padded rows, which the caller vouches for.
        unsafe { queue.launch(&self.kernel, self.grid, &args) }
    }
}
