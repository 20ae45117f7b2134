//! `cudainfer` on batches: chunks, empty slots, tuning, and the thread that pushes its outputs.

use gst::prelude::*;
use serde_json::json;

use crate::infer::{assert_saw, echo, field, graph, memory, on_gpu};
use crate::support::cameras::{Rig, SINK};
use crate::support::models::{Model, lines_of};
use crate::support::*;

trials! {
    EachBackend => [
        any_model_serves_any_number_of_cameras,
        only_filled_slots_are_run_and_the_rest_is_zero,
        outputs_with_no_batch_axis_get_one,
        a_flat_list_is_renumbered,
        an_output_of_the_whole_batch_is_not_split,
        many_cameras_share_128_slots,
        downstreams_refusal_reaches_the_bus,
    ],
    WholeGpu if on_gpu() => [
        tuning_agrees_with_the_plain_way_and_is_remembered,
        a_model_runs_on_while_others_are_tuned_and_dropped,
    ],
}

fn rig(backend: Backend, cameras: u32, model: &Model, rest: &str) -> Rig {
    Rig::new(
        backend,
        &Vec::from_iter(0..cameras),
        false,
        &format!("! {} {rest} ! {SINK}", model.element()),
    )
}

/// Cameras with no frame among `frames` end.
fn exchange(rig: &Rig, frames: &[Frame], milliseconds: u64) -> gst::Sample {
    rig.cameras[frames.len()..].iter().for_each(|camera| camera.end());
    for (camera, frame) in rig.cameras.iter().zip(frames) {
        camera.push(&frame.sample(), milliseconds).unwrap();
    }
    rig.pull()
}

fn stat<T: for<'a> glib::value::FromValue<'a> + 'static>(rig: &Rig, name: &str) -> T {
    rig.named::<gst::Element>("infer").property::<gst::Structure>("stats").get(name).ok().unwrap()
}

fn noise(count: u32, round: u64) -> Vec<Frame> {
    (0..count).map(|seed| Frame::seeded("I420", (40, 30), 100 * round + u64::from(seed))).collect()
}

fn any_model_serves_any_number_of_cameras(backend: Backend) {
    for (batch, cameras) in [("1", 11), ("5", 3), ("5", 12), ("n", 3), ("n", 21)] {
        let model = echo("float16", &format!("{batch}, 3, 16, 24"));
        let rig = rig(backend, cameras, &model, "");
        for round in 0..3 {
            let frames = noise(cameras, round);
            let output = exchange(&rig, &frames, 40 * round);
            assert_eq!(
                field(&output, "dimensions"),
                format!("24:16:3:{cameras},3:{cameras},{cameras}")
            );
            assert_saw(&output, &Vec::from_iter(&frames), "width=24 height=16", "float16");
        }
    }
}

fn only_filled_slots_are_run_and_the_rest_is_zero(backend: Backend) {
    let model = echo("uint8", "2, 3, 16, 24");
    let rig = rig(backend, 9, &model, "");
    for (round, filled) in (0..).zip([9, 9, 9, 3, 1]) {
        let frames = noise(filled, round);
        let output = exchange(&rig, &frames, 40 * round);
        assert_saw(&output, &Vec::from_iter(&frames), "width=24 height=16", "uint8");
        for index in 0..3 {
            let bytes = memory(&output, index);
            assert!(bytes[bytes.len() / 9 * filled as usize..].iter().all(|&byte| byte == 0));
        }
    }
    assert_eq!(["pictures", "slots"].map(|name| stat::<u64>(&rig, name)), [31, 36]);
}

fn floats(sample: &gst::Sample, index: usize) -> Vec<f32> {
    bytemuck::pod_collect_to_vec(&memory(sample, index))
}

fn greys(levels: &[u8]) -> Vec<Frame> {
    levels.iter().map(|&level| Frame::filled("RGB", (8, 8), level)).collect()
}

fn outputs_with_no_batch_axis_get_one(backend: Backend) {
    let model = graph(
        "g (uint8[1, 3, 8, 8] a) => (float[3] b, float c) {
            f = Cast<to = 1>(a)
            b = ReduceMax<keepdims = 0, axes = [0, 2, 3]>(f)
            c = ReduceMin<keepdims = 0>(f)
        }",
    );
    let output = exchange(&rig(backend, 2, &model, ""), &greys(&[7, 9]), 0);
    assert_eq!(field(&output, "dimensions"), "3:2,2");
    assert_eq!(
        [floats(&output, 0), floats(&output, 1)].concat(),
        [7.0, 7.0, 7.0, 9.0, 9.0, 9.0, 7.0, 9.0]
    );
}

/// As YOLOv7's: a row for each picture that is not black, with its level as the box's right edge.
fn a_flat_list_is_renumbered(backend: Backend) {
    for batch in ["1", "3", "n"] {
        let model = graph(&format!(
            "g (uint8[{batch}, 3, 8, 8] a) => (float[?, 7] output) {{
                f = Cast<to = 1>(a)
                levels = ReduceMax<keepdims = 0, axes = [1, 2, 3]>(f)
                found = NonZero(levels)
                picked = Transpose(found)
                right = Gather(levels, picked)
                owner = Cast<to = 1>(picked)
                first = Constant<value = float[1, 7] {{1, 0, 0, 0, 0, 0, 0}}>()
                fourth = Constant<value = float[1, 7] {{0, 0, 0, 1, 0, 0, 0}}>()
                rest = Constant<value = float[1, 7] {{0, 0, 0, 0, 4, 2, 0.9}}>()
                owners = Mul(owner, first)
                rights = Mul(right, fourth)
                output = Sum(owners, rights, rest)
            }}"
        ));
        let levels = [3, 0, 5, 6, 7, 0, 2, 4, 0, 0, 8];
        let rig = rig(backend, 11, &model, "! cudaboxes ! cudaregions2json");
        for (round, levels) in (0..).zip([&levels[..], &levels[..4]]) {
            let widths = |line: &serde_json::Value| {
                Vec::from_iter(
                    line["regions"]
                        .as_array()
                        .unwrap()
                        .iter()
                        .map(|it| it["width"].as_f64().unwrap()),
                )
            };
            let wanted =
                levels.iter().map(|&level| Vec::from_iter((level > 0).then_some(f64::from(level))));
            let lines = lines_of(&exchange(&rig, &greys(levels), 40 * round));
            assert_eq!(Vec::from_iter(lines.iter().map(widths)), Vec::from_iter(wanted), "{batch}");
        }
    }
}

