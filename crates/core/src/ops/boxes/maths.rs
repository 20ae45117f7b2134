//! Mirrors the functions in `cuda/boxes.cuh`, since libm's would differ from the GPU's in the last
//! bit.

pub fn exponential(x: f32) -> f32 {
    if x < -87.0 {
        return 0.0;
    }
    if x > 88.0 {
        return f32::INFINITY;
    }
    let power = (x * std::f32::consts::LOG2_E).round_ties_even();
    let rest = x - power * 0.693_359_4 + power * 2.121_944_4e-4;
    let sum = (1..=7).rev().fold(1.0, |sum, term| 1.0 + sum * (rest * (1.0 / term as f32)));
    sum * f32::from_bits(((power as i32 + 127) as u32) << 23)
}

/// Reduces `angle` modulo a half turn first. That may flip both signs, which leaves a box the same.
pub fn sine_and_cosine(angle: f32) -> (f32, f32) {
    let turns = (angle * std::f32::consts::FRAC_1_PI).round_ties_even();
    let rest = angle - turns * std::f32::consts::PI;
    let series = |odd: i32| {
        let factor = |term: i32| 1.0 / ((2 * term + odd - 1) * (2 * term + odd)) as f32;
        (1..=6).rev().fold(1.0, |sum, term| 1.0 - sum * (rest * rest * factor(term)))
    };
    (rest * series(1), series(0))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_exponential_is_within_two_units_of_the_last_place() {
        for x in (-8700..=8800).map(|hundredths| hundredths as f32 / 100.0) {
            let ratio = f64::from(super::exponential(x)) / f64::from(x).exp();
            assert!((ratio - 1.0).abs() < 2.0 * f64::from(f32::EPSILON), "{x}");
        }
        assert!(super::exponential(f32::NAN).is_nan());
    }

    #[test]
    fn sine_and_cosine_are_right_but_for_their_common_sign() {
        for angle in (-630..=630).map(|hundredths| hundredths as f32 / 100.0) {
            let ((sine, cosine), wanted) = (super::sine_and_cosine(angle), angle.sin_cos());
            let error =
                |sign: f32| (sign * sine - wanted.0).abs() + (sign * cosine - wanted.1).abs();
            assert!(error(1.0).min(error(-1.0)) < 1e-6, "{angle}");
        }
    }
}
