//! Mirrors the argument structs in `cuda/fuse_*.cu`.

use bytemuck::{Pod, Zeroable};

use crate::gpu::{DeviceLuma, DevicePlane};
use crate::ops::fuse::MAX_SENSORS;
use crate::ops::fuse::placement::Placement;
use crate::ops::fuse::program::Substitution;

macro_rules! arguments {
    ($($name:ident { $($field:ident: $type:ty,)* })*) => {$(
        #[repr(C)]
        #[derive(Clone, Copy, Pod, Zeroable)]
        pub struct $name {
            $(pub $field: $type,)*
        }
    )*};
}

arguments! {
    Level {
        address: u64,
        pitch: u32,
        gain: u16,
        black: u8,
        step: u8,
    }
    Bands {
        first: [Level; MAX_SENSORS],
        second: [Level; MAX_SENSORS],
        masks: [Level; MAX_SENSORS],
        coarse: Level,
        target: Level,
        weights: [f32; MAX_SENSORS],
        size: [u32; 2],
        count: u32,
        rule: u32,
        copies: [[DevicePlane; 2]; 2],
        own_blocks: u32,
        unused: u32,
    }
    View {
        luma: DeviceLuma,
        placement: Placement,
        unused: u32,
    }
    Register {
        source: View,
        background: View,
        target: DevicePlane,
        window: u64,
        from: [f32; 2],
        to: [f32; 2],
        limits: [f32; 2],
        fades: [f32; 4],
    }
    Owners {
        target: DevicePlane,
        placements: [Placement; MAX_SENSORS],
        weights: [f32; MAX_SENSORS],
    }
    Colour {
        guide: DevicePlane,
        source: DeviceLuma,
        target: DeviceLuma,
        view: u32,
        has_fourth: u32,
    }
    Moments {
        picture: DevicePlane,
        sums: [u64; 2],
        pixels: [u64; 2],
        result: u64,
    }
    Sharpen {
        colour: DevicePlane,
        grey: DevicePlane,
        target: DevicePlane,
        fitted: u64,
        substitution: Substitution,
        step: [f32; 2],
        shift: [f32; 2],
    }
}
