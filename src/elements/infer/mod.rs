//! `cudainfer` runs an ONNX model on a tensor, where that is.
//!
//! ```text
//! gst-launch-1.0 videotestsrc num-buffers=3 ! cudaletterbox ! cudainfer model=yolo.onnx ! fakesink
//! ```

mod negotiation;
mod outbox;
mod provider;
mod runner;
mod stats;

use std::marker::PhantomData;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use cudavision_core::image::{Shape, Tensor, TensorLayout};
use cudavision_core::ops::PlanError;
use cudavision_core::ops::infer::{Engine, Model, Precision, Runtime, TensorRtOptions};
use cudavision_core::ops::models::Recognised;
use gst::prelude::*;
use gst_base::prelude::*;
use gst_base::subclass::base_transform::GenerateOutputSuccess;
use gst_base::subclass::prelude::*;
use parking_lot::Mutex;

use self::outbox::{Outbox, Pending};
use self::provider::{ActiveProvider, ProviderChoice};
use self::runner::Runner;
use self::stats::Tally;
use crate::base::transform::{
    self, CudaBaseTransform, CudaBaseTransformExt, base_transform_element,
};
use crate::base::{Stats, Watched};
use crate::caps;
use crate::caps::arrays;
use crate::caps::model::{self, BuiltModel, Request};
use crate::cuda::backend::Device;
use crate::cuda::planes::FrameSpec;
use crate::cuda::pool;
use crate::error::{Error, NOT_NEGOTIATED};
use crate::log::log;
use crate::meta::{Origin, transfer};

base_transform_element! {
    Infer(Imp) extends CudaBaseTransform, gst_base::BaseTransform;
    title: "CUDA inference",
    class: "Filter/Analyzer/Video/Hardware",
    description: "Runs an ONNX model through ONNX Runtime, with no copy through the host",
    sink: caps::in_any_memory(&[caps::batches(&TensorLayout::ALL)]),
    src: caps::in_any_memory(&[arrays::any()]),
}

#[derive(Clone, PartialEq)]
struct Settings {
    model: Option<String>,
    provider: ProviderChoice,
    precision: Precision,
    tune: bool,
    engine_cache: Option<String>,
}

impl Default for Settings {
    fn default() -> Self {
        let (model, provider, precision, engine_cache) = Default::default();
        Self { model, provider, precision, tune: true, engine_cache }
    }
}

#[derive(Default, glib::Properties)]
#[properties(wrapper_type = Infer)]
pub struct Imp {
    #[property(name = "model", get, set, member = model, type = Option<String>, mutable_ready,
        nick = "Model", blurb = "The ONNX file")]
    #[property(name = "provider", get, set, member = provider, type = ProviderChoice, default, mutable_ready,
        nick = "Provider", blurb = "What runs the model")]
    #[property(name = "precision", get, set, member = precision, type = Precision, default, mutable_ready,
        nick = "Precision", blurb = "What TensorRT computes in; the other providers follow the model")]
    #[property(name = "tune", get, set, member = tune, type = bool, default = true, mutable_ready,
        nick = "Tune", blurb = "Whether to look for the fastest way to run the model on this GPU")]
    #[property(name = "engine-cache", get, set, member = engine_cache, type = Option<String>, mutable_ready,
        nick = "Engine cache", blurb = "The folder for TensorRT's engines and the results of tuning (unset: ~/.cache/cudavision)")]
    settings: Watched<Settings>,
    #[property(name = "active-provider", type = ActiveProvider, default,
        get = |imp: &Self| imp.active.snapshot(),
        nick = "Active provider", blurb = "The provider in use, once the caps are known")]
    active: Watched<ActiveProvider>,
    #[property(get = |imp: &Self| imp.tally.lock().stats(),
        nick = "Statistics", blurb = "How many pictures were run, and in what way")]
    stats: PhantomData<Stats>,
    tally: Mutex<Tally>,
    outbox: Mutex<Option<Arc<Outbox>>>,
    model: Mutex<Option<Arc<Model>>>,
    /// What the outputs show, once the model is built. Any thread may ask for it during a run.
    family: Mutex<Option<Recognised>>,
    /// The streaming thread's. Never held while a message is posted or a peer is queried.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    runner: Option<Runner>,
    /// Not tried again, so that its error is posted once.
    refused: Option<gst::Caps>,
    has_told_of_overflow: bool,
}

