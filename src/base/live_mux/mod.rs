//! The base class of elements with many cameras for inputs. It owns the pads and their waiting
//! frames, liveness, seeking and the backend. An element adds a [`Rule`], and makes the output.

mod camera;
mod imp;
mod inbox;
mod pad;

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use cudavision_core::image::Format;
use gst::prelude::*;
use gst_base::prelude::*;
use gst_base::subclass::prelude::*;

pub use self::camera::{Camera, Due, Phase, Rule, Schedule};
use self::inbox::Inbox;
pub use self::inbox::Shared;
pub(crate) use self::pad::camera_pad;
pub use self::pad::{Arrived, CameraPad};
use crate::base::gaps::{GAP_PERIOD, clock_time};
use crate::caps;
use crate::cuda::backend::Opened;
use crate::error::Error;

glib::wrapper! {
    pub struct LiveMux(ObjectSubclass<imp::Imp>)
        @extends gst_base::Aggregator, gst::Element, gst::Object, @implements gst::ChildProxy;
}

#[allow(unsafe_code, reason = "defines a GObject class")]
// SAFETY: the class adds nothing to its parent's.
unsafe impl<T: AggregatorImpl> IsSubclassable<T> for LiveMux {}

/// `pad` is a kind of [`CameraPad`].
pub fn templates(pad: glib::Type, output: gst::Structure) -> [gst::PadTemplate; 2] {
    use gst::PadDirection::{Sink, Src};
    use gst::PadPresence::{Always, Request};
    let [video, output] = [caps::video(Format::all()), output].map(|it| caps::in_any_memory(&[it]));
    [
        gst::PadTemplate::with_gtype("sink_%u", Sink, Request, &video, pad),
        gst::PadTemplate::with_gtype(
            "src",
            Src,
            Always,
            &output,
            gst_base::AggregatorPad::static_type(),
        ),
    ]
    .map(|template| template.expect("the names are valid"))
}

impl LiveMux {
    pub fn opened(&self) -> &Opened {
        &self.imp().opened
    }

    pub fn inbox(&self) -> &Inbox {
        &self.imp().inbox
    }

    pub fn set_rule(&self, rule: Rule<Arrived>) {
        self.inbox().change(|shared| shared.schedule.rule = rule);
    }

    /// Gives whether it changed.
    pub fn set_timeout(&self, timeout: Duration) -> bool {
        let has_changed = self.inbox().read(|shared| shared.schedule.timeout) != timeout;
        if has_changed {
            self.inbox().change(|shared| shared.schedule.timeout = timeout);
        }
        has_changed
    }

    /// Waits a while for work. `Due::Nothing` then asks for a gap.
    pub fn next_due(&self) -> Option<Due> {
        let due = self.inbox().wait(GAP_PERIOD)?;
        (!matches!(due, Due::Nothing(_)) || self.wants_gap(due)).then_some(due)
    }

    /// Whether downstream or the parent class has asked for that since the last call.
    pub fn was_asked_to_negotiate(&self) -> bool {
        self.imp().must_negotiate.swap(false, Ordering::Relaxed)
            | self.src_pad().check_reconfigure()
    }

    /// A gap for the present moment.
    pub fn gap(&self) -> Option<gst::Event> {
        Some(gst::event::Gap::builder(self.position_at(self.live_time(Instant::now())?)?).build())
    }

    /// The end of `aggregate`, after a piece of work with that result.
    pub fn conclude(&self, result: Result<(), Error>) -> Result<gst::FlowSuccess, gst::FlowError> {
        let flow = match result {
            // Downstream flushes only for a seek or a stop, and the parent class sees to both.
            Ok(()) | Err(Error::Flow(gst::FlowError::Flushing)) => return Ok(gst::FlowSuccess::Ok),
            Err(Error::Flow(flow @ (gst::FlowError::Eos | gst::FlowError::Error))) => flow,
            // Live cameras may never tell.
            Err(error) => {
                self.post_error_message(error.to_message());
                gst::FlowError::Error
            }
        };
        self.inbox().change(|shared| shared.flow = Err(flow));
        Err(flow)
    }

    /// A camera that has never sent anything may yet say that it is live, and so end the wait.
    fn wants_gap(&self, due: Due) -> bool {
        let unknown = |source| {
            self.inbox().read(|shared| {
                shared.schedule.cameras.get(&source).is_some_and(|camera| camera.is_live.is_none())
            })
        };
        for pad in self.imp().pads().filter(|pad| unknown(pad.source())) {
            pad.ask_latency();
        }
        let is_idle = |shared: &Shared| {
            shared.schedule.is_live() && shared.schedule.due(Instant::now()) == due
        };
        due == Due::Nothing(None)
            && self.current_state() == gst::State::Playing
            && self.inbox().read(is_idle)
    }

    /// The parent class sends its segment only ahead of a buffer.
    pub fn ensure_segment(&self) {
        let pad = self.src_pad();
        if pad.sticky_event::<gst::event::Segment>(0).is_none() {
            pad.push_event(gst::event::Segment::new(&pad.segment()));
        }
    }

    /// Less upstream's latency, so that a sink which waits for the clock holds nothing up.
    pub fn live_time(&self, arrival: Instant) -> Option<gst::ClockTime> {
        let latency = self
            .inbox()
            .read(|shared| shared.schedule.is_live().then(|| shared.schedule.latency()))?;
        // The base time is stale until we play. `position_at` turns zero into the last time.
        if self.current_state() != gst::State::Playing {
            return Some(gst::ClockTime::ZERO);
        }
        Some(self.current_running_time()?.saturating_sub(clock_time(arrival.elapsed() + latency)))
    }

    /// The timestamp for a running time, which never goes back.
    pub fn position_at(&self, time: gst::ClockTime) -> Option<gst::ClockTime> {
        let time = time.max(self.imp().last_time.lock().unwrap_or_default());
        *self.imp().last_time.lock() = Some(time);
        let segment = self.src_pad().segment();
        let position = segment.downcast_ref::<gst::ClockTime>()?.position_from_running_time(time);
        self.set_position(position);
        position
    }
}
