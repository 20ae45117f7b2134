//! `cudayuv2rgb` converts YUV to RGB.
//!
//! ```text
//! gst-launch-1.0 videotestsrc num-buffers=30 ! cudayuv2rgb ! video/x-raw,format=BGRx ! fakesink
//! ```

use gst::prelude::*;
use gst::subclass::prelude::*;

use super::color::{MatrixChoice, RangeChoice, overridden};
use crate::base::{Operator, VideoInput, Watched, caps, transform_element};
use crate::image::{Format, Shape};
use crate::ops::{Plan, PlanError, yuv2rgb};

#[derive(Clone, Default, PartialEq)]
struct Settings {
    matrix: MatrixChoice,
    range: RangeChoice,
}

transform_element! {
    Yuv2Rgb(Imp),
    title: "CUDA YUV to RGB",
    class: "Filter/Converter/Video/Hardware",
    description: "Converts YUV to RGB as OpenCV does",
    sink: [caps::video(yuv2rgb::Yuv2Rgb::INPUTS)],
    src: [caps::video(Format::RGB)],
}

#[derive(Default, glib::Properties)]
#[properties(wrapper_type = Yuv2Rgb)]
pub struct Imp {
    #[property(name = "matrix", get, set, member = matrix, type = MatrixChoice, default,
        mutable_playing, controllable, nick = "Matrix", blurb = "The colour matrix of the input")]
    #[property(name = "range", get, set, member = range, type = RangeChoice, default,
        mutable_playing, controllable, nick = "Range", blurb = "The range of the input's levels")]
    settings: Watched<Settings>,
}

impl Operator for Settings {
    fn counterparts(
        &self,
        direction: gst::PadDirection,
        structure: &gst::StructureRef,
    ) -> Vec<gst::Structure> {
        vec![match direction {
            gst::PadDirection::Sink => caps::reformatted(structure, Format::RGB),
            _ => caps::reformatted(structure, yuv2rgb::Yuv2Rgb::INPUTS),
        }]
    }

    fn plan(&self, input: &VideoInput, output: Shape) -> Result<Box<dyn Plan>, PlanError> {
        let Shape::Picture(output) = output else { unreachable!("the template has only video") };
        let colorimetry = overridden(input.colorimetry, self.matrix, self.range);
        Ok(Box::new(yuv2rgb::Yuv2Rgb::plan(colorimetry, input.picture.format, output.format)))
    }
}
