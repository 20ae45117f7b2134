#![allow(unsafe_code, reason = "launches a kernel, and reads what it reports")]

use std::any::Any;
use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use bytemuck::{Pod, Zeroable};

use super::batch::{Recipe, findings_of};
use super::{GROUP, Motion, Rules, Shapes, dither};
use crate::gpu::{
    DeviceLuma, DeviceMemory, DevicePlane, Event, Grid, HostMemory, Kernel, Ptx, Queue, Result,
};
use crate::ops::roster::{Member, Occupant, Roster};
use crate::ops::{Finding, LoadedPlan, Observer};

// As in `cuda/motion.cu`.
const WARPS: usize = 8;
const REPORTS: usize = 16;

/// The report for a frame with no time. Other reports are the time plus one, and 0 is an empty
/// entry.
const NO_TIME: u64 = u64::MAX;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Args {
    luma: DeviceLuma,
    mask: DevicePlane,
    means: u64,
    variances: u64,
    watched: u64,
    state: u64,
    reports: u64,
    time: u64,
    input_size: [u32; 2],
    scale: u32,
    groups_across: u32,
    threshold: i32,
    least: i32,
    rate: i32,
    dither: i32,
    most_moving: u32,
    blocks: u32,
}

impl Args {
    fn grid(&self) -> Grid {
        Grid { blocks_across: self.blocks as usize, blocks_down: 1, warps_per_block: WARPS }
    }
}

/// `plane_scale` is the scale, if the luma is a plane of bytes.
fn load_kernel(queue: &Queue<'_>, name: &str, plane_scale: Option<u32>) -> Result<Kernel> {
    let name = match plane_scale {
        Some(scale @ (1 | 2 | 4)) => format!("{name}_{scale}"),
        _ => format!("{name}_any"),
    };
    Kernel::load(queue, &Ptx::MOTION, &name)
}

struct Model {
    means: DeviceMemory,
    variances: DeviceMemory,
    state: DeviceMemory,
    reports: HostMemory,
    frames: Cell<u32>,
}

pub struct Loaded {
    kernel: Kernel,
    shapes: Shapes,
    rules: Rules,
    watched: Option<DeviceMemory>,
    model: Model,
    time: u64,
}

impl Loaded {
    pub fn new(queue: &Queue<'_>, plan: &Motion) -> Result<Self> {
        let (shapes, bytes) = (plan.shapes, plan.watched.len() * GROUP * size_of::<u16>());
        let kernel = load_kernel(queue, "motion", shapes.luma.is_plane().then_some(shapes.scale))?;
        let plane = || DeviceMemory::zeroed(queue, bytes);
        let model = Model {
            means: plane()?,
            variances: plane()?,
            state: DeviceMemory::zeroed(queue, 32)?,
            reports: HostMemory::allocate(queue, REPORTS * size_of::<u64>())?,
            frames: Cell::new(0),
        };
        let watched = plan.has_exclusions.then(|| DeviceMemory::with_table(queue, &plan.watched));
        Ok(Self {
            kernel,
            shapes,
            rules: plan.rules,
            watched: watched.transpose()?,
            model,
            time: NO_TIME,
        })
    }

    /// The arguments for the next frame, which it counts.
    fn next_args(&self, input: &[DevicePlane], mask: DevicePlane) -> Args {
        let Self { shapes, rules, model, .. } = self;
        let grid = Grid::linear(shapes.groups_across() * shapes.mask.height as usize, WARPS);
        Args {
            luma: DeviceLuma::new(input, shapes.luma),
            mask,
            means: model.means.address(),
            variances: model.variances.address(),
            watched: self.watched.as_ref().map_or(0, DeviceMemory::address),
            state: model.state.address(),
            reports: model.reports.address(),
            time: self.time,
            input_size: [shapes.input.width, shapes.input.height],
            scale: shapes.scale,
            groups_across: shapes.groups_across() as u32,
            threshold: rules.threshold,
            least: rules.least,
            rate: rules.rate,
            dither: dither(model.frames.replace(model.frames.get().wrapping_add(1))),
            most_moving: rules.most_moving,
            blocks: grid.blocks_across as u32,
        }
    }
}

impl LoadedPlan for Loaded {
    unsafe fn launch(
        &self,
        queue: &Queue<'_>,
        input: &[DevicePlane],
        output: &[DevicePlane],
    ) -> Result<()> {
        let args = self.next_args(input, output[0]);
        // SAFETY: as the caller promises, and the model was sized for such a mask.
        unsafe { queue.launch(&self.kernel, args.grid(), &args) }
    }

