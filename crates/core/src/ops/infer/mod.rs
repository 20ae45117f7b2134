//! Runs an ONNX model through ONNX Runtime, on memory that the caller owns.

mod advice;
mod agreement;
mod cache;
mod chunks;
mod cpu;
mod engine;
mod gpu;
mod graph;
mod lane;
mod model;
mod ports;
mod runtime;
mod session;
mod tuning;

pub use chunks::Chunks;
pub use cpu::OnCpu;
pub use engine::Engine;
pub use gpu::{Buffers, Completion, Filling, OnGpu};
pub use lane::{Lane, Recipe};
pub use model::{MAX_OUTPUTS, Model};
pub use runtime::Runtime;
pub use session::{Precision, Provider, TensorRtOptions, Variant};
pub use tuning::Tuning;

/// Why a model was not built, or did not run.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Model(String),
    /// Its outputs cannot go into a buffer, whatever the provider.
    #[error("{0}")]
    Outputs(String),
    #[error(transparent)]
    Gpu(#[from] crate::gpu::Error),
}

impl From<String> for Failure {
    fn from(reason: String) -> Self {
        Self::Model(reason)
    }
}

/// ONNX Runtime's message, on one line.
fn reason_of<R>(error: ort::Error<R>) -> String {
    error.message().split_whitespace().collect::<Vec<_>>().join(" ")
}
