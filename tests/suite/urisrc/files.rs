//! Files that are played, looped and paced, and URIs that lead to none.

use std::time::{Duration, Instant};

use gst::prelude::*;
use gst_app::AppSink;

use super::{Watched, mjpeg_file, rtsp_uri};
use crate::leaks::assert_no_leak;
use crate::support::cameras::SINK;
use crate::support::servers::*;
use crate::support::*;

trials! {
    #![Timed]
    EachBackend if has_element("audiotestsrc") => [a_file_of_sound_has_no_video],
    Nothing => [
        a_file_gives_every_frame_and_can_seek,
        a_looping_file_has_timestamps_that_go_on,
        bad_uris_and_files_are_errors,
        a_file_with_no_times_gets_some,
        a_file_leaves_a_batch_with_no_error,
    ],
    EachBackendInPeace => [a_live_file_is_paced_and_pauses],
    EachBackendAlone => [nothing_leaks],
}

fn a_file_gives_every_frame_and_can_seek(backend: Backend) {
    let folder = tempfile::tempdir().unwrap();
    let file = Watched::new(
        backend,
        &mjpeg_file(folder.path()),
        "! appsink name=sink sync=false wait-on-eos=false",
    );
    for _ in 0..2 {
        file.pipeline.play().unwrap();
        assert_eq!(file.times(10), (0..400).step_by(40).collect::<Vec<_>>());
        file.pipeline.finish().unwrap();
        let source = file.pipeline.named::<gst::Element>("source");
        eventually("the end", || {
            source.property_value("connection").serialize().unwrap() == "ended"
        });
        assert!(!file.is_live() && file.pipeline.query_duration::<gst::ClockTime>().is_some());
        file.pipeline
            .seek_simple(
                gst::SeekFlags::FLUSH | gst::SeekFlags::ACCURATE,
                gst::ClockTime::from_mseconds(320),
            )
            .unwrap();
        assert_eq!(file.times(2), [320, 360]);
        file.pipeline.finish().unwrap();
        file.pipeline.set_state(gst::State::Ready).unwrap();
    }
}

fn a_looping_file_has_timestamps_that_go_on(backend: Backend) {
    let folder = tempfile::tempdir().unwrap();
    let file = Watched::new(
        backend,
        &mjpeg_file(folder.path()),
        &format!("loop=true ! {SINK} max-buffers=2"),
    );
    file.pipeline.play().unwrap();
    assert_eq!(file.times(35), (0..1400).step_by(40).collect::<Vec<_>>());
    file.pipeline.named::<AppSink>("sink").set_drop(true);
    file.pipeline.send_event(gst::event::Eos::new());
    file.pipeline.finish().unwrap();
}

fn a_live_file_is_paced_and_pauses(backend: Backend) {
    let folder = tempfile::tempdir().unwrap();
    let file =
        Watched::new(backend, &mjpeg_file(folder.path()), &format!("live=true loop=true ! {SINK}"));
    assert_eq!(file.pipeline.set_state(gst::State::Paused), Ok(gst::StateChangeSuccess::NoPreroll));
    assert!(file.is_live());
    file.pipeline.play().unwrap();
    let (mut times, start) = (file.times(1), Instant::now());
    times.extend(file.times(14));
    assert!((500..1500).contains(&start.elapsed().as_millis()), "{:?}", start.elapsed());
    file.pipeline.set_state(gst::State::Paused).unwrap();
    std::thread::sleep(Duration::from_millis(200));
    file.pipeline.play().unwrap();
    times.extend(file.times(5));
    assert!(times.is_sorted_by(|a, b| a + 40 == *b), "{times:?}");
}

