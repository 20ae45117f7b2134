//! Upright boxes, as left, top, right and bottom, and an index that finds them by place.

use crate::image::BoxIndex;
pub use crate::image::edges::{Edges, area, iou, overlap};

/// A search ends after so many boxes, so that a pile of them costs no more than a crowd.
const MAX_FOUND: usize = 256;

/// The centre across and down, the width and the height.
pub fn measures([left, top, right, bottom]: Edges) -> [f64; 4] {
    [(left + right) / 2.0, (top + bottom) / 2.0, right - left, bottom - top]
}

pub fn edges([x, y, width, height]: [f64; 4]) -> Edges {
    [x - width / 2.0, y - height / 2.0, x + width / 2.0, y + height / 2.0]
}

pub struct Index(BoxIndex);

impl Index {
    pub fn new(boxes: impl ExactSizeIterator<Item = Edges>) -> Self {
        Self(BoxIndex::new(boxes))
    }

    /// Calls `visit` with the index of each box that touches `window`.
    pub fn search(&mut self, window: Edges, mut visit: impl FnMut(usize)) {
        let mut found = 0;
        self.0.any(window, |index| {
            visit(index);
            found += 1;
            found == MAX_FOUND
        });
    }
}
