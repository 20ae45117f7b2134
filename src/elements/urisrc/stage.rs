//! An element around one [`Step`] of a source, so that a step is plain code between two pads.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use gst::prelude::*;
use gst::subclass::prelude::*;
use parking_lot::Mutex;

use crate::caps;
use crate::error::Error;

/// A step receives the stream's buffers and serialized events, and pushes its results on `output`.
pub trait Step: Send + 'static {
    /// Returns a flag that lets seeks, and seeking and duration queries, pass upstream. It is
    /// shared, since it is read while the step is locked.
    fn can_seek(&self) -> Arc<AtomicBool> {
        Arc::new(true.into())
    }

    fn buffer(&mut self, buffer: gst::Buffer, output: &gst::Pad) -> Result<(), Error>;

    fn event(&mut self, event: gst::Event, output: &gst::Pad) -> Result<(), Error>;
}

pub fn push(output: &gst::Pad, buffer: gst::Buffer) -> Result<(), Error> {
    output.push(buffer).map(drop).map_err(Error::Flow)
}

/// Returns a pad that the element always has.
pub fn pad(element: &impl IsA<gst::Element>, name: &str) -> gst::Pad {
    element.static_pad(name).expect("it always has it")
}

pub fn make(factory: &str) -> Result<gst::Element, String> {
    let element = gst::ElementFactory::make(factory).build();
    element.map_err(|_| format!("GStreamer's {factory} is not installed"))
}

/// Links with no checks, since caps are not known yet and the pads may be in different bins.
pub fn link(output: &gst::Pad, input: &gst::Pad) -> bool {
    output.link_full(input, gst::PadLinkCheck::empty()).is_ok()
}

/// Changes all caps that pass the pad from now on.
pub fn edit_caps(pad: &gst::Pad, edit: impl Fn(&mut gst::StructureRef) + Send + Sync + 'static) {
    pad.add_probe(gst::PadProbeType::EVENT_DOWNSTREAM, move |_, probe| {
        if let Some(event) = probe.event_mut()
            && let gst::EventView::Caps(announced) = event.view()
        {
            let mut caps = announced.caps_owned();
            caps.make_mut().iter_mut().for_each(&edit);
            *event = gst::event::Caps::new(&caps);
        }
        gst::PadProbeReturn::Ok
    });
}

glib::wrapper! {
    pub struct Stage(ObjectSubclass<Imp>) @extends gst::Element, gst::Object;
}

pub fn stage(name: &str, step: impl Step) -> gst::Element {
    let stage: Stage = glib::Object::builder().property("name", name).build();
    stage.imp().can_seek.get_or_init(|| step.can_seek());
    *stage.imp().step.lock() = Some(Box::new(step));
    stage.upcast()
}

#[derive(Default)]
pub struct Imp {
    step: Mutex<Option<Box<dyn Step>>>,
    can_seek: OnceLock<Arc<AtomicBool>>,
}

#[glib::object_subclass]
impl ObjectSubclass for Imp {
    const NAME: &'static str = "GstCudaVisionStage";
    type Type = Stage;
    type ParentType = gst::Element;
}

impl ObjectImpl for Imp {
    fn constructed(&self) {
        self.parent_constructed();
        let builder = |index| {
            gst::Pad::builder_from_template(&Self::pad_templates()[index])
                .flags(gst::PadFlags::PROXY_CAPS | gst::PadFlags::PROXY_ALLOCATION)
        };
        let output = builder(1)
            .event_function(|pad, parent, event| {
                (event.type_() != gst::EventType::Seek || Self::can_seek(parent))
                    && gst::Pad::event_default(pad, parent, event)
            })
            .query_function(|pad, parent, query| {
                use gst::QueryView::{Duration, Seeking};
                (!matches!(query.view(), Duration(_) | Seeking(_)) || Self::can_seek(parent))
                    && gst::Pad::query_default(pad, parent, query)
            })
            .build();
        let (for_buffers, for_events) = (output.clone(), output.clone());
        let input = builder(0)
            .chain_function(move |_, parent, buffer| {
                Self::run(parent, |step| step.buffer(buffer, &for_buffers))
            })
            .event_function(move |_, parent, event| {
                if !event.is_serialized() {
                    return for_events.push_event(event);
                }
                Self::run(parent, |step| step.event(event, &for_events)).is_ok()
            })
            .build();
        for pad in [input, output] {
            self.obj().add_pad(&pad).expect("the names differ");
        }
    }
}

impl GstObjectImpl for Imp {}

impl ElementImpl for Imp {
    fn pad_templates() -> &'static [gst::PadTemplate] {
        static TEMPLATES: OnceLock<Vec<gst::PadTemplate>> = OnceLock::new();
        TEMPLATES.get_or_init(|| caps::templates(&gst::Caps::new_any(), &gst::Caps::new_any()))
    }
}

impl Imp {
    fn can_seek(parent: Option<&gst::Object>) -> bool {
        let flag = parent.and_then(|it| it.downcast_ref::<Stage>()?.imp().can_seek.get());
        flag.is_some_and(|flag| flag.load(Ordering::Relaxed))
    }

    fn run(
        parent: Option<&gst::Object>,
        work: impl FnOnce(&mut dyn Step) -> Result<(), Error>,
    ) -> Result<gst::FlowSuccess, gst::FlowError> {
        let run = |imp: &Self| {
            let result = work(imp.step.lock().as_deref_mut().expect("`stage` set it"));
            match result {
                Ok(()) => Ok(gst::FlowSuccess::Ok),
                Err(Error::Flow(flow)) => Err(flow),
                Err(error) => {
                    imp.post_error_message(error.to_message());
                    Err(gst::FlowError::Error)
                }
            }
        };
        Self::catch_panic_pad_function(parent, || Err(gst::FlowError::Error), run)
    }
}
