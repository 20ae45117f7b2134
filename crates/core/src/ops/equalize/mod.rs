//! `cv2.equalizeHist` and OpenCV's CLAHE on a picture's first plane. The others are copied.

mod cpu;
mod gpu;

use super::copy::PlainCopy;
use super::{LoadedPlan, Plan};
use crate::gpu::Queue;
use crate::image::{Picture, Plane, PlaneMut, Size};

/// The most tiles along one side. With 16-bit samples, each tile takes 640 KiB.
pub const MAX_TILES: u32 = 32;

#[derive(Clone, Copy)]
pub struct Equalize {
    size: Size,
    sample_bytes: usize,
    tiles: u32,
    tile: Size,
    /// CLAHE's clip limit for a histogram bin, or `None` for global equalisation.
    clip: Option<u32>,
}

impl Equalize {
    pub fn global(picture: Picture) -> Self {
        let (size, sample_bytes) = (picture.size, picture.format.pixel_bytes()[0]);
        Self { size, sample_bytes, tiles: 1, tile: size, clip: None }
    }

    /// A `clip_limit` of 0 disables clipping.
    pub fn clahe(picture: Picture, tiles: u32, clip_limit: f64) -> Self {
        let (whole, Size { width, height }) = (Self::global(picture), picture.size);
        // If either side needs padding, OpenCV pads both.
        let spare = u32::from(!width.is_multiple_of(tiles) || !height.is_multiple_of(tiles));
        let tile = Size::new(width / tiles + spare, height / tiles + spare);
        let clip =
            (clip_limit * f64::from(tile.width * tile.height) / whole.levels() as f64) as u32;
        Self {
            tiles,
            tile,
            clip: Some(if clip_limit > 0.0 { clip.max(1) } else { u32::MAX }),
            ..whole
        }
    }

    fn levels(self) -> usize {
        1 << (8 * self.sample_bytes)
    }
}

impl Plan for Equalize {
    fn run(&mut self, input: &[Plane<'_>], output: &mut [PlaneMut<'_>]) {
        match self.sample_bytes {
            1 => cpu::run::<1>(*self, input[0], &mut output[0]),
            _ => cpu::run::<2>(*self, input[0], &mut output[0]),
        }
        PlainCopy.run(&input[1..], &mut output[1..]);
    }

    fn load(&self, queue: &Queue<'_>) -> crate::gpu::Result<Box<dyn LoadedPlan>> {
        Ok(Box::new(gpu::Loaded::new(queue, *self)?))
    }
}
