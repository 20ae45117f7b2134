//! The caps of tensors that hold pictures, or a label for each pixel.

use cudavision_core::image::{ElementType, MAX_BATCH, Shape, Size, Tensor, TensorLayout};

use super::{TENSORS, any_framerate, any_side, size_of};

const LABEL_TYPE: &str = "int32";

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

/// A tensor of any number of pictures.
pub fn batches(layouts: &[TensorLayout]) -> gst::Structure {
    let mut fields = tensors(layouts);
    fields.set("batch", gst::IntRange::new(1, MAX_BATCH as i32));
    fields
}

/// A batch of grey pictures, with a byte for each pixel.
pub fn grey_batches() -> gst::Structure {
    let mut fields = batches(&TensorLayout::ALL);
    fields.set("types", ElementType::Uint8.name());
    fields.set("channels", 1);
    fields
}

/// A label for each pixel of a picture of any size and rate.
pub fn labels() -> gst::Structure {
    let mut fields = tensors(&TensorLayout::ALL);
    fields.set("types", LABEL_TYPE);
    fields.remove_fields(["batch", "layout"]);
    fields
}

/// Caps name their channels only if there are not three.
fn channels_of(structure: &gst::StructureRef) -> Option<u32> {
    let channels = structure.get_optional::<i32>("channels").ok()?.unwrap_or(3);
    [1, 3].contains(&channels).then_some(channels as u32)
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

pub(super) fn add_dimensions(structure: &mut gst::StructureRef) {
    if structure.name() != TENSORS {
        return;
    }
    let dimensions = match size_of(structure).and_then(|size| tensor_shape(structure, size)) {
        Some(Shape::Tensor(tensor)) => tensor.as_array().dimensions(),
        Some(Shape::Labels(size)) => format!("{}:{}", size.width, size.height),
        _ => return,
    };
    structure.set_if("dimensions", dimensions, !structure.has_field("dimensions"));
}

pub(super) fn tensor_shape(structure: &gst::StructureRef, size: Size) -> Option<Shape> {
    let text = |name| structure.get::<&str>(name).ok();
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
