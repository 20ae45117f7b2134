//! The values of `cudaletterbox`'s properties, and what they mean for a given input.

use crate::base::VideoInput;
use crate::elements::color::{MatrixChoice, RangeChoice, overridden};
use crate::elements::numbers::Numbers;
use crate::image::{Interpolation, Size, Tensor, TensorLayout};
use crate::ops::PlanError;
use crate::ops::letterbox::{Align, Fit, Geometry, Normalization, Params, Rounding};

pub const DEFAULT_SIDE: u32 = 640;
pub const DEFAULT_PAD: u32 = 114;
pub const DEFAULT_DIVISOR: f64 = 255.0;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstCudaVisionLayout")]
pub enum LayoutChoice {
    #[default]
    #[enum_value(name = "What downstream asks for, else NCHW", nick = "auto")]
    Auto,
    #[enum_value(name = "A plane for each channel", nick = "nchw")]
    Nchw,
    #[enum_value(name = "Channels interleaved", nick = "nhwc")]
    Nhwc,
}

impl LayoutChoice {
    pub fn allowed(self) -> &'static [TensorLayout] {
        match self {
            Self::Auto => &TensorLayout::ALL,
            Self::Nchw => &[TensorLayout::Nchw],
            Self::Nhwc => &[TensorLayout::Nhwc],
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstCudaVisionChannelOrder")]
pub enum ChannelOrder {
    #[default]
    #[enum_value(name = "Red first", nick = "rgb")]
    Rgb,
    #[enum_value(name = "Blue first", nick = "bgr")]
    Bgr,
}

#[derive(Clone, PartialEq)]
pub struct Settings {
    pub width: u32,
    pub height: u32,
    pub fit: Fit,
    pub cover_size: u32,
    pub align: Align,
    pub scale_up: bool,
    pub stride: u32,
    pub rounding: Rounding,
    pub pad_value: u32,
    pub interpolation: Interpolation,
    pub crop: Numbers,
    pub square_pixels: bool,
    pub layout: LayoutChoice,
    pub channel_order: ChannelOrder,
    pub divisor: f64,
    pub mean: Numbers,
    pub std: Numbers,
    pub matrix: MatrixChoice,
    pub range: RangeChoice,
    pub keep_frames: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            width: 0,
            height: 0,
            fit: Fit::Contain,
            cover_size: 0,
            align: Align::Center,
            scale_up: true,
            stride: 0,
            rounding: Rounding::Nearest,
            pad_value: DEFAULT_PAD,
            interpolation: Interpolation::Linear,
            crop: Numbers::default(),
            square_pixels: false,
            layout: LayoutChoice::Auto,
            channel_order: ChannelOrder::Rgb,
            divisor: DEFAULT_DIVISOR,
            mean: Numbers::default(),
            std: Numbers::default(),
            matrix: MatrixChoice::Auto,
            range: RangeChoice::Auto,
            keep_frames: true,
        }
    }
}

impl Settings {
    /// Whether the output's size follows from the input's, so that downstream has no say in it.
    pub fn trims_padding(&self) -> bool {
        self.stride > 0 && self.fit == Fit::Contain
    }

    /// The size that the properties ask for.
    pub fn target(&self) -> Size {
        let side = |given| if given == 0 { DEFAULT_SIDE } else { given };
        Size::new(side(self.width), side(self.height))
    }

    pub fn geometry(&self, target: Size, pixel_aspect: f64) -> Result<Geometry, PlanError> {
        Ok(Geometry {
            target,
            fit: self.fit,
            cover_size: self.cover_size,
            align: self.align,
            scale_up: self.scale_up,
            stride: self.stride,
            rounding: self.rounding,
            crop: self.crop.rect("crop")?,
            pixel_aspect: if self.square_pixels { pixel_aspect } else { 1.0 },
        })
    }

    pub fn params(&self, input: &VideoInput, output: Size) -> Result<Params, PlanError> {
        let target = if self.trims_padding() { self.target() } else { output };
        let geometry = self.geometry(target, input.pixel_aspect)?;
        Ok(Params {
            geometry: Geometry { crop: geometry.crop.or(input.visible), ..geometry },
            interpolation: self.interpolation,
            colorimetry: overridden(input.colorimetry, self.matrix, self.range),
            pad: self.pad_value as u8,
            blue_first: self.channel_order == ChannelOrder::Bgr,
            normalization: self.normalization()?,
        })
    }

    fn normalization(&self) -> Result<Normalization, PlanError> {
        Ok(Normalization {
            divisor: self.divisor as f32,
            mean: self.mean.per_channel("mean", 0.0)?,
            std: self.std.per_channel("std", 1.0)?,
        })
    }

    /// Finds what would be wrong with any input.
    pub fn check(&self, tensor: Tensor) -> Result<(), PlanError> {
        self.crop.rect("crop")?;
        self.normalization()?.table(tensor.element).map(drop)
    }
}
