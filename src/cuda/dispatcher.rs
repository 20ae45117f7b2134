//! Runs a plan on either backend.
#![allow(unsafe_code, reason = "launches the plans")]

use cudavision_core::image::{PlaneLayout, PlaneMut, Shape};
use cudavision_core::lazy::get_or_try;
use cudavision_core::ops::roster::Occupant;
use cudavision_core::ops::{self, Finding, LoadedPlan, Plan};

use super::planes::HostFrame;
use super::{Executor, Input};
use crate::error::{Error, NOT_NEGOTIATED, unmappable};

/// Where a plan writes.
pub enum Target<'a> {
    /// It only looks.
    Nothing,
    Whole(&'a mut gst::BufferRef, Shape, &'a [PlaneLayout]),
}

/// One run of the plan.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub inputs: &'a [Input<'a>],
    /// Set if the input is a batch of grey pictures.
    pub occupants: Option<&'a [Occupant]>,
}

impl Job<'_> {
    fn time(self) -> Option<u64> {
        self.inputs.first()?.buffer.pts().map(gst::ClockTime::nseconds)
    }
}

struct OnDevice {
    executor: Executor,
    loaded: Option<Box<dyn LoadedPlan>>,
    /// A plan that was replaced, until its successor has taken over what it learnt.
    retired: Option<Box<dyn LoadedPlan>>,
}

/// It runs on the CPU unless it has an executor.
#[derive(Default)]
pub struct Dispatcher {
    on_device: Option<OnDevice>,
    plan: Option<Box<dyn Plan>>,
}

impl Dispatcher {
    pub fn executor(&mut self) -> Option<&mut Executor> {
        self.on_device.as_mut().map(|it| &mut it.executor)
    }

    /// The plan is loaded afresh.
    pub fn set_executor(&mut self, executor: Option<Executor>) {
        self.on_device =
            executor.map(|executor| OnDevice { executor, loaded: None, retired: None });
    }

    pub fn plan(&self) -> Option<&dyn Plan> {
        self.plan.as_deref()
    }

    /// It takes over what the plan before it has learnt.
    pub fn set_plan(&mut self, mut plan: Box<dyn Plan>) -> Result<(), Error> {
        ops::hand_over(self.plan.as_mut().and_then(|old| old.observer()), plan.observer());
        if let Some(gpu) = self.on_device.as_mut().filter(|gpu| gpu.loaded.is_some()) {
            gpu.executor.synchronize()?;
            gpu.retired =
                gpu.loaded.take().and_then(|mut old| old.observer().is_some().then_some(old));
        }
        self.plan = Some(plan);
        Ok(())
    }

    /// Drops a plan that learns, and gives what it has still to report.
    pub fn forget(&mut self) -> Vec<Finding> {
        let learns = self.plan.as_mut().is_some_and(|plan| plan.observer().is_some());
        if !learns || self.executor().is_some_and(|executor| executor.synchronize().is_err()) {
            return Vec::new();
        }
        let findings = self.take_findings();
        self.on_device.iter_mut().for_each(|gpu| (gpu.loaded, gpu.retired) = (None, None));
        self.plan = None;
        findings
    }

    /// What the plan has found since the last call.
    pub fn take_findings(&mut self) -> Vec<Finding> {
        let observer = match &mut self.on_device {
            Some(gpu) => gpu.loaded.as_mut().or(gpu.retired.as_mut()).and_then(|it| it.observer()),
            None => self.plan.as_mut().and_then(|plan| plan.observer()),
        };
        observer.map(|observer| observer.take_findings()).unwrap_or_default()
    }

    /// An error of the GPU costs the executor, since the plan may have been left half done.
    pub fn run<'a>(&mut self, job: Job<'a>, target: Target<'a>) -> Result<(), Error> {
        let plan = self.plan.as_deref_mut().ok_or(NOT_NEGOTIATED)?;
        let Some(gpu) = &mut self.on_device else { return run_on_cpu(plan, job, target) };
        let result = gpu.run(plan, job, target);
        self.on_device.take_if(|_| !matches!(result, Ok(()) | Err(Error::Buffer(_))));
        result
    }
}

fn run_on_cpu(plan: &mut dyn Plan, job: Job<'_>, target: Target<'_>) -> Result<(), Error> {
    let (mut map, layouts) = match target {
        Target::Nothing => (None, &[][..]),
        Target::Whole(buffer, _, layouts) => {
            (Some(buffer.map_writable().map_err(|_| unmappable())?), layouts)
        }
    };
    let frames = job.inputs.iter().map(|input| HostFrame::map(input.buffer, input.layouts));
    let frames: Vec<_> = frames.collect::<Result<_, _>>()?;
    let source: Vec<_> = frames.iter().flat_map(HostFrame::planes).collect::<Result<_, _>>()?;
    plan.observer().into_iter().for_each(|observer| observer.set_time(job.time()));
    job.occupants.inspect(|occupants| plan.set_occupants(occupants));
    plan.run(&source, &mut PlaneMut::split(map.as_deref_mut().unwrap_or_default(), layouts)?);
    Ok(())
}

impl OnDevice {
    fn run<'a>(&mut self, plan: &dyn Plan, job: Job<'a>, target: Target<'a>) -> Result<(), Error> {
        let Self { executor, loaded, retired } = self;
        let loaded = get_or_try(loaded, || Ok::<_, Error>(plan.load(&executor.queue()?)?))?;
        if let Some(old) = retired {
            ops::hand_over(old.observer(), loaded.observer());
            // The memory that it was left with is still being cleared.
            executor.synchronize()?;
            *retired = None;
        }
        if let Some(occupants) = job.occupants {
            loaded.set_occupants(&executor.queue()?, occupants)?;
        }
        let must_wait = loaded.observer().is_some_and(|observer| {
            observer.set_time(job.time());
            observer.must_be_awaited()
        });
        executor.submit(|submission| {
            let mut input = Vec::new();
            for (index, &frame) in job.inputs.iter().enumerate() {
                input.extend(submission.read((0, index), frame)?);
            }
            if must_wait {
                submission.await_results();
            }
            let output = match target {
                Target::Nothing => Default::default(),
                Target::Whole(buffer, shape, layouts) => {
                    let is_picture = matches!(shape, Shape::Picture(_)) || job.occupants.is_some();
                    submission.write(buffer, layouts, is_picture)?
                }
            };
            // SAFETY: the submission checked the planes and keeps them, and the plan was made for them.
            Ok(unsafe { loaded.launch(submission.queue(), &input, &output) }?)
        })
    }
}
