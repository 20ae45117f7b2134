//! Which of the decoders that `decodebin` knows are tried, and in what order.

use gst::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Decoders {
    /// The GPU whose NVDEC comes first.
    pub gpu: Option<u32>,
    pub allows_software: bool,
}

pub fn is_video_decoder(factory: &gst::ElementFactory) -> bool {
    let classes: Vec<_> = factory.klass().split('/').collect();
    classes.contains(&"Decoder") && (classes.contains(&"Video") || classes.contains(&"Image"))
}

/// The GPU of one of nvcodec's elements, which are named as `nvh264dec` and `nvh264device1dec`.
pub fn gpu_of(factory: &gst::ElementFactory) -> Option<u32> {
    factory.plugin_name().filter(|plugin| plugin == "nvcodec")?;
    let name = factory.name();
    let Some((_, rest)) = name.split_once("device") else { return Some(0) };
    rest.trim_end_matches(char::is_alphabetic).parse().ok()
}

impl Decoders {
    /// Lower places are tried first, and `None` is never tried.
    pub fn place_of(self, factory: &gst::ElementFactory) -> Option<u8> {
        match gpu_of(factory) {
            // Parsers and the like keep their place ahead of the decoders.
            _ if !is_video_decoder(factory) => Some(0),
            // It keeps a core busy for each stream.
            gpu @ Some(_) if factory.name().contains("jpeg") => (gpu == self.gpu).then_some(3),
            gpu @ Some(_) => (gpu == self.gpu).then_some(1),
            None => (self.allows_software && !factory.klass().contains("Hardware")).then_some(2),
        }
    }
}
