//! What the elements share that read and change regions, and never look at a pixel.

use std::collections::BTreeMap;

use cudavision_core::analytics::ClassFilter;
use cudavision_core::image::Size;
use gst::prelude::*;
use parking_lot::Mutex;

use crate::caps;
use crate::error::Error;
use crate::meta::{Edit, Frame, crops, origin, queries};

/// An element keeps something for each camera, and a replay may name any number of them.
const MAX_CAMERAS: usize = 65_536;

/// Finds the frames in the buffers of a stream.
#[derive(Default)]
pub struct Frames {
    /// `None` for all but video.
    video_size: Mutex<Option<Size>>,
}

impl Frames {
    pub fn set_caps(&self, caps: &gst::Caps) {
        *self.video_size.lock() = caps::video_size_of(caps);
    }

    pub fn of<'a>(&self, buffer: &'a gst::BufferRef) -> Result<Vec<Frame<'a>>, Error> {
        if crops::is_of_crops(buffer) {
            return Err(crops::unanswered());
        }
        Frame::all_of(buffer, *self.video_size.lock()).ok_or_else(|| {
            let meta = origin::NAME;
            Error::Buffer(format!("it is not video of a size that we take, and has no {meta}"))
        })
    }

    /// Makes the changes that `edit` asks for in each frame.
    pub fn edit(
        &self,
        buffer: &mut gst::BufferRef,
        edit: impl FnMut(&Frame<'_>) -> Result<Edit, Error>,
    ) -> Result<(), Error> {
        let edits = self.of(buffer)?.iter().map(edit).collect::<Result<_, _>>()?;
        Edit::apply_all(edits, buffer);
        Ok(())
    }
}

pub fn camera_of<T>(
    cameras: &mut BTreeMap<u32, T>,
    source: u32,
    new: impl FnOnce() -> T,
) -> Result<&mut T, Error> {
    if cameras.len() == MAX_CAMERAS && !cameras.contains_key(&source) {
        return Err(Error::Buffer(format!("there are more than {MAX_CAMERAS} sources")));
    }
    Ok(cameras.entry(source).or_insert_with(new))
}

/// Whether what follows `event` has nothing to do with what came before it on `pad`.
pub fn breaks_stream(pad: &gst::Pad, event: &gst::Event) -> bool {
    match event.view() {
        gst::EventView::FlushStop(_) => true,
        gst::EventView::StreamStart(new) => {
            pad.stream_id().is_none_or(|old| old != new.stream_id())
        }
        _ => false,
    }
}

/// Names a class that a detector with these `labels` can never give. `filters` each come with the
/// name of their place.
pub fn unknown_class<'a>(
    labels: &[String],
    mut filters: impl Iterator<Item = (&'a str, &'a ClassFilter)>,
) -> Option<String> {
    let (place, class) = filters.find_map(|(at, it)| Some((at, it.unknown_to(labels)?)))?;
    Some(format!("The classes of {place:?} have {class:?}, but {}", why_no_label(labels)))
}

pub fn why_no_label(labels: &[String]) -> String {
    match labels.len() {
        0 => "the model has no labels: set `labels` to a file of them, or use numbers".into(),
        count => format!("none of the model's {count} labels is that"),
    }
}

/// Warns of such a class for the detector ahead of `pad`, since nothing of it would be counted.
pub fn check_classes<'a>(
    pad: &gst::Pad,
    filters: impl Iterator<Item = (&'a str, &'a ClassFilter)>,
) {
    let unknown = queries::labels_ahead_of(pad).and_then(|labels| unknown_class(&labels, filters));
    if let Some((text, element)) = unknown.zip(pad.parent_element()) {
        gst::element_warning!(element, gst::LibraryError::Settings, ("{text}"));
    }
}

/// The constants of a `BaseTransformImpl` whose `transform_ip` changes only metas.
macro_rules! edits_metas {
    () => {
        const MODE: gst_base::subclass::BaseTransformMode =
            gst_base::subclass::BaseTransformMode::AlwaysInPlace;
        const PASSTHROUGH_ON_SAME_CAPS: bool = false;
        const TRANSFORM_IP_ON_PASSTHROUGH: bool = false;
    };
}
pub(crate) use edits_metas;
