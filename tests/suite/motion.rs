//! `cudamotion` against its documented arithmetic, and what that is meant to do.

use gst::prelude::*;

use crate::support::*;

trials! {
    #![Pixels, Sweep]
    EachBackend => [
        every_format_and_scale_follows_the_arithmetic,
        every_property_follows_it_and_keeps_the_model,
        noisy_pixels_need_more,
        a_jump_is_a_scene_change_and_then_settles,
        a_drifting_exposure_is_no_motion,
        new_caps_and_a_flush_reset_the_model,
        bad_rectangles_are_refused,
    ],
}

/// Grain of growing strength on a fixed scene, a patch that wanders, and a cut at frame 6.
pub fn scene(format: &str, size: (u32, u32), index: usize) -> Frame {
    let mut frame = Frame::seeded(format, size, (index / 6) as u64);
    let (count, mut random) = (frame.bytes.len(), fastrand::Rng::with_seed(index as u64));
    for (at, byte) in frame.bytes.iter_mut().enumerate() {
        let level = if index < 6 { *byte / 4 } else { 128 + *byte / 4 };
        let is_patch = (at + count - index * count / 13 % count) % count < count / 9;
        *byte = if is_patch { 255 } else { level + random.u8(..=(at % 60) as u8) };
    }
    frame
}

fn moving(mask: &Frame) -> usize {
    mask.bytes.iter().filter(|&&level| level > 0).count()
}

/// Gives how many pixels moved.
#[track_caller]
fn assert_follows(pipeline: &Pipeline, input: &Frame, chain: &str, index: usize) -> usize {
    let made = Frame::from_sample(&pipeline.exchange(&input.sample()));
    let ask = if index == 0 { expected } else { expected_next };
    made.assert_equals(&ask(input, chain, "GRAY8"), &format!("frame {index} of {input} ! {chain}"));
    moving(&made)
}

fn playing(backend: Backend, chain: &str) -> Pipeline {
    let pipeline = Pipeline::around(backend, chain);
    pipeline.play().unwrap();
    pipeline
}

fn every_format_and_scale_follows_the_arithmetic(backend: Backend) {
    let formats = YUV_FORMATS.into_iter().chain(OTHER_FORMATS).chain(RGB_FORMATS);
    let by_format = formats.map(|format| (format, (67, 21), "2 scene-change=1"));
    let by_scale = ["1", "0.5", "3", "0.25", "16"]
        .into_iter()
        .flat_map(|scale| [(1, 1), (64, 8), (301, 39)].map(|size| ("NV12", size, scale)));
    for (format, size, scale) in by_format.chain(by_scale) {
        let chain = format!("cudamotion scale={scale} threshold=1.5 min-difference=3");
        let pipeline = playing(backend, &chain);
        let frames = (0..9)
            .map(|index| assert_follows(&pipeline, &scene(format, size, index), &chain, index));
        assert!(frames.sum::<usize>() > 0 || size.0 < 65, "{format} {scale}");
    }
}

fn every_property_follows_it_and_keeps_the_model(backend: Backend) {
    let (pipeline, mut chain) = (playing(backend, "cudamotion"), "cudamotion".to_owned());
    let changes = [
        ("threshold", "0"),
        ("exclude", "<<3,1,20,7>,<60,15,999,999>>"),
        ("learning-rate", "1"),
        ("min-difference", "1"),
        ("threshold", "32"),
        ("scene-change", "1"),
        ("learning-rate", "0"),
        ("exclude", "<0,0,9,9>"),
        ("threshold", "2.3"),
    ];
    for index in 0..3 * changes.len() {
        if index % 3 == 2 {
            let (name, value) = changes[index / 3];
            pipeline.ours()[0].set_property_from_str(name, value);
            chain += &format!(" {name}={value}");
        }
        assert_follows(&pipeline, &scene("GRAY8", (75, 40), index), &chain, index);
    }
}

fn picture(level: impl FnMut(usize) -> u8) -> Frame {
    Frame::new("GRAY8", (64, 32), (0..64 * 32).map(level).collect())
}

