//! `cudainfer`: negotiation from the model, the bytes that reach it, providers and errors.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use gst::prelude::*;
use serde_json::json;

use crate::leaks::assert_no_leak;
use crate::support::cameras::{Rig, SINK};
use crate::support::models::{self, Model};
use crate::support::*;

trials! {
    EachBackend => [
        upstream_follows_the_model,
        a_dynamic_model_follows_new_sizes,
        nnstreamers_caps_and_unaligned_memory_will_do,
        the_provider_is_readable_and_a_fall_back_warns,
        shapes_that_cannot_match_say_what_to_do,
        a_model_with_pinned_arguments_runs_long_and_stops,
        an_output_of_varying_length_is_filled_up_with_zeros,
        a_build_is_reported_and_no_camera_is_blamed,
        bad_models_say_what_to_do,
    ],
    EachBackend if has_element("rtspsrc") => [a_silent_camera_does_not_keep_it_from_playing],
    Nothing => [a_long_command_line_runs_and_no_telemetry_is_kept],
    EachBackendAlone => [a_missing_library_says_what_to_do, nothing_leaks],
    Gpu if on_gpu() => [no_tensor_touches_the_host, another_context_is_bridged_on_the_device],
    WholeGpu if on_gpu() && has_streams() => [the_model_runs_in_stream_order],
}

pub fn on_gpu() -> bool {
    models::provider() != "cpu"
}

pub fn echo(element: &str, shape: &str) -> Model {
    Model::new(json!({"kind": "echo", "type": element, "shape": shape}))
}

pub fn graph(text: &str) -> Model {
    Model::new(json!({"kind": "text", "graph": text}))
}

pub fn memory(sample: &gst::Sample, index: usize) -> Vec<u8> {
    sample.buffer().unwrap().peek_memory(index).map_readable().unwrap().to_vec()
}

pub fn field(sample: &gst::Sample, name: &str) -> String {
    sample.caps().unwrap().structure(0).unwrap().get(name).unwrap()
}

/// That the model saw what OpenCV makes of `frames`.
#[track_caller]
pub fn assert_saw(output: &gst::Sample, frames: &[&Frame], settings: &str, element: &str) {
    let tensor =
        |frame: &&Frame| expected(frame, &format!("cudaletterbox {settings}"), element).bytes;
    let wanted: Vec<_> = frames.iter().flat_map(tensor).collect();
    assert!(memory(output, 0).starts_with(&wanted), "{settings} {element}");
}

fn upstream_follows_the_model(backend: Backend) {
    let frame = Frame::noise("NV12", (90, 50));
    for (element, shape, settings, dimensions) in [
        ("float32", "1, 3, 21, 35", "width=35 height=21", "35:21:3:1,3:1,1"),
        ("float16", "1, 3, 32, 64", "width=64 height=32", "64:32:3:1,3:1,1"),
        ("uint8", "n, 21, 35, 3", "width=35 height=21 layout=nhwc", "3:35:21:1,21:1,1"),
        ("float32", "1, 1, 21, 135", "width=135 height=21 channels=1", "135:21:1:1,1:1,1"),
        ("uint8", "n, 21, 35, 1", "width=35 height=21 channels=1", "1:35:21:1,21:1,1"),
        ("uint8", "n, c, h, w", "", "640:640:3:1,3:1,1"),
    ] {
        let model = echo(element, shape);
        let output = convert_sample(
            backend,
            &frame.sample(),
            &format!("cudaletterbox ! {}", model.element()),
        );
        assert_eq!(field(&output, "dimensions"), dimensions);
        assert_eq!(field(&output, "types"), format!("{element},float32,int64"));
        assert_saw(&output, &[&frame], settings, element);
        let buffer = output.buffer().unwrap();
        assert_eq!(buffer.peek_memory(2).is_type("gst.cuda.memory"), backend == Backend::Cuda);
        assert_eq!(cameras::slots_of(buffer).len(), 1);
    }

    let metadata = json!({"imgsz": "[2, 4]"});
    let model = Model::new(
        json!({"kind": "echo", "type": "uint8", "shape": "n, 3, h, w", "metadata": metadata}),
    );
    let colour = Frame::new("RGB", (4, 2), [10, 30, 20].repeat(8));
    let output =
        convert_sample(backend, &colour.sample(), &format!("cudaletterbox ! {}", model.element()));
    assert_eq!(memory(&output, 1), [80_f32, 240.0, 160.0].map(f32::to_le_bytes).concat());
    assert_eq!(memory(&output, 2), 1_i64.to_le_bytes());
}