fn an_output_of_the_whole_batch_is_not_split(backend: Backend) {
    let peak = |batch| {
        graph(&format!(
            "g (uint8[{batch}, 3, 8, 8] a) => (float[1, 3, 1, 1] b) {{
                f = Cast<to = 1>(a)
                b = ReduceMax<axes = [0, 2, 3]>(f)
            }}"
        ))
    };
    let levels = greys(&[1, 2, 3, 4, 5, 6, 7, 8, 99, 10]);
    for model in ["n", "10"].map(peak) {
        assert_eq!(floats(&exchange(&rig(backend, 10, &model, ""), &levels, 0), 0), [99.0; 3]);
    }
    let model = peak("4");
    Pipeline::around(backend, &format!("cudabatch batch-size=2 ! {}", model.element()))
        .assert_refuses(&levels[0].sample(), "use cudabatch with no batch-size");
}

fn many_cameras_share_128_slots(backend: Backend) {
    let model = echo("uint8", "n, 3, 8, 8");
    for (asked, between, slots) in [(0, "", 128), (0, "cudagate !", 128), (200, "", 200)] {
        let rest = format!("batch-size={asked} ! {between} {} ! {SINK}", model.element());
        let rig = Rig::new(backend, &Vec::from_iter(0..300), false, &rest);
        let output = exchange(&rig, &greys(&[9]), 0);
        assert!(field(&output, "dimensions").starts_with(&format!("8:8:3:{slots},")), "{rest}");
    }
}

/// The push of the last buffer fails after the element has taken it.
fn downstreams_refusal_reaches_the_bus(backend: Backend) {
    let model = echo("uint8", "1, 3, 8, 8");
    for frames in [1, 30] {
        let pipeline = Pipeline::around(backend, &format!("cudaletterbox ! {}", model.element()));
        let output = pipeline.named::<gst::Element>("infer").static_pad("src").unwrap();
        output.add_probe(gst::PadProbeType::BUFFER, |_, probe| {
            probe.flow_res = Err(gst::FlowError::NotNegotiated);
            gst::PadProbeReturn::Handled
        });
        let failure = pipeline.run(&vec![greys(&[9])[0].sample(); frames]).unwrap_err();
        assert_eq!(failure.ours.len() + failure.others.len(), 1, "{failure:?}");
    }
}

fn tuning_agrees_with_the_plain_way_and_is_remembered(backend: Backend) {
    let model = Model::new(json!({"kind": "convolutions"}));
    let (cache, frames) = (model.folder.path().join("cache"), noise(20, 0));
    let run = |backend, properties: &str| {
        let rig =
            rig(backend, 20, &model, &format!("engine-cache={} {properties}", cache.display()));
        let output = floats(&exchange(&rig, &frames, 0), 0);
        (output, stat::<u32>(&rig, "lanes"), ["graphs", "nhwc"].map(|it| stat::<bool>(&rig, it)))
    };
    let wanted = run(Backend::Cpu, "").0;
    let agrees = |made: &[f32]| made.iter().zip(&wanted).all(|(a, b)| (a - b).abs() < 0.01);
    let (made, lanes, ways) = run(backend, "tune=false");
    assert!(agrees(&made) && (lanes, ways) == (1, [false; 2]) && !cache.exists());
    let (made, _, [graphs, _]) = run(backend, "");
    assert!(agrees(&made) && graphs);

    let [file] = &files_under(&cache)[..] else { panic!("one model has one file") };
    let text = r#"{"version":1,"nhwc":true,"fused-bias":false,"graphs":false,"lanes":3}"#;
    std::fs::write(file, text).unwrap();
    let (made, lanes, ways) = run(backend, "");
    assert!(agrees(&made) && (lanes, ways) == (3, [false, true]));
}

fn a_model_runs_on_while_others_are_tuned_and_dropped(backend: Backend) {
    // ONNX Runtime copies a constant output synchronously, which fails during any capture.
    let steady =
        graph("g (float[1, 3, 8, 8] a) => (float[1] b) { b = Constant<value = float[1] {7}>() }");
    let pipeline = Pipeline::around(backend, &format!("cudaletterbox ! {}", steady.element()));
    pipeline.play().unwrap();
    let come_and_go = || {
        let model = Model::new(json!({"kind": "convolutions"}));
        for round in 0..3 {
            let cache = format!("engine-cache={}/{round}", model.folder.path().display());
            let rig = rig(backend, 1, &model, &cache);
            exchange(&rig, &noise(1, round), 0);
            assert!(stat::<bool>(&rig, "graphs"));
        }
    };
    let frame = Frame::filled("RGB", (8, 8), 0).sample();
    std::thread::scope(|scope| {
        let others = [(); 2].map(|()| scope.spawn(come_and_go));
        while !others.iter().all(|it| it.is_finished()) {
            assert_eq!(floats(&pipeline.exchange(&frame), 0), [7.0]);
        }
    });
}
