//! Runs the stages on a GPU. They are grouped into jobs, each of which launches the kernels for one
//! stage or for several consecutive ones.
#![allow(unsafe_code, reason = "launches kernels")]

mod adaptive;
mod bits;
mod listed;
mod luma;
mod otsu;
mod rect;
mod stairs;
mod sweeps;

use std::collections::HashMap;
use std::ops::Range;

use arrayvec::ArrayVec;
use bytemuck::{Pod, Zeroable};

use self::luma::Repacker;
use super::adaptive::SIZES;
use super::stage::{Extremum, Merge, Outside, Pass, Pixels, Stages, Task, Value};
use super::{Morph, Threshold, places};
use crate::gpu::{DeviceFrame, DevicePlane, Kernel, Ptx, Queue, Result};
use crate::image::Extent;
use crate::ops::LoadedPlan;
use crate::ops::roster::Occupant;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Finish {
    other: DevicePlane,
    original: DevicePlane,
    merge: u32,
    alpha_mask: u32,
    thresholds: u32,
    levels: u32,
    white: u32,
    unused: u32,
}

/// The planes of one job.
struct Operands {
    /// The planes that the job's first stage reads, in the order of `Stage::operands`.
    inputs: ArrayVec<DevicePlane, { SIZES + 1 }>,
    output: DevicePlane,
    finish: Finish,
    /// In a batch, each plane is the first of so many that lie one below another.
    slots: usize,
}

trait Method: Send {
    /// Whether it can be given several slots at once.
    fn takes_slots(&self) -> bool {
        false
    }

    /// # Safety
    /// The planes have the planned shape, suit kernels, and stay allocated until the work has run.
    unsafe fn launch(&self, queue: &Queue<'_>, operands: &Operands) -> Result<()>;
}

/// What is needed to set up a `Method`.
struct Context<'a> {
    queue: &'a Queue<'a>,
    stages: &'a Stages,
    pixels: Pixels,
    /// For each value, the last stage that reads it.
    last_read: Vec<usize>,
}

impl Context<'_> {
    /// Loads `name_8` or `name_16`, according to the size of a sample.
    fn kernel(&self, ptx: &Ptx, name: &str) -> Result<Kernel> {
        Kernel::load(self.queue, ptx, &format!("{name}_{}", 8 * self.pixels.sample_bytes()))
    }

    /// Loads one of `name_1` to `name_4`, according to the bytes of a pixel.
    fn kernel_for_pixel(&self, ptx: &Ptx, name: &str) -> Result<Kernel> {
        Kernel::load(self.queue, ptx, &format!("{name}_{}", self.pixels.bytes))
    }

    /// Whether stage `index` is the only reader of the previous stage's result. If so, one launch
    /// can do both without storing that result.
    fn can_join_previous(&self, index: usize) -> bool {
        let (previous, stage) = (&self.stages.list[index - 1], &self.stages.list[index]);
        previous.merge.is_none()
            && stage.source == index
            && self.last_read[index] == index
            && stage.merge.is_none_or(|(_, other)| other != index)
    }

    /// A 32-bit word in which every sample is `level`.
    fn word_of(&self, level: u16) -> u32 {
        u32::from(level) * if self.pixels.sample_bytes() == 2 { 0x0001_0001 } else { 0x0101_0101 }
    }

    /// The border rule, numbered as `Border` in `cuda/morph.cuh`, and its fill level.
    fn border(pass: &Pass) -> (u32, i32) {
        match pass.outside {
            Outside::Fill(value) => (0, value),
            Outside::Replicate => (1, 0),
            Outside::Reflect => (2, 0),
        }
    }

    /// A word filled with the level that a flat pass sees outside the picture.
    fn fill(&self, pass: &Pass) -> u32 {
        self.word_of(Self::border(pass).1 as u16)
    }

    fn tag_and_fill(&self, pass: &Pass) -> u32 {
        tag(pass) | self.fill(pass) & 0xffff
    }
}

