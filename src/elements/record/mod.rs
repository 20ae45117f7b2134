//! `cudarecord` writes a camera's own video to MP4 files, around events or all the time.
//!
//! ```text
//! gst-launch-1.0 -e cudaurisrc uri=rtsp://gate/live camera=gate name=gate \
//!   gate.encoded ! cudarecord folder=clips mode=continuous
//! ```

mod events;
mod file;
mod muxer;
mod parser;
mod paths;
mod preamble;
mod session;
mod settings;
mod spool;
mod store;
mod video;
mod writer;

use std::marker::PhantomData;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use glib::subclass::Signal;
use gst::prelude::*;
use gst::subclass::prelude::*;
use gst::{ClockTime, EventView, FlowError, FlowSuccess};
use parking_lot::Mutex;

use self::session::{Input, Session, TICK};
use self::settings::*;
use self::writer::Tally;
use crate::base::{Stats, Watched, analyzer, gaps, metadata};
use crate::caps;
use crate::error::Error;
use crate::meta::Frame;

/// Times are counted from so long before running time 0, since a frame may lie before its segment.
const ORIGIN: Duration = Duration::from_secs(24 * 3600);

type Segment = gst::FormattedSegment<ClockTime>;

fn time_in(segment: &Segment, timestamp: ClockTime) -> Option<Duration> {
    Some(match segment.to_running_time_full(timestamp)? {
        gst::Signed::Positive(time) => ORIGIN + time.into(),
        gst::Signed::Negative(time) => ORIGIN.saturating_sub(time.into()),
    })
}

glib::wrapper! {
    pub struct Record(ObjectSubclass<Imp>) @extends gst::Element, gst::Object;
}

#[derive(glib::Properties)]
#[properties(wrapper_type = Record)]
pub struct Imp {
    #[property(name = "folder", get, set, member = folder, type = Option<String>, mutable_ready,
        nick = "Folder", blurb = "Where each camera gets a folder for its files")]
    #[property(name = "camera", get, set, member = camera, type = Option<String>, mutable_ready,
        nick = "Camera", blurb = "The camera's name, in place of the one on the video's frames")]
    #[property(name = "mode", get, set, member = mode, type = Mode, default, mutable_ready,
        nick = "Mode", blurb = "Whether to record around events, or all the time")]
    #[property(name = "before", get, set, member = before, type = u32, default = DEFAULT_MARGIN, mutable_ready,
        nick = "Before", blurb = "The least milliseconds that a clip shows before its first event")]
    #[property(name = "after", get, set, member = after, type = u32, default = DEFAULT_MARGIN, mutable_ready,
        nick = "After", blurb = "The milliseconds that a clip shows after its last event")]
    #[property(name = "max-duration", get, set, member = max_duration, type = u32, minimum = 1,
        default = DEFAULT_MAX_DURATION, mutable_ready, nick = "Longest file",
        blurb = "The milliseconds within which the next file follows, at a key frame")]
    #[property(name = "buffer-size", get, set, member = buffer_size, type = u32, default = DEFAULT_BUFFER_SIZE,
        mutable_ready, nick = "Buffer size", blurb = "The most bytes of video that are kept for an event to come")]
    settings: Watched<Settings>,
    #[property(get = Self::stats, nick = "Statistics",
        blurb = "How many files were finished, and how many frames were written and dropped")]
    stats: PhantomData<Stats>,
    /// By [`Input`].
    pads: [gst::Pad; 2],
    running: Mutex<Option<(Arc<Session>, gst::PeriodicClockId)>>,
    /// That of the last run.
    tally: Mutex<Tally>,
    eos_seqnum: Mutex<Option<gst::Seqnum>>,
}

#[glib::object_subclass]
impl ObjectSubclass for Imp {
    const NAME: &'static str = "GstCudaVisionRecord";
    type Type = Record;
    type ParentType = gst::Element;

