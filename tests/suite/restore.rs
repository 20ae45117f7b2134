//! `cudarestore`: the frames that it gives back, and branches that are silent, stuck or gone.

use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use gst::prelude::*;
use gst_app::AppSink;
use gst_video::VideoRegionOfInterestMeta;
use parking_lot::Mutex;

use crate::support::cameras::*;
use crate::support::*;

trials! {
    EachBackend => [
        each_frame_comes_back_uncopied_and_writable,
        frames_travel_through_any_of_our_elements,
        a_sink_that_takes_anything_gets_default_strides,
        regions_are_attached,
        a_buffer_with_no_frames_is_an_error,
        files_of_different_lengths_reach_their_sinks_whole,
        files_reach_a_muxer_that_reads_ahead,
        a_branch_that_refuses_its_frames_lets_the_others_play,
        a_seek_flushes_every_branch,
    ],
    EachBackendInPeace => [
        a_silent_camera_sends_gaps_and_may_come_end_and_return,
        a_broken_branch_loses_only_its_own_frames,
        a_muxer_goes_on_without_a_silent_camera,
        a_silent_camera_behind_an_encoder_lets_the_others_play,
        a_long_latency_costs_no_frame,
    ],
    Gpu => [each_branch_chooses_its_memory],
}

const BATCH: &str = "width=8 height=8 ! cudarestore name=r";

fn sink(source: u32) -> String {
    format!(
        "r.src_{source} ! appsink name=sink{source} sync=false wait-on-eos=false enable-last-sample=false"
    )
}

fn pull(pipeline: &Pipeline, source: u32) -> Option<gst::Sample> {
    pipeline
        .named::<AppSink>(&format!("sink{source}"))
        .try_pull_sample(gst::ClockTime::from_seconds(30))
}

fn frame() -> gst::Sample {
    Frame::noise("I420", (16, 16)).sample()
}

/// The kinds of the events that leave a pad, with `buffer` for a frame, and no repeats.
fn record(element: &gst::Element, pad: &str) -> Arc<Mutex<Vec<String>>> {
    let log = Arc::<Mutex<Vec<String>>>::default();
    let kinds = log.clone();
    element.static_pad(pad).unwrap().add_probe(
        gst::PadProbeType::DATA_DOWNSTREAM,
        move |_, probe| {
            let mut kinds = kinds.lock();
            kinds.push(
                probe.event().map_or("buffer".into(), |event| event.type_().name().to_string()),
            );
            kinds.dedup();
            gst::PadProbeReturn::Ok
        },
    );
    log
}

fn each_frame_comes_back_uncopied_and_writable(backend: Backend) {
    let rig = Rig::new(backend, &[1, 5], false, &format!("{BATCH} {} {}", sink(1), sink(5)));
    let pointers = |buffer: &gst::BufferRef| {
        (buffer.as_ptr() as usize, buffer.peek_memory(0).as_ptr() as usize)
    };
    let (sender, sent) = std::sync::mpsc::channel();
    watch(&rig.batch, "sink_5", move |buffer| sender.send(pointers(buffer)).unwrap());
    let (sender, restored) = std::sync::mpsc::channel();
    watch(&rig.named("r"), "src_5", move |buffer| {
        sender.send((pointers(buffer), buffer.is_writable())).unwrap()
    });
    for (time, size) in [(40, (33, 17)), (80, (33, 17)), (120, (8, 64))] {
        let inputs = [Frame::noise("BGR", (5, 5)), Frame::seeded("NV12", size, time)];
        rig.cameras[1].push(&inputs[1].sample(), time).unwrap();
        rig.cameras[0].push(&inputs[0].sample(), time + 1).unwrap();
        for ((input, source), time) in inputs.iter().zip([1, 5]).zip([time + 1, time]) {
            let output = pull(&rig, source).unwrap();
            assert_eq!(output.caps_owned(), Some(input.caps()));
            assert_eq!(output.buffer().unwrap().pts(), Some(gst::ClockTime::from_mseconds(time)));
            let metas = output.buffer().unwrap().iter_meta::<gst::Meta>();
            assert_eq!(
                Vec::from_iter(metas.map(|it| it.api().name())),
                ["CudaVisionSourceMeta-api"]
            );
            Frame::from_sample(&output).assert_equals(input, "the restored frame");
        }
        assert_eq!(restored.recv().unwrap(), (sent.recv().unwrap(), true));
    }
}

