//! What goes into which file. The core crate tests the decisions.

use gst::ClockTime;
use gst::prelude::*;
use serde_json::{Value, json};

use super::rig::*;
use crate::replay::{around, line, replay, sample_of};
use crate::support::*;

pub fn files_follow_one_another_with_no_frame_lost(_: Backend) {
    let (closed, open) = ([(0, 19), (20, 39), (40, 49)], [(0, 20), (20, 40), (40, 49)]);
    let open_h264 = format!("{B_FRAMES} -x264-params open-gop=1");
    let open_h265 = H265.replace("open-gop=0", "open-gop=1:b-adapt=0:bframes=3");
    for (name, options, wanted) in [
        ("a.mp4", B_FRAMES, closed),
        ("a.mkv", B_FRAMES, closed),
        ("a.ts", B_FRAMES, closed),
        ("a.h264", H264, closed),
        ("open.mp4", &open_h264, open),
        ("h265.ts", H265, closed),
        ("open-h265.mp4", &open_h265, open),
        ("a.avi", MJPEG, closed),
        ("a.mjpeg", MJPEG, closed),
    ] {
        let footage = Footage::new(name, 50, options);
        let recorder = Recorder::of(&footage, "", "mode=continuous max-duration=800");
        recorder.play().and_then(|()| recorder.finish()).expect(name);
        assert_eq!(recorder.spans_in(&footage), wanted, "{name}");
        assert_eq!(recorder.warnings(), [""; 0]);
    }
}

pub fn a_looping_file_goes_on_in_one_clip(_: Backend) {
    let footage = Footage::new("a.mp4", 20, B_FRAMES);
    let recorder = Recorder::of(&footage, "loop=true", "mode=continuous max-duration=2800");
    recorder.play().unwrap();
    eventually("two files", || recorder.clips().len() >= 2);
    recorder.set_state(gst::State::Null).unwrap();
    assert_eq!([0, 1].map(|at| footage.span_of(&recorder.clips()[at])), [(0, 69), (10, 79)]);
}

/// Records `footage` by lines that come only once its video has been taken in full.
fn record_by(footage: &Footage, options: &str, lines: impl Iterator<Item = Value>) -> Recorder {
    let events = "appsrc name=lines ! cudajson2regions ! record.events";
    let video = format!("{} source.encoded ! record.video", footage.source("camera=gate"));
    let recorder = Recorder::new(&format!("{video} {events}"), options);
    recorder.play().unwrap();
    let pad = recorder.element.static_pad("video").unwrap();
    eventually("the video's end", || pad.pad_flags().contains(gst::PadFlags::EOS));
    let source = recorder.named::<gst_app::AppSrc>("lines");
    source.push_sample(&sample_of(String::from_iter(lines.map(|it| format!("{it}\n"))))).unwrap();
    source.end_of_stream().unwrap();
    recorder
}

fn with_event(mut line: Value) -> Value {
    line["events"] = json!([{"type": "enter", "rule": "yard", "track": 1}]);
    line
}

/// The lines are those of a smaller stream, with ten frames a second.
pub fn a_clip_lies_around_its_events_and_has_their_lines(_: Backend) {
    let footage = Footage::new("a.mp4", 200, H264);
    let line_at = |tenth| {
        let line = line(0, tenth, &[(300.0, 500.0)][..tenth as usize % 2]);
        if [16, 20, 60].contains(&tenth) { with_event(line) } else { line }
    };
    let recorder = record_by(&footage, "before=500 after=600", (0..80).map(line_at));
    recorder.finish().unwrap();
    // From the key frames before 1.1 s and 5.5 s, to 2.6 s and 6.6 s.
    assert_eq!(recorder.spans_in(&footage), [(20, 65), (130, 165)]);

    let (clip, message) = (&recorder.clips()[0], &recorder.messages()[0]);
    let sidecar = sidecar_of(clip);
    let [start, end] = ["start", "end"].map(|name| message.get::<ClockTime>(name).unwrap());
    let time = glib::DateTime::from_unix_utc(start.seconds() as i64).unwrap();
    let [text, name] = ["%FT%T", "clips/gate/%F/%Y%m%dT%H%M%S"]
        .map(|format| format!("{}.{:03}Z", time.format(format).unwrap(), start.mseconds() % 1000));
    assert_eq!(*clip, recorder.folder.path().join(name + ".mp4"));
    assert!(time.to_unix().abs_diff(glib::DateTime::now_utc().unwrap().to_unix()) < 600);
    assert_eq!((end - start, message.get("frames")), (STEP * 46, Ok(46u64)));
    assert_eq!((message.get("camera"), message.get("complete")), (Ok("gate"), Ok(true)));
    assert_eq!(message.get("bytes"), Ok(clip.metadata().unwrap().len()));
    let header = json!({"version": 1, "camera": "gate", "pts": 800_000_000, "time": text, "codec": "h264", "width": 160, "height": 96, "regions": []});
    let lines = (8..=26).filter(|it| it % 2 == 1 || [16, 20].contains(it)).map(line_at);
    assert_eq!(sidecar, Vec::from_iter([header].into_iter().chain(lines)));
    assert_eq!(replay(&around("identity"), sidecar.clone()).len(), sidecar.len());
}

