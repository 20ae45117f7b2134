//! Small rules that the CPU backend shares with the kernels.

/// OpenCV's `BORDER_REFLECT_101`, however far outside `at` is.
#[inline(always)]
pub fn mirrored(at: isize, size: usize) -> usize {
    if (at as usize) < size {
        return at as usize;
    }
    let period = (2 * size as isize - 2).max(1);
    at.rem_euclid(period).min(period - at.rem_euclid(period)) as usize
}

/// Rounds to the nearest integer, with ties to even, for magnitudes up to 2^22. Unlike a cast, this
/// vectorises.
#[inline(always)]
pub fn nearest(value: f32) -> i32 {
    const WHOLE: f32 = (3 << 22) as f32;
    ((value + WHOLE).to_bits() as i32).wrapping_sub(WHOLE.to_bits() as i32)
}
