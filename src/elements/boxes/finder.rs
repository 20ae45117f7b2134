//! Runs a plan on a buffer of tensors, on either backend, and waits for its boxes.
#![allow(unsafe_code, reason = "launches the plan")]

use std::sync::Arc;

use cudavision_core::gpu::{HostMemory, Queue};
use cudavision_core::image::Array;
use cudavision_core::lazy::get_or_try;
use cudavision_core::ops::boxes::{Boxes, Detections, Loaded, Outputs};

use crate::cuda::Executor;
use crate::cuda::backend::Device;
use crate::cuda::tensors::Stored;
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

    fn with_maps<T>(&self, read: impl FnOnce(&Outputs) -> T) -> Result<T, Error> {
        let maps = self.0.iter().map(|tensor| tensor.map(Stored::map).transpose());
        let maps: Vec<_> = maps.collect::<Result<_, _>>()?;
        Ok(read(&maps.iter().map(|map| map.as_deref().unwrap_or_default()).collect::<Vec<_>>()))
    }
}

struct OnDevice {
    executor: Executor,
    loaded: Option<Loaded>,
    /// The outputs on the host, while their values are being checked.
    copies: Vec<Option<HostMemory>>,
}

#[derive(Default)]
pub struct Finder {
    on_device: Option<OnDevice>,
}

/// Calls `queue_work` with the tensors' addresses, and waits.
fn run(
    executor: &mut Executor,
    tensors: &Tensors,
    queue_work: impl FnOnce(&Queue, &[u64]) -> Result<(), Error>,
) -> Result<(), Error> {
    executor.submit(|submission| {
        let tensors = tensors.0.iter().enumerate();
        let addresses = tensors
            .map(|(index, tensor)| tensor.map_or(Ok(0), |it| submission.read_tensor(index, it)));
        let addresses = addresses.collect::<Result<Vec<_>, _>>()?;
        submission.await_results();
        queue_work(submission.queue(), &addresses)
    })
}

impl Finder {
    /// Works on the device that suits `buffer`, or with none on the CPU.
    pub fn move_to(
        &mut self,
        device: Option<Arc<Device>>,
        buffer: &gst::BufferRef,
    ) -> Result<(), Error> {
        self.on_device.take_if(|old| {
            device.as_ref().is_none_or(|new| !Arc::ptr_eq(old.executor.device(), new))
        });
        if let Some(device) = device {
            get_or_try(&mut self.on_device, || {
                let executor = Executor::new(device.clone(), device.stream_for(buffer))?;
                Ok::<_, Error>(OnDevice { executor, loaded: None, copies: Vec::new() })
            })?;
        }
        Ok(())
    }

    /// The next call of `find` has another plan.
    pub fn unload(&mut self) {
        self.on_device.iter_mut().for_each(|it| it.loaded = None);
    }

    /// Calls `read` with the tensors on the host. A map would leave a copy with each of a pool's
    /// buffers for good, so those on the device go to memory of our own.
    pub fn inspect<T>(
        &mut self,
        tensors: &Tensors,
        read: impl FnOnce(&Outputs) -> T,
    ) -> Result<T, Error> {
        let Some(OnDevice { copies, executor, .. }) = &mut self.on_device else {
            return tensors.with_maps(read);
        };
        copies.resize_with(tensors.0.len(), || None);
        run(executor, tensors, |queue, addresses| {
            for ((tensor, copy), &address) in tensors.0.iter().zip(&mut *copies).zip(addresses) {
                let Some(tensor) = tensor else { continue };
                let copy = get_or_try(copy, || HostMemory::allocate(queue, tensor.bytes))?;
                // SAFETY: the tensor was checked against its memory, and we wait for the copy.
                unsafe { copy.fetch(queue, address)? };
            }
            Ok(())
        })?;
        Ok(read(&copies.iter().map(|copy| copy.as_deref().unwrap_or_default()).collect::<Vec<_>>()))
    }

    /// `inspect` will not be called again.
    pub fn stop_inspecting(&mut self) {
        self.on_device.iter_mut().for_each(|it| it.copies.clear());
    }

    /// The boxes of the first `slots` pictures, of which the plan has at least as many.
    pub fn find(
        &mut self,
        plan: &Boxes,
        tensors: &Tensors,
        slots: usize,
    ) -> Result<Vec<Detections>, Error> {
        let Some(OnDevice { loaded, executor, .. }) = &mut self.on_device else {
            return tensors
                .with_maps(|outputs| (0..slots).map(|it| plan.run(outputs, it)).collect());
        };
        let loaded = get_or_try(loaded, || Ok::<_, Error>(Loaded::new(&executor.queue()?, plan)?))?;
        run(executor, tensors, |queue, addresses| {
            // SAFETY: the tensors were checked against their memory, and we wait for the work.
            Ok(unsafe { loaded.launch(queue, addresses, slots) }?)
        })?;
        Ok((0..slots).map(|slot| loaded.detections(slot)).collect())
    }
}