fn a_dynamic_model_follows_new_sizes(backend: Backend) {
    let (model, settings) = (echo("float32", "n, 3, h, w"), "width=64 height=64 stride=8");
    let pipeline =
        Pipeline::around(backend, &format!("cudaletterbox {settings} ! {}", model.element()));
    let frames = [(90, 50), (90, 50), (30, 90), (90, 50)].map(|size| Frame::noise("NV12", size));
    // Twice, since a stop must leave nothing stale.
    for _ in 0..2 {
        let outputs = pipeline.run(&frames.each_ref().map(Frame::sample)).unwrap();
        assert_eq!(outputs.len(), 4);
        for (output, frame) in outputs.iter().zip(&frames) {
            assert_saw(output, &[frame], settings, "float32");
        }
        pipeline.set_state(gst::State::Ready).unwrap();
    }
}

fn nnstreamers_caps_and_unaligned_memory_will_do(backend: Backend) {
    let model = echo("float32", "1, 3, 2, 4");
    let caps =
        "other/tensors,format=static,num_tensors=1,types=float32,dimensions=4:2:3:1,framerate=0/1";
    let sample =
        |buffer| gst::Sample::builder().buffer(&buffer).caps(&caps.parse().unwrap()).build();
    let bytes: Vec<_> = (0..24).flat_map(|number| (number as f32).to_le_bytes()).collect();
    let mut shifted = gst::Buffer::from_slice([&[0], &bytes[..]].concat());
    shifted.make_mut().peek_memory_mut(0).unwrap().resize(1..);
    assert_eq!(memory(&convert_sample(backend, &sample(shifted), &model.element()), 0), bytes);
    let short = sample(gst::Buffer::from_slice([0; 95]));
    Pipeline::around(backend, &model.element())
        .assert_refuses(&short, "takes 96 bytes, but its memory has only 95");
}

fn the_provider_is_readable_and_a_fall_back_warns(backend: Backend) {
    let (model, frame) = (echo("uint8", "1, 3, 8, 8"), Frame::noise("NV12", (8, 8)));
    let cache = model.folder.path().join("cache");
    let best = if backend == Backend::Cuda { models::provider() } else { "cpu".into() };
    let with = |provider| {
        let chain = format!("cudaletterbox ! {} engine-cache={}", model.element(), cache.display());
        let pipeline = Pipeline::around(backend, &chain);
        pipeline.named::<gst::Element>("infer").set_property_from_str("provider", provider);
        pipeline
    };
    for (asked, active) in [("auto", best.as_str()), ("cpu", "cpu")] {
        let pipeline = with(asked);
        pipeline.play().unwrap();
        for _ in 0..2 {
            assert_saw(&pipeline.exchange(&frame.sample()), &[&frame], "width=8 height=8", "uint8");
        }
        let used = pipeline.named::<gst::Element>("infer").property_value("active-provider");
        assert_eq!(used.serialize().unwrap(), active);
        let warnings = pipeline.warnings();
        let falls_back = backend == Backend::Cuda && asked == "auto" && active != "tensorrt";
        assert_eq!(warnings.len(), usize::from(falls_back), "{warnings:?}");
        assert!(warnings.iter().all(|it| it.contains(&format!("with provider={active}"))));
    }
    if best != "tensorrt" {
        let cause = if backend == Backend::Cuda {
            if on_gpu() {
                "needs TensorRT 10, but it is not installed"
            } else {
                "is for the CPU alone"
            }
        } else {
            "need a GPU"
        };
        with("tensorrt").assert_refuses(&frame.sample(), cause);
        assert!(cache.read_dir().into_iter().flatten().all(|it| it.unwrap().path().is_file()));
    }
}

fn shapes_that_cannot_match_say_what_to_do(backend: Backend) {
    let one = echo("float32", "1, 3, 32, 32");
    for (upstream, model, downstream, cause) in [
        (
            "cudaletterbox width=48",
            &one,
            "",
            "takes Nx3x32x32 float32, but gets 1x3x48x48 float32; leave",
        ),
        ("cudaletterbox layout=nhwc", &one, "", "leave the size, layout and type unset"),
        ("cudaletterbox ! other/tensors,types=uint8", &one, "", "gets 1x3x640x640 uint8"),
        ("cudaletterbox", &one, "! other/tensors,types=uint8", "but downstream takes only"),
    ] {
        let chain = format!("{upstream} ! {} {downstream}", model.element());
        Pipeline::around(backend, &chain)
            .assert_refuses(&Frame::noise("NV12", (8, 8)).sample(), cause);
    }
}

