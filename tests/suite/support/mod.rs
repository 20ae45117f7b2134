//! What the tests share.

pub mod cuda;
mod frame;
mod oracle;
mod pipeline;

use std::path::PathBuf;

pub use frame::{Frame, RGB_FORMATS, YUV_FORMATS};
use gst::prelude::*;
use libtest_mimic::Trial;
pub use oracle::expected;
use parking_lot::RwLock;
pub use pipeline::{CUDA_VIDEO, Pipeline, TIMEOUT, convert, convert_sample, run};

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

/// Loads the plugin. The value keeps the CUDA context and its modules alive between tests.
pub fn start() -> Option<Pipeline> {
    glib::log_set_always_fatal(glib::LogLevels::LEVEL_WARNING | glib::LogLevels::LEVEL_CRITICAL);
    gst::init().unwrap();
    let registry = gst::Registry::get();
    if let Some(installed) = registry.find_plugin("cudavision") {
        registry.remove_plugin(&installed);
    }
    gst::Plugin::load_file(plugin_path()).unwrap();
    cuda::has_gpu().then(|| {
        let keeper = Pipeline::new(Backend::Cuda, "cudamorph ! fakesink");
        keeper.set_state(gst::State::Ready).unwrap();
        keeper
    })
}

pub fn has_streams() -> bool {
    gst::version() >= (1, 24, 0, 0)
}

/// What a test needs, and so how it is listed.
#[derive(Clone, Copy)]
pub enum Needs {
    EachBackend,
    Gpu,
    /// A GPU that no other test is using.
    WholeGpu,
    Nothing,
}

pub fn trials_of(name: &str, needs: Needs, test: fn(Backend)) -> Vec<Trial> {
    static GPU: RwLock<()> = RwLock::new(());
    let backends: &[Backend] = match needs {
        Needs::EachBackend => &[Backend::Cpu, Backend::Cuda],
        Needs::Gpu | Needs::WholeGpu => &[Backend::Cuda],
        Needs::Nothing => &[Backend::Cpu],
    };
    let trial = |&backend: &Backend| {
        let name = format!("{}::{}", backend.nick(), name.trim_start_matches("suite::"));
        let trial = Trial::test(name, move || {
            let _whole = matches!(needs, Needs::WholeGpu).then(|| GPU.write());
            let _share = (backend == Backend::Cuda && _whole.is_none()).then(|| GPU.read());
            test(backend);
            Ok(())
        });
        trial.with_ignored_flag(backend == Backend::Cuda && !cuda::has_gpu())
    };
    backends.iter().map(trial).collect()
}

/// Defines a module's `trials()` from groups of `Needs: [tests] if condition`.
macro_rules! trials {
    ($($needs:ident $(if $condition:expr)? => [$($test:ident),* $(,)?]),* $(,)?) => {
        pub fn trials() -> Vec<libtest_mimic::Trial> {
            let mut all = Vec::new();
            $(
                let can_run = [$($condition)?].into_iter().all(|holds: bool| holds);
                $(
                    let name = concat!(module_path!(), "::", stringify!($test));
                    for trial in $crate::support::trials_of(name, $crate::support::Needs::$needs, $test) {
                        let ignored = trial.has_ignored_flag() || !can_run;
                        all.push(trial.with_ignored_flag(ignored));
                    }
                )*
            )*
            all
        }
    };
}
pub(crate) use trials;

/// Asserts that `chain` makes of `input` exactly what OpenCV does.
#[track_caller]
pub fn check(backend: Backend, input: &Frame, chain: &str, output: &str) {
    let made = convert(backend, input, chain, output);
    made.assert_equals(&expected(input, chain, output), &format!("{input} ! {chain}"));
}
