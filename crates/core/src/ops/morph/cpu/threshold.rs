use multiversion::multiversion;

use super::{level, sample, samples, samples_mut};
use crate::image::{Plane, PlaneMut};
use crate::ops::morph::Threshold;
use crate::ops::morph::stage::Pixels;

#[multiversion(targets("x86_64+avx2"))]
pub fn run<const N: usize>(
    threshold: Threshold,
    pixels: Pixels,
    source: Plane<'_>,
    target: &mut PlaneMut<'_>,
) {
    let levels: Vec<_> = (0..pixels.channels())
        .map(|channel| match threshold {
            Threshold::Level(level) => level,
            Threshold::Otsu => otsu(&histogram::<N>(pixels, source, channel)),
        })
        .collect();
    let (levels, white) = (levels.repeat(pixels.width()), pixels.white());
    for y in 0..pixels.extent.rows {
        let pairs = samples::<N>(source.row(y)).iter().zip(&levels);
        for (made, (&given, &limit)) in samples_mut::<N>(target.row(y)).iter_mut().zip(pairs) {
            *made = sample(if level(given) > limit { white } else { 0 });
        }
    }
}

fn histogram<const N: usize>(pixels: Pixels, source: Plane<'_>, channel: usize) -> Vec<u64> {
    // Neighbouring samples are counted in different tables. Otherwise, in a run of equal levels,
    // each increment would wait for the one before.
    const TABLES: usize = 4;
    let mut counts = vec![[0u32; TABLES]; 1 << pixels.bits];
    for y in 0..pixels.extent.rows {
        let row = samples::<N>(source.row(y))[channel..].iter().step_by(pixels.channels());
        row.enumerate().for_each(|(x, &given)| counts[usize::from(level(given))][x % TABLES] += 1);
    }
    counts.iter().map(|counts| counts.iter().sum::<u32>().into()).collect()
}

/// A set of pixels, described by their number and the sum of their levels.
#[derive(Clone, Copy, Default)]
struct Class {
    pixels: u64,
    sum: u64,
}

impl Class {
    fn with(self, (level, &pixels): (usize, &u64)) -> Self {
        Self { pixels: self.pixels + pixels, sum: self.sum + pixels * level as u64 }
    }
}

/// Otsu's threshold: the lowest of the levels that best separate dark from bright. It is 0 if all
/// pixels are equal.
fn otsu(counts: &[u64]) -> u16 {
    let all = counts.iter().enumerate().fold(Class::default(), Class::with);
    let (mut dark, mut best, mut winner) = (Class::default(), 0.0, 0);
    for bin in counts.iter().enumerate() {
        dark = dark.with(bin);
        let score = separation(dark, all);
        if score > best {
            (best, winner) = (score, bin.0 as u16);
        }
    }
    winner
}

/// The variance between the classes, times a constant. It is computed from exact integers, so that
/// two splits which mirror each other get exactly the same score.
fn separation(dark: Class, all: Class) -> f64 {
    let pairs = dark.pixels * (all.pixels - dark.pixels);
    let gap = u128::from(all.sum) * u128::from(dark.pixels)
        - u128::from(dark.sum) * u128::from(all.pixels);
    let wide = ((gap >> 64) as u64) as f64 * 2f64.powi(64) + (gap as u64) as f64;
    if pairs == 0 { 0.0 } else { wide * wide / pairs as f64 }
}
