//! How a camera is doing, and when one that has failed is tried again. Time is an argument.

use std::time::{Duration, Instant};

use crate::store::Event;

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LAST_RETRY: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
pub enum Stream {
    Analysed,
    /// The one of `record-uri`.
    Recorded,
}

impl Stream {
    /// What the types of its events start with.
    pub fn prefix(self) -> &'static str {
        match self {
            Self::Analysed => "",
            Self::Recorded => "record-",
        }
    }
}

#[derive(Default)]
pub struct Health {
    /// As `cudaurisrc` names it, or `failed`.
    pub connection: String,
    /// Why it does not play. It stays while the camera connects again.
    pub reason: Option<String>,
    /// Whether its last event was `offline`, which may have been before the program started.
    is_offline: bool,
    failures: u32,
    failed_at: Option<Instant>,
}

impl Health {
    pub fn new(is_offline: bool) -> Self {
        Self { is_offline, ..Self::default() }
    }

    /// Gives the event, if the camera has gone or come back.
    pub fn learn(&mut self, camera: &str, connection: &str, reason: Option<&str>) -> Option<Event> {
        self.connection = connection.into();
        let is_playing = connection == "playing";
        if !is_playing && reason.is_none() {
            return None;
        }
        self.reason = reason.filter(|_| !is_playing).map(crate::log::clean);
        let kind = if is_playing { "online" } else { "offline" };
        let has_changed = std::mem::replace(&mut self.is_offline, !is_playing) == is_playing;
        has_changed.then(|| Event::of_state(kind, Some(camera), self.reason.as_deref()))
    }

    /// Notes that its elements have failed.
    pub fn fail(&mut self, now: Instant) {
        let is_repeat = self.failed_at.is_some_and(|last| now - last < 2 * LAST_RETRY);
        (self.failures, self.failed_at) =
            (if is_repeat { self.failures + 1 } else { 0 }, Some(now));
    }

    pub fn may_start(&self, now: Instant) -> bool {
        let pause = (FIRST_RETRY * (1 << self.failures.min(16))).min(LAST_RETRY);
        self.failed_at.is_none_or(|last| now >= last + pause)
    }

    /// Its settings have changed, which may be the cure.
    pub fn forgive(&mut self) {
        self.failed_at = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outage_is_two_events_however_often_it_is_retried() {
        let (mut health, refused) = (Health::default(), ("retrying", Some("refused")));
        let steps = [
            ("connecting", None),
            ("playing", None),
            refused,
            ("connecting", None),
            refused,
            ("playing", None),
        ];
        let events = steps.iter().filter_map(|it| health.learn("a", it.0, it.1));
        assert_eq!(Vec::from_iter(events.map(|it| it.kind)), ["offline", "online"]);
    }

    #[test]
    fn the_pause_doubles_up_to_a_minute_and_is_forgotten() {
        let (mut health, mut now) = (Health::default(), Instant::now());
        for (pause, played) in
            [(1, 0), (2, 0), (4, 0), (8, 0), (16, 0), (32, 0), (60, 0), (60, 600), (1, 0)]
        {
            health.fail(now);
            now += Duration::from_secs(pause);
            assert!(health.may_start(now) && !health.may_start(now - Duration::from_millis(1)));
            now += Duration::from_secs(played);
        }
    }
}