    fn new() -> Self {
        let pad = |input: Input| {
            gst::Pad::builder_from_template(&Self::pad_templates()[input as usize])
                .chain_function(move |_, parent, buffer| {
                    Self::catch_panic_pad_function(
                        parent,
                        || Err(FlowError::Error),
                        |imp| imp.chain(input, buffer),
                    )
                })
                .event_function(move |_, parent, event| {
                    Self::catch_panic_pad_function(parent, || false, |imp| imp.event(input, event))
                })
                .query_function(sink_query)
                .flags(gst::PadFlags::ACCEPT_INTERSECT | gst::PadFlags::ACCEPT_TEMPLATE)
                .build()
        };
        let (settings, stats, running, tally, eos_seqnum) = Default::default();
        Self {
            settings,
            stats,
            pads: [Input::Video, Input::Events].map(pad),
            running,
            tally,
            eos_seqnum,
        }
    }
}

fn sink_query(pad: &gst::Pad, parent: Option<&gst::Object>, query: &mut gst::QueryRef) -> bool {
    match query.view_mut() {
        // Any layout will do, so no one need copy a frame for us.
        gst::QueryViewMut::Allocation(query) => {
            query.add_allocation_meta::<gst_video::VideoMeta>(None);
            query.add_allocation_meta::<gst_video::VideoCropMeta>(None);
            true
        }
        gst::QueryViewMut::Drain(_) => true,
        _ => gst::Pad::query_default(pad, parent, query),
    }
}

#[glib::derived_properties]
impl ObjectImpl for Imp {
    fn signals() -> &'static [Signal] {
        static SIGNALS: LazyLock<[Signal; 1]> = LazyLock::new(|| {
            let trigger = Signal::builder("trigger").action().class_handler(|values| {
                let element = values[0].get::<Record>().ok()?;
                element.imp().session()?.trigger(element.current_running_time());
                None
            });
            [trigger.build()]
        });
        &*SIGNALS
    }

    fn constructed(&self) {
        self.parent_constructed();
        self.obj().set_element_flags(gst::ElementFlags::SINK);
        self.pads.iter().for_each(|pad| self.obj().add_pad(pad).expect("the names differ"));
    }
}

impl GstObjectImpl for Imp {}

impl ElementImpl for Imp {
    fn metadata() -> Option<&'static gst::subclass::ElementMetadata> {
        metadata!(
            "Recorder",
            "Sink/Video",
            "Writes a camera's own video to MP4 files, around events or all the time"
        )
    }

    fn pad_templates() -> &'static [gst::PadTemplate] {
        static TEMPLATES: LazyLock<[gst::PadTemplate; 2]> = LazyLock::new(|| {
            [("video", parser::caps()), ("events", caps::with_regions())].map(|(name, caps)| {
                gst::PadTemplate::new(
                    name,
                    gst::PadDirection::Sink,
                    gst::PadPresence::Always,
                    &caps,
                )
                .expect("the name is valid")
            })
        });
        &*TEMPLATES
    }

    /// It does not preroll, so a camera that is absent holds up no state change.
    fn change_state(
        &self,
        transition: gst::StateChange,
    ) -> Result<gst::StateChangeSuccess, gst::StateChangeError> {
        use gst::StateChange::*;
        match (transition, self.session()) {
            (ReadyToPaused, _) => self.start().map_err(|error| {
                self.post_error_message(error.to_message());
                gst::StateChangeError
            })?,
            (PausedToPlaying | PlayingToPaused, Some(session)) => {
                session.set_playing(transition == PausedToPlaying);
                self.post_eos_if_due();
            }
            (PausedToReady, Some(session)) => session.start_flush(Input::Video),
            _ => {}
        }
        let result = self.parent_change_state(transition);
        if transition == PausedToReady {
            self.stop();
        }
        result
    }

    fn send_event(&self, event: gst::Event) -> bool {
        let pads = self.pads.iter().filter(|pad| event.is_upstream() && pad.is_linked());
        pads.map(|pad| pad.push_event(event.clone())).reduce(|a, b| a && b).unwrap_or(false)
    }

    fn query(&self, query: &mut gst::QueryRef) -> bool {
        match query.view_mut() {
            // It waits for no clock.
            gst::QueryViewMut::Latency(query) => {
                query.set(false, ClockTime::ZERO, None);
                true
            }
            _ => self.parent_query(query),
        }
    }
}

impl Imp {
    fn session(&self) -> Option<Arc<Session>> {
        self.running.lock().as_ref().map(|(session, _)| session.clone())
    }

