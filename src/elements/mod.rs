//! The elements: each one's properties and caps, and the step from its settings to a plan.

mod batch;
mod blobs;
mod boxes;
mod color;
mod equalize;
mod fuse;
mod gate;
mod infer;
mod jpegdec;
mod json;
mod letterbox;
mod morph;
mod motion;
mod numbers;
mod overlay;
mod restore;
mod smooth;
mod urisrc;
mod yuv2rgb;

pub use batch::Batch;
pub use blobs::Blobs;
pub use boxes::Boxes;
pub use equalize::Equalize;
pub use fuse::Fuse;
pub use gate::Gate;
pub use infer::Infer;
pub use jpegdec::JpegDec;
pub use json::Regions2Json;
pub use letterbox::Letterbox;
pub use morph::Morph;
pub use motion::Motion;
pub use overlay::Overlay;
pub use restore::Restore;
pub use smooth::Smooth;
pub use urisrc::UriSrc;
pub use yuv2rgb::Yuv2Rgb;
