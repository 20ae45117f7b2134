//! Makes output buffers of one kind, on either backend. It owns their pool, and chooses the stream.

use std::sync::Arc;

use cudavision_core::image::{PlaneMut, Shape};
use cudavision_core::lazy::get_or_try;
use cudavision_core::ops::PlanError;
use cudavision_core::ops::letterbox::LoadedBatch;
use cudavision_core::ops::paint::{Painter, Painting};
use cudavision_core::ops::roster::Occupant;

use super::backend::{Device, Stream};
use super::dispatcher::{Job, Target};
use super::planes::{FrameSpec, cuda_memory};
use super::pool::{ActivePool, Offer};
use super::{Dispatcher, Executor, Input};
use crate::caps::{self, Memory, arrays};
use crate::error::{Error, NOT_NEGOTIATED, unmappable};

pub struct Producer {
    // First, so that it waits for its work before the others free their memory.
    pub dispatcher: Dispatcher,
    painter: Option<Box<dyn Painter>>,
    pub(super) batch: LoadedBatch,
    pool: Option<ActivePool>,
    offer: Offer,
    pub spec: FrameSpec,
    caps: gst::Caps,
}

impl Producer {
    pub fn new(caps: &gst::Caps) -> Option<Self> {
        let (spec, caps) = (FrameSpec::from_caps(caps)?, caps.clone());
        let (dispatcher, painter, batch, pool, offer) = Default::default();
        Some(Self { dispatcher, painter, batch, pool, offer, spec, caps })
    }

    /// Refuses an output that no pool could hold.
    pub fn check_size(&self) -> Result<(), PlanError> {
        if self.spec.bytes() > arrays::MAX_BYTES {
            return Err(PlanError(format!("a {} takes more than 2 GiB", self.spec.shape)));
        }
        Ok(())
    }

    /// Negotiates the first of `wishes` that the peer of `pad` takes, in the best memory.
    /// `announce` sets the pad's caps, and gives the answer to an allocation query.
    pub fn negotiate(
        pad: &gst::Pad,
        wishes: &[gst::Structure],
        on_gpu: bool,
        fixate: impl Fn(&mut gst::StructureRef),
        mut announce: impl FnMut(&gst::Caps) -> Option<Offer>,
    ) -> Result<Self, Error> {
        // CUDA memory has strides of its own, so without the video meta it is a last resort.
        let choices = [(Memory::Cuda, true), (Memory::System, false), (Memory::Cuda, false)];
        let mut choices = choices.into_iter().filter(|it| on_gpu || it.0 == Memory::System);
        let producer = choices.find_map(|(memory, needs_meta)| {
            let caps = caps::choose(&caps::in_memories(wishes, &[memory]), pad, &fixate);
            let mut producer = Self::new(&caps)?;
            producer.offer = announce(&caps).filter(|it| it.reads_video_meta || !needs_meta)?;
            Some(producer)
        });
        producer.ok_or_else(|| Error::refusal(pad, &wishes.iter().cloned().collect()))
    }

    /// Goes on with the plan of `old`, and so with what that has learnt, if the caps are the same.
    pub fn succeeding(self, old: Option<Self>) -> Self {
        let Some(mut old) = old.filter(|old| old.caps == self.caps) else { return self };
        old.set_offer(self.offer);
        old
    }

    /// The pool is made with the next frame, which may bring a better stream or context.
    pub fn set_offer(&mut self, offer: Offer) {
        (self.offer, self.pool) = (offer, None);
    }

    /// Whether the output is video in CUDA memory, whose strides only its video meta tells.
    pub fn is_pitched(&self) -> bool {
        self.spec.info.is_some() && self.caps.features(0).map(Memory::of) == Some(Memory::Cuda)
    }

    pub fn reads_video_meta(&self) -> bool {
        self.offer.reads_video_meta
    }

    /// Whether `buffer` is in the CUDA context that it works in.
    pub fn shares_context_with(&mut self, buffer: &gst::BufferRef) -> bool {
        let context = self.dispatcher.executor().map(|executor| &executor.device().context);
        context.is_some_and(|context| context.own_memory_of(buffer).is_some())
    }

