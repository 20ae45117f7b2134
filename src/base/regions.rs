//! Regions: structures of floats in source pixels, and the metas that they are on video.

use gst_video::VideoRegionOfInterestMeta;

use crate::image::{Affine, Rect, Size};

const PARAMETERS: &str = "detection";
const BOX_FIELDS: [&str; 4] = ["x", "y", "width", "height"];

/// A region with these left, top, right and bottom edges.
pub fn new(label: &str, [left, top, right, bottom]: [f64; 4]) -> gst::Structure {
    let mut region = gst::Structure::builder(PARAMETERS).field("label", label).build();
    set_edges(&mut region, [left, top, right, bottom]);
    region
}

fn set_edges(region: &mut gst::StructureRef, [left, top, right, bottom]: [f64; 4]) {
    for (name, value) in BOX_FIELDS.into_iter().zip([left, top, right - left, bottom - top]) {
        region.set(name, value);
    }
}

fn edges_of(region: &gst::StructureRef) -> Option<[f64; 4]> {
    let [x, y, width, height] = BOX_FIELDS.map(|name| region.get::<f64>(name).ok());
    Some([x?, y?, x? + width?, y? + height?])
}

/// A field of any numeric type, if it is finite.
pub fn number(region: &gst::StructureRef, name: &str) -> Option<f64> {
    let value = region.value(name).ok()?.transform::<f64>().ok()?;
    value.get::<f64>().ok().filter(|number| number.is_finite())
}

/// `region` as it lies in a source of `size`, if any of it does.
pub fn mapped(mut region: gst::Structure, to_source: Affine, size: Size) -> Option<gst::Structure> {
    let edges = to_source.map_edges(edges_of(&region)?, size)?;
    set_edges(&mut region, edges);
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

/// Rounded and clipped to the frame; `None` if it has no box, or lies outside.
pub fn rect_of(region: &gst::StructureRef, size: Size) -> Option<Rect> {
    let [left, top, right, bottom] = edges_of(region)?;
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
        super::analytics::add(frame, &region, rect);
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
        let mut region =
            meta.param(PARAMETERS).map_or_else(|| new("", rect.edges()), ToOwned::to_owned);
        // An element that scales the frame moves only the rectangle.
        if rect_of(&region, size) != Some(rect) {
            set_edges(&mut region, rect.edges());
            region.remove_fields(["area", "cx", "cy"]);
        }
        region.set("label", label_in(&meta));
        region
    };
    let regions: Vec<_> = frame.iter_meta().map(read).collect();
    #[cfg(feature = "analytics")]
    if regions.is_empty() {
        return super::analytics::regions(frame);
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
