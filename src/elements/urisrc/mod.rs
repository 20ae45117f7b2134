//! `cudaurisrc` gives the video of a camera or a file, decoded on the GPU, and reconnects.
//!
//! ```text
//! gst-launch-1.0 cudaurisrc uri=rtsp://gate/live ! cudaletterbox ! other/tensors ! fakesink
//! ```

mod address;
mod attempt;
mod connect;
mod decode;
mod encoded;
mod feed;
mod output;
mod pads;
mod parse;
mod playout;
mod reason;
mod retime;
mod running;
mod secrets;
mod settings;
mod split;
mod stage;
mod supervisor;
mod thin;
mod timeline;
mod turns;
mod watchdog;

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use cudavision_core::analytics::MAX_RATE;
use cudavision_core::image::Format;
use glib::property::PropertySetNested;
use gst::prelude::*;
use gst::subclass::prelude::*;
use parking_lot::{Mutex, ReentrantMutex};

use self::address::Address;
use self::connect::logins::Logins;
use self::connect::open_files::Claim;
use self::encoded::Encoded;
use self::feed::{Feed, State};
use self::running::{Running, Stopping};
use self::settings::*;
use self::supervisor::Supervisor;
use super::JpegDec;
use crate::base::{Stats, Watched, metadata};
use crate::caps;
use crate::cuda::backend::{Backend, Request};
use crate::cuda::gstcuda::CudaContext;
use crate::error::Error;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstCudaVisionConnection")]
pub enum Connection {
    #[default]
    Stopped,
    Connecting,
    Playing,
    Retrying,
    Ended,
}

impl Connection {
    fn nick(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

glib::wrapper! {
    pub struct UriSrc(ObjectSubclass<Imp>) @extends gst::Bin, gst::Element, gst::Object;
}

#[derive(glib::Properties)]
#[properties(wrapper_type = UriSrc)]
pub struct Imp {
    #[property(name = "uri", get = Self::shown_uri, set = Self::set_uri, type = Option<String>, mutable_ready,
        nick = "URI", blurb = "A camera's address, or a file's. It reads back with no secrets")]
    #[property(name = "camera", get, set, member = camera, type = Option<String>, mutable_ready,
        nick = "Camera", blurb = "A name that goes with each frame")]
    #[property(name = "tls-fingerprint", get, set, member = tls_fingerprint, type = Option<String>, mutable_ready,
        nick = "TLS fingerprint", blurb = "The SHA-256, in hex, of a certificate to trust")]
    #[property(name = "tls-ca-file", get, set, member = tls_ca_file, type = Option<String>, mutable_ready,
        nick = "TLS authorities", blurb = "A PEM file with the authorities to trust")]
    #[property(name = "latency", get, set, member = latency, type = u32, default = DEFAULT_LATENCY, mutable_ready,
        nick = "Latency", blurb = "How many milliseconds a network source's frames may be late")]
    #[property(name = "protocols", get, set, member = protocols, type = Protocols, default = Protocols::TCP, mutable_ready,
        nick = "Protocols", blurb = "How RTSP may carry the video")]
    #[property(name = "retry-interval", get, set, member = retry_interval, type = u32, minimum = 1,
        default = DEFAULT_RETRY_INTERVAL, mutable_ready, nick = "Retry interval",
        blurb = "Milliseconds until the next try. It doubles with each failure, up to 16 times this value")]
    #[property(name = "timeout", get, set, member = timeout, type = u32, default = DEFAULT_TIMEOUT, mutable_ready,
        nick = "Timeout", blurb = "Milliseconds with no frame after which a network source is dropped (0: never)")]
    #[property(name = "r#loop", get, set, member = looping, type = bool, mutable_ready,
        nick = "Loop", blurb = "Whether a file starts over at its end")]
    #[property(name = "live", get, set, member = live, type = bool, mutable_ready,
        nick = "Live", blurb = "Whether a file is paced like a camera")]
    #[property(name = "max-rate", get, set, member = max_rate, type = f64, minimum = 0.0, maximum = MAX_RATE, mutable_ready,
        nick = "Highest rate", blurb = "The most frames a second that are given (0: all)")]
    #[property(name = "key-frames-only", get, set, member = key_frames_only, type = bool, mutable_ready,
        nick = "Key frames only", blurb = "Whether only key frames are given")]
    settings: Watched<Settings>,
    #[property(name = "backend", get, set, member = backend, type = Backend, default,
        mutable_ready, nick = "Backend", blurb = "Where the video is decoded")]
    #[property(name = "cuda-device-id", get, set, member = device_id, type = i32, minimum = -1, default = -1,
        mutable_ready, nick = "CUDA device", blurb = "The GPU to use (-1: any)")]
    request: Watched<Request>,
    #[property(get, type = Connection, default, nick = "Connection", blurb = "What the source is doing")]
    connection: Watched<Connection>,
    #[property(get = Self::stats, nick = "Statistics",
        blurb = "How many frames were decoded and given, and how many dropped to stay fresh")]
    stats: PhantomData<Stats>,
    logins: Mutex<Logins>,
    pad: gst::Pad,
    /// The last seek, and whether it succeeded. A probe may seek again from within one.
    last_seek: ReentrantMutex<Cell<Option<(gst::Seqnum, bool)>>>,
    running: Mutex<Option<Running>>,
    stopping: Mutex<Option<Stopping>>,
    context: Mutex<Option<CudaContext>>,
}

