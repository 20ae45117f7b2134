//! Runs a plan on a buffer of tensors, on either backend, and waits for its boxes and masks.
#![allow(unsafe_code, reason = "launches the plan")]

use std::sync::Arc;

use cudavision_core::image::Bitmap;
use cudavision_core::lazy::get_or_try;
use cudavision_core::ops::boxes::masks::{self, Job};
use cudavision_core::ops::boxes::{Boxes, Detections, Head, Loaded, Outputs};

use crate::cuda::backend::Device;
use crate::cuda::readback::{Readback, Tensors};
use crate::error::Error;

#[derive(Default)]
pub struct Finder {
    on_device: Option<Readback>,
    boxes: Option<Loaded>,
    masks: Option<masks::Loaded>,
}

impl Finder {
    /// Works on the device that suits `buffer`, or with none on the CPU.
    pub fn move_to(
        &mut self,
        device: Option<Arc<Device>>,
        buffer: &gst::BufferRef,
    ) -> Result<(), Error> {
        Readback::move_to(&mut self.on_device, device, buffer)?.then(|| self.unload());
        Ok(())
    }

    /// The next call of `find` has another plan.
    pub fn unload(&mut self) {
        (self.boxes, self.masks) = (None, None);
    }

    /// Calls `read` with the tensors on the host.
    pub fn inspect<T>(
        &mut self,
        tensors: &Tensors,
        read: impl FnOnce(&Outputs) -> T,
    ) -> Result<T, Error> {
        Readback::on_host(self.on_device.as_mut(), tensors, read)
    }

    /// `inspect` will not be called again.
    pub fn stop_inspecting(&mut self) {
        self.on_device.iter_mut().for_each(Readback::forget_copies);
    }

    /// The boxes of the first `slots` pictures, of which the plan has at least as many.
    pub fn find(
        &mut self,
        plan: &Boxes,
        tensors: &Tensors,
        slots: usize,
    ) -> Result<Vec<Detections>, Error> {
        let Some(gpu) = &mut self.on_device else {
            return tensors
                .with_maps(|outputs| (0..slots).map(|it| plan.run(outputs, it)).collect());
        };
        gpu.run(tensors, |queue, addresses| {
            let loaded = get_or_try(&mut self.boxes, || Loaded::new(queue, plan))?;
            // SAFETY: the tensors were checked against their memory, and we wait for the work.
            Ok(unsafe { loaded.launch(queue, addresses, slots) }?)
        })?;
        Ok(self.boxes.iter().flat_map(|it| (0..slots).map(|slot| it.detections(slot))).collect())
    }

    /// Calls `take` with the result of each job, in order.
    pub fn masks(
        &mut self,
        head: &Head,
        tensors: &Tensors,
        mut jobs: &[Job],
        mut take: impl FnMut(Bitmap),
    ) -> Result<(), Error> {
        let Some((gpu, masks)) = self.on_device.as_mut().zip(head.masks) else {
            return tensors
                .with_maps(|outputs| jobs.iter().for_each(|job| take(job.run(head, outputs))));
        };
        while !jobs.is_empty() {
            gpu.run(tensors, |queue, addresses| {
                let loaded = get_or_try(&mut self.masks, || masks::Loaded::new(queue, masks))?;
                // SAFETY: as above.
                Ok(unsafe { loaded.launch(queue, addresses, jobs) }?)
            })?;
            jobs =
                &jobs[self.masks.iter().flat_map(masks::Loaded::bitmaps).map(&mut take).count()..];
        }
        Ok(())
    }
}
