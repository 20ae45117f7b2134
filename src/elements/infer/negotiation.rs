//! The caps that a model takes and gives, and how full its batches are.

use cudavision_core::image::{Array, Shape, Tensor, TensorLayout};
use cudavision_core::ops::infer::{Filling, Model};
use cudavision_core::ops::models::Sizing;
use gst::prelude::*;

use crate::base::live_mux::LiveMux;
use crate::base::pads;
use crate::caps::{self, Memory, arrays};
use crate::elements::{Crop, Gate};
use crate::error::Error;

/// More cameras share this many slots, unless `batch-size` says otherwise. Larger batches run no
/// faster, and only take memory.
const USUAL_SLOTS: i32 = 128;

/// What the model takes. If `filter` allows none of that, any picture tensor: upstream would fail
/// with no word of the cause, where [`check`] can give it.
pub fn inputs(model: Option<&Model>, memories: &[Memory], filter: Option<&gst::Caps>) -> gst::Caps {
    let offered = |options: &[_]| caps::filtered(caps::in_memories(options, memories), filter);
    let taken = model.map(|model| {
        let mut fields = caps::batches(&[model.layout]);
        fields.set("types", model.element.name());
        fields.set("layout", model.layout.name());
        fields.set_if("channels", 1, model.channels == 1);
        for (name, side) in
            [("batch", model.slots()), ("width", model.width), ("height", model.height)]
        {
            fields.set_if_some(name, side.map(|side| side as i32));
        }
        let usual = model.card.sizing.and_then(|sizing| {
            let Sizing::Exactly(size) = sizing else { return None };
            let mut usual = fields.clone();
            usual.set("width", model.width.unwrap_or(size.width) as i32);
            usual.set("height", model.height.unwrap_or(size.height) as i32);
            Some(usual)
        });
        let few_first = |fields: gst::Structure| {
            let few = gst::Structure::builder(caps::TENSORS)
                .field("batch", gst::IntRange::new(1, USUAL_SLOTS));
            fields.intersect(&few.build()).into_iter().chain([fields])
        };
        offered(&usual.into_iter().chain([fields]).flat_map(few_first).collect::<Vec<_>>())
    });
    taken
        .filter(|caps| !caps.is_empty())
        .unwrap_or_else(|| offered(&[caps::batches(&TensorLayout::ALL)]))
}

pub fn tensor_of(caps: &gst::Caps) -> Option<Tensor> {
    let fields = caps::sized_by_dimensions(caps.structure(0)?)?;
    match caps::shape_of(&fields)? {
        Shape::Tensor(tensor) if fields.can_intersect(&caps::batches(&TensorLayout::ALL)) => {
            Some(tensor)
        }
        _ => None,
    }
}

pub fn check(model: &Model, tensor: Tensor) -> Result<(), Error> {
    let given = tensor.as_array();
    if given.bytes() > arrays::MAX_BYTES {
        return Err(Error::Caps(format!("{given} takes more than 2 GiB")));
    }
    if model.takes(tensor) {
        return Ok(());
    }
    let advice = match model.slots() {
        Some(batch) if batch != tensor.batch => {
            "use cudabatch with no batch-size, or export the model with a dynamic batch"
        }
        _ => "leave the size, layout and type unset upstream, and they will follow the model",
    };
    Err(Error::Caps(format!("the model takes {model}, but gets {given}; {advice}")))
}

/// The caps for `outputs` that the peer of `pad` takes.
pub fn output(
    input: &gst::Caps,
    outputs: &[Array],
    memories: &[Memory],
    pad: &gst::Pad,
) -> Result<gst::Caps, Error> {
    let mut fields = arrays::any();
    arrays::describe(&mut fields, outputs);
    let rate = input.structure(0).and_then(|input| input.get::<gst::Fraction>("framerate").ok());
    fields.set("framerate", rate.unwrap_or(gst::Fraction::new(0, 1)));

    let peer = pad.peer_query_caps(None);
    let is_named = |memory| peer.iter_with_features().any(|(_, it)| Memory::of(it) == memory);
    let memories = memories.iter().filter(|&&memory| memory == Memory::System || is_named(memory));
    let mut options = memories.map(|&memory| caps::in_memories(&[fields.clone()], &[memory]));
    options.find(|caps| caps.can_intersect(&peer)).ok_or_else(|| {
        if pad.pad_flags().contains(gst::PadFlags::FLUSHING) {
            return Error::Flow(gst::FlowError::Flushing);
        }
        Error::Caps(format!("the model gives {fields}, but downstream takes only {peer}"))
    })
}

/// A slow model makes cameras' frames wait, which fills the batches, unless an element picks
/// among them.
pub fn filling(sink: &gst::Pad) -> Filling {
    let is_of = |pad: &gst::Pad, class| pad.parent().is_some_and(|it| it.type_().is_a(class));
    let picks = |pad: &gst::Pad| is_of(pad, Gate::static_type()) || is_of(pad, Crop::static_type());
    let upstream = pads::linked_to(sink, |pad| !is_of(pad, LiveMux::static_type()));
    if upstream.iter().any(picks) { Filling::Some } else { Filling::All }
}
