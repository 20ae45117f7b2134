//! What a transform holds from one set of caps to the next, and the path of a frame through it.

use std::sync::Arc;

use gst_video::VideoCropMeta;

use super::{Artist, Operator};
use crate::base::backend::{Device, Stream};
use crate::base::caps::{Memory, VideoInput};
use crate::base::error::Error;
use crate::base::filter::NOT_NEGOTIATED;
use crate::base::findings;
use crate::base::frame::{FrameSpec, cuda_memory, unmappable, visible_part, with_host_planes};
use crate::base::frames::{self, FramesMeta};
use crate::base::intake::Frame;
use crate::base::metas::{self, Change};
use crate::base::pool::{ActivePool, Offer};
use crate::base::session::Session;
use crate::base::worker::Worker;
use crate::image::{PlaneLayout, PlaneMut, Shape};
use crate::ops::overlay::Drawing;
use crate::ops::{self, Finding, Plan};

/// What a plan was made from.
#[derive(Clone, Copy, PartialEq)]
pub struct PlanKey {
    pub revision: u64,
    pub input: VideoInput,
}

pub struct State {
    // First, so that it waits for its work before the pool frees the buffers.
    session: Option<Session>,
    pool: Option<ActivePool>,
    offer: Offer,
    plan: Option<(PlanKey, Box<dyn Plan>)>,
    artist: Option<Box<dyn Artist>>,
    keeps_frames: bool,
    video: VideoInput,
    input: FrameSpec,
    output: FrameSpec,
    pub input_caps: gst::Caps,
    output_caps: gst::Caps,
}

impl State {
    pub fn new(input_caps: &gst::Caps, output_caps: &gst::Caps) -> Option<Self> {
        Some(Self {
            session: None,
            pool: None,
            offer: Offer::default(),
            plan: None,
            artist: None,
            keeps_frames: false,
            video: VideoInput::from_structure(input_caps.structure(0)?)?,
            input: FrameSpec::from_caps(input_caps)?,
            output: FrameSpec::from_caps(output_caps)?,
            input_caps: input_caps.clone(),
            output_caps: output_caps.clone(),
        })
    }

    /// The pool is made with the next frame, which may bring a better stream or context.
    pub fn set_offer(&mut self, offer: Offer) {
        (self.offer, self.pool) = (offer, None);
    }

    /// Whether the output is video in CUDA memory, whose strides only its video meta tells.
    pub fn is_pitched(&self) -> bool {
        self.output.info.is_some()
            && self.output_caps.features(0).map(Memory::of) == Some(Memory::Cuda)
    }

    /// The next frame checks the caps and plans again.
    pub fn forget_plan(&mut self) {
        self.plan = None;
    }

    /// What is still to be reported at an end or a flush. Nothing that was learnt outlasts those.
    pub fn end_stream(&mut self) -> Vec<Finding> {
        if self.plan.take_if(|(_, plan)| plan.observer().is_some()).is_none() {
            return Vec::new();
        }
        let session = self.session.take();
        session.and_then(|mut session| session.take_findings(true).ok()).unwrap_or_default()
    }

    /// What to plan from, unless the current plan will do for `buffer`.
    pub fn missing_plan(&self, revision: u64, buffer: &gst::BufferRef) -> Option<PlanKey> {
        let visible = visible_part(buffer, self.video.picture);
        let key = PlanKey { revision, input: VideoInput { visible, ..self.video } };
        Some(key).filter(|key| self.plan.as_ref().is_none_or(|(planned, _)| planned != key))
    }

    pub fn plan(&mut self, key: PlanKey, operator: &dyn Operator) -> Result<(), Error> {
        let mut plan = operator.plan(&key.input, self.output.shape)?;
        ops::hand_over(self.plan.as_mut().and_then(|(_, old)| old.observer()), plan.observer());
        self.session.as_mut().map(Session::unload).transpose()?;
        (self.plan, self.keeps_frames) = (Some((key, plan)), operator.keeps_frames());
        self.artist = operator.artist(&key.input);
        Ok(())
    }

    /// Downstream's stream if it has one, so that one stream spreads from sink to source. Else
    /// the input's: an element between us, such as a tee, may have kept ours from the producer.
    pub fn preferred_stream(&self, device: &Device, input: Option<&gst::BufferRef>) -> Stream {
        let offered = self.offer.pool.as_ref().and_then(|pool| device.context.stream_of_pool(pool));
        let otherwise =
            || input.map_or_else(|| device.own_stream.clone(), |it| device.stream_for(it));
        offered.map_or_else(otherwise, Stream::Shared)
    }

    /// Works on `device`, or with none on the CPU.
    pub fn process(
        &mut self,
        device: Option<&Arc<Device>>,
        input: gst::Buffer,
        segment: &gst::Segment,
    ) -> Result<(gst::Buffer, Vec<Finding>), Error> {
        let layouts = self.input.layouts(&input)?;
        self.prepare(device, &input)?;
        if let Some(mut artist) = self.artist.take() {
            let drawn = self.draw(artist.drawing(&input), input, &layouts, segment);
            self.artist = Some(artist);
            return Ok((drawn?, Vec::new()));
        }
        let only_looks = self.plan.as_ref().is_some_and(|(_, plan)| plan.only_looks());
        let mut output = if only_looks && self.can_pass(&input, &layouts) {
            self.execute(&input, &layouts, None)?;
            input
        } else {
            self.run_plan(&input, &layouts, segment)?
        };
        let found = match (&mut self.session, &mut self.plan) {
            (Some(session), _) => {
                session.take_findings(false).inspect_err(|_| self.session = None)?
            }
            (_, plan) => {
                let observer = plan.as_mut().and_then(|(_, plan)| plan.observer());
                observer.map(|observer| observer.take_findings()).unwrap_or_default()
            }
        };
        findings::attach(&found, &mut output, self.output.shape);
        Ok((output, found))
    }

