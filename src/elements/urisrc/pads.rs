//! The queries and events that come to `src` and `encoded` from downstream.

use gst::prelude::*;
use gst::subclass::prelude::*;

use super::Imp;
use super::feed::Feed;
use crate::base::gaps;
use crate::cuda::gstcuda::CONTEXT_TYPE;

impl Imp {
    pub(super) fn new_pad(template: &gst::PadTemplate) -> gst::Pad {
        gst::Pad::builder_from_template(template)
            .query_function(|pad, parent, query| {
                Self::catch_panic_pad_function(parent, || false, |imp| imp.src_query(pad, query))
            })
            .event_function(|pad, parent, event| {
                // The decoder is not to drop or renegotiate for the sake of the other pad.
                let is_for_decoder =
                    matches!(event.type_(), gst::EventType::Qos | gst::EventType::Reconfigure);
                Self::catch_panic_pad_function(
                    parent,
                    || false,
                    |imp| (is_for_decoder && *pad != imp.pad) || imp.src_event(event),
                )
            })
            .build()
    }

    fn src_query(&self, pad: &gst::Pad, query: &mut gst::QueryRef) -> bool {
        let feed = self.feed();
        match query.view_mut() {
            gst::QueryViewMut::Latency(query) => {
                let known = feed.map(|feed| (feed.config.is_live(), feed.state.lock().latency));
                let known =
                    known.filter(|&(is_live, _)| !(is_live && gaps::withholds_latency(pad)));
                known.map(|(is_live, latency)| query.set(is_live, latency, None)).is_some()
            }
            gst::QueryViewMut::Context(asked) if asked.context_type() == CONTEXT_TYPE => self
                .context_for_peer()
                .map(|context| asked.set_context(&context.to_gst_context()))
                .is_some(),
            gst::QueryViewMut::Caps(_) | gst::QueryViewMut::AcceptCaps(_) => {
                gst::Pad::query_default(pad, Some(&*self.obj()), query)
            }
            gst::QueryViewMut::Uri(_) => false,
            // A decoder would offer its dummy display to a video sink.
            gst::QueryViewMut::Context(_) => false,
            _ => feed
                .filter(|feed| feed.config.is_plain_file())
                .and_then(|feed| feed.last_pad())
                .is_some_and(|last| last.query(query)),
        }
    }

    pub(super) fn src_event(&self, event: gst::Event) -> bool {
        let Some(feed) = self.feed() else { return false };
        match event.type_() {
            // Only a plain file keeps its own timestamps, to which these refer.
            gst::EventType::Seek | gst::EventType::Qos if !feed.config.is_plain_file() => false,
            gst::EventType::Latency => {
                if let gst::EventView::Latency(event) = event.view() {
                    feed.state.lock().pipeline_latency = event.latency();
                }
                true
            }
            gst::EventType::Seek => self.seek(&feed, event),
            _ => feed.last_pad().is_some_and(|last| last.send_event(event)),
        }
    }

    /// Each sink sends a pipeline's seek upstream. It is made once, and all get its result.
    fn seek(&self, feed: &Feed, event: gst::Event) -> bool {
        let (seqnum, last_seek) = (event.seqnum(), self.last_seek.lock());
        if let Some((_, result)) = last_seek.get().filter(|&(last, _)| last == seqnum) {
            return result;
        }
        let result = feed.last_pad().is_some_and(|last| last.send_event(event));
        last_seek.set(Some((seqnum, result)));
        result
    }
}
