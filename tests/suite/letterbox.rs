use crate::metas::Slot;
use crate::support::*;

trials! {
    #![Pixels, Sweep]
    EachBackend => [
        every_input_format_equals_opencv,
        every_output_equals_opencv,
        whole_ratios_equal_opencv,
        large_frames_equal_opencv,
        random_geometry_equals_opencv,
        every_interpolation_equals_its_original,
        every_format_can_be_filtered,
        documented_presets_equal_their_framework,
        other_matrices_convert_before_resizing,
        content_is_rounded_as_ultralytics_does,
        pixel_aspect_counts_only_when_asked,
        imagenet_normalisation_of_white_and_padding,
        black_with_zeroed_padding_has_no_green_edge,
        no_row_past_the_last_is_read,
        one_side_gives_a_square,
        bytes_refuse_a_normalisation_that_the_user_set,
        bytes_ignore_a_normalisation_that_asks_for_nothing,
    ],
}

const IMAGENET: &str = r#"mean="<0.485,0.456,0.406>" std="<0.229,0.224,0.225>""#;

fn every_input_format_equals_opencv(backend: Backend) {
    for format in YUV_FORMATS.into_iter().chain(RGB_FORMATS).chain(OTHER_FORMATS) {
        for size in AWKWARD_SIZES {
            let output = if size.0 % 2 == 0 { "RGB" } else { "BGR" };
            check(
                backend,
                &Frame::noise(format, size),
                "cudaletterbox width=131 height=45",
                output,
            );
        }
    }
}

fn every_output_equals_opencv(backend: Backend) {
    let input = Frame::noise("NV12", (333, 127));
    for size in
        ["width=1 height=1", "width=7 height=5", "width=130 height=33", "width=256 height=24"]
    {
        for format in RGB_FORMATS {
            check(backend, &input, &format!("cudaletterbox {size}"), format);
        }
        for element in ["float32", "float16", "uint8"] {
            for layout in ["nchw", "nhwc"] {
                for colours in
                    ["", "channel-order=bgr divisor=127.5 mean=\"<1,0.5,2>\" std=\"<3>\"", IMAGENET]
                {
                    // Bytes cannot be normalised.
                    let order = colours.split(' ').next().filter(|it| it.starts_with("channel"));
                    let colours = if element == "uint8" { order.unwrap_or("") } else { colours };
                    check(
                        backend,
                        &input,
                        &format!("cudaletterbox {size} layout={layout} {colours}"),
                        element,
                    );
                }
            }
        }
    }
}

/// At 2, 6, 10... the taps of a pixel share their chroma, unless a crop moves them.
fn whole_ratios_equal_opencv(backend: Backend) {
    for format in ["NV12", "NV21", "NV16", "I420"] {
        for (across, down) in [(2, 2), (6, 2), (2, 10), (4, 2), (2, 3), (1, 2)] {
            let (width, height) = (131 * across, 9 * down);
            let input = Frame::noise(format, (width + 2, height + 2));
            for (x, y) in [(0, 0), (2, 2), (1, 0), (0, 1)] {
                let crop = format!("crop=\"<{x},{y},{width},{height}>\"");
                check(
                    backend,
                    &input,
                    &format!("cudaletterbox width=131 height=9 fit=stretch {crop}"),
                    "BGR",
                );
            }
        }
    }
}

fn large_frames_equal_opencv(backend: Backend) {
    for size in LARGE_SIZES.into_iter().chain([(1920, 1080), (1280, 720), (16384, 3), (3, 16384)]) {
        check(backend, &Frame::noise("NV12", size), "cudaletterbox", "float32");
    }
    let input = Frame::noise("BGR", (97, 61));
    check(backend, &input, "cudaletterbox width=16384 height=3 fit=stretch", "float16");
    check(backend, &input, "cudaletterbox width=3 height=16384 fit=stretch", "RGBx");
}

