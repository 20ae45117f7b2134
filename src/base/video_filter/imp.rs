use std::sync::atomic::{AtomicBool, Ordering};

use gst::prelude::*;
use gst_base::prelude::*;
use gst_base::subclass::base_transform::GenerateOutputSuccess;
use gst_base::subclass::prelude::*;
use parking_lot::Mutex;

use super::state::{PlanKey, State};
use crate::base::Operator;
use crate::base::transform::{self, CudaBaseTransform, CudaBaseTransformExt};
use crate::caps::{self, Memory, VideoInput};
use crate::cuda::pinned;
use crate::cuda::planes::{FrameSpec, cuda_memory};
use crate::cuda::pool::{self, Offer};
use crate::error::{Error, NOT_NEGOTIATED};
use crate::log::log;
use crate::meta::{findings, queries};

#[derive(Default)]
pub struct CudaVideoFilter {
    /// What the properties allowed when the output's caps were chosen.
    chosen_from: Mutex<Option<gst::Caps>>,
    /// Set once something downstream is known not to read video metas. Caps do not show that
    /// where a tee or a passthrough joins it to an element that names CUDA memory.
    needs_default_strides: AtomicBool,
    /// Downstream has changed. The next frame acts on it, so that no negotiation is disturbed.
    strides_in_doubt: AtomicBool,
    /// Only the streaming thread uses it. Never held while a message is posted or a peer is queried.
    state: Mutex<Option<State>>,
}

#[glib::object_subclass]
impl ObjectSubclass for CudaVideoFilter {
    const NAME: &'static str = "GstCudaVisionVideoFilter";
    const ABSTRACT: bool = true;
    type Type = super::CudaVideoFilter;
    type ParentType = CudaBaseTransform;
    type Class = super::Class;
}

impl ObjectImpl for CudaVideoFilter {}

impl GstObjectImpl for CudaVideoFilter {}

impl ElementImpl for CudaVideoFilter {}

impl BaseTransformImpl for CudaVideoFilter {
    transform::generates_output!();

    fn stop(&self) -> Result<(), gst::ErrorMessage> {
        *self.state.lock() = None;
        self.needs_default_strides.store(false, Ordering::Relaxed);
        Ok(())
    }

    fn sink_event(&self, event: gst::Event) -> bool {
        if matches!(event.type_(), gst::EventType::Eos | gst::EventType::FlushStop) {
            let found = self.state.lock().as_mut().map(State::end_stream);
            findings::post(&found.unwrap_or_default(), self.obj().upcast_ref());
        }
        self.parent_sink_event(event)
    }

    fn src_event(&self, event: gst::Event) -> bool {
        if event.type_() == gst::EventType::Reconfigure {
            self.strides_in_doubt.store(true, Ordering::Relaxed);
        }
        self.parent_src_event(event)
    }

    fn submit_input_buffer(
        &self,
        is_discont: bool,
        input: gst::Buffer,
    ) -> Result<gst::FlowSuccess, gst::FlowError> {
        if self.strides_in_doubt.swap(false, Ordering::Relaxed)
            && self.needs_default_strides.swap(false, Ordering::Relaxed)
        {
            self.obj().reconfigure_src();
        }
        self.parent_submit_input_buffer(is_discont, input)
    }

    fn query(&self, direction: gst::PadDirection, query: &mut gst::QueryRef) -> bool {
        if let gst::QueryViewMut::Caps(query) = query.view_mut() {
            query.set_result(&self.allowed_caps(direction, query.filter_owned()));
            return true;
        }
        // Our input is the original only if no element ahead has derived it.
        let input_caps = |source| {
            let is_kept = source == 0 && self.operator().keeps_frames();
            self.obj().sink_pad().current_caps().filter(|_| is_kept)
        };
        BaseTransformImplExt::parent_query(self, direction, query)
            || queries::answer_original_caps(query, input_caps) == Some(true)
    }

    fn transform_caps(
        &self,
        direction: gst::PadDirection,
        caps: &gst::Caps,
        filter: Option<&gst::Caps>,
    ) -> Option<gst::Caps> {
        let other = self.caps_across(&*self.operator(), direction, caps);
        Some(caps::filtered(other, filter))
    }

    /// The candidates are asked for afresh, since a property may have changed in the meantime.
    fn fixate_caps(
        &self,
        direction: gst::PadDirection,
        caps: &gst::Caps,
        _candidates: gst::Caps,
    ) -> gst::Caps {
        let operator = self.operator();
        let options = self.caps_across(&*operator, direction, caps);
        let fixate = |output: &mut _| caps.iter().for_each(|input| operator.fixate(input, output));
        let chosen = caps::choose(&options, self.obj().src_pad(), fixate);
        if chosen.is_empty() {
            log!(warning, self.obj(), "Downstream takes none of {options}");
        }
        *self.chosen_from.lock() = Some(options);
        chosen
    }

    fn set_caps(&self, input: &gst::Caps, output: &gst::Caps) -> Result<(), gst::LoggableError> {
        log!(debug, self.obj(), "From {input} to {output}");
        let mut state = self.state.lock();
        *state = State::new(input, output);
        gst::result_from_gboolean!(
            state.is_some().into(),
            crate::log::CAT,
            "Cannot read {} or {}",
            input,
            output
        )
    }

    fn decide_allocation(
        &self,
        query: &mut gst::query::Allocation,
    ) -> Result<(), gst::LoggableError> {
        let offer = Offer::of(query);
        transform::decline_pools(query);
        log!(
            debug,
            self.obj(),
            "Downstream offers a pool: {}, and reads video metas: {}",
            offer.pool.is_some(),
            offer.reads_video_meta
        );
        if let Some(state) = &mut *self.state.lock() {
            if state.output.is_pitched() && !offer.reads_video_meta {
                self.needs_default_strides.store(true, Ordering::Relaxed);
                state.forget_plan();
            }
            state.output.set_offer(offer);
        }
        Ok(())
    }

