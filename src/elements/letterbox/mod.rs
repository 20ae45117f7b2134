//! `cudaletterbox` turns video into a model's input, a picture or a tensor, in one kernel.
//!
//! ```text
//! gst-launch-1.0 videotestsrc num-buffers=30 ! cudaletterbox ! other/tensors,types=float16 ! fakesink
//! ```

mod settings;

use glib::property::PropertySetNested;
use gst::prelude::*;
use gst::subclass::prelude::*;

use self::settings::{
    ChannelOrder, DEFAULT_DIVISOR, DEFAULT_PAD, DEFAULT_SIDE, LayoutChoice, Numbers, Settings,
};
use super::color::{MatrixChoice, RangeChoice};
use crate::base::{Operator, VideoInput, Watched, caps, transform_element};
use crate::image::{Format, Interpolation, MAX_SIDE, Shape, TensorLayout};
use crate::ops::letterbox::{self, Align, Fit, Rounding};
use crate::ops::{Plan, PlanError};

transform_element! {
    Letterbox(Imp),
    title: "CUDA letterbox",
    class: "Filter/Converter/Video/Scaler/Hardware",
    description: "Converts, resizes, pads and normalises video for a model, as OpenCV does",
    sink: [caps::video(Format::all())],
    src: [caps::video(Format::RGB), caps::tensors(&TensorLayout::ALL)],
}

#[derive(Default, glib::Properties)]
#[properties(wrapper_type = Letterbox)]
pub struct Imp {
    #[property(name = "width", get, set, member = width, type = u32, maximum = MAX_SIDE, mutable_playing,
        nick = "Width", blurb = "The output's width (0: what downstream asks for, else 640)")]
    #[property(name = "height", get, set, member = height, type = u32, maximum = MAX_SIDE, mutable_playing,
        nick = "Height", blurb = "The output's height (0: what downstream asks for, else 640)")]
    #[property(name = "fit", get, set, member = fit, type = Fit, default, mutable_playing,
        nick = "Fit", blurb = "How the picture is fitted to the output")]
    #[property(name = "cover-size", get, set, member = cover_size, type = u32, maximum = MAX_SIDE,
        mutable_playing, controllable, nick = "Cover size",
        blurb = "With fit=cover, the short side before the output is cut out (0: just cover it)")]
    #[property(name = "align", get, set, member = align, type = Align, default,
        mutable_playing, controllable, nick = "Align", blurb = "Where the picture lies in the output")]
    #[property(name = "scale-up", get, set, member = scale_up, type = bool, default = true, mutable_playing,
        nick = "Scale up", blurb = "Whether a small picture is enlarged")]
    #[property(name = "stride", get, set, member = stride, type = u32, maximum = MAX_SIDE, mutable_playing,
        nick = "Stride", blurb = "With fit=contain, drop whole multiples of this from the padding (0: off)")]
    #[property(name = "rounding", get, set, member = rounding, type = Rounding, default,
        mutable_playing, nick = "Rounding", blurb = "How the resized picture's size is rounded")]
    #[property(name = "pad-value", get, set, member = pad_value, type = u32, maximum = 255, default = DEFAULT_PAD,
        mutable_playing, controllable, nick = "Pad value", blurb = "The grey level of the padding")]
    #[property(name = "interpolation", get, set, member = interpolation, type = Interpolation,
        default, mutable_playing, nick = "Interpolation", blurb = "How to resize")]
    #[property(name = "crop", type = gst::Array, mutable_playing,
        get = |imp: &Self| imp.settings.snapshot().crop.0,
        set = |imp: &Self, list| imp.settings.set_nested(|settings| settings.crop = Numbers(list)),
        nick = "Crop", blurb = "The part of the input to use, as <x,y,width,height> (empty: all)")]
    #[property(name = "square-pixels", get, set, member = square_pixels, type = bool, mutable_playing,
        nick = "Square pixels", blurb = "Whether to correct for the input's pixel aspect ratio")]
    #[property(name = "layout", get, set, member = layout, type = LayoutChoice, default,
        mutable_playing, nick = "Layout", blurb = "The order of a tensor's axes")]
    #[property(name = "channel-order", get, set, member = channel_order, type = ChannelOrder,
        default, mutable_playing,
        nick = "Channel order", blurb = "The order of a tensor's channels, and the preferred one of a picture")]
    #[property(name = "divisor", get, set, member = divisor, type = f64, default = DEFAULT_DIVISOR,
        mutable_playing, controllable,
        nick = "Divisor", blurb = "A float tensor holds (level / divisor - mean) / std")]
    #[property(name = "mean", type = gst::Array, mutable_playing,
        get = |imp: &Self| imp.settings.snapshot().mean.0,
        set = |imp: &Self, list| imp.settings.set_nested(|settings| settings.mean = Numbers(list)),
        nick = "Mean", blurb = "One number, or three in the tensor's channel order (empty: 0)")]
    #[property(name = "std", type = gst::Array, mutable_playing,
        get = |imp: &Self| imp.settings.snapshot().std.0,
        set = |imp: &Self, list| imp.settings.set_nested(|settings| settings.std = Numbers(list)),
        nick = "Standard deviation", blurb = "One number, or three in the tensor's channel order (empty: 1)")]
    #[property(name = "matrix", get, set, member = matrix, type = MatrixChoice, default,
        mutable_playing, controllable, nick = "Matrix", blurb = "The colour matrix of YUV input")]
    #[property(name = "range", get, set, member = range, type = RangeChoice, default,
        mutable_playing, controllable, nick = "Range", blurb = "The range of YUV input's levels")]
    settings: Watched<Settings>,
}

