//! One try at a camera: a source, `decodebin` and `videoconvert`, in a bin whose state is ours alone.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use gst::prelude::*;

use super::Config;
use super::address::Kind;
use super::decoders::{Decoders, is_video_decoder};
use super::display::HeadlessBin;
use super::mjpeg::pass_over_odd_headers;
use crate::ops::jpeg::KeptOpen;

/// Long enough to say goodbye to a camera that answers.
const LONGEST_STOP: Duration = Duration::from_millis(500);

pub struct Attempt {
    parent: gst::Bin,
    bin: HeadlessBin,
    source: gst::Element,
    /// Takes the decoded frames.
    pub intake: gst::Pad,
    uses_gpu: Arc<AtomicBool>,
}

fn make(name: &str) -> Result<gst::Element, String> {
    gst::ElementFactory::make(name)
        .build()
        .map_err(|_| format!("GStreamer's {name} is not installed"))
}

/// Also gives what is missing, before any try.
pub fn check_installed(kind: &Kind) -> Result<(), String> {
    [source_name(kind), "decodebin", "videoconvert"]
        .into_iter()
        .try_for_each(|name| make(name).map(drop))
}

fn source_name(kind: &Kind) -> &'static str {
    match kind {
        Kind::Rtsp => "rtspsrc",
        Kind::Http => "souphttpsrc",
        Kind::File(_) => "filesrc",
    }
}

/// Its properties are set before it has a parent, which would pass their values on.
fn source(config: &Config) -> Result<gst::Element, String> {
    let (address, settings) = (&config.address, &config.settings);
    let source = make(source_name(&address.kind))?;
    match &address.kind {
        Kind::File(_) => {
            let handler = source.dynamic_cast_ref::<gst::URIHandler>().expect("filesrc is one");
            handler.set_uri(&address.location).map_err(|error| error.to_string())?;
        }
        Kind::Http => {
            // The watchdog and the retries are ours.
            source.set_properties(&[
                ("location", &address.location),
                ("retries", &0),
                ("timeout", &0u32),
            ]);
        }
        Kind::Rtsp => {
            source
                .set_properties(&[("location", &address.location), ("latency", &settings.latency)]);
            source.set_property_from_str("protocols", &settings.protocols.bits().to_string());
            // It must give up on UDP, and try TCP, before we give up on it.
            if settings.timeout > 0 {
                source.set_property("timeout", u64::from(settings.timeout) * 1000 / 3);
            }
            let has_video = AtomicBool::new(false);
            source.connect("select-stream", false, move |values| {
                let caps = values[2].get::<gst::Caps>().ok();
                let is_video = caps.is_some_and(|caps| {
                    caps.iter().any(|fields| fields.get("media") == Ok("video"))
                });
                Some((is_video && !has_video.swap(true, Ordering::Relaxed)).into())
            });
        }
    }
    if let Some((user, password)) = &address.login {
        source.set_properties(&[("user-id", user), ("user-pw", password)]);
    }
    Ok(source)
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
    let answers =
        glib::Type::from_name("GstAutoplugSelectResult").ok_or("decodebin lacks its types")?;
    decoder.connect("autoplug-select", false, move |values| {
        let factory = values[3].get::<&gst::ElementFactory>().ok();
        let place = factory.and_then(|factory| decoders.place_of(factory));
        // The last decoder that is tried is the one in use.
        if let Some(factory) =
            factory.filter(|factory| place.is_some() && is_video_decoder(factory))
        {
            uses_gpu.store(decoders.runs_on_gpu(factory), Ordering::Relaxed);
        }
        glib::EnumClass::with_type(answers)?.to_value_by_nick(if place.is_some() {
            "try"
        } else {
            "skip"
        })
    });
    let bin = decoder.downcast_ref::<gst::Bin>().expect("decodebin is a bin");
    bin.connect_element_added(move |_, element| decoders.configure(element, &nvjpeg));
    let target = next.clone();
    decoder.connect("autoplug-query", false, move |values| {
        Some(ask_downstream(values, &target).into())
    });
    decoder.connect_pad_added(move |_, pad| _ = pad.link(&next));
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

impl Attempt {
    /// Its errors reach `parent` as messages.
    pub fn new(
        parent: &gst::Bin,
        config: &Config,
        decoders: Decoders,
        nvjpeg: KeptOpen,
        intake: gst::Pad,
    ) -> Result<Self, String> {
        let pad =
            |element: &gst::Element, name| element.static_pad(name).expect("it always has it");
        // It lets all that downstream takes pass untouched, in CUDA memory too.
        let converter = make("videoconvert")?;
        let uses_gpu = Arc::<AtomicBool>::default();
        let (source, decoder) = (
            source(config)?,
            decoder(decoders, nvjpeg, pad(&converter, "sink"), uses_gpu.clone())?,
        );

        let bin: HeadlessBin = glib::Object::builder().property("async-handling", true).build();
        bin.set_locked_state(true);
        bin.add_many([&source, &decoder, &converter]).map_err(|error| error.to_string())?;
        config.context.iter().for_each(|context| bin.set_context(context));
        if config.address.kind == Kind::Http {
            pass_over_odd_headers(&pad(&source, "src"), decoder.clone());
        }
        let encoded = pad(&decoder, "sink");
        match source.static_pad("src") {
            Some(output) => drop(output.link(&encoded)),
            None => drop(source.connect_pad_added(move |_, output| _ = output.link(&encoded))),
        }
        intake.set_active(true).map_err(|error| error.to_string())?;
        pad(&converter, "src")
            .link_full(&intake, gst::PadLinkCheck::empty())
            .map_err(|error| error.to_string())?;
        parent.add(&bin).map_err(|error| error.to_string())?;
        Ok(Self { parent: parent.clone(), bin, source, intake, uses_gpu })
    }

    pub fn play(&self) -> bool {
        self.bin.set_state(gst::State::Playing).is_ok()
    }

    pub fn rewind(&self) -> bool {
        use gst::{SeekFlags, SeekType};
        let (start, stop) = (Some(gst::ClockTime::ZERO), gst::ClockTime::NONE);
        self.intake.push_event(gst::event::Seek::new(
            1.0,
            SeekFlags::FLUSH,
            SeekType::Set,
            start,
            SeekType::None,
            stop,
        ))
    }

    pub fn uses_gpu(&self) -> bool {
        self.uses_gpu.load(Ordering::Relaxed)
    }
}

/// `rtspsrc` misses a stop that comes just as it connects, and then waits up to 20 s for the
/// camera's answer. Such a source is left to finish by itself.
fn stop_in_time(source: &gst::Element) {
    let (running, stopped) = mpsc::channel::<()>();
    let stopping = source.clone();
    let stop = move || {
        let _ = stopping.set_state(gst::State::Null);
        drop((stopping, running));
    };
    match std::thread::Builder::new().name("urisrc-stop".into()).spawn(stop) {
        Ok(_) => _ = stopped.recv_timeout(LONGEST_STOP),
        Err(_) => _ = source.set_state(gst::State::Null),
    }
}

impl Drop for Attempt {
    /// It leaves the parent first, whose state changes would otherwise wait for this one.
    fn drop(&mut self) {
        let _ = self.parent.remove(&self.bin);
        self.source.set_locked_state(true);
        let _ = self.bin.set_state(gst::State::Null);
        let _ = self.bin.remove(&self.source);
        stop_in_time(&self.source);
        let _ = self.intake.set_active(false);
    }
}
