//! Which of the decoders that `decodebin` knows are tried, and in what order.

use std::collections::BTreeMap;

use cudavision_core::ops::jpeg::KeptOpen;
use gst::prelude::*;
use parking_lot::Mutex;

use crate::cuda::backend::Backend;
use crate::elements::JpegDec;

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

/// Returns the GPU of one of nvcodec's decoders. This asks an instance, since the number in a name
/// such as `nvh264device1dec` counts only the GPUs that have the codec.
fn gpu_of(factory: &gst::ElementFactory) -> Option<u32> {
    static KNOWN: Mutex<BTreeMap<String, Option<u32>>> = Mutex::new(BTreeMap::new());
    factory.plugin_name().filter(|plugin| plugin == "nvcodec" && is_video_decoder(factory))?;
    *KNOWN.lock().entry(factory.name().into()).or_insert_with(|| {
        let element = factory.create().build().ok()?;
        element.find_property("cuda-device-id")?;
        element.property_value("cuda-device-id").transform::<u32>().ok()?.get().ok()
    })
}

pub fn is_nvdec(factory: &gst::ElementFactory) -> bool {
    gpu_of(factory).is_some()
}

pub fn is_libav(element: &gst::Element) -> bool {
    element.factory().is_some_and(|factory| factory.name().starts_with("avdec_"))
}

fn is_ours(factory: &gst::ElementFactory) -> bool {
    factory.name() == "cudajpegdec"
}

impl Decoders {
    pub fn runs_on_gpu(self, factory: &gst::ElementFactory) -> bool {
        gpu_of(factory).or(self.gpu.filter(|_| is_ours(factory))).is_some()
    }

    /// Makes one of our elements run on the decoder's GPU, or on the CPU if there is none.
    pub fn set_backend(self, element: &gst::Element) {
        element.set_property("backend", self.gpu.map_or(Backend::Cpu, |_| Backend::Cuda));
        element.set_property("cuda-device-id", self.gpu.map_or(-1, |gpu| gpu as i32));
    }

    /// Call it with each element that `decodebin` makes.
    pub fn configure(self, element: &gst::Element, nvjpeg: &KeptOpen) {
        if let Some(ours) = element.downcast_ref::<JpegDec>() {
            self.set_backend(element);
            ours.keep_nvjpeg_in(nvjpeg.clone());
        }
        // libav keeps a frame that it renders in place, so downstream would get a copy in pageable
        // memory. This way its one copy goes to downstream's pool.
        if is_libav(element) && element.has_property("direct-rendering") {
            element.set_property("direct-rendering", false);
        }
    }

    /// Returns the factory's priority. Lower values are tried first, and `None` is never tried.
    pub fn place_of(self, factory: &gst::ElementFactory) -> Option<u8> {
        match gpu_of(factory) {
            // `cudajpegdec` replaces both: `jpegparse` fails on a bad frame, and `nvjpegdec` spins
            // a core.
            _ if ["jpegparse", "nvjpegdec"].contains(&factory.name().as_str()) => None,
            // Parsers and the like keep their place ahead of the decoders.
            _ if !is_video_decoder(factory) => Some(0),
            _ if is_ours(factory) => (self.gpu.is_some() || self.allows_software).then_some(1),
            gpu @ Some(_) => (gpu == self.gpu).then_some(1),
            None => (self.allows_software && !factory.klass().contains("Hardware")).then_some(2),
        }
    }
}
