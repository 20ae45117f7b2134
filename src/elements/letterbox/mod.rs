//! `cudaletterbox` turns video into a model's input, an RGB picture or a tensor, in one kernel.
//! For an encoder, a second kernel converts the picture to NV12 or I420.
//!
//! ```text
//! gst-launch-1.0 videotestsrc num-buffers=30 ! cudaletterbox ! other/tensors,types=float16 ! fakesink
//! ```

mod preset;
pub(super) mod properties;
mod settings;
mod yuv;

use cudavision_core::image::{Format, Shape, TensorLayout};
use cudavision_core::ops::{Plan, PlanError, letterbox, rgb2yuv};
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
    src: caps::in_any_memory(&[caps::video(Format::RGB), caps::tensors(&TensorLayout::ALL), caps::video(rgb2yuv::FORMATS)]),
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
        let chosen = self.parent_fixate_caps(direction, caps, candidates);
        if !chosen.iter().any(yuv::is_yuv) {
            return chosen;
        }
        self.fixate_without_yuv(caps).unwrap_or(chosen)
    }

    fn set_caps(&self, input: &gst::Caps, output: &gst::Caps) -> Result<(), gst::LoggableError> {
        let encoding = output.structure(0).and_then(yuv::Encoding::of);
        self.settings.set_nested(|settings| settings.yuv_output = encoding);
        self.parent_set_caps(input, output)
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

impl Imp {
    /// The base class ranks its choices by memory first. But RGB or a tensor in either memory
    /// wins over YUV, so this looks for one that downstream takes.
    fn fixate_without_yuv(&self, input: &gst::Caps) -> Option<gst::Caps> {
        let mut options = self.parent_transform_caps(gst::PadDirection::Sink, input, None)?;
        for index in (0..options.size()).rev() {
            if options.structure(index).is_some_and(yuv::is_yuv) {
                options.make_mut().remove_structure(index);
            }
        }
        let (settings, input) = (self.settings.snapshot(), input.structure(0)?);
        let fixate = |output: &mut _| settings.fixate(input, output);
        Some(caps::choose(&options, self.obj().src_pad(), fixate)).filter(|it| !it.is_empty())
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
            let mut outputs =
                vec![pictures(blue_first), pictures(!blue_first), tensors, yuv::any()];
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
        if yuv::is_yuv(output) {
            yuv::fixate(input, output);
        }
    }

    fn keeps_frames(&self) -> bool {
        self.keep_frames
    }

    fn plan(&self, input: &VideoInput, output: Shape) -> Result<Box<dyn Plan>, PlanError> {
        self.check_normalization(output)?;
        let params = self.params(input, output.size())?;
        let letterbox = |output| letterbox::Letterbox::plan(&params, input.picture, output);
        let (Shape::Picture(picture), Some(encoding)) = (output, self.yuv_output) else {
            return Ok(Box::new(letterbox(output)?));
        };
        let conversion = encoding.plan(picture)?;
        let rgb = letterbox(Shape::Picture(conversion.input()))?;
        Ok(conversion.after(Box::new(rgb)))
    }
}
