//! `cudamorph` erodes, dilates, and does what is built from those.
//!
//! ```text
//! gst-launch-1.0 videotestsrc num-buffers=30 ! cudamorph operation=open shape=ellipse kernel-size=5 ! fakesink
//! ```

use cudavision_core::image::{Family, Format, Shape, Size};
use cudavision_core::ops::morph::{
    self, Adaptive, Border, ElementShape, Filter, MAX_ADAPTIVE_WINDOW, MAX_ANGLE, MAX_ELEMENT_SIDE,
    MAX_ITERATIONS, Operation, Step, Threshold, syntax,
};
use cudavision_core::ops::{Plan, PlanError};
use gst::prelude::*;
use gst::subclass::prelude::*;

use crate::base::{Operator, Watched, video_filter_element};
use crate::caps;
use crate::caps::VideoInput;

const DEFAULT_KERNEL_SIZE: u32 = Filter::DEFAULT.size.width;
const DEFAULT_DEVIATION: u32 = Filter::DEFAULT.adaptive_deviation as u32;
const MAX_LEVEL: u32 = u16::MAX as u32;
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
    angle: f64,
    mask: Option<String>,
    weights: Option<String>,
    adaptive: Adaptive,
    adaptive_window: u32,
    adaptive_deviation: u32,
    threshold: i32,
    steps: Option<String>,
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
            angle: 0.0,
            mask: None,
            weights: None,
            adaptive: Adaptive::None,
            adaptive_window: 0,
            adaptive_deviation: DEFAULT_DEVIATION,
            threshold: -1,
            steps: None,
        }
    }
}

fn if_set(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !syntax::is_blank(text))
}

impl Settings {
    fn steps(&self) -> Result<Vec<Step>, PlanError> {
        let filter = self.filter()?;
        let mut steps = match if_set(&self.steps) {
            Some(text) => syntax::steps(text, &filter)?,
            None => vec![Step::Filter(filter)],
        };
        steps.extend(self.threshold.try_into().map(Threshold::Level).map(Step::Threshold));
        Ok(steps)
    }

    fn filter(&self) -> Result<Filter, PlanError> {
        let side = |given| if given == 0 { self.kernel_size } else { given };
        Ok(Filter {
            operation: self.operation,
            shape: self.shape,
            size: Size::new(side(self.kernel_width), side(self.kernel_height)),
            anchor: (self.anchor_x.try_into().ok(), self.anchor_y.try_into().ok()),
            iterations: self.iterations,
            border: self.border,
            border_value: self.border_value as u16,
            angle: self.angle,
            mask: if_set(&self.mask).map(syntax::mask).transpose()?,
            weights: if_set(&self.weights).map(syntax::weights).transpose()?,
            adaptive: self.adaptive,
            adaptive_window: self.adaptive_window,
            adaptive_deviation: self.adaptive_deviation as u16,
        })
    }
}

/// Their luma must be unpacked before it is filtered, which costs two more passes.
const PACKED_YUV: [Format; 3] = [Format::Yuy2, Format::Uyvy, Format::P010];

fn formats() -> impl Iterator<Item = Format> {
    let plain = Format::PLANAR_YUV.into_iter().chain(Format::RGB);
    plain.chain([Format::Gray8, Format::Gray16]).chain(PACKED_YUV)
}

/// `structure`, split if need be so that a source with a choice picks a packed format last.
fn with_packed_yuv_last(structure: &gst::StructureRef) -> Vec<gst::Structure> {
    let (packed, plain): (Vec<_>, Vec<_>) =
        caps::formats_of(structure).partition(|format| PACKED_YUV.contains(format));
    if packed.is_empty() || plain.is_empty() {
        return vec![structure.to_owned()];
    }
    let narrowed = |formats| {
        let only = gst::Structure::builder(caps::VIDEO).field("format", caps::format_list(formats));
        structure.intersect(&only.build())
    };
    [plain, packed].into_iter().filter_map(narrowed).collect()
}

