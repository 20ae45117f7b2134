//! GStreamer's CUDA memory: the libgstcuda binding, contexts, pools, and the running of work.
//!
//! A [`Producer`] makes output buffers with a [`Dispatcher`], which runs plans on either backend.
//! All work on the GPU goes through an [`Executor`].

pub mod backend;
mod cuts;
mod dispatcher;
mod executor;
pub mod gstcuda;
pub mod pinned;
pub mod planes;
pub mod pool;
mod producer;
pub mod readback;
mod slices;
pub mod tensors;

pub use cuts::{Cut, Outcomes};
pub use dispatcher::Dispatcher;
pub use executor::Executor;
pub use planes::Input;
pub use producer::Producer;
