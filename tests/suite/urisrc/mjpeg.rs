//! MJPEG over HTTP, as cameras write it.

use super::Watched;
use crate::support::cameras::SINK;
use crate::support::servers::mjpeg_camera;
use crate::support::*;

trials! {
    #![Timed]
    EachBackend if has_element("souphttpsrc") => [
        a_camera_is_live_and_reconnects,
        odd_headers_are_passed_over,
        a_part_with_no_picture_is_warned_of,
    ],
    WholeGpu if cuda::is_stand_in() && has_element("souphttpsrc") => [nvjpeg_stays_open_between_connections],
}

const HANG_UP: &str = "the stream ended";

fn jpeg_of(backend: Backend, frame: &Frame) -> Vec<u8> {
    let picture = convert_sample(backend, &frame.sample(), "jpegenc");
    picture.buffer().unwrap().map_readable().unwrap().to_vec()
}

fn proper_part(body: &[u8]) -> Vec<u8> {
    let header =
        format!("--cut\r\nContent-Type: image/jpeg\r\nContent-Length: {}\r\n\r\n", body.len());
    [header.as_bytes(), body, b"\r\n"].concat()
}

fn playing(backend: Backend, properties: &str, pieces: &[&[u8]]) -> Watched {
    let uri = format!("http://127.0.0.1:{}/video", mjpeg_camera(pieces));
    let camera = Watched::new(backend, &uri, &format!("{properties} ! {SINK}"));
    camera.pipeline.play().unwrap();
    camera
}

fn a_camera_is_live_and_reconnects(backend: Backend) {
    let picture = jpeg_of(backend, &Frame::noise("I420", (64, 48)));
    let camera = playing(backend, "", &[&proper_part(&picture)]);
    let times = camera.times(30);
    assert!(times.is_sorted() && (800..9000).contains(&(times[29] - times[0])), "{times:?}");
    assert!(camera.messages.lock().concat().contains(HANG_UP));
    assert!(camera.is_live() && camera.warnings().is_empty());
}

fn nvjpeg_stays_open_between_connections(backend: Backend) {
    let before = cuda::stand_in_count("nvjpegCreateEx");
    a_camera_is_live_and_reconnects(backend);
    assert_eq!(cuda::stand_in_count("nvjpegCreateEx") - before, 1);
}

fn odd_headers_are_passed_over(backend: Backend) {
    // JPEG keeps a flat 128 exactly.
    let grey = Frame::filled("I420", (64, 48), 128);
    let picture = jpeg_of(backend, &grey);
    let long = format!("--cut\r\nX-Note: {}\r\nContent-Type: image/jpeg\r\n\r\n", "a".repeat(300));
    for (before, after) in [
        ("--cut\r\nContent-Type:image/jpeg\r\n\r\n", "\r\n"),
        ("--cut\r\nContent-Type: application/octet-stream\r\n\r\n", "\r\n"),
        ("--cut\r\n\r\n", "\r\n"),
        ("cut\r\nContent-Type: image/jpeg\r\n\r\n", "\r\n"),
        ("Content-Type: image/jpeg\r\n\r\n", "\r\n--cut\r\n"),
        (&long, "\r\n"),
    ] {
        let (first_byte, rest) = picture.split_at(1);
        let pieces = [before.as_bytes(), first_byte, rest, after.as_bytes()];
        // nvJPEG starts anew each time, which takes seconds on a busy GPU.
        let camera = playing(backend, "timeout=0", &pieces);
        // The first connection has ten frames, and the second starts a new decoder.
        for _ in 0..11 {
            assert_eq!(Frame::from_sample(&camera.pipeline.pull()).bytes, grey.bytes, "{before}");
        }
        assert!(camera.messages.lock().concat().contains(HANG_UP), "{before}");
        assert_eq!(camera.warnings(), [""; 0], "{before}");
    }
}

fn a_part_with_no_picture_is_warned_of(backend: Backend) {
    let picture = jpeg_of(backend, &Frame::noise("I420", (64, 48)));
    let camera = playing(backend, "", &[&proper_part(&picture), &proper_part(&[7; 100])]);
    eventually("a warning", || camera.warnings().concat().contains("Dropped a JPEG frame"));
}
