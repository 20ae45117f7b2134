//! `cudaboxes` turns a detector's output into regions, which it adds to the origin meta.
//!
//! ```text
//! gst-launch-1.0 videotestsrc num-buffers=3 ! cudaletterbox ! cudainfer model=yolo.onnx \
//!   ! cudaboxes confidence=0.5 classes="<person,car>" ! cudaregions2json ! fakesink
//! ```

mod decoding;
mod finder;
mod settings;

use std::marker::PhantomData;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use cudavision_core::image::Size;
use cudavision_core::ops::boxes::MAX_CANDIDATES;
use cudavision_core::ops::models::labels::Labels;
use cudavision_core::ops::models::{Activation, Decoder};
use glib::property::PropertySetNested;
use gst::prelude::*;
use gst_base::prelude::*;
use gst_base::subclass::base_transform::GenerateOutputSuccess;
use gst_base::subclass::prelude::*;
use parking_lot::Mutex;

use self::decoding::{Decoding, Question};
pub use self::settings::Classes;
use self::settings::*;
use super::answers::Children;
use crate::base::Watched;
use crate::base::transform::{
    self, CudaBaseTransform, CudaBaseTransformExt, base_transform_element,
};
use crate::caps;
use crate::caps::arrays;
use crate::caps::model::BuiltModel;
use crate::error::{Error, NOT_NEGOTIATED};
use crate::log::log;
use crate::meta::{crops, origin, queries, views};

/// How often downstream is asked for a tracker. A branch of `cudarestore` is linked unannounced.
const ASKING_PERIOD: Duration = Duration::from_secs(1);

base_transform_element! {
    Boxes(Imp) extends CudaBaseTransform, gst_base::BaseTransform;
    title: "CUDA boxes",
    class: "Filter/Analyzer/Video/Hardware",
    description: "Decodes a detector's output to regions in the source frames",
    sink: caps::in_any_memory(&[arrays::any()]),
    src: caps::in_any_memory(&[arrays::any()]),
}

/// The file that a property `labels` names.
pub fn read_labels(path: Option<String>) -> Result<Option<Labels>, Error> {
    let read = |path: PathBuf| {
        Labels::from_file(&path).map_err(|reason| Error::File { what: "labels", path, reason })
    };
    path.filter(|path| !path.is_empty()).map(|path| read(path.into())).transpose()
}

#[derive(Default)]
struct State {
    children: Children,
    caps: Option<gst::Caps>,
    model: Option<BuiltModel>,
    labels: Option<Labels>,
    decoding: Option<Decoding>,
    /// The model was refused before its first frame, which must not repeat the error.
    has_failed: bool,
}

#[derive(Default, glib::Properties)]
#[properties(wrapper_type = Boxes)]
pub struct Imp {
    #[property(name = "decoder", get, set, member = decoder, type = Decoder, default, mutable_playing,
        nick = "Decoder", blurb = "The kind of detector")]
    #[property(name = "activation", get, set, member = activation, type = Activation, default, mutable_playing,
        nick = "Activation", blurb = "How the logits of a DETR-style detector become scores")]
    #[property(name = "confidence", get, set, member = confidence, type = f64, minimum = 0.0, maximum = 1.0,
        default = DEFAULT_CONFIDENCE, mutable_playing, controllable,
        nick = "Confidence", blurb = "A box needs a score above this")]
    #[property(name = "iou", get, set, member = iou, type = f64, minimum = 0.0, maximum = 1.0,
        default = DEFAULT_IOU, mutable_playing, controllable,
        nick = "IoU", blurb = "A box is dropped if it overlaps a better one of its class by more than this")]
    #[property(name = "max-boxes", get, set, member = max_boxes, type = u32, minimum = 1, maximum = MAX_CANDIDATES,
        default = DEFAULT_MAX_BOXES, mutable_playing, controllable,
        nick = "Most boxes", blurb = "Only the best so many of a frame are kept")]
    #[property(name = "classes", type = gst::Array, mutable_playing,
        get = |imp: &Self| imp.settings.snapshot().classes.0,
        set = |imp: &Self, list| imp.settings.set_nested(|settings| settings.classes = Classes(list)),
        nick = "Classes", blurb = "The classes to keep, by number or by label (empty: all)")]
    settings: Watched<Settings>,
    #[property(type = Option<String>, mutable_ready,
        get = |imp: &Self| imp.labels_path.lock().clone(),
        set = |imp: &Self, path| *imp.labels_path.lock() = path,
        nick = "Labels", blurb = "A file with the classes' names: lines, YAML or JSON (unset: the model's own)")]
    labels: PhantomData<Option<String>>,
    labels_path: Mutex<Option<String>>,
    #[property(type = Option<String>, get = |imp: &Self| imp.active_decoder.lock().clone(),
        nick = "Active decoder", blurb = "The family and the layout that were recognised, once values have confirmed them")]
    active_decoder: Mutex<Option<String>>,
    /// The labels of the classes, once a frame has come.
    names: Mutex<Option<Vec<String>>>,
    /// When downstream was last asked for a tracker.
    asked: Mutex<Option<Instant>>,
    /// The streaming thread's.
    state: Mutex<State>,
}

#[glib::derived_properties]
impl ObjectImpl for Imp {}

impl BaseTransformImpl for Imp {
    transform::generates_output!();

