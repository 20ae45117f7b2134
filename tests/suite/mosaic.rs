//! `cudamosaic`: its cells against OpenCV, their regions, and its pace.

use gst_video::VideoRegionOfInterestMeta;

use crate::conformance::in_each_memory;
use crate::support::cameras::*;
use crate::support::models::{Rect, with_regions};
use crate::support::*;

trials! {
    EachBackend => [
        #[Pixels] each_cell_equals_opencv,
        #[Pixels] nv12_is_the_rgb_picture_converted,
        regions_move_along,
        files_keep_in_step_and_one_that_has_ended_says_so,
        a_picture_too_small_for_its_cells_is_an_error,
    ],
    EachBackendInPeace => [a_silent_camera_says_so_and_holds_up_nothing],
    WholeGpu if cuda::is_stand_in() => [a_picture_is_one_launch],
}

fn rig(backend: Backend, count: u32, is_live: bool, settings: &str, caps: &str) -> Rig {
    let rest = format!("{settings} ! video/x-raw,framerate=25/1,{caps} ! {SINK}");
    Rig::around("cudamosaic", backend, &Vec::from_iter(0..count), is_live, &rest)
}

fn picture(backend: Backend, settings: &str, caps: &str, inputs: &[gst::Sample]) -> gst::Sample {
    let rig = rig(backend, inputs.len() as u32, false, settings, caps);
    rig.cameras.iter().zip(inputs).for_each(|(camera, input)| _ = camera.push(input, 0));
    rig.pull()
}

/// Of a frame with three bytes for each pixel.
fn part(frame: &Frame, (x, y, width, height): Rect) -> Frame {
    let rows = frame.bytes.chunks(3 * frame.width as usize).skip(y as usize).take(height as usize);
    Frame::new(
        &frame.format,
        (width, height),
        rows.flat_map(|row| &row[3 * x as usize..][..3 * width as usize]).copied().collect(),
    )
}

fn cameras() -> [Frame; 5] {
    [
        ("NV12", (160, 90)),
        ("YUY2", (33, 71)),
        ("RGB", (9, 5)),
        ("P010_10LE", (300, 20)),
        ("GRAY8", (92, 40)),
    ]
    .map(|(format, size)| Frame::noise(format, size))
}

fn each_cell_equals_opencv(backend: Backend) {
    let cells = [
        (0, 0, 132, 20),
        (132, 0, 134, 20),
        (266, 0, 135, 20),
        (0, 20, 132, 21),
        (132, 20, 134, 21),
    ];
    let inputs = cameras().into_iter().enumerate().map(|(index, frame)| {
        let mut memories = in_each_memory(backend, &frame, 3, 1);
        memories.swap_remove(index % memories.len())
    });
    let inputs = Vec::from_iter(inputs);
    for (format, interpolation) in [("RGB", "linear"), ("BGR", "area")] {
        let settings = format!("width=401 height=41 columns=3 interpolation={interpolation}");
        let made =
            Frame::from_sample(&picture(backend, &settings, &format!("format={format}"), &inputs));
        for (camera, cell @ (_, _, width, height)) in cameras().iter().zip(cells) {
            let chain = format!(
                "cudaletterbox width={width} height={height} pad-value=0 interpolation={interpolation}"
            );
            part(&made, cell).assert_equals(&expected(camera, &chain, format), &camera.format);
        }
        assert!(part(&made, (266, 20, 135, 21)).bytes.iter().all(|&level| level == 0));
    }
}

fn nv12_is_the_rgb_picture_converted(backend: Backend) {
    for (count, interpolation) in [(1, "linear"), (5, "linear"), (5, "antialias")] {
        let inputs = cameras().map(|frame| frame.sample());
        let settings = format!("width=406 height=42 columns=3 interpolation={interpolation}");
        let [rgb, nv12] = ["format=RGB", "format=NV12,colorimetry=bt601"]
            .map(|caps| picture(backend, &settings, caps, &inputs[..count]));
        let wanted =
            expected(&Frame::from_sample(&rgb), "cudaletterbox width=406 height=42", "NV12");
        Frame::from_sample(&nv12).assert_within(1, &wanted, interpolation);
    }
}

