//! Runs a plan on a buffer of tensors, on either backend, and waits for its boxes.
#![allow(unsafe_code, reason = "launches the plan")]

use std::sync::Arc;

use crate::base::arrays::Stored;
use crate::base::backend::Device;
use crate::base::error::Error;
use crate::base::worker::Worker;
use crate::gpu::ByteUploader;
use crate::image::Array;
use crate::lazy::get_or_try;
use crate::ops::boxes::{Boxes, Detection, Loaded};

struct OnDevice {
    loaded: Loaded,
    uploaders: [ByteUploader; 2],
    worker: Worker,
}

impl Drop for OnDevice {
    fn drop(&mut self) {
        // After an error, work may be pending.
        let _ = self.worker.drain();
    }
}

pub struct Finder {
    plan: Boxes,
    outputs: Vec<Array>,
    on_device: Option<OnDevice>,
}

impl Finder {
    pub fn new(plan: Boxes, outputs: Vec<Array>) -> Self {
        Self { plan, outputs, on_device: None }
    }

    /// The boxes of the first `slots` pictures. After an error, drop it before the buffer.
    pub fn find(
        &mut self,
        device: Option<Arc<Device>>,
        buffer: &gst::BufferRef,
        slots: usize,
    ) -> Result<Vec<Vec<Detection>>, Error> {
        let [first, second] = self.plan.outputs();
        let [boxes, scores] = [first, second].map(|it| Stored::find(buffer, &self.outputs, it));
        let (boxes, scores) = (boxes?, scores?);
        if !(1..=self.plan.slots()).contains(&slots) {
            return Err(Error::Buffer(format!(
                "it is of {slots} frames, but the model's {} is for {}; export it with a dynamic batch",
                self.outputs[first],
                self.plan.slots()
            )));
        }
        let Some(device) = device else {
            let run =
                |outputs: [&[u8]; 2]| (0..slots).map(|it| self.plan.run(outputs, it)).collect();
            return boxes
                .with_host_bytes(|boxes| scores.with_host_bytes(|it| Ok(run([boxes, it]))));
        };

        self.on_device.take_if(|old| !Arc::ptr_eq(&old.worker.device, &device));
        let OnDevice { loaded, uploaders, worker } = get_or_try(&mut self.on_device, || {
            let worker = Worker::new(device.clone(), device.stream_for(buffer))?;
            let loaded = Loaded::new(&worker.queue()?, &self.plan)?;
            Ok::<_, Error>(OnDevice { loaded, uploaders: Default::default(), worker })
        })?;
        let (context, queue, mut loan) = (&device.context, worker.queue()?, worker.loan());
        let mut addresses =
            [boxes.device_address(&queue, context, &mut loan, &mut uploaders[0])?; 2];
        if second != first {
            addresses[1] = scores.device_address(&queue, context, &mut loan, &mut uploaders[1])?;
        }
        // SAFETY: the tensors were checked against their memory, and we wait for the work.
        unsafe { loaded.launch(&queue, addresses, slots)? };
        worker.drain()?;
        Ok((0..slots).map(|slot| loaded.detections(slot).into()).collect())
    }
}
