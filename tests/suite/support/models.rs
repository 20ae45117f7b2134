//! Models from `tests/oracle_detect.py` and `tests/oracle_exports.py`, and the regions that come of them.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};

use gst_video::VideoRegionOfInterestMeta;
use parking_lot::Mutex;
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

/// Runs each line's script as a program, with the rest of the line for its arguments.
const RUNNER: &str = "
import json, sys
for line in sys.stdin:
    script, *sys.argv[1:] = json.loads(line)
    exec(script, {'__name__': '__main__'})
    sys.stdout.flush()
";

fn ask(script: &str, request: &Value, path: &Path) -> Value {
    // One for all models, since its imports take two seconds. It ends with its input.
    static PYTHON: Mutex<Option<Child>> = Mutex::new(None);
    let mut kept = PYTHON.lock();
    let mut process = kept.take().unwrap_or_else(|| {
        python().args(["-c", RUNNER]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap()
    });
    let question = format!("{}\n", serde_json::json!([script, request.to_string(), path]));
    process.stdin.as_mut().unwrap().write_all(question.as_bytes()).unwrap();
    let mut answer = String::new();
    BufReader::new(process.stdout.as_mut().unwrap()).read_line(&mut answer).unwrap();
    assert!(!answer.is_empty(), "{request}: Python ended with {}", process.wait().unwrap());
    *kept = Some(process);
    serde_json::from_str(&answer).unwrap()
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
