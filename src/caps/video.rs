//! The caps of video.

use cudavision_core::image::{Colorimetry, Format, Matrix, Picture, Range, Rect, Shape, Siting};
use gst::prelude::*;
use gst_video::{VideoChromaSite, VideoColorMatrix, VideoColorRange, VideoColorimetry};

use super::{VIDEO, any_framerate, any_side, shape_of};

pub fn format_list(formats: impl IntoIterator<Item = Format>) -> gst::List {
    gst::List::new(formats.into_iter().map(Format::name))
}

/// Video of any size and rate.
pub fn video(formats: impl IntoIterator<Item = Format>) -> gst::Structure {
    gst::Structure::builder(VIDEO)
        .field("format", format_list(formats))
        .field("width", any_side())
        .field("height", any_side())
        .field("framerate", any_framerate())
        .build()
}

/// The formats that `structure` allows.
pub fn formats_of(structure: &gst::StructureRef) -> impl Iterator<Item = Format> {
    let allowed = structure.value("format").ok();
    Format::all().filter(move |format| {
        allowed.is_none_or(|allowed| allowed.intersect(&format.name().into()).is_some())
    })
}

/// `structure` in other formats, less the fields that describe the colours of the old ones.
pub fn reformatted(
    structure: &gst::StructureRef,
    formats: impl IntoIterator<Item = Format>,
) -> gst::Structure {
    let mut other = structure.to_owned();
    other.set("format", format_list(formats));
    other.remove_fields(["colorimetry", "chroma-site"]);
    other
}

/// `structure` with its sides exchanged, if it is to be transposed.
pub fn oriented(structure: &gst::StructureRef, transposes: bool) -> gst::Structure {
    let mut other = structure.to_owned();
    if transposes {
        other.remove_fields(["width", "height", "pixel-aspect-ratio"]);
        for (from, to) in [("width", "height"), ("height", "width")] {
            if let Ok(side) = structure.value(from) {
                other.set_value(to, side.clone());
            }
        }
        let aspect = structure.get::<gst::Fraction>("pixel-aspect-ratio").ok();
        let inverse = aspect.filter(|it| it.numer() > 0).map(|it| gst::Fraction::from(it.recip()));
        other.set_if_some("pixel-aspect-ratio", inverse);
    }
    other
}

/// A pixel's width over its height.
pub fn pixel_aspect_of(structure: &gst::StructureRef) -> f64 {
    let ratio =
        structure.get::<gst::Fraction>("pixel-aspect-ratio").ok().filter(|ratio| ratio.numer() > 0);
    ratio.map_or(1.0, |ratio| f64::from(ratio.numer()) / f64::from(ratio.denom()))
}

/// What an element knows of its input when it plans.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct VideoInput {
    pub picture: Picture,
    pub colorimetry: Colorimetry,
    pub siting: Siting,
    pub pixel_aspect: f64,
    /// The part of the picture that a crop meta asks to be shown.
    pub visible: Option<Rect>,
}

impl VideoInput {
    /// Tells upstream which metas we find a frame's planes by.
    pub fn offer_metas(query: &mut gst::query::Allocation) {
        query.add_allocation_meta::<gst_video::VideoMeta>(None);
        // Formats that pack pixels in pairs cannot start at an odd column.
        let input = query.get().0.and_then(|caps| Self::from_structure(caps.structure(0)?));
        if input.is_some_and(|input| input.picture.format.subsampling(0) == (1, 1)) {
            query.add_allocation_meta::<gst_video::VideoCropMeta>(None);
        }
    }

    /// A picture of which nothing more is known.
    pub fn plain(picture: Picture) -> Self {
        let (colorimetry, siting) =
            (Colorimetry::assumed(picture.size.height), Siting { cosited: [true, false] });
        Self { picture, colorimetry, siting, pixel_aspect: 1.0, visible: None }
    }

    pub fn from_structure(structure: &gst::StructureRef) -> Option<Self> {
        let Shape::Picture(picture) = shape_of(structure)? else { return None };
        let mut colorimetry = Colorimetry::assumed(picture.size.height);
        // Not through `VideoInfo`, whose guesses for what is missing differ between versions.
        let tagged = structure
            .get::<&str>("colorimetry")
            .ok()
            .and_then(|text| text.parse::<VideoColorimetry>().ok());
        if let Some(tagged) = tagged {
            colorimetry.matrix = match tagged.matrix() {
                VideoColorMatrix::Bt601 => Matrix::Bt601,
                VideoColorMatrix::Bt709 => Matrix::Bt709,
                VideoColorMatrix::Bt2020 => Matrix::Bt2020,
                VideoColorMatrix::Fcc => Matrix::Fcc,
                VideoColorMatrix::Smpte240m => Matrix::Smpte240m,
                _ => colorimetry.matrix,
            };
            if tagged.range() == VideoColorRange::Range0_255 {
                colorimetry.range = Range::Full;
            }
        }
        // H.264 and its successors take chroma to lie on the left pixel, unless they say otherwise.
        let site = structure
            .get::<&str>("chroma-site")
            .ok()
            .and_then(|text| text.parse().ok())
            .unwrap_or(VideoChromaSite::MPEG2);
        let cosited = [VideoChromaSite::H_COSITED, VideoChromaSite::V_COSITED]
            .map(|axis| site.contains(axis));
        Some(Self {
            picture,
            colorimetry,
            siting: Siting { cosited },
            pixel_aspect: pixel_aspect_of(structure),
            visible: None,
        })
    }
}
