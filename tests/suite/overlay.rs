//! `cudaoverlay`: which pixels it draws, in what colour, and on whose frame.

use gst::prelude::*;
use serde_json::json;

use crate::conformance::in_each_memory;
use crate::support::models::{Model, Rect, add_region, with_regions};
use crate::support::*;

trials! {
    #![Pixels]
    EachBackend => [
        only_the_outline_changes_in_every_format,
        turned_boxes_and_key_points_are_where_they_belong,
        rules_and_trails_are_where_they_belong,
        a_class_keeps_its_colour,
        captions_are_what_freetype_draws,
        captions_do_not_cover_one_another,
        a_mask_is_tinted,
        any_region_and_any_label_stay_inside_the_frame,
        it_draws_in_place_on_a_restored_frame,
        a_shared_frame_is_never_touched,
    ],
    Gpu => [the_backends_agree_on_overlapping_regions],
    WholeGpu if cuda::is_stand_in() => [changing_captions_upload_no_glyph],
}

const PLAIN: &str = "cudaoverlay show-label=false show-confidence=false";
/// Of class 0, as the docs say.
const RED: [u8; 3] = [255, 40, 40];

fn formats() -> impl Iterator<Item = &'static str> {
    YUV_FORMATS.into_iter().chain(OTHER_FORMATS).chain(RGB_FORMATS)
}

/// Drawn by the backend itself: on the GPU only if the frame leaves in CUDA memory.
fn drawn(backend: Backend, element: &str, frame: &Frame, regions: &[(&str, Rect, &str)]) -> Frame {
    let caps = if backend == Backend::Cuda { CUDA_VIDEO } else { "video/x-raw" };
    let output = convert_sample(
        backend,
        &with_regions(frame.sample(), 0, regions),
        &format!("{element} ! {caps}"),
    );
    Frame::from_sample(&output)
}

fn pixels(frame: &Frame) -> Vec<[u8; 3]> {
    expected(frame, "cudayuv2rgb", "RGB").bytes.as_chunks().0.to_vec()
}

fn only_the_outline_changes_in_every_format(backend: Backend) {
    let is_in = |(x, y, width, height): Rect, at: usize| {
        (x..x + width).contains(&(at as u32 % 71)) && (y..y + height).contains(&(at as u32 / 71))
    };
    for format in formats() {
        let frame = Frame::noise(format, (71, 45));
        let made = drawn(
            backend,
            &format!("{PLAIN} line-width=4"),
            &frame,
            &[("", (26, 6, 45, 30), "class=0")],
        );
        // JPEG's luma of that red.
        let colour = if format.starts_with("GRAY") { [104; 3] } else { RED };
        for (at, (after, before)) in pixels(&made).into_iter().zip(pixels(&frame)).enumerate() {
            // Where chroma is shared, the right line grows to the odd frame's even edge.
            let is_shared = format.starts_with(['N', 'I', 'Y', 'U', 'P']) && format != "Y444";
            if is_in((26, 6, 45, 30), at) && !is_in((30, 10, 37 + u32::from(is_shared), 22), at) {
                let is_close = after.iter().zip(colour).all(|(a, b)| a.abs_diff(b) <= 2);
                assert!(is_close, "{format}: pixel {at} is {after:?}");
            } else {
                assert_eq!(after, before, "{format}: pixel {at}");
            }
        }
    }
}

fn distance_to_segment((x, y): (f64, f64), from: (f64, f64), to: (f64, f64)) -> f64 {
    let (across, down) = (to.0 - from.0, to.1 - from.1);
    let along =
        ((x - from.0) * across + (y - from.1) * down) / (across * across + down * down).max(1e-9);
    let along = along.clamp(0.0, 1.0);
    (x - from.0 - along * across).hypot(y - from.1 - along * down)
}

