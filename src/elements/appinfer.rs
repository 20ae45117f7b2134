//! `cudaappinfer` hands each batch to a model of the application's, and sends on what that gives.
//!
//! The signal `infer` takes the batch, and returns a sample with the batch's metas: tensors, or
//! bare regions. The bindings make those, and `docs/embedding.md` shows how.

use std::sync::{LazyLock, OnceLock};

use cudavision_core::image::TensorLayout;
use cudavision_core::ops::PlanError;
use glib::subclass::Signal;
use gst::prelude::*;
use gst::subclass::prelude::*;
use parking_lot::Mutex;

use super::answers::Children;
use crate::base::metadata;
use crate::base::pads::guarded;
use crate::base::transform::report;
use crate::caps::{self, Memory, arrays, model};
use crate::error::Error;
use crate::meta::{Origin, transfer};

static SIGNALS: LazyLock<[Signal; 1]> = LazyLock::new(|| {
    [Signal::builder("infer")
        .param_types([gst::Sample::static_type()])
        .return_type::<Option<gst::Sample>>()
        .build()]
});

glib::wrapper! {
    pub struct AppInfer(ObjectSubclass<Imp>) @extends gst::Element, gst::Object;
}

pub struct Imp {
    sink: gst::Pad,
    src: gst::Pad,
    children: Mutex<Children>,
}

#[glib::object_subclass]
impl ObjectSubclass for Imp {
    const NAME: &'static str = "GstCudaVisionAppInfer";
    type Type = AppInfer;
    type ParentType = gst::Element;

    fn with_class(class: &Self::Class) -> Self {
        let pad = |name| {
            gst::Pad::builder_from_template(&class.pad_template(name).expect("it is listed"))
        };
        let sink = pad("sink")
            .chain_function(|_, parent, buffer| {
                guarded(parent, Err(gst::FlowError::Error), |it: &AppInfer| {
                    it.imp()
                        .process(buffer)
                        .map(|()| gst::FlowSuccess::Ok)
                        .map_err(|error| report(it.imp(), error))
                })
            })
            .event_function(|_, parent, event| {
                guarded(parent, false, |it: &AppInfer| it.imp().sink_event(event))
            })
            // What lies behind the application's model has no say in its input.
            .query_function(|pad, parent, query| {
                !model::is_preparation_query(query) && gst::Pad::query_default(pad, parent, query)
            });
        Self {
            sink: sink.build(),
            src: pad("src").flags(gst::PadFlags::FIXED_CAPS).build(),
            children: Mutex::default(),
        }
    }
}

impl ObjectImpl for Imp {
    fn signals() -> &'static [Signal] {
        &*SIGNALS
    }

    fn constructed(&self) {
        self.parent_constructed();
        for pad in [&self.sink, &self.src] {
            self.obj().add_pad(pad).expect("its name is its own");
        }
    }
}

impl GstObjectImpl for Imp {}

impl ElementImpl for Imp {
    fn metadata() -> Option<&'static gst::subclass::ElementMetadata> {
        metadata!(
            "Application's model",
            "Filter/Analyzer/Video",
            "Runs a model of the application's on each batch"
        )
    }

    fn pad_templates() -> &'static [gst::PadTemplate] {
        static TEMPLATES: OnceLock<Vec<gst::PadTemplate>> = OnceLock::new();
        TEMPLATES.get_or_init(|| {
            let outputs =
                [caps::in_any_memory(&[arrays::any()]), caps::bare_regions()].into_iter().collect();
            caps::templates(&caps::in_any_memory(&[caps::batches(&TensorLayout::ALL)]), &outputs)
        })
    }
}

impl Imp {
    /// Our caps are known only from the first answer, and the events that follow caps wait for it.
    fn sink_event(&self, event: gst::Event) -> bool {
        self.children.lock().memory.take_event(&self.sink, &event);
        let is_early = || event.is_serialized() && !self.src.has_current_caps();
        match event.type_() {
            gst::EventType::Caps => true,
            gst::EventType::StreamStart | gst::EventType::FlushStop | gst::EventType::Eos => {
                self.src.push_event(event)
            }
            _ => is_early() || self.src.push_event(event),
        }
    }

    fn set_caps(&self, answer: &gst::CapsRef) -> Result<(), Error> {
        let fields = Vec::from_iter(answer.structure(0).map(ToOwned::to_owned));
        let current = self.src.current_caps();
        if current.as_ref().is_some_and(|it| it.structure(0) == answer.structure(0)) {
            return Ok(());
        }
        // A tensor stays on the device under either caps.
        let caps = caps::in_memories(&fields, &[Memory::System]);
        if !self.src.peer_query_accept_caps(&caps) {
            let advice = "a model that gives boxes needs no cudaboxes after it";
            return Err(match Error::refusal(&self.src, &caps) {
                Error::Caps(reason) if caps == caps::bare_regions() => {
                    Error::Caps(format!("{reason}; {advice}"))
                }
                error => error,
            });
        }
        self.src.push_event(gst::event::Caps::new(&caps));
        let mut held = Vec::new();
        self.sink.sticky_events_foreach(|event| {
            held.extend(
                (current.is_none() && event.type_() > gst::EventType::Caps).then(|| event.clone()),
            );
            std::ops::ControlFlow::Continue(gst::EventForeachAction::Keep)
        });
        held.into_iter().for_each(|event| _ = self.src.push_event(event));
        Ok(())
    }

    fn ask(&self, batch: gst::Buffer) -> Result<gst::Buffer, Error> {
        if !glib::signal::signal_has_handler_pending(
            &*self.obj(),
            SIGNALS[0].signal_id(),
            None,
            true,
        ) {
            let text =
                "cudaappinfer has no model: connect its signal infer, or in Python call set_model";
            return Err(PlanError(text.into()).into());
        }
        let sample = gst::Sample::builder()
            .buffer(&batch)
            .caps_if_some(self.sink.current_caps().as_ref())
            .build();
        let answer: Option<gst::Sample> = self.obj().emit_by_name("infer", &[&sample]);
        // The application has its own word for what went wrong.
        let (buffer, caps) = answer
            .and_then(|it| it.buffer_owned().zip(it.caps_owned()))
            .ok_or(Error::Flow(gst::FlowError::Error))?;
        self.set_caps(&caps).map(|()| buffer)
    }

    fn process(&self, batch: gst::Buffer) -> Result<(), Error> {
        let is_empty = Origin::of(&batch).is_some_and(|origin| origin.slots().next().is_none());
        let mut answer = gst::Buffer::new();
        if is_empty && self.src.has_current_caps() {
            transfer::copy_all(&batch, answer.make_mut());
        } else {
            answer = self.ask(batch)?;
        }
        let has_regions = self.src.current_caps() == Some(caps::bare_regions());
        let output = if has_regions { self.children.lock().adopt(answer)? } else { Some(answer) };
        output.map_or(Ok(()), |output| self.src.push(output).map(drop).map_err(Error::Flow))
    }
}