fn regions_move_along(backend: Backend) {
    let frame = Frame::noise("NV12", (200, 100));
    let inputs = [
        with_regions(frame.sample(), 0, &[("car", (20, 40, 60, 20), "track=7")]),
        with_regions(frame.sample(), 0, &[("dog", (0, 0, 200, 100), "")]),
    ];
    let made = picture(backend, "width=200 height=100 columns=2", "format=RGB", &inputs);
    let metas = made.buffer().unwrap().iter_meta::<VideoRegionOfInterestMeta>();
    let found = Vec::from_iter(metas.map(|it| {
        (it.roi_type().to_owned(), it.rect(), it.param("detection").unwrap().has_field("track"))
    }));
    assert_eq!(
        found,
        [("car".into(), (10, 45, 30, 10), true), ("dog".into(), (100, 25, 100, 50), false)]
    );
    // Each camera gets its own back.
    let lines = models::lines_of(&convert_sample(backend, &made, "cudaregions2json"));
    models::assert_near(&lines[0]["regions"][0], (20, 40, 60, 20), 0.01);
    assert_eq!(
        Vec::from_iter(lines.iter().map(|it| it["regions"].as_array().unwrap().len())),
        [1, 1]
    );
}

/// The level of each of two cells of 160x90, or `None` for one that is black but for a caption.
fn levels(picture: &gst::Sample) -> [Option<u8>; 2] {
    [0, 160].map(|x| {
        let cell = part(&Frame::from_sample(picture), (x, 0, 160, 90)).bytes;
        let is_flat = cell.iter().all(|&level| level == cell[0]);
        assert!(if is_flat { cell[0] > 0 } else { cell[0] == 0 });
        is_flat.then_some(cell[0])
    })
}

fn flat(level: u8) -> gst::Sample {
    Frame::filled("GRAY8", (16, 9), level).sample()
}

fn files_keep_in_step_and_one_that_has_ended_says_so(backend: Backend) {
    // A picture lasts for two of the first file's frames, and the second file has pauses.
    let rest = format!("width=320 height=90 ! video/x-raw,format=RGB,framerate=25/2 ! {SINK}");
    let rig = Rig::around("cudamosaic", backend, &[0, 1], false, &rest);
    std::thread::scope(|scope| {
        for (camera, (count, step)) in rig.cameras.iter().zip([(10, 40), (2, 160)]) {
            scope.spawn(move || {
                (0..count)
                    .for_each(|index| _ = camera.push(&flat(1 + index), step * u64::from(index)));
                camera.end();
            });
        }
    });
    let pictures = rig.drain().unwrap();
    let wanted = [(1, Some(1)), (3, Some(1)), (5, Some(2)), (7, None), (9, None), (10, None)];
    assert_eq!(
        Vec::from_iter(pictures.iter().map(levels)),
        wanted.map(|(first, second)| [Some(first), second])
    );
    assert!(
        pictures
            .iter()
            .zip(0..)
            .all(|(it, index)| it.buffer().unwrap().pts().unwrap().mseconds() == 80 * index)
    );
}

fn a_silent_camera_says_so_and_holds_up_nothing(backend: Backend) {
    let rest =
        format!("width=320 height=90 timeout=1000 ! video/x-raw,format=RGB,framerate=5/1 ! {SINK}");
    let rig = Rig::around("cudamosaic", backend, &[0, 1], true, &rest);
    let mut times = Vec::new();
    let mut wait_for = |wanted: [Option<u8>; 2]| {
        eventually("the picture", || {
            rig.cameras
                .iter()
                .zip(wanted)
                .for_each(|(camera, level)| _ = level.map(|it| camera.push(&flat(it), 0)));
            let picture = rig.pull();
            times.push(picture.buffer().unwrap().pts().unwrap().mseconds());
            levels(&picture) == wanted
        });
    };
    [[Some(9), None], [Some(9), Some(7)], [None, Some(8)], [None, None], [Some(5), None]]
        .into_iter()
        .for_each(&mut wait_for);
    assert!(
        times.iter().all(|time| time % 200 == 0) && times.is_sorted_by(|a, b| a < b),
        "{times:?}"
    );
}

fn a_picture_too_small_for_its_cells_is_an_error(backend: Backend) {
    Pipeline::around(backend, "cudamosaic width=8 height=8 columns=5")
        .assert_refuses(&flat(1), "5x1 cells do not fit");
}

fn a_picture_is_one_launch(backend: Backend) {
    let frames = cameras().map(|frame| frame.cuda_sample(0, 16));
    let before = cuda::stand_in_count("cuLaunchKernel");
    picture(backend, "width=400 height=40", "format=NV12", &frames);
    assert_eq!(cuda::stand_in_count("cuLaunchKernel") - before, 1);
}
