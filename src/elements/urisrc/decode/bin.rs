//! The bin that holds an attempt's elements. It gives them their camera's CUDA context, whatever
//! other contexts the pipeline has, and keeps decoders away from OpenGL, which we never output.
//!
//! `nvh264dec` of GStreamer 1.22, and the MPEG decoders of any version, open a display unless they
//! are given one. Under `decodebin` they do so on a pooled thread, which ends some time after the
//! pipeline stops. If the process is exiting just then, EGL frees that thread's state twice.
#![allow(unsafe_code, reason = "calls a C library")]

use std::sync::{LazyLock, OnceLock};

use glib::ffi::GType;
use glib::gobject_ffi::GObject;
use glib::translate::from_glib;
use gst::prelude::*;
use gst::subclass::prelude::*;
use libloading::Library;
use parking_lot::Mutex;

use crate::cuda::gstcuda::CONTEXT_TYPE;

const DISPLAY: &str = "gst.gl.GLDisplay";

/// Makes a context with a plain `GstGLDisplay`, as GStreamer does when there is no window system.
fn dummy() -> Option<gst::Context> {
    type GetType = unsafe extern "C" fn() -> GType;
    type Set = unsafe extern "C" fn(*mut gst::ffi::GstContext, *mut GObject);
    // SAFETY: the library's initialisers are sound. It registers types, so it is never closed.
    static LIBRARY: LazyLock<Option<Library>> =
        LazyLock::new(|| unsafe { Library::new("libgstgl-1.0.so.0") }.ok());
    // Each display has a thread, so all decoders share one.
    static SHARED: LazyLock<Mutex<glib::WeakRef<gst::Object>>> = LazyLock::new(Mutex::default);
    let shared = SHARED.lock();
    let (library, context) = (LIBRARY.as_ref()?, gst::Context::new(DISPLAY, false));
    // SAFETY: those are the functions' types. The context is new, and takes its own reference.
    unsafe {
        let class = from_glib(library.get::<GetType>("gst_gl_display_get_type").ok()?());
        let display =
            shared.upgrade().or_else(|| glib::Object::with_type(class).downcast().ok())?;
        shared.set(Some(&display));
        library.get::<Set>("gst_context_set_gl_display").ok()?(
            context.as_mut_ptr(),
            display.as_ptr().cast(),
        );
    }
    Some(context)
}

glib::wrapper! {
    /// The bin answers `need-context` itself, since a decoder may still be opening after the bin
    /// has left its parent.
    pub struct AttemptBin(ObjectSubclass<Imp>) @extends gst::Bin, gst::Element, gst::Object;
}

impl AttemptBin {
    /// The bin's state is locked, so the parent's state changes do not reach it.
    pub fn new(cuda: Option<&gst::Context>) -> Self {
        let bin: Self = glib::Object::builder().property("async-handling", true).build();
        bin.set_locked_state(true);
        if let Some(cuda) = cuda {
            bin.set_context(cuda);
            bin.imp().cuda.get_or_init(|| cuda.clone());
        }
        bin
    }
}

#[derive(Default)]
pub struct Imp {
    cuda: OnceLock<gst::Context>,
}

#[glib::object_subclass]
impl ObjectSubclass for Imp {
    const NAME: &'static str = "GstCudaVisionAttemptBin";
    type Type = AttemptBin;
    type ParentType = gst::Bin;
}

impl ObjectImpl for Imp {}
impl GstObjectImpl for Imp {}

impl ElementImpl for Imp {
    /// Keeps the camera's CUDA context, since a pipeline hands all its elements the one announced
    /// last.
    fn set_context(&self, context: &gst::Context) {
        if context.context_type() != CONTEXT_TYPE || self.cuda.get().is_none() {
            self.parent_set_context(context);
        }
    }
}

impl BinImpl for Imp {
    fn handle_message(&self, message: gst::Message) {
        let answer = match message.view() {
            gst::MessageView::NeedContext(asked) => match asked.context_type() {
                DISPLAY => dummy(),
                CONTEXT_TYPE => self.cuda.get().cloned(),
                _ => None,
            },
            _ => None,
        };
        match (answer, message.src().and_then(|it| it.downcast_ref::<gst::Element>())) {
            (Some(context), Some(asker)) => asker.set_context(&context),
            _ => self.parent_handle_message(message),
        }
    }
}
