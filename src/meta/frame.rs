//! A frame: one camera's picture at one time, with its regions.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::{Duration, SystemTime};

use cudavision_core::analytics::rules::Event;
use cudavision_core::analytics::subjects::Subject;
use cudavision_core::image::Size;

use super::fields::*;
use super::unseen::Unseen;
use super::{Origin, Region, Slot, events, identity, roi, rules};

/// Which frame something is about.
#[derive(Clone, Debug, PartialEq)]
pub struct Stamp {
    pub source: u32,
    pub camera: Option<String>,
    pub pts: Option<gst::ClockTime>,
    /// Since 1970, in UTC.
    pub time: Option<gst::ClockTime>,
    pub size: Size,
}

impl Stamp {
    pub(super) fn of(frame: &gst::BufferRef, size: Size) -> Self {
        let (source, camera) = (identity::source_of(frame) as u32, identity::camera_of(frame));
        Self { source, camera, pts: frame.pts(), time: identity::time_of(frame), size }
    }

    pub(super) fn read(fields: &gst::StructureRef) -> Option<Self> {
        Some(Self {
            source: source_in(fields),
            camera: CAMERA.get(fields),
            pts: PTS.get(fields),
            time: TIME.get(fields),
            size: size_in(fields)?,
        })
    }

    pub(super) fn write(&self, fields: &mut gst::StructureRef) {
        SOURCE.set(fields, self.source as i32);
        CAMERA.set_if_some(fields, self.camera.as_deref());
        PTS.set(fields, self.pts);
        TIME.set_if_some(fields, self.time);
        SOURCE_WIDTH.set(fields, self.size.width as i32);
        SOURCE_HEIGHT.set(fields, self.size.height as i32);
    }
}

/// A view of what a buffer says of one source frame.
pub struct Frame<'a> {
    /// Its first entry in the origin meta.
    pub slot: Slot<'a>,
    /// Whether no model has seen it.
    pub is_skipped: bool,
    /// The index of that entry. Video that was not derived has none.
    pub(super) entry: Option<usize>,
    /// What else is known of it: that entry, or such video's source meta.
    notes: Option<&'a gst::StructureRef>,
    /// Regions that are metas on the buffer itself, in the frame's pixels, each with its place
    /// among those metas.
    pub(super) from_metas: Vec<(usize, Region<'a>)>,
}

impl<'a> Frame<'a> {
    /// The frames that `buffer` was derived from. Video that was not derived is its own frame.
    /// `video_size` is `None` for tensors, which give `None` if they have no origin meta.
    pub fn all_of(buffer: &'a gst::BufferRef, video_size: Option<Size>) -> Option<Vec<Self>> {
        Self::entries_of(buffer, video_size, true)
    }

    /// The same with a view for each slot. Only a frame's first slot has its regions.
    pub fn for_each_slot(
        buffer: &'a gst::BufferRef,
        video_size: Option<Size>,
    ) -> Option<Vec<Self>> {
        Self::entries_of(buffer, video_size, false)
    }

