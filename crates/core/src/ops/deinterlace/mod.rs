//! Makes a progressive picture from a frame's first field, without waiting for the next frame.
//!
//! Each sample of the other field starts as the mean of those above and below it. It is then
//! clamped around the mean of its values in this frame and the previous one, within a range that
//! grows with local motion. So moving areas are interpolated, and still ones keep their full
//! resolution.

mod gpu;

use super::{LoadedPlan, Plan};
use crate::gpu::{Queue, Result};
use crate::image::{Format, Picture, Plane, PlaneMut};

/// The discriminant is the parity of the field's rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    Top = 0,
    Bottom = 1,
}

pub struct Deinterlace {
    picture: Picture,
    kept: Field,
    /// The CPU backend's copy of the previous frame's planes. It is empty before the first frame.
    previous: Vec<Vec<u8>>,
}

/// `now` and `before` each hold the samples above, at and below the one to compute.
fn interpolated(now: [i32; 3], before: Option<[i32; 3]>) -> i32 {
    let between = (now[0] + now[2] + 1) / 2;
    let Some(before) = before else { return between };
    let change = |row: usize| (now[row] - before[row]).abs();
    let (still, motion) =
        ((now[1] + before[1]) / 2, (change(1).max(change(0) + change(2)) + 1) / 2);
    between.clamp(still - motion, still + motion)
}

fn interpolate_row<const BYTES: usize>(
    now: [&[u8]; 3],
    before: Option<[&[u8]; 3]>,
    made: &mut [u8],
) {
    for (x, sample) in made.as_chunks_mut::<BYTES>().0.iter_mut().enumerate() {
        let column = |rows: [&[u8]; 3]| {
            let bytes = rows.map(|row| row.as_chunks::<BYTES>().0[x]);
            bytes.map(|it| it.iter().rfold(0, |value, &byte| value << 8 | i32::from(byte)))
        };
        let value = interpolated(column(now), before.map(column));
        sample.copy_from_slice(&value.to_le_bytes()[..BYTES]);
    }
}

impl Deinterlace {
    pub fn new(picture: Picture, kept: Field) -> Self {
        Self { picture, kept, previous: Vec::new() }
    }

    fn sample_bytes(&self) -> usize {
        let format = self.picture.format;
        if format.deep_shift().is_some() || format == Format::Gray16 { 2 } else { 1 }
    }

    fn run_plane(&self, input: Plane<'_>, previous: Option<&[u8]>, output: &mut PlaneMut<'_>) {
        let (row_bytes, last) = (input.extent().row_bytes, input.extent().rows - 1);
        for y in 0..=last {
            if y % 2 == self.kept as usize {
                output.row(y).copy_from_slice(input.row(y));
                continue;
            }
            // Mirroring at the edges keeps both neighbours in the kept field.
            let above = y.checked_sub(1).unwrap_or(last.min(1));
            let rows = [above, y, if y < last { y + 1 } else { above }];
            let now = rows.map(|y| input.row(y));
            let before = previous.map(|plane| rows.map(|y| &plane[y * row_bytes..][..row_bytes]));
            match self.sample_bytes() {
                1 => interpolate_row::<1>(now, before, output.row(y)),
                _ => interpolate_row::<2>(now, before, output.row(y)),
            }
        }
    }
}

impl Plan for Deinterlace {
    fn run(&mut self, input: &[Plane<'_>], output: &mut [PlaneMut<'_>]) {
        for (plane, (&input, output)) in input.iter().zip(output).enumerate() {
            self.run_plane(input, self.previous.get(plane).map(Vec::as_slice), output);
        }
        self.previous.resize_with(input.len(), Vec::new);
        for (copy, &plane) in self.previous.iter_mut().zip(input) {
            PlaneMut::packed(copy, plane.extent()).copy_from(plane);
        }
    }

    fn load(&self, queue: &Queue<'_>) -> Result<Box<dyn LoadedPlan>> {
        Ok(Box::new(gpu::Loaded::new(queue, self)?))
    }
}
