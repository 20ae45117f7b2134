//! Reads single pixels of any format as RGB. `cuda/source.cuh` does the same on the GPU.

use super::{Colorimetry, Component, Conversion, Family, Format, Picture, Plane};

/// Whether a chroma sample lies on the first of its pixels or midway between them, across and down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Siting {
    pub cosited: [bool; 2],
}

#[derive(Clone, Copy, Debug)]
pub struct Source {
    pub format: Format,
    /// Y and the two chroma components as stored, or else the output's three channels.
    pub components: [Component; 3],
    /// `None` unless the format is YUV.
    pub conversion: Option<Conversion>,
    /// The right shifts from a pixel's x and y to those of its chroma sample.
    pub chroma_shift: [u32; 2],
    /// The offset of chroma's grid from luma's, in quarters of a sample, if chroma is interpolated.
    pub chroma_lag: Option<[u32; 2]>,
    pub last_chroma: [u32; 2],
    /// The pixel that counts as (0, 0). It is even, so that it starts a chroma sample.
    origin: [u32; 2],
}

impl Source {
    /// Chroma is interpolated if a `siting` is given, and otherwise repeated.
    pub fn new(
        picture: Picture,
        colorimetry: Colorimetry,
        siting: Option<Siting>,
        blue_first: bool,
    ) -> Self {
        let format = picture.format;
        let is_yuv = format.family() == Family::Yuv;
        let mut components = format.components();
        if !is_yuv && format.is_reversed() != blue_first {
            components.reverse();
        }
        let shift = format.chroma_shift();
        let lag =
            |siting: Siting| [0, 1].map(|axis| u32::from(shift[axis] > 0 && !siting.cosited[axis]));
        Self {
            format,
            components,
            conversion: is_yuv.then(|| Conversion::new(colorimetry, format, blue_first)),
            chroma_shift: shift,
            chroma_lag: siting.filter(|_| shift != [0, 0]).map(lag),
            last_chroma: [
                (picture.size.width - 1) >> shift[0],
                (picture.size.height - 1) >> shift[1],
            ],
            origin: [0; 2],
        }
    }

    /// Chroma must not be interpolated, and `origin` is even.
    pub fn starting_at(self, origin: [u32; 2]) -> Self {
        Self { origin, ..self }
    }

    /// The column and row of the origin among the samples of a component.
    pub fn origin_in(&self, component: usize) -> [usize; 2] {
        let shift = if component == 0 { [0, 0] } else { self.chroma_shift };
        [0, 1].map(|axis| (self.origin[axis] >> shift[axis]) as usize)
    }

    /// Reads the pixels at `columns` of row `y` into `levels`, with one vector per channel.
    #[inline(always)]
    pub fn read(
        &self,
        planes: &[Plane<'_>],
        columns: &[u16],
        y: usize,
        levels: &mut [Vec<u16>; 3],
    ) {
        for (index, (samples, component)) in levels.iter_mut().zip(self.components).enumerate() {
            samples.resize(columns.len(), 0);
            let [across, down] = if index == 0 { [0, 0] } else { self.chroma_shift };
            let [left, top] = self.origin_in(index);
            let first = component.offset + left * component.step;
            let row = |y| &planes[component.plane].row(top + y)[first..];
            let pairs = samples.iter_mut().zip(columns);
            match self.chroma_lag {
                Some(lag) if index > 0 => {
                    let rows = self.chroma_taps(1, y, lag).map(|(y, weight)| (row(y), weight));
                    for (sample, &x) in pairs {
                        let taps = self.chroma_taps(0, x.into(), lag);
                        let across = |row| {
                            taps.map(|(x, weight)| weight * self.sample(row, x * component.step))
                        };
                        let [upper, lower] =
                            rows.map(|(row, weight)| weight * across(row).iter().sum::<u16>());
                        *sample = (upper + lower + 8) >> 4;
                    }
                }
                _ => {
                    let row = row(y >> down);
                    pairs.for_each(|(sample, &x)| {
                        *sample = self.sample(row, usize::from(x >> across) * component.step)
                    });
                }
            }
        }
        if let Some(conversion) = self.conversion {
            let [luma, first, second] = levels;
            for ((y, first), second) in luma.iter_mut().zip(first).zip(second) {
                let level = |channel| {
                    conversion.level(*y, conversion.chroma_term(channel, *first, *second))
                };
                [*y, *first, *second] = [level(0), level(1), level(2)].map(u16::from);
            }
        }
    }

    #[inline(always)]
    fn sample(&self, row: &[u8], at: usize) -> u16 {
        match self.format.deep_shift() {
            Some(shift) => (u16::from_le_bytes([row[at], row[at + 1]]) >> shift) & 1023,
            None => row[at].into(),
        }
    }

    /// The two chroma samples around a pixel along one axis, with their weights in quarters.
    #[inline(always)]
    fn chroma_taps(&self, axis: usize, pixel: usize, lag: [u32; 2]) -> [(usize, u16); 2] {
        let quarters = ((pixel as i32) << (2 - self.chroma_shift[axis])) - lag[axis] as i32;
        let index =
            |step: i32| ((quarters >> 2) + step).clamp(0, self.last_chroma[axis] as i32) as usize;
        let fraction = (quarters & 3) as u16;
        [(index(0), 4 - fraction), (index(1), fraction)]
    }
}
