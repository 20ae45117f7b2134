use bytemuck::{Pod, Zeroable};

use super::{Channel, Surface};
use crate::gpu::DevicePlane;

/// As in `cuda/marks.cuh`, where the tiles of a block's warps make a square.
pub const WARPS: usize = 4;
pub const TILE_SIDE: u32 = 32;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct DeviceChannel {
    address: u64,
    pitch: u32,
    step: u32,
    shift: [u32; 2],
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct DeviceSurface {
    channels: [DeviceChannel; 4],
    channel_count: u32,
    depth_shift: u32,
}

impl DeviceSurface {
    pub fn new(surface: &Surface, planes: &[DevicePlane]) -> Self {
        let mut channels = [DeviceChannel::zeroed(); 4];
        for (channel, &Channel { at, shift, .. }) in channels.iter_mut().zip(&surface.channels) {
            let (plane, step) = (planes[at.plane], at.step as u32);
            let address = plane.address() + at.offset as u64;
            *channel = DeviceChannel { address, pitch: plane.pitch() as u32, step, shift };
        }
        let (channel_count, depth_shift) =
            (surface.channels.len() as u32, surface.channels[0].depth_shift);
        Self { channels, channel_count, depth_shift }
    }
}
