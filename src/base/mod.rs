//! What the elements share: the base classes, negotiation, pools, metas and libgstcuda.

#[cfg(feature = "analytics")]
mod analytics;
pub mod arrays;
pub mod backend;
pub mod caps;
pub mod error;
pub mod filter;
mod findings;
pub mod frame;
pub mod frames;
pub mod gather;
pub mod gstcuda;
pub mod identity;
pub mod intake;
mod keeper;
pub mod loan;
pub mod metas;
pub mod model;
pub mod origin;
pub mod pool;
pub mod producer;
pub mod regions;
mod session;
mod settings;
pub mod silence;
pub mod slots;
mod transform;
pub mod worker;

use std::sync::LazyLock;

pub use caps::VideoInput;
pub use settings::{Revised, Tracked, Watched};
pub(crate) use transform::transform_element;
pub use transform::{Artist, Operator, Transform, TransformImpl};

pub static CAT: LazyLock<gst::DebugCategory> = LazyLock::new(|| {
    gst::DebugCategory::new(
        "cudavision",
        gst::DebugColorFlags::empty(),
        Some("cudavision elements"),
    )
});

pub fn register_metas() {
    identity::register();
    origin::register();
    frames::register();
}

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