#[glib::derived_properties]
impl ObjectImpl for Imp {}

impl BaseTransformImpl for Imp {
    transform::generates_output!();

    fn start(&self) -> Result<(), gst::ErrorMessage> {
        *self.model.lock() = Some(Arc::new(self.open_model().map_err(|error| error.to_message())?));
        let outbox = Outbox::start(self.obj().src_pad().clone());
        *self.outbox.lock() = Some(outbox.map_err(|error| error.to_message())?.into());
        *self.tally.lock() = Tally::default();
        Ok(())
    }

    fn stop(&self) -> Result<(), gst::ErrorMessage> {
        let outbox = self.outbox.lock().take();
        drop(outbox);
        (*self.state.lock(), *self.model.lock(), *self.family.lock()) = Default::default();
        self.set_active(ActiveProvider::None);
        Ok(())
    }

    fn query(&self, direction: gst::PadDirection, query: &mut gst::QueryRef) -> bool {
        if let gst::QueryViewMut::Caps(query) = query.view_mut()
            && direction == gst::PadDirection::Sink
        {
            let (model, memories) = (self.model.lock().clone(), self.obj().memories(direction));
            let filter = query.filter_owned();
            query.set_result(&negotiation::inputs(model.as_deref(), memories, filter.as_ref()));
            return true;
        }
        if query.is_serialized() {
            self.outbox().inspect(|outbox| outbox.drain());
        }
        if model::is_preparation_query(query) {
            self.request(model::tensor_in(query))
                .into_iter()
                .for_each(|request| request.add_to(query));
            return false;
        }
        BaseTransformImplExt::parent_query(self, direction, query)
    }

    /// A tensor that does not suit the model is refused later, with the reason.
    fn accept_caps(&self, direction: gst::PadDirection, caps: &gst::Caps) -> bool {
        match direction {
            gst::PadDirection::Sink => negotiation::tensor_of(caps).is_some(),
            _ => self.parent_accept_caps(direction, caps),
        }
    }

    fn transform_caps(
        &self,
        direction: gst::PadDirection,
        _: &gst::Caps,
        filter: Option<&gst::Caps>,
    ) -> Option<gst::Caps> {
        let element = self.obj();
        Some(match direction {
            gst::PadDirection::Sink => {
                let memories = element.memories(gst::PadDirection::Src);
                caps::filtered(caps::in_memories(&[arrays::any()], memories), filter)
            }
            _ => caps::filtered(element.sink_pad().pad_template_caps(), filter),
        })
    }

    fn sink_event(&self, event: gst::Event) -> bool {
        if let Some(outbox) = self.outbox().filter(|_| event.is_serialized()) {
            outbox.drain();
            let ends = matches!(event.type_(), gst::EventType::Eos | gst::EventType::FlushStop);
            // No buffer is left with which to tell upstream, which would have posted this.
            if let Some(flow @ (gst::FlowError::NotLinked | gst::FlowError::NotNegotiated)) =
                ends.then(|| outbox.take_refusal()).flatten()
                && event.type_() == gst::EventType::Eos
            {
                self.post_error_message(Error::Flow(flow).to_message());
            }
        }
        if event.type_() != gst::EventType::Caps {
            return self.parent_sink_event(event);
        }
        if !self.parent_sink_event(event) {
            // Told that its caps were refused, `cudabatch` would post an error on top of ours.
            return self.state.lock().refused.is_some();
        }
        let input = self.state.lock().runner.as_ref().map(|runner| runner.tensor);
        if let Some((model, input)) = self.model().ok().zip(input) {
            self.obj()
                .src_pad()
                .push_event(BuiltModel { card: model.card.clone(), input }.into_event());
        }
        true
    }

