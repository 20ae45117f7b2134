//! The elements: each one's properties and caps, and the step from its settings to a plan.

mod batch;
mod blobs;
mod boxes;
mod color;
mod equalize;
mod infer;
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
pub use infer::Infer;
pub use json::Regions2Json;
pub use letterbox::Letterbox;
pub use morph::Morph;
pub use motion::Motion;
pub use overlay::Overlay;
pub use restore::Restore;
pub use smooth::Smooth;
pub use urisrc::UriSrc;
pub use yuv2rgb::Yuv2Rgb;

/// The source id for a requested pad: the number in its name, or else the lowest that is free.
fn source_id(
    template: &gst::PadTemplate,
    name: Option<&str>,
    is_taken: impl Fn(u32) -> bool,
) -> Option<u32> {
    let pattern = template.name_template();
    let Some(name) = name.filter(|&name| name != pattern) else {
        return (0..).find(|&source| !is_taken(source));
    };
    // The origin meta holds it as an int.
    let number: i32 = name.strip_prefix(pattern.trim_end_matches("%u"))?.parse().ok()?;
    number.try_into().ok().filter(|&source| !is_taken(source))
}
