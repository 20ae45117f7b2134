//! `cudacrop` cuts regions from their original frames, into a tensor for a second model.
//!
//! ```text
//! gst-launch-1.0 videotestsrc num-buffers=3 ! cudaletterbox ! cudainfer model=yolo.onnx ! cudaboxes \
//!   ! cudacrop classes="<car>" ! cudainfer model=colour.onnx ! cudaclassify attribute=colour ! fakesink
//! ```

mod cutter;

use std::marker::PhantomData;

use cudavision_core::image::{MAX_BATCH, Shape, Size, TensorLayout};
use gst::prelude::*;
use gst_base::prelude::*;
use gst_base::subclass::base_transform::GenerateOutputSuccess;
use gst_base::subclass::prelude::*;
use parking_lot::Mutex;

use self::cutter::Cutter;
use super::boxes::Classes;
use super::letterbox::properties::prelude::*;
use crate::base::transform::{
    self, CudaBaseTransform, CudaBaseTransformExt, base_transform_element,
};
use crate::base::{Stats, analyzer};
use crate::caps;
use crate::caps::model::{self, BuiltModel};
use crate::cuda::Producer;
use crate::cuda::pool::Offer;
use crate::error::{Error, NOT_NEGOTIATED};
use crate::meta::crops;
use crate::meta::originals::Original;
use crate::meta::{Origin, origin};

const DEFAULT_REFRESH: u32 = 1000;
const USUAL_SLOTS: usize = 32;
/// For a model that would take each picture in its own proportions.
const SQUARE: Size = Size::new(1, 1);

base_transform_element! {
    Crop(Imp) extends CudaBaseTransform, gst_base::BaseTransform;
    title: "CUDA crop",
    class: "Filter/Converter/Video/Scaler/Hardware",
    description: "Cuts regions from their frames into a tensor for a second model",
    sink: caps::with_regions(),
    src: caps::in_any_memory(&[caps::batches(&TensorLayout::ALL)]),
}

#[derive(Clone, PartialEq)]
pub struct Choice {
    classes: Classes,
    min_size: u32,
    margin: f64,
    refresh: u32,
    batch_size: u32,
}

impl Default for Choice {
    fn default() -> Self {
        Self {
            classes: Classes::default(),
            min_size: 0,
            margin: 0.0,
            refresh: DEFAULT_REFRESH,
            batch_size: 0,
        }
    }
}

#[derive(Default)]
struct State {
    cutter: Cutter,
    /// What the caps were chosen from.
    options: Option<gst::Caps>,
    /// The classes that were last compared with the detector's labels.
    checked: Classes,
    last_warning: Option<String>,
}

with_preparation_properties! {
    Crop,
    settings: Watched<Settings>,
    #[property(name = "classes", type = gst::Array, mutable_playing,
        get = |imp: &Self| imp.choice.snapshot().classes.0,
        set = |imp: &Self, list| imp.choice.set_nested(|choice| choice.classes = Classes(list)),
        nick = "Classes", blurb = "The classes to crop, by number or by label (empty: all)")]
    #[property(name = "min-size", get, set, member = min_size, type = u32, mutable_playing,
        nick = "Least size", blurb = "A region whose shorter side has fewer source pixels is not cropped")]
    #[property(name = "margin", get, set, member = margin, type = f64, minimum = 0.0, maximum = 10.0, mutable_playing,
        nick = "Margin", blurb = "What is added on each side, as a fraction of the box")]
    #[property(name = "refresh", get, set, member = refresh, type = u32, default = DEFAULT_REFRESH, mutable_playing,
        nick = "Refresh", blurb = "Milliseconds after which a tracked object is cropped again (0: only when it has grown)")]
    #[property(name = "batch-size", get, set, member = batch_size, type = u32, maximum = MAX_BATCH, mutable_playing,
        nick = "Batch size", blurb = "The tensor's slots; more crops take more tensors (0: what downstream asks for, else 32)")]
    choice: Watched<Choice>,
    #[property(get = |imp: &Self| imp.state.lock().cutter.stats(),
        nick = "Statistics", blurb = "How many regions came, how many were cropped, and how many crops failed")]
    stats: PhantomData<Stats>,
    /// The streaming thread's. Never held while a message is posted or a peer is queried.
    state: Mutex<State>,
}

#[glib::derived_properties]
impl ObjectImpl for Imp {
    fn constructed(&self) {
        self.parent_constructed();
        self.settings.set_nested(|settings| *settings = Settings::for_crops());
    }
}

impl BaseTransformImpl for Imp {
    transform::generates_output!();

    fn stop(&self) -> Result<(), gst::ErrorMessage> {
        *self.state.lock() = State::default();
        Ok(())
    }

    fn query(&self, direction: gst::PadDirection, query: &mut gst::QueryRef) -> bool {
        !model::is_preparation_query(query)
            && BaseTransformImplExt::parent_query(self, direction, query)
    }

