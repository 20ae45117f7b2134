//! `cudaurisrc`, with files and with real servers that are stopped and restarted under it.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gst::prelude::*;
use gst_app::AppSink;
use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::leaks::assert_no_leak;
use crate::support::cameras::{SINK, members_of};
use crate::support::servers::*;
use crate::support::*;

trials! {
    Nothing => [
        a_file_gives_every_frame_and_can_seek,
        a_looping_file_has_timestamps_that_go_on,
        bad_uris_and_files_are_errors,
        a_file_with_no_times_gets_some,
    ],
    Nothing if has_element("rtspsrc") => [a_stop_while_connecting_waits_for_no_answer],
    EachBackend if has_element("souphttpsrc") => [an_http_camera_is_live_and_reconnects],
    Nothing if has_rtsp_server() && (has_element("openh264dec") || !has_element("nvh264dec")) => [
        a_camera_may_be_absent_drop_and_stall,
        no_state_change_waits_for_a_camera,
        a_password_is_used_and_never_shown,
        a_batch_goes_on_while_a_camera_is_down,
    ],
    Gpu if has_rtsp_server() && has_element("nvh264dec") => [
        a_camera_may_be_absent_drop_and_stall,
        no_state_change_waits_for_a_camera,
        a_batch_goes_on_while_a_camera_is_down,
    ],
    WholeGpu if has_element("nvh264dec") && has_element("openh264dec") => [software_takes_over_when_nvdec_fails],
    EachBackendInPeace => [a_live_file_is_paced_and_pauses],
    Gpu if cuda::is_stand_in() => [backend_cuda_never_decodes_in_software],
    WholeGpu if cuda::is_stand_in() && has_element("souphttpsrc") => [nvjpeg_stays_open_between_connections],
    Gpu => [mjpeg_is_decoded_into_cuda_memory],
    EachBackendAlone => [nothing_leaks],
    EachBackendAlone if has_element("rtspsrc") => [too_few_open_files_are_warned_of_once],
    Gpu if has_element("nvh264dec") => [nvdec_decodes_into_cuda_memory],
}

/// Ten frames at 25 a second, and sound if there is a source for it.
pub fn mjpeg_file(folder: &Path) -> String {
    let path = folder.join("a clip #1 \"é\".mkv");
    let sound = if has_element("audiotestsrc") { "audiotestsrc num-buffers=20 ! mux." } else { "" };
    let video = "videotestsrc num-buffers=10 ! video/x-raw,format=I420,width=64,height=48,framerate=25/1 ! jpegenc";
    write_file(&format!("{sound} {video} ! matroskamux name=mux"), &path);
    file_uri(&path)
}

/// A pipeline that starts with a source, and the text of every message on its bus.
struct Watched {
    pipeline: Pipeline,
    messages: Arc<Mutex<Vec<String>>>,
}

impl Watched {
    fn new(backend: Backend, uri: &str, rest: &str) -> Self {
        let pipeline =
            Pipeline::new(backend, &format!("cudaurisrc name=source retry-interval=50 {rest}"));
        pipeline.named::<gst::Element>("source").set_property("uri", uri);
        pipeline.add_property_deep_notify_watch(None, true);
        let messages = Arc::<Mutex<Vec<String>>>::default();
        let log = messages.clone();
        pipeline.bus().unwrap().set_sync_handler(move |_, message| {
            let fields = message.structure().map(|fields| format!("{fields} {:?}", message.view()));
            log.lock().push(format!("{:?} {}", message.type_(), fields.unwrap_or_default()));
            gst::BusSyncReply::Pass
        });
        Self { pipeline, messages }
    }

    #[track_caller]
    fn wait_for(&self, text: &str) {
        let seen = self.messages.lock().len();
        eventually(text, || {
            self.messages.lock()[seen..].iter().any(|message| message.contains(text))
        });
    }

    fn warnings(&self) -> Vec<String> {
        self.messages
            .lock()
            .iter()
            .filter(|message| message.starts_with("Warning"))
            .cloned()
            .collect()
    }

    fn is_live(&self) -> bool {
        let mut query = gst::query::Latency::new();
        assert!(
            self.pipeline
                .named::<gst::Element>("source")
                .static_pad("src")
                .unwrap()
                .query(&mut query)
        );
        query.result().0
    }

