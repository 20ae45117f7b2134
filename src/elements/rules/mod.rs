//! `cudarules` turns tracks into events: crossings of lines, and visits to zones.
//!
//! ```text
//! gst-launch-1.0 -m videotestsrc num-buffers=30 pattern=ball ! cudamotion ! cudablobs ! cudatrack \
//!   ! cudarules rules='line = [{ name = "gate", points = [[0.5, 0], [0.5, 1]] }]' ! fakesink
//! ```

mod cameras;

use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use cudavision_core::analytics::rules::Rules as RuleSet;
use cudavision_core::ops::PlanError;
use cudavision_core::text;
use gst::prelude::*;
use gst_base::prelude::*;
use gst_base::subclass::prelude::*;
use parking_lot::Mutex;

use self::cameras::{Cameras, News};
use crate::base::Stats;
use crate::base::analyzer::{self, Frames};
use crate::base::transform::{self, base_transform_element};
use crate::caps;
use crate::error::{Error, NOT_NEGOTIATED};
use crate::log::log;
use crate::meta::{events, originals};

/// So many regions with no track show that the tracker was forgotten.
const UNTRACKED: usize = 100;
/// How long the cameras that rules name may take to show up.
const CAMERAS_PATIENCE: Duration = Duration::from_secs(30);

base_transform_element! {
    Rules(Imp) extends gst_base::BaseTransform;
    title: "Rules",
    class: "Filter/Analyzer/Video",
    description: "Turns tracks into events at lines and in zones",
    sink: caps::with_regions(),
    src: caps::with_regions(),
}

/// Where the rules come from: the property that was set last.
#[derive(Clone, Default)]
struct Source {
    file: Option<String>,
    text: Option<String>,
}

/// Why there are no rules. A mistake in `rules` also comes as the fields `line` and `reason`, for a
/// program that has made that text.
struct Refusal(Error, gst::Structure);

impl Source {
    fn load(&self, has_default_zone: bool) -> Result<RuleSet, Refusal> {
        let details = gst::Structure::builder("mistake");
        let rules = match self.file.as_deref().filter(|path| !path.is_empty()) {
            Some(path) => text::read(path.as_ref())
                .and_then(|text| RuleSet::parse(&text).map_err(|error| error.to_string()))
                .map_err(|reason| {
                    Refusal(
                        Error::File { what: "rules", path: path.into(), reason },
                        details.build(),
                    )
                }),
            None => RuleSet::parse(self.text.as_deref().unwrap_or_default()).map_err(|error| {
                let details =
                    details.field("line", error.line as u32).field("reason", &error.reason);
                Refusal(PlanError(format!("rules, {error}")).into(), details.build())
            }),
        }?;
        Ok(if has_default_zone { rules.or_whole_frame() } else { rules })
    }
}

struct DefaultZone(AtomicBool);

impl Default for DefaultZone {
    fn default() -> Self {
        Self(true.into())
    }
}

#[derive(Default)]
struct Settings {
    source: Source,
    /// From start to stop.
    rules: Option<Arc<RuleSet>>,
    /// Whether their classes were compared with the detector's labels.
    are_classes_checked: bool,
    /// Whether their cameras were looked for.
    are_cameras_checked: bool,
}

impl Settings {
    fn new(source: Source, rules: Option<RuleSet>) -> Self {
        Self { source, rules: rules.map(Arc::new), ..Self::default() }
    }
}

#[derive(Default, glib::Properties)]
#[properties(wrapper_type = Rules)]
pub struct Imp {
    #[property(name = "file", type = Option<String>, mutable_playing,
        get = |imp: &Self| imp.settings.lock().source.file.clone(),
        set = |imp: &Self, file| imp.set_source(Source { file, text: None }),
        nick = "File", blurb = "A TOML file of lines, zones and ignored areas. Setting it again reads it again")]
    #[property(name = "rules", type = Option<String>, mutable_playing,
        get = |imp: &Self| imp.settings.lock().source.text.clone(),
        set = |imp: &Self, text| imp.set_source(Source { file: None, text }),
        nick = "Rules", blurb = "The same as text, in place of a file")]
    settings: Mutex<Settings>,
    #[property(type = bool, default = true, mutable_ready,
        get = |imp: &Self| imp.has_default_zone(),
        set = |imp: &Self, has| imp.default_zone.0.store(has, Ordering::Relaxed),
        nick = "Default zone", blurb = "Whether the whole frame is a zone while there is no line and no zone")]
    default_zone: DefaultZone,
    #[property(get = |imp: &Self| imp.cameras.lock().counts(),
        nick = "Counts", blurb = "For each camera, the totals of its lines and the occupancy of its zones")]
    counts: PhantomData<Stats>,
    #[property(get = |imp: &Self| imp.cameras.lock().stats(),
        nick = "Statistics", blurb = "How many frames it has seen, events it has given and regions it has ignored")]
    stats: PhantomData<Stats>,
    frames: Frames,
    cameras: Mutex<Cameras>,
    /// The time of the last buffer or gap.
    position: Mutex<Option<gst::ClockTime>>,
}

#[glib::derived_properties]
impl ObjectImpl for Imp {}

impl BaseTransformImpl for Imp {
    analyzer::edits_metas!();

