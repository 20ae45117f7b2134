//! The source pad: its thread, its queries and seeking.

use std::time::{Duration, Instant};

use gst::prelude::*;
use gst::subclass::prelude::*;

use super::{Due, LiveMux, Shared};
use crate::base::gaps::{self, GAP_PERIOD, clock_time};
use crate::base::pads::{self, guarded};
use crate::error::Error;
use crate::log::log;
use crate::meta::queries;

pub fn new_pad(template: &gst::PadTemplate) -> gst::Pad {
    gst::Pad::builder_from_template(template)
        .activatemode_function(|_, parent, mode, active| {
            let is_done = guarded(parent, false, |mux: &LiveMux| {
                mode == gst::PadMode::Push && mux.activate(active)
            });
            gst::result_from_gboolean!(is_done.into(), crate::log::CAT, "Cannot start pushing")
        })
        .event_function(|_, parent, event| {
            guarded(parent, false, |mux: &LiveMux| mux.src_event(event))
        })
        .query_function(|_, parent, query| {
            guarded(parent, false, |mux: &LiveMux| mux.src_query(query))
        })
        .build()
}

impl LiveMux {
    /// The source pad is the first to be activated, and the first to be deactivated.
    fn activate(&self, active: bool) -> bool {
        self.inbox().change(|shared| {
            shared.is_interrupted = !active;
            shared.flow =
                if active { Ok(gst::FlowSuccess::Ok) } else { Err(gst::FlowError::Flushing) };
        });
        if active { self.start_task() } else { self.src_pad().stop_task().is_ok() }
    }

    fn start_task(&self) -> bool {
        let element = self.downgrade();
        let turn = move || {
            let Some(element) = element.upgrade() else { return };
            if !guarded(Some(element.upcast_ref()), false, Self::iterate) {
                let _ = element.src_pad().pause_task();
            }
        };
        self.src_pad().start_task(turn).is_ok()
    }

    /// One turn of the output thread. Gives whether there is to be another.
    fn iterate(&self) -> bool {
        let muxer = self.muxer();
        let timeout = muxer.timeout();
        if self.inbox().read(|shared| shared.schedule.timeout) != timeout {
            self.inbox().change(|shared| shared.schedule.timeout = timeout);
            self.imp().post_message(gst::message::Latency::builder().src(self).build());
        }
        let result = match self.inbox().wait(GAP_PERIOD) {
            None => return false,
            // The property was changed during the wait.
            Some(_) if muxer.timeout() != timeout => return true,
            Some(due @ Due::Nothing(_)) if !self.wants_gap(due) => return true,
            Some(due) => muxer.process(due),
        };
        let flow = match result {
            // Downstream flushes only for a seek or a stop, and both interrupt this thread.
            Ok(()) | Err(Error::Flow(gst::FlowError::Flushing)) => return true,
            Err(Error::Flow(flow @ (gst::FlowError::Eos | gst::FlowError::Error))) => flow,
            // A live camera ignores what its push returns, so the error is ours to post.
            Err(error) => {
                self.post_error_message(error.to_message());
                gst::FlowError::Error
            }
        };
        log!(debug, self, "Stopping: {flow}");
        self.inbox().change(|shared| shared.flow = Err(flow));
        self.push_eos();
        false
    }

    /// A camera that has never sent anything may yet say that it is live, and so end the wait.
    fn wants_gap(&self, due: Due) -> bool {
        let (unknown, awaited): (Vec<_>, Vec<_>) = self.inbox().read(|shared| {
            let cameras = || shared.schedule.cameras.iter();
            (
                cameras()
                    .filter(|(_, it)| it.is_live.is_none())
                    .map(|(&source, _)| source)
                    .collect(),
                cameras().filter(|(_, it)| it.is_awaited()).map(|(&source, _)| source).collect(),
            )
        });
        log!(debug, self, "Waiting for the frames of the pads {awaited:?}");
        let is_unknown = |pad: &gst::Pad| {
            pads::source_of(pad).is_some_and(|it| unknown.binary_search(&it).is_ok())
        };
        self.update_latency(self.sink_pads().into_iter().filter(is_unknown));
        let is_idle = |shared: &Shared| {
            shared.schedule.is_live() && shared.schedule.due(Instant::now()) == due
        };
        due == Due::Nothing(None)
            && self.current_state() == gst::State::Playing
            && self.inbox().read(is_idle)
    }

