//! `CudaVisionOriginMeta`: how a derived picture maps to the frames that it was made from.
//! `docs/elements.md` lists its fields.

use cudavision_core::image::{Affine, Rect, Size};
use cudavision_core::ops::Mapping;
use glib::ffi::{GQuark, gboolean, gpointer};
use glib::translate::{IntoGlib, ToGlibPtr};
use gst::meta::{CustomMeta, MetaTransform, MetaTransformCopy};
use gst_video::video_meta::VideoMetaTransformScale;

use crate::meta::identity;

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
        if still_holds && let Ok(mut copy) = CustomMeta::add(target, NAME) {
            for (name, value) in meta.structure().iter() {
                copy.mut_structure().set_value(name, value.clone());
            }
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

/// The slots of a picture made from `input` by `mapping`. If `input` is itself derived, they lead
/// back to the first source.
pub fn slots_after(input: &gst::BufferRef, size: Size, mapping: &Mapping) -> Vec<gst::Structure> {
    let earlier = slots_of(input, Some(size)).unwrap_or_else(|| vec![unchanged_slot(input, size)]);
    earlier.into_iter().filter_map(|slot| composed(slot, mapping)).collect()
}

/// The same for a slot of a batch, which is there even if `input` has a meta that makes no sense.
pub fn one_slot_after(input: &gst::BufferRef, size: Size, mapping: &Mapping) -> gst::Structure {
    let first = slots_after(input, size, mapping).into_iter().next();
    first.or_else(|| composed(unchanged_slot(input, size), mapping)).expect("a new slot is whole")
}

pub fn regions_of(slot: &gst::StructureRef) -> Vec<gst::Structure> {
    let regions = slot.get::<gst::ArrayRef>("regions").ok();
    regions.iter().flat_map(|it| it.iter()).filter_map(|region| region.get().ok()).collect()
}

/// A slot's `to-source`, and the size of that source.
pub fn to_source(slot: &gst::StructureRef) -> Option<(Affine, Size)> {
    let side = |name| slot.get::<i32>(name).ok()?.try_into().ok();
    Some((
        Affine(numbers(slot, "to-source")?),
        Size::new(side("source-width")?, side("source-height")?),
    ))
}

/// Adds to the regions of the first slots.
pub fn add_regions(buffer: &mut gst::BufferRef, found: Vec<Vec<gst::Structure>>) {
    let Some(mut slots) = slots_of(buffer, None) else { return };
    for (slot, found) in slots.iter_mut().zip(found) {
        let regions = array_of(regions_of(slot).into_iter().chain(found));
        slot.set("regions", regions);
    }
    if let Ok(mut meta) = CustomMeta::from_mut_buffer(buffer, NAME) {
        meta.mut_structure().set("slots", array_of(slots));
    }
}

/// Moves them in, with no copy.
fn array_of(structures: impl IntoIterator<Item = gst::Structure>) -> gst::Array {
    gst::Array::from_values(structures.into_iter().map(glib::SendValue::from_owned))
}

pub fn attach(output: &mut gst::BufferRef, output_size: Size, slots: Vec<gst::Structure>) {
    if let Ok(mut meta) = CustomMeta::add(output, NAME) {
        let fields = meta.mut_structure();
        fields.set("width", output_size.width as i32);
        fields.set("height", output_size.height as i32);
        fields.set("slots", array_of(slots));
    }
}

/// Calls `read` with the size of the derived picture and its slots, if `buffer` has the meta.
pub fn with_slots<T>(
    buffer: &gst::BufferRef,
    read: impl FnOnce(Option<Size>, &[&gst::StructureRef]) -> T,
) -> Option<T> {
    let meta = CustomMeta::from_buffer(buffer, NAME).ok()?;
    let slots = meta.structure().get::<gst::ArrayRef>("slots").ok()?;
    let slots: Vec<_> =
        slots.as_slice().iter().map(|slot| slot.get().ok()).collect::<Option<_>>()?;
    Some(read(crate::caps::size_of(meta.structure()), &slots))
}

/// With a `size`, only if the meta describes a picture of that size. Of another, it describes a
/// picture that something cropped in place.
pub fn slots_of(buffer: &gst::BufferRef, size: Option<Size>) -> Option<Vec<gst::Structure>> {
    with_slots(buffer, |described, slots| {
        (size.is_none() || described == size)
            .then(|| slots.iter().map(|&it| it.to_owned()).collect())
    })?
}

pub fn unchanged_slot(frame: &gst::BufferRef, size: Size) -> gst::Structure {
    gst::Structure::builder("slot")
        .field("source", identity::source_of(frame))
        .field_if_some("camera", identity::camera_of(frame))
        .field("pts", frame.pts())
        .field_if_some("time", identity::time_of(frame))
        .field("source-width", size.width as i32)
        .field("source-height", size.height as i32)
        .field("content", rect_array(Rect::whole(size)))
        .field("to-output", gst::Array::new(Affine::IDENTITY.0))
        .field("to-source", gst::Array::new(Affine::IDENTITY.0))
        .field("regions", gst::Array::default())
        .build()
}

fn composed(mut slot: gst::Structure, mapping: &Mapping) -> Option<gst::Structure> {
    let [x, y, width, height] = numbers::<i32, 4>(&slot, "content")?.map(|side| side.max(0) as u32);
    let content = mapping.to_output.map_rect(Rect::new(x, y, width, height), mapping.content);
    let to_output = Affine(numbers(&slot, "to-output")?).then(mapping.to_output);
    let to_source = mapping.to_source.then(Affine(numbers(&slot, "to-source")?));
    slot.set("content", rect_array(content.unwrap_or(Rect::new(0, 0, 0, 0))));
    slot.set("to-output", gst::Array::new(to_output.0));
    slot.set("to-source", gst::Array::new(to_source.0));
    Some(slot)
}

pub fn numbers<T, const N: usize>(slot: &gst::StructureRef, name: &str) -> Option<[T; N]>
where
    T: for<'a> glib::value::FromValue<'a>,
{
    let array = slot.get::<gst::ArrayRef>(name).ok()?;
    array.iter().map(|value| value.get().ok()).collect::<Option<Vec<T>>>()?.try_into().ok()
}

fn rect_array(rect: Rect) -> gst::Array {
    gst::Array::new([rect.x, rect.y, rect.width, rect.height].map(|side| side as i32))
}
