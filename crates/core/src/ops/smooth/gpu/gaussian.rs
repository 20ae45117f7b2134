//! Sets up a kernel of `cuda/gaussian.cu`.

use std::array::from_fn;

use bytemuck::{Pod, Zeroable};

use super::Loaded;
use crate::gpu::{Grid, Kernel, Ptx, Queue, Result, WARP};
use crate::image::Extent;
use crate::ops::LoadedPlan;
use crate::ops::copy::PlainCopy;
use crate::ops::smooth::{MAX_GAUSSIAN_RADIUS, Smooth};

const WARPS: usize = 8;
const STRIP: usize = 8;
const MAX_RADIUS_IN_REGISTERS: usize = 4;
const SPAN_WARPS: usize = 4;
const BAND: usize = 4;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct InRegisters {
    weights: [u8; 16],
    width: u32,
    unused: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct InSpan {
    radius: u32,
    width: u32,
    taps: [u32; 2 * MAX_GAUSSIAN_RADIUS + 2],
    quads: [[[u8; 4]; BAND]; (2 * MAX_GAUSSIAN_RADIUS + BAND).div_ceil(8) * 2],
}

/// `taps` go from the centre outwards.
pub fn load(queue: &Queue<'_>, plan: &Smooth, taps: &[u32]) -> Result<Box<dyn LoadedPlan>> {
    // It changes nothing, and its one tap would not fit a byte.
    if taps[1..].iter().all(|&tap| tap == 0) {
        return Ok(Box::new(PlainCopy));
    }
    let (&Smooth { radius, pixel_bytes, .. }, pixels) = (plan, plan.pixels());
    let tap = |at: usize, centre: usize| taps.get(at.abs_diff(centre)).copied().unwrap_or(0);
    let (width, kernel) = (plan.size.width, |name: &str| Kernel::load(queue, &Ptx::GAUSSIAN, name));
    // That kernel mirrors the border only once.
    if pixel_bytes == 1
        && radius <= MAX_RADIUS_IN_REGISTERS
        && pixels.row_bytes.min(pixels.rows) > MAX_RADIUS_IN_REGISTERS
    {
        return Ok(Box::new(Loaded {
            kernel: kernel(&format!("gaussian_{radius}"))?,
            grid: Grid::covering(pixels, 4 * WARP, STRIP * WARPS, WARPS),
            rest: InRegisters { weights: from_fn(|at| tap(at, 8) as u8), width, unused: 0 },
            _tables: Vec::new(),
        }));
    }
    let (channels, halo) = (plan.channels(), (radius * plan.channels()).div_ceil(4));
    let samples = Extent { row_bytes: pixels.row_bytes * channels, ..pixels };
    Ok(Box::new(Loaded {
        kernel: kernel(&format!("gaussian_span_{pixel_bytes}"))?,
        grid: Grid::covering(samples, 4 * (SPAN_WARPS * WARP - 2 * halo), BAND, SPAN_WARPS),
        rest: InSpan {
            radius: radius as u32,
            width,
            taps: from_fn(|at| tap(at, radius)),
            quads: from_fn(|quad| {
                from_fn(|row| from_fn(|at| tap(4 * quad + at, radius + row) as u8))
            }),
        },
        _tables: Vec::new(),
    }))
}
