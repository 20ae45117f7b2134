use crate::support::*;

trials! {
    #![Pixels, Sweep]
    EachBackend => [
        every_format_equals_opencv,
        #[ReadsPadding] every_operation_shape_and_border_equals_opencv,
        every_small_rectangle_equals_opencv,
        every_small_rectangle_twice_equals_opencv,
        #[ReadsPadding] every_reach_equals_opencv,
        #[ReadsPadding] every_height_equals_opencv,
        #[ReadsPadding] large_elements_equal_opencv,
        large_frames_equal_opencv,
        #[ReadsPadding] random_settings_equal_opencv,
        #[ReadsPadding] grown_rectangles_equal_opencv,
        erosion_leaves_white_white,
        iterations_equal_elements_in_a_row,
        one_pixel_shows_the_element,
        packed_luma_goes_through_every_kind_of_pass,
        p010_has_levels_up_to_1023,
        a_source_with_a_choice_picks_a_packed_format_last,
    ],
    WholeGpu if !cuda::is_stand_in() => [the_largest_frame_equals_opencv],
}

pub const OPERATIONS: [&str; 7] =
    ["erode", "dilate", "open", "close", "gradient", "tophat", "blackhat"];
const PACKED_FORMATS: [&str; 3] = ["YUY2", "UYVY", "P010_10LE"];
pub const SHAPES: [&str; 4] = ["rect", "cross", "ellipse", "diamond"];
pub const BORDERS: [&str; 4] = ["ignore", "replicate", "reflect", "constant border-value=77"];

fn every_format_equals_opencv(backend: Backend) {
    let yuv = YUV_FORMATS.into_iter().chain(["NV16", "Y42B", "Y444"]).chain(PACKED_FORMATS);
    for size in AWKWARD_SIZES {
        for chain in ["cudamorph", "cudamorph operation=tophat shape=ellipse kernel-size=5"] {
            for format in yuv.clone().chain(RGB_FORMATS).chain(["GRAY8", "GRAY16_LE"]) {
                check(backend, &Frame::noise(format, size), chain, format);
            }
            for format in yuv.clone() {
                check(backend, &Frame::noise(format, size), chain, "GRAY8");
            }
        }
    }
}

fn every_operation_shape_and_border_equals_opencv(backend: Backend) {
    let input = Frame::noise("BGRA", (67, 29));
    for operation in OPERATIONS {
        for shape in SHAPES {
            for border in BORDERS {
                for rest in ["kernel-size=5", "kernel-size=4 iterations=2", "iterations=0"] {
                    let chain = format!(
                        "cudamorph operation={operation} shape={shape} border={border} {rest}"
                    );
                    check(backend, &input, &chain, "BGRA");
                }
            }
        }
    }
}

/// Each width and height that the register kernels take, and the first that they do not.
fn every_small_rectangle_equals_opencv(backend: Backend) {
    for format in ["GRAY8", "GRAY16_LE", "RGB", "RGBx"] {
        let input = Frame::noise(format, (277, 53));
        for width in 1..=16 {
            for (height, anchor) in [(width, -1), (17 - width, 0), (width, width - 1)] {
                let operation = OPERATIONS[width as usize % 2];
                let size = format!("kernel-width={width} kernel-height={height} anchor-x={anchor}");
                check(backend, &input, &format!("cudamorph operation={operation} {size}"), format);
            }
        }
    }
}

/// The same for two passes in one launch, between which the border is laid afresh.
fn every_small_rectangle_twice_equals_opencv(backend: Backend) {
    for format in ["GRAY8", "GRAY16_LE", "RGB", "RGBx"] {
        let input = Frame::noise(format, (253, 29));
        for width in 1..=8 {
            for (height, anchor) in [(width, -1), (9 - width, 0), (width, width - 1)] {
                let size = format!("kernel-width={width} kernel-height={height} anchor-x={anchor}");
                let steps =
                    ["open", "close", "erode; erode border=constant border-value=9", "tophat"];
                let steps = steps[(width + anchor + 1) as usize % 4];
                check(backend, &input, &format!("cudamorph {size} steps=\"{steps}\""), format);
            }
        }
    }
}

/// Each way in which a warp spreads a row, up to and past the widest that it takes.
fn every_reach_equals_opencv(backend: Backend) {
    for format in ["GRAY8", "GRAY16_LE", "RGB", "RGBx"] {
        for side in [17, 18, 23, 26, 31, 33, 49, 50, 66, 75, 97, 98, 129, 130, 193, 195] {
            let input = Frame::specks(format, (260, 19), 4 * side);
            for element in
                [format!("kernel-height={}", side % 13 + 1), "kernel-height=9 shape=ellipse".into()]
            {
                let operation = OPERATIONS[side % 2];
                check(
                    backend,
                    &input,
                    &format!("cudamorph operation={operation} kernel-width={side} {element}"),
                    format,
                );
            }
        }
    }
}

