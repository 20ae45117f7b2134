//! Checks a guess at a model's head against the values that the model really outputs.
//!
//! Every row counts, however low its score: even a black picture gives boxes all over the input.
//! Only a model with built-in suppression can output no evidence at all.

use super::families::Candidate;
use crate::image::Array;
use crate::ops::boxes::{Coding, Head, MAX_ANGLE, MAX_SCORE, Outputs, Row, Scoring};

/// The survey stops after this many rows, since more would tell nothing new.
const ENOUGH_ROWS: usize = 4096;
/// A few boxes that are tiny or fill the frame may be real, but this many are not.
const MANY: usize = 16;
/// Boxes in fractions or cells, if misread as pixels, lie within this distance of the origin.
const CORNER: f32 = 8.0;
/// In a model with an objectness, either that or the best class's score exceeds this for most
/// anchors, since classes are trained only where there is an object. In other models most anchors
/// have only low scores.
const CONDITIONAL_SCORE: f32 = 0.02;

pub enum Choice {
    /// The candidate with this index fits. The second field is the highest class that its list
    /// showed.
    Confirmed(usize, Option<u32>),
    /// The output shows too little to decide. This is the first candidate that it does not refute.
    Unconfirmed(usize),
    /// No candidate fits. The text says why the likeliest does not.
    Refuted(String),
}

/// Counts of rows, by what is odd about them.
#[derive(Default)]
struct Tally {
    rows: usize,
    stray_score: Option<f32>,
    stray_class: Option<f32>,
    stray_angle: Option<f32>,
    highest_class: Option<u32>,
    /// Rows whose scores all lie from 0 to 1, and so do not look like logits.
    in_unit_range: usize,
    /// Rows whose box numbers all lie from 0 to 1.
    in_fractions: usize,
    with_a_high_score: usize,
    in_the_corner: usize,
    under_a_pixel: usize,
    inverted: usize,
    far_outside: usize,
    frame_sized: usize,
    /// The `frame_sized` rows that score high enough to be reported.
    confidently_frame_sized: usize,
}

enum Verdict {
    Right,
    /// Possible, but another candidate that is right should be preferred.
    Unlikely,
    Unknown,
    Wrong(String),
}

fn is_score(number: f32) -> bool {
    (1.0 - MAX_SCORE..=MAX_SCORE).contains(&number)
}

impl Tally {
    fn of(head: &Head, outputs: &Outputs, slots: usize) -> Self {
        let mut tally = Self::default();
        for slot in 0..slots.min(head.slots) {
            (0..head.rows).for_each(|row| tally.add(head, Row { head, outputs, slot, row }));
            if tally.rows >= ENOUGH_ROWS {
                break;
            }
        }
        tally
    }

    fn add(&mut self, head: &Head, row: Row) {
        let numbers = row.box_numbers();
        let label = head.labels.map(|field| row.number(field, 0));
        // Lists are padded with zeros, or with a class of -1.
        let is_filler = !row.is_listed() || numbers == [0.0; 4] || label == Some(-1.0);
        if is_filler || !numbers.iter().chain(&label).all(|it| it.is_finite()) {
            return;
        }
        self.rows += 1;
        self.in_fractions += usize::from(numbers.iter().all(|it| (-0.05..=1.05).contains(it)));
        match label {
            Some(label) if label >= 0.0 && label.fract() == 0.0 => {
                self.highest_class = self.highest_class.max(Some(label as u32));
            }
            _ => self.stray_class = self.stray_class.or(label),
        }
        let angle = head.angles.map(|field| row.number(field, 0));
        let is_stray = |angle: &f32| angle.is_finite() && angle.abs() > MAX_ANGLE;
        self.stray_angle = self.stray_angle.or(angle.filter(is_stray));
        self.add_scores(head, row);
        self.add_box(head, row);
    }

    fn add_scores(&mut self, head: &Head, row: Row) {
        let objectness = (head.scoring == Scoring::Objectness).then(|| row.number(head.boxes, 4));
        let scores = (0..head.classes).map(|class| row.number(head.scores, class));
        let scores = scores.chain(objectness).filter(|it| it.is_finite());
        let confidences = head.keypoints.iter().filter(|it| it.numbers == 3);
        let confidences =
            confidences.flat_map(|it| (0..it.count).map(|n| row.number(it.field, 3 * n + 2)));

        let stray = scores.clone().chain(confidences).find(|&it| it.is_finite() && !is_score(it));
        self.in_unit_range += usize::from(stray.is_none());
        self.with_a_high_score += usize::from(scores.fold(0.0, f32::max) > CONDITIONAL_SCORE);
        if !head.scoring.takes_logits() {
            self.stray_score = self.stray_score.or(stray);
        }
    }

