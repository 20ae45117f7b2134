//! A slot: a rectangle of a frame, placed in a tensor or a picture.

use std::borrow::Cow;

use cudavision_core::image::edges::Edges;
use cudavision_core::image::{Affine, Rect, Size};
use cudavision_core::ops::Mapping;

use super::fields::*;
use super::frame::{size_in, source_in};
use super::{Stamp, identity};

/// A view of one entry of the origin meta's `slots`.
#[derive(Clone)]
pub struct Slot<'a>(pub(super) Cow<'a, gst::StructureRef>);

fn rect_array(rect: Rect) -> gst::Array {
    gst::Array::new([rect.x, rect.y, rect.width, rect.height].map(|side| side as i32))
}

impl Slot<'_> {
    /// All of `frame`, which is of `size`, where it is.
    pub fn whole(frame: &gst::BufferRef, size: Size) -> Self {
        Self::of_stamp(&Stamp::of(frame, size))
    }

    /// All of a frame that is known only by its stamp.
    pub(super) fn of_stamp(stamp: &Stamp) -> Self {
        Self::new(stamp, Rect::whole(stamp.size), [Affine::IDENTITY; 2])
    }

    /// The part of `frame`, which is of `size`, that `mapping` places.
    pub(super) fn placed(frame: &gst::BufferRef, size: Size, mapping: &Mapping) -> Self {
        let content = mapped_content(Rect::whole(size), mapping);
        let matrices = [mapping.to_output, mapping.to_source];
        let mut slot = Self::new(&Stamp::of(frame, size), content, matrices);
        if let Some(notes) = identity::notes_of(frame) {
            [&TRACKS, &EVENTS, &RULES].iter().for_each(|field| field.copy(notes, slot.0.to_mut()));
        }
        slot
    }

    pub(super) fn new(stamp: &Stamp, content: Rect, matrices: [Affine; 2]) -> Self {
        let mut fields = gst::Structure::new_empty("slot");
        stamp.write(&mut fields);
        let mut slot = Self(Cow::Owned(fields));
        slot.set_geometry(content, matrices);
        REGIONS.set(slot.0.to_mut(), gst::Array::default());
        slot
    }

    fn set_geometry(&mut self, content: Rect, [to_output, to_source]: [Affine; 2]) {
        let fields = self.0.to_mut();
        CONTENT.set(fields, rect_array(content));
        TO_OUTPUT.set(fields, gst::Array::new(to_output.0));
        TO_SOURCE.set(fields, gst::Array::new(to_source.0));
    }

    /// The slot after `mapping` has moved the picture that it lies in.
    pub(super) fn then(self, mapping: &Mapping) -> Option<Slot<'static>> {
        let content = mapped_content(self.content()?, mapping);
        let matrices =
            [self.to_output()?.then(mapping.to_output), mapping.to_source.then(self.to_source()?)];
        let mut moved = Slot(Cow::Owned(self.0.into_owned()));
        moved.set_geometry(content, matrices);
        Some(moved)
    }

    /// The number of the `cudabatch` pad that its frame has been through, else 0.
    pub fn source(&self) -> u32 {
        source_in(&self.0)
    }

    /// Its frame's timestamp.
    pub fn pts(&self) -> Option<gst::ClockTime> {
        PTS.get(&self.0)
    }

    pub fn set_source(&mut self, source: u32) {
        SOURCE.set(self.0.to_mut(), source as i32);
    }

    /// Makes it a further slot of the frame whose first entry has that index.
    pub fn set_frame(&mut self, first: usize) {
        let fields = self.0.to_mut();
        FRAME.set(fields, first as i32);
        REGIONS.set(fields, gst::Array::default());
        [&TRACKS, &EVENTS, &RULES].iter().for_each(|field| field.remove(fields));
    }

    /// Of a crop, the id of the region that it shows.
    pub fn region(&self) -> Option<u64> {
        REGION.whole(&self.0)
    }

    /// For a frame that is shown a second time.
    pub fn forget_events(&mut self) {
        EVENTS.remove(self.0.to_mut());
    }

    /// The part of the frame that it shows.
    pub fn view(&self) -> Option<Edges> {
        self.to_source()?.map_edges(self.content()?.edges(), self.source_size()?)
    }

    /// Whether the entry only stands for a frame that was given no slot.
    pub fn is_skipped(&self) -> bool {
        SKIPPED.get(&self.0) == Some(true)
    }

    /// The part of the output that shows the frame, and not padding.
    pub fn content(&self) -> Option<Rect> {
        let [x, y, width, height] =
            CONTENT.array::<i32, 4>(&self.0)?.map(|side| side.max(0) as u32);
        Some(Rect::new(x, y, width, height))
    }

    pub fn to_output(&self) -> Option<Affine> {
        TO_OUTPUT.array(&self.0).map(Affine)
    }

    pub fn to_source(&self) -> Option<Affine> {
        TO_SOURCE.array(&self.0).map(Affine)
    }

    pub fn source_size(&self) -> Option<Size> {
        size_in(&self.0)
    }
}

pub(super) fn into_skipped(mut entry: gst::Structure) -> gst::Structure {
    SKIPPED.set(&mut entry, true);
    CONTENT.set(&mut entry, rect_array(Rect::new(0, 0, 0, 0)));
    entry
}

fn mapped_content(content: Rect, mapping: &Mapping) -> Rect {
    mapping.to_output.map_rect(content, mapping.content).unwrap_or(Rect::new(0, 0, 0, 0))
}
