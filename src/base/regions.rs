//! A slot's regions, which are floats in source pixels, as metas on video.

use gst_video::VideoRegionOfInterestMeta;

use crate::image::Size;

/// Each region is rounded and clipped to the frame, and keeps all its fields in the parameters
/// named `detection`. One that has no box, or lies outside the frame, is left out.
pub fn attach(regions: &[gst::Structure], frame: &mut gst::BufferRef, size: Size) {
    for region in regions {
        let span = |start, length, side: u32| {
            let (start, length) = (region.get::<f64>(start).ok()?, region.get::<f64>(length).ok()?);
            let is_inside = length > 0.0 && start < side.into() && start + length > 0.0;
            let first = (start.round() as u32).min(side - 1);
            let end = ((start + length).round() as u32).clamp(first + 1, side);
            is_inside.then_some((first, end - first))
        };
        let (Some((x, width)), Some((y, height))) =
            (span("x", "width", size.width), span("y", "height", size.height))
        else {
            continue;
        };
        let label = region.get::<&str>("label").unwrap_or_default();
        let mut parameters = region.clone();
        parameters.set_name("detection");
        VideoRegionOfInterestMeta::add(frame, label, (x, y, width, height)).add_param(parameters);
    }
}
