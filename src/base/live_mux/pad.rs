//! A camera's pad. It puts frames in the inbox, and none in its parent class's queue.
//!
//! `Aggregator` calls `aggregate` only when every pad has a buffer or the clock says so, and blocks
//! a camera while downstream is slow. So each pad holds one empty buffer for good, which makes the
//! parent call at once, and `aggregate` does the waiting.

use std::sync::{Arc, OnceLock};

use cudavision_core::image::{PerPlane, PlaneLayout};
use glib::translate::IntoGlibPtr;
use gst::prelude::*;
use gst_base::prelude::*;
use gst_base::subclass::prelude::*;
use parking_lot::Mutex;

use super::camera::Phase;
use super::inbox::Inbox;
use crate::caps::VideoInput;
use crate::cuda::planes::{FrameSpec, visible_part};
use crate::error::Error;

/// A frame whose planes were checked.
#[derive(Clone)]
pub struct Arrived {
    pub pad: CameraPad,
    pub sample: gst::Sample,
    pub video: VideoInput,
    pub layouts: PerPlane<PlaneLayout>,
    /// Its running time, moved on so that it never goes back.
    pub time: gst::ClockTime,
}

impl Arrived {
    pub fn buffer(&self) -> gst::Buffer {
        self.sample.buffer_owned().expect("the sample was built with one")
    }
}

#[derive(Default)]
struct Stream {
    format: Option<(gst::Caps, VideoInput, FrameSpec)>,
    segment: gst::FormattedSegment<gst::ClockTime>,
    /// Where the last frame began and ended.
    last: Option<(gst::ClockTime, gst::ClockTime)>,
    offset: gst::ClockTime,
    /// The last warning, which is not repeated until a frame has been good.
    complaint: Option<String>,
}

impl Stream {
    fn time_of(&mut self, buffer: &gst::BufferRef) -> gst::ClockTime {
        let (start, end) = self.last.unwrap_or_default();
        let given = self.segment.to_running_time(buffer.pts());
        let mut time = given.map_or(end, |given| given.saturating_add(self.offset));
        if time < start {
            self.offset = self.offset.saturating_add(end - time);
            time = end;
        }
        self.last = Some((time, time.saturating_add(buffer.duration().unwrap_or_default())));
        time
    }
}

glib::wrapper! {
    pub struct CameraPad(ObjectSubclass<PadImp>) @extends gst_base::AggregatorPad, gst::Pad, gst::Object;
}

#[allow(unsafe_code, reason = "defines a GObject class")]
// SAFETY: the class adds nothing to its parent's.
unsafe impl<T: AggregatorPadImpl> IsSubclassable<T> for CameraPad {}

#[derive(Default)]
pub struct PadImp {
    home: OnceLock<(Arc<Inbox>, u32)>,
    parent_chain: Mutex<gst::ffi::GstPadChainFunction>,
    stream: Mutex<Stream>,
}

#[glib::object_subclass]
impl ObjectSubclass for PadImp {
    const NAME: &'static str = "GstCudaVisionCameraPad";
    const ABSTRACT: bool = true;
    type Type = CameraPad;
    type ParentType = gst_base::AggregatorPad;
}

impl ObjectImpl for PadImp {
    #[allow(unsafe_code, reason = "replaces the parent class's chain function")]
    fn constructed(&self) {
        self.parent_constructed();
        let pad = self.obj();
        // SAFETY: the pad is not yet in use.
        unsafe {
            *self.parent_chain.lock() = (*pad.upcast_ref::<gst::Pad>().as_ptr()).chainfunc;
            pad.set_chain_function(|pad, _, buffer| pad.receive(buffer));
        }
        pad.add_probe(gst::PadProbeType::QUERY_UPSTREAM | gst::PadProbeType::PUSH, |pad, probe| {
            let Some(gst::QueryViewMut::Latency(query)) =
                probe.query_mut().map(gst::QueryRef::view_mut)
            else {
                return gst::PadProbeReturn::Ok;
            };
            // A camera that gives no answer must not fail the others', and we never block a live one.
            let (is_live, latency) = pad.ask_latency().unwrap_or_default();
            query.set(is_live, latency, None);
            gst::PadProbeReturn::Handled
        });
    }
}

impl GstObjectImpl for PadImp {}

impl PadImpl for PadImp {
    fn linked(&self, _: &gst::Pad) {
        let (inbox, source) = self.obj().home().clone();
        inbox.change_camera(source, |camera| (camera.is_linked, camera.is_live) = (true, None));
    }

    fn unlinked(&self, _: &gst::Pad) {
        let (inbox, source) = self.obj().home().clone();
        inbox.change_camera(source, |camera| camera.is_linked = false);
    }
}

impl AggregatorPadImpl for PadImp {}

impl CameraPad {
    /// Call it before the pad is added.
    pub fn move_into(&self, inbox: &Arc<Inbox>, source: u32) {
        self.imp().home.get_or_init(|| (inbox.clone(), source));
    }

    fn home(&self) -> &(Arc<Inbox>, u32) {
        self.imp().home.get().expect("the element gives each pad its inbox")
    }

