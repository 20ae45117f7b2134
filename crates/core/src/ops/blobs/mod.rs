//! Connected components of a mask, as `cv2.connectedComponentsWithStats` finds and orders them.

mod cpu;
mod gpu;

use bytemuck::{Pod, Zeroable};

use super::copy::PlainCopy;
use super::{Finding, LoadedPlan, Observer, Plan, PlanError};
use crate::gpu::Queue;
use crate::image::{Plane, PlaneMut, Size};

pub const MAX_BLOBS: u32 = 1 << 20;

#[derive(Clone, Copy)]
pub struct Params {
    pub has_diagonals: bool,
    pub min_area: u32,
    pub max_area: u32,
    pub max_blobs: u32,
    /// Whether the output is a plane of 32-bit labels, and not the mask again.
    pub paints_labels: bool,
}

/// `cuda/blobs.cu` writes these.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
pub struct Blob {
    /// Of its pixels' columns, and of their rows.
    pub sums: [u64; 2],
    pub area: u32,
    /// Its first column and row, and its last.
    pub first: [u16; 2],
    pub last: [u16; 2],
    unused: u32,
}

#[derive(Debug, Default, PartialEq)]
pub struct BlobList {
    pub blobs: Vec<Blob>,
    /// With those that were cut off.
    pub total: usize,
}

pub struct Blobs {
    params: Params,
    size: Size,
    labeller: cpu::Labeller,
    found: BlobList,
}

impl Blobs {
    pub fn plan(params: Params, size: Size) -> Result<Self, PlanError> {
        let Params { min_area, max_area, .. } = params;
        if min_area > max_area {
            return Err(PlanError(format!(
                "min-area is {min_area}, more than max-area's {max_area}"
            )));
        }
        Ok(Self { params, size, labeller: cpu::Labeller::default(), found: BlobList::default() })
    }
}

impl Plan for Blobs {
    fn only_looks(&self) -> bool {
        !self.params.paints_labels
    }

    fn run(&mut self, input: &[Plane<'_>], output: &mut [PlaneMut<'_>]) {
        self.found = self.labeller.find(input[0], self.params);
        match output {
            [labels] if self.params.paints_labels => self.labeller.paint(labels),
            _ => PlainCopy.run(input, output),
        }
    }

    fn load(&self, queue: &Queue<'_>) -> crate::gpu::Result<Box<dyn LoadedPlan>> {
        Ok(Box::new(gpu::Loaded::new(queue, self.params, self.size)?))
    }

    fn observer(&mut self) -> Option<&mut dyn Observer> {
        Some(self)
    }
}

impl Observer for Blobs {
    fn take_findings(&mut self) -> Vec<Finding> {
        vec![Finding::Blobs(std::mem::take(&mut self.found))]
    }
}
