//! The elements: each one's properties and caps, and the step from its settings to a plan.

mod color;
mod letterbox;
mod morph;
mod yuv2rgb;

pub use letterbox::Letterbox;
pub use morph::Morph;
pub use yuv2rgb::Yuv2Rgb;
