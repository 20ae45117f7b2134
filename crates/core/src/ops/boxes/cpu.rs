//! The arithmetic is that of `cuda/boxes.cu` and `cuda/boxes_turned.cu`, step for step, so that the
//! backends agree exactly.

use super::head::Scoring;
use super::maths::{exponential, sine_and_cosine};
use super::row::{Outputs, Row};
use super::{Boxes, Detection, Detections, MAX_ANGLE, MAX_CANDIDATES, MAX_CLASS, MAX_SCORE};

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
}

impl Boxes {
    /// Decodes the boxes of the picture in `slot`.
    pub fn run(&self, outputs: &Outputs, slot: usize) -> Detections {
        let head = &self.head;
        let at = |row| Row { head, outputs, slot, row };
        let mut candidates = Vec::new();
        (0..head.rows).for_each(|row| self.add_candidates(at(row), &mut candidates));
        candidates.sort_by(|a, b| b.score.total_cmp(&a.score));
        let boxes = match self.turned_bound() {
            Some(bound) => self.suppress_turned(&candidates, bound),
            None => self.suppress(&candidates),
        };
        let numbers = |found: &Detection| {
            let (row, field) = (at(found.row as usize), head.keypoints.map(|it| it.field));
            (0..head.keypoint_numbers())
                .filter_map(move |channel| Some(row.number(field?, channel)))
        };
        Detections { keypoints: boxes.iter().flat_map(numbers).collect(), boxes }
    }

    fn suppress(&self, candidates: &[Detection]) -> Vec<Detection> {
        let mut kept = Vec::new();
        for candidate in candidates.iter().take(MAX_CANDIDATES as usize) {
            if kept.len() == self.max_boxes {
                break;
            }
            if !kept.iter().any(|better| clash(better, candidate, self.upright_iou())) {
                kept.push(*candidate);
            }
        }
        kept
    }

    fn suppress_turned(&self, candidates: &[Detection], bound: f32) -> Vec<Detection> {
        let all: Vec<_> = candidates.iter().map(Gaussian::of).collect();
        let is_kept =
            |&at: &usize| !all[..at].iter().any(|better| all[at].clashes_with(better, bound));
        (0..all.len()).filter(is_kept).take(self.max_boxes).map(|at| candidates[at]).collect()
    }

    fn add_candidates(&self, row: Row, candidates: &mut Vec<Detection>) {
        if self.head.scoring == Scoring::Sigmoid {
            let candidate = |class| self.candidate(row, row.sigmoid(class), class as f32);
            candidates.extend((0..self.head.classes).filter_map(candidate));
        } else if row.is_listed() && row.objectness() > self.confidence {
            let (score, class) = row.best();
            candidates.extend(self.candidate(row, score, class));
        }
    }

    fn candidate(&self, row: Row, score: f32, class: f32) -> Option<Detection> {
        let is_class = (0.0..=MAX_CLASS as f32).contains(&class);
        if !(score > self.confidence && score <= MAX_SCORE && is_class) {
            return None;
        }
        let (class, edges) = (class.round_ties_even() as u32, row.edges());
        let angle = self.head.angles.map_or(0.0, |field| row.number(field, 0));
        let is_wanted = self.wanted.is_empty() || self.wanted.get(class as usize) == Some(&1);
        let sides = [edges[2] - edges[0], edges[3] - edges[1]];
        let is_whole = sides.iter().all(|&side| side > 0.0 && side.is_finite());
        let detection = Detection { edges, score, class, row: row.row as u32, angle };
        (is_wanted && is_whole && angle.abs() <= MAX_ANGLE).then_some(detection)
    }
}
