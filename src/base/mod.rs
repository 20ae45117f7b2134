//! What the elements share: the base class, negotiation, pools, metas and libgstcuda.

mod backend;
pub mod caps;
mod error;
mod frame;
mod gstcuda;
mod keeper;
mod metas;
mod origin;
mod pool;
mod session;
mod settings;
mod transform;

use std::sync::LazyLock;

pub use caps::VideoInput;
pub use origin::register as register_metas;
pub use settings::{Revised, Watched};
pub(crate) use transform::transform_element;
pub use transform::{Operator, Transform, TransformImpl};

static CAT: LazyLock<gst::DebugCategory> = LazyLock::new(|| {
    gst::DebugCategory::new(
        "cudavision",
        gst::DebugColorFlags::empty(),
        Some("cudavision elements"),
    )
});
