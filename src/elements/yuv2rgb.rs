//! `cudayuv2rgb` converts YUV, grey or another order of RGB to RGB.
//!
//! ```text
//! gst-launch-1.0 videotestsrc num-buffers=30 ! cudayuv2rgb ! video/x-raw,format=BGRx ! fakesink
//! ```

use cudavision_core::image::{Format, Shape};
use cudavision_core::ops::{Plan, PlanError, yuv2rgb};
use gst::prelude::*;
use gst::subclass::prelude::*;

use super::color::{MatrixChoice, RangeChoice, overridden};
use crate::base::{Operator, Watched, video_filter_element};
use crate::caps;
use crate::caps::VideoInput;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstCudaVisionChroma")]
pub enum Chroma {
    #[default]
    #[enum_value(name = "Repeat each sample, as OpenCV does", nick = "nearest")]
    Nearest,
    #[enum_value(name = "Interpolate, with the siting in the caps", nick = "linear")]
    Linear,
}

#[derive(Clone, Default, PartialEq)]
struct Settings {
    matrix: MatrixChoice,
    range: RangeChoice,
    chroma: Chroma,
}

video_filter_element! {
    Yuv2Rgb(Imp),
    title: "CUDA YUV to RGB",
    class: "Filter/Converter/Video/Hardware",
    description: "Converts YUV to RGB as OpenCV does",
    sink: [caps::video(Format::all())],
    src: [caps::video(Format::RGB)],
}

#[derive(Default, glib::Properties)]
#[properties(wrapper_type = Yuv2Rgb)]
pub struct Imp {
    #[property(name = "matrix", get, set, member = matrix, type = MatrixChoice, default,
        mutable_playing, controllable, nick = "Matrix", blurb = "The colour matrix of the input")]
    #[property(name = "range", get, set, member = range, type = RangeChoice, default,
        mutable_playing, controllable, nick = "Range", blurb = "The range of the input's levels")]
    #[property(name = "chroma", get, set, member = chroma, type = Chroma, default,
        mutable_playing, controllable, nick = "Chroma", blurb = "How chroma is enlarged")]
    settings: Watched<Settings>,
}

impl Operator for Settings {
    fn transform_caps(
        &self,
        direction: gst::PadDirection,
        structure: &gst::StructureRef,
    ) -> Vec<gst::Structure> {
        vec![match direction {
            gst::PadDirection::Sink => caps::reformatted(structure, Format::RGB),
            _ => caps::reformatted(structure, Format::all()),
        }]
    }

    fn plan(&self, input: &VideoInput, output: Shape) -> Result<Box<dyn Plan>, PlanError> {
        let Shape::Picture(output) = output else { unreachable!("the template has only video") };
        let colorimetry = overridden(input.colorimetry, self.matrix, self.range);
        let siting = (self.chroma == Chroma::Linear).then_some(input.siting);
        Ok(yuv2rgb::plan(input.picture, colorimetry, siting, output.format))
    }
}
