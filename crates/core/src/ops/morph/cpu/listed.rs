//! Erodes and dilates by visiting the cells one by one, for weighted and adaptive elements.

use multiversion::multiversion;

use super::{fold, level, sample, samples, samples_mut};
use crate::image::{Plane, PlaneMut};
use crate::ops::morph::stage::{CellLists, Pass, Pixels};

const MIN_STRIP_ROWS: usize = 32;

#[multiversion(targets("x86_64+avx2"))]
pub fn run<const N: usize>(
    lists: &CellLists,
    pixels: Pixels,
    pass: &Pass,
    source: Plane<'_>,
    choices: Option<Plane<'_>>,
    target: &mut PlaneMut<'_>,
) {
    let ([left, right, above, below], channels) = (lists.bounds.reach(), pixels.channels());
    let (sign, pitch) = (pass.extremum.sign(), (left + pixels.width() + right) * channels);
    let taps = lists.cells.iter().map(|cell| {
        let (x, y) =
            (left.strict_add_signed(cell.x.into()), above.strict_add_signed(cell.y.into()));
        (y * pitch + x * channels, cell.weight)
    });
    let taps: Vec<_> = taps.collect();
    let strip_rows = MIN_STRIP_ROWS.max(above + below);
    let mut table = vec![0; (above + strip_rows + below) * pitch];
    let mut least = vec![0; pixels.width() * channels];

    for y in 0..pixels.extent.rows {
        if y % strip_rows == 0 {
            for (row, padded) in (y as isize - above as isize..).zip(table.chunks_exact_mut(pitch))
            {
                pad_row::<N>(pixels, pass, source, row, left, padded);
            }
        }
        let table = &table[y % strip_rows * pitch..];
        least.fill(i32::MAX);
        if let Some(choices) = choices {
            for (x, &choice) in samples::<N>(choices.row(y)).iter().enumerate() {
                let list = &taps[usize::from(level(choice)) * lists.length..][..lists.length];
                least[x] = list
                    .iter()
                    .fold(i32::MAX, |least, &(at, weight)| least.min(table[at + x] - weight));
            }
        } else {
            for &(at, weight) in &taps {
                for (least, given) in least.iter_mut().zip(&table[at..]) {
                    *least = (given - weight).min(*least);
                }
            }
        }
        for (made, least) in samples_mut::<N>(target.row(y)).iter_mut().zip(&least) {
            *made = sample((sign * least).clamp(0, pixels.white().into()) as u16);
        }
    }
}

/// Fills `padded` with row `y` and its border, multiplied by the pass's sign.
#[inline(always)]
fn pad_row<const N: usize>(
    pixels: Pixels,
    pass: &Pass,
    source: Plane<'_>,
    y: isize,
    left: usize,
    padded: &mut [i32],
) {
    let (sign, channels, width) = (pass.extremum.sign(), pixels.channels(), pixels.width());
    let row = match fold(y, pixels.extent.rows, pass.outside) {
        Ok(y) => samples::<N>(source.row(y)),
        Err(value) => return padded.fill(sign * value),
    };
    for (entry, &given) in padded[left * channels..].iter_mut().zip(row) {
        *entry = sign * i32::from(level(given));
    }
    for x in (0..left).chain(left + width..padded.len() / channels) {
        match fold(x as isize - left as isize, width, pass.outside) {
            Ok(from) => padded
                .copy_within((left + from) * channels..(left + from + 1) * channels, x * channels),
            Err(value) => padded[x * channels..][..channels].fill(sign * value),
        }
    }
}
