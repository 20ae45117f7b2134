//! Turns the frames of one batch into a tensor.
//!
//! Cameras keep their own streams, since decoders that share one would wait for each other.

use std::collections::{BTreeMap, HashMap, HashSet};

use cudavision_core::image::{Shape, Tensor};
use cudavision_core::ops::PlanError;
use cudavision_core::ops::letterbox::Letterbox;

use super::pad::Overrides;
use crate::base::live_mux::Arrived;
use crate::caps::VideoInput;
use crate::cuda::backend::Opened;
use crate::cuda::{Job, PlanId, Producer, Target};
use crate::elements::letterbox::properties::prelude::Settings;
use crate::error::Error;
use crate::meta::origin;
use crate::meta::originals::{self, FramesMeta, Original};

pub struct Packer {
    producer: Producer,
    tensor: Tensor,
    /// What the plans were made with.
    settings: Option<Settings>,
    /// What each plan was made for. Cameras that are alike share one, which spares a stall for each
    /// as it comes up.
    keys: BTreeMap<PlanId, (VideoInput, Overrides)>,
    plan_of_source: HashMap<u32, PlanId>,
}

impl Packer {
    pub fn new(producer: Producer, tensor: Tensor) -> Self {
        let (settings, keys, plan_of_source) = Default::default();
        Self { producer, tensor, settings, keys, plan_of_source }
    }

    pub fn set_settings(&mut self, settings: &Settings) -> Result<(), Error> {
        if self.settings.as_ref() != Some(settings) {
            settings.check(self.tensor)?;
            self.settings = Some(settings.clone());
            self.plan_of_source.clear();
            self.remove_unused_plans()?;
        }
        Ok(())
    }

    /// Frees what was kept for the cameras that `is_kept` turns down.
    pub fn retain_sources(&mut self, is_kept: impl Fn(u32) -> bool) -> Result<(), Error> {
        self.producer.dispatcher.executor().map(|it| it.retain_sources(&is_kept)).transpose()?;
        self.plan_of_source.retain(|&source, _| is_kept(source));
        Ok(())
    }

    fn remove_unused_plans(&mut self) -> Result<(), Error> {
        let used: HashSet<_> = self.plan_of_source.values().collect();
        for (id, _) in self.keys.extract_if(.., |id, _| !used.contains(id)) {
            self.producer.dispatcher.remove_plan(id)?;
        }
        Ok(())
    }

    /// Makes a plan unless there is one. An error concerns this camera alone.
    fn plan_for(&mut self, frame: &Arrived) -> Result<PlanId, Error> {
        let key = (frame.video, Overrides::of(&frame.pad));
        if let Some(&id) = self.plan_of_source.get(&frame.source).filter(|id| self.keys[id] == key)
        {
            return Ok(id);
        }
        let known = self.keys.iter().find(|(_, known)| **known == key).map(|(&id, _)| id);
        let id = known.unwrap_or_else(|| self.keys.keys().next_back().map_or(0, |last| last + 1));
        if known.is_none() {
            let plan = self.plan(&key)?;
            self.producer.dispatcher.set_plan(id, Box::new(plan))?;
            self.keys.insert(id, key);
        }
        self.plan_of_source.insert(frame.source, id);
        Ok(id)
    }

    fn plan(&self, (video, overrides): &(VideoInput, Overrides)) -> Result<Letterbox, PlanError> {
        let settings = overrides.applied_to(self.settings.as_ref().expect("they are set first"));
        Letterbox::plan(
            &settings.params(video, self.tensor.size)?,
            video.picture,
            Shape::Tensor(self.tensor),
        )
    }

    /// Gives the tensor, and for each frame whether it is in it. There is at least one frame.
    pub fn pack(
        &mut self,
        opened: &Opened,
        frames: &[Arrived],
    ) -> Result<(gst::Buffer, Vec<Result<(), Error>>), Error> {
        // The first frames may bring a better context. After that we stay, as cameras may differ.
        let device = match self.producer.dispatcher.executor() {
            Some(executor) => Some(executor.device().clone()),
            None => opened.device_for(&frames[0].buffer)?,
        };
        self.producer.prepare(device.as_ref(), None)?;
        let plans: Vec<_> = frames.iter().map(|frame| self.plan_for(frame)).collect();
        self.remove_unused_plans()?;

        let inputs: Vec<_> = frames.iter().map(|frame| [frame.input()]).collect();
        let job = |index: usize| {
            Some(Job {
                occupants: None,
                plan: *plans[index].as_ref().ok()?,
                source: frames[index].source,
                inputs: &inputs[index],
            })
        };
        let jobs: Vec<_> = (0..frames.len()).filter_map(job).collect();
        let mut buffer = self.producer.acquire()?;
        let mut ran = self
            .producer
            .dispatcher
            .run(&jobs, Target::Slots(buffer.make_mut(), self.tensor))?
            .into_iter();
        let outcome = |plan: Result<_, _>| plan.and_then(|_| ran.next().expect("it had a job"));
        let outcomes: Vec<_> = plans.into_iter().map(outcome).collect();
        let packed = frames.iter().zip(&outcomes).filter(|(_, outcome)| outcome.is_ok());
        self.describe(packed.map(|(frame, _)| frame), buffer.make_mut());
        Ok((buffer, outcomes))
    }

    fn describe<'a>(&self, frames: impl Iterator<Item = &'a Arrived>, output: &mut gst::BufferRef) {
        let (mut slots, mut kept, mut normalization) = (Vec::new(), Vec::new(), None);
        for Arrived { source, buffer, caps, segment, video, .. } in frames {
            let plan = self.producer.dispatcher.plan(self.plan_of_source[source]);
            let mapping = plan.and_then(|plan| plan.mapping()).expect("a letterbox moves pixels");
            let mut slot = origin::slots_after(buffer, video.picture.size, &mapping).swap_remove(0);
            slot.set_source(*source);
            slots.push(slot);
            normalization = mapping.normalization;
            if self.settings.as_ref().is_some_and(|settings| settings.keep_frames) {
                let first =
                    originals::behind(buffer, caps, segment.upcast_ref(), video.picture.size)
                        .into_iter()
                        .next();
                kept.extend(first.map(|original| Original { source: *source, ..original }));
            }
        }
        origin::attach(output, self.tensor.size, normalization, slots);
        FramesMeta::add(output, kept);
    }
}
