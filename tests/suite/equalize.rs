//! `cudaequalize` against OpenCV.

use crate::support::*;

trials! {
    #![Pixels, Sweep]
    EachBackend => [as_a_whole, by_tiles, with_sixteen_bits, no_frame_bears_on_the_next],
}

/// Few levels, some of them common, which brighten from top to bottom.
fn dull(format: &str, size: (u32, u32)) -> Frame {
    let mut frame = Frame::noise(format, size);
    let count = frame.bytes.len();
    for (at, byte) in frame.bytes.iter_mut().enumerate() {
        *byte = 90 + (*byte / 8).max(12) + (20 * at / count) as u8;
    }
    frame
}

fn as_a_whole(backend: Backend) {
    for size in AWKWARD_SIZES {
        for frame in
            [Frame::noise("GRAY8", size), dull("NV12", size), Frame::filled("GRAY8", size, 77)]
        {
            check(backend, &frame, "cudaequalize", &frame.format);
        }
    }
}

fn by_tiles(backend: Backend) {
    for size in [(1, 1), (5, 3), (64, 48), (64, 50), (241, 50), (600, 24)] {
        for settings in [
            "",
            "tiles=1",
            "tiles=3 clip-limit=0",
            "tiles=2 clip-limit=7.5",
            "tiles=13 clip-limit=40",
        ] {
            check(
                backend,
                &dull("GRAY8", size),
                &format!("cudaequalize method=clahe {settings}"),
                "GRAY8",
            );
        }
    }
}

fn with_sixteen_bits(backend: Backend) {
    for settings in ["", "method=clahe tiles=2", "method=clahe tiles=3 clip-limit=900"] {
        for frame in [dull("GRAY16_LE", (131, 70)), Frame::filled("GRAY16_LE", (9, 2), 3)] {
            check(backend, &frame, &format!("cudaequalize {settings}"), "GRAY16_LE");
        }
    }
}

fn no_frame_bears_on_the_next(backend: Backend) {
    for chain in ["cudaequalize", "cudaequalize method=clahe tiles=2"] {
        let frames = [0, 1, 2, 3, 4].map(|seed| Frame::seeded("GRAY8", (40, 9), seed));
        let outputs = run(backend, chain, &frames.each_ref().map(Frame::sample)).unwrap();
        for (frame, output) in frames.iter().zip(&outputs) {
            Frame::from_sample(output).assert_equals(&expected(frame, chain, "GRAY8"), chain);
        }
    }
}
