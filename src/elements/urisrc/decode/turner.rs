//! The element that rotates and mirrors video.

use cudavision_core::image::{Format, Shape};
use cudavision_core::ops::orient::{Orient, Orientation};
use cudavision_core::ops::{Plan, PlanError};
use glib::property::PropertySetNested;
use gst::prelude::*;
use gst::subclass::prelude::*;

use crate::base::{Operator, Watched, video_filter_element};
use crate::caps;
use crate::caps::VideoInput;

video_filter_element! {
    Turner(Imp),
    title: "CUDA orientation",
    class: "Filter/Effect/Video/Hardware",
    description: "Turns video upright",
    sink: [caps::video(Orient::formats())],
    src: [caps::video(Orient::formats())],
}

#[derive(Default, glib::Properties)]
#[properties(wrapper_type = Turner)]
pub struct Imp {
    settings: Watched<Orientation>,
}

impl Operator for Orientation {
    fn transform_caps(
        &self,
        direction: gst::PadDirection,
        structure: &gst::StructureRef,
    ) -> Vec<gst::Structure> {
        let same = caps::oriented(structure, self.transposes);
        let with = |format: Format| {
            let mut other = same.clone();
            other.set("format", format.name());
            other.remove_field("chroma-site");
            other
        };
        match (direction, caps::shape_of(structure)) {
            (gst::PadDirection::Sink, Some(Shape::Picture(picture))) => {
                let best = self.applied_to(picture).format;
                Vec::from_iter(
                    (best != picture.format).then(|| with(best)).into_iter().chain([same.clone()]),
                )
            }
            _ => vec![same],
        }
    }

    fn plan(&self, input: &VideoInput, output: Shape) -> Result<Box<dyn Plan>, PlanError> {
        let Shape::Picture(made) = output else { unreachable!("the pad gives only video") };
        Ok(Box::new(Orient::new(input.picture, *self, made.format)))
    }
}

pub fn new(orientation: Orientation) -> gst::Element {
    let element: Turner = glib::Object::new();
    element.imp().settings.set_nested(|settings| *settings = orientation);
    element.upcast()
}
