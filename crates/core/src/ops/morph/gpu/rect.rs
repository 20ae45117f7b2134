//! Runs one or two passes with a small rectangle, with `cuda/morph_rect.cu`.

use bytemuck::{Pod, Zeroable};

use super::{Context, Finish, Method, Operands, Run, tag};
use crate::gpu::{DevicePlane, Grid, Kernel, Ptx, Queue, Result, WARP};
use crate::ops::morph::stage::{Outside, Pass, Task};

const WARPS: usize = 4;
const LANE_BYTES: usize = 8;

struct RectKernel {
    name: &'static str,
    side: usize,
    /// Whether the kernel takes only the centred square of that side, and no smaller rectangle.
    exact: bool,
    rows: usize,
    passes: usize,
}

/// The first kernel that fits is used, so they are listed from fastest to slowest.
const RECT_KERNELS: [RectKernel; 8] = [
    RectKernel { name: "morph_twice_square_3", side: 3, exact: true, rows: 8, passes: 2 },
    RectKernel { name: "morph_twice_square_5", side: 5, exact: true, rows: 8, passes: 2 },
    RectKernel { name: "morph_twice_up_to_5", side: 5, exact: false, rows: 8, passes: 2 },
    RectKernel { name: "morph_twice_up_to_7", side: 7, exact: false, rows: 10, passes: 2 },
    RectKernel { name: "morph_square_3", side: 3, exact: true, rows: 8, passes: 1 },
    RectKernel { name: "morph_square_5", side: 5, exact: true, rows: 8, passes: 1 },
    RectKernel { name: "morph_up_to_7", side: 7, exact: false, rows: 8, passes: 1 },
    RectKernel { name: "morph_up_to_15", side: 15, exact: false, rows: 12, passes: 1 },
];

/// The stage's pass, if its element is a rectangle and its border is a constant fill.
fn rect_pass<'a>(context: &Context<'a>, index: usize) -> Option<&'a Pass> {
    let Task::Flat(pass) = &context.stages.list.get(index)?.task else { return None };
    let is_rect = context.stages.windows[pass.element].element.is_rect();
    (is_rect && matches!(pass.outside, Outside::Fill(_))).then_some(pass)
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
    second_tag_and_fill: u32,
}

/// Sets up a kernel for the stage at `index`, and for the next stage too if that has the same
/// rectangle. Gives `None` if no kernel fits.
pub fn run(context: &Context<'_>, index: usize) -> Result<Option<Run>> {
    let Some(pass) = rect_pass(context, index) else { return Ok(None) };
    let second = rect_pass(context, index + 1)
        .filter(|second| second.element == pass.element && context.can_join_previous(index + 1));
    let bounds = context.stages.windows[pass.element].element.bounds;
    let takes = |kernel: &&RectKernel| {
        bounds.width().max(bounds.height()) <= kernel.side
            && (!kernel.exact || bounds.reach() == [kernel.side / 2; 4])
            && (kernel.passes == 1 || second.is_some())
    };
    let Some(kernel) = RECT_KERNELS.iter().find(takes) else { return Ok(None) };

    let [left, right, top, _] = bounds.reach();
    let feeding =
        |cells: usize| (kernel.passes * cells * context.pixels.bytes).div_ceil(LANE_BYTES);
    let lanes = WARP - feeding(left) - feeding(right);
    let method = InRegisters {
        kernel: context.kernel_for_pixel(&Ptx::MORPH_RECT, kernel.name)?,
        grid: Grid::covering(context.pixels.extent, lanes * LANE_BYTES, kernel.rows * WARPS, WARPS),
        args: Args {
            size: [bounds.width() as u32, bounds.height() as u32],
            anchor: [left as u32, top as u32],
            lanes: lanes as u32,
            tag: tag(pass),
            fill: context.fill(pass),
            second_tag_and_fill: second.map_or(0, |pass| context.tag_and_fill(pass)),
            ..Args::zeroed()
        },
    };
    Ok(Some(Run { stages: kernel.passes, ..Run::of_one(method) }))
}

struct InRegisters {
    kernel: Kernel,
    grid: Grid,
    args: Args,
}

impl Method for InRegisters {
    fn takes_slots(&self) -> bool {
        true
    }

    unsafe fn launch(&self, queue: &Queue<'_>, operands: &Operands) -> Result<()> {
        let &Operands { ref inputs, output, finish, slots } = operands;
        let args = Args { input: inputs[0], output, finish, ..self.args };
        // SAFETY: the kernel stays within the planes' padded rows, which the caller vouches for.
        unsafe { queue.launch_for_slots(&self.kernel, self.grid, slots, &args) }
    }
}
