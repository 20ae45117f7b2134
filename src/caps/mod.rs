//! Caps for video and for tensors: building them, reading them, and choosing among them.

pub mod arrays;
pub mod model;

use cudavision_core::image::{
    Colorimetry, ElementType, Format, MAX_BATCH, MAX_SIDE, Matrix, Picture, Range, Rect, Shape,
    Siting, Size, Tensor, TensorLayout,
};
use gst::prelude::*;
use gst_video::{VideoChromaSite, VideoColorMatrix, VideoColorRange, VideoColorimetry};

const CAPS_FEATURE: &str = "memory:CUDAMemory";
pub const VIDEO: &str = "video/x-raw";
pub const TENSORS: &str = "other/tensors";
const LABEL_TYPE: &str = "int32";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    Cuda,
    System,
}

impl Memory {
    fn features(self) -> gst::CapsFeatures {
        match self {
            Self::Cuda => gst::CapsFeatures::new([CAPS_FEATURE]),
            Self::System => gst::CAPS_FEATURES_MEMORY_SYSTEM_MEMORY.clone(),
        }
    }

    /// Features that match anything do not count as CUDA.
    pub fn of(features: &gst::CapsFeaturesRef) -> Self {
        if !features.is_any() && features.contains(CAPS_FEATURE) {
            Self::Cuda
        } else {
            Self::System
        }
    }
}

/// Every structure in each kind of memory, in that order of preference.
pub fn in_memories(structures: &[gst::Structure], memories: &[Memory]) -> gst::Caps {
    let mut caps = gst::Caps::new_empty();
    for memory in memories {
        for structure in structures {
            caps.merge_structure_full(structure.clone(), Some(memory.features()));
        }
    }
    caps
}

pub fn in_any_memory(structures: &[gst::Structure]) -> gst::Caps {
    in_memories(structures, &[Memory::Cuda, Memory::System])
}

/// Video and tensors whose contents are never read. CUDA memory is named, since only then is it
/// offered.
pub fn unread() -> gst::Caps {
    let mut caps = gst::Caps::builder_full();
    for features in [Memory::Cuda.features(), gst::CapsFeatures::new_any()] {
        for name in [TENSORS, VIDEO] {
            caps = caps.structure_with_features(gst::Structure::new_empty(name), features.clone());
        }
    }
    caps.build()
}

/// In the order of `filter`, if there is one.
pub fn filtered(caps: gst::Caps, filter: Option<&gst::Caps>) -> gst::Caps {
    match filter {
        Some(filter) => filter.intersect_with_mode(&caps, gst::CapsIntersectMode::First),
        None => caps,
    }
}

pub fn templates(sink: &gst::Caps, src: &gst::Caps) -> Vec<gst::PadTemplate> {
    let template = |name, direction, caps| {
        gst::PadTemplate::new(name, direction, gst::PadPresence::Always, caps)
            .expect("the name is valid")
    };
    vec![
        template("sink", gst::PadDirection::Sink, sink),
        template("src", gst::PadDirection::Src, src),
    ]
}

pub fn any_side() -> gst::IntRange<i32> {
    gst::IntRange::new(1, MAX_SIDE as i32)
}

pub fn any_framerate() -> gst::FractionRange {
    gst::FractionRange::new(gst::Fraction::new(0, 1), gst::Fraction::new(i32::MAX, 1))
}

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

/// A picture tensor of any size and rate. `dimensions` cannot hold ranges, so it is added last.
pub fn tensors(layouts: &[TensorLayout]) -> gst::Structure {
    gst::Structure::builder(TENSORS)
        .field("format", "static")
        .field("num_tensors", 1)
        .field("types", gst::List::new(ElementType::ALL.map(ElementType::name)))
        .field("width", any_side())
        .field("height", any_side())
        .field("batch", 1)
        .field("layout", gst::List::new(layouts.iter().map(|layout| layout.name())))
        .field("framerate", any_framerate())
        .build()
}

/// The same with any number of pictures.
pub fn batches(layouts: &[TensorLayout]) -> gst::Structure {
    let mut fields = tensors(layouts);
    fields.set("batch", gst::IntRange::new(1, MAX_BATCH as i32));
    fields
}

/// A label for each pixel of a picture of any size and rate.
pub fn labels() -> gst::Structure {
    let mut fields = tensors(&TensorLayout::ALL);
    fields.set("types", LABEL_TYPE);
    fields.remove_fields(["batch", "layout"]);
    fields
}

