//! The base classes of the elements.

pub mod analyzer;
pub mod gaps;
pub mod live_mux;
pub mod pads;
mod settings;
mod stats;
pub mod transform;
mod video_filter;

pub use settings::{Revised, Tracked, Watched};
pub use stats::Stats;
pub(crate) use video_filter::video_filter_element;
pub use video_filter::{Artist, CudaVideoFilter, CudaVideoFilterImpl, Operator};

/// What `gst-inspect` says of an element, built once.
macro_rules! metadata {
    ($title:expr, $class:expr, $description:expr $(,)?) => {{
        static METADATA: std::sync::OnceLock<gst::subclass::ElementMetadata> =
            std::sync::OnceLock::new();
        let author = "The cudavision developers";
        Some(METADATA.get_or_init(|| {
            gst::subclass::ElementMetadata::new($title, $class, $description, author)
        }))
    }};
}
pub(crate) use metadata;
