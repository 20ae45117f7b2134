//! Planes in host memory.

use super::{Extent, LayoutError, PerPlane, PlaneLayout, Rect};

#[derive(Clone, Copy)]
pub struct Plane<'a> {
    data: &'a [u8],
    stride: usize,
    extent: Extent,
}

impl<'a> Plane<'a> {
    pub fn new(memory: &'a [u8], layout: PlaneLayout) -> Result<Self, LayoutError> {
        let data = &memory[layout.span_within(memory.len())?];
        Ok(Self { data, stride: layout.stride, extent: layout.extent })
    }

    pub fn extent(&self) -> Extent {
        self.extent
    }

    /// `part` is in bytes and rows. Panics unless it lies within.
    pub fn part(self, part: Rect) -> Self {
        let (offset, extent) = self.extent.locate(part, self.stride);
        Self { data: &self.data[offset..], extent, ..self }
    }

    /// The upper and the lower half. An odd row goes to the lower, so the upper may have none.
    pub(super) fn halves(self) -> (Self, Self) {
        let (upper, lower) = self.extent.halves();
        let data = &self.data[upper.rows * self.stride..];
        (Self { extent: upper, ..self }, Self { data, extent: lower, ..self })
    }

    #[inline]
    pub fn row(&self, y: usize) -> &'a [u8] {
        &self.data[y * self.stride..][..self.extent.row_bytes]
    }
}

pub struct PlaneMut<'a> {
    data: &'a mut [u8],
    stride: usize,
    extent: Extent,
}

impl<'a> PlaneMut<'a> {
    /// Views of planes that follow one another in `memory`.
    pub fn split(
        mut memory: &'a mut [u8],
        layouts: &[PlaneLayout],
    ) -> Result<PerPlane<Self>, LayoutError> {
        let mut planes = PerPlane::new();
        for layout in layouts.iter().rev() {
            let span = layout.span_within(memory.len())?;
            let (before, rest) = memory.split_at_mut(span.start);
            let length = rest.len().min(layout.stride.saturating_mul(layout.extent.rows));
            planes.push(Self {
                data: &mut rest[..length],
                stride: layout.stride,
                extent: layout.extent,
            });
            memory = before;
        }
        planes.reverse();
        Ok(planes)
    }

    /// A view of `memory`, which is grown to hold `extent` with no padding.
    pub fn packed(memory: &'a mut Vec<u8>, extent: Extent) -> Self {
        memory.resize(memory.len().max(extent.row_bytes * extent.rows), 0);
        Self { data: memory, stride: extent.row_bytes, extent }
    }

    pub fn extent(&self) -> Extent {
        self.extent
    }

    /// As [`Plane::part`].
    pub fn part(&mut self, part: Rect) -> PlaneMut<'_> {
        let (offset, extent) = self.extent.locate(part, self.stride);
        let end = self.data.len().min(offset + self.stride * extent.rows);
        PlaneMut { data: &mut self.data[offset..end], stride: self.stride, extent }
    }

    /// As [`Plane::halves`].
    pub(super) fn halves(&mut self) -> (PlaneMut<'_>, PlaneMut<'_>) {
        let ((upper, lower), stride) = (self.extent.halves(), self.stride);
        let (above, below) = self.data.split_at_mut(upper.rows * stride);
        let half = |data, extent| PlaneMut { data, stride, extent };
        (half(above, upper), half(below, lower))
    }

    pub fn as_plane(&self) -> Plane<'_> {
        Plane { data: self.data, stride: self.stride, extent: self.extent }
    }

    #[inline]
    pub fn row(&mut self, y: usize) -> &mut [u8] {
        &mut self.data[y * self.stride..][..self.extent.row_bytes]
    }

    /// Returns the raw bytes and the stride. The last row's padding is included if the memory has
    /// it.
    pub fn with_stride(&mut self) -> (&mut [u8], usize) {
        (self.data, self.stride)
    }

    pub fn copy_from(&mut self, source: Plane<'_>) {
        let Extent { row_bytes, rows } = self.extent;
        // One long copy is a quarter faster.
        if [self.stride, source.stride, source.extent.row_bytes] == [row_bytes; 3] {
            return self.data[..row_bytes * rows].copy_from_slice(&source.data[..row_bytes * rows]);
        }
        for y in 0..rows {
            self.row(y).copy_from_slice(source.row(y));
        }
    }
}
