//! What a source pad says while it has no frames, so that sinks preroll and muxers go on.

use std::time::Duration;

use gst::prelude::*;

use super::caps::{self, Memory};
use crate::image::Format;

/// Between two gap events.
pub const GAP_PERIOD: Duration = Duration::from_millis(250);

/// Caps for a video pad that has not had a frame yet. GStreamer allows no segment before the
/// first caps, and no gap before a segment.
pub fn provisional_caps(pad: &gst::Pad) -> Option<gst::Caps> {
    let offered = caps::in_memories(&[caps::video(Format::all())], &[Memory::System, Memory::Cuda]);
    let chosen = caps::choose(&offered, pad, |fields| {
        fields.fixate_field_nearest_int("width", 320);
        fields.fixate_field_nearest_int("height", 240);
        fields.fixate_field_nearest_fraction("framerate", (25, 1));
        if fields.has_field("pixel-aspect-ratio") {
            fields.fixate_field_nearest_fraction("pixel-aspect-ratio", (1, 1));
        }
    });
    Some(chosen).filter(|caps| !caps.is_empty() && pad.is_linked())
}

pub fn stream_start(pad: &gst::Pad, group: gst::GroupId) -> gst::Event {
    gst::event::StreamStart::builder(&pad.path_string()).group_id(group).build()
}

pub fn clock_time(duration: Duration) -> gst::ClockTime {
    duration.try_into().unwrap_or(gst::ClockTime::MAX)
}
