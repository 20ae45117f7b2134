#![allow(unsafe_code, reason = "launches kernels")]

use bytemuck::{Pod, Zeroable};

use super::{Boxes, Detection, MAX_CANDIDATES, MAX_CLASS, head};
use crate::gpu::{DeviceMemory, Grid, HostMemory, Kernel, Ptx, Queue, Result, WARP};

// As in `cuda/boxes.cu`.
const FIND_THREADS: usize = 128;
const SELECT_THREADS: usize = 512;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Field {
    address: u64,
    slot_step: u32,
    anchor_step: u32,
    channel_step: u32,
    unused: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Args {
    fields: [Field; 2],
    candidates: u64,
    keys: u64,
    counts: u64,
    wanted: u64,
    results: u64,
    result_counts: u64,
    anchors: u32,
    classes: u32,
    listed_classes: u32,
    scoring: u32,
    coding: u32,
    input_size: [u32; 2],
    scale: [f32; 2],
    confidence: f32,
    iou: f32,
    max_class: u32,
    max_candidates: u32,
    max_boxes: u32,
}

/// Drop it only once its launches have run.
pub struct Loaded {
    find: Kernel,
    select: Kernel,
    /// The fields' addresses are from the start of their outputs.
    args: Args,
    /// The kernel writes to the host by itself, so nothing else crosses the bus.
    results: HostMemory,
    result_counts: HostMemory,
    _scratch: [DeviceMemory; 4],
}

impl Loaded {
    pub fn new(queue: &Queue<'_>, plan: &Boxes) -> Result<Self> {
        let head = &plan.head;
        let anchors = head.slots * head.anchors;
        let candidates = DeviceMemory::allocate(queue, anchors * size_of::<Detection>())?;
        let keys = DeviceMemory::allocate(queue, anchors * size_of::<u64>())?;
        let counts = DeviceMemory::with_table(queue, &vec![0_u32; head.slots])?;
        // Never empty.
        let wanted = DeviceMemory::with_table(queue, &[&plan.wanted[..], &[0]].concat())?;
        let results =
            HostMemory::allocate(queue, head.slots * plan.max_boxes * size_of::<Detection>())?;
        let result_counts = HostMemory::allocate(queue, head.slots * size_of::<u32>())?;

        let bytes = |numbers: usize| (numbers * head.scalar.bytes) as u32;
        let field = |field: head::Field| Field {
            address: bytes(field.offset).into(),
            slot_step: bytes(field.slot_step),
            anchor_step: bytes(field.anchor_step),
            channel_step: bytes(field.channel_step),
            unused: 0,
        };
        let args = Args {
            fields: [head.boxes, head.scores].map(field),
            candidates: candidates.address(),
            keys: keys.address(),
            counts: counts.address(),
            wanted: wanted.address(),
            results: results.address(),
            result_counts: result_counts.address(),
            anchors: head.anchors as u32,
            classes: head.classes as u32,
            listed_classes: plan.wanted.len() as u32,
            scoring: head.scoring as u32,
            coding: head.coding as u32,
            input_size: [head.input.width, head.input.height],
            scale: head.scale,
            confidence: plan.confidence,
            iou: plan.iou,
            max_class: MAX_CLASS,
            max_candidates: MAX_CANDIDATES,
            max_boxes: plan.max_boxes as u32,
        };
        Ok(Self {
            find: Kernel::load(queue, &Ptx::BOXES, &format!("boxes_find_{}", head.scalar.name))?,
            select: Kernel::load(queue, &Ptx::BOXES, "boxes_select")?,
            args,
            results,
            result_counts,
            _scratch: [candidates, keys, counts, wanted],
        })
    }

    /// Queues the work for the first `slots` pictures, of which there is at least one.
    ///
    /// # Safety
    /// The addresses are of whole outputs, those that [`Boxes::outputs`] names, and they stay
    /// allocated until the work has run.
    pub unsafe fn launch(
        &mut self,
        queue: &Queue<'_>,
        outputs: [u64; 2],
        slots: usize,
    ) -> Result<()> {
        assert!(slots * size_of::<u32>() <= self.result_counts.len());
        let mut args = self.args;
        for (field, address) in args.fields.iter_mut().zip(outputs) {
            field.address += address;
        }
        let finding = Grid {
            blocks_across: (args.anchors as usize).div_ceil(FIND_THREADS),
            blocks_down: slots,
            warps_per_block: FIND_THREADS / WARP,
        };
        let selecting =
            Grid { blocks_across: slots, blocks_down: 1, warps_per_block: SELECT_THREADS / WARP };
        // SAFETY: the plan's fields lie within the outputs, and the rest was sized for the plan.
        unsafe {
            queue.launch(&self.find, finding, &args)?;
            queue.launch(&self.select, selecting, &args)
        }
    }

    /// One picture's boxes, best first, once the work has run.
    pub fn detections(&self, slot: usize) -> &[Detection] {
        let count = bytemuck::cast_slice::<_, u32>(&self.result_counts)[slot] as usize;
        &bytemuck::cast_slice(&self.results)[slot * self.args.max_boxes as usize..][..count]
    }
}
