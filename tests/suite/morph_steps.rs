//! `cudamorph`'s thresholds and chains of steps.

use crate::morph::{BORDERS, OPERATIONS, SHAPES};
use crate::support::*;

trials! {
    #![Pixels, Sweep]
    EachBackend => [
        #[ReadsPadding] thresholds_equal_opencv_after_every_kind_of_pass,
        otsu_equals_opencv_frame_after_frame,
        otsu_takes_the_first_of_equal_levels_and_0_on_a_flat_picture,
        #[ReadsPadding] the_inspection_chain_equals_opencv,
        #[ReadsPadding] random_chains_equal_opencv,
        long_and_wide_binary_chains_equal_opencv,
        #[ReadsPadding] steps_inherit_the_properties_and_change_while_playing,
    ],
    WholeGpu if cuda::is_stand_in() => [passes_are_fused, memory_does_not_grow_with_the_steps],
}

const FORMATS: [&str; 6] = ["GRAY8", "GRAY8", "GRAY16_LE", "RGB", "RGBA", "BGRP"];
const INSPECTION: &str =
    "tophat rect 15x15; close ellipse 5x5; threshold otsu; open ellipse 5x5; close rect 9x9";

fn check_steps(backend: Backend, input: &Frame, steps: &str) {
    check(backend, input, &format!("cudamorph steps=\"{steps}\""), &input.format);
}

/// Patches of `grain` pixels a side, under slight noise. Thresholded noise would vanish in the
/// first erosion.
fn patches(format: &str, size: (u32, u32), grain: usize, seed: u64) -> Frame {
    let mut frame = Frame::seeded(format, size, seed);
    let (row_bytes, noise) = (frame.planes()[0].0, frame.bytes.clone());
    let pixel_bytes = row_bytes / size.0 as usize;
    for (index, byte) in frame.bytes.iter_mut().enumerate() {
        let (x, y) = (index % row_bytes / pixel_bytes, index / row_bytes);
        let corner = index - y % grain * row_bytes - ((x + y / grain) % grain).min(x) * pixel_bytes;
        *byte = noise[corner] / 8 * 7 + *byte / 8;
    }
    frame
}

fn thresholds_equal_opencv_after_every_kind_of_pass(backend: Backend) {
    for format in ["NV12", "GRAY16_LE", "RGBA"] {
        let (input, scale) =
            (Frame::noise(format, (45, 19)), if format == "GRAY16_LE" { 257 } else { 1 });
        for pass in [
            "iterations=0",
            "operation=tophat",
            "operation=close shape=ellipse",
            "mask=101",
            "weights=\"5,0,9\"",
            "adaptive=size",
        ] {
            check(backend, &input, &format!("cudamorph {pass} threshold={}", 127 * scale), format);
        }
        for level in [0, 1, 128, 254 * scale, 255, 256, 65535] {
            check(backend, &input, &format!("cudamorph iterations=0 threshold={level}"), format);
            check_steps(backend, &input, &format!("threshold {level}"));
        }
    }
}

fn otsu_equals_opencv_frame_after_frame(backend: Backend) {
    let chain = "cudamorph steps=\"threshold otsu\"";
    for format in FORMATS.into_iter().skip(1).chain(["I420", "P010_10LE"]) {
        let mut inputs = Vec::new();
        for (seed, size) in (1..).zip([(33, 17), (33, 17), (33, 17), (1, 90), (531, 70)]) {
            let mut frame = Frame::seeded(format, size, seed);
            // Other levels in each frame and each channel.
            for (index, byte) in (0..).zip(&mut frame.bytes) {
                *byte = (u64::from(*byte).pow(2) / (256 + 90 * seed + 70 * (index % 12))) as u8;
            }
            inputs.push(frame);
        }
        let samples: Vec<_> = inputs.iter().map(|frame| frame.sample_of(frame.padded(5))).collect();
        for (input, output) in inputs.iter().zip(run(backend, chain, &samples).unwrap()) {
            Frame::from_sample(&output).assert_equals(&expected(input, chain, format), chain);
        }
    }
}

fn otsu_takes_the_first_of_equal_levels_and_0_on_a_flat_picture(backend: Backend) {
    for (levels, wanted) in [([10, 20, 30], [0, 255, 255]), ([7; 3], [255; 3]), ([0; 3], [0; 3])] {
        for (format, bytes) in [("GRAY8", 1), ("GRAY16_LE", 2)] {
            let widened =
                |levels: [u8; 3]| levels.map(|level| vec![level; bytes]).concat().repeat(77);
            let input = Frame::new(format, (21, 11), widened(levels));
            let made = convert(backend, &input, "cudamorph steps=\"threshold otsu\"", format);
            assert_eq!(made.bytes, widened(wanted), "{levels:?} in {format}");
        }
    }
}

