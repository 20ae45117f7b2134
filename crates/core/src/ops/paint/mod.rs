//! What the operations share that paint on a frame in place. `cuda/marks.cuh` mirrors it.

mod gpu;

use std::any::Any;

use arrayvec::ArrayVec;
use bytemuck::{Pod, Zeroable};

pub use self::gpu::{DeviceSurface, TILE_SIDE, WARPS};
use crate::gpu::{DevicePlane, Queue, Result};
use crate::image::{Bitmap, Colorimetry, Component, Family, Format, Picture, PlaneMut, Rect, Size};

/// What the host has laid out for one frame.
pub trait Painting: Any {
    fn is_empty(&self) -> bool;

    fn run(&self, planes: &mut [PlaneMut<'_>]);

    fn load(&self, queue: &Queue<'_>) -> Result<Box<dyn Painter>>;
}

/// Use it on one stream only, and drop it only after its launches have run.
pub trait Painter: Send {
    /// Panics unless `painting` is of the kind that loaded it.
    ///
    /// # Safety
    /// The planes are of the painting's picture, and stay allocated until the work has run.
    #[allow(unsafe_code, reason = "kernels trust their arguments")]
    unsafe fn launch(
        &mut self,
        queue: &Queue<'_>,
        painting: &dyn Painting,
        planes: &[DevicePlane],
    ) -> Result<()>;
}

/// A colour component, or alpha.
#[derive(Clone, Copy)]
pub struct Channel {
    at: Component,
    /// The right shifts from a pixel's x and y to those of its sample.
    pub shift: [u32; 2],
    /// The left shift from an 8-bit level to a 16-bit sample, or 0 for 8-bit samples.
    depth_shift: u32,
}

impl Channel {
    /// The first pixel of each of its samples within `edges`, which start on a sample.
    pub fn pixels(self, [left, top, right, bottom]: [u32; 4]) -> impl Iterator<Item = [u32; 2]> {
        let columns = move |y| (left..right).step_by(1 << self.shift[0]).map(move |x| [x, y]);
        (top..bottom).step_by(1 << self.shift[1]).flat_map(columns)
    }

    fn sample<'a>(self, planes: &'a mut [PlaneMut<'_>], [x, y]: [u32; 2]) -> &'a mut [u8] {
        let row = planes[self.at.plane].row((y >> self.shift[1]) as usize);
        &mut row[self.at.offset + (x >> self.shift[0]) as usize * self.at.step..]
    }

    pub fn level(self, planes: &mut [PlaneMut<'_>], pixel: [u32; 2]) -> u32 {
        let sample = self.sample(planes, pixel);
        let high = if self.depth_shift > 0 { sample[1] } else { 0 };
        u32::from(u16::from_le_bytes([sample[0], high])) >> self.depth_shift & 255
    }

    pub fn set(self, planes: &mut [PlaneMut<'_>], pixel: [u32; 2], level: u32) {
        let (sample, [low, high, ..]) =
            (self.sample(planes, pixel), (level << self.depth_shift).to_le_bytes());
        sample[0] = low;
        if self.depth_shift > 0 {
            sample[1] = high;
        }
    }
}

/// A frame's samples, whatever its format.
pub struct Surface {
    pub picture: Picture,
    colorimetry: Colorimetry,
    pub channels: ArrayVec<Channel, 4>,
}

impl Surface {
    pub fn new(picture: Picture, colorimetry: Colorimetry) -> Self {
        let format = picture.format;
        let depth_shift = match format {
            Format::Gray16 => 8,
            _ => format.deep_shift().map_or(0, |shift| shift + 2),
        };
        let shifts = [[0, 0], format.chroma_shift(), format.chroma_shift()];
        let components = format.components().into_iter().zip(shifts);
        let mut channels: ArrayVec<_, 4> =
            components.map(|(at, shift)| Channel { at, shift, depth_shift }).collect();
        if format.family() == Family::Gray {
            channels.truncate(1);
            channels[0].at.offset = 0;
        } else if format.has_alpha() {
            channels.push(Channel { at: Component { offset: 3, ..channels[0].at }, ..channels[0] });
        }
        Self { picture, colorimetry, channels }
    }

    /// How many pixels, across and down, share a chroma sample.
    pub fn grain(&self) -> [u32; 2] {
        self.picture.format.chroma_shift().map(|shift| 1 << shift)
    }

    /// The first of the pixels that share a chroma sample with this one. Tests are made there.
    pub fn leader_of(&self, [x, y]: [u32; 2]) -> [u32; 2] {
        let [across, down] = self.grain();
        [x & !(across - 1), y & !(down - 1)]
    }

    /// Clips `rect` to the frame, and grows it to whole chroma samples.
    pub fn snapped(&self, rect: Rect) -> Option<Rect> {
        let span = |start: u32, length: u32, side: u32, grain: u32| {
            let (first, end) = (start - start % grain, start.saturating_add(length).min(side));
            (start < end).then(|| (first, end.next_multiple_of(grain) - first))
        };
        let ([across, down], size) = (self.grain(), self.picture.size);
        let (x, width) = span(rect.x, rect.width, size.width, across)?;
        let (y, height) = span(rect.y, rect.height, size.height, down)?;
        Some(Rect::new(x, y, width, height))
    }

    /// Left, top, right and bottom, with the last two clipped to the frame.
    pub fn edges_of(&self, rect: Rect) -> [u32; 4] {
        let Size { width, height } = self.picture.size;
        [rect.x, rect.y, (rect.x + rect.width).min(width), (rect.y + rect.height).min(height)]
    }

    /// Converts a colour to the frame's levels, in the order of `channels`.
    pub fn levels(&self, rgb: [u8; 3]) -> [u8; 4] {
        let format = self.picture.format;
        let [a, b, c] = match (format.family(), format.is_reversed()) {
            (Family::Rgb, false) => rgb,
            (Family::Rgb, true) => [rgb[2], rgb[1], rgb[0]],
            (Family::Gray, _) => Colorimetry::JPEG.to_yuv(rgb),
            (Family::Yuv, is_reversed) => {
                let [y, u, v] = self.colorimetry.to_yuv(rgb);
                if is_reversed { [y, v, u] } else { [y, u, v] }
            }
        };
        [a, b, c, u8::MAX]
    }
}

/// A bitmap that is stretched over a rectangle of the frame. All zeros is none.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Stencil {
    corner: [u32; 2],
    /// The bitmap's pixels for each of the frame's, in 16.16 bits.
    steps: [u32; 2],
    size: [u32; 2],
    first_word: u32,
    unused: u32,
}

impl Stencil {
    /// For a bitmap of `size` that is to be appended to `words`.
    pub fn new(rect: Rect, size: Size, words: &[u32]) -> Self {
        Self {
            corner: [rect.x, rect.y],
            steps: [(size.width << 16) / rect.width, (size.height << 16) / rect.height],
            size: [size.width, size.height],
            first_word: words.len() as u32,
            unused: 0,
        }
    }

    pub fn append(rect: Rect, bitmap: &Bitmap, words: &mut Vec<u32>) -> Self {
        let stencil = Self::new(rect, bitmap.size, words);
        words.extend(&bitmap.words);
        stencil
    }

    pub fn exists(&self) -> bool {
        self.size[0] != 0
    }

    /// The bitmap's column or row for one of the frame's, which lies at most a pixel outside.
    pub fn cell(&self, axis: usize, pixel: u32) -> u32 {
        let (offset, step) = (pixel.saturating_sub(self.corner[axis]), self.steps[axis]);
        ((offset * step + step / 2) >> 16).min(self.size[axis] - 1)
    }

    pub fn covers(&self, words: &[u32], [x, y]: [u32; 2]) -> bool {
        let (column, row) = (self.cell(0, x), self.cell(1, y));
        let word = self.first_word + column * self.size[1].div_ceil(32) + row / 32;
        words[word as usize] >> (row % 32) & 1 == 1
    }
}