/// The file is far larger than what may be held.
pub fn a_file_waits_for_the_events_of_its_own_frames(_: Backend) {
    let scene = "color=gray:size=160x96,noise=alls=4:allf=t[a];color=white:size=24x24[b];\
                 [a][b]overlay=x=(t-12)*80:y=36";
    let footage = Footage::of(scene, "a.mp4", 400, &format!("{H264} -crf 12"));
    let rules = r#"cudarules rules="line = [{ name = 'gate', points = [[0.5, 0], [0.5, 1]] }]""#;
    let events = format!(
        "source.src ! cudamotion ! cudablobs min-area=100 ! cudatrack ! {rules} ! record.events"
    );
    let size = footage.path.metadata().unwrap().len() / 8;
    let recorder = Recorder::new(
        &format!("{} {events} source.encoded ! record.video", footage.source("")),
        &format!("before=600 after=400 buffer-size={size}"),
    );
    recorder.play().and_then(|()| recorder.finish()).unwrap();
    let sidecar = sidecar_of(&recorder.clips()[0]);
    let crossing = sidecar.iter().find(|line| line["events"][0]["type"] == "cross").unwrap();
    let frame = (crossing["pts"].as_u64().unwrap() / STEP.nseconds()) as usize;
    // The box's middle is at the line after 12.85 s.
    assert!((318..330).contains(&frame), "{frame}");
    assert_eq!(recorder.spans_in(&footage), [((frame - 15) / 10 * 10, frame + 10)]);
    assert_eq!(recorder.warnings(), [""; 0]);
}

pub fn a_track_that_moves_in_a_zone_extends_a_clip(_: Backend) {
    let footage = Footage::new("a.mp4", 100, H264);
    for (zones, last) in [(json!(["yard"]), 60), (json!([]), 20)] {
        let line_at = |tenth: u64| {
            let mut line = line(0, tenth, &[(100.0 + 20.0 * tenth.min(20) as f64, 500.0)]);
            (line["regions"][0]["track"], line["regions"][0]["zones"]) = (json!(1), zones.clone());
            if tenth == 4 { with_event(line) } else { line }
        };
        let recorder = record_by(&footage, "before=0 after=400", (0..40).map(line_at));
        recorder.finish().unwrap();
        assert_eq!(recorder.spans_in(&footage), [(10, last)]);
    }
}

/// Emits the signal when that frame is the newest that the recorder has.
fn trigger_after(recorder: &Recorder, number: u64) {
    let element = recorder.element.downgrade();
    watch(&recorder.element, "video", move |frame| {
        if frame.pts() == Some(STEP * (number + 1)) {
            element.upgrade().unwrap().emit_by_name::<()>("trigger", &[]);
        }
    });
}

pub fn the_signal_triggers_a_clip(_: Backend) {
    let (footage, recorder) =
        (Footage::new("a.mp4", 60, H264), Recorder::fed(false, "before=200 after=400"));
    trigger_after(&recorder, 33);
    recorder.play().unwrap();
    recorder.feed(0, &footage.samples());
    recorder.end();
    assert_eq!(recorder.spans_in(&footage), [(20, 43)]);
}

pub fn a_group_larger_than_the_buffer_costs_one_warning(_: Backend) {
    let footage = Footage::new("a.mp4", 300, &H264.replace("-g 10", "-g 100"));
    let size = footage.path.metadata().unwrap().len() / 10;
    let recorder = Recorder::fed(false, &format!("before=200 after=2000 buffer-size={size}"));
    trigger_after(&recorder, 190);
    recorder.play().unwrap();
    recorder.feed(0, &footage.samples());
    recorder.end();
    assert_eq!(recorder.spans_in(&footage), [(200, 240)]);
    assert!(matches!(&recorder.warnings()[..], [one] if one.contains("buffer-size")));
}

