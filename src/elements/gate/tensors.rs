//! The gate's work on a tensor, on either backend: comparing its slots, and gathering some.
#![allow(unsafe_code, reason = "launches a kernel, and copies device memory")]

use std::ops::Range;
use std::sync::Arc;

use cudavision_core::gpu::DeviceSpan;
use cudavision_core::image::{Shape, Tensor};
use cudavision_core::lazy::get_or_try;
use cudavision_core::ops::gate::{Comparison, Counts, Loaded, View};

use crate::cuda::Producer;
use crate::cuda::backend::Device;
use crate::cuda::tensors::Stored;
use crate::error::{Error, unmappable};
use crate::meta::transfer;

pub struct Tensors {
    // First, so that it waits for its work before the kernel's tables are freed.
    producer: Producer,
    loaded: Option<Loaded>,
    pub tensor: Tensor,
}

/// The byte ranges of the runs of kept slots, each with the range that it moves to.
fn moves(is_kept: &[bool], slot_bytes: usize) -> Vec<[Range<usize>; 2]> {
    let (mut moves, mut from, mut to) = (Vec::new(), 0, 0);
    for run in is_kept.chunk_by(bool::eq) {
        let bytes = run.len() * slot_bytes;
        if run[0] {
            moves.push([from..from + bytes, to..to + bytes]);
            to += bytes;
        }
        from += bytes;
    }
    moves
}

impl Tensors {
    pub fn new(caps: &gst::Caps) -> Option<Self> {
        let producer = Producer::new(caps)?;
        let Shape::Tensor(tensor) = producer.spec.shape else { return None };
        Some(Self { producer, loaded: None, tensor })
    }

    pub fn is_for(&self, caps: &gst::Caps) -> bool {
        Self::new(caps).is_some_and(|other| other.tensor == self.tensor)
    }

    /// Call it before each buffer. Gives whether the work has moved to another context.
    pub fn move_to(
        &mut self,
        device: Option<&Arc<Device>>,
        input: &gst::BufferRef,
    ) -> Result<bool, Error> {
        let old = self.producer.dispatcher.executor().map(|it| Arc::as_ptr(it.device()));
        let has_moved = old != device.map(Arc::as_ptr);
        self.producer.prepare(device, Some(input))?;
        self.loaded.take_if(|_| has_moved);
        Ok(has_moved)
    }

    /// Compares the first slots, one with each view, and waits for the results.
    pub fn compare(
        &mut self,
        plan: &Comparison,
        input: &gst::BufferRef,
        views: &mut [&mut View],
    ) -> Result<Vec<Counts>, Error> {
        let input = Stored::find(input, &[self.tensor.as_array()], 0)?;
        let Some(executor) = self.producer.dispatcher.executor() else {
            let bytes = input.map()?;
            let slots = bytes.chunks(self.tensor.slot_bytes());
            return Ok(slots.zip(views).map(|(slot, view)| plan.run(slot, view)).collect());
        };
        let load = || Ok::<_, Error>(Loaded::new(&executor.queue()?, self.tensor)?);
        let loaded = get_or_try(&mut self.loaded, load)?;
        executor.submit(|submission| {
            let address = submission.read_tensor(0, input)?;
            submission.await_results();
            // SAFETY: the tensor was checked against its memory, and we wait for the work. Views
            // are forgotten when the tensor's shape or the context changes.
            Ok(unsafe { loaded.launch(submission.queue(), plan, address, views) }?)
        })?;
        Ok(loaded.counts()[..views.len()].into())
    }

    /// A buffer whose first slots are the kept ones. If they are the first already, that is `input`.
    pub fn gather(&mut self, input: gst::Buffer, is_kept: &[bool]) -> Result<gst::Buffer, Error> {
        let moves = moves(is_kept, self.tensor.slot_bytes());
        if moves.iter().all(|[from, to]| from == to) {
            return Ok(input);
        }
        let source = Stored::find(&input, &[self.tensor.as_array()], 0)?;
        let mut output = self.producer.acquire()?;
        if let Some(executor) = self.producer.dispatcher.executor() {
            executor.submit(|submission| {
                let source = DeviceSpan::new(submission.read_tensor(0, source)?, source.bytes);
                let target = submission.write_memory(output.peek_memory(0))?;
                // SAFETY: the submission keeps both buffers.
                let copy = |[from, to]: [Range<usize>; 2]| unsafe {
                    target.part(to).copy_from(submission.queue(), source.part(from))
                };
                Ok(moves.into_iter().try_for_each(copy)?)
            })?;
        } else {
            let source = source.map()?;
            let mut target = output.make_mut().map_writable().map_err(|_| unmappable())?;
            moves.into_iter().for_each(|[from, to]| target[to].copy_from_slice(&source[from]));
        }
        transfer::move_all(input, output.make_mut());
        Ok(output)
    }
}
