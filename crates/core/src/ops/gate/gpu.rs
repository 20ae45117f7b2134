#![allow(unsafe_code, reason = "launches a kernel")]

use bytemuck::{Pod, Zeroable};

use super::{Comparison, Counts, View};
use crate::gpu::{DeviceMemory, Grid, HostMemory, Kernel, Ptx, Queue, Result};
use crate::image::{Tensor, TensorLayout};
use crate::lazy::get_or_try;

// As in `cuda/gate.cu`.
const WARPS: usize = 16;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Slot {
    pixels: u64,
    pictures: [u64; 3],
    noise: u64,
    cells: [u32; 4],
    watched: u32,
    unused: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Args {
    slots: u64,
    changes: u64,
    scale: [f32; 3],
    offset: [f32; 3],
    size: [u32; 2],
    channels: u32,
    is_interleaved: u32,
    threshold: i32,
    unused: u32,
}

impl View {
    /// Moves the view to the device, if this is its first frame.
    fn slot(&mut self, queue: &Queue<'_>, pixels: u64) -> Result<Slot> {
        // Never empty, since the driver refuses that.
        let part = size_of::<u32>() * self.cell_count().max(1);
        let memory = get_or_try(&mut self.on_device, || {
            let memory = DeviceMemory::allocate(queue, 4 * part)?;
            memory.write(queue, &std::mem::take(&mut self.noise)).map(|()| memory)
        })?;
        let (noise, cells) = (memory.address(), self.cells);
        Ok(Slot {
            pixels,
            pictures: self.roles.map(|role| noise + ((1 + role) * part) as u64),
            noise,
            cells: [cells.x, cells.y, cells.width, cells.height],
            watched: self.watched,
            unused: 0,
        })
    }
}

/// For one kind of tensor. Each launch must have run before the next call, and before it is dropped.
pub struct Loaded {
    kernel: Kernel,
    slots: HostMemory,
    counts: HostMemory,
}

impl Loaded {
    pub fn new(queue: &Queue<'_>, tensor: Tensor) -> Result<Self> {
        let table = |entry: usize| HostMemory::allocate(queue, entry * tensor.batch as usize);
        Ok(Self {
            kernel: Kernel::load(queue, &Ptx::GATE, &format!("gate_{}", tensor.element.name()))?,
            slots: table(size_of::<Slot>())?,
            counts: table(size_of::<Counts>())?,
        })
    }

    /// Queues the comparison of the first slots, one for each of `views`.
    ///
    /// # Safety
    /// `address` holds the tensor that this and the plan are for. It and the views, which were made
    /// for its size and have been in no other context, are kept until the work has run.
    pub unsafe fn launch(
        &mut self,
        queue: &Queue<'_>,
        plan: &Comparison,
        address: u64,
        views: &mut [&mut View],
    ) -> Result<()> {
        let (tensor, slots) = (plan.tensor, bytemuck::cast_slice_mut(&mut self.slots));
        for (index, view) in views.iter_mut().enumerate() {
            slots[index] = view.slot(queue, address + (index * tensor.slot_bytes()) as u64)?;
        }
        let args = Args {
            slots: self.slots.address(),
            changes: self.counts.address(),
            scale: plan.scale,
            offset: plan.offset,
            size: [tensor.size.width, tensor.size.height],
            channels: tensor.channels,
            is_interleaved: (tensor.layout == TensorLayout::Nhwc && tensor.channels > 1).into(),
            threshold: plan.threshold,
            unused: 0,
        };
        let grid = Grid { blocks_across: views.len(), blocks_down: 1, warps_per_block: WARPS };
        // SAFETY: as the caller promises, and both tables have an entry for each view.
        unsafe { queue.launch(&self.kernel, grid, &args) }
    }

    /// The results, once the launch has run.
    pub fn counts(&self) -> &[Counts] {
        bytemuck::cast_slice(&self.counts)
    }
}
