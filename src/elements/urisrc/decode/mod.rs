//! The last stage: from compressed frames to upright, progressive pictures.

pub mod admission;
pub mod bin;
pub mod decoders;
mod deinterlacer;
mod ledger;
pub mod sessions;
mod turner;
pub mod upright;

use std::sync::Arc;

use cudavision_core::ops::jpeg::KeptOpen;
use cudavision_core::ops::orient::Orientation;
use gst::prelude::*;
use parking_lot::Mutex;

use self::admission::Admission;
use self::decoders::{Decoders, is_video_decoder};
use super::feed::Feed;
use super::stage::{link, make, pad};

/// Makes `parsebin` or `decodebin` try only the factories that `is_allowed` accepts for a stream.
pub fn choose_factories(
    bin: &gst::Element,
    is_allowed: impl Fn(&gst::ElementFactory, &gst::Caps) -> bool + Send + Sync + 'static,
) {
    bin.connect("autoplug-select", false, move |values| {
        let answers =
            glib::EnumClass::with_type(glib::Type::from_name("GstAutoplugSelectResult")?)?;
        let asked = values[3].get().ok().zip(values[2].get().ok());
        let is_allowed = asked.is_some_and(|(factory, caps)| is_allowed(factory, caps));
        answers.to_value_by_nick(if is_allowed { "try" } else { "skip" })
    });
}

/// `next` is the pad that the first video stream is linked to.
fn decoder(
    decoders: Decoders,
    nvjpeg: KeptOpen,
    next: gst::Pad,
    admission: Arc<Admission>,
) -> Result<gst::Element, String> {
    let decoder = make("decodebin")?;
    let video = gst::Caps::builder("video/x-raw").any_features().build();
    decoder.set_properties(&[("caps", &video), ("expose-all-streams", &false)]);
    decoder.connect("autoplug-sort", false, move |values| {
        let offered = values[3].get::<&glib::ValueArray>().ok()?;
        let mut sorted: Vec<gst::ElementFactory> =
            offered.iter().filter_map(|factory| factory.get().ok()).collect();
        // The parser takes its stream format from the first, even if that is never tried.
        sorted.sort_by_key(|factory| decoders.place_of(factory).unwrap_or(u8::MAX));
        Some(glib::ValueArray::new(sorted).into())
    });
    let asked = admission.clone();
    choose_factories(&decoder, move |factory, caps| asked.allows(factory, caps));
    let bin = decoder.downcast_ref::<gst::Bin>().expect("decodebin is a bin");
    bin.connect_element_added(move |_, element| {
        decoders.configure(element, &nvjpeg);
        admission.limit_threads(element);
        admission.limit_errors(element);
    });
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
    pub admission: Arc<Admission>,
}

impl Decode {
    /// Adds the stage to `bin`, with its frames going to `next`.
    pub fn new(
        bin: &gst::Bin,
        feed: &Arc<Feed>,
        decoders: Decoders,
        nvjpeg: KeptOpen,
        orientation: Arc<Mutex<Orientation>>,
        next: &gst::Pad,
    ) -> Result<Self, String> {
        // `videoconvert` passes through any format that downstream accepts, in CUDA memory too.
        let (converter, admission) =
            (make("videoconvert")?, Admission::new(feed.clone(), decoders));
        let decoder = decoder(decoders, nvjpeg, pad(&converter, "sink"), admission.clone())?;
        let told = admission.clone();
        pad(&converter, "sink").add_probe(gst::PadProbeType::BUFFER, move |_, _| {
            told.note_frame();
            gst::PadProbeReturn::Ok
        });
        bin.add_many([&decoder, &converter]).map_err(|error| error.to_string())?;
        link(&pad(&converter, "src"), next);
        upright::add_when_needed(&converter, orientation, decoders);
        Ok(Self { input: pad(&decoder, "sink"), admission })
    }
}
