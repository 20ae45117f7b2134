//! Lets CUDA memory be sliced.
//!
//! Upstream's allocators have no `mem_share`, and GStreamer calls it all the same. Elements that
//! take system caps do slice, so we give the allocators a function that copies to the host.
#![allow(unsafe_code, reason = "patches a C class")]

use glib::gobject_ffi::{GObject, GObjectClass, g_type_class_peek};
use glib::translate::{IntoGlib, IntoGlibPtr};
use gst::ffi::{GstAllocator, GstMemory};
use gst::prelude::*;

unsafe extern "C" fn share(memory: *mut GstMemory, offset: isize, size: isize) -> *mut GstMemory {
    // SAFETY: GStreamer passes a live memory.
    let map = unsafe { gst::MemoryRef::from_ptr(memory) }.map_readable();
    let bytes = map.ok().and_then(|map| {
        let rest = map.get(usize::try_from(offset).ok()?..)?;
        Some(rest.get(..usize::try_from(size).unwrap_or(rest.len()))?.to_vec())
    });
    bytes.map(gst::Memory::from_mut_slice).into_glib_ptr()
}

/// Null if nothing has used the type yet.
fn class_of(kind: glib::Type) -> *mut GObjectClass {
    // SAFETY: any type may be asked.
    unsafe { g_type_class_peek(kind.into_glib()) }.cast()
}

unsafe extern "C" fn constructed(object: *mut GObject) {
    // SAFETY: the object is an allocator that no one else has yet, so its parent class exists.
    unsafe {
        if let Some(inherited) = (*class_of(gst::Allocator::static_type())).constructed {
            inherited(object);
        }
        (*object.cast::<GstAllocator>()).mem_share.get_or_insert(share);
    }
}

/// Patches `default`, which is upstream's registered allocator, and every CUDA allocator that is
/// made from now on. From GStreamer 1.24 each pool has one of its own.
pub fn install(default: &gst::Allocator) {
    let address = |class: *mut GObjectClass| {
        // SAFETY: a class of a static type lives for good.
        unsafe { (*class).constructed }.map(|function| function as usize)
    };
    let inherited = address(class_of(gst::Allocator::static_type()));
    // A subclass that is set up later copies the function from its parent.
    let kinds = [default.type_()].into_iter().chain(default.type_().children().to_vec());
    for class in
        kinds.map(class_of).filter(|&class| !class.is_null() && address(class) == inherited)
    {
        // SAFETY: both the old function and the new one suit any allocator.
        unsafe { (*class).constructed = Some(constructed) };
    }
    // SAFETY: the field is a nullable function, and a caller of the null one would have crashed.
    unsafe { (*default.as_ptr()).mem_share.get_or_insert(share) };
}
