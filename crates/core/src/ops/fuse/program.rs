//! The steps of a fusion.

use super::placement::Placement;
use super::{MAX_SENSORS, Rule};
use crate::image::{Extent, Luma, PerPlane, Size};
use crate::ops::Plan;

/// A pixel that no view covers has the nearest view's index plus this as its owner.
pub const UNSEEN: u8 = 128;
/// The gain that leaves 8-bit levels unchanged.
pub const UNIT_GAIN: u16 = 4096;

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Input(usize),
    Scratch(usize),
    Output(usize),
}

/// A plane whose samples are read and written in sixteenths of a level.
#[derive(Clone, Copy)]
pub struct Level {
    pub place: Place,
    /// 0 for signed 16-bit samples. Bytes are read as `black + byte * gain / UNIT_GAIN` levels.
    pub gain: u16,
    pub black: u8,
    /// Whether the level consists only of the plane's even samples in its even rows.
    pub is_sparse: bool,
}

impl Level {
    pub fn bytes(place: Place) -> Self {
        Self { place, gain: UNIT_GAIN, black: 0, is_sparse: false }
    }
}

/// Planes, and the components in them.
#[derive(Clone)]
pub struct Pixels {
    pub planes: PerPlane<Place>,
    pub luma: Luma,
}

#[derive(Clone)]
pub struct View {
    pub pixels: Pixels,
    pub placement: Placement,
}

#[derive(Clone, Copy)]
pub enum Window {
    Fixed([f32; 2]),
    /// The automatic window of the sensor with this number.
    Automatic(usize),
}

/// Resamples a sensor's luma onto the canvas.
#[derive(Clone)]
pub struct Register {
    pub source: View,
    /// What shows where the source does not reach. With none, the source's edge is repeated.
    pub background: Option<View>,
    pub fades: [f32; 4],
    /// `from` is the source's black and white levels, and `to` is the target's.
    pub from: Window,
    pub to: [f32; 2],
    pub limits: [f32; 2],
    pub target: Place,
}

#[derive(Clone, Copy, PartialEq)]
pub enum BandOperation {
    /// Downsamples each of `first` to the next level of its pyramid, in `second`.
    Reduce,
    /// Fuses the inputs' Laplacians (`first` minus upsampled `second`), and adds upsampled
    /// `coarse`.
    Expand,
    Average,
    /// Applies the wavelet, from each of `first` to `second`.
    Split,
    /// Fuses the wavelet details in `first`, and inverts the wavelet with the low-pass band `coarse`.
    Merge,
}

#[derive(Clone)]
pub struct Bands {
    pub operation: BandOperation,
    /// The size of the levels in `first`.
    pub size: Size,
    pub first: Vec<Level>,
    pub second: Vec<Level>,
    pub coarse: Option<Level>,
    pub target: Option<Level>,
    pub rule: Rule,
    pub weights: Vec<f32>,
    /// Per-sample weights for each input. If present, they replace `rule` and `weights`.
    pub masks: Vec<Level>,
    /// Planes of equal size that the launch also copies, each as a source and a target.
    pub copies: Vec<[Place; 2]>,
}

/// The steps that are driven by a guide plane of one byte per pixel.
#[derive(Clone, Copy)]
pub enum Guided {
    /// Writes white where the view with this index owns the pixel, and black elsewhere.
    Mask(u8),
    /// Writes the source's colour where a view covers the pixel, and black elsewhere.
    Interleave,
    /// Writes the source's colour, offset so that its luma is the guide's.
    Recolour,
}

/// The terms of `colour + direction * (gain * grey + offset - weights . colour)`, stored as
/// direction (3), gain, weights (3) and offset.
pub type Substitution = [f32; 8];

#[derive(Clone, Copy)]
pub enum Sharpening {
    Brovey,
    Fixed(Substitution),
    /// Uses the substitution from the preceding [`Step::Fit`].
    Fitted,
}

#[derive(Clone)]
pub enum Step {
    /// Converts to RGB with the plan at this index of [`Program::conversions`].
    Convert {
        conversion: usize,
        source: PerPlane<Place>,
        target: Place,
    },
    /// Moves a sensor's automatic window towards this picture's.
    Window {
        sensor: usize,
        source: Place,
    },
    Register(Box<Register>),
    /// Writes, for each pixel, the index of the view in which it lies furthest from the edges.
    Owners {
        views: Vec<(Placement, f32)>,
        target: Place,
    },
    Guided {
        operation: Guided,
        guide: Place,
        source: Pixels,
        target: Pixels,
    },
    Bands(Bands),
    /// Fits the substitution that puts `grey` in place of the first principal component.
    Fit {
        colour: Place,
        grey: Place,
    },
    Sharpen {
        how: Sharpening,
        colour: Place,
        grey: Place,
        target: Place,
    },
}

#[derive(Default)]
pub struct Program {
    pub steps: Vec<Step>,
    pub scratch: Vec<Extent>,
    pub conversions: Vec<Box<dyn Plan>>,
}

/// The ends of each sensor's automatic window; both 0 before its first picture.
pub type Windows = [[f32; 2]; MAX_SENSORS];

/// Returns the step and shift that map a pixel in a line of `to` samples to a line of `from`.
pub fn enlarging(from: usize, to: usize) -> [f32; 2] {
    let step = from as f64 / to as f64;
    [step as f32, ((step - 1.0) / 2.0) as f32]
}
