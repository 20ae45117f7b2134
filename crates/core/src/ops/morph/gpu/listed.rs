//! Applies weighted elements and those that follow a direction, with `cuda/morph_taps.cu`.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable, cast_slice};

use super::{Context, Finish, Method, Operands};
use crate::gpu::{DeviceMemory, DevicePlane, Grid, Kernel, Ptx, Queue, Result, WARP};
use crate::ops::morph::element::Cell;
use crate::ops::morph::stage::{CellLists, Pass};

const WARPS: usize = 8;
const BLOCK_ROWS: usize = 4 * WARPS;
const LANE_BYTES: usize = 4;
const OFFSET_BITS: u32 = 15;

/// The cell lists that are on the device, each after its taps, by their index.
pub type Shared = HashMap<usize, Arc<DeviceMemory>>;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Args {
    input: DevicePlane,
    output: DevicePlane,
    finish: Finish,
    choices: DevicePlane,
    cells: u64,
    taps: u64,
    cell_count: u32,
    list_count: u32,
    tile: Tile,
    reach: [u32; 4],
    pixel_bytes: u32,
    border: u32,
    fill: i32,
    sign: i32,
}

/// In words: a row of a block's part of the picture, and its margin at the left.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Tile {
    words: u32,
    margin: u32,
}

impl Tile {
    fn of(lists: &CellLists, pixel_bytes: usize) -> Option<Self> {
        let [left, right, top, bottom] = lists.bounds.reach();
        let [left, right] = [left, right].map(|cells| (cells * pixel_bytes).div_ceil(LANE_BYTES));
        let words = left + WARP + right;
        let fits = words * LANE_BYTES * (top + BLOCK_ROWS + bottom) <= 1 << OFFSET_BITS;
        fits.then_some(Self { words: words as u32, margin: left as u32 })
    }

    /// The first four cells of each list, then the next four of each, and so on. A cell is its
    /// negated weight above its offset in the tile.
    fn taps_of(self, lists: &CellLists, pixel_bytes: usize) -> Vec<i32> {
        let [pitch, margin] = [self.words, self.margin].map(|it| it as i32 * LANE_BYTES as i32);
        let tap = |cell: Cell| {
            let row = i32::from(cell.y) - lists.bounds.top;
            // A larger weight saturates all the same.
            let weight = cell.weight.clamp(-0xffff, 0xffff);
            -weight << OFFSET_BITS | (row * pitch + margin + i32::from(cell.x) * pixel_bytes as i32)
        };
        let group = |first: usize| {
            let of_list =
                move |list: &[Cell]| [0, 1, 2, 3].map(|it| list[(first + it) % list.len()]);
            lists.cells.chunks(lists.length).flat_map(of_list)
        };
        (0..lists.length).step_by(4).flat_map(group).map(tap).collect()
    }
}

pub struct ByCells {
    kernel: Kernel,
    args: Args,
    _cells: Arc<DeviceMemory>,
}

impl ByCells {
    pub fn new(context: &Context<'_>, pass: &Pass, shared: &mut Shared) -> Result<Self> {
        let lists = &context.stages.cell_lists[pass.element];
        let tile = Tile::of(lists, context.pixels.bytes);
        let taps = tile.map(|it| it.taps_of(lists, context.pixels.bytes)).unwrap_or_default();
        let cells = match shared.entry(pass.element) {
            Entry::Occupied(cells) => cells.into_mut(),
            Entry::Vacant(slot) => {
                let table = [&taps, cast_slice(&lists.cells)].concat();
                slot.insert(Arc::new(DeviceMemory::with_table(context.queue, &table)?))
            }
        };
        let (border, fill) = Context::border(pass);
        let args = Args {
            cells: cells.address() + size_of_val(&*taps) as u64,
            taps: cells.address(),
            cell_count: lists.length as u32,
            list_count: lists.cells.len().checked_div(lists.length).unwrap_or(0) as u32,
            tile: tile.unwrap_or(Tile::zeroed()),
            reach: lists.bounds.reach().map(|cells| cells as u32),
            pixel_bytes: context.pixels.bytes as u32,
            border,
            fill,
            sign: pass.extremum.sign(),
            ..Args::zeroed()
        };
        Ok(Self {
            kernel: context.kernel(&Ptx::MORPH_TAPS, "morph_taps")?,
            args,
            _cells: cells.clone(),
        })
    }
}

impl Method for ByCells {
    unsafe fn launch(&self, queue: &Queue<'_>, operands: &Operands) -> Result<()> {
        let &Operands { ref inputs, output, finish, .. } = operands;
        let choices = inputs.get(1).copied().unwrap_or_else(DevicePlane::zeroed);
        let args = Args { input: inputs[0], output, finish, choices, ..self.args };
        // SAFETY: each choice names one of our lists, and the caller vouches for the planes.
        unsafe {
            queue.launch(
                &self.kernel,
                Grid::covering(output.extent(), WARP * LANE_BYTES, BLOCK_ROWS, WARPS),
                &args,
            )
        }
    }
}