fn turned_boxes_and_key_points_are_where_they_belong(backend: Backend) {
    // Turned by the angle of a 3-4-5 triangle, its corners are whole numbers. One is outside.
    let turned =
        ("", (24, 0, 72, 59), "class=0,x=30.0,y=5.0,width=60.0,height=40.0,angle=36.869898");
    let corners = [(48.0, -9.0), (96.0, 27.0), (72.0, 59.0), (24.0, 23.0)];
    let mut lines: Vec<_> =
        (0..4).map(|side| (corners[side], corners[(side + 1) % 4], 2.0)).collect();

    // A person of whom the shoulders, one elbow and one ankle are seen, in a box that hides none.
    let mut points = vec!["<60.0,90.0,0.2>".to_owned(); 17];
    let seen = [(5, (20.0, 72.0)), (6, (60.0, 80.0)), (7, (30.0, 110.0)), (16, (100.0, 100.0))];
    seen.iter().for_each(|&(at, (x, y))| points[at] = format!("<{x:?},{y:?},0.9>"));
    lines.extend([(seen[0].1, seen[1].1, 2.0), (seen[0].1, seen[2].1, 2.0)]);
    lines.extend(seen.map(|(_, point)| (point, point, 7.5)));
    lines.push(((119.0, 119.0), (119.0, 119.0), 1.0));
    let fields =
        format!("class=0,x=118.0,y=118.0,width=2.0,height=2.0,keypoints=<{}>", points.join(","));

    for (format, slack) in [("RGB", 0.1), ("NV12", 0.8), ("YUY2", 0.6), ("P010_10LE", 0.8)] {
        let frame = Frame::filled(format, (120, 120), 0);
        let regions = [turned, ("", (118, 118, 2, 2), &fields)];
        let made = drawn(backend, &format!("{PLAIN} line-width=4"), &frame, &regions);
        for (at, (after, before)) in pixels(&made).into_iter().zip(pixels(&frame)).enumerate() {
            let centre = ((at % 120) as f64 + 0.5, (at / 120) as f64 + 0.5);
            let is_within = |reach: &dyn Fn(f64) -> f64| {
                lines.iter().any(|&(from, to, radius)| {
                    distance_to_segment(centre, from, to) < reach(radius)
                })
            };
            if is_within(&|radius| radius - slack) {
                assert!(
                    after.iter().zip(RED).all(|(a, b)| a.abs_diff(b) <= 2),
                    "{format}: {centre:?}"
                );
            } else if !is_within(&|radius| radius + 2.0 + 2.0 * slack) {
                assert_eq!(after, before, "{format}: {centre:?}");
            }
        }
    }
}

fn rules_and_trails_are_where_they_belong(backend: Backend) {
    let frame = Frame::filled("RGB", (400, 200), 0);
    let walk = [0, 1, 2].map(|step| {
        let mut buffer = frame.buffer();
        buffer.make_mut().set_pts(gst::ClockTime::from_mseconds(200 * u64::from(step)));
        add_region(&mut buffer, "", (20 + 40 * step, 140 - 10 * step, 20, 40), "track=7,class=0");
        frame.sample_of(buffer)
    });
    let rules = r#"cudarules rules="line=[{name='a',points=[[0.75,0],[0.5,1]]}]""#;
    let caps = if backend == Backend::Cuda { CUDA_VIDEO } else { "video/x-raw" };
    // Which of these were drawn on: the trail, the line, the line's caption and the number.
    for (middle, options, shift, wanted) in [
        ("", "", 0, [true; 4]),
        ("", "trail=0 show-track=false", 0, [false, true, true, false]),
        ("", "trail=300 show-rules=false", 0, [false, false, false, true]),
        // The caption now has room above the line.
        ("cudaletterbox width=400 height=300 ! video/x-raw !", "", 50, [true, true, false, true]),
    ] {
        let chain = format!("{rules} ! {middle} {PLAIN} {options} ! {caps}");
        let made = pixels(&Frame::from_sample(&run(backend, &chain, &walk).unwrap()[2]));
        let is_drawn = |(x, y): (usize, usize)| made[400 * (y + shift) + x] != [0; 3];
        assert_eq!([(50, 175), (250, 100), (310, 0), (101, 104)].map(is_drawn), wanted, "{chain}");
        let paths = [((30.0, 180.0), (110.0, 160.0)), ((300.0, 0.0), (200.0, 200.0))];
        for (x, y) in
            (0..400).flat_map(|x| (162..200).map(move |y| (x, y))).filter(|&it| is_drawn(it))
        {
            let centre = (x as f64 + 0.5, y as f64 + 0.5);
            assert!(paths.iter().any(|&(from, to)| distance_to_segment(centre, from, to) < 2.0));
        }
    }
}

