//! A sample, as plain values and addresses.
#![allow(unsafe_code, reason = "takes PyGObject's sample, and a consumer's stream")]

use std::sync::Arc;

use gstcudavision::{Event, Region, Slot};
use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::{dlpack, failure};

/// These tuples have the fields of the Python package's classes, in the same order.
type TensorFields = (String, &'static str, Vec<usize>, Vec<usize>);
type RegionFields = (
    String,
    f64,
    f64,
    f64,
    f64,
    Option<u32>,
    Option<f64>,
    Option<f64>,
    Option<(f64, f64)>,
    Option<f64>,
    Keypoints,
    (
        Option<u64>,
        bool,
        Vec<String>,
        Option<u64>,
        Option<u64>,
        Option<MaskFields>,
        Vec<AttributeFields>,
    ),
);
type MaskFields = ((u32, u32), String);
type AttributeFields = (String, Option<String>, Option<f64>, Vec<f32>);
pub type EventFields = (
    &'static str,
    String,
    u64,
    String,
    Option<&'static str>,
    u32,
    Option<String>,
    Option<u64>,
    Option<std::time::SystemTime>,
);
type SlotFields = (
    u32,
    Option<u64>,
    (u32, u32),
    [u32; 4],
    [[f64; 6]; 2],
    Vec<RegionFields>,
    bool,
    Option<String>,
    Option<std::time::SystemTime>,
    bool,
    Vec<EventFields>,
    Option<u64>,
);

pub fn fields_of(event: Event) -> EventFields {
    let Event { kind, rule, track, label, direction, source, camera, pts, time, .. } = event;
    (kind, rule, track, label, direction, source, camera, pts.map(Into::into), time)
}

/// Converts to a tuple of tuples, so that a region can be hashed.
struct Keypoints(Vec<[f64; 3]>);

impl<'py> IntoPyObject<'py> for Keypoints {
    type Target = PyTuple;
    type Output = Bound<'py, PyTuple>;
    type Error = PyErr;

    fn into_pyobject(self, python: Python<'py>) -> PyResult<Self::Output> {
        PyTuple::new(python, self.0.into_iter().map(<(f64, f64, f64)>::from))
    }
}

#[pyclass(frozen, module = "cudavision._native")]
pub struct Sample(pub Arc<gstcudavision::Sample>);

#[pymethods]
impl Sample {
    /// `sample` is the address of a live `GstSample`.
    #[new]
    fn new(sample: usize) -> PyResult<Self> {
        gst::init().map_err(failure)?;
        // SAFETY: as the caller promises.
        let sample = unsafe { glib::translate::from_glib_none(sample as *mut gst::ffi::GstSample) };
        Ok(Self(Arc::new(gstcudavision::Sample::new(sample).map_err(failure)?)))
    }

    fn device(&self) -> Option<u32> {
        self.0.device()
    }

    fn pts(&self) -> Option<u64> {
        Some(self.0.gst_sample().buffer()?.pts()?.nseconds())
    }

    fn video_format(&self) -> Option<&str> {
        let fields = self.0.gst_sample().caps()?.structure(0)?;
        fields.get("format").ok().filter(|_| fields.name() == "video/x-raw")
    }

    fn tensors(&self) -> Vec<TensorFields> {
        let tensors = self.0.tensors().cloned();
        tensors.map(|it| (it.name, it.data_type.name(), it.shape, it.strides)).collect()
    }

    fn slots(&self) -> Vec<SlotFields> {
        let region = |it: Region| {
            let mask = it.mask.map(|mask| (mask.size(), mask.counts()));
            let attributes = it
                .attributes
                .into_iter()
                .map(|it| (it.name, it.label, it.confidence, it.embedding));
            (
                it.label,
                it.x,
                it.y,
                it.width,
                it.height,
                it.class,
                it.confidence,
                it.area,
                it.centroid,
                it.angle,
                Keypoints(it.keypoints),
                (it.track, it.is_predicted, it.zones, it.id, it.parent, mask, attributes.collect()),
            )
        };
        let slot = |it: Slot| {
            let (pts, regions) = (it.pts.map(Into::into), it.regions.into_iter().map(region));
            let matrices = [it.to_output, it.to_source];
            (
                it.source,
                pts,
                it.source_size,
                it.content,
                matrices,
                regions.collect(),
                it.is_truncated,
                it.camera,
                it.time,
                it.is_skipped,
                it.events.into_iter().map(fields_of).collect(),
                it.region,
            )
        };
        self.0.slots().into_iter().map(slot).collect()
    }

    fn host_address(&self, python: Python<'_>, index: usize) -> PyResult<u64> {
        Ok(python.detach(|| self.0.host_bytes(index)).map_err(failure)?.as_ptr() as u64)
    }

    /// Makes `stream`, which must be live, wait for the producer.
    fn device_address(
        &self,
        python: Python<'_>,
        index: usize,
        stream: Option<usize>,
    ) -> PyResult<u64> {
        python.detach(|| {
            if !self.0.is_in_primary_context().map_err(failure)? {
                return Err(PyBufferError::new_err(
                    "The memory is in a CUDA context that PyTorch and CuPy cannot use. Call \
                     cudavision.prepare_sink(appsink) before the pipeline starts.",
                ));
            }
            // SAFETY: as the caller promises.
            unsafe { self.0.device_address_for_any_stream(index, stream.map(|it| it as _)) }
                .map_err(failure)
        })
    }

    fn wait(&self, python: Python<'_>) -> PyResult<()> {
        python.detach(|| self.0.wait()).map_err(failure)
    }

    fn dlpack<'py>(
        &self,
        python: Python<'py>,
        index: usize,
        device: Option<u32>,
        stream: Option<usize>,
        is_versioned: bool,
    ) -> PyResult<Bound<'py, PyAny>> {
        let address = match device {
            Some(_) => self.device_address(python, index, stream)?,
            None => self.host_address(python, index)?,
        };
        let tensor = self.0.tensors().nth(index).expect("it has an address");
        dlpack::export(python, &self.0, tensor, (address, device), is_versioned)
    }
}
