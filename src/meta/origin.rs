//! `CudaVisionOriginMeta`: how a derived picture maps to the frames that it was made from.
//! `docs/elements.md` lists its fields.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use cudavision_core::analytics::gate::Verdict;
use cudavision_core::analytics::rules::Event;
use cudavision_core::image::{Rect, Shape, Size, Tensor};
use cudavision_core::ops::Mapping;
use cudavision_core::ops::letterbox::Normalization;
use cudavision_core::ops::roster::Occupant;
use glib::ffi::{GQuark, gboolean, gpointer};
use glib::translate::{IntoGlib, ToGlibPtr};
use gst::meta::{CustomMeta, MetaTransform, MetaTransformCopy};
use gst_video::video_meta::VideoMetaTransformScale;

use super::fields::*;
use super::frame::source_in;
use super::unseen::Unseen;
use super::{Region, Slot, Stamp, identity};
use crate::error::Error;

pub const NAME: &str = "CudaVisionOriginMeta";
pub const TAGS: &[&str] = &["video", "size", "orientation"];

/// Whether a meta's transform leaves every pixel where it is.
///
/// # Safety
/// `data` is what `kind` names.
#[allow(unsafe_code, reason = "the safe registration hides a transform's data")]
pub unsafe fn keeps_geometry(kind: GQuark, data: gpointer) -> bool {
    let geometry = |info: &gst_video::VideoInfo| (info.width(), info.height(), info.par());
    if kind == VideoMetaTransformScale::quark().into_glib() {
        // SAFETY: as the caller promises.
        let scale = unsafe { &*data.cast::<VideoMetaTransformScale>() };
        return geometry(scale.in_info()) == geometry(scale.out_info());
    }
    kind == MetaTransformCopy::quark().into_glib()
}

fn copy_meta(meta: &CustomMeta, target: &mut gst::BufferRef) {
    if let Ok(mut copy) = CustomMeta::add(target, NAME) {
        for (name, value) in meta.structure().iter() {
            copy.mut_structure().set_value(name, value.clone());
        }
    }
}

#[allow(unsafe_code, reason = "the safe registration hides a transform's data")]
pub fn register() {
    /// Keeps the meta through copies and conversions, and drops it in a resize.
    unsafe extern "C" fn transform(
        target: *mut gst::ffi::GstBuffer,
        meta: *mut gst::ffi::GstCustomMeta,
        _source: *mut gst::ffi::GstBuffer,
        kind: GQuark,
        data: gpointer,
        _user_data: gpointer,
    ) -> gboolean {
        // SAFETY: GStreamer passes a writable buffer, our meta, and the data that `kind` names.
        let (target, meta, still_holds) = unsafe {
            (
                gst::BufferRef::from_mut_ptr(target),
                &*meta.cast::<CustomMeta>(),
                keeps_geometry(kind, data),
            )
        };
        if still_holds {
            copy_meta(meta, target);
        }
        still_holds.into_glib()
    }

    if CustomMeta::is_registered(NAME) {
        return;
    }
    // SAFETY: the name and tags are copied, and `transform` has the right type.
    unsafe {
        let (name, tags) = (NAME.to_glib_none(), TAGS.to_glib_none());
        gst::ffi::gst_meta_register_custom(
            name.0,
            tags.0,
            Some(transform),
            std::ptr::null_mut(),
            None,
        );
    }
}

pub fn missing() -> Error {
    Error::Buffer(format!(
        "it has no {NAME}, so its pictures must come from cudaletterbox or cudabatch"
    ))
}

/// A view of a buffer's origin meta.
#[derive(Clone, Copy)]
pub struct Origin<'a> {
    fields: &'a gst::StructureRef,
    /// All are structures.
    entries: &'a [glib::SendValue],
}

impl<'a> Origin<'a> {
    pub fn of(buffer: &'a gst::BufferRef) -> Option<Self> {
        let fields = super::on_buffer(CustomMeta::from_buffer(buffer, NAME).ok()?).structure();
        let entries = SLOTS.get::<gst::ArrayRef>(fields)?.as_slice();
        let is_whole = entries.iter().all(|entry| entry.get::<&gst::StructureRef>().is_ok());
        is_whole.then_some(Self { fields, entries })
    }

    /// `None` also if the meta is about a picture of another size, which was then cropped in place.
    pub fn of_picture(buffer: &'a gst::BufferRef, size: Size) -> Option<Self> {
        Self::of(buffer).filter(|origin| origin.size() == Some(size))
    }

    /// The size of the derived picture, or of each picture of a tensor.
    pub fn size(self) -> Option<Size> {
        crate::caps::size_of(self.fields)
    }

    /// How a tensor's values were made from levels, if they are not the levels.
    pub fn normalization(self) -> Option<Normalization> {
        let three = |field: &Field| Some(field.array::<f64, 3>(self.fields)?.map(|it| it as f32));
        let divisor = DIVISOR.number(self.fields)? as f32;
        Some(Normalization { divisor, mean: three(&MEAN)?, std: three(&STD)? })
    }

