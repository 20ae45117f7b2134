//! The element: its properties, states and request pads.

use std::marker::PhantomData;
use std::sync::OnceLock;

use gst::prelude::*;
use gst::subclass::prelude::*;
use parking_lot::Mutex;

use super::inbox::Inbox;
use super::output::Stream;
use super::{Camera, LiveMux, sink, src};
use crate::base::{Watched, pads};
use crate::cuda::backend::{ActiveBackend, Backend, Opened, Request};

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
    pub(super) inbox: Inbox,
    pub(super) src: OnceLock<gst::Pad>,
    /// Never held across a call out of the element.
    pub(super) stream: Mutex<Stream>,
}

#[glib::object_subclass]
impl ObjectSubclass for Imp {
    const NAME: &'static str = "GstCudaVisionLiveMux";
    const ABSTRACT: bool = true;
    type Type = LiveMux;
    type ParentType = gst::Element;
    type Interfaces = (gst::ChildProxy,);
    type Class = super::Class;
}

#[glib::derived_properties]
impl ObjectImpl for Imp {
    fn constructed(&self) {
        self.parent_constructed();
        let element = self.obj();
        let template = element.pad_template("src").expect("each subclass lists it");
        element.add_pad(self.src.get_or_init(|| src::new_pad(&template))).expect("it is the first");
        self.inbox.change(|shared| shared.schedule.rule = element.muxer().rule());
    }
}

impl GstObjectImpl for Imp {}

/// Lets gst-launch say `sink_0::crop=`.
impl ChildProxyImpl for Imp {
    fn children_count(&self) -> u32 {
        self.obj().num_sink_pads().into()
    }

    fn child_by_index(&self, index: u32) -> Option<glib::Object> {
        self.obj().sink_pads().into_iter().nth(index as usize).map(Cast::upcast)
    }
}

impl ElementImpl for Imp {
    fn change_state(
        &self,
        transition: gst::StateChange,
    ) -> Result<gst::StateChangeSuccess, gst::StateChangeError> {
        let (element, request) = (self.obj(), self.request.snapshot());
        self.opened.change_state(element.upcast_ref(), request, transition, || {
            if transition == gst::StateChange::ReadyToPaused {
                self.reset();
            }
            let success = self.parent_change_state(transition)?;
            if transition == gst::StateChange::PausedToReady {
                self.inbox.change(|it| it.schedule.cameras.values_mut().for_each(Camera::flush));
                element.muxer().reset();
            }
            Ok(success)
        })
    }

    fn request_new_pad(
        &self,
        template: &gst::PadTemplate,
        name: Option<&str>,
        _: Option<&gst::Caps>,
    ) -> Option<gst::Pad> {
        let element = self.obj();
        let source = self.inbox.change(|shared| {
            let cameras = &mut shared.schedule.cameras;
            let source = pads::source_for(template, name, |source| cameras.contains_key(&source))
                .filter(|&source| source < element.muxer().max_sources())?;
            cameras.insert(source, Camera::default());
            Some(source)
        })?;
        let pad = sink::new_pad(template, source);
        element.add_pad(&pad).ok()?;
        element.child_added(&pad, &pad.name());
        Some(pad)
    }

    fn release_pad(&self, pad: &gst::Pad) {
        let Some(source) = pads::source_of(pad) else { return };
        // First, since this wakes a camera that waits for room.
        let _camera = self.inbox.change(|shared| shared.schedule.cameras.remove(&source));
        let _ = pad.set_active(false);
        self.obj().child_removed(pad, &pad.name());
        let _ = self.obj().remove_pad(pad);
    }
}

impl Imp {
    fn reset(&self) {
        *self.stream.lock() = Stream::default();
        let is_mixed = pads::branches_meet(self.obj().src_pad());
        self.inbox.change(|shared| {
            shared.schedule.is_mixed = is_mixed;
            (shared.outputs, shared.schedule.slots, shared.schedule.first_arrival) = (0, 1, None);
            shared.schedule.next_output = Default::default();
            shared.schedule.cameras.values_mut().for_each(Camera::restart);
        });
        self.obj().muxer().reset();
    }
}
