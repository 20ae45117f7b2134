//! `cudaletterbox` turns video into a model's input, a picture or a tensor, in one kernel.
//!
//! ```text
//! gst-launch-1.0 videotestsrc num-buffers=30 ! cudaletterbox ! other/tensors,types=float16 ! fakesink
//! ```

mod preset;
pub(super) mod properties;
mod settings;

use cudavision_core::image::{Format, Shape, TensorLayout};
use cudavision_core::ops::{Plan, PlanError, letterbox};
use gst::prelude::*;
use gst_base::prelude::*;
use gst_base::subclass::prelude::*;

use self::properties::prelude::*;
use crate::base::transform::{self, CudaBaseTransform, base_transform_element};
use crate::base::{CudaVideoFilter, CudaVideoFilterImpl, Operator, Revised};
use crate::caps;
use crate::caps::{VideoInput, model};

base_transform_element! {
    Letterbox(Imp) extends CudaVideoFilter, CudaBaseTransform, gst_base::BaseTransform;
    title: "CUDA letterbox",
    class: "Filter/Converter/Video/Scaler/Hardware",
    description: "Converts, resizes, pads and normalises video for a model, as OpenCV does",
    sink: caps::in_any_memory(&[caps::video(Format::all())]),
    src: caps::in_any_memory(&[caps::video(Format::RGB), caps::tensors(&TensorLayout::ALL)]),
}

with_letterbox_properties! {
    Letterbox,
    #[property(name = "stride", get, set, member = stride, type = u32, maximum = MAX_SIDE, mutable_playing,
        nick = "Stride", blurb = "With fit=contain, drop whole multiples of this from the padding (0: off)")]
    settings: Watched<Settings>,
}

#[glib::derived_properties]
impl ObjectImpl for Imp {}

impl CudaVideoFilterImpl for Imp {
    fn settings(&self) -> &dyn Revised {
        &self.settings
    }
}

impl BaseTransformImpl for Imp {
    transform::generates_output!();

    fn query(&self, direction: gst::PadDirection, query: &mut gst::QueryRef) -> bool {
        !model::is_preparation_query(query)
            && BaseTransformImplExt::parent_query(self, direction, query)
    }

    fn fixate_caps(
        &self,
        direction: gst::PadDirection,
        caps: &gst::Caps,
        candidates: gst::Caps,
    ) -> gst::Caps {
        consult_models(&self.settings, self.obj().src_pad(), None);
        self.parent_fixate_caps(direction, caps, candidates)
    }

    /// The query has waited for the models downstream to be built.
    fn decide_allocation(
        &self,
        query: &mut gst::query::Allocation,
    ) -> Result<(), gst::LoggableError> {
        if let Some(Shape::Tensor(tensor)) =
            query.get().0.and_then(|it| caps::shape_of(it.structure(0)?))
        {
            consult_models(&self.settings, self.obj().src_pad(), Some(tensor));
        }
        self.parent_decide_allocation(query)
    }
}

/// The output's width and height, as far as the properties and `input` decide them.
fn fixed_sides(settings: &Settings, input: &gst::StructureRef) -> [Option<u32>; 2] {
    if !settings.trims_padding() {
        return [settings.width, settings.height].map(|side| Some(side).filter(|&side| side > 0));
    }
    let Some(size) = caps::size_of(input) else { return [None; 2] };
    let geometry = settings.geometry(settings.target(), caps::pixel_aspect_of(input));
    // Bad properties negotiate all the same, so that the plan can say what is wrong with them.
    let output = geometry
        .and_then(|geometry| geometry.place(size))
        .map_or(settings.target(), |placed| placed.output());
    [Some(output.width), Some(output.height)]
}

impl Operator for Settings {
    fn transform_caps(
        &self,
        direction: gst::PadDirection,
        structure: &gst::StructureRef,
    ) -> Vec<gst::Structure> {
        let mut others = if direction == gst::PadDirection::Sink {
            let blue_first =
                self.channel_order.or(self.preset().channel_order) == ChannelOrder::Bgr;
            let pictures = |reversed| {
                caps::video(
                    Format::RGB.into_iter().filter(|format| format.is_reversed() == reversed),
                )
            };
            let tensors = caps::tensors(self.layout.allowed());
            let mut outputs = vec![pictures(blue_first), pictures(!blue_first), tensors];
            for (name, side) in ["width", "height"].into_iter().zip(fixed_sides(self, structure)) {
                outputs
                    .iter_mut()
                    .for_each(|output| output.set_if_some(name, side.map(|side| side as i32)));
            }
            outputs
        } else {
            vec![caps::video(Format::all())]
        };
        others.iter_mut().for_each(|other| caps::copy_fields(structure, other, &["framerate"]));
        others
    }

    fn fixate(&self, input: &gst::StructureRef, output: &mut gst::StructureRef) {
        let crop = self.crop.rect("crop").ok().flatten().filter(|it| it.width > 0 && it.height > 0);
        self.fixate_size(crop.map(|crop| crop.size()).or(caps::size_of(input)), output);
        if output.has_field("pixel-aspect-ratio") {
            output.fixate_field_nearest_fraction("pixel-aspect-ratio", (1, 1));
        } else if output.name() == caps::VIDEO {
            output.set("pixel-aspect-ratio", gst::Fraction::new(1, 1));
        }
    }

    fn keeps_frames(&self) -> bool {
        self.keep_frames
    }

    fn plan(&self, input: &VideoInput, output: Shape) -> Result<Box<dyn Plan>, PlanError> {
        let params = self.params(input, output.size())?;
        Ok(Box::new(letterbox::Letterbox::plan(&params, input.picture, output)?))
    }
}