    pub(super) fn entry(self, index: usize) -> Option<&'a gst::StructureRef> {
        self.entries.get(index)?.get().ok()
    }

    /// The slots, and then an entry for each frame that has none.
    pub(super) fn entries(self) -> impl Iterator<Item = Slot<'a>> {
        (0..self.entries.len())
            .filter_map(move |index| Some(Slot(Cow::Borrowed(self.entry(index)?))))
    }

    /// The filled slots, in the tensor's order.
    pub fn slots(self) -> impl Iterator<Item = Slot<'a>> {
        self.entries().take_while(|entry| !entry.is_skipped())
    }

    /// The index of the entry that holds the regions of that entry's frame. A `frame` that does not
    /// name an earlier first entry is ignored.
    pub fn frame_of(self, index: usize) -> usize {
        let named = |index| FRAME.get::<i32>(self.entry(index)?)?.try_into().ok();
        named(index)
            .filter(|&first| first < index && named(first).is_none_or(|it| it == first))
            .unwrap_or(index)
    }
}

/// What each filled slot of `batch` holds.
pub fn occupants(batch: &gst::BufferRef, tensor: Tensor) -> Result<Vec<Occupant>, Error> {
    let origin = Origin::of_picture(batch, tensor.size).ok_or_else(missing)?;
    let mut parts = HashMap::<_, u32>::new();
    let read = |slot: Slot<'_>| {
        let is_sound = |it: &Rect| it.lies_within(tensor.size) && it.width > 0 && it.height > 0;
        Some(Occupant {
            source: slot.source(),
            part: *parts.entry(slot.source()).and_modify(|it| *it += 1).or_default(),
            time: slot.pts().map(gst::ClockTime::nseconds),
            content: slot.content().filter(is_sound)?,
            to_output: slot.to_output()?,
        })
    };
    let occupants = origin.slots().map(read).collect::<Option<Vec<_>>>();
    occupants.filter(|it| it.len() <= tensor.batch as usize).ok_or_else(|| {
        Error::Buffer(format!("the slots in its {NAME} do not fit a {}", Shape::Tensor(tensor)))
    })
}

/// The entries of a picture that `mapping` makes from `input`, which is of `size`. If `input` is
/// itself derived, they lead back to the first source.
pub fn slots_after(input: &gst::BufferRef, size: Size, mapping: &Mapping) -> Vec<Slot<'static>> {
    let derived = Origin::of_picture(input, size).and_then(|origin| {
        origin.entries().map(|slot| slot.then(mapping)).collect::<Option<Vec<_>>>()
    });
    derived
        .filter(|slots| !slots.is_empty())
        .unwrap_or_else(|| vec![Slot::placed(input, size, mapping)])
}

/// `size` is that of the picture in `output`.
pub fn attach(
    output: &mut gst::BufferRef,
    size: Size,
    normalization: Option<Normalization>,
    slots: Vec<Slot<'_>>,
) {
    if let Ok(mut meta) = CustomMeta::add(output, NAME) {
        let fields = meta.mut_structure();
        WIDTH.set(fields, size.width as i32);
        HEIGHT.set(fields, size.height as i32);
        if let Some(Normalization { divisor, mean, std }) = normalization {
            DIVISOR.set_number(fields, divisor.into());
            MEAN.set(fields, gst::Array::new(mean.map(f64::from)));
            STD.set(fields, gst::Array::new(std.map(f64::from)));
        }
        SLOTS.append(fields, slots.into_iter().map(|slot| slot.0.into_owned()));
    }
}

/// Takes away each slot that its verdict does not keep. A frame that loses its first has lost all,
/// and gets an entry after the slots.
pub fn retain_slots(buffer: &mut gst::BufferRef, verdicts: &[Verdict]) {
    let Some(origin) = Origin::of(buffer) else { return };
    let is_kept = |index: usize| verdicts.get(index).is_some_and(|it| it.keeps_slot());
    let frames: Vec<_> = (0..origin.entries.len()).map(|index| origin.frame_of(index)).collect();
    let mut unseen = HashMap::new();
    for (index, slot) in origin.slots().enumerate().filter(|&(index, _)| !is_kept(index)) {
        let frame = frames[index];
        let unseen = unseen.entry(frame).or_insert(Unseen { parts: Vec::new(), is_still: true });
        unseen.parts.extend(is_kept(frame).then(|| slot.view()).flatten());
        unseen.is_still &= verdicts.get(index) == Some(&Verdict::Still);
    }

    let mut meta = CustomMeta::from_mut_buffer(buffer, NAME).expect("it was found above");
    let (mut kept, mut skipped, mut places) = (Vec::new(), Vec::new(), vec![0; frames.len()]);
    for (index, mut entry) in SLOTS.take_items(meta.mut_structure()).into_iter().enumerate() {
        unseen.get(&index).inspect(|unseen| unseen.write(&mut entry));
        places[index] = kept.len() as i32;
        let first = Some(frames[index]).filter(|&first| first != index);
        if is_kept(index) {
            FRAME.set_if_some(&mut entry, first.map(|first| places[first]));
            kept.push(entry);
        } else if first.is_none() {
            skipped.push(super::slot::into_skipped(entry));
        }
    }
    SLOTS.append(meta.mut_structure(), kept.into_iter().chain(skipped));
}