fn a_class_keeps_its_colour(backend: Backend) {
    let colour = |frame: &Frame, label, fields: &str| {
        let made = drawn(backend, PLAIN, frame, &[(label, (0, 0, 8, 8), fields)]);
        made.bytes[..3].to_vec()
    };
    let (black, noise) = (Frame::filled("RGB", (8, 8), 0), Frame::noise("RGB", (16, 9)));
    let mut colours: Vec<_> =
        (0..10).map(|class| colour(&black, "a", &format!("class={class}"))).collect();
    assert_eq!(colours[0], RED);
    assert_eq!(colour(&noise, "b", "class=7,confidence=0.5"), colours[7]);
    assert_eq!(colour(&black, "car", ""), colour(&noise, "car", ""));
    colours.extend(["car", "person"].map(|label| colour(&black, label, "")));
    colours.sort();
    colours.dedup();
    assert_eq!(colours.len(), 12);

    // Full-range BT.709 of that red, by the standard's formula.
    let full = Frame { colorimetry: Some("1:3:5:1"), ..Frame::filled("Y444", (2, 2), 0) };
    let made = drawn(backend, PLAIN, &full, &[("", (0, 0, 2, 2), "class=0")]);
    assert_eq!([made.bytes[0], made.bytes[4], made.bytes[8]], [86, 103, 236]);
}

fn captions_are_what_freetype_draws(backend: Backend) {
    let font = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&font, dejavu::sans::regular()).unwrap();
    for (label, fields, text) in [
        ("person", "class=0,confidence=0.914", "person 91%"),
        ("велосипед", "class=0", "велосипед"),
        ("a\nb", "class=0", "a b"),
    ] {
        let request = json!({"kind": "ink", "font": font.path(), "size": 32, "text": text});
        let wanted: [f64; 3] = serde_json::from_value(Model::new(request).wanted).unwrap();
        let frame = Frame::filled("RGB", (400, 100), 0);
        let made = drawn(
            backend,
            "cudaoverlay font-size=32",
            &frame,
            &[(label, (10, 60, 30, 30), fields)],
        );
        // White on that red, above the box.
        let greens = made.bytes.iter().skip(1).step_by(3).take(400 * 60);
        let ink: Vec<_> =
            greens.map(|&green| f64::from(green.saturating_sub(RED[1])) / 215.0).collect();
        let extent = |coordinate: fn(usize) -> usize| {
            let places = (0..ink.len()).filter(|&at| ink[at] > 0.5).map(coordinate);
            (places.clone().max().unwrap() - places.min().unwrap() + 1) as f64
        };
        let made = [extent(|at| at % 400), extent(|at| at / 400), ink.iter().sum()];
        let is_close =
            made.iter().zip(wanted).all(|(made, wanted)| (made / wanted - 1.0).abs() < 0.07);
        assert!(is_close, "{text}: {made:?} is not {wanted:?}");
    }
}

fn captions_do_not_cover_one_another(backend: Backend) {
    let ink = |places: &[(u32, u32)]| {
        let regions =
            Vec::from_iter(places.iter().map(|&(x, y)| ("person", (x, y, 4, 4), "class=0")));
        let made = drawn(backend, "cudaoverlay", &Frame::filled("RGB", (300, 200), 0), &regions);
        made.bytes.iter().skip(1).step_by(3).filter(|&&green| green > RED[1]).count()
    };
    let one = ink(&[(100, 100)]);
    assert!(one > 100);
    assert_eq!(ink(&[(100, 100), (106, 104), (94, 98), (100, 100)]), 4 * one);
    // Three lines up and three down are all that there is room for.
    assert_eq!(ink(&[(100, 100); 9]), 6 * one);
}

