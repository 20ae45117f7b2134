//! GStreamer's CUDA memory: the libgstcuda binding, contexts, pools and stream order.

pub mod backend;
pub mod gstcuda;
pub mod guard;
pub mod planes;
pub mod pool;
pub mod producer;
mod release;
mod session;
pub mod staging;
pub mod tensors;
pub mod worker;
