//! A live frame is fresh, and says when and by which camera it was taken.

use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use gst::prelude::*;
use gstcudavision::{Sample, Slot};
use parking_lot::Mutex;

use super::saved::{has_h264, has_saved_files, saved};
use super::{Watched, mjpeg_file};
use crate::support::cameras::SINK;
use crate::support::media_server::{MediaServer, has_media_server};
use crate::support::servers::*;
use crate::support::*;

trials! {
    EachBackendInPeace if has_element("souphttpsrc") => [
        a_slow_reader_gets_fresh_frames,
        a_stall_and_a_fast_clock_are_made_up_for,
    ],
    EachBackend => [a_name_and_a_time_go_with_each_frame, a_restored_frame_keeps_its_source],
    Nothing if has_element("souphttpsrc") => [#[Timed] a_served_clip_is_paced],
    Nothing if has_media_server() && has_saved_files() && has_h264() => [#[Timed] an_rtsp_frame_has_the_cameras_time],
}

const FRAMES: usize = 125;

/// A Matroska stream in pieces, of which the first is its header. Frame `n` has the grey `2 * n`.
fn numbered_frames() -> Vec<Vec<u8>> {
    let frame = |number: usize| {
        let grey = Frame::filled("GRAY8", (16, 16), 2 * number as u8);
        let mut buffer = grey.buffer();
        buffer.make_mut().set_pts(gst::ClockTime::from_mseconds(40 * number as u64));
        buffer.make_mut().set_duration(gst::ClockTime::from_mseconds(40));
        grey.sample_of(buffer)
    };
    let muxer = Pipeline::around(Backend::Cpu, "jpegenc quality=100 ! matroskamux streamable=true");
    let samples = muxer.run(&Vec::from_iter((0..FRAMES).map(frame))).unwrap();
    let mut pieces = vec![Vec::new()];
    for sample in samples {
        let bytes = sample.buffer().unwrap().map_readable().unwrap();
        pieces.last_mut().unwrap().extend(&*bytes);
        if bytes.ends_with(&[0xff, 0xd9]) {
            pieces.push(Vec::new());
        }
    }
    assert_eq!(pieces.len(), FRAMES + 1);
    pieces
}

/// Takes frame `n` at `taken(n)` and sends it at `sent(n)`, in milliseconds. Gives, for each frame
/// that a reader got, its number, its age, and how far its `time` is off.
fn ages(
    backend: Backend,
    taken: fn(usize) -> u64,
    sent: fn(usize) -> u64,
    reading: u64,
) -> (Vec<(usize, Duration, Duration)>, gst::Structure) {
    let (pieces, began) = (numbered_frames(), Arc::new(Mutex::new(None)));
    let noted = began.clone();
    let port = http_server(move |client| {
        let start = Instant::now();
        noted.lock().get_or_insert(SystemTime::now());
        write!(client, "HTTP/1.0 200 OK\r\n\r\n")?;
        for (number, piece) in pieces.iter().enumerate() {
            std::thread::sleep(Duration::from_millis(sent(number)).saturating_sub(start.elapsed()));
            client.write_all(piece)?;
        }
        std::thread::sleep(Duration::from_secs(3));
        Ok(())
    });
    // A real nvJPEG takes a second to start.
    crate::jpeg::sample(&[]);
    let rest = format!("! video/x-raw,format=GRAY8 ! {SINK} max-buffers=1");
    let camera = Watched::new(backend, &format!("http://127.0.0.1:{port}/"), &rest);
    camera.pipeline.play().unwrap();
    let mut seen: Vec<(usize, Duration, Duration)> = Vec::new();
    while seen.last().is_none_or(|&(number, ..)| number < FRAMES - 1) {
        let sample = camera.pipeline.pull();
        let number = usize::from(Frame::from_sample(&sample).bytes[0]).div_ceil(2);
        let truth = began.lock().unwrap() + Duration::from_millis(taken(number));
        let error =
            slot_of(sample).time.unwrap().duration_since(truth).unwrap_or_else(|it| it.duration());
        seen.push((number, truth.elapsed().unwrap_or_default(), error));
        std::thread::sleep(Duration::from_millis(reading));
    }
    (seen, camera.pipeline.named::<gst::Element>("source").property("stats"))
}

fn slot_of(sample: gst::Sample) -> Slot {
    Sample::new(sample).unwrap().slots().remove(0)
}

fn steady(number: usize) -> u64 {
    40 * number as u64
}

fn a_slow_reader_gets_fresh_frames(backend: Backend) {
    let (seen, stats) = ages(backend, steady, steady, 100);
    assert!(
        seen.iter().all(|(_, age, error)| age.as_millis() < 1000 && error.as_millis() < 300),
        "{seen:?}"
    );
    let [frames, drops] = ["frames", "drops"].map(|name| stats.get::<u64>(name).unwrap() as usize);
    assert_eq!((frames, frames + drops), (seen.len(), FRAMES));
}

fn a_stall_and_a_fast_clock_are_made_up_for(backend: Backend) {
    let stalls = |number| if number < 10 { steady(number) } else { steady(number).max(3400) };
    let fast = |number| 30 * number as u64;
    for (seen, _) in [ages(backend, steady, stalls, 0), ages(backend, fast, fast, 0)] {
        assert!(seen.iter().all(|(.., error)| error.as_millis() < 300), "{seen:?}");
        assert!(
            seen[seen.len() - 30..].iter().all(|(_, age, _)| age.as_millis() < 300),
            "{seen:?}"
        );
    }
}

fn a_served_clip_is_paced(backend: Backend) {
    let clip = numbered_frames()[..20].concat();
    let port = http_server(move |client| {
        write!(client, "HTTP/1.0 200 OK\r\nContent-Length: {}\r\n\r\n", clip.len())?;
        client.write_all(&clip)
    });
    let (start, uri) = (Instant::now(), format!("http://127.0.0.1:{port}/"));
    let camera = Watched::new(backend, &uri, &format!("! {SINK}"));
    camera.pipeline.play().unwrap();
    let times = camera.times(40);
    assert!(times.chunks(20).all(|pass| pass.is_sorted_by(|a, b| a + 40 == *b)), "{times:?}");
    assert!(
        times.is_sorted() && start.elapsed().as_millis() > 1500 && camera.warnings().is_empty()
    );
}

fn a_name_and_a_time_go_with_each_frame(backend: Backend) {
    let (folder, name) = (tempfile::tempdir().unwrap(), "Tor \"süd\"");
    let uri = mjpeg_file(folder.path());
    for chain in ["", "! videoconvert ! cudaletterbox ! cudamorph", "! b.sink_0 cudabatch name=b"] {
        for is_live in [true, false] {
            let camera = Watched::new(
                backend,
                &uri,
                &format!("live={is_live} {chain} ! cudaregions2json ! {SINK}"),
            );
            camera.pipeline.named::<gst::Element>("source").set_property("camera", name);
            let before = glib::DateTime::now_utc().unwrap();
            camera.pipeline.play().unwrap();
            let text = camera.pipeline.pull().buffer().unwrap().map_readable().unwrap().to_vec();
            let line: serde_json::Value = serde_json::from_slice(&text).unwrap();
            assert_eq!(line["camera"], name);
            let time = line.get("time").map(|it| it.as_str().unwrap());
            assert_eq!(time.map(str::len), is_live.then_some("2026-01-31T08:00:00.120Z".len()));
            if let Some(time) = time.map(|it| glib::DateTime::from_iso8601(it, None).unwrap()) {
                assert!(
                    before.add_seconds(-0.01).unwrap() < time
                        && time < glib::DateTime::now_utc().unwrap()
                );
            }
        }
    }
}

fn a_restored_frame_keeps_its_source(backend: Backend) {
    let folder = tempfile::tempdir().unwrap();
    let rest = format!(
        "camera=yard ! b.sink_7 cudabatch name=b ! cudarestore name=r r.src_7 ! cudaletterbox ! {SINK}"
    );
    let camera = Watched::new(backend, &mjpeg_file(folder.path()), &rest);
    camera.pipeline.play().unwrap();
    let slot =
        crate::support::cameras::slots_of(camera.pipeline.pull().buffer().unwrap()).remove(0);
    assert_eq!((slot.get("source"), slot.get("camera")), (Ok(7), Ok("yard")));
}

fn an_rtsp_frame_has_the_cameras_time(backend: Backend) {
    let server = MediaServer::start();
    let _sender = server.publish(&saved(""), "cam");
    let camera = Watched::new(
        backend,
        &format!("rtsp://127.0.0.1:{}/cam", server.rtsp),
        &format!("! {SINK}"),
    );
    camera.pipeline.play().unwrap();
    // The camera's first report comes within seconds.
    let reported = (0..400).map(|_| camera.pipeline.pull()).find_map(|sample| {
        let mut metas = sample.buffer().unwrap().iter_meta::<gst::ReferenceTimestampMeta>();
        let ntp = metas.find(|it| it.reference().to_string().contains("ntp"))?.timestamp();
        Some((Duration::from(ntp) - Duration::from_secs(25_567 * 86_400), sample.clone()))
    });
    let (cameras, sample) = reported.unwrap();
    assert_eq!(slot_of(sample).time, Some(SystemTime::UNIX_EPOCH + cameras));
}
