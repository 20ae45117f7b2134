use crate::support::*;

trials! {
    #![Pixels, Sweep]
    EachBackend => [
        every_pair_of_formats_equals_opencv,
        other_formats_equal_opencv,
        linear_chroma_follows_the_siting,
        large_frames_equal_opencv,
        every_colour_equals_opencv,
        other_matrices_follow_their_formula,
        a_known_colour_by_caps_and_by_property,
        untagged_video_is_bt709_above_576_rows,
    ],
}

fn every_pair_of_formats_equals_opencv(backend: Backend) {
    for input in YUV_FORMATS {
        for output in RGB_FORMATS {
            for size in AWKWARD_SIZES {
                check(backend, &Frame::noise(input, size), "cudayuv2rgb", output);
            }
        }
    }
}

fn other_formats_equal_opencv(backend: Backend) {
    for input in OTHER_FORMATS.into_iter().chain(RGB_FORMATS) {
        for output in ["RGB", "BGRA", "RGBx", "BGRP"] {
            for size in AWKWARD_SIZES {
                check(backend, &Frame::noise(input, size), "cudayuv2rgb", output);
            }
        }
    }
}

fn linear_chroma_follows_the_siting(backend: Backend) {
    for format in YUV_FORMATS.into_iter().chain(OTHER_FORMATS) {
        for chroma_site in [None, Some("jpeg"), Some("mpeg2"), Some("cosited")] {
            // The last sample is the first, one within, and the last of a GPU thread's eight.
            let sizes = [(1, 1), (34, 8), (131, 17), (528, 3), (1030, 2)];
            for (size, output) in sizes.into_iter().zip(["RGB", "BGRx", "RGBP"].repeat(2)) {
                let input = Frame { chroma_site, ..Frame::noise(format, size) };
                check(backend, &input, "cudayuv2rgb chroma=linear", output);
            }
        }
    }
}

fn large_frames_equal_opencv(backend: Backend) {
    for size in LARGE_SIZES.into_iter().chain([(16384, 3), (3, 16384)]) {
        for (input, output) in [("NV12", "RGB"), ("I420", "BGRx"), ("NV21", "RGBP")] {
            check(backend, &Frame::noise(input, size), "cudayuv2rgb", output);
        }
    }
}

/// All 2^24: each 2x2 block has one chroma pair and four levels of luma.
fn every_colour_equals_opencv(backend: Backend) {
    let mut frame = Frame::filled("NV12", (4096, 4096), 0);
    let (luma, chroma) = frame.bytes.split_at_mut(4096 * 4096);
    for (index, level) in luma.iter_mut().enumerate() {
        let (x, y) = (index % 4096, index / 4096);
        *level = (y / 64 * 4 + y % 2 * 2 + x % 2) as u8;
    }
    for (index, pair) in chroma.as_chunks_mut().0.iter_mut().enumerate() {
        *pair = (index as u16).to_le_bytes();
    }
    check(backend, &frame, "cudayuv2rgb", "RGB");
}

fn other_matrices_follow_their_formula(backend: Backend) {
    let inputs = ["I420", "P010_10LE", "I420_10LE"].map(|format| Frame::noise(format, (321, 243)));
    for (input, matrix) in inputs
        .iter()
        .flat_map(|input| ["bt601", "bt709", "bt2020"].map(|matrix| (input.clone(), matrix)))
    {
        for range in ["limited", "full"] {
            let chain = format!("cudayuv2rgb matrix={matrix} range={range}");
            let made = convert(backend, &input, &chain, "BGR");
            made.assert_within(1, &expected(&input, &chain, "BGR"), &chain);
            made.assert_equals(&convert(Backend::Cpu, &input, &chain, "BGR"), "against the CPU");
        }
    }
}

fn assert_solid(made: &Frame, colour: [u8; 3], what: &str) {
    let wanted = Frame::new("RGB", made.size(), colour.repeat(made.bytes.len() / 3));
    made.assert_within(1, &wanted, what);
}

fn a_known_colour_by_caps_and_by_property(backend: Backend) {
    for (tag, properties, colour) in [
        ("bt601", "matrix=bt601 range=limited", [204, 94, 44]),
        ("1:4:0:0", "matrix=bt601 range=full", [193, 96, 53]),
        ("bt709", "matrix=bt709 range=limited", [214, 101, 41]),
        ("1:3:5:1", "matrix=bt709 range=full", [202, 103, 49]),
        ("bt2020", "matrix=bt2020 range=limited", [208, 94, 40]),
    ] {
        for element in ["cudayuv2rgb", "cudaletterbox width=4 height=4"] {
            let mut input = Frame::solid((8, 8), [120, 90, 180]);
            input.colorimetry = Some(tag);
            assert_solid(&convert(backend, &input, element, "RGB"), colour, tag);
            input.colorimetry = Some("1:6:0:0");
            let chain = format!("{element} {properties}");
            assert_solid(&convert(backend, &input, &chain, "RGB"), colour, &chain);
        }
    }
}

fn untagged_video_is_bt709_above_576_rows(backend: Backend) {
    for (height, colour) in [(576, [204, 94, 44]), (578, [214, 101, 41]), (2160, [214, 101, 41])] {
        let input = Frame { colorimetry: None, ..Frame::solid((4, height), [120, 90, 180]) };
        assert_solid(&convert(backend, &input, "cudayuv2rgb", "RGB"), colour, "untagged");
    }
}