/// The high byte that makes a kernel erode or dilate. `cuda/morph.cuh` explains how.
fn tag(pass: &Pass) -> u32 {
    if pass.extremum == Extremum::Min { 0x6400_0000 } else { 0xe400_0000 }
}

/// A method, and the number of stages that it does.
struct Run {
    method: Box<dyn Method>,
    stages: usize,
    /// Whether the method itself merges the last stage's result.
    merges: bool,
}

impl Run {
    fn of_one(method: impl Method + 'static) -> Self {
        Self { method: Box::new(method), stages: 1, merges: false }
    }
}

/// The launches that make one plane. Here a `Value` names the result of a job, not of a stage.
struct Job {
    method: Box<dyn Method>,
    operands: Vec<Value>,
    merge: Option<(Merge, Value)>,
    /// If the result is thresholded: a word in which every sample is the threshold.
    levels: Option<u32>,
}

/// Groups the stages into jobs, and picks the fastest method for each.
struct Scheduler<'a> {
    context: Context<'a>,
    /// For each value, whether it has only black and white.
    binary: Vec<bool>,
    sweepers: sweeps::Shared,
    lists: listed::Shared,
}

impl Scheduler<'_> {
    fn jobs(&mut self) -> Result<Vec<Job>> {
        let stages = &self.context.stages.list;
        let (mut jobs, mut renumbered) = (Vec::new(), HashMap::from([(0, 0)]));
        let mut index = 0;
        while index < stages.len() {
            let Run { method, stages: count, merges } = self.run(index)?;
            let operands = stages[index].operands().iter().map(|value| renumbered[value]).collect();
            index += count;
            let merge = stages[index - 1].merge.filter(|_| !merges);
            let merge = merge.map(|(merge, other)| (merge, renumbered[&other]));
            let levels = self.lone_level(index).map(|level| self.context.word_of(level));
            index += usize::from(levels.is_some());
            jobs.push(Job { method, operands, merge, levels });
            renumbered.insert(index, jobs.len());
        }
        Ok(jobs)
    }

    /// The level of stage `index`, if it is a fixed threshold with no binary stages after it. The
    /// job before it then applies the threshold as it stores its result.
    fn lone_level(&self, index: usize) -> Option<u16> {
        let Task::Threshold(Threshold::Level(level)) = self.context.stages.list.get(index)?.task
        else {
            return None;
        };
        (bits::run_length(&self.context, index) == 1).then_some(level)
    }

    fn run(&mut self, index: usize) -> Result<Run> {
        let context = &self.context;
        let stage = &context.stages.list[index];
        let is_packed = self.binary[stage.source] && bits::run_length(context, index) > 0;
        Ok(match &stage.task {
            Task::Threshold(_) => bits::run(context, index)?,
            Task::Flat(_) if is_packed => bits::run(context, index)?,
            Task::Flat(pass) => {
                match (rect::run(context, index)?, stairs::run_length(context, index)) {
                    (Some(run), _) => run,
                    (None, 0) => {
                        Run::of_one(sweeps::BySweeps::new(context, pass, &mut self.sweepers)?)
                    }
                    (None, count) => stairs::run(context, index, count)?,
                }
            }
            Task::Listed(pass, _) => {
                Run::of_one(listed::ByCells::new(context, pass, &mut self.lists)?)
            }
            Task::Guide(guide) => Run::of_one(adaptive::Guiding::new(context, guide)?),
            Task::Select(_) => Run::of_one(adaptive::Selecting::new(context)?),
        })
    }
}

pub struct Loaded {
    jobs: Vec<Job>,
    /// Where each value is stored, except the output. Place 0 is the input, and place `n` is
    /// `scratch[n - 1]`.
    places: Vec<usize>,
    scratch: Vec<DeviceFrame>,
    extent: Extent,
    filled: usize,
    filtered_planes: usize,
    alpha_mask: u32,
    white: u16,
    unpacker: Option<Repacker>,
    packer: Option<Repacker>,
    copier: Option<sweeps::Copier>,
}

