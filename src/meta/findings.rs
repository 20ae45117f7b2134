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

/// If the mask was derived from another frame, its blobs become regions of that frame.
fn attach_blobs(list: &BlobList, buffer: &mut gst::BufferRef, shape: Shape) {
    let found = list.blobs.iter().map(|blob| region(blob, list.total > list.blobs.len()));
    let slot = Origin::of_picture(buffer, shape.size()).and_then(|origin| origin.slots().next());
    match (slot.and_then(|slot| slot.to_source().zip(slot.source_size())), shape) {
        (Some((to_source, size)), _) => {
            let mapped = found.filter_map(|region| region.mapped(to_source, size));
            origin::add_regions(buffer, vec![mapped.collect()]);
        }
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
        if let Finding::Blobs(list) = finding {
            attach_blobs(list, output.make_mut(), shape);
        }
    }
}

pub fn post(findings: &[Finding], element: &gst::Element) {
    for finding in findings {
        if let &Finding::SceneChange(time) = finding {
            let fields = gst::Structure::builder("cudamotion").field("scene-change", true);
            let fields = fields.field("pts", time.map(gst::ClockTime::from_nseconds)).build();
            let _ =
                element.post_message(gst::message::Element::builder(fields).src(element).build());
        }
    }
}
