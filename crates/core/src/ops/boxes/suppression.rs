//! Non-maximum suppression on the CPU, of candidates that are sorted best first.
//!
//! Pairs are judged as in `cuda/boxes_select.cu` and `cuda/boxes_turned.cu`, step for step, so that the
//! backends agree exactly. An index leaves out the pairs that are too far apart to clash.

use super::Detection;
use super::maths::{exponential, sine_and_cosine};
use crate::image::BoxIndex;

/// Beyond any `f32`.
const FAR: f64 = 1e40;

fn clash(a: &Detection, b: &Detection, iou: f32) -> bool {
    let common =
        |axis: usize| a.edges[axis + 2].min(b.edges[axis + 2]) - a.edges[axis].max(b.edges[axis]);
    if a.class != b.class || common(0) <= 0.0 || common(1) <= 0.0 {
        return false;
    }
    let area = |[left, top, right, bottom]: [f32; 4]| (right - left) * (bottom - top);
    let shared = common(0) * common(1);
    shared / (area(a.edges) + area(b.edges) - shared) > iou
}

/// The normal distribution with a rotated box's mean and covariance.
struct Gaussian {
    class: u32,
    x: f32,
    y: f32,
    xx: f32,
    yy: f32,
    xy: f32,
    /// The square root of the covariance's determinant.
    spread: f32,
}

impl Gaussian {
    fn of(&Detection { edges: [left, top, right, bottom], class, angle, .. }: &Detection) -> Self {
        let (width, height, (sine, cosine)) = (right - left, bottom - top, sine_and_cosine(angle));
        let (along, across) = (width * width / 12.0, height * height / 12.0);
        Self {
            class,
            x: (left + right) * 0.5,
            y: (top + bottom) * 0.5,
            xx: along * (cosine * cosine) + across * (sine * sine),
            yy: along * (sine * sine) + across * (cosine * cosine),
            xy: (along - across) * (cosine * sine),
            spread: width * height / 12.0,
        }
    }

    /// Whether both have the same class and a squared Bhattacharyya coefficient above `bound`.
    fn clashes_with(&self, other: &Self, bound: f32) -> bool {
        if self.class != other.class {
            return false;
        }
        let (xx, yy, xy) = (self.xx + other.xx, self.yy + other.yy, self.xy + other.xy);
        let (x, y) = (self.x - other.x, self.y - other.y);
        let determinant = xx * yy - xy * xy;
        let distance = (xx * (y * y) + yy * (x * x) - xy * (x * y) * 2.0) / determinant;
        exponential(distance * -0.5) * (self.spread * other.spread * 4.0 / determinant) > bound
    }

    /// Two that clash have such boxes that touch. `reach` is in standard deviations.
    fn surroundings(&self, reach: f64) -> [f64; 4] {
        let [x, y] = [self.x, self.y].map(|it| f64::from(it).clamp(-FAR, FAR));
        // `min` also takes a NaN away.
        let [across, down] = [self.xx, self.yy].map(|it| (reach * f64::from(it).sqrt()).min(FAR));
        [x - across, y - down, x + across, y + down]
    }
}

/// Keeps up to `most` boxes, none of which overlaps a kept better one by more than `iou`.
pub fn upright(candidates: &[Detection], iou: f32, most: usize) -> Vec<Detection> {
    let mut index = BoxIndex::new(candidates.iter().map(|it| it.edges.map(f64::from)));
    let (mut is_suppressed, mut kept) = (vec![false; candidates.len()], Vec::new());
    // A box that clashes covers more than this share of each side, and so reaches the core.
    let share = 0.99 * f64::from(iou).min(0.5);
    for (at, better) in candidates.iter().enumerate() {
        if is_suppressed[at] {
            continue;
        }
        kept.push(*better);
        if kept.len() == most {
            break;
        }
        let [left, top, right, bottom] = better.edges.map(f64::from);
        let (across, down) = (share * (right - left), share * (bottom - top));
        index.any([left + across, top + down, right - across, bottom - down], |other| {
            is_suppressed[other] = is_suppressed[other] || clash(better, &candidates[other], iou);
            false
        });
    }
    kept
}

/// Keeps up to `most` boxes, none of which clashes with any better one.
pub fn turned(candidates: &[Detection], bound: f32, most: usize) -> Vec<Detection> {
    // Further apart, the exponential alone is below half of the bound.
    let reach = (-2.0 * (f64::from(bound) / 2.0).ln()).sqrt();
    let all: Vec<_> = candidates.iter().map(Gaussian::of).collect();
    let mut index = BoxIndex::new(all.iter().map(|it| it.surroundings(reach)));
    let is_kept = |&at: &usize| {
        let clashes = |other: usize| other < at && all[at].clashes_with(&all[other], bound);
        !index.any(all[at].surroundings(reach), clashes)
    };
    (0..all.len()).filter(is_kept).take(most).map(|at| candidates[at]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_index_leaves_out_no_pair_that_clashes() {
        let mut random = fastrand::Rng::with_seed(26);
        for _ in 0..300 {
            let (field, longest) =
                (random.choice([20.0, 300.0, 1e30]).unwrap(), 2.0 + 200.0 * random.f32());
            let mut candidate = |row| {
                let [x, y, width, height, turn] = [(); 5].map(|()| random.f32());
                let [x, y] = [x, y].map(|it| (it * field).round());
                let [width, height] =
                    [width, height].map(|it| (1.0 + it * longest).round() + field / 1e3);
                let (edges, class) = ([x, y, x + width, y + height], row % 2);
                Detection { edges, score: 1.0, class, row, angle: 6.0 * turn }
            };
            let all = Vec::from_iter((0..150).map(&mut candidate));
            let (iou, most) =
                (random.choice([0.0, 0.1, 0.45, 0.5, 0.7, 1.0]).unwrap(), random.usize(1..200));

            let mut wanted: Vec<Detection> = Vec::new();
            for it in &all {
                let is_kept =
                    wanted.len() < most && !wanted.iter().any(|kept| clash(kept, it, iou));
                wanted.extend(is_kept.then_some(*it));
            }
            assert_eq!(upright(&all, iou, most), wanted);

            let bound = (1.0 + 1e-7 - (1.0 - iou).powi(2)).powi(2);
            let clashes = |a: &_, b: &_| Gaussian::of(a).clashes_with(&Gaussian::of(b), bound);
            let is_kept = |it: &&Detection| !all[..it.row as usize].iter().any(|b| clashes(it, b));
            assert_eq!(
                turned(&all, bound, most),
                Vec::from_iter(all.iter().filter(is_kept).take(most).copied())
            );
        }
    }
}