fn the_inspection_chain_equals_opencv(backend: Backend) {
    for (format, size) in [("GRAY8", (2048, 200)), ("GRAY16_LE", (1001, 75)), ("RGB", (351, 70))] {
        let input = patches(format, size, 9, 1);
        let made = convert(backend, &input, &format!("cudamorph steps=\"{INSPECTION}\""), format);
        let white = made.bytes.iter().filter(|&&byte| byte == 255).count();
        assert!((10..90).contains(&(100 * white / made.bytes.len())), "the picture shows nothing");
        check_steps(backend, &input, INSPECTION);
    }
}

fn random_chains_equal_opencv(backend: Backend) {
    for seed in 0..150 {
        let mut random = fastrand::Rng::with_seed(seed);
        let format = random.choice(FORMATS).unwrap();
        let white = if format == "GRAY16_LE" { 65535 } else { 255 };
        let mut steps: Vec<_> = (0..random.usize(1..5))
            .map(|_| {
                let element = match random.u8(..8) {
                    0 => "mask=0110/1001".into(),
                    1 => "line 7 angle=30".into(),
                    _ => format!(
                        "{} {}x{}",
                        random.choice(SHAPES).unwrap(),
                        random.u8(1..8),
                        random.u8(1..8)
                    ),
                };
                let border = random.choice(
                    ["ignore"; 4]
                        .into_iter()
                        .chain(BORDERS)
                        .chain(["constant"])
                        .collect::<Vec<_>>(),
                );
                let (operation, iterations) = (random.choice(OPERATIONS), random.choice([1, 1, 2]));
                format!(
                    "{} {element} border={} iterations={}",
                    operation.unwrap(),
                    border.unwrap(),
                    iterations.unwrap()
                )
            })
            .collect();
        for _ in 0..random.usize(..3) {
            steps.insert(
                random.usize(..=steps.len() / 2),
                format!("threshold {}", white / random.u32(2..5)),
            );
        }
        let size = (random.choice([3, 64, 301]).unwrap(), random.choice([2, 30, 75]).unwrap());
        check_steps(backend, &patches(format, size, random.usize(3..14), seed), &steps.join("; "));
    }
}

/// Either side of what one packed launch holds: stages, rectangles, rows and columns.
fn long_and_wide_binary_chains_equal_opencv(backend: Backend) {
    let input = patches("GRAY8", (1100, 150), 50, 3);
    for steps in [
        "close rect 49x49",
        "close rect 49x50; tophat 51",
        "gradient ellipse 45",
        "open rect 255x1; close rect 200x3",
        "blackhat diamond 5 iterations=9",
        &["dilate cross 3; erode 2x2; open 1x2"; 21].join("; "),
    ] {
        check_steps(backend, &input, &format!("threshold 110; {steps}"));
    }
}

fn steps_inherit_the_properties_and_change_while_playing(backend: Backend) {
    use gst::prelude::*;
    let input = patches("GRAY8", (50, 40), 6, 4);
    let pipeline = Pipeline::around(backend, "cudamorph mask=101 border=constant threshold=90");
    pipeline.play().unwrap();
    for (steps, same) in [
        ("Dilate ;ERODE Cross 5 X 5", "steps=\"dilate mask=101; erode cross 5x5\""),
        ("close border = reflect", "operation=close mask=101 border=reflect"),
        (" ", "mask=101"),
    ] {
        pipeline.ours()[0].set_property("steps", steps);
        let wanted =
            expected(&input, &format!("cudamorph border=constant threshold=90 {same}"), "GRAY8");
        Frame::from_sample(&pipeline.exchange(&input.sample())).assert_equals(&wanted, steps);
    }
}

fn passes_are_fused(backend: Backend) {
    let input = Frame::noise("GRAY8", (300, 200)).sample();
    for (steps, launches) in [
        ("erode ellipse 63", 1),
        ("erode rect 63", 1),
        ("open 5; threshold 9", 1),
        ("tophat ellipse 5 border=reflect; threshold 9", 1),
        ("threshold 9; close ellipse 15; tophat 15; hitmiss mask=1-", 1),
        (INSPECTION, 5),
    ] {
        let pipeline = Pipeline::around(backend, &format!("cudamorph steps=\"{steps}\""));
        let before = cuda::stand_in_count("cuLaunchKernel");
        pipeline.run(std::slice::from_ref(&input)).unwrap();
        assert_eq!(cuda::stand_in_count("cuLaunchKernel") - before, launches, "{steps}");
    }
}

fn memory_does_not_grow_with_the_steps(backend: Backend) {
    let context = cuda::context_of(&cuda::upload(&[0]));
    let taken_by = |count: usize| {
        let steps: Vec<_> = (0..count)
            .map(|index| {
                format!("gradient line 3 angle={} anchor-x={}", 45 + 90 * (index % 4), index % 3)
            })
            .collect();
        let pipeline =
            Pipeline::around(backend, &format!("cudamorph steps=\"{}\"", steps.join(";")));
        let before = cuda::free_device_bytes(&context);
        pipeline.play().unwrap();
        pipeline.exchange(&Frame::noise("GRAY8", (512, 64)).sample());
        before - cuda::free_device_bytes(&context)
    };
    let (short, long) = (taken_by(4), taken_by(64));
    assert!(short > 0 && long < short + 512 * 64, "{short} and {long} bytes");
}
