//! The header's structs. Each has extra fields after those that C sees, which own the data behind
//! its pointers.

use std::ffi::{CString, c_char, c_int, c_uint};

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
    _owned: (CString, Vec<[f64; 3]>, glib::StrV),
}

impl Region {
    fn new(region: &gstcudavision::Region) -> Self {
        let label = CString::new(&*region.label).unwrap_or_default();
        let (keypoints, zones) = (region.keypoints.clone(), glib::StrV::from(region.zones.clone()));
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
            _owned: (label, keypoints, zones),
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
