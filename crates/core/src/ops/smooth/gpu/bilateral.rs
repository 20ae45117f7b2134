//! Sets up a kernel of `cuda/bilateral.cu`.

use bytemuck::{Pod, Zeroable};

use super::Loaded;
use crate::gpu::{DeviceMemory, Grid, Kernel, Ptx, Queue, Result};
use crate::ops::LoadedPlan;
use crate::ops::smooth::{MAX_BILATERAL_RADIUS, Smooth};

const WARPS: usize = 8;
const TILE: (usize, usize) = (64, 32);

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Args {
    tables: [u64; 2],
    radius: u32,
    tap_count: u32,
    width: u32,
    centre_weight: u32,
}

pub fn load(
    queue: &Queue<'_>,
    plan: &Smooth,
    taps: &[(usize, usize, u32)],
    likeness: &[u32],
) -> Result<Box<dyn LoadedPlan>> {
    let pitch = (TILE.0 + 2 * MAX_BILATERAL_RADIUS) as i32;
    let (mut centre_weight, mut words) = (0, Vec::new());
    for &(column, row, weight) in taps {
        match [column, row].map(|it| it as i32 - plan.radius as i32) {
            [0, 0] => centre_weight = weight * likeness[0],
            // The kernel rotates this quadrant of the window to get the other three.
            [x, y] if x > 0 && y >= 0 => {
                words.push([(y * pitch + x) as u32, (x * pitch - y) as u32, weight, 0]);
            }
            _ => {}
        }
    }
    let tap_count = words.len() as u32;
    // A tiny sigma leaves only the centre, and a table cannot be empty.
    words.resize(words.len().max(1), [0; 4]);
    let tables =
        [DeviceMemory::with_table(queue, &words)?, DeviceMemory::with_table(queue, likeness)?];
    Ok(Box::new(Loaded {
        kernel: Kernel::load(queue, &Ptx::BILATERAL, &format!("bilateral_{}", plan.pixel_bytes))?,
        grid: Grid::covering(plan.pixels(), TILE.0, TILE.1, WARPS),
        rest: Args {
            tables: tables.each_ref().map(DeviceMemory::address),
            radius: plan.radius as u32,
            tap_count,
            width: plan.size.width,
            centre_weight,
        },
        _tables: tables.into(),
    }))
}