#[glib::object_subclass]
impl ObjectSubclass for Imp {
    const NAME: &'static str = "GstCudaVisionUriSrc";
    type Type = UriSrc;
    type ParentType = gst::Bin;

    fn with_class(class: &Self::Class) -> Self {
        let pad = Self::new_pad(&class.pad_template("src").expect("it is listed"));
        Self {
            settings: Watched::default(),
            request: Watched::default(),
            connection: Watched::default(),
            stats: PhantomData,
            logins: Mutex::default(),
            pad,
            last_seek: ReentrantMutex::default(),
            running: Mutex::default(),
            stopping: Mutex::default(),
            context: Mutex::default(),
        }
    }
}

#[glib::derived_properties]
impl ObjectImpl for Imp {
    fn constructed(&self) {
        use gst::ElementFlags as Flags;
        self.parent_constructed();
        let element = self.obj();
        // An attempt's clock would be lost with it.
        element.set_suppressed_flags(
            Flags::SOURCE | Flags::SINK | Flags::PROVIDE_CLOCK | Flags::REQUIRE_CLOCK,
        );
        element.set_element_flags(Flags::SOURCE | Flags::REQUIRE_CLOCK);
        element.add_pad(&self.pad).expect("it is the first");
        // The supervisor may have a decoder to add.
        self.pad.connect_linked(|pad, _| {
            let element = pad.parent().and_downcast::<UriSrc>();
            element.and_then(|it| it.imp().feed()).inspect(|feed| feed.change(|_| ()));
        });
    }
}

impl GstObjectImpl for Imp {}

impl ElementImpl for Imp {
    fn metadata() -> Option<&'static gst::subclass::ElementMetadata> {
        metadata!(
            "CUDA URI source",
            "Source/Video/Hardware",
            "Decodes a camera or a file on the GPU, and reconnects"
        )
    }

    fn pad_templates() -> &'static [gst::PadTemplate] {
        static TEMPLATES: LazyLock<[gst::PadTemplate; 2]> = LazyLock::new(|| {
            let caps = caps::in_any_memory(&[caps::video(Format::all())]);
            [
                ("src", gst::PadPresence::Always, caps),
                (encoded::NAME, gst::PadPresence::Request, encoded::caps()),
            ]
            .map(|(name, presence, caps)| {
                gst::PadTemplate::new(name, gst::PadDirection::Src, presence, &caps)
                    .expect("the name is valid")
            })
        });
        &*TEMPLATES
    }

    fn request_new_pad(
        &self,
        template: &gst::PadTemplate,
        _: Option<&str>,
        _: Option<&gst::Caps>,
    ) -> Option<gst::Pad> {
        let pad =
            self.obj().static_pad(encoded::NAME).is_none().then(|| Self::new_pad(template))?;
        self.obj().add_pad(&pad).ok()?;
        if let Some(feed) = self.feed() {
            let _ = pad.set_active(true);
            feed.change(|state| state.encoded = Some(Encoded::new(&feed, pad.clone())));
        }
        Some(pad)
    }

    fn release_pad(&self, pad: &gst::Pad) {
        self.feed().inspect(|feed| feed.close_encoded());
        let _ = pad.set_active(false);
        let _ = self.obj().remove_pad(pad);
    }

    fn change_state(
        &self,
        transition: gst::StateChange,
    ) -> Result<gst::StateChangeSuccess, gst::StateChangeError> {
        use gst::StateChange::*;
        match transition {
            // The parent class would take on the attempt's last result, which may be a failure.
            PausedToPlaying | PlayingToPaused | PausedToPaused | PlayingToPlaying => {
                self.set_playing(transition.next() == gst::State::Playing)
            }
            ReadyToPaused => {
                self.finish_stopping();
                let config = self.config().map_err(|error| self.fail(error))?;
                self.parent_change_state(transition)?;
                self.start(config);
            }
            // So an address can be checked with no connection made.
            NullToReady => {
                self.settings.snapshot().address().map_err(|error| self.fail(error.into()))?;
                return self.parent_change_state(transition);
            }
            _ => {
                // A pipeline takes its children to READY one by one, and only then to NULL. With the
                // wait left for that step, its cameras stop side by side.
                let waits_later = transition == PausedToReady
                    && running::is_shutting_down(self.obj().upcast_ref());
                self.begin_stopping(waits_later);
                if !waits_later {
                    self.finish_stopping();
                }
                return self.parent_change_state(transition);
            }
        }
        let is_live = self.feed().is_some_and(|feed| feed.config.is_live());
        Ok(if is_live && transition.next() == gst::State::Paused {
            gst::StateChangeSuccess::NoPreroll
        } else {
            gst::StateChangeSuccess::Success
        })
    }

    fn send_event(&self, event: gst::Event) -> bool {
        match (event.type_(), self.feed()) {
            (gst::EventType::Eos, Some(feed)) => {
                feed.change(|state| state.wants_eos = true);
                true
            }
            _ => event.is_upstream() && self.src_event(event),
        }
    }
}

