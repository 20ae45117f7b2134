#![allow(unsafe_code, reason = "launches kernels")]

use bytemuck::{Pod, Zeroable};

use super::{Blob, BlobList, Blobs};
use crate::gpu::{DeviceMemory, DevicePlane, Grid, HostMemory, Kernel, Ptx, Queue, Result, WARP};
use crate::image::Extent;
use crate::ops::copy::PlainCopy;
use crate::ops::roster::Occupant;
use crate::ops::{Finding, LoadedPlan, Observer};

// As in `cuda/blobs.cu`.
const WARPS: usize = 8;
const TILE_WORDS: usize = 8;
const TILE_ROWS: usize = 32;
const RUNS_IN_WORD: usize = 16;
const PAINTED_WORDS: usize = 4;

/// A batch whose slots would need more is done in several groups.
const MAX_SCRATCH_BYTES: usize = 512 << 20;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Args {
    mask: DevicePlane,
    labels: DevicePlane,
    /// The addresses of the kernel's `bits`, `parents`, `records`, `tops`, `roots` and `counts`.
    scratch: [u64; 6],
    results: u64,
    total: u64,
    scratch_bytes: u64,
    words_across: u32,
    root_words: u32,
    has_diagonals: u32,
    min_area: u32,
    max_area: u32,
    max_blobs: u32,
}

pub struct Loaded {
    launches: Vec<(Kernel, Grid)>,
    args: Args,
    paints_labels: bool,
    /// The kernel writes straight to this pinned memory, so no download is needed.
    results: HostMemory,
    totals: HostMemory,
    _scratch: DeviceMemory,
    extent: Extent,
    /// The slots that the scratch has room for.
    group: usize,
    filled: usize,
}

impl Loaded {
    pub fn new(queue: &Queue<'_>, plan: &Blobs) -> Result<Self> {
        let &Blobs { params, extent: pixels, slots, .. } = plan;
        let tiles = Grid::covering(pixels, 32 * TILE_WORDS, TILE_ROWS, WARPS);
        let words_across = tiles.blocks_across * TILE_WORDS;
        let words = words_across * tiles.blocks_down * TILE_ROWS;
        let (nodes, root_words) = (words * RUNS_IN_WORD, words * RUNS_IN_WORD / 32);
        let roots = Grid::linear(root_words, WARPS);

        let (counts, mut scratch_bytes) = (roots.blocks_across, 0);
        let sizes = [
            4 * words,
            4 * nodes,
            size_of::<Blob>() * nodes,
            4 * nodes,
            4 * root_words,
            4 * counts,
        ];
        let offsets = sizes.map(|size| {
            let end = (scratch_bytes + size).next_multiple_of(256);
            std::mem::replace(&mut scratch_bytes, end) as u64
        });
        let group = (MAX_SCRATCH_BYTES / scratch_bytes).clamp(1, slots);
        let scratch = DeviceMemory::allocate(queue, group * scratch_bytes)?;
        let area = pixels.row_bytes * pixels.rows;
        let max_blobs = nodes.min(params.max_blobs as usize);
        let results = HostMemory::allocate(queue, slots * max_blobs * size_of::<Blob>())?;
        let totals = HostMemory::allocate(queue, slots * size_of::<u32>())?;

        let filters = params.min_area > 1 || (params.max_area as usize) < area;
        let steps = [
            ("tiles", tiles, true),
            ("seams", Grid { blocks_down: 2 * tiles.blocks_down, ..tiles }, true),
            ("gather", roots, true),
            ("filter", roots, filters),
            ("list", roots, true),
            (
                "paint",
                Grid::covering(pixels, PAINTED_WORDS * WARP, WARPS, WARPS),
                params.paints_labels,
            ),
        ];
        let launches = steps.into_iter().filter(|step| step.2).map(|(name, grid, _)| {
            Ok((Kernel::load(queue, &Ptx::BLOBS, &format!("blobs_{name}"))?, grid))
        });
        let args = Args {
            scratch: offsets.map(|offset| scratch.address() + offset),
            scratch_bytes: scratch_bytes as u64,
            words_across: words_across as u32,
            root_words: root_words as u32,
            has_diagonals: params.has_diagonals.into(),
            min_area: params.min_area,
            max_area: params.max_area,
            max_blobs: max_blobs as u32,
            ..Args::zeroed()
        };
        let (launches, paints_labels) = (launches.collect::<Result<_>>()?, params.paints_labels);
        Ok(Self {
            launches,
            args,
            paints_labels,
            results,
            totals,
            _scratch: scratch,
            extent: pixels,
            group,
            filled: 1,
        })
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
        let mut args = self.args;
        match output {
            &[labels] if self.paints_labels => args.labels = labels,
            // SAFETY: as the caller promises.
            _ => unsafe { PlainCopy.launch(queue, input, output) }?,
        }
        for first in (0..self.filled).step_by(self.group) {
            args.mask = input[0].part(self.extent.slot(first));
            args.results = self.results.address()
                + (first * args.max_blobs as usize * size_of::<Blob>()) as u64;
            args.total = self.totals.address() + (first * size_of::<u32>()) as u64;
            let slots = self.group.min(self.filled - first);
            for (kernel, grid) in &self.launches {
                // SAFETY: as the caller promises, and the scratch was sized for so many masks.
                unsafe { queue.launch_for_slots(kernel, *grid, slots, &args) }?;
            }
        }
        Ok(())
    }

    fn observer(&mut self) -> Option<&mut dyn Observer> {
        Some(self)
    }
}

impl Observer for Loaded {
    fn must_be_awaited(&self) -> bool {
        true
    }

    fn take_findings(&mut self) -> Vec<Finding> {
        let totals = &mut bytemuck::cast_slice_mut::<_, u32>(&mut self.totals)[..self.filled];
        let rooms = bytemuck::cast_slice(&self.results).chunks(self.args.max_blobs as usize);
        let list = |(total, room): (&mut u32, &[Blob])| {
            let total = std::mem::take(total) as usize;
            BlobList { blobs: room[..total.min(room.len())].into(), total }
        };
        vec![Finding::Blobs(totals.iter_mut().zip(rooms).map(list).collect())]
    }
}
