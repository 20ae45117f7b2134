//! A stock muxer for one file, between two pads of ours. It is in no pipeline, so nothing that
//! befalls it reaches one. Its own thread writes to the disk.

use std::sync::{Arc, mpsc};

use gst::prelude::*;
use parking_lot::Mutex;

use super::parser::{Codec, Format};
use super::store::Store;

/// A crash loses the fragment that is being filled. A key frame also starts one.
const FRAGMENT_MILLISECONDS: u32 = 800;
/// RTP's, in which the usual rates are whole numbers of ticks.
const TIMESCALE: u32 = 90_000;

pub struct Muxer {
    element: gst::Element,
    input: gst::Pad,
    output: gst::Pad,
    /// Gets a message at the end of the stream, or at an error.
    ended: mpsc::Receiver<()>,
}

fn output_to(store: Arc<Mutex<Store>>, ended: mpsc::Sender<()>) -> gst::Pad {
    let for_events = store.clone();
    gst::Pad::builder(gst::PadDirection::Sink)
        .chain_function(move |_, _, buffer| {
            store.lock().write(&buffer.map_readable().map_err(|_| gst::FlowError::Error)?);
            Ok(gst::FlowSuccess::Ok)
        })
        .event_function(move |_, _, event| {
            match event.view() {
                gst::EventView::Segment(event) => {
                    let start = event
                        .segment()
                        .downcast_ref::<gst::format::Bytes>()
                        .and_then(|it| it.start());
                    start.inspect(|start| for_events.lock().seek(**start));
                }
                gst::EventView::Eos(_) => _ = ended.send(()),
                _ => {}
            }
            true
        })
        .query_function(|pad, parent, query| match query.view_mut() {
            // It then ends the file with an index, and puts the duration in the header.
            gst::QueryViewMut::Seeking(query) if query.format() == gst::Format::Bytes => {
                query.set(true, gst::format::Bytes::ZERO, gst::format::Bytes::NONE);
                true
            }
            _ => gst::Pad::query_default(pad, parent, query),
        })
        .build()
}

impl Muxer {
    pub fn new(format: &Format, store: &Arc<Mutex<Store>>) -> Result<Self, String> {
        // `mp4mux` takes no JPEG. The two differ in little but the file's brand.
        let name = if format.codec == Codec::Jpeg { "qtmux" } else { "mp4mux" };
        let element = gst::ElementFactory::make(name)
            .property("fragment-duration", FRAGMENT_MILLISECONDS)
            .property("trak-timescale", TIMESCALE)
            .build()
            .map_err(|_| format!("GStreamer's {name} is not installed"))?;
        let (sender, ended) = mpsc::channel();
        let output = output_to(store.clone(), sender.clone());
        let (bus, store) = (
            glib::Object::builder::<gst::Bus>().property("enable-async", false).build(),
            store.clone(),
        );
        bus.set_sync_handler(move |_, message| {
            if let gst::MessageView::Error(error) = message.view() {
                store.lock().fail(format!("{name} failed: {}", error.error()));
                let _ = sender.send(());
            }
            gst::BusSyncReply::Drop
        });
        element.set_bus(Some(&bus));
        let this = Self { element, input: gst::Pad::new(gst::PadDirection::Src), output, ended };
        this.start(&format.caps).ok_or_else(|| format!("{name} does not take {}", format.caps))?;
        Ok(this)
    }

    fn start(&self, caps: &gst::Caps) -> Option<()> {
        let output = &self.output;
        self.input.link(&self.element.request_pad_simple("video_%u")?).ok()?;
        self.element.static_pad("src")?.link(output).ok()?;
        output.set_active(true).and_then(|()| self.input.set_active(true)).ok()?;
        self.element.set_state(gst::State::Playing).ok()?;
        let segment = gst::FormattedSegment::<gst::ClockTime>::new();
        let events = [
            gst::event::StreamStart::new("record"),
            gst::event::Caps::new(caps),
            gst::event::Segment::new(&segment),
        ];
        events.into_iter().all(|event| self.input.push_event(event)).then_some(())
    }

    /// It waits while the muxer is busy with the disk.
    pub fn push(&self, frame: gst::Buffer) -> Result<(), String> {
        self.input.push(frame).map(drop).map_err(|flow| format!("the muxer stopped: {flow}"))
    }

    /// Waits until the store has had everything.
    pub fn finish(self) {
        if self.input.push_event(gst::event::Eos::new()) {
            let _ = self.ended.recv();
        }
    }
}

impl Drop for Muxer {
    fn drop(&mut self) {
        let _ = self.element.set_state(gst::State::Null);
    }
}
