//! Reads a model's outputs, where they are, for results that the host needs.
#![allow(unsafe_code, reason = "queues copies")]

use std::sync::Arc;

use cudavision_core::gpu::{HostMemory, Queue};
use cudavision_core::image::Array;
use cudavision_core::lazy::get_or_try;
use cudavision_core::ops::boxes::Outputs;

use super::Executor;
use super::backend::Device;
use super::tensors::Stored;
use crate::error::Error;

/// A buffer's tensors, by output. Those that no one reads are left out.
pub struct Tensors<'a>(Vec<Option<Stored<'a>>>);

impl<'a> Tensors<'a> {
    pub fn of(
        buffer: &'a gst::BufferRef,
        arrays: &[Array],
        is_read: impl Fn(usize) -> bool,
    ) -> Result<Self, Error> {
        let stored =
            |output| is_read(output).then(|| Stored::find(buffer, arrays, output)).transpose();
        (0..arrays.len()).map(stored).collect::<Result<_, _>>().map(Self)
    }

    pub fn with_maps<T>(&self, read: impl FnOnce(&Outputs) -> T) -> Result<T, Error> {
        let maps = self.0.iter().map(|tensor| tensor.map(Stored::map).transpose());
        let maps: Vec<_> = maps.collect::<Result<_, _>>()?;
        Ok(read(&maps.iter().map(|map| map.as_deref().unwrap_or_default()).collect::<Vec<_>>()))
    }
}

/// Every call waits for its work.
pub struct Readback {
    executor: Executor,
    copies: Vec<Option<HostMemory>>,
}

impl Readback {
    /// Keeps `old` if it is on the device that suits `buffer`. With none the work is the CPU's.
    /// Gives whether anything has changed.
    pub fn move_to(
        old: &mut Option<Self>,
        device: Option<Arc<Device>>,
        buffer: &gst::BufferRef,
    ) -> Result<bool, Error> {
        if old.as_ref().map(|it| Arc::as_ptr(it.executor.device()))
            == device.as_ref().map(Arc::as_ptr)
        {
            return Ok(false);
        }
        let executor =
            device.map(|device| Executor::new(device.clone(), device.stream_for(buffer)));
        *old = executor.transpose()?.map(|executor| Self { executor, copies: Vec::new() });
        Ok(true)
    }

    /// Calls `queue_work` with the tensors' addresses, and waits.
    pub fn run(
        &mut self,
        tensors: &Tensors,
        queue_work: impl FnOnce(&Queue, &[u64]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.executor.submit(|submission| {
            let tensors = tensors.0.iter().enumerate();
            let addresses = tensors.map(|(index, tensor)| {
                tensor.map_or(Ok(0), |it| submission.read_tensor(index, it))
            });
            let addresses = addresses.collect::<Result<Vec<_>, _>>()?;
            submission.await_results();
            queue_work(submission.queue(), &addresses)
        })
    }

    /// Calls `read` with the tensors on the host. A map would spin, and leave a copy with each of a
    /// pool's buffers for good, so those on the device go to memory of our own.
    pub fn on_host<T>(
        this: Option<&mut Self>,
        tensors: &Tensors,
        read: impl FnOnce(&Outputs) -> T,
    ) -> Result<T, Error> {
        let Some(this) = this else { return tensors.with_maps(read) };
        let mut copies = std::mem::take(&mut this.copies);
        copies.resize_with(tensors.0.len(), || None);
        this.run(tensors, |queue, addresses| {
            for ((tensor, copy), &address) in tensors.0.iter().zip(&mut copies).zip(addresses) {
                let Some(tensor) = tensor else { continue };
                let copy = get_or_try(copy, || HostMemory::allocate(queue, tensor.bytes))?;
                // SAFETY: the tensor was checked against its memory, and we wait for the copy.
                unsafe { copy.fetch(queue, address)? };
            }
            Ok(())
        })?;
        this.copies = copies;
        Ok(read(&Vec::from_iter(
            this.copies.iter().map(|copy| copy.as_deref().unwrap_or_default()),
        )))
    }

    /// Frees the memory of [`Self::on_host`]. Call it before tensors of other sizes.
    pub fn forget_copies(&mut self) {
        self.copies.clear();
    }
}
