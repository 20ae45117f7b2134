//! Unpacks luma for the stages, and packs their result.

use multiversion::multiversion;

use super::{level, sample, samples, samples_mut};
use crate::image::{Plane, PlaneMut};
use crate::ops::morph::luma::Repack;

/// `original` is the first plane of the element's input.
#[multiversion(targets("x86_64+avx2"))]
pub fn run(repack: Repack, source: Plane<'_>, original: Plane<'_>, target: &mut PlaneMut<'_>) {
    for y in 0..target.extent().rows {
        let (source, target) = (source.row(y), target.row(y));
        match repack {
            Repack::Narrow(shift) => map::<2, 1>(source, target, |word, _| word >> shift),
            Repack::ShiftDown(shift) => map::<2, 2>(source, target, |word, _| word >> shift),
            Repack::ShiftUp(shift) => map::<2, 2>(source, target, |luma, _| luma << shift),
            Repack::Interleave(shift) => {
                target.copy_from_slice(original.row(y));
                map::<1, 2>(source, target, |luma, word| word & !(255 << shift) | luma << shift);
            }
        }
    }
}

/// `change` gets each sample of `source` and the one in `target` that it replaces.
#[inline(always)]
fn map<const FROM: usize, const TO: usize>(
    source: &[u8],
    target: &mut [u8],
    change: impl Fn(u16, u16) -> u16,
) {
    for (made, &given) in samples_mut::<TO>(target).iter_mut().zip(samples::<FROM>(source)) {
        *made = sample(change(level(given), level(*made)));
    }
}
