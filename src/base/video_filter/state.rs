//! What a transform holds from one set of caps to the next, and the path of a frame through it.

use std::sync::Arc;

use cudavision_core::image::{PlaneLayout, Shape};
use cudavision_core::ops::paint::Painting;
use cudavision_core::ops::roster::Occupant;
use cudavision_core::ops::{Finding, Plan};
use gst_video::VideoCropMeta;

use super::{Artist, Operator};
use crate::caps::VideoInput;
use crate::cuda::backend::Device;
use crate::cuda::planes::{FrameSpec, cuda_memory, visible_part};
use crate::cuda::{Input, Producer};
use crate::error::Error;
use crate::meta::originals::{self, FramesMeta};
use crate::meta::transfer::{self, Change};
use crate::meta::{findings, origin};

/// What a plan was made from.
#[derive(Clone, Copy, PartialEq)]
pub struct PlanKey {
    pub revision: u64,
    pub input: VideoInput,
}

pub struct State {
    pub output: Producer,
    planned: Option<PlanKey>,
    artist: Option<Box<dyn Artist>>,
    keeps_frames: bool,
    video: VideoInput,
    input: FrameSpec,
    pub input_caps: gst::Caps,
}

impl State {
    pub fn new(input_caps: &gst::Caps, output_caps: &gst::Caps) -> Option<Self> {
        let input = FrameSpec::from_caps(input_caps)?;
        Some(Self {
            output: Producer::new(output_caps)?,
            planned: None,
            artist: None,
            keeps_frames: false,
            video: match input.shape {
                Shape::Tensor(tensor) => VideoInput::plain(tensor.as_picture()),
                _ => VideoInput::from_structure(input_caps.structure(0)?)?,
            },
            input,
            input_caps: input_caps.clone(),
        })
    }

    /// The next frame checks the caps and plans again.
    pub fn forget_plan(&mut self) {
        self.planned = None;
    }

    /// Gives what the plan has still to report at an end or a flush, and forgets what it has learnt.
    pub fn end_stream(&mut self) -> Vec<Finding> {
        self.forget_plan();
        self.output.dispatcher.forget()
    }

    /// Gives the key for a new plan, unless the current plan will do for `buffer`.
    pub fn missing_plan(&self, revision: u64, buffer: &gst::BufferRef) -> Option<PlanKey> {
        let visible = visible_part(buffer, self.video.picture);
        let key = PlanKey { revision, input: VideoInput { visible, ..self.video } };
        Some(key).filter(|&key| self.planned != Some(key))
    }

    pub fn plan(&mut self, key: PlanKey, operator: &dyn Operator) -> Result<(), Error> {
        self.output.check_size()?;
        self.output.dispatcher.set_plan(operator.plan(&key.input, self.output.spec.shape)?)?;
        self.artist = operator.artist(&key.input)?;
        (self.planned, self.keeps_frames) = (Some(key), operator.keeps_frames());
        Ok(())
    }

    /// Works on `device`, or with none on the CPU.
    pub fn process(
        &mut self,
        device: Option<&Arc<Device>>,
        input: gst::Buffer,
        segment: &gst::Segment,
    ) -> Result<(gst::Buffer, Vec<Finding>), Error> {
        let layouts = self.input.layouts(&input)?;
        self.output.prepare(device, Some(&input))?;
        if let Some(mut artist) = self.artist.take() {
            let drawn = self.draw(artist.drawing(&input), input, &layouts, segment);
            self.artist = Some(artist);
            return Ok((drawn?, Vec::new()));
        }
        let only_looks = self.output.dispatcher.plan().is_some_and(Plan::only_looks);
        let frame = Input { buffer: &input, layouts: &layouts };
        let mut output = if only_looks && self.can_pass(&input, &layouts) {
            self.output.look(frame, self.occupants(&input)?.as_deref())?;
            input
        } else {
            self.run_plan(frame, segment)?
        };
        let found = self.output.dispatcher.take_findings();
        findings::attach(&found, &mut output, self.output.spec.shape);
        Ok((output, found))
    }

    /// `None` for video.
    fn occupants(&self, input: &gst::BufferRef) -> Result<Option<Vec<Occupant>>, Error> {
        let Shape::Tensor(tensor) = self.input.shape else { return Ok(None) };
        origin::occupants(input, tensor).map(Some)
    }

    /// Whether downstream can have `input` itself, where the caps on both sides are alike.
    fn can_pass(&mut self, input: &gst::BufferRef, layouts: &[PlaneLayout]) -> bool {
        if matches!(self.input.shape, Shape::Tensor(_)) {
            return true;
        }
        if input.meta::<VideoCropMeta>().is_some() {
            return false;
        }
        if self.output.is_pitched() {
            return self.output.shares_context_with(input);
        }
        input.n_memory() == 1
            && cuda_memory(input).is_none()
            && (self.output.reads_video_meta() || self.input.has_default_layout(input))
            && layouts.is_sorted_by(|plane, next| plane.span_within(next.offset).is_ok())
    }

    fn draw(
        &mut self,
        drawing: &dyn Painting,
        mut frame: gst::Buffer,
        layouts: &[PlaneLayout],
        segment: &gst::Segment,
    ) -> Result<gst::Buffer, Error> {
        let is_ours_alone = frame.is_writable() && frame.is_all_memory_writable();
        if !(self.can_pass(&frame, layouts) && (is_ours_alone || drawing.is_empty())) {
            frame = self.run_plan(Input { buffer: &frame, layouts }, segment)?;
        }
        if !drawing.is_empty() {
            self.output.draw(drawing, &mut frame)?;
        }
        Ok(frame)
    }

    fn run_plan(&mut self, frame: Input<'_>, segment: &gst::Segment) -> Result<gst::Buffer, Error> {
        let (input, occupants) = (frame.buffer, self.occupants(frame.buffer)?);
        let mut buffer = self.output.make_slots(&[frame], occupants.as_deref())?;
        let output = buffer.make_mut();
        let change = Change {
            picture: self.video.picture,
            input: &self.input,
            output: &self.output.spec,
            mapping: self.output.dispatcher.plan().and_then(Plan::mapping),
        };
        transfer::carry_over(input, output, &change);
        if self.keeps_frames {
            let size = self.video.picture.size;
            FramesMeta::add(output, originals::behind(input, &self.input_caps, segment, size));
        }
        Ok(buffer)
    }
}
