//! Decodes a segmenter's masks in the source frame's pixels, as Ultralytics' `retina_masks` does:
//! it enlarges the logits by bilinear interpolation, and keeps what is above zero within the box.
//!
//! The arithmetic is that of `cuda/masks.cu`, step for step, so that the backends agree exactly.

mod gpu;

use bytemuck::{Pod, Zeroable};

pub use self::gpu::Loaded;
use super::{Head, Outputs, Row};
use crate::image::edges::Edges;
use crate::image::{Affine, Bitmap, Rect, Size};

/// A larger box gets a mask with fewer pixels than it has itself.
const MAX_SIDE: u32 = 1024;

/// One box's part of a mask.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Job {
    slot: u32,
    row: u32,
    /// x, y, width and height of the part of the prototypes that is read.
    window: [u32; 4],
    size: [u32; 2],
    /// The box's edges, in the mask's pixels. Nothing outside is set.
    clip: [u32; 4],
    /// From a pixel of the mask to its position among the window's pixels.
    gain: [f32; 2],
    shift: [f32; 2],
    /// Where the GPU puts the window's logits, and the result.
    first_logit: u32,
    first_word: u32,
}

impl Job {
    /// The mask is over `rect` of the source frame, and the box at `row` of `slot` has `edges` there.
    /// `to_input` does not turn. Panics unless the head has masks.
    pub fn new(
        head: &Head,
        [slot, row]: [u32; 2],
        to_input: Affine,
        rect: Rect,
        edges: Edges,
    ) -> Self {
        let prototypes = head.masks.expect("the head has masks").size;
        let mut job = Self { slot, row, ..Self::zeroed() };
        let axes = [
            (rect.x, rect.width, prototypes.width, head.input.width),
            (rect.y, rect.height, prototypes.height, head.input.height),
        ];
        for (axis, (start, length, count, input)) in axes.into_iter().enumerate() {
            let side = length.min(MAX_SIDE);
            let (start, step) = (f64::from(start), f64::from(length) / f64::from(side));
            let scale = f64::from(count) / f64::from(input);
            let (by, offset) = (to_input.0[4 * axis], to_input.0[3 * axis + 2]);
            let (gain, shift) =
                (step * by * scale, ((start + step / 2.0) * by + offset) * scale - 0.5);
            let first = (shift as u32).min(count - 1);
            let last = ((shift + gain * f64::from(side)).ceil() as u32).clamp(first, count - 1);
            (job.window[axis], job.window[axis + 2]) = (first, last + 1 - first);
            (job.size[axis], job.gain[axis]) = (side, gain as f32);
            job.shift[axis] = (shift - f64::from(first)) as f32;
            for end in [axis, axis + 2] {
                job.clip[end] = (((edges[end] - start) / step).ceil() as u32).min(side);
            }
        }
        job
    }

    fn size(&self) -> Size {
        Size::new(self.size[0], self.size[1])
    }

    /// The two logits around a pixel of the mask along one axis, and the share of the second.
    fn tap(&self, axis: usize, pixel: u32) -> ([usize; 2], f32) {
        let last = self.window[axis + 2] as usize - 1;
        let at = (pixel as f32 * self.gain[axis] + self.shift[axis]).max(0.0).min(last as f32);
        ([at as usize, last.min(at as usize + 1)], at.fract())
    }

    pub fn run(&self, head: &Head, outputs: &Outputs) -> Bitmap {
        let masks = head.masks.expect("the head has masks");
        let at = |row: u32| Row { head, outputs, slot: self.slot as usize, row: row as usize };
        let weights =
            Vec::from_iter((0..masks.count).map(|it| at(self.row).number(masks.weights, it)));
        let [left, top, width, height] = self.window;
        let logit = |item: u32| {
            let pixel = at((top + item / width) * masks.size.width + left + item % width);
            let terms = weights.iter().enumerate();
            terms.fold(0.0, |sum, (it, weight)| sum + weight * pixel.number(masks.prototypes, it))
        };
        let logits = Vec::from_iter((0..width * height).map(logit));

        let blend = |values: &[f32], ([near, far], share): ([usize; 2], f32)| {
            values[near] + (values[far] - values[near]) * share
        };
        let (mut bitmap, [left, top, right, bottom]) = (Bitmap::new(self.size()), self.clip);
        let rows = Vec::from_iter((top..bottom).map(|y| (y, self.tap(1, y))));
        for x in left..right {
            let column = logits.chunks(width as usize).map(|row| blend(row, self.tap(0, x)));
            let (column, first) = (Vec::from_iter(column), x * self.size[1].div_ceil(32));
            for &(y, tap) in &rows {
                bitmap.words[(first + y / 32) as usize] |=
                    u32::from(blend(&column, tap) > 0.0) << (y % 32);
            }
        }
        bitmap
    }
}
