//! `max-rate` and `key-frames-only`: the frames are ffmpeg's, and few others are decoded.

use std::time::{Duration, Instant};

use gst::prelude::*;

use super::saved::{has_h264, has_saved_files, saved};
use super::{Watched, rtsp_uri};
use crate::support::cameras::SINK;
use crate::support::servers::*;
use crate::support::*;

trials! {
    EachBackend if has_saved_files() && has_h264() => [
        frames_are_whole_at_every_rate,
        little_is_decoded_in_vain,
        a_seek_starts_the_rate_afresh,
        a_short_file_loops_at_a_low_rate,
    ],
    EachBackendInPeace if has_rtsp_server() && has_h264() => [a_slow_rate_is_no_timeout_and_frames_are_fresh],
}

fn open(backend: Backend, name: &str, properties: &str) -> Watched {
    let rest = format!("{properties} ! cudayuv2rgb ! video/x-raw,format=RGB ! {SINK}");
    let source = Watched::new(backend, saved(name).to_str().unwrap(), &rest);
    source.pipeline.play().unwrap();
    source
}

fn stat(source: &Watched, name: &str) -> u64 {
    let element = source.pipeline.named::<gst::Element>("source");
    element.property::<gst::Structure>("stats").get(name).unwrap()
}

/// The number of each frame in the file, whose pixels it must have.
fn numbers(name: &str, samples: &[gst::Sample]) -> Vec<usize> {
    let all = std::fs::read(saved(&format!("{name}.rgb"))).unwrap();
    let number = |sample: &gst::Sample| {
        let number = (sample.buffer().unwrap().pts().unwrap().mseconds() as usize + 20) / 40;
        let made = Frame::from_sample(sample).bytes;
        let error = |number: usize| -> usize {
            let wanted = &all[number % 100 * made.len()..];
            made.iter().zip(wanted).map(|(a, &b)| usize::from(a.abs_diff(b))).sum()
        };
        assert!(error(number) < 5 * made.len() / 2, "{name}: frame {number} is damaged");
        assert!(error(number) < error(number + 1).min(error(number + 99)), "{name}: not {number}");
        number
    };
    samples.iter().map(number).collect()
}

fn files(backend: Backend) -> Vec<&'static str> {
    let uses_nvdec = backend == Backend::Cuda && !cuda::is_stand_in();
    let mut names = vec!["groups.mp4", "groups.ts", "groups.avi"];
    if uses_nvdec || has_element("avdec_h264") {
        names.extend(["groups-b.mp4", "groups-open.mp4", "groups-h265.mp4"]);
    }
    names
}

fn frames_are_whole_at_every_rate(backend: Backend) {
    for name in files(backend) {
        let keys = if name.ends_with("avi") { 1 } else { 25 };
        for (properties, step, rate) in [
            ("max-rate=100", 1, (25, 1)),
            ("max-rate=12.5", 2, (25, 2)),
            ("max-rate=5", 5, (5, 1)),
            ("max-rate=1", 25, (1, 1)),
            ("max-rate=0.5", 50, (1, 2)),
            ("key-frames-only=true", keys, (0, 1)),
            ("key-frames-only=true max-rate=0.5", 50, (0, 1)),
        ] {
            let source = open(backend, name, properties);
            let samples = source.pipeline.drain().unwrap();
            assert_eq!(
                numbers(name, &samples),
                Vec::from_iter((0..100).step_by(step)),
                "{name} {properties}"
            );
            let caps = samples.last().unwrap().caps().unwrap();
            assert_eq!(
                caps.structure(0).unwrap().get("framerate"),
                Ok(gst::Fraction::from(rate)),
                "{name}"
            );
            assert_eq!(source.warnings(), [""; 0]);
        }
    }
}

/// A decoder may hold some frames back, and gets as many more after each that is wanted.
fn little_is_decoded_in_vain(backend: Backend) {
    for (name, properties, most) in [
        ("groups.avi", "max-rate=5", 20),
        ("groups.mp4", "max-rate=1", 4 * 18),
        ("groups.mp4", "max-rate=0.5", 2 * 18),
        ("groups.ts", "key-frames-only=true", 4 * 18),
    ] {
        let source = open(backend, name, properties);
        source.pipeline.finish().unwrap();
        let decoded = stat(&source, "decoded");
        assert!(decoded <= most, "{name} {properties}: {decoded}");
    }
}

fn a_seek_starts_the_rate_afresh(backend: Backend) {
    let source = open(backend, "groups.mp4", "max-rate=2.5");
    source.pipeline.drain().unwrap();
    let flags = gst::SeekFlags::FLUSH | gst::SeekFlags::ACCURATE;
    source.pipeline.seek_simple(flags, gst::ClockTime::from_mseconds(2880)).unwrap();
    assert_eq!(numbers("groups.mp4", &source.pipeline.drain().unwrap()), [72, 82, 92]);
}

fn a_short_file_loops_at_a_low_rate(backend: Backend) {
    let source = open(backend, "groups.mp4", "loop=true max-rate=0.1");
    let samples = [(); 4].map(|()| source.pipeline.pull());
    assert_eq!(numbers("groups.mp4", &samples), [0, 250, 500, 750]);
}

fn a_slow_rate_is_no_timeout_and_frames_are_fresh(backend: Backend) {
    let port = free_port();
    let _server = RtspCamera::start(port, 160, &[]);
    let source =
        Watched::new(backend, &rtsp_uri(port), &format!("max-rate=0.5 timeout=1000 ! {SINK}"));
    source.pipeline.play().unwrap();
    source.pipeline.pull();
    let start = Instant::now();
    for _ in 0..3 {
        let time = source.pipeline.pull().buffer().unwrap().pts().unwrap();
        let age = source.pipeline.current_running_time().unwrap().saturating_sub(time);
        assert!(age < gst::ClockTime::from_mseconds(700), "{age}");
    }
    assert!(start.elapsed().abs_diff(Duration::from_secs(6)) < Duration::from_millis(700));
    assert_eq!(source.warnings(), [""; 0]);
    assert!(stat(&source, "decoded") <= 20, "{}", stat(&source, "decoded"));
}
