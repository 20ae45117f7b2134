//! Fails each driver call of a short run in turn.

use std::collections::BTreeSet;

use gst::prelude::*;

use crate::leaks::assert_no_leak;
use crate::support::*;

trials! {
    GpuAlone if cuda::is_stand_in() => [from_host_to_host, from_another_stream_to_a_tensor, from_memory_with_no_stream, from_a_model_to_a_drawing],
}

/// Without one of these the frame cannot be right, so its failure must reach the bus. Others may
/// pass unreported as long as the frames are right: a call that frees something, or one with a
/// fallback, such as allocating a pool to offer upstream.
const ESSENTIAL: [&str; 11] = [
    "cuInit",
    "cuDevicePrimaryCtxRetain",
    "cuModuleLoadDataEx",
    "cuModuleGetFunction",
    "cuLaunchKernel",
    "cuMemAlloc_v2",
    "cuMemcpyHtoDAsync_v2",
    "cuMemcpyDtoHAsync_v2",
    "cuMemcpy2DAsync_v2",
    "cuEventCreate",
    "cuStreamWaitEvent",
];

fn frames() -> [Frame; 2] {
    [1, 2].map(|seed| Frame::seeded("NV12", (34, 10), seed))
}

/// `samples` hold `frames()`. Asserts that the run makes the calls `among_them`.
fn fail_each_call(
    backend: Backend,
    samples: &[gst::Sample],
    chain: &str,
    output: &str,
    among_them: &[&str],
) {
    let wanted = frames().map(|frame| expected(&frame, chain, output));
    let description = format!("{chain} ! {}", output_caps(output));
    fail_each_call_of(backend, samples, &description, &wanted, among_them);
}

fn fail_each_call_of(
    backend: Backend,
    samples: &[gst::Sample],
    description: &str,
    wanted: &[Frame],
    among_them: &[&str],
) {
    let attempt = |calls| {
        let (result, failed) = cuda::with_fault(calls, || run(backend, description, samples));
        let what = format!("call {calls}, {failed:?}");
        match result {
            Err(failure) => {
                assert!(failed.is_some() && failure.ours.len() == 1, "{what}: {failure:?}")
            }
            Ok(outputs) => {
                assert!(
                    failed.as_ref().is_none_or(|name| !ESSENTIAL.contains(&name.as_str())),
                    "{what} gave no error"
                );
                assert_eq!(outputs.len(), samples.len(), "{what}");
                for (output, wanted) in outputs.iter().zip(wanted.iter().cycle()) {
                    Frame::from_sample(output).assert_equals(wanted, &what);
                }
            }
        }
        failed
    };
    assert_eq!(attempt(u64::MAX), None);
    let failures = (0..).map_while(|calls| {
        assert_no_leak(|failed| format!("call {calls}, {failed:?},"), || attempt(calls))
    });
    let failed: BTreeSet<_> = failures.collect();
    assert!(among_them.iter().all(|name| failed.contains(*name)), "only {failed:?} were called");
}

fn from_host_to_host(backend: Backend) {
    let chain =
        "cudayuv2rgb ! cudamorph shape=ellipse operation=tophat ! cudaletterbox width=16 height=8";
    fail_each_call(backend, &frames().map(|frame| frame.sample()), chain, "BGR", &ESSENTIAL[..8]);
}

fn from_another_stream_to_a_tensor(backend: Backend) {
    let samples = frames().map(|frame| frame.cuda_sample(3, 1));
    let calls: &[&str] = if has_streams() {
        &["cuMemcpy2DAsync_v2", "cuStreamWaitEvent"]
    } else {
        &["cuMemcpy2DAsync_v2"]
    };
    fail_each_call(
        backend,
        &samples,
        "cudamorph ! cudaletterbox width=7 height=5",
        "float16",
        calls,
    );
}

fn from_memory_with_no_stream(backend: Backend) {
    let producer = Pipeline::around(backend, &format!("cudaupload ! {CUDA_VIDEO}"));
    let samples = producer.run(&frames().map(|frame| frame.sample())).unwrap();
    producer.set_state(gst::State::Null).unwrap();
    fail_each_call(
        backend,
        &samples,
        "cudaletterbox width=16 height=8",
        "uint8",
        &["cuEventSynchronize"],
    );
}

fn from_a_model_to_a_drawing(backend: Backend) {
    let model =
        models::Model::new(serde_json::json!({"kind": "end2end", "size": [32, 32], "hits": 4}));
    let detect = format!("cudaletterbox ! {} ! cudaboxes", model.element());
    let restored =
        run(Backend::Cpu, &format!("{detect} ! cudarestore"), &frames().map(|it| it.sample()))
            .unwrap();
    let drawn = run(Backend::Cpu, "cudaoverlay", &restored).unwrap();
    let wanted: Vec<_> = drawn.iter().map(Frame::from_sample).collect();
    assert!(wanted[0].bytes != frames()[0].bytes);
    let calls = ["cuLaunchKernel", "cuMemAllocHost_v2", "cuMemcpyHtoDAsync_v2"];
    fail_each_call_of(backend, &restored, &format!("cudaoverlay ! {CUDA_VIDEO}"), &wanted, &calls);

    let tensors =
        run(Backend::Cpu, detect.trim_end_matches(" ! cudaboxes"), &frames().map(|it| it.sample()))
            .unwrap();
    let lines =
        |samples: Vec<gst::Sample>| samples.iter().flat_map(models::lines_of).collect::<Vec<_>>();
    let wanted = lines(run(Backend::Cpu, "cudaboxes ! cudaregions2json", &tensors).unwrap());
    let attempt = |calls| {
        let (result, failed) =
            cuda::with_fault(calls, || run(backend, "cudaboxes ! cudaregions2json", &tensors));
        match result {
            Ok(samples) => assert_eq!(lines(samples), wanted, "{failed:?}"),
            Err(failure) => assert!(failed.is_some() && failure.ours.len() == 1, "{failure:?}"),
        }
        failed
    };
    assert_eq!(attempt(u64::MAX), None);
    let failures =
        (0..).map_while(|calls| assert_no_leak(|it| format!("{it:?}"), || attempt(calls)));
    assert_eq!(failures.filter(|name| name == "cuLaunchKernel").count(), 4);
}
