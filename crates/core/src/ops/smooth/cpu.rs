use std::ops::{Add, Mul, Shr};

use multiversion::multiversion;

use super::{Filter, Smooth};
use crate::image::{Plane, PlaneMut, mirrored};

impl Smooth {
    pub(super) fn channels(&self) -> usize {
        if self.pixel_bytes == 2 { 1 } else { self.pixel_bytes }
    }

    /// Reads row `y` with a mirrored border on both sides. A `y` outside the picture is mirrored
    /// too.
    #[inline(always)]
    fn read(&self, input: Plane<'_>, y: isize, samples: &mut Vec<u16>) {
        let (row, channels) = (input.row(mirrored(y, input.extent().rows)), self.channels());
        let (width, reach) = (self.size.width as usize, self.radius * channels);
        samples.resize(width * channels + 2 * reach, 0);
        let inside = samples[reach..].iter_mut();
        match self.pixel_bytes {
            2 => {
                inside.zip(row.as_chunks().0).for_each(|(to, from)| *to = u16::from_le_bytes(*from))
            }
            _ => inside.zip(row).for_each(|(to, from)| *to = (*from).into()),
        }
        for x in (0..self.radius).chain(width + self.radius..width + 2 * self.radius) {
            let from = reach + channels * mirrored(x as isize - self.radius as isize, width);
            samples.copy_within(from..from + channels, x * channels);
        }
    }

    #[inline(always)]
    fn write(&self, levels: impl Iterator<Item = u16>, input: &[u8], output: &mut [u8]) {
        match self.pixel_bytes {
            2 => output
                .as_chunks_mut()
                .0
                .iter_mut()
                .zip(levels)
                .for_each(|(to, it)| *to = it.to_le_bytes()),
            _ => output.iter_mut().zip(levels).for_each(|(to, level)| *to = level as u8),
        }
        if self.pixel_bytes == 4 {
            output.iter_mut().zip(input).skip(3).step_by(4).for_each(|(to, from)| *to = *from);
        }
    }
}

/// `Half` holds the sum of one pass, and `Full` that of both.
#[inline(always)]
fn gaussian<Half, Full>(
    plan: &Smooth,
    taps: &[u32],
    input: Plane<'_>,
    output: &mut PlaneMut<'_>,
    narrow: (impl Fn(u32) -> Half, impl Fn(Full) -> u16),
) where
    Half: Copy + From<u16> + Add<Output = Half> + Mul<Output = Half>,
    Full: Copy
        + From<Half>
        + From<u32>
        + Add<Output = Full>
        + Mul<Output = Full>
        + Shr<usize, Output = Full>,
{
    let (radius, channels, bits) = (plan.radius, plan.channels(), 8 * size_of::<Half>());
    let (count, side) = (plan.size.width as usize * channels, 2 * radius + 1);
    let tap = |at: usize| narrow.0(taps[at.abs_diff(radius)]);
    let (mut samples, mut rows) = (Vec::new(), vec![vec![Half::from(0); count]; side]);
    let mut sums = vec![Full::from(0_u32); count];
    for index in 0..plan.size.height as usize + 2 * radius {
        plan.read(input, index as isize - radius as isize, &mut samples);
        let across = &mut rows[index % side];
        across.fill(0.into());
        for at in 0..side {
            let (tap, pairs) = (tap(at), across.iter_mut().zip(&samples[at * channels..]));
            pairs.for_each(|(sum, &sample)| *sum = *sum + tap * sample.into());
        }
        let Some(y) = index.checked_sub(2 * radius) else { continue };
        sums.fill(Full::from(1_u32 << (bits - 1)));
        for at in 0..side {
            let (tap, pairs) = (Full::from(tap(at)), sums.iter_mut().zip(&rows[(y + at) % side]));
            pairs.for_each(|(sum, &value)| *sum = *sum + tap * value.into());
        }
        plan.write(sums.iter().map(|&sum| narrow.1(sum >> bits)), input.row(y), output.row(y));
    }
}

#[inline(always)]
fn bilateral<const STEP: usize>(
    plan: &Smooth,
    (taps, likeness): (&[(usize, usize, u32)], &[u32]),
    input: Plane<'_>,
    output: &mut PlaneMut<'_>,
) {
    let (radius, side, width) = (plan.radius, 2 * plan.radius + 1, plan.size.width as usize);
    let (mut rows, mut weights) = (vec![Vec::new(); side], vec![0_u32; width]);
    let (mut sums, mut totals) = (vec![[0_u64; STEP]; width], vec![0_u32; width]);
    for index in 0..plan.size.height as usize + 2 * radius {
        plan.read(input, index as isize - radius as isize, &mut rows[index % side]);
        let Some(y) = index.checked_sub(2 * radius) else { continue };
        let pixels =
            |x: usize, row: usize| &rows[(y + row) % side].as_chunks::<STEP>().0[x..][..width];
        sums.fill([0; STEP]);
        totals.fill(0);
        for &(x, row, nearness) in taps {
            for ((weight, pixel), centre) in
                weights.iter_mut().zip(pixels(x, row)).zip(pixels(radius, radius))
            {
                let difference: usize =
                    (0..STEP.min(3)).map(|it| usize::from(pixel[it].abs_diff(centre[it]))).sum();
                *weight = nearness * likeness[difference.min(likeness.len() - 1)];
            }
            for (((sum, total), pixel), &weight) in
                sums.iter_mut().zip(&mut totals).zip(pixels(x, row)).zip(&weights)
            {
                *total += weight;
                (0..STEP).for_each(|it| sum[it] += u64::from(weight) * u64::from(pixel[it]));
            }
        }
        let mean =
            |sum: u64, total: u32| (sum as i64 as f32 / total as f32).round_ties_even() as u16;
        let levels =
            sums.iter().zip(&totals).flat_map(|(sums, &total)| sums.map(|sum| mean(sum, total)));
        plan.write(levels, input.row(y), output.row(y));
    }
}

#[multiversion(targets("x86_64+avx2"))]
pub fn run(plan: &Smooth, input: Plane<'_>, output: &mut PlaneMut<'_>) {
    match (&plan.filter, plan.pixel_bytes) {
        (Filter::Gaussian(taps), 2) => {
            gaussian(plan, taps, input, output, (|it| it, |it: u64| it as u16))
        }
        (Filter::Gaussian(taps), _) => {
            gaussian(plan, taps, input, output, (|it| it as u16, |it: u32| it as u16))
        }
        (Filter::Bilateral { taps, likeness }, 3) => {
            bilateral::<3>(plan, (taps, likeness), input, output)
        }
        (Filter::Bilateral { taps, likeness }, 4) => {
            bilateral::<4>(plan, (taps, likeness), input, output)
        }
        (Filter::Bilateral { taps, likeness }, _) => {
            bilateral::<1>(plan, (taps, likeness), input, output)
        }
    }
}
