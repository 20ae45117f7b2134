//! Each camera's watch, and which cameras have fallen silent.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use cudavision_core::analytics::rules::{Event, Object, RuleKind, Rules, Scene, Sighting, Watch};
use gst::prelude::*;

use crate::base::{Stats, analyzer};
use crate::error::Error;
use crate::meta::{Change, Edit, Frame, Region, Stamp, rules};

/// A camera that sends nothing for this long, and for several of its own frames, has died.
const SILENCE: Duration = Duration::from_secs(5);
/// A jump in one camera's time must not make the others seem silent.
const LONGEST_STEP: Duration = Duration::from_secs(1);
const SEARCH_PERIOD: Duration = Duration::from_millis(250);

/// Events, with the frame that they are on or, if they are alone, their camera's last.
pub type News = Vec<(Stamp, Vec<Event>)>;

struct Camera {
    watch: Watch,
    /// What its rules were taken from.
    rules: Option<Arc<Rules>>,
    /// `None` once its rules or their counts have changed.
    list: Option<rules::List>,
    last: Stamp,
    /// [`Cameras::clock`] at that frame.
    heard: Duration,
}

impl Camera {
    fn end(&mut self) -> Option<(Stamp, Vec<Event>)> {
        self.watch.end();
        let events = Some(self.watch.take_events()).filter(|events| !events.is_empty())?;
        self.list = None;
        Some((self.last.clone(), events))
    }
}

#[derive(Default)]
pub struct Cameras {
    by_source: BTreeMap<u32, Camera>,
    /// How much time the stream has covered. The cameras' own timestamps need not agree.
    pub clock: Duration,
    next_search: Duration,
    frames: u64,
    ignored: u64,
    pub events: u64,
    /// The regions that came before the first sign of a tracker. `None` after that.
    pub untracked: Option<usize>,
}

fn object<'a>(region: &'a Region<'_>) -> Option<Object<'a>> {
    Some(Object {
        edges: region.bounds()?,
        label: region.label(),
        class: region.class(),
        track: region.track(),
        is_predicted: region.is_predicted(),
    })
}

impl Cameras {
    pub fn new() -> Self {
        Self { untracked: Some(0), ..Self::default() }
    }

    pub fn see(
        &mut self,
        frame: &Frame<'_>,
        rules: &Arc<Rules>,
        news: &mut News,
    ) -> Result<Edit, Error> {
        let stamp = frame.stamp();
        let camera = analyzer::camera_of(&mut self.by_source, stamp.source, || Camera {
            watch: Watch::new(stamp.size),
            rules: None,
            list: None,
            last: stamp.clone(),
            heard: self.clock,
        })?;
        if camera.last.camera != stamp.camera {
            // Another camera has taken over the pad.
            camera.watch.end();
            camera.watch.set_rules(Vec::new());
            camera.rules = None;
        }
        if camera.rules.replace(rules.clone()).is_none_or(|old| !Arc::ptr_eq(&old, rules)) {
            camera.watch.set_rules(rules.of_camera(stamp.source, stamp.camera.as_deref()));
            camera.list = None;
        }
        let step =
            stamp.pts.or(stamp.time).opt_saturating_sub(camera.last.pts.or(camera.last.time));
        let longest = LONGEST_STEP.max(camera.watch.longest_gap().unwrap_or_default());
        self.clock = self.clock.max(camera.heard + longest.min(step.unwrap_or_default().into()));

        let (regions, live_tracks) = (Vec::from_iter(frame.regions()), frame.live_tracks());
        let boxes = Vec::from_iter(regions.iter().map(object));
        let objects = Vec::from_iter(boxes.iter().flatten().copied());
        let sightings = camera.watch.see(&Scene {
            time: frame.moment(),
            size: stamp.size,
            is_skipped: frame.is_skipped,
            objects: &objects,
            live_tracks: live_tracks.as_ref(),
        });
        let has_tracker = live_tracks.is_some() || objects.iter().any(|it| it.track.is_some());
        self.untracked = self.untracked.filter(|_| !has_tracker).map(|it| it + objects.len());
        self.ignored += sightings.iter().filter(|&it| *it == Sighting::Ignored).count() as u64;
        self.frames += 1;

        // What an earlier cudarules has found stays. What comes from a replay does not.
        let (earlier, mut sightings, mut edit) =
            (frame.rules(), sightings.into_iter(), Edit::of(frame));
        let change = |(region, object): (&Region<'_>, Option<_>)| match object
            .and_then(|_| sightings.next())?
        {
            Sighting::Ignored => Some(Change::Remove),
            Sighting::In(zones) if zones.is_empty() && region.zones().next().is_none() => None,
            Sighting::In(mut zones) => {
                zones.splice(..0, region.zones().filter(|_| earlier.is_some()).map(Arc::from));
                Some(Change::Zones(zones))
            }
        };
        edit.changes = regions.iter().zip(boxes).map(change).collect();
        let events = camera.watch.take_events();
        camera.list.take_if(|_| !events.is_empty());
        let list = camera.list.get_or_insert_with(|| rules::List::new(camera.watch.counts()));
        edit.rules_and_events = Some(match earlier {
            Some(earlier) => {
                (earlier.followed_by(list), frame.events().chain(events.clone()).collect())
            }
            None => (list.clone(), events.clone()),
        });
        news.extend((!events.is_empty()).then(|| (stamp.clone(), events)));
        (camera.last, camera.heard) = (stamp, self.clock);
        Ok(edit)
    }

    /// Lets `time` pass with no frame, and ends the tracks of cameras that have died.
    pub fn pass(&mut self, time: Duration) -> News {
        self.clock = self.clock.saturating_add(time);
        if self.clock < self.next_search {
            return News::new();
        }
        self.next_search = self.clock + SEARCH_PERIOD;
        let is_dead = |camera: &&mut Camera| {
            self.clock - camera.heard > SILENCE.max(camera.watch.longest_gap().unwrap_or_default())
        };
        self.by_source.values_mut().filter(is_dead).filter_map(Camera::end).collect()
    }

    /// Ends the tracks of one source, or of all.
    pub fn end(&mut self, source: Option<u32>) -> News {
        let sources = source.map_or(0..=u32::MAX, |source| source..=source);
        self.by_source.range_mut(sources).filter_map(|(_, camera)| camera.end()).collect()
    }

    /// The same for all, but the events wait for each camera's next frame.
    pub fn interrupt(&mut self) {
        self.by_source.values_mut().for_each(|camera| camera.watch.end());
    }

    /// The source and the name of each that has sent a frame.
    pub fn known(&self) -> impl Iterator<Item = (u32, Option<&str>)> {
        self.by_source.iter().map(|(&source, camera)| (source, camera.last.camera.as_deref()))
    }

    pub fn counts(&self) -> Stats {
        let of_kind = |kind| {
            let each = self.by_source.values().flat_map(|camera| {
                let counts = camera.watch.counts().filter(move |(rule, _)| rule.kind == kind);
                counts.map(|(rule, count)| rules::count_of(&camera.last, rule, count))
            });
            gst::Array::new(each)
        };
        let fields = gst::Structure::builder("counts").field("lines", of_kind(RuleKind::Line));
        Stats(fields.field("zones", of_kind(RuleKind::Zone)).build())
    }

    pub fn stats(&self) -> Stats {
        let fields = gst::Structure::builder("stats").field("frames", self.frames);
        Stats(fields.field("events", self.events).field("ignored", self.ignored).build())
    }
}
