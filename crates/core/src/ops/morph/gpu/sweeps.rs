//! Applies any flat element under any border, by running its program with `cuda/morph_sweeps.cu`.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::{Context, Finish, Method, Operands, tag};
use crate::gpu::{
    DeviceFrame, DeviceMemory, DevicePlane, Grid, Kernel, Ptx, Queue, ROW_ALIGNMENT, Result, WARP,
};
use crate::image::Extent;
use crate::ops::morph::program::{Program, Tap};
use crate::ops::morph::stage::Pass;

const WARPS: usize = 4;
const SWEEP_ROWS: usize = 2;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct PadArgs {
    input: DevicePlane,
    output: DevicePlane,
    origin: [u32; 2],
    pixel_bytes: u32,
    border: u32,
    fill: u32,
    unused: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct SweepArgs {
    output: DevicePlane,
    finish: Finish,
    taps: u64,
    tap_count: u32,
    tap_pitch: u32,
    tag: u32,
    unused: u32,
}

/// The `morph_pad` kernel. With no border it copies a plane, and is quicker to launch than the
/// driver's own copy.
pub struct Copier(Kernel);

impl Copier {
    pub fn new(queue: &Queue<'_>) -> Result<Self> {
        Kernel::load(queue, &Ptx::MORPH_SWEEPS, "morph_pad").map(Self)
    }

    /// # Safety
    /// As for [`Method::launch`].
    pub unsafe fn launch(
        &self,
        queue: &Queue<'_>,
        input: DevicePlane,
        output: DevicePlane,
    ) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe { self.pad(queue, &PadArgs { input, output, pixel_bytes: 1, ..PadArgs::zeroed() }) }
    }

    unsafe fn pad(&self, queue: &Queue<'_>, args: &PadArgs) -> Result<()> {
        let grid = Grid::covering(args.output.extent(), WARP * ROW_ALIGNMENT, WARPS, WARPS);
        // SAFETY: the kernel stays within the planes' padded rows, which the caller vouches for.
        unsafe { queue.launch(&self.0, grid, args) }
    }
}

/// The tables and programs that all stages of a plan share. Only one stage runs at a time.
#[derive(Default)]
pub struct Shared {
    tables: Vec<Arc<DeviceFrame>>,
    by_window: HashMap<usize, Arc<Sweeps>>,
}

/// One program on the device.
struct Sweeps {
    padded: DevicePlane,
    /// The arguments of each sweep. The last makes the result, and gets its output at launch.
    list: Vec<SweepArgs>,
    _memory: (Vec<Arc<DeviceFrame>>, DeviceMemory),
}

impl Sweeps {
    fn new(
        context: &Context<'_>,
        program: &Program,
        pool: &mut Vec<Arc<DeviceFrame>>,
    ) -> Result<Self> {
        let picture = context.pixels.extent;
        let padded = program.margin.around(picture);
        // A tap reads the two vectors that its sixteen bytes straddle.
        let needed = Extent { row_bytes: padded.row_bytes + 2 * ROW_ALIGNMENT, ..padded };
        let pooled = pool.first().map(|table| table.planes()[0].extent());
        let extent = match pooled {
            Some(pooled) if pooled.row_bytes >= needed.row_bytes && pooled.rows >= needed.rows => {
                pooled
            }
            _ => {
                pool.clear();
                with_room_to_grow(needed, picture)
            }
        };
        while pool.len() < program.tables {
            pool.push(Arc::new(DeviceFrame::allocate(context.queue, &[extent])?));
        }
        let table = |index: usize| pool[index].planes()[0];
        let pitch = table(0).pitch();

        let steps = program.sweeps.iter().map(|sweep| {
            (&sweep.taps, table(sweep.table).limited_to(sweep.margin.around(picture)))
        });
        let steps = steps.chain([(&program.result, DevicePlane::zeroed())]);
        let address = |tap: &Tap| table(tap.table).address() + tap.y as u64 * pitch + tap.x as u64;
        let addresses: Vec<_> = steps.clone().flat_map(|(taps, _)| taps).map(address).collect();
        let addresses = DeviceMemory::with_table(context.queue, &addresses)?;

        let mut next = addresses.address();
        let list = steps.map(|(taps, output)| {
            let (tap_count, tap_pitch) = (taps.len() as u32, pitch as u32);
            let args =
                SweepArgs { output, taps: next, tap_count, tap_pitch, ..SweepArgs::zeroed() };
            next += (taps.len() * size_of::<u64>()) as u64;
            args
        });
        Ok(Self {
            padded: table(0).limited_to(padded),
            list: list.collect(),
            _memory: (pool.clone(), addresses),
        })
    }
}

/// Rounds both margins up to the same power of two, so that a chain of ever larger elements needs
/// only a few sets of tables. The rounding stops at 512, since a rectangle grown by many iterations
/// has one very long margin that the other must not follow.
fn with_room_to_grow(needed: Extent, picture: Extent) -> Extent {
    let margin = (needed.row_bytes - picture.row_bytes).max(needed.rows - picture.rows);
    let margin = margin.next_power_of_two().min(512);
    Extent {
        row_bytes: needed.row_bytes.max(picture.row_bytes + margin),
        rows: needed.rows.max(picture.rows + margin),
    }
}

pub struct BySweeps {
    copier: Copier,
    kernel: Kernel,
    pad: PadArgs,
    tag: u32,
    sweeps: Arc<Sweeps>,
}

impl BySweeps {
    pub fn new(context: &Context<'_>, pass: &Pass, shared: &mut Shared) -> Result<Self> {
        let program = &context.stages.windows[pass.element].program;
        let sweeps = match shared.by_window.entry(pass.element) {
            Entry::Occupied(sweeps) => sweeps.into_mut(),
            Entry::Vacant(slot) => {
                slot.insert(Arc::new(Sweeps::new(context, program, &mut shared.tables)?))
            }
        };
        let pad = PadArgs {
            output: sweeps.padded,
            origin: [program.origin.0 as u32, program.origin.1 as u32],
            pixel_bytes: context.pixels.bytes as u32,
            border: Context::border(pass).0,
            fill: context.fill(pass),
            ..PadArgs::zeroed()
        };
        Ok(Self {
            copier: Copier::new(context.queue)?,
            kernel: context.kernel(&Ptx::MORPH_SWEEPS, "morph_sweep")?,
            pad,
            tag: tag(pass),
            sweeps: sweeps.clone(),
        })
    }
}

impl Method for BySweeps {
    unsafe fn launch(&self, queue: &Queue<'_>, operands: &Operands) -> Result<()> {
        // SAFETY: the table is ours, and the caller vouches for the input.
        unsafe { self.copier.pad(queue, &PadArgs { input: operands.inputs[0], ..self.pad })? };
        for (index, sweep) in self.sweeps.list.iter().enumerate() {
            let mut args = SweepArgs { tag: self.tag, ..*sweep };
            if index + 1 == self.sweeps.list.len() {
                (args.output, args.finish) = (operands.output, operands.finish);
            }
            let grid = Grid::covering(
                args.output.extent(),
                WARP * ROW_ALIGNMENT,
                SWEEP_ROWS * WARPS,
                WARPS,
            );
            // SAFETY: a program's taps stay within its tables, and the caller vouches for the rest.
            unsafe { queue.launch(&self.kernel, grid, &args)? };
        }
        Ok(())
    }
}
