//! Runs a threshold and the binary stages after it, with `cuda/morph_bits.cu`.

use bytemuck::{Pod, Zeroable};

use super::otsu::Otsu;
use super::{Context, Finish, Method, Operands, Run};
use crate::gpu::{DeviceMemory, DevicePlane, Grid, Kernel, Ptx, Queue, Result, WARP};
use crate::ops::morph::element::Part;
use crate::ops::morph::stage::{Extremum, Outside, Pass, Stage, Stages, Task};
use crate::ops::morph::{Threshold, places};

const ROWS: usize = 4;
const LANE_SAMPLES: usize = 32;
const MIN_WARPS: usize = 4;
const TILES: usize = 3;
const TILE_ROWS: usize = 128;
const MAX_STAGES: usize = 16;
const MAX_PARTS: usize = 44;
const LEVEL_WORDS: usize = 12;

/// At least this much of a tile must become output. The rest is the halo, which is only read.
const MIN_STORED_ROWS: usize = 32;
const MIN_STORED_LANES: usize = 16;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct StageArgs {
    from: u8,
    to: u8,
    other: u8,
    merge: u8,
    dilates: u8,
    is_white_outside: u8,
    first_part: u8,
    end_part: u8,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Args {
    input: DevicePlane,
    output: DevicePlane,
    finish: Finish,
    levels: u64,
    first_lane: u32,
    first_row: u32,
    lanes: u32,
    rows: u32,
    channels: u32,
    stage_count: u32,
    stages: [StageArgs; MAX_STAGES],
    parts: [[[i8; 4]; 2]; MAX_PARTS / 2],
}

fn keeps_binary(stages: &Stages, pass: &Pass) -> bool {
    let white = i32::from(stages.pixels.white());
    !matches!(pass.outside, Outside::Fill(value) if value != 0 && value != white)
}

/// For each value, whether it has only black and white.
pub fn binary_values(stages: &Stages) -> Vec<bool> {
    let mut binary = vec![false];
    for stage in &stages.list {
        binary.push(match &stage.task {
            Task::Threshold(_) => true,
            Task::Flat(pass) => {
                keeps_binary(stages, pass) && stage.reads().iter().all(|&value| binary[value])
            }
            _ => false,
        });
    }
    binary
}

/// The stage's pass and its element's rectangles, or `None` if the kernel cannot do that stage.
fn parts_of<'a>(context: &Context<'a>, stage: &'a Stage) -> Option<(&'a Pass, &'a [Part])> {
    let Task::Flat(pass) = &stage.task else { return None };
    let element = &context.stages.windows[pass.element].element;
    let fits = element.bounds.reach().into_iter().all(|cells| cells <= i8::MAX as usize);
    let is_filled = matches!(pass.outside, Outside::Fill(_)) && keeps_binary(context.stages, pass);
    let parts = element.covers().min_by_key(|parts| parts.len())?;
    (fits && is_filled).then_some((pass, parts))
}

fn feeding_lanes(context: &Context<'_>, halo: Part) -> [usize; 2] {
    let [left, right, ..] = halo.reach();
    [left, right].map(|cells| (cells * context.pixels.channels()).div_ceil(LANE_SAMPLES))
}

/// The binary stages of a run, which are all but its leading threshold, if it has one.
struct Tail {
    first: usize,
    /// The value that the kernel first packs into tile 0.
    input: usize,
}

impl Tail {
    fn new(context: &Context<'_>, first: usize) -> Self {
        match &context.stages.list[first] {
            Stage { task: Task::Threshold(_), .. } => Self { first: first + 1, input: first + 1 },
            stage => Self { first, input: stage.source },
        }
    }

    /// Renumbers a value so that the run's input is 0. Gives `None` for one from before the run.
    fn local(&self, value: usize) -> Option<usize> {
        if value == self.input {
            Some(0)
        } else {
            value.checked_sub(self.first).filter(|&local| local > 0)
        }
    }

    /// Assigns a shared-memory tile to each renumbered value. Gives `None` if there are too few
    /// tiles, or if a stage reads a value from before the run.
    fn tiles(&self, stages: &[Stage]) -> Option<Vec<usize>> {
        let reads = stages
            .iter()
            .map(|stage| stage.reads().into_iter().map(|value| self.local(value)).collect());
        let reads: Option<Vec<_>> = reads.chain([Some(vec![stages.len()])]).collect();
        Some(places::assign(&reads?)).filter(|tiles| places::count(tiles) <= TILES)
    }
}

