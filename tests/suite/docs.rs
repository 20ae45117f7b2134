//! Each `gst-launch-1.0` line in the README, the docs and the doc comments works.

use crate::support::*;

trials! {
    EachBackendAlone if source_tree().join("docs").exists() => [every_pipeline_parses_and_runs],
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

fn every_pipeline_parses_and_runs(backend: Backend) {
    let pipelines = printed_pipelines();
    assert!(pipelines.len() >= 3);
    // For the files that they write.
    let folder = tempfile::tempdir().unwrap();
    std::env::set_current_dir(folder.path()).unwrap();
    let model = models::Model::new(
        serde_json::json!({"kind": "yolov8", "size": [640, 640], "names": ["person", "car"]}),
    );
    std::fs::copy(&model.path, "yolo.onnx").unwrap();
    for description in pipelines {
        let without_hardware = description.replace("nvh264dec", "decodebin");
        let pipeline = Pipeline::new(backend, &without_hardware);
        if without_hardware == description
            && !["uri=", "detr.onnx", "multifilesrc"].iter().any(|it| description.contains(it))
        {
            pipeline.play().and_then(|()| pipeline.finish()).expect(&description);
        }
    }
}