fn random_geometry_equals_opencv(backend: Backend) {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let (width, height) = (random.u32(4..300), random.u32(4..200));
        let mut input =
            Frame::noise(random.choice(["NV12", "YV12", "BGRA"]).unwrap(), (width, height));
        input.pixel_aspect = random.choice([(1, 1), (40, 33), (8, 9)]).unwrap();
        let (x, y) = (random.u32(..width), random.u32(..height));
        let optional = [
            format!(
                "crop=\"<{x},{y},{},{}>\"",
                random.u32(1..=width - x),
                random.u32(1..=height - y)
            ),
            format!("pad-value={}", random.u8(..)),
            "align=top-left".into(),
            "scale-up=false".into(),
            "rounding=down".into(),
            "square-pixels=true".into(),
        ];
        let fits = [
            "fit=contain".into(),
            format!("stride={}", random.u32(1..40)),
            "fit=stretch".into(),
            "fit=cover".into(),
            format!("fit=cover cover-size={}", random.u32(1..200)),
        ];
        let mut chain =
            format!("cudaletterbox width={} height={}", random.u32(1..280), random.u32(1..100));
        for setting in random
            .choice(fits)
            .into_iter()
            .chain(optional.into_iter().filter(|_| random.u8(..3) == 0))
        {
            chain += &format!(" {setting}");
        }
        check(backend, &input, &chain, "RGB");
    }
}

fn every_interpolation_equals_its_original(backend: Backend) {
    let mut random = fastrand::Rng::with_seed(5);
    let mut side = || random.u32(1..260);
    let chosen = [
        [90, 60, 45, 30],
        [90, 60, 30, 20],
        [90, 60, 18, 60],
        [90, 60, 90, 60],
        [30, 20, 90, 60],
        [300, 200, 1, 1],
        [1, 1, 9, 5],
        [2000, 3, 7, 2],
        // Taps that just fit the kernel's registers, and some that straddle its chunks.
        [1400, 14, 220, 3],
        [2100, 21, 270, 3],
    ];
    for [width, height, to_width, to_height] in
        chosen.into_iter().chain([(); 40].map(|()| [(); 4].map(|()| side())))
    {
        let input = Frame::noise("NV12", (width, height));
        for (interpolation, levels) in
            [("nearest", 0), ("area", 0), ("antialias", 0), ("antialias-cubic", 0), ("cubic", 1)]
        {
            for fit in [
                "stretch",
                "cover",
                &format!(
                    "contain crop=\"<{},{},{},{}>\"",
                    width / 3,
                    height / 3,
                    width.div_ceil(2),
                    height.div_ceil(2)
                ),
            ] {
                let chain = format!(
                    "cudaletterbox width={to_width} height={to_height} interpolation={interpolation} fit={fit}"
                );
                let (made, what) =
                    (convert(backend, &input, &chain, "RGB"), format!("{input} ! {chain}"));
                made.assert_within(levels, &expected(&input, &chain, "RGB"), &what);
                if levels > 0 {
                    made.assert_equals(&convert(Backend::Cpu, &input, &chain, "RGB"), &what);
                }
            }
        }
    }
}

fn every_format_can_be_filtered(backend: Backend) {
    for format in YUV_FORMATS.into_iter().chain(RGB_FORMATS).chain(OTHER_FORMATS) {
        let chain = "cudaletterbox width=70 height=30 interpolation=area channel-order=bgr";
        check(backend, &Frame::noise(format, (333, 127)), chain, "float16");
    }
}

fn documented_presets_equal_their_framework(backend: Backend) {
    let torchvision = "width=224 height=224 fit=cover cover-size=256 rounding=down \
        interpolation=antialias mean=\"<0.485,0.456,0.406>\" std=\"<0.229,0.224,0.225>\"";
    for (framework, settings) in [
        ("Ultralytics", "preset=yolo"),
        ("Ultralytics, rectangular", "stride=32"),
        ("YOLOX", "preset=yolox"),
        ("RT-DETR", "preset=rt-detr"),
        ("torchvision classifiers", torchvision),
    ] {
        for size in [(1001, 563), (333, 500)] {
            let input = Frame::noise("RGB", size);
            let made = convert(backend, &input, &format!("cudaletterbox {settings}"), "float32");
            made.assert_equals(&expected(&input, framework, "float32"), framework);
        }
    }
}

