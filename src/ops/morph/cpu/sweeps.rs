use multiversion::multiversion;

use super::program::{Program, Tap};
use super::{Extremum, Morph, Outside, Slot, Stage, Subtraction};
use crate::image::{Extent, Plane, PlaneLayout, PlaneMut};

/// A program runs on a strip of rows at a time, so that its tables stay in the cache.
const MIN_STRIP_ROWS: usize = 32;

#[derive(Default)]
pub struct Scratch {
    planes: [Vec<u8>; 3],
    tables: Vec<Vec<u8>>,
}

pub fn run(plan: &Morph, scratch: &mut Scratch, input: &[Plane<'_>], output: &mut [PlaneMut<'_>]) {
    for (index, (input, output)) in input.iter().zip(output).enumerate() {
        if index < plan.filtered_planes {
            filter(plan, scratch, *input, output);
        } else {
            output.copy_from(*input);
        }
    }
}

fn filter(plan: &Morph, scratch: &mut Scratch, input: Plane<'_>, output: &mut PlaneMut<'_>) {
    let Scratch { planes, tables } = scratch;
    let packed = PlaneLayout { offset: 0, stride: plan.extent.row_bytes, extent: plan.extent };
    for stage in &plan.stages {
        let mut target = match stage.to {
            Slot::Scratch(index) => std::mem::take(&mut planes[index]),
            _ => Vec::new(),
        };
        let read = |slot| match slot {
            Slot::Scratch(index) => Plane::new(&planes[index], packed).expect("a stage wrote it"),
            _ => input,
        };
        let source = read(stage.from);
        if let Slot::Scratch(index) = stage.to {
            run_stage(plan, stage, tables, source, &mut PlaneMut::packed(&mut target, plan.extent));
            planes[index] = target;
            continue;
        }
        run_stage(plan, stage, tables, source, output);
        for y in 0..plan.extent.rows {
            let row = output.row(y);
            match stage.subtraction {
                Some(Subtraction::From(slot)) => {
                    combine(row, read(slot).row(y), |a, b| b.saturating_sub(a))
                }
                Some(Subtraction::Of(slot)) => combine(row, read(slot).row(y), u8::saturating_sub),
                None => {}
            }
            if plan.channels == 4 {
                for (pixel, original) in
                    row.as_chunks_mut::<4>().0.iter_mut().zip(input.row(y).as_chunks::<4>().0)
                {
                    pixel[3] = original[3];
                }
            }
        }
    }
}

fn combine(row: &mut [u8], other: &[u8], operation: impl Fn(u8, u8) -> u8) {
    for (byte, &other) in row.iter_mut().zip(other) {
        *byte = operation(*byte, other);
    }
}

fn run_stage(
    plan: &Morph,
    stage: &Stage,
    tables: &mut Vec<Vec<u8>>,
    source: Plane<'_>,
    target: &mut PlaneMut<'_>,
) {
    let program = &plan.windows[stage.window].program;
    let strip_rows = MIN_STRIP_ROWS.max(4 * program.margin.rows);
    let pitch = program.margin.around(plan.extent).row_bytes;
    tables.resize_with(tables.len().max(program.tables), Vec::new);

    for top in (0..plan.extent.rows).step_by(strip_rows) {
        let strip = Extent { rows: strip_rows.min(plan.extent.rows - top), ..plan.extent };
        let whole = program.margin.around(strip);
        let mut padded = PlaneMut::packed(&mut tables[0], whole);
        for y in 0..whole.rows {
            let row = (top + y) as isize - program.origin.1 as isize;
            pad_row(program, plan.channels, stage.outside, source, row, padded.row(y));
        }
        for sweep in &program.sweeps {
            let extent = sweep.margin.around(strip);
            let mut memory = std::mem::take(&mut tables[sweep.table]);
            let mut table = PlaneMut::packed(&mut memory, whole);
            for y in 0..extent.rows {
                let row = &mut table.row(y)[..extent.row_bytes];
                sweep_row(stage.extremum, &sweep.taps, tables, pitch, y, row);
            }
            tables[sweep.table] = memory;
        }
        for y in 0..strip.rows {
            sweep_row(stage.extremum, &program.result, tables, pitch, y, target.row(top + y));
        }
    }
}

/// The position in `0..length` that stands for `position`, or else the fill value.
fn fold(position: isize, length: usize, outside: Outside) -> Result<usize, u8> {
    let last = length as isize - 1;
    match outside {
        Outside::Fill(value) if !(0..=last).contains(&position) => Err(value),
        Outside::Reflect if last > 0 => {
            let phase = position.rem_euclid(2 * last);
            Ok(phase.min(2 * last - phase) as usize)
        }
        _ => Ok(position.clamp(0, last) as usize),
    }
}

fn pad_row(
    program: &Program,
    channels: usize,
    outside: Outside,
    source: Plane<'_>,
    y: isize,
    padded: &mut [u8],
) {
    let row = match fold(y, source.extent().rows, outside) {
        Ok(y) => source.row(y),
        Err(value) => return padded.fill(value),
    };
    let (before, rest) = padded.split_at_mut(program.origin.0);
    let (middle, after) = rest.split_at_mut(row.len());
    middle.copy_from_slice(row);

    let width = row.len() / channels;
    let before = (1..).map(|distance: isize| -distance).zip(before.rchunks_exact_mut(channels));
    for (x, pixel) in before.chain((width as isize..).zip(after.chunks_exact_mut(channels))) {
        match fold(x, width, outside) {
            Ok(x) => pixel.copy_from_slice(&row[x * channels..][..channels]),
            Err(value) => pixel.fill(value),
        }
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn sweep_row(
    extremum: Extremum,
    taps: &[Tap],
    tables: &[Vec<u8>],
    pitch: usize,
    y: usize,
    row: &mut [u8],
) {
    let read = |tap: &Tap| &tables[tap.table][(y + tap.y) * pitch + tap.x..];
    match extremum {
        Extremum::Min => reduce(taps, read, row, u8::min),
        Extremum::Max => reduce(taps, read, row, u8::max),
    }
}

/// Takes three taps in each pass over the row, repeating the last where they run out.
#[inline(always)]
fn reduce<'a>(
    taps: &[Tap],
    read: impl Fn(&Tap) -> &'a [u8],
    row: &mut [u8],
    pick: impl Fn(u8, u8) -> u8,
) {
    for (pass, taps) in taps.chunks(3).enumerate() {
        let [a, b, c] = [0, 1, 2].map(|index| read(&taps[index.min(taps.len() - 1)]));
        let picked = a.iter().zip(b).zip(c).map(|((&a, &b), &c)| pick(pick(a, b), c));
        if pass == 0 {
            row.iter_mut().zip(picked).for_each(|(byte, picked)| *byte = picked);
        } else {
            row.iter_mut().zip(picked).for_each(|(byte, picked)| *byte = pick(*byte, picked));
        }
    }
}
