//! Readies an application's process and pipeline.

use std::ffi::c_void;

use cudavision_core::image::Format;
use gst::prelude::*;
use parking_lot::Mutex;

use super::Error;
use crate::caps;
use crate::cuda::backend;

/// The media types that a sink accepts besides video and tensors.
const BYTES: [&str; 5] =
    ["application/x-ndjson", "image/jpeg", "image/png", "video/x-h264", "video/x-h265"];

/// Starts GStreamer and registers the elements that are linked into this program. They take the
/// place of an installed plugin's, unless that is already in use.
///
/// ```
/// gstcudavision::register()?;
/// assert!(gst::ElementFactory::find("cudaletterbox").is_some());
/// # Ok::<(), gstcudavision::Error>(())
/// ```
pub fn register() -> Result<(), Error> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _guard = ONE_AT_A_TIME.lock();
    gst::init().map_err(|error| Error(format!("Cannot start GStreamer: {error}")))?;
    // A process has room for only one type of each name.
    if glib::Type::from_name("GstCudaVisionBaseTransform").is_some() {
        return Ok(());
    }
    let registry = gst::Registry::get();
    if let Some(installed) = registry.find_plugin("cudavision") {
        registry.remove_plugin(&installed);
    }
    crate::plugin_register_static()
        .map_err(|error| Error(format!("Cannot register the elements: {error}")))
}

/// Makes an `appsink` prefer CUDA memory, unless it already has caps, and take frames with any
/// strides. Call it before the pipeline starts.
pub fn prefer_cuda(appsink: &impl IsA<gst::Element>) -> Result<(), Error> {
    let sink = appsink.as_ref();
    let pad = sink.static_pad("sink");
    let pad = pad.filter(|_| sink.has_property_with_type("caps", gst::Caps::static_type()));
    let pad = pad.ok_or_else(|| Error(format!("{} is not an appsink", sink.name())))?;
    if sink.property::<Option<gst::Caps>>("caps").is_none() {
        let tensors = gst::Structure::new_empty(caps::TENSORS);
        let mut wanted = caps::in_any_memory(&[caps::video(Format::all()), tensors]);
        BYTES.into_iter().for_each(|name| wanted.merge_structure(gst::Structure::new_empty(name)));
        wanted.merge(caps::bare_regions());
        sink.set_property("caps", wanted);
    }
    // Answer in a pad probe before the sink, which declines the query and so skips any later probe.
    pad.add_probe(gst::PadProbeType::QUERY_DOWNSTREAM, |_, probe| {
        let Some(gst::QueryViewMut::Allocation(query)) = probe.query_mut().map(|it| it.view_mut())
        else {
            return gst::PadProbeReturn::Ok;
        };
        query.add_allocation_meta::<gst_video::VideoMeta>(None);
        gst::PadProbeReturn::Handled
    });
    Ok(())
}

/// The context that PyTorch, TensorRT and the CUDA runtime use on that GPU, for
/// `pipeline.set_context`. Our elements choose it by themselves, but an encoder, or a decoder
/// with none of ours beside it, would make another.
pub fn primary_context(device: u32) -> Result<gst::Context, Error> {
    Ok(backend::primary_context(backend::library_for(device)?, device)?.to_gst_context())
}

/// The application's own `CUcontext` on that GPU, for `pipeline.set_context`.
///
/// # Safety
/// The context outlives the result, the pipelines that it is set on, and their samples.
#[allow(unsafe_code, reason = "takes a driver handle")]
pub unsafe fn wrap_context(context: *mut c_void, device: u32) -> Result<gst::Context, Error> {
    let library = backend::library_for(device)?;
    // SAFETY: as the caller promises.
    let wrapped = (!context.is_null()).then(|| unsafe { library.wrap(context, device, ()) });
    let refused = || Error(format!("{context:p} is not a CUDA context of GPU {device}"));
    Ok(wrapped.flatten().ok_or_else(refused)?.to_gst_context())
}
