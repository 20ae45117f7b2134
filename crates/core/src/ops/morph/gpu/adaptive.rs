//! Chooses an adaptive element for each sample, with `cuda/morph_adaptive.cu`.

use bytemuck::{Pod, Zeroable};

use super::{Context, Finish, Method, Operands};
use crate::gpu::{DevicePlane, Grid, Kernel, Ptx, Queue, ROW_ALIGNMENT, Result, WARP};
use crate::ops::morph::adaptive::{DIRECTIONS, Guide, Rule, SIZES};

const WARPS: usize = 8;
const STRIP_ROWS: usize = 32;
const RUN: usize = 8;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct GuideArgs {
    input: DevicePlane,
    output: DevicePlane,
    pixel_bytes: u32,
    radius: u32,
    turns: [[i32; 2]; DIRECTIONS / 4],
    spreads: [i64; SIZES - 1],
}

pub struct Guiding {
    kernel: Kernel,
    grid: Grid,
    args: GuideArgs,
}

impl Guiding {
    pub fn new(context: &Context<'_>, guide: &Guide) -> Result<Self> {
        let pixels = context.pixels;
        let (pixel_bytes, radius) = (pixels.bytes as u32, guide.radius as u32);
        let common = GuideArgs { pixel_bytes, radius, ..GuideArgs::zeroed() };
        let (name, args) = match guide.rule {
            Rule::Direction(table) => {
                let turn =
                    |k: usize| [table[k][0] - table[k + 1][0], table[k + 1][1] - table[k][1]];
                ("morph_directions", GuideArgs { turns: std::array::from_fn(turn), ..common })
            }
            Rule::Size(spreads) => ("morph_sizes", GuideArgs { spreads, ..common }),
        };
        let columns = (WARP * WARPS - 2 * guide.radius) / RUN * RUN;
        let mut grid = Grid::covering(pixels.extent, columns * pixels.bytes, STRIP_ROWS, WARPS);
        grid.blocks_across *= pixels.channels();
        Ok(Self { kernel: context.kernel(&Ptx::MORPH_ADAPTIVE, name)?, grid, args })
    }
}

impl Method for Guiding {
    unsafe fn launch(&self, queue: &Queue<'_>, operands: &Operands) -> Result<()> {
        let args = GuideArgs { input: operands.inputs[0], output: operands.output, ..self.args };
        // SAFETY: the kernel stays within the planes, which the caller vouches for.
        unsafe { queue.launch(&self.kernel, self.grid, &args) }
    }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct SelectArgs {
    choices_and_candidates: [DevicePlane; 1 + SIZES],
    output: DevicePlane,
    finish: Finish,
}

pub struct Selecting(Kernel);

impl Selecting {
    pub fn new(context: &Context<'_>) -> Result<Self> {
        context.kernel(&Ptx::MORPH_ADAPTIVE, "morph_select").map(Self)
    }
}

impl Method for Selecting {
    unsafe fn launch(&self, queue: &Queue<'_>, operands: &Operands) -> Result<()> {
        let &Operands { ref inputs, output, finish, .. } = operands;
        let args = SelectArgs {
            choices_and_candidates: std::array::from_fn(|at| inputs[at]),
            output,
            finish,
        };
        // SAFETY: the kernel stays within the planes' padded rows, which the caller vouches for.
        unsafe {
            queue.launch(
                &self.0,
                Grid::covering(output.extent(), WARP * ROW_ALIGNMENT, WARPS, WARPS),
                &args,
            )
        }
    }
}
