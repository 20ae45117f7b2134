//! One track: where its object is expected, how well a box fits that, and what a match changes.

use std::array::from_fn;

use super::Candidate;
use super::boxes::{self, Edges};
use super::filter::{self, Filter, Transition};
use super::scene::{Misses, Scene, Shift};
use super::tuning::{Dynamics, TUNING};
use super::votes::Votes;
use crate::image::Outline;

/// A box that stays within this share of its size stands still.
const STILL_RADIUS: f64 = 0.15;
/// After so many seconds of that, its object is parked.
const PARKED_AFTER: f64 = 1.0;
/// A parked object is expected as if no more than so many seconds had passed.
const PARKED_STEP: f64 = 0.25;
/// The most that it costs for a box to claim that a parked object has moved.
const MAX_DEPARTURE_COST: f64 = 5.0;
/// The speed at which it may then be going, in sizes a second.
const DEPARTURE_SPEED: f64 = 0.5;
const OTHER_LABEL_COST: f64 = 3.0;
/// How many standard deviations away a box is looked for.
const REACH: f64 = 6.0;

fn dynamics_of(axis: usize) -> &'static Dynamics {
    if axis < 2 { &TUNING.centre } else { &TUNING.sides }
}

fn error_variance(axis: usize, area: f64, confidence: f64) -> f64 {
    dynamics_of(axis).error.powi(2) * area * (1.0 + TUNING.doubt * (1.0 - confidence))
}

/// The time from one look to the next, and its transitions for the centre and for the sides.
pub struct Interval {
    seconds: f64,
    whole: [Transition; 2],
    parked: [Transition; 2],
}

impl Interval {
    pub fn new(seconds: f64) -> Self {
        let over = |seconds| [&TUNING.centre, &TUNING.sides].map(|it| Transition::new(it, seconds));
        Self { seconds, whole: over(seconds), parked: over(seconds.min(PARKED_STEP)) }
    }
}

pub struct Track {
    /// `None` until there is enough evidence.
    pub number: Option<u64>,
    pub votes: Votes,
    /// The box that was last seen, and its confidence, if it had one.
    pub last_seen: (Outline, Option<f64>),
    /// The seconds that count towards its end, and the looks that have missed it.
    pub age: f64,
    pub misses: u32,
    /// All the seconds since it was seen.
    pub unseen: f64,
    /// How long it has been seen to stay at `anchor`.
    pub still: f64,
    anchor: [f64; 2],
    filters: [Filter; 4],
    /// In standard deviations.
    last_miss: [f64; 4],
    /// Scales the scene's noise.
    noise: f64,
    confidence: f64,
    evidence: f64,
    sightings: u32,
}

/// What a track expects of the boxes of one look.
pub struct Expectation<'a> {
    track: &'a Track,
    edges: Edges,
    precisions: [f64; 4],
    /// What a box exactly there gains, but for its IoU.
    peak: f64,
    pub window: Edges,
}

impl Track {
    pub fn new(seen: &Candidate<'_>, scene: &Scene) -> Self {
        let (measures, area) = (seen.measures, boxes::area(seen.edges));
        let filters = from_fn(|axis| {
            let learnt = scene.speed.get(axis).map_or(1.0, |speed| speed / scene.noise[axis]);
            let speed = dynamics_of(axis).speed.powi(2) * area * learnt;
            Filter::new(measures[axis], error_variance(axis, area, seen.confidence), speed)
        });
        let mut track = Self {
            number: None,
            votes: Votes::default(),
            last_seen: Default::default(),
            age: 0.0,
            misses: 0,
            unseen: 0.0,
            still: 0.0,
            anchor: [measures[0], measures[1]],
            filters,
            last_miss: [0.0; 4],
            noise: 1.0,
            confidence: seen.confidence,
            evidence: if seen.is_suspect { -TUNING.suspect_evidence } else { 0.0 },
            sightings: 0,
        };
        track.note(seen);
        track
    }