    fn propose_allocation(
        &self,
        _decided: Option<&gst::query::Allocation>,
        query: &mut gst::query::Allocation,
    ) -> Result<(), gst::LoggableError> {
        VideoInput::offer_metas(query);
        if let (Some(caps), true) = query.get_owned()
            && let Some(pool) = self.pool_for_upstream(&caps)
        {
            query.add_allocation_pool(Some(&pool), pool::buffer_size(&pool), 0, 0);
        }
        self.obj().opened().device().and_then(|device| pinned::offer(&device.gpu, query));
        Ok(())
    }

    fn generate_output(&self) -> Result<GenerateOutputSuccess, gst::FlowError> {
        transform::generate(self, |input| self.process(input))
    }
}

impl CudaVideoFilter {
    fn operator(&self) -> Box<dyn Operator> {
        self.obj().settings().operator().0
    }

    fn caps_across(
        &self,
        operator: &dyn Operator,
        direction: gst::PadDirection,
        caps: &gst::Caps,
    ) -> gst::Caps {
        let is_output = direction == gst::PadDirection::Sink;
        let other = if is_output { gst::PadDirection::Src } else { gst::PadDirection::Sink };
        let memories = match self.obj().memories(other) {
            [_, _] if is_output && self.needs_default_strides.load(Ordering::Relaxed) => {
                &[Memory::System, Memory::Cuda]
            }
            memories => memories,
        };
        let structures =
            caps.iter().flat_map(|structure| operator.transform_caps(direction, structure));
        caps::in_memories(&structures.collect::<Vec<_>>(), memories)
    }

    /// The parent class would put the other pad's own caps first, to favour a passthrough that
    /// we never do. A scaler upstream of a letterbox would then stretch the picture to fit.
    fn allowed_caps(&self, direction: gst::PadDirection, filter: Option<gst::Caps>) -> gst::Caps {
        let element = self.obj();
        let operator = self.operator();
        let (pad, other) = match direction {
            gst::PadDirection::Sink => (element.sink_pad(), element.src_pad()),
            _ => (element.src_pad(), element.sink_pad()),
        };
        let narrowed = |caps: gst::Caps, by: &gst::Caps| {
            caps.intersect_with_mode(by, gst::CapsIntersectMode::First)
        };
        let ours = narrowed(filter.unwrap_or_else(gst::Caps::new_any), &pad.pad_template_caps());
        let asked =
            narrowed(self.caps_across(&*operator, direction, &ours), &other.pad_template_caps());
        let theirs = other.peer_query_caps(Some(&asked));
        narrowed(self.caps_across(&*operator, other.direction(), &theirs), &ours)
    }

    /// A pool that carries our stream, so that the producer works on it too.
    fn pool_for_upstream(&self, caps: &gst::Caps) -> Option<gst::BufferPool> {
        let device = self
            .obj()
            .opened()
            .device()
            .filter(|_| caps.features(0).map(Memory::of) == Some(Memory::Cuda))?;
        let stream = self.state.lock().as_ref()?.output.preferred_stream(&device, None);
        pool::new_cuda_pool(&device.context, stream.shared(), caps, &FrameSpec::from_caps(caps)?)
    }

    fn process(&self, input: gst::Buffer) -> Result<gst::Buffer, Error> {
        let device = self.obj().opened().device_for(&input)?;
        self.update_plan(&input)?;
        let segment = self.obj().segment();
        let mut state = self.state.lock();
        log!(
            log,
            self.obj(),
            "A frame in {} memory",
            if cuda_memory(&input).is_some() { "CUDA" } else { "system" }
        );
        let (output, found) =
            state.as_mut().ok_or(NOT_NEGOTIATED)?.process(device.as_ref(), input, &segment)?;
        drop(state);
        findings::post(&found, self.obj().upcast_ref());
        Ok(output)
    }

    /// Plans again if a property has changed, renegotiating first if it bears on the caps.
    fn update_plan(&self, input: &gst::BufferRef) -> Result<(), Error> {
        let element = self.obj();
        let mut renegotiated_for = None;
        loop {
            let mut guard = self.state.lock();
            let state = guard.as_mut().ok_or(NOT_NEGOTIATED)?;
            let Some(key) = state.missing_plan(element.settings().revision(), input) else {
                return Ok(());
            };
            let (operator, revision) = element.settings().operator();
            let options = self.caps_across(&*operator, gst::PadDirection::Sink, &state.input_caps);
            if self.chosen_from.lock().as_ref().is_some_and(|old| old.is_strictly_equal(&options)) {
                log!(debug, &*element, "Planning for {:?}", key.input);
                return state.plan(PlanKey { revision, ..key }, &*operator);
            }
            drop(guard);

            log!(debug, &*element, "Negotiating again, since a property has changed the caps");
            element.reconfigure_src();
            // The caps are compared as text, since equal caps may differ in their order.
            let attempt = (revision, options.to_string());
            let is_retry = renegotiated_for.replace(attempt.clone()) == Some(attempt);
            if is_retry || !element.reconfigure() {
                let is_flushing = element.src_pad().pad_flags().contains(gst::PadFlags::FLUSHING);
                return Err(if is_flushing {
                    Error::Flow(gst::FlowError::Flushing)
                } else {
                    NOT_NEGOTIATED
                });
            }
        }
    }
}
