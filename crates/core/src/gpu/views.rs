//! Components of a picture, as kernels that take any format read them.

use bytemuck::{Pod, Zeroable};

use super::DevicePlane;
use crate::image::{Component, Luma};

/// Mirrors `Component` in `cuda/source.cuh`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct DeviceComponent {
    address: u64,
    pitch: u32,
    step: u32,
}

impl DeviceComponent {
    pub fn new(planes: &[DevicePlane], Component { plane, offset, step }: Component) -> Self {
        let (address, pitch) = (planes[plane].address() + offset as u64, planes[plane].pitch());
        Self { address, pitch: pitch as u32, step: step as u32 }
    }

    pub fn starting_at(self, [column, row]: [usize; 2]) -> Self {
        let skipped = row * self.pitch as usize + column * self.step as usize;
        Self { address: self.address + skipped as u64, ..self }
    }
}

/// Mirrors `Luma` in `cuda/luma.cuh`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct DeviceLuma {
    components: [DeviceComponent; 3],
    kind: u32,
    unused: u32,
}

impl DeviceLuma {
    pub fn new(planes: &[DevicePlane], luma: Luma) -> Self {
        let components = luma.components.map(|component| DeviceComponent::new(planes, component));
        Self { components, kind: luma.kind as u32, unused: 0 }
    }
}
