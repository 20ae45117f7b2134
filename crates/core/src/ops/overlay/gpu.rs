#![allow(unsafe_code, reason = "launches a kernel")]

use std::any::Any;

use bytemuck::{Pod, Zeroable};

use super::Drawing;
use super::atlas::Atlas;
use crate::gpu::{ByteUploader, DevicePlane, Grid, GrowingMemory, Kernel, Ptx, Queue, Result};
use crate::image::Extent;
use crate::ops::paint::{DeviceSurface, Painter, Painting, TILE_SIDE, WARPS};

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Args {
    surface: DeviceSurface,
    marks: u64,
    stencils: u64,
    atlas: u64,
    mark_count: u32,
    unused: u32,
}

pub struct Loaded {
    kernel: Kernel,
    uploader: ByteUploader,
    atlas: GrowingMemory,
    /// Which atlas that holds, and how many of its bytes.
    uploaded: (u64, usize),
}

impl Loaded {
    pub fn new(queue: &Queue<'_>) -> Result<Self> {
        let (uploader, atlas, uploaded) = Default::default();
        Ok(Self {
            kernel: Kernel::load(queue, &Ptx::OVERLAY, "overlay")?,
            uploader,
            atlas,
            uploaded,
        })
    }

    fn upload_new_pieces(&mut self, queue: &Queue<'_>, atlas: &Atlas) -> Result<()> {
        let (id, bytes) = std::mem::take(&mut self.uploaded);
        let has_grown = self.atlas.reserve(queue, atlas.coverage.len())?;
        let known = if has_grown || id != atlas.id { 0 } else { bytes };
        self.atlas.write(queue, known, &atlas.coverage[known..])?;
        self.uploaded = (atlas.id, atlas.coverage.len());
        Ok(())
    }
}

impl Painter for Loaded {
    unsafe fn launch(
        &mut self,
        queue: &Queue<'_>,
        painting: &dyn Painting,
        planes: &[DevicePlane],
    ) -> Result<()> {
        let drawing: &Drawing = (painting as &dyn Any).downcast_ref().expect("it loaded this");
        self.upload_new_pieces(queue, &drawing.atlas)?;
        let parts = [bytemuck::cast_slice(&drawing.marks), bytemuck::cast_slice(&drawing.stencils)];
        let marks = self.uploader.upload(queue, &parts)?;
        let args = Args {
            surface: DeviceSurface::new(&drawing.surface, planes),
            marks,
            stencils: marks + parts[0].len() as u64,
            atlas: self.atlas.address(),
            mark_count: drawing.marks.len() as u32,
            unused: 0,
        };
        let (size, side) = (drawing.surface.picture.size, TILE_SIDE as usize);
        let pixels = Extent { row_bytes: size.width as usize, rows: size.height as usize };
        // SAFETY: each mark lies within the picture, its ink within the atlas, and its stencil
        // within the words.
        unsafe { queue.launch(&self.kernel, Grid::covering(pixels, side, side, WARPS), &args) }
    }
}
