//! `cudablobs` finds the connected components of a mask, and adds a region for each.
//!
//! ```text
//! gst-launch-1.0 videotestsrc num-buffers=3 pattern=ball ! cudamorph steps="threshold 128" \
//!   ! cudablobs min-area=10 ! cudaregions2json ! fakesink
//! ```

use cudavision_core::image::{ElementType, Format, Shape};
use cudavision_core::ops::blobs::{self, MAX_BLOBS, Params};
use cudavision_core::ops::{Plan, PlanError};
use gst::prelude::*;
use gst::subclass::prelude::*;

use crate::base::{Operator, Watched, video_filter_element};
use crate::caps;
use crate::caps::VideoInput;

const DEFAULT_MAX_BLOBS: u32 = 4096;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstCudaVisionConnectivity")]
pub enum Connectivity {
    #[enum_value(name = "Pixels join by their sides", nick = "4")]
    Four = 4,
    #[default]
    #[enum_value(name = "Pixels join by their corners too", nick = "8")]
    Eight = 8,
}

#[derive(Clone, PartialEq)]
struct Settings {
    connectivity: Connectivity,
    min_area: u32,
    max_area: u32,
    max_blobs: u32,
}

impl Default for Settings {
    fn default() -> Self {
        let connectivity = Connectivity::Eight;
        Self { connectivity, min_area: 1, max_area: 0, max_blobs: DEFAULT_MAX_BLOBS }
    }
}

video_filter_element! {
    Blobs(Imp),
    title: "CUDA blobs",
    class: "Filter/Analyzer/Video/Hardware",
    description: "Finds and measures the connected components of a mask, as OpenCV does",
    sink: [caps::video([Format::Gray8]), caps::grey_batches()],
    src: [caps::video([Format::Gray8]), caps::labels(), caps::grey_batches()],
}

#[derive(Default, glib::Properties)]
#[properties(wrapper_type = Blobs)]
pub struct Imp {
    #[property(name = "connectivity", get, set, member = connectivity, type = Connectivity, default,
        mutable_playing, controllable, nick = "Connectivity", blurb = "How many neighbours a pixel has")]
    #[property(name = "min-area", get, set, member = min_area, type = u32, default = 1,
        mutable_playing, controllable, nick = "Least area", blurb = "Blobs with fewer pixels of the mask are left out")]
    #[property(name = "max-area", get, set, member = max_area, type = u32, mutable_playing, controllable,
        nick = "Most area", blurb = "Blobs with more pixels of the mask are left out (0: no limit)")]
    #[property(name = "max-blobs", get, set, member = max_blobs, type = u32, minimum = 1, maximum = MAX_BLOBS,
        default = DEFAULT_MAX_BLOBS, mutable_playing, controllable,
        nick = "Most blobs", blurb = "A longer list is cut, and its regions say truncated")]
    settings: Watched<Settings>,
}

impl Operator for Settings {
    fn transform_caps(
        &self,
        direction: gst::PadDirection,
        structure: &gst::StructureRef,
    ) -> Vec<gst::Structure> {
        let like_it = |mut other: gst::Structure| {
            caps::copy_fields(structure, &mut other, &["width", "height", "framerate"]);
            other
        };
        match direction {
            _ if structure.get("types") == Ok(ElementType::Uint8.name()) => {
                vec![structure.to_owned()]
            }
            gst::PadDirection::Sink => vec![structure.to_owned(), like_it(caps::labels())],
            _ if structure.name() == caps::VIDEO => vec![structure.to_owned()],
            _ => vec![like_it(caps::video([Format::Gray8]))],
        }
    }

    fn plan(&self, input: &VideoInput, output: Shape) -> Result<Box<dyn Plan>, PlanError> {
        let params = Params {
            has_diagonals: self.connectivity == Connectivity::Eight,
            min_area: self.min_area,
            max_area: if self.max_area == 0 { u32::MAX } else { self.max_area },
            max_blobs: self.max_blobs,
            paints_labels: matches!(output, Shape::Labels(_)),
        };
        let slots = if let Shape::Tensor(masks) = output { masks.batch } else { 1 };
        Ok(Box::new(blobs::Blobs::plan(params, input.picture.size, slots)?))
    }
}