fn frames_travel_through_any_of_our_elements(backend: Backend) {
    let input = Frame::noise("NV12", (33, 17));
    for chain in [
        "cudaletterbox width=8 height=8 ! other/tensors",
        "cudaletterbox width=20 height=20 ! cudamorph ! cudayuv2rgb ! cudaletterbox width=8 height=8",
        "cudaletterbox width=20 height=20 ! videoconvert ! video/x-raw,format=YV12",
        "cudaletterbox width=20 height=20 ! b.sink_0 cudabatch name=b width=8 height=8",
    ] {
        let output = convert_sample(
            backend,
            &input.sample(),
            &format!("{chain} ! cudarestore name=r r.src_0"),
        );
        Frame::from_sample(&output).assert_equals(&input, chain);
    }
}

fn a_sink_that_takes_anything_gets_default_strides(backend: Backend) {
    let input = Frame::noise("NV12", (33, 17));
    for sample in crate::conformance::in_each_memory(backend, &input, 20, 16) {
        let output = convert_sample(
            backend,
            &sample,
            "cudaletterbox width=8 height=8 ! cudarestore name=r r.src_0",
        );
        let (made, wanted) = (output.buffer().unwrap(), input.buffer());
        assert!(
            !cuda::is_cuda(made)
                && made.map_readable().unwrap()[..] == wanted.map_readable().unwrap()[..]
        );
    }
}

fn each_branch_chooses_its_memory(backend: Backend) {
    let ours = format!("r.src_0 ! cudamorph name=next ! {SINK}");
    let rig = Rig::new(backend, &[0, 1], false, &format!("{BATCH} {ours} {}", sink(1)));
    let input = Frame::noise("NV12", (33, 17));
    let samples = [(); 2].map(|()| input.cuda_sample(0, 16));
    let (sender, memories) = std::sync::mpsc::channel();
    watch(&rig.named("next"), "sink", move |buffer| {
        sender.send(buffer.peek_memory(0).as_ptr() as usize).unwrap()
    });
    rig.cameras
        .iter()
        .zip(&samples)
        .for_each(|(camera, sample)| _ = camera.push(sample, 0).unwrap());
    Frame::from_sample(&rig.pull())
        .assert_equals(&expected(&input, "cudamorph", "NV12"), "the branch on the GPU");
    assert_eq!(
        memories.recv().unwrap(),
        samples[0].buffer().unwrap().peek_memory(0).as_ptr() as usize
    );
    assert!(cuda::is_only_on_device(samples[0].buffer().unwrap()));
    let downloaded = pull(&rig, 1).unwrap();
    assert_eq!(downloaded.caps_owned(), Some(input.caps()));
    Frame::from_sample(&downloaded).assert_equals(&input, "the branch on the host");
}

fn regions_are_attached(backend: Backend) {
    let rig = Rig::new(backend, &[0, 3], false, &format!("{BATCH} {} {}", sink(0), sink(3)));
    let region = |[x, y, width, height]: [f64; 4]| {
        let fields =
            gst::Structure::builder("region").field("label", "car").field("confidence", 0.5);
        fields.field("x", x).field("y", y).field("width", width).field("height", height).build()
    };
    rig.batch.static_pad("src").unwrap().add_probe(gst::PadProbeType::BUFFER, move |_, probe| {
        let batch = probe.buffer_mut().unwrap().make_mut();
        let mut slots = slots_of(batch);
        let boxes =
            [[1.4, 2.6, 3.2, 4.0], [-3.0, 12.0, 5.0, 1e30], [20.0, 0.0, 1.0, 1.0], [f64::NAN; 4]];
        slots[1].set("regions", gst::Array::new(boxes.map(region)));
        let mut meta =
            gst::meta::CustomMeta::from_mut_buffer(batch, "CudaVisionOriginMeta").unwrap();
        meta.mut_structure().set("slots", gst::Array::new(slots));
        gst::PadProbeReturn::Ok
    });
    rig.cameras.iter().for_each(|camera| _ = camera.push(&frame(), 0).unwrap());
    let [without, with] = [0, 3].map(|source| pull(&rig, source).unwrap().buffer_owned().unwrap());
    assert!(without.meta::<VideoRegionOfInterestMeta>().is_none());
    let metas: Vec<_> = with.iter_meta::<VideoRegionOfInterestMeta>().collect();
    assert_eq!(
        metas.iter().map(|meta| meta.rect()).collect::<Vec<_>>(),
        [(1, 3, 4, 4), (0, 12, 2, 4)]
    );
    let floats = metas[0].param("detection").unwrap();
    assert_eq!(
        (metas[0].roi_type(), floats.get("x"), floats.get("confidence")),
        ("car", Ok(1.4), Ok(0.5))
    );
}

fn a_buffer_with_no_frames_is_an_error(backend: Backend) {
    for chain in [
        "identity",
        "cudaletterbox width=8 height=8 keep-frames=false",
        "cudaletterbox width=9 height=9 keep-frames=false ! cudaletterbox width=8 height=8",
        "cudaletterbox width=8 height=8 ! videoscale ! video/x-raw,width=4",
    ] {
        Pipeline::around(backend, &format!("{chain} ! cudarestore name=r r.src_0"))
            .assert_refuses(&frame(), "no original frames");
    }
}

