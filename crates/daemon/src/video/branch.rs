//! One camera's part of a group: its sources, and its recorder.

use std::path::Path;
use std::sync::mpsc::sync_channel;
use std::time::Duration;

use anyhow::{Context, Result};
use gst::prelude::*;

use super::{make, place, set, text, whole};
use crate::site::schema::{Camera, Record};

/// How long the end of a camera's stream may take through the group.
const DRAIN: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Branch {
    /// Sinks first. The last is the source that is analysed.
    pub(super) elements: Vec<gst::Element>,
    records: bool,
    /// Why video was last lost, and how many frames had been recorded by then.
    record_fault: Option<(String, u64)>,
}

pub(super) fn source(camera: &Camera, uri: &str) -> Result<gst::Element> {
    let scheme = uri.split_once("://").map(|it| it.0.to_lowercase()).unwrap_or_default();
    // One default then serves a site in which only some cameras have TLS.
    let has_tls = scheme.starts_with("rtsps") || scheme == "https";
    let settings = [
        ("uri", text(Some(uri))),
        ("camera", text(Some(&camera.name))),
        ("live", set(true)),
        ("loop", set(true)),
        ("max-rate", camera.max_rate.and_then(set)),
        ("key-frames-only", camera.key_frames_only.and_then(set)),
        ("tls-fingerprint", text(camera.tls_fingerprint.as_ref().filter(|_| has_tls))),
        ("tls-ca-file", text(camera.tls_ca_file.as_ref().filter(|_| has_tls))),
    ];
    make("cudaurisrc", &settings)
}

pub(super) fn recorder(camera: &Camera, clips: &Path) -> Result<gst::Element> {
    let [before, after] = [camera.record_before, camera.record_after].map(|it| it.and_then(set));
    let settings = [("folder", text(Some(clips))), ("before", before), ("after", after)];
    let recorder = make("cudarecord", &settings)?;
    if camera.record == Some(Record::Continuous) {
        recorder.set_property_from_str("mode", "continuous");
    }
    Ok(recorder)
}

/// Takes frames where they are and with any strides, so that none is copied for it.
fn discarding_sink() -> Result<[gst::Element; 2]> {
    let caps: gst::Caps = "video/x-raw(memory:CUDAMemory); video/x-raw".parse()?;
    let sink = make("fakesink", &[("async", set(false)), ("enable-last-sample", set(false))])?;
    let filter = make("capsfilter", &[("caps", set(caps))])?;
    let pad = filter.static_pad("sink").expect("it has one");
    pad.add_probe(gst::PadProbeType::QUERY_DOWNSTREAM, |_, probe| {
        let Some(gst::QueryViewMut::Allocation(query)) = probe.query_mut().map(|it| it.view_mut())
        else {
            return gst::PadProbeReturn::Ok;
        };
        query.add_allocation_meta::<gst_video::VideoMeta>(None);
        gst::PadProbeReturn::Handled
    });
    Ok([sink, filter])
}

/// Drops a buffer or an event. For an event, `Drop` gives a critical warning on GStreamer 1.22.
const SWALLOW: gst::PadProbeReturn = gst::PadProbeReturn::Handled;

impl Branch {
    pub(super) fn new(camera: &Camera, gpu: Option<i32>, clips: &Path) -> Result<Self> {
        let (mode, mut elements) = (camera.record.unwrap_or_default(), Vec::new());
        if mode == Record::Off {
            elements.extend(discarding_sink()?);
        } else {
            elements.push(recorder(camera, clips)?);
            elements.extend(camera.record_uri.as_ref().map(|uri| source(camera, uri)).transpose()?);
        }
        elements.push(source(camera, &camera.uri)?);
        elements.iter().for_each(|element| place(element, gpu));
        Ok(Self { elements, records: mode != Record::Off, record_fault: None })
    }

    pub(super) fn source(&self) -> &gst::Element {
        self.elements.last().expect("there is one")
    }

    pub(super) fn recorder(&self) -> Option<&gst::Element> {
        self.records.then_some(&self.elements[0])
    }

    /// Links the elements, which are in the group's pipeline, between its pads.
    pub(super) fn link(&self, input: &gst::Pad, output: &gst::Pad) -> Result<()> {
        let (sink, next) = (&self.elements[0], &self.elements[1]);
        let frames = if self.records {
            next.link_pads(Some("encoded"), sink, Some("video"))?;
            sink.static_pad("events")
        } else {
            next.link(sink)?;
            next.static_pad("sink")
        };
        // Comparing caps would ask every other camera.
        let check = gst::PadLinkCheck::empty();
        output.link_full(&frames.context("the sink has no pad")?, check)?;
        self.source()
            .static_pad("src")
            .context("the source has no pad")?
            .link_full(input, check)?;
        Ok(())
    }

    /// Ends the camera's stream in the group, so that its tracks end and its zones get their exits.
    pub(super) fn drain(&self, input: &gst::Pad, output: &gst::Pad) {
        let (sender, ended) = sync_channel(1);
        output.add_probe(gst::PadProbeType::EVENT_DOWNSTREAM, move |_, probe| {
            if probe.event().is_some_and(|it| it.type_() == gst::EventType::Eos) {
                let _ = sender.try_send(());
                // The pipeline would end with the last of its sinks.
                return SWALLOW;
            }
            gst::PadProbeReturn::Ok
        });
        let pad = self.source().static_pad("src").expect("it has one");
        pad.add_probe(gst::PadProbeType::DATA_DOWNSTREAM, |_, _| SWALLOW);
        if input.has_current_caps() && input.send_event(gst::event::Eos::new()) {
            let _ = ended.recv_timeout(DRAIN);
        }
    }

    /// The frames that have been recorded, and whether the disk is failing.
    fn progress(&self) -> Option<(u64, bool)> {
        let stats = self.recorder()?.property::<gst::Structure>("stats");
        whole(&stats, "frames").zip(stats.get("failing").ok())
    }

    pub(super) fn note_record_fault(&mut self, reason: String) {
        self.record_fault = self.progress().map(|(frames, _)| (reason, frames));
    }

    /// The last fault, unless video has been recorded since.
    pub fn record_fault(&self) -> Option<&String> {
        let (reason, then) = self.record_fault.as_ref()?;
        self.progress().filter(|(frames, is_failing)| frames == then || *is_failing).map(|_| reason)
    }

    /// The frames that the source has decoded and dropped, and those that the recorder has dropped.
    pub fn counters(&self) -> [u64; 3] {
        let [source, recorder] = [Some(self.source()), self.recorder()]
            .map(|it| it.map(|it| it.property::<gst::Structure>("stats")));
        [(&source, "decoded"), (&source, "drops"), (&recorder, "drops")]
            .map(|(stats, name)| stats.as_ref().and_then(|it| whole(it, name)).unwrap_or(0))
    }
}
