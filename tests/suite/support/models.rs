//! Models from `tests/oracle_detect.py`, and the regions that come of them.

use std::path::PathBuf;

use gst_video::VideoRegionOfInterestMeta;
use serde_json::Value;

use super::oracle::python;

pub struct Model {
    pub path: PathBuf,
    /// For a detector, the regions of each source: class, confidence, x, y, width and height.
    pub wanted: Value,
    pub folder: tempfile::TempDir,
}

/// The tests' ONNX Runtime has only the CPU's, unless the variable says otherwise.
pub fn provider() -> String {
    std::env::var("CUDAVISION_PROVIDER").unwrap_or_else(|_| "cpu".into())
}

impl Model {
    pub fn new(request: Value) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("model.onnx");
        let script = include_str!("../../oracle_detect.py");
        let output =
            python().args(["-c", script, &request.to_string()]).arg(&path).output().unwrap();
        assert!(output.status.success(), "{request}: {}", String::from_utf8_lossy(&output.stderr));
        Self { path, wanted: serde_json::from_slice(&output.stdout).unwrap(), folder }
    }

    pub fn element(&self) -> String {
        format!("cudainfer name=infer model={}", self.path.display())
    }
}

pub fn lines_of(sample: &gst::Sample) -> Vec<Value> {
    let text =
        String::from_utf8(sample.buffer().unwrap().map_readable().unwrap().to_vec()).unwrap();
    assert!(text.ends_with('\n'));
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub type Rect = (u32, u32, u32, u32);

/// As another detector would.
pub fn add_region(frame: &mut gst::Buffer, label: &str, rect: Rect, fields: &str) {
    let mut meta = VideoRegionOfInterestMeta::add(frame.make_mut(), label, rect);
    if !fields.is_empty() {
        meta.add_param(format!("detection,{fields}").parse().unwrap());
    }
}
