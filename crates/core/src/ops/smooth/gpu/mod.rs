#![allow(unsafe_code, reason = "launches a kernel")]

mod bilateral;
mod gaussian;

use bytemuck::{Pod, Zeroable};

use super::{Filter, Smooth};
use crate::gpu::{DeviceMemory, DevicePlane, Grid, Kernel, Queue, Result};
use crate::image::Extent;
use crate::ops::LoadedPlan;
use crate::ops::copy::PlainCopy;

/// Each kernel's argument starts with the planes.
#[repr(C, packed)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Args<T> {
    input: DevicePlane,
    output: DevicePlane,
    rest: T,
}

struct Loaded<T> {
    kernel: Kernel,
    grid: Grid,
    rest: T,
    _tables: Vec<DeviceMemory>,
}

pub fn load(queue: &Queue<'_>, plan: &Smooth) -> Result<Box<dyn LoadedPlan>> {
    match &plan.filter {
        Filter::Gaussian(taps) => gaussian::load(queue, plan, taps),
        Filter::Bilateral { taps, likeness } => bilateral::load(queue, plan, taps, likeness),
    }
}

impl Smooth {
    fn pixels(&self) -> Extent {
        Extent { row_bytes: self.size.width as usize, rows: self.size.height as usize }
    }
}

impl<T: Pod + Send> LoadedPlan for Loaded<T> {
    unsafe fn launch(
        &self,
        queue: &Queue<'_>,
        input: &[DevicePlane],
        output: &[DevicePlane],
    ) -> Result<()> {
        let args = Args { input: input[0], output: output[0], rest: self.rest };
        // SAFETY: as the caller promises.
        unsafe {
            queue.launch(&self.kernel, self.grid, &args)?;
            PlainCopy.launch(queue, &input[1..], &output[1..])
        }
    }
}
