//! Rotates a picture by quarter turns and mirrors it, as a rotation tag or EXIF asks.

mod gpu;

use bytemuck::{Pod, Zeroable};

use super::{LoadedPlan, Plan};
use crate::gpu::{Queue, Result};
use crate::image::{Format, PerPlane, Picture, Plane, PlaneMut, Size};

/// How a stored picture becomes the one that is shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Orientation {
    /// Whether the order of the stored columns, and of the stored rows, is reversed.
    flips: [bool; 2],
    /// Whether rows and columns are swapped after the flips.
    pub transposes: bool,
}

impl Orientation {
    /// Values that EXIF does not define leave the picture as it is.
    pub fn from_exif(value: u8) -> Self {
        Self {
            flips: [matches!(value, 2 | 3 | 7 | 8), matches!(value, 3 | 4 | 6 | 7)],
            transposes: (5..=8).contains(&value),
        }
    }

    pub fn is_upright(self) -> bool {
        self == Self::default()
    }

    /// Returns the oriented picture's format and size. Transposed 4:2:2 has no format, and flipping
    /// an odd side would pair chroma with the wrong pixels. In those cases I420 and Y42B become
    /// Y444.
    pub fn applied_to(self, Picture { format, size }: Picture) -> Picture {
        let (sides, shifts) = ([size.width, size.height], format.chroma_shift());
        let splits_pairs = |axis: usize| self.flips[axis] && sides[axis] % (1 << shifts[axis]) != 0;
        let is_lossy = (0..2).any(splits_pairs) || (self.transposes && shifts[0] != shifts[1]);
        let can_grow = matches!(format, Format::I420 | Format::Y42b);
        Picture {
            format: if is_lossy && can_grow { Format::Y444 } else { format },
            size: if self.transposes { Size::new(size.height, size.width) } else { size },
        }
    }
}

/// Maps a sample's position along one axis of the output to its position in the input.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Axis {
    start: i32,
    step: i32,
    shift: i32,
}

impl Axis {
    fn map(self, at: usize) -> usize {
        ((self.start + self.step * at as i32) >> self.shift) as usize
    }
}

#[derive(Clone, Copy)]
struct PlaneMap {
    across: Axis,
    down: Axis,
    pixel_bytes: usize,
}

#[derive(Clone)]
pub struct Orient {
    planes: PerPlane<PlaneMap>,
    transposes: bool,
}

impl Orient {
    /// The supported formats. Those that pack two pixels into one sample position cannot be
    /// rotated.
    pub fn formats() -> impl Iterator<Item = Format> {
        Format::all().filter(|format| !matches!(format, Format::Yuy2 | Format::Uyvy))
    }

    /// Each plane of `output` is made from the input's plane of the same number.
    pub fn new(input: Picture, orientation: Orientation, output: Format) -> Self {
        let Orientation { flips, transposes } = orientation;
        let sides = [input.size.width, input.size.height];
        let plane_map = |(plane, &pixel_bytes)| {
            let [stored, made]: [[u32; 2]; 2] =
                [input.format, output].map(|format| format.subsampling(plane).into());
            let [across, down] = [0, 1].map(|axis| {
                let from = axis ^ usize::from(transposes);
                let (step, shift) = (made[axis] as i32, stored[from].ilog2() as i32);
                match flips[from] {
                    true => Axis { start: sides[from] as i32 - 1, step: -step, shift },
                    false => Axis { start: 0, step, shift },
                }
            });
            PlaneMap { across, down, pixel_bytes }
        };
        Self {
            planes: output.pixel_bytes().iter().enumerate().map(plane_map).collect(),
            transposes,
        }
    }

    fn run_plane<const BYTES: usize>(
        &self,
        map: PlaneMap,
        input: Plane<'_>,
        output: &mut PlaneMut<'_>,
    ) {
        for row in 0..output.extent().rows {
            let v = map.down.map(row);
            for (column, pixel) in output.row(row).as_chunks_mut::<BYTES>().0.iter_mut().enumerate()
            {
                let u = map.across.map(column);
                let (x, y) = if self.transposes { (v, u) } else { (u, v) };
                *pixel = input.row(y).as_chunks().0[x];
            }
        }
    }
}

impl Plan for Orient {
    fn run(&mut self, input: &[Plane<'_>], output: &mut [PlaneMut<'_>]) {
        for ((&map, &input), output) in self.planes.iter().zip(input).zip(output) {
            match map.pixel_bytes {
                1 => self.run_plane::<1>(map, input, output),
                2 => self.run_plane::<2>(map, input, output),
                3 => self.run_plane::<3>(map, input, output),
                _ => self.run_plane::<4>(map, input, output),
            }
        }
    }

    fn load(&self, queue: &Queue<'_>) -> Result<Box<dyn LoadedPlan>> {
        Ok(Box::new(gpu::Loaded::new(queue, self.clone())?))
    }
}
