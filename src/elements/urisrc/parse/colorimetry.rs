//! Lets a video stream's own colour description win over its container's, as in ffmpeg. GStreamer's
//! parsers do the opposite, and `qtdemux` of 1.22 reads every MP4 as limited range.

use std::sync::Arc;

use gst::prelude::*;
use parking_lot::Mutex;

use crate::elements::urisrc::stage::edit_caps;

const FIELD: &str = "colorimetry";

/// Call it with each element that `parsebin` makes.
pub fn prefer_the_streams_own(element: &gst::Element) {
    let reads_it =
        |it: gst::ElementFactory| ["h264parse", "h265parse"].contains(&it.name().as_str());
    let pads = element.static_pad("sink").zip(element.static_pad("src"));
    let Some((input, output)) = pads.filter(|_| element.factory().is_some_and(reads_it)) else {
        return;
    };
    let containers = Arc::new(Mutex::new(None::<String>));
    let fallback = containers.clone();
    edit_caps(&input, move |fields| {
        *containers.lock() = fields.get(FIELD).ok();
        fields.remove_field(FIELD);
    });
    edit_caps(&output, move |fields| {
        if !fields.has_field(FIELD) {
            fields.set_if_some(FIELD, fallback.lock().clone());
        }
    });
}
