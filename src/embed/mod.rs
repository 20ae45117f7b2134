//! What an application calls. The C and Python bindings are built on it.

mod lease;
mod sample;
mod setup;
mod tensor;

pub use sample::Sample;
pub use setup::{prefer_cuda, primary_context, register, wrap_context};
pub use tensor::{DataType, Element, Tensor};

pub use crate::meta::slots::{Region, Slot};

/// Why a call failed. Its text names the cause.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl From<crate::error::Error> for Error {
    fn from(error: crate::error::Error) -> Self {
        Self(error.to_string())
    }
}
