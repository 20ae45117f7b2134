//! `cudagate` takes away the slots that are not worth a model's time. Their frames go on.
//!
//! ```text
//! gst-launch-1.0 videotestsrc num-buffers=3 pattern=ball ! cudaletterbox ! cudagate \
//!   ! cudainfer model=yolo.onnx ! cudaboxes ! cudaregions2json ! fakesink
//! ```

mod cameras;
mod lateness;
mod settings;
mod stats;
mod tensors;

use std::marker::PhantomData;

use cudavision_core::analytics::MAX_RATE;
use cudavision_core::analytics::gate::Verdict;
use cudavision_core::analytics::throttle::Throttle;
use cudavision_core::image::TensorLayout;
use glib::property::PropertySetNested;
use gst::prelude::*;
use gst_base::subclass::base_transform::GenerateOutputSuccess;
use gst_base::subclass::prelude::*;
use parking_lot::Mutex;

use self::cameras::Cameras;
use self::lateness::Lateness;
use self::settings::*;
use self::stats::Tally;
use self::tensors::Tensors;
use super::numbers::Numbers;
use crate::base::transform::{
    self, CudaBaseTransform, CudaBaseTransformExt, base_transform_element,
};
use crate::base::{Stats, Watched};
use crate::caps;
use crate::error::{Error, NOT_NEGOTIATED};
use crate::log::log;
use crate::meta::{origin, originals};

base_transform_element! {
    Gate(Imp) extends CudaBaseTransform, gst_base::BaseTransform;
    title: "CUDA gate",
    class: "Filter/Analyzer/Video/Hardware",
    description: "Keeps the slots in which nothing has moved from the model",
    sink: caps::in_any_memory(&[caps::batches(&TensorLayout::ALL)]),
    src: caps::in_any_memory(&[caps::batches(&TensorLayout::ALL)]),
}

#[derive(Default)]
struct State {
    // First, so that it waits for its work before the cameras free their memory.
    tensors: Option<Tensors>,
    cameras: Cameras,
    throttle: Throttle,
}

#[derive(Default, glib::Properties)]
#[properties(wrapper_type = Gate)]
pub struct Imp {
    #[property(name = "motion", get, set, member = motion, type = bool, default = true, mutable_playing,
        nick = "Motion", blurb = "Whether a slot needs motion to pass")]
    #[property(name = "max-rate", get, set, member = max_rate, type = f64, minimum = 0.0, maximum = MAX_RATE,
        mutable_playing, controllable,
        nick = "Highest rate", blurb = "The most frames a second of each camera that pass (0: all)")]
    #[property(name = "refresh", get, set, member = refresh, type = u32, default = DEFAULT_REFRESH, mutable_playing,
        nick = "Refresh", blurb = "Milliseconds after which a camera passes with no motion (0: never)")]
    #[property(name = "hold", get, set, member = hold, type = u32, default = DEFAULT_HOLD, mutable_playing,
        nick = "Hold", blurb = "How many milliseconds a camera goes on passing after motion")]
    #[property(name = "threshold", get, set, member = threshold, type = u32, minimum = 1, maximum = 255,
        default = DEFAULT_THRESHOLD, mutable_playing, controllable,
        nick = "Threshold", blurb = "The levels by which a cell of 4x4 pixels must change, at the least")]
    #[property(name = "min-area", get, set, member = min_area, type = u32, mutable_playing, controllable,
        nick = "Least area", blurb = "How many source pixels must change (0: two cells)")]
    #[property(name = "exclude", type = gst::Array, mutable_playing,
        get = |imp: &Self| imp.settings.snapshot().exclude.to_array(),
        set = |imp: &Self, list| imp.settings.set_nested(|settings| settings.exclude = Numbers::new(list)),
        nick = "Exclude", blurb = "Rectangles of each frame to ignore, as <<x,y,width,height>,...>")]
    settings: Watched<Settings>,
    #[property(get = |imp: &Self| imp.tally.lock().stats(),
        nick = "Statistics", blurb = "How many slots passed, and why the others did not")]
    stats: PhantomData<Stats>,
    tally: Mutex<Tally>,
    lateness: Lateness,
    /// The streaming thread's.
    state: Mutex<State>,
}