/// Those of `names` that `from` has.
pub fn copy_fields(from: &gst::StructureRef, to: &mut gst::StructureRef, names: &[&str]) {
    for name in names {
        if let Ok(value) = from.value(*name) {
            to.set_value(*name, value.clone());
        }
    }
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

pub fn size_of(structure: &gst::StructureRef) -> Option<Size> {
    let side = |name| {
        u32::try_from(structure.get::<i32>(name).ok()?)
            .ok()
            .filter(|side| (1..=MAX_SIDE).contains(side))
    };
    Some(Size::new(side("width")?, side("height")?))
}

/// A pixel's width over its height.
pub fn pixel_aspect_of(structure: &gst::StructureRef) -> f64 {
    let ratio =
        structure.get::<gst::Fraction>("pixel-aspect-ratio").ok().filter(|ratio| ratio.numer() > 0);
    ratio.map_or(1.0, |ratio| f64::from(ratio.numer()) / f64::from(ratio.denom()))
}

/// `None` unless `structure` is fixed, and one that we handle.
pub fn shape_of(structure: &gst::StructureRef) -> Option<Shape> {
    let size = size_of(structure)?;
    let text = |name| structure.get::<&str>(name).ok();
    if structure.name() == VIDEO {
        return Some(Shape::Picture(Picture { format: Format::from_name(text("format")?)?, size }));
    }
    if text("types") == Some(LABEL_TYPE) {
        return Some(Shape::Labels(size));
    }
    let element =
        ElementType::ALL.into_iter().find(|element| Some(element.name()) == text("types"))?;
    let layout =
        TensorLayout::ALL.into_iter().find(|layout| Some(layout.name()) == text("layout"))?;
    let batch = structure.get::<i32>("batch").ok()?.try_into().ok()?;
    Some(Shape::Tensor(Tensor { element, layout, size, channels: channels_of(structure)?, batch }))
}

/// Caps name their channels only if there are not three.
fn channels_of(structure: &gst::StructureRef) -> Option<u32> {
    let channels = structure.get_optional::<i32>("channels").ok()?.unwrap_or(3);
    [1, 3].contains(&channels).then_some(channels as u32)
}

/// A peer's caps, with system memory in place of any that it does not name.
pub fn named_memories_only(peer: &gst::Caps) -> gst::Caps {
    if peer.is_any() {
        return gst::Caps::new_empty_simple(VIDEO);
    }
    let mut caps = gst::Caps::new_empty();
    for (structure, features) in peer.iter_with_features() {
        let features =
            if features.is_any() { Memory::System.features() } else { features.to_owned() };
        caps.merge_structure_full(structure.to_owned(), Some(features));
    }
    caps
}

/// The first of `preferred` that the peer of `pad` takes, fixated. CUDA memory is picked only
/// where the peer names it: a sink that takes anything may write the bytes out, pitch and all.
pub fn choose(
    preferred: &gst::Caps,
    pad: &gst::Pad,
    fixate: impl Fn(&mut gst::StructureRef),
) -> gst::Caps {
    let (peer, candidates) = (pad.peer_query_caps(None), &pad.peer_query_caps(Some(preferred)));
    let named_by_peer = |structure: &gst::StructureRef| {
        let mut offers = peer.iter_with_features();
        offers.any(|(offer, features)| {
            Memory::of(features) == Memory::Cuda && offer.can_intersect(structure)
        })
    };
    for (wish, features) in preferred.iter_with_features() {
        let memory = Memory::of(features);
        let matching = in_memories(&[wish.to_owned()], &[memory]);
        let matching = matching.intersect_with_mode(candidates, gst::CapsIntersectMode::First);
        let usable = matching
            .iter()
            .filter(|&structure| memory == Memory::System || named_by_peer(structure));
        if let Some(mut structure) = usable.filter_map(sized_by_dimensions).next() {
            fixate(&mut structure);
            structure.fixate();
            add_dimensions(&mut structure);
            return in_memories(&[structure], &[memory]);
        }
    }
    gst::Caps::new_empty()
}

/// Narrows a tensor's size, batch and layout to its `dimensions`, which is all that NNStreamer's
/// elements state. `None` if they contradict each other.
pub fn sized_by_dimensions(structure: &gst::StructureRef) -> Option<gst::Structure> {
    let mut structure = structure.to_owned();
    if structure.name() != TENSORS || !structure.has_field("dimensions") {
        return Some(structure);
    }
    structure.fixate_field("dimensions");
    let sides =
        structure.get::<&str>("dimensions").ok()?.split(':').map(|side| side.trim().parse().ok());
    let sides: Vec<i32> = sides.collect::<Option<_>>()?;
    if structure.get("types") == Ok(LABEL_TYPE) {
        let (&[width, height], outer) = sides.split_first_chunk()?;
        let reading =
            gst::Structure::builder(TENSORS).field("width", width).field("height", height);
        return structure
            .intersect(&reading.build())
            .filter(|_| outer.iter().all(|&side| side == 1));
    }
    let (&[a, b, c], outer) = sides.split_first_chunk()?;
    let (&batch, beyond) = outer.split_first().unwrap_or((&1, &[]));
    let readings = [(TensorLayout::Nchw, [a, b, c]), (TensorLayout::Nhwc, [b, c, a])];
    let with = |wanted: i32| readings.into_iter().filter(move |(_, sides)| sides[2] == wanted);
    let colour = with(3).filter(|_| channels_of(&structure) != Some(1));
    colour.chain(with(1)).find_map(|(layout, [width, height, channels])| {
        let reading = gst::Structure::builder(TENSORS)
            .field("width", width)
            .field("height", height)
            .field_if("channels", channels, channels == 1)
            .field("batch", batch)
            .field("layout", layout.name());
        structure.intersect(&reading.build()).filter(|_| beyond.iter().all(|&side| side == 1))
    })
}

fn add_dimensions(structure: &mut gst::StructureRef) {
    let dimensions = match shape_of(structure) {
        Some(Shape::Tensor(tensor)) => tensor.as_array().dimensions(),
        Some(Shape::Labels(size)) => format!("{}:{}", size.width, size.height),
        _ => return,
    };
    structure.set_if("dimensions", dimensions, !structure.has_field("dimensions"));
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
