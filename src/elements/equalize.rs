//! `cudaequalize` raises a picture's contrast by equalising its histogram.
//!
//! ```text
//! gst-launch-1.0 videotestsrc num-buffers=30 ! cudaequalize method=clahe clip-limit=3 ! fakesink
//! ```

use cudavision_core::image::{Format, Shape};
use cudavision_core::ops::equalize::{self, MAX_TILES};
use cudavision_core::ops::{Plan, PlanError};
use gst::prelude::*;
use gst::subclass::prelude::*;

use crate::base::{Operator, Watched, video_filter_element};
use crate::caps;
use crate::caps::VideoInput;

const DEFAULT_CLIP_LIMIT: f64 = 2.0;
const DEFAULT_TILES: u32 = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstCudaVisionEqualization")]
pub enum Method {
    #[default]
    #[enum_value(name = "One histogram for the whole picture", nick = "global")]
    Global,
    #[enum_value(name = "A clipped histogram for each tile", nick = "clahe")]
    Clahe,
}

#[derive(Clone, PartialEq)]
struct Settings {
    method: Method,
    clip_limit: f64,
    tiles: u32,
}

impl Default for Settings {
    fn default() -> Self {
        Self { method: Method::Global, clip_limit: DEFAULT_CLIP_LIMIT, tiles: DEFAULT_TILES }
    }
}

fn formats() -> impl Iterator<Item = Format> {
    Format::PLANAR_YUV.into_iter().chain([Format::Gray8, Format::Gray16])
}

video_filter_element! {
    Equalize(Imp),
    title: "CUDA equalisation",
    class: "Filter/Effect/Video/Hardware",
    description: "Equalises the histogram of grey or luma, as OpenCV does",
    sink: [caps::video(formats())],
    src: [caps::video(formats())],
}

#[derive(Default, glib::Properties)]
#[properties(wrapper_type = Equalize)]
pub struct Imp {
    #[property(name = "method", get, set, member = method, type = Method, default,
        mutable_playing, controllable, nick = "Method", blurb = "The kind of equalisation")]
    #[property(name = "clip-limit", get, set, member = clip_limit, type = f64, minimum = 0.0, maximum = 65536.0,
        default = DEFAULT_CLIP_LIMIT, mutable_playing, controllable,
        nick = "Clip limit", blurb = "For clahe, how many times its even share a level may count (0: any)")]
    #[property(name = "tiles", get, set, member = tiles, type = u32, minimum = 1, maximum = MAX_TILES,
        default = DEFAULT_TILES, mutable_playing, controllable, nick = "Tiles", blurb = "For clahe, the tiles on each side")]
    settings: Watched<Settings>,
}

impl Operator for Settings {
    fn plan(&self, input: &VideoInput, _: Shape) -> Result<Box<dyn Plan>, PlanError> {
        Ok(Box::new(match self.method {
            Method::Global => equalize::Equalize::global(input.picture),
            Method::Clahe => equalize::Equalize::clahe(input.picture, self.tiles, self.clip_limit),
        }))
    }
}
