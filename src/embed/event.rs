//! What `cudarules` has found, as plain values.

use std::time::{Duration, SystemTime};

use cudavision_core::analytics::rules;

use crate::meta::{Stamp, events};

/// A track has crossed a line, or entered, left or stayed in a zone.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Event {
    /// Its `type`: "cross", "enter", "exit" or "dwell".
    pub kind: &'static str,
    /// The name of the line or the zone.
    pub rule: String,
    pub track: u64,
    /// Empty if the track has none.
    pub label: String,
    /// The side that a crossing ends on: "left" or "right".
    pub direction: Option<&'static str>,
    /// These four are as in [`Slot`](super::Slot). An event with no frame has those of its camera's last.
    pub source: u32,
    pub camera: Option<String>,
    pub pts: Option<gst::ClockTime>,
    pub time: Option<SystemTime>,
}

impl Event {
    /// The event in a message from a pipeline's bus. Unlike samples, the bus also has those with no
    /// frame, such as the exits at the end of a stream.
    pub fn from_message(message: &gst::MessageRef) -> Option<Self> {
        events::of_message(message).map(|(stamp, event)| Self::new(stamp, &event))
    }

    pub(super) fn new(
        Stamp { source, camera, pts, time, .. }: Stamp,
        event: &rules::Event,
    ) -> Self {
        let ((kind, direction), track) = (event.kind.names(), event.track);
        let (rule, label) = (event.rule.to_string(), event.label.to_string());
        let time = time.map(|time| SystemTime::UNIX_EPOCH + Duration::from(time));
        Self { kind, rule, track, label, direction, source, camera, pts, time }
    }
}
