//! Follows one camera's boxes from frame to frame.
//!
//! On each look the tracks are moved on by the time that has passed, and then by the camera's own
//! shift. Each pair of a track and a box nearby has a gain, from the likelihood of that box, and
//! the matching with the highest total wins. Boxes that are left over start tracks.

mod assignment;
mod boxes;
mod filter;
mod object;
mod scene;
#[cfg(test)]
mod tests;
mod tuning;
mod votes;

use std::time::Duration;

use self::assignment::{Assignment, Pair};
use self::boxes::{Edges, Index};
use self::filter::Transition;
use self::object::{Interval, Track};
use self::scene::{Misses, Scene, Shift};
use self::tuning::TUNING;
pub use self::votes::Kind;
use super::{Pace, Step};
use crate::image::edges::has_centre_in;
use crate::image::{Affine, Outline, Size};

/// Boxes down to this confidence can keep a track alive.
pub const WEAK_CONFIDENCE: f64 = 0.1;
/// A frame's further boxes get no track.
pub const MAX_BOXES: usize = 4096;
const MAX_TRACKS: usize = 2 * MAX_BOXES;
/// A box needs this to start a track.
const LEAST_CONFIDENCE: f64 = 0.25;
/// For a box that has none, such as a blob's.
const USUAL_CONFIDENCE: f64 = 0.85;
/// A box that overlaps a tracked one of another label by more is the same object.
const OTHER_TWIN_IOU: f64 = 0.8;
const ECHO_CONFIDENCE: f64 = 0.35;
const ECHO_IOU: f64 = 0.4;
/// A parked object is hidden if another box covers this share of it, and then for up to so many
/// seconds it does not age.
const COVERED_SHARE: f64 = 0.25;
const MAX_COVERED: f64 = 600.0;
/// What was moving ends after so many missed looks and times `max_age`, skipped or not.
const LOST_AFTER: u32 = 5;
/// What has stood still for so many seconds is still expected after an outage of up to [`MAX_COVERED`].
const OUTLASTS_OUTAGE: f64 = 10.0;
/// So many tracks are enough to find the camera's shift.
const SHIFT_SAMPLE: usize = 32;

#[derive(Clone, Copy, Default)]
pub struct Detection<'a> {
    /// Left, top, right and bottom, before the box is turned.
    pub edges: [f64; 4],
    pub angle: Option<f64>,
    pub confidence: Option<f64>,
    pub label: &'a str,
    pub class: Option<u32>,
    /// It may only continue a track that has a number.
    pub is_weak: bool,
    /// It gets no track, but may hide one.
    pub is_excluded: bool,
}

/// A detection that has a box.
struct Candidate<'a> {
    detection: &'a Detection<'a>,
    /// Its place among the detections.
    index: usize,
    edges: Edges,
    measures: [f64; 4],
    confidence: f64,
    /// The index of its track.
    track: Option<usize>,
    /// It lies on a track that has a number, so it may be a part of that object, or two as one.
    is_suspect: bool,
    /// No better box touches it.
    is_alone: bool,
}

impl<'a> Candidate<'a> {
    fn new((index, detection): (usize, &'a Detection<'a>)) -> Option<Self> {
        let edges =
            Outline { angle: detection.angle, ..Outline::upright(detection.edges) }.bounds();
        let measures = boxes::measures(edges);
        let is_box = edges.iter().all(|it| it.abs() < 1e9) && measures[2].min(measures[3]) > 1e-3;
        let confidence = detection.confidence.filter(|it| it.is_finite());
        let confidence = confidence.map_or(USUAL_CONFIDENCE, |it| it.clamp(0.01, 1.0));
        is_box.then_some(Self {
            detection,
            index,
            edges,
            measures,
            confidence,
            track: None,
            is_suspect: false,
            is_alone: true,
        })
    }

