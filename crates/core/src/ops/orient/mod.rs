//! Turns a picture by quarters and mirrors it, as a rotation tag or EXIF asks.

mod gpu;

use bytemuck::{Pod, Zeroable};

use super::{LoadedPlan, Plan};
use crate::gpu::{Queue, Result};
use crate::image::{Format, PerPlane, Picture, Plane, PlaneMut, Size};

/// How a stored picture becomes the one that is shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Orientation {
    /// Whether the stored columns, and the stored rows, are taken last to first.
    flips: [bool; 2],
    /// Whether they then change places.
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

    /// 4:2:2 on its side has no format, and a flip of an odd side would pair chroma with other
    /// pixels. Such pictures become 4:4:4, where their planes allow it.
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

/// From a sample's place along one side of the output to its place in the input.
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
    /// The formats that pack two pixels in one sample position cannot be turned.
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
