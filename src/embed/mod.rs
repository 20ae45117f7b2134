//! What an application calls. The C and Python bindings are built on it.

mod event;
mod lease;
mod sample;
mod setup;
mod slots;
mod tensor;

pub use event::Event;
pub use sample::Sample;
pub use setup::{prefer_cuda, primary_context, register, wrap_context};
pub use slots::{Region, Slot};
pub use tensor::{DataType, Element, Tensor};

/// Why a call failed. Its text names the cause.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl From<crate::error::Error> for Error {
    fn from(error: crate::error::Error) -> Self {
        Self(error.to_string())
    }
}