fn other_matrices_convert_before_resizing(backend: Backend) {
    let input = Frame { colorimetry: Some("1:3:5:1"), ..Frame::noise("NV21", (333, 127)) };
    let chain = "cudaletterbox width=100 height=100";
    let converted = convert(backend, &input, "cudayuv2rgb", "RGB");
    convert(backend, &input, chain, "RGB")
        .assert_equals(&expected(&converted, chain, "RGB"), chain);
}

/// Checks the meta's content rectangle, and that white fills exactly that.
fn assert_placed(
    backend: Backend,
    input: &Frame,
    settings: &str,
    size: (u32, u32),
    content: [i32; 4],
) {
    let sample = convert_sample(backend, &input.sample(), &format!("cudaletterbox {settings}"));
    assert_eq!(Slot::of(&sample).content, content, "{input} with {settings}");
    let [left, top, width, height] = content.map(|side| side as usize);
    let mut wanted = Frame::filled("RGB", size, 114);
    for row in wanted.bytes.chunks_mut(3 * size.0 as usize).skip(top).take(height) {
        row[3 * left..][..3 * width].fill(255);
    }
    Frame::from_sample(&sample).assert_equals(&wanted, settings);
}

fn content_is_rounded_as_ultralytics_does(backend: Backend) {
    for (input, settings, size, content) in [
        ((3775, 1571), "width=1280 height=1280", (1280, 1280), [0, 373, 1280, 533]),
        ((1280, 721), "", (640, 640), [0, 140, 640, 360]),
        ((1280, 723), "", (640, 640), [0, 139, 640, 362]),
        ((1600, 2128), "width=320 height=320", (320, 320), [39, 0, 241, 320]),
        ((1920, 1080), "stride=32", (640, 384), [0, 12, 640, 360]),
        ((1280, 705), "stride=32", (640, 352), [0, 0, 640, 352]),
        ((100, 51), "scale-up=false", (640, 640), [270, 294, 100, 51]),
    ] {
        assert_placed(backend, &Frame::filled("GRAY8", input, 255), settings, size, content);
    }
}

fn pixel_aspect_counts_only_when_asked(backend: Backend) {
    let input = Frame { pixel_aspect: (40, 33), ..Frame::filled("GRAY8", (704, 480), 255) };
    assert_placed(backend, &input, "", (640, 640), [0, 102, 640, 436]);
    assert_placed(backend, &input, "square-pixels=true", (640, 640), [0, 140, 640, 360]);
}

fn imagenet_normalisation_of_white_and_padding(backend: Backend) {
    let chain = format!("cudaletterbox width=1 height=2 layout=nhwc {IMAGENET}");
    let made = convert(backend, &Frame::filled("RGB", (1, 1), 255), &chain, "float32").floats();
    let wanted = [2.2489, 2.4286, 2.6400, -0.1657, -0.0399, 0.1825];
    assert_eq!(made.len(), wanted.len());
    assert!(made.iter().zip(wanted).all(|(made, wanted)| (made - wanted).abs() < 1e-4), "{made:?}");
}

/// The frame in each kind of memory that the backend reads in place.
fn in_each_memory(
    backend: Backend,
    frame: &Frame,
    memory: Vec<u8>,
    offsets: &[usize],
    strides: &[i32],
) -> Vec<gst::Sample> {
    let on_device = (backend == Backend::Cuda).then(|| cuda::upload(&memory));
    let buffers = on_device.into_iter().chain([gst::Buffer::from_mut_slice(memory)]);
    buffers.map(|buffer| frame.sample_of(frame.described(buffer, offsets, strides))).collect()
}

