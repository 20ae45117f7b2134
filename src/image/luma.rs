//! Reads any format as 8-bit grey. `cuda/luma.cuh` does the same on the GPU.

use super::{Component, Family, Format, Plane};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LumaKind {
    /// The first component, which is the high byte of deeper samples.
    Bytes,
    LowTenBits,
    Rgb,
}

#[derive(Clone, Copy, Debug)]
pub struct Luma {
    pub components: [Component; 3],
    pub kind: LumaKind,
}

impl Luma {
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

    /// As `cv2.cvtColor`.
    #[inline(always)]
    pub fn of_rgb([red, green, blue]: [u8; 3]) -> u8 {
        ((u32::from(red) * 9798 + u32::from(green) * 19235 + u32::from(blue) * 3735 + 16384) >> 15)
            as u8
    }

    /// Fills `levels` with the start of row `y`.
    pub fn read(self, planes: &[Plane<'_>], y: usize, levels: &mut [u8]) {
        let step = self.components[0].step;
        let [first, second, third] = [0, 1, 2].map(|index| {
            let component = self.components[if self.kind == LumaKind::Rgb { index } else { 0 }];
            &planes[component.plane].row(y)[component.offset..]
        });
        if self.is_plane() {
            return levels.copy_from_slice(&first[..levels.len()]);
        }
        for (level, at) in levels.iter_mut().zip((0..).step_by(step)) {
            *level = match self.kind {
                LumaKind::Bytes => first[at],
                LumaKind::LowTenBits => (u16::from_le_bytes([first[at], first[at + 1]]) >> 2) as u8,
                LumaKind::Rgb => Self::of_rgb([first[at], second[at], third[at]]),
            };
        }
    }
}