/// Moves the meta to a buffer that has none. Its regions are not copied.
pub(super) fn move_meta(from: &mut gst::BufferRef, to: &mut gst::BufferRef) {
    move_slots(from, to, |from, to| {
        let _ = CustomMeta::from_buffer(from, NAME).map(|meta| copy_meta(&meta, to));
    });
}

/// Has `copy` copy the meta while it has no slots, and then gives those to the copy.
pub(super) fn move_slots(
    from: &mut gst::BufferRef,
    to: &mut gst::BufferRef,
    copy: impl FnOnce(&gst::BufferRef, &mut gst::BufferRef),
) {
    let is_whole = Origin::of(from).is_some();
    let old = CustomMeta::from_mut_buffer(from, NAME).ok().filter(|_| is_whole);
    let slots = old.map(|mut old| SLOTS.take_items(old.mut_structure()));
    copy(from, to);
    if let Some((slots, mut new)) = slots.zip(CustomMeta::from_mut_buffer(to, NAME).ok()) {
        SLOTS.append(new.mut_structure(), slots);
    }
}

/// Calls `change` with the entry at `index`.
pub(super) fn change_entry(
    buffer: &mut gst::BufferRef,
    index: usize,
    change: impl FnOnce(&mut gst::StructureRef),
) {
    if let Ok(mut meta) = CustomMeta::from_mut_buffer(buffer, NAME) {
        SLOTS.item_mut(meta.mut_structure(), index).map(change);
    }
}

/// Gives the regions that were found in each slot, in source pixels, to that slot's frame.
pub fn add_regions(buffer: &mut gst::BufferRef, found: Vec<Vec<Region<'_>>>) {
    add_to_frames(buffer, &REGIONS, found);
}

/// The same for those that only a tracker is to see.
pub fn add_weak_regions(buffer: &mut gst::BufferRef, found: Vec<Vec<Region<'_>>>) {
    add_to_frames(buffer, &WEAK_REGIONS, found);
}

fn add_to_frames(buffer: &mut gst::BufferRef, field: &Field, found: Vec<Vec<Region<'_>>>) {
    let Some(origin) = Origin::of(buffer) else { return };
    let frames: Vec<_> = (0..found.len()).map(|slot| origin.frame_of(slot)).collect();
    for (frame, regions) in frames.into_iter().zip(found).filter(|it| !it.1.is_empty()) {
        let regions = regions.into_iter().map(Region::into_structure);
        change_entry(buffer, frame, |entry| field.append(entry, regions));
    }
}

/// An empty buffer that stands for a frame.
pub fn without_picture(
    stamp: &Stamp,
    is_skipped: bool,
    regions: Vec<Region<'_>>,
    events: &[Event],
) -> gst::Buffer {
    let mut entry = Slot::of_stamp(stamp).0.into_owned();
    REGIONS.append(&mut entry, regions.into_iter().map(Region::into_structure));
    super::events::add(&mut entry, events);
    let entry = if is_skipped { super::slot::into_skipped(entry) } else { entry };
    let mut buffer = gst::Buffer::new();
    buffer.make_mut().set_pts(stamp.pts);
    attach(buffer.make_mut(), stamp.size, None, vec![Slot(Cow::Owned(entry))]);
    buffer
}

/// All that a batch has learnt of one frame.
#[derive(Default)]
pub struct Results {
    pub regions: Vec<Region<'static>>,
    first_entry: Option<gst::Structure>,
}

impl Results {
    /// Gives the frame itself all but the regions.
    pub fn annotate(&self, frame: &mut gst::Buffer) {
        let Some(entry) = &self.first_entry else { return };
        let notes = [&WEAK_REGIONS, &TRACKS, &EVENTS, &RULES, &UNSEEN, &STILL];
        let was_gated = identity::notes_of(frame).is_some_and(|notes| STILL.is_in(notes));
        if was_gated || notes.iter().any(|field| field.is_in(entry)) {
            identity::change_notes(frame.make_mut(), |fields| {
                // They are about the last model, and must not outlast it.
                [&UNSEEN, &STILL].iter().for_each(|field| field.remove(fields));
                let all = notes.into_iter().chain([&SOURCE_WIDTH, &SOURCE_HEIGHT]);
                all.for_each(|field| field.copy(entry, fields));
            });
        }
        identity::set_skipped(frame, SKIPPED.get(entry) == Some(true));
    }
}

/// Consumes `buffer`, and gives the results of each source's frame.
pub fn into_results(mut buffer: gst::Buffer) -> BTreeMap<u32, Results> {
    let mut all = BTreeMap::<_, Results>::new();
    if let Ok(mut meta) = CustomMeta::from_mut_buffer(buffer.make_mut(), NAME) {
        for mut entry in SLOTS.take_items(meta.mut_structure()) {
            let results = all.entry(source_in(&entry)).or_default();
            results.regions.extend(REGIONS.take_items(&mut entry).into_iter().map(Region::from));
            results.first_entry.get_or_insert(entry);
        }
    }
    all
}
