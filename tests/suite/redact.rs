//! `cudaredact`: its pixels against their formula, and what it hides where no model has looked.

use gst::prelude::*;
use serde_json::json;

use crate::support::models::{Model, Rect, scene, with_regions};
use crate::support::*;

trials! {
    EachBackend => [
        #[Pixels] blocks_hold_their_means_and_a_blur_blends_them,
        #[Pixels] only_the_region_changes_in_every_format,
        #[Pixels] classes_margins_masks_and_areas_say_what_is_hidden,
        a_track_that_is_missed_stays_hidden,
        behind_a_gate_it_fails_safe,
        a_name_that_the_model_lacks_hides_every_class,
        labels_are_judged_for_each_run_and_once_all_models_have_them,
        a_shared_frame_is_never_touched,
        bad_areas_are_errors,
    ],
    Gpu => [#[Pixels] the_backends_agree_on_overlapping_regions],
    WholeGpu if cuda::is_stand_in() => [it_is_one_launch],
}

type Regions<'a> = &'a [(&'a str, Rect, &'a str)];

/// On the GPU only if the frame leaves in CUDA memory.
fn all_after(backend: Backend, chain: &str, frames: &[gst::Sample]) -> Vec<Frame> {
    let caps = if backend == Backend::Cuda { CUDA_VIDEO } else { "video/x-raw" };
    run(backend, &format!("{chain} ! {caps}"), frames)
        .unwrap()
        .iter()
        .map(Frame::from_sample)
        .collect()
}

fn hidden(backend: Backend, settings: &str, frame: &Frame, regions: Regions<'_>) -> Frame {
    all_after(
        backend,
        &format!("cudaredact {settings}"),
        &[with_regions(frame.sample(), 0, regions)],
    )
    .remove(0)
}

fn places((width, height): (u32, u32)) -> impl Iterator<Item = (u32, u32)> {
    (0..height).flat_map(move |y| (0..width).map(move |x| (x, y)))
}

fn is_in((left, top, width, height): Rect, (x, y): (u32, u32)) -> bool {
    (left..left + width).contains(&x) && (top..top + height).contains(&y)
}

fn blocks_hold_their_means_and_a_blur_blends_them(backend: Backend) {
    let frame = Frame::noise("RGB", (150, 90));
    // A sixth of the longer side, made even.
    for (place @ (left, top, width, height), side) in
        [((7, 5, 131, 71), 22), ((140, 60, 10, 30), 6), ((0, 0, 3, 3), 4)]
    {
        let counts = [width, height].map(|length: u32| length.div_ceil(side));
        let mean = |column: u32, row: u32, channel: usize| {
            let block = (left + column * side, top + row * side, side, side);
            let inside = places(frame.size())
                .enumerate()
                .filter(|&(_, it)| is_in(block, it) && is_in(place, it));
            let levels =
                Vec::from_iter(inside.map(|(at, _)| f64::from(frame.bytes[3 * at + channel])));
            (levels.iter().sum::<f64>() / levels.len() as f64).round()
        };
        let means = Vec::from_iter(
            places(counts.into()).map(|(column, row)| [0, 1, 2].map(|it| mean(column, row, it))),
        );
        let (mut blocks, mut blur) = (frame.clone(), frame.clone());
        for (at, (x, y)) in places(frame.size()).enumerate().filter(|&(_, it)| is_in(place, it)) {
            let position = |offset: u32, count: u32| {
                ((f64::from(offset) + 0.5) / f64::from(side) - 0.5).clamp(0.0, f64::from(count - 1))
            };
            let (u, v) = (position(x - left, counts[0]), position(y - top, counts[1]));
            let weight = |(column, row): (u32, u32)| {
                (1.0 - (u - f64::from(column)).abs()).max(0.0)
                    * (1.0 - (v - f64::from(row)).abs()).max(0.0)
            };
            for channel in 0..3 {
                blocks.bytes[3 * at + channel] = means
                    [((y - top) / side * counts[0] + (x - left) / side) as usize][channel]
                    as u8;
                blur.bytes[3 * at + channel] = places(counts.into())
                    .zip(&means)
                    .map(|(it, mean)| weight(it) * mean[channel])
                    .sum::<f64>()
                    .round() as u8;
            }
        }
        hidden(backend, "margin=0", &frame, &[("", place, "")]).assert_equals(&blocks, "pixelate");
        hidden(backend, "margin=0 method=blur", &frame, &[("", place, "")])
            .assert_within(1, &blur, "blur");
    }
}

fn only_the_region_changes_in_every_format(backend: Backend) {
    let pixels =
        |frame: &Frame| expected(frame, "cudayuv2rgb", "RGB").bytes.as_chunks::<3>().0.to_vec();
    for format in YUV_FORMATS.into_iter().chain(OTHER_FORMATS).chain(RGB_FORMATS) {
        let (frame, place) = (Frame::noise(format, (71, 45)), (26, 6, 45, 30));
        let [before, filled, blocks] = [
            frame.clone(),
            hidden(backend, "margin=0 method=fill", &frame, &[("", place, "")]),
            hidden(backend, "margin=0", &frame, &[("", place, "")]),
        ]
        .map(|it| pixels(&it));
        for (at, (x, y)) in places((71, 45)).enumerate() {
            let corner = || blocks[(71 * (y - (y - 6) % 8) + x - (x - 26) % 8) as usize];
            let wanted =
                if is_in(place, (x, y)) { ([0; 3], corner()) } else { (before[at], before[at]) };
            assert_eq!((filled[at], blocks[at]), wanted, "{format}: {x}, {y}");
        }
    }
}

/// Asserts that a white frame is black where `must` holds, and white where `may` does not.
#[track_caller]
fn assert_black(
    frame: &Frame,
    must: impl Fn((u32, u32)) -> bool,
    may: impl Fn((u32, u32)) -> bool,
) {
    for (place, pixel) in places(frame.size()).zip(frame.bytes.chunks(3)) {
        assert!(if pixel == [0; 3] { may(place) } else { !must(place) }, "{place:?} is {pixel:?}");
    }
}

#[track_caller]
fn assert_black_in(frame: &Frame, rects: &[Rect]) {
    let is_inside = |place| rects.iter().any(|&rect| is_in(rect, place));
    assert_black(frame, is_inside, is_inside);
}

fn classes_margins_masks_and_areas_say_what_is_hidden(backend: Backend) {
    let frame = Frame::filled("RGB", (100, 60), 255);
    let made = |settings: &str, regions: Regions<'_>| {
        hidden(backend, &format!("method=fill {settings}"), &frame, regions)
    };
    let regions = [("face", (10, 20, 20, 10), ""), ("car", (60, 0, 40, 20), "")];
    assert_black_in(&made("", &regions), &[(8, 19, 24, 12), (56, 0, 44, 22)]);
    assert_black_in(&made("classes=<Face> margin=0.5", &regions), &[(0, 15, 40, 20)]);

    // The left half, and then nothing, which is not believed.
    let masked = |counts| {
        format!(
            "x=20.0,y=10.0,width=40.0,height=20.0,mask=[mask,size=<1,2>,counts=(string){counts}]"
        )
    };
    assert_black_in(&made("", &[("", (20, 10, 40, 20), &masked("011"))]), &[(16, 8, 28, 24)]);
    assert_black_in(&made("", &[("", (20, 10, 40, 20), &masked("2"))]), &[(16, 8, 48, 24)]);

    let triangle = |slack: u32| move |(x, y): (u32, u32)| x >= 10 && y >= 6 && x + y <= 45 + slack;
    for areas in ["<<0.1,0.1>,<0.4,0.1>,<0.1,0.6>>", "<<<0.1,0.1>,<0.4,0.1>,<0.1,0.6>>>"] {
        assert_black(&made(&format!("areas={areas}"), &[]), triangle(0), triangle(2));
    }
}

