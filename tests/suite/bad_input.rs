//! Each fault gives one error of ours, which names the cause.

use gst::prelude::*;

use crate::negotiation::ELEMENTS;
use crate::support::*;

trials! {
    EachBackend => [
        impossible_properties,
        impossible_caps_are_refused_at_negotiation,
    ],
    Nothing if !cuda::has_gpu() => [cuda_with_no_gpu, auto_with_no_gpu_warns_once],
    Gpu => [a_gpu_that_does_not_exist, auto_takes_the_gpu],
    WholeGpu => [no_device_memory_left],
}

fn impossible_properties(backend: Backend) {
    let sample = Frame::noise("NV12", (32, 16)).sample();
    for (chain, cause) in [
        ("cudaletterbox width=16384 height=16384 ! other/tensors,types=float32", "more than 2 GiB"),
        ("cudamorph anchor-x=3", "anchor-x is 3, outside the 3x3 element"),
        ("cudamorph kernel-height=1 anchor-y=1", "anchor-y is 1, outside the 3x1 element"),
        ("cudamorph steps=\"open; clsoe\"", "steps, at character 7: expected threshold or an"),
        ("cudamorph mask=010/11", "mask, at character 5: row 2 has 2 cell(s)"),
        ("cudamorph weights=\"1,x\"", "weights, at character 3: expected a whole weight"),
        ("cudamorph mask=000", "the element has no cells"),
        ("cudamorph mask=1-", "- in row 1, column 2, which only hitmiss takes"),
        ("cudamorph mask=11 weights=1/1", "mask is 2x1 and weights is 1x2"),
        ("cudamorph mask=1/1 shape=line", "one row, not 1x2"),
        ("cudamorph mask=11 adaptive=size", "cannot scale a mask"),
        ("cudamorph operation=hitmiss weights=1", "hitmiss takes neither"),
        ("cudaletterbox crop=\"<30,0,3,3>\"", "crop is 3x3 at (30, 0), but must"),
        ("cudaletterbox crop=\"<30,0,3,3>\" stride=32", "within the 32x16 frame"),
        ("cudaletterbox crop=\"<0,0,0,3>\"", "at least 1x1"),
        ("cudaletterbox crop=\"<0,0,3>\"", "must be <x,y,width,height>"),
        ("cudaletterbox crop=\"<-1,0,3,3>\"", "must be <x,y,width,height>"),
        ("cudaletterbox crop=\"<0.5,0,3,3>\"", "must be <x,y,width,height>"),
        ("cudaletterbox mean=\"<1,2>\" ! other/tensors", "must be one number or three"),
        ("cudaletterbox std=\"<a,b,c>\" ! other/tensors", "must be one number or three"),
        ("cudaletterbox std=\"<1,0,1>\" ! other/tensors", "std must not be 0"),
        ("cudaletterbox divisor=0 ! other/tensors", "divisor 0"),
        ("cudaletterbox divisor=0.001 ! other/tensors,types=float16", "float16 cannot hold"),
    ] {
        Pipeline::around(backend, chain).assert_refuses(&sample, cause);
    }
}

fn impossible_caps_are_refused_at_negotiation(backend: Backend) {
    let too_wide = ELEMENTS.map(|(chain, _)| ((16385, 2), chain));
    for (size, chain) in too_wide.into_iter().chain([
        ((2, 2), "cudaletterbox width=8 ! other/tensors,dimensions=16:16:3:1"),
        ((2, 2), "cudaletterbox ! other/tensors,dimensions=16:16:3:2"),
        ((2, 2), "cudaletterbox ! other/tensors,dimensions=16385:16:3:1"),
        ((2, 2), "cudaletterbox ! other/tensors,dimensions=x"),
    ]) {
        let failure = run(backend, chain, &[Frame::noise("NV12", size).sample()]).expect_err(chain);
        assert!(failure.others.iter().any(|error| error.contains("not-negotiated")), "{failure:?}");
    }
}

fn cuda_with_no_gpu(_: Backend) {
    let sample = Frame::noise("NV12", (2, 2)).sample();
    for (chain, _) in ELEMENTS {
        Pipeline::around(Backend::Cuda, chain).assert_refuses(&sample, "Cannot use CUDA: ");
    }
}

/// The warnings of a run with `backend=auto`, which must pick `backend`.
fn warnings_of_auto(backend: Backend) -> Vec<String> {
    let pipeline = Pipeline::around(backend, "cudamorph");
    pipeline.ours()[0].set_property_from_str("backend", "auto");
    let (sender, warnings) = std::sync::mpsc::channel();
    pipeline.bus().unwrap().set_sync_handler(move |_, message| {
        if let gst::MessageView::Warning(warning) = message.view() {
            let _ = sender.send(warning.error().to_string());
        }
        gst::BusSyncReply::Pass
    });
    assert_eq!(pipeline.run(&vec![Frame::noise("NV12", (2, 2)).sample(); 3]).unwrap().len(), 3);
    warnings.try_iter().collect()
}

fn auto_with_no_gpu_warns_once(backend: Backend) {
    let warnings = warnings_of_auto(backend);
    assert!(
        matches!(&warnings[..], [only] if only.starts_with("Running on the CPU: ")),
        "{warnings:?}"
    );
}

fn auto_takes_the_gpu(backend: Backend) {
    assert_eq!(warnings_of_auto(backend), [""; 0]);
}

fn a_gpu_that_does_not_exist(backend: Backend) {
    let pipeline = Pipeline::around(backend, "cudamorph cuda-device-id=99");
    pipeline.assert_refuses(&Frame::noise("NV12", (2, 2)).sample(), "cuda-device-id is 99");
}

fn no_device_memory_left(backend: Backend) {
    let (small, large) = (Frame::noise("NV12", (64, 64)), Frame::filled("GRAY8", (8192, 8192), 0));
    let hoard = cuda::Hoard::new();
    for (input, chain) in [
        (&large, "cudamorph"),
        (&large, &format!("cudamorph ! {CUDA_VIDEO}")),
        (&small, &format!("cudaletterbox width=8192 height=8192 ! {CUDA_VIDEO}")),
        (&small, "cudaletterbox width=8192 height=8192 ! other/tensors"),
    ] {
        Pipeline::around(backend, chain).assert_refuses(&input.sample(), "Out of device memory");
    }
    drop(hoard);
    check(backend, &small, "cudamorph", "NV12");
}
