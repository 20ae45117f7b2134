//! Runs stages whose elements are unions of nested rectangles, with `cuda/morph_stairs.cu`.

use bytemuck::{Pod, Zeroable};

use super::{Context, Finish, Method, Operands, Run};
use crate::gpu::{DevicePlane, Grid, Kernel, Ptx, Queue, Result, WARP};
use crate::ops::morph::element::Part;
use crate::ops::morph::stage::{Outside, Pass, Task};

const ROWS: usize = 8;
const LANE_BYTES: usize = 8;
const MAX_STAGES: usize = 8;
const MAX_RUNGS: usize = 64;
/// Smaller blocks are faster, unless the halo takes up too many of their rows.
const WARPS: usize = 4;
const MAX_WARPS: usize = 8;
/// A block's warps share the loads for a rectangle so tall, so there should be many of them.
const TALL: usize = 96;

/// If the halo needs more lanes than this, the sweep kernels are faster.
const MAX_FEEDING_LANES: usize = 24;
/// If joining a stage would make the halo larger than this, a separate launch is faster.
const MAX_FUSED_FEEDING_LANES: usize = 4;
const MAX_FUSED_FEEDING_ROWS: usize = 16;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct StageArgs {
    tag_and_fill: u32,
    first_rung: u16,
    last_rung: u16,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Args {
    input: DevicePlane,
    output: DevicePlane,
    finish: Finish,
    first_lane: u32,
    first_row: u32,
    lanes: u32,
    rows: u32,
    stage_count: u32,
    warps: u32,
    stages: [StageArgs; MAX_STAGES],
    rungs: [[u8; 4]; MAX_RUNGS],
}

/// The stage's pass and its element's rectangles, or `None` if the kernel cannot do that stage.
fn stairs_of<'a>(context: &Context<'a>, index: usize) -> Option<(&'a Pass, &'a [Part])> {
    let Task::Flat(pass) = &context.stages.list.get(index)?.task else { return None };
    let element = &context.stages.windows[pass.element].element;
    let fits = element.bounds.reach().into_iter().all(|cells| cells <= usize::from(u8::MAX));
    let parts = element.stairs.as_deref()?;
    (fits && matches!(pass.outside, Outside::Fill(_))).then_some((pass, parts))
}

/// The rim of a block, whose pixels are computed as input for the others but are not stored.
#[derive(Clone, Copy, Default)]
struct Halo(Part);

impl Halo {
    /// Grows the halo by one more stage. The first stage needs no halo rows, since it reads the
    /// rows above and below from global memory.
    fn with(self, parts: &[Part], is_first: bool) -> Self {
        let bounds = Part::around(parts.iter().copied());
        Self(self.0.plus(if is_first { Part { top: 0, bottom: 0, ..bounds } } else { bounds }))
    }

    fn lanes(self, context: &Context<'_>) -> [usize; 2] {
        let [left, right, ..] = self.0.reach();
        [left, right].map(|cells| (cells * context.pixels.bytes).div_ceil(LANE_BYTES))
    }

    fn rows(self) -> usize {
        self.0.height() - 1
    }
}

/// How many stages from `first` on are best done in one launch.
pub fn run_length(context: &Context<'_>, first: usize) -> usize {
    let (mut halo, mut rungs) = (Halo::default(), 0);
    let joins = |&index: &usize| {
        let Some((_, parts)) = stairs_of(context, index) else { return false };
        (halo, rungs) = (halo.with(parts, index == first), rungs + parts.len());
        let lanes = halo.lanes(context).iter().sum::<usize>();
        if index == first {
            return rungs <= MAX_RUNGS && lanes <= MAX_FEEDING_LANES;
        }
        context.can_join_previous(index)
            && rungs <= MAX_RUNGS
            && lanes <= MAX_FUSED_FEEDING_LANES
            && halo.rows() <= MAX_FUSED_FEEDING_ROWS
    };
    (first..first + MAX_STAGES).take_while(joins).count()
}

pub fn run(context: &Context<'_>, first: usize, count: usize) -> Result<Run> {
    let (mut args, mut halo, mut rung) = (Args::zeroed(), Halo::default(), 0);
    for (index, stage) in (first..first + count).zip(&mut args.stages) {
        let (pass, parts) = stairs_of(context, index).expect("the run was measured");
        halo = halo.with(parts, index == first);
        *stage = StageArgs {
            tag_and_fill: context.tag_and_fill(pass),
            first_rung: rung as u16,
            last_rung: (rung + parts.len() - 1) as u16,
        };
        for (part, next) in parts.iter().zip(parts[1..].iter().chain([&Part::default()])) {
            let sides = [-part.top, part.bottom, next.left - part.left, part.right - next.right];
            args.rungs[rung] = sides.map(|cells| cells as u8);
            rung += 1;
        }
    }
    let [up, down, ..] = args.rungs[0].map(usize::from);
    let warps = if halo.rows() <= WARPS && up + down < TALL { WARPS } else { MAX_WARPS };
    let [left, right] = halo.lanes(context);
    let (lanes, rows) = (WARP - left - right, warps * ROWS - halo.rows());
    (args.first_lane, args.lanes) = (left as u32, lanes as u32);
    (args.first_row, args.rows) = (-halo.0.top as u32, rows as u32);
    (args.stage_count, args.warps) = (count as u32, warps as u32);
    let method = Stairs {
        kernel: context.kernel_for_pixel(&Ptx::MORPH_STAIRS, "morph_stairs")?,
        grid: Grid::covering(context.pixels.extent, lanes * LANE_BYTES, rows, warps),
        args,
    };
    Ok(Run { stages: count, ..Run::of_one(method) })
}

struct Stairs {
    kernel: Kernel,
    grid: Grid,
    args: Args,
}

impl Method for Stairs {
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
