//! `cudabatch`'s tiles, through the gate, the merge and the tracker.

use gst::prelude::*;
use serde_json::{Value, json};

use crate::support::cameras::*;
use crate::support::models::{Model, Rect, assert_near, lines_of, scene};
use crate::support::*;

trials! {
    EachBackend => [
        #[Pixels] each_tile_equals_opencv,
        cameras_of_any_tiles_share_a_small_batch,
        the_batch_grows_for_new_tiles_unless_its_size_is_set,
        bad_tiles_are_errors,
        an_object_comes_out_once_and_whole_wherever_it_lies,
        only_the_tiles_that_move_pass_and_the_others_keep_their_tracks,
    ],
    WholeGpu if cuda::is_stand_in() => [filtered_tiles_are_one_launch],
}

const SMALL: &str = "width=40 height=24";
const RED: [u8; 3] = [255, 0, 0];

fn set(rig: &Rig, name: &str, value: &str) {
    rig.batch
        .dynamic_cast_ref::<gst::ChildProxy>()
        .unwrap()
        .set_child_property_from_str(name, value);
}

fn each_tile_equals_opencv(backend: Backend) {
    // Three tiles that share 0.19 make 2.62 of their width, and two make 1.81.
    let tiles =
        [0, 36].into_iter().flat_map(|y| [0, 41, 82].map(|x| format!("crop=<{x},{y},51,45>")));
    let crops = Vec::from_iter([String::new()].into_iter().chain(tiles));
    for (format, interpolation) in [
        ("NV12", "linear"),
        ("YUY2", "area"),
        ("P010_10LE", "antialias"),
        ("RGB", "antialias-cubic"),
    ] {
        let (frame, settings) =
            (Frame::noise(format, (133, 81)), format!("{SMALL} interpolation={interpolation}"));
        let rig = Rig::new(
            backend,
            &[4],
            false,
            &format!("{settings} tiles=<3,2> tile-overlap=0.19 ! {SINK}"),
        );
        rig.cameras[0].push(&frame.sample(), 0).unwrap();
        let batch = rig.pull();
        let firsts =
            slots_of(batch.buffer().unwrap()).into_iter().map(|it| it.get::<i32>("frame").ok());
        assert_eq!(Vec::from_iter(firsts), [vec![None], vec![Some(0); 6]].concat());
        for (slot, crop) in split(&batch).iter().zip(&crops) {
            slot.assert_equals(
                &expected(&frame, &format!("cudaletterbox {settings} {crop}"), "float32"),
                crop,
            );
        }
    }
}

fn filtered_tiles_are_one_launch(backend: Backend) {
    let rig = Rig::new(
        backend,
        &[0, 1],
        false,
        &format!("{SMALL} tiles=<2,2> interpolation=antialias ! {SINK}"),
    );
    let frames = [("NV12", 128), ("BGR", 90)]
        .map(|(format, side)| Frame::noise(format, (side, side)).cuda_sample(0, 16));
    let before = cuda::stand_in_count("cuLaunchKernel");
    rig.cameras.iter().zip(&frames).for_each(|(camera, frame)| _ = camera.push(frame, 0));
    assert_eq!(slots_of(rig.pull().buffer().unwrap()).len(), 10);
    assert_eq!(cuda::stand_in_count("cuLaunchKernel") - before, 1);
}

fn cameras_of_any_tiles_share_a_small_batch(backend: Backend) {
    let rig =
        Rig::new(backend, &[0, 1, 2], false, &format!("{SMALL} tiles=<2,1> batch-size=6 ! {SINK}"));
    set(&rig, "sink_1::tiles", "<1,1>");
    set(&rig, "sink_2::tiles", "<2,2>");
    for camera in &rig.cameras {
        (0..3).for_each(|frame| {
            _ = camera.push(&Frame::noise("NV12", (64, 64)).sample(), 40 * frame)
        });
        camera.end();
    }
    let batches =
        Vec::from_iter(rig.drain().unwrap().iter().map(|it| members_of(it.buffer().unwrap())));
    for (source, slots) in [(0, 3), (1, 1), (2, 5)] {
        let own = batches
            .iter()
            .map(|batch| Vec::from_iter(batch.iter().filter(|it| it.0 == source).map(|it| it.1)));
        assert_eq!(
            Vec::from_iter(own.filter(|it| !it.is_empty())),
            [0, 40, 80].map(|time| vec![time; slots])
        );
    }
}

