//! What `cudacrop` puts in its tensors, and which regions it picks.

use crate::conformance::in_each_memory;
use crate::leaks::assert_no_leak;
use crate::support::cameras::{slots_of, split};
use crate::support::models::{Rect, with_regions};
use crate::support::*;

trials! {
    EachBackend => [
        #[Pixels] each_crop_equals_opencv,
        #[Pixels] a_turned_box_is_set_upright,
        any_number_of_regions_is_cut_in_order,
        properties_pick_the_regions,
        a_track_is_cut_each_refresh_or_when_it_has_grown,
        a_tensor_with_no_frames_is_an_error,
    ],
    EachBackendAlone => [nothing_leaks],
    WholeGpu if cuda::is_stand_in() => [crops_of_known_sizes_are_one_launch_and_no_allocation],
}

const SMALL: &str = "width=20 height=12";
const PLACES: [Rect; 6] = [
    (0, 0, 97, 61),
    (3, 5, 41, 27),
    (96, 60, 1, 1),
    (10, 7, 40, 24),
    (51, 2, 7, 50),
    (33, 21, 20, 12),
];

fn unnamed(places: &[Rect]) -> Vec<(&'static str, Rect, &'static str)> {
    places.iter().map(|&place| ("", place, "")).collect()
}

/// The timestamp in milliseconds and the region's id of each crop of each tensor.
fn crops_in(tensors: &[gst::Sample]) -> Vec<Vec<(u64, u64)>> {
    let crop = |it: gst::Structure| {
        (it.get::<gst::ClockTime>("pts").unwrap().mseconds(), it.get("region").unwrap())
    };
    tensors
        .iter()
        .map(|it| slots_of(it.buffer().unwrap()).into_iter().map(crop).collect())
        .collect()
}

fn each_crop_equals_opencv(backend: Backend) {
    let ways = [
        "",
        "interpolation=area",
        "interpolation=antialias fit=cover",
        "fit=contain layout=nhwc",
        "interpolation=antialias-cubic",
    ];
    let formats = YUV_FORMATS.into_iter().chain(OTHER_FORMATS).chain(["BGR", "RGBA", "RGBP"]);
    for (index, (format, way)) in formats.zip(ways.into_iter().cycle()).enumerate() {
        let frame = Frame::noise(format, (97, 61));
        let mut memories = in_each_memory(backend, &frame, 3, 1);
        let input =
            with_regions(memories.swap_remove(index % memories.len()), 0, &unnamed(&PLACES));
        let slots = split(&convert_sample(
            backend,
            &input,
            &format!("cudacrop {SMALL} batch-size=6 {way}"),
        ));
        for (slot, (x, y, width, height)) in slots.iter().zip(PLACES) {
            let chain =
                format!("cudaletterbox {SMALL} fit=stretch {way} crop=<{x},{y},{width},{height}>");
            slot.assert_equals(&expected(&frame, &chain, "float32"), &format!("{format}, {chain}"));
        }
    }
}

fn a_turned_box_is_set_upright(backend: Backend) {
    for (format, angle, place) in
        [("RGB", 36.869898, (24, 0, 72, 59)), ("NV12", 90.0, (40, 0, 40, 55))]
    {
        let (frame, fields) = (
            Frame::noise(format, (120, 80)),
            format!("x=30.0,y=5.0,width=60.0,height=40.0,angle={angle:?}"),
        );
        let input = with_regions(frame.sample(), 0, &[("", place, &fields)]);
        let settings = "width=50 height=30 layout=nhwc";
        let made = convert_sample(
            backend,
            &input,
            &format!("cudacrop {settings} batch-size=1 ! other/tensors,types=uint8"),
        );
        let wanted =
            expected(&frame, &format!("cudacrop {settings} box=<30,5,60,40,{angle}>"), "uint8");
        split(&made)[0].assert_within(1, &wanted, format);
    }
}

fn any_number_of_regions_is_cut_in_order(backend: Backend) {
    let (frame, counts) = (Frame::noise("NV12", (97, 61)), [0, 64, 65, 0, 1000, 1]);
    let input = |(count, time): (u32, u64)| {
        with_regions(
            frame.sample(),
            time,
            &unnamed(&Vec::from_iter((0..count).map(|it| (it % 80, it % 50, 1 + it % 17, 9)))),
        )
    };
    let tensors = run(
        backend,
        "cudacrop width=2 height=2 batch-size=64",
        &Vec::from_iter(counts.into_iter().zip(0..).map(input)),
    )
    .unwrap();
    let crops = crops_in(&tensors);
    assert_eq!(crops.len(), 1 + 1 + 2 + 1 + 16 + 1);
    let wanted = counts
        .into_iter()
        .zip(0..)
        .flat_map(|(count, time)| (0..count.into()).map(move |id| (time, id)));
    assert_eq!(crops.concat(), Vec::from_iter(wanted));
}