    fn observer(&mut self) -> Option<&mut dyn Observer> {
        Some(self)
    }
}

impl Observer for Loaded {
    fn inherit(&mut self, earlier: &mut dyn Any) {
        if let Some(earlier) = earlier.downcast_mut::<Self>()
            && self.shapes.can_use_model_of(earlier.shapes)
        {
            std::mem::swap(&mut self.model, &mut earlier.model);
        }
    }

    fn set_time(&mut self, time: Option<u64>) {
        self.time = time.map_or(NO_TIME, |time| time.saturating_add(1));
    }

    /// Does not synchronize, so it reports only on frames that the GPU has finished.
    fn take_findings(&mut self) -> Vec<Finding> {
        // SAFETY: the ring is aligned and ours, and the kernel writes each entry in one store.
        let ring = unsafe { &*(self.model.reports.address() as *const [AtomicU64; REPORTS]) };
        let filled = ring.iter().filter(|report| report.load(Ordering::Relaxed) != 0);
        let mut times: Vec<_> = filled.map(|report| report.swap(0, Ordering::Relaxed)).collect();
        times.sort_unstable();
        let change =
            |it| Finding::SceneChange { time: (it != NO_TIME).then(|| it - 1), source: None };
        times.into_iter().map(change).collect()
    }
}

pub struct LoadedBatch {
    kernel: Kernel,
    recipe: Recipe,
    cameras: Roster<Loaded>,
    /// The arguments of each slot.
    table: DeviceMemory,
    finished: Event,
}

impl LoadedBatch {
    pub(super) fn new(queue: &Queue<'_>, recipe: Recipe) -> Result<Self> {
        Ok(Self {
            kernel: load_kernel(queue, "motion_slots", Some(recipe.params.scale))?,
            table: DeviceMemory::allocate(queue, size_of::<Args>() * recipe.tensor.batch as usize)?,
            finished: Event::for_threads(queue)?,
            cameras: Roster::default(),
            recipe,
        })
    }
}

impl LoadedPlan for LoadedBatch {
    fn set_occupants(&mut self, queue: &Queue<'_>, occupants: &[Occupant]) -> Result<()> {
        let make = |occupant: &Occupant, earlier: Option<&mut Loaded>| {
            let mut loaded = Loaded::new(queue, &self.recipe.plan(occupant))?;
            earlier.into_iter().for_each(|earlier| loaded.inherit(earlier));
            Ok(loaded)
        };
        let mut retired = Vec::new();
        let attended = self.cameras.attend(occupants, Instant::now(), &mut retired, make);
        self.cameras.present_mut().iter_mut().for_each(|it| it.state.set_time(it.occupant.time));
        attended.and(if retired.is_empty() { Ok(()) } else { self.finished.synchronize(queue) })
    }

    unsafe fn launch(
        &self,
        queue: &Queue<'_>,
        input: &[DevicePlane],
        output: &[DevicePlane],
    ) -> Result<()> {
        let args_of = |(index, camera): (usize, &Member<Loaded>)| {
            let [picture, mask] = self.recipe.places(index, &camera.occupant);
            camera.state.next_args(&[input[0].part(picture)], output[0].part(mask))
        };
        let table: Vec<_> = self.cameras.present().iter().enumerate().map(args_of).collect();
        // SAFETY: as the caller promises.
        unsafe { output[0].span().clear(queue) }?;
        let Some(largest) = table.iter().max_by_key(|args| args.blocks) else { return Ok(()) };
        self.table.write(queue, &table)?;
        // SAFETY: as the caller promises, and each model was sized for its part of the planes.
        unsafe {
            queue.launch_for_slots(&self.kernel, largest.grid(), table.len(), &self.table.address())
        }
    }

    fn observer(&mut self) -> Option<&mut dyn Observer> {
        Some(self)
    }
}

impl Observer for LoadedBatch {
    fn inherit(&mut self, earlier: &mut dyn Any) {
        if let Some(earlier) = earlier.downcast_mut::<Self>() {
            self.cameras.succeed(&mut earlier.cameras);
        }
    }

    fn take_findings(&mut self) -> Vec<Finding> {
        findings_of(&mut self.cameras)
    }
}