fn black_with_zeroed_padding_has_no_green_edge(backend: Backend) {
    let black = Frame::solid((65, 33), [16, 128, 128]);
    let (offsets, strides) = ([0, 128 * 48], [128, 128]);
    for sample in in_each_memory(
        backend,
        &black,
        black.laid_out(&offsets, &strides, 128 * 72, 0),
        &offsets,
        &strides,
    ) {
        for chain in [
            "cudayuv2rgb",
            "cudaletterbox fit=stretch width=65 height=33",
            "cudaletterbox fit=stretch",
        ] {
            let made = Frame::from_sample(&convert_sample(backend, &sample, chain));
            made.assert_equals(&Frame::filled("RGB", made.size(), 0), chain);
        }
    }
}

/// The last row ends the memory, so a read past it panics or trips the memory checker.
fn no_row_past_the_last_is_read(backend: Backend) {
    let input = Frame::noise("RGB", (640, 480));
    for sample in in_each_memory(backend, &input, input.bytes.clone(), &[0], &[1920]) {
        for chain in ["cudaletterbox", "cudaletterbox fit=stretch"] {
            let made = Frame::from_sample(&convert_sample(backend, &sample, chain));
            made.assert_equals(&expected(&input, chain, "RGB"), chain);
        }
    }
}

fn one_side_gives_a_square(backend: Backend) {
    let input = Frame::noise("I420", (32, 24)).sample();
    for (settings, size) in [
        ("width=320", (320, 320)),
        ("height=50", (50, 50)),
        ("width=50 ! other/tensors,height=20", (50, 20)),
        ("height=50 ! other/tensors,dimensions=20:50:3:1", (20, 50)),
        ("width=50 ! other/tensors,height=[60,70]", (50, 60)),
    ] {
        for element in ["cudaletterbox", "cudabatch"] {
            let chain = format!("{element} {settings}");
            let made = Frame::from_sample(&convert_sample(backend, &input, &chain));
            assert_eq!(made.size(), size, "{chain}");
        }
    }
    // The picture is fitted to 64x64, and then loses its padding.
    let trimmed = convert_sample(backend, &input, "cudaletterbox height=64 stride=8");
    assert_eq!(Frame::from_sample(&trimmed).size(), (64, 48));
}

const BYTE_OUTPUTS: [(&str, &str); 4] = [
    ("cudaletterbox", "RGB"),
    ("cudaletterbox", "NV12"),
    ("cudaletterbox", "uint8"),
    ("cudabatch", "uint8"),
];

fn bytes_refuse_a_normalisation_that_the_user_set(backend: Backend) {
    let input = Frame::noise("I420", (32, 24)).sample();
    Pipeline::around(backend, "cudaletterbox mean=\"<0.5>\"").assert_refuses(&input, "mean=<0.5> ");
    for (settings, cause) in [
        ("mean=\"<0,0,0.5>\"", "mean=<0,0,0.5> cannot be applied"),
        ("preset=rtmdet std=\"<2>\"", ": std=<2> cannot be applied"),
        ("divisor=255", "divisor=255 cannot be applied"),
        ("divisor=1 mean=\"<3>\" std=\"<4>\"", ": mean=<3> and std=<4> cannot be applied"),
    ] {
        for (element, output) in BYTE_OUTPUTS {
            let chain = format!("{element} width=8 {settings} ! {}", output_caps(output));
            Pipeline::around(backend, &chain).assert_refuses(&input, cause);
        }
    }
}

fn bytes_ignore_a_normalisation_that_asks_for_nothing(backend: Backend) {
    let input = Frame::noise("I420", (32, 24));
    for settings in [
        "divisor=1 mean=\"<0>\" std=\"<1,1,1>\"",
        "mean=\"<>\" std=\"<>\"",
        "preset=rtmdet channel-order=rgb",
        "preset=rtmdet channel-order=rgb mean=\"<0>\"",
    ] {
        for (element, output) in BYTE_OUTPUTS {
            let chain = format!("{element} width=8 {settings}");
            convert(backend, &input, &chain, output)
                .assert_equals(&expected(&input, "cudaletterbox width=8", output), &chain);
        }
    }
}
