//! Sizes, rectangles and maps between pictures. Coordinates are pixel edges.

use std::fmt;

/// The longest side of any picture.
pub const MAX_SIDE: u32 = 16384;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size {
    pub width: u32,
    pub height: u32,
}

impl Size {
    pub const fn new(width: u32, height: u32) -> Self {
        Self { width, height }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}", self.width, self.height)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rect {
    pub x: u32,
    pub y: u32,
    pub width: u32,
    pub height: u32,
}

impl Rect {
    pub const fn new(x: u32, y: u32, width: u32, height: u32) -> Self {
        Self { x, y, width, height }
    }

    pub const fn whole(size: Size) -> Self {
        Self::new(0, 0, size.width, size.height)
    }

    pub const fn size(self) -> Size {
        Size::new(self.width, self.height)
    }

    /// Left, top, right and bottom.
    pub fn edges(self) -> [f64; 4] {
        let [x, y, width, height] = [self.x, self.y, self.width, self.height].map(f64::from);
        [x, y, x + width, y + height]
    }

    pub fn lies_within(self, size: Size) -> bool {
        let fits =
            |start: u32, length, side| start.checked_add(length).is_some_and(|end| end <= side);
        fits(self.x, self.width, size.width) && fits(self.y, self.height, size.height)
    }
}

impl fmt::Display for Rect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at ({}, {})", self.size(), self.x, self.y)
    }
}

/// A 2x3 matrix, row by row: `(x, y)` maps to `(m0 x + m1 y + m2, m3 x + m4 y + m5)`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Affine(pub [f64; 6]);

impl Affine {
    pub const IDENTITY: Self = Self([1.0, 0.0, 0.0, 0.0, 1.0, 0.0]);

    pub fn apply(self, x: f64, y: f64) -> (f64, f64) {
        let m = self.0;
        (m[0] * x + m[1] * y + m[2], m[3] * x + m[4] * y + m[5])
    }

    pub fn inverse(self) -> Self {
        let [a, b, x, c, d, y] = self.0;
        let [a, b, c, d] = [d, -b, -c, a].map(|it| it / (a * d - b * c));
        Self([a, b, -a * x - b * y, c, d, -c * x - d * y])
    }

    /// Whether it turns pictures, and does not only scale and shift them.
    pub fn turns(self) -> bool {
        self.0[1] != 0.0 || self.0[3] != 0.0
    }

    /// The map that applies `self`, then `next`.
    pub fn then(self, next: Self) -> Self {
        let (m, n) = (self.0, next.0);
        let (x, y) = next.apply(m[2], m[5]);
        Self([
            n[0] * m[0] + n[1] * m[3],
            n[0] * m[1] + n[1] * m[4],
            x,
            n[3] * m[0] + n[4] * m[3],
            n[3] * m[1] + n[4] * m[4],
            y,
        ])
    }

    /// Maps a box and clips it to a picture of `size`. Returns `None` if nothing is left.
    pub fn map_edges(self, [left, top, right, bottom]: [f64; 4], size: Size) -> Option<[f64; 4]> {
        let (near, far) = (self.apply(left, top), self.apply(right, bottom));
        let clip =
            |a: f64, b: f64, side: u32| [a.min(b), a.max(b)].map(|at| at.clamp(0.0, side.into()));
        let ([left, right], [top, bottom]) =
            (clip(near.0, far.0, size.width), clip(near.1, far.1, size.height));
        (left < right && top < bottom).then_some([left, top, right, bottom])
    }

    /// Maps `rect`, clips it to `bounds` and rounds it. Returns `None` if nothing is left.
    pub fn map_rect(self, rect: Rect, bounds: Rect) -> Option<Rect> {
        let (x, y) = (f64::from(rect.x), f64::from(rect.y));
        let near = self.apply(x, y);
        let far = self.apply(x + f64::from(rect.width), y + f64::from(rect.height));
        let clip = |a: f64, b: f64, start: u32, length: u32| {
            let edge = |at: f64| (at.round() as u32).clamp(start, start + length);
            let (low, high) = (a.min(b), a.max(b));
            let overlaps = high > f64::from(start) && low < f64::from(start + length);
            // A rectangle that overlaps `bounds` at all keeps at least one pixel.
            let first = edge(low).min(start + length.saturating_sub(1));
            overlaps.then(|| (first, (edge(high) - first).max(1)))
        };
        let (x, width) = clip(near.0, far.0, bounds.x, bounds.width)?;
        let (y, height) = clip(near.1, far.1, bounds.y, bounds.height)?;
        Some(Rect::new(x, y, width, height))
    }
}