    /// The longest of the cameras' latencies, or `None` if no camera is live.
    pub(super) fn upstream_latency(&self) -> Option<Duration> {
        self.inbox().read(|shared| shared.schedule.is_live().then(|| shared.schedule.latency()))
    }

    fn src_query(&self, query: &mut gst::QueryRef) -> bool {
        let caps_of = |source| self.muxer().original_caps(source);
        if let Some(is_known) = queries::answer_original_caps(query, caps_of) {
            return is_known;
        }
        match query.view_mut() {
            // No upper limit, since a live camera is never blocked.
            gst::QueryViewMut::Latency(query) => {
                self.ask_latency(self.sink_pads());
                let upstream = self.upstream_latency();
                if upstream.is_some() && gaps::withholds_latency(self.src_pad()) {
                    return false;
                }
                let latency = upstream.unwrap_or_default() + self.muxer().latency();
                query.set(upstream.is_some(), clock_time(latency), None);
            }
            gst::QueryViewMut::Seeking(query) if query.format() == gst::Format::Time => {
                query.set(self.can_seek(), Some(gst::ClockTime::ZERO), gst::ClockTime::NONE);
            }
            gst::QueryViewMut::Position(query) if query.format() == gst::Format::Time => {
                query.set(self.stream_time());
            }
            _ => {
                return self.opened().answers(query)
                    || gst::Pad::query_default(self.src_pad(), Some(self), query);
            }
        }
        true
    }

    fn src_event(&self, event: gst::Event) -> bool {
        match event.view() {
            gst::EventView::Seek(seek) => self.can_seek() && self.seek(seek, &event),
            // The output's time says nothing of a camera's, so decoders would drop the wrong frames.
            gst::EventView::Qos(_) => true,
            _ => gst::Pad::event_default(self.src_pad(), Some(self), event),
        }
    }

    fn can_seek(&self) -> bool {
        let can_seek = |pad: gst::Pad| {
            let mut query = gst::query::Seeking::new(gst::Format::Time);
            pad.peer_query(&mut query) && query.result().0
        };
        self.upstream_latency().is_none() && self.sink_pads().into_iter().all(can_seek)
    }

    /// A flushing seek pauses the output until every camera has flushed.
    fn seek(&self, seek: &gst::event::Seek, event: &gst::Event) -> bool {
        let (pad, seqnum) = (self.src_pad(), event.seqnum());
        // Each sink behind a tee sends the same seek.
        if self.imp().stream.lock().seqnum == Some(seqnum) {
            return true;
        }
        let Some(segment) = self.segment_after(seek) else { return false };
        let flushes = seek.get().1.contains(gst::SeekFlags::FLUSH);
        if flushes {
            pad.push_event(gst::event::FlushStart::builder().seqnum(seqnum).build());
            self.inbox().change(|shared| shared.is_interrupted = true);
            let _ = pad.pause_task();
        }
        let _paused = flushes.then(|| pad.stream_lock());
        self.inbox().change(|shared| {
            // A camera may push again before the others have flushed.
            shared.flow = if flushes { Ok(gst::FlowSuccess::Ok) } else { shared.flow };
            shared.schedule.cameras.values_mut().for_each(|it| it.awaits_flush = flushes);
            shared.schedule.first_arrival.take_if(|_| flushes);
        });
        let forward = |camera: &gst::Pad| {
            let is_taken = camera.push_event(event.clone());
            if let Some(source) = pads::source_of(camera).filter(|_| !is_taken) {
                self.inbox().change_camera(source, |camera| camera.awaits_flush = false);
            }
            is_taken
        };
        let cameras = self.sink_pads();
        let taken = cameras.iter().filter(|camera| forward(camera)).count();
        log!(debug, self, "{taken} of {} cameras took the seek", cameras.len());
        self.imp().stream.lock().restart((taken > 0).then_some((segment, seqnum)), flushes);
        if flushes {
            pad.push_event(gst::event::FlushStop::builder(true).seqnum(seqnum).build());
            self.inbox().change(|shared| {
                shared.schedule.next_output.0 *= u64::from(taken == 0);
                shared.is_interrupted = shared.flow == Err(gst::FlowError::Flushing)
            });
            if pad.is_active() {
                self.start_task();
            }
        }
        taken == cameras.len()
    }
}
