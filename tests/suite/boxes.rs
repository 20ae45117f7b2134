//! `cudaboxes` against each head's formula and OpenCV's NMS, on models whose outputs are known.

use gst::prelude::*;
use serde_json::{Value, json};

use crate::support::cameras::{Rig, SINK};
use crate::support::models::{Model, lines_of};
use crate::support::*;

trials! {
    #![Pixels, Sweep]
    EachBackend => [
        every_head_is_told_by_its_shape,
        each_slot_maps_to_its_own_camera,
        thresholds_classes_and_limits,
        more_candidates_than_a_block_has_threads,
        a_hundred_thousand_candidates,
        nan_and_infinity_are_passed_over,
        a_box_in_the_padding_is_clipped_and_kept,
        a_marker_comes_back_within_half_a_pixel,
        labels_come_from_the_model_or_a_file,
        labels_that_do_not_match_are_an_error_before_any_frame,
        settings_change_on_the_next_frame,
        bad_settings_and_tensors_are_errors,
    ],
    Gpu => [the_backends_agree_exactly, the_tensor_stays_on_the_device],
}

const HEADS: [&str; 8] =
    ["yolov8", "yolov8-rows", "yolov5", "yolox", "end2end", "detr", "rtdetr", "ultralytics-rtdetr"];
const SOURCE: (u32, u32) = (333, 250);

fn model(kind: &str, more: Value) -> Model {
    let mut request = json!({"kind": kind, "size": [128, 96], "sources": [SOURCE]});
    request.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    Model::new(request)
}

fn chain(model: &Model, settings: &str) -> String {
    format!(
        "cudaletterbox preset=none ! {} ! cudaboxes name=boxes {settings} ! cudaregions2json",
        model.element()
    )
}

/// The second of two frames, so that what the first leaves behind would show.
fn detect(backend: Backend, model: &Model, settings: &str) -> Value {
    let frame = Frame::noise("NV12", SOURCE).sample();
    let samples = run(backend, &chain(model, settings), &[frame.clone(), frame]).expect(settings);
    assert_eq!(lines_of(&samples[0]), lines_of(&samples[1]));
    lines_of(&samples[1]).remove(0)
}

fn numbers(region: &Value) -> [f64; 5] {
    ["confidence", "x", "y", "width", "height"].map(|name| region[name].as_f64().unwrap())
}

/// A label that is no number is `c` and its class.
#[track_caller]
fn assert_regions(line: &Value, wanted: &Value, what: &str) {
    let (made, wanted) = (line["regions"].as_array().unwrap(), wanted.as_array().unwrap());
    assert!(!wanted.is_empty(), "{what} tests nothing");
    assert_eq!(made.len(), wanted.len(), "{what}");
    for (made, wanted) in made.iter().zip(wanted) {
        let label = made["label"].as_str().unwrap().trim_start_matches('c');
        let is_close = |(index, number): (usize, f64)| {
            (number - wanted[index + 1].as_f64().unwrap()).abs()
                < if index == 0 { 1e-5 } else { 0.01 }
        };
        let is_right = wanted[0] == label.parse::<u64>().unwrap()
            && numbers(made).into_iter().enumerate().all(is_close);
        assert!(is_right, "{what}: {made} is not {wanted}");
    }
}

fn names(count: usize) -> Vec<String> {
    (0..count).map(|class| format!("c{class}")).collect()
}

fn every_head_is_told_by_its_shape(backend: Backend) {
    for kind in HEADS {
        for (element, classes) in [("float32", 80), ("float16", 17)] {
            let mut more = json!({"type": element, "classes": classes});
            if kind == "yolov8-rows" {
                more["names"] = json!(names(classes));
            }
            let model = model(kind, more);
            assert_regions(
                &detect(backend, &model, ""),
                &model.wanted[0],
                &format!("{kind} {element}"),
            );
        }
    }
    for (kind, more, settings) in [
        ("yolov8", json!({"classes": 1}), ""),
        ("yolov8", json!({"names": names(2), "extras": 51}), ""),
        ("yolov8", json!({"anchors": 1001}), "decoder=yolov8"),
        ("yolov5", json!({"classes": 1}), ""),
        ("yolov5", json!({"anchors": 252}), "decoder=yolov5"),
        ("detr", json!({"classes": 3}), ""),
        ("rtdetr", json!({"classes": 4}), ""),
        ("rtdetr", json!({"anchors": 100}), "decoder=detr activation=sigmoid"),
    ] {
        let (what, model) = (format!("{kind} {more}"), model(kind, more));
        assert_regions(&detect(backend, &model, settings), &model.wanted[0], &what);
    }
}

