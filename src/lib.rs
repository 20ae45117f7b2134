//! GStreamer elements that keep video in CUDA memory and give OpenCV's bytes.
//!
//! An application calls [`register`], builds a pipeline, and reads what reaches its `appsink`
//! through [`Sample`]:
//!
//! ```
//! use gst::prelude::*;
//!
//! gstcudavision::register()?;
//! let pipeline = gst::parse::launch(
//!     "videotestsrc pattern=white ! video/x-raw,format=RGB,width=1280,height=720 \
//!      ! cudaletterbox ! other/tensors,types=float32 ! appsink name=sink",
//! )?;
//! let sink = pipeline.downcast_ref::<gst::Bin>().unwrap().by_name("sink").unwrap();
//! pipeline.set_state(gst::State::Playing)?;
//! let batch = gstcudavision::Sample::new(sink.emit_by_name("pull-sample", &[]))?;
//! pipeline.set_state(gst::State::Null)?;
//!
//! assert_eq!(batch.tensors().next().unwrap().shape, [1, 3, 640, 640]);
//! // `device_address` would leave it on the GPU.
//! assert_eq!(batch.host_slice::<f32>(0)?[320 * 640], 1.0);
//! let whole = [0.0, 0.0, 640.0, 640.0];
//! assert_eq!(batch.slots()[0].box_to_source(whole), [0.0, 0.0, 1280.0, 720.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! To build with no CUDA toolkit, a dependent workspace needs clang, and this in its `Cargo.toml`:
//!
//! ```toml
//! [patch.crates-io]
//! find_cuda_helper = { path = "../cudavision/no-toolkit" }
//! ```

mod base;
mod caps;
mod cuda;
mod elements;
mod embed;
mod error;
mod log;
mod meta;

pub use embed::*;
use gst::prelude::*;

fn plugin_init(plugin: &gst::Plugin) -> Result<(), glib::BoolError> {
    meta::register();
    let elements = [
        ("cudayuv2rgb", elements::Yuv2Rgb::static_type()),
        ("cudaletterbox", elements::Letterbox::static_type()),
        ("cudamorph", elements::Morph::static_type()),
        ("cudaurisrc", elements::UriSrc::static_type()),
        ("cudabatch", elements::Batch::static_type()),
        ("cudarestore", elements::Restore::static_type()),
        ("cudagate", elements::Gate::static_type()),
        ("cudainfer", elements::Infer::static_type()),
        ("cudaboxes", elements::Boxes::static_type()),
        ("cudacrop", elements::Crop::static_type()),
        ("cudaclassify", elements::Classify::static_type()),
        ("cudaappinfer", elements::AppInfer::static_type()),
        ("cudatrack", elements::Track::static_type()),
        ("cudarules", elements::Rules::static_type()),
        ("cudaredact", elements::Redact::static_type()),
        ("cudamosaic", elements::Mosaic::static_type()),
        ("cudaoverlay", elements::Overlay::static_type()),
        ("cudarecord", elements::Record::static_type()),
        ("cudaregions2json", elements::Regions2Json::static_type()),
        ("cudajson2regions", elements::Json2Regions::static_type()),
        ("cudamotion", elements::Motion::static_type()),
        ("cudablobs", elements::Blobs::static_type()),
        ("cudafuse", elements::Fuse::static_type()),
        ("cudasmooth", elements::Smooth::static_type()),
        ("cudaequalize", elements::Equalize::static_type()),
        ("cudajpegdec", elements::JpegDec::static_type()),
    ];
    log::register(&elements);
    for (name, element) in elements {
        // `decodebin`, in `cudaurisrc`, knows no element of a lower rank. It still prefers `jpegdec`.
        let rank = if name == "cudajpegdec" { gst::Rank::MARGINAL } else { gst::Rank::NONE };
        gst::Element::register(Some(plugin), name, rank, element)?;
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