    pub fn source(&self) -> u32 {
        self.home().1
    }

    /// Gives the parent class its empty buffer, unless it has it.
    #[allow(unsafe_code, reason = "calls the parent class's chain function")]
    pub fn look_ready(&self, element: &gst_base::Aggregator) {
        // The lock keeps out a second buffer, for which the parent would wait for room.
        let chain = self.imp().parent_chain.lock();
        if let Some(chain) = chain.filter(|_| !self.has_buffer()) {
            // SAFETY: it is this pad's own function, and takes the buffer.
            unsafe {
                chain(
                    self.upcast_ref::<gst::Pad>().as_ptr(),
                    element.upcast_ref::<gst::Object>().as_ptr(),
                    gst::Buffer::new().into_glib_ptr(),
                )
            };
        }
    }

    /// Forgets the times of the stream so far.
    pub fn rewind(&self) {
        let mut stream = self.imp().stream.lock();
        (stream.last, stream.offset) = (None, gst::ClockTime::ZERO);
    }

    pub fn ask_latency(&self) -> Option<(bool, gst::ClockTime)> {
        let mut query = gst::query::Latency::new();
        let (is_live, latency, _) = self.peer()?.query(&mut query).then(|| query.result())?;
        let latency = if is_live { latency } else { gst::ClockTime::ZERO };
        let (inbox, source) = self.home();
        inbox.change_camera(*source, |camera| {
            (camera.is_live, camera.latency) = (Some(is_live), latency.into())
        });
        Some((is_live, latency))
    }

    pub fn take_event(&self, event: &gst::EventRef) {
        use gst::EventView::*;
        let (inbox, source) = self.home();
        let phase = match event.view() {
            Caps(event) => {
                let caps = event.caps_owned();
                let video = caps.structure(0).and_then(VideoInput::from_structure);
                let known = video.zip(FrameSpec::from_caps(&caps));
                self.imp().stream.lock().format = known.map(|(video, spec)| (caps, video, spec));
                return;
            }
            Segment(event) => {
                let segment = event.segment().downcast_ref().cloned();
                self.imp().stream.lock().segment = segment.unwrap_or_default();
                self.ask_latency();
                return;
            }
            StreamStart(_) | FlushStop(_) => Phase::Running,
            Gap(_) => Phase::InGap,
            Eos(_) => Phase::Ended,
            FlushStart(_) => Phase::Flushing,
            _ => return,
        };
        inbox.change_camera(*source, |camera| {
            camera.phase = phase;
            if phase == Phase::Flushing {
                camera.flush();
            }
        });
    }

    fn receive(&self, buffer: gst::Buffer) -> Result<gst::FlowSuccess, gst::FlowError> {
        let (inbox, source) = self.home();
        match self.checked(buffer) {
            Ok(frame) => inbox.push(*source, frame),
            Err(error) => {
                inbox.change_camera(*source, |camera| camera.drops += 1);
                self.complain(&error);
                inbox.read(|shared| shared.flow)
            }
        }
    }

    fn checked(&self, buffer: gst::Buffer) -> Result<Arrived, Error> {
        let mut stream = self.imp().stream.lock();
        let time = stream.time_of(&buffer);
        let (caps, video, spec) = stream
            .format
            .as_ref()
            .ok_or_else(|| Error::Buffer("it came with no caps that can be read".into()))?;
        Ok(Arrived {
            pad: self.clone(),
            video: VideoInput { visible: visible_part(&buffer, video.picture), ..*video },
            layouts: spec.layouts(&buffer)?,
            sample: gst::Sample::builder()
                .buffer(&buffer)
                .caps(caps)
                .segment(&stream.segment)
                .build(),
            time,
        })
    }

    /// Posts a warning that names the pad, unless it is the one before over again.
    pub fn complain(&self, error: &Error) {
        let text = format!("Dropping frames of {}. {error}", self.name());
        let is_new =
            self.imp().stream.lock().complaint.replace(text.clone()).as_ref() != Some(&text);
        if let Some(element) = self.parent_element().filter(|_| is_new) {
            gst::element_warning!(element, gst::StreamError::Format, ("{text}"));
        }
    }

    pub fn forgive(&self) {
        self.imp().stream.lock().complaint = None;
    }
}

/// Declares the pad type `$name` for `$imp`, which has derived properties.
macro_rules! camera_pad {
    ($name:ident($imp:ident)) => {
        glib::wrapper! {
            pub struct $name(ObjectSubclass<$imp>)
                @extends $crate::base::live_mux::CameraPad, gst_base::AggregatorPad, gst::Pad, gst::Object;
        }

        #[glib::object_subclass]
        impl ObjectSubclass for $imp {
            const NAME: &'static str = concat!("GstCudaVision", stringify!($name));
            type Type = $name;
            type ParentType = $crate::base::live_mux::CameraPad;
        }

        #[glib::derived_properties]
        impl ObjectImpl for $imp {}
        impl GstObjectImpl for $imp {}
        impl PadImpl for $imp {}
        impl AggregatorPadImpl for $imp {}
    };
}
pub(crate) use camera_pad;
