#![allow(unsafe_code, reason = "launches a kernel, and reads what it reports")]

use std::any::Any;
use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::{Pod, Zeroable};

use super::{GROUP, Motion, Rules, Shapes, dither};
use crate::gpu::{
    DeviceLuma, DeviceMemory, DevicePlane, Grid, HostMemory, Kernel, Ptx, Queue, Result,
};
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
        let name = match shapes.scale {
            scale @ (1 | 2 | 4) if shapes.luma.is_plane() => &format!("motion_{scale}"),
            _ => "motion_any",
        };
        let plane = || DeviceMemory::zeroed(queue, bytes);
        let model = Model {
            means: plane()?,
            variances: plane()?,
            state: DeviceMemory::zeroed(queue, 32)?,
            reports: HostMemory::allocate(queue, REPORTS * size_of::<u64>())?,
            frames: Cell::new(0),
        };
        let watched = plan.has_exclusions.then(|| DeviceMemory::with_table(queue, &plan.watched));
        let (kernel, watched) = (Kernel::load(queue, &Ptx::MOTION, name)?, watched.transpose()?);
        Ok(Self { kernel, shapes, rules: plan.rules, watched, model, time: NO_TIME })
    }
}

impl LoadedPlan for Loaded {
    unsafe fn launch(
        &self,
        queue: &Queue<'_>,
        input: &[DevicePlane],
        output: &[DevicePlane],
    ) -> Result<()> {
        let Self { shapes, rules, model, .. } = self;
        let grid = Grid::linear(shapes.groups_across() * shapes.mask.height as usize, WARPS);
        let args = Args {
            luma: DeviceLuma::new(input, shapes.luma),
            mask: output[0],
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
        };
        // SAFETY: as the caller promises, and the model was sized for such a mask.
        unsafe { queue.launch(&self.kernel, grid, &args) }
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
        times.into_iter().map(|it| Finding::SceneChange((it != NO_TIME).then(|| it - 1))).collect()
    }
}
