//! Keeps decoders away from OpenGL, which we never output.
//!
//! `nvh264dec` of GStreamer 1.22, and the MPEG decoders of any version, open a display unless they
//! are given one. Under `decodebin` they do so on a pooled thread, which ends some time after the
//! pipeline stops. If the process is exiting just then, EGL frees that thread's state twice.
#![allow(unsafe_code, reason = "asks a C library for a type")]

use std::sync::LazyLock;

use glib::prelude::*;
use glib::translate::from_glib;
use libloading::Library;

pub const CONTEXT_TYPE: &str = "gst.gl.GLDisplay";

fn display_type() -> Option<glib::Type> {
    type Getter = unsafe extern "C" fn() -> glib::ffi::GType;
    // SAFETY: that is the function's type. The library registers types, so it is never closed.
    unsafe {
        let library = Box::leak(Box::new(Library::new("libgstgl-1.0.so.0").ok()?));
        Some(from_glib(library.get::<Getter>("gst_gl_display_get_type").ok()?()))
    }
}

/// A display of the base class, which is what GStreamer itself falls back to with no window system.
pub fn dummy() -> Option<gst::Context> {
    static TYPE: LazyLock<Option<glib::Type>> = LazyLock::new(display_type);
    let display = glib::Object::with_type((*TYPE)?).downcast::<gst::Object>().ok()?;
    let mut context = gst::Context::new(CONTEXT_TYPE, false);
    context.make_mut().structure_mut().set(CONTEXT_TYPE, display);
    Some(context)
}
