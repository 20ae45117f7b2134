//! The caps of a model's outputs.

use cudavision_core::image::{Array, Scalar};

use super::{TENSORS, any_framerate};

/// The most that the tensors of one buffer may take, since a pool's sizes have 32 bits.
pub const MAX_BYTES: usize = i32::MAX as usize;

/// Tensors of any number, type and shape.
pub fn any() -> gst::Structure {
    let fields = gst::Structure::builder(TENSORS).field("format", "static");
    fields.field("framerate", any_framerate()).build()
}

pub fn describe(fields: &mut gst::StructureRef, arrays: &[Array]) {
    let joined = |text: fn(&Array) -> String| arrays.iter().map(text).collect::<Vec<_>>().join(",");
    fields.set("num_tensors", arrays.len() as i32);
    fields.set("types", joined(|array| array.scalar.name.into()));
    fields.set("dimensions", joined(Array::dimensions));
    fields.set("names", gst::Array::new(arrays.iter().map(|array| array.name.as_str())));
}

/// Reads the tensors that caps describe. NNStreamer separates them by commas or by full stops.
pub fn read(fields: &gst::StructureRef) -> Option<Vec<Array>> {
    let list = |name| Some(fields.get::<&str>(name).ok()?.split([',', '.']).collect::<Vec<_>>());
    let (types, dimensions) = (list("types")?, list("dimensions")?);
    let names = fields.get::<gst::ArrayRef>("names").ok();
    let array = |index: usize| {
        let side = |text: &str| text.trim().parse().ok().filter(|&side| side > 0);
        let name = names.as_ref().and_then(|names| names.get(index)?.get().ok());
        Some(Array {
            name: name.unwrap_or_default(),
            scalar: Scalar::from_name(types.get(index)?.trim())?,
            sides: dimensions[index].rsplit(':').map(side).collect::<Option<_>>()?,
        })
    };
    let arrays: Vec<_> = (0..dimensions.len()).map(array).collect::<Option<_>>()?;
    (types.len() == arrays.len() && total_bytes(&arrays) <= MAX_BYTES).then_some(arrays)
}

pub fn total_bytes(arrays: &[Array]) -> usize {
    arrays.iter().map(Array::bytes).fold(0, usize::saturating_add)
}
