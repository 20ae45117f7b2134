//! The values of `cudaletterbox`'s properties, and what they mean for a given input.

use crate::base::VideoInput;
use crate::elements::color::{MatrixChoice, RangeChoice, overridden};
use crate::image::{Interpolation, Rect, Size, Tensor, TensorLayout};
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

/// The value of a list property, kept as it was given so that a bad one can be reported.
#[derive(Clone, Default)]
pub struct Numbers(pub gst::Array);

impl PartialEq for Numbers {
    fn eq(&self, other: &Self) -> bool {
        let bits = |list: &Self| {
            list.parse().map(|numbers| numbers.into_iter().map(f64::to_bits).collect::<Vec<_>>())
        };
        bits(self) == bits(other)
    }
}

impl Numbers {
    fn parse(&self) -> Option<Vec<f64>> {
        self.0.iter().map(|value| value.transform::<f64>().ok()?.get().ok()).collect()
    }

    fn refuse(&self, name: &str, wanted: &str) -> PlanError {
        use gst::prelude::*;
        let given = self.0.to_value().serialize().unwrap_or_default();
        PlanError(format!("{name} is {given}, but must be {wanted}"))
    }

    fn per_channel(&self, name: &str, unset: f32) -> Result<[f32; 3], PlanError> {
        match self.parse().as_deref() {
            Some([]) => Ok([unset; 3]),
            Some(&[all]) => Ok([all as f32; 3]),
            Some(&[a, b, c]) => Ok([a as f32, b as f32, c as f32]),
            _ => Err(self.refuse(name, "one number or three")),
        }
    }

    fn rect(&self, name: &str) -> Result<Option<Rect>, PlanError> {
        let is_whole = |number: f64| f64::from(number as u32) == number;
        match self.parse().as_deref() {
            Some([]) => Ok(None),
            Some(&[x, y, width, height]) if [x, y, width, height].into_iter().all(is_whole) => {
                Ok(Some(Rect::new(x as u32, y as u32, width as u32, height as u32)))
            }
            _ => Err(self.refuse(name, "<x,y,width,height>, in whole numbers from 0 on")),
        }
    }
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
