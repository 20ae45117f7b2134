#![allow(unsafe_code, reason = "launches kernels")]

use bytemuck::{Pod, Zeroable};

use super::Letterbox;
use crate::gpu::{
    DeviceComponent, DeviceFrame, DeviceMemory, DevicePlane, Grid, Kernel, Ptx, Queue, Result, WARP,
};
use crate::image::{Arithmetic, Conversion, Extent, Filter, Format, LinearTap, Resampling, Source};
use crate::ops::LoadedPlan;

// These must match `cuda/letterbox.cuh`.
const WARPS: usize = 8;
const PIXELS: usize = 4;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct DeviceSource {
    components: [DeviceComponent; 3],
    conversion: Conversion,
    chroma_shift: [u32; 2],
    chroma_lag: [u32; 2],
    last_chroma: [u32; 2],
    deep_shift: i32,
}

impl DeviceSource {
    fn new(source: &Source, planes: &[DevicePlane]) -> Self {
        Self {
            components: source.components.map(|it| DeviceComponent::new(planes, it)),
            conversion: source.conversion.unwrap_or_else(Conversion::zeroed),
            chroma_shift: source.chroma_shift,
            chroma_lag: source.chroma_lag.unwrap_or_default(),
            last_chroma: source.last_chroma,
            deep_shift: source.format.deep_shift().map_or(-1, u32::cast_signed),
        }
    }
}

/// Mirrors `cuda/source.cuh`.
#[derive(Clone, Copy)]
pub(super) enum Reading {
    SemiPlanar,
    Yuv,
    Deep,
    Smooth,
    Rgb,
}

impl Reading {
    fn of(source: &Source) -> Self {
        match source.format {
            _ if source.conversion.is_none() => Self::Rgb,
            _ if source.chroma_lag.is_some() => Self::Smooth,
            format if format.deep_shift().is_some() => Self::Deep,
            Format::Nv12 | Format::Nv21 | Format::Nv16 => Self::SemiPlanar,
            _ => Self::Yuv,
        }
    }

