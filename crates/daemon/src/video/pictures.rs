//! Makes JPEG pictures with their boxes, of the frames that have an event or that someone waits for.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use anyhow::{Context, Result};
use axum::body::Bytes;
use gst::prelude::*;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::{make, place, set, whole};
use crate::log::Trouble;
use crate::state::State;
use crate::store::Delivery;

const SNAPSHOT_WIDTH: u32 = 1280;
/// So many frames wait to be painted. Each holds a buffer of its decoder.
const MAX_WAITING: usize = 64;
const PATIENCE: gst::ClockTime = gst::ClockTime::from_seconds(20);

/// Those who wait for a picture, by the most that it may be wide.
type Viewers = BTreeMap<u32, Vec<oneshot::Sender<Bytes>>>;

/// Where viewers wait for a camera's next frame.
#[derive(Default)]
pub struct Tap(Mutex<Viewers>);

impl Tap {
    pub fn next_picture(&self, width: u32) -> oneshot::Receiver<Bytes> {
        let (sender, receiver) = oneshot::channel();
        let mut viewers = self.0.lock();
        // Those who gave up on a silent camera would pile up.
        viewers.retain(|_, all| {
            all.retain(|it| !it.is_closed());
            !all.is_empty()
        });
        viewers.entry(width).or_default().push(sender);
        receiver
    }
}

struct Job {
    frame: gst::Sample,
    viewers: Viewers,
    /// The camera and the frame's time, if it has an event.
    event: Option<(String, i64)>,
}

/// A thread that paints the frames of one group. It ends with the last clone.
#[derive(Clone)]
pub struct Painter(SyncSender<Job>);

fn time_of_events(frame: &gst::Buffer) -> Option<i64> {
    let meta = gst::meta::CustomMeta::from_buffer(frame, "CudaVisionSourceMeta").ok()?;
    meta.structure().has_field("events").then_some(())?;
    let mut times = frame.iter_meta::<gst::ReferenceTimestampMeta>();
    let is_unix = |caps: &gst::CapsRef| caps.iter().any(|it| it.name() == "timestamp/x-unix");
    Some(times.find(|it| is_unix(it.reference()))?.timestamp().mseconds() as i64)
}

impl Painter {
    pub fn start(gpu: Option<i32>, state: Arc<State>) -> Self {
        let (sender, jobs) = sync_channel(MAX_WAITING);
        std::thread::spawn(move || paint_all(&jobs, gpu, &state));
        Self(sender)
    }

    /// Serves `tap` and the snapshots from the frames on `pad`.
    pub fn watch(&self, pad: &gst::Pad, camera: String, tap: Arc<Tap>) {
        let jobs = self.0.clone();
        pad.add_probe(gst::PadProbeType::BUFFER, move |pad, probe| {
            let Some(buffer) = probe.buffer() else { return gst::PadProbeReturn::Ok };
            let event = time_of_events(buffer).map(|time| (camera.clone(), time));
            let viewers = std::mem::take(&mut *tap.0.lock());
            if let Some(caps) =
                (event.is_some() || !viewers.is_empty()).then(|| pad.current_caps()).flatten()
            {
                let frame = gst::Sample::builder().buffer(buffer).caps(&caps).build();
                // No camera waits for a picture.
                let _ = jobs.try_send(Job { frame, viewers, event });
            }
            gst::PadProbeReturn::Ok
        });
    }
}

fn paint_all(jobs: &Receiver<Job>, gpu: Option<i32>, state: &State) {
    let (mut easel, mut trouble) = (None, Trouble::of("Making pictures"));
    for Job { frame, mut viewers, event } in jobs {
        viewers.retain(|_, all| all.iter().any(|it| !it.is_closed()));
        let mut paint = |width| {
            let own = easel.take().map_or_else(|| Easel::new(gpu), Ok);
            let result = own.and_then(|own| Ok((own.paint(&frame, width)?, own)));
            let (jpeg, own) = result.map_err(|error| trouble.begin(error)).ok()?;
            easel = Some(own);
            state.count_picture();
            Some(jpeg)
        };
        if let Some((camera, time)) = event
            && let Some(jpeg) = paint(SNAPSHOT_WIDTH)
        {
            state.archivist.add(Delivery::Snapshot { camera, time, jpeg });
        }
        for (width, all) in viewers {
            paint(width).inspect(|jpeg| all.into_iter().for_each(|it| drop(it.send(jpeg.clone()))));
        }
    }
}

/// A pipeline from a frame to its JPEG. Only the scaled picture leaves the GPU.
struct Easel {
    pipeline: gst::Pipeline,
    source: gst::Element,
    scaler: gst::Element,
    sink: gst::Element,
}

impl Easel {
    fn new(gpu: Option<i32>) -> Result<Self> {
        let source = make("appsrc", &[("format", set(gst::Format::Time))])?;
        let overlay = make("cudaoverlay", &[("trail", set(0u32))])?;
        let scaler = make("cudaletterbox", &[("keep-frames", set(false))])?;
        scaler.set_property_from_str("fit", "stretch");
        // jpegenc keeps the colours that it is given, and as RGB a picture is three times as large.
        let encoder = gst::parse::bin_from_description(
            "capsfilter caps=video/x-raw,format=RGB ! videoconvert \
             ! video/x-raw,format=I420,colorimetry=1:4:0:0 ! jpegenc",
            true,
        )?;
        let sink = make("appsink", &[("sync", set(false)), ("enable-last-sample", set(false))])?;
        let (pipeline, all) =
            (gst::Pipeline::new(), [&source, &overlay, &scaler, encoder.upcast_ref(), &sink]);
        all.iter().for_each(|it| place(it, gpu));
        pipeline.add_many(all)?;
        gst::Element::link_many(all)?;
        let easel = Self { pipeline, source, scaler, sink };
        easel.pipeline.set_state(gst::State::Playing)?;
        Ok(easel)
    }

    fn paint(&self, frame: &gst::Sample, max_width: u32) -> Result<Bytes> {
        let caps = frame.caps().and_then(|it| it.structure(0)).context("a frame has no caps")?;
        let [width, height] = ["width", "height"].map(|side| whole(caps, side).unwrap_or(1) as f64);
        let scale = (f64::from(max_width) / width).min(1.0);
        for (name, side) in [("width", width), ("height", height)] {
            // jpegenc takes nothing smaller.
            let side = ((side * scale).round() as u32).max(16);
            if self.scaler.property::<u32>(name) != side {
                self.scaler.set_property(name, side);
            }
        }
        self.source.emit_by_name::<gst::FlowReturn>("push-sample", &[frame]).into_result()?;
        let picture =
            self.sink.emit_by_name::<Option<gst::Sample>>("try-pull-sample", &[&PATIENCE]);
        // Popping an error also drops the messages ahead of it, which nothing else reads.
        let error =
            self.pipeline.bus().and_then(|bus| bus.pop_filtered(&[gst::MessageType::Error]));
        let buffer = picture.as_ref().and_then(|it| it.buffer());
        let buffer = buffer
            .with_context(|| error.as_ref().map_or("it took too long".into(), super::reason))?;
        Ok(Bytes::copy_from_slice(&buffer.map_readable()?))
    }
}

impl Drop for Easel {
    fn drop(&mut self) {
        let _ = self.pipeline.set_state(gst::State::Null);
    }
}
