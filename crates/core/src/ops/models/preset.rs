//! The preprocessing that each family of models needs.

use crate::image::{Interpolation, MAX_SIDE, Size};
use crate::ops::letterbox::{Align, Fit, Rounding};

pub const IMAGENET_MEAN: [f32; 3] = [0.485, 0.456, 0.406];
pub const IMAGENET_STD: [f32; 3] = [0.229, 0.224, 0.225];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstCudaVisionPreset")]
pub enum Preset {
    #[default]
    #[enum_value(name = "What the model downstream asks for, else none", nick = "auto")]
    Auto,
    #[enum_value(name = "The properties' own defaults", nick = "none")]
    None,
    #[enum_value(name = "Ultralytics' YOLOs, YOLOv5 to v9 and YOLO-NAS", nick = "yolo")]
    Yolo,
    #[enum_value(name = "YOLOX", nick = "yolox")]
    Yolox,
    #[enum_value(name = "RTMDet", nick = "rtmdet")]
    RtmDet,
    #[enum_value(name = "DETR, Deformable DETR and Conditional DETR", nick = "detr")]
    Detr,
    #[enum_value(name = "RT-DETR and D-FINE", nick = "rt-detr")]
    RtDetr,
    #[enum_value(name = "Ultralytics' RT-DETR", nick = "ultralytics-rt-detr")]
    UltralyticsRtDetr,
    #[enum_value(name = "RF-DETR", nick = "rf-detr")]
    RfDetr,
    #[enum_value(name = "Ultralytics' classifiers", nick = "ultralytics-classify")]
    UltralyticsClassify,
    #[enum_value(
        name = "Classifiers from PyTorch: stretched, with ImageNet's mean and std",
        nick = "imagenet"
    )]
    ImageNet,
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

/// The input size that a model with dynamic axes was trained for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sizing {
    Exactly(Size),
    /// The picture keeps its proportions. Its short side is `short`, unless its long side would
    /// then pass `long`.
    Sides {
        short: u32,
        long: u32,
    },
}

impl Sizing {
    /// Rounds as Hugging Face's DETR does.
    pub fn size_for(self, source: Size) -> Size {
        let (short, long) = match self {
            Self::Exactly(size) => return size,
            Self::Sides { short, long } => (f64::from(short), f64::from(long)),
        };
        let [lesser, greater] =
            [source.width.min(source.height), source.width.max(source.height)].map(f64::from);
        let exact = if greater / lesser * short > long { long * lesser / greater } else { short };
        let short = exact.round_ties_even();
        let long = if short == lesser { greater } else { exact * greater / lesser };
        let [short, long] = [short, long].map(|side| (side as u32).clamp(1, MAX_SIDE));
        if source.width < source.height { Size::new(short, long) } else { Size::new(long, short) }
    }
}

/// Each field except `sizing` is `cudaletterbox`'s property of the same name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Preparation {
    pub fit: Fit,
    pub cover_size: u32,
    pub align: Align,
    pub rounding: Rounding,
    pub pad_value: u32,
    pub interpolation: Interpolation,
    pub channel_order: ChannelOrder,
    pub divisor: f64,
    pub mean: [f32; 3],
    pub std: [f32; 3],
    pub sizing: Option<Sizing>,
}

impl Preparation {
    pub const DEFAULT: Self = Self {
        fit: Fit::Contain,
        cover_size: 0,
        align: Align::Center,
        rounding: Rounding::Nearest,
        pad_value: 114,
        interpolation: Interpolation::Linear,
        channel_order: ChannelOrder::Rgb,
        divisor: 255.0,
        mean: [0.0; 3],
        std: [1.0; 3],
        sizing: None,
    };
}

impl Preset {
    pub fn preparation(self) -> Preparation {
        let plain = Preparation::DEFAULT;
        let stretched = Preparation { fit: Fit::Stretch, ..plain };
        let antialiased = Preparation { interpolation: Interpolation::Antialias, ..stretched };
        let raw_bgr = Preparation { channel_order: ChannelOrder::Bgr, divisor: 1.0, ..plain };
        let (mean, std) = (IMAGENET_MEAN, IMAGENET_STD);
        match self {
            Self::Auto | Self::None | Self::Yolo => plain,
            Self::Yolox => {
                Preparation { align: Align::TopLeft, rounding: Rounding::Down, ..raw_bgr }
            }
            Self::RtmDet => Preparation {
                mean: [103.53, 116.28, 123.675],
                std: [57.375, 57.12, 58.395],
                ..raw_bgr
            },
            Self::Detr | Self::ImageNet => Preparation { mean, std, ..antialiased },
            Self::RtDetr => antialiased,
            Self::UltralyticsRtDetr => stretched,
            Self::RfDetr => Preparation { mean, std, ..stretched },
            Self::UltralyticsClassify => {
                Preparation { fit: Fit::Cover, rounding: Rounding::Down, ..antialiased }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The sizes are those that `DetrImageProcessor` gives.
    #[test]
    fn sides_are_rounded_as_detr_rounds_them() {
        let sizing = Sizing::Sides { short: 800, long: 1333 };
        for (source, wanted) in [
            ((1920, 1080), (1333, 750)),
            ((768, 576), (1066, 800)),
            ((1080, 1920), (750, 1333)),
            ((548, 342), (1281, 800)),
            ((900, 800), (900, 800)),
        ] {
            let size = sizing.size_for(Size::new(source.0, source.1));
            assert_eq!((size.width, size.height), wanted);
        }
    }
}