fn a_track_that_is_missed_stays_hidden(backend: Backend) {
    let frame = Frame::filled("RGB", (100, 60), 255);
    let regions = [("face", (40, 20, 20, 20), "confidence=0.9")];
    let frames =
        Vec::from_iter((0..12).map(|step| {
            with_regions(frame.sample(), 100 * step, &regions[..usize::from(step < 4)])
        }));
    let made = all_after(backend, "cudatrack max-age=300 ! cudaredact method=fill", &frames);
    assert_black_in(&made[3], &[(38, 18, 24, 24)]);
    assert_black_in(&made[5], &[(35, 15, 30, 30)]);
    assert_black_in(&made[11], &[]);
}

fn a_name_that_the_model_lacks_hides_every_class(backend: Backend) {
    let frame =
        scene((320, 320), &[((0, 0, 320, 320), [90; 3]), ((100, 100, 40, 40), [255, 0, 0])]);
    let (labelled, walker) =
        (json!({"kind": "marker", "names": ["car", "walker"]}), [(96, 96, 48, 48)]);
    for (request, classes, hidden) in [
        (json!({"kind": "marker"}), "walker", &walker[..]),
        (labelled.clone(), "wlaker", &walker),
        (labelled, "car", &[]),
    ] {
        let model = Model::new(request);
        let detection = format!("cudaletterbox ! {} ! cudaboxes ! cudarestore", model.element());
        let chain = format!("{detection} ! cudaredact method=fill classes=<{classes}>");
        let frames = [with_regions(frame.sample(), 0, &[])];
        assert_black_in(&all_after(backend, &chain, &frames)[0], hidden);
    }
}