impl BinImpl for Imp {
    /// An attempt's messages stay here: its errors are not the pipeline's, and many name the URI.
    fn handle_message(&self, message: gst::Message) {
        match message.view() {
            gst::MessageView::Error(error) => _ = self.feed().map(|feed| feed.report_error(error)),
            // Those of other elements may quote the address.
            gst::MessageView::Warning(_) if message.src().is_some_and(|it| it.is::<JpegDec>()) => {
                self.parent_handle_message(message)
            }
            _ => {}
        }
    }
}

impl Imp {
    fn shown_uri(&self) -> Option<String> {
        let uri = self.settings.snapshot().uri?;
        Some(Address::parse(&uri).map_or_else(|_| secrets::MASK.into(), |address| address.shown()))
    }

    fn set_uri(&self, uri: Option<String>) {
        if self.settings.snapshot().uri != uri {
            *self.logins.lock() = Logins::default();
        }
        self.settings.set_nested(|settings| settings.uri = uri);
    }

    fn stats(&self) -> Stats {
        let read = |state: &State| {
            let fields = gst::Structure::builder("stats")
                .field("frames", state.frames)
                .field("drops", state.drops);
            Stats(fields.field("decoded", state.decoded).field("on-gpu", state.uses_gpu).build())
        };
        self.feed().map_or_else(|| read(&State::default()), |feed| read(&feed.state.lock()))
    }

    fn feed(&self) -> Option<Arc<Feed>> {
        self.running.lock().as_ref().map(|running| running.feed.clone())
    }

    fn fail(&self, error: Error) -> gst::StateChangeError {
        self.post_error_message(error.to_message());
        gst::StateChangeError
    }

    fn config(&self) -> Result<Config, Error> {
        let request = self.request.snapshot();
        let config = Config::new(self.settings.snapshot(), request.backend)?;
        let context = request.context(self.obj().upcast_ref())?;
        self.context.lock().clone_from(&context);
        config.on(context.as_ref())
    }

    /// Elements downstream open first, and must find the GPU that we were told to use.
    fn context_for_peer(&self) -> Option<CudaContext> {
        let (known, request) = (self.context.lock().clone(), self.request.snapshot());
        known.or_else(|| {
            (request.device_id >= 0).then(|| request.context(self.obj().upcast_ref()).ok()?)?
        })
    }

    fn start(&self, config: Config) {
        let (files, warning) = Claim::new(&config);
        if let Some(text) = warning {
            gst::element_imp_warning!(self, gst::ResourceError::Settings, ("{text}"));
        }
        let (element, feed) = (self.obj().clone(), Feed::new(config, self.pad.clone()));
        feed.state.lock().encoded =
            element.static_pad(encoded::NAME).map(|it| Encoded::new(&feed, it));
        self.last_seek.lock().set(None);
        let (supervisor, supervised) = Supervisor::new(element, feed.clone());
        watchdog::watch(&feed);
        *self.running.lock() = Some(Running { feed, supervised, files });
        watchdog::spawn(move || supervisor.run());
    }

    fn set_playing(&self, is_playing: bool) {
        let Some(feed) = self.feed() else { return };
        feed.change(|state| {
            let resumes = !std::mem::replace(&mut state.is_playing, is_playing) && is_playing;
            state.attempt.waiting_since = state.attempt.waiting_since.map(|_| Instant::now());
            // A camera's clock went on while the pipeline's stood still.
            if resumes && !state.attempt.is_paced {
                state.timeline.offset = None;
            }
        });
    }

    fn begin_stopping(&self, takes_turn: bool) {
        let Some(running) = self.running.lock().take() else { return };
        let stopping = running.stop(self.obj().upcast_ref(), takes_turn);
        *self.stopping.lock() = Some(stopping);
    }

    fn finish_stopping(&self) {
        let Some(stopping) = self.stopping.lock().take() else { return };
        stopping.wait();
        *self.context.lock() = None;
        self.set_connection(Connection::Stopped);
    }

    fn set_connection(&self, connection: Connection) {
        self.connection.set_nested(|old| *old = connection);
        self.obj().notify_connection();
    }
}
