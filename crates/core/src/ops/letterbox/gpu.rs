#![allow(unsafe_code, reason = "launches kernels")]

use bytemuck::{Pod, Zeroable};

use super::{Letterbox, Method};
use crate::gpu::{
    DeviceComponent, DeviceMemory, DevicePlane, Grid, Kernel, Ptx, Queue, Result, WARP,
};
use crate::image::{Arithmetic, Conversion, Format, Source, Table};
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
    deep_shift: i32,
}

impl DeviceSource {
    fn new(source: &Source, planes: &[DevicePlane]) -> Self {
        let component = |index: usize| {
            DeviceComponent::new(planes, source.components[index])
                .starting_at(source.origin_in(index))
        };
        Self {
            components: [0, 1, 2].map(component),
            conversion: source.conversion.unwrap_or_else(Conversion::zeroed),
            chroma_shift: source.chroma_shift,
            deep_shift: source.format.deep_shift().map_or(-1, u32::cast_signed),
        }
    }
}

/// Mirrors `cuda/source.cuh`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reading {
    SemiPlanar,
    Yuv,
    Deep,
    Rgb,
}

impl Reading {
    pub(super) fn of(source: &Source) -> Self {
        match source.format {
            _ if source.conversion.is_none() => Self::Rgb,
            format if format.deep_shift().is_some() => Self::Deep,
            Format::Nv12 | Format::Nv21 | Format::Nv16 => Self::SemiPlanar,
            _ => Self::Yuv,
        }
    }

    /// The suffix in the names of the kernels that read this way.
    fn name(self) -> &'static str {
        ["semi_planar", "yuv", "deep", "rgb"][self as usize]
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

/// One picture's work. Each kernel reads only the fields of its method.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Args {
    canvas: Canvas,
    source: DeviceSource,
    /// The addresses of the columns' and the rows' table.
    taps: [u64; 2],
    /// The blending of linear taps, or a filter's arithmetic.
    mode: u32,
    reading: u32,
    /// Of `Arithmetic::Mean`.
    reciprocal: f32,
    unused: u32,
    warp: [i32; 6],
    last: [u32; 2],
}

impl Letterbox {
    /// What [`Self::args`] needs on the device.
    pub(super) fn tables(&self) -> impl Iterator<Item = &Table> {
        let filters = match &self.method {
            Method::Resize(resampling, _) => &resampling.filters[..],
            _ => &[],
        };
        [&self.values].into_iter().chain(filters.iter().map(|filter| &filter.words))
    }

    pub(super) fn is_filtered(&self) -> bool {
        matches!(&self.method, Method::Resize(resampling, _) if resampling.arithmetic.is_some())
    }

    /// `tables` has the address of each of [`Self::tables`].
    pub(super) fn args(
        &self,
        tables: &[u64],
        input: &[DevicePlane],
        output: &[DevicePlane],
    ) -> Args {
        let canvas = Canvas {
            output: DevicePlane::triple(output),
            values: tables[0],
            content: [self.content.x, self.content.y, self.content.width, self.content.height],
            pad: self.pad.into(),
            pixel_elements: self.pixel_elements as u32,
            element_bytes: self.element_bytes as u32,
            is_grey: self.is_grey.into(),
        };
        let reading = || Args {
            canvas,
            source: DeviceSource::new(&self.source, input),
            reading: Reading::of(&self.source) as u32,
            ..Args::zeroed()
        };
        match &self.method {
            Method::Blank => Args { canvas, ..Args::zeroed() },
            Method::Warp(warp) => Args { warp: warp.matrix, last: warp.last, ..reading() },
            Method::Resize(resampling, blending) => {
                let (mode, reciprocal) = match resampling.arithmetic {
                    None => (*blending as u32, 0.0),
                    Some(Arithmetic::Cubic) => (0, 0.0),
                    Some(Arithmetic::Antialias) => (1, 0.0),
                    Some(Arithmetic::Coverage) => (2, 0.0),
                    Some(Arithmetic::Mean { reciprocal }) => (3, reciprocal),
                };
                Args { taps: [tables[1], tables[2]], mode, reciprocal, ..reading() }
            }
        }
    }

    pub(super) fn grid(&self, output: &[DevicePlane]) -> Grid {
        let warp_bytes = WARP * PIXELS * self.pixel_elements * self.element_bytes;
        Grid::covering(output[0].extent(), warp_bytes, WARPS, WARPS)
    }
}

pub struct Loaded {
    kernel: Kernel,
    plan: Letterbox,
    addresses: Vec<u64>,
    _tables: Vec<DeviceMemory>,
}

impl Loaded {
    pub fn new(queue: &Queue<'_>, plan: &Letterbox) -> Result<Self> {
        assert!(matches!(plan.method, Method::Resize(..)) && plan.nv12.is_none());
        let tables = plan.tables().map(|table| DeviceMemory::with_table(queue, table));
        let tables = tables.collect::<Result<Vec<_>>>()?;
        let kernel = if plan.is_filtered() {
            Kernel::load(queue, &Ptx::LETTERBOX_FILTER, "letterbox_filtered")?
        } else {
            let name = format!("letterbox_{}", Reading::of(&plan.source).name());
            Kernel::load(queue, &Ptx::LETTERBOX_LINEAR, &name)?
        };
        let addresses = tables.iter().map(DeviceMemory::address).collect();
        Ok(Self { kernel, plan: plan.clone(), addresses, _tables: tables })
    }
}

impl LoadedPlan for Loaded {
    unsafe fn launch(
        &self,
        queue: &Queue<'_>,
        input: &[DevicePlane],
        output: &[DevicePlane],
    ) -> Result<()> {
        let args = self.plan.args(&self.addresses, input, output);
        // SAFETY: the taps lie within the planned input, and the kernel stays within the output.
        unsafe { queue.launch(&self.kernel, self.plan.grid(output), &args) }
    }
}
