//! Follows `decodebin`'s choice of a decoder. It has NVDEC's ask for a session first, and a live
//! source's software decoder for a core.

use std::num::NonZero;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use gst::prelude::*;
use parking_lot::Mutex;

use super::decoders::{Decoders, is_libav, is_nvdec, is_video_decoder};
use super::sessions::{Permit, Refusal};
use crate::elements::urisrc::feed::Feed;
use crate::elements::urisrc::turns::{Turn, Turns};
use crate::log::log;

/// One thread of libav's keeps up with so many pixels a frame, with time to spare.
const PIXELS_PER_THREAD: u64 = 1280 * 720;
/// The errors in a row that NVDEC may make before its first frame, where there are few cameras.
const FIRST_ERRORS: i32 = 25;
/// With one, a busy host's decoders would nearly always wait, and waking them costs 6% of its time.
const TURNS_PER_CORE: usize = 2;
/// A software decoder that takes longer over a frame may be blocked.
const DECODING_TURN: Duration = Duration::from_millis(100);

/// With hundreds of software decoders ready to run, the one thread that batches their frames would
/// wait behind them all each time that it wakes, and every frame would be decoded only to be dropped.
static CORES: LazyLock<Turns> = LazyLock::new(|| {
    let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
    Turns::new(TURNS_PER_CORE * cores, DECODING_TURN)
});

/// The last decoder that is tried is the one in use.
#[derive(Default)]
struct Choice {
    uses_gpu: bool,
    permit: Option<Permit>,
    /// The GPU's limit, if that kept the camera from NVDEC.
    refused_by: Option<usize>,
    pixels: Option<u64>,
    /// NVDEC's decoder, until its first frame.
    on_trial: glib::WeakRef<gst::Element>,
    has_decoded: bool,
}

pub struct Admission {
    feed: Arc<Feed>,
    decoders: Decoders,
    choice: Mutex<Choice>,
    turn: Mutex<Option<Turn<'static>>>,
}

impl Admission {
    pub fn new(feed: Arc<Feed>, decoders: Decoders) -> Arc<Self> {
        Arc::new(Self { feed, decoders, choice: Mutex::default(), turn: Mutex::default() })
    }

    /// Whether `factory` is to be tried on a stream with `caps`. It may wait for its turn.
    pub fn allows(&self, factory: &gst::ElementFactory, caps: &gst::CapsRef) -> bool {
        let is_allowed = self.decoders.place_of(factory).is_some();
        if !is_allowed || !is_video_decoder(factory) {
            return is_allowed;
        }
        let earlier = self.choice.lock().permit.take();
        drop(earlier);
        let permit = match self.feed.config.gpu.clone().filter(|_| is_nvdec(factory)) {
            None => None,
            Some(gpu) => match Permit::ask(gpu, self.decoders.allows_software, || self.goes_on()) {
                Some(Ok(permit)) => Some(permit),
                Some(Err(refusal)) => return self.note(refusal),
                None => return false,
            },
        };
        let size = caps.structure(0).and_then(crate::caps::size_of);
        let mut choice = self.choice.lock();
        (choice.uses_gpu, choice.permit) = (self.decoders.runs_on_gpu(factory), permit);
        choice.pixels = size.map(|size| u64::from(size.width) * u64::from(size.height));
        true
    }

    /// The wait for a turn is no silence of the camera's.
    fn goes_on(&self) -> bool {
        let mut state = self.feed.state.lock();
        state.attempt.waiting_since = state.attempt.waiting_since.map(|_| Instant::now());
        !state.is_attempt_over()
    }

    /// Only the first camera warns, since hundreds may follow. Gives false.
    fn note(&self, Refusal { limit, is_first }: Refusal) -> bool {
        self.choice.lock().refused_by = Some(limit);
        let text = format!("Decoding this and further cameras in software: {}", exhausted(limit));
        log!(info, &self.feed.pad, "{text}");
        if let Some(element) = self.feed.pad.parent_element().filter(|_| is_first) {
            gst::element_warning!(element, gst::ResourceError::Busy, ("{text}"));
        }
        false
    }

    /// libav would start a thread for each core, for each camera.
    pub fn limit_threads(&self, element: &gst::Element) {
        let Choice { refused_by, pixels, .. } = *self.choice.lock();
        let is_one_of_many = self.feed.config.is_live() || refused_by.is_some();
        if let Some(pixels) = pixels
            .filter(|_| is_libav(element) && is_one_of_many && element.has_property("max-threads"))
        {
            element.set_property("max-threads", pixels.div_ceil(PIXELS_PER_THREAD).min(16) as i32);
        }
    }

    /// A decoder that gets no session tries again for each frame, and would never report it.
    pub fn limit_errors(&self, element: &gst::Element) {
        let choice = self.choice.lock();
        if let Some(permit) = &choice.permit
            && element.factory().is_some_and(|factory| is_nvdec(&factory))
        {
            element.set_property("max-errors", if permit.is_crowded() { 0 } else { FIRST_ERRORS });
            choice.on_trial.set(Some(element));
        }
    }

    /// `decode` hands the decoder a frame. The turn ends when a picture comes out, which may then
    /// wait for long.
    pub fn in_turn<T>(&self, decode: impl FnOnce() -> T) -> T {
        let Choice { has_decoded, uses_gpu, .. } = *self.choice.lock();
        let needs_core = has_decoded && !uses_gpu && self.feed.config.is_live();
        let turn = needs_core.then(|| CORES.take(|| true)).flatten();
        *self.turn.lock() = turn;
        let result = decode();
        self.turn.lock().take();
        result
    }

    /// Call it with each decoded frame.
    pub fn note_frame(&self) {
        self.turn.lock().take();
        let mut choice = self.choice.lock();
        if std::mem::replace(&mut choice.has_decoded, true) {
            return;
        }
        if let Some(decoder) = std::mem::take(&mut choice.on_trial).upgrade() {
            decoder.set_property("max-errors", -1);
        }
        choice.permit.iter_mut().for_each(Permit::confirm);
        self.feed.state.lock().uses_gpu = choice.uses_gpu;
    }

    pub fn uses_gpu(&self) -> bool {
        self.choice.lock().uses_gpu
    }

    /// What to say of a failed attempt, if the GPU's limit has a part in it.
    pub fn shortage(&self) -> Option<String> {
        let choice = self.choice.lock();
        choice.permit.as_ref().map_or(choice.refused_by, Permit::limit_to_blame).map(exhausted)
    }
}

fn exhausted(limit: usize) -> String {
    format!("the GPU has no decoder session left, of about {limit}")
}
