//! Makes output buffers of one kind by running a plan, on either backend.

use std::sync::Arc;

use cudavision_core::image::{PlaneMut, Shape};
use cudavision_core::ops::overlay::Drawing;
use cudavision_core::ops::{self, Finding, Plan};

use crate::base::transform::NOT_NEGOTIATED;
use crate::caps::{self, Memory};
use crate::cuda::backend::{Device, Stream};
use crate::cuda::planes::{FrameSpec, HostFrame, cuda_memory, unmappable};
use crate::cuda::pool::{ActivePool, Offer};
use crate::cuda::session::Session;
use crate::cuda::staging::Frame;
use crate::cuda::worker::Worker;
use crate::error::Error;

pub type Input<'a> = Frame<'a, &'a gst::Buffer>;

pub struct Producer {
    // First, so that it waits for its work before the pool frees the buffers.
    session: Option<Session>,
    pool: Option<ActivePool>,
    offer: Offer,
    plan: Option<Box<dyn Plan>>,
    pub spec: FrameSpec,
    caps: gst::Caps,
}

impl Producer {
    pub fn new(caps: &gst::Caps) -> Option<Self> {
        let (spec, offer) = (FrameSpec::from_caps(caps)?, Offer::default());
        Some(Self { session: None, pool: None, offer, plan: None, spec, caps: caps.clone() })
    }

    /// For the first of `wishes` that the peer of `pad` takes, in the best memory. `announce` sets
    /// the pad's caps, and gives the answer to an allocation query.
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
    pub fn shares_context_with(&self, buffer: &gst::BufferRef) -> bool {
        let context = self.session.as_ref().map(|session| &session.worker.device.context);
        context.is_some_and(|context| context.own_memory_of(buffer).is_some())
    }

    pub fn plan(&self) -> Option<&dyn Plan> {
        self.plan.as_deref()
    }

    pub fn set_plan(&mut self, mut plan: Box<dyn Plan>) -> Result<(), Error> {
        ops::hand_over(self.plan.as_mut().and_then(|old| old.observer()), plan.observer());
        self.session.as_mut().map(Session::unload).transpose()?;
        self.plan = Some(plan);
        Ok(())
    }

    /// Drops a plan that learns, and gives what it has still to report.
    pub fn forget(&mut self) -> Vec<Finding> {
        if self.plan.take_if(|plan| plan.observer().is_some()).is_none() {
            return Vec::new();
        }
        let session = self.session.take();
        session.and_then(|mut session| session.take_findings(true).ok()).unwrap_or_default()
    }

    /// Downstream's stream if it has one, so that one stream spreads from sink to source. Else
    /// the input's: an element between us, such as a tee, may have kept ours from the producer.
    pub fn preferred_stream(&self, device: &Device, input: Option<&gst::BufferRef>) -> Stream {
        let offered = self.offer.pool.as_ref().and_then(|pool| device.context.stream_of_pool(pool));
        let otherwise =
            || input.map_or_else(|| device.own_stream.clone(), |it| device.stream_for(it));
        offered.map_or_else(otherwise, Stream::Shared)
    }

    /// Call it before each frame, which is made on `device`, or with none on the CPU.
    pub fn prepare(
        &mut self,
        device: Option<&Arc<Device>>,
        input: &gst::BufferRef,
    ) -> Result<(), Error> {
        let Some(device) = device else {
            if self.pool.is_none() {
                self.pool = Some(ActivePool::system(&self.caps, &self.spec)?);
            }
            return Ok(());
        };
        let on_device = |session: &Session| Arc::ptr_eq(&session.worker.device, device);
        if self.pool.is_some() && self.session.as_ref().is_some_and(on_device) {
            return Ok(());
        }

        self.pool = None;
        let stream = self.preferred_stream(device, Some(input));
        self.session.take_if(|session| {
            !on_device(session) || session.worker.stream.handle() != stream.handle()
        });
        if self.session.is_none() {
            self.session = Some(Session::new(Worker::new(device.clone(), stream.clone())?));
        }
        // A tensor stays on the device under either caps, until someone maps it.
        let in_cuda_memory = !matches!(self.spec.shape, Shape::Picture(_)) || self.is_pitched();
        self.pool = Some(if in_cuda_memory {
            ActivePool::cuda(&device.context, stream.shared(), &self.caps, &self.spec, &self.offer)?
        } else {
            ActivePool::system(&self.caps, &self.spec)?
        });
        Ok(())
    }

    pub fn make(&mut self, inputs: &[Input<'_>]) -> Result<gst::Buffer, Error> {
        let mut buffer = self.pool.as_ref().ok_or(NOT_NEGOTIATED)?.acquire()?;
        let layouts = self.spec.layouts(&buffer)?;
        self.execute(inputs, Some(Frame { buffer: buffer.make_mut(), layouts: &layouts }))?;
        Ok(buffer)
    }

    /// For a plan that only looks. Take its findings next.
    pub fn look(&mut self, input: Input<'_>) -> Result<(), Error> {
        self.execute(&[input], None)
    }

    pub fn take_findings(&mut self) -> Result<Vec<Finding>, Error> {
        if let Some(session) = &mut self.session {
            return session.take_findings(false).inspect_err(|_| self.session = None);
        }
        let observer = self.plan.as_mut().and_then(|plan| plan.observer());
        Ok(observer.map(|observer| observer.take_findings()).unwrap_or_default())
    }

    /// On a frame of the output's kind that no one else holds.
    pub fn draw(&mut self, drawing: &Drawing, frame: &mut gst::Buffer) -> Result<(), Error> {
        let layouts = self.spec.layouts(frame)?;
        if let Some((session, memory)) = self.session.as_mut().zip(cuda_memory(frame)) {
            let drawn = session.draw(drawing, memory, &layouts);
            return drawn.inspect_err(|_| (self.session, self.pool) = (None, None));
        }
        let mut map = frame.make_mut().map_writable().map_err(|_| unmappable())?;
        drawing.run(&mut PlaneMut::split(&mut map, &layouts)?);
        Ok(())
    }

    fn execute(
        &mut self,
        inputs: &[Input<'_>],
        output: Option<Frame<'_, &mut gst::BufferRef>>,
    ) -> Result<(), Error> {
        let plan = self.plan.as_mut().ok_or(NOT_NEGOTIATED)?;
        let time = inputs[0].buffer.pts().map(gst::ClockTime::nseconds);
        if let Some(session) = &mut self.session {
            let launched = session.load(plan.as_ref(), time).and_then(|()| match output {
                Some(target) => session.run(inputs, target, self.spec.shape),
                None => session.look(inputs),
            });
            return launched.inspect_err(|_| (self.session, self.pool) = (None, None));
        }
        if let Some(observer) = plan.observer() {
            observer.set_time(time);
        }
        let frames: Vec<_> = inputs
            .iter()
            .map(|it| HostFrame::map(it.buffer, it.layouts))
            .collect::<Result<_, _>>()?;
        let source: Vec<_> = frames.iter().flat_map(HostFrame::planes).collect::<Result<_, _>>()?;
        let Some(Frame { buffer, layouts }) = output else {
            plan.run(&source, &mut []);
            return Ok(());
        };
        let mut map = buffer.map_writable().map_err(|_| unmappable())?;
        plan.run(&source, &mut PlaneMut::split(&mut map, layouts)?);
        Ok(())
    }
}
