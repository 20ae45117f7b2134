//! One camera's rules, and where each of its tracks stands with them.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::shapes::{Direction, Line, Point, Polygon};
use super::{Event, EventKind, Rule, RuleKind};
use crate::analytics::{Pace, Step};
use crate::image::Size;

/// A foot within this share of its box's height from a line or a side has not changed sides.
const DEAD_BAND: f64 = 0.1;
/// How long a track may be missing if its tracker does not say when it ends.
const MAX_AGE: Duration = Duration::from_secs(2);
/// So many such tracks are remembered after that, in case they return beyond a line.
const MAX_MISSING: usize = 256;

/// A region.
#[derive(Clone, Copy, Default)]
pub struct Object<'a> {
    /// Left, top, right and bottom.
    pub edges: [f64; 4],
    pub label: &'a str,
    pub class: Option<u32>,
    pub track: Option<u64>,
    /// Its place is a guess, so it changes no sides.
    pub is_predicted: bool,
}

pub struct Scene<'a> {
    pub time: Option<Duration>,
    pub size: Size,
    pub is_skipped: bool,
    pub objects: &'a [Object<'a>],
    /// All tracks that have not ended, if the tracker says so.
    pub live_tracks: Option<&'a HashSet<u64>>,
}

#[derive(Debug, PartialEq)]
pub enum Sighting {
    Ignored,
    /// The names of the zones that it is in.
    In(Vec<Arc<str>>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Count {
    /// A line's crossings.
    pub left: u64,
    pub right: u64,
    /// The tracks that are in a zone.
    pub occupancy: u64,
}

enum Shape {
    Line(Line),
    Area(Polygon),
}

struct Placed {
    rule: Arc<Rule>,
    shape: Shape,
    count: Count,
}

impl Placed {
    fn new(rule: Arc<Rule>, size: Size, count: Count) -> Self {
        let shape = match rule.kind {
            RuleKind::Line => Shape::Line(Line::new(&rule.points, size)),
            _ => Shape::Area(Polygon::new(&rule.points, size)),
        };
        Self { rule, shape, count }
    }

    /// `Some` if the object is in this ignored area, with whether it is clear of the dead band.
    fn ignores(&self, object: &Object<'_>) -> Option<bool> {
        let (RuleKind::Ignore, Shape::Area(area)) = (self.rule.kind, &self.shape) else {
            return None;
        };
        let (foot, band) = foot_of(object);
        let is_in = area.contains(foot) && self.rule.classes.takes(object.label, object.class);
        is_in.then(|| area.holds(foot, band).is_some())
    }

    fn count(&mut self, kind: EventKind, track: u64, label: &Arc<str>) -> Event {
        match kind {
            EventKind::Enter => self.count.occupancy += 1,
            EventKind::Exit => self.count.occupancy -= 1,
            EventKind::Dwell => {}
            EventKind::Cross(Direction::Left) => self.count.left += 1,
            EventKind::Cross(Direction::Right) => self.count.right += 1,
        }
        Event { kind, rule: self.rule.name.clone(), track, label: label.clone() }
    }
}

/// Where a track stands with a rule.
#[derive(Clone, Copy, Default)]
enum Standing {
    #[default]
    Outside,
    /// Its last foot that had a side of the line, in fractions of the frame.
    Beside(Point),
    /// When it is due its `dwell`, if it still is.
    Inside(Option<Duration>),
}

#[derive(Default)]
struct Visitor {
    label: Arc<str>,
    /// One for each rule.
    standings: Vec<Standing>,
    /// The number of its last frame, and the time since then, not counting skipped frames.
    last_frame: u64,
    age: Duration,
}

impl Visitor {
    fn leave(&mut self, track: u64, rules: &mut [Placed], events: &mut Vec<Event>) {
        for (standing, placed) in self.standings.iter_mut().zip(rules) {
            if let Standing::Inside(_) = standing {
                *standing = Standing::Outside;
                events.push(placed.count(EventKind::Exit, track, &self.label));
            }
        }
    }
}

/// Also gives the dead band.
fn foot_of(&Object { edges: [left, top, right, bottom], .. }: &Object<'_>) -> (Point, f64) {
    ([(left + right) / 2.0, bottom], DEAD_BAND * (bottom - top))
}

pub struct Watch {
    rules: Vec<Placed>,
    size: Size,
    visitors: BTreeMap<u64, Visitor>,
    missing: VecDeque<(u64, Visitor)>,
    pace: Pace,
    /// A time that never goes back.
    now: Duration,
    frames: u64,
    events: Vec<Event>,
}

impl Watch {
    pub fn new(size: Size) -> Self {
        let (rules, visitors, missing, pace, now, frames, events) = Default::default();
        Self { rules, size, visitors, missing, pace, now, frames, events }
    }

    /// Rules that are unchanged keep their counts and their tracks. The other zones are left.
    pub fn set_rules(&mut self, rules: Vec<Arc<Rule>>) {
        let place_of = |rule: &Arc<Rule>| self.rules.iter().position(|old| old.rule == *rule);
        let places = Vec::from_iter(rules.iter().map(place_of));
        let counts = Vec::from_iter(places.iter().map(|it| it.map(|old| self.rules[old].count)));
        let missing = self.missing.iter_mut().map(|(track, visitor)| (&*track, visitor));
        for (&track, visitor) in self.visitors.iter_mut().chain(missing) {
            let take =
                |old: &Option<usize>| old.map(|it| std::mem::take(&mut visitor.standings[it]));
            let kept = places.iter().map(take).map(Option::unwrap_or_default).collect();
            visitor.leave(track, &mut self.rules, &mut self.events);
            visitor.standings = kept;
        }
        let place =
            |(rule, count): (_, Option<_>)| Placed::new(rule, self.size, count.unwrap_or_default());
        self.rules = rules.into_iter().zip(counts).map(place).collect();
    }

    pub fn counts(&self) -> impl Iterator<Item = (&Rule, Count)> {
        self.rules.iter().map(|placed| (&*placed.rule, placed.count))
    }

    /// The longest time between two of the camera's frames that is no outage, once that is known.
    pub fn longest_gap(&self) -> Option<Duration> {
        self.pace.longest_gap()
    }

    /// What has happened since the last call.
    pub fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.events)
    }