/// ONNX Runtime passes the parts of an uneven `Concat` to its kernel in pinned memory.
fn a_model_with_pinned_arguments_runs_long_and_stops(backend: Backend) {
    let graph = "joined (float[1, 3, 8, 8] image) => (float[1, 4, 8, 8] both) {
        peak = ReduceMax<axes = [1]>(image)
        both = Concat<axis = 1>(image, peak)
    }";
    let model = Model::new(json!({"kind": "text", "graph": graph}));
    let samples = vec![Frame::filled("RGB", (8, 8), 255).sample(); 300];
    let made = run(backend, &format!("cudaletterbox ! {}", model.element()), &samples).unwrap();
    assert_eq!(made.len(), samples.len());
    for sample in made {
        assert_eq!(
            *sample.buffer().unwrap().map_readable().unwrap(),
            1_f32.to_le_bytes().repeat(256)
        );
    }
}

fn an_output_of_varying_length_is_filled_up_with_zeros(backend: Backend) {
    let model = graph(
        "g (uint8[1, 3, 40, 40] a) => (int64[4, ?] b) { f = Cast<to = 1>(a) b = NonZero(f) }",
    );
    let pipeline = Pipeline::around(backend, &format!("cudaletterbox ! {}", model.element()));
    pipeline.play().unwrap();
    // All three channels are more than there is room for.
    for (channels, warnings) in [(2, 0), (0, 0), (3, 1), (1, 0), (3, 0)] {
        let colour: Vec<_> = (0..3).map(|channel| u8::from(channel < channels)).collect();
        let output = pipeline.exchange(&Frame::new("RGB", (40, 40), colour.repeat(1600)).sample());
        assert_eq!(field(&output, "dimensions"), "4096:4");
        let index = |at: i64| {
            [0, at / 1600, at / 40 % 40, at % 40].map(|it| it * i64::from(at < 1600 * channels))
        };
        let wanted =
            (0..4).flat_map(|axis| (0..4096).flat_map(move |at| index(at)[axis].to_le_bytes()));
        assert!(wanted.eq(memory(&output, 0)), "{channels}");
        assert_eq!(
            pipeline.warnings().iter().filter(|it| it.contains("more rows")).count(),
            warnings
        );
    }
}

fn a_build_is_reported_and_no_camera_is_blamed(backend: Backend) {
    let (model, frame) = (echo("uint8", "1, 3, 8, 8"), Frame::noise("NV12", (8, 8)).sample());
    for between in ["", "queue !"] {
        let pipeline = Pipeline::new(
            backend,
            &format!("cudabatch name=batch ! {between} {} ! {SINK}", model.element()),
        );
        let ((stages, reported), (resume, resumed)) = (mpsc::channel(), mpsc::channel::<()>());
        let resumed = std::sync::Mutex::new(resumed);
        pipeline.bus().unwrap().set_sync_handler(move |_, message| {
            if let gst::MessageView::Progress(progress) = message.view() {
                let (stage, _, text) = progress.get();
                stages.send((stage, text.to_owned())).unwrap();
                // Holds the build up.
                let _ = resumed.lock().unwrap().recv();
            }
            gst::BusSyncReply::Pass
        });
        let rig = Rig::of(pipeline, &[0], true);
        rig.cameras[0].push(&frame, 0).unwrap();
        let (stage, text) = reported.recv().unwrap();
        assert!(stage == gst::ProgressType::Start && text.contains("model.onnx"), "{text}");
        (1..30).for_each(|index| _ = rig.cameras[0].push(&frame, 40 * index).unwrap());
        drop(resume);

        assert_eq!(cameras::members_of(rig.pull().buffer().unwrap()), [(0, 40 * 29)]);
        assert_eq!(["frames", "drops", "setup-drops"].map(|it| rig.stat::<u64>(0, it)), [1, 0, 29]);
        assert_eq!(reported.try_iter().last().unwrap().0, gst::ProgressType::Complete);
    }
}

