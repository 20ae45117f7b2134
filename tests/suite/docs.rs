//! Each `gst-launch-1.0` line in the README, the docs and the doc comments works.

use serde_json::json;

use crate::support::*;

trials! {
    EachBackendAlone if source_tree().join("docs").exists() => [
        every_pipeline_runs,
        a_recording_outlives_a_change_of_size_and_rate,
    ],
}

const COMMAND: &str = "gst-launch-1.0 ";

fn printed_pipelines() -> Vec<String> {
    let folders = ["docs", "src"].map(|folder| files_under(&source_tree().join(folder)));
    let files = folders.into_iter().flatten().chain([source_tree().join("README.md")]);
    let texts = files.filter_map(|file| std::fs::read_to_string(file).ok());
    let mut pipelines = Vec::new();
    for text in texts {
        let text = text.replace("\n//!", "\n").replace("\\\n", " ");
        for command in text.lines().filter_map(|line| line.trim().strip_prefix(COMMAND)) {
            let words = glib::shell_parse_argv(command).unwrap();
            // As gst-launch does, so that an argument stays one value.
            let words = words.iter().map(|word| word.to_str().unwrap());
            let escaped =
                words.skip_while(|it| it.starts_with('-')).map(|it| it.replace(' ', "\\ "));
            pipelines.push(escaped.collect::<Vec<_>>().join(" "));
        }
    }
    pipelines
}

fn run_to_the_end(backend: Backend, description: &str) {
    let pipeline = Pipeline::new(backend, description);
    pipeline.play().and_then(|()| pipeline.finish()).expect(description);
}

/// In the current folder, under the names that the pipelines use.
fn make_inputs() {
    let request = json!({"kind": "yolov8", "size": [640, 640], "names": ["person", "car"]});
    std::fs::copy(&models::Model::new(request).path, "yolo.onnx").unwrap();
    std::fs::copy(&models::colour_classifier(1.0).path, "colour.onnx").unwrap();
    std::fs::copy(
        &models::Model::new(json!({"kind": "marker", "names": ["none", "plate"]})).path,
        "plates.onnx",
    )
    .unwrap();
    let photos = "videotestsrc num-buffers=3 ! jpegenc ! multifilesink location=%04d.jpg";
    run_to_the_end(Backend::Cpu, photos);
    std::fs::write("log.jsonl", crate::replay::line(0, 0, &[(300.0, 800.0)]).to_string()).unwrap();
    let page = std::fs::read_to_string(source_tree().join("docs/tracking.md")).unwrap();
    let rules = page.split("```").find_map(|block| block.strip_prefix("toml"));
    std::fs::write("rules.toml", rules.unwrap()).unwrap();
}

fn every_pipeline_runs(backend: Backend) {
    let pipelines = printed_pipelines();
    assert!(pipelines.len() >= 3);
    let folder = tempfile::tempdir().unwrap();
    std::env::set_current_dir(folder.path()).unwrap();
    make_inputs();
    let decoder = match backend {
        Backend::Cuda if has_element("nvh264dec") => Some("nvh264dec"),
        // Its kernels are slow, so it gets the smaller file.
        Backend::Cuda if cuda::is_stand_in() => None,
        _ => has_element("openh264dec").then_some("openh264dec"),
    };
    let camera = if decoder.is_some() {
        std::fs::copy(crate::footage::clip(folder.path()), "video.mp4").unwrap();
        format!("uri={}", servers::file_uri(&folder.path().join("video.mp4")))
    } else {
        format!("uri={}", crate::urisrc::mjpeg_file(folder.path()))
    };
    for description in pipelines {
        let words = description.split(' ').map(|word| match word {
            "nvh264dec" => decoder.unwrap_or("decodebin"),
            _ if word.starts_with("uri=") => &camera,
            _ => word,
        });
        let description = words.collect::<Vec<_>>().join(" ");
        if decoder.is_none() && description.contains("h264parse") {
            // With no decoder, it can only be parsed.
            Pipeline::new(backend, &description);
        } else {
            run_to_the_end(backend, &description);
        }
    }
}

fn a_recording_outlives_a_change_of_size_and_rate(backend: Backend) {
    let recipe = printed_pipelines().into_iter().find(|it| it.contains("matroskamux")).unwrap();
    let (_camera, rest) = recipe.split_once(" ! ").unwrap();
    let folder = tempfile::tempdir().unwrap();
    std::env::set_current_dir(folder.path()).unwrap();
    make_inputs();
    let [before, after] =
        ["64,height=48,framerate=25/1", "96,height=54,framerate=15/1"].map(|it| {
            format!("videotestsrc num-buffers=2 ! video/x-raw,format=I420,width={it} ! camera.")
        });
    run_to_the_end(backend, &format!("concat name=camera ! {rest} {before} {after}"));

    let reading = "filesrc location=gate.mkv ! matroskademux ! appsink name=sink sync=false wait-on-eos=false";
    let reader = Pipeline::new(Backend::Cpu, reading);
    reader.play().unwrap();
    assert_eq!(reader.drain().unwrap().len(), 4);
}
