//! `cudatrack` in pipelines. The core crate tests how it follows objects.

use gst::prelude::*;
use gst_video::VideoRegionOfInterestMeta;
use serde_json::{Value, json};

use crate::replay::{around, line, replay};
use crate::support::models::{Model, add_region, lines_of};
use crate::support::*;

trials! {
    Nothing => [
        cameras_are_independent_and_no_number_is_reused,
        properties_pick_the_classes_and_the_age,
        a_replay_is_tracked_afresh,
        anyones_region_metas_are_tracked_in_place,
        a_seek_ends_all_tracks,
    ],
    EachBackend => [weak_boxes_only_keep_tracks_alive, skipped_frames_get_predicted_boxes],
}

fn tracks_of(line: &Value) -> Vec<Option<u64>> {
    line["regions"].as_array().unwrap().iter().map(|region| region["track"].as_u64()).collect()
}

fn cameras_are_independent_and_no_number_is_reused(_: Backend) {
    let pipeline = around("cudatrack");
    for first in [1, 3] {
        // The same place, an hour apart.
        let lines =
            (0..20).map(|it| line(it as u32 % 2, it / 2 + it % 2 * 36_000, &[(500.0, 500.0)]));
        for (index, line) in replay(&pipeline, lines).iter().enumerate() {
            assert_eq!(tracks_of(line), [Some(first + index as u64 % 2)]);
        }
        pipeline.set_state(gst::State::Null).unwrap();
    }
}

fn properties_pick_the_classes_and_the_age(_: Backend) {
    let frames = (0..20).map(|frame| {
        let feet = [(200.0, 500.0), (800.0, 500.0)];
        let mut line = line(0, frame, if (5..15).contains(&frame) { &[] } else { &feet });
        line["regions"].get_mut(0).into_iter().for_each(|region| region["label"] = json!("dog"));
        line
    });
    for (options, wanted) in [
        ("", [Some(1), Some(2)]),
        ("max-age=900", [Some(3), Some(4)]),
        ("classes=<Person,cat>", [None, Some(1)]),
    ] {
        let lines = replay(&around(&format!("cudatrack {options}")), frames.clone());
        assert_eq!((lines.len(), tracks_of(&lines[19])), (20, wanted.into()), "{options}");
    }
}

fn a_replay_is_tracked_afresh(_: Backend) {
    let frames = (0..10).map(|frame| {
        let mut line =
            line(0, frame, &[(300.0 + 10.0 * frame as f64, 500.0)][..usize::from(frame % 3 < 2)]);
        line["skipped"] = json!(frame % 3 == 2);
        line
    });
    let once = replay(&around("cudatrack"), frames);
    assert!(once[8]["regions"][0]["predicted"] == true && tracks_of(&once[8]) == [Some(1)]);
    assert_eq!(replay(&around("cudatrack"), once.clone()), once);
}

fn anyones_region_metas_are_tracked_in_place(backend: Backend) {
    let frame = Frame::filled("GRAY8", (200, 100), 0);
    let inputs = ["car", "car", "truck"].into_iter().zip(0..).map(|(label, step)| {
        let mut buffer = frame.buffer();
        buffer.make_mut().set_pts(gst::ClockTime::from_mseconds(40 * u64::from(step)));
        add_region(&mut buffer, label, (10 + 2 * step, 10, 40, 30), "");
        add_region(&mut buffer, "dog", (120, 50, 20, 20), "confidence=0.9,colour=brown");
        let mut first =
            buffer.make_mut().iter_meta_mut::<VideoRegionOfInterestMeta>().next().unwrap();
        first.set_id(5);
        first.add_param(gst::Structure::new_empty("other"));
        frame.sample_of(buffer)
    });
    let inputs = Vec::from_iter(inputs);
    for chain in
        ["cudatrack ! videoconvert", "cudaletterbox width=200 height=200 ! video/x-raw ! cudatrack"]
    {
        let output = run(backend, chain, &inputs).unwrap()[2].buffer_owned().unwrap();
        let [car, dog] = &Vec::from_iter(output.iter_meta::<VideoRegionOfInterestMeta>())[..]
        else {
            panic!()
        };
        let [of_car, of_dog] = [car, dog].map(|meta| meta.param("detection").unwrap());
        assert_eq!(
            (car.roi_type(), car.id(), car.rect().0, car.param("other").is_some()),
            ("car", 5, 14, true)
        );
        assert_eq!([of_car.get("track"), of_dog.get("track")], [Ok(1_u64), Ok(2)]);
        assert_eq!(of_dog.get("colour"), Ok("brown"));
    }
    let untouched =
        inputs[2].buffer().unwrap().iter_meta::<VideoRegionOfInterestMeta>().next().unwrap();
    assert_eq!((untouched.roi_type(), untouched.params().count()), ("truck", 1));
}

