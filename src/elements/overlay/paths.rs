//! The lines that are no box: tracks' trails, and rules.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use cudavision_core::analytics::rules::{Count, RuleKind};
use cudavision_core::analytics::{Pace, Step};
use cudavision_core::image::Size;
use cudavision_core::ops::overlay::Path;

use super::{class_named, class_of};
use crate::meta::{Region, rules};

/// A trail has at most so many points, however long it is.
const POINTS: u32 = 12;

type Point = (f64, f64);

pub struct Trails {
    length: Duration,
    pace: Pace,
    now: Duration,
    /// Where each track's foot has been, and when.
    feet: HashMap<u64, VecDeque<(Duration, Point)>>,
}

impl Trails {
    pub fn new(length: Duration) -> Self {
        Self { length, pace: Pace::default(), now: Duration::ZERO, feet: HashMap::new() }
    }

    /// Takes a frame's regions, and gives their trails.
    pub fn follow(&mut self, time: Option<Duration>, regions: &[Region<'_>]) -> Vec<Path> {
        self.now = self.now.saturating_add(match self.pace.step(time) {
            Step::Next(elapsed) | Step::Outage(elapsed) => elapsed,
            Step::Back => self.length,
        });
        let (now, length) = (self.now, self.length);
        self.feet.retain(|_, feet| {
            feet.retain(|&(then, _)| now - then < length);
            !feet.is_empty()
        });
        let trail = |region: &Region<'_>| {
            let (track, [left, _, right, bottom]) = (region.track()?, region.bounds()?);
            let (feet, foot) =
                (self.feet.entry(track).or_default(), ((left + right) / 2.0, bottom));
            let points = feet.iter().map(|&(_, point)| point).chain([foot]).collect();
            // A guess may be wrong, and would stay in the trail.
            if !region.is_predicted()
                && feet.back().is_none_or(|&(then, _)| now - then >= length / POINTS)
            {
                feet.push_back((now, foot));
            }
            Some(Path { points, class: class_of(region), caption: String::new() })
        };
        regions.iter().filter_map(trail).collect()
    }
}

/// The rules of `picture`, which is of `size`, with their counts.
pub fn of_rules(picture: &gst::BufferRef, size: Size) -> Vec<Path> {
    let mut paths = Vec::new();
    for (list, to_picture) in rules::on_picture(picture, size) {
        paths.extend(list.iter().map(|rule| {
            let (Count { left, right, occupancy }, name) = (rule.count, rule.name);
            let mut points =
                Vec::from_iter(rule.points.iter().map(|&[x, y]| to_picture.apply(x, y)));
            points.extend(points.first().copied().filter(|_| rule.kind != RuleKind::Line));
            let caption = match rule.kind {
                RuleKind::Line => {
                    let [to_left, to_right] = arrows(&points);
                    format!("{name} {to_left} {left} {to_right} {right}")
                }
                RuleKind::Zone => format!("{name} {occupancy}"),
                RuleKind::Ignore => "ignored".into(),
            };
            Path { points, class: class_named(name), caption }
        }));
    }
    paths
}

/// The ways on the picture that lead to a line's left and to its right.
fn arrows(points: &[Point]) -> [char; 2] {
    let [(x0, y0), (x1, y1), ..] = *points else { return ['<', '>'] };
    match ((y1 - y0).abs() > (x1 - x0).abs(), y1 > y0, x1 > x0) {
        (true, true, _) => ['→', '←'],
        (true, false, _) => ['←', '→'],
        (false, _, true) => ['↑', '↓'],
        (false, _, false) => ['↓', '↑'],
    }
}