    fn note(&mut self, seen: &Candidate<'_>) {
        let &Candidate { detection, confidence, .. } = seen;
        let outline = Outline { angle: detection.angle, ..Outline::upright(detection.edges) };
        self.last_seen = (outline, detection.confidence);
        self.votes.cast(detection.label, detection.class, confidence);
        self.confidence += TUNING.confidence_rate * (confidence - self.confidence);
        self.evidence += confidence.powi(3);
        self.sightings = self.sightings.saturating_add(1);
        (self.age, self.misses, self.unseen) = (0.0, 0, 0.0);
    }

    pub fn deserves_number(&self) -> bool {
        self.number.is_none() && self.evidence >= TUNING.evidence
    }

    pub fn is_parked(&self) -> bool {
        self.still >= PARKED_AFTER
    }

    pub fn edges(&self) -> Edges {
        boxes::edges(self.filters.map(|filter| filter.value))
    }

    fn area(&self) -> f64 {
        self.filters[2].value * self.filters[3].value
    }

    /// How far it moves, if a velocity of 1 leads as far as `travel`.
    pub fn drift(&self, travel: f64) -> [f64; 2] {
        from_fn(|axis| if self.is_parked() { 0.0 } else { self.filters[axis].velocity * travel })
    }

    fn is_at_anchor(&self, measures: [f64; 4]) -> bool {
        let [across, down] = from_fn(|axis| measures[axis] - self.anchor[axis]);
        across * across + down * down <= STILL_RADIUS * STILL_RADIUS * self.area()
    }

    /// A parked object that is hidden is expected just as it was, for however long.
    fn is_frozen(&self) -> bool {
        self.is_parked() && self.unseen > PARKED_STEP && self.misses > 0
    }

    pub fn predict(&mut self, interval: &Interval, scene: &Scene) {
        let transitions = if self.is_parked() { &interval.parked } else { &interval.whole };
        let (area, is_frozen) = (self.area(), self.is_frozen());
        for (axis, filter) in self.filters.iter_mut().enumerate().filter(|_| !is_frozen) {
            let least = if axis < 2 { f64::MIN } else { filter.value / 2.0 };
            filter.predict(&transitions[axis / 2], area, scene.agility[axis]);
            filter.value = filter.value.max(least);
        }
        self.unseen += interval.seconds;
    }

    /// Moves it with the camera, and lets it keep `inertia` of that as a velocity.
    pub fn shift(&mut self, shift: [Shift; 2], inertia: f64) {
        let is_frozen = self.is_frozen();
        for (filter, shift) in self.filters.iter_mut().zip(shift).filter(|_| !is_frozen) {
            filter.value += shift.pixels;
            filter.velocity += shift.pixels * inertia;
        }
    }

    pub fn scale(&mut self, factors: [f64; 2]) {
        for axis in 0..4 {
            self.filters[axis].scale(factors[axis % 2]);
            self.last_seen.0.edges[axis] *= factors[axis % 2];
        }
        self.anchor = from_fn(|axis| self.anchor[axis] * factors[axis]);
    }

    /// The variance of a box's miss along an axis.
    fn variance(&self, axis: usize, scene: &Scene, confidence: f64) -> f64 {
        let own = self.filters[axis].variance + error_variance(axis, self.area(), confidence);
        own * scene.noise[axis] * self.noise
    }

    /// By how many pixels a box is off along an axis, and the variance of that.
    pub fn miss(&self, seen: &Candidate<'_>, axis: usize, scene: &Scene) -> (f64, f64) {
        let variance = self.variance(axis, scene, self.confidence);
        (seen.measures[axis] - self.filters[axis].value, variance)
    }

