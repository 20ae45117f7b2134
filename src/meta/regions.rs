//! Regions: structures of floats in source pixels, and the metas that they are on video.

use cudavision_core::image::{Affine, Outline, Rect, Size};
use gst_video::VideoRegionOfInterestMeta;

const PARAMETERS: &str = "detection";
const BOX_FIELDS: [&str; 4] = ["x", "y", "width", "height"];

pub fn new(label: &str, outline: &Outline) -> gst::Structure {
    let mut region = gst::Structure::builder(PARAMETERS).field("label", label).build();
    set_outline(&mut region, outline);
    region
}

fn set_outline(region: &mut gst::StructureRef, outline: &Outline) {
    let [left, top, right, bottom] = outline.edges;
    for (name, value) in BOX_FIELDS.into_iter().zip([left, top, right - left, bottom - top]) {
        region.set(name, value);
    }
    region.set_if_some("angle", outline.angle);
    if !outline.keypoints.is_empty() {
        region.set(
            "keypoints",
            gst::Array::new(outline.keypoints.iter().map(|&it| gst::Array::new(it))),
        );
    }
}

/// Without its key points.
fn box_of(region: &gst::StructureRef) -> Option<Outline> {
    let [x, y, width, height] = BOX_FIELDS.map(|name| region.get::<f64>(name).ok());
    let edges = [x?, y?, x? + width?, y? + height?];
    Some(Outline { angle: number(region, "angle"), ..Outline::upright(edges) })
}

/// None unless each is x, y and perhaps a confidence.
pub fn keypoints_of(region: &gst::StructureRef) -> Vec<[f64; 3]> {
    let point = |value: &glib::SendValue| {
        let numbers = value.get::<gst::ArrayRef>().ok()?;
        let confidence = numbers.get(2).map_or(Some(1.0), |it| finite(it));
        Some([finite(numbers.first()?)?, finite(numbers.get(1)?)?, confidence?])
    };
    let points = region.get::<gst::ArrayRef>("keypoints").ok();
    points.and_then(|points| points.iter().map(point).collect()).unwrap_or_default()
}

pub fn outline_of(region: &gst::StructureRef) -> Option<Outline> {
    Some(Outline { keypoints: keypoints_of(region), ..box_of(region)? })
}

fn finite(value: &glib::Value) -> Option<f64> {
    value.transform::<f64>().ok()?.get::<f64>().ok().filter(|number| number.is_finite())
}

/// A field of any numeric type, if it is finite.
pub fn number(region: &gst::StructureRef, name: &str) -> Option<f64> {
    finite(region.value(name).ok()?)
}

/// `region` as it lies in a source of `size`, if any of it does.
pub fn mapped(mut region: gst::Structure, to_source: Affine, size: Size) -> Option<gst::Structure> {
    let outline = outline_of(&region)?.mapped(to_source, size)?;
    set_outline(&mut region, &outline);
    if let Some(area) = number(&region, "area") {
        let [a, b, _, c, d, _] = to_source.0;
        region.set("area", area * (a * d - b * c).abs());
    }
    // A centroid is a mean of pixels' numbers, and the matrix works on their edges.
    if let Some((x, y)) = number(&region, "cx").zip(number(&region, "cy")) {
        let (x, y) = to_source.apply(x + 0.5, y + 0.5);
        region.set("cx", x - 0.5);
        region.set("cy", y - 0.5);
    }
    Some(region)
}

/// Around its box, rounded and clipped to the frame; `None` if it has no box, or lies outside.
pub fn rect_of(region: &gst::StructureRef, size: Size) -> Option<Rect> {
    let [left, top, right, bottom] = box_of(region)?.bounds();
    let span = |start: f64, end: f64, side: u32| {
        let is_inside = end > start && start < side.into() && end > 0.0;
        let first = (start.round() as u32).min(side - 1);
        is_inside.then(|| (first, (end.round() as u32).clamp(first + 1, side) - first))
    };
    let ((x, width), (y, height)) =
        span(left, right, size.width).zip(span(top, bottom, size.height))?;
    Some(Rect::new(x, y, width, height))
}

pub fn label_of(region: &gst::StructureRef) -> &str {
    region.get("label").unwrap_or_default()
}

/// Each region keeps all its fields in the parameters named `detection`.
pub fn attach(regions: Vec<gst::Structure>, frame: &mut gst::BufferRef, size: Size) {
    for mut region in regions {
        let Some(rect) = rect_of(&region, size) else { continue };
        #[cfg(feature = "analytics")]
        crate::meta::analytics::add(frame, &region, rect);
        region.set_name(PARAMETERS);
        let rect = (rect.x, rect.y, rect.width, rect.height);
        VideoRegionOfInterestMeta::add(frame, label_of(&region), rect).add_param(region);
    }
}

/// The regions of a video frame of `size`, whichever element found them.
pub fn on_frame(frame: &gst::BufferRef, size: Size) -> Vec<gst::Structure> {
    let read = |meta: gst::MetaRef<'_, VideoRegionOfInterestMeta>| {
        let (x, y, width, height) = meta.rect();
        let rect = Rect::new(x, y, width, height);
        let upright = Outline::upright(rect.edges());
        let mut region =
            meta.param(PARAMETERS).map_or_else(|| new("", &upright), ToOwned::to_owned);
        // An element that scales the frame moves only the rectangle.
        if rect_of(&region, size) != Some(rect) {
            set_outline(&mut region, &upright);
            region.remove_fields(["area", "cx", "cy", "angle", "keypoints"]);
        }
        region.set("label", label_in(&meta));
        region
    };
    let regions: Vec<_> = frame.iter_meta().map(read).collect();
    #[cfg(feature = "analytics")]
    if regions.is_empty() {
        return crate::meta::analytics::regions(frame);
    }
    regions
}

/// The bindings' getter panics on a meta with no type, or one that is not UTF-8.
#[allow(unsafe_code, reason = "reads a field of a C struct")]
pub fn label_in(meta: &VideoRegionOfInterestMeta) -> String {
    // SAFETY: the wrapper is the C struct, and a quark's string is null or lives for good.
    unsafe {
        let raw = &*std::ptr::from_ref(meta).cast::<gst_video::ffi::GstVideoRegionOfInterestMeta>();
        let text = glib::ffi::g_quark_to_string(raw.roi_type);
        text.as_ref()
            .map(|text| std::ffi::CStr::from_ptr(text).to_string_lossy().into())
            .unwrap_or_default()
    }
}
