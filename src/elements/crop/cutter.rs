//! Picks the regions that are due, and cuts them out, a tensor at a time.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use cudavision_core::analytics::subjects::LastLook;
use cudavision_core::image::{Outline, PerPlane, PlaneLayout, Shape, Tensor};
use cudavision_core::ops::Plan;
use cudavision_core::ops::letterbox::{Geometry, Letterbox, Params, Planner};

use super::Choice;
use crate::base::Stats;
use crate::caps::VideoInput;
use crate::cuda::backend::Opened;
use crate::cuda::planes::FrameSpec;
use crate::cuda::{Cut, Input, Outcomes, Producer};
use crate::elements::answers::{Memory, Visit};
use crate::elements::letterbox::properties::prelude::Settings;
use crate::error::{Error, NOT_NEGOTIATED};
use crate::meta::originals::{self, FramesMeta, Original};
use crate::meta::{Stamp, crops};

/// A frame, and the id and the outline of each of its regions that is still to be cut.
struct Due {
    stamp: Stamp,
    original: Original,
    regions: VecDeque<(u64, Outline)>,
}

/// Some of one frame's crops, ready to be run.
struct Planned {
    stamp: Stamp,
    buffer: gst::Buffer,
    layouts: PerPlane<PlaneLayout>,
    crops: Vec<(u64, Letterbox)>,
}

/// A source whose frame could not be read, and why.
type Failure = Option<(u32, Error)>;

#[derive(Default)]
pub struct Cutter {
    pub producer: Option<Producer>,
    planner: Planner,
    looks: Memory<LastLook>,
    /// The frames that are being worked on, and how many tensors they have had.
    frames: Option<(gst::Buffer, usize)>,
    due: VecDeque<Due>,
    regions: u64,
    crops: u64,
    failures: u64,
}

impl Cutter {
    pub fn stats(&self) -> Stats {
        let fields = gst::Structure::builder("stats").field("regions", self.regions);
        Stats(fields.field("crops", self.crops).field("failures", self.failures).build())
    }

    pub fn take_event(&mut self, pad: &gst::Pad, event: &gst::Event) {
        self.looks.take_event(pad, event);
        let executor = self.producer.as_mut().and_then(|it| it.dispatcher.executor());
        if let Some((executor, ended)) = executor.zip(originals::ended_source(event)) {
            // A failure of the GPU shows with the next frame.
            let _ = executor.retain_sources(|source| source != ended);
        }
    }

    pub fn queue(&mut self, mut frames: gst::Buffer, choice: &Choice) -> Result<(), Error> {
        let (classes, refresh) =
            (choice.classes.filter(), Duration::from_millis(choice.refresh.into()));
        let mut due = BTreeMap::<_, (Stamp, VecDeque<_>)>::new();
        self.looks.visit(&mut frames, |Visit { frame, now, region, id, state, .. }| {
            self.regions += 1;
            let [_, _, width, height] = region.place()?;
            let is_due = classes.takes(region.label(), region.class())
                && !region.is_predicted()
                && width.min(height) >= choice.min_size.into()
                && region.rect(frame.size()).is_some()
                && state.is_none_or(|last| last.take_turn(now, width * height, refresh));
            let outline = is_due.then(|| region.outline())??.grown(choice.margin);
            let of_frame =
                due.entry(frame.slot.source()).or_insert_with(|| (frame.stamp(), VecDeque::new()));
            of_frame.1.push_back((id, outline));
            None
        })?;

        let originals = FramesMeta::of(&frames);
        let with_original = |(source, (stamp, regions))| {
            // A lone camera's frame may have been through another pad of a batch before.
            let original = originals.iter().find(|it| it.source == source || originals.len() == 1);
            Some(Due { stamp, original: original?.clone(), regions })
        };
        self.due = due.into_iter().map(with_original).collect::<Option<_>>().ok_or_else(|| {
            Error::Buffer("it brings no original frames: they come from cudabatch or cudaletterbox, with keep-frames=true".into())
        })?;
        self.frames = Some((frames, 0));
        Ok(())
    }

