//! What a source pad says while it has no frames, so that sinks preroll and muxers go on.

use std::time::Duration;

use cudavision_core::image::Format;
use gst::prelude::*;

use super::pads;
use crate::caps::{self, Memory};
use crate::log::log;

/// Between two gap events.
pub const GAP_PERIOD: Duration = Duration::from_millis(250);
/// How long a camera that has not failed yet may be quiet before it counts as silent.
pub const SILENCE: Duration = Duration::from_secs(2);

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
    // Encoders hold a gap back until their first frame, so a sink with no caps will not get it. This
    // comes first, since the gap may be held up by another sink, which waits for these.
    preroll_sinks(pad, |input| !input.has_current_caps());
    if let Some((_, event)) = caps.zip(event) {
        start_segment();
        pad.push_event(event);
    }
}

/// One sink that never prerolls keeps the whole pipeline from playing. So each sink behind `pad`
/// that still waits, and whose pad `is_stuck`, is given a gap directly.
pub fn preroll_sinks(pad: &gst::Pad, is_stuck: impl Fn(&gst::Pad) -> bool) {
    for input in pads::linked_to(pad, |_| true).into_iter().filter(pads::is_of_sink) {
        let waits = |sink: &gst::Element| {
            sink.current_state() == gst::State::Ready && sink.pending_state() > gst::State::Ready
        };
        if let Some(sink) = input.parent_element().filter(|sink| waits(sink) && is_stuck(&input)) {
            log!(debug, pad, "Prerolling {} with a gap", sink.name());
            // It returns only once all sinks have prerolled.
            sink.call_async(move |_| {
                _ = input.send_event(gst::event::Gap::builder(gst::ClockTime::ZERO).build())
            });
        }
    }
}

/// Whether a live `pad` is to leave a latency query unanswered for now. A mixer that gets an answer
/// starts by the clock, and with no caps from us it would start at a size of its own.
pub fn withholds_latency(pad: &gst::Pad) -> bool {
    owes_caps_to::<gst_base::AggregatorPad>(pad)
}

/// Whether `pad` has sent no caps yet, and feeds a pad of that type.
pub fn owes_caps_to<Input: StaticType>(pad: &gst::Pad) -> bool {
    // A request pad ends the walk: beyond it the stream is no longer ours alone.
    let passes = |input: &gst::Pad| {
        input.pad_template().is_none_or(|it| it.presence() != gst::PadPresence::Request)
    };
    // A pad has its caps before it has sent them, and its segment only afterwards.
    let has_sent_caps =
        pad.has_current_caps() && pad.sticky_event::<gst::event::Segment>(0).is_some();
    !has_sent_caps && pads::linked_to(pad, passes).iter().any(|input| input.is::<Input>())
}

pub fn stream_start(pad: &gst::Pad, group: gst::GroupId) -> gst::Event {
    gst::event::StreamStart::builder(&pad.path_string()).group_id(group).build()
}

pub fn clock_time(duration: Duration) -> gst::ClockTime {
    duration.try_into().unwrap_or(gst::ClockTime::MAX)
}
