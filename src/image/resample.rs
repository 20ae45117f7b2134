//! The taps of OpenCV's 8-bit `INTER_LINEAR`. Its bytes depend on each rounding below, down to
//! where f64 narrows to f32.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

const WEIGHT_ONE: f32 = 2048.0;

/// The two source pixels of one output pixel, along one axis. A pixel with no weight has the
/// index of the other, so that reading it costs nothing.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct LinearTap {
    pub index: [u16; 2],
    pub weight: [u16; 2],
}

impl LinearTap {
    /// Whether the output is anything but a copy of the first pixel.
    pub fn blends(self) -> bool {
        self.weight != [WEIGHT_ONE as u16, 0]
    }
}

/// Taps for the `wanted` ones of `scaled` columns, resized from the columns `source`.
pub fn linear_column_taps(source: Range<u32>, scaled: u64, wanted: Range<u64>) -> Vec<LinearTap> {
    linear_taps(source, scaled, wanted, true)
}

/// As for columns, but OpenCV keeps the weights where rows run past the edge.
pub fn linear_row_taps(source: Range<u32>, scaled: u64, wanted: Range<u64>) -> Vec<LinearTap> {
    linear_taps(source, scaled, wanted, false)
}

fn linear_taps(
    source: Range<u32>,
    scaled: u64,
    wanted: Range<u64>,
    snaps_at_edges: bool,
) -> Vec<LinearTap> {
    let last = source.len() as i32 - 1;
    let step = 1.0 / (scaled as f64 / source.len() as f64);
    let tap = |output: u64| {
        let position = ((output as f64 + 0.5) * step - 0.5) as f32;
        let floor = position.floor() as i32;
        let at_edge = floor < 0 || floor >= last;
        let fraction = if at_edge && snaps_at_edges { 0.0 } else { position - floor as f32 };
        let mut weight =
            [1.0 - fraction, fraction].map(|w| (w * WEIGHT_ONE).round_ties_even() as u16);
        let mut index = [floor, floor + 1].map(|i| (i.clamp(0, last) as u32 + source.start) as u16);
        if weight[0] == 0 {
            weight.reverse();
            index.reverse();
        }
        if weight[1] == 0 {
            index[1] = index[0];
        }
        LinearTap { index, weight }
    };
    wanted.map(tap).collect()
}