    /// The suffix in the names of the kernels that read this way.
    fn name(self) -> &'static str {
        ["semi_planar", "yuv", "deep", "smooth", "rgb"][self as usize]
    }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Canvas {
    output: [DevicePlane; 3],
    values: u64,
    content: [u32; 4],
    pad: u32,
    pixel_elements: u32,
    element_bytes: u32,
    is_grey: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct LinearArgs {
    canvas: Canvas,
    source: DeviceSource,
    taps: [u64; 2],
    blending: u32,
    /// Only the batch kernel reads this. The others are each compiled for one `Reading`.
    pub(super) reading: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct FilterArgs {
    canvas: Canvas,
    source: DeviceSource,
    /// For the columns and then the rows: the filter table's address, and the bytes of one entry.
    filters: [[u64; 2]; 2],
    sums: [DevicePlane; 3],
    first_row: u32,
    arithmetic: u32,
    reciprocal: f32,
    unused: u32,
}

/// How the picture is resized. The canvas and source in its arguments are set at each launch.
enum Method {
    Linear(LinearArgs),
    Filtered { args: FilterArgs, across: Kernel, _sums: Box<DeviceFrame> },
}

pub struct Loaded {
    kernel: Kernel,
    method: Method,
    source: Source,
    /// Its output planes are set at each launch.
    canvas: Canvas,
    _tables: Vec<DeviceMemory>,
}

impl Loaded {
    pub fn new(queue: &Queue<'_>, plan: &Letterbox) -> Result<Self> {
        let mut tables = vec![DeviceMemory::with_table(queue, &plan.values)?];
        let (kernel, method) = match &plan.resampling {
            Resampling::Linear(taps) => linear(queue, &plan.source, taps, &mut tables)?,
            Resampling::Filtered(filters, arithmetic) => {
                filtered(queue, &plan.source, filters, *arithmetic, &mut tables)?
            }
        };
        let canvas = Canvas {
            values: tables[0].address(),
            content: [plan.content.x, plan.content.y, plan.content.width, plan.content.height],
            pad: plan.pad.into(),
            pixel_elements: plan.pixel_elements as u32,
            element_bytes: plan.element_bytes as u32,
            is_grey: plan.is_grey.into(),
            ..Canvas::zeroed()
        };
        Ok(Self { kernel, method, source: plan.source, canvas, _tables: tables })
    }

    fn canvas(&self, output: &[DevicePlane]) -> Canvas {
        Canvas { output: DevicePlane::triple(output), ..self.canvas }
    }

    pub(super) fn grid(&self, output: &[DevicePlane]) -> Grid {
        let pixel_bytes = self.canvas.pixel_elements * self.canvas.element_bytes;
        grid(output[0], WARP * PIXELS * pixel_bytes as usize)
    }

    /// The arguments of the linear kernel, or `None` if the plan uses the two filter kernels.
    pub(super) fn linear_args(
        &self,
        input: &[DevicePlane],
        output: &[DevicePlane],
    ) -> Option<LinearArgs> {
        let Method::Linear(args) = self.method else { return None };
        Some(LinearArgs {
            canvas: self.canvas(output),
            source: DeviceSource::new(&self.source, input),
            ..args
        })
    }

    /// Arguments that fill the whole output with padding.
    pub(super) fn blank_args(&self, output: &[DevicePlane]) -> LinearArgs {
        LinearArgs {
            canvas: Canvas { content: [0; 4], ..self.canvas(output) },
            ..LinearArgs::zeroed()
        }
    }
}

#[derive(Clone, Copy)]
enum Blending {
    /// Every second tap has a weight of 0, so pixels are copied and not blended.
    None,
    Any,
    /// Each output pixel is the mean of the four that share a sample of interleaved chroma.
    Quads,
}

impl Blending {
    fn of(source: &Source, taps: &[Vec<LinearTap>; 2]) -> Self {
        let is_pair = |tap: &LinearTap| {
            tap.weight[0] == tap.weight[1]
                && tap.index[0].is_multiple_of(2)
                && tap.index[1] == tap.index[0] + 1
        };
        if matches!(source.format, Format::Nv12 | Format::Nv21)
            && taps.iter().flatten().all(is_pair)
        {
            Self::Quads
        } else if taps.iter().flatten().any(|tap| tap.blends()) {
            Self::Any
        } else {
            Self::None
        }
    }
}

fn linear(
    queue: &Queue<'_>,
    source: &Source,
    taps: &[Vec<LinearTap>; 2],
    tables: &mut Vec<DeviceMemory>,
) -> Result<(Kernel, Method)> {
    let mut args = LinearArgs {
        blending: Blending::of(source, taps) as u32,
        reading: Reading::of(source) as u32,
        ..LinearArgs::zeroed()
    };
    for (address, taps) in args.taps.iter_mut().zip(taps) {
        let table = DeviceMemory::with_table(queue, taps)?;
        *address = table.address();
        tables.push(table);
    }
    let name = format!("letterbox_{}", Reading::of(source).name());
    Ok((Kernel::load(queue, &Ptx::LETTERBOX_LINEAR, &name)?, Method::Linear(args)))
}

fn filtered(
    queue: &Queue<'_>,
    source: &Source,
    filters: &[Filter; 2],
    arithmetic: Arithmetic,
    tables: &mut Vec<DeviceMemory>,
) -> Result<(Kernel, Method)> {
    let (columns, rows) = (filters[0].entries().count(), filters[1].reach());
    let sums =
        DeviceFrame::allocate(queue, &[Extent { row_bytes: 4 * columns, rows: rows.len() }; 3])?;
    let (arithmetic, reciprocal) = match arithmetic {
        Arithmetic::Cubic => (0, 0.0),
        Arithmetic::Antialias => (1, 0.0),
        Arithmetic::Coverage => (2, 0.0),
        Arithmetic::Mean { reciprocal } => (3, reciprocal),
    };
    let (planes, first_row) = (DevicePlane::triple(sums.planes()), rows.start as u32);
    let mut args =
        FilterArgs { sums: planes, first_row, arithmetic, reciprocal, ..FilterArgs::zeroed() };
    for (fields, filter) in args.filters.iter_mut().zip(filters) {
        let table = DeviceMemory::with_table(queue, &filter.words)?;
        *fields = [table.address(), 4 * filter.entry_words as u64];
        tables.push(table);
    }
    let load = |name: &str| Kernel::load(queue, &Ptx::LETTERBOX_FILTER, name);
    let across = load(&format!("across_{}", Reading::of(source).name()))?;
    Ok((load("letterbox_filtered")?, Method::Filtered { args, across, _sums: Box::new(sums) }))
}

fn grid(plane: DevicePlane, warp_bytes: usize) -> Grid {
    Grid::covering(plane.extent(), warp_bytes, WARPS, WARPS)
}

impl LoadedPlan for Loaded {
    unsafe fn launch(
        &self,
        queue: &Queue<'_>,
        input: &[DevicePlane],
        output: &[DevicePlane],
    ) -> Result<()> {
        let source = DeviceSource::new(&self.source, input);
        let (canvas, whole) = (self.canvas(output), self.grid(output));
        // SAFETY: the taps lie within the planned input, and the kernels stay within the output.
        unsafe {
            match &self.method {
                Method::Linear(args) => {
                    queue.launch(&self.kernel, whole, &LinearArgs { canvas, source, ..*args })
                }
                Method::Filtered { args, across, .. } => {
                    let args = FilterArgs { canvas, source, ..*args };
                    queue.launch(across, grid(args.sums[0], WARP * size_of::<u32>()), &args)?;
                    queue.launch(&self.kernel, whole, &args)
                }
            }
        }
    }
}
