//! Regions on video. Each is a `GstVideoRegionOfInterestMeta`, with its fields for parameters.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::ControlFlow;

use cudavision_core::image::{Outline, Rect, Size};
use glib::translate::{IntoGlib, ToGlibPtr};
use gst::buffer::BufferMetaForeachAction;
use gst::meta::{CustomMeta, MetaAPIExt};
use gst_video::VideoRegionOfInterestMeta as RoiMeta;

use super::Change;
use super::region::{self, Region};

/// Upstream's converters and scalers copy a region-of-interest meta without its parameters. This
/// empty meta follows ours on the buffer, so it is copied after them, and puts the parameters back.
const KEEPER: &str = "CudaVisionRoiParamsMeta";

pub fn register() {
    if !CustomMeta::is_registered(KEEPER) {
        CustomMeta::register_with_transform(KEEPER, &[], |target, _, source, _| {
            restore_params(target, source);
            CustomMeta::add(target, KEEPER).is_ok()
        });
    }
}

fn restore_params(target: &mut gst::BufferRef, source: &gst::BufferRef) {
    if target.iter_meta::<RoiMeta>().all(|copy| copy.params().next().is_some()) {
        return;
    }
    let is_keeper = |meta: &gst::MetaRef<'_, gst::Meta>| {
        meta.try_as_custom_meta().is_some_and(|meta| meta.has_name(KEEPER))
    };
    let earlier = source.iter_meta::<gst::Meta>().take_while(|meta| !is_keeper(meta));
    let count = earlier.filter(|meta| meta.downcast_ref::<RoiMeta>().is_some()).count();
    // If some were left out, there is no telling which copy is whose.
    if target.iter_meta::<RoiMeta>().count() != count {
        return;
    }
    for (mut copy, original) in target.iter_meta_mut::<RoiMeta>().zip(source.iter_meta::<RoiMeta>())
    {
        let lost = original.param(region::NAME).filter(|_| copy.params().next().is_none());
        let Some(mut region) = lost.map(Region::from) else { continue };
        if copy.rect() != original.rect() {
            region.reset_to(rect_of(&copy));
        }
        copy.add_param(region.into_structure());
    }
}

pub(super) fn rect_of(meta: &RoiMeta) -> Rect {
    let (x, y, width, height) = meta.rect();
    Rect::new(x, y, width, height)
}

/// The bindings' getter panics on a meta with no type, or one that is not UTF-8.
#[allow(unsafe_code, reason = "reads a field of a C struct")]
pub(super) fn label_of(meta: &RoiMeta) -> std::borrow::Cow<'static, str> {
    // SAFETY: the wrapper is the C struct, and a quark's string is null or lives for good.
    unsafe {
        let raw = &*std::ptr::from_ref(meta).cast::<gst_video::ffi::GstVideoRegionOfInterestMeta>();
        let text = glib::ffi::g_quark_to_string(raw.roi_type);
        if text.is_null() { "".into() } else { std::ffi::CStr::from_ptr(text).to_string_lossy() }
    }
}

/// Adds the regions that lie within `frame`, which is of `size`.
pub fn attach(frame: &mut gst::BufferRef, size: Size, regions: Vec<Region<'_>>) {
    if regions.is_empty() {
        return;
    }
    for region in regions {
        let Some(rect) = region.rect(size) else { continue };
        #[cfg(feature = "analytics")]
        super::analytics::add(frame, &region, rect);
        add(frame, region, rect);
    }
    put_keeper_last(frame);
    #[cfg(feature = "analytics")]
    super::analytics::relate_tracks(frame);
}

/// GLib looks a quark up under a global lock, for which every camera's branch would queue.
fn quark_of(label: &str) -> glib::ffi::GQuark {
    thread_local!(static KNOWN: RefCell<BTreeMap<String, glib::Quark>> = RefCell::default());
    let quark = KNOWN.with_borrow_mut(|known| match known.get(label) {
        Some(&quark) => quark,
        None => *known.entry(label.into()).or_insert(glib::Quark::from_str(label)),
    });
    quark.into_glib()
}

