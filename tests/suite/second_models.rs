//! Crops through a second model: `cudaclassify`'s attributes, and `cudaboxes`'s children.

use gst::prelude::*;
use gst_video::VideoRegionOfInterestMeta;
use serde_json::{Value, json};

use crate::support::cameras::{Rig, SINK};
use crate::support::models::{
    Model, Rect, assert_near, colour_classifier, lines_of, scene, with_regions,
};
use crate::support::*;

trials! {
    EachBackend => [
        each_region_gets_its_own_answer,
        answers_are_pooled_and_stay_between_looks,
        an_embedding_has_a_length_of_one,
        stages_chain_and_children_move_with_their_parent,
        cameras_keep_their_own_answers_and_frames,
        timms_file_says_how_to_prepare_a_crop,
        a_wrong_model_or_input_is_an_error,
    ],
}

const COLOURS: [[u8; 3]; 3] = [[255, 0, 0], [0, 255, 0], [0, 0, 255]];
const NAMES: [&str; 3] = ["red", "green", "blue"];

fn infer(model: &Model) -> String {
    format!("cudainfer model={}", model.path.display())
}

fn regions_after(backend: Backend, chain: &str, frames: &[gst::Sample]) -> Vec<Vec<Value>> {
    let lines = run(backend, &format!("{chain} ! cudaregions2json"), frames).unwrap();
    let regions =
        lines.iter().flat_map(lines_of).map(|line| line["regions"].as_array().unwrap().clone());
    let regions = Vec::from_iter(regions);
    assert_eq!(regions.len(), frames.len());
    regions
}

#[track_caller]
fn assert_answer(answer: &Value, label: &str, confidence: f64) {
    assert!(
        answer["label"] == label
            && (answer["confidence"].as_f64().unwrap() - confidence).abs() < 1e-3,
        "{answer}"
    );
}

fn each_region_gets_its_own_answer(backend: Backend) {
    let patches =
        Vec::from_iter((0..11).map(|it| ((10 * it, 4, 10, 10), COLOURS[it as usize % 3])));
    let regions = Vec::from_iter(patches.iter().map(|&(place, _)| ("thing", place, "")));
    let frame = scene((110, 20), &patches);
    let frames = [11, 0, 4].map(|count| with_regions(frame.sample(), 0, &regions[..count]));
    // Probabilities, and then logits of 2, 0 and 0.
    for (gain, confidence) in [(1.0, 1.0), (2.0, 1.0 / (1.0 + 2.0 * (-2.0_f64).exp()))] {
        let model = colour_classifier(gain);
        let chain =
            format!("cudacrop batch-size=4 ! {} ! cudaclassify attribute=colour", infer(&model));
        for (regions, count) in regions_after(backend, &chain, &frames).iter().zip([11, 0, 4]) {
            assert_eq!(regions.len(), count);
            for (index, region) in regions.iter().enumerate() {
                assert_answer(&region["attributes"]["colour"], NAMES[index % 3], confidence);
            }
        }
    }
}

fn answers_are_pooled_and_stay_between_looks(backend: Backend) {
    let (model, place) = (colour_classifier(1.0), (2, 2, 10, 10));
    // It is looked at on every second frame.
    let frame = |(colour, step): (usize, u64)| {
        with_regions(
            scene((16, 16), &[(place, COLOURS[colour])]).sample(),
            100 * step,
            &[("", place, "track=3")],
        )
    };
    let frames = Vec::from_iter([0, 2, 0, 2, 1, 2, 1].into_iter().zip(0..).map(frame));
    let chain = format!("cudacrop refresh=200 ! {} ! cudaclassify confidence=0.6", infer(&model));
    let regions = regions_after(backend, &chain, &frames);
    for (regions, share) in regions.iter().zip([1.0, 1.0, 1.0, 1.0, 2.0 / 3.0, 2.0 / 3.0]) {
        assert_answer(&regions[0]["attributes"]["class"], "red", share);
    }
    assert_eq!(regions[6][0]["attributes"], Value::Null);
}

fn an_embedding_has_a_length_of_one(backend: Backend) {
    let (model, place) = (colour_classifier(7.0), (0, 0, 9, 9));
    let frame =
        with_regions(scene((9, 9), &[(place, [90, 0, 120])]).sample(), 0, &[("", place, "")]);
    let chain = format!("cudacrop ! {} ! cudaclassify mode=embedding", infer(&model));
    let answer =
        regions_after(backend, &chain, &[frame])[0][0]["attributes"]["class"]["embedding"].clone();
    let vector: [f64; 3] = serde_json::from_value(answer).unwrap();
    assert!(vector.iter().zip([0.6, 0.0, 0.8]).all(|(a, b)| (a - b).abs() < 1e-4), "{vector:?}");
}

