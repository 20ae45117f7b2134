//! Changes to a frame. They are listed while views of the buffer are read, and made afterwards.

use std::sync::Arc;

use cudavision_core::analytics::rules::Event;
use cudavision_core::analytics::track::Identity;
use cudavision_core::image::Size;

use super::fields::*;
use super::{Attribute, Frame, Region, events, identity, origin, roi, rules};

#[derive(Clone)]
pub enum Change {
    Remove,
    /// Gives a region its track, and that track's label.
    Identify(Identity),
    Untrack,
    Zones(Vec<Arc<str>>),
    Id(u64),
    Attribute(Arc<Attribute>),
}

impl Change {
    pub(super) fn apply(&self, region: &mut gst::StructureRef) {
        match self {
            Self::Remove => {}
            Self::Identify(Identity { number, kind }) => {
                TRACK.set(region, *number);
                if LABEL.get(region).unwrap_or("") != &*kind.label {
                    LABEL.set(region, &*kind.label);
                    CLASS.remove(region);
                    CLASS.set_if_some(region, kind.class.map(|class| class as i32));
                }
            }
            Self::Id(id) => ID.set(region, *id),
            Self::Attribute(attribute) => attribute.put_on(region),
            Self::Untrack => TRACK.remove(region),
            Self::Zones(names) if names.is_empty() => ZONES.remove(region),
            Self::Zones(names) => ZONES.set(region, gst::Array::new(names.iter().map(|it| &**it))),
        }
    }
}

pub struct Edit {
    entry: Option<usize>,
    size: Size,
    /// Where each of the frame's regions is: first those of its entry, then those that are metas.
    in_entry: usize,
    meta_places: Vec<usize>,
    /// In the order of [`Frame::regions`].
    pub changes: Vec<Option<Change>>,
    pub added: Vec<Region<'static>>,
    /// The tracks that have not ended. The weak regions are then used up.
    pub live_tracks: Option<Vec<u64>>,
    /// They replace the frame's own.
    pub rules_and_events: Option<(rules::List, Vec<Event>)>,
}

impl Edit {
    pub fn of(frame: &Frame<'_>) -> Self {
        Self {
            entry: frame.entry,
            size: frame.size(),
            in_entry: REGIONS.structures(&frame.slot.0).count(),
            meta_places: frame.from_metas.iter().map(|&(place, _)| place).collect(),
            changes: Vec::new(),
            added: Vec::new(),
            live_tracks: None,
            rules_and_events: None,
        }
    }

    pub fn apply_all(edits: Vec<Self>, buffer: &mut gst::BufferRef) {
        let (mut of_metas, mut added_metas) = (Vec::new(), Vec::new());
        for mut edit in edits {
            let rest = edit.changes.split_off(edit.in_entry.min(edit.changes.len()));
            of_metas
                .extend(edit.meta_places.iter().zip(rest).filter_map(|(at, it)| Some((*at, it?))));
            match edit.entry {
                Some(index) => origin::change_entry(buffer, index, |entry| {
                    edit.change_regions(entry);
                    edit.change_notes(entry);
                }),
                None => {
                    added_metas.push((edit.size, std::mem::take(&mut edit.added)));
                    identity::change_notes(buffer, |notes| edit.change_notes(notes));
                }
            }
        }
        of_metas.sort_by_key(|&(place, _)| place);
        of_metas.dedup_by_key(|&mut (place, _)| place);
        roi::change(buffer, of_metas);
        added_metas.into_iter().for_each(|(size, regions)| roi::attach(buffer, size, regions));
    }

    fn change_regions(&mut self, entry: &mut gst::StructureRef) {
        let mut changes = self.changes.iter();
        let keeps = |region: &mut gst::Structure| {
            let change = changes.next().and_then(Option::as_ref);
            !matches!(change.inspect(|change| change.apply(region)), Some(Change::Remove))
        };
        if self.changes.iter().any(Option::is_some) {
            let mut regions = REGIONS.take_items(entry);
            regions.retain_mut(keeps);
            REGIONS.append(entry, regions);
        }
        if !self.added.is_empty() {
            REGIONS.append(entry, self.added.drain(..).map(Region::into_structure));
        }
    }

    fn change_notes(self, notes: &mut gst::StructureRef) {
        if let Some(tracks) = self.live_tracks {
            TRACKS.set(notes, gst::Array::new(tracks));
            WEAK_REGIONS.remove(notes);
        }
        if let Some((rules, events)) = self.rules_and_events {
            RULES.set(notes, rules.0);
            EVENTS.remove(notes);
            events::add(notes, &events);
        }
    }
}
