//! Models from `tests/oracle_detect.py` and `tests/oracle_exports.py`, and the regions that come of them.

use std::path::{Path, PathBuf};

use gst_video::VideoRegionOfInterestMeta;
use serde_json::Value;

use super::Frame;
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

fn ask(script: &str, request: &Value, path: &Path) -> Value {
    let output = python().args(["-c", script, &request.to_string()]).arg(path).output().unwrap();
    assert!(output.status.success(), "{request}: {}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

impl Model {
    pub fn new(request: Value) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("model.onnx");
        Self { wanted: ask(include_str!("../../oracle_detect.py"), &request, &path), path, folder }
    }

    pub fn element(&self) -> String {
        format!("cudainfer name=infer model={}", self.path.display())
    }
}

/// A group of models that look like real exports, and the frame that they find their objects in.
pub struct Exports {
    pub frame: Frame,
    /// The regions of each, by its name.
    pub wanted: serde_json::Map<String, Value>,
    folder: tempfile::TempDir,
}

impl Exports {
    pub fn new(group: &str) -> Self {
        let (folder, request) = (tempfile::tempdir().unwrap(), serde_json::json!({"group": group}));
        let wanted = ask(include_str!("../../oracle_exports.py"), &request, folder.path());
        let frame =
            Frame::new("RGB", (333, 250), std::fs::read(folder.path().join("frame.rgb")).unwrap());
        Self { frame, wanted: serde_json::from_value(wanted).unwrap(), folder }
    }

    pub fn element(&self, name: &str) -> String {
        format!("cudainfer model={}/{name}/onnx/model.onnx", self.folder.path().display())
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
