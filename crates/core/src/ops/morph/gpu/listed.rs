//! Applies weighted elements and those that follow a direction, with `cuda/morph_taps.cu`.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::{Context, Finish, Method, Operands};
use crate::gpu::{DeviceMemory, DevicePlane, Grid, Kernel, Ptx, Queue, Result};
use crate::ops::morph::stage::{CellLists, Pass};

const WARPS: usize = 8;
const WIDTH: usize = 64;
const HEIGHT: usize = 32;
const REACH: usize = 32;
const OFFSET_BITS: u32 = 14;
/// Fills up a list. It adds more than any two samples differ by, so it is never the least.
const NO_CELL: i32 = i32::MAX >> OFFSET_BITS << OFFSET_BITS;

/// The pieces that are on the device and their number, by the index of their cell lists.
pub type Shared = HashMap<usize, (Arc<DeviceMemory>, usize)>;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Args {
    input: DevicePlane,
    output: DevicePlane,
    finish: Finish,
    choices: DevicePlane,
    pieces: u64,
    piece_count: u32,
    list_count: u32,
    channels: u32,
    border: u32,
    fill: i32,
    sign: i32,
}

/// Cuts the lists into pieces that fit the kernel's tile. Gives their number, and the table.
///
/// The table starts with four words for each piece: its left and top, how far down it reaches, and
/// the length of its lists. Then come the pieces' cells, with the lists interleaved. A cell is the
/// negative of its weight, above its offset in the tile.
fn pieces(lists: &CellLists, channels: usize) -> (usize, Vec<i32>) {
    let (width, height) = ((REACH / channels + 1) as i32, REACH as i32 + 1);
    let mut pieces = BTreeMap::new();
    for (list, cells) in lists.cells.chunks(lists.length).enumerate() {
        for cell in cells {
            let (x, y) = (i32::from(cell.x), i32::from(cell.y));
            let (across, down) = ((x - lists.bounds.left) % width, (y - lists.bounds.top) % height);
            let (reach, parts) = pieces
                .entry([x - across, y - down])
                .or_insert_with(|| (0, vec![Vec::new(); lists.count()]));
            let offset = down * (WIDTH + REACH) as i32 + across * channels as i32;
            parts[list].push(-cell.weight << OFFSET_BITS | offset);
            *reach = down.max(*reach);
        }
    }
    let (mut heads, mut cells) = (Vec::new(), Vec::new());
    for (&[left, top], (reach, parts)) in &pieces {
        let length = parts.iter().map(Vec::len).max().expect("there is a list");
        heads.extend([left, top, *reach, length as i32]);
        for index in 0..length {
            cells.extend(parts.iter().map(|part| part.get(index).unwrap_or(&NO_CELL)));
        }
    }
    (pieces.len(), [heads, cells].concat())
}

pub struct ByCells {
    kernel: Kernel,
    grid: Grid,
    args: Args,
    _pieces: Arc<DeviceMemory>,
}

impl ByCells {
    pub fn new(context: &Context<'_>, pass: &Pass, shared: &mut Shared) -> Result<Self> {
        let (lists, pixels) = (&context.stages.cell_lists[pass.element], context.pixels);
        let (table, count) = match shared.entry(pass.element) {
            Entry::Occupied(pieces) => pieces.into_mut(),
            Entry::Vacant(slot) => {
                let (count, table) = pieces(lists, pixels.channels());
                slot.insert((Arc::new(DeviceMemory::with_table(context.queue, &table)?), count))
            }
        };
        let (border, fill) = Context::border(pass);
        let args = Args {
            pieces: table.address(),
            piece_count: *count as u32,
            list_count: lists.count() as u32,
            channels: pixels.channels() as u32,
            border,
            fill,
            sign: pass.extremum.sign(),
            ..Args::zeroed()
        };
        Ok(Self {
            kernel: context.kernel(&Ptx::MORPH_TAPS, "morph_taps")?,
            grid: Grid::covering(pixels.extent, WIDTH * pixels.sample_bytes(), HEIGHT, WARPS),
            args,
            _pieces: table.clone(),
        })
    }
}

impl Method for ByCells {
    unsafe fn launch(&self, queue: &Queue<'_>, operands: &Operands) -> Result<()> {
        let &Operands { ref inputs, output, finish, .. } = operands;
        let choices = inputs.get(1).copied().unwrap_or_else(DevicePlane::zeroed);
        let args = Args { input: inputs[0], output, finish, choices, ..self.args };
        // SAFETY: each choice names one of our lists, and the caller vouches for the planes.
        unsafe { queue.launch(&self.kernel, self.grid, &args) }
    }
}