    /// The stream has ended or broken off, so every track leaves its zones.
    pub fn end(&mut self) {
        self.missing.clear();
        for (track, mut visitor) in std::mem::take(&mut self.visitors) {
            visitor.leave(track, &mut self.rules, &mut self.events);
        }
    }

    /// Takes a frame, and says of each object where it is.
    pub fn see(&mut self, scene: &Scene<'_>) -> Vec<Sighting> {
        if std::mem::replace(&mut self.size, scene.size) != scene.size {
            self.set_rules(self.rules.iter().map(|placed| placed.rule.clone()).collect());
        }
        let (elapsed, is_break) = match self.pace.step(scene.time) {
            Step::Next(elapsed) => (elapsed, false),
            Step::Outage(elapsed) => (elapsed, elapsed > MAX_AGE && scene.live_tracks.is_none()),
            Step::Back => (Duration::ZERO, true),
        };
        if is_break {
            self.end();
        }
        (self.now, self.frames) = (self.now.saturating_add(elapsed), self.frames + 1);
        let mut ignored = HashSet::new();
        let sight = |object: &Object<'_>| {
            if let Some(is_deep) = self.rules.iter().filter_map(|it| it.ignores(object)).max() {
                // One who stands on the area's edge is followed on, and does not come and go.
                match object.track.filter(|track| !is_deep && self.visitors.contains_key(track)) {
                    Some(track) => drop(self.follow(track, object)),
                    None => ignored.extend(object.track),
                }
                return Sighting::Ignored;
            }
            Sighting::In(object.track.map(|track| self.follow(track, object)).unwrap_or_default())
        };
        let sightings = scene.objects.iter().map(sight).collect();
        self.age(scene, &ignored, if scene.is_skipped { Duration::ZERO } else { elapsed });
        sightings
    }

    /// Gives the zones that the track is in.
    fn follow(&mut self, track: u64, object: &Object<'_>) -> Vec<Arc<str>> {
        let visitor = self.visitors.entry(track).or_insert_with(|| {
            let known = self.missing.iter().position(|&(missing, _)| missing == track);
            known.and_then(|it| self.missing.remove(it)).unwrap_or_default().1
        });
        visitor.standings.resize(self.rules.len(), Standing::Outside);
        if *visitor.label != *object.label {
            visitor.label = object.label.into();
        }
        // A second region with the same track would make it leap back and forth.
        let is_first = std::mem::replace(&mut visitor.last_frame, self.frames) != self.frames;
        let is_seen = is_first && !object.is_predicted;
        visitor.age = Duration::ZERO;

        let (foot, band) = foot_of(object);
        let (frame, mut zones) = ([self.size.width, self.size.height].map(f64::from), Vec::new());
        for (placed, standing) in self.rules.iter_mut().zip(&mut visitor.standings) {
            let (rule, mut happened) = (&placed.rule, Vec::new());
            let is_taken = || rule.classes.takes(object.label, object.class);
            match (&placed.shape, *standing) {
                _ if !is_seen || rule.kind == RuleKind::Ignore => {}
                (Shape::Line(line), _) if line.is_within(foot, band) || !is_taken() => {}
                (Shape::Line(line), before) => {
                    *standing = Standing::Beside([0, 1].map(|axis| foot[axis] / frame[axis]));
                    if let Standing::Beside(last) = before {
                        let last = [0, 1].map(|axis| last[axis] * frame[axis]);
                        happened.extend(
                            line.crossings(last, foot, band).into_iter().map(EventKind::Cross),
                        );
                    }
                }
                (Shape::Area(zone), Standing::Inside(_)) => {
                    if zone.holds(foot, band) == Some(false) {
                        *standing = Standing::Outside;
                        happened.push(EventKind::Exit);
                    }
                }
                (Shape::Area(zone), _) => {
                    if zone.holds(foot, band) == Some(true) && is_taken() {
                        *standing =
                            Standing::Inside(rule.dwell.map(|it| self.now.saturating_add(it)));
                        happened.push(EventKind::Enter);
                    }
                }
            }
            if let Standing::Inside(due) = standing {
                happened.extend(due.take_if(|due| *due <= self.now).map(|_| EventKind::Dwell));
                zones.push(rule.name.clone());
            }
            self.events
                .extend(happened.into_iter().map(|it| placed.count(it, track, &visitor.label)));
        }
        zones
    }

    /// Ends the tracks that have gone.
    fn age(&mut self, scene: &Scene<'_>, ignored: &HashSet<u64>, elapsed: Duration) {
        let has_gone = |track: &u64, visitor: &mut Visitor| {
            if visitor.last_frame == self.frames {
                return false;
            }
            visitor.age += elapsed;
            match scene.live_tracks.filter(|_| !ignored.contains(track)) {
                Some(live) => !live.contains(track),
                // At a low rate a single missed frame may be longer than that.
                None => visitor.age > MAX_AGE && visitor.age > elapsed,
            }
        };
        for (track, mut visitor) in self.visitors.extract_if(.., has_gone) {
            visitor.leave(track, &mut self.rules, &mut self.events);
            if scene.live_tracks.is_none_or(|live| live.contains(&track)) {
                self.missing.truncate(MAX_MISSING - 1);
                self.missing.push_front((track, visitor));
            }
        }
    }
}
