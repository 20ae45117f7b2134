//! `cudatrack` follows each camera's regions from frame to frame, and gives them a `track`.
//!
//! ```text
//! gst-launch-1.0 videotestsrc num-buffers=3 ! cudaletterbox ! cudainfer model=yolo.onnx ! cudaboxes \
//!   ! cudatrack classes="<person>" ! cudaregions2json ! fakesink
//! ```

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::time::Duration;

use cudavision_core::analytics::ClassFilter;
use cudavision_core::analytics::track::{self, Detection, MAX_BOXES, Prediction, Tracker};
use glib::property::PropertySetNested;
use gst::prelude::*;
use gst_base::prelude::*;
use gst_base::subclass::prelude::*;
use parking_lot::Mutex;

use super::boxes::Classes;
use crate::base::analyzer::{self, Frames};
use crate::base::transform::{self, base_transform_element};
use crate::base::{Stats, Watched};
use crate::caps;
use crate::error::Error;
use crate::log::log;
use crate::meta::{Change, Edit, Frame, Region, originals, queries};

const DEFAULT_MAX_AGE: u32 = 2000;

base_transform_element! {
    Track(Imp) extends gst_base::BaseTransform;
    title: "Tracker",
    class: "Filter/Analyzer/Video",
    description: "Follows regions from frame to frame, and numbers them",
    sink: caps::with_regions(),
    src: caps::with_regions(),
}

#[derive(Clone, PartialEq)]
struct Settings {
    max_age: u32,
    classes: Classes,
}

impl Default for Settings {
    fn default() -> Self {
        Self { max_age: DEFAULT_MAX_AGE, classes: Classes::default() }
    }
}

#[derive(Default)]
struct State {
    /// By source, each with the camera's name.
    cameras: BTreeMap<u32, (Option<String>, Tracker)>,
    /// It outlasts a stop, so that no number is given twice.
    last_number: u64,
    frames: u64,
    /// The classes that were last compared with the detector's labels.
    checked: ClassFilter,
    has_warned_of_crowd: bool,
}

#[derive(Default, glib::Properties)]
#[properties(wrapper_type = Track)]
pub struct Imp {
    #[property(name = "max-age", get, set, member = max_age, type = u32, default = DEFAULT_MAX_AGE, mutable_playing,
        nick = "Greatest age", blurb = "Milliseconds for which a track may be missed, not counting skipped frames")]
    #[property(name = "classes", type = gst::Array, mutable_playing,
        get = |imp: &Self| imp.settings.snapshot().classes.0,
        set = |imp: &Self, list| imp.settings.set_nested(|settings| settings.classes = Classes(list)),
        nick = "Classes", blurb = "The classes to track, by number or by label (empty: all)")]
    settings: Watched<Settings>,
    #[property(get = |imp: &Self| imp.state.lock().stats(),
        nick = "Statistics", blurb = "How many frames it has seen, and tracks it has started and still holds")]
    stats: PhantomData<Stats>,
    frames: Frames,
    state: Mutex<State>,
}

#[glib::derived_properties]
impl ObjectImpl for Imp {}

impl BaseTransformImpl for Imp {
    analyzer::edits_metas!();

    fn stop(&self) -> Result<(), gst::ErrorMessage> {
        let mut state = self.state.lock();
        *state = State { last_number: state.last_number, ..State::default() };
        Ok(())
    }

    fn set_caps(&self, input: &gst::Caps, _: &gst::Caps) -> Result<(), gst::LoggableError> {
        self.frames.set_caps(input);
        Ok(())
    }

    fn query(&self, direction: gst::PadDirection, query: &mut gst::QueryRef) -> bool {
        queries::is_about_weak_regions(query)
            || BaseTransformImplExt::parent_query(self, direction, query)
    }

    fn sink_event(&self, event: gst::Event) -> bool {
        if analyzer::breaks_stream(self.obj().sink_pad(), &event) {
            log!(debug, self.obj(), "All tracks end at {}", event.type_().name());
            self.state.lock().cameras.clear();
        } else if let Some(source) = originals::ended_source(&event) {
            self.state.lock().cameras.remove(&source);
        }
        self.parent_sink_event(event)
    }