/// Around the heights at which a block's warps share their rows, with each remainder of eight.
fn every_height_equals_opencv(backend: Backend) {
    for format in ["GRAY8", "GRAY16_LE", "RGB", "RGBx"] {
        for height in (37..47).chain([96, 97, 200, 255]) {
            let (input, anchor) =
                (Frame::specks(format, (21, 290), 2 * height), height / 2 - 5 * (height % 2));
            let size = format!("kernel-width=3 kernel-height={height} anchor-y={anchor}");
            let steps = ["erode; dilate rect 3x3 anchor-y=1", "dilate"][height % 2];
            check(backend, &input, &format!("cudamorph {size} steps=\"{steps}\""), format);
        }
    }
}

fn large_elements_equal_opencv(backend: Backend) {
    for side in [31, 64, 150, 255] {
        let input = Frame::specks("GRAY8", (301, 263), side * side / 4);
        for (shape, border) in SHAPES.into_iter().zip(BORDERS.into_iter().cycle().skip(side % 4)) {
            let chain = format!(
                "cudamorph operation=gradient shape={shape} kernel-size={side} border={border}"
            );
            check(backend, &input, &chain, "GRAY8");
        }
    }
    // Larger than the picture.
    for shape in SHAPES {
        for border in BORDERS {
            let chain = format!(
                "cudamorph shape={shape} kernel-width=40 kernel-height=23 anchor-x=1 anchor-y=21 border={border}"
            );
            check(backend, &Frame::noise("RGB", (9, 7)), &chain, "RGB");
        }
    }
}

fn large_frames_equal_opencv(backend: Backend) {
    for size in LARGE_SIZES.into_iter().chain([(16384, 3), (3, 16384)]) {
        check(backend, &Frame::noise("RGB", size), "cudamorph operation=open", "RGB");
        let input = Frame::noise("NV12", size);
        check(backend, &input, "cudamorph kernel-size=15", "NV12");
        check(backend, &input, "cudamorph operation=blackhat shape=ellipse kernel-size=7", "GRAY8");
    }
}

fn the_largest_frame_equals_opencv(backend: Backend) {
    let steps = "steps=\"gradient ellipse 3; open mask=10/01; threshold otsu; close 2\"";
    check(
        backend,
        &Frame::noise("GRAY16_LE", (16384, 16384)),
        &format!("cudamorph {steps}"),
        "GRAY16_LE",
    );
    check(
        backend,
        &Frame::noise("NV12", (16384, 16384)),
        "cudayuv2rgb ! cudamorph ! cudaletterbox",
        "float32",
    );
}

fn random_settings_equal_opencv(backend: Backend) {
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..400 {
        let longest = random.choice([4, 12, 40]).unwrap();
        let (width, height) = (random.i32(1..=longest), random.i32(1..=longest));
        let chain = format!(
            "cudamorph operation={} shape={} border={} kernel-width={width} kernel-height={height} \
             anchor-x={} anchor-y={} iterations={}",
            random.choice(OPERATIONS).unwrap(),
            random.choice(SHAPES).unwrap(),
            random.choice(BORDERS).unwrap(),
            random.i32(-1..width),
            random.i32(-1..height),
            random.choice([1, 1, 2, 3]).unwrap(),
        );
        let format = random.choice(["GRAY8", "GRAY16_LE", "RGB", "RGBA", "BGRP"]).unwrap();
        let size = (random.u32(1..200), random.u32(1..80));
        check(
            backend,
            &Frame::specks(format, size, (width * height) as usize / 4 + 1),
            &chain,
            format,
        );
    }
}

fn grown_rectangles_equal_opencv(backend: Backend) {
    for border in BORDERS {
        for (size, settings) in [
            ((400, 330), "kernel-size=30 iterations=10"),
            ((400, 330), "kernel-width=2 kernel-height=3 anchor-x=0 iterations=200"),
            ((21, 13), "kernel-size=4 anchor-x=0 anchor-y=3 iterations=60"),
        ] {
            let input = Frame::specks("GRAY8", size, (size.0 * size.1) as usize / 20);
            check(
                backend,
                &input,
                &format!("cudamorph operation=gradient border={border} {settings}"),
                "GRAY8",
            );
        }
    }
}

fn erosion_leaves_white_white(backend: Backend) {
    let white = Frame::filled("GRAY8", (16, 16), 255);
    convert(backend, &white, "cudamorph shape=ellipse iterations=5", "GRAY8")
        .assert_equals(&white, "white");
}

