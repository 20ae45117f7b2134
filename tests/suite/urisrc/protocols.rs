//! Each way to a camera, its login and its certificate, against real servers.

use std::io::Write;
use std::time::Duration;

use gst::prelude::*;

use super::saved::{has_h264, has_saved_files, saved};
use super::{Watched, rtsp_uri};
use crate::support::cameras::SINK;
use crate::support::media_server::*;
use crate::support::servers::*;
use crate::support::*;

trials! {
    #![Timed]
    Nothing if has_media_server() && has_saved_files() && has_h264() => [
        each_protocol_plays_and_reconnects,
        each_rtsp_transport_is_used,
        tls_is_trusted_only_as_told,
        srtp_is_joined_after_its_sequence_numbers_wrap,
    ],
    Nothing if has_saved_files() && has_h264() && has_element("souphttpsrc") => [
        a_key_frame_is_awaited_while_packets_come,
    ],
    Nothing if has_media_server() && has_saved_files() && has_tls() => [https_is_trusted_only_as_told],
    Nothing if has_rtsp_server() && has_h264() => [
        a_wrong_password_is_sent_once,
        blocked_udp_gives_way_to_tcp,
        the_tls_flag_sends_nothing_in_clear_text,
    ],
}

fn has_tls() -> bool {
    use gio::prelude::*;
    has("glib-networking", gio::TlsBackend::default().supports_tls())
}

fn playing(backend: Backend, uri: &str, properties: &str) -> Watched {
    let camera = Watched::new(backend, uri, &format!("{properties} ! {SINK}"));
    camera.pipeline.play().unwrap();
    camera
}

#[track_caller]
fn expect_warning(camera: &Watched, text: &str) {
    eventually(text, || camera.warnings().concat().contains(text));
}

fn each_protocol_plays_and_reconnects(backend: Backend) {
    let (server, udp) = (MediaServer::start(), free_udp_port());
    let uris = [
        format!("rtsp://viewer:hunter2@127.0.0.1:{}/locked/a", server.rtsp),
        format!("rtmp://127.0.0.1:{}/locked/a?user=viewer&pass=hunter2", server.rtmp),
        format!("srt://127.0.0.1:{}?streamid=read:locked/a:viewer:hunter2", server.srt),
        format!("udp://127.0.0.1:{udp}"),
    ];
    let cameras = uris.each_ref().map(|uri| playing(backend, uri, "timeout=2000"));
    for _ in 0..2 {
        let since =
            cameras.each_ref().map(|it| it.pipeline.current_running_time().unwrap_or_default());
        let senders = [
            server.publish(&saved(""), "locked/a"),
            Running::publisher(
                &saved(""),
                &format!("-f mpegts udp://127.0.0.1:{udp}?localaddr=127.0.0.1"),
            ),
        ];
        for ((camera, since), uri) in cameras.iter().zip(since).zip(&uris) {
            while camera.times(1)[0] < since.mseconds() {}
            let times = camera.times(30);
            assert!(times.is_sorted() && times[29] - times[0] < 2000, "{uri}: {times:?}");
            assert_eq!(Frame::from_sample(&camera.pipeline.pull()).size(), (192, 160));
        }
        let seen = cameras.each_ref().map(|camera| camera.messages.lock().len());
        drop(senders);
        for (camera, seen) in cameras.iter().zip(seen) {
            eventually("a retry", || camera.messages.lock()[seen..].concat().contains("retry-in"));
            assert!(!camera.messages.lock().concat().contains("hunter2"));
        }
    }
}

fn each_rtsp_transport_is_used(backend: Backend) {
    let server = MediaServer::start();
    let _sender = server.publish(&saved(""), "cam");
    for (scheme, properties, sign) in [
        ("rtsp", "", "RTP/AVP/TCP"),
        ("rtspu", "", "client_port="),
        ("rtspt", "protocols=udp", "RTP/AVP/TCP"),
        ("rtsp", "protocols=http", "x-rtsp-tunnelled"),
        ("rtsph", "", "x-rtsp-tunnelled"),
    ] {
        let relay = Relay::to(server.rtsp, str::to_owned);
        playing(backend, &format!("{scheme}://127.0.0.1:{}/cam", relay.port), properties).times(3);
        assert!(relay.count(sign) > 0, "{scheme} {properties}: {}", relay.sent.lock());
    }
}

