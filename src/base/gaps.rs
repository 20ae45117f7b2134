//! What a source pad says while it has no frames, so that sinks preroll and muxers go on.

use std::time::Duration;

use cudavision_core::image::Format;
use gst::prelude::*;

use crate::caps::{self, Memory};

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

/// Pushes `event`, a gap, after provisional caps if the pad has none, and what `start_segment` sends.
pub fn push_gap(pad: &gst::Pad, start_segment: impl FnOnce(), event: Option<gst::Event>) {
    let caps = pad.current_caps().or_else(|| {
        provisional_caps(pad).inspect(|caps| _ = pad.push_event(gst::event::Caps::new(caps)))
    });
    // First, since the gap may be held up by another sink, which waits for these.
    preroll_sinks(pad);
    if let Some((_, event)) = caps.zip(event) {
        start_segment();
        pad.push_event(event);
    }
}

/// Encoders hold a gap back until their first frame, and one sink that never prerolls keeps the
/// whole pipeline from playing. So a sink that still waits is given a gap directly.
fn preroll_sinks(pad: &gst::Pad) {
    let mut outputs = vec![pad.clone()];
    let mut visited = 0;
    while let Some(output) = outputs.get(visited).cloned() {
        visited += 1;
        let Some(input) = output.peer() else { continue };
        for next in input.iterate_internal_links().into_iter().flatten() {
            if !outputs.contains(&next) {
                outputs.push(next);
            }
        }
        let sink = input.parent_element().filter(|element| element.is::<gst_base::BaseSink>());
        // One that has caps will get the gap too.
        let waits = |sink: &gst::Element| {
            sink.current_state() == gst::State::Ready
                && sink.pending_state() > gst::State::Ready
                && input.sticky_event::<gst::event::Caps>(0).is_none()
        };
        if let Some(sink) = sink.filter(waits) {
            // It returns only once all sinks have prerolled.
            sink.call_async(move |_| {
                _ = input.send_event(gst::event::Gap::builder(gst::ClockTime::ZERO).build())
            });
        }
    }
}

pub fn stream_start(pad: &gst::Pad, group: gst::GroupId) -> gst::Event {
    gst::event::StreamStart::builder(&pad.path_string()).group_id(group).build()
}

pub fn clock_time(duration: Duration) -> gst::ClockTime {
    duration.try_into().unwrap_or(gst::ClockTime::MAX)
}