    fn transform_ip(
        &self,
        buffer: &mut gst::BufferRef,
    ) -> Result<gst::FlowSuccess, gst::FlowError> {
        let settings = self.settings.snapshot();
        let (classes, mut state) = (settings.classes.filter(), self.state.lock());
        let (max_age, mut most) = (Duration::from_millis(settings.max_age.into()), 0);
        let result = self.frames.edit(buffer, |frame| {
            state
                .track(frame, max_age, &classes)
                .inspect(|edit| most = most.max(edit.changes.len()))
        });
        let is_unchecked = std::mem::replace(&mut state.checked, classes.clone()) != classes;
        let is_crowded =
            most > MAX_BOXES && !std::mem::replace(&mut state.has_warned_of_crowd, true);
        drop(state);

        if is_unchecked {
            analyzer::check_classes(self.obj().sink_pad(), [("cudatrack", &classes)].into_iter());
        }
        if is_crowded {
            gst::element_imp_warning!(
                self,
                gst::StreamError::Failed,
                ("A frame has {most} regions, but only the first {MAX_BOXES} are tracked")
            );
        }
        result.map(|()| gst::FlowSuccess::Ok).map_err(|error| transform::report(self, error))
    }
}

fn detection<'a>(region: &'a Region<'_>, is_weak: bool, classes: &ClassFilter) -> Detection<'a> {
    // Another tracker's guess is no sighting.
    let [x, y, width, height] =
        region.place().filter(|_| !region.is_predicted()).unwrap_or_default();
    let (label, class) = (region.label(), region.class());
    Detection {
        edges: [x, y, x + width, y + height],
        angle: region.angle(),
        confidence: region.confidence(),
        label,
        class,
        is_weak,
        is_excluded: !classes.takes(label, class),
    }
}

fn predicted(Prediction { identity, outline, confidence }: Prediction) -> Region<'static> {
    let mut region = Region::new(&identity.kind.label, &outline);
    identity.kind.class.inspect(|&class| region.set_class(class));
    confidence.inspect(|&confidence| region.set_confidence(confidence));
    region.set_track(identity.number);
    region.set_predicted();
    region
}

impl State {
    fn track(
        &mut self,
        frame: &Frame<'_>,
        max_age: Duration,
        classes: &ClassFilter,
    ) -> Result<Edit, Error> {
        let (camera, tracker) =
            analyzer::camera_of(&mut self.cameras, frame.slot.source(), Default::default)?;
        if camera.as_deref() != frame.camera() {
            (*camera, *tracker) = (frame.camera().map(String::from), Tracker::default());
        }
        self.frames += 1;
        let at = track::Frame { time: frame.moment(), size: frame.size(), max_age };
        let (mut edit, mut regions) = (Edit::of(frame), Vec::from_iter(frame.regions()));
        let strong = regions.len();
        let identities = if frame.is_skipped {
            edit.added.extend(tracker.skip(at).into_iter().map(predicted));
            vec![None; strong]
        } else {
            regions.extend(frame.weak_regions());
            let read = |(index, region)| detection(region, index >= strong, classes);
            let seen = Vec::from_iter(regions.iter().enumerate().map(read));
            let (identities, expected) =
                tracker.look_at_part(at, &seen, &frame.unseen().parts, &mut self.last_number);
            edit.added.extend(expected.into_iter().map(predicted));
            identities
        };
        for (index, (mut region, identity)) in regions.into_iter().zip(identities).enumerate() {
            let change = identity.map(Change::Identify);
            if index < strong {
                let stale = || {
                    region.track().map(|_| {
                        if region.is_predicted() { Change::Remove } else { Change::Untrack }
                    })
                };
                edit.changes.push(change.or_else(stale));
            } else if let Some(change) = change {
                region.change(&change);
                edit.added.push(region.into_owned());
            }
        }
        edit.live_tracks = Some(tracker.numbers().collect());
        Ok(edit)
    }

    fn stats(&self) -> Stats {
        let live = self.cameras.values().map(|(_, tracker)| tracker.numbers().count() as u64);
        let fields = gst::Structure::builder("stats").field("frames", self.frames);
        Stats(fields.field("tracks", self.last_number).field("live", live.sum::<u64>()).build())
    }
}
