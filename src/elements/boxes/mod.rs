//! `cudaboxes` turns a detector's output into regions, which it adds to the origin meta.
//!
//! ```text
//! gst-launch-1.0 videotestsrc num-buffers=3 ! cudaletterbox ! cudainfer model=yolo.onnx \
//!   ! cudaboxes confidence=0.5 classes="<person,car>" ! cudaregions2json ! fakesink
//! ```

mod finder;
mod settings;

use std::marker::PhantomData;
use std::path::PathBuf;

use glib::property::PropertySetNested;
use gst::prelude::*;
use gst_base::subclass::base_transform::GenerateOutputSuccess;
use gst_base::subclass::prelude::*;
use parking_lot::Mutex;

use self::finder::Finder;
use self::settings::*;
use crate::base::error::Error;
use crate::base::filter::{self, Filter, FilterExt, NOT_NEGOTIATED, filter_element};
use crate::base::{Watched, arrays, caps, origin, regions};
use crate::image::{Affine, Array, Size};
use crate::ops::boxes::{self, Activation, Decoder, Detection, Hints, MAX_CANDIDATES, labels};

filter_element! {
    Boxes(Imp) extends Filter, gst_base::BaseTransform;
    title: "CUDA boxes",
    class: "Filter/Analyzer/Video/Hardware",
    description: "Decodes a detector's output to regions in the source frames",
    sink: caps::in_any_memory(&[arrays::any()]),
    src: caps::in_any_memory(&[arrays::any()]),
}

#[derive(Default)]
struct State {
    caps: Option<gst::Caps>,
    from_file: Option<Vec<String>>,
    from_model: Vec<String>,
    has_doubted: bool,
    /// With what it was planned for.
    planned: Option<((Settings, Size), Finder)>,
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
        nick = "Labels", blurb = "A text file with a class's name on each line (unset: the model's own)")]
    labels: PhantomData<Option<String>>,
    labels_path: Mutex<Option<String>>,
    /// The streaming thread's.
    state: Mutex<State>,
}

#[glib::derived_properties]
impl ObjectImpl for Imp {}

impl BaseTransformImpl for Imp {
    filter::generates_output!();

    fn start(&self) -> Result<(), gst::ErrorMessage> {
        let read = |path: PathBuf| {
            let labels = labels::from_file(&path);
            labels.map_err(|reason| Error::File { what: "labels", path, reason }.to_message())
        };
        let path = self.labels_path.lock().clone().filter(|path| !path.is_empty());
        self.state.lock().from_file = path.map(|path| read(path.into())).transpose()?;
        Ok(())
    }

    fn stop(&self) -> Result<(), gst::ErrorMessage> {
        *self.state.lock() = State::default();
        Ok(())
    }

    fn set_caps(&self, input: &gst::Caps, _: &gst::Caps) -> Result<(), gst::LoggableError> {
        let mut state = self.state.lock();
        if state.caps.replace(input.clone()).as_ref() != Some(input) {
            state.planned = None;
        }
        Ok(())
    }

    fn sink_event(&self, event: gst::Event) -> bool {
        if let Some(labels) = arrays::labels_in(&event) {
            let mut state = self.state.lock();
            (state.from_model, state.planned) = (labels, None);
        }
        self.parent_sink_event(event)
    }

    fn generate_output(&self) -> Result<GenerateOutputSuccess, gst::FlowError> {
        filter::generate(self, |buffer| self.process(buffer))
    }
}

impl State {
    fn labels(&self) -> &[String] {
        self.from_file.as_ref().unwrap_or(&self.from_model)
    }

    /// A heading or a blank line would put every label one off. It is said once.
    fn doubt_of_labels(&mut self, plan: &boxes::Boxes) -> Option<String> {
        let named_by_model = Some(self.from_model.len()).filter(|&count| count > 0);
        let (lines, classes) = (self.from_file.as_ref()?.len(), plan.classes().or(named_by_model)?);
        (lines != classes && !std::mem::replace(&mut self.has_doubted, true)).then(|| {
            format!(
                "The labels file has {lines} line(s), but the model has {classes} classes. \
                 Its first line is class 0, and blank lines and comments count"
            )
        })
    }

    fn plan(&self, settings: &Settings, input: Size) -> Result<(boxes::Boxes, Vec<Array>), Error> {
        let caps = self.caps.as_ref().ok_or(NOT_NEGOTIATED)?;
        let outputs = caps.structure(0).and_then(arrays::read).ok_or_else(|| {
            Error::Caps(format!(
                "{caps} must give the types and dimensions of at most 2 GiB of tensors"
            ))
        })?;
        let count = |labels: &[String]| Some(labels.len()).filter(|&count| count > 0);
        let hints =
            Hints { input, own_labels: count(&self.from_model), labels: count(self.labels()) };
        Ok((boxes::Boxes::plan(&settings.params(self.labels())?, &outputs, &hints)?, outputs))
    }
}

fn region(
    found: &Detection,
    (to_source, size): (Affine, Size),
    labels: &[String],
) -> Option<gst::Structure> {
    let edges = to_source.map_edges(found.edges.map(f64::from), size)?;
    let mut region = match labels.get(found.class as usize).filter(|label| !label.is_empty()) {
        Some(label) => regions::new(label, edges),
        None => regions::new(&found.class.to_string(), edges),
    };
    region.set("class", found.class as i32);
    region.set("confidence", f64::from(found.score));
    Some(region)
}

impl Imp {
    fn process(&self, mut buffer: gst::Buffer) -> Result<gst::Buffer, Error> {
        let geometry = origin::with_slots(&buffer, |size, slots| {
            size.zip(slots.iter().map(|slot| origin::way_back(slot)).collect::<Option<Vec<_>>>())
        });
        let (size, ways_back) = geometry.flatten().ok_or_else(|| {
            Error::Buffer(format!(
                "it has no {}, so the model's input must come from cudaletterbox or cudabatch",
                origin::NAME
            ))
        })?;
        let (device, key) =
            (self.obj().opened().device_for(&buffer)?, (self.settings.snapshot(), size));
        let (mut state, mut complaint) = (self.state.lock(), None);
        // It stays out if anything fails, so that no count on the device is left half done.
        let mut finder = match state.planned.take() {
            Some((planned, finder)) if planned == key => finder,
            _ => {
                let (plan, outputs) = state.plan(&key.0, size)?;
                gst::info!(crate::base::CAT, imp = self, "Decoding as {:?}", plan.decoder());
                complaint = state.doubt_of_labels(&plan);
                Finder::new(plan, outputs)
            }
        };
        let found = finder.find(device, &buffer, ways_back.len())?;
        state.planned = Some((key, finder));

        let regions = found.iter().zip(ways_back).map(|(found, way_back)| {
            found.iter().filter_map(|it| region(it, way_back, state.labels())).collect()
        });
        origin::add_regions(buffer.make_mut(), regions.collect());
        drop(state);
        if let Some(text) = complaint {
            gst::element_imp_warning!(self, gst::LibraryError::Settings, ("{text}"));
        }
        Ok(buffer)
    }
}