video_filter_element! {
    Morph(Imp),
    title: "CUDA morphology",
    class: "Filter/Effect/Video/Hardware",
    description: "Erodes, dilates, opens, closes and thresholds as OpenCV does",
    sink: [caps::video(formats()), caps::grey_batches()],
    src: [caps::video(formats()), caps::grey_batches()],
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
    #[property(name = "border-value", get, set, member = border_value, type = u32, maximum = MAX_LEVEL,
        mutable_playing, controllable, nick = "Border value", blurb = "The level of a constant border")]
    #[property(name = "angle", get, set, member = angle, type = f64, minimum = -MAX_ANGLE, maximum = MAX_ANGLE,
        mutable_playing, controllable, nick = "Angle", blurb = "Turns the element anticlockwise, in degrees")]
    #[property(name = "mask", get, set, member = mask, type = Option<String>, mutable_playing,
        nick = "Mask", blurb = "The element's cells, such as 010/111/010; for hitmiss, - must be background")]
    #[property(name = "weights", get, set, member = weights, type = Option<String>, mutable_playing,
        nick = "Weights", blurb = "What each cell adds when dilating and subtracts when eroding, such as 0,5,0/5,9,5/0,5,0")]
    #[property(name = "adaptive", get, set, member = adaptive, type = Adaptive, default,
        mutable_playing, controllable, nick = "Adaptive", blurb = "How the element follows the picture")]
    #[property(name = "adaptive-window", get, set, member = adaptive_window, type = u32, maximum = MAX_ADAPTIVE_WINDOW,
        mutable_playing, controllable, nick = "Adaptive window",
        blurb = "The side of the square that an adaptive element looks at (0: 1.5 times the element's)")]
    #[property(name = "adaptive-deviation", get, set, member = adaptive_deviation, type = u32,
        minimum = 1, maximum = MAX_LEVEL, default = DEFAULT_DEVIATION, mutable_playing, controllable,
        nick = "Adaptive deviation", blurb = "The standard deviation at which adaptive=size leaves one cell")]
    #[property(name = "threshold", get, set, member = threshold, type = i32,
        minimum = -1, maximum = MAX_LEVEL as i32, default = -1, mutable_playing, controllable,
        nick = "Threshold", blurb = "Results above this level turn white, and the others black (-1: off; white is 1023 in P010)")]
    #[property(name = "steps", get, set, member = steps, type = Option<String>, mutable_playing,
        nick = "Steps", blurb = "A chain in place of operation, such as: open ellipse 5x5; threshold otsu; close rect 9x9")]
    settings: Watched<Settings>,
}

impl Operator for Settings {
    fn transform_caps(
        &self,
        direction: gst::PadDirection,
        structure: &gst::StructureRef,
    ) -> Vec<gst::Structure> {
        if structure.name() == caps::TENSORS {
            return vec![structure.to_owned()];
        }
        let mut formats = caps::formats_of(structure);
        let luma_only = match direction {
            gst::PadDirection::Sink => formats
                .any(|format| format.family() == Family::Yuv)
                .then(|| caps::reformatted(structure, [Format::Gray8])),
            _ => formats.any(|format| format == Format::Gray8).then(|| {
                caps::reformatted(structure, Format::PLANAR_YUV.into_iter().chain(PACKED_YUV))
            }),
        };
        [structure].into_iter().chain(luma_only.as_deref()).flat_map(with_packed_yuv_last).collect()
    }

    fn plan(&self, input: &VideoInput, output: Shape) -> Result<Box<dyn Plan>, PlanError> {
        Ok(Box::new(match output {
            Shape::Picture(output) => {
                morph::Morph::plan(&self.steps()?, input.picture, output.format)?
            }
            Shape::Tensor(tensor) => morph::Morph::plan_batch(&self.steps()?, tensor)?,
            Shape::Labels(_) => unreachable!("the caps have none"),
        }))
    }
}
