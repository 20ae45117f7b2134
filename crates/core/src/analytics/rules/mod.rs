//! Turns tracks into events, by lines, zones and ignored areas.

mod file;
mod shapes;
#[cfg(test)]
mod tests;
mod watch;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

pub use self::file::ParseError;
pub use self::shapes::{Direction, Point};
pub use self::watch::{Count, Object, Scene, Sighting, Watch};
use super::ClassFilter;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RuleKind {
    Line,
    Zone,
    Ignore,
}

impl RuleKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Line => "line",
            Self::Zone => "zone",
            Self::Ignore => "ignore",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Cameras {
    All,
    Source(u32),
    Named(Arc<str>),
}

impl std::fmt::Display for Cameras {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::All => write!(f, "every camera"),
            Self::Source(source) => write!(f, "source {source}"),
            Self::Named(name) => write!(f, "the camera {name:?}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub kind: RuleKind,
    /// It may be empty for an ignored area.
    pub name: Arc<str>,
    /// In fractions of the frame.
    pub points: Vec<Point>,
    pub classes: ClassFilter,
    pub cameras: Cameras,
    pub dwell: Option<Duration>,
}

/// The rules of all cameras.
#[derive(Debug)]
pub struct Rules(Vec<Arc<Rule>>);

impl Rules {
    pub fn parse(text: &str) -> Result<Self, ParseError> {
        Ok(Self(file::parse(text)?.into_iter().map(Arc::new).collect()))
    }

    /// With no line and no zone, the whole frame becomes a zone.
    pub fn or_whole_frame(mut self) -> Self {
        if self.iter().all(|rule| rule.kind == RuleKind::Ignore) {
            self.0.push(Arc::new(Rule {
                kind: RuleKind::Zone,
                name: "frame".into(),
                points: vec![[0.0, 0.0], [1.0, 0.0], [1.0, 1.0], [0.0, 1.0]],
                classes: ClassFilter::default(),
                cameras: Cameras::All,
                dwell: None,
            }));
        }
        self
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Rule>> {
        self.0.iter()
    }

    pub fn of_camera(&self, source: u32, camera: Option<&str>) -> Vec<Arc<Rule>> {
        let applies = |rule: &&Arc<Rule>| match &rule.cameras {
            Cameras::All => true,
            Cameras::Source(wanted) => *wanted == source,
            Cameras::Named(name) => camera == Some(name),
        };
        self.iter().filter(applies).cloned().collect()
    }

    /// A rule that is for none of these sources and names.
    pub fn stray<'a>(
        &self,
        cameras: impl Iterator<Item = (u32, Option<&'a str>)>,
    ) -> Option<&Rule> {
        let ways = |(source, name): (_, Option<&str>)| {
            [Some(Cameras::Source(source)), name.map(|name| Cameras::Named(name.into()))]
        };
        let known: HashSet<_> = cameras.flat_map(ways).flatten().chain([Cameras::All]).collect();
        self.iter().find(|rule| !known.contains(&rule.cameras)).map(|rule| &**rule)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKind {
    Enter,
    Exit,
    Dwell,
    Cross(Direction),
}

impl EventKind {
    /// Its `type` and its `direction`.
    pub fn names(self) -> (&'static str, Option<&'static str>) {
        match self {
            Self::Enter => ("enter", None),
            Self::Exit => ("exit", None),
            Self::Dwell => ("dwell", None),
            Self::Cross(Direction::Left) => ("cross", Some("left")),
            Self::Cross(Direction::Right) => ("cross", Some("right")),
        }
    }

    pub fn named(names: (&str, Option<&str>)) -> Option<Self> {
        let [left, right] = [Direction::Left, Direction::Right].map(Self::Cross);
        [Self::Enter, Self::Exit, Self::Dwell, left, right]
            .into_iter()
            .find(|it| it.names() == names)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub kind: EventKind,
    pub rule: Arc<str>,
    pub track: u64,
    pub label: Arc<str>,
}
