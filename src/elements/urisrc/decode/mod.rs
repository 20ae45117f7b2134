//! The last stage: from compressed frames to upright, progressive pictures.

pub mod bin;
pub mod decoders;
mod deinterlacer;
mod turner;
pub mod upright;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use cudavision_core::ops::jpeg::KeptOpen;
use cudavision_core::ops::orient::Orientation;
use gst::prelude::*;
use parking_lot::Mutex;

use self::decoders::{Decoders, is_video_decoder};
use super::stage::{link, make, pad};

/// Makes `parsebin` or `decodebin` try only the factories that `is_allowed` accepts.
pub fn choose_factories(
    bin: &gst::Element,
    is_allowed: impl Fn(&gst::ElementFactory) -> bool + Send + Sync + 'static,
) {
    bin.connect("autoplug-select", false, move |values| {
        let answers =
            glib::EnumClass::with_type(glib::Type::from_name("GstAutoplugSelectResult")?)?;
        let is_allowed = values[3].get::<&gst::ElementFactory>().is_ok_and(&is_allowed);
        answers.to_value_by_nick(if is_allowed { "try" } else { "skip" })
    });
}

/// `next` is the pad that the first video stream is linked to.
fn decoder(
    decoders: Decoders,
    nvjpeg: KeptOpen,
    next: gst::Pad,
    uses_gpu: Arc<AtomicBool>,
) -> Result<gst::Element, String> {
    let decoder = make("decodebin")?;
    let video = gst::Caps::builder("video/x-raw").any_features().build();
    decoder.set_properties(&[("caps", &video), ("expose-all-streams", &false)]);
    decoder.connect("autoplug-sort", false, move |values| {
        let offered = values[3].get::<&glib::ValueArray>().ok()?;
        let mut sorted: Vec<gst::ElementFactory> =
            offered.iter().filter_map(|factory| factory.get().ok()).collect();
        sorted.sort_by_key(|factory| decoders.place_of(factory));
        Some(glib::ValueArray::new(sorted).into())
    });
    choose_factories(&decoder, move |factory| {
        let is_allowed = decoders.place_of(factory).is_some();
        // The last decoder that is tried is the one in use.
        if is_allowed && is_video_decoder(factory) {
            uses_gpu.store(decoders.runs_on_gpu(factory), Ordering::Relaxed);
        }
        is_allowed
    });
    let bin = decoder.downcast_ref::<gst::Bin>().expect("decodebin is a bin");
    bin.connect_element_added(move |_, element| decoders.configure(element, &nvjpeg));
    let target = next.clone();
    decoder.connect("autoplug-query", false, move |values| {
        Some(ask_downstream(values, &target).into())
    });
    decoder.connect_pad_added(move |_, pad| _ = link(pad, &next));
    Ok(decoder)
}

/// Lets a decoder that is not linked yet see that downstream takes CUDA memory.
#[allow(
    unsafe_code,
    reason = "the signal lends a query to be answered, which a `Value` cannot say"
)]
fn ask_downstream(values: &[glib::Value], next: &gst::Pad) -> bool {
    let factory = values[2].get::<gst::Element>().ok().and_then(|element| element.factory());
    // SAFETY: the signal's last argument is a writable query, lent for the call.
    let query = unsafe {
        gst::QueryRef::from_mut_ptr(glib::gobject_ffi::g_value_get_boxed(values[3].as_ptr()).cast())
    };
    factory.is_some_and(|factory| is_video_decoder(&factory))
        && matches!(query.view(), gst::QueryView::Caps(_))
        && next.query(query)
}

pub struct Decode {
    pub input: gst::Pad,
    uses_gpu: Arc<AtomicBool>,
}

impl Decode {
    /// Adds the stage to `bin`, with its frames going to `next`.
    pub fn new(
        bin: &gst::Bin,
        decoders: Decoders,
        nvjpeg: KeptOpen,
        orientation: Arc<Mutex<Orientation>>,
        next: &gst::Pad,
    ) -> Result<Self, String> {
        // `videoconvert` passes through any format that downstream accepts, in CUDA memory too.
        let (converter, uses_gpu) = (make("videoconvert")?, Arc::<AtomicBool>::default());
        let decoder = decoder(decoders, nvjpeg, pad(&converter, "sink"), uses_gpu.clone())?;
        bin.add_many([&decoder, &converter]).map_err(|error| error.to_string())?;
        link(&pad(&converter, "src"), next);
        upright::add_when_needed(&converter, orientation, decoders);
        Ok(Self { input: pad(&decoder, "sink"), uses_gpu })
    }

    pub fn uses_gpu(&self) -> bool {
        self.uses_gpu.load(Ordering::Relaxed)
    }
}