    fn submit_input_buffer(
        &self,
        is_discont: bool,
        input: gst::Buffer,
    ) -> Result<gst::FlowSuccess, gst::FlowError> {
        let caps = self.obj().sink_pad().current_caps();
        if caps.is_some() && self.state.lock().refused == caps {
            return Err(gst::FlowError::Error);
        }
        if self.obj().src_pad().needs_reconfigure() {
            self.outbox().inspect(|outbox| outbox.drain());
        }
        self.parent_submit_input_buffer(is_discont, input)
    }

    /// The outputs' shapes are known only once the model has run.
    fn fixate_caps(&self, _: gst::PadDirection, input: &gst::Caps, _: gst::Caps) -> gst::Caps {
        if self.state.lock().refused.as_ref() == Some(input) {
            return gst::Caps::new_empty();
        }
        self.negotiate(input).unwrap_or_else(|error| {
            if !matches!(error, Error::Flow(_)) {
                self.state.lock().refused = Some(input.clone());
                self.post_error_message(error.to_message());
            }
            gst::Caps::new_empty()
        })
    }

    /// A pool that carries the model's stream, so that the producer works on it too.
    fn propose_allocation(
        &self,
        _: Option<&gst::query::Allocation>,
        query: &mut gst::query::Allocation,
    ) -> Result<(), gst::LoggableError> {
        let offer = |caps: gst::Caps| {
            let state = self.state.lock();
            let (executor, spec) =
                (state.runner.as_ref()?.executor()?, FrameSpec::from_caps(&caps)?);
            pool::new_cuda_pool(
                &executor.device().context,
                executor.stream().shared(),
                &caps,
                &spec,
            )
        };
        if let (Some(caps), true) = query.get_owned()
            && let Some(pool) = offer(caps)
        {
            query.add_allocation_pool(Some(&pool), pool::buffer_size(&pool), 0, 0);
        }
        Ok(())
    }

    fn generate_output(&self) -> Result<GenerateOutputSuccess, gst::FlowError> {
        if let Some(input) = self.take_queued_buffer() {
            let pending = self.process(input).map_err(|error| transform::report(self, error))?;
            self.outbox().ok_or(gst::FlowError::Flushing)?.push(pending)?;
        }
        Ok(GenerateOutputSuccess::NoOutput)
    }
}

impl Imp {
    fn open_model(&self) -> Result<Model, Error> {
        let path = self.settings.snapshot().model.filter(|path| !path.is_empty());
        let path =
            PathBuf::from(path.ok_or_else(|| PlanError("model must name an ONNX file".into()))?);
        let runtime =
            Runtime::get(|message| gst::warning!(crate::log::CAT, "ONNX Runtime: {message}"));
        let runtime = runtime.map_err(Error::NoRuntime)?;
        log!(info, self.obj(), "Opening {path:?} with {:?}", runtime.path);
        Model::open(runtime, &path).map_err(|reason| Error::File { what: "model", path, reason })
    }

    fn model(&self) -> Result<Arc<Model>, Error> {
        self.model.lock().clone().ok_or(NOT_NEGOTIATED)
    }

    fn outbox(&self) -> Option<Arc<Outbox>> {
        self.outbox.lock().clone()
    }

    fn request(&self, tensor: Option<Tensor>) -> Option<Request> {
        let (model, family) = (self.model().ok()?, *self.family.lock());
        // A `tee` or a `funnel` can let the query pass the caps, so that nothing is built yet.
        let family = family.or_else(|| {
            let tensor = tensor.filter(|&it| model.card.stated.is_none() && model.takes(it))?;
            let batch = model.batch.unwrap_or(1);
            let engine = Engine::on_cpu(&model, Tensor { batch, ..tensor }, batch).ok()?;
            Some(*self.family.lock().insert(engine.family))
        });
        let known = model.card.preparation(family.flatten());
        let (origin, preparation) = known.unzip();
        let origin = origin.unwrap_or_else(|| "a model of no known family".into());
        Some(Request { origin, preparation })
    }

    fn report(&self, stage: gst::ProgressType, text: &str) {
        log!(info, self.obj(), "{text}");
        let element = self.obj();
        let _ = element.post_message(
            gst::message::Progress::builder(stage, "model", text).src(&*element).build(),
        );
    }

