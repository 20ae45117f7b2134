use multiversion::multiversion;

use super::Yuv2Rgb;
use crate::image::{Conversion, Plane, PlaneMut};

/// Pixels converted at a time: few enough that their chroma terms stay in the first-level cache.
const RUN: usize = 512;

#[multiversion(targets("x86_64+avx2"))]
pub fn run(plan: &Yuv2Rgb, input: &[Plane<'_>], output: &mut [PlaneMut<'_>]) {
    let (width, height) = (input[0].extent().row_bytes, input[0].extent().rows);
    let mut terms = [[0; RUN]; 3];
    let mut levels = [[0; RUN]; 3];
    for top in (0..height).step_by(2) {
        for x in (0..width).step_by(RUN) {
            let count = RUN.min(width - x);
            chroma_terms(&plan.conversion, &input[1..], x / 2, top / 2, &mut terms);
            for y in top..height.min(top + 2) {
                let luma = &input[0].row(y)[x..x + count];
                for (levels, terms) in levels.iter_mut().zip(&terms) {
                    for ((level, &luma), &term) in levels.iter_mut().zip(luma).zip(terms) {
                        *level = plan.conversion.level(luma, term);
                    }
                }
                match plan.pixel_bytes {
                    3 => interleave::<3>(&levels, &mut output[0].row(y)[3 * x..]),
                    4 => interleave::<4>(&levels, &mut output[0].row(y)[4 * x..]),
                    _ => {
                        for (plane, levels) in output.iter_mut().zip(&levels) {
                            plane.row(y)[x..x + count].copy_from_slice(&levels[..count]);
                        }
                    }
                }
            }
        }
    }
}

/// Each channel's term for each pixel of a run, from chroma sample `x` of row `y` on.
#[inline(always)]
fn chroma_terms(
    conversion: &Conversion,
    chroma: &[Plane<'_>],
    x: usize,
    y: usize,
    terms: &mut [[i32; RUN]; 3],
) {
    for (channel, terms) in terms.iter_mut().enumerate() {
        let pairs = terms.as_chunks_mut::<2>().0.iter_mut();
        if let [first, second] = chroma {
            for ((pair, &first), &second) in pairs.zip(&first.row(y)[x..]).zip(&second.row(y)[x..])
            {
                *pair = [conversion.chroma_term(channel, first, second); 2];
            }
        } else {
            for (pair, &[first, second]) in pairs.zip(&chroma[0].row(y).as_chunks().0[x..]) {
                *pair = [conversion.chroma_term(channel, first, second); 2];
            }
        }
    }
}

#[inline(always)]
fn interleave<const BYTES: usize>(levels: &[[u8; RUN]; 3], row: &mut [u8]) {
    for (x, pixel) in (0..RUN).zip(row.as_chunks_mut::<BYTES>().0) {
        *pixel = std::array::from_fn(|channel| if channel < 3 { levels[channel][x] } else { 255 });
    }
}
