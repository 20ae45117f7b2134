#![allow(unsafe_code, reason = "launches kernels")]

use bytemuck::{Pod, Zeroable};

use super::Job;
use crate::gpu::{DeviceMemory, Grid, HostMemory, Kernel, Ptx, Queue, Result, WARP};
use crate::image::{Bitmap, Scalar};
use crate::ops::boxes::{self, Masks};

// As in `cuda/masks.cu`.
const THREADS: usize = 256;
const BLOCKS: usize = 8;
/// What one round of launches holds. The largest mask takes 32,768 words.
const MAX_JOBS: usize = 768;
const MAX_WORDS: usize = 2 << 20;
const USUAL_LOGITS: usize = 4 << 20;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Field {
    address: u64,
    steps: [u32; 3],
    is_half: u32,
}

impl Field {
    fn new(field: boxes::Field, outputs: &[u64]) -> Self {
        let bytes = |numbers: usize| (numbers * field.scalar.bytes) as u32;
        Self {
            address: outputs[field.output] + u64::from(bytes(field.offset)),
            steps: [field.slot_step, field.anchor_step, field.channel_step].map(bytes),
            is_half: (field.scalar == Scalar::FLOAT16).into(),
        }
    }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Args {
    weights: Field,
    prototypes: Field,
    jobs: u64,
    logits: u64,
    bits: u64,
    channels: u32,
    prototype_width: u32,
}

/// Drop it only once its launches have run.
pub struct Loaded {
    masks: Masks,
    kernels: [Kernel; 2],
    /// Those of the last launch.
    jobs: Vec<Job>,
    table: DeviceMemory,
    logits: DeviceMemory,
    bits: HostMemory,
}

impl Loaded {
    pub fn new(queue: &Queue<'_>, masks: Masks) -> Result<Self> {
        let load = |name| Kernel::load(queue, &Ptx::MASKS, name);
        let logits = USUAL_LOGITS.max(masks.size.width as usize * masks.size.height as usize);
        Ok(Self {
            masks,
            kernels: [load("masks_logits")?, load("masks_bits")?],
            jobs: Vec::new(),
            table: DeviceMemory::allocate(queue, MAX_JOBS * size_of::<Job>())?,
            logits: DeviceMemory::allocate(queue, 4 * logits)?,
            bits: HostMemory::allocate(queue, 4 * MAX_WORDS)?,
        })
    }

    /// Queues as many of `jobs` as it has room for, which is at least one.
    ///
    /// # Safety
    /// As for [`boxes::Loaded::launch`]. The jobs are of the same head, and its last work has run.
    pub unsafe fn launch(
        &mut self,
        queue: &Queue<'_>,
        outputs: &[u64],
        jobs: &[Job],
    ) -> Result<()> {
        let (mut logits, mut words, room) = (0, 0, self.logits.span().bytes() / 4);
        let placed = |job: &Job| {
            let job = Job { first_logit: logits as u32, first_word: words as u32, ..*job };
            logits += job.window[2] as usize * job.window[3] as usize;
            words += Bitmap::words_of(job.size());
            (logits <= room && words <= MAX_WORDS).then_some(job)
        };
        self.jobs = jobs.iter().take(MAX_JOBS).map_while(placed).collect();
        self.table.write(queue, &self.jobs)?;
        let args = Args {
            weights: Field::new(self.masks.weights, outputs),
            prototypes: Field::new(self.masks.prototypes, outputs),
            jobs: self.table.address(),
            logits: self.logits.address(),
            bits: self.bits.address(),
            channels: self.masks.count as u32,
            prototype_width: self.masks.size.width,
        };
        let grid = Grid {
            blocks_across: BLOCKS,
            blocks_down: self.jobs.len(),
            warps_per_block: THREADS / WARP,
        };
        // SAFETY: each window lies within the prototypes, and each result within its memory.
        self.kernels.iter().try_for_each(|kernel| unsafe { queue.launch(kernel, grid, &args) })
    }

    /// Those of the jobs that were queued. Call it only after the work has run.
    pub fn bitmaps(&self) -> impl Iterator<Item = Bitmap> {
        self.jobs.iter().map(|job| {
            let words = &bytemuck::cast_slice(&self.bits)[job.first_word as usize..];
            Bitmap { size: job.size(), words: words[..Bitmap::words_of(job.size())].into() }
        })
    }
}
