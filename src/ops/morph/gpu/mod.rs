#![allow(unsafe_code, reason = "launches kernels")]

use bytemuck::{Pod, Zeroable};

use super::element::Element;
use super::program::{Program, Tap};
use super::{Extremum, Morph, Outside, Slot, Stage, Subtraction};
use crate::gpu::{
    DeviceFrame, DeviceMemory, DevicePlane, Grid, Kernel, Ptx, Queue, ROW_ALIGNMENT, Result, WARP,
};
use crate::image::Extent;
use crate::ops::LoadedPlan;

// As in `cuda/morph.cu` and `cuda/morph_rect.cuh`.
const WARPS: usize = 4;
const SWEEP_ROWS: usize = 2;
const RECT_LANE_BYTES: usize = 8;

struct RectKernel {
    name: &'static str,
    side: u32,
    /// Takes only the centred square of that side.
    exact: bool,
    rows: usize,
}

/// Fastest first.
const RECT_KERNELS: [RectKernel; 4] = [
    RectKernel { name: "square_3", side: 3, exact: true, rows: 8 },
    RectKernel { name: "square_5", side: 5, exact: true, rows: 8 },
    RectKernel { name: "up_to_7", side: 7, exact: false, rows: 8 },
    RectKernel { name: "up_to_15", side: 15, exact: false, rows: 12 },
];