impl Loaded {
    pub fn new(queue: &Queue<'_>, plan: &Morph) -> Result<Self> {
        let (stages, pixels) = (&plan.stages, plan.stages.pixels);
        let context =
            Context { queue, stages, pixels, last_read: places::last_reads(&stages.reads()) };
        let binary = bits::binary_values(stages);
        let jobs =
            Scheduler { context, binary, sweepers: Default::default(), lists: HashMap::new() }
                .jobs()?;

        let reads = jobs.iter().map(|job| {
            job.operands.iter().copied().chain(job.merge.map(|(_, other)| other)).collect()
        });
        let places = places::assign_sparing_input(reads.collect());
        let stack = Extent { rows: pixels.extent.rows * plan.slots, ..pixels.extent };
        let scratch = (1..places::count(&places)).map(|_| DeviceFrame::allocate(queue, &[stack]));
        let repacker = |repack| Repacker::new(queue, repack, pixels);
        Ok(Self {
            jobs,
            scratch: scratch.collect::<Result<_>>()?,
            places,
            extent: pixels.extent,
            filled: 1,
            filtered_planes: plan.filtered_planes,
            alpha_mask: if pixels.bytes == 4 { 0xff00_0000 } else { 0 },
            white: pixels.white(),
            unpacker: plan.unpacking.map(repacker).transpose()?,
            packer: plan.packing.map(repacker).transpose()?,
            copier: plan.copies_chroma.then(|| sweeps::Copier::new(queue)).transpose()?,
        })
    }

    fn operands(
        &self,
        index: usize,
        input: DevicePlane,
        output: DevicePlane,
        slots: Range<usize>,
    ) -> Operands {
        let plane = |value: Value| {
            let stack = match self.places.get(value) {
                None => output,
                Some(0) => input,
                Some(place) => self.scratch[place - 1].planes()[0],
            };
            stack.part(self.extent.slot(slots.start))
        };
        let job = &self.jobs[index];
        let (merge, other) = job.merge.map_or((0, 0), |(merge, other)| (merge as u32, other));
        Operands {
            inputs: job.operands.iter().map(|&value| plane(value)).collect(),
            output: plane(index + 1),
            finish: Finish {
                other: plane(other),
                original: plane(0),
                merge,
                alpha_mask: if index + 1 == self.jobs.len() { self.alpha_mask } else { 0 },
                thresholds: job.levels.is_some().into(),
                levels: job.levels.unwrap_or(0),
                white: self.white.into(),
                unused: 0,
            },
            slots: slots.len(),
        }
    }
}

impl LoadedPlan for Loaded {
    fn set_occupants(&mut self, _: &Queue<'_>, occupants: &[Occupant]) -> Result<()> {
        self.filled = occupants.len();
        Ok(())
    }

    unsafe fn launch(
        &self,
        queue: &Queue<'_>,
        input: &[DevicePlane],
        output: &[DevicePlane],
    ) -> Result<()> {
        for (plane, (&input, &output)) in input.iter().zip(output).enumerate() {
            if let Some(copier) = self.copier.as_ref().filter(|_| plane >= self.filtered_planes) {
                // SAFETY: the caller vouches for the planes.
                unsafe { copier.launch(queue, input, output)? };
                continue;
            }
            let source = self.unpacker.as_ref().map_or(input, Repacker::levels);
            let result = self.packer.as_ref().map_or(output, Repacker::levels);
            // SAFETY: the scratch planes are ours, and the caller vouches for the others.
            unsafe {
                if let Some(unpacker) = &self.unpacker {
                    unpacker.launch(queue, input, input, source)?;
                }
                for (index, job) in self.jobs.iter().enumerate() {
                    let at_once = if job.method.takes_slots() { self.filled.max(1) } else { 1 };
                    for first in (0..self.filled).step_by(at_once) {
                        let operands = self.operands(index, source, result, first..first + at_once);
                        job.method.launch(queue, &operands)?;
                    }
                }
                if let Some(packer) = &self.packer {
                    packer.launch(queue, result, input, output)?;
                }
            }
        }
        Ok(())
    }
}
