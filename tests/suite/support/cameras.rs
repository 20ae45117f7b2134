//! Cameras that a test works by hand, into `cudabatch`.

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering};

use gst::prelude::*;

use super::{Backend, Frame, Pipeline};

pub const SINK: &str =
    "appsink name=sink sync=false async=false wait-on-eos=false enable-last-sample=false";

/// A bare source pad, so that a push has reached the batcher when it returns.
pub struct Camera {
    pub pad: gst::Pad,
    has_started: AtomicBool,
}

impl Camera {
    pub fn new(batch: &gst::Element, source: u32, is_live: bool) -> Self {
        let pad = gst::Pad::builder(gst::PadDirection::Src)
            .query_function(move |_, _, query| {
                let gst::QueryViewMut::Latency(query) = query.view_mut() else { return false };
                query.set(is_live, gst::ClockTime::ZERO, gst::ClockTime::ZERO);
                true
            })
            .build();
        pad.set_active(true).unwrap();
        let sink = batch.request_pad_simple(&format!("sink_{source}")).unwrap();
        pad.link_full(&sink, gst::PadLinkCheck::empty()).unwrap();
        Self { pad, has_started: false.into() }
    }

    pub fn push(
        &self,
        sample: &gst::Sample,
        milliseconds: u64,
    ) -> Result<gst::FlowSuccess, gst::FlowError> {
        let is_first = !self.has_started.swap(true, Ordering::Relaxed);
        if is_first {
            self.pad.push_event(gst::event::StreamStart::new("camera"));
        }
        if is_first || self.pad.current_caps() != sample.caps_owned() {
            self.pad.push_event(gst::event::Caps::new(&sample.caps_owned().unwrap()));
        }
        if is_first {
            self.pad.push_event(gst::event::Segment::new(
                &gst::FormattedSegment::<gst::ClockTime>::new(),
            ));
        }
        let mut buffer = sample.buffer_owned().unwrap();
        buffer.make_mut().set_pts(gst::ClockTime::from_mseconds(milliseconds));
        buffer.make_mut().set_duration(gst::ClockTime::from_mseconds(40));
        self.pad.push(buffer)
    }

    /// A later push starts it again.
    pub fn end(&self) {
        if !self.has_started.swap(false, Ordering::Relaxed) {
            self.pad.push_event(gst::event::StreamStart::new("camera"));
        }
        self.pad.push_event(gst::event::Eos::new());
    }
}

/// A playing pipeline that starts with a `cudabatch`.
pub struct Rig {
    pipeline: Pipeline,
    pub batch: gst::Element,
    pub cameras: Vec<Camera>,
}

impl Deref for Rig {
    type Target = Pipeline;

    fn deref(&self) -> &Pipeline {
        &self.pipeline
    }
}

impl Rig {
    /// `rest` is the batcher's properties and all that follows it.
    pub fn new(backend: Backend, sources: &[u32], is_live: bool, rest: &str) -> Self {
        Self::around("cudabatch", backend, sources, is_live, rest)
    }

    /// The same with another element that takes cameras.
    pub fn around(
        element: &str,
        backend: Backend,
        sources: &[u32],
        is_live: bool,
        rest: &str,
    ) -> Self {
        Self::of(Pipeline::new(backend, &format!("{element} name=batch {rest}")), sources, is_live)
    }

    /// The pipeline has an element named `batch`.
    pub fn of(pipeline: Pipeline, sources: &[u32], is_live: bool) -> Self {
        let batch = pipeline.named::<gst::Element>("batch");
        let cameras = sources.iter().map(|&source| Camera::new(&batch, source, is_live)).collect();
        pipeline.play().unwrap();
        Self { pipeline, batch, cameras }
    }

    pub fn stat<T: for<'a> glib::value::FromValue<'a> + 'static>(
        &self,
        source: u32,
        name: &str,
    ) -> T {
        let cameras =
            self.batch.property::<gst::Structure>("stats").get::<gst::Array>("cameras").unwrap();
        let mut entries = cameras.iter().map(|entry| entry.get::<gst::Structure>().unwrap());
        entries.find(|entry| entry.get("source") == Ok(source)).unwrap().get(name).ok().unwrap()
    }
}

pub fn slots_of(batch: &gst::BufferRef) -> Vec<gst::Structure> {
    let meta = gst::meta::CustomMeta::from_buffer(batch, "CudaVisionOriginMeta").unwrap();
    meta.structure()
        .get::<gst::ArrayRef>("slots")
        .unwrap()
        .iter()
        .map(|slot| slot.get().unwrap())
        .collect()
}

/// Each slot's source, and its timestamp in milliseconds.
pub fn members_of(batch: &gst::BufferRef) -> Vec<(i32, u64)> {
    let member = |slot: &gst::Structure| {
        (slot.get("source").unwrap(), slot.get::<gst::ClockTime>("pts").unwrap().mseconds())
    };
    slots_of(batch).iter().map(member).collect()
}

/// The tensor of each slot, used or not.
pub fn split(batch: &gst::Sample) -> Vec<Frame> {
    let count: i32 = batch.caps().unwrap().structure(0).unwrap().get("batch").unwrap();
    let whole = Frame::from_sample(batch);
    whole
        .bytes
        .chunks(whole.bytes.len() / count as usize)
        .map(|bytes| Frame::new(&whole.format, whole.size(), bytes.into()))
        .collect()
}