fn a_mask_is_tinted(backend: Backend) {
    // Of two rows and two columns, the top right and the bottom left.
    let fields =
        "class=0,x=10.0,y=6.0,width=40.0,height=20.0,mask=[mask,size=<2,2>,counts=(string)121]";
    for format in ["RGB", "NV12", "P010_10LE"] {
        let frame = Frame::filled(format, (64, 32), if format == "P010_10LE" { 128 } else { 120 });
        let made = pixels(&drawn(backend, PLAIN, &frame, &[("", (10, 6, 40, 20), fields)]));
        let before = pixels(&frame)[0];
        let tinted =
            [0, 1, 2].map(|it| (3.0 * f64::from(RED[it]) + 5.0 * f64::from(before[it])) / 8.0);
        for (x, y) in (8..24).flat_map(|y| (12..48).map(move |x| (x, y))) {
            let is_tinted =
                made[64 * y + x].iter().zip(tinted).all(|(&a, b)| (f64::from(a) - b).abs() < 3.0);
            assert!(
                if (x < 30) == (y < 16) { made[64 * y + x] == before } else { is_tinted },
                "{format}: {x}, {y}"
            );
        }
    }
}

fn changing_captions_upload_no_glyph(backend: Backend) {
    let pipeline = Pipeline::around(backend, &format!("cudaoverlay font-size=60 ! {CUDA_VIDEO}"));
    pipeline.play().unwrap();
    let bytes_for = |track: u64| {
        let (frame, fields) = (
            Frame::filled("GRAY8", (900, 90), 0).cuda_sample(0, 64),
            format!("track=(guint64){track}"),
        );
        let (frame, before) = (
            with_regions(frame, 0, &[("person", (0, 80, 4, 4), &fields)]),
            cuda::stand_in_count("bytes up"),
        );
        Frame::from_sample(&pipeline.exchange(&frame));
        cuda::stand_in_count("bytes up") - before
    };
    // One digit's coverage alone is 3,000 bytes.
    assert!(bytes_for(1_234_567_890) > 30_000);
    assert!([987, 4065, 321].into_iter().all(|track| bytes_for(track) < 1500));
}

fn any_region_and_any_label_stay_inside_the_frame(backend: Backend) {
    let long = "سيارة 自転車 🚗 e\u{301}\u{301}\u{202e}".repeat(5000);
    let regions = [
        (long.as_str(), (3, 3, u32::MAX, u32::MAX), "confidence=(double)nan"),
        ("outside", (u32::MAX, 70, 9, 9), ""),
        ("empty", (5, 5, 0, 0), "class=-3,confidence=word"),
        ("corner", (32, 16, 1, 1), "x=1e300,y=0.0,width=1.0,height=1.0"),
    ];
    for (format, size) in
        [("NV12", (33, 17)), ("RGB", (33, 17)), ("YUY2", (33, 17)), ("I420", (4, 4))]
    {
        let frame = Frame::noise(format, size);
        for settings in ["", "font-size=256 line-width=256", "font-size=1 line-width=1"] {
            // In place, so that a stray write would show in the padding.
            let input = in_each_memory(backend, &frame, 20, 16).pop().unwrap();
            let meta = input.buffer().unwrap().meta::<gst_video::VideoMeta>().unwrap();
            let (offsets, strides) = (meta.offset().to_vec(), meta.stride().to_vec());
            let caps = input.caps().unwrap().to_string();
            let pipeline = Pipeline::around(backend, &format!("cudaoverlay {settings} ! {caps}"));
            let output = hand_over(&pipeline, with_regions(input, 0, &regions));
            let (made, memory) =
                (Frame::from_sample(&output), output.buffer().unwrap().map_readable().unwrap());
            assert!(made.bytes != frame.bytes);
            assert!(
                *memory == made.laid_out(&offsets, &strides, memory.len(), 0xa5),
                "{format} {settings}"
            );
        }
    }
}

