//! Runs the stages on the CPU. Throughout, `N` is the number of bytes in a sample.

mod guide;
mod listed;
mod luma;
mod sweeps;
mod threshold;

use multiversion::multiversion;

use super::luma::Repack;
use super::places;
use super::stage::{Merge, Outside, Stage, Stages, Task, Value};
use crate::image::{Plane, PlaneLayout, PlaneMut};

#[inline(always)]
fn level<const N: usize>(sample: [u8; N]) -> u16 {
    if N == 1 { sample[0].into() } else { u16::from_le_bytes([sample[0], sample[N - 1]]) }
}

#[inline(always)]
fn sample<const N: usize>(level: u16) -> [u8; N] {
    std::array::from_fn(|byte| level.to_le_bytes()[byte])
}

#[inline(always)]
fn samples<const N: usize>(row: &[u8]) -> &[[u8; N]] {
    row.as_chunks().0
}

#[inline(always)]
fn samples_mut<const N: usize>(row: &mut [u8]) -> &mut [[u8; N]] {
    row.as_chunks_mut().0
}

/// Applies the border rule: gives the position in `0..length` to read in place of `position`, or as
/// the error the level to fill in.
fn fold(position: isize, length: usize, outside: Outside) -> Result<usize, i32> {
    let last = length as isize - 1;
    match outside {
        _ if (0..=last).contains(&position) => Ok(position as usize),
        Outside::Fill(value) => Err(value),
        Outside::Reflect if last > 0 => {
            let phase = position.rem_euclid(2 * last);
            Ok(phase.min(2 * last - phase) as usize)
        }
        _ => Ok(position.clamp(0, last) as usize),
    }
}

/// Holds the scratch planes, which the first frame allocates.
pub struct Runner {
    /// Which of `planes` holds each value, except the output. Place 0 stands for the input.
    places: Vec<usize>,
    planes: Vec<Vec<u8>>,
    tables: Vec<Vec<u8>>,
    /// Plain luma before and after the stages, for formats that need it repacked.
    luma: [Vec<u8>; 2],
}

impl Runner {
    pub fn new(stages: &Stages) -> Self {
        let places = places::assign_sparing_input(stages.reads());
        let planes = vec![Vec::new(); places::count(&places)];
        Self { planes, places, tables: Vec::new(), luma: Default::default() }
    }

    pub fn run(
        &mut self,
        stages: &Stages,
        unpacking: Option<Repack>,
        packing: Option<Repack>,
        input: Plane<'_>,
        output: &mut PlaneMut<'_>,
    ) {
        let [mut before, mut after] = std::mem::take(&mut self.luma);
        let unpacked = unpacking.map(|unpacking| {
            let mut levels = PlaneMut::packed(&mut before, stages.pixels.extent);
            luma::run(unpacking, input, input, &mut levels);
            levels
        });
        let source = unpacked.as_ref().map_or(input, PlaneMut::as_plane);
        if let Some(packing) = packing {
            let mut result = PlaneMut::packed(&mut after, stages.pixels.extent);
            self.run_stages(stages, source, &mut result);
            luma::run(packing, result.as_plane(), input, output);
        } else {
            self.run_stages(stages, source, output);
        }
        self.luma = [before, after];
    }

    fn run_stages(&mut self, stages: &Stages, input: Plane<'_>, output: &mut PlaneMut<'_>) {
        let Self { places, planes, tables, .. } = self;
        let extent = stages.pixels.extent;
        let packed = PlaneLayout { offset: 0, stride: extent.row_bytes, extent };
        let run_stage =
            if stages.pixels.sample_bytes() == 2 { run_stage::<2> } else { run_stage::<1> };
        for (index, stage) in stages.list.iter().enumerate() {
            let place = places.get(index + 1).copied();
            let mut memory = place.map(|place| std::mem::take(&mut planes[place]));
            let read = |value: Value| match places[value] {
                0 => input,
                place => Plane::new(&planes[place], packed).expect("a stage wrote it"),
            };
            match &mut memory {
                Some(memory) => {
                    run_stage(stages, stage, &read, tables, &mut PlaneMut::packed(memory, extent))
                }
                None => run_stage(stages, stage, &read, tables, output),
            }
            if let Some((place, memory)) = place.zip(memory) {
                planes[place] = memory;
            }
        }
        if stages.pixels.bytes == 4 {
            for y in 0..extent.rows {
                for (pixel, original) in
                    samples_mut::<4>(output.row(y)).iter_mut().zip(samples::<4>(input.row(y)))
                {
                    pixel[3] = original[3];
                }
            }
        }
    }
}

fn run_stage<'a, const N: usize>(
    stages: &Stages,
    stage: &Stage,
    read: &dyn Fn(Value) -> Plane<'a>,
    tables: &mut Vec<Vec<u8>>,
    target: &mut PlaneMut<'_>,
) {
    let (pixels, source) = (stages.pixels, read(stage.source));
    match &stage.task {
        Task::Flat(pass) => {
            let program = &stages.windows[pass.element].program;
            sweeps::run::<N>(program, pixels, pass, tables, source, target)
        }
        Task::Listed(pass, choices) => {
            let lists = &stages.cell_lists[pass.element];
            listed::run::<N>(lists, pixels, pass, source, choices.map(read), target)
        }
        Task::Guide(guide) => guide::run::<N>(guide, pixels, source, target),
        Task::Select(candidates) => {
            for y in 0..pixels.extent.rows {
                let rows = candidates.map(|value| samples::<N>(read(value).row(y)));
                let choices = samples::<N>(source.row(y));
                for (x, made) in samples_mut::<N>(target.row(y)).iter_mut().enumerate() {
                    *made = rows[usize::from(level(choices[x]))][x];
                }
            }
        }
        Task::Threshold(threshold) => threshold::run::<N>(*threshold, pixels, source, target),
    }
    if let Some((merge, other)) = stage.merge {
        let other = read(other);
        for y in 0..pixels.extent.rows {
            merge_row::<N>(merge, pixels.white(), target.row(y), other.row(y));
        }
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn merge_row<const N: usize>(merge: Merge, white: u16, row: &mut [u8], other: &[u8]) {
    match merge {
        Merge::FromOther => combine::<N>(row, other, |made, other| other.saturating_sub(made)),
        Merge::LessOther => combine::<N>(row, other, u16::saturating_sub),
        Merge::OutOfOther => combine::<N>(row, other, |made, other| other & !made),
        Merge::Complement => combine::<N>(row, other, |made, _| white - made),
    }
}

#[inline(always)]
fn combine<const N: usize>(row: &mut [u8], other: &[u8], operation: impl Fn(u16, u16) -> u16) {
    for (made, &other) in samples_mut::<N>(row).iter_mut().zip(samples::<N>(other)) {
        *made = sample(operation(level(*made), level(other)));
    }
}
