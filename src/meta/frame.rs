//! A frame: one camera's picture at one time, with its regions.

use std::time::SystemTime;

use cudavision_core::image::Size;

use super::fields::*;
use super::{Origin, Region, Slot, identity, roi};

/// A view of what a buffer says of one source frame.
pub struct Frame<'a> {
    /// Its first entry in the origin meta.
    pub slot: Slot<'a>,
    /// Whether no model has seen it.
    pub is_skipped: bool,
    /// Regions that are metas on the buffer itself, in the frame's pixels.
    from_metas: Vec<Region<'a>>,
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
                from_metas: on_picture,
            }]);
        };
        let view = |(index, slot): (usize, Slot<'a>)| {
            let (to_source, size) = slot.to_source().zip(slot.source_size())?;
            let mapped = on_picture.iter().filter_map(|it| it.clone().mapped(to_source, size));
            (!only_first || origin.frame_of(index) == index).then(|| Self {
                is_skipped: slot.is_skipped(),
                slot,
                from_metas: mapped.collect(),
            })
        };
        Some(origin.entries().enumerate().filter_map(view).collect())
    }

    pub fn camera(&self) -> Option<&str> {
        CAMERA.get(&self.slot.0)
    }

    /// When a live frame was taken.
    pub fn time(&self) -> Option<SystemTime> {
        SystemTime::UNIX_EPOCH.checked_add(TIME.get::<gst::ClockTime>(&self.slot.0)?.into())
    }

    pub fn size(&self) -> Size {
        self.slot.source_size().expect("an entry with no size gets no view")
    }

    pub fn regions(&self) -> impl Iterator<Item = Region<'_>> {
        let own = REGIONS
            .items(&self.slot.0)
            .iter()
            .filter_map(|item| item.get::<&gst::StructureRef>().ok());
        own.map(Region::from).chain(self.from_metas.iter().map(Region::borrowed))
    }
}

pub(super) fn source_in(entry: &gst::StructureRef) -> u32 {
    SOURCE.get::<i32>(entry).map_or(0, |source| source.max(0) as u32)
}
