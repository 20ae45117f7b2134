//! What an application calls. The C and Python bindings are built on it.

mod answers;
mod event;
mod lease;
mod sample;
mod setup;
mod slots;
mod tensor;

pub use answers::{Detection, Output, OutputPool, add_regions};
pub use event::Event;
pub use sample::Sample;
pub use setup::{prefer_cuda, primary_context, register, wrap_context};
pub use slots::{Mask, Region, Slot};
pub use tensor::{DataType, Element, Tensor};

pub use crate::meta::Attribute;

/// Why a call failed. Its text names the cause.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl From<crate::error::Error> for Error {
    fn from(error: crate::error::Error) -> Self {
        Self(error.to_string())
    }
}
