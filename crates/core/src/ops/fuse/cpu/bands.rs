//! Pyramids and wavelets, with the same arithmetic as `cuda/fuse_bands.cu` and `cuda/fuse_wavelet.cu`.

use multiversion::multiversion;

use super::Planes;
use crate::image::{mirrored, nearest};
use crate::ops::fuse::Rule;
use crate::ops::fuse::program::{BandOperation, Bands, Level};

/// The energy of noise of one 8-bit level. Below it sensors weigh about the same, which reduces
/// flicker.
const NOISE_ENERGY: f32 = 9.0 * 256.0;

/// Width and height.
type Sides = (usize, usize);

#[inline(always)]
fn narrowed(value: i32) -> i16 {
    value.clamp(i16::MIN.into(), i16::MAX.into()) as i16
}

/// Reads a level's samples without applying its gain.
#[inline(always)]
fn raw(planes: &Planes, level: Level, (width, height): Sides) -> Vec<i16> {
    let (plane, mut samples) = (planes.get(level.place), Vec::with_capacity(width * height));
    for y in 0..height {
        let row = plane.row(y << usize::from(level.is_sparse));
        let words = row.as_chunks().0.iter().map(|&word| i16::from_le_bytes(word));
        match (level.gain, level.is_sparse) {
            (0, false) => samples.extend(words),
            (0, true) => samples.extend(words.step_by(2)),
            _ => samples.extend(row.iter().map(|&byte| i16::from(byte))),
        }
    }
    samples
}

#[inline(always)]
fn read(planes: &Planes, level: Level, sides: Sides) -> Vec<i16> {
    let (mut samples, gain) = (raw(planes, level, sides), i32::from(level.gain));
    if gain > 0 {
        let bias = (i32::from(level.black) << 12) + 128;
        samples.iter_mut().for_each(|it| *it = ((i32::from(*it) * gain + bias) >> 8) as i16);
    }
    samples
}

#[inline(always)]
fn write(planes: &mut Planes, level: Level, samples: &[i16]) {
    let bytes = match level.gain {
        0 => bytemuck::cast_slice(samples).to_vec(),
        _ => samples.iter().map(|&it| (it.saturating_add(8) >> 4).clamp(0, 255) as u8).collect(),
    };
    planes.set(level.place, bytes);
}

/// Does what `cv2.pyrDown` does, and applies the level's gain.
#[inline(always)]
fn reduced(samples: &[i16], level: Level, (width, height): Sides) -> Vec<i16> {
    let filter = |it: [i32; 5]| it[0] + 4 * (it[1] + it[3]) + 6 * it[2] + it[4];
    let gain = if level.gain == 0 { 256 } else { i32::from(level.gain) };
    let bias = (i32::from(level.black) << 20) + 32768;
    let (mut columns, mut result) = (vec![0; width + 4], Vec::new());
    for y in (0..height as isize).step_by(2) {
        let rows =
            [-2, -1, 0, 1, 2].map(|step| &samples[mirrored(y + step, height) * width..][..width]);
        for (x, column) in columns[2..][..width].iter_mut().enumerate() {
            *column =
                filter([rows[0][x], rows[1][x], rows[2][x], rows[3][x], rows[4][x]].map(i32::from));
        }
        for at in [0, 1, width + 2, width + 3] {
            columns[at] = columns[2 + mirrored(at as isize - 2, width)];
        }
        let sums =
            columns.windows(5).step_by(2).map(|it| filter([it[0], it[1], it[2], it[3], it[4]]));
        result.extend(sums.map(|sum| ((sum * gain + bias) >> 16) as i16));
    }
    result
}

