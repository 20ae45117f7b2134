//! Finds Otsu's thresholds and leaves them on the device, with `cuda/morph_otsu.cu`.

use bytemuck::{Pod, Zeroable};

use super::Context;
use crate::gpu::{
    DeviceMemory, DevicePlane, Grid, Kernel, Ptx, Queue, ROW_ALIGNMENT, Result, WARP,
};

const COUNT_WARPS: usize = 32;
const CHOOSE_WARPS: usize = 8;
const TILE_ROWS: usize = 2;
const BAND: usize = 256;
const RANGE: usize = 43 * BAND;
const CLASS_BYTES: usize = 16;
const SPLIT_BYTES: usize = 16;
/// A block with fewer tiles would spend more on its atomics than it saves the others.
const LEAST_TILES: usize = 16;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Args {
    input: DevicePlane,
    counts: u64,
    bands: u64,
    finished: u64,
    splits: u64,
    thresholds: u64,
    channels: u32,
    levels: u32,
    counters: u32,
    choosers: u32,
}

pub struct Otsu {
    launches: Vec<(Kernel, Grid)>,
    args: Args,
    _scratch: DeviceMemory,
}

impl Otsu {
    pub fn new(context: &Context<'_>, thresholds: &DeviceMemory) -> Result<Self> {
        let (pixels, queue) = (context.pixels, context.queue);
        let (channels, levels) = (pixels.channels(), usize::from(pixels.white()) + 1);
        let kernel = |name| Kernel::load(queue, &Ptx::MORPH_OTSU, name);
        let tiles = Grid::covering(pixels.extent, WARP * ROW_ALIGNMENT, TILE_ROWS, 1);
        let ranges = levels.div_ceil(RANGE);
        let most = (tiles.blocks_across * tiles.blocks_down).div_ceil(LEAST_TILES);
        let counters = (queue.multiprocessors() / ranges).clamp(1, most);
        let counting =
            Grid { blocks_across: ranges, blocks_down: counters, warps_per_block: COUNT_WARPS };
        let choosing = Grid::linear(levels / 4, CHOOSE_WARPS);
        let launches = if pixels.sample_bytes() == 1 {
            vec![(kernel("otsu_8")?, counting)]
        } else {
            vec![(kernel("otsu_count_16")?, counting), (kernel("otsu_choose_16")?, choosing)]
        };
        let bands = channels * levels * size_of::<u32>();
        let splits = bands + levels / BAND * CLASS_BYTES;
        let finished = splits + choosing.blocks_across * SPLIT_BYTES;
        let scratch = DeviceMemory::zeroed(queue, finished + size_of::<u32>())?;
        let args = Args {
            input: DevicePlane::zeroed(),
            counts: scratch.address(),
            bands: scratch.address() + bands as u64,
            finished: scratch.address() + finished as u64,
            splits: scratch.address() + splits as u64,
            thresholds: thresholds.address(),
            channels: channels as u32,
            levels: levels as u32,
            counters: counters as u32,
            choosers: choosing.blocks_across as u32,
        };
        Ok(Self { launches, args, _scratch: scratch })
    }

    /// # Safety
    /// As for [`super::Method::launch`].
    pub unsafe fn launch(&self, queue: &Queue<'_>, input: DevicePlane) -> Result<()> {
        let args = Args { input, ..self.args };
        // SAFETY: no sample is above white, so each has a bin. The caller vouches for the plane.
        self.launches
            .iter()
            .try_for_each(|(kernel, grid)| unsafe { queue.launch(kernel, *grid, &args) })
    }
}
