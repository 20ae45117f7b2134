//! Keeps decoders away from OpenGL, which we never output.
//!
//! `nvh264dec` of GStreamer 1.22, and the MPEG decoders of any version, open a display unless they
//! are given one. Under `decodebin` they do so on a pooled thread, which ends some time after the
//! pipeline stops. If the process is exiting just then, EGL frees that thread's state twice.
#![allow(unsafe_code, reason = "calls a C library")]

use std::sync::LazyLock;

use glib::ffi::GType;
use glib::gobject_ffi::GObject;
use glib::translate::from_glib;
use gst::prelude::*;
use gst::subclass::prelude::*;
use libloading::Library;

const CONTEXT_TYPE: &str = "gst.gl.GLDisplay";

/// A display of the base class, which is what GStreamer itself falls back to with no window system.
fn dummy() -> Option<gst::Context> {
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

glib::wrapper! {
    /// It answers by itself, since a decoder may still be opening after the bin has left its parent.
    pub struct HeadlessBin(ObjectSubclass<Imp>) @extends gst::Bin, gst::Element, gst::Object;
}

#[derive(Default)]
pub struct Imp;

#[glib::object_subclass]
impl ObjectSubclass for Imp {
    const NAME: &'static str = "GstCudaVisionHeadlessBin";
    type Type = HeadlessBin;
    type ParentType = gst::Bin;
}

impl ObjectImpl for Imp {}
impl GstObjectImpl for Imp {}
impl ElementImpl for Imp {}

impl BinImpl for Imp {
    fn handle_message(&self, message: gst::Message) {
        if let gst::MessageView::NeedContext(asked) = message.view()
            && asked.context_type() == CONTEXT_TYPE
            && let Some(decoder) = message.src().and_then(|it| it.downcast_ref::<gst::Element>())
            && let Some(display) = dummy()
        {
            decoder.set_context(&display);
        } else {
            self.parent_handle_message(message);
        }
    }
}