fn each_slot_maps_to_its_own_camera(backend: Backend) {
    let (sources, sizes) = ([2, 5, 7], [(640, 360), (90, 160), (33, 17)]);
    for kind in ["yolov8", "detr"] {
        let model = model(kind, json!({"batch": 4, "sources": sizes}));
        let rest =
            format!("preset=none ! {} ! cudaboxes ! cudaregions2json ! {SINK}", model.element());
        let rig = Rig::new(backend, &sources, false, &rest);
        for (camera, size) in rig.cameras.iter().zip(sizes) {
            camera.push(&Frame::noise("I420", size).sample(), 40).unwrap();
        }
        let lines = lines_of(&rig.pull());
        assert_eq!(lines.len(), 3);
        for (slot, line) in lines.iter().enumerate() {
            let fields = ["source", "pts", "width", "height"].map(|name| line[name].clone());
            assert_eq!(fields, [sources[slot], 40_000_000, sizes[slot].0, sizes[slot].1]);
            assert_regions(line, &model.wanted[slot], &format!("{kind}, slot {slot}"));
        }
    }
}

fn thresholds_classes_and_limits(backend: Backend) {
    for (kind, more, settings) in [
        ("yolov8", json!({"confidence": 0.6, "iou": 0.3}), "confidence=0.6 iou=0.3"),
        ("yolov8", json!({"iou": 1, "hits": 200}), "iou=1"),
        ("yolov8", json!({"iou": 0}), "iou=0"),
        ("yolov5", json!({"max-boxes": 33, "hits": 400}), "max-boxes=33"),
        ("detr", json!({"max-boxes": 2}), "max-boxes=2"),
        ("yolox", json!({"wanted": [0, 2], "names": names(4)}), "classes=<0,2>"),
        ("end2end", json!({"wanted": [0, 2], "names": names(4)}), "classes=<c2,C0>"),
    ] {
        let model = model(kind, more);
        assert_regions(&detect(backend, &model, settings), &model.wanted[0], settings);
    }
}

fn more_candidates_than_a_block_has_threads(backend: Backend) {
    // Half floats have so few values that many scores tie.
    for (anchors, element) in
        [(512, "float32"), (513, "float32"), (1024, "float16"), (2500, "float16")]
    {
        let more = json!({"anchors": anchors, "hits": anchors, "classes": 3, "type": element,
            "confidence": 0, "iou": 0.55, "clusters": 60, "max-boxes": 2000});
        let (model, settings) =
            (model("yolov8", more), "decoder=yolov8 confidence=0 iou=0.55 max-boxes=2000");
        assert_regions(&detect(backend, &model, settings), &model.wanted[0], &format!("{anchors}"));
    }
}

fn a_hundred_thousand_candidates(backend: Backend) {
    // With a low IoU few survive, so the limit on boxes never ends the work.
    let more =
        json!({"anchors": 100_000, "hits": 100_000, "classes": 2, "confidence": 0, "iou": 0.3});
    let model = model("yolov8", more);
    let line = detect(backend, &model, "decoder=yolov8 confidence=0 iou=0.3");
    assert_regions(&line, &model.wanted[0], "all pass");
}

fn nan_and_infinity_are_passed_over(backend: Backend) {
    for kind in ["yolov8", "yolov5", "yolox", "end2end", "detr"] {
        let some = model(kind, json!({"classes": 3, "poison": 0.04}));
        assert_regions(&detect(backend, &some, ""), &some.wanted[0], kind);
        let all = model(kind, json!({"poison": 1}));
        assert_eq!(detect(backend, &all, "")["regions"], json!([]));
    }
}

fn a_box_in_the_padding_is_clipped_and_kept(backend: Backend) {
    // The second lies wholly in the padding.
    let graph = "one (float[1, 3, 640, 640] image) => (float[1, 2, 6] found) {
        found = Constant<value = float[1, 2, 6] {308.406, 376.33, 463.912, 500.436, 0.9, 5, 9, 9, 99, 99, 0.8, 5}>()
    }";
    let model = Model::new(json!({"kind": "text", "graph": graph}));
    let line = convert_sample(
        backend,
        &Frame::filled("NV12", (1920, 1080), 0).sample(),
        &chain(&model, ""),
    );
    let wanted = json!([[5, 0.9, 925.22, 708.99, 1391.74 - 925.22, 1080.0 - 708.99]]);
    assert_regions(&lines_of(&line)[0], &wanted, "1080p");
}