#[glib::derived_properties]
impl ObjectImpl for Imp {}

impl BaseTransformImpl for Imp {
    transform::generates_output!();

    fn start(&self) -> Result<(), gst::ErrorMessage> {
        *self.tally.lock() = Tally::default();
        let excluded = self.settings.snapshot().exclude.excluded();
        excluded.map(drop).map_err(|error| Error::from(error).to_message())
    }

    fn stop(&self) -> Result<(), gst::ErrorMessage> {
        *self.state.lock() = State::default();
        self.lateness.reset();
        Ok(())
    }

    fn set_caps(&self, _: &gst::Caps, output: &gst::Caps) -> Result<(), gst::LoggableError> {
        let mut state = self.state.lock();
        if state.tensors.as_ref().is_none_or(|old| !old.is_for(output)) {
            let tensors = Tensors::new(output)
                .ok_or_else(|| gst::loggable_error!(crate::log::CAT, "Cannot read {}", output))?;
            *state = State { tensors: Some(tensors), ..State::default() };
        }
        Ok(())
    }

    /// Downstream's pool brings the model's stream, and upstream is to work on that too.
    fn propose_allocation(
        &self,
        _: Option<&gst::query::Allocation>,
        query: &mut gst::query::Allocation,
    ) -> Result<(), gst::LoggableError> {
        let _ = self.parent_propose_allocation(None, query);
        Ok(())
    }

    fn sink_event(&self, event: gst::Event) -> bool {
        if event.type_() == gst::EventType::FlushStop {
            self.state.lock().cameras = Cameras::default();
        } else if let Some(source) = originals::ended_source(&event) {
            self.state.lock().cameras.forget(source);
        }
        self.parent_sink_event(event)
    }

    fn src_event(&self, event: gst::Event) -> bool {
        if let gst::EventView::Latency(event) = event.view() {
            self.lateness.set_pipeline_latency(event.latency());
        }
        self.parent_src_event(event)
    }

    fn generate_output(&self) -> Result<GenerateOutputSuccess, gst::FlowError> {
        transform::generate(self, |input| self.process(input))
    }
}

impl Imp {
    fn process(&self, input: gst::Buffer) -> Result<gst::Buffer, Error> {
        let (element, settings) = (self.obj(), self.settings.snapshot());
        let (device, late) =
            (element.opened().device_for(&input)?, self.lateness.of(element.upcast_ref(), &input));
        let State { tensors, cameras, throttle } = &mut *self.state.lock();
        let tensors = tensors.as_mut().ok_or(NOT_NEGOTIATED)?;
        if tensors.move_to(device.as_ref(), &input)? {
            *cameras = Cameras::default();
        }
        if let Some((now, lateness)) = late {
            throttle.note_batch(now, lateness);
        }

        let verdicts = cameras.judge(tensors, &input, &settings, throttle.round())?;
        for &(source, verdict) in &verdicts {
            log!(log, &*element, "Source {source}: {verdict:?}");
            if let Verdict::Motion(gap) = verdict {
                throttle.note_look(gap);
            }
        }
        if self.tally.lock().count(&verdicts, throttle.backoff()) {
            log!(debug, &*element, "The model is behind, so motion waits {:?}", throttle.backoff());
        }

        let is_kept: Vec<_> = verdicts.iter().map(|(_, verdict)| verdict.keeps_slot()).collect();
        let mut output = tensors.gather(input, &is_kept)?;
        if is_kept.contains(&false) {
            origin::retain_slots(
                output.make_mut(),
                &Vec::from_iter(verdicts.iter().map(|it| it.1)),
            );
        }
        Ok(output)
    }
}
