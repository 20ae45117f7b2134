//! All of cudavision that needs no GStreamer: pictures, the CUDA driver, and the operations.
//!
//! It is internal to the project. Applications use the crate `gst-plugin-cudavision`.

pub mod analytics;
pub mod gpu;
pub mod image;
pub mod lazy;
pub mod ops;
pub mod text;
