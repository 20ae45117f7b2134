//! The values of `cudaletterbox`'s properties, and what they mean for a given input.

use cudavision_core::image::{ElementType, Interpolation, Shape, Size, Tensor, TensorLayout};
use cudavision_core::ops::PlanError;
use cudavision_core::ops::letterbox::{Align, Fit, Geometry, Normalization, Params, Rounding};
use cudavision_core::ops::models::{ChannelOrder, Preparation, Preset, Sizing};

use super::yuv::Encoding;
use crate::base::Tracked;
use crate::caps::model::Request;
use crate::caps::{self, VideoInput};
use crate::elements::color::{MatrixChoice, RangeChoice, overridden};
use crate::elements::numbers::Numbers;

const DEFAULT_SIDE: u32 = 640;
const CROP_SIDE: u32 = 224;
pub const DEFAULT_PAD: u32 = Preparation::DEFAULT.pad_value;
pub const DEFAULT_DIVISOR: f64 = Preparation::DEFAULT.divisor;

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

#[derive(Clone, PartialEq)]
pub struct Settings {
    pub preset: Preset,
    /// What holds where no preset and no model says otherwise.
    pub usual: Preparation,
    /// What the models downstream want, once they have been asked.
    pub requests: Option<Vec<Request>>,
    /// How the output is to be encoded, once YUV caps have been agreed on.
    pub yuv_output: Option<Encoding>,
    pub width: u32,
    pub height: u32,
    pub fit: Tracked<Fit>,
    pub cover_size: Tracked<u32>,
    pub align: Tracked<Align>,
    pub scale_up: bool,
    pub stride: u32,
    pub rounding: Tracked<Rounding>,
    pub pad_value: Tracked<u32>,
    pub interpolation: Tracked<Interpolation>,
    pub crop: Numbers,
    pub square_pixels: bool,
    pub layout: LayoutChoice,
    pub channel_order: Tracked<ChannelOrder>,
    pub divisor: Tracked<f64>,
    pub mean: Option<Numbers>,
    pub std: Option<Numbers>,
    pub matrix: MatrixChoice,
    pub range: RangeChoice,
    pub keep_frames: bool,
}

impl Default for Settings {
    fn default() -> Self {
        let usual = Preparation::DEFAULT;
        Self {
            preset: Preset::Auto,
            usual,
            requests: None,
            yuv_output: None,
            width: 0,
            height: 0,
            fit: Tracked::unset(usual.fit),
            cover_size: Tracked::unset(usual.cover_size),
            align: Tracked::unset(usual.align),
            scale_up: true,
            stride: 0,
            rounding: Tracked::unset(usual.rounding),
            pad_value: Tracked::unset(usual.pad_value),
            interpolation: Tracked::unset(usual.interpolation),
            crop: Numbers::default(),
            square_pixels: false,
            layout: LayoutChoice::Auto,
            channel_order: Tracked::unset(usual.channel_order),
            divisor: Tracked::unset(usual.divisor),
            mean: None,
            std: None,
            matrix: MatrixChoice::Auto,
            range: RangeChoice::Auto,
            keep_frames: true,
        }
    }
}

impl Settings {
    /// `cudacrop`'s defaults, which are those of most classifiers.
    pub fn for_crops() -> Self {
        let sizing = Some(Sizing::Exactly(Size::new(CROP_SIDE, CROP_SIDE)));
        Self {
            usual: Preparation { fit: Fit::Stretch, sizing, ..Preparation::DEFAULT },
            ..Self::default()
        }
    }

    /// The tensors that the properties allow. A `batch_size` of 0 leaves that open.
    pub fn batches(&self, batch_size: u32) -> gst::Structure {
        let mut fields = caps::batches(self.layout.allowed());
        let sizes = [("width", self.width), ("height", self.height), ("batch", batch_size)];
        for (name, size) in sizes.into_iter().filter(|&(_, size)| size > 0) {
            fields.set(name, size as i32);
        }
        fields
    }

    /// Settles `output`, with as near to so many slots as one buffer holds.
    pub fn fixate_batch(&self, source: Size, slots: usize, output: &mut gst::StructureRef) {
        self.fixate_size(Some(source), output);
        let mut fixed = output.to_owned();
        fixed.fixate();
        let most = match caps::shape_of(&fixed) {
            Some(Shape::Tensor(tensor)) => caps::arrays::MAX_BYTES / tensor.slot_bytes(),
            _ => usize::MAX,
        };
        output.fixate_field_nearest_int("batch", slots.min(most) as i32);
    }

