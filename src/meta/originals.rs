//! `CudaVisionFramesMeta`: the frames that a buffer was derived from, by reference.
//!
//! It is apart from the origin meta because `cudaipcsink` serialises every custom meta. It survives
//! the same copies and conversions as the origin meta.
#![allow(unsafe_code, reason = "defines a meta")]

use std::ptr;
use std::sync::LazyLock;

use cudavision_core::image::Size;
use glib::ffi::{GQuark, GTRUE, gboolean, gpointer};
use glib::translate::{IntoGlib, ToGlibPtr, from_glib};
use gst::ffi::{GstBuffer, GstMeta, GstMetaInfo};
use gst::prelude::*;

use super::{Origin, origin};

const ENDED: &str = "CudaVisionSourceEnded";

#[derive(Clone)]
pub struct Original {
    pub source: u32,
    pub buffer: gst::Buffer,
    pub caps: gst::Caps,
    pub segment: gst::Segment,
}

impl Original {
    /// Of a lone camera.
    pub fn new(buffer: gst::Buffer, caps: gst::Caps, segment: &gst::Segment) -> Self {
        // `BaseTransform` moves the position on with each frame, which would look like a new segment.
        let mut segment = segment.clone();
        segment.set_position(segment.start());
        Self { source: 0, buffer, caps, segment }
    }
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

/// The originals of a picture that is derived from `input`. That is `input` itself, unless it is
/// derived too: then they are the originals that it brought along.
pub fn behind(
    input: &gst::Buffer,
    caps: &gst::Caps,
    segment: &gst::Segment,
    size: Size,
) -> Vec<Original> {
    if Origin::of_picture(input, size).is_some() {
        return FramesMeta::of(input);
    }
    vec![Original::new(input.clone(), caps.clone(), segment)]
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
