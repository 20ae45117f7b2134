//! `cudabatch ! cudarestore` among stock elements: rates, mixers, full disks and cameras that return.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::sleep;
use std::time::{Duration, Instant};

use gst::prelude::*;
use gst_app::AppSink;
use gst_video::VideoInfo;

use crate::support::cameras::*;
use crate::support::servers::file_uri;
use crate::support::*;

trials! {
    EachBackend => [
        a_rate_filter_sees_one_segment,
        files_of_two_rates_make_a_mosaic,
        a_mosaic_waits_for_a_file_that_is_slow_to_begin,
        a_branch_has_its_cameras_caps_before_its_first_frame,
        a_round_of_latency_queries_reaches_a_camera_twice_at_most,
        a_change_of_latency_is_not_hidden,
        a_full_disk_is_one_error,
        a_returning_camera_never_empties_its_recording,
        a_frame_that_cannot_be_mapped_is_dropped_alone,
    ],
    EachBackendInPeace => [
        a_branch_that_blocks_at_once_lets_the_others_play,
        a_returning_camera_reaches_its_sink,
        a_live_mosaic_starts_at_its_cameras_size,
        a_mixer_waits_for_a_slow_camera_but_not_for_a_dead_one,
    ],
}

const BATCH: &str = "width=8 height=8 ! cudarestore name=r";

fn frame() -> gst::Sample {
    Frame::noise("I420", (16, 16)).sample()
}

fn count_on(element: &gst::Element, pad: &str) -> Arc<AtomicUsize> {
    let count = Arc::<AtomicUsize>::default();
    let counter = count.clone();
    watch(element, pad, move |_| _ = counter.fetch_add(1, Relaxed));
    count
}

fn count_at(element: &gst::Element) -> Arc<AtomicUsize> {
    count_on(element, "sink")
}

fn video(rate: u32, seconds: u32) -> String {
    let frames = rate * seconds;
    format!(
        "videotestsrc num-buffers={frames} ! video/x-raw,format=I420,width=64,height=48,framerate={rate}/1"
    )
}

fn a_rate_filter_sees_one_segment(backend: Backend) {
    let count = |middle: &str| {
        let rest = "videorate ! video/x-raw,framerate=5/1 ! fakesink name=sink";
        let pipeline = Pipeline::new(backend, &format!("{} ! {middle} ! {rest}", video(30, 1)));
        let count = count_at(&pipeline.named("sink"));
        pipeline.play().and_then(|()| pipeline.finish()).unwrap();
        count.load(Relaxed)
    };
    assert_eq!(count("cudaletterbox width=8 height=8 ! cudarestore"), count("identity"));
}

/// Mixes a file of 20 s at 30 frames a second with `other`, and counts the pictures.
fn mosaic_with(backend: Backend, size: &str, other: &str) -> (Pipeline, Arc<AtomicUsize>) {
    let files = format!("{} ! b.sink_0 {other} ! b.sink_1", video(30, 20));
    let mosaic = "r.src_0 ! c. r.src_1 ! c. compositor name=c sink_1::xpos=64 ! fakesink name=sink";
    let pipeline =
        Pipeline::new(backend, &format!("cudabatch name=b {size} {BATCH} {files} {mosaic}"));
    let count = count_at(&pipeline.named("sink"));
    (pipeline, count)
}

/// Frame by frame, the slower file would get further ahead than a branch's queue holds. One whose
/// timestamps start later gets its gaps only as the other goes on, for which that queue must grow.
fn files_of_two_rates_make_a_mosaic(backend: Backend) {
    let later = video(10, 15).replacen(' ', " timestamp-offset=5000000000 ", 1);
    for other in [video(10, 20), later] {
        for size in ["", "batch-size=1"] {
            let (pipeline, count) = mosaic_with(backend, size, &other);
            pipeline.play().and_then(|()| pipeline.finish()).unwrap();
            assert_eq!(count.load(Relaxed), 600, "{size} with {other}");
        }
    }
}

/// It is held up for longer than a full batch would wait with no mixer downstream.
fn a_mosaic_waits_for_a_file_that_is_slow_to_begin(backend: Backend) {
    let (pipeline, count) = mosaic_with(backend, "batch-size=1", &video(10, 20));
    let file = pipeline.named::<gst::Element>("b").static_pad("sink_0").unwrap().peer().unwrap();
    file.add_probe(gst::PadProbeType::BUFFER, |_, _| {
        sleep(Duration::from_millis(1500));
        gst::PadProbeReturn::Remove
    });
    pipeline.play().and_then(|()| pipeline.finish()).unwrap();
    assert_eq!(count.load(Relaxed), 600);
}

