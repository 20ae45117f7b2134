#![allow(unsafe_code, reason = "launches kernels")]

use bytemuck::{Pod, Zeroable};

use super::head::{self, Coding, Head, NUMBER_TYPES};
use super::{Boxes, Detection, Detections, MAX_ANGLE, MAX_CANDIDATES, MAX_CLASS, MAX_SCORE};
use crate::gpu::{DeviceMemory, Grid, HostMemory, Kernel, Ptx, Queue, Result, WARP};

// As in `cuda/boxes.cuh`.
const FIND_THREADS: usize = 128;
const SELECT_THREADS: usize = 512;

/// Mirrors `Field` in `cuda/boxes.cu`. It is all zeros if the head lacks the field.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Field {
    address: u64,
    slot_step: u32,
    anchor_step: u32,
    channel_step: u32,
    number_type: u32,
}

impl Field {
    fn new(field: head::Field, outputs: &[u64]) -> Self {
        let bytes = |numbers: usize| (numbers * field.scalar.bytes) as u32;
        let number_type = NUMBER_TYPES.iter().position(|&it| it == field.scalar);
        Self {
            address: outputs[field.output] + u64::from(bytes(field.offset)),
            slot_step: bytes(field.slot_step),
            anchor_step: bytes(field.anchor_step),
            channel_step: bytes(field.channel_step),
            number_type: number_type.expect("a head has no other") as u32,
        }
    }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Args {
    fields: [Field; 7],
    candidates: u64,
    keys: u64,
    counts: u64,
    result_counts: u64,
    kept_anchors: u64,
    wanted: u64,
    result_keypoints: u64,
    anchors: u32,
    classes: u32,
    listed_classes: u32,
    keypoint_numbers: u32,
    scoring: u32,
    coding: u32,
    input_size: [u32; 2],
    scale: [f32; 2],
    confidence: f32,
    max_score: f32,
    max_angle: f32,
    max_class: u32,
    max_boxes: u32,
    unused: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct SelectArgs {
    candidates: u64,
    keys: u64,
    counts: u64,
    results: u64,
    result_counts: u64,
    kept_anchors: u64,
    anchors: u32,
    max_candidates: u32,
    max_boxes: u32,
    iou: f32,
    cells_per_pixel: [f32; 2],
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct TurnedArgs {
    candidates: u64,
    keys: u64,
    counts: u64,
    kept_keys: u64,
    kept_counts: u64,
    anchors: u32,
    bound: f32,
}

/// Each slot's list of candidate keys, and the length of each list.
struct Keys {
    keys: DeviceMemory,
    counts: DeviceMemory,
}

impl Keys {
    fn new(queue: &Queue<'_>, head: &Head) -> Result<Self> {
        Ok(Self {
            keys: DeviceMemory::allocate(queue, head.slots * head.anchors() * size_of::<u64>())?,
            counts: DeviceMemory::zeroed(queue, head.slots * size_of::<u32>())?,
        })
    }
}

/// The launch that suppresses rotated boxes, between `boxes_find` and `boxes_select`.
struct Turned {
    kernel: Kernel,
    kept: Keys,
    bound: f32,
}

/// Drop it only once its launches have run.
pub struct Loaded {
    head: Head,
    find: Kernel,
    turned: Option<Turned>,
    select: (Kernel, SelectArgs),
    gather: Option<(Kernel, HostMemory)>,
    /// `launch` fills in `fields`, which depend on the outputs' addresses.
    args: Args,
    found: Keys,
    /// The kernel writes straight to this pinned memory, so no download is needed.
    results: HostMemory,
    result_counts: HostMemory,
    _scratch: [DeviceMemory; 3],
}

impl Loaded {
    pub fn new(queue: &Queue<'_>, plan: &Boxes) -> Result<Self> {
        let head = plan.head.clone();
        let bytes = head.slots * head.anchors() * size_of::<Detection>();
        let (candidates, found) = (DeviceMemory::allocate(queue, bytes)?, Keys::new(queue, &head)?);
        // The extra byte avoids an empty allocation.
        let wanted = DeviceMemory::with_table(queue, &[&plan.wanted[..], &[0]].concat())?;
        let for_each_box = |bytes| HostMemory::allocate(queue, head.slots * plan.max_boxes * bytes);
        let results = for_each_box(size_of::<Detection>())?;
        let result_counts = HostMemory::allocate(queue, head.slots * size_of::<u32>())?;
        let kept_anchors =
            DeviceMemory::allocate(queue, head.slots * plan.max_boxes * size_of::<u32>())?;

        let load = |name: &str| Kernel::load(queue, &Ptx::BOXES, name);
        let turned = plan.turned_bound().map(|bound| -> Result<_> {
            let kernel = Kernel::load(queue, &Ptx::BOXES_TURNED, "boxes_suppress_turned")?;
            Ok(Turned { kernel, kept: Keys::new(queue, &head)?, bound })
        });
        let gather = head.keypoints.map(|_| -> Result<_> {
            Ok((load("boxes_gather")?, for_each_box(head.keypoint_numbers() * size_of::<f32>())?))
        });
        let (turned, gather) = (turned.transpose()?, gather.transpose()?);
        let args = Args {
            candidates: candidates.address(),
            keys: found.keys.address(),
            counts: found.counts.address(),
            wanted: wanted.address(),
            kept_anchors: kept_anchors.address(),
            result_counts: result_counts.address(),
            result_keypoints: gather.as_ref().map_or(0, |(_, numbers)| numbers.address()),
            anchors: head.anchors() as u32,
            classes: head.classes as u32,
            listed_classes: plan.wanted.len() as u32,
            keypoint_numbers: head.keypoint_numbers() as u32,
            scoring: head.scoring as u32,
            coding: match head.coding {
                Coding::Centre | Coding::CentreInFractions => 0,
                Coding::Corners | Coding::CornersInFractions => 1,
                Coding::Cells => 2,
            },
            input_size: [head.input.width, head.input.height],
            scale: head.scale(),
            confidence: plan.confidence,
            max_score: MAX_SCORE,
            max_angle: MAX_ANGLE,
            max_class: MAX_CLASS,
            max_boxes: plan.max_boxes as u32,
            ..Args::zeroed()
        };
        let listed = turned.as_ref().map_or(&found, |it| &it.kept);
        let select = SelectArgs {
            candidates: args.candidates,
            keys: listed.keys.address(),
            counts: listed.counts.address(),
            results: results.address(),
            result_counts: args.result_counts,
            kept_anchors: args.kept_anchors,
            anchors: args.anchors,
            max_candidates: MAX_CANDIDATES,
            max_boxes: args.max_boxes,
            iou: plan.upright_iou(),
            cells_per_pixel: args.input_size.map(|side| WARP as f32 / side as f32),
        };
        Ok(Self {
            find: load(&format!("boxes_find_{}", head.boxes.scalar.name))?,
            select: (Kernel::load(queue, &Ptx::BOXES_SELECT, "boxes_select")?, select),
            _scratch: [candidates, wanted, kept_anchors],
            head,
            turned,
            gather,
            args,
            found,
            results,
            result_counts,
        })
    }

    /// Queues the work for the first `slots` pictures. `slots` must be at least 1.
    ///
    /// # Safety
    /// `outputs` has an address for each of the model's outputs. Each output that the head reads is
    /// complete, and stays allocated until the work has run.
    pub unsafe fn launch(
        &mut self,
        queue: &Queue<'_>,
        outputs: &[u64],
        slots: usize,
    ) -> Result<()> {
        let Head { boxes, scores, labels, count, owners, angles, keypoints, .. } = self.head;
        assert!(slots <= self.head.slots);
        let fields = [
            Some(boxes),
            Some(scores),
            labels,
            count,
            owners,
            angles,
            keypoints.map(|it| it.field),
        ];
        let fields =
            fields.map(|field| field.map_or(Field::zeroed(), |it| Field::new(it, outputs)));
        let args = Args { fields, ..self.args };
        let by_anchor = Grid {
            blocks_across: (args.anchors as usize).div_ceil(FIND_THREADS),
            blocks_down: slots,
            warps_per_block: FIND_THREADS / WARP,
        };
        let by_slot =
            Grid { blocks_across: slots, blocks_down: 1, warps_per_block: SELECT_THREADS / WARP };

        // SAFETY: the plan's fields lie within the outputs, and the rest was sized for the plan.
        unsafe {
            queue.launch(&self.find, by_anchor, &args)?;
            if let Some(Turned { kernel, kept, bound }) = &self.turned {
                let Args { candidates, keys, counts, anchors, .. } = args;
                let (kept_keys, kept_counts, bound) =
                    (kept.keys.address(), kept.counts.address(), *bound);
                let turned =
                    TurnedArgs { candidates, keys, counts, kept_keys, kept_counts, anchors, bound };
                queue.launch(kernel, by_anchor, &turned)?;
                // `boxes_select` clears only the counts that it reads.
                self.found.counts.clear(queue)?;
            }
            queue.launch(&self.select.0, by_slot, &self.select.1)?;
            self.gather.iter().try_for_each(|(kernel, _)| queue.launch(kernel, by_slot, &args))
        }
    }

    /// Returns the boxes of the picture in `slot`. Call it only after the work has run.
    pub fn detections(&self, slot: usize) -> Detections {
        let count = bytemuck::cast_slice::<_, u32>(&self.result_counts)[slot] as usize;
        let (first, numbers) = (slot * self.args.max_boxes as usize, self.head.keypoint_numbers());
        let keypoints = self.gather.as_ref().map_or(&[][..], |it| bytemuck::cast_slice(&it.1));
        Detections {
            boxes: bytemuck::cast_slice(&self.results)[first..][..count].into(),
            keypoints: keypoints[first * numbers..][..count * numbers].into(),
        }
    }
}
