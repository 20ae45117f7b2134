//! A camera's pad. It puts frames in the inbox, and lets no event or query wait for the output.

use std::sync::Arc;

use gst::prelude::*;
use gst::subclass::prelude::*;
use parking_lot::Mutex;

use super::input::InputStream;
use super::{LiveMux, Phase};
use crate::base::pads::{self, guarded};
use crate::caps::{VideoInput, model};
use crate::cuda::pinned;
use crate::error::Error;
use crate::log::log;

pub fn new_pad(template: &gst::PadTemplate, source: u32) -> gst::Pad {
    let stream = Arc::<Mutex<InputStream>>::default();
    let [for_frames, for_events] = [stream.clone(), stream.clone()];
    let pad = gst::Pad::builder_from_template(template)
        .name(format!("sink_{source}"))
        .chain_function(move |pad, parent, buffer| {
            guarded(parent, Err(gst::FlowError::Error), |mux: &LiveMux| {
                let frame = for_frames.lock().receive(pad, source, buffer);
                match frame {
                    Ok(frame) => mux.inbox().push(frame),
                    Err(error) => {
                        mux.drop_frame(pad, &error);
                        mux.inbox().read(|shared| shared.flow)
                    }
                }
            })
        })
        .event_function(move |pad, parent, event| {
            guarded(parent, false, |mux: &LiveMux| {
                mux.sink_event(pad, source, &for_events, &event);
                true
            })
        })
        .query_function(|pad, parent, query| {
            guarded(parent, false, |mux: &LiveMux| mux.sink_query(pad, query))
        })
        .activatemode_function(move |_, _, _, _| {
            stream.lock().rewind();
            Ok(())
        })
        .build();
    let set_linked = move |pad: &gst::Pad, is_linked| {
        if let Some(mux) = pad.parent().and_downcast::<LiveMux>() {
            mux.inbox().change_camera(source, |camera| camera.set_linked(is_linked));
        }
    };
    pad.connect_linked(move |pad, _| set_linked(pad, true));
    pad.connect_unlinked(move |pad, _| set_linked(pad, false));
    pad
}

impl LiveMux {
    /// The output is a stream of its own, so no event passes on.
    fn sink_event(
        &self,
        pad: &gst::Pad,
        source: u32,
        stream: &Mutex<InputStream>,
        event: &gst::Event,
    ) {
        use gst::EventView::*;
        let phase = match event.view() {
            Caps(event) => {
                log!(debug, pad, "From {}", event.caps());
                return stream.lock().set_caps(event.caps_owned());
            }
            Segment(event) => {
                stream.lock().segment = event.segment().downcast_ref().cloned().unwrap_or_default();
                return self.update_latency([pad.clone()]);
            }
            StreamStart(_) | FlushStop(_) => Phase::Running,
            Gap(_) => Phase::InGap,
            Eos(_) => Phase::Ended,
            FlushStart(_) => Phase::Flushing,
            _ => return,
        };
        let mut ends_seek = false;
        self.inbox().change_camera(source, |camera| {
            camera.phase = phase;
            match event.type_() {
                gst::EventType::FlushStart => camera.flush(),
                gst::EventType::FlushStop => ends_seek = std::mem::take(&mut camera.awaits_flush),
                _ => {}
            }
        });
        if ends_seek {
            stream.lock().rewind();
        }
        log!(debug, pad, "{phase:?}");
    }

    fn sink_query(&self, pad: &gst::Pad, query: &mut gst::QueryRef) -> bool {
        match query.view_mut() {
            gst::QueryViewMut::Allocation(query) => {
                VideoInput::offer_metas(query);
                self.opened().device().and_then(|device| pinned::offer(&device.gpu, query));
            }
            gst::QueryViewMut::Drain(_) => {}
            _ => {
                let passes = !query.is_serialized() && !model::is_preparation_query(query);
                return self.opened().answers(query)
                    || (passes && gst::Pad::query_default(pad, Some(self), query));
            }
        }
        true
    }

    /// Asks the cameras on `pads` whether they are live, and for their latency. One that gives no
    /// answer stays as it was.
    pub(super) fn ask_latency(&self, pads: impl IntoIterator<Item = gst::Pad>) {
        for pad in pads {
            let mut query = gst::query::Latency::new();
            let Some(source) = pads::source_of(&pad).filter(|_| pad.peer_query(&mut query)) else {
                continue;
            };
            let (is_live, latency, _) = query.result();
            let answer = (Some(is_live), if is_live { latency.into() } else { Default::default() });
            let is_known = |shared: &super::Shared| {
                shared
                    .schedule
                    .cameras
                    .get(&source)
                    .is_none_or(|it| (it.is_live, it.latency) == answer)
            };
            if !self.inbox().read(is_known) {
                log!(debug, &pad, "Live: {is_live}, with a latency of {latency}");
                self.inbox().change_camera(source, |it| (it.is_live, it.latency) = answer);
            }
        }
    }

    /// Asks as above, and tells the pipeline if our own answer has changed with theirs.
    pub(super) fn update_latency(&self, pads: impl IntoIterator<Item = gst::Pad>) {
        let before = self.upstream_latency();
        self.ask_latency(pads);
        if self.upstream_latency() != before {
            self.imp().post_message(gst::message::Latency::builder().src(self).build());
        }
    }

    /// Counts a frame of `pad` as dropped. It posts a warning, unless that would repeat the last
    /// one with no good frame in between.
    pub fn drop_frame(&self, pad: &gst::Pad, error: &Error) {
        let (text, mut is_new) = (format!("Dropping frames of {}. {error}", pad.name()), false);
        let Some(source) = pads::source_of(pad) else { return };
        self.inbox().change_camera(source, |camera| {
            camera.drops += 1;
            is_new = camera.last_warning.replace(text.clone()).as_ref() != Some(&text);
        });
        log!(debug, pad, "Dropped a frame. {error}");
        if is_new {
            gst::element_warning!(self, gst::StreamError::Format, ("{text}"));
        }
    }
}
