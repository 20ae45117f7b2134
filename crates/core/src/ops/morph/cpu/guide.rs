//! Chooses an adaptive element for each sample, using running sums of the moments.

use super::{level, sample, samples, samples_mut};
use crate::image::{Plane, PlaneMut, mirrored};
use crate::ops::morph::adaptive::{Guide, Rule};
use crate::ops::morph::stage::Pixels;

type Moments = [i64; 2];

fn add(sums: &mut Moments, moments: Moments, sign: i64) {
    *sums = [sums[0] + sign * moments[0], sums[1] + sign * moments[1]];
}

pub fn run<const N: usize>(
    guide: &Guide,
    pixels: Pixels,
    source: Plane<'_>,
    target: &mut PlaneMut<'_>,
) {
    let (radius, channels, width) = (guide.radius as isize, pixels.channels(), pixels.width());
    let mut columns = vec![[0; 2]; width * channels];
    for y in -2 * radius..pixels.extent.rows as isize {
        add_row::<N>(guide, pixels, source, y + radius, 1, &mut columns);
        let Ok(row) = y.try_into().map(|y| samples_mut::<N>(target.row(y))) else { continue };
        for channel in 0..channels {
            let column = |x: isize| columns[mirrored(x, width) * channels + channel];
            let mut sums = [0; 2];
            for x in -2 * radius..width as isize {
                add(&mut sums, column(x + radius), 1);
                if x >= 0 {
                    row[x as usize * channels + channel] = sample(guide.choice(sums));
                    add(&mut sums, column(x - radius), -1);
                }
            }
        }
        add_row::<N>(guide, pixels, source, y - radius, -1, &mut columns);
    }
}

fn add_row<const N: usize>(
    guide: &Guide,
    pixels: Pixels,
    source: Plane<'_>,
    y: isize,
    sign: i64,
    columns: &mut [Moments],
) {
    let around = |at: usize, length| [-1, 0, 1].map(|step| mirrored(at as isize + step, length));
    let (channels, height) = (pixels.channels(), pixels.extent.rows);
    let rows = around(mirrored(y, height), height).map(|y| samples::<N>(source.row(y)));
    for (x, pixel) in columns.chunks_exact_mut(channels).enumerate() {
        let xs = around(x, pixels.width());
        for (channel, sums) in pixel.iter_mut().enumerate() {
            let at = |i: usize, j: usize| i64::from(level(rows[j][xs[i] * channels + channel]));
            let moments = match guide.rule {
                Rule::Size(_) => [at(1, 1), at(1, 1).pow(2)],
                Rule::Direction(_) => {
                    let across =
                        at(2, 0) - at(0, 0) + 2 * (at(2, 1) - at(0, 1)) + at(2, 2) - at(0, 2);
                    let down =
                        at(0, 2) - at(0, 0) + 2 * (at(1, 2) - at(1, 0)) + at(2, 2) - at(2, 0);
                    [across * across - down * down, 2 * across * down]
                }
            };
            add(sums, moments, sign);
        }
    }
}
