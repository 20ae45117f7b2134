//! Frames from and to system memory, which need no staging if they are pinned.

use crate::support::cameras::SINK;
use crate::support::*;

trials! {
    WholeGpu if cuda::is_stand_in() => [frames_from_our_pool_need_no_staging, nor_do_those_that_we_give],
}

/// The source writes each frame into pinned memory that an earlier frame was fetched from.
fn frames_from_our_pool_need_no_staging(backend: Backend) {
    let source =
        "videotestsrc num-buffers=12 pattern=ball ! video/x-raw,format=I420,width=70,height=50";
    for element in ["cudabatch width=40 height=24 keep-frames=false", "cudayuv2rgb"] {
        let run = |between: &str| {
            let before = cuda::stand_in_count("bytes up");
            let pipeline =
                Pipeline::new(backend, &format!("{source} ! {between} {element} ! {SINK}"));
            pipeline.play().unwrap();
            let made = pipeline.drain().unwrap();
            let made = Vec::from_iter(made.iter().map(|it| Frame::from_sample(it).bytes));
            (made, cuda::stand_in_count("bytes up") - before)
        };
        let ((direct, few_bytes), (staged, more_bytes)) =
            (run(""), run("identity drop-allocation=true !"));
        assert!(direct.len() == 12 && direct == staged, "{element}");
        // A frame takes 5,400 bytes, and 12,800 in staging, whose rows are 128 apart.
        assert!(few_bytes + 11 * (12_800 - 5400) <= more_bytes, "{few_bytes} and {more_bytes}");
    }
}

/// Staging would take each row's padding along.
fn nor_do_those_that_we_give(backend: Backend) {
    let (frame, before) = (Frame::noise("NV12", (70, 50)), cuda::stand_in_count("bytes down"));
    check(backend, &frame, "cudayuv2rgb", "RGB");
    assert_eq!(cuda::stand_in_count("bytes down") - before, 70 * 50 * 3);
}
