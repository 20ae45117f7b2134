//! `cudamotion`, `cudamorph` and `cudablobs` on the slots of a batch.

use gst::prelude::*;
use serde_json::json;

use crate::motion::scene;
use crate::support::cameras::*;
use crate::support::models::lines_of;
use crate::support::*;

trials! {
    EachBackend => [
        #[Pixels, Sweep, ReadsPadding] each_camera_has_its_own_background,
        #[Pixels, Sweep, ReadsPadding] each_slot_is_filtered_by_itself,
        #[Pixels] blobs_are_in_each_cameras_own_pixels,
        a_scene_change_names_its_camera,
        a_gate_may_leave_no_slot,
    ],
    WholeGpu if cuda::is_stand_in() => [launches_are_for_each_batch],
}

/// Sends a frame of each camera that has one. The others send a gap.
fn exchange(rig: &Rig, frames: &[Option<Frame>], round: u64) -> gst::Sample {
    let (time, length) =
        (gst::ClockTime::from_mseconds(40 * round), gst::ClockTime::from_mseconds(40));
    for (camera, frame) in rig.cameras.iter().zip(frames) {
        match frame {
            Some(frame) => _ = camera.push(&frame.sample(), time.mseconds()).unwrap(),
            None => {
                _ = camera.pad.push_event(gst::event::Gap::builder(time).duration(length).build())
            }
        }
    }
    rig.pull()
}

/// Each filled slot's camera and bytes.
fn slots(batch: &gst::Sample) -> impl Iterator<Item = (usize, Vec<u8>)> {
    let sources = members_of(batch.buffer().unwrap()).into_iter().map(|it| it.0 as usize);
    sources.zip(split(batch).into_iter().map(|slot| slot.bytes))
}

/// `frame` on black, with its top left corner at `left` and `top`.
fn placed(frame: &Frame, (width, height): (u32, u32), (left, top): (u32, u32)) -> Vec<u8> {
    let mut bytes = vec![0; (width * height) as usize];
    for (y, row) in (top..).zip(frame.bytes.chunks(frame.size().0 as usize)) {
        bytes[(y * width + left) as usize..][..row.len()].copy_from_slice(row);
    }
    bytes
}

fn each_camera_has_its_own_background(backend: Backend) {
    // The second kind of slot has rows that kernels cannot read or write in place.
    for (slot, sizes, align, scale) in [
        ((96, 40), [(96, 40), (32, 40), (96, 16)], "center", 1_u32),
        ((96, 40), [(96, 40), (32, 40), (96, 16)], "center", 2),
        ((75, 41), [(75, 41), (9, 30), (70, 7)], "top-left", 3),
        ((75, 41), [(75, 41), (9, 30), (70, 7)], "top-left", 4),
    ] {
        let chain = format!("cudamotion scale={scale} min-difference=3 threshold=1.5");
        let batching = format!("width={} height={} scale-up=false align={align}", slot.0, slot.1);
        let rig = Rig::new(
            backend,
            &[0, 1, 2],
            false,
            &format!("{batching} ! {chain} name=motion ! {SINK}"),
        );
        let mut seen = [(); 3].map(|()| Vec::new());
        for round in 0..10 {
            // The first camera is away for a while, so the others change their slots.
            let is_there = |source| source > 0 || !(3..5).contains(&round);
            let frame = |source: usize| {
                is_there(source).then(|| scene("GRAY8", sizes[source], round + source))
            };
            let (frames, changed) =
                ([0, 1, 2].map(frame), if round < 4 { "" } else { " threshold=2" });
            if round == 4 {
                rig.named::<gst::Element>("motion").set_property("threshold", 2.0);
            }
            for (source, mask) in slots(&exchange(&rig, &frames, round as u64)) {
                seen[source].push((
                    frames[source].clone().unwrap(),
                    format!("{chain}{changed}"),
                    mask,
                ));
            }
        }
        for (source, seen) in seen.iter().enumerate() {
            let margin =
                |slot: u32, own: u32| (slot - own) / 2 / scale * u32::from(align == "center");
            let corner = (margin(slot.0, sizes[source].0), margin(slot.1, sizes[source].1));
            for (index, (frame, chain, mask)) in seen.iter().enumerate() {
                let wanted =
                    if index == 0 { expected } else { expected_next }(frame, chain, "GRAY8");
                let wanted =
                    placed(&wanted, (slot.0.div_ceil(scale), slot.1.div_ceil(scale)), corner);
                assert!(*mask == wanted, "frame {index} of camera {source}, {batching} ! {chain}");
            }
            assert!(seen.len() >= 8 && (source > 0 || seen.iter().any(|it| it.2.contains(&255))));
        }
    }
}

