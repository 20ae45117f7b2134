//! `cudabatch` letterboxes the frames of many cameras into one tensor, in one launch.
//!
//! ```text
//! gst-launch-1.0 cudabatch name=b width=64 height=64 ! fakesink \
//!   videotestsrc num-buffers=30 ! b.sink_0  videotestsrc num-buffers=20 pattern=ball ! b.sink_1
//! ```

mod output;
mod packer;
mod pad;
mod schedule;
mod stats;

use std::marker::PhantomData;
use std::sync::LazyLock;
use std::time::Duration;

use cudavision_core::image::{MAX_BATCH, TensorLayout};
use cudavision_core::ops::letterbox::Tiling;
use gst::prelude::*;
use gst::subclass::prelude::*;
use parking_lot::Mutex;

use self::output::Output;
use self::pad::BatchPad;
use super::letterbox::properties::prelude::*;
use crate::base::live_mux::{self, Arrived, Due, LiveMux, Muxer, Rule};
use crate::base::{Stats, metadata};
use crate::caps;
use crate::error::Error;
use crate::meta::queries;

const DEFAULT_TIMEOUT: u32 = 40;
const DEFAULT_OVERLAP: f64 = 0.2;

#[derive(Clone, PartialEq)]
pub struct Batching {
    batch_size: u32,
    timeout: u32,
    tiles: Numbers,
    tile_overlap: f64,
}

impl Default for Batching {
    fn default() -> Self {
        Self {
            batch_size: 0,
            timeout: DEFAULT_TIMEOUT,
            tiles: Numbers::default(),
            tile_overlap: DEFAULT_OVERLAP,
        }
    }
}

glib::wrapper! {
    pub struct Batch(ObjectSubclass<Imp>)
        @extends LiveMux, gst::Element, gst::Object, @implements gst::ChildProxy;
}

with_letterbox_properties! {
    Batch,
    settings: Watched<Settings>,
    #[property(name = "batch-size", get, set, member = batch_size, type = u32, maximum = MAX_BATCH, mutable_playing,
        nick = "Batch size", blurb = "The tensor's slots (0: what downstream asks for, else those of the pads linked at the start)")]
    #[property(name = "timeout", get, set, member = timeout, type = u32, default = DEFAULT_TIMEOUT, mutable_playing,
        nick = "Timeout", blurb = "How many milliseconds a live frame waits for the other cameras")]
    #[property(name = "tiles", type = gst::Array, mutable_playing,
        get = |imp: &Self| imp.batching.snapshot().tiles.to_array(),
        set = |imp: &Self, list| imp.batching.set_nested(|batching| batching.tiles = Numbers::new(list)),
        nick = "Tiles", blurb = "A grid of further slots for each frame, as <columns,rows> (empty: none)")]
    #[property(name = "tile-overlap", get, set, member = tile_overlap, type = f64, minimum = 0.0,
        maximum = Tiling::MAX_OVERLAP, default = DEFAULT_OVERLAP, mutable_playing,
        nick = "Tile overlap", blurb = "The share of a tile's side that it has in common with its neighbour")]
    batching: Watched<Batching>,
    #[property(get = |imp: &Self| Stats(imp.base().inbox().read(stats::of)),
        nick = "Statistics", blurb = "The frames, drops and age of each camera")]
    stats: PhantomData<Stats>,
    /// The batching thread's, unless that is stopped.
    output: Mutex<Output>,
}

#[glib::object_subclass]
impl ObjectSubclass for Imp {
    const NAME: &'static str = "GstCudaVisionBatch";
    type Type = Batch;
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
            "CUDA batcher",
            "Muxer/Converter/Video/Scaler/Hardware",
            "Letterboxes the frames of many cameras into one tensor"
        )
    }

    fn pad_templates() -> &'static [gst::PadTemplate] {
        static TEMPLATES: LazyLock<[gst::PadTemplate; 2]> = LazyLock::new(|| {
            live_mux::templates(BatchPad::static_type(), &[caps::batches(&TensorLayout::ALL)])
        });
        &*TEMPLATES
    }
}

impl Muxer for Imp {
    fn rule(&self) -> Rule<Arrived> {
        schedule::due
    }

    fn timeout(&self) -> Duration {
        Duration::from_millis(self.batching.snapshot().timeout.into())
    }

    fn latency(&self) -> Duration {
        self.timeout()
    }

    fn original_caps(&self, source: u32) -> Option<gst::Caps> {
        let pad = self.obj().static_pad(&format!("sink_{source}"))?;
        queries::original_caps_ahead_of(&pad, 0).or_else(|| pad.current_caps())
    }

    fn reset(&self) {
        *self.output.lock() = Output::new(self);
    }

    fn process(&self, due: Due) -> Result<(), Error> {
        self.output.lock().process(self, due)
    }
}
