//! `cudajpegdec` decodes JPEG and MJPEG into CUDA memory.
//!
//! ```text
//! gst-launch-1.0 videotestsrc num-buffers=30 ! jpegenc ! cudajpegdec ! cudaletterbox ! other/tensors ! fakesink
//! ```

mod input;
mod output;
mod tally;

use std::marker::PhantomData;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};

use cudavision_core::image::Format;
use cudavision_core::lazy::get_or_try;
use cudavision_core::ops::jpeg::{Cut, Damage, Jpeg, KeptOpen};
use gst_video::prelude::*;
use gst_video::subclass::prelude::*;
use gst_video::video_codec_state::Readable;
use gst_video::{VideoCodecFrame, VideoCodecState, VideoDecoder, VideoInfo};
use parking_lot::Mutex;

use self::input::Input;
use self::output::{Gpu, Output};
use self::tally::Tally;
use crate::base::{Watched, metadata};
use crate::caps;
use crate::cuda::Producer;
use crate::cuda::backend::{ActiveBackend, Backend, Opened, Request};
use crate::cuda::pool::Offer;
use crate::error::{Error, unmappable};

type Flow = Result<gst::FlowSuccess, gst::FlowError>;

impl From<Damage> for Error {
    fn from(damage: Damage) -> Self {
        Self::Decode(damage.to_string())
    }
}

#[derive(Default)]
struct State {
    output: Option<Output>,
    gpu: Option<Gpu>,
}

glib::wrapper! {
    pub struct JpegDec(ObjectSubclass<Imp>) @extends VideoDecoder, gst::Element, gst::Object;
}

impl JpegDec {
    /// For an owner that makes one decoder after another.
    pub fn keep_nvjpeg_in(&self, slot: KeptOpen) {
        *self.imp().kept_open.lock() = slot;
    }
}

#[derive(Default, glib::Properties)]
#[properties(wrapper_type = JpegDec)]
pub struct Imp {
    #[property(name = "backend", get, set, member = backend, type = Backend, default,
        mutable_ready, nick = "Backend", blurb = "Where the frames are decoded")]
    #[property(name = "cuda-device-id", get, set, member = device_id, type = i32, minimum = -1, default = -1,
        mutable_ready, nick = "CUDA device", blurb = "The GPU to use (-1: any)")]
    request: Watched<Request>,
    #[property(get = |imp: &Self| imp.opened.active_backend(), default,
        nick = "Active backend", blurb = "The backend in use, from the READY state on")]
    active_backend: PhantomData<ActiveBackend>,
    opened: Opened,
    has_failed: AtomicBool,
    kept_open: Mutex<KeptOpen>,
    tally: Mutex<Tally>,
    input: Mutex<Input>,
    /// From an allocation query that has not been acted on.
    offer: Mutex<Option<Offer>>,
    state: Mutex<State>,
}

#[glib::object_subclass]
impl ObjectSubclass for Imp {
    const NAME: &'static str = "GstCudaVisionJpegDec";
    type Type = JpegDec;
    type ParentType = VideoDecoder;
}

#[glib::derived_properties]
impl ObjectImpl for Imp {
    fn properties() -> &'static [glib::ParamSpec] {
        static PROPERTIES: LazyLock<Vec<glib::ParamSpec>> = LazyLock::new(|| {
            let stats = glib::ParamSpecBoxed::builder::<gst::Structure>("stats")
                .nick("Statistics")
                .blurb("How many frames were decoded in which way, and how many dropped")
                .read_only();
            [Imp::derived_properties(), &[stats.build()]].concat()
        });
        &PROPERTIES
    }

    fn property(&self, id: usize, property: &glib::ParamSpec) -> glib::Value {
        if property.name() == "stats" {
            self.tally.lock().stats().into()
        } else {
            self.derived_property(id, property)
        }
    }

    fn constructed(&self) {
        self.parent_constructed();
        self.obj().set_use_default_pad_acceptcaps(true);
        self.obj().sink_pad().set_pad_flags(gst::PadFlags::ACCEPT_TEMPLATE);
    }
}

impl GstObjectImpl for Imp {}