/// The output's width and height, as far as the properties and `input` decide them.
fn fixed_sides(settings: &Settings, input: &gst::StructureRef) -> [Option<u32>; 2] {
    if !settings.trims_padding() {
        return [settings.width, settings.height].map(|side| Some(side).filter(|&side| side > 0));
    }
    let Some(size) = caps::size_of(input) else { return [None; 2] };
    let geometry = settings.geometry(settings.target(), caps::pixel_aspect_of(input));
    // Bad properties negotiate all the same, so that the plan can say what is wrong with them.
    let output = geometry
        .and_then(|geometry| geometry.place(size))
        .map_or(settings.target(), |placed| placed.output());
    [Some(output.width), Some(output.height)]
}

impl Operator for Settings {
    fn counterparts(
        &self,
        direction: gst::PadDirection,
        structure: &gst::StructureRef,
    ) -> Vec<gst::Structure> {
        let mut others = if direction == gst::PadDirection::Sink {
            let blue_first = self.channel_order == ChannelOrder::Bgr;
            let pictures = |reversed| {
                caps::video(
                    Format::RGB.into_iter().filter(|format| format.is_reversed() == reversed),
                )
            };
            let tensors = caps::tensors(self.layout.allowed());
            let mut outputs = vec![pictures(blue_first), pictures(!blue_first), tensors];
            for (name, side) in ["width", "height"].into_iter().zip(fixed_sides(self, structure)) {
                outputs
                    .iter_mut()
                    .for_each(|output| output.set_if_some(name, side.map(|side| side as i32)));
            }
            outputs
        } else {
            vec![caps::video(Format::all())]
        };
        if let Ok(framerate) = structure.value("framerate") {
            others.iter_mut().for_each(|other| other.set_value("framerate", framerate.clone()));
        }
        others
    }

    fn fixate(&self, output: &mut gst::StructureRef) {
        output.fixate_field_nearest_int("width", DEFAULT_SIDE as i32);
        output.fixate_field_nearest_int("height", DEFAULT_SIDE as i32);
        if output.has_field("pixel-aspect-ratio") {
            output.fixate_field_nearest_fraction("pixel-aspect-ratio", (1, 1));
        } else if output.name() == caps::VIDEO {
            output.set("pixel-aspect-ratio", gst::Fraction::new(1, 1));
        }
    }

    fn plan(&self, input: &VideoInput, output: Shape) -> Result<Box<dyn Plan>, PlanError> {
        let params = self.params(input, output.size())?;
        Ok(Box::new(letterbox::Letterbox::plan(&params, input.picture, output)?))
    }
}
