//! Grids: the overlapping tiles of a frame, and the cells of a mosaic.

use crate::image::{Rect, Size};
use crate::ops::PlanError;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tiling {
    /// Columns and rows.
    pub counts: [u32; 2],
    /// The share of a tile's side that it has in common with its neighbour.
    pub overlap: f64,
}

impl Tiling {
    pub const NONE: Self = Self { counts: [1, 1], overlap: 0.0 };
    pub const MAX_COUNT: u32 = 16;
    pub const MAX_OVERLAP: f64 = 0.9;

    /// One for the whole picture, and one for each tile.
    pub fn slots(self) -> usize {
        match self.counts {
            [1, 1] => 1,
            [columns, rows] => 1 + (columns * rows) as usize,
        }
    }

    /// `whole`, and then its tiles row by row. They are of one size, and reach its edges.
    pub fn rects(self, whole: Rect) -> impl Iterator<Item = Rect> {
        let span = move |index: u32, count: u32, start: u32, length: u32| {
            let sides = f64::from(count) - f64::from(count - 1) * self.overlap;
            let side = (f64::from(length) / sides).ceil() as u32;
            (start + index * length.saturating_sub(side) / (count - 1).max(1), side.min(length))
        };
        let [columns, rows] = self.counts;
        let tile = move |index: u32| {
            let (x, width) = span(index % columns, columns, whole.x, whole.width);
            let (y, height) = span(index / columns, rows, whole.y, whole.height);
            Rect::new(x, y, width, height)
        };
        [whole].into_iter().chain((0..self.slots() as u32 - 1).map(tile))
    }
}

/// At least `count` cells that fill a picture, row by row. Their edges are even, unless they are
/// the picture's. With 0 `columns` it takes as many as show 16:9 cameras largest.
pub fn cells(picture: Size, count: usize, columns: u32) -> Result<Vec<Rect>, PlanError> {
    let count = count.max(1) as u32;
    let shown = |columns: u32| {
        (9 * picture.width / columns).min(16 * picture.height / count.div_ceil(columns))
    };
    let columns =
        Some(columns).filter(|&it| it > 0).or_else(|| (1..=count).max_by_key(|&it| shown(it)));
    let columns = columns.expect("there is a camera");
    let rows = count.div_ceil(columns);
    if columns > (picture.width / 2).max(1) || rows > (picture.height / 2).max(1) {
        return Err(PlanError(format!("{columns}x{rows} cells do not fit a picture of {picture}")));
    }
    let edge = |index: u32, count: u32, side: u32| {
        if index == count { side } else { index * (side / 2) / count * 2 }
    };
    let cell = |index: u32| {
        let [left, right] = [0, 1].map(|it| edge(index % columns + it, columns, picture.width));
        let [top, bottom] = [0, 1].map(|it| edge(index / columns + it, rows, picture.height));
        Rect::new(left, top, right - left, bottom - top)
    };
    Ok((0..columns * rows).map(cell).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cells_fill_their_picture() {
        let mut random = fastrand::Rng::with_seed(28);
        for _ in 0..2000 {
            let (size, count) =
                (Size::new(random.u32(1..900), random.u32(1..900)), random.usize(..70));
            let Ok(cells) = cells(size, count, random.u32(..9)) else { continue };
            let is_sound = |it: &Rect| {
                it.lies_within(size) && it.width * it.height > 0 && (it.x | it.y).is_multiple_of(2)
            };
            assert!(cells.len() >= count && cells.iter().all(is_sound));
            assert_eq!(
                cells.iter().map(|it| it.width * it.height).sum::<u32>(),
                size.width * size.height
            );
        }
        let first = |count| cells(Size::new(3840, 2160), count, 0).unwrap()[0].size();
        assert_eq!([first(2), first(64)], [Size::new(1920, 2160), Size::new(480, 270)]);
    }

    #[test]
    fn tiles_cover_the_picture_and_overlap_as_asked() {
        let mut random = fastrand::Rng::with_seed(27);
        for _ in 0..2000 {
            let whole = Rect::new(random.u32(..9), 0, random.u32(1..5000), 7);
            let tiling = Tiling { counts: [random.u32(2..=16), 1], overlap: 0.9 * random.f64() };
            let tiles = Vec::from_iter(tiling.rects(whole).skip(1).map(Rect::edges));
            assert_eq!(tiles.len() as u32, tiling.counts[0]);
            assert_eq!([tiles[0][0], 0.0, tiles.last().unwrap()[2], 7.0], whole.edges());
            for pair in tiles.windows(2) {
                let (side, common) = (pair[0][2] - pair[0][0], pair[0][2] - pair[1][0]);
                assert!(common >= 0.0 && (common - tiling.overlap * side).abs() <= 3.0, "{pair:?}");
            }
        }
    }
}