fn bad_models_say_what_to_do(backend: Backend) {
    let refuses = |element: &str, cause| {
        let pipeline = Pipeline::around(backend, &format!("cudaletterbox ! {element}"));
        pipeline.assert_refuses(&Frame::filled("RGB", (8, 8), 200).sample(), cause);
    };
    refuses("cudainfer", "model must name an ONNX file");
    refuses("cudainfer model=/no/such.onnx", "\"/no/such.onnx\": No such file");
    refuses("cudainfer model=/dev/zero", "it is not a file");
    let model = echo("float32", "1, 3, 8, 8");
    let whole = std::fs::read(&model.path).unwrap();
    for damaged in [&whole[..whole.len() / 2], &[], b"PK\x03\x04 a PyTorch checkpoint"] {
        std::fs::write(&model.path, damaged).unwrap();
        refuses(&model.element(), "export it to ONNX again");
    }
    for (text, cause) in [
        (
            "g (float[1, 3, 8, 8] a, float[1] b) => (float[1, 3, 8, 8] c) { c = Add(a, b) }",
            "its input \"b\" is neither the picture, its size",
        ),
        ("g (float[1, 80] a) => (float[1, 80] b) { b = Abs(a) }", "must be N x 3 x H x W"),
        (
            "g (double[1, 3, 8, 8] a) => (double[1, 3, 8, 8] b) { b = Abs(a) }",
            "of float32, float16 or uint8",
        ),
        (
            "g (float[1, 3, 8, 20000] a) => (float[1, 3, 8, 20000] b) { b = Abs(a) }",
            "no side over 16384",
        ),
        (
            "g (float[1, 3, 8, 8] a) => (string[1, 3, 8, 8] b) { b = Cast<to = 8>(a) }",
            "integers or floats",
        ),
        (
            "g (float[1, 3, 4, 8] a, int64[1, 2] size) => (int64[1, 2] b) { b = Abs(size) }",
            "takes the width or the height first",
        ),
    ] {
        refuses(&graph(text).element(), cause);
    }
}

fn a_silent_camera_does_not_keep_it_from_playing(backend: Backend) {
    let model = Model::new(json!({"kind": "yolov8", "size": [64, 64]}));
    let rest = format!(
        "! {} ! cudaboxes ! cudarestore ! cudaoverlay ! cudaregions2json ! fakesink",
        model.element()
    );
    let absent = format!("cudaurisrc uri=rtsp://127.0.0.1:{}/", servers::free_port());
    let pipeline = Pipeline::new(backend, &format!("{absent} ! cudabatch {rest}"));
    pipeline.play().unwrap();
    eventually("playing", || pipeline.current_state() == gst::State::Playing);
}

/// The line is as long as one for 180 cameras with a branch each.
fn a_long_command_line_runs_and_no_telemetry_is_kept(_: Backend) {
    let cache = tempfile::tempdir().unwrap();
    let mut command = trial::alone("cpu::infer::a_dynamic_model_follows_new_sizes");
    command.args(["--skip", &"x".repeat(50_000)]).env("XDG_CACHE_HOME", cache.path());
    let output = command.env_remove("ORT_DISABLE_TELEMETRY").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
    assert!(!cache.path().join("Microsoft").exists());
}

fn a_missing_library_says_what_to_do(backend: Backend) {
    let (model, frame) = (echo("uint8", "1, 3, 8, 8"), Frame::noise("NV12", (8, 8)).sample());
    let chain = format!("cudaletterbox ! {}", model.element());
    let saved =
        ["ORT_DYLIB_PATH", "PATH"].map(|name| (name, std::env::var_os(name).unwrap_or_default()));
    let command =
        if cuda::has_gpu() { "pip install 'onnxruntime-gpu" } else { "`pip install onnxruntime`" };
    for (library, path, cause) in [
        (
            model.path.as_os_str(),
            saved[1].1.as_os_str(),
            "ORT_DYLIB_PATH must name libonnxruntime.so",
        ),
        ("".as_ref(), "/nowhere".as_ref(), command),
    ] {
        set_variable("ORT_DYLIB_PATH", library);
        set_variable("PATH", path);
        Pipeline::around(backend, &chain).assert_refuses(&frame, cause);
    }
    // Once it is there, the same process can go on.
    saved.iter().for_each(|(name, value)| set_variable(name, value));
    convert_sample(backend, &frame, &chain);
}

#[allow(unsafe_code, reason = "changes the environment")]
fn set_variable(name: &str, value: &std::ffi::OsStr) {
    // SAFETY: the test has the process to itself, and no pipeline is running.
    unsafe { std::env::set_var(name, value) }
}

