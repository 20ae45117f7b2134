//! Runs an ONNX model through ONNX Runtime, on memory that the caller owns.

mod engine;
mod model;
mod runtime;

pub use engine::{Engine, Place, Provider};
pub use model::{MAX_OUTPUTS, Model};
pub use runtime::Runtime;

/// ONNX Runtime's message, on one line.
fn reason_of<R>(error: ort::Error<R>) -> String {
    error.message().split_whitespace().collect::<Vec<_>>().join(" ")
}
