//! `CudaVisionFramesMeta`: the frames that a buffer was derived from, by reference.
//!
//! It is apart from the origin meta because `cudaipcsink` serialises every custom meta. It holds
//! as long as that one does.
#![allow(unsafe_code, reason = "defines a meta")]

use std::ptr;
use std::sync::LazyLock;

use cudavision_core::image::Size;
use glib::ffi::{GQuark, GTRUE, gboolean, gpointer};
use glib::translate::{IntoGlib, ToGlibPtr, from_glib};
use gst::ffi::{GstBuffer, GstMeta, GstMetaInfo};
use gst::prelude::*;

use crate::meta::origin;

const ENDED: &str = "CudaVisionSourceEnded";

#[derive(Clone)]
pub struct Original {
    pub source: u32,
    /// The frame, with its caps and segment.
    pub sample: gst::Sample,
}

#[repr(C)]
pub struct FramesMeta {
    parent: GstMeta,
    originals: Vec<Original>,
}

// SAFETY: the parent only points to static data, and the rest is `Send`.
unsafe impl Send for FramesMeta {}
// SAFETY: as above.
unsafe impl Sync for FramesMeta {}

// SAFETY: the struct is `repr(C)` and starts with a `GstMeta`.
unsafe impl MetaAPI for FramesMeta {
    type GstType = Self;

    fn meta_api() -> glib::Type {
        static API: LazyLock<glib::Type> = LazyLock::new(|| {
            // SAFETY: the name and the tags are copied.
            unsafe {
                let (name, tags) = (c"CudaVisionFramesMetaAPI", origin::TAGS.to_glib_none());
                from_glib(gst::ffi::gst_meta_api_type_register(name.as_ptr(), tags.0))
            }
        });
        *API
    }
}

static INFO: LazyLock<usize> = LazyLock::new(|| {
    unsafe extern "C" fn init(meta: *mut GstMeta, _: gpointer, _: *mut GstBuffer) -> gboolean {
        // SAFETY: GStreamer allocated the size that was registered.
        unsafe { ptr::write(&raw mut (*meta.cast::<FramesMeta>()).originals, Vec::new()) };
        GTRUE
    }

    unsafe extern "C" fn free(meta: *mut GstMeta, _: *mut GstBuffer) {
        // SAFETY: `init` wrote the field, and nothing reads it after this.
        unsafe { ptr::drop_in_place(&raw mut (*meta.cast::<FramesMeta>()).originals) }
    }

    unsafe extern "C" fn transform(
        target: *mut GstBuffer,
        meta: *mut GstMeta,
        _: *mut GstBuffer,
        kind: GQuark,
        data: gpointer,
    ) -> gboolean {
        // SAFETY: GStreamer passes a writable buffer, our meta, and the data that `kind` names.
        unsafe {
            let still_holds = origin::keeps_geometry(kind, data);
            if still_holds {
                let originals = (*meta.cast::<FramesMeta>()).originals.clone();
                FramesMeta::add(gst::BufferRef::from_mut_ptr(target), originals);
            }
            still_holds.into_glib()
        }
    }

    let (api, name) = (FramesMeta::meta_api().into_glib(), c"CudaVisionFramesMeta".as_ptr());
    // SAFETY: the functions suit a meta of this size.
    unsafe {
        gst::ffi::gst_meta_register(
            api,
            name,
            size_of::<FramesMeta>(),
            Some(init),
            Some(free),
            Some(transform),
        ) as usize
    }
});

pub fn register() {
    LazyLock::force(&INFO);
}

impl FramesMeta {
    /// Adds nothing if there are no originals.
    pub fn add(buffer: &mut gst::BufferRef, originals: Vec<Original>) {
        if originals.is_empty() {
            return;
        }
        // SAFETY: the buffer is writable, and `init` has set the meta up.
        unsafe {
            let meta = gst::ffi::gst_buffer_add_meta(
                buffer.as_mut_ptr(),
                *INFO as *const GstMetaInfo,
                ptr::null_mut(),
            );
            (*meta.cast::<Self>()).originals = originals;
        }
    }

    pub fn of(buffer: &gst::BufferRef) -> Vec<Original> {
        buffer.meta::<Self>().map(|meta| meta.originals.clone()).unwrap_or_default()
    }
}

/// What lies behind a picture that is derived from `input`: that, or if it is itself derived,
/// whatever it brought along.
pub fn behind(input: gst::Sample, size: Size) -> Vec<Original> {
    match input.buffer().filter(|buffer| origin::slots_of(buffer, Some(size)).is_some()) {
        Some(derived) => FramesMeta::of(derived),
        None => vec![Original { source: 0, sample: input }],
    }
}

/// Tells `cudarestore`, in order with the buffers, that a camera has no more frames.
pub fn ended_event(source: u32) -> gst::Event {
    gst::event::CustomDownstream::new(
        gst::Structure::builder(ENDED).field("source", source).build(),
    )
}

pub fn ended_source(event: &gst::EventRef) -> Option<u32> {
    event.structure().filter(|fields| fields.name() == ENDED)?.get("source").ok()
}

/// The source id for a requested pad: the number in its name, or else the lowest that is free.
pub fn source_id(
    template: &gst::PadTemplate,
    name: Option<&str>,
    is_taken: impl Fn(u32) -> bool,
) -> Option<u32> {
    let pattern = template.name_template();
    let Some(name) = name.filter(|&name| name != pattern) else {
        return (0..).find(|&source| !is_taken(source));
    };
    // The origin meta holds it as an int.
    let number: i32 = name.strip_prefix(pattern.trim_end_matches("%u"))?.parse().ok()?;
    number.try_into().ok().filter(|&source| !is_taken(source))
}