fn nothing_leaks(backend: Backend) {
    let model = Model::new(json!({"kind": "detr", "size": [64, 64]}));
    let chain = format!("cudaletterbox ! {} ! cudaboxes", model.element());
    let frames = [(); 20].map(|()| Frame::noise("NV12", (90, 50)).sample());
    let work = || {
        for end in ["cudarestore ! cudaoverlay", "cudaregions2json"] {
            assert_eq!(run(backend, &format!("{chain} ! {end}"), &frames).unwrap().len(), 20);
        }
        run(backend, &format!("{chain} decoder=yolox"), &frames).unwrap_err();
        assert!(backend == Backend::Cpu || cuda::current_context() == 0);
    };
    work();
    assert_no_leak(|()| "detection".into(), work);

    // Its pool gets each buffer back, with both memories.
    let pipeline = Pipeline::around(backend, &chain);
    pipeline.play().unwrap();
    let memories = |_| {
        let output = pipeline.exchange(&frames[0]);
        output.buffer().unwrap().iter_memories().map(|it| it.as_ptr()).collect::<Vec<_>>()
    };
    assert!((0..20).flat_map(memories).collect::<std::collections::BTreeSet<_>>().len() <= 4);
}

/// Counts the buffers that are only on the device when the model has run.
fn count_on_device(pipeline: &Pipeline) -> Arc<AtomicUsize> {
    let (count, infer) = (Arc::<AtomicUsize>::default(), pipeline.named::<gst::Element>("infer"));
    let ((sender, inputs), counted) = (mpsc::channel(), count.clone());
    let inputs = std::sync::Mutex::new(inputs);
    watch(&infer, "sink", move |buffer| sender.send(buffer.clone()).unwrap());
    watch(&infer, "src", move |output| {
        let input = inputs.lock().unwrap().recv().unwrap();
        let mut first = output.copy();
        first.make_mut().remove_memory_range(1..);
        let untouched = [&input, &first].into_iter().filter(|it| cuda::is_only_on_device(it));
        counted.fetch_add(untouched.count(), Ordering::Relaxed);
    });
    count
}

fn assert_stays_on_device(backend: Backend, context: Option<gst::Context>) {
    let model = echo("float32", "1, 3, 48, 64");
    let pipeline = Pipeline::around(backend, &format!("cudaletterbox ! {}", model.element()));
    context.inspect(|context| pipeline.set_context(context));
    let count = count_on_device(&pipeline);
    let frames: Vec<_> = (0..30).map(|seed| Frame::seeded("NV12", (90, 50), seed)).collect();
    let outputs = pipeline.run(&frames.iter().map(Frame::sample).collect::<Vec<_>>()).unwrap();
    assert_eq!(count.load(Ordering::Relaxed), 2 * frames.len());
    for (output, frame) in outputs.iter().zip(&frames) {
        assert_saw(output, &[frame], "width=64 height=48", "float32");
    }
}

fn no_tensor_touches_the_host(backend: Backend) {
    assert_stays_on_device(backend, None);
}

fn another_context_is_bridged_on_the_device(backend: Backend) {
    assert_stays_on_device(backend, Some(cuda::new_context(0)));
}

/// With the producer's stream held up, the element queues its run all the same, and the result is right.
fn the_model_runs_in_stream_order(backend: Backend) {
    let (model, settings) = (echo("float32", "1, 3, 48, 64"), "width=64 height=48");
    for context in [None, Some(cuda::new_context(0))] {
        let producer =
            Pipeline::around(backend, &format!("cudaletterbox {settings} ! other/tensors"));
        context.inspect(|context| producer.set_context(context));
        let consumer = Pipeline::around(backend, &model.element());
        producer.play().and_then(|()| consumer.play()).unwrap();
        let frames = [1, 2].map(|seed| Frame::seeded("NV12", (90, 50), seed));
        // Whatever allocates may wait, so the pools are filled first.
        let warm = [(); 3].map(|()| producer.exchange(&frames[0].sample()));
        warm.each_ref().map(|it| consumer.exchange(it)).iter().for_each(|it| drop(memory(it, 0)));
        let [first, spares @ ..] = warm;
        drop(spares);

        let gate = cuda::Gate::on_stream_of(first.buffer().unwrap(), Duration::from_secs(5));
        consumer.push(&producer.exchange(&frames[1].sample()));
        let infer = consumer.named::<gst::Element>("infer");
        eventually("the run", || {
            infer.property::<gst::Structure>("stats").get("pictures") == Ok(4_u64)
        });
        assert!(gate.is_closed(), "cudainfer waited");
        drop(gate);
        assert_saw(&consumer.pull(), &[&frames[1]], settings, "float32");
    }
}
