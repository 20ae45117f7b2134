//! What the tests share.

pub mod cameras;
pub mod cuda;
mod frame;
pub mod media_server;
pub mod models;
mod oracle;
mod pipeline;
pub mod servers;
pub mod trial;

use std::path::{Path, PathBuf};

pub use frame::{Frame, OTHER_FORMATS, RGB_FORMATS, YUV_FORMATS};
use gst::prelude::*;
pub use oracle::{expected, expected_next};
pub use pipeline::{
    CUDA_VIDEO, Failure, Pipeline, TIMEOUT, convert, convert_sample, eventually, output_caps, run,
    watch,
};
pub use trial::has;
pub(crate) use trial::trials;

/// 1x1, thinner than a vector, odd, and either side of what a warp covers.
pub const AWKWARD_SIZES: [(u32, u32); 8] =
    [(1, 1), (2, 2), (1, 9), (9, 1), (33, 17), (241, 50), (513, 35), (1030, 7)];
pub const LARGE_SIZES: [(u32, u32); 2] = [(1280, 721), (2448, 2048)];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    Cpu,
    Cuda,
}

impl Backend {
    pub fn nick(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Cuda => "cuda",
        }
    }
}

/// Cargo and the GPU bundle both put it beside the test program.
pub fn plugin_path() -> PathBuf {
    std::env::current_exe().unwrap().with_file_name("libgstcudavision.so")
}

/// The checkout, which a GPU machine may not have.
pub fn source_tree() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

/// Writes what `chain` makes on the CPU to `path`, which may hold any characters.
pub fn write_file(chain: &str, path: &Path) {
    let writer = Pipeline::new(Backend::Cpu, &format!("{chain} ! filesink name=file"));
    writer.named::<gst::Element>("file").set_property("location", path);
    writer.play().and_then(|()| writer.finish()).unwrap();
}

pub fn has_element(name: &str) -> bool {
    has(name, gst::ElementFactory::find(name).is_some())
}

/// Loads the plugin. The value keeps the CUDA context and its modules alive between tests.
pub fn start() -> Option<Pipeline> {
    glib::log_set_always_fatal(glib::LogLevels::LEVEL_WARNING | glib::LogLevels::LEVEL_CRITICAL);
    gst::init().unwrap();
    let registry = gst::Registry::get();
    if let Some(installed) = registry.find_plugin("cudavision") {
        registry.remove_plugin(&installed);
    }
    gst::Plugin::load_file(plugin_path()).unwrap();
    (cuda::has_gpu() && !trial::is_alone()).then(|| {
        let keeper = Pipeline::new(Backend::Cuda, "cudamorph ! fakesink");
        keeper.set_state(gst::State::Ready).unwrap();
        keeper
    })
}

pub fn has_streams() -> bool {
    gst::version() >= (1, 24, 0, 0)
}

/// Asserts that `chain` makes of `input` exactly what OpenCV does.
#[track_caller]
pub fn check(backend: Backend, input: &Frame, chain: &str, output: &str) {
    let made = convert(backend, input, chain, output);
    made.assert_equals(&expected(input, chain, output), &format!("{input} ! {chain}"));
}