    /// Downstream's stream if it has one, so that one stream spreads from sink to source. Else
    /// the input's: an element between us, such as a tee, may have kept ours from the producer.
    pub fn preferred_stream(&self, device: &Device, input: Option<&gst::BufferRef>) -> Stream {
        let offered = self.offer.pool.as_ref().and_then(|pool| device.context.stream_of_pool(pool));
        let otherwise =
            || input.map_or_else(|| device.own_stream.clone(), |it| device.stream_for(it));
        offered.map_or_else(otherwise, Stream::Shared)
    }

    /// Call it before each frame, which is made on `device`, or with none on the CPU. The work may
    /// join the stream of `input`.
    pub fn prepare(
        &mut self,
        device: Option<&Arc<Device>>,
        input: Option<&gst::BufferRef>,
    ) -> Result<(), Error> {
        self.check_size()?;
        let Some(device) = device else {
            return get_or_try(&mut self.pool, || ActivePool::system(&self.caps, &self.spec))
                .map(drop);
        };
        let executor = self.dispatcher.executor().filter(|it| Arc::ptr_eq(it.device(), device));
        let old_stream = executor.map(|executor| executor.stream().handle());
        if self.pool.is_some() && old_stream.is_some() {
            return Ok(());
        }

        let stream = self.preferred_stream(device, input);
        if old_stream != Some(stream.handle()) {
            self.dispatcher.set_executor(Some(Executor::new(device.clone(), stream.clone())?));
            (self.painter, self.batch) = Default::default();
        }
        self.pool = None;
        // A tensor stays on the device under either caps, until someone maps it.
        let in_cuda_memory = !matches!(self.spec.shape, Shape::Picture(_)) || self.is_pitched();
        self.pool = Some(if in_cuda_memory {
            ActivePool::cuda(&device.context, stream.shared(), &self.caps, &self.spec, &self.offer)?
        } else {
            ActivePool::pinned(&self.caps, &self.spec, &device.gpu)?
        });
        Ok(())
    }

    pub fn acquire(&self) -> Result<gst::Buffer, Error> {
        self.pool.as_ref().ok_or(NOT_NEGOTIATED)?.acquire()
    }

    pub fn make(&mut self, inputs: &[Input<'_>]) -> Result<gst::Buffer, Error> {
        self.make_slots(inputs, None)
    }

    /// With `occupants`, the input is a batch of grey pictures.
    pub fn make_slots(
        &mut self,
        inputs: &[Input<'_>],
        occupants: Option<&[Occupant]>,
    ) -> Result<gst::Buffer, Error> {
        let mut buffer = self.acquire()?;
        let layouts = self.spec.layouts(&buffer)?;
        let target = Target::Whole(buffer.make_mut(), self.spec.shape, &layouts);
        self.dispatcher.run(Job { inputs, occupants }, target)?;
        Ok(buffer)
    }

    /// Runs a plan that only looks. Take its findings next.
    pub fn look(&mut self, input: Input<'_>, occupants: Option<&[Occupant]>) -> Result<(), Error> {
        self.dispatcher.run(Job { inputs: &[input], occupants }, Target::Nothing)
    }

    /// Draws in place, on a frame of the output's kind that no one else holds.
    #[allow(unsafe_code, reason = "launches a kernel")]
    pub fn draw(&mut self, drawing: &dyn Painting, frame: &mut gst::Buffer) -> Result<(), Error> {
        let layouts = self.spec.layouts(frame)?;
        let Some(executor) = self.dispatcher.executor().filter(|_| cuda_memory(frame).is_some())
        else {
            let mut map = frame.make_mut().map_writable().map_err(|_| unmappable())?;
            drawing.run(&mut PlaneMut::split(&mut map, &layouts)?);
            return Ok(());
        };
        executor.submit(|submission| {
            let planes = submission.modify(Input { buffer: frame, layouts: &layouts })?;
            let painter = get_or_try(&mut self.painter, || drawing.load(submission.queue()))?;
            // SAFETY: the submission checked the planes, and keeps them.
            Ok(unsafe { painter.launch(submission.queue(), drawing, &planes) }?)
        })
    }
}
