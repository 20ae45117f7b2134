//! Letterboxes many frames, each with a plan of its own, into the slots of one tensor.
#![allow(unsafe_code, reason = "launches kernels")]

use std::any::Any;

use bytemuck::{Pod, Zeroable};

use super::gpu::{LinearArgs, Loaded, Reading};
use super::{Letterbox, cpu};
use crate::gpu::{DeviceMemory, DevicePlane, DeviceSpan, Grid, Kernel, Ptx, Queue, Result};
use crate::image::{PerPlane, PlaneMut, Tensor};
use crate::ops::{BatchLauncher, Batched, LoadedPlan};

const MAX_BLOCKS_DOWN: usize = 65535;
/// Each block must first load its slot's arguments and then its taps. To spread that delay it makes
/// several rounds of rows, as long as each multiprocessor still gets enough blocks to balance the
/// load.
const MAX_ROUNDS: usize = 4;
const MIN_BLOCKS_EACH: usize = 12;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Args {
    slots: u64,
    blocks_per_slot: u32,
    rounds: u32,
}

/// A frame, and the plan for it.
pub struct Slot<'a> {
    pub plan: &'a Loaded,
    pub input: PerPlane<DevicePlane>,
}

/// Drop it only once its launches have run.
pub struct LoadedBatch {
    tensor: Tensor,
    table: DeviceMemory,
    entries: Vec<LinearArgs>,
    semi_planar: Kernel,
    /// The kernel for any input format. It is loaded when the first frame needs it.
    any: Option<Kernel>,
}

impl LoadedBatch {
    pub fn new(queue: &Queue<'_>, tensor: Tensor) -> Result<Self> {
        Ok(Self {
            tensor,
            table: DeviceMemory::allocate(queue, tensor.batch as usize * size_of::<LinearArgs>())?,
            entries: Vec::new(),
            semi_planar: Kernel::load(
                queue,
                &Ptx::LETTERBOX_LINEAR,
                "letterbox_batch_semi_planar",
            )?,
            any: None,
        })
    }

    /// Fills the first slots with `frames`, which must not be empty, and the other slots with the
    /// first frame's padding value. Frames with at most two taps each way share one launch. Those
    /// that need more, as for cubic or area interpolation, get launches of their own.
    ///
    /// # Safety
    /// As for [`LoadedPlan::launch`], with each plan made for this tensor, which `output` holds.
    pub unsafe fn launch(
        &mut self,
        queue: &Queue<'_>,
        frames: &[Slot<'_>],
        output: DeviceSpan,
    ) -> Result<()> {
        let planes_of = |slot| -> PerPlane<_> {
            let layouts = self.tensor.slot_layouts(slot).into_iter();
            layouts
                .map(|layout| output.plane(layout).expect("the output holds the tensor"))
                .collect()
        };
        self.entries.clear();
        for slot in 0..self.tensor.batch as usize {
            let planes = planes_of(slot);
            let Some(Slot { plan, input }) = frames.get(slot) else {
                self.entries.push(frames[0].plan.blank_args(&planes));
                continue;
            };
            match plan.linear_args(input, &planes) {
                Some(args) => self.entries.push(args),
                // SAFETY: as the caller promises.
                None => unsafe { plan.launch(queue, input, &planes)? },
            }
        }
        if self.entries.is_empty() {
            return Ok(());
        }

        self.table.write(queue, &self.entries)?;
        let is_usual = self.entries.iter().all(|args| args.reading == Reading::SemiPlanar as u32);
        let kernel = match &mut self.any {
            _ if is_usual => &self.semi_planar,
            Some(kernel) => kernel,
            any => any.insert(Kernel::load(queue, &Ptx::LETTERBOX_LINEAR, "letterbox_batch_any")?),
        };
        let one = frames[0].plan.grid(&planes_of(0));
        let blocks = one.blocks_across * one.blocks_down * self.entries.len();
        let rounds = (blocks / (MIN_BLOCKS_EACH * queue.multiprocessors())).clamp(1, MAX_ROUNDS);
        let one = Grid { blocks_down: one.blocks_down.div_ceil(rounds), ..one };
        let most = MAX_BLOCKS_DOWN / one.blocks_down;
        for first in (0..self.entries.len()).step_by(most) {
            let slots = self.table.address() + (first * size_of::<LinearArgs>()) as u64;
            let args =
                Args { slots, blocks_per_slot: one.blocks_down as u32, rounds: rounds as u32 };
            let blocks_down = one.blocks_down * most.min(self.entries.len() - first);
            // SAFETY: each entry is one that its plan would launch with, or reads no input.
            unsafe { queue.launch(kernel, Grid { blocks_down, ..one }, &args)? };
        }
        Ok(())
    }
}

impl Batched for Letterbox {
    fn pad(&self, output: &mut [PlaneMut<'_>]) {
        cpu::pad(self, output);
    }

    fn load_batch(&self, queue: &Queue<'_>, tensor: Tensor) -> Result<Box<dyn BatchLauncher>> {
        Ok(Box::new(LoadedBatch::new(queue, tensor)?))
    }
}

impl BatchLauncher for LoadedBatch {
    unsafe fn launch_batch(
        &mut self,
        queue: &Queue<'_>,
        frames: &[(&dyn LoadedPlan, &[DevicePlane])],
        output: DeviceSpan,
    ) -> Result<()> {
        let slots = frames.iter().map(|&(plan, input)| Slot {
            plan: (plan as &dyn Any).downcast_ref().expect("a batch has plans of one kind"),
            input: input.iter().copied().collect(),
        });
        // SAFETY: as the caller promises.
        unsafe { self.launch(queue, &slots.collect::<Vec<_>>(), output) }
    }
}
