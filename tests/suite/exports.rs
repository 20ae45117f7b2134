//! Detectors as their exporters write them, from the picture to the regions with no settings.

use gst::prelude::*;
use serde_json::{Value, json};

use crate::support::cameras::{Rig, SINK};
use crate::support::models::{Exports, Model, lines_of};
use crate::support::*;

trials! {
    #![Pixels]
    EachBackend => [
        ultralytics,
        other_yolos,
        detrs,
        a_property_that_is_set_wins_over_the_preset,
        the_preset_reaches_through_a_tee_and_no_further,
        a_dynamic_model_gets_the_size_that_its_processor_states,
        values_that_refute_the_guess_are_an_error,
        once_it_is_confirmed_no_frame_is_an_error,
    ],
}

const DETECT: &str = "cudaboxes name=boxes ! cudaregions2json";

fn flattened(value: &Value) -> Vec<f64> {
    match value {
        Value::Array(values) => values.iter().flat_map(flattened).collect(),
        number => Vec::from_iter(number.as_f64()),
    }
}

#[track_caller]
fn assert_regions(line: &Value, wanted: &Value, what: &str) {
    let (made, wanted) = (line["regions"].as_array().unwrap(), wanted.as_array().unwrap());
    assert_eq!(made.len(), wanted.len(), "{what}: {line}");
    for (made, wanted) in made.iter().zip(wanted) {
        assert_eq!(made["label"], wanted["label"], "{what}");
        // The frame's two sides are scaled a little differently, which turns a turned box.
        let within = if wanted["angle"].is_null() { 0.01 } else { 0.2 };
        for name in ["confidence", "x", "y", "width", "height", "angle", "keypoints"] {
            let [ours, theirs] = [made, wanted].map(|region| flattened(&region[name]));
            let within = if name == "confidence" { 1e-4 } else { within };
            let is_close = ours.len() == theirs.len()
                && ours.iter().zip(&theirs).all(|(a, b)| (a - b).abs() < within);
            assert!(is_close, "{what}: {name} in {made} is not that in {wanted}");
        }
    }
}

/// Alone, and in a batch after a camera that shows nothing.
fn check_group(backend: Backend, group: &str) {
    let exports = Exports::new(group);
    let (frame, black) = (exports.frame.sample(), Frame::filled("RGB", (64, 48), 0).sample());
    assert!(exports.wanted.len() > 5);
    for (name, wanted) in &exports.wanted {
        let detect = format!("{} ! {DETECT}", exports.element(name));
        let chain = format!("cudaletterbox ! {detect}");
        let samples = run(backend, &chain, &[black.clone(), frame.clone()]).expect(name);
        let rig = Rig::new(backend, &[0, 1], false, &format!("! {detect} ! {SINK}"));
        rig.cameras[0].push(&black, 0).and(rig.cameras[1].push(&frame, 0)).unwrap();
        for lines in [samples.iter().flat_map(lines_of).collect(), lines_of(&rig.pull())] {
            assert_regions(&lines[0], &json!([]), name);
            assert_regions(&lines[1], wanted, name);
        }
    }
}

fn ultralytics(backend: Backend) {
    check_group(backend, "ultralytics");
}

fn other_yolos(backend: Backend) {
    check_group(backend, "other_yolos");
}

fn detrs(backend: Backend) {
    check_group(backend, "detrs");
}

fn a_property_that_is_set_wins_over_the_preset(backend: Backend) {
    let exports = Exports::new("other_yolos");
    for (settings, finds, said) in [
        ("", true, ["YOLOX: fit=contain", "align=top-left rounding=down", "order=bgr divisor=1 "]),
        ("divisor=255", false, ["YOLOX:", "align=top-left", "order=bgr divisor=255 "]),
        ("align=center", false, ["YOLOX:", "align=center", "divisor=1 "]),
        ("preset=none", false, ["preset=none:", "align=center", "order=rgb divisor=255 "]),
        ("preset=yolox", true, ["preset=yolox:", "align=top-left", "divisor=1 "]),
    ] {
        for element in ["cudaletterbox", "cudabatch"] {
            let infer = exports.element("yolox-3");
            let chain = format!("{element} name=first {settings} ! queue ! {infer} ! {DETECT}");
            let pipeline = Pipeline::around(backend, &chain);
            pipeline.play().unwrap();
            let line = lines_of(&pipeline.exchange(&exports.frame.sample())).remove(0);
            let wanted = if finds { exports.wanted["yolox-3"].clone() } else { json!([]) };
            assert_regions(&line, &wanted, &chain);
            let text =
                |name, property| pipeline.named::<gst::Element>(name).property::<String>(property);
            let preset = text("first", "active-preset");
            assert!(said.iter().all(|part| preset.contains(part)), "{preset}");
            assert!(text("boxes", "active-decoder").starts_with("YOLOX: 315 rows, 3 classes"));
        }
    }
}