    /// Whether the output's size follows from the input's, so that downstream has no say in it.
    pub fn trims_padding(&self) -> bool {
        self.stride > 0 && self.fit.or(self.preset().fit) == Fit::Contain
    }

    /// The size that the properties ask for. It is square unless both sides are set.
    pub fn target(&self) -> Size {
        match (self.width, self.height) {
            (0, 0) => Size::new(DEFAULT_SIDE, DEFAULT_SIDE),
            (side, 0) | (0, side) => Size::new(side, side),
            (width, height) => Size::new(width, height),
        }
    }

    /// Settles the size of `output`, where neither the properties nor downstream have.
    pub fn fixate_size(&self, source: Option<Size>, output: &mut gst::StructureRef) {
        let sizing = self.preset().sizing.or(self.usual.sizing);
        let sizing = sizing.filter(|_| self.width == 0 && self.height == 0);
        let size = sizing.zip(source).map_or(self.target(), |(it, source)| it.size_for(source));
        output.fixate_field_nearest_int("width", size.width as i32);
        output.fixate_field_nearest_int("height", size.height as i32);
    }

    pub fn geometry(&self, target: Size, pixel_aspect: f64) -> Result<Geometry, PlanError> {
        let Preparation { fit, cover_size, align, rounding, .. } = self.preparation()?;
        Ok(Geometry {
            target,
            fit,
            cover_size,
            align,
            scale_up: self.scale_up,
            stride: self.stride,
            rounding,
            crop: self.crop.rect("crop")?,
            pixel_aspect: if self.square_pixels { pixel_aspect } else { 1.0 },
        })
    }

    pub fn params(&self, input: &VideoInput, output: Size) -> Result<Params, PlanError> {
        let target = if self.trims_padding() { self.target() } else { output };
        let geometry = self.geometry(target, input.pixel_aspect)?;
        let preparation = self.preparation()?;
        Ok(Params {
            geometry: Geometry { crop: geometry.crop.or(input.visible), ..geometry },
            interpolation: preparation.interpolation,
            colorimetry: overridden(input.colorimetry, self.matrix, self.range),
            pad: preparation.pad_value as u8,
            blue_first: preparation.channel_order == ChannelOrder::Bgr,
            normalization: self.normalization()?,
        })
    }

    fn normalization(&self) -> Result<Normalization, PlanError> {
        let Preparation { divisor, mean, std, .. } = self.preparation()?;
        Ok(Normalization { divisor: divisor as f32, mean, std })
    }

    /// Pictures and `uint8` tensors hold the levels unchanged. Refuses a `divisor`, `mean` or `std`
    /// that the user set and that would change them. Those of a preset or a model are ignored.
    pub fn check_normalization(&self, output: Shape) -> Result<(), PlanError> {
        if matches!(output, Shape::Tensor(tensor) if tensor.element != ElementType::Uint8) {
            return Ok(());
        }
        let Normalization { divisor, mean, std } = self.normalization()?;
        let list = |[a, b, c]: [f32; 3]| {
            if [b, c] == [a; 2] { format!("<{a}>") } else { format!("<{a},{b},{c}>") }
        };
        let refused = [
            (self.divisor.is_set && divisor != 1.0).then(|| format!("divisor={divisor}")),
            (self.mean.is_some() && mean != [0.0; 3]).then(|| format!("mean={}", list(mean))),
            (self.std.is_some() && std != [1.0; 3]).then(|| format!("std={}", list(std))),
        ];
        let refused: Vec<_> = refused.into_iter().flatten().collect();
        if refused.is_empty() {
            return Ok(());
        }
        Err(PlanError(format!(
            "{} cannot be applied to the {output} output, which holds the levels 0 to 255 \
             unchanged; remove the setting, or ask for other/tensors,types=float32 or float16",
            refused.join(" and ")
        )))
    }

    /// Finds what would be wrong with any input.
    pub fn check(&self, tensor: Tensor) -> Result<(), PlanError> {
        self.crop.rect("crop")?;
        self.check_normalization(Shape::Tensor(tensor))?;
        self.normalization()?.table(tensor.element).map(drop)
    }
}
