#![allow(unsafe_code, reason = "launches a kernel")]

use bytemuck::{Pod, Zeroable};

use super::Drawing;
use crate::gpu::{ByteUploader, DevicePlane, Grid, Kernel, Ptx, Queue, Result, WARP};
use crate::image::Extent;

// As in `cuda/overlay.cu`.
const WARPS: usize = 4;
const TILE_ROWS: usize = 8;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Channel {
    address: u64,
    pitch: u32,
    step: u32,
    shift: [u32; 2],
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Args {
    channels: [Channel; 4],
    marks: u64,
    coverage: u64,
    channel_count: u32,
    mark_count: u32,
    depth_shift: u32,
    unused: u32,
}

/// Use it on one stream only, and drop it only after its launches have run.
pub struct Loaded {
    kernel: Kernel,
    uploader: ByteUploader,
}

impl Loaded {
    pub fn new(queue: &Queue<'_>) -> Result<Self> {
        let kernel = Kernel::load(queue, &Ptx::OVERLAY, "overlay")?;
        Ok(Self { kernel, uploader: ByteUploader::default() })
    }

    /// # Safety
    /// The planes are of the drawing's picture, and stay allocated until the work has run.
    pub unsafe fn launch(
        &mut self,
        queue: &Queue<'_>,
        drawing: &Drawing,
        planes: &[DevicePlane],
    ) -> Result<()> {
        let marks: &[u8] = bytemuck::cast_slice(&drawing.marks);
        let address = self.uploader.upload(queue, &[marks, &drawing.coverage])?;
        let mut args = Args {
            marks: address,
            coverage: address + marks.len() as u64,
            channel_count: drawing.channels.len() as u32,
            mark_count: drawing.marks.len() as u32,
            depth_shift: drawing.depth_shift,
            ..Args::zeroed()
        };
        for (argument, &super::Channel { at, shift }) in
            args.channels.iter_mut().zip(&drawing.channels)
        {
            let plane = planes[at.plane];
            let address = plane.address() + at.offset as u64;
            *argument =
                Channel { address, pitch: plane.pitch() as u32, step: at.step as u32, shift };
        }
        let size = drawing.picture.size;
        let pixels = Extent { row_bytes: size.width as usize, rows: size.height as usize };
        let grid = Grid::covering(pixels, WARP, WARPS * TILE_ROWS, WARPS);
        // SAFETY: each mark lies within the picture, and its ink within the coverage.
        unsafe { queue.launch(&self.kernel, grid, &args) }
    }
}