fn the_preset_reaches_through_a_tee_and_no_further(backend: Backend) {
    let exports = Exports::new("other_yolos");
    let (frame, [yolox, yolov5]) =
        (exports.frame.sample(), ["yolox-3", "yolov5-3"].map(|it| exports.element(it)));
    let forked = |first: &str| {
        format!(
            "cudaletterbox ! tee name=t ! queue ! {first} fakesink async=false  t. ! queue ! {yolox} ! {DETECT}"
        )
    };
    // The first branch ends the allocation query, which would have waited for the model.
    let line = lines_of(&convert_sample(backend, &frame, &forked(""))).remove(0);
    assert_regions(&line, &exports.wanted["yolox-3"], "behind a tee");
    Pipeline::around(backend, &forked(&format!("{yolov5} !")))
        .assert_refuses(&frame, "prepared differently");

    for second in ["cudaletterbox", "cudabatch"] {
        let pipeline =
            Pipeline::around(backend, &format!("cudaletterbox name=first ! {second} ! {yolox}"));
        pipeline.play().unwrap();
        pipeline.exchange(&frame);
        let preset: String = pipeline.named::<gst::Element>("first").property("active-preset");
        assert!(
            preset.starts_with("no model downstream: fit=contain cover-size=0 align=center"),
            "{preset}"
        );
    }
}

fn a_dynamic_model_gets_the_size_that_its_processor_states(backend: Backend) {
    let model = Model::new(json!({"kind": "echo", "type": "float32", "shape": "n, 3, h, w"}));
    let (file, frame) =
        (model.folder.path().join("preprocessor_config.json"), Frame::noise("RGB", (90, 50)));
    let chain = format!("cudaletterbox ! {}", model.element());
    for (size, settings) in [
        (json!({"shortest_edge": 20, "longest_edge": 40}), "width=36 height=20"),
        (json!({"shortest_edge": 20, "longest_edge": 27}), "width=27 height=15"),
        (json!({"height": 16, "width": 24}), "width=24 height=16"),
    ] {
        std::fs::write(&file, json!({"size": size, "image_mean": 0.5, "image_std": 2}).to_string())
            .unwrap();
        let own = format!(
            "cudaletterbox {settings} fit=stretch interpolation=antialias mean=<0.5> std=<2>"
        );
        let output = convert_sample(backend, &frame.sample(), &chain);
        let seen = output.buffer().unwrap().peek_memory(0).map_readable().unwrap();
        assert!(*seen == expected(&frame, &own, "float32").bytes, "{size}");
    }
    std::fs::write(&file, "{\"size\": \"large\"}").unwrap();
    Pipeline::around(backend, &chain)
        .assert_refuses(&frame.sample(), "preprocessor_config.json\", beside it");
}

/// A list of 100 rows, which are `dark` for a black picture and `bright` for a white one.
fn switching(dark: &str, bright: &str) -> Model {
    let graph = format!(
        "list (float[1, 3, 64, 64] image) => (float[1, 100, 6] found) {{
            dark = Constant<value = float[6] {{{dark}}}>()
            bright = Constant<value = float[6] {{{bright}}}>()
            shape = Constant<value = int64[3] {{1, 100, 6}}>()
            level = ReduceMax<keepdims = 0>(image)
            is_bright = Cast<to = 9>(level)
            row = Where(is_bright, bright, dark)
            found = Expand(row, shape)
        }}"
    );
    Model::new(json!({"kind": "text", "graph": graph}))
}

const NOTHING: &str = "0, 0, 0, 0, 0, 0";
const ODD_ROWS: [(&str, &str); 6] = [
    ("9, 9, 40, 40, 7.5, 1", "a score of 7.5"),
    ("9, 9, 40, 40, 0.9, 0.5", "a class of 0.5"),
    ("30, 30, 30.5, 30.5, 0.9, 1", "a pixel or so in size"),
    ("0, 0, 4000, 4000, 0.9, 1", "far larger than the frame"),
    ("0, 0, 64, 64, 0.9, 1", "all fill the frame"),
    ("40, 40, 9, 9, 0.9, 1", "negative sizes"),
];

fn frames() -> [gst::Sample; 2] {
    [0, 255].map(|level| Frame::filled("RGB", (64, 64), level).sample())
}

/// However long the model has had nothing to show.
fn values_that_refute_the_guess_are_an_error(backend: Backend) {
    let [black, white] = frames();
    for (row, cause) in ODD_ROWS {
        let model = switching(NOTHING, row);
        let pipeline =
            Pipeline::around(backend, &format!("cudaletterbox ! {} ! {DETECT}", model.element()));
        pipeline.play().unwrap();
        assert_eq!(lines_of(&pipeline.exchange(&black))[0]["regions"], json!([]));
        pipeline.assert_refuses(&white, cause);
    }
    let exports = Exports::new("other_yolos");
    for (name, decoder, cause) in
        [("yolox-decoded-3", "yolox", "decoded already"), ("yolox-3", "end2end", "a class of")]
    {
        let chain =
            format!("cudaletterbox ! {} ! cudaboxes decoder={decoder}", exports.element(name));
        Pipeline::around(backend, &chain).assert_refuses(&black, cause);
    }
}

fn once_it_is_confirmed_no_frame_is_an_error(backend: Backend) {
    let [black, white] = frames();
    for (row, _) in ODD_ROWS {
        let model = switching(row, "9, 9, 40, 40, 0.9, 1");
        let chain = format!("cudaletterbox ! {} ! {DETECT}", model.element());
        let pipeline = Pipeline::around(backend, &chain);
        pipeline.play().unwrap();
        for (confidence, frame) in [(0.25, &white), (0.25, &black), (0.5, &black), (0.5, &white)] {
            pipeline.named::<gst::Element>("boxes").set_property("confidence", confidence);
            let line = lines_of(&pipeline.exchange(frame)).remove(0);
            let regions = line["regions"].as_array().unwrap();
            assert!(regions.iter().all(|it| it["confidence"] == 0.9), "{row}: {line}");
            assert!(std::ptr::eq(frame, &black) || regions.len() == 100);
        }
    }
}