fn a_marker_comes_back_within_half_a_pixel(backend: Backend) {
    let model = Model::new(json!({"kind": "marker"}));
    let detect = format!("! {} ! cudaboxes ! cudarestore ! cudaregions2json", model.element());
    for (width, height) in [(640, 360), (500, 375), (321, 321), (270, 480), (755, 314)] {
        let mut frame = Frame::filled("RGB", (width, height), 0);
        let marker = [width / 3 + 1, height / 2 + 3, 61, 47];
        for (x, y) in (0..marker[2]).flat_map(|x| (0..marker[3]).map(move |y| (x, y))) {
            frame.bytes[3 * ((marker[1] + y) * width + marker[0] + x) as usize] = 255;
        }
        for settings in ["", "fit=stretch", "align=top-left", "crop=<50,100,215,180>"] {
            let is_in_crop = marker[0] + marker[2] < 265 && marker[1] + marker[3] < 280;
            if settings.starts_with("crop") && !is_in_crop {
                continue;
            }
            let chain = format!("cudaletterbox interpolation=antialias {settings} {detect}");
            let line = lines_of(&convert_sample(backend, &frame.sample(), &chain)).remove(0);
            let [_, x, y, across, down] = numbers(&line["regions"][0]);
            let wanted = [marker[0], marker[1], marker[0] + marker[2], marker[1] + marker[3]];
            let edges = [x, y, x + across, y + down].into_iter().zip(wanted);
            let error =
                edges.map(|(made, wanted)| (made - f64::from(wanted)).abs()).fold(0.0, f64::max);
            assert!(error < 0.5, "{frame} {settings}: {line} is not {marker:?}");
        }
    }
}

fn labels_come_from_the_model_or_a_file(backend: Backend) {
    let own = ["it's", "\"a, b\"\\", "自転車"];
    let model = model("end2end", json!({"names": own, "hits": 300, "confidence": 0.1}));
    let file = model.folder.path().join("labels.txt");
    std::fs::write(&file, "\u{feff}# ours\r\n0 велосипед\r\n\r\n2: car\r\n").unwrap();
    for (settings, labels) in
        [(String::new(), own), (format!("labels={}", file.display()), ["велосипед", "1", "car"])]
    {
        let line = detect(backend, &model, &format!("confidence=0.1 {settings}"));
        let made =
            line["regions"].as_array().unwrap().iter().map(|it| it["label"].as_str().unwrap());
        let classes = model.wanted[0].as_array().unwrap().iter().map(|it| it[0].as_u64().unwrap());
        assert!(made.eq(classes.map(|class| labels[class as usize])), "{line}");
    }
}

fn labels_that_do_not_match_are_an_error_before_any_frame(backend: Backend) {
    for kind in ["yolov8", "end2end"] {
        let model = model(kind, json!({"names": ["a", "b", "c"]}));
        let file = model.folder.path().join("labels.txt");
        let settings = format!("labels={}", file.display());
        for (text, cause) in [("background\nx\ny\nz", "have 4 name(s)"), ("0 x\n1 y", "up to 1")] {
            std::fs::write(&file, text).unwrap();
            let frame = Frame::noise("NV12", SOURCE).sample();
            Pipeline::around(backend, &chain(&model, &settings)).assert_refuses(&frame, cause);

            let rest = format!("! {} ! cudaboxes {settings} ! {SINK}", model.element());
            let failure = Rig::new(backend, &[0], true, &rest).finish().unwrap_err();
            assert!(matches!(&failure.ours[..], [error] if error.contains(cause)), "{failure:?}");
        }
    }
    for metadata in [json!({}), json!({"author": "Ultralytics", "task": "detect"})] {
        let stale =
            model("yolov8", json!({"names": ["a", "b"], "classes": 5, "metadata": metadata}));
        Pipeline::around(backend, &chain(&stale, ""))
            .assert_refuses(&Frame::noise("NV12", SOURCE).sample(), "but the model has 5 classes");
    }
    // Here only the values show that there is a third class.
    let model = model("end2end", json!({"classes": 3}));
    let file = model.folder.path().join("labels.txt");
    std::fs::write(&file, "x\ny").unwrap();
    Pipeline::around(backend, &chain(&model, &format!("labels={}", file.display())))
        .assert_refuses(&Frame::noise("NV12", SOURCE).sample(), "the model reports class 2");
}

