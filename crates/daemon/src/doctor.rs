//! Says what the machine has and lacks, with the cure.

use anyhow::{Result, ensure};
use gst::prelude::*;

use crate::video;

/// What each is for, the elements of which it needs all, and the Debian package that has them.
const STOCK: [(&str, &[&str], &str); 5] = [
    ("Pictures", &["appsrc", "appsink", "decodebin"], "gstreamer1.0-plugins-base"),
    ("RTSP and HTTP cameras", &["rtspsrc", "souphttpsrc"], "gstreamer1.0-plugins-good"),
    ("Clips and snapshots", &["mp4mux", "jpegenc"], "gstreamer1.0-plugins-good"),
    ("H.264 and H.265 parsers", &["h264parse", "h265parse"], "gstreamer1.0-plugins-bad"),
    ("Software decoders", &["avdec_h264", "avdec_h265"], "gstreamer1.0-libav"),
];

fn lacking(elements: &[&str]) -> Option<String> {
    let absent = Vec::from_iter(
        elements.iter().copied().filter(|it| gst::ElementFactory::find(it).is_none()),
    );
    (!absent.is_empty()).then(|| absent.join(", "))
}

/// Runs a model that passes a picture through, and gives the provider that did it.
fn try_runtime() -> Result<String> {
    let model = tempfile::NamedTempFile::new()?;
    std::fs::write(&model, identity_model())?;
    let pipeline = gst::parse::launch(
        "videotestsrc num-buffers=1 ! cudaletterbox ! cudainfer name=model tune=false ! fakesink",
    )?;
    let infer = pipeline
        .downcast_ref::<gst::Bin>()
        .and_then(|it| it.by_name("model"))
        .expect("it is named above");
    infer.set_property("model", &*model.path().to_string_lossy());
    let _ = pipeline.set_state(gst::State::Playing);
    let ends = [gst::MessageType::Eos, gst::MessageType::Error];
    let end = pipeline
        .bus()
        .and_then(|it| it.timed_pop_filtered(gst::ClockTime::from_seconds(120), &ends));
    let provider = infer.property_value("active-provider").serialize()?;
    pipeline.set_state(gst::State::Null)?;
    let failure = end.as_ref().map_or("it does not answer".into(), video::reason);
    ensure!(failure.is_empty(), failure);
    Ok(provider.into())
}

/// An ONNX file with one Identity node, on floats of 1x3x32x32.
fn identity_model() -> Vec<u8> {
    let field = |number: u8, body: &[u8]| [&[number << 3 | 2, body.len() as u8], body].concat();
    let shape = [1, 3, 32, 32].map(|size| field(1, &[8, size])).concat();
    let tensor = field(2, &field(1, &[&[8, 1], &field(2, &shape)[..]].concat()));
    let value = |name: &[u8]| [field(1, name), tensor.clone()].concat();
    let node = [field(1, b"x"), field(2, b"y"), field(4, b"Identity")].concat();
    let graph = [field(1, &node), field(2, b"g"), field(11, &value(b"x")), field(12, &value(b"y"))];
    // Version 8 of the format, and operator set 13.
    [vec![8, 8], field(7, &graph.concat()), field(8, &[16, 13])].concat()
}

/// Gives the report, and whether a site can run. A GPU and ONNX Runtime are not needed for that.
pub fn examine() -> Result<(String, bool)> {
    let mut report = String::new();
    let mut say = |subject: &str, finding: Result<String, String>| {
        let (mark, text) = finding.map_or_else(|cure| ("missing", cure), |found| ("ok", found));
        report += &format!("{mark:8} {subject}: {text}\n");
    };
    if let Err(error) = video::load_plugin() {
        say("The plugin", Err(format!("{error:#}")));
        return Ok((report, false));
    }
    say("The plugin", Ok(gst::version_string().into()));
    let mut can_run = true;
    for (subject, elements, package) in STOCK {
        let absent = lacking(elements);
        can_run &= absent.is_none();
        say(
            subject,
            absent.map_or(Ok(elements.join(", ")), |it| Err(format!("no {it}; install {package}"))),
        );
    }
    let (gpus, reason) = video::gpus()?;
    if gpus.is_empty() {
        let cure = "All runs on the CPU until NVIDIA's driver is installed, or the container is given a GPU";
        say("NVIDIA GPUs", Err(format!("{}. {cure}", reason.trim_end_matches('.'))));
    } else {
        say("NVIDIA GPUs", Ok(gpus.len().to_string()));
        let cure = "install the driver's libnvcuvid (in a container, the capability `video`), and delete ~/.cache/gstreamer-1.0";
        let absent = lacking(&["nvh264dec", "nvh265dec"]);
        say(
            "Hardware decoders",
            absent.map_or(Ok("NVDEC".into()), |it| Err(format!("no {it}; {cure}"))),
        );
    }
    say(
        "ONNX Runtime, for models",
        match try_runtime() {
            Ok(provider) if provider == "cpu" && !gpus.is_empty() => {
                Err("it uses only the CPU; pip install 'onnxruntime-gpu[cuda,cudnn]'".into())
            }
            Ok(provider) => Ok(format!("the provider is {provider}")),
            Err(error) => Err(error.to_string()),
        },
    );
    Ok((report, can_run))
}