fn a_seek_ends_all_tracks(backend: Backend) {
    let source = "videotestsrc pattern=white ! video/x-raw,format=GRAY8,width=32,height=32";
    let rest = "cudablobs ! cudatrack ! cudarules ! cudaregions2json ! appsink name=sink sync=false max-buffers=1";
    let pipeline = Pipeline::new(backend, &format!("{source} ! {rest}"));
    pipeline.play().unwrap();
    assert_eq!(tracks_of(&lines_of(&pipeline.pull())[0]), [Some(1)]);
    pipeline.seek_simple(gst::SeekFlags::FLUSH, gst::ClockTime::from_mseconds(200)).unwrap();
    let event =
        |kind, track| json!({"type": kind, "rule": "frame", "track": track, "label": "blob"});
    assert_eq!(
        lines_of(&pipeline.pull())[0]["events"],
        json!([event("exit", 1), event("enter", 2)])
    );
}

/// It finds a car as confidently as the picture is bright, and always a faint bus.
pub fn detector() -> Model {
    let graph = "faint (float[1, 3, 64, 64] image) => (float[1, 2, 6] found) {
        level = ReduceMean(image)
        where = Constant<value = float[1, 2, 6] {0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0}>()
        rest = Constant<value = float[1, 2, 6] {4, 4, 24, 24, 0, 0, 40, 40, 60, 60, 0.15, 1}>()
        score = Mul(level, where)
        found = Add(score, rest)
    }";
    Model::new(json!({"kind": "text", "graph": graph, "names": ["car", "bus"]}))
}

/// Ten frames a second, of those grey levels.
pub fn frames_of(levels: impl IntoIterator<Item = u8>) -> Vec<gst::Sample> {
    let sample = |(level, index): (u8, u64)| {
        let frame = Frame::filled("RGB", (64, 64), level);
        let mut buffer = frame.buffer();
        buffer.make_mut().set_pts(gst::ClockTime::from_mseconds(100 * index));
        frame.sample_of(buffer)
    };
    levels.into_iter().zip(0..).map(sample).collect()
}

fn weak_boxes_only_keep_tracks_alive(backend: Backend) {
    let (model, inputs) =
        (detector(), frames_of([230; 3].into_iter().chain([51; 25]).chain([230])));
    let regions = |rest: &str| {
        let chain =
            format!("cudaletterbox ! {} ! cudaboxes ! {rest} ! cudaregions2json", model.element());
        let lines =
            Vec::from_iter(run(backend, &chain, &inputs).unwrap().iter().flat_map(lines_of));
        Vec::from_iter(lines.iter().map(tracks_of))
    };
    for rest in ["cudatrack", "queue ! cudarestore ! cudatrack", "cudatrack ! cudarestore"] {
        assert_eq!(regions(rest), [[Some(1)]; 29], "{rest}");
    }
    // A branch beside the tracker's sees none of them.
    for rest in ["identity", "tee name=t ! queue ! cudatrack ! fakesink async=false t. ! queue"] {
        assert_eq!(regions(rest).concat(), [None; 4], "{rest}");
    }
}

fn skipped_frames_get_predicted_boxes(backend: Backend) {
    let model = detector();
    let ahead =
        format!("cudaletterbox ! cudagate hold=0 refresh=3000 ! {} ! cudaboxes", model.element());
    for rest in ["cudatrack", "cudarestore ! cudatrack", "cudatrack ! cudarestore"] {
        let outputs =
            run(backend, &format!("{ahead} ! {rest} ! cudaregions2json"), &frames_of([230; 70]));
        let lines = Vec::from_iter(outputs.unwrap().iter().flat_map(lines_of));
        assert!((65..69).contains(&lines.iter().filter(|line| line["skipped"] == true).count()));
        for line in lines {
            let mut wanted = json!({"label": "car", "x": 4.0, "y": 4.0, "width": 20.0, "height": 20.0, "track": 1});
            wanted["confidence"] = line["regions"][0]["confidence"].clone();
            line.get("skipped").inspect(|&skipped| wanted["predicted"] = skipped.clone());
            assert_eq!(line["regions"], json!([wanted]), "{rest}");
        }
    }
}