    fn times(&self, count: usize) -> Vec<u64> {
        (0..count)
            .map(|_| self.pipeline.pull().buffer().unwrap().pts().unwrap().mseconds())
            .collect()
    }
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
        ("clip.mp4".into(), "uri is malformed: it must start with rtsp://"),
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

fn a_file_with_no_times_gets_some(backend: Backend) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, crate::jpeg::encoded((64, 48), "sampling=420").repeat(4)).unwrap();
    let source = Watched::new(backend, &file_uri(file.path()), &format!("! {SINK}"));
    source.pipeline.play().unwrap();
    assert_eq!(source.times(4), [0, 40, 80, 120]);
}

fn an_http_camera_is_live_and_reconnects(backend: Backend) {
    let picture = convert_sample(backend, &Frame::noise("I420", (64, 48)).sample(), "jpegenc");
    let port = mjpeg_camera(picture.buffer().unwrap().map_readable().unwrap().to_vec());
    let camera =
        Watched::new(backend, &format!("http://127.0.0.1:{port}/video"), &format!("! {SINK}"));
    camera.pipeline.play().unwrap();
    let times = camera.times(30);
    assert!(times.is_sorted() && (800..9000).contains(&(times[29] - times[0])), "{times:?}");
    assert!(camera.messages.lock().concat().contains("the stream ended"));
    assert!(camera.is_live() && camera.warnings().is_empty());
}

fn nvjpeg_stays_open_between_connections(backend: Backend) {
    let before = cuda::stand_in_count("nvjpegCreateEx");
    an_http_camera_is_live_and_reconnects(backend);
    assert_eq!(cuda::stand_in_count("nvjpegCreateEx") - before, 1);
}

fn rtsp_uri(port: u16) -> String {
    format!("rtsp://127.0.0.1:{port}/live")
}

fn a_camera_may_be_absent_drop_and_stall(backend: Backend) {
    let port = free_port();
    let sink = "appsink name=sink wait-on-eos=false";
    let camera = Watched::new(
        backend,
        &rtsp_uri(port),
        &format!("timeout=1500 ! cudayuv2rgb ! video/x-raw,format=RGB ! {sink}"),
    );
    camera.pipeline.play().unwrap();
    assert_eq!(camera.pipeline.state(gst::ClockTime::from_seconds(10)).1, gst::State::Playing);
    camera.wait_for("retry-in=(guint64)400");
    assert!(camera.is_live());

    let mut last = gst::ClockTime::ZERO;
    let mut expect_video = |width| {
        let since = camera.pipeline.current_running_time().unwrap();
        let mut is_fresh = false;
        while !is_fresh {
            let sample = camera.pipeline.pull();
            let (frame, time) =
                (Frame::from_sample(&sample), sample.buffer().unwrap().pts().unwrap());
            assert!(frame.bytes[0] > 200 && frame.bytes[1] < 50, "it is not red");
            assert!(std::mem::replace(&mut last, time) < time);
            is_fresh = frame.width == width && time > since + gst::ClockTime::from_mseconds(300);
        }
        let lag = camera.pipeline.current_running_time().unwrap() - last;
        assert!(lag < gst::ClockTime::from_seconds(3), "{lag}");
    };
    let server = RtspCamera::start(port, 64, &[]);
    expect_video(64);
    drop(server);
    // It comes back with another size.
    let server = RtspCamera::start(port, 96, &[]);
    expect_video(96);
    server.signal("STOP");
    camera.wait_for("no frame came for 1500 ms");
    server.signal("CONT");
    expect_video(96);

    let warnings = camera.warnings();
    assert!(
        warnings.len() == 3 && warnings[2].contains("no frame came for 1500 ms"),
        "{warnings:?}"
    );
    drop(server);
    camera.pipeline.send_event(gst::event::Eos::new());
    camera.pipeline.finish().unwrap();
}

fn no_state_change_waits_for_a_camera(backend: Backend) {
    // It takes connections, and says nothing.
    let mute = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (mute_port, port) = (mute.local_addr().unwrap().port(), free_port());
    let server = RtspCamera::start(port, 64, &[]);
    for uri in [
        rtsp_uri(mute_port),
        format!("http://127.0.0.1:{mute_port}/"),
        rtsp_uri(free_port()),
        rtsp_uri(port),
    ] {
        if uri.starts_with("http") && !has_element("souphttpsrc") {
            continue;
        }
        let Watched { pipeline, .. } =
            Watched::new(backend, &uri, &format!("protocols=udp+tcp ! {SINK}"));
        if uri == rtsp_uri(port) {
            pipeline.play().unwrap();
            pipeline.pull();
            server.signal("STOP");
        }
        use gst::State::*;
        for (state, pause) in [
            (Playing, 150),
            (Paused, 0),
            (Playing, 10),
            (Ready, 0),
            (Playing, 0),
            (Null, 0),
            (Playing, 60),
            (Null, 0),
        ] {
            let start = Instant::now();
            pipeline.set_state(state).unwrap();
            assert!(
                start.elapsed() < Duration::from_secs(2),
                "{uri} to {state:?}: {:?}",
                start.elapsed()
            );
            std::thread::sleep(Duration::from_millis(pause));
            pipeline.warnings();
        }
    }
}

