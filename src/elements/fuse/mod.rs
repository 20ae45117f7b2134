//! `cudafuse` makes one picture of what several sensors see.
//!
//! ```text
//! gst-launch-1.0 cudafuse name=f ! fakesink  videotestsrc num-buffers=30 ! f.sink_0 \
//!   videotestsrc num-buffers=9 pattern=ball ! video/x-raw,format=GRAY16_LE,width=160,height=120,framerate=9/1 ! f.sink_1
//! ```

mod output;
mod pad;
mod schedule;

use std::sync::LazyLock;
use std::time::Duration;

use cudavision_core::image::Format;
use cudavision_core::ops::fuse::{MAX_LEVELS, MAX_SENSORS, Method, Rule};
use gst::prelude::*;
use gst::subclass::prelude::*;
use parking_lot::Mutex;

use self::output::Output;
use self::pad::FusePad;
use crate::base::live_mux::{self, Arrived, Due, LiveMux, Muxer};
use crate::base::{Watched, metadata};
use crate::caps;
use crate::error::Error;

const DEFAULT_LEVELS: u32 = 6;
const DEFAULT_TIMEOUT: u32 = 1000;

#[derive(Clone, PartialEq)]
struct Settings {
    method: Method,
    rule: Rule,
    levels: u32,
    timeout: u32,
}

impl Default for Settings {
    fn default() -> Self {
        let (method, rule) = Default::default();
        Self { method, rule, levels: DEFAULT_LEVELS, timeout: DEFAULT_TIMEOUT }
    }
}

glib::wrapper! {
    pub struct Fuse(ObjectSubclass<Imp>)
        @extends LiveMux, gst::Element, gst::Object, @implements gst::ChildProxy;
}

#[derive(Default, glib::Properties)]
#[properties(wrapper_type = Fuse)]
pub struct Imp {
    #[property(name = "method", get, set, member = method, type = Method, default, mutable_playing,
        nick = "Method", blurb = "How the pictures become one")]
    #[property(name = "rule", get, set, member = rule, type = Rule, default, mutable_playing, controllable,
        nick = "Rule", blurb = "For laplacian and wavelet, how detail is chosen")]
    #[property(name = "levels", get, set, member = levels, type = u32, minimum = 1, maximum = MAX_LEVELS,
        default = DEFAULT_LEVELS, mutable_playing, controllable,
        nick = "Levels", blurb = "How many scales are told apart, the coarsest included")]
    #[property(name = "timeout", get, set, member = timeout, type = u32, minimum = 1, default = DEFAULT_TIMEOUT,
        mutable_playing, nick = "Timeout", blurb = "After so many milliseconds with no frame, a live sensor is lost")]
    settings: Watched<Settings>,
    /// The output thread's, unless that is stopped.
    output: Mutex<Output>,
}

#[glib::object_subclass]
impl ObjectSubclass for Imp {
    const NAME: &'static str = "GstCudaVisionFuse";
    type Type = Fuse;
    type ParentType = LiveMux;
}

#[glib::derived_properties]
impl ObjectImpl for Imp {}

impl GstObjectImpl for Imp {}

impl Imp {
    fn base(&self) -> LiveMux {
        self.obj().clone().upcast()
    }
}

impl ElementImpl for Imp {
    fn metadata() -> Option<&'static gst::subclass::ElementMetadata> {
        metadata!(
            "CUDA fusion",
            "Filter/Editor/Video/Compositor/Hardware",
            "Fuses visible and thermal cameras, sharpens colour with a grey picture, or stitches views"
        )
    }

    fn pad_templates() -> &'static [gst::PadTemplate] {
        static TEMPLATES: LazyLock<[gst::PadTemplate; 2]> = LazyLock::new(|| {
            let formats = Format::all().filter(|&it| Method::Laplacian.output_format(it) == it);
            live_mux::templates(FusePad::static_type(), &[caps::video(formats)])
        });
        &*TEMPLATES
    }
}

impl Muxer for Imp {
    fn rule(&self) -> live_mux::Rule<Arrived> {
        schedule::due
    }

    fn timeout(&self) -> Duration {
        Duration::from_millis(self.settings.snapshot().timeout.into())
    }

    fn max_sources(&self) -> u32 {
        MAX_SENSORS as u32
    }

    fn reset(&self) {
        *self.output.lock() = Output::default();
    }

    fn process(&self, due: Due) -> Result<(), Error> {
        self.turn(&mut self.output.lock(), due)
    }
}
