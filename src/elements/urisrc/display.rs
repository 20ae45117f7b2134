//! Keeps decoders away from OpenGL, which we never output.
//!
//! `nvh264dec` of GStreamer 1.22, and the MPEG decoders of any version, open a display unless they
//! are given one. Under `decodebin` they do so on a pooled thread, which ends some time after the
//! pipeline stops. If the process is exiting just then, EGL frees that thread's state twice.
#![allow(unsafe_code, reason = "calls a C library")]

use std::sync::LazyLock;

use glib::ffi::GType;
use glib::gobject_ffi::GObject;
use glib::prelude::*;
use glib::translate::from_glib;
use libloading::Library;

pub const CONTEXT_TYPE: &str = "gst.gl.GLDisplay";

/// A display of the base class, which is what GStreamer itself falls back to with no window system.
pub fn dummy() -> Option<gst::Context> {
    type GetType = unsafe extern "C" fn() -> GType;
    type Set = unsafe extern "C" fn(*mut gst::ffi::GstContext, *mut GObject);
    // SAFETY: its initialisers are sound. It registers types, so it is never closed.
    static LIBRARY: LazyLock<Option<Library>> =
        LazyLock::new(|| unsafe { Library::new("libgstgl-1.0.so.0") }.ok());
    let (library, context) = (LIBRARY.as_ref()?, gst::Context::new(CONTEXT_TYPE, false));
    // SAFETY: those are the functions' types. The context is new, and takes its own reference.
    unsafe {
        let class = from_glib(library.get::<GetType>("gst_gl_display_get_type").ok()?());
        let display = glib::Object::with_type(class);
        library.get::<Set>("gst_context_set_gl_display").ok()?(
            context.as_mut_ptr(),
            display.as_ptr(),
        );
    }
    Some(context)
}
