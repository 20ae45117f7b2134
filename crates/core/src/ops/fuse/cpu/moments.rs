//! Contrast windows and principal components, with the same arithmetic as `cuda/fuse_moments.cu`.

use std::array::from_fn;

use crate::image::Plane;
use crate::ops::fuse::program::Substitution;

/// The window's reach in standard deviations. Warm objects lie further from the mean than cold
/// ones.
const BELOW_MEAN: f32 = 3.0;
const ABOVE_MEAN: f32 = 5.0;
/// The window is at least this wide, so that the noise of an empty scene is never amplified.
const LEAST_SPAN: f32 = 256.0;
/// The window follows the scene with a time constant of 32 frames, or about a second.
const WINDOW_RATE: f32 = 1.0 / 32.0;
const SQUARINGS: usize = 12;

/// The means of the `N` channels that `read` finds in each pixel, and their covariances.
fn moments<const BYTES: usize, const N: usize>(
    plane: Plane<'_>,
    mut read: impl FnMut([u8; BYTES]) -> [u64; N],
) -> ([f32; N], [[f32; N]; N]) {
    let (mut sums, mut products) = ([0; N], [[0; N]; N]);
    for pixel in (0..plane.extent().rows).flat_map(|y| plane.row(y).as_chunks().0) {
        let levels = read(*pixel);
        for a in 0..N {
            sums[a] += levels[a];
            (0..N).for_each(|b| products[a][b] += levels[a] * levels[b]);
        }
    }
    let mean =
        |sum: u64| sum as f64 / (plane.extent().row_bytes / BYTES * plane.extent().rows) as f64;
    let covariance =
        |a: usize, b: usize| (-mean(sums[a])).mul_add(mean(sums[b]), mean(products[a][b])) as f32;
    (sums.map(|sum| mean(sum) as f32), from_fn(|a| from_fn(|b| covariance(a, b))))
}

pub fn follow(window: &mut [f32; 2], picture: Plane<'_>) {
    let (mut lowest, mut highest) = (u16::MAX, 0);
    let ([mean], [[variance]]) = moments(picture, |bytes| {
        let level = u16::from_le_bytes(bytes);
        (lowest, highest) = (lowest.min(level), highest.max(level));
        [level.into()]
    });
    let deviation = variance.max(0.0).sqrt();
    let low = deviation.mul_add(-BELOW_MEAN, mean).max(lowest.into());
    let wanted =
        [low, deviation.mul_add(ABOVE_MEAN, mean).min(highest.into()).max(low + LEAST_SPAN)];
    let moved = from_fn(|end| (wanted[end] - window[end]).mul_add(WINDOW_RATE, window[end]));
    *window = if window[1] == 0.0 { wanted } else { moved };
}

fn dot(a: [f32; 3], b: [f32; 3]) -> f32 {
    a[0].mul_add(b[0], a[1].mul_add(b[1], a[2] * b[2]))
}

pub fn fit(colour: Plane<'_>, grey: Plane<'_>) -> Substitution {
    let (means, spread) = moments(colour, |pixel: [u8; 3]| pixel.map(u64::from));
    let ([grey_mean], [[grey_variance]]) = moments(grey, |[level]| [level.into()]);
    // The small constant makes grey the axis of a flat picture. Repeated squaring leaves only the
    // dominant eigenvector.
    let mut power = spread.map(|row| row.map(|cell| cell + 1.0 / 1024.0));
    for _ in 0..SQUARINGS {
        let scale = (power[0][0] + power[1][1] + power[2][2]).recip();
        let scaled = power.map(|row| row.map(|cell| cell * scale));
        power = scaled.map(|row| scaled.map(|column| dot(row, column)));
    }
    let axis = power
        [(1..3).fold(0, |best, row| if power[row][row] > power[best][best] { row } else { best })];
    let length = dot(axis, axis).sqrt();
    let axis @ [red, green, blue] =
        axis.map(|part| part / if axis[0] + axis[1] + axis[2] < 0.0 { -length } else { length });

    let variance = dot(axis, spread.map(|row| dot(row, axis)));
    let gain = if grey_variance > 0.0 { (variance.max(0.0) / grey_variance).sqrt() } else { 0.0 };
    [red, green, blue, gain, red, green, blue, (-gain).mul_add(grey_mean, dot(axis, means))]
}
