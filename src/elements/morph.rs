//! `cudamorph` erodes, dilates, and does what is built from those.
//!
//! ```text
//! gst-launch-1.0 videotestsrc num-buffers=30 ! cudamorph operation=open shape=ellipse kernel-size=5 ! fakesink
//! ```

use gst::prelude::*;
use gst::subclass::prelude::*;

use crate::base::{Operator, VideoInput, Watched, caps, transform_element};
use crate::image::{Format, Shape, Size};
use crate::ops::morph::{self, Border, ElementShape, MAX_ELEMENT_SIDE, MAX_ITERATIONS, Operation};
use crate::ops::{Plan, PlanError};

const DEFAULT_KERNEL_SIZE: u32 = 3;
const MAX_ANCHOR: i32 = MAX_ELEMENT_SIDE as i32 - 1;

#[derive(Clone, PartialEq)]
struct Settings {
    operation: Operation,
    shape: ElementShape,
    kernel_size: u32,
    kernel_width: u32,
    kernel_height: u32,
    anchor_x: i32,
    anchor_y: i32,
    iterations: u32,
    border: Border,
    border_value: u32,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            operation: Operation::Erode,
            shape: ElementShape::Rect,
            kernel_size: DEFAULT_KERNEL_SIZE,
            kernel_width: 0,
            kernel_height: 0,
            anchor_x: -1,
            anchor_y: -1,
            iterations: 1,
            border: Border::Ignore,
            border_value: 0,
        }
    }
}

impl Settings {
    fn params(&self) -> morph::Params {
        let side = |given| if given == 0 { self.kernel_size } else { given };
        morph::Params {
            operation: self.operation,
            shape: self.shape,
            size: Size::new(side(self.kernel_width), side(self.kernel_height)),
            anchor: (self.anchor_x.try_into().ok(), self.anchor_y.try_into().ok()),
            iterations: self.iterations,
            border: self.border,
            border_value: self.border_value as u8,
        }
    }
}

fn formats() -> impl Iterator<Item = Format> {
    Format::PLANAR_YUV.into_iter().chain(Format::RGB).chain([Format::Gray8])
}

transform_element! {
    Morph(Imp),
    title: "CUDA morphology",
    class: "Filter/Effect/Video/Hardware",
    description: "Erodes, dilates, opens and closes as OpenCV does",
    sink: [caps::video(formats())],
    src: [caps::video(formats())],
}

#[derive(Default, glib::Properties)]
#[properties(wrapper_type = Morph)]
pub struct Imp {
    #[property(name = "operation", get, set, member = operation, type = Operation, default,
        mutable_playing, controllable, nick = "Operation", blurb = "What to do")]
    #[property(name = "shape", get, set, member = shape, type = ElementShape, default,
        mutable_playing, controllable, nick = "Shape", blurb = "The shape of the structuring element")]
    #[property(name = "kernel-size", get, set, member = kernel_size, type = u32,
        minimum = 1, maximum = MAX_ELEMENT_SIDE, default = DEFAULT_KERNEL_SIZE,
        mutable_playing, controllable, nick = "Kernel size", blurb = "The element's width and height")]
    #[property(name = "kernel-width", get, set, member = kernel_width, type = u32, maximum = MAX_ELEMENT_SIDE,
        mutable_playing, controllable, nick = "Kernel width", blurb = "The element's width (0: kernel-size)")]
    #[property(name = "kernel-height", get, set, member = kernel_height, type = u32, maximum = MAX_ELEMENT_SIDE,
        mutable_playing, controllable, nick = "Kernel height", blurb = "The element's height (0: kernel-size)")]
    #[property(name = "anchor-x", get, set, member = anchor_x, type = i32,
        minimum = -1, maximum = MAX_ANCHOR, default = -1, mutable_playing, controllable,
        nick = "Anchor x", blurb = "The element's column that lies on the pixel (-1: the middle)")]
    #[property(name = "anchor-y", get, set, member = anchor_y, type = i32,
        minimum = -1, maximum = MAX_ANCHOR, default = -1, mutable_playing, controllable,
        nick = "Anchor y", blurb = "The element's row that lies on the pixel (-1: the middle)")]
    #[property(name = "iterations", get, set, member = iterations, type = u32,
        maximum = MAX_ITERATIONS, default = 1, mutable_playing, controllable,
        nick = "Iterations", blurb = "How often each erosion and dilation is applied")]
    #[property(name = "border", get, set, member = border, type = Border, default,
        mutable_playing, controllable, nick = "Border", blurb = "What lies outside the picture")]
    #[property(name = "border-value", get, set, member = border_value, type = u32, maximum = 255,
        mutable_playing, controllable, nick = "Border value", blurb = "The level of a constant border")]
    settings: Watched<Settings>,
}

impl Operator for Settings {
    fn counterparts(
        &self,
        direction: gst::PadDirection,
        structure: &gst::StructureRef,
    ) -> Vec<gst::Structure> {
        let mut formats = caps::formats_of(structure);
        let luma_only = match direction {
            gst::PadDirection::Sink => formats
                .any(|format| Format::PLANAR_YUV.contains(&format))
                .then(|| caps::reformatted(structure, [Format::Gray8])),
            _ => formats
                .any(|format| format == Format::Gray8)
                .then(|| caps::reformatted(structure, Format::PLANAR_YUV)),
        };
        [structure.to_owned()].into_iter().chain(luma_only).collect()
    }

    fn plan(&self, input: &VideoInput, _output: Shape) -> Result<Box<dyn Plan>, PlanError> {
        Ok(Box::new(morph::Morph::plan(&self.params(), input.picture)?))
    }
}
