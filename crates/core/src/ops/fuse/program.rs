//! The steps of a fusion.

use super::placement::Placement;
use super::{MAX_SENSORS, Rule};
use crate::image::{Extent, Luma, PerPlane, Size};
use crate::ops::Plan;

/// Added to the owner of a pixel that no view shows, which is the nearest.
pub const UNSEEN: u8 = 128;
/// A gain that leaves the levels of bytes as they are.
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
    /// Whether it is only the even samples of the even rows.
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
    /// That sensor's.
    Automatic(usize),
}

/// Resamples a sensor's luma onto the canvas.
#[derive(Clone)]
pub struct Register {
    pub source: View,
    /// What shows where the source does not reach. With none, the source's edge is repeated.
    pub background: Option<View>,
    pub fades: [f32; 4],
    /// The source's black and white, and the target's.
    pub from: Window,
    pub to: [f32; 2],
    pub limits: [f32; 2],
    pub target: Place,
}

#[derive(Clone, Copy, PartialEq)]
pub enum BandOperation {
    /// Each of `first` to the next level of its pyramid, in `second`.
    Reduce,
    /// `coarse` enlarged, and a choice among each `first` less its `second` enlarged.
    Expand,
    Average,
    /// One axis of the wavelet, from each of `first` to `second`.
    Lift {
        is_vertical: bool,
        is_inverse: bool,
    },
    /// A choice among the wavelet details in `first`, around `coarse`.
    Choose,
}

#[derive(Clone)]
pub struct Bands {
    pub operation: BandOperation,
    /// Of `first`.
    pub size: Size,
    pub first: Vec<Level>,
    pub second: Vec<Level>,
    pub coarse: Option<Level>,
    pub target: Option<Level>,
    pub rule: Rule,
    pub weights: Vec<f32>,
    /// If there are any, they take the place of the rule and the weights.
    pub masks: Vec<Level>,
    /// For `Reduce`: planes of one size to copy meanwhile, each with its target.
    pub copies: Vec<[Place; 2]>,
}

/// The steps that go by a byte for each pixel.
#[derive(Clone, Copy)]
pub enum Guided {
    /// White where that view is the owner.
    Mask(u8),
    /// The source's colour where there is an owner, else black.
    Interleave,
    /// The source's colour, moved to this luma.
    Recolour,
}

/// `colour + direction * (gain * grey + offset - weights . colour)`, in that order of fields:
/// direction, gain, weights, offset.
pub type Substitution = [f32; 8];

#[derive(Clone, Copy)]
pub enum Sharpening {
    Brovey,
    Fixed(Substitution),
    /// By the step before.
    Fitted,
}

#[derive(Clone)]
pub enum Step {
    /// To RGB, by the program's conversion of that index.
    Convert {
        conversion: usize,
        source: PerPlane<Place>,
        target: Place,
    },
    Copy {
        source: Place,
        target: Place,
    },
    /// Moves a sensor's automatic window towards this picture's.
    Window {
        sensor: usize,
        source: Place,
    },
    Register(Box<Register>),
    /// The index of the view that has each pixel deepest inside it.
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

/// From a pixel of a line of `to` samples to its place in one of `from`: the step and the shift.
pub fn enlarging(from: usize, to: usize) -> [f32; 2] {
    let step = from as f64 / to as f64;
    [step as f32, ((step - 1.0) / 2.0) as f32]
}
