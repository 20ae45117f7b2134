//! Runs plans on either backend, a list of jobs at a time.
#![allow(unsafe_code, reason = "launches the plans")]

use std::collections::BTreeMap;

use cudavision_core::gpu::{DevicePlane, Queue};
use cudavision_core::image::{PlaneLayout, PlaneMut, Shape, Tensor};
use cudavision_core::lazy::get_or_try;
use cudavision_core::ops::roster::Occupant;
use cudavision_core::ops::{self, BatchLauncher, Batched, Finding, LoadedPlan, Plan};

use super::planes::HostFrame;
use super::{Executor, Input, Submission};
use crate::error::{Error, NOT_NEGOTIATED, unmappable};

/// The caller's number for a plan.
pub type PlanId = u64;

/// One run of a plan. Jobs of one list may share a plan that learns nothing.
pub struct Job<'a> {
    pub plan: PlanId,
    /// The camera. Each has staging memory of its own.
    pub source: u32,
    pub inputs: &'a [Input<'a>],
    /// Set if the input is a batch of grey pictures.
    pub occupants: Option<&'a [Occupant]>,
}

/// Where a list of jobs writes.
pub enum Target<'a> {
    /// The plans only look.
    Nothing,
    /// The output of a single job.
    Whole(&'a mut gst::BufferRef, Shape, &'a [PlaneLayout]),
    /// The jobs that succeed fill the first slots, in order. The first one's plan pads the rest.
    /// The plans are [`Batched`], and of one kind.
    Slots(&'a mut gst::BufferRef, Tensor),
}

struct OnDevice {
    executor: Executor,
    loaded: BTreeMap<PlanId, Box<dyn LoadedPlan>>,
    /// Plans that were replaced, until their successors have taken over what they learnt.
    retired: BTreeMap<PlanId, Box<dyn LoadedPlan>>,
    batch: Option<Box<dyn BatchLauncher>>,
}

/// It runs on the CPU unless it has an executor.
#[derive(Default)]
pub struct Dispatcher {
    on_device: Option<OnDevice>,
    plans: BTreeMap<PlanId, Box<dyn Plan>>,
}

fn time_of(job: &Job<'_>) -> Option<u64> {
    job.inputs.first()?.buffer.pts().map(gst::ClockTime::nseconds)
}

fn batched<'a>(plans: &'a BTreeMap<PlanId, Box<dyn Plan>>, job: &Job<'_>) -> &'a dyn Batched {
    plans[&job.plan].as_batched().expect("only such plans are given slots")
}

impl Dispatcher {
    pub fn executor(&mut self) -> Option<&mut Executor> {
        self.on_device.as_mut().map(|it| &mut it.executor)
    }

    /// The plans are loaded afresh.
    pub fn set_executor(&mut self, executor: Option<Executor>) {
        let (loaded, retired, batch) = Default::default();
        self.on_device = executor.map(|executor| OnDevice { executor, loaded, retired, batch });
    }

    pub fn plan(&self, id: PlanId) -> Option<&dyn Plan> {
        self.plans.get(&id).map(Box::as_ref)
    }

    /// It takes over what the plan of that number has learnt.
    pub fn set_plan(&mut self, id: PlanId, mut plan: Box<dyn Plan>) -> Result<(), Error> {
        ops::hand_over(self.plans.get_mut(&id).and_then(|old| old.observer()), plan.observer());
        if let Some(gpu) = self.on_device.as_mut().filter(|gpu| gpu.loaded.contains_key(&id)) {
            gpu.executor.synchronize()?;
            let mut old = gpu.loaded.remove(&id).expect("it was found above");
            gpu.retired.extend(old.observer().is_some().then_some((id, old)));
        }
        self.plans.insert(id, plan);
        Ok(())
    }

    /// Gives what the plan still had to report.
    pub fn remove_plan(&mut self, id: PlanId) -> Result<Vec<Finding>, Error> {
        self.executor().map(|executor| executor.synchronize()).transpose()?;
        let findings = self.take_findings(id);
        if let Some(gpu) = &mut self.on_device {
            gpu.loaded.remove(&id);
            gpu.retired.remove(&id);
        }
        self.plans.remove(&id);
        Ok(findings)
    }

    /// Whether the plan learns from frames or finds things in them.
    pub fn observes(&mut self, id: PlanId) -> bool {
        self.plans.get_mut(&id).is_some_and(|plan| plan.observer().is_some())
    }

    /// What the plan has found since the last call.
    pub fn take_findings(&mut self, id: PlanId) -> Vec<Finding> {
        let observer = match &mut self.on_device {
            Some(gpu) => {
                gpu.loaded.get_mut(&id).or(gpu.retired.get_mut(&id)).and_then(|it| it.observer())
            }
            None => self.plans.get_mut(&id).and_then(|plan| plan.observer()),
        };
        observer.map(|observer| observer.take_findings()).unwrap_or_default()
    }

    /// Gives each job's outcome. A job fails alone if its input cannot be mapped or uploaded.
    /// Any other error costs the executor, since a plan may have been left half done.
    pub fn run<'a>(
        &mut self,
        jobs: &[Job<'a>],
        target: Target<'a>,
    ) -> Result<Vec<Result<(), Error>>, Error> {
        if !jobs.iter().all(|job| self.plans.contains_key(&job.plan)) {
            return Err(NOT_NEGOTIATED);
        }
        let Some(gpu) = &mut self.on_device else { return self.run_on_cpu(jobs, target) };
        gpu.run(&self.plans, jobs, target).inspect_err(|_| self.on_device = None)
    }