/// Sends a sample that no one else holds to a sink that reads video metas.
fn hand_over(pipeline: &Pipeline, sample: gst::Sample) -> gst::Sample {
    let sink = pipeline.named::<gst::Element>("sink").static_pad("sink").unwrap();
    sink.add_probe(gst::PadProbeType::QUERY_DOWNSTREAM, |_, probe| {
        match probe.query_mut().unwrap().view_mut() {
            gst::QueryViewMut::Allocation(query) => {
                query.add_allocation_meta::<gst_video::VideoMeta>(None);
                gst::PadProbeReturn::Handled
            }
            _ => gst::PadProbeReturn::Ok,
        }
    });
    pipeline.play().unwrap();
    let (source, buffer) =
        (pipeline.named::<gst_app::AppSrc>("source"), sample.buffer_owned().unwrap());
    source.set_caps(sample.caps_owned().as_ref());
    drop(sample);
    source.push_buffer(buffer).unwrap();
    pipeline.pull()
}

fn address(buffer: &gst::BufferRef) -> usize {
    buffer.peek_memory(0).as_ptr() as usize
}

fn it_draws_in_place_on_a_restored_frame(backend: Backend) {
    let model = Model::new(json!({"kind": "end2end", "size": [64, 64], "hits": 5}));
    let frame = Frame::noise("NV12", (320, 180));
    let input = in_each_memory(backend, &frame, 0, 64).pop().unwrap();
    let (before, caps) = (address(input.buffer().unwrap()), input.caps().unwrap().to_string());
    let chain = format!("cudabatch ! {} ! cudaboxes ! cudarestore ! cudaoverlay", model.element());
    let output = hand_over(&Pipeline::around(backend, &format!("{chain} ! {caps}")), input);
    assert_eq!(address(output.buffer().unwrap()), before);
    assert_eq!(cuda::is_only_on_device(output.buffer().unwrap()), backend == Backend::Cuda);
    let made = Frame::from_sample(&output);
    assert!(made.bytes != frame.bytes);
    made.assert_equals(
        &Frame::from_sample(&convert_sample(Backend::Cpu, &frame.sample(), &chain)),
        &chain,
    );
}

fn a_shared_frame_is_never_touched(backend: Backend) {
    let (frame, regions) = (Frame::noise("NV12", (64, 48)), [("car", (8, 20, 30, 20), "")]);
    let wanted = drawn(backend, "cudaoverlay", &frame, &regions);
    assert!(wanted.bytes != frame.bytes);
    // Another holds the buffer, as after a tee, or only its memory, as after a copy of the metas.
    for keep in [gst::Buffer::clone, |buffer: &gst::Buffer| buffer.copy()] {
        for input in in_each_memory(backend, &frame, 0, 64) {
            let input = with_regions(input, 0, &regions);
            let (kept, caps) =
                (keep(&input.buffer_owned().unwrap()), input.caps().unwrap().to_string());
            let output =
                hand_over(&Pipeline::around(backend, &format!("cudaoverlay ! {caps}")), input);
            Frame::from_sample(&output).assert_equals(&wanted, "the output");
            Frame::from_sample(&frame.sample_of(kept)).assert_equals(&frame, "the other's frame");
        }
    }
}

fn the_backends_agree_on_overlapping_regions(backend: Backend) {
    let mut random = fastrand::Rng::with_seed(1);
    for format in formats() {
        let fields: Vec<_> =
            (0..40).map(|class| format!("class={class},confidence={}", random.f64())).collect();
        let mut rect = || (random.u32(..200), random.u32(..99), random.u32(..90), random.u32(..60));
        let regions: Vec<_> =
            fields.iter().map(|fields| ("Wagen", rect(), fields.as_str())).collect();
        let frame = Frame::noise(format, (201, 99));
        let [ours, theirs] = [backend, Backend::Cpu]
            .map(|it| drawn(it, "cudaoverlay line-width=3", &frame, &regions));
        ours.assert_equals(&theirs, format);
    }
}
