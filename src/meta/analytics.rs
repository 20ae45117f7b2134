//! Regions as the object detections of `GstAnalyticsRelationMeta`.

use cudavision_core::image::{Outline, Rect};
use gst_analytics::{
    AnalyticsMetaRefExt, AnalyticsODMtd, AnalyticsRelationMeta, AnalyticsRelationMetaODExt,
};

use super::Region;

pub fn add(frame: &mut gst::BufferRef, region: &Region<'_>, rect: Rect) {
    if frame.meta::<AnalyticsRelationMeta>().is_none() {
        AnalyticsRelationMeta::add(frame);
    }
    let mut meta = frame.meta_mut::<AnalyticsRelationMeta>().expect("it was added above");
    let [x, y, width, height] = [rect.x, rect.y, rect.width, rect.height].map(|side| side as i32);
    let confidence = region.confidence().unwrap_or(1.0) as f32;
    let label = glib::Quark::from_str(region.label());
    // It fails only for want of memory.
    let _ = meta.add_od_mtd(label, x, y, width, height, confidence);
}

pub fn regions(frame: &gst::BufferRef) -> Vec<Region<'static>> {
    let Some(meta) = frame.meta::<AnalyticsRelationMeta>() else { return Vec::new() };
    let region = |object: gst_analytics::AnalyticsMtdRef<'_, AnalyticsODMtd>| {
        let place = object.location().ok()?;
        let [x, y, width, height] = [place.x, place.y, place.w, place.h].map(f64::from);
        let label = object.obj_type().map_or("", |label| label.as_str().as_str());
        let mut region = Region::new(label, &Outline::upright([x, y, x + width, y + height]));
        region.set_confidence(place.loc_conf_lvl.into());
        Some(region)
    };
    meta.iter::<AnalyticsODMtd>().filter_map(region).collect()
}
