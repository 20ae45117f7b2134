//! Draws a filter's structuring element from a mask, from weights, or as OpenCV's
//! `getStructuringElement` does, and then rotates it.

use std::ops::RangeInclusive;

use super::element::{Cell, Part};
use super::step::{Adaptive, ElementShape, Filter, MaskCell, Operation};
use crate::image::Size;
use crate::ops::PlanError;

/// Sines and cosines are scaled by this and rounded, so that every machine draws the same cells.
const TURN_SCALE: i64 = 1 << 16;

/// A filter whose settings have been checked, and its element's bounding box before rotation.
#[derive(Clone, Copy)]
pub struct Drawing<'a> {
    filter: &'a Filter,
    pub frame: Part,
    pub angle: f64,
}

impl<'a> Drawing<'a> {
    pub fn new(filter: &'a Filter) -> Result<Self, PlanError> {
        check_combination(filter).map_err(PlanError)?;
        let size = size(filter).map_err(PlanError)?;
        let anchor = |name: &str, given: Option<u32>, side: u32| match given {
            None => Ok((side / 2) as i32),
            Some(at) if at < side => Ok(at as i32),
            Some(at) => Err(PlanError(format!(
                "{name} is {at}, outside the {size} element: use 0 to {}, or -1 for the middle",
                side - 1
            ))),
        };
        let left = -anchor("anchor-x", filter.anchor.0, size.width)?;
        let top = -anchor("anchor-y", filter.anchor.1, size.height)?;
        let (right, bottom) = (left + size.width as i32 - 1, top + size.height as i32 - 1);
        let drawing =
            Self { filter, frame: Part { left, right, top, bottom }, angle: filter.angle };
        // A shape always has its middle cell. But a mask may be all 0, and rotation can lose an
        // element's only cell.
        let may_be_empty = filter.mask.is_some() || filter.angle != 0.0;
        let kinds = [MaskCell::Hit, MaskCell::Miss];
        if may_be_empty && kinds.into_iter().all(|kind| drawing.cells(kind).is_empty()) {
            return Err(PlanError("the element has no cells: a mask needs at least one 1".into()));
        }
        Ok(drawing)
    }

    /// The cells of one kind, after turning.
    pub fn cells(&self, kind: MaskCell) -> Vec<Cell> {
        let radians = self.angle.to_radians();
        let [cos, sin] =
            [radians.cos(), radians.sin()].map(|value| (value * TURN_SCALE as f64).round() as i64);
        let cell = |(x, y): (i64, i64), (u, v): (i64, i64)| {
            let weight = self.weight_at(u as i32, v as i32, kind)?;
            Some(Cell { x: x as i16, y: y as i16, weight })
        };
        let Part { left, right, top, bottom } = self.frame;
        let [columns, rows] =
            [(left, right), (top, bottom)].map(|(from, to)| from.into()..=to.into());
        if is_line(self.filter) {
            let major = cos.abs().max(sin.abs());
            let place = |t: i64| (divided(t * cos, major), divided(-t * sin, major));
            return columns.filter_map(|t| cell(place(t), (t, 0))).collect();
        }
        let [columns, rows]: [RangeInclusive<i64>; 2] = if (cos, sin) == (TURN_SCALE, 0) {
            [columns, rows]
        } else {
            let corner = f64::from(right.max(-left) + 1).hypot(f64::from(bottom.max(-top) + 1));
            [(); 2].map(|()| -corner as i64..=corner as i64)
        };
        let unturned = |(x, y): (i64, i64)| {
            (divided(x * cos - y * sin, TURN_SCALE), divided(x * sin + y * cos, TURN_SCALE))
        };
        let places = rows.flat_map(|y| columns.clone().map(move |x| (x, y)));
        places.filter_map(|place| cell(place, unturned(place))).collect()
    }

    /// The weight of the cell at (`x`, `y`) before rotation, or `None` if it is not of that kind.
    fn weight_at(&self, x: i32, y: i32, kind: MaskCell) -> Option<i32> {
        let (filter, frame) = (self.filter, self.frame);
        if !(frame.left..=frame.right).contains(&x) || !(frame.top..=frame.bottom).contains(&y) {
            return None;
        }
        let index = (y - frame.top) as usize * frame.width() + (x - frame.left) as usize;
        let found = match &filter.mask {
            Some(mask) => mask.cells[index],
            None if is_line(filter) || shape_has(filter.shape, frame, x, y) => MaskCell::Hit,
            None => MaskCell::Unused,
        };
        (found == kind).then(|| filter.weights.as_ref().map_or(0, |weights| weights.cells[index]))
    }
}

/// Divides, and rounds halves away from zero, which keeps a symmetric element symmetric.
fn divided(value: i64, by: i64) -> i64 {
    value.signum() * ((2 * value.abs() + by) / (2 * by))
}

fn is_line(filter: &Filter) -> bool {
    filter.shape == ElementShape::Line || filter.adaptive == Adaptive::Direction
}

fn shape_has(shape: ElementShape, frame: Part, x: i32, y: i32) -> bool {
    let (centre, radius) = (frame.width() as i32 / 2, frame.height() as i32 / 2);
    let (dx, dy) = ((x - frame.left - centre).abs(), (y - frame.top - radius).abs());
    match shape {
        ElementShape::Rect | ElementShape::Line => true,
        ElementShape::Cross => x == 0 || y == 0,
        ElementShape::Diamond => dx + dy <= radius,
        ElementShape::Ellipse => {
            let inverse_square = if radius == 0 { 0.0 } else { 1.0 / f64::from(radius * radius) };
            let share = (f64::from(radius * radius - dy * dy) * inverse_square).sqrt();
            f64::from(dx) <= (f64::from(centre) * share).round_ties_even()
        }
    }
}

fn size(filter: &Filter) -> Result<Size, String> {
    let of_mask = filter.mask.as_ref().map(|mask| mask.size);
    let of_weights = filter.weights.as_ref().map(|weights| weights.size);
    if let (Some(mask), Some(weights)) = (of_mask, of_weights)
        && mask != weights
    {
        return Err(format!("mask is {mask} and weights is {weights}, but they must be one size"));
    }
    match of_mask.or(of_weights) {
        Some(size) if is_line(filter) && size.height > 1 => {
            Err(format!("a line takes a mask or weights of one row, not {size}"))
        }
        Some(size) => Ok(size),
        None if is_line(filter) => Ok(Size::new(filter.size.width, 1)),
        None => Ok(filter.size),
    }
}

fn check_combination(filter: &Filter) -> Result<(), String> {
    let is_hit_miss = filter.operation == Operation::HitMiss;
    if is_hit_miss && (filter.weights.is_some() || filter.adaptive != Adaptive::None) {
        return Err("hitmiss takes neither weights nor an adaptive element".into());
    }
    if filter.adaptive == Adaptive::Size && (filter.mask.is_some() || filter.weights.is_some()) {
        return Err("adaptive=size scales a shape, and cannot scale a mask or weights".into());
    }
    if let Some(mask) = filter.mask.as_ref().filter(|_| !is_hit_miss)
        && let Some(index) = mask.cells.iter().position(|&cell| cell == MaskCell::Miss)
    {
        let (row, column) =
            (index as u32 / mask.size.width + 1, index as u32 % mask.size.width + 1);
        return Err(format!("mask has - in row {row}, column {column}, which only hitmiss takes"));
    }
    Ok(())
}