    fn transform_caps(
        &self,
        direction: gst::PadDirection,
        _: &gst::Caps,
        filter: Option<&gst::Caps>,
    ) -> Option<gst::Caps> {
        let other = if direction == gst::PadDirection::Sink {
            self.options()
        } else {
            caps::with_regions()
        };
        Some(caps::filtered(other, filter))
    }

    fn fixate_caps(&self, _: gst::PadDirection, _: &gst::Caps, _: gst::Caps) -> gst::Caps {
        consult_models(&self.settings, self.obj().src_pad(), None);
        let (settings, options) = (self.settings.snapshot(), self.options());
        let chosen = caps::choose(&options, self.obj().src_pad(), |it| {
            settings.fixate_batch(SQUARE, USUAL_SLOTS, it)
        });
        self.state.lock().options = Some(options);
        chosen
    }

    /// The query has waited for the models downstream to be built.
    fn decide_allocation(
        &self,
        query: &mut gst::query::Allocation,
    ) -> Result<(), gst::LoggableError> {
        let mut producer = query.get_owned().0.and_then(|caps| Producer::new(&caps));
        if let Some(producer) = &mut producer
            && let Shape::Tensor(tensor) = producer.spec.shape
        {
            consult_models(&self.settings, self.obj().src_pad(), Some(tensor));
            producer.set_offer(Offer::of(query));
        }
        self.state.lock().cutter.producer = producer;
        transform::decline_pools(query);
        Ok(())
    }

    fn propose_allocation(
        &self,
        _: Option<&gst::query::Allocation>,
        query: &mut gst::query::Allocation,
    ) -> Result<(), gst::LoggableError> {
        query.add_allocation_meta::<gst_video::VideoMeta>(None);
        Ok(())
    }

    fn sink_event(&self, event: gst::Event) -> bool {
        self.state.lock().cutter.take_event(self.obj().sink_pad(), &event);
        // That is about the first model, whose outputs end here.
        BuiltModel::from_event(&event).is_some() || self.parent_sink_event(event)
    }

    fn generate_output(&self) -> Result<GenerateOutputSuccess, gst::FlowError> {
        let queued = self.take_queued_buffer().map_or(Ok(()), |input| self.queue(input));
        let output =
            queued.and_then(|()| self.next()).map_err(|error| transform::report(self, error))?;
        Ok(output.map_or(GenerateOutputSuccess::NoOutput, GenerateOutputSuccess::Buffer))
    }
}

impl Imp {
    fn options(&self) -> gst::Caps {
        let fields = self.settings.snapshot().batches(self.choice.snapshot().batch_size);
        caps::in_memories(&[fields], self.obj().memories(gst::PadDirection::Src))
    }

    fn frames_of(&self, input: gst::Buffer) -> Result<gst::Buffer, Error> {
        let caps = self.obj().sink_pad().current_caps().ok_or(NOT_NEGOTIATED)?;
        match caps::video_size_of(&caps) {
            Some(size) if Origin::of_picture(&input, size).is_none() => {
                Ok(crops::frames_of_video(Original::new(input, caps, &self.obj().segment()), size))
            }
            _ if crops::is_of_crops(&input) => Err(crops::unanswered()),
            _ if Origin::of(&input).is_none() => Err(origin::missing()),
            _ => Ok(crops::frames_of_derived(input)),
        }
    }

    fn queue(&self, input: gst::Buffer) -> Result<(), Error> {
        let (element, choice) = (self.obj(), self.choice.snapshot());
        if self.state.lock().options != Some(self.options()) {
            element.reconfigure_src();
            element
                .reconfigure()
                .then_some(())
                .ok_or_else(|| Error::refusal(element.src_pad(), &self.options()))?;
        }
        if std::mem::replace(&mut self.state.lock().checked, choice.classes.clone())
            != choice.classes
        {
            analyzer::check_classes(
                element.sink_pad(),
                [("cudacrop", &choice.classes.filter())].into_iter(),
            );
        }
        let (pts, duration, mut frames) = (input.pts(), input.duration(), self.frames_of(input)?);
        frames.make_mut().set_pts(pts);
        frames.make_mut().set_duration(duration);
        self.state.lock().cutter.queue(frames, &choice)
    }

    fn next(&self) -> Result<Option<gst::Buffer>, Error> {
        let mut state = self.state.lock();
        let Some((output, failure)) =
            state.cutter.next(self.obj().opened(), &self.settings.snapshot())?
        else {
            return Ok(None);
        };
        let warning = failure
            .map(|(source, error)| format!("Leaving out the crops of source {source}. {error}"));
        let warning =
            warning.filter(|text| state.last_warning.replace(text.clone()).as_ref() != Some(text));
        drop(state);
        warning
            .inspect(|text| gst::element_imp_warning!(self, gst::StreamError::Format, ("{text}")));
        Ok(Some(output))
    }
}
