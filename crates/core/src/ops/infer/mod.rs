//! Runs an ONNX model through ONNX Runtime, on memory that the caller owns.

mod advice;
mod cache;
mod engine;
mod graph;
mod model;
mod ports;
mod runtime;
mod session;

pub use engine::Engine;
pub use model::{MAX_OUTPUTS, Model};
pub use runtime::Runtime;
pub use session::{Place, Precision, Provider, TensorRtOptions};

/// ONNX Runtime's message, on one line.
fn reason_of<R>(error: ort::Error<R>) -> String {
    error.message().split_whitespace().collect::<Vec<_>>().join(" ")
}