/// `rtspsrc` can miss a stop that comes just as it connects, and then waits 20 s for an answer.
fn a_stop_while_connecting_waits_for_no_answer(backend: Backend) {
    let mute = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let uri = rtsp_uri(mute.local_addr().unwrap().port());
    std::thread::spawn(move || mute.incoming().take(400).collect::<Vec<_>>());
    let Watched { pipeline, .. } = Watched::new(backend, &uri, "! fakesink");
    for round in 0..400 {
        pipeline.set_state(gst::State::Playing).unwrap();
        std::thread::sleep(Duration::from_micros(round * 8));
        let start = Instant::now();
        pipeline.set_state(gst::State::Null).unwrap();
        assert!(start.elapsed() < Duration::from_secs(2), "round {round}: {:?}", start.elapsed());
    }
}

fn a_password_is_used_and_never_shown(backend: Backend) {
    let (port, log) = (free_port(), Arc::<Mutex<String>>::default());
    let _server = RtspCamera::start(port, 64, &["admin", "hunter2@/"]);
    let lines = log.clone();
    let logger = gst::log::add_log_function(move |category, _, _, _, _, _, message| {
        if category.name() == "cudavision" {
            lines.lock().push_str(message.get().unwrap().as_str());
        }
    });
    gst::log::remove_default_log_function();
    gst::log::set_threshold_for_name("cudavision", gst::DebugLevel::Trace);
    for (uri, outcome) in [
        (format!("rtsp://admin:hunter2@%2F@127.0.0.1:{port}/live"), "connection=(string)playing"),
        (format!("rtsp://admin:hunter2@127.0.0.1:{port}/live"), "Unauthorized"),
        (
            format!("http://admin:hunter2@127.0.0.1:{}/?user=a&password=hunter2", free_port()),
            "retry-in",
        ),
    ] {
        if uri.starts_with("http") && !has_element("souphttpsrc") {
            continue;
        }
        let camera = Watched::new(backend, &uri, "! fakesink");
        camera.pipeline.play().unwrap();
        eventually(outcome, || camera.messages.lock().concat().contains(outcome));
        assert_eq!(camera.messages.lock().iter().find(|message| message.contains("hunter2")), None);
    }
    gst::log::unset_threshold_for_name("cudavision");
    gst::log::remove_log_function(logger);
    assert!(log.lock().contains("127.0.0.1") && !log.lock().contains("hunter2"));
}

fn too_few_open_files_are_warned_of_once(backend: Backend) {
    let limit = Rlimit { current: Some(400), ..getrlimit(Resource::Nofile) };
    setrlimit(Resource::Nofile, limit).unwrap();
    let uri = rtsp_uri(free_port());
    for (protocols, cameras, warnings) in
        [("tcp", 45, 1), ("tcp", 40, 0), ("udp", 21, 1), ("udp", 20, 0)]
    {
        let rest = format!("protocols={protocols} ! fakesink ");
        let others = format!("cudaurisrc uri={uri} {rest}").repeat(cameras - 1);
        let site = Watched::new(backend, &uri, &(rest + &others));
        site.pipeline.set_state(gst::State::Paused).unwrap();
        site.pipeline.set_state(gst::State::Ready).unwrap();
        let said = site.warnings();
        assert_eq!(said.len(), warnings, "{cameras} over {protocols}: {said:?}");
        assert!(said.iter().all(|it| it.contains("400 open files") && it.contains("ulimit -n")));
    }
}

