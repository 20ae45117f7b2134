//! Carries timestamps, flags and metas from an input buffer to its output.

use cudavision_core::image::{Picture, Rect, Shape};
use cudavision_core::ops::Mapping;
use gst::meta::{CustomMeta, MetaTransform, MetaTransformCopy, tags};
use gst::prelude::*;
use gst_video::ffi::{GstVideoInfo, GstVideoRectangle};
use gst_video::video_meta::tags as video_tags;
use gst_video::{VideoCropMeta, VideoMeta, VideoRegionOfInterestMeta};

use super::{origin, roi};
use crate::cuda::planes::{FrameSpec, visible_part};

/// What an element does to a frame, as far as metas care.
pub struct Change<'a> {
    pub picture: Picture,
    pub input: &'a FrameSpec,
    pub output: &'a FrameSpec,
    pub mapping: Option<Mapping>,
}

fn copy_times(input: &gst::BufferRef, output: &mut gst::BufferRef) {
    let _ =
        input.copy_into(output, gst::BufferCopyFlags::FLAGS | gst::BufferCopyFlags::TIMESTAMPS, ..);
}

fn describes_memory(meta: &gst::MetaRef<'_, gst::Meta>) -> bool {
    meta.api() == VideoMeta::meta_api()
        || meta.has_tag::<tags::Memory>()
        || meta.has_tag::<tags::MemoryReference>()
}

/// Copies all metas to an output that describes the input's picture, such as a model's.
pub fn copy_all(input: &gst::BufferRef, output: &mut gst::BufferRef) {
    copy_times(input, output);
    for meta in input.iter_meta::<gst::Meta>().filter(|meta| !describes_memory(meta)) {
        let _ = meta.transform(output, &MetaTransformCopy::new(..));
    }
}

/// As [`copy_all`]. If no one else holds `input`, its slots move, which for a large batch saves
/// thousands of allocations.
pub fn move_all(mut input: gst::Buffer, output: &mut gst::BufferRef) {
    match input.get_mut() {
        Some(input) => origin::move_slots(input, output, copy_all),
        None => copy_all(&input, output),
    }
}

pub fn carry_over(input: &gst::BufferRef, output: &mut gst::BufferRef, change: &Change<'_>) {
    copy_times(input, output);
    let keeps_format =
        matches!(change.output.shape, Shape::Picture(made) if made.format == change.picture.format);

    for meta in input.iter_meta::<gst::Meta>() {
        let is_crop = meta.api() == VideoCropMeta::meta_api();
        let no_longer_holds = describes_memory(&meta)
            || (meta.has_tag::<video_tags::Colorspace>() && !keeps_format)
            || (is_crop
                && (change.mapping.is_some() || visible_part(input, change.picture).is_none()));
        if no_longer_holds {
            continue;
        }
        match &change.mapping {
            Some(mapping) if meta.has_tag::<video_tags::Size>() => {
                move_meta(&meta, output, change, mapping)
            }
            // A meta that cannot be copied is dropped, as everywhere in GStreamer.
            _ => drop(meta.transform(output, &MetaTransformCopy::new(..))),
        }
    }
    if let Some(mapping) = &change.mapping {
        let slots = origin::slots_after(input, change.picture.size, mapping);
        origin::attach(output, change.output.shape.size(), mapping.normalization, slots);
    }
}

fn move_meta(
    meta: &gst::MetaRef<'_, gst::Meta>,
    output: &mut gst::BufferRef,
    change: &Change<'_>,
    mapping: &Mapping,
) {
    if let Some(region) = meta.downcast_ref::<VideoRegionOfInterestMeta>() {
        return move_region(region, output, mapping);
    }
    if meta.try_as_custom_meta().is_some_and(|meta| CustomMeta::has_name(meta, origin::NAME)) {
        return;
    }
    let size = change.output.shape.size();
    let output_info =
        gst_video::VideoInfo::builder(gst_video::VideoFormat::Rgb, size.width, size.height).build();
    if let (Some(input_info), Ok(output_info)) = (&change.input.info, &output_info) {
        let _ = meta.transform(output, &MatrixTransform::new(input_info, output_info, mapping));
    }
}

fn move_region(region: &VideoRegionOfInterestMeta, output: &mut gst::BufferRef, mapping: &Mapping) {
    let Some(rect) = mapping.to_output.map_rect(roi::rect_of(region), mapping.content) else {
        return;
    };
    let mut moved = VideoRegionOfInterestMeta::add(
        output,
        &roi::label_of(region),
        (rect.x, rect.y, rect.width, rect.height),
    );
    moved.set_id(region.id());
    moved.set_parent_id(region.parent_id());
    for parameters in region.params() {
        moved.add_param(parameters.to_owned());
    }
}

/// GStreamer 1.28's `GstVideoMetaTransformMatrix`, with which a meta moves itself. Metas that do
/// not know it decline, and are dropped: the older scale transform cannot express padding.
#[repr(C)]
struct MatrixTransform<'a> {
    input_info: &'a GstVideoInfo,
    input_rect: GstVideoRectangle,
    output_info: &'a GstVideoInfo,
    output_rect: GstVideoRectangle,
    matrix: [[f32; 3]; 3],
}

#[allow(unsafe_code, reason = "mirrors a C struct that the bindings have only for 1.28")]
impl<'a> MatrixTransform<'a> {
    fn new(
        input: &'a gst_video::VideoInfo,
        output: &'a gst_video::VideoInfo,
        mapping: &Mapping,
    ) -> Self {
        use glib::translate::ToGlibPtr;
        // SAFETY: the pointer is to the struct that `info` wraps.
        let raw = |info: &'a gst_video::VideoInfo| unsafe { &*info.to_glib_none().0 };
        let rect = |rect: Rect| GstVideoRectangle {
            x: rect.x as i32,
            y: rect.y as i32,
            w: rect.width as i32,
            h: rect.height as i32,
        };
        // The matrix maps offsets in one rectangle to offsets in the other.
        let (x, y) = mapping.to_output.apply(mapping.source.x.into(), mapping.source.y.into());
        let (x, y) = (x - f64::from(mapping.content.x), y - f64::from(mapping.content.y));
        let m = mapping.to_output.0;
        Self {
            input_info: raw(input),
            input_rect: rect(mapping.source),
            output_info: raw(output),
            output_rect: rect(mapping.content),
            matrix: [[m[0], m[1], x], [m[3], m[4], y], [0.0, 0.0, 1.0]]
                .map(|row| row.map(|cell| cell as f32)),
        }
    }
}

#[allow(unsafe_code, reason = "as above")]
// SAFETY: this is the struct that the quark stands for.
unsafe impl MetaTransform for MatrixTransform<'_> {
    type GLibType = Self;

    fn quark() -> glib::Quark {
        glib::Quark::from_static_str(glib::gstr!("gst-video-matrix"))
    }

    fn as_ptr(&self) -> *const Self {
        self
    }
}
