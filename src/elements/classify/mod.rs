//! `cudaclassify` puts a second model's answers on the regions that `cudacrop` has cut out.
//!
//! ```text
//! gst-launch-1.0 videotestsrc num-buffers=3 ! cudacrop ! cudainfer model=colour.onnx \
//!   ! cudaclassify attribute=colour ! cudaregions2json ! fakesink
//! ```

mod reading;

use std::marker::PhantomData;
use std::sync::Arc;

use cudavision_core::analytics::subjects::Mean;
use cudavision_core::ops::models::labels::Labels;
use gst::prelude::*;
use gst_base::prelude::*;
use gst_base::subclass::base_transform::GenerateOutputSuccess;
use gst_base::subclass::prelude::*;
use parking_lot::Mutex;

use self::reading::{Mode, Reading};
use super::answers::Memory;
use super::boxes::read_labels;
use crate::base::transform::{
    self, CudaBaseTransform, CudaBaseTransformExt, base_transform_element,
};
use crate::base::{Stats, Watched};
use crate::caps::model::BuiltModel;
use crate::caps::{self, arrays};
use crate::error::{Error, NOT_NEGOTIATED};
use crate::meta::crops::{self, Collector};
use crate::meta::{Attribute, Change, Origin};

const DEFAULT_ATTRIBUTE: &str = "class";

base_transform_element! {
    Classify(Imp) extends CudaBaseTransform, gst_base::BaseTransform;
    title: "CUDA classify",
    class: "Filter/Analyzer/Video/Hardware",
    description: "Puts a classifier's labels or embeddings on the regions that were cropped",
    sink: caps::in_any_memory(&[arrays::any()]),
    src: caps::in_any_memory(&[arrays::any()]),
}

#[derive(Clone, PartialEq)]
struct Settings {
    attribute: Option<String>,
    labels: Option<String>,
    confidence: f64,
    mode: Mode,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            attribute: Some(DEFAULT_ATTRIBUTE.into()),
            labels: None,
            confidence: 0.0,
            mode: Mode::Label,
        }
    }
}

#[derive(Default)]
struct State {
    labels: Option<Labels>,
    model: Option<BuiltModel>,
    reading: Option<Reading>,
    collector: Collector<Option<Vec<f32>>>,
    /// Each tracked object's answers so far, and what they come to.
    memory: Memory<(Mean, Option<Arc<Attribute>>)>,
    answers: u64,
    invalid: u64,
}

#[derive(Default, glib::Properties)]
#[properties(wrapper_type = Classify)]
pub struct Imp {
    #[property(name = "attribute", get, set, member = attribute, type = Option<String>, default = Some(DEFAULT_ATTRIBUTE),
        mutable_ready, nick = "Attribute", blurb = "The name under which a region gets the answer (unset: class)")]
    #[property(name = "labels", get, set, member = labels, type = Option<String>, mutable_ready,
        nick = "Labels", blurb = "A file with the classes' names: lines, YAML or JSON (unset: the model's own)")]
    #[property(name = "confidence", get, set, member = confidence, type = f64, minimum = 0.0, maximum = 1.0,
        mutable_playing, controllable, nick = "Confidence", blurb = "A label needs at least this probability")]
    #[property(name = "mode", get, set, member = mode, type = Mode, default, mutable_ready,
        nick = "Mode", blurb = "What the model gives")]
    settings: Watched<Settings>,
    #[property(get = |imp: &Self| imp.state.lock().stats(),
        nick = "Statistics", blurb = "How many answers came, and how many of them were not finite")]
    stats: PhantomData<Stats>,
    state: Mutex<State>,
}

#[glib::derived_properties]
impl ObjectImpl for Imp {}

impl BaseTransformImpl for Imp {
    transform::generates_output!();

    fn start(&self) -> Result<(), gst::ErrorMessage> {
        let labels =
            read_labels(self.settings.snapshot().labels).map_err(|error| error.to_message())?;
        *self.state.lock() = State { labels, ..State::default() };
        Ok(())
    }

    fn stop(&self) -> Result<(), gst::ErrorMessage> {
        let mut state = self.state.lock();
        *state = State { answers: state.answers, invalid: state.invalid, ..State::default() };
        Ok(())
    }

    fn set_caps(&self, _: &gst::Caps, _: &gst::Caps) -> Result<(), gst::LoggableError> {
        self.state.lock().reading = None;
        Ok(())
    }

    fn sink_event(&self, event: gst::Event) -> bool {
        let mut state = self.state.lock();
        if let Some(model) = BuiltModel::from_event(&event) {
            (state.model, state.reading) = (Some(model), None);
        }
        state.memory.take_event(self.obj().sink_pad(), &event);
        drop(state);
        self.parent_sink_event(event)
    }

    fn generate_output(&self) -> Result<GenerateOutputSuccess, gst::FlowError> {
        transform::generate_some(self, |buffer| self.process(buffer))
    }
}

impl State {
    fn stats(&self) -> Stats {
        Stats(
            gst::Structure::builder("stats")
                .field("answers", self.answers)
                .field("invalid", self.invalid)
                .build(),
        )
    }
}

impl Imp {
    fn process(&self, buffer: gst::Buffer) -> Result<Option<gst::Buffer>, Error> {
        let origin = Origin::of(&buffer).filter(|_| crops::is_of_crops(&buffer));
        let origin =
            origin.ok_or_else(|| Error::Buffer("its pictures must come from cudacrop".into()))?;
        let (element, settings) = (self.obj(), self.settings.snapshot());
        let device = element.opened().device_for(&buffer)?;
        let State { labels, model, reading, collector, memory, answers, invalid } =
            &mut *self.state.lock();
        let reading = cudavision_core::lazy::get_or_try(reading, || {
            let caps = element.sink_pad().current_caps().ok_or(NOT_NEGOTIATED)?;
            let card =
                model.as_ref().map(|model| &model.card).filter(|card| !card.labels.is_empty());
            let labels = labels.clone().or(card.map(|card| Labels::of_model(card)));
            Reading::new(&caps, settings.mode, labels)
        })?;
        let rows = reading.rows(device, &buffer, origin.slots().count())?;
        *answers += rows.len() as u64;
        *invalid += rows.iter().filter(|row| row.is_none()).count() as u64;

        let Some((mut frames, mut rows)) = collector.add(buffer, rows) else { return Ok(None) };
        let name = settings
            .attribute
            .filter(|it| !it.is_empty())
            .unwrap_or_else(|| DEFAULT_ATTRIBUTE.into());
        memory.visit(&mut frames, |visit| {
            let (row, mut untracked) = (rows.remove(&visit.owner()).flatten(), Default::default());
            let (mean, attribute) = visit.state.unwrap_or(&mut untracked);
            if let Some(row) = row {
                mean.add(&row);
                *attribute = Some(reading.attribute(name.clone(), &mean.values).into());
            }
            let is_sure =
                |it: &Arc<Attribute>| it.confidence.is_none_or(|it| it >= settings.confidence);
            attribute.clone().filter(is_sure).map(Change::Attribute)
        })?;
        Ok(Some(frames))
    }
}