/// The sinks must all preroll, with no queue before them. One pad has no camera at all.
fn files_of_different_lengths_reach_their_sinks_whole(backend: Backend) {
    let (folder, lengths) = (tempfile::tempdir().unwrap(), [40, 3, 17, 0]);
    let branch = |(source, length)| {
        let camera = format!(
            "videotestsrc num-buffers={length} ! video/x-raw,format=GRAY8,width=16,height=4 ! b.sink_{source}"
        );
        format!(
            "{} r.src_{source} ! filesink name=file{source} ",
            if length > 0 { &camera } else { "" }
        )
    };
    let branches: String = lengths.into_iter().enumerate().map(branch).collect();
    let pipeline =
        Pipeline::new(backend, &format!("cudabatch name=b batch-size=2 {BATCH} {branches}"));
    let path = |source: usize| folder.path().join(source.to_string());
    (0..4).for_each(|source| {
        pipeline
            .named::<gst::Element>(&format!("file{source}"))
            .set_property("location", path(source))
    });
    pipeline.play().and_then(|()| pipeline.finish()).unwrap();
    drop(pipeline);
    assert_eq!(
        [0, 1, 2, 3].map(|source| path(source).metadata().unwrap().len()),
        lengths.map(|length| 64 * length)
    );
}

fn a_seek_flushes_every_branch(backend: Backend) {
    let branch = |source| {
        format!(
            "videotestsrc ! video/x-raw,width=16,height=16,framerate=25/1 ! b.sink_{source} {} max-buffers=1",
            sink(source)
        )
    };
    let pipeline =
        Pipeline::new(backend, &format!("cudabatch name=b {BATCH} {} {}", branch(0), branch(1)));
    pipeline.play().unwrap();
    for time in [0, 2000, 400].map(gst::ClockTime::from_mseconds) {
        if !time.is_zero() {
            pipeline.seek_simple(gst::SeekFlags::FLUSH, time).unwrap();
        }
        for output in [0, 1].map(|source| pull(&pipeline, source).unwrap()) {
            assert_eq!(output.buffer().unwrap().pts(), Some(time));
            assert_eq!(output.segment().unwrap().start(), time.into());
        }
    }
}

fn a_silent_camera_sends_gaps_and_may_come_end_and_return(backend: Backend) {
    let rig = Rig::new(backend, &[0, 1], true, &format!("{BATCH} {} {}", sink(0), sink(1)));
    let log = record(&rig.named("r"), "src_1");
    let run_until = |last: &str| {
        eventually(last, || {
            rig.cameras[0].push(&frame(), 0).unwrap();
            sleep(Duration::from_millis(20));
            log.lock().last().is_some_and(|kind| kind == last)
        });
    };
    run_until("gap");
    assert_eq!(rig.state(gst::ClockTime::from_seconds(10)).1, gst::State::Playing);
    rig.cameras[1].push(&frame(), 0).unwrap();
    assert_eq!(pull(&rig, 1).unwrap().caps(), frame().caps());
    run_until("gap");
    rig.cameras[1].end();
    run_until("eos");
    rig.cameras[1].push(&frame(), 0).unwrap();
    // Whether a sink takes frames after its end depends on its version.
    let wanted = "stream-start caps segment gap caps buffer gap eos stream-start";
    eventually("the camera's return", || log.lock().join(" ").starts_with(wanted));
    assert_eq!(rig.warnings(), [""; 0]);
}

fn a_broken_branch_loses_only_its_own_frames(backend: Backend) {
    let broken = "r.src_1 ! identity eos-after=3 ! fakesink  r.src_2 ! video/x-raw,format=RGB ! fakesink async=false";
    let rig = Rig::new(
        backend,
        &[0, 1, 2, 3, 4, 5],
        true,
        &format!("{BATCH} {} {broken} {} max-buffers=1", sink(0), sink(3)),
    );
    let restore = rig.named::<gst::Element>("r");
    restore.request_pad_simple("src_4").unwrap();
    let finished = record(&restore, "src_1");
    for time in 0..60 {
        rig.cameras.iter().for_each(|camera| _ = camera.push(&frame(), time).unwrap());
        assert_eq!(pull(&rig, 0).unwrap().buffer().unwrap().pts().unwrap().mseconds(), time);
        sleep(Duration::from_millis(5));
    }
    assert_eq!(finished.lock().last().unwrap(), "eos");
    let warnings = rig.warnings();
    let count = |pad, cause| {
        warnings.iter().filter(|text| text.contains(pad) && text.contains(cause)).count()
    };
    assert_eq!(
        (count("src_2", "does not take"), count("src_3", "blocked"), warnings.len()),
        (1, 1, 2),
        "{warnings:?}"
    );
    // The blocked one kept its newest frames, and can be released while it is blocked again.
    let times: Vec<_> = (0..5)
        .map(|_| pull(&rig, 3).unwrap().buffer().unwrap().pts().unwrap().mseconds())
        .collect();
    assert!(times[0] == 0 && times[4] >= 30, "{times:?}");
    restore.release_request_pad(&restore.static_pad("src_3").unwrap());
}

