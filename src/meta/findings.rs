//! What a plan has found, as regions on its output and as messages.

use cudavision_core::image::{Outline, Shape};
use cudavision_core::ops::Finding;
use cudavision_core::ops::blobs::{Blob, BlobList};
use gst::prelude::*;

use crate::meta::{origin, regions};

fn region(blob: &Blob, is_truncated: bool) -> gst::Structure {
    let ([left, top], [right, bottom]) = (blob.first.map(f64::from), blob.last.map(f64::from));
    let mut region =
        regions::new("blob", &Outline::upright([left, top, right + 1.0, bottom + 1.0]));
    let area = f64::from(blob.area);
    region.set("area", area);
    region.set("cx", blob.sums[0] as f64 / area);
    region.set("cy", blob.sums[1] as f64 / area);
    region.set_if("truncated", true, is_truncated);
    region
}

/// Those of a derived mask go to its source frame.
fn attach_blobs(list: &BlobList, buffer: &mut gst::BufferRef, shape: Shape) {
    let found = list.blobs.iter().map(|blob| region(blob, list.total > list.blobs.len()));
    let to_source = origin::with_slots(buffer, |size, slots| {
        origin::to_source(slots.first().filter(|_| size == Some(shape.size()))?)
    });
    match (to_source.flatten(), shape) {
        (Some((to_source, size)), _) => {
            let mapped = found.filter_map(|region| regions::mapped(region, to_source, size));
            origin::add_regions(buffer, vec![mapped.collect()]);
        }
        (None, Shape::Picture(mask)) => regions::attach(found.collect(), buffer, mask.size),
        (None, _) => {
            let itself = origin::unchanged_slot(buffer, shape.size());
            origin::attach(buffer, shape.size(), vec![itself]);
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
