//! What the elements of a detection chain ask of each other.

use gst::prelude::*;

const WEAK: &str = "CudaVisionWeakRegions";
const LABELS: &str = "CudaVisionLabels";
const ORIGINAL_CAPS: &str = "CudaVisionOriginalCaps";

fn fields_of<'a>(query: &'a mut gst::QueryRef, name: &str) -> Option<&'a mut gst::StructureRef> {
    query.structure().is_some_and(|fields| fields.name() == name).then(|| query.structure_mut())
}

/// Whether there is a tracker behind the source pad `pad`.
pub fn has_use_for_weak_regions(pad: &gst::Pad) -> bool {
    pad.peer_query(&mut gst::query::Custom::new(gst::Structure::new_empty(WEAK)))
}

pub fn is_about_weak_regions(query: &mut gst::QueryRef) -> bool {
    fields_of(query, WEAK).is_some()
}

/// The labels of the detector ahead of the sink pad `pad`. It has none if it gives only numbers.
pub fn labels_ahead_of(pad: &gst::Pad) -> Option<Vec<String>> {
    let mut query = gst::query::Custom::new(gst::Structure::new_empty(LABELS));
    let fields = pad.peer_query(&mut query).then(|| query.structure())??;
    fields.get("labels").ok()
}

/// Gives whether there is an answer, or `None` if `query` asks for something else.
pub fn answer_labels(
    query: &mut gst::QueryRef,
    labels: impl FnOnce() -> Option<Vec<String>>,
) -> Option<bool> {
    fields_of(query, LABELS).map(|fields| labels().map(|it| fields.set("labels", it)).is_some())
}

/// The caps that a camera's original frames will have, if they are known ahead of the sink pad `pad`.
pub fn original_caps_ahead_of(pad: &gst::Pad, source: u32) -> Option<gst::Caps> {
    let question = gst::Structure::builder(ORIGINAL_CAPS).field("source", source).build();
    let mut query = gst::query::Custom::new(question);
    let fields = pad.peer_query(&mut query).then(|| query.structure())??;
    fields.get("caps").ok()
}

/// Gives whether there is an answer, or `None` if `query` asks for something else.
pub fn answer_original_caps(
    query: &mut gst::QueryRef,
    caps_of: impl FnOnce(u32) -> Option<gst::Caps>,
) -> Option<bool> {
    let fields = fields_of(query, ORIGINAL_CAPS)?;
    Some(fields.get("source").ok().and_then(caps_of).map(|it| fields.set("caps", it)).is_some())
}