pub fn a_change_of_size_parameters_or_codec_starts_a_file(_: Backend) {
    let parts = [
        Footage::new("a.ts", 12, H264),
        Footage::new("profile.ts", 12, &format!("{H264} -profile:v baseline")),
        Footage::of("testsrc2=size=96x64", "size.ts", 12, H264),
        Footage::new("h265.ts", 12, &format!("{H265}:bframes=0")),
        Footage::new("a.mjpeg", 12, MJPEG),
        Footage::of("testsrc2=size=96x64", "size.mjpeg", 12, MJPEG),
        Footage::new("a.mp4", 12, H264),
    ];
    let recorder = Recorder::fed(false, "mode=continuous");
    recorder.play().unwrap();
    recorder.feed(0, &Vec::from_iter(parts.iter().flat_map(Footage::samples)));
    recorder.end();
    let spans = recorder.clips().into_iter().zip(&parts).map(|(clip, part)| part.span_of(&clip));
    assert_eq!((Vec::from_iter(spans), recorder.stat("files")), (vec![(0, 11); 7], 7));
}

pub fn a_seek_finishes_the_file_and_starts_another(_: Backend) {
    let footage = Footage::new("a.mp4", 50, H264);
    let recorder = Recorder::of(&footage, "", "mode=continuous");
    recorder.play().and_then(|()| recorder.finish()).unwrap();
    recorder.seek_simple(gst::SeekFlags::FLUSH, STEP * 30).unwrap();
    recorder.finish().unwrap();
    assert_eq!(recorder.spans_in(&footage), [(0, 49), (30, 49)]);
}

pub fn any_name_stays_in_the_folder_and_nothing_is_overwritten(_: Backend) {
    const NAME: &str = "../\"a\"\n%s";
    let (footage, recorder) =
        (Footage::new("a.mp4", 20, H264), Recorder::fed(false, "mode=continuous max-duration=1"));
    recorder.element.set_property("camera", NAME);
    // Both files then start at the same time of day.
    let pad = recorder.element.static_pad("video").unwrap();
    pad.add_probe(gst::PadProbeType::BUFFER, |_, probe| {
        let (frame, clock) = (
            probe.buffer_mut().unwrap().make_mut(),
            gst::Caps::new_empty_simple("timestamp/x-unix"),
        );
        gst::ReferenceTimestampMeta::add(frame, &clock, ClockTime::from_seconds(86_400), None);
        gst::PadProbeReturn::Ok
    });
    recorder.play().unwrap();
    recorder.feed(0, &footage.samples());
    recorder.end();
    let day = recorder.folder.path().join("clips/%2E.%2F%22a%22%0A%25s/1970-01-02");
    let wanted = ["", "_2"].map(|count| day.join(format!("19700102T000000.000Z{count}.mp4")));
    assert_eq!(clips_under(recorder.folder.path()), wanted);
    assert_eq!(recorder.spans_in(&footage), [(0, 9), (10, 19)]);
    assert_eq!(sidecar_of(&wanted[0])[0]["camera"], NAME);
}

pub fn mistakes_are_named(_: Backend) {
    let failure = Pipeline::new(Backend::Cpu, "appsrc ! cudarecord").play().unwrap_err();
    assert!(matches!(&failure.ours[..], [one] if one.contains("folder is not set")), "{failure:?}");

    let cameras =
        [0, 1].map(|it| format!("videotestsrc num-buffers=2 ! batch.sink_{it}")).join(" ");
    let recorder = Recorder::new(
        &format!("{cameras} cudabatch name=batch width=16 height=16 ! record.events"),
        "",
    );
    let failure = recorder.play().and_then(|()| recorder.finish()).unwrap_err();
    assert!(matches!(&failure.ours[..], [one] if one.contains("sources 0 and 1")), "{failure:?}");

    let mut random = fastrand::Rng::with_seed(28);
    for caps in ["image/jpeg", "video/x-h264,stream-format=byte-stream,alignment=au"] {
        let (recorder, caps) = (Recorder::fed(false, "mode=continuous"), caps.parse().unwrap());
        let junk = |size| {
            let bytes = gst::Buffer::from_slice(Vec::from_iter((0..size).map(|_| random.u8(..))));
            gst::Sample::builder().buffer(&bytes).caps(&caps).build()
        };
        recorder.play().unwrap();
        recorder.feed(0, &Vec::from_iter((1..300).map(junk)));
        recorder.end();
        let warnings = recorder.warnings();
        assert!(
            matches!(&warnings[..], [one] if one.contains("Cannot record the video")),
            "{warnings:?}"
        );
        assert_eq!(files_under(recorder.folder.path()).len(), 0);
    }
}
