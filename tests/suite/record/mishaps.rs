//! Processes that are killed, disks that fail, and cameras that come and go.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use gst::prelude::*;

use super::rig::*;
use crate::support::servers::*;
use crate::support::*;

/// Runs `gst-launch-1.0` in `folder`, after the shell's `setup`.
fn launch(folder: &Path, setup: &str, description: &str) -> Command {
    let mut command = Command::new("sh");
    command.current_dir(folder).args(["-c", &format!("{setup} exec gst-launch-1.0 \"$@\""), "sh"]);
    command.arg("--gst-plugin-load").arg(plugin_path()).args(description.split_whitespace());
    command.env("LC_ALL", "C").stdout(Stdio::piped());
    command
}

/// The recorder is killed at a random frame as it races through a file, and once more after it was
/// given some frames and then nothing.
pub fn every_file_plays_after_a_kill(_: Backend) {
    // Key frames are further apart than what may be lost.
    let footage = Footage::new("a.ts", 300, &B_FRAMES.replace("-g 10", "-g 75"));
    let record = "identity silent=false ! cudarecord folder=. mode=continuous max-duration=3000";
    let played_in = |folder: &Path| {
        let clips = clips_under(folder).into_iter().map(|clip| (try_play(&clip).0, clip));
        let clips = clips.inspect(|(frames, clip)| assert!(!frames.is_empty(), "{clip:?}"));
        Vec::from_iter(clips.flat_map(|(frames, _)| footage.numbers_of(&frames)))
    };
    // The last fragment may end before the B-frames that follow its last frame.
    let assert_whole = |played: &[usize]| {
        let settled = &played[..played.len().saturating_sub(2)];
        assert!(settled.iter().zip(0..).all(|(&number, at)| number == at % 300), "{played:?}");
    };
    let mut random = fastrand::Rng::with_seed(28);
    for _ in 0..4 {
        let (folder, source) =
            (tempfile::tempdir().unwrap(), footage.source("backend=cpu loop=true"));
        let description =
            format!("-v {source} source.encoded ! identity sleep-time=1000 ! {record}");
        let mut process = launch(folder.path(), "", &description).spawn().unwrap();
        let lines = BufReader::new(process.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
        let frames = lines.filter(|line| line.contains("last-message = chain"));
        let moment =
            frames.skip_while(|_| clips_under(folder.path()).is_empty()).nth(random.usize(..160));
        process.kill().and_then(|()| process.wait()).unwrap();
        assert!(moment.is_some());
        assert_whole(&played_in(folder.path()));
    }

    // It cannot know that the pipe has gone silent, so it writes no more than it would in passing.
    let (folder, part) = (
        tempfile::tempdir().unwrap(),
        Footage::new("a.ts", 140, &B_FRAMES.replace("-g 10", "-g 75")),
    );
    let description = format!("-q fdsrc ! tsdemux ! h264parse ! {record}");
    let mut process =
        launch(folder.path(), "", &description).stdin(Stdio::piped()).spawn().unwrap();
    process.stdin.as_mut().unwrap().write_all(&std::fs::read(&part.path).unwrap()).unwrap();
    let count = || clips_under(folder.path()).iter().map(|it| try_play(it).0.len()).sum::<usize>();
    eventually("all but the last 2 s on the disk", || count() >= 140 - 50 + 15);
    process.kill().and_then(|()| process.wait()).unwrap();
    assert_whole(&Vec::from_iter(
        clips_under(folder.path()).iter().flat_map(|it| part.numbers_of(&play(it))),
    ));
}

pub fn a_missing_disk_costs_one_warning_and_recording_resumes(_: Backend) {
    let (footage, recorder) =
        (Footage::new("a.mp4", 400, H264), Recorder::fed(false, "mode=continuous"));
    let (samples, folder) = (footage.samples(), recorder.folder.path().join("clips"));
    std::fs::write(&folder, "no folder can be made here").unwrap();
    recorder.play().unwrap();
    recorder.feed(0, &samples[..200]);
    eventually("200 frames", || recorder.stat("frames") + recorder.stat("drops") == 200);
    std::fs::remove_file(&folder).unwrap();
    recorder.feed(200, &samples[200..]);
    recorder.end();
    let (spans, warnings) = (recorder.spans_in(&footage), recorder.warnings());
    assert!(matches!(spans[..], [(180..=250, 399)]), "{spans:?}");
    assert!(matches!(&warnings[..], [one] if one.contains("Not a directory")), "{warnings:?}");
}

/// A limit on the size of files makes writes come short and then fail, as a full disk does.
pub fn a_full_disk_costs_one_warning_and_the_files_play(_: Backend) {
    let (footage, folder) = (Footage::new("a.mp4", 400, H264), tempfile::tempdir().unwrap());
    let blocks = footage.path.metadata().unwrap().len() / 512 / 4;
    let description = format!(
        "{} source.encoded ! cudarecord folder=. mode=continuous max-duration=60000",
        footage.source("backend=cpu")
    );
    let mut command =
        launch(folder.path(), &format!("trap '' XFSZ; ulimit -f {blocks};"), &description);
    // The registry is larger than the limit.
    let output = command.env("GST_REGISTRY_UPDATE", "no").output().unwrap();
    let log = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(output.status.success() && log.matches("Cannot record to").count() == 1, "{log}");
    let spans = Vec::from_iter(clips_under(folder.path()).iter().map(|it| footage.span_of(it)));
    assert!(spans.len() >= 3 && spans[0].0 == 0 && spans[0].1 > 60, "{spans:?}");
}

pub fn a_slow_disk_holds_up_no_camera(_: Backend) {
    let footage =
        Footage::of("testsrc2=size=640x480,noise=alls=99:allf=t", "a.mjpeg", 1, "-q:v 1 -qmin 1");
    let (picture, recorder) = (
        &footage.samples()[0],
        Recorder::fed(true, "mode=continuous max-duration=1000 buffer-size=0"),
    );
    let count = (40 << 20) / picture.buffer().unwrap().size() as u64 + 50;
    let feed = |first, count| recorder.feed(first, std::iter::repeat_n(picture, count as usize));
    recorder.play().unwrap();
    let brake = recorder.brake.lock();
    feed(0, count);
    let mut warnings = Vec::new();
    eventually("a warning", || {
        warnings.extend(recorder.warnings());
        !warnings.is_empty()
    });
    assert!(matches!(&warnings[..], [one] if one.contains("too slow")), "{warnings:?}");
    drop(brake);
    eventually("the backlog", || recorder.stat("frames") + recorder.stat("drops") >= count);
    let (written, dropped) = (recorder.stat("frames"), recorder.stat("drops"));
    feed(count, 25);
    recorder.end();
    assert!(
        dropped > 0 && recorder.stat("drops") == dropped && recorder.stat("frames") >= written + 25
    );
    assert_eq!(recorder.warnings(), [""; 0]);
    assert!(footage.numbers_of(&play(recorder.clips().last().unwrap())).iter().all(|&it| it == 0));
}

pub fn snapshots_share_a_file(_: Backend) {
    let footage = Footage::new("a.mjpeg", 1, MJPEG);
    let picture = std::fs::read(&footage.path).unwrap();
    let port = http_server(move |client| {
        let head = "HTTP/1.0 200 OK\r\nContent-Type: image/jpeg\r\nContent-Length";
        write!(client, "{head}: {}\r\n\r\n", picture.len())
            .and_then(|()| client.write_all(&picture))
    });
    for frames in ["", "source.src ! fakesink"] {
        let source = format!(
            "cudaurisrc name=source retry-interval=20 timeout=0 uri=http://127.0.0.1:{port}/a.jpg"
        );
        let recorder = Recorder::new(
            &format!("{source} {frames} source.encoded ! record.video"),
            "mode=continuous",
        );
        recorder.play().unwrap();
        eventually("ten pictures", || recorder.stat("frames") >= 10);
        recorder.end();
        // A machine that stands still for seconds makes the camera seem silent.
        let longest = recorder.clips().iter().map(|it| footage.numbers_of(&play(it)).len()).max();
        assert!(longest >= Some(5), "{:?}", recorder.messages());
    }
}

/// Some cameras always send them so, and any may die between them and their picture.
pub fn parameter_sets_that_come_alone_are_no_frame(_: Backend) {
    let codecs = [(H264, "h264", "avc", b"\0\0\x01\x65"), (H265, "h265", "hvc1", b"\0\0\x01\x28")];
    for (encoder, codec, stored, key_slice) in codecs {
        let to = |format| format!("{codec}parse ! video/x-{codec},stream-format={format}");
        let footage = Footage::new("a.ts", 31, &format!("{encoder} -bf 0"));
        let split = |sample: &gst::Sample| {
            let whole = sample.buffer().unwrap();
            let at = whole.map_readable().unwrap().windows(4).position(|it| it == key_slice);
            let ranges = [0..at.unwrap_or(0), at.unwrap_or(0)..whole.size()];
            Vec::from_iter(ranges.into_iter().filter(|it| !it.is_empty()).map(|range| {
                let part = whole.copy_region(gst::BUFFER_COPY_ALL, range).unwrap();
                gst::Sample::builder().buffer(&part).caps(&sample.caps_owned().unwrap()).build()
            }))
        };
        let mut frames =
            Vec::from_iter(footage.samples_after(&to("byte-stream")).iter().map(split));
        assert_eq!(frames[30].drain(1..).count(), 1);
        for converter in ["identity".into(), to(stored)] {
            let source = format!("appsrc name=source format=time ! {converter} ! record.video");
            let recorder = Recorder::new(&source, "mode=continuous");
            recorder.play().unwrap();
            for (number, parts) in (0..).zip(&frames) {
                parts.iter().for_each(|part| recorder.feed(number, [part]));
            }
            recorder.end();
            assert_eq!(recorder.spans_in(&footage), [(0, 29)], "{source}");
            assert_eq!(["frames", "drops"].map(|it| recorder.stat(it)), [30, 0], "{source}");
        }
    }
}

pub fn a_camera_that_returns_starts_a_file_and_one_that_leaves_ends_it(_: Backend) {
    let port = free_port();
    let source = format!(
        "cudaurisrc name=source retry-interval=20 uri=rtsp://viewer:secret@127.0.0.1:{port}/live"
    );
    let recorder =
        Recorder::new(&format!("{source} source.encoded ! record.video"), "mode=continuous");
    recorder.play().unwrap();
    let connection = || {
        recorder.named::<gst::Element>("source").property_value("connection").serialize().unwrap()
    };
    for _ in 0..2 {
        let camera = RtspCamera::start(port, 64, &["viewer", "secret"]);
        eventually("a connection", || connection() == "playing");
        let earlier = recorder.stat("frames");
        eventually("its frames", || recorder.stat("frames") >= earlier + 20);
        drop(camera);
        eventually("its absence", || connection() != "playing");
    }
    let announced =
        || recorder.messages().iter().map(|it| it.get::<u64>("frames").unwrap()).sum::<u64>();
    eventually("both files", || {
        recorder.clips().len() >= 2 && announced() == recorder.stat("frames")
    });
    for (clip, message) in recorder.clips().iter().zip(recorder.messages()) {
        assert_eq!(play(clip).len() as u64, message.get::<u64>("frames").unwrap(), "{message}");
    }
    for file in files_under(recorder.folder.path()) {
        let text = format!("{file:?} {}", String::from_utf8_lossy(&std::fs::read(&file).unwrap()));
        assert!(!text.contains("secret") && !text.contains("127.0.0.1"), "{file:?}");
    }
}