fn settings_change_on_the_next_frame(backend: Backend) {
    let [loose, strict] = [0.25, 0.8].map(|it| model("yolov8", json!({"confidence": it})));
    let pipeline = Pipeline::around(backend, &chain(&loose, ""));
    pipeline.play().unwrap();
    for (confidence, model) in [(0.25, &loose), (0.8, &strict), (0.25, &loose)] {
        pipeline.named::<gst::Element>("boxes").set_property("confidence", confidence);
        let line = lines_of(&pipeline.exchange(&Frame::noise("NV12", SOURCE).sample())).remove(0);
        assert_regions(&line, &model.wanted[0], &format!("{confidence}"));
    }
}

fn bad_settings_and_tensors_are_errors(backend: Backend) {
    let (frame, odd) =
        (Frame::noise("NV12", SOURCE).sample(), model("yolov8", json!({"anchors": 99})));
    let latin = odd.folder.path().join("latin.txt");
    std::fs::write(&latin, b"car\nv\xe9lo\n").unwrap();
    for (settings, cause) in [
        ("", "cannot tell what kind of detector gives 1x84x99 float32 for a picture of 128x96"),
        ("decoder=yolox", "needs 252 anchors"),
        ("decoder=yolov8 classes=<80>", "the model's last class is 79"),
        ("decoder=yolov8 classes=<-1>", "classes has \"-1\""),
        ("decoder=yolov8 classes=<cat>", "classes has \"cat\""),
        ("labels=/no/such/file", "No such file"),
        ("labels=/dev/zero", "it is not a file"),
        (&format!("labels={}", latin.display()), "line 2 is not Unicode"),
    ] {
        Pipeline::around(backend, &chain(&odd, settings)).assert_refuses(&frame, cause);
    }

    let good = convert_sample(backend, &frame, &format!("cudaletterbox ! {}", odd.element()));
    let with = |buffer: &gst::Buffer, field: &str, value: &str| {
        let mut caps = good.caps_owned().unwrap();
        caps.make_mut().set(field, value);
        gst::Sample::builder().buffer(buffer).caps(&caps).build()
    };
    let (buffer, bare) =
        (good.buffer_owned().unwrap(), gst::Buffer::with_size(84 * 99 * 4).unwrap());
    let mut empty = buffer.copy();
    empty.make_mut().remove_all_memory();
    for (sample, cause) in [
        (with(&bare, "types", "float32"), "it has no CudaVisionOriginMeta"),
        (with(&empty, "types", "float32"), "it has 0 memories"),
        (with(&buffer, "dimensions", "999:84:1"), "its memory has only 33264"),
        (with(&buffer, "dimensions", "99999999:99999999:9999"), "at most 2 GiB"),
        (with(&buffer, "dimensions", "99:0:1"), "must give the types and dimensions"),
        (with(&buffer, "types", "int32"), "a detector gives a float32 or float16 matrix"),
    ] {
        Pipeline::around(backend, "cudaboxes decoder=yolov8").assert_refuses(&sample, cause);
    }
}

fn the_backends_agree_exactly(backend: Backend) {
    for kind in ["yolov5", "yolox", "detr", "rtdetr"] {
        let model = model(kind, json!({}));
        let [ours, theirs] =
            [backend, Backend::Cpu].map(|it| detect(it, &model, "confidence=0.01"));
        assert_eq!(ours, theirs, "{kind}");
    }
}

fn the_tensor_stays_on_the_device(backend: Backend) {
    let model = model("yolov8", json!({}));
    let (frame, infer) =
        (Frame::noise("NV12", SOURCE).sample(), format!("cudaletterbox ! {}", model.element()));
    let on_host = convert_sample(Backend::Cpu, &frame, &infer);
    let mut buffer = on_host.buffer().unwrap().copy();
    let on_device = cuda::upload(&buffer.map_readable().unwrap());
    buffer.make_mut().replace_all_memory(on_device.memory(0).unwrap());
    let sample =
        gst::Sample::builder().buffer(&buffer).caps(&on_host.caps_owned().unwrap()).build();
    let line = convert_sample(backend, &sample, "cudaboxes ! cudaregions2json");
    assert_regions(&lines_of(&line)[0], &model.wanted[0], "on the device");
    assert!(cuda::is_only_on_device(&buffer));
}
