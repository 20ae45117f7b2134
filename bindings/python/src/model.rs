//! Brings the batches of a `cudaappinfer` to the thread that polls, and its answers back.
#![allow(unsafe_code, reason = "copies from the addresses in DLPack capsules")]

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, mpsc};

use gstcudavision::{Detection, OutputPool};
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::sample::Sample;
use crate::{dlpack, failure};

/// One element's pools, by GPU.
pub type Pools = Arc<Mutex<HashMap<Option<u32>, OutputPool>>>;

/// A batch whose streaming thread waits. Dropping it with no answer stops that stream.
#[pyclass(frozen, module = "cudavision._native")]
pub struct Request {
    pub name: String,
    pub batch: Arc<gstcudavision::Sample>,
    pub pools: Pools,
    pub reply: mpsc::Sender<Option<gst::Sample>>,
}

impl Request {
    fn with_pool<T>(
        &self,
        device: Option<u32>,
        work: impl FnOnce(&mut OutputPool) -> Result<T, gstcudavision::Error>,
    ) -> PyResult<T> {
        let mut pools = self.pools.lock();
        let pool = match pools.entry(device) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(OutputPool::new(device).map_err(failure)?),
        };
        work(pool).map_err(failure)
    }
}

#[pymethods]
impl Request {
    fn name(&self) -> &str {
        &self.name
    }

    fn batch(&self) -> Sample {
        Sample(self.batch.clone())
    }

    /// The stream that will read tensors from that GPU.
    fn stream(&self, python: Python<'_>, device: u32) -> PyResult<Option<usize>> {
        python.detach(|| self.with_pool(Some(device), |pool| Ok(pool.stream().map(|it| it.addr()))))
    }

    /// A row is a slot, left, top, right, bottom, a confidence and a class.
    fn give_boxes(
        &self,
        python: Python<'_>,
        rows: Vec<(usize, [f64; 6])>,
        labels: Vec<String>,
    ) -> PyResult<()> {
        let detection =
            |(slot, [left, top, right, bottom, confidence, class]): (usize, [f64; 6])| {
                let label = labels
                    .get(class as usize)
                    .cloned()
                    .unwrap_or_else(|| (class as u32).to_string());
                Detection {
                    slot,
                    edges: [left, top, right, bottom],
                    label,
                    class: Some(class as u32),
                    confidence,
                }
            };
        let answer = python.detach(|| {
            self.batch.answer_with_regions(&Vec::from_iter(rows.into_iter().map(detection)))
        });
        let _ = self.reply.send(Some(answer.map_err(failure)?));
        Ok(())
    }

    /// Each tensor is a name and a DLPack capsule. All are on `device`. Unless it `sleeps`, the
    /// caller keeps them unchanged until the work on `stream` has run.
    fn give_tensors(
        &self,
        python: Python<'_>,
        device: Option<u32>,
        tensors: Vec<(String, Bound<'_, PyAny>)>,
        sleeps: bool,
    ) -> PyResult<()> {
        let outputs = tensors.iter().map(|(name, capsule)| dlpack::peek(name, capsule, device));
        let outputs = outputs.collect::<PyResult<Vec<_>>>()?;
        // SAFETY: the capsules describe their tensors, which are kept as said above.
        let copy = |pool: &mut OutputPool| unsafe { pool.answer(&self.batch, &outputs, sleeps) };
        let answer = python.detach(|| self.with_pool(device, copy))?;
        let _ = self.reply.send(Some(answer));
        Ok(())
    }

    /// Frees the streaming thread, if it still waits.
    fn close(&self) {
        let _ = self.reply.send(None);
    }
}
