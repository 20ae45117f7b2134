//! Caps for video and for tensors: building them, reading them, and choosing among them.

pub mod arrays;
mod choose;
pub mod model;
pub mod nal;
mod tensor;
mod video;

use cudavision_core::image::{Format, MAX_SIDE, Picture, Shape, Size};

pub use self::choose::*;
pub use self::tensor::*;
pub use self::video::*;

const CAPS_FEATURE: &str = "memory:CUDAMemory";
pub const VIDEO: &str = "video/x-raw";
pub const TENSORS: &str = "other/tensors";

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
fn unread() -> gst::Caps {
    let mut caps = gst::Caps::builder_full();
    for features in [Memory::Cuda.features(), gst::CapsFeatures::new_any()] {
        for name in [TENSORS, VIDEO] {
            caps = caps.structure_with_features(gst::Structure::new_empty(name), features.clone());
        }
    }
    caps.build()
}

/// Empty buffers, which have only an origin meta.
pub fn bare_regions() -> gst::Caps {
    gst::Caps::new_empty_simple("application/x-cudavision-regions")
}

/// All that can have regions.
pub fn with_regions() -> gst::Caps {
    [unread(), bare_regions()].into_iter().collect()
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

/// Copies those of the fields `names` that `from` has.
pub fn copy_fields(from: &gst::StructureRef, to: &mut gst::StructureRef, names: &[&str]) {
    for name in names {
        if let Ok(value) = from.value(*name) {
            to.set_value(*name, value.clone());
        }
    }
}

pub fn size_of(structure: &gst::StructureRef) -> Option<Size> {
    let side = |name| {
        u32::try_from(structure.get::<i32>(name).ok()?)
            .ok()
            .filter(|side| (1..=MAX_SIDE).contains(side))
    };
    Some(Size::new(side("width")?, side("height")?))
}

/// `None` for all but video.
pub fn video_size_of(caps: &gst::CapsRef) -> Option<Size> {
    caps.structure(0).filter(|fields| fields.name() == VIDEO).and_then(size_of)
}

/// `None` unless `structure` is fixed, and one that we handle.
pub fn shape_of(structure: &gst::StructureRef) -> Option<Shape> {
    let size = size_of(structure)?;
    if structure.name() != VIDEO {
        return tensor::tensor_shape(structure, size);
    }
    Some(Shape::Picture(Picture {
        format: Format::from_name(structure.get("format").ok()?)?,
        size,
    }))
}
