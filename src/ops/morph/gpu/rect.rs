//! A small rectangle, by `cuda/morph_rect.cuh`.

use bytemuck::{Pod, Zeroable};

use super::{Context, Finish, Method, Operands, grid, tag};
use crate::gpu::{DevicePlane, Grid, Kernel, Ptx, Queue, Result, WARP};
use crate::ops::morph::stage::{Outside, Pass};

const WARPS: usize = 4;
const LANE_BYTES: usize = 8;

pub struct RectKernel {
    name: &'static str,
    side: usize,
    /// Takes only the centred square of that side.
    exact: bool,
    rows: usize,
}

/// Fastest first.
const RECT_KERNELS: [RectKernel; 4] = [
    RectKernel { name: "morph_square_3", side: 3, exact: true, rows: 8 },
    RectKernel { name: "morph_square_5", side: 5, exact: true, rows: 8 },
    RectKernel { name: "morph_up_to_7", side: 7, exact: false, rows: 8 },
    RectKernel { name: "morph_up_to_15", side: 15, exact: false, rows: 12 },
];

pub fn kernel_for(context: &Context<'_>, pass: &Pass) -> Option<&'static RectKernel> {
    let element = &context.stages.windows[pass.element].element;
    let bounds = element.bounds;
    let takes = |kernel: &&RectKernel| {
        let fits = bounds.width().max(bounds.height()) <= kernel.side;
        fits && (!kernel.exact || bounds.reach() == [kernel.side / 2; 4])
    };
    let is_plain = element.is_rect() && matches!(pass.outside, Outside::Fill(_));
    RECT_KERNELS.iter().find(takes).filter(|_| is_plain)
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Args {
    input: DevicePlane,
    output: DevicePlane,
    finish: Finish,
    size: [u32; 2],
    anchor: [u32; 2],
    lanes: u32,
    tag: u32,
    fill: u32,
    unused: u32,
}

pub struct InRegisters {
    kernel: Kernel,
    grid: Grid,
    args: Args,
}

impl InRegisters {
    pub fn new(context: &Context<'_>, pass: &Pass, kernel: &RectKernel) -> Result<Self> {
        let bounds = context.stages.windows[pass.element].element.bounds;
        let [left, right, top, _] = bounds.reach();
        let feeding = |cells: usize| (cells * context.pixels.bytes).div_ceil(LANE_BYTES);
        let lanes = WARP - feeding(left) - feeding(right);
        Ok(Self {
            kernel: context.kernel_for_pixel(&Ptx::MORPH_RECT, kernel.name)?,
            grid: grid(context.pixels.extent, lanes * LANE_BYTES, kernel.rows * WARPS, WARPS),
            args: Args {
                size: [bounds.width() as u32, bounds.height() as u32],
                anchor: [left as u32, top as u32],
                lanes: lanes as u32,
                tag: tag(pass),
                fill: context.fill(pass),
                ..Args::zeroed()
            },
        })
    }
}

impl Method for InRegisters {
    unsafe fn launch(&self, queue: &Queue<'_>, operands: &Operands) -> Result<()> {
        let &Operands { ref inputs, output, finish } = operands;
        let args = Args { input: inputs[0], output, finish, ..self.args };
        // SAFETY: the kernel stays within the planes' padded rows, which the caller vouches for.
        unsafe { queue.launch(&self.kernel, self.grid, &args) }
    }
}
