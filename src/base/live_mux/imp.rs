use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use gst::prelude::*;
use gst_base::subclass::prelude::*;
use parking_lot::Mutex;

use super::inbox::Inbox;
use super::{Camera, CameraPad, LiveMux};
use crate::base::Watched;
use crate::caps::VideoInput;
use crate::cuda::backend::{ActiveBackend, Backend, Opened, Request};
use crate::meta::frames;

#[derive(Default, glib::Properties)]
#[properties(wrapper_type = LiveMux)]
pub struct Imp {
    #[property(name = "backend", get, set, member = backend, type = Backend, default,
        mutable_ready, nick = "Backend", blurb = "Where the pixels are processed")]
    #[property(name = "cuda-device-id", get, set, member = device_id, type = i32, minimum = -1, default = -1,
        mutable_ready, nick = "CUDA device", blurb = "The GPU to use (-1: any)")]
    request: Watched<Request>,
    #[property(get = |imp: &Self| imp.opened.active_backend(), default,
        nick = "Active backend", blurb = "The backend in use, from the READY state on")]
    active_backend: PhantomData<ActiveBackend>,
    pub(super) opened: Opened,
    pub(super) inbox: Arc<Inbox>,
    pub(super) must_negotiate: AtomicBool,
    /// Only the flushes of a seek concern the output, and so the parent class.
    last_seek: Mutex<Option<gst::Seqnum>>,
    /// The running time of the last buffer or gap.
    pub(super) last_time: Mutex<Option<gst::ClockTime>>,
}

#[glib::object_subclass]
impl ObjectSubclass for Imp {
    const NAME: &'static str = "GstCudaVisionLiveMux";
    const ABSTRACT: bool = true;
    type Type = LiveMux;
    type ParentType = gst_base::Aggregator;
    type Interfaces = (gst::ChildProxy,);
}

#[glib::derived_properties]
impl ObjectImpl for Imp {
    fn dispose(&self) {
        // A waiting frame refers to its pad, and that to the inbox.
        self.inbox.change(|shared| shared.schedule.cameras.clear());
    }
}

impl GstObjectImpl for Imp {}

impl Imp {
    /// After a seek the parent class waits until every pad has been flushed.
    fn can_seek(&self) -> bool {
        let can_seek = |pad: CameraPad| {
            let mut query = gst::query::Seeking::new(gst::Format::Time);
            pad.peer_query(&mut query) && query.result().0
        };
        !self.inbox.read(|shared| shared.schedule.is_live()) && self.pads().all(can_seek)
    }

    pub(super) fn pads(&self) -> impl Iterator<Item = CameraPad> {
        self.obj().sink_pads().into_iter().filter_map(|pad| pad.downcast().ok())
    }
}

/// Lets gst-launch say `sink_0::crop=`.
impl ChildProxyImpl for Imp {
    fn children_count(&self) -> u32 {
        self.obj().num_sink_pads().into()
    }

    fn child_by_index(&self, index: u32) -> Option<glib::Object> {
        self.pads().nth(index as usize).map(Cast::upcast)
    }
}

impl ElementImpl for Imp {
    fn change_state(
        &self,
        transition: gst::StateChange,
    ) -> Result<gst::StateChangeSuccess, gst::StateChangeError> {
        let (element, parent) = (self.obj(), || self.parent_change_state(transition));
        let success = self.opened.change_state(
            element.upcast_ref(),
            self.request.snapshot(),
            transition,
            parent,
        )?;
        if transition == gst::StateChange::ReadyToPaused {
            self.pads().for_each(|pad| pad.look_ready(element.upcast_ref()));
        }
        Ok(success)
    }

    fn request_new_pad(
        &self,
        template: &gst::PadTemplate,
        name: Option<&str>,
        caps: Option<&gst::Caps>,
    ) -> Option<gst::Pad> {
        let (element, pad) = (self.obj(), self.parent_request_new_pad(template, name, caps)?);
        pad.downcast_ref::<CameraPad>()?.look_ready(element.upcast_ref());
        element.child_added(&pad, &pad.name());
        Some(pad)
    }

    fn release_pad(&self, pad: &gst::Pad) {
        let Some(source) = pad.downcast_ref().map(CameraPad::source) else { return };
        // First, since this wakes a camera that waits for room.
        let _camera = self.inbox.change(|shared| shared.schedule.cameras.remove(&source));
        let _ = pad.set_active(false);
        self.obj().child_removed(pad, &pad.name());
        self.parent_release_pad(pad);
    }
}

