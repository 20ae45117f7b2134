//! Runs a batch on a GPU, a chunk at a time, on lanes that work side by side.
#![allow(unsafe_code, reason = "copies device memory")]

use std::sync::Arc;

use super::chunks::Chunks;
use super::lane::{Lane, Recipe};
use super::tuning::{self, Tuning};
use super::{Engine, Failure};
use crate::gpu::{self, Context, DeviceSpan, Event, OwnedStream, Queue, StreamHandle};
use crate::image::{Array, Tensor};

/// How many of a batch's slots are filled when the model is the limit.
#[derive(Clone, Copy)]
pub enum Filling {
    All,
    Some,
}

impl Filling {
    /// The pictures of one run of a model with a dynamic batch. On an H100 runs of 16 are 5% faster
    /// than runs of 8, and as fast as runs of 32. But a batch's last run is half empty on average.
    fn chunk(self) -> u32 {
        match self {
            Self::All => 16,
            Self::Some => 8,
        }
    }
}

/// The end of a batch's work. Dropping it waits for that.
pub struct Completion {
    event: Event,
    context: Arc<Context>,
}

impl Completion {
    pub fn wait(&self) -> gpu::Result<()> {
        let _current = Queue::enter(&self.context, StreamHandle::DEFAULT)?;
        self.event.wait()
    }
}

impl Drop for Completion {
    fn drop(&mut self) {
        let _ = self.wait();
    }
}

/// A batch's memory, and the streams on which others use it.
pub struct Buffers<'a> {
    /// Later work on this stream waits only until the input has been read.
    pub input: (DeviceSpan, StreamHandle),
    /// Nothing is queued on this stream, so that it never waits for a later batch.
    pub outputs: (&'a [DeviceSpan], StreamHandle),
    pub filled: usize,
}

pub struct OnGpu {
    lanes: Vec<Lane>,
    next_lane: usize,
    pub chunks: Chunks,
    pub tuning: Tuning,
    slot_bytes: usize,
    input_ready: Event,
    outputs_free: Event,
    handover: Event,
    /// Waits for each lane's part of a batch, and does the rest.
    joining: OwnedStream,
    context: Arc<Context>,
}

impl OnGpu {
    /// The recipe's tensor is the whole batch.
    pub fn new(recipe: Recipe<'_>, filling: Filling, tunes: bool) -> Result<Self, Failure> {
        let Recipe { model, tensor, batch, context, .. } = recipe;
        let build = |size: u32| {
            let recipe = Recipe { tensor: Tensor { batch: size, ..tensor }, ..recipe };
            let (tuning, lanes) = match tunes {
                true => tuning::fastest(recipe, batch.div_ceil(size) as usize)?,
                false => (Tuning::PLAIN, vec![Lane::new(recipe, Tuning::PLAIN.variant)?]),
            };
            Ok((lanes[0].engine.outputs.clone(), (tuning, lanes)))
        };
        let even = batch.div_ceil(batch.div_ceil(filling.chunk()));
        let (chunks, (tuning, lanes)) = model.in_chunks(batch, even, build)?;
        let joining = OwnedStream::independent(context)?;
        let queue = Queue::enter(context, joining.handle())?;
        Ok(Self {
            lanes,
            next_lane: 0,
            chunks,
            tuning,
            slot_bytes: tensor.slot_bytes(),
            input_ready: Event::for_streams(&queue)?,
            outputs_free: Event::for_streams(&queue)?,
            handover: Event::for_streams(&queue)?,
            joining,
            context: context.clone(),
        })
    }

    pub fn engine(&self) -> &Engine {
        &self.lanes[0].engine
    }

    /// Queues the batch. Also gives the output that had more rows than it holds, if any.
    ///
    /// # Safety
    /// The spans are whole tensors in this context. The input stays allocated until the work on its
    /// stream has run, and the outputs until the completion.
    pub unsafe fn run(
        &mut self,
        buffers: Buffers<'_>,
    ) -> Result<(Completion, Option<Array>), Failure> {
        // SAFETY: as the caller promises.
        unsafe { self.queue_batch(buffers) }.inspect_err(|_| {
            let joining = Queue::enter(&self.context, self.joining.handle());
            let _ = joining.and_then(|queue| Event::for_threads(&queue)?.synchronize(&queue));
            self.lanes.iter().for_each(|lane| _ = lane.synchronize());
        })
    }

    /// # Safety
    /// As for [`Self::run`].
    unsafe fn queue_batch(
        &mut self,
        buffers: Buffers<'_>,
    ) -> Result<(Completion, Option<Array>), Failure> {
        let Buffers { input: (input, producer), outputs: (outputs, consumer), filled } = buffers;
        let (joining, mut lists) =
            (Queue::enter(&self.context, self.joining.handle())?, self.chunks.new_lists());
        self.input_ready.record(producer)?;
        self.outputs_free.record(consumer)?;
        self.outputs_free.wait_event(joining.stream())?;
        for (index, rest) in self.chunks.unused(filled) {
            // SAFETY: as the caller promises.
            unsafe { outputs[index].part(rest).clear(&joining) }?;
        }
        for run in self.chunks.runs(filled) {
            self.next_lane = (self.next_lane + 1) % self.lanes.len();
            let lane = &mut self.lanes[self.next_lane];
            let queue = Queue::enter(&self.context, lane.stream.handle())?;
            let pictures = input.part(run.start * self.slot_bytes..run.end * self.slot_bytes);
            self.input_ready.wait_event(queue.stream())?;
            // SAFETY: as the caller promises, and the lane keeps its memory.
            unsafe { lane.input().copy_from(&queue, pictures) }?;
            self.handover.order(queue.stream(), producer)?;
            lists.add(&run, lane.run()?)?;
            self.outputs_free.wait_event(queue.stream())?;
            for (index, place) in self.chunks.places(run) {
                let made = lane.output(index).part(0..place.len());
                // SAFETY: as above.
                unsafe { outputs[index].part(place).copy_from(&queue, made) }?;
            }
            self.handover.order(queue.stream(), joining.stream())?;
        }
        let overflowed = lists.overflowed.take();
        for (index, bytes) in lists.finish() {
            // SAFETY: as the caller promises.
            unsafe { outputs[index].write(&joining, &bytes) }?;
        }
        let event = Event::for_threads(&joining)?;
        event.record(joining.stream())?;
        Ok((Completion { event, context: self.context.clone() }, overflowed))
    }
}
