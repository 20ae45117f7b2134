//! Enlarges and sharpens, as `cuda/fuse_sharpen.cu` does.

use multiversion::multiversion;

use crate::image::{Plane, nearest};
use crate::ops::fuse::program::{Substitution, enlarging};

/// Added to each channel, so that a black pixel takes the grey picture's level.
const BROVEY_FLOOR: f32 = 1.0 / 256.0;

#[inline(always)]
fn rough_reciprocal(value: f32) -> f32 {
    let improved = |guess: f32| guess * (-value).mul_add(guess, 2.0);
    improved(improved(f32::from_bits(0x7ef3_11c7_u32.wrapping_sub(value.to_bits()))))
}

/// Returns, for each of `to` samples, the first of its two source samples and the second's weight.
fn taps(from: usize, to: usize) -> Vec<(usize, f32)> {
    let [step, shift] = enlarging(from, to);
    let tap = |at: usize| {
        let place = (at as f32).mul_add(step, shift).clamp(0.0, (from - 1) as f32);
        let first = (place as usize).min(from.saturating_sub(2));
        (first, place - first as f32)
    };
    (0..to).map(tap).collect()
}

/// Uses the Brovey transform if `substitution` is `None`.
#[multiversion(targets("x86_64+avx2+fma"))]
pub fn run(colour: Plane<'_>, grey: Plane<'_>, substitution: Option<Substitution>) -> Vec<u8> {
    let (from, to) = (
        (colour.extent().row_bytes / 3, colour.extent().rows),
        (grey.extent().row_bytes, grey.extent().rows),
    );
    let (columns, floor) =
        (taps(from.0, to.0), if substitution.is_none() { BROVEY_FLOOR } else { 0.0 });
    let (mut lower, mut rise, mut next_y) = (vec![[0.0; 3]; to.0], vec![[0_f32; 3]; to.0], 0);
    let mut result = vec![0; 3 * to.0 * to.1];
    for ((y, output), (first, share)) in
        result.chunks_mut(3 * to.0).enumerate().zip(taps(from.1, to.1))
    {
        let (wanted, share) =
            if from == to { (y..y + 1, 1.0) } else { (first.max(next_y)..first + 2, share) };
        next_y = wanted.end;
        for pixels in wanted.map(|y| colour.row(y.min(from.1 - 1)).as_chunks::<3>().0) {
            for ((lower, rise), &(x, share)) in lower.iter_mut().zip(&mut rise).zip(&columns) {
                for (channel, (left, right)) in
                    pixels[x].into_iter().zip(pixels[(x + 1).min(from.0 - 1)]).enumerate()
                {
                    let level = (f32::from(right) - f32::from(left))
                        .mul_add(share, f32::from(left) + floor);
                    (rise[channel], lower[channel]) = (level - lower[channel], level);
                }
            }
        }
        let pixels =
            output.as_chunks_mut::<3>().0.iter_mut().zip(grey.row(y)).zip(lower.iter().zip(&rise));
        for ((pixel, &grey), (lower, rise)) in pixels {
            let (it, grey): ([f32; 3], _) =
                (std::array::from_fn(|c| rise[c].mul_add(share - 1.0, lower[c])), f32::from(grey));
            for channel in 0..3 {
                let level = match substitution {
                    None => {
                        it[channel]
                            * (grey * rough_reciprocal((it[0] + it[1] + it[2]) * (1.0 / 3.0)))
                    }
                    Some(by) => {
                        let amount = (0..3).fold(by[3].mul_add(grey, by[7]), |sum, c| {
                            (-by[4 + c]).mul_add(it[c], sum)
                        });
                        by[channel].mul_add(amount, it[channel])
                    }
                };
                pixel[channel] = nearest(level).clamp(0, 255) as u8;
            }
        }
    }
    result
}
