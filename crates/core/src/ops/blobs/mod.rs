//! Connected components of a mask, as `cv2.connectedComponentsWithStats` finds and orders them.

mod cpu;
mod gpu;

use bytemuck::{Pod, Zeroable};

use super::copy::PlainCopy;
use super::roster::Occupant;
use super::{Finding, LoadedPlan, Observer, Plan, PlanError};
use crate::gpu::Queue;
use crate::image::{Extent, Plane, PlaneMut, Size};

pub const MAX_BLOBS: u32 = 1 << 20;

#[derive(Clone, Copy)]
pub struct Params {
    pub has_diagonals: bool,
    pub min_area: u32,
    pub max_area: u32,
    pub max_blobs: u32,
    /// Whether the output is a plane of 32-bit labels rather than a copy of the mask.
    pub paints_labels: bool,
}

/// A component's statistics, in the layout that `cuda/blobs.cu` writes.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
pub struct Blob {
    /// The sums of the pixels' x and y coordinates.
    pub sums: [u64; 2],
    pub area: u32,
    /// `first` and `last` are the inclusive corners of the bounding box, as x and y.
    pub first: [u16; 2],
    pub last: [u16; 2],
    unused: u32,
}

#[derive(Debug, Default, PartialEq)]
pub struct BlobList {
    pub blobs: Vec<Blob>,
    /// The number of blobs before the list was cut to `max_blobs`.
    pub total: usize,
}

pub struct Blobs {
    params: Params,
    extent: Extent,
    slots: usize,
    filled: usize,
    labeller: cpu::Labeller,
    found: Vec<BlobList>,
}

impl Blobs {
    /// The input is a batch of `slots` masks, or a single one. Only the latter can get labels.
    pub fn plan(params: Params, size: Size, slots: u32) -> Result<Self, PlanError> {
        let Params { min_area, max_area, .. } = params;
        if min_area > max_area {
            return Err(PlanError(format!(
                "min-area is {min_area}, more than max-area's {max_area}"
            )));
        }
        let extent = Extent { row_bytes: size.width as usize, rows: size.height as usize };
        let (labeller, found) = Default::default();
        Ok(Self { params, extent, slots: slots as usize, filled: 1, labeller, found })
    }
}

impl Plan for Blobs {
    fn only_looks(&self) -> bool {
        !self.params.paints_labels
    }

    fn set_occupants(&mut self, occupants: &[Occupant]) {
        self.filled = occupants.len();
    }

    fn run(&mut self, input: &[Plane<'_>], output: &mut [PlaneMut<'_>]) {
        let masks = (0..self.filled).map(|index| input[0].part(self.extent.slot(index)));
        self.found = masks.map(|mask| self.labeller.find(mask, self.params)).collect();
        match output {
            [labels] if self.params.paints_labels => self.labeller.paint(labels),
            _ => PlainCopy.run(input, output),
        }
    }

    fn load(&self, queue: &Queue<'_>) -> crate::gpu::Result<Box<dyn LoadedPlan>> {
        Ok(Box::new(gpu::Loaded::new(queue, self)?))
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
