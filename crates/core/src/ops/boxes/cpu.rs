//! The arithmetic is that of `cuda/boxes.cu`, step for step, so that the backends agree exactly.

use super::head::Scoring;
use super::row::{Outputs, Row};
use super::{
    Boxes, Detection, Detections, MAX_ANGLE, MAX_CANDIDATES, MAX_CLASS, MAX_SCORE, suppression,
};

impl Boxes {
    /// Decodes the boxes of the picture in `slot`.
    pub fn run(&self, outputs: &Outputs, slot: usize) -> Detections {
        let head = &self.head;
        let at = |row| Row { head, outputs, slot, row };
        let mut candidates = Vec::new();
        (0..head.rows).for_each(|row| self.add_candidates(at(row), &mut candidates));
        candidates.sort_by(|a, b| b.score.total_cmp(&a.score));
        let boxes = match self.turned_bound() {
            Some(bound) => suppression::turned(&candidates, bound, self.max_boxes),
            None if self.upright_iou().is_infinite() => {
                candidates.truncate(self.max_boxes);
                candidates
            }
            None => {
                candidates.truncate(MAX_CANDIDATES as usize);
                suppression::upright(&candidates, self.upright_iou(), self.max_boxes)
            }
        };
        let numbers = |found: &Detection| {
            let (row, field) = (at(found.row as usize), head.keypoints.map(|it| it.field));
            (0..head.keypoint_numbers())
                .filter_map(move |channel| Some(row.number(field?, channel)))
        };
        Detections { keypoints: boxes.iter().flat_map(numbers).collect(), boxes }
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