fn the_batch_grows_for_new_tiles_unless_its_size_is_set(backend: Backend) {
    for size in [0, 4] {
        let rig = Rig::new(backend, &[0], false, &format!("{SMALL} batch-size={size} ! {SINK}"));
        let frame = Frame::noise("NV12", (64, 64)).sample();
        rig.cameras[0].push(&frame, 0).unwrap();
        rig.pull();
        set(&rig, "sink_0::tiles", "<2,2>");
        rig.cameras[0].push(&frame, 40).unwrap();
        rig.cameras[0].end();
        let slots = Vec::from_iter(
            rig.drain().unwrap().iter().map(|it| slots_of(it.buffer().unwrap()).len()),
        );
        let is_refused =
            rig.warnings().iter().any(|it| it.contains("take 5 slots, but batch-size is 4"));
        assert_eq!((slots, is_refused), if size == 0 { (vec![5], false) } else { (vec![], true) });
    }
}

fn bad_tiles_are_errors(backend: Backend) {
    for tiles in ["<3>", "<0,2>", "<2,17>", "<1.5,2>", "<a,b>"] {
        let pipeline = Pipeline::around(backend, &format!("cudabatch {SMALL} tiles={tiles}"));
        pipeline.assert_refuses(&Frame::noise("NV12", (8, 8)).sample(), "must be <columns,rows>");
    }
}

fn lines_after(backend: Backend, chain: &str, frames: impl Iterator<Item = Frame>) -> Vec<Value> {
    let timed = frames
        .zip(0..)
        .map(|(frame, index)| models::with_regions(frame.sample(), 100 * index, &[]));
    run(backend, &format!("{chain} ! cudaregions2json"), &Vec::from_iter(timed))
        .unwrap()
        .iter()
        .flat_map(lines_of)
        .collect()
}

fn an_object_comes_out_once_and_whole_wherever_it_lies(backend: Backend) {
    let model = Model::new(json!({"kind": "marker"}));
    // In one tile, in all four, cut by a seam, and larger than any tile.
    let places: [Rect; 4] =
        [(20, 30, 40, 50), (305, 170, 30, 20), (250, 40, 80, 60), (100, 60, 450, 250)];
    let chain =
        format!("cudabatch tiles=<2,2> interpolation=area ! {} ! cudaboxes", model.element());
    let lines =
        lines_after(backend, &chain, places.iter().map(|&it| scene((640, 360), &[(it, RED)])));
    assert_eq!(lines.len(), places.len());
    for (line, place) in lines.iter().zip(places) {
        let [region] = &line["regions"].as_array().unwrap()[..] else { panic!("{line}") };
        assert_near(region, place, 1.5);
    }
}

/// The marker is too small for the whole picture's pixels to hit it, and something blue moves elsewhere.
fn only_the_tiles_that_move_pass_and_the_others_keep_their_tracks(backend: Backend) {
    let model = Model::new(json!({"kind": "marker"}));
    let frames = (0..6).map(|step| {
        scene((640, 320), &[((41, 40, 1, 30), RED), ((420 + 30 * step, 200, 40, 40), [0, 0, 255])])
    });
    let chain = format!(
        "cudabatch tiles=<2,1> tile-overlap=0 interpolation=nearest ! cudagate name=gate refresh=0 hold=0 ! {} \
         ! cudaboxes ! cudatrack max-age=100",
        model.element()
    );
    let lines = lines_after(backend, &chain, frames);
    for (index, line) in lines.iter().enumerate() {
        let [region] = &line["regions"].as_array().unwrap()[..] else { panic!("{line}") };
        assert_near(region, (41, 40, 1, 30), 0.5);
        assert_eq!(
            (&region["track"], region["predicted"] == true, &line["skipped"]),
            (&json!(1), index > 0, &Value::Null)
        );
    }
    assert_eq!(lines.len(), 6);
}