    fn start(&self) -> Result<(), gst::ErrorMessage> {
        let path = self.labels_path.lock().clone();
        self.state.lock().labels = read_labels(path).map_err(|error| error.to_message())?;
        Ok(())
    }

    fn stop(&self) -> Result<(), gst::ErrorMessage> {
        (*self.state.lock(), *self.active_decoder.lock()) = Default::default();
        (*self.names.lock(), *self.asked.lock()) = Default::default();
        Ok(())
    }

    fn query(&self, direction: gst::PadDirection, query: &mut gst::QueryRef) -> bool {
        // After a second model the regions have the labels of both. Until ours are known, the
        // first model's would be a wrong answer.
        let labels = || {
            let (own, earlier) =
                (self.names.lock().clone()?, queries::labels_ahead_of(self.obj().sink_pad()));
            Some([earlier.unwrap_or_default(), own].concat())
        };
        queries::answer_labels(query, labels)
            .unwrap_or_else(|| BaseTransformImplExt::parent_query(self, direction, query))
    }

    fn set_caps(&self, input: &gst::Caps, _: &gst::Caps) -> Result<(), gst::LoggableError> {
        let mut state = self.state.lock();
        if state.caps.replace(input.clone()).as_ref() != Some(input) {
            state.decoding = None;
        }
        Ok(())
    }

    fn sink_event(&self, event: gst::Event) -> bool {
        if let Some(model) = BuiltModel::from_event(&event) {
            let result = self.state.lock().take_model(model, &self.settings.snapshot());
            result.unwrap_or_else(|error| self.post_error_message(error.to_message()));
        }
        self.state.lock().children.memory.take_event(self.obj().sink_pad(), &event);
        self.parent_sink_event(event)
    }

    fn generate_output(&self) -> Result<GenerateOutputSuccess, gst::FlowError> {
        transform::generate_some(self, |buffer| self.process(buffer))
    }
}

impl State {
    /// Says at once what is wrong with it, since a camera's first frame may be long in coming.
    fn take_model(&mut self, model: BuiltModel, settings: &Settings) -> Result<(), Error> {
        let input = model.input;
        let is_same = |old: &BuiltModel| old.card == model.card;
        self.decoding.take_if(|_| !self.model.as_ref().is_some_and(is_same));
        self.model = Some(model);
        if self.has_failed || self.caps.is_none() {
            return Ok(());
        }
        let decoding =
            self.decoding_for(input.size, settings).inspect_err(|_| self.has_failed = true)?;
        self.decoding = Some(decoding);
        Ok(())
    }

    /// Takes the decoding out, or makes a new one.
    fn decoding_for(&mut self, input: Size, settings: &Settings) -> Result<Decoding, Error> {
        let &Settings { decoder, activation, .. } = settings;
        let batch = self.model.as_ref().map_or(1, |model| model.input.batch as usize);
        let question = Question { decoder, activation, input, batch };
        if let Some(decoding) = self.decoding.take().filter(|old| old.question == question) {
            return Ok(decoding);
        }
        let caps = self.caps.as_ref().ok_or(NOT_NEGOTIATED)?;
        let outputs = caps.structure(0).and_then(arrays::read).ok_or_else(|| {
            Error::Caps(format!(
                "{caps} must give the types and dimensions of at most 2 GiB of tensors"
            ))
        })?;
        let card = self.model.as_ref().map(|model| model.card.clone()).unwrap_or_default();
        Decoding::new(question, outputs, &card, self.labels.as_ref(), settings)
    }
}

impl Imp {
    fn look_for_tracker(&self) {
        if self.asked.lock().is_none_or(|asked| asked.elapsed() >= ASKING_PERIOD) {
            *self.asked.lock() = Some(Instant::now());
            let has_tracker = queries::has_use_for_weak_regions(self.obj().src_pad());
            self.settings.set_nested(|settings| settings.keeps_weak = has_tracker);
        }
    }

    fn process(&self, mut buffer: gst::Buffer) -> Result<Option<gst::Buffer>, Error> {
        if !crops::is_of_crops(&buffer) {
            self.look_for_tracker();
        }
        let (size, views) = views::of(&buffer).ok_or_else(origin::missing)?;
        let (device, settings) =
            (self.obj().opened().device_for(&buffer)?, self.settings.snapshot());
        let mut state = self.state.lock();
        if state.has_failed {
            return Err(Error::Flow(gst::FlowError::Error));
        }
        // It stays out if anything fails, so that no count on the device is left half done.
        let mut decoding = state.decoding_for(size, &settings)?;
        let was_confirmed = decoding.is_confirmed();
        let found = decoding.regions(device, &buffer, &views, &settings)?;
        let news = (!was_confirmed).then(|| decoding.description()).flatten();
        if !was_confirmed {
            *self.names.lock() = decoding.labels().map(Vec::from);
        }
        state.decoding = Some(decoding);
        drop(state);

        if let Some(description) = news {
            log!(info, self.obj(), "Decoding {description}");
            *self.active_decoder.lock() = Some(description);
            self.obj().notify("active-decoder");
        }
        origin::add_regions(buffer.make_mut(), found.strong);
        origin::add_weak_regions(buffer.make_mut(), found.weak);
        self.state.lock().children.adopt(buffer)
    }
}
