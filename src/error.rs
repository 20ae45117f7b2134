//! Why an element stops, and how that reads on the bus.

use std::path::PathBuf;

use cudavision_core::gpu;
use cudavision_core::ops::PlanError;
use cudavision_core::ops::infer::Failure;
use gst::prelude::*;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("Impossible properties: {0}")]
    Properties(#[from] PlanError),
    #[error("Bad buffer: {0}")]
    Buffer(String),
    #[error("Cannot decode: {0}")]
    Decode(String),
    #[error("Cannot negotiate: {0}")]
    Caps(String),
    #[error("Cannot open the source: {0}")]
    Source(String),
    #[error("Cannot load ONNX Runtime: {0}")]
    NoRuntime(String),
    #[error("Cannot read the {what} {path:?}: {reason}")]
    File { what: &'static str, path: PathBuf, reason: String },
    #[error("Cannot run the model: {0}")]
    Inference(String),
    #[error("Cannot use CUDA: {0}")]
    NoCuda(String),
    #[error("{}: {}", if .0.is_out_of_memory() { "Out of device memory" } else { "The GPU failed" }, .0)]
    Gpu(#[from] gpu::Error),
    #[error("Out of device memory: cannot allocate a {0} buffer")]
    DeviceMemory(String),
    #[error("Out of host memory: cannot allocate a {0} buffer")]
    HostMemory(String),
    #[error("Cannot start a thread: {0}")]
    Thread(std::io::Error),
    /// Mostly not ours to report, such as a pool that is flushing.
    #[error("Downstream stopped the stream: {0}")]
    Flow(gst::FlowError),
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Model(reason) => Self::Inference(reason),
            Failure::Outputs(reason) => Self::Caps(reason),
            Failure::Gpu(error) => Self::Gpu(error),
        }
    }
}

pub const NOT_NEGOTIATED: Error = Error::Flow(gst::FlowError::NotNegotiated);

pub fn unmappable() -> Error {
    Error::Buffer("its memory cannot be mapped".into())
}

impl Error {
    /// The error for a peer of `pad` that takes none of `options`.
    pub fn refusal(pad: &gst::Pad, options: &gst::Caps) -> Self {
        if pad.pad_flags().contains(gst::PadFlags::FLUSHING) {
            return Self::Flow(gst::FlowError::Flushing);
        }
        Self::Caps(format!("downstream takes none of {options}"))
    }

    pub fn to_message(&self) -> gst::ErrorMessage {
        let text = self.to_string();
        match self {
            Self::Properties(_) => gst::error_msg!(gst::LibraryError::Settings, ("{text}")),
            Self::Buffer(_) | Self::Flow(_) => {
                gst::error_msg!(gst::StreamError::Format, ("{text}"))
            }
            Self::Decode(_) => gst::error_msg!(gst::StreamError::Decode, ("{text}")),
            Self::Caps(_) => gst::error_msg!(gst::CoreError::Negotiation, ("{text}")),
            Self::File { .. } => gst::error_msg!(gst::ResourceError::OpenRead, ("{text}")),
            Self::Inference(_) => gst::error_msg!(gst::LibraryError::Failed, ("{text}")),
            Self::NoCuda(_) | Self::NoRuntime(_) | Self::Source(_) => {
                gst::error_msg!(gst::ResourceError::NotFound, ("{text}"))
            }
            Self::Gpu(error) if !error.is_out_of_memory() => {
                gst::error_msg!(gst::ResourceError::Failed, ("{text}"))
            }
            Self::Gpu(_) | Self::DeviceMemory(_) | Self::HostMemory(_) | Self::Thread(_) => {
                gst::error_msg!(gst::ResourceError::NoSpaceLeft, ("{text}"))
            }
        }
    }
}
