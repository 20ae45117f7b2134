//! Structuring elements, as offsets from their anchor.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cell {
    pub x: i16,
    pub y: i16,
    pub weight: i32,
}

/// A rectangle of cells, as offsets from the anchor. All four bounds are inclusive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Part {
    pub left: i32,
    pub right: i32,
    pub top: i32,
    pub bottom: i32,
}

impl Part {
    pub fn of(cell: &Cell) -> Self {
        let (x, y) = (cell.x.into(), cell.y.into());
        Self { left: x, right: x, top: y, bottom: y }
    }

    /// The smallest rectangle that holds all of `parts` and the anchor.
    pub fn around(parts: impl IntoIterator<Item = Self>) -> Self {
        parts.into_iter().fold(Self::default(), |all, part| Self {
            left: all.left.min(part.left),
            right: all.right.max(part.right),
            top: all.top.min(part.top),
            bottom: all.bottom.max(part.bottom),
        })
    }

    /// The rectangle that is covered when a pass with `self` is followed by a pass with `other`.
    pub fn plus(self, other: Self) -> Self {
        Self {
            left: self.left + other.left,
            right: self.right + other.right,
            top: self.top + other.top,
            bottom: self.bottom + other.bottom,
        }
    }

    pub fn width(self) -> usize {
        (self.right - self.left + 1) as usize
    }

    pub fn height(self) -> usize {
        (self.bottom - self.top + 1) as usize
    }

    /// How many cells lie left of, right of, above and below the anchor. The rectangle must contain
    /// the anchor.
    pub fn reach(self) -> [usize; 4] {
        [-self.left, self.right, -self.top, self.bottom].map(|cells| cells as usize)
    }

    pub fn is_centred(self) -> bool {
        self.left == -self.right && self.top == -self.bottom
    }

    fn transposed(self) -> Self {
        Self { left: self.top, right: self.bottom, top: self.left, bottom: self.right }
    }

    fn spans(self, other: Self) -> bool {
        self.left <= other.left && other.right <= self.right
    }
}

/// An element with no weights.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Element {
    pub bounds: Part,
    /// If the element is a union of rectangles that all contain the anchor, these are those
    /// rectangles, from the widest to the tallest.
    pub stairs: Option<Vec<Part>>,
    /// The element as horizontal runs, and again as vertical runs. Empty for a plain rectangle.
    runs: Vec<Vec<Part>>,
}

impl Element {
    /// `part` must contain the anchor.
    pub fn rect(part: Part) -> Self {
        Self { bounds: part, stairs: Some(vec![part]), runs: Vec::new() }
    }

    pub fn of(cells: &[Cell]) -> Self {
        let parts = || cells.iter().map(Part::of);
        let rows = runs(parts());
        let stairs = stairs(&rows);
        if let Some(&[part]) = stairs.as_deref() {
            return Self::rect(part);
        }
        let columns = runs(parts().map(Part::transposed)).into_iter().map(Part::transposed);
        Self { bounds: Part::around(parts()), stairs, runs: vec![rows, columns.collect()] }
    }

    pub fn is_rect(&self) -> bool {
        self.runs.is_empty()
    }

    /// The known ways to write the element as a union of rectangles. There is at least one.
    pub fn covers(&self) -> impl Iterator<Item = &[Part]> {
        self.runs.iter().chain(&self.stairs).map(Vec::as_slice)
    }
}

/// Joins neighbouring cells into horizontal runs, and returns those in raster order.
fn runs(cells: impl Iterator<Item = Part>) -> Vec<Part> {
    let mut runs: Vec<_> = cells.collect();
    runs.sort_unstable_by_key(|cell| (cell.top, cell.left));
    runs.dedup_by(|cell, run| {
        let goes_on = cell.top == run.top && cell.left == run.right + 1;
        run.right += i32::from(goes_on);
        goes_on
    });
    runs
}

fn stairs(rows: &[Part]) -> Option<Vec<Part>> {
    let is_solid = rows.windows(2).all(|pair| pair[1].top == pair[0].top + 1)
        && rows.iter().all(|row| row.spans(Part::default()));
    let row = |y: i32| rows.get(usize::try_from(y - rows[0].top).ok()?).copied();
    let mut part = row(0).filter(|_| is_solid)?;
    let mut stairs = Vec::new();
    loop {
        let is_like = |other: Part| other.spans(part) && part.spans(other);
        let mut grown = part;
        while row(grown.top - 1).is_some_and(is_like) {
            grown.top -= 1;
        }
        while row(grown.bottom + 1).is_some_and(is_like) {
            grown.bottom += 1;
        }
        stairs.push(grown);
        let outer = [row(grown.top - 1), row(grown.bottom + 1)].into_iter().flatten();
        match outer.max_by_key(|row| row.width()) {
            None => return Some(stairs),
            Some(next) if grown.spans(next) => {
                part = Part { left: next.left, right: next.right, ..grown }
            }
            Some(_) => return None,
        }
    }
}
