//! Tells what has changed in each slot of a tensor. docs/gate.md has the method.
//!
//! It is no [`super::Plan`], since one launch serves many cameras, and each has its own history.

mod cpu;
mod gpu;

use bytemuck::{Pod, Zeroable};
pub use gpu::Loaded;

use super::PlanError;
use super::letterbox::Normalization;
use crate::gpu::DeviceMemory;
use crate::image::{Rect, Size, Tensor};

/// The side of a cell, in pixels. A detector finds nothing much smaller than 2x2 of them.
pub const CELL: u32 = 4;
/// With more, the sums over a picture would not fit in 32 bits.
const MAX_CELLS: u32 = 1 << 20;

// Levels count in quarters.
const WHITE: i32 = 4 * 255;
/// Larger changes come from objects, and count as this much towards noise and exposure.
const SMALL: i32 = 4 * 16;
/// The contrast from which a cell shows whether the camera shakes.
const EDGE: i32 = 4 * 32;
/// A cell's noise is the mean of about 2 to this power of its changes, times as much.
const NOISE_BITS: u32 = 7;
/// In place of a cell's noise.
const EXCLUDED: u16 = u16::MAX;

/// How many of a view's cells have changed.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
pub struct Counts {
    /// By more than noise, exposure and shake explain.
    pub moved: u32,
    /// By more than twice that.
    pub strongly: u32,
    /// By more than twice the threshold, whatever the cause.
    pub far: u32,
    /// 1 if exposure or shake have taken the picture so far that it needs a new reference.
    pub has_drifted: u32,
}

/// One slot of one camera, from frame to frame.
pub struct View {
    /// The cells that show the frame.
    cells: Rect,
    watched: u32,
    /// Which of the three pictures is the reference, the previous one and the current one.
    roles: [usize; 3],
    pictures: [Vec<u32>; 3],
    noise: Vec<u16>,
    /// The noise and then the pictures, in place of the two fields above.
    on_device: Option<DeviceMemory>,
}

impl View {
    /// `content` is the part of a slot of `size` that shows the frame. A cell is excluded if it
    /// touches one of `excluded`, which are left, top, right and bottom in the slot.
    pub fn new(size: Size, content: Rect, excluded: &[[f64; 4]]) -> Self {
        let touched = |start: f64, end: f64, side: u32| {
            let cell = |at: f64| (at as u32).min(side / CELL);
            cell(start / f64::from(CELL))..cell((end / f64::from(CELL)).ceil())
        };
        let cells_of = |[left, top, right, bottom]: [f64; 4]| {
            (touched(left, right, size.width), touched(top, bottom, size.height))
        };
        let (columns, rows) = cells_of(content.edges());
        let mut noise = vec![0; columns.len() * rows.len()];
        for (across, down) in excluded.iter().copied().map(cells_of) {
            let first = across.start.saturating_sub(columns.start) as usize;
            let end = across.end.min(columns.end).saturating_sub(columns.start) as usize;
            for y in down.filter(|y| rows.contains(y) && first < end) {
                noise[(y - rows.start) as usize * columns.len()..][first..end].fill(EXCLUDED);
            }
        }
        Self {
            cells: Rect::new(columns.start, rows.start, columns.len() as u32, rows.len() as u32),
            watched: noise.iter().filter(|&&noise| noise != EXCLUDED).count() as u32,
            roles: [0; 3],
            pictures: Default::default(),
            noise,
            on_device: None,
        }
    }

    fn cell_count(&self) -> usize {
        self.cells.width as usize * self.cells.height as usize
    }

    /// How many cells are not excluded.
    pub fn watched(&self) -> u32 {
        self.watched
    }

    /// Call it after each comparison. With `is_reference`, later frames are compared with this one.
    pub fn advance(&mut self, is_reference: bool) {
        let [old, _, current] = self.roles;
        let reference = if is_reference { current } else { old };
        let free = (0..3).find(|picture| ![reference, current].contains(picture));
        self.roles = [reference, current, free.expect("two leave one of three")];
    }
}

/// How the slots of a tensor are read, and judged.
pub struct Comparison {
    tensor: Tensor,
    /// For each channel, from the sum of a cell's values to its level.
    scale: [f32; 3],
    offset: [f32; 3],
    threshold: i32,
}

impl Comparison {
    pub fn plan(tensor: Tensor, values: Normalization, threshold: u32) -> Result<Self, PlanError> {
        let Size { width, height } = tensor.size;
        if width.min(height) < CELL || (width / CELL) * (height / CELL) > MAX_CELLS {
            return Err(PlanError(format!(
                "motion is found in slots from 4x4 to 4096x4096, but these are {}; set motion=false",
                tensor.size
            )));
        }
        let quarters = 4.0 * values.divisor;
        Ok(Self {
            tensor,
            scale: values.std.map(|std| quarters * std / (CELL * CELL) as f32),
            offset: values.mean.map(|mean| quarters * mean),
            threshold: 4 * threshold as i32,
        })
    }
}