fn a_batch_goes_on_while_a_camera_is_down(backend: Backend) {
    let ports = [free_port(), free_port()];
    let _steady = RtspCamera::start(ports[1], 64, &[]);
    let other = format!("cudaurisrc uri={} ! batch.sink_1", rtsp_uri(ports[1]));
    let rest = format!(
        "! batch.sink_0 {other} cudabatch name=batch width=8 height=8 ! appsink name=sink wait-on-eos=false"
    );
    let Watched { pipeline, .. } = Watched::new(backend, &rtsp_uri(ports[0]), &rest);
    pipeline.play().unwrap();
    // The first batch waits for its kernel to be compiled, and frames may go stale meanwhile.
    (0..10).for_each(|_| drop(pipeline.pull()));
    let mut steady_times = Vec::new();
    let mut run_until = |has_first: bool| {
        let mut streak = 0;
        while streak < 8 {
            let members = members_of(pipeline.pull().buffer().unwrap());
            steady_times
                .extend(members.iter().filter(|member| member.0 == 1).map(|member| member.1));
            streak = if (members[0].0 == 0) == has_first {
                streak + 1
            } else {
                streak * usize::from(has_first)
            };
        }
    };
    for _ in 0..2 {
        run_until(false);
        let _server = RtspCamera::start(ports[0], 96, &[]);
        run_until(true);
    }
    assert!(steady_times.is_sorted_by(|a, b| a < b && b - a < 70), "{steady_times:?}");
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

fn backend_cuda_never_decodes_in_software(backend: Backend) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("picture.png");
    std::fs::write(&path, expected(&Frame::noise("RGB", (8, 8)), "", "PNG").bytes).unwrap();
    let Watched { pipeline, .. } = Watched::new(backend, &file_uri(&path), "! fakesink");
    pipeline.named::<gst::Element>("source").set_property_from_str("backend", "cuda");
    let failure = pipeline.play().and_then(|()| pipeline.finish()).unwrap_err();
    assert!(
        matches!(&failure.ours[..], [error] if error.contains("backend=cuda allows no other")),
        "{failure:?}"
    );
}

fn mjpeg_is_decoded_into_cuda_memory(backend: Backend) {
    let folder = tempfile::tempdir().unwrap();
    let rest = format!("! batch.sink_0 cudabatch name=batch ! {SINK}");
    let file = Watched::new(backend, &mjpeg_file(folder.path()), &rest);
    let (sender, on_device) = std::sync::mpsc::channel();
    watch(&file.pipeline.named("batch"), "sink_0", move |frame| {
        _ = sender.send(cuda::is_only_on_device(frame))
    });
    file.pipeline.play().unwrap();
    assert_eq!(file.times(10).len(), 10);
    assert_eq!(on_device.try_iter().collect::<Vec<_>>(), [true; 10]);
}

fn nvdec_decodes_into_cuda_memory(backend: Backend) {
    let folder = tempfile::tempdir().unwrap();
    let uri = file_uri(&crate::footage::clip(folder.path()));
    let on_host = Watched::new(backend, &uri, &format!("! {SINK} max-buffers=2"));
    let batched = Watched::new(
        backend,
        &uri,
        &format!("loop=true ! batch.sink_0 cudabatch name=batch ! {SINK} max-buffers=2"),
    );
    let (sender, on_device) = std::sync::mpsc::channel();
    watch(&batched.pipeline.named("batch"), "sink_0", move |frame| {
        _ = sender.send(cuda::is_only_on_device(frame))
    });
    [&on_host, &batched].into_iter().for_each(|source| source.pipeline.play().unwrap());
    for _ in 0..20 {
        let frame = on_host.pipeline.pull();
        assert!(!cuda::is_cuda(frame.buffer().unwrap()));
        let wanted = expected(&Frame::from_sample(&frame), "cudaletterbox", "float32");
        Frame::from_sample(&batched.pipeline.pull()).assert_equals(&wanted, "the tensor");
    }
    assert!(batched.times(800).is_sorted_by(|a, b| a < b));
    assert!(on_device.try_iter().all(|is_on_device| is_on_device));
}

/// Two of its frames are more than a `Hoard` leaves free.
fn large_clip(folder: &Path) -> String {
    let path = folder.join("large.mp4");
    let video = "videotestsrc num-buffers=5 ! video/x-raw,format=I420,width=3840,height=2160";
    write_file(&format!("{video} ! openh264enc ! h264parse ! mp4mux"), &path);
    file_uri(&path)
}

fn software_takes_over_when_nvdec_fails(backend: Backend) {
    let folder = tempfile::tempdir().unwrap();
    let uri = large_clip(folder.path());
    let file = Watched::new(backend, &uri, &format!("! {SINK} max-buffers=2"));
    file.pipeline.named::<gst::Element>("source").set_property_from_str("backend", "auto");
    let _hoard = cuda::Hoard::new();
    file.pipeline.play().unwrap();
    assert_eq!(Frame::from_sample(&file.pipeline.pull()).format, "I420");
}