fn check_trust(backend: Backend, uri: &str, certificates: &Certificates) {
    let (printed, path) = (certificates.fingerprint("camera.pem"), |name| certificates.path(name));
    let bare = printed.split_once('=').unwrap().1.replace(':', "").to_lowercase();
    let authority = format!("tls-ca-file={:?}", path("site.pem"));
    let by_name = uri.replace("127.0.0.1", "localhost");
    for (uri, properties, cause) in [
        (uri, String::new(), "no authority that is trusted"),
        (uri, format!("tls-ca-file={:?}", path("other.pem")), "no authority that is trusted"),
        (
            uri,
            format!("tls-fingerprint={:?}", certificates.fingerprint("site.pem")),
            "is not the one",
        ),
        (&by_name, authority.clone(), "for another name"),
    ] {
        let camera = playing(backend, uri, &properties);
        expect_warning(&camera, cause);
        expect_warning(&camera, &bare);
        assert!(!camera.messages.lock().concat().contains("connection=(string)playing"));
    }
    // These come later, since GIO resumes a TLS session with no new check.
    playing(backend, uri, &format!("tls-fingerprint={printed:?}")).times(1);
    playing(backend, &by_name, &format!("tls-fingerprint={bare}")).times(1);
    playing(backend, uri, &authority).times(1);
    for (uri, properties, cause) in [
        (uri, "tls-fingerprint=12:34".into(), "64 hex digits"),
        (uri, format!("tls-ca-file={:?}", path("site.key")), "no certificate"),
        (&uri.replacen("s://", "://", 1), format!("tls-fingerprint={bare}"), "need an rtsps://"),
    ] {
        let failure =
            Watched::new(backend, uri, &format!("{properties} ! fakesink")).pipeline.play();
        assert!(failure.as_ref().is_err_and(|it| it.ours[0].contains(cause)), "{failure:?}");
    }
}

fn tls_is_trusted_only_as_told(backend: Backend) {
    let server = MediaServer::start();
    let _sender = server.publish(&saved(""), "locked");
    let uri = format!("rtsps://viewer:hunter2@127.0.0.1:{}/locked", server.rtsps);
    check_trust(backend, &uri, &server.certificates);
    let properties =
        format!("protocols=tcp+tls tls-ca-file={:?}", server.certificates.path("site.pem"));
    playing(backend, &uri.replace("rtsps", "rtsp"), &properties).times(1);
}

/// The server counts the wraps from its first viewer on, and each frame has at least one packet.
fn srtp_is_joined_after_its_sequence_numbers_wrap(backend: Backend) {
    const PACKETS_TO_WRAP: u16 = 100;
    let server = MediaServer::start();
    let uri = format!("rtsps://viewer:hunter2@127.0.0.1:{}/rtp", server.rtsps);
    let trust = format!("tls-ca-file={:?}", server.certificates.path("site.pem"));
    let first = playing(backend, &uri, &format!("retry-interval=20 {trust}"));
    // The server would number larger packets anew.
    let arguments = format!(
        "-re -f lavfi -i testsrc=64x48 -pix_fmt yuv420p -c:v libx264 -profile:v baseline -g 10 \
         -tune zerolatency -f rtp -seq {} rtp://127.0.0.1:{}?pkt_size=1000&rtcpport={}",
        u16::MAX - PACKETS_TO_WRAP,
        server.rtp_input,
        free_udp_port()
    );
    let _sender = Running::start("ffmpeg", &arguments, &saved(""));
    first.times(PACKETS_TO_WRAP.into());
    for protocols in ["tcp", "udp"] {
        playing(backend, &uri, &format!("protocols={protocols} {trust}")).times(3);
    }
}

