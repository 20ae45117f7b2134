#![allow(unsafe_code, reason = "launches a kernel")]

use bytemuck::{Pod, Zeroable};

use super::{Filter, MAX_BILATERAL_RADIUS, Smooth};
use crate::gpu::{DeviceMemory, DevicePlane, Grid, Kernel, Ptx, Queue, Result, WARP};
use crate::image::Extent;
use crate::ops::LoadedPlan;
use crate::ops::copy::PlainCopy;

// As in `cuda/smooth.cu`.
const WARPS: usize = 8;
const STRIP: usize = 8;
const SEGMENT: usize = 256;
const TILE: (usize, usize) = (64, 32);
const MAX_RADIUS_IN_REGISTERS: usize = 4;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Args {
    input: DevicePlane,
    output: DevicePlane,
    taps: u64,
    likeness: u64,
    weights: [u8; 16],
    radius: u32,
    tap_count: u32,
    width: u32,
    centre_weight: u32,
}

pub struct Loaded {
    kernel: Kernel,
    grid: Grid,
    args: Args,
    _tables: [DeviceMemory; 2],
}

impl Loaded {
    pub fn new(queue: &Queue<'_>, plan: &Smooth) -> Result<Self> {
        let Smooth { radius, size, pixel_bytes, .. } = *plan;
        let pixels = Extent { row_bytes: size.width as usize, rows: size.height as usize };
        let mut args = Args { radius: radius as u32, width: size.width, ..Args::zeroed() };
        let (name, grid, taps, likeness) = match &plan.filter {
            // The in-register kernel mirrors the border only once, and needs each weight to fit a
            // byte.
            Filter::Gaussian(taps)
                if pixel_bytes == 1
                    && radius <= MAX_RADIUS_IN_REGISTERS
                    && taps[0] < 256
                    && pixels.row_bytes.min(pixels.rows) > MAX_RADIUS_IN_REGISTERS =>
            {
                args.weights =
                    std::array::from_fn(|at| taps.get(at.abs_diff(8)).map_or(0, |&it| it as u8));
                let grid = Grid::covering(pixels, 4 * WARP, STRIP * WARPS, WARPS);
                (format!("gaussian_{radius}"), grid, taps.clone(), &[0][..])
            }
            Filter::Gaussian(taps) => {
                let samples = Extent { row_bytes: pixels.row_bytes * plan.channels(), ..pixels };
                let grid = Grid::covering(samples, SEGMENT, WARPS, WARPS);
                (format!("gaussian_any_{pixel_bytes}"), grid, taps.clone(), &[0][..])
            }
            Filter::Bilateral { taps, likeness } => {
                let pitch = (TILE.0 + 2 * MAX_BILATERAL_RADIUS) as i32;
                let mut words = Vec::new();
                for &(column, row, weight) in taps {
                    match [column, row].map(|it| it as i32 - radius as i32) {
                        [0, 0] => args.centre_weight = weight * likeness[0],
                        // The kernel rotates this quadrant of the window to get the other three.
                        [x, y] if x > 0 && y >= 0 => {
                            words.push([(y * pitch + x) as u32, (x * pitch - y) as u32, weight, 0]);
                        }
                        _ => {}
                    }
                }
                args.tap_count = words.len() as u32;
                // A tiny sigma leaves only the centre, and a table cannot be empty.
                words.resize(words.len().max(1), [0; 4]);
                let grid = Grid::covering(pixels, TILE.0, TILE.1, WARPS);
                (format!("bilateral_{pixel_bytes}"), grid, words.concat(), &likeness[..])
            }
        };
        let tables =
            [DeviceMemory::with_table(queue, &taps)?, DeviceMemory::with_table(queue, likeness)?];
        [args.taps, args.likeness] = tables.each_ref().map(DeviceMemory::address);
        Ok(Self { kernel: Kernel::load(queue, &Ptx::SMOOTH, &name)?, grid, args, _tables: tables })
    }
}

impl LoadedPlan for Loaded {
    unsafe fn launch(
        &self,
        queue: &Queue<'_>,
        input: &[DevicePlane],
        output: &[DevicePlane],
    ) -> Result<()> {
        let args = Args { input: input[0], output: output[0], ..self.args };
        // SAFETY: as the caller promises.
        unsafe {
            queue.launch(&self.kernel, self.grid, &args)?;
            PlainCopy.launch(queue, &input[1..], &output[1..])
        }
    }
}