    fn add_box(&mut self, head: &Head, row: Row) {
        let [left, top, right, bottom] = row.edges();
        let (across, down) = (head.input.width as f32, head.input.height as f32);
        let (width, height) = (right - left, bottom - top);
        let reach = across.max(down);
        if [left, top, right, bottom].iter().all(|edge| edge.abs() < CORNER.min(reach / 8.0)) {
            self.in_the_corner += 1;
        } else if ![left, top, right, bottom]
            .iter()
            .all(|it| (-2.0 * reach..3.0 * reach).contains(it))
        {
            self.far_outside += 1;
        } else if width < 0.0 || height < 0.0 {
            self.inverted += 1;
        } else if width < 1.0 && height < 1.0 {
            self.under_a_pixel += 1;
        } else if right.min(across) - left.max(0.0) > 0.95 * across
            && bottom.min(down) - top.max(0.0) > 0.95 * down
        {
            self.frame_sized += 1;
            self.confidently_frame_sized += usize::from(row.best_score() > 0.25);
        }
    }

    fn verdict(&self, head: &Head) -> Verdict {
        let is_most = |count: usize| 2 * count > self.rows;
        let is_all = |count: usize| count == self.rows && count >= MANY;
        // Centres and sizes in fractions often pass for corners.
        let tolerance = if head.coding == Coding::CornersInFractions { 20 } else { 2 };
        let wrong = |reason: &str| Verdict::Wrong(reason.into());
        if let Some(score) = self.stray_score {
            Verdict::Wrong(format!(
                "it has a score of {score}, but scores lie from 0 to 1; if those are logits, \
                 export the model with its last sigmoid"
            ))
        } else if let Some(class) = self.stray_class {
            Verdict::Wrong(format!("it has a class of {class}, which is no whole number from 0 on"))
        } else if let Some(angle) = self.stray_angle {
            Verdict::Wrong(format!("it has an angle of {angle}, which is not in radians"))
        } else if head.scoring.takes_logits() && is_all(self.in_unit_range) {
            wrong("its logits all lie from 0 to 1, so they are scores already")
        } else if head.coding == Coding::Cells && is_all(self.in_fractions) {
            wrong("its boxes are normalised from 0 to 1, not in cells")
        } else if is_most(self.in_the_corner) || is_all(self.in_the_corner + self.under_a_pixel) {
            wrong("its boxes are a pixel or so in size: normalised from 0 to 1, or not yet decoded")
        } else if is_most(self.far_outside) {
            wrong("its boxes are far larger than the frame: in other units, or decoded already")
        } else if tolerance * self.inverted > self.rows {
            wrong("its boxes have negative sizes")
        } else if is_all(self.frame_sized + self.far_outside)
            && is_most(self.confidently_frame_sized)
        {
            wrong("its boxes all fill the frame")
        } else if self.rows == self.frame_sized + self.under_a_pixel {
            Verdict::Unknown
        } else {
            match (head.scoring, is_most(self.with_a_high_score)) {
                (Scoring::Objectness, false) => Verdict::Unlikely,
                (Scoring::Plain, true) if head.needs_nms => Verdict::Unlikely,
                _ => Verdict::Right,
            }
        }
    }
}

/// Judges `candidates` by the outputs for the first `slots` pictures.
pub fn choose(
    candidates: &[Candidate],
    arrays: &[Array],
    outputs: &Outputs,
    slots: usize,
) -> Choice {
    let (mut unlikely, mut complaint) = (None, None);
    for (index, Candidate { head, family, .. }) in candidates.iter().enumerate() {
        // A guessed angle or key points only serve to explain invalid scores, so an earlier
        // candidate with valid scores wins.
        let has_tail = head.angles.is_some() || head.keypoints.is_some();
        if has_tail && unlikely.is_some() {
            continue;
        }
        let tally = Tally::of(head, outputs, slots);
        match tally.verdict(head) {
            Verdict::Right => return Choice::Confirmed(index, tally.highest_class),
            Verdict::Unknown if unlikely.is_none() => return Choice::Unconfirmed(index),
            Verdict::Unknown => {}
            Verdict::Unlikely => _ = unlikely.get_or_insert((index, tally.highest_class)),
            Verdict::Wrong(reason) => {
                let listed = Array::listed(arrays);
                complaint
                    .get_or_insert(format!("{listed} does not read as that of {family}: {reason}"));
            }
        }
    }
    match unlikely {
        Some((index, highest_class)) => Choice::Confirmed(index, highest_class),
        None => Choice::Refuted(complaint.unwrap_or_default()),
    }
}