    /// A faint box on top of a better one is mostly a part of that one's object. It may keep a
    /// hidden track alive, but is not shown as that track.
    fn is_echo(&self, all: &[Self], index: &mut Index) -> bool {
        let mut is_echo = false;
        if self.confidence < ECHO_CONFIDENCE {
            index.search(self.edges, |other| {
                let Self { track, confidence, edges, .. } = all[other];
                is_echo |= track.is_some()
                    && confidence > self.confidence
                    && boxes::iou(edges, self.edges) > ECHO_IOU;
            });
        }
        is_echo
    }

    fn is_twin_of(&self, other: &Self) -> bool {
        let is_alike = self.detection.label == other.detection.label;
        boxes::iou(self.edges, other.edges)
            > if is_alike { TUNING.twin_iou } else { OTHER_TWIN_IOU }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Identity {
    pub number: u64,
    pub kind: Kind,
}

/// Where a track's object should be on a frame that no model has seen.
pub struct Prediction {
    pub identity: Identity,
    pub outline: Outline,
    pub confidence: Option<f64>,
}

#[derive(Clone, Copy)]
pub struct Frame {
    pub time: Option<Duration>,
    pub size: Size,
    /// How long a track may be missed, not counting the time of skipped frames.
    pub max_age: Duration,
}

#[derive(Default)]
pub struct Tracker {
    tracks: Vec<Track>,
    scene: Scene,
    pace: Pace,
    size: Option<Size>,
    /// The seconds since the last look.
    elapsed: f64,
    pairs: Vec<Pair>,
    assignment: Assignment,
}

fn identity_of(track: &Track) -> Option<Identity> {
    Some(Identity { number: track.number?, kind: track.votes.winner().clone() })
}

fn predict(track: &Track, travel: f64, size: Size) -> Option<Prediction> {
    // What was missed has most likely gone, unless it is parked.
    let identity = identity_of(track).filter(|_| track.misses <= u32::from(track.is_parked()))?;
    let ((outline, confidence), [across, down]) = (&track.last_seen, track.drift(travel));
    let outline = outline.clone().mapped(Affine([1.0, 0.0, across, 0.0, 1.0, down]), size)?;
    Some(Prediction { identity, outline, confidence: *confidence })
}

impl Tracker {
    /// Takes a frame that a model has seen, and gives the identity of each detection. New tracks
    /// count `last_number` up.
    pub fn look(
        &mut self,
        frame: Frame,
        detections: &[Detection<'_>],
        last_number: &mut u64,
    ) -> Vec<Option<Identity>> {
        self.look_at_part(frame, detections, &[], last_number).0
    }

    /// The same where the model has not seen the tiles `unseen`. Tracks in those are not missed,
    /// and get predictions.
    pub fn look_at_part(
        &mut self,
        frame: Frame,
        detections: &[Detection<'_>],
        unseen: &[Edges],
        last_number: &mut u64,
    ) -> (Vec<Option<Identity>>, Vec<Prediction>) {
        let frame_seconds = self.advance(frame);
        let seconds = std::mem::take(&mut self.elapsed);
        let boxes = detections.iter().enumerate().filter_map(Candidate::new).take(MAX_BOXES);
        let mut boxes = Vec::from_iter(boxes);
        let (mut index, interval) =
            (Index::new(boxes.iter().map(|it| it.edges)), Interval::new(seconds));
        mark_crowded(&mut boxes, &mut index);
        self.tracks.iter_mut().for_each(|track| track.predict(&interval, &self.scene));
        let shift = self.follow_camera(&boxes, &mut index, &interval, frame.size, seconds);
        let matches = self.matches(1, &boxes, &mut index, shift, &interval);

        let mut misses = Misses::default();
        for Pair { row, column, .. } in matches {
            self.tracks[row].correct(&boxes[column], &mut self.scene, &mut misses);
            boxes[column].track = Some(row);
        }
        self.scene.learn(&misses);
        let passed_over = self.age_missed(&boxes, &mut index, unseen, frame_seconds);
        let predict = |&track: &usize| {
            let track = &self.tracks[track];
            predict(track, Transition::new(&TUNING.centre, track.unseen).travel, frame.size)
        };
        let predictions = passed_over.iter().filter_map(predict).collect();
        self.mark_suspects(&mut boxes, &mut index);
        self.start_tracks(&mut boxes, &mut index);

        let mut identities = vec![None; detections.len()];
        for (seen, track) in boxes.iter().filter_map(|it| Some((it, it.track?))) {
            let track = &mut self.tracks[track];
            if track.deserves_number() {
                *last_number += 1;
                track.number = Some(*last_number);
            }
            identities[seen.index] =
                identity_of(track).filter(|_| !seen.is_echo(&boxes, &mut index));
        }
        self.tracks.retain(|track| lives_on(track, frame));
        (identities, predictions)
    }

    /// Takes a frame that no model has seen.
    pub fn skip(&mut self, frame: Frame) -> Vec<Prediction> {
        self.advance(frame);
        let travel = Transition::new(&TUNING.centre, self.elapsed).travel;
        let mut predictions = Vec::with_capacity(self.tracks.len());
        predictions.extend(self.tracks.iter().filter_map(|it| predict(it, travel, frame.size)));
        predictions
    }

    /// The numbers of the tracks that have not ended.
    pub fn numbers(&self) -> impl Iterator<Item = u64> {
        self.tracks.iter().filter_map(|track| track.number)
    }

    /// Gives the seconds since the frame before.
    fn advance(&mut self, Frame { time, size, max_age }: Frame) -> f64 {
        if let Some(old) = self.size.replace(size).filter(|&old| old != size) {
            let factors = [(size.width, old.width), (size.height, old.height)];
            let factors = factors.map(|(new, old)| f64::from(new) / f64::from(old));
            self.tracks.iter_mut().for_each(|track| track.scale(factors));
        }
        let seconds = match self.pace.step(time) {
            Step::Outage(gap) if gap > max_age => {
                let is_short = gap.as_secs_f64() <= MAX_COVERED;
                self.tracks.retain(|track| is_short && track.still >= OUTLASTS_OUTAGE);
                self.elapsed += gap.as_secs_f64();
                0.0
            }
            Step::Next(gap) | Step::Outage(gap) => gap.as_secs_f64(),
            Step::Back => {
                self.tracks.clear();
                0.0
            }
        };
        self.elapsed += seconds;
        seconds
    }

    /// The best matching of every `stride`th track, as rows, to the boxes, as columns.
    fn matches(
        &mut self,
        stride: usize,
        boxes: &[Candidate<'_>],
        index: &mut Index,
        shift: [Shift; 2],
        interval: &Interval,
    ) -> Vec<Pair> {
        self.pairs.clear();
        for (row, track) in self.tracks.iter().enumerate().step_by(stride) {
            let expected = track.expect(&self.scene, shift, interval);
            index.search(expected.window, |column| {
                let seen = &boxes[column];
                let gain = if seen.detection.is_excluded { 0.0 } else { expected.gain(seen) };
                self.pairs.extend((gain > 0.0).then_some(Pair { row, column, gain }));
            });
        }
        let chosen = self.assignment.solve(&self.pairs, self.tracks.len(), boxes.len());
        chosen.iter().flatten().map(|&pair| self.pairs[pair]).collect()
    }

    /// Finds the camera's shift from a first, loose matching, and moves the tracks by it.
    fn follow_camera(
        &mut self,
        boxes: &[Candidate<'_>],
        index: &mut Index,
        interval: &Interval,
        size: Size,
        seconds: f64,
    ) -> [Shift; 2] {
        let area = f64::from(size.width) * f64::from(size.height);
        let expected = self.scene.expected_shift(area, seconds);
        let stride = self.tracks.len() / SHIFT_SAMPLE + 1;
        let matches = self.matches(stride, boxes, index, expected, interval);
        let shift = [0, 1].map(|axis| {
            let miss = |it: &Pair| self.tracks[it.row].miss(&boxes[it.column], axis, &self.scene);
            let misses = Vec::from_iter(matches.iter().map(miss));
            self.scene.find_shift(axis, expected[axis], &misses, seconds)
        });
        let lasting = TUNING.shift_inertia * (1.0 - (-seconds / TUNING.shift_time).exp());
        self.tracks.iter_mut().for_each(|track| track.shift(shift, lasting / seconds.max(1e-3)));
        shift
    }

    /// Gives the tracks that were not missed only because they lie in `unseen`.
    fn age_missed(
        &mut self,
        boxes: &[Candidate<'_>],
        index: &mut Index,
        unseen: &[Edges],
        seconds: f64,
    ) -> Vec<usize> {
        let (mut is_matched, mut passed_over) = (vec![false; self.tracks.len()], Vec::new());
        boxes.iter().filter_map(|it| it.track).for_each(|track| is_matched[track] = true);
        for (at, track) in self.tracks.iter_mut().enumerate().filter(|it| !is_matched[it.0]) {
            let (edges, mut covered) = (track.edges(), 0.0);
            if unseen.iter().any(|&tile| has_centre_in(edges, tile)) {
                passed_over.push(at);
                continue;
            }
            if track.is_parked() && track.unseen < MAX_COVERED {
                index.search(edges, |other| covered += boxes::overlap(edges, boxes[other].edges));
            }
            track.age += if covered > COVERED_SHARE * boxes::area(edges) { 0.0 } else { seconds };
            track.misses = track.misses.saturating_add(1);
        }
        passed_over
    }

    fn mark_suspects(&self, boxes: &mut [Candidate<'_>], index: &mut Index) {
        if boxes.iter().all(|seen| seen.track.is_some()) {
            return;
        }
        for edges in self.tracks.iter().filter(|it| it.number.is_some()).map(Track::edges) {
            index.search(edges, |other| {
                let seen = &mut boxes[other];
                let smaller = boxes::area(edges).min(boxes::area(seen.edges));
                seen.is_suspect |=
                    boxes::overlap(edges, seen.edges) > TUNING.suspect_share * smaller;
            });
        }
    }

    fn start_tracks(&mut self, boxes: &mut [Candidate<'_>], index: &mut Index) {
        for new in 0..boxes.len() {
            let seen = &boxes[new];
            let Detection { is_weak, is_excluded, .. } = *seen.detection;
            if seen.track.is_some() || is_weak || is_excluded || seen.confidence < LEAST_CONFIDENCE
            {
                continue;
            }
            let mut has_twin = false;
            index.search(seen.edges, |other| {
                has_twin |= boxes[other].track.is_some() && seen.is_twin_of(&boxes[other]);
            });
            if !has_twin && self.tracks.len() < MAX_TRACKS {
                self.tracks.push(Track::new(seen, &self.scene));
                boxes[new].track = Some(self.tracks.len() - 1);
            }
        }
    }
}

fn mark_crowded(boxes: &mut [Candidate<'_>], index: &mut Index) {
    for at in 0..boxes.len() {
        let Candidate { edges, confidence, .. } = boxes[at];
        // It matters only for faint ones.
        if confidence.powi(3) < TUNING.evidence {
            index
                .search(edges, |other| boxes[at].is_alone &= boxes[other].confidence <= confidence);
        }
    }
}

fn lives_on(track: &Track, frame: Frame) -> bool {
    let whole = [0.0, 0.0, frame.size.width.into(), frame.size.height.into()];
    let is_in_view = boxes::overlap(track.edges(), whole) > 0.0;
    let max_age = frame.max_age.as_secs_f64();
    let is_young = match track.number {
        None => track.unseen <= TUNING.patience,
        // Behind a gate few frames count, and one who has walked off would linger for minutes.
        Some(_)
            if !track.is_parked()
                && track.misses >= LOST_AFTER
                && track.unseen > f64::from(LOST_AFTER) * max_age =>
        {
            false
        }
        Some(_) => track.age <= max_age,
    };
    // At a low rate a single look may be longer than any of those.
    track.misses == 0 || (is_in_view && (is_young || track.misses == 1))
}
