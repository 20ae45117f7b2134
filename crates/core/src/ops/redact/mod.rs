//! Hides parts of a frame in place.
//!
//! A patch is divided into square cells, whose size follows its own. All means are of the frame as
//! it came, and where patches overlap the one with the larger cells lies on top.

mod cpu;
mod gpu;
mod shapes;

use bytemuck::{Pod, Zeroable};

pub use self::shapes::Shape;
use super::paint::{Painter, Painting, Stencil, Surface};
use crate::gpu::Queue;
use crate::image::{Colorimetry, Picture, PlaneMut};

/// A patch has so many cells along its longer side. A face is not recognised from so few.
const CELLS: u32 = 6;
const MIN_CELL: u32 = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstCudaVisionRedactMethod")]
pub enum Method {
    #[default]
    #[enum_value(name = "Each block's mean", nick = "pixelate")]
    Pixelate,
    #[enum_value(name = "The same means, blended from block to block", nick = "blur")]
    Blur,
    #[enum_value(name = "Black", nick = "fill")]
    Fill,
}

/// `cuda/redact.cu` mirrors it.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Patch {
    /// They lie within the frame, and start on a chroma sample.
    edges: [u32; 4],
    first_cell: u32,
    side: u32,
    /// Its cells across and down.
    counts: [u32; 2],
    stencil: Stencil,
}

pub struct Redaction {
    surface: Surface,
    method: Method,
    patches: Vec<Patch>,
    /// The edges of each patch's cells, row by row.
    cells: Vec<[u16; 4]>,
    stencils: Vec<u32>,
}

impl Redaction {
    pub fn new(picture: Picture, colorimetry: Colorimetry, method: Method) -> Self {
        let (patches, cells, stencils) = Default::default();
        Self { surface: Surface::new(picture, colorimetry), method, patches, cells, stencils }
    }

    /// Replaces what is to be hidden.
    pub fn lay_out<'a>(&mut self, shapes: impl IntoIterator<Item = &'a Shape>) {
        self.patches.clear();
        self.cells.clear();
        self.stencils.clear();
        shapes.into_iter().for_each(|shape| self.add(shape));
        self.patches.sort_by_key(|patch| patch.side);
    }

    fn add(&mut self, Shape { rect, bitmap }: &Shape) {
        let Some(snapped) = self.surface.snapped(*rect) else { return };
        let edges @ [left, top, right, bottom] = self.surface.edges_of(snapped);
        let side = rect.width.max(rect.height).div_ceil(CELLS).max(MIN_CELL).next_multiple_of(2);
        let counts = [right - left, bottom - top].map(|length| length.div_ceil(side));
        let stencil = bitmap
            .as_ref()
            .map_or(Stencil::zeroed(), |it| Stencil::append(*rect, it, &mut self.stencils));
        self.patches.push(Patch {
            edges,
            first_cell: self.cells.len() as u32,
            side,
            counts,
            stencil,
        });
        let cell = |index: u32| {
            let (x, y) = (left + index % counts[0] * side, top + index / counts[0] * side);
            [x, y, right.min(x + side), bottom.min(y + side)].map(|edge| edge as u16)
        };
        self.cells
            .extend((0..counts[0] * counts[1]).filter(|_| self.method != Method::Fill).map(cell));
    }

    fn fill(&self) -> [u8; 4] {
        self.surface.levels([0; 3])
    }
}

impl Painting for Redaction {
    fn is_empty(&self) -> bool {
        self.patches.is_empty()
    }

    fn run(&self, planes: &mut [PlaneMut<'_>]) {
        cpu::run(self, planes);
    }

    fn load(&self, queue: &Queue<'_>) -> crate::gpu::Result<Box<dyn Painter>> {
        Ok(Box::new(gpu::Loaded::new(queue)?))
    }
}