/// A mixer or muxer would start at the size and rate of provisional caps, and a file cannot change them.
fn a_branch_has_its_cameras_caps_before_its_first_frame(backend: Backend) {
    let first = format!("cudabatch name=b {BATCH} {} ! b.sink_0 r.src_0 ! fakesink", video(30, 2));
    for (middle, branch) in [
        (format!("b.sink_1 {first}"), "src_1"),
        (format!("cudaletterbox width=32 height=32 ! video/x-raw ! b.sink_1 {first}"), "src_1"),
        (format!("cudaletterbox {BATCH}"), "src_0"),
    ] {
        let late = video(10, 1).replacen(' ', " name=late timestamp-offset=1000000000 ", 1);
        let pipeline = Pipeline::new(backend, &format!("{late} ! {middle} r.{branch} ! fakesink"));
        // A demuxer covers the time before a late start with gaps.
        let file = pipeline.named::<gst::Element>("late").static_pad("src").unwrap();
        file.add_probe(gst::PadProbeType::BUFFER, |pad, _| {
            for time in [0, 900].map(gst::ClockTime::from_mseconds) {
                pad.push_event(gst::event::Gap::builder(time).build());
            }
            gst::PadProbeReturn::Remove
        });
        let (sender, sent) = std::sync::mpsc::channel();
        let output = pipeline.named::<gst::Element>("r").static_pad(branch).unwrap();
        output.connect_caps_notify(move |pad| _ = sender.send(pad.current_caps()));
        pipeline.play().and_then(|()| pipeline.finish()).unwrap();
        let videos = sent.try_iter().flatten().map(|it| VideoInfo::from_caps(&it).unwrap());
        let kinds = videos.map(|it| (it.width(), it.height(), it.fps().numer()));
        assert_eq!(BTreeSet::from_iter(kinds), [(64, 48, 10)].into(), "{middle}");
    }
}

fn a_round_of_latency_queries_reaches_a_camera_twice_at_most(backend: Backend) {
    let sinks: String = (0..24).map(|it| format!("r.src_{it} ! fakesink async=false ")).collect();
    let rig = Rig::new(backend, &[0], false, &format!("{BATCH} {sinks}"));
    let (sender, asked) = std::sync::mpsc::channel();
    let kinds = gst::PadProbeType::PUSH
        | gst::PadProbeType::QUERY_UPSTREAM
        | gst::PadProbeType::EVENT_UPSTREAM;
    rig.named::<gst::Element>("r").static_pad("sink").unwrap().add_probe(kinds, move |_, probe| {
        let is_query =
            probe.query().is_some_and(|it| matches!(it.view(), gst::QueryView::Latency(_)));
        if is_query || probe.event().is_some_and(|it| it.type_() == gst::EventType::Latency) {
            sender.send(is_query).unwrap();
        }
        gst::PadProbeReturn::Ok
    });
    let (start, event) =
        (std::time::Instant::now(), gst::event::Latency::new(gst::ClockTime::ZERO));
    let branches = rig.named::<gst::Element>("r").src_pads();
    assert!(branches.iter().all(|pad| pad.query(&mut gst::query::Latency::new())));
    assert!(branches.iter().all(|pad| pad.send_event(event.clone())));
    // An answer is kept for 100 ms, and a busy machine may take longer.
    let allowed = 2 + start.elapsed().as_millis() as usize / 100;
    let (queries, events): (Vec<bool>, _) = asked.try_iter().partition(|&is_query| is_query);
    assert!((1..=allowed).contains(&queries.len()) && events.len() == 1, "{queries:?} {events:?}");
}

fn a_change_of_latency_is_not_hidden(backend: Backend) {
    let rig = Rig::new(backend, &[0], true, &format!("{BATCH} r.src_0 ! {SINK}"));
    let pad = rig.named::<gst::Element>("r").static_pad("src_0").unwrap();
    let latency = || {
        let mut query = gst::query::Latency::new();
        assert!(pad.query(&mut query));
        query.result().1.mseconds()
    };
    assert_eq!(latency(), 40);
    rig.batch.set_property("timeout", 70u32);
    pad.send_event(gst::event::Latency::new(gst::ClockTime::from_mseconds(40)));
    let is_from_restore = |message: gst::Message| message.src().is_some_and(|it| it.name() == "r");
    assert!(rig.bus().unwrap().iter_filtered(&[gst::MessageType::Latency]).any(is_from_restore));
    assert_eq!(latency(), 70);
}

