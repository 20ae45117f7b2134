//! What a frame says of its camera, its time of day and its events. These metas have no tags, so
//! every element that copies metas keeps them.

use std::sync::LazyLock;

use gst::meta::{CustomMeta, ReferenceTimestampMeta};

const NAME: &str = "CudaVisionSourceMeta";

static UNIX: LazyLock<gst::Caps> =
    LazyLock::new(|| gst::Caps::new_empty_simple("timestamp/x-unix"));

pub fn register() {
    if !CustomMeta::is_registered(NAME) {
        CustomMeta::register(NAME, &[]);
    }
}

pub(super) fn notes_of(frame: &gst::BufferRef) -> Option<&gst::StructureRef> {
    Some(super::on_buffer(CustomMeta::from_buffer(frame, NAME).ok()?).structure())
}

pub(super) fn change_notes(
    frame: &mut gst::BufferRef,
    change: impl FnOnce(&mut gst::StructureRef),
) {
    if CustomMeta::from_buffer(frame, NAME).is_err() {
        let _ = CustomMeta::add(frame, NAME);
    }
    if let Ok(mut meta) = CustomMeta::from_mut_buffer(frame, NAME) {
        change(meta.mut_structure());
    }
}

fn set(frame: &mut gst::BufferRef, field: &str, value: impl Into<glib::Value> + Send) {
    change_notes(frame, |notes| notes.set(field, value));
}

/// The number of the `cudabatch` pad that the frame has been through, else 0.
pub fn source_of(frame: &gst::BufferRef) -> i32 {
    notes_of(frame).and_then(|notes| notes.get("source").ok()).unwrap_or(0)
}

pub fn set_source(frame: &mut gst::Buffer, source: u32) {
    if source_of(frame) != source as i32 {
        set(frame.make_mut(), "source", source as i32);
    }
}

/// Whether `cudagate` took the frame's slot away.
pub fn is_skipped(frame: &gst::BufferRef) -> bool {
    notes_of(frame).is_some_and(|notes| notes.get("skipped") == Ok(true))
}

pub fn set_skipped(frame: &mut gst::Buffer, skipped: bool) {
    if is_skipped(frame) != skipped {
        set(frame.make_mut(), "skipped", skipped);
    }
}

pub fn camera_of(frame: &gst::BufferRef) -> Option<String> {
    notes_of(frame)?.get("camera").ok()
}

pub fn set_camera(frame: &mut gst::BufferRef, camera: &str) {
    set(frame, "camera", camera);
}

/// The frame's timestamp on the clock that `reference` names.
pub fn time_on(frame: &gst::BufferRef, reference: &str) -> Option<gst::ClockTime> {
    let mut metas = frame.iter_meta::<ReferenceTimestampMeta>();
    let meta = metas.find(|meta| meta.reference().iter().any(|it| it.name() == reference))?;
    Some(meta.timestamp())
}

/// Since 1970, in UTC.
pub fn time_of(frame: &gst::BufferRef) -> Option<gst::ClockTime> {
    time_on(frame, UNIX.structure(0)?.name())
}

pub fn set_time(frame: &mut gst::BufferRef, time: gst::ClockTime) {
    ReferenceTimestampMeta::add(frame, &UNIX, time, None);
}