impl AggregatorImpl for Imp {
    fn create_new_pad(
        &self,
        template: &gst::PadTemplate,
        name: Option<&str>,
        _: Option<&gst::Caps>,
    ) -> Option<gst_base::AggregatorPad> {
        let source = self.inbox.change(|shared| {
            let cameras = &mut shared.schedule.cameras;
            let source = frames::source_id(template, name, |source| cameras.contains_key(&source))?;
            cameras.insert(source, Camera::default());
            Some(source)
        })?;
        // The parent's pad is floating, as the caller needs it.
        let pad = self.parent_create_new_pad(template, Some(&format!("sink_{source}")), None)?;
        pad.downcast_ref::<CameraPad>()?.move_into(&self.inbox, source);
        Some(pad)
    }

    fn start(&self) -> Result<(), gst::ErrorMessage> {
        self.pads().for_each(|pad| pad.rewind());
        *self.last_time.lock() = None;
        self.inbox.change(|shared| {
            (shared.outputs, shared.schedule.slots, shared.schedule.first_arrival) = (0, 1, None);
            shared.schedule.cameras.values_mut().for_each(Camera::restart);
        });
        Ok(())
    }

    fn stop(&self) -> Result<(), gst::ErrorMessage> {
        self.inbox.change(|shared| shared.schedule.cameras.values_mut().for_each(Camera::flush));
        Ok(())
    }

    /// The source pad is the first to be activated, and the first to be deactivated.
    fn src_activate(&self, _: gst::PadMode, active: bool) -> Result<(), gst::LoggableError> {
        self.inbox.change(|shared| {
            shared.is_stopped = !active;
            shared.flow =
                if active { Ok(gst::FlowSuccess::Ok) } else { Err(gst::FlowError::Flushing) };
        });
        Ok(())
    }

    fn flush(&self) -> Result<gst::FlowSuccess, gst::FlowError> {
        *self.last_time.lock() = None;
        Ok(gst::FlowSuccess::Ok)
    }

    /// Put off until there is something to push, since the number of cameras may not be known.
    fn negotiate(&self) -> bool {
        self.must_negotiate.store(true, Ordering::Relaxed);
        true
    }

    fn sink_event_pre_queue(
        &self,
        pad: &gst_base::AggregatorPad,
        event: gst::Event,
    ) -> Result<gst::FlowSuccess, gst::FlowError> {
        let camera = pad.downcast_ref::<CameraPad>().ok_or(gst::FlowError::Error)?;
        camera.take_event(&event);
        let is_flush =
            matches!(event.type_(), gst::EventType::FlushStart | gst::EventType::FlushStop);
        if is_flush && *self.last_seek.lock() == Some(event.seqnum()) {
            camera.rewind();
            // This camera may push again before the others have flushed.
            self.inbox.change(|shared| shared.flow = Ok(gst::FlowSuccess::Ok));
            self.parent_sink_event_pre_queue(pad, event)?;
            camera.look_ready(self.obj().upcast_ref());
        }
        Ok(gst::FlowSuccess::Ok)
    }

    /// None is queued, or a slow consumer would hold the camera up.
    fn sink_query_pre_queue(
        &self,
        pad: &gst_base::AggregatorPad,
        query: &mut gst::QueryRef,
    ) -> bool {
        match query.view_mut() {
            gst::QueryViewMut::Allocation(query) => VideoInput::offer_metas(query),
            gst::QueryViewMut::Drain(_) => {}
            _ => {
                return self.opened.answers(query)
                    || (!query.is_serialized() && self.parent_sink_query_pre_queue(pad, query));
            }
        }
        true
    }

    fn src_query(&self, query: &mut gst::QueryRef) -> bool {
        if let gst::QueryViewMut::Seeking(query) = query.view_mut()
            && query.format() == gst::Format::Time
        {
            query.set(self.can_seek(), Some(gst::ClockTime::ZERO), gst::ClockTime::NONE);
            return true;
        }
        self.opened.answers(query) || self.parent_src_query(query)
    }

    fn src_event(&self, event: gst::Event) -> bool {
        match event.type_() {
            gst::EventType::Seek if !self.can_seek() => false,
            gst::EventType::Seek => {
                *self.last_seek.lock() = Some(event.seqnum());
                self.inbox.interrupted(|| self.parent_src_event(event))
            }
            // The output's time says nothing of a camera's, so decoders would drop the wrong frames.
            gst::EventType::Qos => true,
            _ => self.parent_src_event(event),
        }
    }
}