impl ElementImpl for Imp {
    fn metadata() -> Option<&'static gst::subclass::ElementMetadata> {
        metadata!(
            "CUDA JPEG decoder",
            "Codec/Decoder/Image/Hardware",
            "Decodes JPEG and MJPEG with nvJPEG, all streams of a GPU together"
        )
    }

    fn pad_templates() -> &'static [gst::PadTemplate] {
        static TEMPLATES: LazyLock<Vec<gst::PadTemplate>> = LazyLock::new(|| {
            // The second is what some HTTP cameras call it.
            let input = ["image/jpeg", "image/jpg"].map(gst::Structure::new_empty).into();
            let stored = [Format::I420, Format::Y42b, Format::Y444, Format::Gray8];
            let video = caps::video(stored.into_iter().chain(Format::RGB));
            caps::templates(&input, &caps::in_any_memory(&[video]))
        });
        &TEMPLATES
    }

    fn change_state(
        &self,
        transition: gst::StateChange,
    ) -> Result<gst::StateChangeSuccess, gst::StateChangeError> {
        let (request, parent) = (self.request.snapshot(), || self.parent_change_state(transition));
        self.opened.change_state(self.obj().upcast_ref(), request, transition, parent)
    }
}

impl Imp {
    fn negotiated(&self, jpeg: &Jpeg<'_>, on_gpu: bool) -> Result<Output, Error> {
        let (element, input) = (self.obj(), self.obj().sink_pad().current_caps());
        let stored = output::stored(jpeg.picture, input.as_ref().and_then(|it| it.structure(0)));
        let wishes = output::wishes(&stored, jpeg);
        let announce = |caps: &gst::Caps| {
            let info = VideoInfo::from_caps(caps).ok()?;
            let state = element.set_output_state(info.format(), info.width(), info.height(), None);
            let mut state = state.ok()?;
            state.set_info(info);
            state.set_caps(caps);
            element.negotiate(state).ok()?;
            self.offer.lock().take()
        };
        let producer = Producer::negotiate(element.src_pad(), &wishes, on_gpu, |_| {}, announce)?;
        Output::new(stored, jpeg.orientation, producer)
    }

    fn decode(&self, input: &gst::BufferRef) -> Result<gst::Buffer, Error> {
        let bytes = input.map_readable().map_err(|_| unmappable())?;
        let jpeg = Jpeg::check(&bytes)?;
        if !self.obj().is_packetized() {
            self.input.lock().companions = jpeg.companions;
        }
        let State { output, gpu } = &mut *self.state.lock();
        if let Some(device) = self.opened.device().filter(|_| gpu.is_none()) {
            let (opened, complaint) = Gpu::new(device, &self.kept_open.lock())?;
            *gpu = Some(opened);
            if let Some(reason) = complaint {
                gst::element_imp_warning!(
                    self,
                    gst::LibraryError::Init,
                    ("Decoding JPEG on the CPU: {reason}")
                );
            }
        }
        // The parent class acts on a request that comes between two frames, with the old caps.
        let was_asked = self.obj().src_pad().check_reconfigure() | self.offer.lock().is_some();
        output.take_if(|old| was_asked || !old.is_for(&jpeg));
        let output = get_or_try(output, || self.negotiated(&jpeg, gpu.is_some()))?;
        let (buffer, way) = output.make(&jpeg, gpu.as_mut())?;
        self.tally.lock().count(&way);
        Ok(buffer)
    }

    fn fail(&self, error: &Error) -> Flow {
        self.has_failed.store(true, Ordering::Relaxed);
        self.post_error_message(error.to_message());
        Err(gst::FlowError::Error)
    }

    /// Fails past `max-errors`.
    fn note_drop(&self, reason: &str) -> Result<(), Error> {
        let mut tally = self.tally.lock();
        let (warning, in_a_row) = (tally.count_drop(reason), tally.drops_in_a_row);
        drop(tally);
        if let Some(most) = u64::try_from(self.obj().max_errors()).ok().filter(|&it| in_a_row > it)
        {
            let text = format!(
                "more JPEG frames in a row are bad than max-errors={most}. The last: {reason}"
            );
            return Err(Error::Decode(text));
        }
        warning
            .inspect(|text| gst::element_imp_warning!(self, gst::StreamError::Decode, ("{text}")));
        Ok(())
    }
}

impl VideoDecoderImpl for Imp {
    fn start(&self) -> Result<(), gst::ErrorMessage> {
        (*self.tally.lock(), *self.input.lock()) = Default::default();
        self.has_failed.store(false, Ordering::Relaxed);
        self.obj().set_packetized(false);
        self.parent_start()
    }

    fn stop(&self) -> Result<(), gst::ErrorMessage> {
        (*self.state.lock(), *self.offer.lock(), *self.kept_open.lock()) = Default::default();
        self.parent_stop()
    }