fn iterations_equal_elements_in_a_row(backend: Backend) {
    let input = Frame::specks("GRAY8", (16, 16), 20);
    let wanted = expected(&input, "cudamorph shape=ellipse iterations=5", "GRAY8");
    for chain in
        ["cudamorph shape=ellipse iterations=5", &["cudamorph shape=ellipse"; 5].join(" ! ")]
    {
        convert(backend, &input, chain, "GRAY8").assert_equals(&wanted, chain);
    }
}

fn one_pixel_shows_the_element(backend: Backend) {
    let lit_by = |side: usize, at: usize, element: &str| {
        let mut input = Frame::filled("GRAY8", (side as u32, side as u32), 0);
        input.bytes[at * side + at] = 255;
        let made =
            convert(backend, &input, &format!("cudamorph operation=dilate {element}"), "GRAY8");
        let lit = (0..side * side).filter(|&index| made.bytes[index] == 255);
        lit.map(|index| (index % side, index / side)).collect::<Vec<_>>()
    };
    assert_eq!(lit_by(8, 3, "kernel-size=2"), [(3, 3), (4, 3), (3, 4), (4, 4)]);
    assert_eq!(lit_by(200, 100, "shape=ellipse kernel-size=150").len(), 17_795);
    assert_eq!(lit_by(8, 3, "kernel-size=255").len(), 64);
}

/// The later steps of a chain would show a level above white that an earlier one had let through.
fn packed_luma_goes_through_every_kind_of_pass(backend: Backend) {
    for format in PACKED_FORMATS {
        let (input, white) =
            (Frame::noise(format, (261, 21)), if format == "P010_10LE" { 1023 } else { 255 });
        let half = white / 2;
        for steps in [
            "gradient 5".into(),
            "blackhat ellipse 9 border=reflect".into(),
            "blackhat mask=100/000/000".into(),
            format!("erode 3 border=constant border-value={}", white / 8),
            "dilate cross 3 border=constant border-value=65535; gradient 2".into(),
            format!("dilate weights={half},0,3; gradient 2"),
            format!("erode weights=-{half},-{white}; tophat 3"),
            "close 5 adaptive=direction".into(),
            format!("erode 5 adaptive=size adaptive-deviation={half}"),
            "hitmiss mask=1-".into(),
            format!("hitmiss mask=-; threshold {half}"),
            format!("erode 2; threshold {half}; erode weights=1,7"),
            format!("threshold {half}; close 2; hitmiss mask=-0-"),
            format!("threshold {half}; dilate 2; threshold {white}"),
            format!("threshold {half}; erode 2 border=constant border-value={half}; gradient 3"),
            "threshold otsu; open 2".into(),
        ] {
            for output in [format, "GRAY8"] {
                check(backend, &input, &format!("cudamorph steps=\"{steps}\""), output);
            }
        }
    }
}

fn p010_has_levels_up_to_1023(backend: Backend) {
    let frame = |luma: [u16; 4]| {
        let words = [luma, luma, [100, 200, 300, 400]].map(|row| row.map(|level| level << 6));
        Frame::new("P010_10LE", (4, 2), bytemuck::cast_slice(&words).to_vec())
    };
    for (settings, wanted) in [
        ("iterations=0 threshold=512", [0, 0, 1023, 1023]),
        ("iterations=0 threshold=1023", [0; 4]),
        ("operation=gradient", [509, 510, 511, 510]),
        ("operation=dilate weights=511", [514, 1023, 1023, 1023]),
        ("operation=hitmiss mask=-", [1020, 511, 510, 0]),
        (
            "operation=dilate kernel-height=1 border=constant border-value=700",
            [700, 513, 1023, 1023],
        ),
    ] {
        let chain = format!("cudamorph {settings}");
        convert(backend, &frame([3, 512, 513, 1023]), &chain, "P010_10LE")
            .assert_equals(&frame(wanted), &chain);
    }
}

fn a_source_with_a_choice_picks_a_packed_format_last(backend: Backend) {
    for (allowed, wanted) in [("{P010_10LE,YUY2,NV12}", "NV12"), ("YUY2", "YUY2")] {
        let sink = format!("video/x-raw,format={allowed} ! appsink name=sink");
        let pipeline =
            Pipeline::new(backend, &format!("videotestsrc num-buffers=1 ! cudamorph ! {sink}"));
        pipeline.play().unwrap();
        assert_eq!(Frame::from_sample(&pipeline.pull()).format, wanted);
    }
}

/// What `settings` make of one white pixel in the middle of 5x5, with `#` for white.
pub fn lit(backend: Backend, settings: &str) -> String {
    let mut input = Frame::filled("GRAY8", (5, 5), 0);
    input.bytes[12] = 255;
    let made = convert(backend, &input, &format!("cudamorph {settings}"), "GRAY8");
    let row = |row: &[u8]| row.iter().map(|&level| if level == 255 { '#' } else { '.' }).collect();
    made.bytes.chunks(5).map(row).collect::<Vec<String>>().join("/")
}
