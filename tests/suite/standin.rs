//! Shows that the stand-in driver catches faults, by planting some and running a test over them.

use std::process::Command;

use crate::support::trial::{alone, is_alone};
use crate::support::*;

trials! {
    Gpu if cuda::is_stand_in() => [
        #[Planted] a_dropped_block_barrier,
        #[Planted] a_dropped_warp_barrier,
        #[Planted] one_past_the_right_edge,
        #[Planted] a_misaligned_vector,
        #[Planted] a_deadlock,
        a_missing_wait_by_the_host,
        a_missing_context,
        #[Planted] threads_take_turns_at_atomics,
    ],
    Gpu if cuda::is_stand_in() && has_streams() => [a_missing_wait_between_streams],
}

const LETTERBOX: &str = "standin::letterbox::every_output_equals_opencv";
const YUV2RGB: &str = "standin::yuv2rgb::every_pair_of_formats_equals_opencv";
/// The barrier behind the table of values.
const BARRIER: &str = "fetched;\n      syncthreads();";
const WRONG_PIXELS: &str = "more differ";

#[track_caller]
fn assert_fails(test: &mut Command, symptom: &str) {
    let output = test.output().unwrap();
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && log.contains(symptom), "no {symptom:?} in: {log}");
}

/// Runs `test`, in each order of threads, with the first `right` in a kernel's source made `wrong`.
#[track_caller]
fn assert_caught(file: &str, (right, wrong): (&str, &str), test: &str, symptom: &str) {
    let source = std::fs::read_to_string(source_tree().join("cuda").join(file)).unwrap();
    assert!(source.contains(right), "{file} no longer has {right:?}");
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(file), source.replacen(right, wrong, 1)).unwrap();
    // A module beside the changed header, which includes that in place of the original.
    let module = if file == "yuv2rgb.cuh" { "yuv2rgb_420.cu" } else { "letterbox_linear.cu" };
    let planted = folder.path().join(module);
    std::fs::copy(source_tree().join("cuda").join(module), &planted).unwrap();
    let mut make = Command::new("make");
    make.arg("-sC").arg(source_tree().join("tests/standin")).env_remove("LD_LIBRARY_PATH");
    assert!(make.env("OUT", folder.path()).env("SOURCES", planted).status().unwrap().success());

    let kernels =
        format!("{}:{}", folder.path().display(), std::env::var("STANDIN_KERNELS").unwrap());
    for order in ["forward", "reverse", "7"] {
        assert_fails(
            alone(test).env("STANDIN_KERNELS", &kernels).env("STANDIN_ORDER", order),
            symptom,
        );
    }
}

fn a_dropped_block_barrier(_: Backend) {
    assert_caught("letterbox.cuh", (BARRIER, "fetched; syncwarp();"), LETTERBOX, WRONG_PIXELS);
}

fn a_dropped_warp_barrier(_: Backend) {
    assert_caught("yuv2rgb.cuh", ("syncwarp();", ""), YUV2RGB, WRONG_PIXELS);
}

fn one_past_the_right_edge(_: Backend) {
    let change = ("byte < plane.row_bytes", "byte <= plane.row_bytes");
    let test = "standin::yuv2rgb::large_frames_equal_opencv";
    assert_caught("yuv2rgb.cuh", change, test, "outside the allocations");
}

fn a_misaligned_vector(_: Backend) {
    assert_caught("yuv2rgb.cuh", ("? byte : 0", "? byte : 4"), YUV2RGB, "misaligned");
}

fn a_deadlock(_: Backend) {
    assert_caught(
        "letterbox.cuh",
        (BARRIER, "fetched; thread_x() ? syncthreads() : syncwarp();"),
        LETTERBOX,
        "deadlock",
    );
}

fn a_missing_wait_by_the_host(_: Backend) {
    // It looks at frames while their pipeline runs. Stopping would finish the copies.
    let test = "standin::conformance::flush_seek_eos_and_restart";
    assert_fails(alone(test).env("STANDIN_SKIP", "cuEventSynchronize"), WRONG_PIXELS);
}

fn a_missing_wait_between_streams(_: Backend) {
    for test in ["a_slow_producer_is_waited_for", "a_slow_consumer_keeps_its_input"] {
        assert_fails(
            alone(&format!("standin::streams::{test}")).env("STANDIN_SKIP", "cuStreamWaitEvent"),
            WRONG_PIXELS,
        );
    }
}

fn a_missing_context(_: Backend) {
    assert_fails(
        alone(YUV2RGB).env("STANDIN_SKIP", "cuCtxPushCurrent_v2"),
        "no context is current",
    );
}

fn threads_take_turns_at_atomics(backend: Backend) {
    if !is_alone() {
        for order in ["forward", "reverse", "7"] {
            let output = alone("standin::standin::threads_take_turns_at_atomics")
                .env("STANDIN_ORDER", order)
                .output()
                .unwrap();
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        }
        return;
    }
    // Loads libgstcuda.
    check(backend, &Frame::noise("GRAY8", (1, 1)), "cudamorph", "GRAY8");
    let drawn = cuda::draw_tickets();
    let (first, second) = drawn.split_at(32);
    assert_eq!(first, second);
    let order = std::env::var("STANDIN_ORDER").unwrap();
    assert_eq!(
        (first.iter().copied().eq(0..32), first.iter().copied().eq((0..32).rev())),
        (order == "forward", order == "reverse")
    );
}