/// Muxers that are built on `GstCollectPads`, such as matroskamux, do not heed gaps in video.
fn a_muxer_goes_on_without_a_silent_camera(backend: Backend) {
    let caps = "video/x-raw,format=UYVY,width=16,height=16,framerate=25/1";
    let cameras = format!("videotestsrc is-live=true ! {caps} ! b.sink_0");
    let branches = "r.src_0 ! queue ! mux.  r.src_1 ! queue ! mux.";
    let description = format!(
        "cudabatch name=b {BATCH} qtmux name=mux ! filesink name=file location=/dev/null {cameras} {branches}"
    );
    let pipeline = Pipeline::new(backend, &description);
    let silent = Camera::new(&pipeline.named("b"), 1, true);
    let (sender, written) = std::sync::mpsc::channel();
    watch(&pipeline.named("file"), "sink", move |buffer| _ = sender.send(buffer.size()));
    pipeline.play().unwrap();
    let mut frames = 0;
    eventually("twenty frames in the file", || {
        frames += written.try_iter().filter(|&bytes| bytes == 16 * 16 * 2).count();
        assert_eq!(pipeline.warnings(), [""; 0]);
        frames >= 20
    });
    silent.end();
    pipeline.send_event(gst::event::Eos::new());
    pipeline.finish().unwrap();
}

fn two_files(backend: Backend, branches: &str) -> Pipeline {
    let file = "videotestsrc num-buffers=40 ! video/x-raw,format=I420,width=16,height=16";
    Pipeline::new(
        backend,
        &format!("cudabatch name=b {BATCH} {file} ! b.sink_0 {file} ! b.sink_1 {branches}"),
    )
}

fn files_reach_a_muxer_that_reads_ahead(backend: Backend) {
    let pipeline = two_files(
        backend,
        "qtmux name=mux ! fakesink r.src_0 ! jpegenc ! mux. r.src_1 ! jpegenc name=last ! mux.",
    );
    let (sender, encoded) = std::sync::mpsc::channel();
    watch(&pipeline.named("last"), "src", move |_| sender.send(()).unwrap());
    pipeline.play().and_then(|()| pipeline.finish()).unwrap();
    assert_eq!(encoded.try_iter().count(), 40);
}

fn a_branch_that_refuses_its_frames_lets_the_others_play(backend: Backend) {
    let pipeline = two_files(
        backend,
        &format!("r.src_0 ! video/x-raw,format=RGB ! jpegenc ! fakesink {}", sink(1)),
    );
    pipeline.play().and_then(|()| pipeline.finish()).unwrap();
    assert_eq!(std::iter::from_fn(|| pull(&pipeline, 1)).count(), 40);
}

fn a_silent_camera_behind_an_encoder_lets_the_others_play(backend: Backend) {
    let recorder = "r.src_1 ! jpegenc ! queue ! qtmux ! filesink name=file location=/dev/null";
    let rig = Rig::new(backend, &[0, 1], true, &format!("{BATCH} {} {recorder}", sink(0)));
    let (sender, written) = std::sync::mpsc::channel();
    watch(&rig.named("file"), "sink", move |_| _ = sender.send(()));
    for time in (0..400).step_by(40) {
        rig.cameras
            .iter()
            .take(1 + usize::from(time > 200))
            .for_each(|camera| _ = camera.push(&frame(), time).unwrap());
        assert_eq!(pull(&rig, 0).unwrap().buffer().unwrap().pts().unwrap().mseconds(), time);
    }
    rig.cameras.iter().for_each(Camera::end);
    rig.finish().unwrap();
    assert!(written.try_iter().count() >= 4);
}

/// The sink holds each frame for a second, in which all the others come.
fn a_long_latency_costs_no_frame(backend: Backend) {
    let rig = Rig::new(backend, &[0], true, &format!("timeout=1000 {BATCH} {} sync=true", sink(0)));
    rig.cameras[0].push(&frame(), 0).unwrap();
    rig.state(TIMEOUT).0.unwrap();
    for _ in 0..60 {
        rig.cameras[0].push(&frame(), rig.current_running_time().unwrap().mseconds()).unwrap();
        sleep(Duration::from_millis(15));
    }
    rig.cameras[0].end();
    assert_eq!(std::iter::from_fn(|| pull(&rig, 0)).count(), 61);
}
