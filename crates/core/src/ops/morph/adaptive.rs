//! Chooses an adaptive element for each sample, from two sums (moments) over a window around it.

use std::f64::consts::TAU;

use super::drawing::Drawing;
use super::element::Part;
use super::step::{Adaptive, Filter, MAX_ADAPTIVE_WINDOW};

pub const DIRECTIONS: usize = 16;
pub const SIZES: usize = 5;

#[derive(Clone, Debug)]
pub struct Guide {
    /// The radius of the square window that the moments are summed over.
    pub radius: usize,
    pub rule: Rule,
}

#[derive(Clone, Debug)]
pub enum Rule {
    /// The moments are gx² - gy² and 2 gx gy, where gx and gy are Sobel's derivatives. The table
    /// has the cosine and sine of twice each direction, which turn the moments into the gradient's
    /// energy along that direction.
    Direction([[i32; 2]; DIRECTIONS]),
    /// The moments are the level and its square. These are the values of n Σv² - (Σv)² at which
    /// the element shrinks by a size.
    Size([i64; SIZES - 1]),
}

impl Guide {
    pub fn new(filter: &Filter, frame: Part) -> Self {
        // The default window is 1.5 times the element. If it were only as large as a line, it would
        // see too little of what lies at the line's ends.
        let radius = match filter.adaptive_window {
            0 => frame.width().max(frame.height()) * 3 / 4,
            side => side as usize / 2,
        };
        let radius = radius.clamp(1, MAX_ADAPTIVE_WINDOW as usize / 2);
        let rule = if filter.adaptive == Adaptive::Direction {
            Rule::Direction(std::array::from_fn(|index| {
                let (sin, cos) = (TAU * index as f64 / DIRECTIONS as f64).sin_cos();
                [cos, sin].map(|value| (value * 1024.0).round() as i32)
            }))
        } else {
            let quarter = u64::from(filter.adaptive_deviation) * (2 * radius as u64 + 1).pow(2);
            Rule::Size([1, 2, 3, 4].map(|count| (count * quarter).pow(2).div_ceil(16) as i64))
        };
        Self { radius, rule }
    }

    pub fn choice(&self, [first, second]: [i64; 2]) -> u16 {
        let index = match &self.rule {
            Rule::Direction(table) => {
                let energy = |&index: &usize| {
                    first * i64::from(table[index][0]) - second * i64::from(table[index][1])
                };
                (0..DIRECTIONS).min_by_key(energy).expect("there are directions")
            }
            Rule::Size(spreads) => {
                let spread = (2 * self.radius as i64 + 1).pow(2) * second - first * first;
                spreads.iter().filter(|&&limit| spread >= limit).count()
            }
        };
        index as u16
    }
}

pub fn turned(mut drawing: Drawing<'_>, choice: usize) -> Drawing<'_> {
    drawing.angle += 180.0 * choice as f64 / DIRECTIONS as f64;
    drawing
}

/// Shrinks the element by a quarter for each step of `choice`. The last choice leaves one cell.
pub fn shrunk(mut drawing: Drawing<'_>, choice: usize) -> Drawing<'_> {
    let [left, right, top, bottom] =
        drawing.frame.reach().map(|cells| ((cells * (4 - choice) + 2) / 4) as i32);
    drawing.frame = Part { left: -left, right, top: -top, bottom };
    drawing
}
