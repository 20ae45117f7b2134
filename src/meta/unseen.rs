//! The parts of a frame that no model has seen, and whether anything moved in them.

use cudavision_core::image::edges::Edges;
use cudavision_core::image::{Rect, Size};

use super::fields::*;
use super::frame::size_in;
use super::identity;

#[derive(Default)]
pub struct Unseen {
    /// In the frame's pixels. For a skipped frame that is all of it.
    pub parts: Vec<Edges>,
    pub is_still: bool,
}

impl Unseen {
    /// `notes` are those of a frame that now has `size`.
    pub(super) fn read(notes: Option<&gst::StructureRef>, size: Size, is_skipped: bool) -> Self {
        let edges = |item: &glib::SendValue| {
            let numbers = item.get::<gst::ArrayRef>().ok()?;
            numbers.iter().map(|it| finite(it)).collect::<Option<Vec<_>>>()?.try_into().ok()
        };
        let mut parts =
            Vec::from_iter(notes.iter().flat_map(|it| UNSEEN.items(it)).filter_map(edges));
        // After a resize there is no telling where they lie.
        if is_skipped || (!parts.is_empty() && notes.and_then(size_in) != Some(size)) {
            parts = vec![Rect::whole(size).edges()];
        }
        Self { parts, is_still: notes.is_some_and(|notes| STILL.get(notes) == Some(true)) }
    }

    pub(super) fn write(&self, notes: &mut gst::StructureRef) {
        let parts = || gst::Array::new(self.parts.iter().map(|&edges| gst::Array::new(edges)));
        UNSEEN.set_if_some(notes, (!self.parts.is_empty()).then(parts));
        STILL.set(notes, self.is_still);
    }

    /// `picture` is of `size`.
    pub fn put_on(&self, picture: &mut gst::BufferRef, size: Size) {
        identity::change_notes(picture, |notes| {
            SOURCE_WIDTH.set(notes, size.width as i32);
            SOURCE_HEIGHT.set(notes, size.height as i32);
            self.write(notes);
        });
    }

    /// Of a video frame of `size`, whether or not it was derived.
    pub fn of_picture(picture: &gst::BufferRef, size: Size) -> Self {
        Self::read(identity::notes_of(picture), size, identity::is_skipped(picture))
    }
}
