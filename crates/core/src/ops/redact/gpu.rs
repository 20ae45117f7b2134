#![allow(unsafe_code, reason = "launches a kernel")]

use std::any::Any;

use bytemuck::{Pod, Zeroable, cast_slice};

use super::Redaction;
use crate::gpu::{DevicePlane, Grid, GrowingMemory, Kernel, Ptx, Queue, Result};
use crate::ops::paint::{DeviceSurface, Painter, Painting, TILE_SIDE, WARPS};

const COUNTER_BYTES: usize = 128;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Args {
    surface: DeviceSurface,
    /// Of the counters, the patches, the cells, the tiles and the stencils.
    addresses: [u64; 5],
    patch_count: u32,
    cell_count: u32,
    method: u32,
    fill: [u8; 4],
}

pub struct Loaded {
    kernel: Kernel,
    tables: GrowingMemory,
}

impl Loaded {
    pub fn new(queue: &Queue<'_>) -> Result<Self> {
        let kernel = Kernel::load(queue, &Ptx::REDACT, "redact")?;
        Ok(Self { kernel, tables: GrowingMemory::default() })
    }
}

/// The corner of each tile that a patch reaches.
fn tiles_of(plan: &Redaction) -> Vec<[u16; 2]> {
    let size = plan.surface.picture.size;
    let [across, down] = [size.width, size.height].map(|side| side.div_ceil(TILE_SIDE) as usize);
    let mut is_reached = vec![false; across * down];
    for [left, top, right, bottom] in plan.patches.iter().map(|patch| patch.edges) {
        let span = |start, end: u32| (start / TILE_SIDE) as usize..end.div_ceil(TILE_SIDE) as usize;
        span(top, bottom).for_each(|row| is_reached[row * across..][span(left, right)].fill(true));
    }
    let corner =
        |tile: usize| [tile % across, tile / across].map(|it| it as u16 * TILE_SIDE as u16);
    (0..is_reached.len()).filter(|&tile| is_reached[tile]).map(corner).collect()
}

impl Painter for Loaded {
    unsafe fn launch(
        &mut self,
        queue: &Queue<'_>,
        painting: &dyn Painting,
        planes: &[DevicePlane],
    ) -> Result<()> {
        let plan: &Redaction = (painting as &dyn Any).downcast_ref().expect("it loaded this");
        let (Redaction { patches, cells, stencils, .. }, tiles) = (plan, tiles_of(plan));
        let parts: [&[u8]; 5] = [
            &[0; 2 * COUNTER_BYTES],
            cast_slice(patches),
            cast_slice(cells),
            cast_slice(&tiles),
            cast_slice(stencils),
        ];
        let bytes = parts.concat();
        self.tables.reserve(queue, bytes.len())?;
        self.tables.write(queue, 0, &bytes)?;
        let mut next = self.tables.address();
        let args = Args {
            surface: DeviceSurface::new(&plan.surface, planes),
            addresses: parts.map(|part| {
                next += part.len() as u64;
                next - part.len() as u64
            }),
            patch_count: patches.len() as u32,
            cell_count: cells.len() as u32,
            method: plan.method as u32,
            fill: plan.fill(),
        };
        let blocks_across = cells.len() + tiles.len();
        let grid = Grid { blocks_across, blocks_down: 1, warps_per_block: WARPS };
        // SAFETY: patches and cells lie within the picture, and stencils within their words.
        unsafe { queue.launch(&self.kernel, grid, &args) }
    }
}