fn bad_uris_and_files_are_errors(backend: Backend) {
    let folder = tempfile::tempdir().unwrap();
    let with = |name: &str, bytes: &[u8]| {
        std::fs::write(folder.path().join(name), bytes).unwrap();
        file_uri(&folder.path().join(name))
    };
    for (uri, cause) in [
        ("clip.mp4".into(), "clip.mp4\": No such file"),
        ("rtsp://admin:hunter2@".into(), "no valid host"),
        (file_uri(&folder.path().join("missing.mp4")), "missing.mp4\": No such file"),
        (file_uri(folder.path()), "is a directory"),
        (with("empty", b""), "Cannot play"),
        (with("text", &b"no video here\n".repeat(99)), "Cannot play"),
    ] {
        for mode in ["", "live=true loop=true"] {
            let Watched { pipeline, messages } =
                Watched::new(backend, &uri, &format!("{mode} ! fakesink"));
            let failure = pipeline.play().and_then(|()| pipeline.finish()).unwrap_err();
            assert!(
                matches!(&failure.ours[..], [error] if error.contains(cause))
                    && failure.others.is_empty(),
                "{uri}: {failure:?}"
            );
            assert!(!messages.lock().concat().contains("hunter2"));
        }
    }
    let failure = Pipeline::new(backend, "cudaurisrc ! fakesink").play().unwrap_err();
    assert!(failure.ours[0].contains("uri is not set"));
}

fn a_file_of_sound_has_no_video(backend: Backend) {
    let file = tempfile::NamedTempFile::new().unwrap();
    write_file("audiotestsrc num-buffers=5 ! matroskamux", file.path());
    let Watched { pipeline, .. } = Watched::new(backend, &file_uri(file.path()), "! fakesink");
    let failure = pipeline.play().and_then(|()| pipeline.finish()).unwrap_err();
    assert!(
        matches!(&failure.ours[..], [error] if error.ends_with("it has no video")),
        "{failure:?}"
    );
}

fn a_file_with_no_times_gets_some(backend: Backend) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, crate::jpeg::encoded((64, 48), "sampling=420").repeat(4)).unwrap();
    let source = Watched::new(backend, &file_uri(file.path()), &format!("! {SINK}"));
    source.pipeline.play().unwrap();
    assert_eq!(source.times(4), [0, 40, 80, 120]);
}

fn a_file_leaves_a_batch_with_no_error(backend: Backend) {
    let folder = tempfile::tempdir().unwrap();
    let uri = mjpeg_file(folder.path());
    let rest = "loop=true ! b.sink_0 cudabatch name=b width=8 height=8 batch-size=2 ! fakesink";
    let Watched { pipeline, messages } = Watched::new(backend, &uri, rest);
    let batch = pipeline.named::<gst::Element>("b");
    pipeline.play().unwrap();
    // A pipeline that is still prerolling would start a stopped source again.
    eventually("the pipeline to play", || pipeline.current_state() == gst::State::Playing);
    for round in 0..40 {
        let source = gst::ElementFactory::make("cudaurisrc").property("uri", &uri);
        let source = source.property("loop", round % 2 == 0).property_from_str("backend", "cpu");
        let (source, pad) = (source.build().unwrap(), batch.request_pad_simple("sink_1").unwrap());
        pipeline.add(&source).unwrap();
        source.static_pad("src").unwrap().link(&pad).unwrap();
        source.sync_state_with_parent().unwrap();
        std::thread::sleep(Duration::from_micros(500 * round));
        batch.release_request_pad(&pad);
        std::thread::sleep(Duration::from_millis(20));
        source.set_state(gst::State::Null).unwrap();
        pipeline.remove(&source).unwrap();
    }
    assert_eq!(messages.lock().iter().find(|it| it.starts_with("Error")), None);
}

fn nothing_leaks(backend: Backend) {
    let folder = tempfile::tempdir().unwrap();
    let uri = mjpeg_file(folder.path());
    let work = || {
        let file = Watched::new(backend, &uri, &format!("loop=true ! {SINK} max-buffers=2"));
        file.pipeline.play().unwrap();
        file.times(25);
        if has_element("rtspsrc") {
            let absent = Watched::new(backend, &rtsp_uri(free_port()), "! fakesink");
            absent.pipeline.play().unwrap();
            absent.wait_for("retry-in=(guint64)200");
        }
    };
    work();
    assert_no_leak(|()| "cudaurisrc".into(), work);
}