    fn flush(&self) -> bool {
        self.input.lock().flush();
        true
    }

    fn set_format(
        &self,
        format: &VideoCodecState<'static, Readable>,
    ) -> Result<(), gst::LoggableError> {
        self.input.lock().rate = Some(format.info().fps()).filter(|rate| rate.numer() > 0);
        self.state.lock().output = None;
        Ok(())
    }

    /// Buffers are whole frames if they come with times, or are counted, as `multifilesrc`'s files
    /// are. Other bytes may be cut anywhere.
    fn sink_event(&self, event: gst::Event) -> bool {
        if let gst::EventView::Segment(event) = event.view() {
            let (element, is_timed) = (self.obj(), event.segment().format() == gst::Format::Time);
            let count = || element.sink_pad().peer_query_position::<gst::format::Buffers>();
            element.set_packetized(is_timed || count().is_some());
            self.input.lock().start_at(
                event.segment().downcast_ref::<gst::ClockTime>().and_then(|it| it.start()),
            );
        }
        self.parent_sink_event(event)
    }

    /// An error here keeps the parent class from posting its own, which names no cause.
    fn finish(&self) -> Flow {
        if self.has_failed.load(Ordering::Relaxed) {
            return Err(gst::FlowError::Error);
        }
        let reason =
            self.tally.lock().reason_for_nothing().map(|it| format!("no frame was good: {it}"));
        reason.map_or(Ok(gst::FlowSuccess::Ok), |reason| self.fail(&Error::Decode(reason)))
    }

    fn parse(&self, _: &VideoCodecFrame, adapter: &gst_base::Adapter, at_eos: bool) -> Flow {
        // A buffer may hold thousands of frames, so it is not copied for each.
        let pending = match adapter.available() {
            0 => Ok(gst::Buffer::new()),
            count => adapter.buffer_fast(count),
        };
        let bytes = pending.ok().and_then(|pending| pending.into_mapped_buffer_readable().ok());
        let bytes = bytes.ok_or(gst::FlowError::Error)?;
        self.tally.lock().has_had_input = true;
        let cut = self.input.lock().splitter.cut(&bytes, at_eos);
        match cut {
            Cut::Discard(0) => {}
            Cut::Discard(count) => {
                adapter.flush(count);
                return Ok(gst::FlowSuccess::Ok);
            }
            Cut::Collect(count) => self.obj().add_to_frame(count as i32),
            Cut::Finish(count) => {
                self.obj().add_to_frame(count as i32);
                return self.obj().have_frame();
            }
        }
        Ok(gst_video::VIDEO_DECODER_FLOW_NEED_DATA)
    }

    fn handle_frame(&self, mut frame: VideoCodecFrame) -> Flow {
        if self.input.lock().passes_over() {
            self.obj().release_frame(frame);
            return Ok(gst::FlowSuccess::Ok);
        }
        self.input.lock().time(&mut frame);
        let failure = match self.decode(frame.input_buffer().ok_or(gst::FlowError::Error)?) {
            Ok(buffer) => {
                frame.set_output_buffer(buffer);
                frame.set_flags(gst_video::VideoCodecFrameFlags::SYNC_POINT);
                return self.obj().finish_frame(frame);
            }
            Err(Error::Decode(reason)) => self.note_drop(&reason).err(),
            Err(error) => Some(error),
        };
        self.obj().release_frame(frame);
        match failure {
            None => Ok(gst::FlowSuccess::Ok),
            Some(Error::Flow(flow)) => Err(flow),
            Some(error) => self.fail(&error),
        }
    }

    /// The pools are our own, but the parent class insists on one.
    fn decide_allocation(
        &self,
        query: &mut gst::query::Allocation,
    ) -> Result<(), gst::LoggableError> {
        *self.offer.lock() = Some(Offer::of(query));
        let unused = gst::BufferPool::new();
        unused.set_config(unused.config())?;
        while query.allocation_pools().next().is_some() {
            query.remove_nth_allocation_pool(0);
        }
        query.add_allocation_pool(Some(&unused), 0, 0, 0);
        Ok(())
    }

    fn sink_query(&self, query: &mut gst::QueryRef) -> bool {
        self.opened.answers(query) || self.parent_sink_query(query)
    }

    fn src_query(&self, query: &mut gst::QueryRef) -> bool {
        self.opened.answers(query) || self.parent_src_query(query)
    }
}
