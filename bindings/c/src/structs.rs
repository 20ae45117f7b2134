//! The header's structs. Each has extra fields after those that C sees, which own the data behind
//! its pointers.

use std::ffi::{CStr, CString, c_char, c_int, c_uint};
use std::ptr;

use glib::translate::IntoGlib;

const DOES_NOT_APPLY: f64 = -1.0;

#[repr(C)]
pub struct Edges(pub [f64; 4]);

#[repr(C)]
pub struct Tensor {
    name: *const c_char,
    data_type: c_int,
    axes: c_uint,
    shape: *const usize,
    strides: *const usize,
    _owned: (CString, gstcudavision::Tensor),
}

impl Tensor {
    pub fn new(tensor: &gstcudavision::Tensor) -> Self {
        let (name, tensor) = (CString::new(&*tensor.name).unwrap_or_default(), tensor.clone());
        Self {
            name: name.as_ptr(),
            data_type: tensor.data_type as c_int,
            axes: tensor.shape.len() as c_uint,
            shape: tensor.shape.as_ptr(),
            strides: tensor.strides.as_ptr(),
            _owned: (name, tensor),
        }
    }
}

#[repr(C)]
struct Attribute {
    name: *const c_char,
    label: *const c_char,
    confidence: f64,
    length: c_uint,
    embedding: *const f32,
    _owned: ([CString; 2], Vec<f32>),
}

impl Attribute {
    fn new(attribute: &gstcudavision::Attribute) -> Self {
        let texts = [&*attribute.name, attribute.label.as_deref().unwrap_or_default()];
        let (texts, embedding) =
            (texts.map(|it| CString::new(it).unwrap_or_default()), attribute.embedding.clone());
        Self {
            name: texts[0].as_ptr(),
            label: texts[1].as_ptr(),
            confidence: attribute.confidence.unwrap_or(DOES_NOT_APPLY),
            length: embedding.len() as c_uint,
            embedding: embedding.as_ptr(),
            _owned: (texts, embedding),
        }
    }
}

#[repr(C)]
pub struct Detection {
    slot: c_uint,
    edges: Edges,
    label: *const c_char,
    class: c_int,
    confidence: f64,
}

impl Detection {
    /// The label is a C string, or null.
    pub unsafe fn read(&self) -> gstcudavision::Detection {
        // SAFETY: as the caller promises.
        let label = (!self.label.is_null())
            .then(|| unsafe { CStr::from_ptr(self.label) }.to_string_lossy());
        gstcudavision::Detection {
            slot: self.slot as usize,
            edges: self.edges.0,
            label: label.unwrap_or_default().into(),
            class: self.class.try_into().ok(),
            confidence: self.confidence,
        }
    }
}

#[repr(C)]
pub struct Region {
    label: *const c_char,
    edges: Edges,
    class: c_int,
    confidence: f64,
    area: f64,
    centroid: [f64; 2],
    angle: f64,
    keypoint_count: c_uint,
    keypoints: *const [f64; 3],
    track: u64,
    is_predicted: glib::ffi::gboolean,
    zones: *const *const c_char,
    id: i64,
    parent: i64,
    mask_size: [c_uint; 2],
    mask_counts: *const c_char,
    attributes: *const *const Attribute,
    _owned: (CString, Vec<[f64; 3]>, glib::StrV, Option<CString>),
    _attributes: (Vec<Attribute>, Vec<*const Attribute>),
}

impl Region {
    fn new(region: &gstcudavision::Region) -> Self {
        let label = CString::new(&*region.label).unwrap_or_default();
        let (keypoints, zones) = (region.keypoints.clone(), glib::StrV::from(region.zones.clone()));
        let counts = region.mask.as_ref().and_then(|mask| CString::new(mask.counts()).ok());
        let attributes = Vec::from_iter(region.attributes.iter().map(Attribute::new));
        let pointers = Vec::from_iter(attributes.iter().map(ptr::from_ref).chain([ptr::null()]));
        Self {
            label: label.as_ptr(),
            edges: Edges([region.x, region.y, region.x + region.width, region.y + region.height]),
            class: region.class.map_or(-1, |class| class as c_int),
            confidence: region.confidence.unwrap_or(DOES_NOT_APPLY),
            area: region.area.unwrap_or(DOES_NOT_APPLY),
            centroid: region.centroid.map_or([DOES_NOT_APPLY; 2], Into::into),
            angle: region.angle.unwrap_or(0.0),
            keypoint_count: keypoints.len() as c_uint,
            keypoints: keypoints.as_ptr(),
            track: region.track.unwrap_or(0),
            is_predicted: region.is_predicted.into_glib(),
            zones: zones.as_ptr().cast(),
            id: region.id.map_or(-1, u64::cast_signed),
            parent: region.parent.map_or(-1, u64::cast_signed),
            mask_size: region.mask.as_ref().map_or([0; 2], |mask| mask.size().into()),
            mask_counts: counts.as_deref().map_or(ptr::null(), CStr::as_ptr),
            attributes: pointers.as_ptr(),
            _owned: (label, keypoints, zones, counts),
            _attributes: (attributes, pointers),
        }
    }
}

#[repr(C)]
pub struct Event {
    kind: *const c_char,
    rule: *const c_char,
    label: *const c_char,
    direction: *const c_char,
    track: u64,
    _owned: [CString; 4],
}

impl Event {
    fn new(event: &gstcudavision::Event) -> Self {
        let texts = [event.kind, &event.rule, &event.label, event.direction.unwrap_or_default()];
        let texts = texts.map(|text| CString::new(text).unwrap_or_default());
        let [kind, rule, label, direction] = texts.each_ref().map(|text| text.as_ptr());
        Self { kind, rule, label, direction, track: event.track, _owned: texts }
    }
}

#[repr(C)]
pub struct Slot {
    source: c_uint,
    pts: gst::ffi::GstClockTime,
    source_size: [c_uint; 2],
    content: [c_uint; 4],
    to_output: [f64; 6],
    to_source: [f64; 6],
    is_truncated: glib::ffi::gboolean,
    camera: *const c_char,
    time: gst::ffi::GstClockTime,
    is_skipped: glib::ffi::gboolean,
    pub regions: Vec<Region>,
    pub events: Vec<Event>,
    pub inner: gstcudavision::Slot,
    _camera: CString,
}

impl Slot {
    pub fn new(slot: gstcudavision::Slot) -> Self {
        let camera = CString::new(slot.camera.as_deref().unwrap_or_default()).unwrap_or_default();
        let time = slot.time.and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
        Self {
            source: slot.source,
            pts: slot.pts.into_glib(),
            source_size: slot.source_size.into(),
            content: slot.content,
            to_output: slot.to_output,
            to_source: slot.to_source,
            is_truncated: slot.is_truncated.into_glib(),
            camera: camera.as_ptr(),
            time: time.and_then(|time| gst::ClockTime::try_from(time).ok()).into_glib(),
            is_skipped: slot.is_skipped.into_glib(),
            regions: slot.regions.iter().map(Region::new).collect(),
            events: slot.events.iter().map(Event::new).collect(),
            inner: slot,
            _camera: camera,
        }
    }
}