    fn entries_of(
        buffer: &'a gst::BufferRef,
        video_size: Option<Size>,
        only_first: bool,
    ) -> Option<Vec<Self>> {
        let on_picture = video_size.map(|size| roi::regions(buffer, size)).unwrap_or_default();
        let origin =
            video_size.map_or_else(|| Origin::of(buffer), |size| Origin::of_picture(buffer, size));
        let Some(origin) = origin else {
            return Some(vec![Self {
                slot: Slot::whole(buffer, video_size?),
                is_skipped: identity::is_skipped(buffer),
                entry: None,
                notes: identity::notes_of(buffer),
                from_metas: on_picture.into_iter().enumerate().collect(),
            }]);
        };
        let view = |(index, slot): (usize, Slot<'a>)| {
            let (to_source, size) = slot.to_source().zip(slot.source_size())?;
            let map = |(at, it): (_, &Region<'a>)| Some((at, it.clone().mapped(to_source, size)?));
            (!only_first || origin.frame_of(index) == index).then(|| Self {
                is_skipped: slot.is_skipped(),
                slot,
                entry: Some(index),
                notes: origin.entry(index),
                from_metas: on_picture.iter().enumerate().filter_map(map).collect(),
            })
        };
        Some(origin.entries().enumerate().filter_map(view).collect())
    }

    /// The frame that stands for events which have none, if `event` brings such.
    pub fn of_lone_events(event: &'a gst::EventRef) -> Option<Self> {
        let fields = event.structure().filter(|it| it.name() == events::ALONE)?;
        let slot = Slot(Cow::Borrowed(fields));
        let frame =
            Self { slot, is_skipped: true, entry: None, notes: Some(fields), from_metas: vec![] };
        size_in(fields).map(|_| frame)
    }

    pub fn stamp(&self) -> Stamp {
        Stamp::read(&self.slot.0).expect("an entry with no size gets no view")
    }

    pub fn camera(&self) -> Option<&str> {
        CAMERA.get(&self.slot.0)
    }

    /// When a live frame was taken.
    pub fn time(&self) -> Option<SystemTime> {
        SystemTime::UNIX_EPOCH.checked_add(TIME.get::<gst::ClockTime>(&self.slot.0)?.into())
    }

    /// Its timestamp, or in a replay that has none, its time of day.
    pub fn moment(&self) -> Option<Duration> {
        self.slot.pts().or_else(|| TIME.get(&self.slot.0)).map(Duration::from)
    }

    pub fn size(&self) -> Size {
        self.slot.source_size().expect("an entry with no size gets no view")
    }

    pub fn regions(&self) -> impl Iterator<Item = Region<'_>> {
        let own = REGIONS.structures(&self.slot.0).map(Region::from);
        own.chain(self.from_metas.iter().map(|(_, region)| region.borrowed()))
    }

    /// What the detector found with too little confidence, for a tracker. They are lost in a resize.
    pub fn weak_regions(&self) -> impl Iterator<Item = Region<'a>> + use<'a> {
        let notes = self.notes.filter(|notes| size_in(notes) == Some(self.size()));
        notes.into_iter().flat_map(|notes| WEAK_REGIONS.structures(notes)).map(Region::from)
    }

    pub fn unseen(&self) -> Unseen {
        Unseen::read(self.notes, self.size(), self.is_skipped)
    }

    /// What a second model knows each of `regions` by from frame to frame. Within a tracked
    /// object, that is a part's label and its place among those of that label.
    pub fn subjects(regions: &[Region<'_>]) -> Vec<Option<Subject>> {
        let (mut by_id, mut siblings) = (HashMap::<u64, Subject>::new(), HashMap::<_, u32>::new());
        let mut subjects = Vec::with_capacity(regions.len());
        for region in regions {
            let as_part = || {
                let (parent, label) = (*by_id.get(&region.parent()?)?, region.label());
                let place = *siblings.entry((parent, label)).and_modify(|it| *it += 1).or_default();
                let part =
                    BuildHasherDefault::<DefaultHasher>::new().hash_one((parent, label, place));
                Some(Subject { part, ..parent })
            };
            let subject = region.track().map(|track| Subject { track, part: 0 }).or_else(as_part);
            by_id.extend(region.id().zip(subject));
            subjects.push(subject);
        }
        subjects
    }

    /// The tracks that have not ended, if a tracker of ours has seen the frame.
    pub fn live_tracks(&self) -> Option<HashSet<u64>> {
        let tracks = TRACKS.get::<gst::ArrayRef>(self.notes?)?;
        Some(tracks.iter().filter_map(|track| track.get().ok()).collect())
    }

    pub fn events(&self) -> impl Iterator<Item = Event> + use<'a> {
        self.notes.into_iter().flat_map(|it| EVENTS.structures(it)).filter_map(events::read)
    }

    /// The rules that were applied to it.
    pub fn rules(&self) -> Option<rules::List> {
        RULES.get(self.notes?).map(rules::List)
    }
}

pub(super) fn size_in(entry: &gst::StructureRef) -> Option<Size> {
    let side = |field: &Field| field.get::<i32>(entry)?.try_into().ok();
    Some(Size::new(side(&SOURCE_WIDTH)?, side(&SOURCE_HEIGHT)?))
}

pub(super) fn source_in(entry: &gst::StructureRef) -> u32 {
    SOURCE.get::<i32>(entry).map_or(0, |source| source.max(0) as u32)
}