    fn set_active(&self, provider: ActiveProvider) {
        use glib::property::PropertySetNested;
        self.active.set_nested(|active| *active = provider);
        self.obj().notify("active-provider");
    }

    fn negotiate(&self, input: &gst::Caps) -> Result<gst::Caps, Error> {
        let (element, model) = (self.obj(), self.model()?);
        let tensor = negotiation::tensor_of(input).ok_or(NOT_NEGOTIATED)?;
        negotiation::check(&model, tensor)?;
        self.prepare(tensor, element.opened().device())?;
        let outputs =
            self.state.lock().runner.as_ref().ok_or(NOT_NEGOTIATED)?.chunks().arrays.clone();
        let memories = element.memories(gst::PadDirection::Src);
        negotiation::output(input, &outputs, memories, element.src_pad())
    }

    /// Builds the model, unless it is built for this shape on this GPU.
    fn prepare(&self, tensor: Tensor, device: Option<Arc<Device>>) -> Result<(), Error> {
        let mut state = self.state.lock();
        if state.runner.as_ref().is_some_and(|runner| runner.suits(tensor, device.as_deref())) {
            return Ok(());
        }
        // Two may not fit the GPU.
        state.runner = None;
        drop(state);

        let (model, settings) = (self.model()?, self.settings.snapshot());
        let cache = settings.engine_cache.filter(|folder| !folder.is_empty());
        let cache = cache.map_or_else(|| glib::user_cache_dir().join("cudavision"), PathBuf::from);
        let report = &|text: &str| self.report(gst::ProgressType::Continue, text);
        let tensorrt = TensorRtOptions { cache: &cache, precision: settings.precision, report };
        let filling = negotiation::filling(self.obj().sink_pad());
        let build = |provider| {
            Runner::new(&model, tensor, provider, device.as_ref(), tensorrt, filling, settings.tune)
        };

        let (what, start) =
            (format!("{:?} for its {}", model.path, Shape::Tensor(tensor)), Instant::now());
        self.report(
            gst::ProgressType::Start,
            &format!("Building {what}; no frame passes meanwhile"),
        );
        let built = settings.provider.first_that_works(device.is_some(), build);
        let (runner, active, complaint) = built.inspect_err(|_| {
            self.report(gst::ProgressType::Error, &format!("Cannot build {what}"))
        })?;
        let text = format!("Built with provider={} in {:.1?}", active.name(), start.elapsed());
        self.report(gst::ProgressType::Complete, &text);
        *self.family.lock() = Some(runner.family());
        self.tally.lock().way = Some((runner.chunks().size, runner.tuning()));
        self.state.lock().runner = Some(runner);
        if let Some(complaint) = complaint.filter(|_| self.active.snapshot() != active) {
            gst::element_imp_warning!(self, gst::ResourceError::NotFound, ("{complaint}"));
        }
        self.set_active(active);
        Ok(())
    }

    fn process(&self, input: gst::Buffer) -> Result<Pending, Error> {
        let device = self.obj().opened().device_for(&input)?;
        let tensor = self.state.lock().runner.as_ref().ok_or(NOT_NEGOTIATED)?.tensor;
        self.prepare(tensor, device.clone())?;
        let mut state = self.state.lock();
        let runner = state.runner.as_mut().ok_or(NOT_NEGOTIATED)?;
        let filled = Origin::of_picture(&input, tensor.size).map(|origin| origin.slots().count());
        let filled = filled.unwrap_or(usize::MAX).min(tensor.batch as usize);
        let (mut output, overflowed) = runner.run(device, &input, filled)?;
        let (chunks, mut tally) = (runner.chunks(), self.tally.lock());
        tally.pictures += filled as u64;
        tally.slots += (chunks.runs(filled).count() * chunks.size) as u64;
        drop(tally);
        let overflowed =
            overflowed.filter(|_| !std::mem::replace(&mut state.has_told_of_overflow, true));
        drop(state);
        if let Some(array) = overflowed {
            gst::element_imp_warning!(
                self,
                gst::StreamError::Format,
                ("The model gave more rows than {array} holds, and the last were left out. Export it with a limit on its boxes")
            );
        }
        transfer::move_all(input, output.buffer.make_mut());
        Ok(output)
    }
}
