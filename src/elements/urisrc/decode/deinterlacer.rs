//! The element that deinterlaces video, by the flags of each frame.

use cudavision_core::image::{Format, Shape};
use cudavision_core::ops::copy::PlainCopy;
use cudavision_core::ops::deinterlace::{Deinterlace, Field};
use cudavision_core::ops::{Plan, PlanError};
use glib::property::PropertySetNested;
use gst::prelude::*;
use gst::subclass::prelude::*;
use gst_video::VideoBufferFlags;
use gst_video::prelude::*;

use crate::base::{Operator, Watched, video_filter_element};
use crate::caps;
use crate::caps::VideoInput;
use crate::elements::urisrc::stage::pad;

video_filter_element! {
    Deinterlacer(Imp),
    title: "CUDA deinterlacer",
    class: "Filter/Effect/Video/Deinterlace/Hardware",
    description: "Makes a whole picture of each frame's first field",
    sink: [caps::video(Format::all())],
    src: [caps::video(Format::all())],
}

/// `None` for a progressive frame.
#[derive(Clone, Default, PartialEq)]
struct FirstField(Option<Field>);

#[derive(Default, glib::Properties)]
#[properties(wrapper_type = Deinterlacer)]
pub struct Imp {
    settings: Watched<FirstField>,
}

impl Operator for FirstField {
    fn transform_caps(
        &self,
        direction: gst::PadDirection,
        structure: &gst::StructureRef,
    ) -> Vec<gst::Structure> {
        let mut other = structure.to_owned();
        other.remove_fields(["interlace-mode", "field-order"]);
        other.set_if("interlace-mode", "progressive", direction == gst::PadDirection::Sink);
        vec![other]
    }

    fn plan(&self, input: &VideoInput, _: Shape) -> Result<Box<dyn Plan>, PlanError> {
        Ok(match self.0 {
            Some(field) => Box::new(Deinterlace::new(input.picture, field)),
            None => Box::new(PlainCopy),
        })
    }
}

fn first_field(caps: &gst::StructureRef, flags: VideoBufferFlags) -> Option<Field> {
    let is_interlaced = match caps.get::<&str>("interlace-mode") {
        Ok("mixed") => flags.contains(VideoBufferFlags::INTERLACED),
        mode => mode == Ok("interleaved"),
    };
    let is_top_first = flags.contains(VideoBufferFlags::TFF)
        || caps.get::<&str>("field-order") == Ok("top-field-first");
    is_interlaced.then_some(if is_top_first { Field::Top } else { Field::Bottom })
}

pub fn may_be_needed(caps: &gst::CapsRef) -> bool {
    caps.iter().any(|it| first_field(it, VideoBufferFlags::INTERLACED).is_some())
}

pub fn new() -> gst::Element {
    let element: Deinterlacer = glib::Object::new();
    pad(&element, "sink").add_probe(gst::PadProbeType::BUFFER, |input, probe| {
        if let (Some(frame), Some(caps), Some(element)) = (
            probe.buffer_mut(),
            input.current_caps(),
            input.parent().and_downcast::<Deinterlacer>(),
        ) {
            let field = caps.iter().find_map(|caps| first_field(caps, frame.video_flags()));
            element.imp().settings.set_nested(|settings| settings.0 = field);
            frame
                .make_mut()
                .unset_video_flags(VideoBufferFlags::INTERLACED | VideoBufferFlags::TFF);
        }
        gst::PadProbeReturn::Ok
    });
    element.upcast()
}