/// Does what `cv2.pyrUp` does, and crops the result to the given size.
#[inline(always)]
fn expanded(samples: &[i16], (width, height): Sides) -> Vec<i16> {
    let (across, down) = (width.div_ceil(2), height.div_ceil(2));
    let (mut columns, mut result) = (vec![0; across + 2], vec![0; width * height + 1]);
    for y in 0..height {
        let row = |y: usize| {
            samples[y.min(down - 1) * across..][..across].iter().map(|&it| i32::from(it))
        };
        let taps = if y % 2 == 0 { [1, 6, 1] } else { [0, 4, 4] };
        let rows = row((y / 2).abs_diff(1)).zip(row(y / 2)).zip(row(y / 2 + 1));
        for (column, ((a, b), c)) in columns[1..].iter_mut().zip(rows) {
            *column = taps[0] * a + taps[1] * b + taps[2] * c;
        }
        (columns[0], columns[across + 1]) = (columns[2.min(across)], columns[across]);
        for (pair, it) in result[y * width..].as_chunks_mut().0.iter_mut().zip(columns.windows(3)) {
            *pair = [(it[0] + 6 * it[1] + it[2] + 32) >> 6, (4 * (it[1] + it[2]) + 32) >> 6]
                .map(|it| it as i16);
        }
    }
    result.truncate(width * height);
    result
}

#[inline(always)]
fn lifted(
    samples: &[i16],
    (width, height): Sides,
    is_vertical: bool,
    is_inverse: bool,
) -> Vec<i16> {
    let (predicted, update) = (|a: i32, b: i32| (a + b) >> 1, |a: i32, b: i32| (a + b + 2) >> 2);
    let lift = |it: [i16; 5], place: usize| {
        let [a, b, own, d, e] = it.map(i32::from);
        narrowed(match (is_inverse, place % 2) {
            (false, 0) => own + update(b - predicted(a, own), d - predicted(own, e)),
            (false, _) => own - predicted(b, d),
            (true, 0) => own - update(b, d),
            (true, _) => own + predicted(b - update(a, own), d - update(own, e)),
        })
    };
    if (if is_vertical { height } else { width }) == 1 {
        return samples.into();
    }
    let (mut result, mut padded) = (Vec::with_capacity(samples.len()), vec![0; width + 4]);
    for (y, row) in samples.chunks(width).enumerate() {
        if is_vertical {
            let rows = [-2, -1, 0, 1, 2]
                .map(|step| &samples[mirrored(y as isize + step, height) * width..][..width]);
            result
                .extend((0..width).map(|x| {
                    lift([rows[0][x], rows[1][x], rows[2][x], rows[3][x], rows[4][x]], y)
                }));
            continue;
        }
        padded[2..][..width].copy_from_slice(row);
        [0, 1, width + 2, width + 3]
            .into_iter()
            .for_each(|at| padded[at] = row[mirrored(at as isize - 2, width)]);
        result.extend(
            padded
                .windows(5)
                .enumerate()
                .map(|(x, it)| lift([it[0], it[1], it[2], it[3], it[4]], x)),
        );
    }
    result
}

/// Sums the squares of the 3x3 samples around each one in row `y`. A wavelet's bands are
/// interleaved, so there the neighbours are two apart.
#[inline(always)]
fn energies_of(
    band: &[i16],
    (width, height): Sides,
    y: usize,
    is_wavelet: bool,
    columns: &mut [i32],
    energies: &mut [f32],
) {
    let reach = 1 + usize::from(is_wavelet);
    let rows = [y.checked_sub(reach), Some(y), Some(y + reach).filter(|&y| y < height)];
    let rows = rows.into_iter().flatten().map(|y| &band[y * width..][..width]);
    columns.fill(0);
    energies.fill(0.0);
    for row in rows {
        let pairs = columns[reach..].iter_mut().zip(row);
        if !is_wavelet {
            pairs.for_each(|(sum, &it)| *sum += i32::from(it).pow(2));
            continue;
        }
        // The sums of squared wavelet coefficients can overflow an `i32`, so they use floats.
        pairs.for_each(|(copy, &it)| *copy = it.into());
        for shift in [0, 2, 4] {
            energies
                .iter_mut()
                .zip(&columns[shift..])
                .for_each(|(sum, &it)| *sum = (it as f32).mul_add(it as f32, *sum));
        }
    }
    if !is_wavelet {
        energies
            .iter_mut()
            .zip(columns.windows(3))
            .for_each(|(sum, it)| *sum = (it[0] + it[1] + it[2]) as f32);
    }
}

