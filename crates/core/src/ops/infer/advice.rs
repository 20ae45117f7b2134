//! Diagnoses version mismatches in an installation from ONNX Runtime's error message.
//!
//! PyPI's onnxruntime-gpu is built for CUDA 12 up to 1.26, and for CUDA 13 from 1.27 on. All these
//! versions load TensorRT 10. The pip extras of 1.27 name packages that hold no libraries.

const FOR_CUDA_13: &str = "pip install 'onnxruntime-gpu[cuda,cudnn]>=1.28'";
const FOR_CUDA_12: &str = "pip install 'onnxruntime-gpu[cuda,cudnn]<1.27'";

/// What installs ONNX Runtime for a driver that runs CUDA up to that major version.
pub fn command_for(driver: u32) -> &'static str {
    match driver {
        13.. => FOR_CUDA_13,
        12 => FOR_CUDA_12,
        _ => "pip install 'onnxruntime-gpu<1.19', with CUDA 11 and cuDNN 8",
    }
}

pub struct Installed {
    /// The newest major version of CUDA that the driver runs.
    pub driver: u32,
    /// The file names of NVIDIA's libraries beside ONNX Runtime.
    pub libraries: Vec<String>,
}

impl Installed {
    /// Says which version of the library `stem`, other than `needed`, is installed, if any.
    fn other_than(&self, stem: &str, needed: &str) -> String {
        let versions =
            self.libraries.iter().filter_map(|it| it.strip_prefix(stem)?.strip_prefix(".so."));
        let mut majors = versions.filter_map(|version| version.split('.').next());
        majors
            .find(|&major| major != needed)
            .map_or("it is not installed".into(), |it| format!("{it} is installed"))
    }

    fn missing(&self, library: &str) -> Option<String> {
        let (driver, command) = (self.driver, command_for(self.driver));
        let (stem, needed) = library.split_once(".so.")?;
        let other = self.other_than(stem, needed);
        let is_of_cuda = ["libcudart", "libcublas", "libcublasLt", "libnvrtc"].contains(&stem);
        Some(match needed.parse::<u32>().ok()? {
            major if stem.starts_with("libnvinfer") || stem == "libnvonnxparser" => format!(
                "this ONNX Runtime needs TensorRT {major}, but {other}: pip install \
                 'tensorrt-cu{}=={major}.*'",
                driver.clamp(12, 13)
            ),
            major if is_of_cuda && major > driver => format!(
                "this ONNX Runtime needs CUDA {major}, but the driver runs only CUDA {driver}: \
                 update the driver, or {command}"
            ),
            major if is_of_cuda => {
                format!("this ONNX Runtime needs CUDA {major}, but {other}: {command}")
            }
            major => format!("this ONNX Runtime needs {stem} {major}, but {other}: {command}"),
        })
    }

    /// `None` if `reason` is not about the installation.
    pub fn advice(&self, reason: &str) -> Option<String> {
        let (driver, command) = (self.driver, command_for(self.driver));
        let missing = reason.split_once(": cannot open shared object file");
        let missing = missing.and_then(|(before, _)| before.rsplit([' ', '/']).next());
        let lacks_provider = missing.is_some_and(|it| it.starts_with("libonnxruntime_providers"))
            || reason.contains("not enabled in this build");
        if lacks_provider {
            Some(format!(
                "this ONNX Runtime is for the CPU alone: pip uninstall onnxruntime; {command}"
            ))
        } else if reason.contains("driver version is insufficient") {
            Some(format!(
                "this ONNX Runtime needs a newer CUDA than the driver's {driver}: update the driver, \
                 or {command}"
            ))
        } else if reason.contains("no kernel image") {
            Some(format!(
                "this ONNX Runtime has no code for the GPU; for an old one, {FOR_CUDA_12}"
            ))
        } else {
            self.missing(missing?)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mismatch_is_named_with_its_cure() {
        let lacking = |library| {
            format!(
                "Failed to load library /a/libonnxruntime_providers_cuda.so with error: {library}: \
                 cannot open shared object file: No such file or directory"
            )
        };
        let libraries = ["libnvinfer.so.11", "libcublasLt.so.12"].map(String::from);
        for (driver, reason, parts) in [
            (13, lacking("libnvinfer.so.10"), ["TensorRT 10, but 11 is", "'tensorrt-cu13==10.*'"]),
            (13, lacking("libcublasLt.so.13"), ["CUDA 13, but 12 is", ">=1.28"]),
            (12, lacking("libcublasLt.so.13"), ["driver runs only CUDA 12", "<1.27"]),
            (13, lacking("libcudnn.so.9"), ["libcudnn 9, but it is not installed", "cudnn]"]),
            (13, lacking("/a/libonnxruntime_providers_cuda.so"), ["CPU alone", ">=1.28"]),
            (12, "CUDA driver version is insufficient for CUDA".into(), ["driver's 12", "<1.27"]),
        ] {
            let advice =
                Installed { driver, libraries: libraries.to_vec() }.advice(&reason).unwrap();
            assert!(parts.iter().all(|part| advice.contains(part)), "{advice}");
        }
        assert_eq!(Installed { driver: 13, libraries: Vec::new() }.advice("out of memory"), None);
    }
}