fn a_full_disk_is_one_error(backend: Backend) {
    for muxer in ["", "jpegenc ! matroskamux streamable=true !"] {
        let recorder = format!(
            "r.src_1 ! {muxer} filesink location=/dev/full buffer-mode=unbuffered async=false"
        );
        let rig = Rig::new(
            backend,
            &[0, 1],
            false,
            &format!("{BATCH} r.src_0 ! fakesink name=good {recorder}"),
        );
        let (good, offered) = (count_at(&rig.named("good")), count_on(&rig.named("r"), "src_1"));
        for time in (0..60).map(|index| 40 * index) {
            rig.cameras.iter().for_each(|camera| _ = camera.push(&frame(), time).unwrap());
        }
        rig.cameras.iter().for_each(Camera::end);
        let (bus, kinds) = (rig.bus().unwrap(), [gst::MessageType::Error, gst::MessageType::Eos]);
        let next = || bus.timed_pop_filtered(TIMEOUT, &kinds).expect("the pipeline hangs");
        let errors = std::iter::repeat_with(next).take_while(|it| it.type_() == kinds[0]).count();
        // A muxer writes its header in pieces, and goes on after one has failed.
        assert!(
            errors == 1 || (!muxer.is_empty() && errors < 10),
            "{errors} errors with {muxer:?}"
        );
        // A muxer with a thread of its own takes a few more frames before it fails.
        assert!(good.load(Relaxed) == 60 && offered.load(Relaxed) < 10, "{good:?} {offered:?}");
    }
}

/// Camera 1 sends three frames, ends, and sends three more, while camera 0 goes on.
fn end_and_return(rig: &Rig) {
    let has_ended = || {
        rig.named::<gst::Element>("last")
            .static_pad("sink")
            .unwrap()
            .pad_flags()
            .contains(gst::PadFlags::EOS)
    };
    for time in (0..6).map(|index| 40 * index) {
        rig.cameras.iter().for_each(|camera| _ = camera.push(&frame(), time).unwrap());
        rig.pull();
        if time == 80 {
            rig.cameras[1].end();
            eventually("the camera's end", has_ended);
        }
    }
}

fn a_returning_camera_reaches_its_sink(backend: Backend) {
    for is_live in [true, false] {
        let branch = "r.src_1 ! fakesink name=last signal-handoffs=true";
        let rig =
            Rig::new(backend, &[0, 1], is_live, &format!("{BATCH} r.src_0 ! {SINK} {branch}"));
        let (sender, shown) = std::sync::mpsc::channel();
        rig.named::<gst::Element>("last").connect("handoff", false, move |values| {
            sender.send(values[1].get::<gst::Buffer>().unwrap().pts().unwrap().mseconds()).unwrap();
            None
        });
        end_and_return(&rig);
        let times = [(); 6].map(|()| shown.recv_timeout(TIMEOUT.into()).unwrap());
        assert_eq!((times, rig.warnings()), ([0, 40, 80, 120, 160, 200], Vec::new()));
        rig.cameras.iter().for_each(Camera::end);
        rig.finish().unwrap();
    }
}

fn a_returning_camera_never_empties_its_recording(backend: Backend) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let branch = format!("r.src_1 ! filesink name=last location={}", file.path().display());
    let rig = Rig::new(backend, &[0, 1], false, &format!("{BATCH} r.src_0 ! {SINK} {branch}"));
    end_and_return(&rig);
    // Whether a sink takes a new stream after its end depends on its version.
    let (frames, mut warnings) = (|| file.path().metadata().unwrap().len() / 384, Vec::new());
    rig.cameras[1].end();
    eventually("the frames or a warning", || {
        warnings.extend(rig.warnings());
        frames() == 6
            || (frames() == 3 && matches!(&warnings[..], [it] if it.contains("finished its file")))
    });
}

/// System memory whose allocator can neither map nor copy it.
#[allow(unsafe_code, reason = "the bindings cannot define an allocator's functions")]
fn unmappable(bytes: usize) -> gst::Buffer {
    use gst::ffi::GstMemory;
    unsafe extern "C" fn map(_: *mut GstMemory, _: usize, _: u32) -> glib::ffi::gpointer {
        std::ptr::null_mut()
    }
    unsafe extern "C" fn copy(_: *mut GstMemory, _: isize, _: isize) -> *mut GstMemory {
        std::ptr::null_mut()
    }
    let (buffer, kind) =
        (gst::Buffer::with_size(bytes).unwrap(), gst::Allocator::find(None).unwrap().type_());
    // GStreamer warns if one of this type is ever freed.
    let allocator = Box::leak(Box::new(glib::Object::with_type(kind)));
    // SAFETY: both are ours alone, and the new allocator frees memory as the old one does.
    unsafe {
        let raw =
            glib::gobject_ffi::g_object_ref(allocator.as_ptr()).cast::<gst::ffi::GstAllocator>();
        (*raw).mem_map = Some(map);
        (*raw).mem_copy = Some(copy);
        let old = std::mem::replace(&mut (*buffer.peek_memory(0).as_mut_ptr()).allocator, raw);
        gst::ffi::gst_object_unref(old.cast());
    }
    buffer
}