    fn start(&self) -> Result<(), gst::ErrorMessage> {
        (*self.cameras.lock(), *self.position.lock()) = (Cameras::new(), None);
        let mut settings = self.settings.lock();
        let rules =
            settings.source.load(self.has_default_zone()).map_err(|it| it.0.to_message())?;
        *settings = Settings::new(settings.source.clone(), Some(rules));
        Ok(())
    }

    /// The counts stay, so that they can be read afterwards.
    fn stop(&self) -> Result<(), gst::ErrorMessage> {
        self.settings.lock().rules = None;
        let news = self.cameras.lock().end(None);
        self.post(&news);
        Ok(())
    }

    fn set_caps(&self, input: &gst::Caps, _: &gst::Caps) -> Result<(), gst::LoggableError> {
        self.frames.set_caps(input);
        Ok(())
    }

    fn sink_event(&self, event: gst::Event) -> bool {
        let news = match event.view() {
            gst::EventView::Eos(_) => {
                self.check_cameras();
                self.cameras.lock().end(None)
            }
            gst::EventView::Gap(gap) => {
                let end = gap.get().0.saturating_add(gap.get().1.unwrap_or_default());
                let last = self.position.lock().replace(end).unwrap_or(end);
                self.cameras.lock().pass(end.saturating_sub(last).into())
            }
            _ if analyzer::breaks_stream(self.obj().sink_pad(), &event) => {
                self.cameras.lock().interrupt();
                *self.position.lock() = None;
                News::new()
            }
            _ => {
                let ended = originals::ended_source(&event);
                ended.map(|source| self.cameras.lock().end(Some(source))).unwrap_or_default()
            }
        };
        self.send_alone(&news);
        self.parent_sink_event(event)
    }

    fn transform_ip(
        &self,
        buffer: &mut gst::BufferRef,
    ) -> Result<gst::FlowSuccess, gst::FlowError> {
        self.process(buffer).map_err(|error| transform::report(self, error))?;
        Ok(gst::FlowSuccess::Ok)
    }
}

impl Imp {
    fn has_default_zone(&self) -> bool {
        self.default_zone.0.load(Ordering::Relaxed)
    }

    /// A mistake made while playing leaves all as it was, since a site must not stop for it.
    fn set_source(&self, source: Source) {
        let mut settings = self.settings.lock();
        match settings.rules.is_some().then(|| source.load(self.has_default_zone())).transpose() {
            Ok(rules) => *settings = Settings::new(source, rules),
            Err(Refusal(error, details)) => {
                drop(settings);
                gst::element_imp_warning!(
                    self,
                    gst::LibraryError::Settings,
                    ("Keeping the old rules. {error}"),
                    details: details
                );
            }
        }
    }

    fn process(&self, buffer: &mut gst::BufferRef) -> Result<(), Error> {
        let mut settings = self.settings.lock();
        let rules = settings.rules.clone().ok_or(NOT_NEGOTIATED)?;
        let are_checked = std::mem::replace(&mut settings.are_classes_checked, true);
        drop(settings);
        if !are_checked {
            analyzer::check_classes(
                self.obj().sink_pad(),
                rules.iter().map(|it| (&*it.name, &it.classes)),
            );
        }
        *self.position.lock() = buffer.pts();

        let (mut cameras, mut news) = (self.cameras.lock(), News::new());
        self.frames.edit(buffer, |frame| cameras.see(frame, &rules, &mut news))?;
        let of_the_dead = cameras.pass(Duration::ZERO);
        let lacks_tracker = cameras.untracked.take_if(|count| *count >= UNTRACKED).is_some();
        let is_settled = cameras.clock >= CAMERAS_PATIENCE;
        drop(cameras);

        self.send_alone(&of_the_dead);
        self.post(&news);
        if is_settled {
            self.check_cameras();
        }
        if lacks_tracker {
            gst::element_imp_warning!(
                self,
                gst::StreamError::Format,
                ("No region has had a track, so there are no events: put cudatrack ahead")
            );
        }
        Ok(())
    }

    /// Warns once of a rule whose camera has not shown up, which may be a slip of the pen.
    fn check_cameras(&self) {
        let mut settings = self.settings.lock();
        let is_first = !std::mem::replace(&mut settings.are_cameras_checked, true);
        let rules = settings.rules.clone().filter(|_| is_first);
        drop(settings);
        if let Some(rule) = rules.as_ref().and_then(|it| it.stray(self.cameras.lock().known())) {
            gst::element_imp_warning!(
                self,
                gst::LibraryError::Settings,
                ("The rule {:?} is for {}, which has sent no frame", rule.name, rule.cameras),
                details: gst::Structure::new_empty("silent-camera")
            );
        }
    }

    fn post(&self, news: &News) {
        let element = self.obj();
        for (stamp, events) in news {
            self.cameras.lock().events += events.len() as u64;
            for event in events {
                log!(debug, &*element, "Source {}: {event:?}", stamp.source);
                self.post_message(events::message(element.upcast_ref(), stamp, event));
            }
        }
    }

    fn send_alone(&self, news: &News) {
        self.post(news);
        for (stamp, events) in news {
            self.obj().src_pad().push_event(events::alone(stamp, events));
        }
    }
}