/// How many stages from `first` on fit one launch, given that they start with a threshold or a
/// binary picture.
pub fn run_length(context: &Context<'_>, first: usize) -> usize {
    let (stages, tail) = (&context.stages.list, Tail::new(context, first));
    let (mut halo, mut part_count, mut end) = (Part::default(), 0, tail.first);
    for (index, stage) in stages.iter().enumerate().skip(tail.first).take(MAX_STAGES) {
        let Some((_, parts)) = parts_of(context, stage) else { break };
        halo = halo.plus(Part::around(parts.iter().copied()));
        part_count += parts.len();
        let has_room = part_count <= MAX_PARTS
            && halo.height() - 1 + MIN_STORED_ROWS <= TILE_ROWS
            && feeding_lanes(context, halo).iter().sum::<usize>() + MIN_STORED_LANES <= WARP;
        if !has_room || tail.tiles(&stages[tail.first..=index]).is_none() {
            break;
        }
        // Only the last result is stored, so nothing later may read the others.
        if (first + 1..=index).all(|value| context.last_read[value] <= index) {
            end = index + 1;
        }
    }
    end - first
}

pub fn run(context: &Context<'_>, first: usize) -> Result<Run> {
    let (pixels, tail, count) =
        (context.pixels, Tail::new(context, first), run_length(context, first));
    let stages = &context.stages.list[tail.first..first + count];
    let tiles = tail.tiles(stages).expect("the run was measured");
    let tile = |value| tiles[tail.local(value).expect("the run was measured")] as u8;

    let (mut args, mut halo, mut all_parts) = (Args::zeroed(), Part::default(), Vec::new());
    for (index, stage) in stages.iter().enumerate() {
        let (pass, parts) = parts_of(context, stage).expect("the run was measured");
        halo = halo.plus(Part::around(parts.iter().copied()));
        let (merge, other) =
            stage.merge.map_or((0, stage.source), |(merge, other)| (merge as u8, other));
        args.stages[index] = StageArgs {
            from: tile(stage.source),
            to: tiles[index + 1] as u8,
            other: tile(other),
            merge,
            dilates: (pass.extremum == Extremum::Max).into(),
            is_white_outside: (pass.outside != Outside::Fill(0)).into(),
            first_part: all_parts.len() as u8,
            end_part: (all_parts.len() + parts.len()) as u8,
        };
        all_parts.extend(
            parts
                .iter()
                .map(|part| [part.left, part.right, part.top, part.bottom].map(|at| at as i8)),
        );
    }
    args.parts.as_flattened_mut()[..all_parts.len()].copy_from_slice(&all_parts);

    let ([left, right], feeding_rows) = (feeding_lanes(context, halo), halo.height() - 1);
    let lanes = WARP - left - right;
    let block_bytes = lanes * LANE_SAMPLES * pixels.sample_bytes();
    let grid = lightest_grid(context, block_bytes, feeding_rows);
    let rows = grid.warps_per_block * ROWS - feeding_rows;
    (args.first_lane, args.lanes) = (left as u32, lanes as u32);
    (args.first_row, args.rows) = (-halo.top as u32, rows as u32);
    (args.channels, args.stage_count) = (pixels.channels() as u32, stages.len() as u32);

    let threshold = match context.stages.list[first].task {
        Task::Threshold(threshold) => threshold,
        _ => Threshold::Level(0),
    };
    let word = if let Threshold::Level(level) = threshold { context.word_of(level) } else { 0 };
    let levels = DeviceMemory::with_table(context.queue, &[word; LEVEL_WORDS])?;
    let method = Packed {
        kernel: context.kernel(&Ptx::MORPH_BITS, "morph_bits")?,
        grid,
        args: Args { levels: levels.address(), ..args },
        otsu: (threshold == Threshold::Otsu).then(|| Otsu::new(context, &levels)).transpose()?,
        _levels: levels,
    };
    Ok(Run { method: Box::new(method), stages: count, merges: true })
}

/// Picks the grid that gives the busiest multiprocessor the fewest warps. That decides the time,
/// since the kernel is limited by arithmetic and has only about one block for each multiprocessor.
fn lightest_grid(context: &Context<'_>, block_bytes: usize, feeding_rows: usize) -> Grid {
    let grids = (feeding_rows / ROWS + MIN_WARPS..=TILE_ROWS / ROWS).map(|warps| {
        Grid::covering(context.pixels.extent, block_bytes, warps * ROWS - feeding_rows, warps)
    });
    let load = |grid: &Grid| {
        (grid.blocks_across * grid.blocks_down).div_ceil(context.queue.multiprocessors())
            * grid.warps_per_block
    };
    grids.min_by_key(load).expect("a tile has rows to spare")
}

struct Packed {
    kernel: Kernel,
    grid: Grid,
    args: Args,
    otsu: Option<Otsu>,
    _levels: DeviceMemory,
}

impl Method for Packed {
    fn takes_slots(&self) -> bool {
        self.otsu.is_none()
    }

    unsafe fn launch(&self, queue: &Queue<'_>, operands: &Operands) -> Result<()> {
        let &Operands { ref inputs, output, finish, slots } = operands;
        let input = inputs[0];
        // SAFETY: the tables are ours, and the kernels stay within the planes' padded rows, which
        // the caller vouches for.
        unsafe {
            self.otsu.iter().try_for_each(|otsu| otsu.launch(queue, input))?;
            queue.launch_for_slots(
                &self.kernel,
                self.grid,
                slots,
                &Args { input, output, finish, ..self.args },
            )
        }
    }
}
