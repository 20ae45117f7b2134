//! Regions and events as JSON Lines, and back.

pub(super) mod line;
mod read;
mod write;

pub use read::Json2Regions;
pub use write::Regions2Json;

fn json_lines() -> gst::Caps {
    gst::Caps::new_empty_simple("application/x-ndjson")
}
