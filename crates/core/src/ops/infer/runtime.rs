//! Finds ONNX Runtime and opens it, on first use, so that the plugin loads without it.
#![allow(unsafe_code, reason = "opens libraries, and sets a variable for one")]

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Once};

use ort::environment::Environment;
use ort::logging::LogLevel;
use parking_lot::Mutex;

use super::advice::{self, Installed};

const VARIABLE: &str = "ORT_DYLIB_PATH";
const LIBRARY: &str = "libonnxruntime.so";

/// The file name prefixes of the libraries that the GPU providers need, in dependency order.
const NVIDIA_LIBRARIES: [&str; 9] = [
    "libcudart.so",
    "libcublasLt.so",
    "libcublas.so",
    "libnvrtc.so",
    "libcurand.so",
    "libcufft.so",
    "libcudnn.so",
    "libnvinfer.so",
    "libnvonnxparser.so",
];

pub struct Runtime {
    pub(super) environment: Environment,
    pub path: PathBuf,
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Matches by prefix, since PyPI's packages have only versioned file names.
fn library_in(folder: &Path, start: &str) -> Option<PathBuf> {
    let has_start =
        |path: &PathBuf| path.file_name().is_some_and(|it| it.to_string_lossy().starts_with(start));
    entries(folder).filter(has_start).max()
}

/// The library of the package that `python3` would import.
fn installed_by_pip() -> Option<PathBuf> {
    let script = "import importlib.util as u; print(u.find_spec('onnxruntime').origin)";
    let mut python = Command::new("python3");
    // Python searches the working directory first, so run it from a neutral one.
    python.args(["-c", script]).current_dir("/").stdin(Stdio::null());
    let origin = String::from_utf8(python.output().ok()?.stdout).ok()?;
    library_in(&Path::new(origin.trim_end()).with_file_name("capi"), LIBRARY)
}

fn open(path: PathBuf) -> Result<(ort::environment::EnvironmentBuilder, PathBuf), String> {
    let reason = |error| match error {
        ort::LoadDynamicError::Dlopen { error, .. } => {
            std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string)
        }
        other => other.to_string(),
    };
    Ok((ort::init_from(&path).map_err(reason)?, path))
}

fn find() -> Result<(ort::environment::EnvironmentBuilder, PathBuf), String> {
    if let Some(given) = std::env::var_os(VARIABLE).filter(|given| !given.is_empty()) {
        let given = std::path::absolute(&given).unwrap_or(given.into());
        return open(library_in(&given, LIBRARY).unwrap_or(given))
            .map_err(|reason| format!("{VARIABLE} must name {LIBRARY} or its folder: {reason}"));
    }
    // The system's comes second, since a distribution's build has no GPU providers.
    let names =
        installed_by_pip().into_iter().chain([format!("{LIBRARY}.1").into(), LIBRARY.into()]);
    let mut reasons = Vec::new();
    for name in names {
        match open(name) {
            Ok(found) => return Ok(found),
            Err(reason) => reasons.push(reason),
        }
    }
    let command = match crate::gpu::cuda_version() {
        Ok(driver) => advice::command_for(driver),
        Err(_) => "pip install onnxruntime",
    };
    Err(format!(
        "install it with `{command}`, activate the virtual environment that has it, or set \
         {VARIABLE} to its {LIBRARY} ({})",
        reasons[0]
    ))
}

/// From 1.29 on, ONNX Runtime sends telemetry to Microsoft before its API can turn that off. That
/// code also runs a recursive pattern on the command line, and a line with many cameras overflows
/// the stack.
fn disable_telemetry() {
    const SWITCH: &str = "ORT_DISABLE_TELEMETRY";
    if std::env::var_os(SWITCH).is_none() {
        // SAFETY: this can race with `getenv` on another thread. But there is no other switch, it
        // happens once, and an application avoids it by setting the variable itself.
        unsafe { std::env::set_var(SWITCH, "1") }
    }
}

impl Runtime {
    /// Returns the process's only runtime, which is never closed. `log` receives its warnings.
    pub fn get(log: fn(&str)) -> Result<&'static Self, String> {
        static OPENED: Mutex<Option<&Runtime>> = Mutex::new(None);
        let mut opened = OPENED.lock();
        if let Some(runtime) = *opened {
            return Ok(runtime);
        }
        disable_telemetry();
        let (builder, path) = find()?;
        let logger = move |level, _: &str, _: &str, _: &str, message: &str| {
            if !matches!(level, LogLevel::Verbose | LogLevel::Info) {
                log(message);
            }
        };
        let builder = builder.with_telemetry(false).with_logger(Arc::new(logger));
        let environment = builder.build().map_err(|error| error.to_string())?;
        environment.set_log_level(LogLevel::Warning);
        Ok(opened.insert(Box::leak(Box::new(Self { environment, path }))))
    }

    /// pip puts CUDA, cuDNN and TensorRT beside ONNX Runtime, where the loader does not look.
    fn nvidia_libraries(&self) -> Vec<PathBuf> {
        let Some(packages) = self.path.ancestors().nth(3) else { return Vec::new() };
        let nvidia = entries(&packages.join("nvidia")).map(|package| package.join("lib"));
        let folders: Vec<_> = nvidia.chain([packages.join("tensorrt_libs")]).collect();
        let named = |start| folders.iter().filter_map(move |folder| library_in(folder, start));
        NVIDIA_LIBRARIES.into_iter().flat_map(named).collect()
    }

    pub(super) fn open_nvidia_libraries(&self) {
        static OPENED: Once = Once::new();
        OPENED.call_once(|| {
            for path in self.nvidia_libraries() {
                // SAFETY: these are the libraries that the providers would open themselves.
                std::mem::forget(unsafe { libloading::Library::new(path) });
            }
        });
    }

    /// Prefixes ONNX Runtime's `reason` with advice, if the installation is at fault.
    pub(super) fn explain(&self, reason: String) -> String {
        let name = |path: &PathBuf| Some(path.file_name()?.to_str()?.to_owned());
        let libraries = self.nvidia_libraries().iter().filter_map(name).collect();
        let installed = crate::gpu::cuda_version().map(|driver| Installed { driver, libraries });
        match installed.ok().and_then(|installed| installed.advice(&reason)) {
            Some(advice) => format!("{advice} ({reason})"),
            None => reason,
        }
    }
}
