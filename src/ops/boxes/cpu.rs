//! The arithmetic is that of `cuda/boxes.cu`, step for step, so that the backends agree exactly.

use super::head::{Coding, Field, Scoring};
use super::{Boxes, Detection, MAX_CANDIDATES, MAX_CLASS};
use crate::image::Scalar;

/// One anchor's numbers in a field.
#[derive(Clone, Copy)]
struct Row<'a, const BYTES: usize> {
    numbers: &'a [[u8; BYTES]],
    step: usize,
}

impl<'a, const BYTES: usize> Row<'a, BYTES> {
    fn new(output: &'a [u8], field: Field, slot: usize, anchor: usize) -> Self {
        let first = field.offset + slot * field.slot_step + anchor * field.anchor_step;
        Self { numbers: &output.as_chunks().0[first..], step: field.channel_step }
    }

    fn get(self, channel: usize) -> f32 {
        match self.numbers[channel * self.step][..] {
            [a, b, c, d] => f32::from_le_bytes([a, b, c, d]),
            [a, b] => half::f16::from_le_bytes([a, b]).to_f32(),
            _ => unreachable!("a head has one of two types"),
        }
    }
}

/// The system's would differ from the GPU's in the last bit.
fn exponential(x: f32) -> f32 {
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

impl Boxes {
    /// One picture's boxes, best first. The slices are those that [`Self::outputs`] names.
    pub fn run(&self, outputs: [&[u8]; 2], slot: usize) -> Vec<Detection> {
        let candidate = |anchor| match self.head.scalar {
            Scalar::FLOAT16 => self.candidate::<2>(outputs, slot, anchor),
            _ => self.candidate::<4>(outputs, slot, anchor),
        };
        let mut candidates: Vec<_> = (0..self.head.anchors).filter_map(candidate).collect();
        candidates.sort_by(|a, b| b.score.total_cmp(&a.score));
        let mut kept = Vec::new();
        for candidate in candidates.into_iter().take(MAX_CANDIDATES as usize) {
            if kept.len() == self.max_boxes {
                break;
            }
            if !kept.iter().any(|better| clash(better, &candidate, self.iou)) {
                kept.push(candidate);
            }
        }
        kept
    }

    fn candidate<const BYTES: usize>(
        &self,
        [boxes, scores]: [&[u8]; 2],
        slot: usize,
        anchor: usize,
    ) -> Option<Detection> {
        let row = Row::<BYTES>::new(boxes, self.head.boxes, slot, anchor);
        let (score, class) = self.score(row, Row::new(scores, self.head.scores, slot, anchor))?;
        let is_wanted = self.wanted.is_empty() || self.wanted.get(class) == Some(&1);
        if !(score > self.confidence && score.is_finite() && is_wanted) {
            return None;
        }
        let edges = self.edges([0, 1, 2, 3].map(|channel| row.get(channel)), anchor);
        let sides = [edges[2] - edges[0], edges[3] - edges[1]];
        let detection = Detection { edges, score, class: class as u32, unused: [0; 2] };
        sides.iter().all(|&side| side > 0.0 && side.is_finite()).then_some(detection)
    }

    fn score<const BYTES: usize>(
        &self,
        row: Row<BYTES>,
        scores: Row<BYTES>,
    ) -> Option<(f32, usize)> {
        let (scoring, classes) = (self.head.scoring, self.head.classes);
        if scoring == Scoring::Listed {
            let class = Some(row.get(5)).filter(|it| (0.0..=MAX_CLASS as f32).contains(it))?;
            return Some((row.get(4), class.round_ties_even() as usize));
        }
        let objectness = if scoring == Scoring::Objectness { row.get(4) } else { 1.0 };
        let objectness = Some(objectness).filter(|&it| it > self.confidence)?;
        let (best, class) = (0..classes).fold((f32::NEG_INFINITY, 0), |best, class| {
            if scores.get(class) > best.0 { (scores.get(class), class) } else { best }
        });
        let score = match scoring {
            Scoring::Sigmoid => 1.0 / (1.0 + exponential(-best)),
            Scoring::Softmax => {
                1.0 / (0..=classes).map(|class| exponential(scores.get(class) - best)).sum::<f32>()
            }
            _ => best * objectness,
        };
        Some((score, class))
    }

    fn edges(&self, numbers: [f32; 4], mut anchor: usize) -> [f32; 4] {
        let ([mut x, mut y, mut width, mut height], mut scale) = (numbers, self.head.scale);
        match self.head.coding {
            Coding::Corners => return numbers,
            Coding::Centre => {}
            Coding::Cells => {
                for stride in [8, 16, 32, 64] {
                    let across = self.head.input.width.div_ceil(stride) as usize;
                    let cells = across * self.head.input.height.div_ceil(stride) as usize;
                    if anchor < cells {
                        (x, y) = (x + (anchor % across) as f32, y + (anchor / across) as f32);
                        scale = [stride as f32; 2];
                        break;
                    }
                    anchor -= cells;
                }
                (width, height) = (exponential(width), exponential(height));
            }
        }
        [
            (x - width * 0.5) * scale[0],
            (y - height * 0.5) * scale[1],
            (x + width * 0.5) * scale[0],
            (y + height * 0.5) * scale[1],
        ]
    }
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
}