#[allow(unsafe_code, reason = "the bindings take the type only as text")]
fn add(frame: &mut gst::BufferRef, region: Region<'_>, Rect { x, y, width, height }: Rect) {
    use gst_video::ffi::gst_buffer_add_video_region_of_interest_meta_id as add_meta;
    // SAFETY: the buffer is ours to change, and owns the new meta.
    let mut meta = unsafe {
        let raw = add_meta(frame.as_mut_ptr(), quark_of(region.label()), x, y, width, height);
        RoiMeta::from_mut_ptr::<gst::meta::Standalone>(frame, raw)
    };
    let mut fields = region.into_structure();
    if !fields.has_name(region::NAME) {
        fields.set_name(region::NAME);
    }
    meta.add_param(fields);
}

fn put_keeper_last(frame: &mut gst::BufferRef) {
    if let Ok(earlier) = CustomMeta::from_mut_buffer(frame, KEEPER) {
        let _ = earlier.remove();
    }
    let _ = CustomMeta::add(frame, KEEPER);
}

pub(super) fn remove_all(frame: &mut gst::BufferRef) {
    while frame.meta_mut::<RoiMeta>().is_some_and(|meta| meta.remove().is_ok()) {}
}

/// The regions of a video frame of `size`, whichever element found them.
pub fn regions<'a>(frame: &'a gst::BufferRef, size: Size) -> Vec<Region<'a>> {
    let read = |meta: gst::MetaRef<'a, RoiMeta>| {
        let meta = super::on_buffer(meta);
        let (rect, label) = (rect_of(meta), label_of(meta));
        let Some(mut region) = meta.param(region::NAME).map(Region::from) else {
            return Region::new(&label, &Outline::upright(rect.edges()));
        };
        // Other elements and probes change only the meta's own rectangle and type.
        if region.rect(size) != Some(rect) {
            region.reset_to(rect);
        }
        if region.label() != label {
            region.set_label(&label);
        }
        region
    };
    let regions: Vec<_> = frame.iter_meta().map(read).collect();
    #[cfg(feature = "analytics")]
    if regions.is_empty() && !super::analytics::is_outdated(frame) {
        return super::analytics::regions(frame);
    }
    regions
}

/// Makes each change to the region at that place among [`regions`]. The places go up.
pub(super) fn change(frame: &mut gst::BufferRef, changes: Vec<(usize, Change)>) {
    if changes.is_empty() {
        return;
    }
    #[cfg(feature = "analytics")]
    if frame.meta::<RoiMeta>().is_none() {
        for region in super::analytics::regions(frame) {
            let rect = region.rect(Size::new(u32::MAX, u32::MAX)).unwrap_or(Rect::new(0, 0, 0, 0));
            add(frame, region, rect);
        }
    }
    let (mut changes, mut places) = (changes.into_iter().peekable(), 0..);
    frame.foreach_meta_mut(|mut meta| {
        let change = meta.downcast_mut::<RoiMeta>().and_then(|meta| {
            let place = places.next();
            Some((meta, changes.next_if(|&(at, _)| Some(at) == place)?.1))
        });
        ControlFlow::Continue(match change {
            Some((_, Change::Remove)) => BufferMetaForeachAction::Remove,
            Some((meta, change)) => {
                change_in_place(meta, &change);
                BufferMetaForeachAction::Keep
            }
            None => BufferMetaForeachAction::Keep,
        })
    });
    put_keeper_last(frame);
    #[cfg(feature = "analytics")]
    super::analytics::relate_tracks(frame);
}

#[allow(unsafe_code, reason = "the bindings can neither edit parameters nor set the type")]
fn change_in_place(meta: &mut RoiMeta, change: &Change) {
    if meta.param(region::NAME).is_none() {
        let outline = Outline::upright(rect_of(meta).edges());
        meta.add_param(Region::new(&label_of(meta), &outline).into_structure());
    }
    let raw = std::ptr::from_mut(meta).cast::<gst_video::ffi::GstVideoRegionOfInterestMeta>();
    // SAFETY: the wrapper is the C struct, which is ours to change, and owns its parameters.
    unsafe {
        let name = region::NAME.to_glib_none();
        let fields = gst_video::ffi::gst_video_region_of_interest_meta_get_param(raw, name.0);
        change.apply(gst::StructureRef::from_glib_borrow_mut(fields));
        if let Change::Identify(identity) = change {
            (*raw).roi_type = quark_of(&identity.kind.label);
        }
    }
}