fn stages_chain_and_children_move_with_their_parent(backend: Backend) {
    let (plates, colours) =
        (Model::new(json!({"kind": "marker", "names": ["none", "plate"]})), colour_classifier(1.0));
    let plate = |step: u32| -> Rect { (60 + 10 * step, 70, 30, 10) };
    let frame = |step: u32| {
        let regions = [("dog", (0, 0, 9, 9), ""), ("car", (40 + 10 * step, 20, 80, 80), "track=5")];
        with_regions(
            scene((200, 120), &[(plate(step), COLOURS[0])]).sample(),
            100 * u64::from(step),
            &regions,
        )
    };
    let chain = format!(
        "cudacrop classes=<car> batch-size=1 refresh=200 ! {} ! cudaboxes ! cudacrop classes=<plate> ! {} ! cudaclassify",
        infer(&plates),
        infer(&colours)
    );
    for (regions, step) in regions_after(backend, &chain, &[0, 1, 2].map(frame)).iter().zip(0..) {
        let [dog, car, child] = &regions[..] else { panic!("{regions:?}") };
        assert_eq!([&dog["id"], &car["id"], &child["id"], &child["parent"]], [0, 1, 2, 1]);
        assert_eq!((&child["label"], child["predicted"] == true), (&json!("plate"), step == 1));
        assert_near(child, plate(step), 0.5);
        assert_answer(&child["attributes"]["class"], "red", 1.0);
    }
}

fn cameras_keep_their_own_answers_and_frames(backend: Backend) {
    let model = colour_classifier(1.0);
    let rest = format!(
        "width=32 height=32 ! other/tensors,types=uint8,channels=1 ! cudablobs ! cudatrack ! cudacrop ! {} \
         ! cudaclassify ! cudarestore name=r r.src_3 ! {SINK}",
        infer(&model)
    );
    let rig = Rig::new(backend, &[1, 3], false, &rest);
    for (camera, colour) in rig.cameras.iter().zip([0, 2]) {
        camera.push(&scene((64, 64), &[((8, 16, 24, 32), COLOURS[colour])]).sample(), 0).unwrap();
    }
    let restored = rig.pull();
    let [meta] =
        &Vec::from_iter(restored.buffer().unwrap().iter_meta::<VideoRegionOfInterestMeta>())[..]
    else {
        panic!()
    };
    let answers = meta.param("detection").unwrap().get::<gst::Array>("attributes").unwrap();
    assert_eq!(
        (meta.rect(), answers[0].get::<gst::Structure>().unwrap().get("label")),
        ((8, 16, 24, 32), Ok("blue"))
    );
}

fn timms_file_says_how_to_prepare_a_crop(backend: Backend) {
    let model = Model::new(json!({"kind": "echo", "type": "float32", "shape": "n, 3, h, w"}));
    let config = json!({"pretrained_cfg": {"input_size": [3, 16, 16], "interpolation": "bicubic", "crop_pct": 0.8,
        "mean": [0.4, 0.5, 0.6], "std": [0.2, 0.3, 0.4]}});
    std::fs::write(model.folder.path().join("config.json"), config.to_string()).unwrap();
    let pipeline = Pipeline::around(
        backend,
        &format!(
            "cudacrop name=crop batch-size=1 ! tee name=t ! {} ! fakesink async=false t.",
            infer(&model)
        ),
    );
    let frame = Frame::noise("RGB", (90, 70));
    let made =
        pipeline.run(&[with_regions(frame.sample(), 0, &[("", (5, 3, 71, 50), "")])]).unwrap();
    let chain = "cudaletterbox width=16 crop=<5,3,71,50> fit=cover cover-size=20 rounding=down interpolation=antialias-cubic \
                 mean=<0.4,0.5,0.6> std=<0.2,0.3,0.4>";
    Frame::from_sample(&made[0]).assert_equals(&expected(&frame, chain, "float32"), "the crop");
    assert!(
        pipeline
            .named::<gst::Element>("crop")
            .property::<String>("active-preset")
            .contains("config.json")
    );
}

fn a_wrong_model_or_input_is_an_error(backend: Backend) {
    let (classifier, detector) =
        (colour_classifier(1.0), Model::new(json!({"kind": "end2end", "size": [32, 32]})));
    let labels = classifier.folder.path().join("labels.txt");
    std::fs::write(&labels, "a\nb\nc\nd\ne\nf\n").unwrap();
    let frame = with_regions(Frame::noise("RGB", (9, 9)).sample(), 0, &[("", (0, 0, 9, 9), "")]);
    for (chain, cause) in [
        (
            format!("cudaletterbox ! {} ! cudaclassify", infer(&classifier)),
            "must come from cudacrop",
        ),
        (format!("cudacrop ! {} ! cudaclassify", infer(&detector)), "a detector needs cudaboxes"),
        (
            format!("cudacrop ! {} ! cudaclassify labels={}", infer(&classifier), labels.display()),
            "6",
        ),
        (format!("cudacrop ! {} ! cudaregions2json", infer(&classifier)), "put cudaclassify"),
        (format!("cudacrop ! {} ! cudarestore", infer(&classifier)), "put cudaclassify"),
        ("cudacrop ! cudaappinfer".into(), "has no model"),
    ] {
        Pipeline::around(backend, &chain).assert_refuses(&frame, cause);
    }
}
