//! `cudamosaic` puts many cameras on one picture, in one launch and at a steady rate.
//!
//! ```text
//! gst-launch-1.0 cudamosaic name=m width=640 height=180 columns=2 ! fakesink \
//!   videotestsrc num-buffers=30 ! m.sink_0  videotestsrc num-buffers=20 pattern=ball ! m.sink_1
//! ```

mod output;
mod schedule;
mod wall;

use std::sync::LazyLock;
use std::time::Duration;

use cudavision_core::image::{Format, Interpolation, MAX_SIDE};
use gst::prelude::*;
use gst::subclass::prelude::*;
use parking_lot::Mutex;

use self::output::Output;
use crate::base::live_mux::{self, Arrived, Due, LiveMux, Muxer, Rule};
use crate::base::{Watched, metadata};
use crate::caps;
use crate::error::Error;

const DEFAULT_TIMEOUT: u32 = 3000;

#[derive(Clone, Copy, PartialEq)]
struct Settings {
    width: u32,
    height: u32,
    columns: u32,
    interpolation: Interpolation,
    timeout: u32,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            width: 0,
            height: 0,
            columns: 0,
            interpolation: Interpolation::Linear,
            timeout: DEFAULT_TIMEOUT,
        }
    }
}

glib::wrapper! {
    pub struct Mosaic(ObjectSubclass<Imp>)
        @extends LiveMux, gst::Element, gst::Object, @implements gst::ChildProxy;
}

#[derive(Default, glib::Properties)]
#[properties(wrapper_type = Mosaic)]
pub struct Imp {
    #[property(name = "width", get, set, member = width, type = u32, maximum = MAX_SIDE, mutable_playing,
        nick = "Width", blurb = "The picture's width (0: what downstream asks for, else 16:9 to the height, else 1920)")]
    #[property(name = "height", get, set, member = height, type = u32, maximum = MAX_SIDE, mutable_playing,
        nick = "Height", blurb = "The picture's height (0: what downstream asks for, else 16:9 to the width)")]
    #[property(name = "columns", get, set, member = columns, type = u32, maximum = MAX_SIDE, mutable_playing,
        nick = "Columns", blurb = "The cells in each row (0: what shows 16:9 cameras largest)")]
    #[property(name = "interpolation", get, set, member = interpolation, type = Interpolation, default,
        mutable_playing, nick = "Interpolation", blurb = "How to resize")]
    #[property(name = "timeout", get, set, member = timeout, type = u32, default = DEFAULT_TIMEOUT, mutable_playing,
        nick = "Timeout", blurb = "Milliseconds with no frame after which a camera's cell says so (0: never)")]
    settings: Watched<Settings>,
    /// The output thread's, unless that is stopped.
    output: Mutex<Output>,
}

#[glib::object_subclass]
impl ObjectSubclass for Imp {
    const NAME: &'static str = "GstCudaVisionMosaic";
    type Type = Mosaic;
    type ParentType = LiveMux;
}

#[glib::derived_properties]
impl ObjectImpl for Imp {}

impl GstObjectImpl for Imp {}

/// NV12 comes first, since encoders take it and it is the smallest.
fn outputs() -> [gst::Structure; 2] {
    let mut nv12 = caps::video([Format::Nv12]);
    for side in ["width", "height"] {
        nv12.set(side, gst::IntRange::with_step(2, MAX_SIDE as i32, 2));
    }
    [nv12, caps::video(Format::RGB)]
}

impl ElementImpl for Imp {
    fn metadata() -> Option<&'static gst::subclass::ElementMetadata> {
        metadata!(
            "CUDA mosaic",
            "Filter/Editor/Video/Compositor/Hardware",
            "Puts the frames of many cameras on one picture"
        )
    }

    fn pad_templates() -> &'static [gst::PadTemplate] {
        static TEMPLATES: LazyLock<[gst::PadTemplate; 2]> =
            LazyLock::new(|| live_mux::templates(gst::Pad::static_type(), &outputs()));
        &*TEMPLATES
    }
}

impl Muxer for Imp {
    fn rule(&self) -> Rule<Arrived> {
        schedule::due
    }

    fn timeout(&self) -> Duration {
        Duration::from_millis(self.settings.snapshot().timeout.into())
    }

    fn reset(&self) {
        *self.output.lock() = Output::default();
    }

    fn process(&self, due: Due) -> Result<(), Error> {
        match due {
            Due::Output => {
                self.output.lock().process(self.obj().upcast_ref(), self.settings.snapshot())
            }
            Due::EndOfStream => Err(Error::Flow(gst::FlowError::Eos)),
            Due::End(_) | Due::Nothing(_) => Ok(()),
        }
    }
}