fn https_is_trusted_only_as_told(backend: Backend) {
    let (certificates, port) = (Certificates::new(), free_port());
    std::fs::copy(saved("plain.bmp"), certificates.path("a.bmp")).unwrap();
    let arguments =
        format!("s_server -WWW -accept 127.0.0.1:{port} -key camera.key -cert camera.pem");
    let _server = Running::start("openssl", &arguments, &certificates.path(""));
    wait_for_port(port);
    check_trust(backend, &format!("https://127.0.0.1:{port}/a.bmp"), &certificates);
}

fn a_wrong_password_is_sent_once(backend: Backend) {
    let port = free_port();
    let _server = RtspCamera::start(port, 64, &["admin", "right"]);
    let relay = Relay::to(port, str::to_owned);
    let uri = |password| format!("rtsp://admin:{password}@127.0.0.1:{}/live", relay.port);
    let camera = playing(backend, &uri("wrong"), "");
    expect_warning(&camera, "refused the login");
    // Nor does a restart bring another.
    for _ in 0..2 {
        std::thread::sleep(Duration::from_millis(500));
        assert_eq!(relay.count("Authorization"), 1);
        camera.pipeline.set_state(gst::State::Null).unwrap();
        camera.pipeline.play().unwrap();
    }
    camera.pipeline.set_state(gst::State::Null).unwrap();
    camera.pipeline.named::<gst::Element>("source").set_property("uri", uri("right"));
    camera.pipeline.play().unwrap();
    camera.times(3);
}

fn blocked_udp_gives_way_to_tcp(backend: Backend) {
    let port = free_port();
    let _server = RtspCamera::start(port, 64, &["admin", "right"]);
    // The packets go to a port that no one listens on.
    let relay = Relay::to(port, |request| match request.split_once("client_port=") {
        Some((before, after)) => {
            let (dead, rest) = (
                free_udp_port() & !1,
                after.trim_start_matches(|it: char| it.is_ascii_digit() || it == '-'),
            );
            format!("{before}client_port={dead}-{}{rest}", dead + 1)
        }
        None => request.into(),
    });
    let uri = rtsp_uri(relay.port).replace("//", "//admin:right@");
    let camera = playing(backend, &uri, "protocols=udp+tcp");
    camera.times(3);
    assert!(relay.count("client_port=") > 0 && relay.count("RTP/AVP/TCP") > 0);
    assert_eq!(camera.warnings(), [""; 0]);
}

fn the_tls_flag_sends_nothing_in_clear_text(backend: Backend) {
    let port = free_port();
    let _server = RtspCamera::start(port, 64, &["admin", "right"]);
    for protocols in ["tls", "tcp+tls", "http+tls"] {
        let relay = Relay::to(port, str::to_owned);
        let uri = rtsp_uri(relay.port).replace("//", "//admin:right@");
        expect_warning(
            &playing(backend, &uri, &format!("timeout=1000 protocols={protocols}")),
            "TLS",
        );
        assert!(!relay.sent.lock().is_empty() && relay.count("/live") == 0, "{protocols}");
    }
}

/// The stream has 70 predicted frames, and then 50 from a key frame on.
fn a_key_frame_is_awaited_while_packets_come(backend: Backend) {
    let stream = std::fs::read(saved("joined.ts")).unwrap();
    let port = http_server(move |client| {
        write!(client, "HTTP/1.0 200 OK\r\n\r\n")?;
        stream.chunks(stream.len() / 120).try_for_each(|bytes| {
            std::thread::sleep(Duration::from_millis(40));
            client.write_all(bytes)
        })
    });
    let camera = playing(backend, &format!("http://127.0.0.1:{port}/"), "timeout=1500");
    let sample = camera.pipeline.pull();
    assert!(sample.buffer().unwrap().pts().unwrap().mseconds() > 2000);
    assert!(!camera.messages.lock().concat().contains("retry-in"));
    let luma = &Frame::from_sample(&sample).bytes[..192 * 160];
    assert!(luma.iter().filter(|&&level| level == 128).count() < luma.len() / 10, "it is grey");
}
