//! `cudagate`: what opens it, what it leaves in the tensor, and what becomes of skipped frames.

use std::time::Duration;

use gst::prelude::*;
use serde_json::json;

use crate::support::cameras::*;
use crate::support::models::{Model, lines_of};
use crate::support::*;

trials! {
    EachBackend => [
        #[Pixels] small_slow_and_faint_things_open_it,
        #[Pixels] noise_pulses_exposure_and_shake_do_not,
        #[Pixels] every_kind_of_tensor_is_read_as_levels,
        #[Pixels] exclude_and_min_area_are_in_source_pixels,
        #[Pixels] kept_slots_move_to_the_front,
        a_still_camera_is_refreshed_and_a_busy_one_keeps_to_its_rate,
        a_new_scene_a_new_size_and_a_flush_are_seen_at_once,
        skipped_frames_reach_json_and_their_branch,
        a_frames_regions_stay_with_the_slots_that_are_left,
        bad_input_and_properties_are_errors,
    ],
    Gpu => [#[Pixels] the_gpu_decides_as_the_cpu_does],
    // The stand-in's kernels would take the time that is meant for the model.
    EachBackendInPeace if !cuda::is_stand_in() => [under_overload_motion_goes_first_and_no_frame_is_lost],
}

const SIZE: (u32, u32) = (160, 96);
/// So that only motion opens it, and only for the frame that shows it.
const BARE: &str = "cudagate refresh=0 hold=0";

/// Patches of 16x16 with a gradient, as a level from 40 to 200.
fn ground(x: f64, y: f64) -> f64 {
    let patch = |x: f64| ((x / 16.0).floor() * 7.0 + (y / 16.0).floor() * 13.0).rem_euclid(5.0);
    // A pixel that straddles two patches has some of each.
    let part = x - x.floor();
    40.0 + 30.0 * (patch(x.floor()) * (1.0 - part) + patch(x.floor() + 1.0) * part) + y / 3.0
}

/// How much of a pixel a square covers, whose top left corner is at `left` and 40.
fn cover(x: f64, y: f64, left: f64, side: f64) -> f64 {
    let along = |at: f64, start: f64| ((at + 1.0).min(start + side) - at.max(start)).max(0.0);
    along(x, left) * along(y, 40.0)
}

fn picture(size: (u32, u32), mut level: impl FnMut(f64, f64) -> [f64; 3]) -> Frame {
    let pixels = (0..size.1).flat_map(|y| (0..size.0).map(move |x| (f64::from(x), f64::from(y))));
    Frame::new(
        "RGB",
        size,
        pixels.flat_map(|(x, y)| level(x, y).map(|it| it.round() as u8)).collect(),
    )
}

/// Ten frames a second.
fn film(count: u32, mut level: impl FnMut(f64, f64, f64) -> [f64; 3]) -> Vec<gst::Sample> {
    (0..count).map(|n| timed(&picture(SIZE, |x, y| level(n.into(), x, y)), 100 * n)).collect()
}

fn timed(frame: &Frame, milliseconds: u32) -> gst::Sample {
    let mut buffer = frame.buffer();
    buffer.make_mut().set_pts(gst::ClockTime::from_mseconds(milliseconds.into()));
    frame.sample_of(buffer)
}

fn keeps_slot(sample: &gst::Sample) -> bool {
    !slots_of(sample.buffer().unwrap())[0].has_field("skipped")
}

/// The numbers of the frames that keep their slot.
fn passing(backend: Backend, chain: &str, film: &[gst::Sample]) -> Vec<usize> {
    let made = run(backend, chain, film).unwrap();
    assert_eq!(made.len(), film.len());
    (0..made.len()).filter(|&index| keeps_slot(&made[index])).collect()
}

fn through(backend: Backend, gate: &str, film: &[gst::Sample]) -> Vec<usize> {
    passing(backend, &format!("cudaletterbox width=160 height=160 ! {gate}"), film)
}

fn small_slow_and_faint_things_open_it(backend: Backend) {
    for (what, side, contrast, speed, is_plain) in [
        ("small", 4.0, [100.0; 3], 1.0, false),
        ("slow", 12.0, [50.0; 3], 0.4, false),
        ("faint", 16.0, [25.0; 3], 2.0, false),
        ("as bright as the ground", 12.0, [45.0, -23.0, 0.0], 2.0, false),
        ("slow on a plain ground", 20.0, [100.0; 3], 0.3, true),
        ("large and faint", 56.0, [-30.0; 3], 1.0, false),
    ] {
        let film = film(40, |n, x, y| {
            let level = if is_plain { 100.0 } else { ground(x, y) };
            contrast.map(|it| level + it * cover(x, y, 10.0 + speed * n, side))
        });
        let passed = through(backend, "cudagate refresh=0", &film);
        assert!(passed.ends_with(&Vec::from_iter(15..40)), "{what}: {passed:?}");
    }
}

fn noise_pulses_exposure_and_shake_do_not(backend: Backend) {
    let mut random = fastrand::Rng::with_seed(24);
    let mut normal = move || (0..4).map(|_| random.f64() - 0.5).sum::<f64>() * 3_f64.sqrt();
    let grain = film(30, |_, x, y| [(); 3].map(|()| ground(x, y) + 15.0 * normal()));
    // Each key frame codes its blocks anew.
    let pulse = film(30, |n, x, y| {
        let block =
            ((x / 8.0).floor() * 31.0 + (y / 8.0).floor() * 17.0) * ((n / 10.0).floor() + 1.0);
        [ground(x, y) + block.rem_euclid(13.0) - 6.0; 3]
    });
    let exposure =
        film(30, |n, x, y| [1.0, 1.0, 1.2].map(|it| ground(x, y) * (1.3 - 0.02 * it * n)));
    let shake = film(30, |n, x, y| [ground(x + 0.8 * (n / 2.0).sin(), y); 3]);
    for (what, film) in
        [("grain", grain), ("pulse", pulse), ("exposure", exposure), ("shake", shake)]
    {
        assert_eq!(through(backend, BARE, &film), [0], "{what}");
    }
}

/// A plain ground, on which a square of 8 is so much brighter in frames 2 and 3, in one channel.
fn flash(levels: f64, channel: usize) -> Vec<gst::Sample> {
    film(6, |n, x, y| {
        let added = levels * cover(x, y, 32.0, 8.0) * f64::from((2.0..4.0).contains(&n));
        [0, 1, 2].map(|it| 100.0 + added * f64::from(it == channel || channel == 3))
    })
}

fn every_kind_of_tensor_is_read_as_levels(backend: Backend) {
    let imagenet = r#"mean="<0.485,0.456,0.406>" std="<0.229,0.124,0.425>""#;
    for (settings, fields, channel) in [
        ("", "types=float32", 0),
        (imagenet, "types=float16", 1),
        (imagenet, "types=float32,layout=nhwc", 2),
        ("divisor=1 channel-order=bgr", "types=float16,layout=nhwc", 0),
        ("", "types=uint8", 2),
        ("", "types=uint8,layout=nhwc", 1),
        ("", "types=float32,channels=1", 3),
    ] {
        // The odd width leaves rows unaligned.
        for width in [160, 163] {
            let chain = format!(
                "cudaletterbox width={width} height=96 scale-up=false align=top-left {settings} \
                 ! other/tensors,{fields} ! {BARE} threshold=20"
            );
            assert_eq!(passing(backend, &chain, &flash(18.0, channel)), [0], "{chain}");
            assert_eq!(passing(backend, &chain, &flash(26.0, channel)), [0, 2, 4], "{chain}");
        }
    }
}

fn exclude_and_min_area_are_in_source_pixels(backend: Backend) {
    for (properties, opens) in [
        ("min-area=64", true),
        ("min-area=65", false),
        ("exclude=\"<<32,40,8,8>>\"", false),
        ("exclude=\"<<0,0,160,40>,<40,0,500,500>,<0,48,160,48>,<900,900,5,5>>\"", true),
        ("exclude=\"<<0,0,160,96>>\"", false),
    ] {
        let chain = format!(
            "cudaletterbox width=320 height=320 interpolation=nearest ! {BARE} {properties}"
        );
        let wanted = if opens { &[0, 2, 4][..] } else { &[0] };
        assert_eq!(passing(backend, &chain, &flash(60.0, 3)), wanted, "{properties}");
    }
}

fn the_gpu_decides_as_the_cpu_does(backend: Backend) {
    let (mut random, mut outcomes) = (fastrand::Rng::with_seed(24), [0; 2]);
    for (size, fields) in [
        ("width=160 height=96", "types=float16"),
        ("width=101 height=77", "types=float32,layout=nhwc"),
        ("width=203 height=240", "types=uint8"),
        ("width=4 height=4", "types=float32"),
    ] {
        // Near each limit, so that a small difference in a sum would change a verdict.
        let film = film(60, |n, x, y| {
            let unrest = (n / 60.0).powi(2);
            let level =
                ground(x + unrest * (n / 3.0).sin(), y) * (1.0 + 0.1 * unrest * (n / 5.0).sin());
            let thing = -(30.0 + 1.5 * n) * cover(x, y, 20.0 + 1.5 * n, 9.0);
            [(); 3].map(|()| level + thing + 16.0 * (random.f64() - 0.5))
        });
        let chain = format!("cudaletterbox {size} ! other/tensors,{fields} ! {BARE} threshold=5");
        let wanted = passing(Backend::Cpu, &chain, &film);
        assert_eq!(passing(backend, &chain, &film), wanted, "{chain}");
        outcomes = [outcomes[0] + wanted.len() - 1, outcomes[1] + film.len() - wanted.len()];
    }
    assert!(outcomes.iter().all(|&count| count >= 15), "{outcomes:?}");
}

fn with_square(ground_level: f64, left: f64) -> Frame {
    picture(SIZE, |x, y| [ground_level + 100.0 * cover(x, y, left, 16.0); 3])
}

fn kept_slots_move_to_the_front(backend: Backend) {
    let settings = "width=80 height=48";
    let rig = Rig::new(backend, &[0, 1, 2, 3, 4], false, &format!("{settings} ! {BARE} ! {SINK}"));
    let mut places = [0.0; 5];
    for (round, moving) in
        [&[0, 1, 2, 3, 4][..], &[1, 3, 4], &[], &[0, 1], &[4], &[0, 2]].into_iter().enumerate()
    {
        moving.iter().for_each(|&source| places[source] += 20.0);
        let frames = [0, 1, 2, 3, 4].map(|it| with_square(20.0 * it as f64, places[it]));
        for (camera, frame) in rig.cameras.iter().zip(&frames) {
            camera.push(&frame.sample(), 40 * round as u64).unwrap();
        }
        let batch = rig.pull();
        let order = moving.iter().copied().chain((0..5).filter(|it| !moving.contains(it)));
        let wanted = Vec::from_iter(order.map(|source| (source as i32, 40 * round as u64)));
        assert_eq!(members_of(batch.buffer().unwrap()), wanted);
        for (tensor, &source) in split(&batch).iter().zip(moving) {
            let wanted = expected(&frames[source], &format!("cudaletterbox {settings}"), "float32");
            tensor.assert_equals(&wanted, "a kept slot");
        }
        let slots = skips_and_widths(&batch);
        assert!(slots[..moving.len()].iter().all(|it| *it == (false, 80)));
        assert!(slots[moving.len()..].iter().all(|it| *it == (true, 0)));
    }
}

/// Whether each entry is skipped, and the width of its content.
fn skips_and_widths(batch: &gst::Sample) -> Vec<(bool, i32)> {
    let read = |slot: gst::Structure| {
        let content = slot.get::<gst::Array>("content").unwrap();
        (slot.get("skipped") == Ok(true), content[2].get().unwrap())
    };
    slots_of(batch.buffer().unwrap()).into_iter().map(read).collect()
}

fn counts(gate: &gst::Element) -> [u64; 6] {
    let stats = gate.property::<gst::Structure>("stats");
    ["slots", "motion", "refresh", "still", "over-rate", "overload"]
        .map(|it| stats.get(it).unwrap())
}

fn a_still_camera_is_refreshed_and_a_busy_one_keeps_to_its_rate(backend: Backend) {
    let frames = [10.0, 60.0].map(|left| with_square(50.0, left));
    let [still, busy] = [1, 2]
        .map(|kinds| Vec::from_iter((0..60).map(|n| timed(&frames[n as usize % kinds], 100 * n))));
    for (properties, film, step, wanted) in [
        ("", &still, 20, [60, 1, 2, 57, 0, 0]),
        ("refresh=500", &still, 5, [60, 1, 11, 48, 0, 0]),
        ("", &busy, 1, [60, 60, 0, 0, 0, 0]),
        ("max-rate=2", &busy, 5, [60, 12, 0, 0, 48, 0]),
        ("max-rate=0.25", &busy, 40, [60, 2, 0, 0, 58, 0]),
        ("max-rate=0.25 refresh=1000", &still, 10, [60, 1, 5, 54, 0, 0]),
        ("motion=false max-rate=5", &still, 2, [60, 30, 0, 0, 30, 0]),
    ] {
        let chain = format!("cudaletterbox width=40 height=24 ! cudagate name=gate {properties}");
        let pipeline = Pipeline::around(backend, &chain);
        let made = Vec::from_iter(pipeline.run(film).unwrap().iter().map(keeps_slot));
        assert_eq!(made, Vec::from_iter((0..60).map(|n| n % step == 0)), "{properties}");
        assert_eq!(counts(&pipeline.named("gate")), wanted, "{properties}");
    }
}

fn a_new_scene_a_new_size_and_a_flush_are_seen_at_once(backend: Backend) {
    let pipeline =
        Pipeline::around(backend, "cudaletterbox width=40 height=40 ! cudagate max-rate=0.01");
    pipeline.play().unwrap();
    let (day, night, tall) =
        (with_square(120.0, 9.0), with_square(20.0, 9.0), Frame::filled("RGB", (50, 90), 20));
    let mut times = (0..).step_by(100);
    let mut passes = |frame| keeps_slot(&pipeline.exchange(&timed(frame, times.next().unwrap())));
    assert_eq!(
        [&day, &day, &night, &night, &tall, &tall].map(&mut passes),
        [true, false].repeat(3)[..]
    );
    let source = pipeline.named::<gst::Element>("source");
    source.send_event(gst::event::FlushStart::new());
    source.send_event(gst::event::FlushStop::new(true));
    assert_eq!([&tall, &tall].map(passes), [true, false]);
}

fn skipped_frames_reach_json_and_their_branch(backend: Backend) {
    let model = Model::new(json!({"kind": "end2end", "size": [64, 64], "sources": [SIZE]}));
    let found = model.wanted[0].as_array().unwrap().len();
    assert!(found > 0);
    let chain = format!("cudaletterbox ! {BARE} ! {} ! cudaboxes", model.element());
    let frames = [9.0, 60.0].map(|left| with_square(50.0, left));
    let film = Vec::from_iter((0..6).map(|n| timed(&frames[n as usize / 2 % 2], 100 * n)));
    for end in ["cudaregions2json", "cudarestore ! cudaregions2json"] {
        let pipeline = Pipeline::around(backend, &format!("{chain} ! {end}"));
        let lines = Vec::from_iter(pipeline.run(&film).unwrap().iter().flat_map(lines_of));
        let read = |line: &serde_json::Value| {
            (line["skipped"] == true, line["regions"].as_array().unwrap().len())
        };
        assert_eq!(
            Vec::from_iter(lines.iter().map(read)),
            [(false, found), (true, 0)].repeat(3),
            "{end}"
        );
        let stats = pipeline.named::<gst::Element>("infer").property::<gst::Structure>("stats");
        assert_eq!(stats.get("pictures"), Ok(3_u64));
    }
}

/// Two cameras stand in for the two tiles of one frame.
fn a_frames_regions_stay_with_the_slots_that_are_left(backend: Backend) {
    let rig = Rig::new(
        backend,
        &[0, 1],
        false,
        &format!("width=40 height=24 ! {BARE} ! cudaregions2json ! {SINK}"),
    );
    rig.batch.static_pad("src").unwrap().add_probe(gst::PadProbeType::BUFFER, |_, probe| {
        let batch = probe.buffer_mut().unwrap().make_mut();
        let mut slots = slots_of(batch);
        let region: gst::Structure =
            "region,label=gate,x=1.0,y=2.0,width=3.0,height=4.0".parse().unwrap();
        slots[0].set("regions", gst::Array::new([region]));
        ["source", "frame"].into_iter().for_each(|field| slots[1].set(field, 0));
        let mut meta =
            gst::meta::CustomMeta::from_mut_buffer(batch, "CudaVisionOriginMeta").unwrap();
        meta.mut_structure().set("slots", gst::Array::new(slots));
        gst::PadProbeReturn::Ok
    });
    for (round, (places, is_skipped)) in
        [([9, 9], false), ([9, 60], false), ([60, 60], false), ([60, 60], true)]
            .into_iter()
            .enumerate()
    {
        for (camera, left) in rig.cameras.iter().zip(places) {
            camera.push(&with_square(50.0, left.into()).sample(), 40 * round as u64).unwrap();
        }
        let [line] = &lines_of(&rig.pull())[..] else { panic!("a frame has one line") };
        assert_eq!(
            (line["skipped"] == true, &line["regions"][0]["label"]),
            (is_skipped, &json!("gate"))
        );
    }
}

fn bad_input_and_properties_are_errors(backend: Backend) {
    let frame = with_square(50.0, 9.0).sample();
    for (chain, cause) in [
        ("cudaletterbox ! cudagate exclude=\"<1,2,3>\"", "exclude is"),
        ("cudaletterbox width=3 ! cudagate", "from 4x4 to 4096x4096, but these are 3x3"),
    ] {
        Pipeline::around(backend, chain).assert_refuses(&frame, cause);
    }
    let tensor = convert_sample(backend, &frame, "cudaletterbox width=8 ! other/tensors");
    let with = |buffer: &gst::Buffer| {
        gst::Sample::builder().buffer(buffer).caps(&tensor.caps_owned().unwrap()).build()
    };
    let mut short = tensor.buffer().unwrap().copy();
    short.make_mut().replace_all_memory(gst::Memory::with_size(5));
    Pipeline::around(backend, "cudagate").assert_refuses(&with(&short), "has only 5");
    let bare = gst::Buffer::from_slice([0; 768]);
    Pipeline::around(backend, "cudagate")
        .assert_refuses(&with(&bare), "has no CudaVisionOriginMeta");
}

/// Four cameras with motion ask for 100 looks a second, of a model that manages 40.
fn under_overload_motion_goes_first_and_no_frame_is_lost(backend: Backend) {
    let cameras = (0..6).map(|source| {
        let pattern = if source < 4 { "snow" } else { "black" };
        format!("videotestsrc is-live=true pattern={pattern} ! video/x-raw,format=GRAY8,width=16,height=16,framerate=25/1 ! batch.sink_{source}")
    });
    let chain = "cudabatch name=batch width=16 ! cudagate name=gate refresh=500 ! fakesink";
    let pipeline =
        Pipeline::new(backend, &format!("{chain} {}", Vec::from_iter(cameras).join(" ")));
    let (gate, (sender, seen)) =
        (pipeline.named::<gst::Element>("gate"), std::sync::mpsc::channel());
    watch(&gate, "src", move |batch| {
        for slot in slots_of(batch) {
            let is_kept = !slot.has_field("skipped");
            std::thread::sleep(Duration::from_millis(25) * u32::from(is_kept));
            let _ = sender.send((slot.get::<i32>("source").unwrap() as usize, is_kept));
        }
    });
    pipeline.play().unwrap();
    // The backoff takes a while to settle, and a stall of the machine unsettles it.
    eventually("four seconds with all frames, and with looks by motion", || {
        let (mut frames, mut looks) = ([0; 6], [0; 6]);
        std::thread::sleep(Duration::from_secs(4));
        for (source, is_kept) in seen.try_iter() {
            frames[source] += 1;
            looks[source] += u32::from(is_kept);
        }
        eprintln!("{frames:?} frames, {looks:?} looks");
        frames.iter().all(|&count| count >= 95)
            && looks[..4].iter().all(|&count| count >= 18)
            && looks[4..].iter().all(|count| (3..=9).contains(count))
    });
    assert!(counts(&gate)[5] > 0);
}