fn labels_are_judged_for_each_run_and_once_all_models_have_them(backend: Backend) {
    let marker = |label| Model::new(json!({"kind": "marker", "names": ["none", label]}));
    let (people, faces, others) = (marker("person"), marker("face"), marker("other"));
    let ground = ((0, 0, 320, 320), [90; 3]);
    let frames = [&[ground][..], &[ground, ((100, 100, 40, 40), [255, 0, 0])]];
    let frames =
        [0, 1].map(|it| with_regions(scene((320, 320), frames[it]).sample(), 100 * it as u64, &[]));
    let chain = format!(
        "cudaletterbox ! {} ! cudaboxes ! cudacrop margin=1 ! cudainfer name=second model={} ! cudaboxes \
         ! cudarestore ! cudaredact classes=<face>",
        people.element(),
        faces.path.display()
    );
    let pipeline = Pipeline::around(backend, &chain);
    for (model, warnings) in [(&faces, 0), (&others, 1), (&faces, 0)] {
        pipeline.named::<gst::Element>("second").set_property("model", model.path.to_str());
        pipeline.run(&frames).unwrap();
        let hiding = pipeline.warnings().into_iter().filter(|it| it.contains("Hiding every class"));
        assert_eq!(hiding.count(), warnings);
        pipeline.set_state(gst::State::Null).unwrap();
    }
}

fn behind_a_gate_it_fails_safe(backend: Backend) {
    let model = Model::new(json!({"kind": "marker"}));
    let (ground, red) = (((0, 0, 320, 320), [90; 3]), [255, 0, 0]);
    // It is seen, stands still, moves too soon for the rate, and is seen again.
    let frames = [(0, 100), (100, 100), (200, 200), (1000, 200)].map(|(time, x)| {
        with_regions(scene((320, 320), &[ground, ((x, 100, 40, 40), red)]).sample(), time, &[])
    });
    let chain = format!(
        "cudaletterbox ! cudagate max-rate=1 refresh=0 hold=0 ! {} ! cudaboxes ! cudarestore ! cudaredact method=fill",
        model.element()
    );
    let made = all_after(backend, &chain, &frames);
    for (frame, rect) in
        made.iter().zip([(96, 96, 48, 48), (90, 90, 60, 60), (0, 0, 320, 320), (196, 96, 48, 48)])
    {
        let (x, y, width, height): Rect = rect;
        assert_black(
            frame,
            |it| is_in(rect, it),
            |(across, down)| is_in((x, y, width + 2, height + 2), (across + 1, down + 1)),
        );
    }
    assert_eq!(made.len(), 4);
}

fn a_shared_frame_is_never_touched(backend: Backend) {
    let frame = Frame::filled("RGB", (32, 32), 255);
    for input in crate::conformance::in_each_memory(backend, &frame, 0, 64) {
        let input = with_regions(input, 0, &[("", (0, 0, 32, 32), "")]);
        let made = convert_sample(
            backend,
            &input,
            &format!("cudaredact method=fill ! {}", input.caps().unwrap()),
        );
        assert_black_in(&Frame::from_sample(&made), &[(0, 0, 32, 32)]);
        Frame::from_sample(&input).assert_equals(&frame, "the input");
    }
}

fn bad_areas_are_errors(backend: Backend) {
    for areas in [
        "<<10,10>,<90,10>,<50,50>>",
        "<<0.1,0.1>,<0.5,0.5>>",
        "<0.1,0.1,0.5,0.5>",
        "<<<a,b>,<0,0>,<1,1>>>",
    ] {
        let pipeline = Pipeline::around(backend, &format!("cudaredact areas={areas}"));
        pipeline.assert_refuses(&Frame::noise("RGB", (8, 8)).sample(), "in fractions of the frame");
    }
}

fn scattered() -> Vec<(&'static str, Rect, &'static str)> {
    let mut random = fastrand::Rng::with_seed(28);
    Vec::from_iter((0..40).map(|_| {
        ("", (random.u32(..130), random.u32(..70), random.u32(1..40), random.u32(1..40)), "")
    }))
}

fn the_backends_agree_on_overlapping_regions(backend: Backend) {
    for (format, method) in
        [("NV12", "pixelate"), ("YUY2", "blur"), ("I420_10LE", "blur"), ("BGRA", "pixelate")]
    {
        let (frame, settings) = (
            Frame::noise(format, (133, 71)),
            format!("method={method} areas=<<0.0,0.5>,<1.0,0.2>,<0.7,1.0>>"),
        );
        hidden(backend, &settings, &frame, &scattered())
            .assert_equals(&hidden(Backend::Cpu, &settings, &frame, &scattered()), format);
    }
}

fn it_is_one_launch(backend: Backend) {
    let before = cuda::stand_in_count("cuLaunchKernel");
    hidden(backend, "method=blur", &Frame::noise("NV12", (133, 71)), &scattered());
    assert_eq!(cuda::stand_in_count("cuLaunchKernel") - before, 1);
}
