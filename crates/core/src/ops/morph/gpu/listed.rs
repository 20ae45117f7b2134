//! Applies weighted elements and those that follow a direction, with `cuda/morph_taps.cu`.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::{Context, Finish, Method, Operands};
use crate::gpu::{DeviceMemory, DevicePlane, Grid, Kernel, Ptx, Queue, Result, WARP};
use crate::ops::morph::stage::Pass;

const WARPS: usize = 8;
const LANE_BYTES: usize = 4;

/// The cell lists that are on the device, by their index.
pub type Shared = HashMap<usize, Arc<DeviceMemory>>;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Args {
    input: DevicePlane,
    output: DevicePlane,
    finish: Finish,
    choices: DevicePlane,
    cells: u64,
    cell_count: u32,
    reach: [u32; 4],
    pixel_bytes: u32,
    border: u32,
    fill: i32,
    sign: i32,
    unused: u32,
}

pub struct ByCells {
    kernel: Kernel,
    args: Args,
    _cells: Arc<DeviceMemory>,
}

impl ByCells {
    pub fn new(context: &Context<'_>, pass: &Pass, shared: &mut Shared) -> Result<Self> {
        let lists = &context.stages.cell_lists[pass.element];
        let cells = match shared.entry(pass.element) {
            Entry::Occupied(cells) => cells.into_mut(),
            Entry::Vacant(slot) => {
                slot.insert(Arc::new(DeviceMemory::with_table(context.queue, &lists.cells)?))
            }
        };
        let (border, fill) = Context::border(pass);
        let args = Args {
            cells: cells.address(),
            cell_count: lists.length as u32,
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
                Grid::covering(output.extent(), WARP * LANE_BYTES, WARPS, WARPS),
                &args,
            )
        }
    }
}
