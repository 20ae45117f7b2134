//! Nothing is left behind: by GStreamer's leaks tracer, the stand-in's counts and the system's.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use gst::prelude::*;

use crate::conformance::{in_each_memory, subjects};
use crate::support::*;

trials! {
    EachBackendAlone => [no_element_leaks],
    GpuAlone => [two_hundred_starts_stay_flat],
}

/// Adds, for each type, the objects made since the last call, less those freed.
fn add_activity(tracer: &gst::Tracer, balance: &mut BTreeMap<String, i32>) {
    let activity = tracer.emit_by_name::<gst::Structure>("activity-get-checkpoint", &[]);
    for (list, change) in [("objects-created-list", 1), ("objects-removed-list", -1)] {
        for object in activity.get::<gst::List>(list).unwrap().iter() {
            *balance
                .entry(object.get::<gst::Structure>().unwrap().get("type-name").unwrap())
                .or_default() += change;
        }
    }
    // The bindings make this once for the process, which may be only when pinning has failed.
    balance.retain(|name, _| !name.starts_with("GstRsAllocator"));
}

/// Asserts that `work` frees all that it makes. Call it once beforehand, for what is made only
/// once in a process.
#[track_caller]
pub fn assert_no_leak<T>(what: impl Fn(&T) -> String, work: impl FnOnce() -> T) -> T {
    let driver_objects = || {
        cuda::is_stand_in().then(|| {
            ["contexts", "streams", "events", "modules", "blocks"]
                .map(|kind| (kind, cuda::stand_in_count(kind)))
        })
    };
    let tracer = gst::active_tracers().into_iter().next().expect("the leaks tracer is on");
    let before = driver_objects();
    tracer.emit_by_name::<()>("activity-start-tracking", &[]);
    let result = work();

    let (mut balance, start) = (BTreeMap::new(), Instant::now());
    add_activity(&tracer, &mut balance);
    assert!(!balance.is_empty(), "the tracer saw nothing");
    // A pool's thread may be the last to let go of a task, or of the whole pipeline.
    while balance.values().any(|&count| count > 0) && start.elapsed() < TIMEOUT.into() {
        std::thread::sleep(Duration::from_millis(1));
        add_activity(&tracer, &mut balance);
    }
    tracer.emit_by_name::<()>("activity-stop-tracking", &[]);
    balance.retain(|_, count| *count > 0);
    assert!(balance.is_empty(), "{} leaks {balance:?}", what(&result));
    // Likewise for the driver's objects, of which `before` may still have those of the last run.
    let has_more = || {
        let mut counts = driver_objects().into_iter().flatten().zip(before.into_iter().flatten());
        counts.any(|(now, before)| now > before)
    };
    while has_more() && start.elapsed() < TIMEOUT.into() {
        std::thread::sleep(Duration::from_millis(1));
    }
    assert!(!has_more(), "{} leaves {:?}, after {before:?}", what(&result), driver_objects());
    result
}

fn no_element_leaks(backend: Backend) {
    for subject in subjects() {
        let work = || {
            let inputs = [(33, 7), (64, 4)].map(|size| subject.input(size, 0));
            let mut samples: Vec<_> =
                inputs.iter().flat_map(|input| in_each_memory(backend, input, 3, 1)).collect();
            for sink in
                ["video/x-raw"].into_iter().chain((backend == Backend::Cuda).then_some(CUDA_VIDEO))
            {
                assert_eq!(
                    run(backend, &format!("{} ! {sink}", subject.name), &samples).unwrap().len(),
                    samples.len()
                );
            }
            samples.push(inputs[0].sample_of(gst::Buffer::new()));
            run(backend, &subject.name, &samples).unwrap_err();
        };
        work();
        assert_no_leak(|()| subject.name.clone(), work);
    }
}

fn two_hundred_starts_stay_flat(backend: Backend) {
    let chain =
        "cudayuv2rgb ! cudamorph shape=ellipse ! cudaletterbox width=32 height=32 ! other/tensors";
    let input = Frame::noise("NV12", (64, 36));
    let wanted = expected(&input, chain.trim_end_matches(" ! other/tensors"), "float32");
    // Also loads libgstcuda, which making a context of our own needs.
    convert_sample(backend, &input.sample(), chain);
    let ours = cuda::new_context(0);
    let entries = |folder| std::fs::read_dir(folder).unwrap().count();
    let usage = || {
        (
            cuda::free_device_bytes(&cuda::object_of(&ours)),
            entries("/proc/self/fd"),
            entries("/proc/self/task"),
        )
    };

    for context in [None, Some(&ours)] {
        let start_and_stop = || {
            let pipeline = Pipeline::around(backend, chain);
            context.inspect(|context| pipeline.set_context(context));
            Frame::from_sample(&pipeline.run(&[input.sample()]).unwrap()[0])
                .assert_equals(&wanted, chain);
            assert_eq!(cuda::current_context(), 0);
        };
        (0..3).for_each(|_| start_and_stop());
        let (free, files, threads) = usage();
        assert_no_leak(|()| "a start and stop".into(), || (0..200).for_each(|_| start_and_stop()));
        let after = usage();
        // GLib's thread pool keeps up to two idle threads for a while.
        assert!(
            after.0 >= free && after.1 <= files && after.2 <= threads + 2,
            "from {:?} to {after:?}",
            (free, files, threads)
        );
    }
}
