//! Turns the frames of one batch into a tensor.
//!
//! Cameras keep their own streams, since decoders that share one would wait for each other.

use std::collections::HashMap;

use cudavision_core::image::{Rect, Shape, Tensor};
use cudavision_core::ops::letterbox::{Geometry, Letterbox, Params, Planner};
use cudavision_core::ops::{Plan, PlanError};

use super::Batching;
use super::pad::Overrides;
use crate::base::live_mux::Arrived;
use crate::caps::VideoInput;
use crate::cuda::backend::Opened;
use crate::cuda::{Cut, Outcomes, Producer};
use crate::elements::letterbox::properties::prelude::Settings;
use crate::error::Error;
use crate::meta::origin;
use crate::meta::originals::{self, FramesMeta, Original};

pub struct Packer {
    producer: Producer,
    tensor: Tensor,
    planner: Planner,
    /// What the plans were made with.
    settings: Option<(Settings, Batching)>,
    /// By source: the plan of each of its slots, and what they were made for.
    plans: HashMap<u32, ((VideoInput, Overrides), Vec<Letterbox>)>,
}

impl Packer {
    pub fn new(producer: Producer, tensor: Tensor) -> Self {
        let (planner, settings, plans) = Default::default();
        Self { producer, tensor, planner, settings, plans }
    }

    pub fn set_settings(&mut self, settings: (Settings, Batching)) -> Result<(), Error> {
        if self.settings.as_ref() != Some(&settings) {
            settings.0.check(self.tensor)?;
            Overrides::default().tiling(&settings.1)?;
            self.settings = Some(settings);
            self.plans.clear();
        }
        Ok(())
    }

    /// Frees what was kept for the cameras that `is_kept` turns down.
    pub fn retain_sources(&mut self, is_kept: impl Fn(u32) -> bool) -> Result<(), Error> {
        self.producer.dispatcher.executor().map(|it| it.retain_sources(&is_kept)).transpose()?;
        self.plans.retain(|&source, _| is_kept(source));
        Ok(())
    }

    /// Makes the camera's plans unless it has them. An error concerns this camera alone.
    fn plan(&mut self, frame: &Arrived, overrides: &Overrides) -> Result<(), Error> {
        let is_current =
            |(video, old): &(VideoInput, Overrides)| *video == frame.video && old == overrides;
        if self.plans.get(&frame.source).is_some_and(|(key, _)| is_current(key)) {
            return Ok(());
        }
        let (settings, batching) = self.settings.as_ref().expect("they are set first");
        let (tiling, tensor, picture) =
            (overrides.tiling(batching)?, self.tensor, frame.video.picture);
        if tiling.slots() > tensor.batch as usize {
            let (needed, batch) = (tiling.slots(), tensor.batch);
            return Err(PlanError(format!(
                "its tiles take {needed} slots, but batch-size is {batch}"
            ))
            .into());
        }
        let params = overrides.applied_to(settings).params(&frame.video, tensor.size)?;
        let plan = |crop| {
            let geometry = Geometry { crop: Some(crop), ..params.geometry };
            self.planner.plan(&Params { geometry, ..params }, picture, Shape::Tensor(tensor))
        };
        let whole = params.geometry.crop.unwrap_or(Rect::whole(picture.size));
        let plans = tiling.rects(whole).map(plan).collect::<Result<_, _>>()?;
        self.plans.insert(frame.source, ((frame.video, overrides.clone()), plans));
        Ok(())
    }

    /// Gives the tensor, and for each frame whether it is in it. There is at least one frame, and
    /// if there are more their slots fit.
    pub fn pack(
        &mut self,
        opened: &Opened,
        frames: &[(Arrived, Overrides)],
    ) -> Result<(gst::Buffer, Outcomes), Error> {
        self.producer.prepare_for_cameras(opened, Some(&frames[0].0.buffer))?;
        let planned: Vec<_> =
            frames.iter().map(|(frame, overrides)| self.plan(frame, overrides)).collect();
        let usable = frames.iter().zip(&planned).filter(|(_, planned)| planned.is_ok());
        let usable = Vec::from_iter(usable.map(|((frame, _), _)| frame));
        let plans_of = |frame: &Arrived| &self.plans[&frame.source].1;
        let blank = usable.first().map(|frame| plans_of(frame)[0].blank());

        let arrange = |outcomes: &Outcomes| {
            let read = (0..usable.len()).filter(|&index| outcomes[index].is_ok());
            let filled =
                read.flat_map(|at| plans_of(usable[at]).iter().map(move |plan| (plan, Some(at))));
            let all = filled.chain(blank.iter().cycle().map(|plan| (plan, None)));
            all.take(self.tensor.batch as usize)
                .map(|(plan, frame)| Cut { plan, frame, cell: None })
                .collect()
        };
        let inputs = Vec::from_iter(usable.iter().map(|frame| (frame.source, frame.input())));
        let (mut buffer, read) = self.producer.cut(&inputs, arrange)?;
        let packed = usable.iter().zip(&read).filter(|(_, outcome)| outcome.is_ok());
        self.describe(packed.map(|(frame, _)| *frame), buffer.make_mut());
        let mut read = read.into_iter();
        let outcome =
            |planned: Result<_, _>| planned.and_then(|()| read.next().expect("it was read"));
        Ok((buffer, planned.into_iter().map(outcome).collect()))
    }

    fn describe<'a>(&self, frames: impl Iterator<Item = &'a Arrived>, output: &mut gst::BufferRef) {
        let (mut slots, mut kept, mut normalization) = (Vec::new(), Vec::new(), None);
        for Arrived { source, buffer, caps, segment, video, .. } in frames {
            let first = slots.len();
            for mapping in self.plans[source].1.iter().filter_map(Plan::mapping) {
                let mut slot =
                    origin::slots_after(buffer, video.picture.size, &mapping).swap_remove(0);
                slot.set_source(*source);
                if slots.len() > first {
                    slot.set_frame(first);
                }
                slots.push(slot);
                normalization = mapping.normalization;
            }
            if self.settings.as_ref().is_some_and(|(settings, _)| settings.keep_frames) {
                let originals =
                    originals::behind(buffer, caps, segment.upcast_ref(), video.picture.size);
                kept.extend(
                    originals.into_iter().next().map(|it| Original { source: *source, ..it }),
                );
            }
        }
        origin::attach(output, self.tensor.size, normalization, slots);
        FramesMeta::add(output, kept);
    }
}
