//! What a plan has found, as regions on its output and as messages.

use cudavision_core::image::{Outline, Shape};
use cudavision_core::ops::Finding;
use cudavision_core::ops::blobs::{Blob, BlobList};
use gst::prelude::*;

use super::{Origin, Region, Slot, origin, roi};

fn region(blob: &Blob, is_truncated: bool) -> Region<'static> {
    let ([left, top], [right, bottom]) = (blob.first.map(f64::from), blob.last.map(f64::from));
    let mut region = Region::new("blob", &Outline::upright([left, top, right + 1.0, bottom + 1.0]));
    let area = f64::from(blob.area);
    region.set_area(area);
    region.set_centroid((blob.sums[0] as f64 / area, blob.sums[1] as f64 / area));
    if is_truncated {
        region.set_truncated();
    }
    region
}

fn regions(list: &BlobList) -> impl Iterator<Item = Region<'static>> {
    list.blobs.iter().map(|blob| region(blob, list.total > list.blobs.len()))
}

/// If a mask was derived from another frame, its blobs become regions of that frame.
fn attach_blobs(lists: &[BlobList], buffer: &mut gst::BufferRef, shape: Shape) {
    let in_source = |(slot, list): (Slot<'_>, _)| {
        let (to_source, size) = slot.to_source().zip(slot.source_size())?;
        Some(regions(list).filter_map(|region| region.mapped(to_source, size)).collect())
    };
    let origin = Origin::of_picture(buffer, shape.size());
    let mapped = origin.and_then(|it| it.slots().zip(lists).map(in_source).collect());
    let found = lists.iter().flat_map(regions);
    match (mapped, shape) {
        (Some(mapped), _) => origin::add_regions(buffer, mapped),
        (None, Shape::Picture(mask)) => roi::attach(buffer, mask.size, found.collect()),
        (None, _) => {
            let itself = Slot::whole(buffer, shape.size());
            origin::attach(buffer, shape.size(), None, vec![itself]);
            origin::add_regions(buffer, vec![found.collect()]);
        }
    }
}

pub fn attach(findings: &[Finding], output: &mut gst::Buffer, shape: Shape) {
    for finding in findings {
        if let Finding::Blobs(lists) = finding {
            attach_blobs(lists, output.make_mut(), shape);
        }
    }
}

pub fn post(findings: &[Finding], element: &gst::Element) {
    for finding in findings {
        if let &Finding::SceneChange { time, source } = finding {
            let fields = gst::Structure::builder("cudamotion").field("scene-change", true);
            let fields = fields.field("pts", time.map(gst::ClockTime::from_nseconds));
            let fields = fields.field_if_some("source", source.map(|it| it as i32)).build();
            let _ =
                element.post_message(gst::message::Element::builder(fields).src(element).build());
        }
    }
}