    pub fn expect(&self, scene: &Scene, shift: [Shift; 2], interval: &Interval) -> Expectation<'_> {
        let variances: [f64; 4] = from_fn(|axis| {
            let of_shift = shift.get(axis).map_or(0.0, |shift| shift.variance);
            self.variance(axis, scene, self.confidence) + of_shift
        });
        let spread = |axis: usize| variances[axis] * variances[axis + 1] / self.area().powi(2);
        let lost = (self.unseen - interval.seconds).max(0.0);
        let lost = if self.is_parked() { lost.min(1.0) } else { lost };
        let peak = TUNING.bias
            - 0.5 * (spread(0).ln() + TUNING.sides_weight * spread(2).ln())
            - TUNING.unseen_weight * (10.0 * lost).ln_1p()
            - TUNING.novelty_weight / f64::from(self.sightings);
        let measures = self.filters.map(|filter| filter.value);
        let side = |axis: usize| measures[axis + 2] + 2.0 * REACH * variances[axis].sqrt();
        Expectation {
            track: self,
            edges: boxes::edges(measures),
            precisions: variances.map(f64::recip),
            peak,
            window: boxes::edges([measures[0], measures[1], side(0), side(1)]),
        }
    }

    pub fn correct(&mut self, seen: &Candidate<'_>, scene: &mut Scene, misses: &mut Misses) {
        let (area, is_settled, mut squares) = (self.area(), self.sightings >= 2, 0.0);
        // A car park would teach the scene that nothing moves.
        let was_parked = self.is_parked();
        if self.is_at_anchor(seen.measures) {
            self.still += self.unseen;
        } else {
            for filter in self.filters[..2].iter_mut().filter(|_| was_parked) {
                filter.velocity_variance += DEPARTURE_SPEED * DEPARTURE_SPEED * area;
            }
            (self.anchor, self.still) = ([seen.measures[0], seen.measures[1]], 0.0);
        }
        for axis in 0..4 {
            let deviation = self.variance(axis, scene, seen.confidence).sqrt();
            let filter = &mut self.filters[axis];
            let miss = (seen.measures[axis] - filter.value) / deviation;
            let weight = filter::weight(miss * miss);
            let (miss, error) = (miss * weight.sqrt(), error_variance(axis, area, seen.confidence));
            filter.correct(seen.measures[axis], error / weight.min(1.0));
            if is_settled && !was_parked {
                misses.excess[axis] += miss * miss - 1.0;
                misses.lag[axis] +=
                    if self.misses == 0 { miss * self.last_miss[axis] } else { 0.0 };
            } else if !is_settled && axis < 2 && self.number.is_some() {
                let found = filter.velocity.powi(2) + filter.velocity_variance * scene.noise[axis];
                let expected = TUNING.centre.speed.powi(2) * area * scene.speed[axis];
                scene.learn_speed(axis, found / expected);
            }
            (self.last_miss[axis], squares) = (miss, squares + miss * miss);
        }
        if is_settled {
            misses.count += f64::from(!was_parked);
            // The logarithm draws it back to the scene's.
            self.noise *= 1.0 + TUNING.own_noise_rate * (squares / 4.0 - 1.0 - self.noise.ln());
        }
        self.note(seen);
    }
}

impl Expectation<'_> {
    /// What is gained by taking `seen` for this track's box. It is no match unless that is positive.
    pub fn gain(&self, seen: &Candidate<'_>) -> f64 {
        let Self { track, edges, precisions, peak, .. } = *self;
        let squared = |axis: usize| {
            (seen.measures[axis] - track.filters[axis].value).powi(2) * precisions[axis]
        };
        let iou = boxes::iou(edges, seen.edges);
        let mut by_place = peak + TUNING.iou_weight * iou
            - filter::cost([squared(0), squared(1)])
            - TUNING.sides_weight * filter::cost([squared(2), squared(3)]);
        if by_place <= 0.0 || (seen.detection.is_weak && track.number.is_none()) {
            return 0.0;
        }
        if track.is_parked() && !track.is_at_anchor(seen.measures) {
            by_place -= (track.still / PARKED_AFTER).ln().min(MAX_DEPARTURE_COST);
        }
        if !track.votes.has(seen.detection.label) {
            by_place -= OTHER_LABEL_COST;
        }
        let by_confidence = TUNING.confidence_weight * seen.confidence.ln()
            - TUNING.change_weight * (seen.confidence - track.confidence).abs();
        // A faint box in just the right place is matched too, but only if no better one is.
        let mut sureness = by_place - TUNING.sure_gain;
        if track.misses == 0 {
            sureness = sureness.max(iou - TUNING.sure_iou);
        }
        // So is one that goes on as faint as it was, which may be all that a small model gives.
        if track.misses == 0 && seen.is_alone {
            let fall = (1.0 - seen.confidence / track.confidence).max(0.0);
            sureness = sureness.max(0.1 * by_place - TUNING.fall_weight * fall);
        }
        (by_place + by_confidence).max(0.05 * sureness)
    }
}
