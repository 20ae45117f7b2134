//! `cudasmooth` against OpenCV.

use crate::support::*;

trials! {
    #![Pixels, Sweep]
    EachBackend => [
        gaussian_at_any_size,
        gaussian_of_any_width_and_sigma,
        bilateral_is_within_one,
        white_stays_white,
        too_wide_a_window_is_refused,
    ],
    Gpu => [the_backends_agree],
}

const FORMATS: [&str; 5] = ["GRAY8", "GRAY16_LE", "I420", "BGR", "RGBA"];

fn gaussian_at_any_size(backend: Backend) {
    let narrow = (4..14).map(|width| (width, 19 - width));
    for size in AWKWARD_SIZES.into_iter().chain(narrow) {
        for side in [3, 5, 7, 9] {
            check(
                backend,
                &Frame::noise("GRAY8", size),
                &format!("cudasmooth kernel-size={side}"),
                "GRAY8",
            );
        }
    }
}

fn gaussian_of_any_width_and_sigma(backend: Backend) {
    for format in FORMATS {
        for (side, sigma) in
            [(1, 0.0), (3, 0.1), (4, 0.0), (9, 1.3), (11, 0.0), (0, 2.2), (63, 9.0), (15, 1000.0)]
        {
            let chain = format!("cudasmooth kernel-size={side} sigma={sigma}");
            for size in [(3, 2), (270, 21), (1, 5), (501, 83)] {
                check(backend, &Frame::noise(format, size), &chain, format);
            }
        }
    }
}

const BILATERAL: [&str; 5] = [
    "kernel-size=9 sigma=3 sigma-color=40",
    "kernel-size=1 sigma-color=3000",
    "kernel-size=0 sigma=2",
    "kernel-size=31 sigma=0.7 sigma-color=200",
    "kernel-size=5 sigma=0.1",
];

fn bilateral_is_within_one(backend: Backend) {
    for (format, settings) in
        FORMATS.into_iter().flat_map(|format| BILATERAL.map(|it| (format, it)))
    {
        for size in [(2, 3), (70, 35)] {
            let (mut frame, chain) =
                (Frame::noise(format, size), format!("cudasmooth method=bilateral {settings}"));
            if format == "GRAY16_LE" {
                // A thermal picture's few hundred levels.
                frame.bytes.iter_mut().skip(1).step_by(2).for_each(|high| *high = 30 + *high % 2);
            }
            let made = convert(backend, &frame, &chain, format);
            made.assert_within(1, &expected(&frame, &chain, format), &format!("{frame} ! {chain}"));
        }
    }
}

/// It gives the largest sums.
fn white_stays_white(backend: Backend) {
    for format in FORMATS {
        let white = Frame::filled(format, (9, 9), 255);
        for settings in BILATERAL {
            convert(backend, &white, &format!("cudasmooth method=bilateral {settings}"), format)
                .assert_equals(&white, &format!("{white} {settings}"));
        }
    }
}

fn the_backends_agree(backend: Backend) {
    for format in FORMATS {
        let (frame, chain) = (
            Frame::noise(format, (131, 67)),
            format!("cudasmooth method=bilateral {}", BILATERAL[0]),
        );
        convert(backend, &frame, &chain, format)
            .assert_equals(&convert(Backend::Cpu, &frame, &chain, format), format);
    }
}

fn too_wide_a_window_is_refused(backend: Backend) {
    for (settings, cause) in [
        ("method=bilateral kernel-size=33", "a window of 33, but this method takes at most 31"),
        ("kernel-size=0 sigma=20", "a window of 121, but this method takes at most 63"),
    ] {
        Pipeline::around(backend, &format!("cudasmooth {settings}"))
            .assert_refuses(&Frame::noise("GRAY8", (8, 8)).sample(), cause);
    }
}
