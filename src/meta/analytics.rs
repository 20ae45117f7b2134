//! Regions as the object detections of `GstAnalyticsRelationMeta`, and tracks as its tracking data.

use std::collections::{BTreeMap, HashMap};

use cudavision_core::image::{Outline, Rect};
use gst_analytics::{
    AnalyticsMetaRefExt, AnalyticsODMtd, AnalyticsRelationMeta, AnalyticsRelationMetaODExt,
    AnalyticsRelationMetaTrackingExt, AnalyticsTrackingMtd, RelTypes,
};
use gst_video::VideoRegionOfInterestMeta as RoiMeta;

use super::fields::RULES;
use super::{Region, identity, region, roi};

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

/// Whether `cudarules` may have removed regions, which this meta cannot forget.
pub fn is_outdated(frame: &gst::BufferRef) -> bool {
    identity::notes_of(frame).is_some_and(|notes| RULES.is_in(notes))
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

/// Relates each tracked region's detection to tracking data with its number, unless that is there.
pub fn relate_tracks(frame: &mut gst::BufferRef) {
    let Some(meta) = frame.meta::<AnalyticsRelationMeta>() else { return };
    let tracked = |roi: gst::MetaRef<'_, RoiMeta>| {
        let Rect { x, y, width, height } = roi::rect_of(&roi);
        Some((
            Region::from(roi.param(region::NAME)?).track()?,
            [x, y, width, height].map(|it| it as i32),
        ))
    };
    let mut tracks: BTreeMap<_, _> = frame.iter_meta().filter_map(tracked).collect();
    meta.iter::<AnalyticsTrackingMtd>().for_each(|known| _ = tracks.remove(&known.info().0));
    let mut objects = HashMap::new();
    for object in meta.iter::<AnalyticsODMtd>().filter(|_| !tracks.is_empty()) {
        if let Ok(place) = object.location() {
            objects.entry([place.x, place.y, place.w, place.h]).or_insert(object.id());
        }
    }
    let pts = frame.pts().unwrap_or_default();
    let mut meta = frame.meta_mut::<AnalyticsRelationMeta>().expect("it was found above");
    for (track, object) in tracks.iter().filter_map(|(it, rect)| Some((it, objects.get(rect)?))) {
        // These fail only for want of memory.
        if let Ok(id) = meta.add_tracking_mtd(*track, pts).map(|added| added.id()) {
            let _ = meta.set_relation(RelTypes::RELATE_TO, *object, id);
        }
    }
}
