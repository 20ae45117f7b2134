use multiversion::multiversion;

use super::{Coefficients, FRACTION_BITS, WEIGHT_BITS};
use crate::image::{Plane, PlaneMut};

/// Scratch for one row of chroma. The first frame allocates it.
#[derive(Default)]
pub struct Rows {
    /// One colour, weighted down each column. Entry `x + 1` belongs to pixel `x`, and the entries
    /// on either side repeat the edge.
    columns: Vec<u16>,
    /// Red, green and blue, weighted both ways, for each chroma sample.
    sums: [Vec<u16>; 3],
}

#[multiversion(targets("x86_64+avx2"))]
pub fn run(
    coefficients: &Coefficients,
    rows: &mut Rows,
    input: &[Plane<'_>],
    output: &mut [PlaneMut<'_>],
) {
    let [luma_gains, u_gains, v_gains] = coefficients.gains;
    let height = input[0].extent().rows;
    for chroma_y in 0..height.div_ceil(2) {
        for y in 2 * chroma_y..height.min(2 * chroma_y + 2) {
            let pixels = pixels([input[0].row(y), input[1].row(y), input[2].row(y)]);
            for (luma, rgb) in output[0].row(y).iter_mut().zip(pixels) {
                *luma = ((dot(luma_gains, rgb) + coefficients.luma_bias) >> FRACTION_BITS) as u8;
            }
        }

        for (plane, sums) in input.iter().zip(&mut rows.sums) {
            weigh(coefficients, plane, chroma_y, &mut rows.columns, sums);
        }
        let sums = || pixels(rows.sums.each_ref().map(Vec::as_slice));
        if let [_, interleaved] = output {
            for (pair, rgb) in interleaved.row(chroma_y).as_chunks_mut().0.iter_mut().zip(sums()) {
                *pair = [chroma(u_gains, rgb), chroma(v_gains, rgb)];
            }
        } else {
            for (plane, gains) in output[1..].iter_mut().zip([u_gains, v_gains]) {
                for (sample, rgb) in plane.row(chroma_y).iter_mut().zip(sums()) {
                    *sample = chroma(gains, rgb);
                }
            }
        }
    }
}

/// Fills `sums` with one colour's weighted sum for each sample in row `chroma_y` of chroma.
#[inline(always)]
fn weigh(
    coefficients: &Coefficients,
    plane: &Plane<'_>,
    chroma_y: usize,
    columns: &mut Vec<u16>,
    sums: &mut Vec<u16>,
) {
    let [across, down] = coefficients.weights;
    let (width, last_row) = (plane.extent().row_bytes, plane.extent().rows - 1);
    let y = 2 * chroma_y;
    let rows = [y.saturating_sub(1), y, last_row.min(y + 1)].map(|y| plane.row(y));
    columns.resize(width + 3, 0);
    for (sum, levels) in columns[1..].iter_mut().zip(pixels(rows)) {
        *sum = dot(down.map(i32::from), levels) as u16;
    }
    (columns[0], columns[width + 1]) = (columns[1], columns[width]);

    sums.resize(width.div_ceil(2), 0);
    let pairs = columns.as_chunks().0;
    for ((sum, &[before, first]), &[second, _]) in sums.iter_mut().zip(pairs).zip(&pairs[1..]) {
        *sum = across[0] * before + across[1] * first + across[2] * second;
    }
}

/// Walks along three rows at once.
#[inline(always)]
fn pixels<T: Copy + Into<i32>>([a, b, c]: [&[T]; 3]) -> impl Iterator<Item = [i32; 3]> {
    a.iter().zip(b).zip(c).map(|((&a, &b), &c)| [a.into(), b.into(), c.into()])
}

#[inline(always)]
fn dot(a: [i32; 3], b: [i32; 3]) -> i32 {
    a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
}

/// In full range, pure red and pure blue round up to 256, so the result is clamped.
#[inline(always)]
fn chroma(gains: [i32; 3], sums: [i32; 3]) -> u8 {
    const BITS: u32 = FRACTION_BITS + WEIGHT_BITS;
    ((dot(gains, sums) + (128 << BITS) + (1 << (BITS - 1))) >> BITS).clamp(0, 255) as u8
}
