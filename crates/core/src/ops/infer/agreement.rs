//! Whether a faster way to run a model gives the plain way's outputs, but for rounding.

use crate::image::{Array, ElementType, Tensor};

/// Half floats in another order of summation differ by 3e-3, and TF32 by 1.5e-2.
const TOLERANCE: f64 = 0.02;

/// A tensor of blocks and grain, from 0 to 1 or over all levels.
pub fn test_pictures(tensor: Tensor) -> Vec<u8> {
    let hash = |number: usize| {
        ((number as u32).wrapping_mul(0x9e37_79b1).rotate_left(13).wrapping_mul(0x85eb_ca6b) >> 25)
            as u8
    };
    let width = tensor.size.width as usize;
    let levels = (0..tensor.as_array().bytes() / tensor.element.bytes())
        .map(|at| hash(at) / 2 + hash(at / width / 24 * 1021 + at % width / 24));
    let values = levels.clone().map(|level| f32::from(level) / 255.0);
    match tensor.element {
        ElementType::Uint8 => levels.collect(),
        ElementType::Float16 => {
            values.flat_map(|it| half::f16::from_f32(it).to_le_bytes()).collect()
        }
        ElementType::Float32 => values.flat_map(f32::to_le_bytes).collect(),
    }
}

/// A model that `selects` its best candidates may put near ties in another order, and take others
/// of them. So its values are sorted first, and fewer need agree.
pub fn agrees(array: &Array, plain: &[u8], other: &[u8], selects: bool) -> bool {
    let [plain, other] = [plain, other].map(|bytes| {
        let mut values =
            Vec::from_iter(bytes.chunks(array.scalar.bytes).map(|it| array.scalar.to_f64(it)));
        if selects {
            values.sort_by(f64::total_cmp);
        }
        values
    });
    let usual = plain.iter().map(|value| value.abs().min(1.0)).sum::<f64>() / plain.len() as f64;
    let is_near = |&(a, b): &(&f64, &f64)| {
        a.total_cmp(b).is_eq() || (a - b).abs() <= TOLERANCE * (a.abs() + usual)
    };
    let near = plain.iter().zip(&other).filter(is_near).count();
    plain.len() - near <= plain.len() / if selects { 10 } else { 1000 }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::image::Scalar;

    fn judge(plain: &[f32], other: &[f32], selects: bool) -> bool {
        let array =
            Array { name: String::new(), scalar: Scalar::FLOAT32, sides: vec![plain.len()] };
        agrees(&array, bytemuck::cast_slice(plain), bytemuck::cast_slice(other), selects)
    }

    #[test]
    fn rounding_agrees_and_wrong_scores_do_not_hide_behind_large_boxes() {
        let mut random = fastrand::Rng::with_seed(24);
        let value = |index| if index % 6 < 4 { 640.0 * random.f32() } else { random.f32() };
        let plain: Vec<f32> = (0..6000).map(value).collect();
        let changed = |change: fn(f32) -> f32| Vec::from_iter(plain.iter().copied().map(change));
        for selects in [false, true] {
            assert!(judge(
                &plain,
                &changed(|it| half::f16::from_f32(it).to_f32() * 1.003),
                selects
            ));
            assert!(!judge(&plain, &changed(|it| if it < 1.0 { it / 2.0 } else { it }), selects));
            assert!(!judge(&plain, &changed(|_| f32::NAN), selects));
            assert!(!judge(&plain, &changed(|_| 0.0), selects));
        }
        let reversed = Vec::from_iter(plain.iter().rev().copied());
        assert_eq!([false, true].map(|selects| judge(&plain, &reversed, selects)), [false, true]);
    }
}
