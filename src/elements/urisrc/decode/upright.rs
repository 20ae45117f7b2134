//! Deinterlaces and rotates decoded frames on the decoder's device. Each element is inserted only
//! once a frame needs it, so that other video pays nothing.

use std::sync::Arc;

use cudavision_core::ops::orient::Orientation;
use gst::prelude::*;
use parking_lot::Mutex;

use super::decoders::Decoders;
use super::{deinterlacer, turner};
use crate::elements::urisrc::stage::{link, pad};

/// The values of the tag `image-orientation`, in the order of EXIF's 1 to 8.
const TAG_VALUES: [&str; 8] = [
    "rotate-0",
    "flip-rotate-0",
    "rotate-180",
    "flip-rotate-180",
    "flip-rotate-270",
    "rotate-90",
    "flip-rotate-90",
    "rotate-270",
];

/// Removes the orientation from the tags that pass `pad`, so that nothing downstream rotates the
/// frames again. The returned value tracks the latest orientation.
pub fn take_orientation(pad: &gst::Pad) -> Arc<Mutex<Orientation>> {
    let orientation = Arc::<Mutex<Orientation>>::default();
    let found = orientation.clone();
    pad.add_probe(gst::PadProbeType::EVENT_DOWNSTREAM, move |_, probe| {
        if let Some(event) = probe.event_mut()
            && let gst::EventView::Tag(announced) = event.view()
            && let mut tags = announced.tag_owned()
            && let Some(value) = tags.get::<gst::tags::ImageOrientation>()
        {
            let place = TAG_VALUES.iter().position(|&known| known == value.get());
            *found.lock() = Orientation::from_exif(place.map_or(1, |place| place as u8 + 1));
            tags.make_mut().remove::<gst::tags::ImageOrientation>();
            *event = gst::event::Tag::new(tags);
        }
        gst::PadProbeReturn::Ok
    });
    orientation
}

fn insert_after(earlier: &gst::Element, element: &gst::Element) -> Option<()> {
    let (bin, output) = (earlier.parent().and_downcast::<gst::Bin>()?, pad(earlier, "src"));
    let next = output.peer()?;
    bin.add(element).ok()?;
    output.unlink(&next).ok()?;
    link(&output, &pad(element, "sink"));
    link(&pad(element, "src"), &next);
    element.sync_state_with_parent().ok()
}

/// Adds a pad probe that inserts the elements that the caps call for after `converter`, before it
/// negotiates a format.
pub fn add_when_needed(
    converter: &gst::Element,
    orientation: Arc<Mutex<Orientation>>,
    decoders: Decoders,
) {
    let added = Mutex::new([false; 2]);
    pad(converter, "sink").add_probe(gst::PadProbeType::EVENT_DOWNSTREAM, move |input, probe| {
        if let Some(gst::EventView::Caps(announced)) = probe.event().map(|event| event.view())
            && let Some(converter) = input.parent_element()
        {
            let ([turns, deinterlaces], orientation) = (&mut *added.lock(), *orientation.lock());
            let is_first = |has: &mut bool, needs: bool| needs && !std::mem::replace(has, true);
            let may_be_interlaced = deinterlacer::may_be_needed(announced.caps());
            // Each is inserted right after the converter, so the deinterlacer ends up first.
            let needed = [
                is_first(turns, !orientation.is_upright()).then(|| turner::new(orientation)),
                is_first(deinterlaces, may_be_interlaced).then(deinterlacer::new),
            ];
            for element in needed.iter().flatten() {
                decoders.set_backend(element);
                insert_after(&converter, element);
            }
        }
        gst::PadProbeReturn::Ok
    });
}
