//! `CudaVisionOriginMeta`: how a derived picture maps to the frames that it was made from.
//! `docs/elements.md` lists its fields.

use glib::ffi::{GQuark, gboolean, gpointer};
use glib::translate::{IntoGlib, ToGlibPtr};
use gst::meta::{CustomMeta, MetaTransform, MetaTransformCopy};
use gst_video::video_meta::VideoMetaTransformScale;

use crate::image::{Affine, Rect, Size};
use crate::ops::Mapping;

pub const NAME: &str = "CudaVisionOriginMeta";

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
        let (target, meta, scale) = unsafe {
            let is_scale = kind == VideoMetaTransformScale::quark().into_glib();
            let scale = is_scale.then(|| &*data.cast::<VideoMetaTransformScale>());
            (gst::BufferRef::from_mut_ptr(target), &*meta.cast::<CustomMeta>(), scale)
        };
        let geometry = |info: &gst_video::VideoInfo| (info.width(), info.height(), info.par());
        let still_holds = kind == MetaTransformCopy::quark().into_glib()
            || scale.is_some_and(|scale| geometry(scale.in_info()) == geometry(scale.out_info()));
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
    let tags: &[&str] = &["video", "size", "orientation"];
    // SAFETY: the name and tags are copied, and `transform` has the right type.
    unsafe {
        let (name, tags) = (NAME.to_glib_none(), tags.to_glib_none());
        gst::ffi::gst_meta_register_custom(
            name.0,
            tags.0,
            Some(transform),
            std::ptr::null_mut(),
            None,
        );
    }
}

/// Gives `output` the meta of a picture made from `input` by `mapping`. If `input` is itself
/// derived, the new meta leads back to the first source.
pub fn attach(
    input: &gst::BufferRef,
    input_size: Size,
    mapping: &Mapping,
    output: &mut gst::BufferRef,
    output_size: Size,
) {
    let earlier =
        slots_of(input, input_size).unwrap_or_else(|| vec![unchanged_slot(input, input_size)]);
    let slots = earlier.into_iter().filter_map(|slot| composed(slot, mapping));
    if let Ok(mut meta) = CustomMeta::add(output, NAME) {
        let fields = meta.mut_structure();
        fields.set("width", output_size.width as i32);
        fields.set("height", output_size.height as i32);
        fields.set("slots", gst::Array::new(slots));
    }
}

fn slots_of(buffer: &gst::BufferRef, size: Size) -> Option<Vec<gst::Structure>> {
    let meta = CustomMeta::from_buffer(buffer, NAME).ok()?;
    // Of another size, it describes a picture that something cropped in place.
    let fields =
        Some(meta.structure()).filter(|fields| super::caps::size_of(fields) == Some(size))?;
    fields.get::<gst::ArrayRef>("slots").ok()?.iter().map(|slot| slot.get().ok()).collect()
}

fn unchanged_slot(frame: &gst::BufferRef, size: Size) -> gst::Structure {
    gst::Structure::builder("slot")
        .field("source", 0)
        .field("pts", frame.pts())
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

fn numbers<T, const N: usize>(slot: &gst::StructureRef, name: &str) -> Option<[T; N]>
where
    T: for<'a> glib::value::FromValue<'a>,
{
    let array = slot.get::<gst::ArrayRef>(name).ok()?;
    array.iter().map(|value| value.get().ok()).collect::<Option<Vec<T>>>()?.try_into().ok()
}

fn rect_array(rect: Rect) -> gst::Array {
    gst::Array::new([rect.x, rect.y, rect.width, rect.height].map(|side| side as i32))
}
