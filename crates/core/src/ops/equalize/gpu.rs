#![allow(unsafe_code, reason = "launches kernels")]

use std::cell::Cell;

use bytemuck::{Pod, Zeroable};

use super::Equalize;
use crate::gpu::{DeviceMemory, DevicePlane, Grid, Kernel, Ptx, Queue, Result, WARP};
use crate::image::Extent;
use crate::ops::LoadedPlan;
use crate::ops::copy::PlainCopy;

// As in `cuda/equalize.cu`.
const WARPS: usize = 8;
const MAPPED_ROWS: usize = 2;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Args {
    input: DevicePlane,
    output: DevicePlane,
    /// The histograms for this frame and for the next, which are swapped at each launch.
    counts: [u64; 2],
    tables: u64,
    tiles: u32,
    tile: [u32; 2],
    clip: u32,
}

pub struct Loaded {
    launches: Vec<(Kernel, Grid)>,
    args: Cell<Args>,
    _scratch: [DeviceMemory; 3],
}

impl Loaded {
    pub fn new(queue: &Queue<'_>, plan: Equalize) -> Result<Self> {
        let (tiles, bytes) = (plan.tiles.pow(2) as usize, plan.sample_bytes);
        let pixels =
            Extent { row_bytes: plan.size.width as usize, rows: plan.size.height as usize };
        let by_tiles = |rows| Grid::covering(Extent { row_bytes: tiles, rows }, 1, WARPS, WARPS);
        let mut steps = vec![(format!("count_{bytes}"), by_tiles(plan.tile.height as usize))];
        if plan.clip.is_none() && bytes == 1 {
            steps.push((
                "map".into(),
                Grid::covering(pixels, 16 * WARP, MAPPED_ROWS * WARPS, WARPS),
            ));
        } else {
            steps.push((format!("tables_{bytes}"), by_tiles(1)));
            steps.push((format!("blend_{bytes}"), Grid::covering(pixels, 4 * WARP, WARPS, WARPS)));
        }
        let load = |(name, grid)| {
            Ok((Kernel::load(queue, &Ptx::EQUALIZE, &format!("equalize_{name}"))?, grid))
        };
        let launches = steps.into_iter().map(load).collect::<Result<_>>()?;

        let table = |entry_bytes| DeviceMemory::zeroed(queue, tiles * plan.levels() * entry_bytes);
        let scratch = [table(4)?, table(4)?, table(bytes)?];
        let args = Args {
            counts: [scratch[0].address(), scratch[1].address()],
            tables: scratch[2].address(),
            tiles: plan.tiles,
            tile: [plan.tile.width, plan.tile.height],
            clip: plan.clip.unwrap_or(0),
            ..Args::zeroed()
        };
        Ok(Self { launches, args: args.into(), _scratch: scratch })
    }
}

impl LoadedPlan for Loaded {
    unsafe fn launch(
        &self,
        queue: &Queue<'_>,
        input: &[DevicePlane],
        output: &[DevicePlane],
    ) -> Result<()> {
        let mut args = Args { input: input[0], output: output[0], ..self.args.get() };
        args.counts.swap(0, 1);
        self.args.set(args);
        // SAFETY: as the caller promises, and the scratch was sized for these tiles.
        unsafe {
            self.launches
                .iter()
                .try_for_each(|(kernel, grid)| queue.launch(kernel, *grid, &args))?;
            PlainCopy.launch(queue, &input[1..], &output[1..])
        }
    }
}