    /// Whether downstream can have `input` itself, where the caps on both sides are alike.
    fn can_pass(&self, input: &gst::BufferRef, layouts: &[PlaneLayout]) -> bool {
        if input.meta::<VideoCropMeta>().is_some() {
            return false;
        }
        if self.is_pitched() {
            let context = self.session.as_ref().map(|session| &session.worker.device.context);
            return context.is_some_and(|context| context.own_memory_of(input).is_some());
        }
        input.n_memory() == 1
            && cuda_memory(input).is_none()
            && (self.offer.reads_video_meta || self.input.has_default_layout(input))
            && layouts.is_sorted_by(|plane, next| plane.span_within(next.offset).is_ok())
    }

    fn draw(
        &mut self,
        drawing: &Drawing,
        mut frame: gst::Buffer,
        layouts: &[PlaneLayout],
        segment: &gst::Segment,
    ) -> Result<gst::Buffer, Error> {
        let is_ours_alone = frame.is_writable() && frame.is_all_memory_writable();
        if !(self.can_pass(&frame, layouts) && (is_ours_alone || drawing.is_empty())) {
            frame = self.run_plan(&frame, layouts, segment)?;
        }
        if drawing.is_empty() {
            return Ok(frame);
        }
        let layouts = self.output.layouts(&frame)?;
        if let Some((session, memory)) = self.session.as_mut().zip(cuda_memory(&frame)) {
            let drawn = session.draw(drawing, memory, &layouts);
            drawn.inspect_err(|_| (self.session, self.pool) = (None, None))?;
        } else {
            let mut map = frame.make_mut().map_writable().map_err(|_| unmappable())?;
            drawing.run(&mut PlaneMut::split(&mut map, &layouts)?);
        }
        Ok(frame)
    }

    /// With no `output`, the plan only looks.
    fn execute(
        &mut self,
        input: &gst::Buffer,
        layouts: &[PlaneLayout],
        output: Option<Frame<'_, &mut gst::BufferRef>>,
    ) -> Result<(), Error> {
        let (_, plan) = self.plan.as_mut().ok_or(NOT_NEGOTIATED)?;
        let time = input.pts().map(gst::ClockTime::nseconds);
        if let Some(session) = &mut self.session {
            let source = Frame { buffer: input, layouts };
            let launched = session.load(plan.as_ref(), time).and_then(|()| match output {
                Some(target) => session.run(source, target, self.output.shape),
                None => session.look(source),
            });
            return launched.inspect_err(|_| (self.session, self.pool) = (None, None));
        }
        if let Some(observer) = plan.observer() {
            observer.set_time(time);
        }
        let mut run = |target: &mut [PlaneMut<'_>]| {
            with_host_planes(input, layouts, |source| {
                plan.run(source, target);
                Ok(())
            })
        };
        let Some(Frame { buffer, layouts }) = output else { return run(&mut []) };
        run(&mut PlaneMut::split(&mut buffer.map_writable().map_err(|_| unmappable())?, layouts)?)
    }

    fn run_plan(
        &mut self,
        input: &gst::Buffer,
        input_layouts: &[PlaneLayout],
        segment: &gst::Segment,
    ) -> Result<gst::Buffer, Error> {
        let mut buffer = self.pool.as_ref().ok_or(NOT_NEGOTIATED)?.acquire()?;
        let output = buffer.make_mut();
        let layouts = self.output.layouts(output)?;
        self.execute(
            input,
            input_layouts,
            Some(Frame { buffer: &mut *output, layouts: &layouts }),
        )?;
        let change = Change {
            picture: self.video.picture,
            input: &self.input,
            output: &self.output,
            mapping: self.plan.as_ref().and_then(|(_, plan)| plan.mapping()),
        };
        metas::carry_over(input, output, &change);
        if self.keeps_frames {
            let sample =
                gst::Sample::builder().buffer(input).caps(&self.input_caps).segment(segment);
            FramesMeta::add(output, frames::behind(sample.build(), self.video.picture.size));
        }
        Ok(buffer)
    }

    fn prepare(
        &mut self,
        device: Option<&Arc<Device>>,
        input: &gst::BufferRef,
    ) -> Result<(), Error> {
        let Some(device) = device else {
            if self.pool.is_none() {
                self.pool = Some(ActivePool::system(&self.output_caps, &self.output)?);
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
        let in_cuda_memory = !matches!(self.output.shape, Shape::Picture(_)) || self.is_pitched();
        self.pool = Some(if in_cuda_memory {
            ActivePool::cuda(
                &device.context,
                stream.shared(),
                &self.output_caps,
                &self.output,
                &self.offer,
            )?
        } else {
            ActivePool::system(&self.output_caps, &self.output)?
        });
        Ok(())
    }
}
