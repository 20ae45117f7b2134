//! Turns the messages of `cudarules` into events, with what their frames know of the objects.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use gst::prelude::*;
use parking_lot::Mutex;
use serde_json::{Map, Value, json};

use super::{items, time_of, whole};
use crate::store::{self, Event, Journal};

/// `cudarules` posts a buffer's events just before it pushes it, so they wait here for their regions.
pub struct Collector {
    posted: Mutex<Vec<gst::Structure>>,
    journal: Arc<Journal>,
    pub has_seen_frame: AtomicBool,
}

/// The object's box, confidence and attributes, under the names that a line of JSON has.
fn describe(frame: &gst::StructureRef, track: u64) -> Option<Map<String, Value>> {
    let region = items(frame, "regions").find(|it| whole(it, "track") == Some(track))?;
    let number = |fields: &gst::StructureRef, name| {
        Some((fields.get::<f64>(name).ok()? * 1e3).round() / 1e3)
    };
    let numbers = ["x", "y", "width", "height", "confidence"];
    let mut fields = Map::from_iter(
        numbers.iter().filter_map(|&it| Some((it.into(), number(region, it)?.into()))),
    );
    let attribute = |it: &gst::StructureRef| {
        let answer =
            json!({"label": it.get::<&str>("label").ok()?, "confidence": number(it, "confidence")});
        Some((it.get::<String>("name").ok()?, answer))
    };
    let attributes = Map::from_iter(items(region, "attributes").filter_map(attribute));
    fields.extend((!attributes.is_empty()).then(|| ("attributes".into(), attributes.into())));
    Some(fields)
}

fn event(message: &gst::StructureRef, origin: Option<&gst::StructureRef>) -> Event {
    let text = |name| message.get::<String>(name).ok();
    let (source, track) = (whole(message, "source"), whole(message, "track").unwrap_or_default());
    let frame = origin.and_then(|it| items(it, "slots").find(|it| whole(it, "source") == source));
    let mut details = Map::from_iter([("track".into(), track.into())]);
    for side in ["width", "height"] {
        details.insert(side.into(), whole(message, &format!("source-{side}")).into());
    }
    details.extend(frame.and_then(|it| describe(it, track)).map(|it| ("region".into(), it.into())));
    Event {
        time: time_of(message, "time").unwrap_or_else(store::now),
        kind: text("type").unwrap_or_default(),
        camera: text("camera"),
        rule: text("rule"),
        label: text("label"),
        direction: text("direction"),
        details,
    }
}

impl Collector {
    pub fn on(rules: &gst::Element, journal: Arc<Journal>) -> Arc<Self> {
        let collector =
            Arc::new(Self { posted: Mutex::default(), journal, has_seen_frame: false.into() });
        let (own, pad) = (collector.clone(), rules.static_pad("src").expect("it has one"));
        pad.add_probe(gst::PadProbeType::DATA_DOWNSTREAM, move |_, probe| {
            own.has_seen_frame.fetch_or(probe.buffer().is_some(), Ordering::Relaxed);
            own.flush(probe.buffer());
            gst::PadProbeReturn::Ok
        });
        collector
    }

    pub fn add(&self, message: &gst::StructureRef) {
        self.posted.lock().push(message.to_owned());
    }

    pub fn flush(&self, buffer: Option<&gst::Buffer>) {
        let mut posted = self.posted.lock();
        if !posted.is_empty() {
            let meta = buffer
                .and_then(|it| gst::meta::CustomMeta::from_buffer(it, "CudaVisionOriginMeta").ok());
            let origin = meta.as_ref().map(|it| it.structure());
            self.journal
                .add(Vec::from_iter(posted.drain(..).map(|message| event(&message, origin))));
        }
    }
}
