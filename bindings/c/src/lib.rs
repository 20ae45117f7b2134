//! The functions of `include/cudavision.h`, which states their contracts.
#![allow(unsafe_code, clippy::missing_safety_doc, reason = "is called from C, as the header says")]

mod structs;

use std::ffi::{c_int, c_uint, c_void};
use std::fmt::Display;
use std::ptr;
use std::sync::OnceLock;

use glib::ffi::{GError, gboolean};
use glib::translate::{Borrowed, IntoGlib, IntoGlibPtr, from_glib_borrow, from_glib_none};
use gst::ffi::{GstBuffer, GstCaps, GstContext, GstElement, GstSample};

use self::structs::{Detection, Edges, Event, Region, Slot, Tensor};

type ErrorSlot<'a> = Option<&'a mut *mut GError>;

pub struct Sample {
    tensors: Vec<Tensor>,
    slots: OnceLock<Vec<Slot>>,
    inner: gstcudavision::Sample,
}

impl Sample {
    fn slot(&self, index: c_uint) -> Option<&Slot> {
        let read = || self.inner.slots().into_iter().map(Slot::new).collect();
        self.slots.get_or_init(read).get(index as usize)
    }
}

fn report<T>(result: Result<T, impl Display>, error: ErrorSlot<'_>) -> Option<T> {
    if let (Err(reason), Some(error)) = (&result, error) {
        *error = glib::Error::new(gst::LibraryError::Failed, &reason.to_string()).into_glib_ptr();
    }
    result.ok()
}

/// gstreamer-rs needs its own `init` call, even if the program has already initialised GStreamer.
fn started(error: &mut ErrorSlot<'_>) -> Option<()> {
    report(gst::init(), error.as_deref_mut())
}

#[unsafe(no_mangle)]
pub extern "C" fn cudavision_register(error: ErrorSlot<'_>) -> gboolean {
    report(gstcudavision::register(), error).is_some().into_glib()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudavision_prefer_cuda(
    appsink: *mut GstElement,
    mut error: ErrorSlot<'_>,
) -> gboolean {
    let prefer = || {
        started(&mut error)?;
        // SAFETY: it is an element, or null. It is borrowed, since taking a reference would sink a
        // floating one.
        let sink: Borrowed<Option<gst::Element>> = unsafe { from_glib_borrow(appsink) };
        let sink =
            report(Option::as_ref(&sink).ok_or("The appsink is NULL"), error.as_deref_mut())?;
        report(gstcudavision::prefer_cuda(sink), error)
    };
    prefer().is_some().into_glib()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudavision_context_new(
    context: *mut c_void,
    device: c_uint,
    mut error: ErrorSlot<'_>,
) -> *mut GstContext {
    let make = |()| match context.is_null() {
        true => gstcudavision::primary_context(device),
        // SAFETY: as the header asks.
        false => unsafe { gstcudavision::wrap_context(context, device) },
    };
    started(&mut error).map(make).and_then(|made| report(made, error)).into_glib_ptr()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudavision_sample_new(
    sample: *mut GstSample,
    mut error: ErrorSlot<'_>,
) -> Option<Box<Sample>> {
    started(&mut error)?;
    // SAFETY: it is a sample, or the null that an appsink returns at end of stream.
    let sample: Option<gst::Sample> = unsafe { from_glib_none(sample) };
    let sample = report(sample.ok_or("The sample is NULL"), error.as_deref_mut())?;
    let inner = report(gstcudavision::Sample::new(sample), error)?;
    let tensors = inner.tensors().map(Tensor::new).collect();
    Some(Box::new(Sample { tensors, slots: OnceLock::new(), inner }))
}

#[unsafe(no_mangle)]
pub extern "C" fn cudavision_sample_free(_sample: Option<Box<Sample>>) {}

#[unsafe(no_mangle)]
pub extern "C" fn cudavision_sample_get_device(sample: &Sample) -> c_int {
    sample.inner.device().map_or(-1, |device| device as c_int)
}

#[unsafe(no_mangle)]
pub extern "C" fn cudavision_sample_get_tensor(sample: &Sample, tensor: c_uint) -> Option<&Tensor> {
    sample.tensors.get(tensor as usize)
}

#[unsafe(no_mangle)]
pub extern "C" fn cudavision_sample_get_slot(sample: &Sample, slot: c_uint) -> Option<&Slot> {
    sample.slot(slot)
}

#[unsafe(no_mangle)]
pub extern "C" fn cudavision_sample_get_region(
    sample: &Sample,
    slot: c_uint,
    region: c_uint,
) -> Option<&Region> {
    sample.slot(slot)?.regions.get(region as usize)
}

#[unsafe(no_mangle)]
pub extern "C" fn cudavision_sample_get_event(
    sample: &Sample,
    slot: c_uint,
    event: c_uint,
) -> Option<&Event> {
    sample.slot(slot)?.events.get(event as usize)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudavision_sample_get_device_data(
    sample: &Sample,
    tensor: c_uint,
    stream: *mut c_void,
    error: ErrorSlot<'_>,
) -> *const c_void {
    // SAFETY: as the header asks.
    let address = unsafe { sample.inner.device_address(tensor as usize, stream) };
    report(address, error).unwrap_or(0) as *const c_void
}

#[unsafe(no_mangle)]
pub extern "C" fn cudavision_sample_get_host_data(
    sample: &Sample,
    tensor: c_uint,
    error: ErrorSlot<'_>,
) -> *const u8 {
    report(sample.inner.host_bytes(tensor as usize), error).map_or(ptr::null(), <[u8]>::as_ptr)
}

#[unsafe(no_mangle)]
pub extern "C" fn cudavision_slot_to_source(slot: &Slot, edges: Edges) -> Edges {
    Edges(slot.inner.box_to_source(edges.0))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudavision_buffer_add_regions(
    buffer: *mut GstBuffer,
    caps: *mut GstCaps,
    detections: *const Detection,
    count: c_uint,
    mut error: ErrorSlot<'_>,
) -> gboolean {
    let add = || {
        started(&mut error)?;
        // SAFETY: they are null, or what the header asks for.
        unsafe {
            let is_usable = !buffer.is_null()
                && !caps.is_null()
                && gst::ffi::gst_mini_object_is_writable(buffer.cast()) != 0;
            report(
                is_usable.then_some(()).ok_or("It needs a writable buffer, and its caps"),
                error.as_deref_mut(),
            )?;
            let found =
                Vec::from_iter((0..count as usize).map(|index| (*detections.add(index)).read()));
            let (buffer, caps) =
                (gst::BufferRef::from_mut_ptr(buffer), gst::CapsRef::from_ptr(caps));
            report(gstcudavision::add_regions(buffer, caps, &found), error)
        }
    };
    add().is_some().into_glib()
}
