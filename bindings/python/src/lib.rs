//! `cudavision._native`: what the Python package needs of GStreamer. It holds the plugin too.

mod dlpack;
mod model;
mod pipeline;
mod properties;
mod sample;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

pyo3::create_exception!(cudavision, Error, PyRuntimeError, "A pipeline or a sample failed.");

fn failure(reason: impl std::fmt::Display) -> PyErr {
    Error::new_err(reason.to_string())
}

/// Makes the elements that this package brings available to GStreamer in this process.
#[pyfunction]
fn register(python: Python<'_>) -> PyResult<()> {
    python.detach(gstcudavision::register).map_err(failure)
}

/// `element` is the address of a live `GstElement`.
#[pyfunction]
#[allow(unsafe_code, reason = "takes PyGObject's object")]
fn prepare_sink(python: Python<'_>, element: usize) -> PyResult<()> {
    gst::init().map_err(failure)?;
    // SAFETY: as the caller promises.
    let sink: gst::Element =
        unsafe { glib::translate::from_glib_none(element as *mut gst::ffi::GstElement) };
    python.detach(|| pipeline::prepare_foreign_sink(&sink)).map_err(failure)
}

/// A byte for each pixel, row by row.
#[pyfunction]
fn mask_pixels(size: (u32, u32), counts: &str) -> PyResult<Vec<u8>> {
    let mask = gstcudavision::Mask::parse(size, counts);
    Ok(mask.ok_or_else(|| failure("The counts are not COCO's text for that size"))?.pixels())
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("Error", module.py().get_type::<Error>())?;
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_function(wrap_pyfunction!(register, module)?)?;
    module.add_function(wrap_pyfunction!(prepare_sink, module)?)?;
    module.add_function(wrap_pyfunction!(mask_pixels, module)?)?;
    module.add_class::<model::Request>()?;
    module.add_class::<pipeline::Pipeline>()?;
    module.add_class::<sample::Sample>()
}