impl RectKernel {
    fn takes(&self, element: &Element) -> bool {
        let fits = element.size.width.max(element.size.height) <= self.side;
        element.is_rect() && fits && (!self.exact || element.reach() == [self.side / 2; 4])
    }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Finish {
    other: DevicePlane,
    original: DevicePlane,
    subtraction: u32,
    alpha_mask: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct RectArgs {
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

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct PadArgs {
    input: DevicePlane,
    output: DevicePlane,
    origin: [u32; 2],
    channels: u32,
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

/// A stage with its slots resolved.
struct Pass {
    input: DevicePlane,
    output: DevicePlane,
    finish: Finish,
    outside: Outside,
    /// See `cuda/morph.cuh`.
    tag: u32,
    channels: u32,
}

impl Pass {
    fn fill(&self) -> u32 {
        if let Outside::Fill(value) = self.outside { u32::from_ne_bytes([value; 4]) } else { 0 }
    }
}

fn grid(extent: Extent, warp_bytes: usize, warp_rows: usize) -> Grid {
    Grid {
        blocks_across: extent.row_bytes.div_ceil(warp_bytes),
        blocks_down: extent.rows.div_ceil(warp_rows * WARPS),
        warps_per_block: WARPS,
    }
}

/// A small rectangle, in one launch.
struct InRegisters {
    kernel: Kernel,
    grid: Grid,
    args: RectArgs,
}

impl InRegisters {
    fn new(
        queue: &Queue<'_>,
        plan: &Morph,
        element: &Element,
        kernel: &RectKernel,
    ) -> Result<Self> {
        let ptx = match plan.channels {
            1 => &Ptx::MORPH_RECT_1,
            3 => &Ptx::MORPH_RECT_3,
            _ => &Ptx::MORPH_RECT_4,
        };
        let [left, right, ..] = element.reach();
        let feeding = |cells: u32| (cells as usize * plan.channels).div_ceil(RECT_LANE_BYTES);
        let lanes = WARP - feeding(left) - feeding(right);
        Ok(Self {
            kernel: Kernel::load(queue, ptx, &format!("morph_{}_{}", kernel.name, plan.channels))?,
            grid: grid(plan.extent, lanes * RECT_LANE_BYTES, kernel.rows),
            args: RectArgs {
                size: [element.size.width, element.size.height],
                anchor: element.anchor.into(),
                lanes: lanes as u32,
                ..RectArgs::zeroed()
            },
        })
    }

    unsafe fn launch(&self, queue: &Queue<'_>, pass: &Pass) -> Result<()> {
        let &Pass { input, output, finish, tag, .. } = pass;
        let args = RectArgs { input, output, finish, tag, fill: pass.fill(), ..self.args };
        // SAFETY: the kernel stays within the planes' padded rows, which the caller vouches for.
        unsafe { queue.launch(&self.kernel, self.grid, &args) }
    }
}

/// Any element, by its program.
struct BySweeps {
    pad: Kernel,
    sweep: Kernel,
    origin: [u32; 2],
    padded: DevicePlane,
    /// The last one gives the result, and has no output yet.
    sweeps: Vec<SweepArgs>,
    _memory: (Vec<DeviceFrame>, DeviceMemory),
}

impl BySweeps {
    fn new(queue: &Queue<'_>, picture: Extent, program: &Program) -> Result<Self> {
        let padded = program.margin.around(picture);
        // A tap reads the two vectors that its sixteen bytes straddle.
        let allocated = Extent { row_bytes: padded.row_bytes + 2 * ROW_ALIGNMENT, ..padded };
        let tables = (0..program.tables).map(|_| DeviceFrame::allocate(queue, &[allocated]));
        let tables = tables.collect::<Result<Vec<_>>>()?;
        let table = |index: usize| tables[index].planes()[0];
        let pitch = table(0).pitch();

        let steps = program.sweeps.iter().map(|sweep| {
            (&sweep.taps, table(sweep.table).limited_to(sweep.margin.around(picture)))
        });
        let steps = steps.chain([(&program.result, DevicePlane::zeroed())]);
        let address = |tap: &Tap| table(tap.table).address() + tap.y as u64 * pitch + tap.x as u64;
        let addresses: Vec<_> = steps.clone().flat_map(|(taps, _)| taps).map(address).collect();
        let addresses = DeviceMemory::with_table(queue, &addresses)?;

        let mut next = addresses.address();
        let sweeps = steps.map(|(taps, output)| {
            let (tap_count, tap_pitch) = (taps.len() as u32, pitch as u32);
            let args =
                SweepArgs { output, taps: next, tap_count, tap_pitch, ..SweepArgs::zeroed() };
            next += (taps.len() * size_of::<u64>()) as u64;
            args
        });
        Ok(Self {
            pad: Kernel::load(queue, &Ptx::MORPH, "morph_pad")?,
            sweep: Kernel::load(queue, &Ptx::MORPH, "morph_sweep")?,
            origin: [program.origin.0 as u32, program.origin.1 as u32],
            padded: table(0).limited_to(padded),
            sweeps: sweeps.collect(),
            _memory: (tables, addresses),
        })
    }

    unsafe fn launch(&self, queue: &Queue<'_>, pass: &Pass) -> Result<()> {
        let args = PadArgs {
            input: pass.input,
            output: self.padded,
            origin: self.origin,
            channels: pass.channels,
            border: match pass.outside {
                Outside::Fill(_) => 0,
                Outside::Replicate => 1,
                Outside::Reflect => 2,
            },
            fill: pass.fill(),
            unused: 0,
        };
        // SAFETY: the table is ours, and the caller vouches for the input.
        unsafe { launch_pad(queue, &self.pad, &args)? };
        for (index, sweep) in self.sweeps.iter().enumerate() {
            let mut args = SweepArgs { tag: pass.tag, ..*sweep };
            if index + 1 == self.sweeps.len() {
                (args.output, args.finish) = (pass.output, pass.finish);
            }
            let grid = grid(args.output.extent(), WARP * ROW_ALIGNMENT, SWEEP_ROWS);
            // SAFETY: a program's taps stay within its tables, and the caller vouches for the rest.
            unsafe { queue.launch(&self.sweep, grid, &args)? };
        }
        Ok(())
    }
}

unsafe fn launch_pad(queue: &Queue<'_>, kernel: &Kernel, args: &PadArgs) -> Result<()> {
    // SAFETY: the kernel stays within the planes' padded rows, which the caller vouches for.
    unsafe { queue.launch(kernel, grid(args.output.extent(), WARP * ROW_ALIGNMENT, 1), args) }
}

enum Method {
    InRegisters(InRegisters),
    BySweeps(BySweeps),
}

pub struct Loaded {
    /// One for each window.
    methods: Vec<Method>,
    stages: Vec<Stage>,
    scratch: Vec<DeviceFrame>,
    filtered_planes: usize,
    channels: u32,
    /// `morph_pad` with no border, which is quicker to launch than a copy by the driver.
    copy: Kernel,
}

impl Loaded {
    pub fn new(queue: &Queue<'_>, plan: &Morph) -> Result<Self> {
        let methods = plan.windows.iter().enumerate().map(|(index, window)| {
            let mut stages = plan.stages.iter().filter(|stage| stage.window == index);
            let filled = stages.all(|stage| matches!(stage.outside, Outside::Fill(_)));
            match RECT_KERNELS.iter().find(|kernel| filled && kernel.takes(&window.element)) {
                Some(kernel) => {
                    InRegisters::new(queue, plan, &window.element, kernel).map(Method::InRegisters)
                }
                None => BySweeps::new(queue, plan.extent, &window.program).map(Method::BySweeps),
            }
        });
        let scratch =
            (0..plan.scratch_planes).map(|_| DeviceFrame::allocate(queue, &[plan.extent]));
        Ok(Self {
            methods: methods.collect::<Result<_>>()?,
            stages: plan.stages.clone(),
            scratch: scratch.collect::<Result<_>>()?,
            filtered_planes: plan.filtered_planes,
            channels: plan.channels as u32,
            copy: Kernel::load(queue, &Ptx::MORPH, "morph_pad")?,
        })
    }

    fn pass(&self, stage: &Stage, input: DevicePlane, output: DevicePlane) -> Pass {
        let plane = |slot| match slot {
            Slot::Input => input,
            Slot::Output => output,
            Slot::Scratch(index) => self.scratch[index].planes()[0],
        };
        let (subtraction, other) = match stage.subtraction {
            None => (0, input),
            Some(Subtraction::From(slot)) => (1, plane(slot)),
            Some(Subtraction::Of(slot)) => (2, plane(slot)),
        };
        let keeps_alpha = self.channels == 4 && stage.to == Slot::Output;
        let alpha_mask = if keeps_alpha { 0xff00_0000 } else { 0 };
        Pass {
            input: plane(stage.from),
            output: plane(stage.to),
            finish: Finish { other, original: input, subtraction, alpha_mask },
            outside: stage.outside,
            tag: if stage.extremum == Extremum::Min { 0x64 } else { 0xe4 },
            channels: self.channels,
        }
    }
}

impl LoadedPlan for Loaded {
    unsafe fn launch(
        &self,
        queue: &Queue<'_>,
        input: &[DevicePlane],
        output: &[DevicePlane],
    ) -> Result<()> {
        for (index, (&input, &output)) in input.iter().zip(output).enumerate() {
            if index >= self.filtered_planes {
                let args = PadArgs { input, output, channels: 1, ..PadArgs::zeroed() };
                // SAFETY: the caller vouches for the planes.
                unsafe { launch_pad(queue, &self.copy, &args)? };
                continue;
            }
            for stage in &self.stages {
                let pass = self.pass(stage, input, output);
                // SAFETY: the scratch planes are ours, and the caller vouches for the others.
                unsafe {
                    match &self.methods[stage.window] {
                        Method::InRegisters(method) => method.launch(queue, &pass)?,
                        Method::BySweeps(method) => method.launch(queue, &pass)?,
                    }
                }
            }
        }
        Ok(())
    }
}
