use multiversion::multiversion;

use super::Yuv2Rgb;
use crate::image::{Conversion, Plane, PlaneMut, Source};

/// Pixels converted at a time: few enough that their chroma terms stay in the first-level cache.
const RUN: usize = 512;

#[multiversion(targets("x86_64+avx2"))]
pub fn run(plan: &Yuv2Rgb, input: &[Plane<'_>], output: &mut [PlaneMut<'_>]) {
    let (source, extent) = (&plan.source, output[0].extent());
    let (width, [across, down]) = (extent.row_bytes / plan.pixel_bytes, source.chroma_shift);
    let (mut samples, mut terms, mut levels) = ([[0; RUN]; 3], [[0; RUN]; 3], [[0; RUN]; 3]);
    for top in (0..extent.rows).step_by(1 << down) {
        for x in (0..width).step_by(RUN) {
            let count = RUN.min(width - x);
            for (index, samples) in samples.iter_mut().enumerate().skip(1) {
                unpack(
                    source,
                    index,
                    input,
                    (x >> across, top >> down),
                    &mut samples[..count.div_ceil(1 << across)],
                );
            }
            match (source.conversion, across) {
                (Some(conversion), 0) => chroma_terms::<1>(&conversion, &samples, &mut terms),
                (Some(conversion), _) => chroma_terms::<2>(&conversion, &samples, &mut terms),
                (None, _) => {}
            }
            for y in top..extent.rows.min(top + (1 << down)) {
                unpack(source, 0, input, (x, y), &mut samples[0][..count]);
                for (channel, levels) in levels.iter_mut().enumerate() {
                    if let Some(conversion) = source.conversion {
                        for ((level, &luma), &term) in
                            levels[..count].iter_mut().zip(&samples[0]).zip(&terms[channel])
                        {
                            *level = conversion.level(luma, term);
                        }
                    } else {
                        *levels = samples[channel].map(|sample| sample as u8);
                    }
                }
                write(plan, &levels, output, (x, y), count);
                if plan.copies_alpha {
                    let originals = &input[0].row(y).as_chunks::<4>().0[x..x + count];
                    for (pixel, original) in
                        output[0].row(y).as_chunks_mut::<4>().0[x..].iter_mut().zip(originals)
                    {
                        pixel[3] = original[3];
                    }
                }
            }
        }
    }
}

#[multiversion(targets("x86_64+avx2"))]
pub fn run_interpolating(plan: &Yuv2Rgb, input: &[Plane<'_>], output: &mut [PlaneMut<'_>]) {
    let extent = output[0].extent();
    let columns = Vec::from_iter((0..extent.row_bytes / plan.pixel_bytes).map(|x| x as u16));
    let (mut wide, mut levels) = (<[Vec<u16>; 3]>::default(), [[0; RUN]; 3]);
    for y in 0..extent.rows {
        for run in columns.chunks(RUN) {
            plan.source.read(input, run, y, &mut wide);
            for (levels, wide) in levels.iter_mut().zip(&wide) {
                levels.iter_mut().zip(wide).for_each(|(level, &wide)| *level = wide as u8);
            }
            write(plan, &levels, output, (run[0].into(), y), run.len());
        }
    }
}

/// Reads consecutive samples of one component, from sample `x` of row `y` on.
#[inline(always)]
fn unpack(
    source: &Source,
    index: usize,
    input: &[Plane<'_>],
    (x, y): (usize, usize),
    samples: &mut [u16],
) {
    /// A step that is known at compile time lets the loop be vectorised.
    #[inline(always)]
    fn by<const STEP: usize>(row: &[u8], samples: &mut [u16], read: impl Fn(&[u8]) -> u16) {
        // The row may end right after the last sample, short of a whole step.
        let (last, others) = samples.split_last_mut().expect("a run is not empty");
        others
            .iter_mut()
            .zip(row.as_chunks::<STEP>().0)
            .for_each(|(sample, bytes)| *sample = read(bytes));
        *last = read(&row[others.len() * STEP..]);
    }
    let component = source.components[index];
    let row = &input[component.plane].row(y)[component.offset + x * component.step..];
    let byte = |bytes: &[u8]| bytes[0].into();
    let word =
        |shift: u32| move |bytes: &[u8]| (u16::from_le_bytes([bytes[0], bytes[1]]) >> shift) & 1023;
    match (component.step, source.format.deep_shift()) {
        (2, Some(shift)) => by::<2>(row, samples, word(shift)),
        (_, Some(shift)) => by::<4>(row, samples, word(shift)),
        (1, None) => by::<1>(row, samples, byte),
        (2, None) => by::<2>(row, samples, byte),
        (3, None) => by::<3>(row, samples, byte),
        (_, None) => by::<4>(row, samples, byte),
    }
}

/// Each channel's term for each pixel, where `SHARING` pixels in a row have the same chroma.
#[inline(always)]
fn chroma_terms<const SHARING: usize>(
    conversion: &Conversion,
    [_, first, second]: &[[u16; RUN]; 3],
    terms: &mut [[i32; RUN]; 3],
) {
    for (channel, terms) in terms.iter_mut().enumerate() {
        for ((group, &first), &second) in
            terms.as_chunks_mut::<SHARING>().0.iter_mut().zip(first).zip(second)
        {
            *group = [conversion.chroma_term(channel, first, second); SHARING];
        }
    }
}

#[inline(always)]
fn write(
    plan: &Yuv2Rgb,
    levels: &[[u8; RUN]; 3],
    output: &mut [PlaneMut<'_>],
    (x, y): (usize, usize),
    count: usize,
) {
    #[inline(always)]
    fn interleave<const BYTES: usize>(levels: &[[u8; RUN]; 3], row: &mut [u8]) {
        for (x, pixel) in (0..RUN).zip(row.as_chunks_mut::<BYTES>().0) {
            *pixel =
                std::array::from_fn(|channel| if channel < 3 { levels[channel][x] } else { 255 });
        }
    }
    match plan.pixel_bytes {
        3 => interleave::<3>(levels, &mut output[0].row(y)[3 * x..]),
        4 => interleave::<4>(levels, &mut output[0].row(y)[4 * x..]),
        _ => {
            for (plane, levels) in output.iter_mut().zip(levels) {
                plane.row(y)[x..x + count].copy_from_slice(&levels[..count]);
            }
        }
    }
}