    /// Plans as many of the waiting crops as a tensor holds.
    fn plan(&mut self, tensor: Tensor, settings: &Settings) -> (Vec<Planned>, Failure) {
        let (mut planned, mut failure, mut room) = (Vec::new(), None, tensor.batch as usize);
        while room > 0
            && let Some(mut due) = self.due.pop_front()
        {
            let regions = Vec::from_iter(due.regions.drain(..room.min(due.regions.len())));
            match plan_frame(&mut self.planner, &due, &regions, tensor, settings) {
                Ok(frame) => planned.push(frame),
                Err(error) => {
                    self.failures += regions.len() as u64;
                    failure = Some((due.stamp.source, error));
                }
            }
            room -= regions.len();
            if !due.regions.is_empty() {
                self.due.push_front(due);
            }
        }
        (planned, failure)
    }

    /// The next tensor. Frames with no crop get an empty one, so that they stay in order.
    pub fn next(
        &mut self,
        opened: &Opened,
        settings: &Settings,
    ) -> Result<Option<(gst::Buffer, Failure)>, Error> {
        let Some((frames, index)) = self.frames.take() else { return Ok(None) };
        let Some(Shape::Tensor(tensor)) = self.producer.as_ref().map(|it| it.spec.shape) else {
            return Err(NOT_NEGOTIATED);
        };
        settings.check(tensor)?;
        let (planned, mut failure) = self.plan(tensor, settings);
        let producer = self.producer.as_mut().expect("it was found above");
        producer
            .prepare_for_cameras(opened, FramesMeta::of(&frames).first().map(|it| &*it.buffer))?;
        let inputs = planned
            .iter()
            .map(|it| (it.stamp.source, Input { buffer: &it.buffer, layouts: &it.layouts }));
        let arrange = |outcomes: &Outcomes| {
            let read = planned.iter().enumerate().filter(|&(at, _)| outcomes[at].is_ok());
            read.flat_map(|(at, it)| {
                it.crops.iter().map(move |(_, plan)| Cut { plan, frame: Some(at), cell: None })
            })
            .collect()
        };
        let (mut buffer, outcomes) = producer.cut(&Vec::from_iter(inputs), arrange)?;

        let (mut slots, mut normalization) = (Vec::new(), None);
        for (Planned { stamp, crops, .. }, outcome) in planned.into_iter().zip(outcomes) {
            if let Err(error) = outcome {
                (self.failures, failure) =
                    (self.failures + crops.len() as u64, Some((stamp.source, error)));
                continue;
            }
            for (id, mapping) in crops.iter().filter_map(|(id, plan)| Some((*id, plan.mapping()?)))
            {
                slots.push(crops::slot(&stamp, id, &mapping));
                normalization = mapping.normalization;
            }
        }
        self.crops += slots.len() as u64;
        let output = buffer.make_mut();
        output.set_pts(frames.pts());
        output.set_duration(frames.duration());
        self.frames = (!self.due.is_empty()).then(|| (frames.clone(), index + 1));
        crops::attach(
            output,
            (tensor.size, normalization),
            slots,
            index,
            self.due.is_empty().then_some(frames),
        );
        Ok(Some((buffer, failure)))
    }
}

fn plan_frame(
    planner: &mut Planner,
    Due { stamp, original: Original { buffer, caps, .. }, .. }: &Due,
    regions: &[(u64, Outline)],
    tensor: Tensor,
    settings: &Settings,
) -> Result<Planned, Error> {
    let video = caps
        .structure(0)
        .and_then(VideoInput::from_structure)
        .filter(|it| it.picture.size == stamp.size);
    let (video, spec) = video.zip(FrameSpec::from_caps(caps)).ok_or_else(|| {
        Error::Buffer(format!("its frame is {caps}, not {} in a format that we read", stamp.size))
    })?;
    let (params, output) = (settings.params(&video, tensor.size)?, Shape::Tensor(tensor));
    let plan = |(id, outline): &(u64, Outline)| {
        let plan = if outline.angle.is_some_and(|angle| angle != 0.0) {
            planner.plan_turned(&params, video.picture, outline, output)
        } else {
            let geometry = Geometry { crop: outline.rect(stamp.size), ..params.geometry };
            planner.plan(&Params { geometry, ..params }, video.picture, output)
        };
        Ok((*id, plan?))
    };
    let crops = regions.iter().map(plan).collect::<Result<_, Error>>()?;
    Ok(Planned {
        stamp: stamp.clone(),
        layouts: spec.layouts(buffer)?,
        buffer: buffer.clone(),
        crops,
    })
}