fn properties_pick_the_regions(backend: Backend) {
    let frame = Frame::noise("RGB", (97, 61));
    let regions = [
        ("car", (40, 20, 20, 10), ""),
        ("car", (0, 0, 30, 9), ""),
        ("dog", (40, 20, 20, 10), ""),
        ("car", (40, 20, 20, 10), "track=1,predicted=true"),
        ("Car", (0, 40, 20, 20), ""),
    ];
    let made = convert_sample(
        backend,
        &with_regions(frame.sample(), 0, &regions),
        &format!("cudacrop {SMALL} classes=<car> min-size=10 margin=0.5"),
    );
    assert_eq!(crops_in(std::slice::from_ref(&made)), [[(0, 0), (0, 4)]]);
    for (slot, crop) in split(&made).iter().zip(["<30,15,40,20>", "<0,30,30,31>"]) {
        slot.assert_equals(
            &expected(&frame, &format!("cudaletterbox {SMALL} fit=stretch crop={crop}"), "float32"),
            crop,
        );
    }
}

fn a_track_is_cut_each_refresh_or_when_it_has_grown(backend: Backend) {
    let frame = Frame::noise("GRAY8", (97, 61));
    let input = |step: u64| {
        let side = if step < 2 { 10 } else { 13 };
        with_regions(
            frame.sample(),
            100 * step,
            &[("", (0, 0, 10, 10), "track=7"), ("", (40, 0, side, side), "track=8")],
        )
    };
    let tensors =
        run(backend, &format!("cudacrop {SMALL} refresh=400"), &Vec::from_iter((0..9).map(input)))
            .unwrap();
    assert_eq!(
        crops_in(&tensors).concat(),
        [(0, 0), (0, 1), (200, 1), (400, 0), (600, 1), (800, 0)]
    );
}

fn a_tensor_with_no_frames_is_an_error(backend: Backend) {
    let frame = Frame::filled("GRAY8", (16, 16), 255).sample();
    for (before, cause) in [
        (
            "cudabatch width=16 keep-frames=false ! other/tensors,types=uint8,channels=1 ! cudablobs",
            "no original frames",
        ),
        ("cudablobs ! cudaregions2json ! cudajson2regions", "no original frames"),
        ("cudacrop", "put cudaclassify or cudaboxes after their model"),
    ] {
        Pipeline::around(backend, &format!("{before} ! cudacrop {SMALL}"))
            .assert_refuses(&frame, cause);
    }
}

fn nothing_leaks(backend: Backend) {
    let work = || {
        let inputs = in_each_memory(backend, &Frame::noise("NV12", (97, 61)), 3, 1).into_iter();
        let inputs = Vec::from_iter(inputs.map(|it| with_regions(it, 0, &unnamed(&PLACES))));
        run(backend, &format!("cudacrop {SMALL} batch-size=4"), &inputs).unwrap();
    };
    work();
    assert_no_leak(|()| "cudacrop".into(), work);
}

fn crops_of_known_sizes_are_one_launch_and_no_allocation(backend: Backend) {
    let pipeline = Pipeline::around(backend, &format!("cudacrop {SMALL} interpolation=antialias"));
    pipeline.play().unwrap();
    let frame = Frame::noise("NV12", (97, 61)).cuda_sample(0, 64);
    let exchange = |step: u32| {
        let places = [(2 * step, 4, 41, 27), (50, 2 * step, 7, 9)];
        drop(pipeline.exchange(&with_regions(frame.clone(), 0, &unnamed(&places))));
    };
    (0..4).for_each(exchange);
    let counters = ["cuLaunchKernel", "cuMemcpyHtoDAsync_v2", "cuMemAlloc_v2"];
    let before = counters.map(cuda::stand_in_count);
    (4..14).for_each(exchange);
    let after = counters.map(cuda::stand_in_count);
    assert_eq!(std::array::from_fn(|index| after[index] - before[index]), [10, 10, 0]);
}
