//! GStreamer elements that keep video in CUDA memory and give OpenCV's bytes.
//!
//! Imports point one way: `elements`, `base`, `ops`, `gpu`, `image`. The last three know nothing
//! of GStreamer, and are public only so that the benchmark can time them.

mod base;
mod elements;
#[doc(hidden)]
pub mod gpu;
#[doc(hidden)]
pub mod image;
#[doc(hidden)]
pub mod ops;

use gst::prelude::*;

fn plugin_init(plugin: &gst::Plugin) -> Result<(), glib::BoolError> {
    base::register_metas();
    for (name, element) in [
        ("cudayuv2rgb", elements::Yuv2Rgb::static_type()),
        ("cudaletterbox", elements::Letterbox::static_type()),
        ("cudamorph", elements::Morph::static_type()),
        ("cudaurisrc", elements::UriSrc::static_type()),
        ("cudabatch", elements::Batch::static_type()),
        ("cudarestore", elements::Restore::static_type()),
        ("cudainfer", elements::Infer::static_type()),
        ("cudaboxes", elements::Boxes::static_type()),
        ("cudaoverlay", elements::Overlay::static_type()),
        ("cudaregions2json", elements::Regions2Json::static_type()),
    ] {
        gst::Element::register(Some(plugin), name, gst::Rank::NONE, element)?;
    }
    Ok(())
}

gst::plugin_define!(
    cudavision,
    env!("CARGO_PKG_DESCRIPTION"),
    plugin_init,
    env!("CARGO_PKG_VERSION"),
    // GStreamer knows licences from a fixed list, which lacks the choice of Apache-2.0.
    "MIT/X11",
    env!("CARGO_PKG_NAME"),
    env!("CARGO_PKG_NAME"),
    "Unknown package origin"
);
