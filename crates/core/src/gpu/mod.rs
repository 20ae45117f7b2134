//! The CUDA driver, through cust: contexts, streams, modules and memory.

mod captures;
mod context;
mod dependent;
mod driver;
mod graph;
mod growing;
mod memory;
mod module;
mod nvdec;
mod queue;
mod staging;
mod views;

pub use captures::{CaptureTurn, OpeningTurn};
pub use context::{Context, PrimaryContext, cuda_version, device_count};
pub use driver::Error;
pub use graph::Graph;
pub use growing::GrowingMemory;
pub use memory::{DeviceFrame, DeviceMemory, DevicePlane, DeviceSpan, HostMemory, ROW_ALIGNMENT};
pub use module::{Kernel, Ptx};
pub use nvdec::{DecoderSession, NoSession};
pub use queue::{Event, Grid, OwnedStream, Queue, StreamHandle, WARP};
pub use staging::{ByteUploader, Downloader, Uploader};
pub use views::{DeviceComponent, DeviceLuma};

pub type Result<T> = std::result::Result<T, Error>;
