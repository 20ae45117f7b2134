//! Brings what a model has found in each slot to the source frames, and joins it across tiles.

use cudavision_core::analytics::merge;
use cudavision_core::image::edges::{Edges, area, clipped};
use cudavision_core::image::{Affine, Outline, Size};

use super::{Origin, Slot};

/// How a filled slot shows its frame.
#[derive(Clone, Copy)]
pub struct View {
    pub to_source: Affine,
    /// The frame's.
    pub size: Size,
    edges: Edges,
    /// The index of the frame's first slot.
    frame: usize,
}

/// The size of each of the buffer's pictures, and a view for each filled slot.
pub fn of(buffer: &gst::BufferRef) -> Option<(Size, Vec<View>)> {
    let origin = Origin::of(buffer)?;
    let view = |(index, slot): (usize, Slot<'_>)| {
        let (to_source, size) = slot.to_source().zip(slot.source_size())?;
        Some(View {
            to_source,
            size,
            edges: slot.view().unwrap_or_default(),
            frame: origin.frame_of(index),
        })
    };
    origin.size().zip(origin.slots().enumerate().map(view).collect())
}

impl View {
    /// `None` if it misses the frame.
    pub fn in_source(&self, outline: Outline) -> Option<Outline> {
        outline.mapped(self.to_source, self.size)
    }
}

/// What one slot has shown of an object, in source pixels.
#[derive(Clone)]
pub struct Sighting<T> {
    pub outline: Outline,
    pub class: u32,
    pub score: f64,
    /// The caller's.
    pub note: T,
}

pub struct Object<T> {
    /// Its class and note are those of its best part.
    pub whole: Sighting<T>,
    slot: usize,
    /// If seams cut it, each part's slot, note and box.
    pieces: Vec<(usize, T, Edges)>,
}

impl<T> Object<T> {
    /// The slot, the note and the box of each sighting that it is made of.
    pub fn parts(&self) -> impl Iterator<Item = (usize, &T, Edges)> {
        let itself = self.pieces.is_empty().then_some((
            self.slot,
            &self.whole.note,
            self.whole.outline.edges,
        ));
        self.pieces.iter().map(|(slot, note, edges)| (*slot, note, *edges)).chain(itself)
    }
}

/// Takes each slot's sightings. Gives each frame's objects, best first, in its first slot's place.
pub fn merge<T: Clone>(
    views: &[View],
    mut sightings: Vec<Vec<Sighting<T>>>,
) -> Vec<Vec<Object<T>>> {
    let mut slots = vec![Vec::new(); views.len()];
    views.iter().enumerate().for_each(|(slot, view)| slots[view.frame].push(slot));
    let of_frame = |slots: &Vec<usize>| match slots[..] {
        [] => Vec::new(),
        [slot] => {
            let found = std::mem::take(&mut sightings[slot]).into_iter();
            found.map(|whole| Object { whole, slot, pieces: Vec::new() }).collect()
        }
        _ => merge_tiles(views, slots, &sightings),
    };
    slots.iter().map(of_frame).collect()
}

fn merge_tiles<T: Clone>(
    views: &[View],
    slots: &[usize],
    sightings: &[Vec<Sighting<T>>],
) -> Vec<Object<T>> {
    let (mut boxes, mut all) = (Vec::new(), Vec::new());
    for (view, &slot) in slots.iter().enumerate() {
        for sighting @ &Sighting { class, score, .. } in &sightings[slot] {
            // A box may reach into its tile's padding.
            let edges = clipped(sighting.outline.bounds(), views[slot].edges);
            if area(edges) > 0.0 {
                boxes.push(merge::Sighting { edges, class, score, view });
                all.push((slot, sighting));
            }
        }
    }
    let object = |merge::Object { parts, edges, score }| {
        let (slot, best) = all[parts[0]];
        let mut whole = Sighting { score, ..best.clone() };
        // The union of turned boxes would be no box.
        whole.outline.edges = if best.outline.angle.is_some() { best.outline.edges } else { edges };
        let piece = |&part: &usize| (all[part].0, all[part].1.note.clone(), boxes[part].edges);
        Object {
            whole,
            slot,
            pieces: parts.iter().filter(|_| parts.len() > 1).map(piece).collect(),
        }
    };
    let tiles = Vec::from_iter(slots.iter().map(|&slot| views[slot].edges));
    merge::merge(&tiles, &boxes).into_iter().map(object).collect()
}
