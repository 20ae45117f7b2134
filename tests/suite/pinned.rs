//! Frames from and to system memory, which need no staging if they are pinned.

use gst::prelude::*;

use crate::support::cameras::SINK;
use crate::support::servers::file_uri;
use crate::support::*;
use crate::urisrc::saved::{has_saved_files, saved};

trials! {
    WholeGpu if cuda::is_stand_in() => [frames_from_our_pool_need_no_staging, nor_do_those_that_we_give],
    WholeGpu if cuda::is_stand_in() && has_saved_files() && has_element("avdec_h264") => [
        nor_do_those_of_libav,
    ],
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

/// A frame takes 46,080 bytes, and 61,440 in staging.
fn nor_do_those_of_libav(backend: Backend) {
    let (uri, before) = (file_uri(&saved("groups.mp4")), cuda::stand_in_count("bytes up"));
    let pipeline =
        Pipeline::new(backend, &format!("cudaurisrc name=it uri={uri} ! cudayuv2rgb ! {SINK}"));
    pipeline.named::<gst::Element>("it").set_property_from_str("backend", "auto");
    pipeline.play().unwrap();
    assert_eq!(pipeline.drain().unwrap().len(), 100);
    let bytes = cuda::stand_in_count("bytes up") - before;
    assert!((100 * 46_080..102 * 46_080).contains(&bytes), "{bytes}");
}

/// Staging would take each row's padding along.
fn nor_do_those_that_we_give(backend: Backend) {
    let (frame, before) = (Frame::noise("NV12", (70, 50)), cuda::stand_in_count("bytes down"));
    check(backend, &frame, "cudayuv2rgb", "RGB");
    assert_eq!(cuda::stand_in_count("bytes down") - before, 70 * 50 * 3);
}
