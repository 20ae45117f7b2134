//! The per-pixel steps, with the same arithmetic as `cuda/fuse_pixels.cu`.

use multiversion::multiversion;

use super::Planes;
use crate::image::{Extent, Luma, Plane, PlaneMut, nearest};
use crate::ops::fuse::placement::Placement;
use crate::ops::fuse::program::{Guided, Pixels, Place, Register, UNSEEN, View};

/// A NaN gives `low`.
#[inline(always)]
fn limited(value: f32, low: f32, high: f32) -> f32 {
    value.max(low).min(high)
}

#[inline(always)]
fn between(a: f32, b: f32, share: f32) -> f32 {
    (b - a).mul_add(share, a)
}

/// Maps a canvas pixel to the sensor. Returns the position, clamped to the picture, and the
/// unclamped distances to the left, top, right and bottom edges.
#[inline(always)]
fn find(placement: &Placement, x: usize, y: usize) -> ([f32; 2], [f32; 4]) {
    let (matrix, [width, height]) = (&placement.matrix, placement.size.map(|side| side as f32));
    let row =
        |at: usize| matrix[at].mul_add(x as f32, matrix[at + 1].mul_add(y as f32, matrix[at + 2]));
    let (x, y) = if row(6) > 0.0 { (row(0) / row(6), row(3) / row(6)) } else { (-1e9, -1e9) };
    (
        [limited(x, 0.0, width - 1.0), limited(y, 0.0, height - 1.0)],
        [x + 0.5, y + 0.5, width - 0.5 - x, height - 0.5 - y],
    )
}

#[inline(always)]
fn sample(view: &View, planes: &[Plane<'_>], [x, y]: [f32; 2]) -> f32 {
    let ([left, top], [width, height]) = ([x as u32, y as u32], view.placement.size);
    let level = |x: u32, y: u32| f32::from(view.pixels.luma.at(planes, x as usize, y as usize));
    let across = |y| between(level(left, y), level((left + 1).min(width - 1), y), x - left as f32);
    between(across(top), across((top + 1).min(height - 1)), y - top as f32)
}

#[multiversion(targets("x86_64+avx2+fma"))]
pub fn register(planes: &Planes, step: &Register, [low, high]: [f32; 2]) -> Vec<u8> {
    let (extent, source) = (planes.extent(step.target), planes.of(&step.source.pixels));
    let background = step.background.as_ref().map(|view| (view, planes.of(&view.pixels)));
    let (gain, mut result) =
        ((step.to[1] - step.to[0]) / (high - low), vec![0; extent.row_bytes * extent.rows]);
    for (y, row) in result.chunks_mut(extent.row_bytes).enumerate() {
        for (x, pixel) in row.iter_mut().enumerate() {
            let (spot, distances) = find(&step.source.placement, x, y);
            let level = (sample(&step.source, &source, spot) - low).mul_add(gain, step.to[0]);
            let mut level = limited(level, step.limits[0], step.limits[1]);
            if let Some((view, planes)) = &background {
                let share = (0..4).fold(1.0, |share, edge| {
                    limited(distances[edge] * step.fades[edge], 0.0, share)
                });
                if share < 1.0 {
                    level =
                        between(sample(view, planes, find(&view.placement, x, y).0), level, share);
                }
            }
            *pixel = nearest(level) as u8;
        }
    }
    result
}

#[multiversion(targets("x86_64+avx2+fma"))]
pub fn owners(views: &[(Placement, f32)], extent: Extent) -> Vec<u8> {
    let mut result = vec![UNSEEN; extent.row_bytes * extent.rows];
    for (at, owner) in result.iter_mut().enumerate() {
        let mut best = f32::NEG_INFINITY;
        for (index, (placement, weight)) in views.iter().enumerate() {
            let [left, top, right, bottom] =
                find(placement, at % extent.row_bytes, at / extent.row_bytes).1;
            let (across, down) = (left.min(right), top.min(bottom));
            let depth =
                if across.min(down) > 0.0 { across * down * weight } else { across.min(down) };
            if depth > best {
                (best, *owner) = (depth, index as u8 + if depth > 0.0 { 0 } else { UNSEEN });
            }
        }
    }
    result
}

/// Returns the bytes of each of the target's planes.
pub fn guided(
    planes: &Planes,
    operation: Guided,
    guide: Place,
    source: &Pixels,
    target: &Pixels,
) -> Vec<Vec<u8>> {
    let (guide, inputs) = (planes.get(guide), planes.of(source));
    let extents: Vec<_> = target.planes.iter().map(|&place| planes.extent(place)).collect();
    let mut made: Vec<_> =
        extents.iter().map(|extent| vec![0; extent.row_bytes * extent.rows]).collect();
    if matches!(operation, Guided::Recolour) {
        // Start from a copy of the source, so that a fourth channel is preserved.
        PlaneMut::packed(&mut made[0], extents[0]).copy_from(inputs[0]);
    }
    for y in 0..guide.extent().rows {
        let rows =
            source.luma.components.map(|it| (&inputs[it.plane].row(y)[it.offset..], it.step));
        for (x, &guide) in guide.row(y).iter().enumerate() {
            let colour = rows.map(|(row, step)| row[x * step]);
            let levels = match operation {
                Guided::Mask(view) => [if guide % UNSEEN == view { 255 } else { 0 }; 3],
                Guided::Interleave => {
                    if guide >= UNSEEN {
                        [0; 3]
                    } else {
                        colour
                    }
                }
                Guided::Recolour => {
                    let change = i16::from(guide) - i16::from(Luma::of_rgb(colour));
                    colour.map(|level| (i16::from(level) + change).clamp(0, 255) as u8)
                }
            };
            for (it, level) in target.luma.components.into_iter().zip(levels) {
                made[it.plane][y * extents[it.plane].row_bytes + it.offset + x * it.step] = level;
            }
        }
    }
    made
}