fn a_frame_that_cannot_be_mapped_is_dropped_alone(backend: Backend) {
    let rig = Rig::new(backend, &[0, 1], false, &format!("width=8 height=8 ! {SINK}"));
    let input = Frame::noise("I420", (16, 16));
    rig.cameras.iter().for_each(|camera| _ = camera.push(&input.sample(), 0).unwrap());
    let before = split(&rig.pull());

    rig.cameras[0].push(&input.sample_of(unmappable(384)), 40).unwrap();
    rig.cameras[1].push(&input.sample(), 40).unwrap();
    let batch = rig.pull();
    assert_eq!(members_of(batch.buffer().unwrap()), [(1, 40)]);
    split(&batch)[0].assert_equals(&before[1], "the good camera, in the first slot");
    assert!(split(&batch)[1].floats().iter().all(|&value| value == 114.0 / 255.0));
    assert_eq!(
        [0, 1].map(|it| ["frames", "drops"].map(|name| rig.stat::<u64>(it, name))),
        [[1, 1], [2, 0]]
    );
    assert!(matches!(&rig.warnings()[..], [it] if it.contains("sink_0") && it.contains("mapped")));
}

fn a_branch_that_blocks_at_once_lets_the_others_play(backend: Backend) {
    for kind in [gst::PadProbeType::BUFFER, gst::PadProbeType::EVENT_DOWNSTREAM] {
        let branches =
            "r.src_0 ! appsink name=sink sync=false r.src_1 ! identity name=stuck ! fakesink";
        let pipeline = Pipeline::new(backend, &format!("cudabatch name=batch {BATCH} {branches}"));
        let stuck = pipeline.named::<gst::Element>("stuck").static_pad("src").unwrap();
        stuck.add_probe(gst::PadProbeType::BLOCK | kind, |_, _| gst::PadProbeReturn::Ok);
        let rig = Rig::of(pipeline, &[0, 1], true);
        let (sink, mut time) = (rig.named::<AppSink>("sink"), 0..);
        eventually("a frame of the other camera", || {
            let time = time.next().unwrap();
            rig.cameras.iter().for_each(|camera| _ = camera.push(&frame(), time).unwrap());
            sleep(Duration::from_millis(30));
            sink.try_pull_sample(gst::ClockTime::ZERO).is_some()
        });
    }
}

fn a_live_mosaic_starts_at_its_cameras_size(backend: Backend) {
    let file = tempfile::NamedTempFile::new().unwrap();
    write_file(&format!("{} ! jpegenc ! matroskamux", video(30, 2)), file.path());
    let camera = format!("cudaurisrc name=camera live=true uri={}", file_uri(file.path()));
    for source in [camera.clone(), format!("{camera} ! b.sink_0 cudabatch name=b {BATCH} r.src_0")]
    {
        let pipeline = Pipeline::new(backend, &format!("{source} ! compositor ! {SINK}"));
        // A GPU's decoder takes a while over its first frame.
        let output = pipeline.named::<gst::Element>("camera").static_pad("src").unwrap();
        output.add_probe(gst::PadProbeType::QUERY_DOWNSTREAM, |_, probe| {
            if probe.query().is_some_and(|it| it.type_() == gst::QueryType::Allocation) {
                sleep(Duration::from_millis(700));
                return gst::PadProbeReturn::Remove;
            }
            gst::PadProbeReturn::Ok
        });
        pipeline.set_state(gst::State::Playing).unwrap();
        let sizes = [(); 3].map(|()| Frame::from_sample(&pipeline.pull()).size());
        assert_eq!(sizes, [(64, 48); 3], "{source}");
    }
}

fn a_mixer_waits_for_a_slow_camera_but_not_for_a_dead_one(backend: Backend) {
    for is_dead in [false, true] {
        let branches = format!("r.src_0 ! m. r.src_1 ! m. compositor name=m ! {SINK}");
        let pipeline = Pipeline::new(backend, &format!("cudabatch name=batch {BATCH} {branches}"));
        let rig = Rig::of(pipeline, &[0, 1], true);
        let (sink, start) = (rig.named::<AppSink>("sink"), Instant::now());
        let (slow, mut picture) = (Frame::noise("I420", (64, 48)).sample(), None);
        eventually("a picture", || {
            let time = start.elapsed().as_millis() as u64;
            rig.cameras[0].push(&frame(), time).unwrap();
            if !is_dead && time > 800 {
                rig.cameras[1].push(&slow, time).unwrap();
            }
            picture = sink.try_pull_sample(gst::ClockTime::from_mseconds(30));
            picture.is_some()
        });
        let wanted = if is_dead { (320, 240) } else { (64, 48) };
        assert_eq!(Frame::from_sample(&picture.unwrap()).size(), wanted);
    }
}
