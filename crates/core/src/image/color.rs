//! YUV to RGB, in the fixed-point form of OpenCV's `cvtColor`.

use bytemuck::{Pod, Zeroable};

use super::Format;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Matrix {
    Bt601,
    Bt709,
    Bt2020,
    Fcc,
    Smpte240m,
}

impl Matrix {
    /// The shares of red and of blue in luma.
    pub(crate) const fn weights(self) -> (f64, f64) {
        match self {
            Self::Bt601 => (0.299, 0.114),
            Self::Bt709 => (0.2126, 0.0722),
            Self::Bt2020 => (0.2627, 0.0593),
            Self::Fcc => (0.30, 0.11),
            Self::Smpte240m => (0.212, 0.087),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Range {
    Limited,
    Full,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Colorimetry {
    pub matrix: Matrix,
    pub range: Range,
}

impl Colorimetry {
    pub const JPEG: Self = Self { matrix: Matrix::Bt601, range: Range::Full };

    /// The colorimetry to assume for untagged video of this height.
    pub const fn assumed(height: u32) -> Self {
        let matrix = if height > 576 { Matrix::Bt709 } else { Matrix::Bt601 };
        Self { matrix, range: Range::Limited }
    }

    /// Converts 8-bit RGB to 8-bit YUV with the standard's formula.
    pub fn to_yuv(self, rgb: [u8; 3]) -> [u8; 3] {
        let ([r, g, b], (red, blue)) = (rgb.map(|it| f64::from(it) / 255.0), self.matrix.weights());
        let y = red * r + (1.0 - red - blue) * g + blue * b;
        let (u, v) = ((b - y) / (2.0 - 2.0 * blue), (r - y) / (2.0 - 2.0 * red));
        let [black, luma, chroma] = match self.range {
            Range::Limited => [16.0, 219.0, 224.0],
            Range::Full => [0.0, 255.0, 255.0],
        };
        [black + luma * y, 128.0 + chroma * u, 128.0 + chroma * v].map(|it| it.round() as u8)
    }

    /// Returns the gain of luma, and those of U and V in red, green and blue, for `bits`-bit input.
    fn gains(self, bits: u32) -> (i32, [[i32; 2]; 3]) {
        if bits == 8 && self == (Self { matrix: Matrix::Bt601, range: Range::Limited }) {
            // OpenCV's own constants, which it derived from a formula rounded to three decimals.
            return (1220542, [[0, 1673527], [-409993, -852492], [2116026, 0]]);
        }
        let [luma, chroma] = match self.range {
            Range::Limited => [219 << (bits - 8), 224 << (bits - 8)],
            Range::Full => [(1 << bits) - 1; 2],
        }
        .map(|span: u32| 255.0 / f64::from(span));
        let (red, blue) = self.matrix.weights();
        let green = 1.0 - red - blue;
        let (u, v) = (2.0 * (1.0 - blue), 2.0 * (1.0 - red));
        let fixed = |gain: f64| (gain * f64::from(1 << FRACTION_BITS)).round() as i32;
        let rows = [[0.0, v], [-u * blue / green, -v * red / green], [u, 0.0]];
        (fixed(luma), rows.map(|row| row.map(|gain| fixed(gain * chroma))))
    }
}

const FRACTION_BITS: u32 = 20;

/// A colour matrix whose rows and columns are in storage order, so that code which applies it
/// need not tell NV12 from NV21, nor RGB from BGR. `cuda/color.cuh` mirrors it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Conversion {
    /// Luma below this level is clamped to it.
    black: i32,
    luma: i32,
    /// For each output channel, the gains of the first and the second chroma sample.
    chroma: [[i32; 2]; 3],
    /// Each channel's rounding term, with the offsets of luma and chroma folded in.
    bias: [i32; 3],
}

impl Conversion {
    pub fn new(colorimetry: Colorimetry, input: Format, blue_first: bool) -> Self {
        let bits = if input.deep_shift().is_some() { 10 } else { 8 };
        let black = if colorimetry.range == Range::Limited { 16 << (bits - 8) } else { 0 };
        let (luma, mut chroma) = colorimetry.gains(bits);
        if input.is_reversed() {
            chroma = chroma.map(|[u, v]| [v, u]);
        }
        if blue_first {
            chroma.reverse();
        }
        let half = 1 << (FRACTION_BITS - 1);
        let bias =
            chroma.map(|[first, second]| half - black * luma - ((first + second) << (bits - 1)));
        Self { black, luma, chroma, bias }
    }

    #[inline(always)]
    pub fn chroma_term(&self, channel: usize, first: u16, second: u16) -> i32 {
        let gains = self.chroma[channel];
        gains[0] * i32::from(first) + gains[1] * i32::from(second) + self.bias[channel]
    }

    #[inline(always)]
    pub fn level(&self, y: u16, chroma_term: i32) -> u8 {
        let sum = i32::from(y).max(self.black) * self.luma + chroma_term;
        (sum >> FRACTION_BITS).clamp(0, 255) as u8
    }
}
