//! Where planes lie in a block of memory. Every view of pixels is made from a layout that was
//! checked against the size of that memory.

use std::ops::Range;

use super::Rect;

/// One value for each plane of a frame, with no allocation.
pub type PerPlane<T> = arrayvec::ArrayVec<T, 3>;

/// The part of a plane that holds samples. Neither side is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    pub row_bytes: usize,
    pub rows: usize,
}

impl Extent {
    pub(super) fn halves(self) -> (Self, Self) {
        (Self { rows: self.rows / 2, ..self }, Self { rows: self.rows.div_ceil(2), ..self })
    }

    /// Where picture `index` lies in a plane that holds pictures of this extent, one below another.
    pub fn slot(self, index: usize) -> Rect {
        Rect::new(0, (index * self.rows) as u32, self.row_bytes as u32, self.rows as u32)
    }

    /// The offset and the extent of `part`, in bytes and rows. Panics unless it lies within.
    pub(crate) fn locate(self, part: Rect, stride: usize) -> (usize, Self) {
        let [x, y, row_bytes, rows] =
            [part.x, part.y, part.width, part.height].map(|it| it as usize);
        assert!(x + row_bytes <= self.row_bytes && y + rows <= self.rows);
        (y * stride + x, Self { row_bytes, rows })
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum LayoutError {
    #[error("its stride is {stride}, but a row takes {row_bytes} bytes")]
    Stride { stride: i64, row_bytes: usize },
    #[error("it ends at byte {end}, but the buffer has only {available} bytes")]
    Outside { end: u128, available: usize },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PlaneLayout {
    pub offset: usize,
    pub stride: usize,
    pub extent: Extent,
}

impl PlaneLayout {
    /// Lays planes out back to back, with each row padded to a multiple of `alignment` bytes. Also
    /// returns their total size in bytes.
    pub fn stacked(extents: &[Extent], alignment: usize) -> (PerPlane<Self>, usize) {
        let mut bytes = 0;
        let planes = extents.iter().map(|&extent| {
            let stride = extent.row_bytes.next_multiple_of(alignment);
            let offset = bytes;
            bytes += stride * extent.rows;
            Self { offset, stride, extent }
        });
        (planes.collect(), bytes)
    }

    /// Returns the byte range from the first sample to the last, if it fits in `available` bytes.
    pub fn span_within(self, available: usize) -> Result<Range<usize>, LayoutError> {
        let Extent { row_bytes, rows } = self.extent;
        if self.stride < row_bytes {
            return Err(LayoutError::Stride { stride: self.stride as i64, row_bytes });
        }
        let last_row = self.offset as u128 + self.stride as u128 * (rows as u128 - 1);
        let end = last_row + row_bytes as u128;
        if end > available as u128 {
            return Err(LayoutError::Outside { end, available });
        }
        Ok(self.offset..end as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const EXTENT: Extent = Extent { row_bytes: 5, rows: 3 };

    #[test]
    fn the_last_row_needs_no_padding() {
        let layout = PlaneLayout { offset: 2, stride: 8, extent: EXTENT };
        assert_eq!(layout.span_within(23), Ok(2..23));
        assert_eq!(layout.span_within(22), Err(LayoutError::Outside { end: 23, available: 22 }));
    }

    #[test]
    fn huge_numbers_do_not_wrap_around() {
        for (offset, stride) in [(usize::MAX, 8), (0, usize::MAX / 2 + 1), (usize::MAX, usize::MAX)]
        {
            let layout = PlaneLayout { offset, stride, extent: EXTENT };
            assert!(matches!(layout.span_within(100), Err(LayoutError::Outside { .. })));
        }
    }
}
