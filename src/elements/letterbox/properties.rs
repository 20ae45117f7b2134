//! The properties that `cudaletterbox`, `cudabatch` and `cudacrop` share.

/// What the macro's expansion names.
pub mod prelude {
    pub use cudavision_core::image::{Interpolation, MAX_SIDE};
    pub use cudavision_core::ops::letterbox::{Align, Fit, Rounding};
    pub use cudavision_core::ops::models::{ChannelOrder, Preset};
    pub use glib::property::PropertySetNested;

    pub(crate) use super::{with_letterbox_properties, with_preparation_properties};
    pub use crate::base::Watched;
    pub use crate::elements::color::{MatrixChoice, RangeChoice};
    pub use crate::elements::letterbox::preset::consult_models;
    pub use crate::elements::letterbox::settings::*;
    pub use crate::elements::numbers::Numbers;
}

/// Declares `Imp`, with the given fields. The first, `settings`, also gets these properties.
macro_rules! with_preparation_properties {
    ($wrapper:ident, $($(#[doc = $doc:literal])* $(#[property($($option:tt)*)])* $field:ident: $type:ty,)*) => {
        #[derive(Default, glib::Properties)]
        #[properties(wrapper_type = $wrapper)]
        pub struct Imp {
            #[property(name = "preset", get, set, member = preset, type = Preset, default, mutable_playing,
                nick = "Preset", blurb = "The family of models whose preparation holds where a property is not set")]
            #[property(name = "active-preset", type = Option<String>,
                get = |imp: &Self| imp.settings.snapshot().description(),
                nick = "Active preset", blurb = "What was recognised and the preparation in use, once the caps are known")]
            #[property(name = "width", get, set, member = width, type = u32, maximum = MAX_SIDE, mutable_playing,
                nick = "Width", blurb = "The output's width (0: what downstream asks for, else the height property, else 640, or for crops 224)")]
            #[property(name = "height", get, set, member = height, type = u32, maximum = MAX_SIDE, mutable_playing,
                nick = "Height", blurb = "The output's height (0: what downstream asks for, else the width property, else 640, or for crops 224)")]
            #[property(name = "fit", get, set, member = fit, type = Fit, default, mutable_playing,
                nick = "Fit", blurb = "How the picture is fitted to the output (unset, crops are stretched)")]
            #[property(name = "cover-size", get, set, member = cover_size, type = u32, maximum = MAX_SIDE,
                mutable_playing, controllable, nick = "Cover size",
                blurb = "With fit=cover, the short side before the output is cut out (0: just cover it)")]
            #[property(name = "align", get, set, member = align, type = Align, default,
                mutable_playing, controllable, nick = "Align", blurb = "Where the picture lies in the output")]
            #[property(name = "scale-up", get, set, member = scale_up, type = bool, default = true, mutable_playing,
                nick = "Scale up", blurb = "Whether a small picture is enlarged")]
            #[property(name = "rounding", get, set, member = rounding, type = Rounding, default,
                mutable_playing, nick = "Rounding", blurb = "How the resized picture's size is rounded")]
            #[property(name = "pad-value", get, set, member = pad_value, type = u32, maximum = 255, default = DEFAULT_PAD,
                mutable_playing, controllable, nick = "Pad value", blurb = "The grey level of the padding")]
            #[property(name = "interpolation", get, set, member = interpolation, type = Interpolation,
                default, mutable_playing, nick = "Interpolation", blurb = "How to resize")]
            #[property(name = "square-pixels", get, set, member = square_pixels, type = bool, mutable_playing,
                nick = "Square pixels", blurb = "Whether to correct for the input's pixel aspect ratio")]
            #[property(name = "layout", get, set, member = layout, type = LayoutChoice, default,
                mutable_playing, nick = "Layout", blurb = "The order of a tensor's axes")]
            #[property(name = "channel-order", get, set, member = channel_order, type = ChannelOrder,
                default, mutable_playing,
                nick = "Channel order", blurb = "The order of a tensor's channels, and the preferred one of a picture")]
            #[property(name = "divisor", get, set, member = divisor, type = f64, default = DEFAULT_DIVISOR,
                mutable_playing, controllable,
                nick = "Divisor", blurb = "A float tensor holds (level / divisor - mean) / std; for bytes, setting these to change the levels is an error")]
            #[property(name = "mean", type = gst::Array, mutable_playing,
                get = |imp: &Self| imp.settings.snapshot().mean.unwrap_or_default().to_array(),
                set = |imp: &Self, list| imp.settings.set_nested(|settings| settings.mean = Some(Numbers::new(list))),
                nick = "Mean", blurb = "One number, or three in the tensor's channel order (empty: 0)")]
            #[property(name = "std", type = gst::Array, mutable_playing,
                get = |imp: &Self| imp.settings.snapshot().std.unwrap_or_default().to_array(),
                set = |imp: &Self, list| imp.settings.set_nested(|settings| settings.std = Some(Numbers::new(list))),
                nick = "Standard deviation", blurb = "One number, or three in the tensor's channel order (empty: 1)")]
            #[property(name = "matrix", get, set, member = matrix, type = MatrixChoice, default,
                mutable_playing, controllable, nick = "Matrix", blurb = "The colour matrix of YUV input")]
            #[property(name = "range", get, set, member = range, type = RangeChoice, default,
                mutable_playing, controllable, nick = "Range", blurb = "The range of YUV input's levels")]
            // Spelt out again here, or macro hygiene would hide the derived setters' arguments.
            $($(#[doc = $doc])* $(#[property($($option)*)])* $field: $type,)*
        }
    };
}
pub(crate) use with_preparation_properties;

/// The same with the properties that are about whole frames.
macro_rules! with_letterbox_properties {
    ($wrapper:ident, $($fields:tt)*) => {
        with_preparation_properties! {
            $wrapper,
            #[property(name = "crop", type = gst::Array, mutable_playing,
                get = |imp: &Self| imp.settings.snapshot().crop.to_array(),
                set = |imp: &Self, list| imp.settings.set_nested(|settings| settings.crop = Numbers::new(list)),
                nick = "Crop", blurb = "The part of the input to use, as <x,y,width,height> (empty: all)")]
            #[property(name = "keep-frames", get, set, member = keep_frames, type = bool, default = true, mutable_playing,
                nick = "Keep frames", blurb = "Whether the original frames travel along, for cudarestore")]
            $($fields)*
        }
    };
}
pub(crate) use with_letterbox_properties;
