//! What is to be hidden. A shape may cover a little more than was asked for, but never less.

use crate::image::edges::{Edges, union};
use crate::image::{Bitmap, Mask, Outline, Rect, Size};
use crate::ops::paint::Stencil;

/// The most pixels along a side of the bitmap of an object's mask, which is made for each frame,
/// and of a polygon's.
const MASK_SIDE: u32 = 128;
const POLYGON_SIDE: u32 = 512;

pub struct Shape {
    pub(super) rect: Rect,
    /// It is stretched over `rect`. With none, all of that is hidden.
    pub(super) bitmap: Option<Bitmap>,
}

impl Shape {
    /// Every pixel of a frame of `size` that `edges` touch.
    pub fn rect([left, top, right, bottom]: Edges, size: Size) -> Option<Self> {
        let edges = [left.floor(), top.floor(), right.ceil(), bottom.ceil()];
        Some(Self { rect: Outline::upright(edges).rect(size)?, bitmap: None })
    }

    /// `margin` is a share of the box's width and height, which is added on each side.
    pub fn object(outline: &Outline, mask: Option<&Mask>, margin: f64, size: Size) -> Option<Self> {
        let shape = Self::rect(outline.grown(margin).bounds(), size)?;
        // An empty mask is a segmenter's failure, and must not show the object.
        let mask = mask.filter(|mask| mask.spans().next().is_some());
        let Some((mask, rect)) = mask.zip(outline.mask_rect(size)) else { return Some(shape) };
        let [left, top, right, bottom] = rect.edges();
        let (width, height) = (right - left, bottom - top);
        let [across, down] = [(width, mask.size().width), (height, mask.size().height)]
            .map(|(a, b)| a / f64::from(b));
        let parts = mask.spans().map(|(column, rows)| {
            let x = left + across * f64::from(column);
            let [first, end] = [rows.start, rows.end].map(|row| top + down * f64::from(row));
            let (wider, taller) = (margin * width, margin * height);
            [x - wider, first - taller, x + across + wider, end + taller]
        });
        Some(shape.narrowed_to(MASK_SIDE, parts))
    }

    /// `points` are in pixels, and there are at least three.
    pub fn polygon(points: &[[f64; 2]], size: Size) -> Option<Self> {
        let shape = Self::rect(points.iter().map(|&[x, y]| [x, y, x, y]).reduce(union)?, size)?;
        let sides = || points.iter().zip(points.iter().cycle().skip(1));
        let height_at =
            |a: &[f64; 2], b: &[f64; 2], x: f64| a[1] + (b[1] - a[1]) * (x - a[0]) / (b[0] - a[0]);
        let mut parts = Vec::new();
        for left in (shape.rect.x..shape.rect.x + shape.rect.width).map(f64::from) {
            let (middle, right) = (left + 0.5, left + 1.0);
            let crossed = sides().filter(|(a, b)| (a[0] < middle) != (b[0] < middle));
            let mut crossings = Vec::from_iter(crossed.map(|(a, b)| height_at(a, b, middle)));
            crossings.sort_by(f64::total_cmp);
            parts.extend(
                crossings.as_chunks().0.iter().map(|&[top, bottom]| [left, top, right, bottom]),
            );
            // The sides themselves may touch pixels whose middle lies outside.
            for (a, b) in sides().filter(|(a, b)| a[0].min(b[0]) < right && a[0].max(b[0]) > left) {
                let end = |it: &[f64; 2]| {
                    if a[0] == b[0] { it[1] } else { height_at(a, b, it[0].clamp(left, right)) }
                };
                parts.push([left, end(a).min(end(b)), right, end(a).max(end(b))]);
            }
        }
        Some(shape.narrowed_to(POLYGON_SIDE, parts.into_iter()))
    }

    /// Keeps the pixels that `parts` touch, and those that share a chroma sample with them.
    fn narrowed_to(self, most: u32, parts: impl Iterator<Item = Edges>) -> Self {
        let (rect, window) = (self.rect, self.rect.edges());
        let mut bitmap = Bitmap::new(Size::new(rect.width.min(most), rect.height.min(most)));
        let stencil = Stencil::new(rect, bitmap.size, &[]);
        for part in parts {
            let [columns, rows] = [0, 1].map(|axis| {
                let [first, last] = [part[axis].floor(), part[axis + 2].ceil() - 1.0];
                let [first, last] =
                    [first, last].map(|it| it.max(window[axis]).min(window[axis + 2] - 1.0) as u32);
                stencil.cell(axis, first & !1)..stencil.cell(axis, last) + 1
            });
            columns.for_each(|column| bitmap.fill(column, rows.clone()));
        }
        Self { rect, bitmap: Some(bitmap) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_triangle_is_covered_and_little_else() {
        let (mut random, size) = (fastrand::Rng::with_seed(28), Size::new(1400, 300));
        for _ in 0..40 {
            let points =
                [(); 3].map(|()| [1600.0 * random.f64() - 100.0, 400.0 * random.f64() - 50.0]);
            let Some(Shape { rect, bitmap }) = Shape::polygon(&points, size) else { continue };
            let mut words = Vec::new();
            let stencil = Stencil::append(rect, &bitmap.unwrap(), &mut words);
            for _ in 0..5000 {
                let (x, y) =
                    (rect.x + random.u32(..rect.width), rect.y + random.u32(..rect.height));
                let distances = [0, 1, 2].map(|side| {
                    let ([ax, ay], [bx, by]) = (points[side], points[(side + 1) % 3]);
                    let cross = (bx - ax) * (f64::from(y) + 0.5 - ay)
                        - (by - ay) * (f64::from(x) + 0.5 - ax);
                    cross / (bx - ax).hypot(by - ay)
                });
                let is_within = |margin: f64| {
                    [1.0, -1.0].iter().any(|sign| distances.iter().all(|it| sign * it > -margin))
                };
                let is_covered = stencil.covers(&words, [x & !1, y & !1]);
                let is_on_edge = y < rect.y + 2 || y + 2 >= rect.y + rect.height;
                assert!(is_covered || !is_within(0.0), "{points:?}: {x}, {y}");
                assert!(!is_covered || is_within(8.0) || is_on_edge, "{points:?}: {x}, {y}");
            }
        }
    }
}
