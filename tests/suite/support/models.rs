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

/// A frame with regions, at a time in milliseconds.
pub fn with_regions(
    sample: gst::Sample,
    milliseconds: u64,
    regions: &[(&str, Rect, &str)],
) -> gst::Sample {
    let (mut buffer, caps) = (sample.buffer_owned().unwrap(), sample.caps_owned().unwrap());
    drop(sample);
    buffer.make_mut().set_pts(gst::ClockTime::from_mseconds(milliseconds));
    regions.iter().for_each(|&(label, rect, fields)| add_region(&mut buffer, label, rect, fields));
    gst::Sample::builder().buffer(&buffer).caps(&caps).build()
}

/// A black RGB frame with rectangles of colour.
pub fn scene(size: (u32, u32), patches: &[(Rect, [u8; 3])]) -> Frame {
    let mut frame = Frame::filled("RGB", size, 0);
    for &((x, y, width, height), colour) in patches {
        for row in y..y + height {
            frame.bytes.as_chunks_mut().0[(row * size.0 + x) as usize..][..width as usize]
                .fill(colour);
        }
    }
    frame
}

/// Asserts that a JSON region's x, y, width and height are within `slack` of `wanted`.
#[track_caller]
pub fn assert_near(region: &Value, (x, y, width, height): Rect, slack: f64) {
    let pairs = ["x", "y", "width", "height"].into_iter().zip([x, y, width, height]);
    let is_near = |(name, wanted): (&str, u32)| {
        (region[name].as_f64().unwrap() - f64::from(wanted)).abs() <= slack
    };
    assert!(pairs.into_iter().all(is_near), "{region} is not {:?}", (x, y, width, height));
}

/// Gives each picture's mean red, green and blue, times `gain`.
pub fn colour_classifier(gain: f64) -> Model {
    let graph = format!(
        "colour (float[n, 3, 8, 8] image) => (float[n, 3] scores) {{
            means = ReduceMean<axes = [2, 3], keepdims = 0>(image)
            gain = Constant<value = float {{{gain:?}}}>()
            scores = Mul(means, gain)
        }}"
    );
    Model::new(
        serde_json::json!({"kind": "text", "graph": graph, "names": ["red", "green", "blue"]}),
    )
}
