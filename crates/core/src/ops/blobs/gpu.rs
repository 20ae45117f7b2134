#![allow(unsafe_code, reason = "launches kernels")]

use bytemuck::{Pod, Zeroable};

use super::{Blob, BlobList, Params};
use crate::gpu::{DeviceMemory, DevicePlane, Grid, HostMemory, Kernel, Ptx, Queue, Result, WARP};
use crate::image::{Extent, Size};
use crate::ops::copy::PlainCopy;
use crate::ops::{Finding, LoadedPlan, Observer};

// As in `cuda/blobs.cu`.
const WARPS: usize = 8;
const TILE_WORDS: usize = 8;
const TILE_ROWS: usize = 32;
const RUNS_IN_WORD: usize = 16;
const PAINTED_WORDS: usize = 4;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Args {
    mask: DevicePlane,
    labels: DevicePlane,
    /// The addresses of the kernel's `bits`, `parents`, `records`, `tops`, `roots` and `counts`.
    scratch: [u64; 6],
    results: u64,
    total: u64,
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
    total: HostMemory,
    _scratch: Vec<DeviceMemory>,
}

impl Loaded {
    pub fn new(queue: &Queue<'_>, params: Params, size: Size) -> Result<Self> {
        let pixels = Extent { row_bytes: size.width as usize, rows: size.height as usize };
        let tiles = Grid::covering(pixels, 32 * TILE_WORDS, TILE_ROWS, WARPS);
        let words_across = tiles.blocks_across * TILE_WORDS;
        let words = words_across * tiles.blocks_down * TILE_ROWS;
        let (nodes, root_words) = (words * RUNS_IN_WORD, words * RUNS_IN_WORD / 32);
        let roots = Grid::linear(root_words, WARPS);

        let sizes = [4 * words, 4 * nodes, size_of::<Blob>() * nodes, 4 * nodes, 4 * root_words];
        let scratch = sizes.into_iter().chain([4 * roots.blocks_across]);
        let scratch: Vec<_> =
            scratch.map(|it| DeviceMemory::allocate(queue, it)).collect::<Result<_>>()?;
        let max_blobs = nodes.min(params.max_blobs as usize);
        let results = HostMemory::allocate(queue, max_blobs * size_of::<Blob>())?;
        let total = HostMemory::allocate(queue, size_of::<u32>())?;

        let filters = params.min_area > 1 || params.max_area < size.width * size.height;
        let steps = [
            ("tiles", tiles, true),
            ("seams", tiles, true),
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
            scratch: std::array::from_fn(|index| scratch[index].address()),
            results: results.address(),
            total: total.address(),
            words_across: words_across as u32,
            root_words: root_words as u32,
            has_diagonals: params.has_diagonals.into(),
            min_area: params.min_area,
            max_area: params.max_area,
            max_blobs: max_blobs as u32,
            ..Args::zeroed()
        };
        let (launches, paints_labels) = (launches.collect::<Result<_>>()?, params.paints_labels);
        Ok(Self { launches, args, paints_labels, results, total, _scratch: scratch })
    }
}

impl LoadedPlan for Loaded {
    unsafe fn launch(
        &self,
        queue: &Queue<'_>,
        input: &[DevicePlane],
        output: &[DevicePlane],
    ) -> Result<()> {
        let mut args = Args { mask: input[0], ..self.args };
        // SAFETY: as the caller promises, and the scratch was sized for such a mask.
        unsafe {
            match output {
                &[labels] if self.paints_labels => args.labels = labels,
                _ => PlainCopy.launch(queue, input, output)?,
            }
            self.launches.iter().try_for_each(|(kernel, grid)| queue.launch(kernel, *grid, &args))
        }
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
        let total = std::mem::take(bytemuck::from_bytes_mut::<u32>(&mut self.total)) as usize;
        let blobs: &[Blob] = bytemuck::cast_slice(&self.results);
        vec![Finding::Blobs(BlobList { blobs: blobs[..total.min(blobs.len())].into(), total })]
    }
}
