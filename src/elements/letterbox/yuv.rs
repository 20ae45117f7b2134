//! The caps of `cudaletterbox`'s YUV output. They always state the colorimetry and the chroma
//! site that the pixels are encoded with.

use cudavision_core::image::{Colorimetry, Family, Matrix, Picture, Range, Siting};
use cudavision_core::ops::PlanError;
use cudavision_core::ops::rgb2yuv::{self, Rgb2Yuv};
use gst_video::{VideoColorMatrix, VideoColorRange, VideoColorimetry};

use crate::caps::{self, VideoInput};

/// All of GStreamer's chroma sites but `dv`, which puts U and V on different rows. The first is
/// the default: each of its samples covers exactly 2x2 pixels, so no colour leaks into padding
/// that starts at an even position.
const CHROMA_SITES: [&str; 6] = ["jpeg", "mpeg2", "cosited", "none", "h-cosited", "v-cosited"];

/// NV12 and I420 of any size, rate and colorimetry.
pub fn any() -> gst::Structure {
    let mut structure = caps::video(rgb2yuv::FORMATS);
    structure.set("chroma-site", gst::List::new(CHROMA_SITES));
    structure
}

pub fn is_yuv(structure: &gst::StructureRef) -> bool {
    structure.name() == caps::VIDEO
        && caps::formats_of(structure).any(|format| format.family() == Family::Yuv)
}

fn tag_of(structure: &gst::StructureRef) -> Option<VideoColorimetry> {
    structure.get::<&str>("colorimetry").ok()?.parse().ok()
}

/// How the pixels must be encoded for the output's caps to be true.
#[derive(Clone, Copy, PartialEq)]
pub struct Encoding {
    colorimetry: Colorimetry,
    siting: Siting,
    /// Downstream asked for a colorimetry such as `sRGB`, which no YUV can have.
    lacks_matrix: bool,
}

impl Encoding {
    /// `None` unless `output` is YUV.
    pub fn of(output: &gst::StructureRef) -> Option<Self> {
        let VideoInput { colorimetry, siting, .. } = VideoInput::from_structure(output)?;
        let lacks_matrix = tag_of(output).is_some_and(|tag| tag.matrix() == VideoColorMatrix::Rgb);
        is_yuv(output).then_some(Self { colorimetry, siting, lacks_matrix })
    }

    pub fn plan(self, output: Picture) -> Result<Rgb2Yuv, PlanError> {
        if self.lacks_matrix {
            return Err(PlanError(format!(
                "downstream asks for {output} with a colorimetry that is only for RGB; \
                 ask for bt601, bt709 or bt2020, or leave it out"
            )));
        }
        Ok(Rgb2Yuv::plan(output, self.colorimetry, self.siting))
    }
}

/// Settles the colorimetry and the chroma site, as far as downstream leaves a choice. The size of
/// `output` must be fixed already.
pub fn fixate(input: &gst::StructureRef, output: &mut gst::StructureRef) {
    output.fixate_field_str("chroma-site", CHROMA_SITES[0]);
    let Some((video, size)) = VideoInput::from_structure(input).zip(caps::size_of(output)) else {
        return;
    };
    let colorimetry = preferred_colorimetry(&video, tag_of(input), size.height).to_string();
    if output.has_field("colorimetry") {
        output.fixate_field_str("colorimetry", &colorimetry);
    } else {
        output.set("colorimetry", colorimetry);
    }
}

/// YUV keeps its matrix and range. RGB and grey get those that are usual at the output's height.
/// Primaries and transfer function are never converted, so they stay the input's.
fn preferred_colorimetry(
    input: &VideoInput,
    tag: Option<VideoColorimetry>,
    output_height: u32,
) -> VideoColorimetry {
    let is_yuv = input.picture.format.family() == Family::Yuv;
    let encoding = if is_yuv { input.colorimetry } else { Colorimetry::assumed(output_height) };
    let matrix = match encoding.matrix {
        Matrix::Bt601 => VideoColorMatrix::Bt601,
        Matrix::Bt709 => VideoColorMatrix::Bt709,
        Matrix::Bt2020 => VideoColorMatrix::Bt2020,
        Matrix::Fcc => VideoColorMatrix::Fcc,
        Matrix::Smpte240m => VideoColorMatrix::Smpte240m,
    };
    let range = match encoding.range {
        Range::Limited => VideoColorRange::Range16_235,
        Range::Full => VideoColorRange::Range0_255,
    };
    let source = tag.unwrap_or_else(|| {
        let assumed = match encoding.matrix {
            _ if !is_yuv => "sRGB",
            Matrix::Bt601 => "bt601",
            _ => "bt709",
        };
        assumed.parse().expect("GStreamer knows these names")
    });
    VideoColorimetry::new(range, matrix, source.transfer(), source.primaries())
}
