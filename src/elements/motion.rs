//! `cudamotion` turns video, or each slot of a batch, into a mask of what moves.
//!
//! ```text
//! gst-launch-1.0 videotestsrc num-buffers=30 pattern=ball ! cudamotion scale=0.5 ! cudamorph operation=open \
//!   ! cudablobs min-area=50 ! cudarestore ! cudaoverlay ! fakesink
//! ```

use cudavision_core::image::{Format, Shape, Tensor};
use cudavision_core::ops::motion::{self, BatchMotion, MAX_SCALE, MAX_THRESHOLD, Params};
use cudavision_core::ops::{Plan, PlanError};
use glib::property::PropertySetNested;
use gst::prelude::*;
use gst::subclass::prelude::*;

use super::numbers::Numbers;
use crate::base::{Operator, Watched, video_filter_element};
use crate::caps;
use crate::caps::VideoInput;

const DEFAULT_THRESHOLD: f64 = 4.0;
const DEFAULT_MIN_DIFFERENCE: u32 = 16;
const DEFAULT_LEARNING_RATE: f64 = 0.02;
const DEFAULT_SCENE_CHANGE: f64 = 0.6;

#[derive(Clone, PartialEq)]
struct Settings {
    threshold: f64,
    min_difference: u32,
    learning_rate: f64,
    scale: f64,
    scene_change: f64,
    exclude: Numbers,
    keep_frames: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            threshold: DEFAULT_THRESHOLD,
            min_difference: DEFAULT_MIN_DIFFERENCE,
            learning_rate: DEFAULT_LEARNING_RATE,
            scale: 1.0,
            scene_change: DEFAULT_SCENE_CHANGE,
            exclude: Numbers::default(),
            keep_frames: true,
        }
    }
}

impl Settings {
    /// `scale` may be a factor (0.25) or a divisor (4). That is unambiguous, since a mask is never
    /// enlarged.
    fn divisor(&self) -> u32 {
        self.scale.max(self.scale.recip()).round() as u32
    }
}

video_filter_element! {
    Motion(Imp),
    title: "CUDA motion",
    class: "Filter/Analyzer/Video/Hardware",
    description: "Makes a mask of what differs from the learnt background",
    sink: [caps::video(Format::all()), caps::grey_batches()],
    src: [caps::video([Format::Gray8]), caps::grey_batches()],
}

#[derive(Default, glib::Properties)]
#[properties(wrapper_type = Motion)]
pub struct Imp {
    #[property(name = "threshold", get, set, member = threshold, type = f64, minimum = 0.0, maximum = MAX_THRESHOLD,
        default = DEFAULT_THRESHOLD, mutable_playing, controllable,
        nick = "Threshold", blurb = "A pixel moves if it is more than so many of its own deviations off")]
    #[property(name = "min-difference", get, set, member = min_difference, type = u32, minimum = 1, maximum = 255,
        default = DEFAULT_MIN_DIFFERENCE, mutable_playing, controllable,
        nick = "Least difference", blurb = "It must also be more than so many levels off")]
    #[property(name = "learning-rate", get, set, member = learning_rate, type = f64, minimum = 0.0, maximum = 1.0,
        default = DEFAULT_LEARNING_RATE, mutable_playing, controllable,
        nick = "Learning rate", blurb = "The weight of each new frame in the background")]
    #[property(name = "scale", get, set, member = scale, type = f64, minimum = 1.0 / f64::from(MAX_SCALE),
        maximum = MAX_SCALE.into(), default = 1.0, mutable_playing,
        nick = "Scale", blurb = "The mask's size, as a whole fraction of the frame's: 0.25 and 4 are both a quarter")]
    #[property(name = "scene-change", get, set, member = scene_change, type = f64, minimum = 0.0, maximum = 1.0,
        default = DEFAULT_SCENE_CHANGE, mutable_playing, controllable,
        nick = "Scene change", blurb = "If more than this share moves, the scene is learnt anew (1: never)")]
    #[property(name = "exclude", type = gst::Array, mutable_playing,
        get = |imp: &Self| imp.settings.snapshot().exclude.to_array(),
        set = |imp: &Self, list| imp.settings.set_nested(|settings| settings.exclude = Numbers::new(list)),
        nick = "Exclude", blurb = "Rectangles of the frame to ignore, as <<x,y,width,height>,...>")]
    #[property(name = "keep-frames", get, set, member = keep_frames, type = bool, default = true, mutable_playing,
        nick = "Keep frames", blurb = "Whether the original frames travel along, for cudarestore")]
    settings: Watched<Settings>,
}

impl Operator for Settings {
    fn transform_caps(
        &self,
        direction: gst::PadDirection,
        structure: &gst::StructureRef,
    ) -> Vec<gst::Structure> {
        let is_output = direction == gst::PadDirection::Sink;
        let mut other = match is_output {
            _ if structure.name() == caps::TENSORS => caps::grey_batches(),
            true => caps::video([Format::Gray8]),
            false => caps::video(Format::all()),
        };
        caps::copy_fields(
            structure,
            &mut other,
            &["framerate", "pixel-aspect-ratio", "batch", "layout"],
        );
        if let Some(size) = caps::size_of(structure).filter(|_| is_output) {
            let mask = motion::mask_size(size, self.divisor());
            other.set("width", mask.width as i32);
            other.set("height", mask.height as i32);
        } else if self.divisor() == 1 {
            caps::copy_fields(structure, &mut other, &["width", "height"]);
        }
        vec![other]
    }

    fn keeps_frames(&self) -> bool {
        self.keep_frames
    }

    fn plan(&self, input: &VideoInput, output: Shape) -> Result<Box<dyn Plan>, PlanError> {
        let params = Params {
            scale: self.divisor(),
            threshold: self.threshold,
            min_difference: self.min_difference,
            learning_rate: self.learning_rate,
            scene_change: self.scene_change,
            excluded: self.exclude.excluded()?,
        };
        Ok(match output {
            Shape::Tensor(masks) => {
                Box::new(BatchMotion::plan(params, Tensor { size: input.picture.size, ..masks }))
            }
            _ => Box::new(motion::Motion::plan(&params, input.picture)?),
        })
    }
}
