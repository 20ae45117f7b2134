//! Reads any format as 8-bit grey. `cuda/luma.cuh` does the same on the GPU.

use super::{Component, Family, Format, Plane};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LumaKind {
    /// Reads one byte of the first component, which is the high byte if samples are wider.
    Bytes,
    LowTenBits,
    Rgb,
    /// Reads GRAY16 at full depth. Only `Luma::at` supports it.
    SixteenBits,
}

#[derive(Clone, Copy, Debug)]
pub struct Luma {
    pub components: [Component; 3],
    pub kind: LumaKind,
}

impl Luma {
    pub const SIXTEEN_BITS: Self = Self {
        components: [Component { plane: 0, offset: 0, step: 2 }; 3],
        kind: LumaKind::SixteenBits,
    };

    pub fn of(format: Format) -> Self {
        let mut components = format.components();
        let kind = match format {
            Format::I420Deep => LumaKind::LowTenBits,
            _ if format.family() == Family::Rgb => LumaKind::Rgb,
            _ => LumaKind::Bytes,
        };
        components[0].offset += usize::from(format == Format::P010);
        if kind == LumaKind::Rgb && format.is_reversed() {
            components.reverse();
        }
        Self { components, kind }
    }

    /// Whether the first plane is the grey picture itself.
    pub fn is_plane(self) -> bool {
        self.kind == LumaKind::Bytes && self.components[0].step == 1
    }

    /// Converts RGB to grey exactly as `cv2.cvtColor` does.
    #[inline(always)]
    pub fn of_rgb([red, green, blue]: [u8; 3]) -> u8 {
        ((u32::from(red) * 9798 + u32::from(green) * 19235 + u32::from(blue) * 3735 + 16384) >> 15)
            as u8
    }

    /// Returns a reader that takes one channel of RGB as grey.
    pub fn channel(self, index: usize) -> Self {
        Self { components: [self.components[index]; 3], kind: LumaKind::Bytes }
    }

    #[inline(always)]
    pub fn at(self, planes: &[Plane<'_>], x: usize, y: usize) -> u16 {
        let bytes = |it: Component| &planes[it.plane].row(y)[it.offset + x * it.step..];
        let first = bytes(self.components[0]);
        match self.kind {
            LumaKind::Bytes => first[0].into(),
            LumaKind::LowTenBits => u16::from_le_bytes([first[0], first[1]]) >> 2 & 255,
            LumaKind::Rgb => Self::of_rgb(self.components.map(|it| bytes(it)[0])).into(),
            LumaKind::SixteenBits => u16::from_le_bytes([first[0], first[1]]),
        }
    }

    /// Fills `levels` with the start of row `y`.
    pub fn read(self, planes: &[Plane<'_>], y: usize, levels: &mut [u8]) {
        if self.is_plane() {
            return levels.copy_from_slice(&planes[0].row(y)[..levels.len()]);
        }
        levels.iter_mut().enumerate().for_each(|(x, level)| *level = self.at(planes, x, y) as u8);
    }
}