    fn stats(&self) -> Stats {
        let Tally { files, frames, drops, is_failing, .. } =
            self.session().map_or_else(|| *self.tally.lock(), |it| *it.reporter.tally.lock());
        Stats(
            gst::Structure::builder("stats")
                .field("files", files)
                .field("frames", frames)
                .field("drops", drops)
                .field("failing", is_failing)
                .build(),
        )
    }

    fn start(&self) -> Result<(), Error> {
        let session =
            Session::new(self.obj().upcast_ref(), self.pads.clone(), self.settings.snapshot())?;
        // The system clock has one thread for the timers of all elements.
        let (clock, ticking) = (gst::SystemClock::obtain(), Arc::downgrade(&session));
        let timer = clock.new_periodic_id(clock.time(), gaps::clock_time(TICK));
        timer
            .wait_async(move |_, _, _| _ = ticking.upgrade().inspect(|session| session.tick()))
            .map_err(|error| Error::Thread(std::io::Error::other(error)))?;
        *self.running.lock() = Some((session, timer));
        Ok(())
    }

    fn stop(&self) {
        let Some((session, timer)) = self.running.lock().take() else { return };
        timer.unschedule();
        session.stop();
        *self.tally.lock() = *session.reporter.tally.lock();
    }

    /// A bin forgets a sink's EOS when it pauses, so this is also called on each return to PLAYING.
    fn post_eos_if_due(&self) {
        if self.session().is_some_and(|session| session.is_finished_and_playing()) {
            let (element, seqnum) = (self.obj(), *self.eos_seqnum.lock());
            let _ = element.post_message(
                gst::message::Eos::builder().src(&*element).seqnum_if_some(seqnum).build(),
            );
        }
    }

    fn report(&self, result: Result<(), Error>) -> bool {
        result.inspect_err(|error| self.post_error_message(error.to_message())).is_ok()
    }

    fn chain(&self, input: Input, buffer: gst::Buffer) -> Result<FlowSuccess, FlowError> {
        let session = self.session().ok_or(FlowError::Flushing)?;
        if matches!(input, Input::Video) {
            return session.push_video(buffer);
        }
        let read = session
            .frames
            .of(&buffer)
            .and_then(|frames| session.push_frames(&frames, buffer.pts()));
        self.report(read).then_some(FlowSuccess::Ok).ok_or(FlowError::Error)
    }

    fn event(&self, input: Input, event: gst::Event) -> bool {
        let (Some(session), pad) = (self.session(), &self.pads[input as usize]) else {
            return false;
        };
        if analyzer::breaks_stream(pad, &event) {
            match input {
                Input::Video => session.video.lock().break_off(),
                Input::Events => session.events.lock().break_off(),
            }
        }
        match (event.view(), input) {
            (EventView::StreamStart(_), _) => session.start_stream(input),
            (EventView::FlushStart(_), _) => session.start_flush(input),
            (EventView::FlushStop(_), _) => session.stop_flush(input),
            (EventView::Caps(event), Input::Video) => {
                let mut query = gst::query::Latency::new();
                session.set_live(pad.peer_query(&mut query) && query.result().0);
                let result = session.video.lock().parser.set_caps(&event.caps_owned());
                return self.report(result);
            }
            (EventView::Caps(event), Input::Events) => session.frames.set_caps(&event.caps_owned()),
            (EventView::Segment(event), _) => {
                // Bytes, as from a file of JSON, leave the timestamps as they are.
                let segment = event.segment().downcast_ref().cloned().unwrap_or_default();
                match input {
                    Input::Video => session.video.lock().segment = segment,
                    Input::Events => session.events.lock().segment = segment,
                }
            }
            (EventView::Gap(gap), Input::Events) => {
                let (start, duration) = gap.get();
                let end = time_in(
                    &session.events.lock().segment,
                    start.saturating_add(duration.unwrap_or_default()),
                );
                end.inspect(|&end| session.push_gap_in_events(end));
            }
            (EventView::Eos(_), _) => {
                *self.eos_seqnum.lock() = Some(event.seqnum());
                let element = self.obj().downgrade();
                session.end(input, move || {
                    _ = element.upgrade().inspect(|it| it.imp().post_eos_if_due())
                });
            }
            (_, Input::Events) => {
                return self
                    .report(session.push_frames(Frame::of_lone_events(&event).as_slice(), None));
            }
            _ => {}
        }
        true
    }
}