/// Fuses `bands` by the step's rule, and calls `take` with each row's index and samples.
#[inline(always)]
fn choose(
    step: &Bands,
    bands: &[Vec<i16>],
    masks: &[Vec<i16>],
    sides: Sides,
    mut take: impl FnMut(usize, &[i32]),
) {
    let (width, rule) = (sides.0, if masks.is_empty() { step.rule } else { Rule::Average });
    let [mut sums, mut totals, mut weights, mut energies] = [(); 4].map(|()| vec![0_f32; width]);
    let (mut columns, mut chosen) = (vec![0; width + 4], vec![0; width]);
    for y in 0..sides.1 {
        sums.fill(0.0);
        totals.fill(0.0);
        for (index, band) in bands.iter().enumerate() {
            match masks.get(index) {
                Some(mask) => weights
                    .iter_mut()
                    .zip(&mask[y * width..])
                    .for_each(|(to, &it)| *to = f32::from(it)),
                None => weights.fill(step.weights[index]),
            }
            if rule == Rule::Activity {
                energies_of(
                    band,
                    sides,
                    y,
                    step.operation == BandOperation::Merge,
                    &mut columns,
                    &mut energies,
                );
                let activities = energies.iter().map(|energy| energy + NOISE_ENERGY);
                weights.iter_mut().zip(activities).for_each(|(weight, it)| *weight *= it * it);
            }
            let values = band[y * width..].iter().map(|&value| f32::from(value));
            for (((sum, total), weight), value) in
                sums.iter_mut().zip(&mut totals).zip(&weights).zip(values)
            {
                (*sum, *total) = match rule {
                    Rule::Max if weight * value.abs() > *total => (value, weight * value.abs()),
                    Rule::Max => (*sum, *total),
                    _ => (weight.mul_add(value, *sum), *total + weight),
                };
            }
        }
        for ((chosen, sum), total) in chosen.iter_mut().zip(&sums).zip(&totals) {
            *chosen = nearest(if rule == Rule::Max { *sum } else { sum / total });
        }
        take(y, &chosen);
    }
}

#[multiversion(targets("x86_64+avx2+fma"))]
pub fn run(planes: &mut Planes, step: &Bands) {
    let sides @ (width, height) = (step.size.width as usize, step.size.height as usize);
    let halved = (width.div_ceil(2), height.div_ceil(2));
    let Some(target) = step.target else {
        for (&source, &target) in step.first.iter().zip(&step.second) {
            let made = match step.operation {
                BandOperation::Split => lifted(
                    &lifted(&read(planes, source, sides), sides, false, false),
                    sides,
                    true,
                    false,
                ),
                _ => reduced(&raw(planes, source, sides), source, sides),
            };
            write(planes, target, &made);
        }
        return;
    };
    let (mut bands, mut masks) = (Vec::new(), Vec::new());
    for (index, &level) in step.first.iter().enumerate() {
        let mut band = read(planes, level, sides);
        if let Some(&next) = step.second.get(index) {
            band.iter_mut()
                .zip(expanded(&raw(planes, next, halved), sides))
                .for_each(|(it, smooth)| *it -= smooth);
        }
        bands.push(band);
        masks.extend(step.masks.get(index).map(|&mask| read(planes, mask, sides)));
    }
    let coarse = step.coarse.map(|level| raw(planes, level, halved)).unwrap_or_default();
    let mut result = if step.operation == BandOperation::Expand {
        expanded(&coarse, sides)
    } else {
        vec![0; width * height]
    };
    choose(step, &bands, &masks, sides, |y, chosen| {
        let row = &mut result[y * width..][..width];
        row.iter_mut()
            .zip(chosen)
            .for_each(|(sum, chosen)| *sum = narrowed(i32::from(*sum) + chosen));
        if step.operation == BandOperation::Merge && y % 2 == 0 {
            row.iter_mut()
                .step_by(2)
                .zip(&coarse[y / 2 * halved.0..])
                .for_each(|(to, from)| *to = *from);
        }
    });
    if step.operation == BandOperation::Merge {
        result = lifted(&lifted(&result, sides, true, true), sides, false, true);
    }
    write(planes, target, &result);
}
