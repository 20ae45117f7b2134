//! How `cudainfer` tells its neighbours of its model: an event for those that read its outputs, and
//! a query for those that make its input.

use std::sync::Arc;

use cudavision_core::image::Tensor;
use cudavision_core::ops::models::{Card, Preparation};
use gst::prelude::*;

const EVENT: &str = "CudaVisionModel";
const QUERY: &str = "CudaVisionPreparation";

/// A model, and the input that it was built for.
#[derive(Clone, glib::Boxed)]
#[boxed_type(name = "GstCudaVisionBuiltModel")]
pub struct BuiltModel {
    pub card: Arc<Card>,
    pub input: Tensor,
}

impl BuiltModel {
    /// The event follows the caps. It is sticky, so that it reaches an element that is linked later.
    pub fn into_event(self) -> gst::Event {
        let fields = gst::Structure::builder(EVENT).field("model", self);
        gst::event::CustomDownstreamSticky::new(fields.build())
    }

    pub fn from_event(event: &gst::EventRef) -> Option<Self> {
        event.structure().filter(|fields| fields.name() == EVENT)?.get("model").ok()
    }
}

/// How a model wants its pictures.
#[derive(Clone, Debug, PartialEq, glib::Boxed)]
#[boxed_type(name = "GstCudaVisionRequest")]
pub struct Request {
    /// The family that was recognised, or the file that says so.
    pub origin: String,
    /// `None` if it is of no known family.
    pub preparation: Option<Preparation>,
}

/// The tensor that the asker will make, once that is agreed on.
#[derive(Clone, glib::Boxed)]
#[boxed_type(name = "GstCudaVisionAgreedTensor")]
struct Agreed(Tensor);

/// An element that makes a tensor from video must not pass such a query on, since it is about
/// another picture than the one that the model gets.
pub fn is_preparation_query(query: &gst::QueryRef) -> bool {
    query.structure().is_some_and(|fields| fields.name() == QUERY)
}

pub fn tensor_in(query: &gst::QueryRef) -> Option<Tensor> {
    query.structure()?.get("tensor").ok().map(|Agreed(tensor)| tensor)
}

fn requests_in(query: &gst::QueryRef) -> Vec<Request> {
    let fields = query.structure().into_iter().flat_map(|fields| fields.iter());
    fields.filter_map(|(_, value)| value.get().ok()).collect()
}

impl Request {
    /// Collects the requests of all the models that get the output of `pad`.
    pub fn ask_downstream(pad: &gst::Pad, tensor: Option<Tensor>) -> Vec<Self> {
        let fields = gst::Structure::builder(QUERY).field_if_some("tensor", tensor.map(Agreed));
        let mut query = gst::query::Custom::new(fields.build());
        pad.peer_query(&mut query);
        requests_in(&query)
    }

    /// The caller then says that it has not answered, so that a `tee` asks its other branches too.
    pub fn add_to(self, query: &mut gst::QueryRef) {
        let name = format!("model-{}", requests_in(query).len());
        query.structure_mut().set(name, self);
    }
}
