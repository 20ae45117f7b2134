//! Erodes and dilates with a flat element, by running its program of sweeps.

use multiversion::multiversion;

use super::{fold, level, sample, samples, samples_mut};
use crate::image::{Extent, Plane, PlaneMut};
use crate::ops::morph::program::{Program, Tap};
use crate::ops::morph::stage::{Extremum, Outside, Pass, Pixels};

/// A program runs on a strip of rows at a time, so that its tables stay in the cache.
const MIN_STRIP_ROWS: usize = 32;

pub fn run<const N: usize>(
    program: &Program,
    pixels: Pixels,
    pass: &Pass,
    tables: &mut Vec<Vec<u8>>,
    source: Plane<'_>,
    target: &mut PlaneMut<'_>,
) {
    let strip_rows = MIN_STRIP_ROWS.max(4 * program.margin.rows);
    let pitch = program.margin.around(pixels.extent).row_bytes;
    tables.resize_with(tables.len().max(program.tables), Vec::new);

    for top in (0..pixels.extent.rows).step_by(strip_rows) {
        let strip = Extent { rows: strip_rows.min(pixels.extent.rows - top), ..pixels.extent };
        let whole = program.margin.around(strip);
        let mut padded = PlaneMut::packed(&mut tables[0], whole);
        for y in 0..whole.rows {
            let row = (top + y) as isize - program.origin.1 as isize;
            pad_row::<N>(program, pixels.bytes, pass.outside, source, row, padded.row(y));
        }
        for sweep in &program.sweeps {
            let extent = sweep.margin.around(strip);
            let mut memory = std::mem::take(&mut tables[sweep.table]);
            let mut table = PlaneMut::packed(&mut memory, whole);
            for y in 0..extent.rows {
                let row = &mut table.row(y)[..extent.row_bytes];
                sweep_row::<N>(pass.extremum, &sweep.taps, tables, pitch, y, row);
            }
            tables[sweep.table] = memory;
        }
        for y in 0..strip.rows {
            sweep_row::<N>(pass.extremum, &program.result, tables, pitch, y, target.row(top + y));
        }
    }
}

fn pad_row<const N: usize>(
    program: &Program,
    pixel_bytes: usize,
    outside: Outside,
    source: Plane<'_>,
    y: isize,
    padded: &mut [u8],
) {
    let row = match fold(y, source.extent().rows, outside) {
        Ok(y) => source.row(y),
        Err(value) => return samples_mut::<N>(padded).fill(sample(value as u16)),
    };
    let (before, rest) = padded.split_at_mut(program.origin.0);
    let (middle, after) = rest.split_at_mut(row.len());
    middle.copy_from_slice(row);

    let width = row.len() / pixel_bytes;
    let before = (1..).map(|distance: isize| -distance).zip(before.rchunks_exact_mut(pixel_bytes));
    for (x, pixel) in before.chain((width as isize..).zip(after.chunks_exact_mut(pixel_bytes))) {
        match fold(x, width, outside) {
            Ok(x) => pixel.copy_from_slice(&row[x * pixel_bytes..][..pixel_bytes]),
            Err(value) => samples_mut::<N>(pixel).fill(sample(value as u16)),
        }
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn sweep_row<const N: usize>(
    extremum: Extremum,
    taps: &[Tap],
    tables: &[Vec<u8>],
    pitch: usize,
    y: usize,
    row: &mut [u8],
) {
    let read = |tap: &Tap| samples::<N>(&tables[tap.table][(y + tap.y) * pitch + tap.x..]);
    let row = samples_mut::<N>(row);
    match extremum {
        Extremum::Min => reduce(taps, read, row, |a, b| sample(level(a).min(level(b)))),
        Extremum::Max => reduce(taps, read, row, |a, b| sample(level(a).max(level(b)))),
    }
}

/// Combines three taps in each pass over the row. If fewer are left, the last one is repeated.
#[inline(always)]
fn reduce<'a, T: Copy + 'a>(
    taps: &[Tap],
    read: impl Fn(&Tap) -> &'a [T],
    row: &mut [T],
    pick: impl Fn(T, T) -> T,
) {
    for (pass, taps) in taps.chunks(3).enumerate() {
        let [a, b, c] = [0, 1, 2].map(|index| read(&taps[index.min(taps.len() - 1)]));
        let picked = a.iter().zip(b).zip(c).map(|((&a, &b), &c)| pick(pick(a, b), c));
        if pass == 0 {
            row.iter_mut().zip(picked).for_each(|(made, picked)| *made = picked);
        } else {
            row.iter_mut().zip(picked).for_each(|(made, picked)| *made = pick(*made, picked));
        }
    }
}