fn each_slot_is_filtered_by_itself(backend: Backend) {
    for size in [(64, 37), (45, 9)] {
        for properties in [
            "operation=open",
            "operation=tophat kernel-size=9",
            "operation=gradient shape=ellipse kernel-size=7 threshold=90",
            "operation=dilate shape=line kernel-size=9 angle=30 border=reflect",
            "operation=erode weights=0,5,0/5,9,5/0,5,0",
            "steps=\"threshold 100; close rect 3x3; open ellipse 5x5\"",
            "steps=\"blackhat rect 5x5; threshold otsu; dilate rect 3x3\"",
        ] {
            let chain = format!("cudamorph {properties}");
            let rest =
                format!("width={} height={} batch-size=4 ! {chain} ! {SINK}", size.0, size.1);
            let rig = Rig::new(backend, &[0, 1, 2], false, &rest);
            let frames = [0, 1, 2].map(|seed| Some(Frame::seeded("GRAY8", size, seed)));
            let made = Vec::from_iter(slots(&exchange(&rig, &frames, 0)).map(|it| it.1));
            let wanted = frames.iter().flatten().map(|it| expected(it, &chain, "GRAY8").bytes);
            assert!(made == Vec::from_iter(wanted), "{rest}");
        }
    }
}

/// Grey, with white squares of 16 at those corners, and a speck that opening takes away.
fn squares(size: (u32, u32), corners: &[(u32, u32)]) -> Option<Frame> {
    let level = |at: u32| {
        let (x, y) = (at % size.0, at / size.0);
        let holds = |&(left, top): &(u32, u32)| {
            (left..left + 16).contains(&x) && (top..top + 16).contains(&y)
        };
        if corners.iter().any(holds) || (!corners.is_empty() && x < 2 && y < 2) { 255 } else { 80 }
    };
    Some(Frame::new("GRAY8", size, (0..size.0 * size.1).map(level).collect()))
}

fn boxes(line: &serde_json::Value) -> serde_json::Value {
    let edges = |it: &serde_json::Value| json!([it["x"], it["y"], it["width"], it["height"]]);
    line["regions"].as_array().unwrap().iter().map(edges).collect()
}

fn blobs_are_in_each_cameras_own_pixels(backend: Backend) {
    let chain = "cudamotion exclude=\"<<40,0,24,24>>\" ! cudamorph operation=open ! cudablobs";
    let rig = Rig::new(
        backend,
        &[0, 1, 2],
        false,
        &format!("width=64 height=64 ! {chain} ! cudaregions2json ! {SINK}"),
    );
    let sizes = [(128, 72), (72, 128), (64, 64)];
    exchange(&rig, &sizes.map(|size| squares(size, &[])), 0);
    let corners = [&[(100, 8), (44, 4), (20, 50)][..], &[(8, 100)], &[]];
    let lines = lines_of(&exchange(&rig, &[0, 1, 2].map(|it| squares(sizes[it], corners[it])), 1));
    let wanted = json!([
        [[100.0, 8.0, 16.0, 16.0], [20.0, 50.0, 16.0, 16.0]],
        [[8.0, 100.0, 16.0, 16.0]],
        []
    ]);
    assert_eq!(serde_json::Value::from_iter(lines.iter().map(boxes)), wanted);
}

fn a_scene_change_names_its_camera(backend: Backend) {
    let rig = Rig::new(backend, &[3, 7], false, &format!("width=32 ! cudamotion ! {SINK}"));
    for (round, level) in (0..).zip([50, 50, 200, 200]) {
        let frames = [50, level].map(|level| Some(Frame::filled("GRAY8", (32, 8), level)));
        // Mapping the masks waits for the GPU.
        assert!(slots(&exchange(&rig, &frames, round)).all(|(_, mask)| !mask.contains(&255)));
    }
    let bus = rig.bus().unwrap();
    let read =
        |it: gst::Message| it.structure().map(|it| (it.get("source").ok(), it.get("pts").ok()));
    let changes = Vec::from_iter(bus.iter_filtered(&[gst::MessageType::Element]).filter_map(read));
    assert_eq!(changes, [(Some(7), Some(gst::ClockTime::from_mseconds(80)))]);
}

fn a_gate_may_leave_no_slot(backend: Backend) {
    let chain =
        "cudagate hold=0 refresh=0 ! cudamotion scale=2 ! cudamorph operation=open ! cudablobs";
    let rig = Rig::new(
        backend,
        &[0, 1],
        false,
        &format!("width=64 ! {chain} ! cudaregions2json ! {SINK}"),
    );
    let square = json!([[8.0, 8.0, 16.0, 16.0]]);
    for (round, (corners, wanted)) in (0..).zip([
        (&[][..], json!([[0, null, []], [1, null, []]])),
        (&[], json!([[0, true, []], [1, true, []]])),
        (&[(8, 8)], json!([[1, null, square], [0, true, []]])),
    ]) {
        let batch = exchange(&rig, &[squares((64, 64), &[]), squares((64, 64), corners)], round);
        let read = |line: serde_json::Value| json!([line["source"], line["skipped"], boxes(&line)]);
        assert_eq!(serde_json::Value::from_iter(lines_of(&batch).into_iter().map(read)), wanted);
    }
}

fn launches_are_for_each_batch(backend: Backend) {
    let chain = "width=32 ! cudamotion ! cudamorph operation=open ! cudablobs min-area=4";
    let rig = Rig::new(backend, &Vec::from_iter(0..9), false, &format!("{chain} ! {SINK}"));
    let frames = [(); 9].map(|()| squares((32, 32), &[]));
    drop([0, 1, 2].map(|round| exchange(&rig, &frames, round)));
    let before = cuda::stand_in_count("cuLaunchKernel");
    exchange(&rig, &frames, 3);
    // One each for the letterbox, the motion and the opening, and five for the blobs.
    assert_eq!(cuda::stand_in_count("cuLaunchKernel") - before, 8);
}
