//! What a user asks for: a list of steps.

use crate::image::Size;

/// The longest side of an element.
pub const MAX_ELEMENT_SIDE: u32 = 255;
pub const MAX_ITERATIONS: u32 = 255;
pub const MAX_STEPS: usize = 64;
pub const MAX_ADAPTIVE_WINDOW: u32 = 31;
pub const MAX_ANGLE: f64 = 360.0;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstCudaVisionMorphOperation")]
pub enum Operation {
    #[default]
    #[enum_value(name = "The minimum under the element", nick = "erode")]
    Erode,
    #[enum_value(name = "The maximum under the element", nick = "dilate")]
    Dilate,
    #[enum_value(name = "Erode, then dilate", nick = "open")]
    Open,
    #[enum_value(name = "Dilate, then erode", nick = "close")]
    Close,
    #[enum_value(name = "The dilation less the erosion", nick = "gradient")]
    Gradient,
    #[enum_value(name = "The input less its opening", nick = "tophat")]
    TopHat,
    #[enum_value(name = "The closing less the input", nick = "blackhat")]
    BlackHat,
    #[enum_value(
        name = "Where the mask's 1 cells are white and its - cells black",
        nick = "hitmiss"
    )]
    HitMiss,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstCudaVisionBorder")]
pub enum Border {
    #[default]
    #[enum_value(name = "Pixels outside the picture do not count", nick = "ignore")]
    Ignore,
    #[enum_value(name = "Repeat the edge: aaa|abcd", nick = "replicate")]
    Replicate,
    #[enum_value(name = "Mirror about the edge: dcb|abcd", nick = "reflect")]
    Reflect,
    #[enum_value(name = "Use border-value", nick = "constant")]
    Constant,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstCudaVisionMorphShape")]
pub enum ElementShape {
    #[default]
    #[enum_value(name = "Rectangle", nick = "rect")]
    Rect,
    #[enum_value(name = "The anchor's row and column", nick = "cross")]
    Cross,
    #[enum_value(name = "Ellipse", nick = "ellipse")]
    Ellipse,
    #[enum_value(name = "Diamond, with the radius that the height gives", nick = "diamond")]
    Diamond,
    #[enum_value(name = "A line of kernel-width cells", nick = "line")]
    Line,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstCudaVisionMorphAdaptive")]
pub enum Adaptive {
    #[default]
    #[enum_value(name = "The same element everywhere", nick = "none")]
    None,
    #[enum_value(name = "A line that follows the local structure", nick = "direction")]
    Direction,
    #[enum_value(name = "An element that shrinks where the picture varies", nick = "size")]
    Size,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MaskCell {
    Unused,
    Hit,
    Miss,
}

/// A mask or a table of weights, stored row by row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Table<T> {
    pub size: Size,
    pub cells: Vec<T>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Filter {
    pub operation: Operation,
    pub shape: ElementShape,
    /// The element's size. It is ignored if there is a mask or there are weights.
    pub size: Size,
    /// The cell that lies on the pixel. `None` means the middle of that axis.
    pub anchor: (Option<u32>, Option<u32>),
    /// Degrees, anticlockwise.
    pub angle: f64,
    pub mask: Option<Table<MaskCell>>,
    pub weights: Option<Table<i32>>,
    pub iterations: u32,
    pub border: Border,
    pub border_value: u16,
    pub adaptive: Adaptive,
    /// The side of an adaptive element's window. With 0 it is derived from the element's size.
    pub adaptive_window: u32,
    pub adaptive_deviation: u16,
}

impl Filter {
    pub const DEFAULT: Self = Self {
        operation: Operation::Erode,
        shape: ElementShape::Rect,
        size: Size::new(3, 3),
        anchor: (None, None),
        angle: 0.0,
        mask: None,
        weights: None,
        iterations: 1,
        border: Border::Ignore,
        border_value: 0,
        adaptive: Adaptive::None,
        adaptive_window: 0,
        adaptive_deviation: 32,
    };
}

/// Samples above the threshold turn white, and the others black.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Threshold {
    Level(u16),
    Otsu,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Filter(Filter),
    Threshold(Threshold),
}