fn noisy_pixels_need_more(backend: Backend) {
    let (pipeline, mut random) = (playing(backend, "cudamotion"), fastrand::Rng::with_seed(1));
    let is_leaves = |at: usize| at % 64 < 32;
    let mut mask_of = |rise: u8| {
        let frame = picture(|at| {
            let risen = if at < 64 * 8 { rise } else { 0 };
            risen + if is_leaves(at) { random.u8(70..130) } else { 100 }
        });
        Frame::from_sample(&pipeline.exchange(&frame.sample()))
    };
    let still: Vec<_> = (0..100).map(|_| moving(&mask_of(0))).collect();
    assert!(still[60..].iter().sum::<usize>() < 5, "{still:?}");
    let (slight, strong) = (mask_of(25), mask_of(120));
    let in_leaves = (0..64 * 8).filter(|&at| is_leaves(at) && slight.bytes[at] > 0).count();
    assert!(in_leaves < 10 && moving(&slight) - in_leaves == 32 * 8, "{in_leaves}");
    assert_eq!(moving(&strong), 64 * 8);
}

/// The count of moving pixels in each frame, and the times of the scene changes.
fn outcome(backend: Backend, frames: impl Iterator<Item = Frame>) -> (Vec<usize>, Vec<u64>) {
    let on_device = if backend == Backend::Cuda { CUDA_VIDEO } else { "video/x-raw" };
    let pipeline = Pipeline::around(backend, &format!("cudamotion ! {on_device}"));
    let (sender, changes) = std::sync::mpsc::channel();
    pipeline.bus().unwrap().set_sync_handler(move |_, message| {
        if let Some(fields) = message.structure().filter(|it| it.get("scene-change") == Ok(true)) {
            sender.send(fields.get::<u64>("pts").unwrap()).unwrap();
        }
        gst::BusSyncReply::Pass
    });
    let timed = frames.zip(0..).map(|(frame, index)| {
        let mut buffer = frame.buffer();
        buffer.make_mut().set_pts(gst::ClockTime::from_nseconds(index));
        frame.sample_of(buffer)
    });
    let masks = pipeline.run(&timed.collect::<Vec<_>>()).unwrap();
    (
        masks.iter().map(|mask| moving(&Frame::from_sample(mask))).collect(),
        changes.try_iter().collect(),
    )
}

fn a_jump_is_a_scene_change_and_then_settles(backend: Backend) {
    let frames = (0..12).map(|index| {
        let jump = if (4..11).contains(&index) { 80 } else { 0 };
        picture(|at| if index == 9 && at < 10 { 0 } else { (at % 64) as u8 + 50 + jump })
    });
    assert_eq!(outcome(backend, frames), (vec![0, 0, 0, 0, 0, 0, 0, 0, 0, 10, 0, 0], vec![4, 11]));
}

fn a_drifting_exposure_is_no_motion(backend: Backend) {
    let level = |index: u8| 200 - 7 * index.saturating_sub(60);
    let frames = (0..80).map(|index| picture(|at| level(index) + (at % 32) as u8));
    assert_eq!(outcome(backend, frames), (vec![0; 80], vec![]));
}

fn new_caps_and_a_flush_reset_the_model(backend: Backend) {
    let pipeline = playing(backend, "cudamotion");
    let moved = |frame: &Frame| moving(&Frame::from_sample(&pipeline.exchange(&frame.sample())));
    let (empty, mut spot) = (picture(|_| 0), picture(|at| if at < 10 { 200 } else { 0 }));
    assert_eq!([moved(&empty), moved(&spot)], [0, 10]);
    let source = pipeline.named::<gst::Element>("source");
    assert!(source.send_event(gst::event::FlushStart::new()));
    assert!(source.send_event(gst::event::FlushStop::new(true)));
    assert_eq!([moved(&spot), moved(&empty), moved(&empty)], [0, 10, 10]);
    (spot.pixel_aspect, spot.bytes[20]) = ((2, 1), 200);
    assert_eq!([moved(&spot), moved(&spot)], [0, 0]);
}

fn bad_rectangles_are_refused(backend: Backend) {
    for (value, cause) in [
        ("<1,2,3>", "must be up to 256 of <x,y,width,height>"),
        ("<<1,2,3>,<1,2,3,4,5>>", "must be up to 256"),
        ("<<-1,2,3,4>>", "in whole pixels"),
        ("<<64,0,3,4>>", "outside the frame of 64x32"),
    ] {
        Pipeline::around(backend, &format!("cudamotion exclude=\"{value}\""))
            .assert_refuses(&picture(|_| 0).sample(), cause);
    }
}