    fn run_on_cpu(
        &mut self,
        jobs: &[Job<'_>],
        target: Target<'_>,
    ) -> Result<Vec<Result<(), Error>>, Error> {
        let (buffer, layouts): (_, Vec<_>) = match target {
            Target::Nothing => (None, Vec::new()),
            Target::Whole(buffer, _, layouts) => {
                (Some(buffer), vec![layouts.iter().copied().collect()])
            }
            Target::Slots(buffer, tensor) => (
                Some(buffer),
                (0..tensor.batch as usize).map(|slot| tensor.slot_layouts(slot)).collect(),
            ),
        };
        let mut map = buffer.map(|it| it.map_writable()).transpose().map_err(|_| unmappable())?;
        let (bytes, mut slots) = (map.as_deref_mut().unwrap_or_default(), layouts.iter());
        let mut run = |job: &Job<'_>| {
            let frames = job.inputs.iter().map(|input| HostFrame::map(input.buffer, input.layouts));
            let frames: Vec<_> = frames.collect::<Result<_, _>>()?;
            let source: Vec<_> =
                frames.iter().flat_map(HostFrame::planes).collect::<Result<_, _>>()?;
            let plan = self.plans.get_mut(&job.plan).expect("the caller checked");
            plan.observer().into_iter().for_each(|observer| observer.set_time(time_of(job)));
            job.occupants.inspect(|occupants| plan.set_occupants(occupants));
            plan.run(&source, &mut PlaneMut::split(bytes, slots.next().map_or(&[], |it| it))?);
            Ok(())
        };
        let outcomes: Vec<_> = jobs.iter().map(&mut run).collect();
        if let Some((first, _)) = jobs.iter().zip(&outcomes).find(|(_, outcome)| outcome.is_ok()) {
            for slot in slots {
                batched(&self.plans, first).pad(&mut PlaneMut::split(bytes, slot)?);
            }
        }
        Ok(outcomes)
    }
}

impl OnDevice {
    /// Gives whether the plan's findings can be taken only after a wait.
    fn prepare(&mut self, plan: &dyn Plan, job: &Job<'_>) -> Result<bool, Error> {
        if !self.loaded.contains_key(&job.plan) {
            let loaded = plan.load(&self.executor.queue()?)?;
            let loaded = self.loaded.entry(job.plan).or_insert(loaded);
            if let Some(retired) = self.retired.get_mut(&job.plan) {
                ops::hand_over(retired.observer(), loaded.observer());
                // The memory that it was left with is still being cleared.
                self.executor.synchronize()?;
                self.retired.remove(&job.plan);
            }
        }
        let loaded = self.loaded.get_mut(&job.plan).expect("it was loaded above");
        if let Some(occupants) = job.occupants {
            loaded.set_occupants(&self.executor.queue()?, occupants)?;
        }
        Ok(loaded.observer().is_some_and(|observer| {
            observer.set_time(time_of(job));
            observer.must_be_awaited()
        }))
    }

    fn run<'a>(
        &mut self,
        plans: &BTreeMap<PlanId, Box<dyn Plan>>,
        jobs: &[Job<'a>],
        target: Target<'a>,
    ) -> Result<Vec<Result<(), Error>>, Error> {
        let mut must_wait = false;
        for job in jobs {
            must_wait |= self.prepare(plans[&job.plan].as_ref(), job)?;
        }
        let Self { executor, loaded, batch, .. } = self;
        executor.submit(|submission| {
            let mut staged = Vec::with_capacity(jobs.len());
            let mut stage = |job: &Job<'a>| {
                staged.push((loaded[&job.plan].as_ref(), planes_of(job, submission)?));
                Ok(())
            };
            let outcomes: Vec<_> = jobs.iter().map(&mut stage).collect();
            // A wait tells a failure of the whole GPU from that of one job.
            if must_wait || staged.len() < jobs.len() {
                submission.await_results();
            }
            match target {
                _ if staged.is_empty() => {}
                Target::Nothing => launch_each(submission.queue(), &staged, &[])?,
                Target::Whole(buffer, shape, layouts) => {
                    let is_picture =
                        matches!(shape, Shape::Picture(_)) || jobs[0].occupants.is_some();
                    let output = submission.write(buffer, layouts, is_picture)?;
                    launch_each(submission.queue(), &staged, &output)?;
                }
                Target::Slots(buffer, tensor) => {
                    let output = submission.write_memory(buffer.peek_memory(0))?;
                    let batch = get_or_try(batch, || {
                        batched(plans, &jobs[0]).load_batch(submission.queue(), tensor)
                    })?;
                    let frames: Vec<_> =
                        staged.iter().map(|(plan, input)| (*plan, &input[..])).collect();
                    // SAFETY: the submission checked the planes and keeps them, and each plan was
                    // made for its input and this tensor.
                    unsafe { batch.launch_batch(submission.queue(), &frames, output)? };
                }
            }
            Ok(outcomes)
        })
    }
}

/// The planes of all of the job's inputs, one input after the other.
fn planes_of<'a: 's, 's>(
    job: &Job<'a>,
    submission: &mut Submission<'s>,
) -> Result<Vec<DevicePlane>, Error> {
    let mut planes = Vec::new();
    for (index, &input) in job.inputs.iter().enumerate() {
        planes.extend(submission.read((job.source, index), input)?);
    }
    Ok(planes)
}

fn launch_each(
    queue: &Queue<'_>,
    staged: &[(&dyn LoadedPlan, Vec<DevicePlane>)],
    output: &[DevicePlane],
) -> Result<(), Error> {
    // SAFETY: the submission checked the planes and keeps them, and each plan was made for them.
    Ok(staged.iter().try_for_each(|(plan, input)| unsafe { plan.launch(queue, input, output) })?)
}
