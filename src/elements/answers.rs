//! What the elements around a second model share: a memory of tracked objects, and the way of its
//! answers back to their regions.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use cudavision_core::analytics::subjects::Subjects;
use cudavision_core::image::Affine;
use cudavision_core::image::edges::Edges;

use crate::base::analyzer;
use crate::error::Error;
use crate::meta::crops::{self, Collector, Owner};
use crate::meta::{Change, Edit, Frame, Region, origin, originals};

/// A state for each tracked object of each camera.
pub struct Memory<T>(BTreeMap<u32, Subjects<T>>);

impl<T> Default for Memory<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

/// What [`Memory::visit`] knows of one region.
pub struct Visit<'a, T> {
    pub frame: &'a Frame<'a>,
    pub now: Duration,
    pub region: &'a Region<'a>,
    pub id: u64,
    /// `None` unless the region is tracked, or part of one that is.
    pub state: Option<&'a mut T>,
    /// Regions to add to the frame. They get their ids here.
    pub added: &'a mut Vec<Region<'static>>,
}

impl<T> Visit<'_, T> {
    pub fn owner(&self) -> Owner {
        (self.frame.slot.source(), self.id)
    }
}

impl<T: Default> Memory<T> {
    pub fn take_event(&mut self, pad: &gst::Pad, event: &gst::Event) {
        if analyzer::breaks_stream(pad, event) {
            self.0.clear();
        }
        originals::ended_source(event).map(|source| self.0.remove(&source));
    }

    /// Makes the change that `visit` asks for to each region of `frames`. One that is left as it
    /// is gets an id, if it has none.
    pub fn visit(
        &mut self,
        frames: &mut gst::Buffer,
        mut visit: impl FnMut(Visit<'_, T>) -> Option<Change>,
    ) -> Result<(), Error> {
        let mut edits = Vec::new();
        for frame in &Frame::all_of(frames, None).ok_or_else(origin::missing)? {
            let subjects =
                analyzer::camera_of(&mut self.0, frame.slot.source(), Subjects::default)?;
            let now = subjects.advance(frame.moment(), frame.live_tracks().as_ref());
            let (mut edit, regions) = (Edit::of(frame), Vec::from_iter(frame.regions()));
            let last = regions.iter().filter_map(Region::id).max();
            let mut next = last.map_or(0, |id| id.saturating_add(1));
            let mut new_id = || {
                let id = next;
                next = id.saturating_add(1);
                id
            };
            for (region, subject) in regions.iter().zip(Frame::subjects(&regions)) {
                let (id, state) =
                    (region.id().unwrap_or_else(&mut new_id), subject.map(|it| subjects.get(it)));
                let change = visit(Visit { frame, now, region, id, state, added: &mut edit.added });
                edit.changes.push(change.or(region.id().is_none().then_some(Change::Id(id))));
            }
            edit.added.iter_mut().for_each(|region| region.change(&Change::Id(new_id())));
            edits.push(edit);
        }
        Edit::apply_all(edits, frames.make_mut());
        Ok(())
    }
}

type Found = Vec<Region<'static>>;

/// Makes what a detector finds in crops the children of the regions that were cropped.
#[derive(Default)]
pub struct Children {
    collector: Collector<Found>,
    /// Each tracked object's box at its last look, and what was found in it.
    pub memory: Memory<(Edges, Found)>,
}

impl Children {
    /// A buffer that is not of crops comes straight back. Of those that are, only the last does.
    pub fn adopt(&mut self, mut buffer: gst::Buffer) -> Result<Option<gst::Buffer>, Error> {
        if !crops::is_of_crops(&buffer) {
            return Ok(Some(buffer));
        }
        let found = crops::take_regions(buffer.make_mut());
        let Some((mut frames, mut found)) = self.collector.add(buffer, found) else {
            return Ok(None);
        };
        self.memory.visit(&mut frames, |visit| {
            add_children(visit, &mut found);
            None
        })?;
        Ok(Some(frames))
    }
}

/// Between two looks an object keeps its children, which move with its box.
fn add_children(visit: Visit<'_, (Edges, Found)>, found: &mut HashMap<Owner, Found>) {
    let (fresh, now) = (found.remove(&visit.owner()), visit.region.bounds().unwrap_or_default());
    let children = match (fresh, visit.state) {
        (Some(fresh), state) => {
            state.into_iter().for_each(|state| *state = (now, fresh.clone()));
            fresh
        }
        (None, Some((then, kept))) => {
            let [across, down] =
                [0, 1].map(|it| (now[it + 2] - now[it]) / (then[it + 2] - then[it]));
            let moved = Affine([
                across,
                0.0,
                now[0] - across * then[0],
                0.0,
                down,
                now[1] - down * then[1],
            ]);
            let moved =
                kept.iter().filter_map(|child| child.clone().mapped(moved, visit.frame.size()));
            let mut children = Vec::from_iter(moved);
            children.iter_mut().for_each(Region::set_predicted);
            children
        }
        (None, None) => return,
    };
    for mut child in children {
        child.set_parent(visit.id);
        visit.added.push(child);
    }
}
