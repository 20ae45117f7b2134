//! `CudaVisionCropsMeta`: marks a tensor of crops, and brings their frames past the second model.
//!
//! Some frames' crops take one buffer or several. The origin meta of each lists only its own crops.
//! The last also holds an empty buffer with the frames' own metas, which take their place again
//! once the answers are in.

use std::borrow::Cow;
use std::collections::HashMap;

use cudavision_core::image::Size;
use cudavision_core::ops::Mapping;
use cudavision_core::ops::letterbox::Normalization;
use gst::meta::CustomMeta;

use super::fields::*;
use super::originals::{FramesMeta, Original};
use super::{Origin, Region, Slot, Stamp, identity, origin, roi};
use crate::error::Error;

const NAME: &str = "CudaVisionCropsMeta";

/// A frame's source, and the id of one of its regions.
pub type Owner = (u32, u64);

pub fn register() {
    if !CustomMeta::is_registered(NAME) {
        CustomMeta::register(NAME, &[]);
    }
}

pub fn is_of_crops(buffer: &gst::BufferRef) -> bool {
    CustomMeta::from_buffer(buffer, NAME).is_ok()
}

/// The error for crops that reach an element which wants frames.
pub fn unanswered() -> Error {
    Error::Buffer("it is of crops still: put cudaclassify or cudaboxes after their model".into())
}

/// An empty buffer with the frames that `derived` was made from.
pub fn frames_of_derived(mut derived: gst::Buffer) -> gst::Buffer {
    let mut frames = gst::Buffer::new();
    FramesMeta::add(frames.make_mut(), FramesMeta::of(&derived));
    origin::move_meta(derived.make_mut(), frames.make_mut());
    frames
}

/// The same for video that is its own frame. Its regions move, since `cudarestore` puts them back.
pub fn frames_of_video(mut video: Original, size: Size) -> gst::Buffer {
    let mut entry = Slot::placed(&video.buffer, size, &Mapping::identity(size)).0.into_owned();
    if let Some(notes) = identity::notes_of(&video.buffer) {
        [&SKIPPED, &UNSEEN, &STILL].iter().for_each(|field| field.copy(notes, &mut entry));
    }
    REGIONS.append(
        &mut entry,
        roi::regions(&video.buffer, size).into_iter().map(Region::into_structure),
    );
    roi::remove_all(video.buffer.make_mut());
    let mut frames = gst::Buffer::new();
    origin::attach(frames.make_mut(), size, None, vec![Slot(Cow::Owned(entry))]);
    FramesMeta::add(frames.make_mut(), vec![video]);
    frames
}

/// The entry for a crop of the region `id`.
pub fn slot(frame: &Stamp, id: u64, mapping: &Mapping) -> Slot<'static> {
    let mut slot = Slot::new(frame, mapping.content, [mapping.to_output, mapping.to_source]);
    REGION.set(slot.0.to_mut(), id);
    slot
}

/// `index` counts the buffers of one set of frames, and the last of them gets `frames`.
pub fn attach(
    crops: &mut gst::BufferRef,
    (size, normalization): (Size, Option<Normalization>),
    slots: Vec<Slot<'_>>,
    index: usize,
    frames: Option<gst::Buffer>,
) {
    origin::attach(crops, size, normalization, slots);
    if let Ok(mut meta) = CustomMeta::add(crops, NAME) {
        INDEX.set(meta.mut_structure(), index as u64);
        FRAMES.set_if_some(meta.mut_structure(), frames);
    }
}

/// Takes the regions that were found in each crop.
pub fn take_regions(crops: &mut gst::BufferRef) -> Vec<Vec<Region<'static>>> {
    let count = Origin::of(crops).map_or(0, |origin| origin.slots().count());
    let take = |index| {
        let mut regions = Vec::new();
        origin::change_entry(crops, index, |entry| regions = REGIONS.take_items(entry));
        regions.into_iter().map(Region::from).collect()
    };
    (0..count).map(take).collect()
}

/// Gathers a model's answers until all of some frames' crops have been through it.
pub struct Collector<T>(HashMap<Owner, T>);

impl<T> Default for Collector<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T> Collector<T> {
    /// Takes an answer for each slot of `buffer`. If that is the last, it is given back with the
    /// frames' metas, and with all of their answers.
    pub fn add(
        &mut self,
        mut buffer: gst::Buffer,
        answers: impl IntoIterator<Item = T>,
    ) -> Option<(gst::Buffer, HashMap<Owner, T>)> {
        let meta = CustomMeta::from_buffer(&buffer, NAME).ok()?;
        // A flush may have cut the last set short.
        if INDEX.whole(meta.structure()) == Some(0) {
            self.0.clear();
        }
        let owner = |(slot, answer): (Slot<'_>, T)| Some(((slot.source(), slot.region()?), answer));
        self.0.extend(Origin::of(&buffer)?.slots().zip(answers).filter_map(owner));
        let mut frames: gst::Buffer = FRAMES.get(meta.structure())?;

        let output = buffer.make_mut();
        for name in [NAME, origin::NAME] {
            CustomMeta::from_mut_buffer(output, name).ok()?.remove().ok()?;
        }
        FramesMeta::add(output, FramesMeta::of(&frames));
        origin::move_meta(frames.make_mut(), output);
        Some((buffer, std::mem::take(&mut self.0)))
    }
}
