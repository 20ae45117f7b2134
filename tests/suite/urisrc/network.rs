//! Real servers that are stopped and restarted under the source.

use std::time::{Duration, Instant};

use gst::prelude::*;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::{Watched, rtsp_uri};
use crate::support::cameras::{SINK, members_of};
use crate::support::servers::*;
use crate::support::*;

trials! {
    #![Timed]
    Nothing if has_element("rtspsrc") => [a_stop_while_connecting_waits_for_no_answer],
    Nothing if has_rtsp_server() && (has_element("openh264dec") || !has_element("nvh264dec")) => [
        a_camera_may_be_absent_drop_and_stall,
        no_state_change_waits_for_a_camera,
        a_slow_negotiation_is_no_silence_of_the_camera,
        a_batch_goes_on_while_a_camera_is_down,
    ],
    Gpu if has_rtsp_server() && has_element("nvh264dec") => [
        a_camera_may_be_absent_drop_and_stall,
        no_state_change_waits_for_a_camera,
        a_batch_goes_on_while_a_camera_is_down,
    ],
    EachBackendAlone if has_element("rtspsrc") => [the_limit_on_open_files_is_raised_as_far_as_it_goes],
}

/// As when a model is built.
fn a_slow_negotiation_is_no_silence_of_the_camera(backend: Backend) {
    let port = free_port();
    let _server = RtspCamera::start(port, 64, &[]);
    let camera = Watched::new(backend, &rtsp_uri(port), &format!("timeout=1500 ! {SINK}"));
    let pad = camera.pipeline.named::<gst::Element>("sink").static_pad("sink").unwrap();
    pad.add_probe(gst::PadProbeType::EVENT_DOWNSTREAM, |_, probe| {
        if probe.event().unwrap().type_() == gst::EventType::Caps {
            std::thread::sleep(Duration::from_millis(2500));
        }
        gst::PadProbeReturn::Ok
    });
    camera.pipeline.play().unwrap();
    camera.times(3);
    assert_eq!(camera.warnings(), [""; 0]);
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

fn the_limit_on_open_files_is_raised_as_far_as_it_goes(backend: Backend) {
    setrlimit(Resource::Nofile, Rlimit { current: Some(100), maximum: Some(400) }).unwrap();
    let uri = rtsp_uri(free_port());
    for (protocols, cameras, limit, warnings) in [
        ("tcp", 15, 300, 0),
        ("tcp", 45, 400, 1),
        ("tcp", 40, 400, 0),
        ("udp", 21, 400, 1),
        ("udp", 20, 400, 0),
    ] {
        let rest = format!("protocols={protocols} ! fakesink ");
        let others = format!("cudaurisrc uri={uri} {rest}").repeat(cameras - 1);
        let site = Watched::new(backend, &uri, &(rest + &others));
        site.pipeline.set_state(gst::State::Paused).unwrap();
        site.pipeline.set_state(gst::State::Ready).unwrap();
        let said = site.warnings();
        assert_eq!(getrlimit(Resource::Nofile).current, Some(limit));
        assert_eq!(said.len(), warnings, "{cameras} over {protocols}: {said:?}");
        assert!(said.iter().all(|it| it.contains("400 open files") && it.contains("ulimit -Hn")));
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
