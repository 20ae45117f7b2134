//! Files as phones, cameras and recorders save them, which `tests/saved_files.py` makes.

use std::path::{Path, PathBuf};

use gst::prelude::*;
use gst_app::AppSink;

use super::Watched;
use crate::support::cameras::{SINK, members_of};
use crate::support::servers::file_uri;
use crate::support::*;

trials! {
    EachBackend if has_saved_files() => [
        each_gives_its_references_frames_and_times,
        each_loops,
        damaged_ones_end_or_fail,
        names_are_taken_as_typed,
    ],
    EachBackend if has_saved_files() && has_h264() => [
        times_hold_in_a_batch_and_after_a_seek,
        one_with_no_key_frame_is_an_error,
        the_decoder_gets_nothing_before_a_key_frame,
    ],
    Nothing if has_saved_files() && has_h264() => [a_stream_needs_no_decoder_that_takes_any_profile],
    EachBackendInPeace if has_saved_files() => [turned_and_trimmed_ones_are_paced],
    Gpu if has_saved_files() => [turned_and_deinterlaced_frames_stay_on_the_device],
}

const FOLDER: &str = "CUDAVISION_SAVED_FILES";

pub fn has_saved_files() -> bool {
    has(FOLDER, std::env::var_os(FOLDER).is_some())
}

pub fn has_h264() -> bool {
    has_element("openh264dec")
        && (!cuda::has_gpu() || cuda::is_stand_in() || has_element("nvh264dec"))
}

pub fn saved(name: &str) -> PathBuf {
    Path::new(&std::env::var_os(FOLDER).unwrap()).join(name)
}

#[derive(serde::Deserialize)]
struct Case {
    #[serde(skip)]
    name: String,
    format: String,
    width: u32,
    height: u32,
    times: Vec<u64>,
    mean_error: f64,
    needs: Option<String>,
    /// The format that the source is asked for.
    via: Option<String>,
}

impl Case {
    /// Those for which there is a decoder.
    fn all(backend: Backend) -> Vec<Self> {
        let uses_nvdec = backend == Backend::Cuda && !cuda::is_stand_in();
        let can_play = |case: &Self| match (case.needs.as_deref(), uses_nvdec) {
            (None, _) => true,
            // Through `nvh264dec` it keeps its top field, as docs/sources.md says.
            (Some(_), true) if case.name.contains("bottom") => false,
            (Some("h265"), true) => has_element("nvh265dec"),
            (Some(_), true) => has_element("nvh264dec") && case.via.as_deref() != Some("I420_10LE"),
            (Some("h265"), false) => has_element("avdec_h265"),
            (Some("b-frames"), false) => has_element("avdec_h264"),
            (Some(_), false) => has_element("openh264dec"),
        };
        let read = |path: PathBuf| {
            let name = path.file_name()?.to_str()?.strip_suffix(".json")?.into();
            Some(Self { name, ..serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap() })
        };
        let mut cases: Vec<_> =
            files_under(&saved("")).into_iter().filter_map(read).filter(can_play).collect();
        cases.sort_by(|a, b| a.name.cmp(&b.name));
        assert!(cases.len() >= 10);
        cases
    }

    fn source(&self, backend: Backend, properties: &str) -> Watched {
        let via = self.via.as_ref().map(|format| format!("! video/x-raw(ANY),format={format}"));
        let converter = if self.format == "RGB" { "! cudayuv2rgb" } else { "" };
        let rest = format!(
            "{properties} {} {converter} ! video/x-raw,format={} ! {SINK} max-buffers=4",
            via.unwrap_or_default(),
            self.format
        );
        let source = Watched::new(backend, saved(&self.name).to_str().unwrap(), &rest);
        source.pipeline.play().unwrap();
        source
    }

    /// What is wrong with these frames, if anything. Each has its place in the file, or in a loop.
    fn fault_in<'a>(
        &self,
        mut samples: impl Iterator<Item = (usize, &'a gst::Sample)>,
    ) -> Option<String> {
        let wanted = std::fs::read(saved(&format!("{}.raw", self.name))).unwrap();
        let wanted = Vec::from_iter(wanted.chunks(wanted.len() / self.times.len()));
        samples.find_map(|(place, sample)| {
            let (frame, wanted) = (Frame::from_sample(sample), wanted[place % wanted.len()]);
            let total: f64 =
                frame.bytes.iter().zip(wanted).map(|(a, &b)| f64::from(a.abs_diff(b))).sum();
            let error = total / wanted.len() as f64;
            (frame.size() != (self.width, self.height) || error > self.mean_error)
                .then(|| format!("{}: {frame} is {error:.1} levels off", self.name))
        })
    }
}

fn to_the_end(pipeline: &Pipeline) -> Vec<gst::Sample> {
    let sink = pipeline.named::<AppSink>("sink");
    std::iter::from_fn(|| sink.try_pull_sample(TIMEOUT)).collect()
}

fn times_of(samples: &[gst::Sample]) -> Vec<u64> {
    samples.iter().map(|it| (it.buffer().unwrap().pts().unwrap().useconds() + 500) / 1000).collect()
}

fn each_gives_its_references_frames_and_times(backend: Backend) {
    let fault = |case: &Case| {
        let source = case.source(backend, "");
        let samples = to_the_end(&source.pipeline);
        let (times, end) = (times_of(&samples), source.pipeline.finish());
        if times != case.times || end.is_err() || !source.warnings().is_empty() {
            return Some(format!("{}: {times:?}, {end:?}, {:?}", case.name, source.warnings()));
        }
        case.fault_in(samples.iter().enumerate())
    };
    assert_eq!(Vec::from_iter(Case::all(backend).iter().filter_map(fault)), [""; 0]);
}

/// What is wrong with two passes through the file, if anything.
fn fault_in_loop(backend: Backend, case: &Case, properties: &str) -> Option<String> {
    let (source, count) = (case.source(backend, properties), case.times.len());
    let samples: Vec<_> = (0..=2 * count).map(|_| source.pipeline.pull()).collect();
    let (times, step) = (times_of(&samples), case.times.get(1).map_or(40, |it| it - case.times[0]));
    let places = Vec::from_iter(times.iter().map(|it| (it - times[0] + step / 2) / step));
    // On a busy machine a live file may drop a frame.
    let stats: gst::Structure = source.pipeline.named::<gst::Element>("source").property("stats");
    let skipped = places[2 * count].saturating_sub(2 * count as u64);
    if !places.is_sorted_by(|a, b| a < b)
        || skipped > stats.get::<u64>("drops").unwrap()
        || times.iter().zip(&places).any(|(time, at)| (time - times[0]).abs_diff(at * step) > 1)
    {
        return Some(format!("{}: {times:?}", case.name));
    }
    // The first frame of a second pass is deinterlaced with the last as its past.
    let passes = if case.name.contains("interlaced") { 1 } else { 2 };
    let placed = places.into_iter().map(|place| place as usize).zip(&samples);
    case.fault_in(placed.take(passes * count))
}

fn each_loops(backend: Backend) {
    let mut cases = Case::all(backend);
    // That `flvdemux` logs a critical, which is fatal here, when it reads its tags a second time.
    cases.retain(|case| !case.name.ends_with(".flv") || gst::version().1 < 28);
    let faults = cases.iter().filter_map(|case| fault_in_loop(backend, case, "loop=true"));
    assert_eq!(Vec::from_iter(faults), [""; 0]);
}

fn turned_and_trimmed_ones_are_paced(backend: Backend) {
    for case in Case::all(backend) {
        if ["turned-jpeg.mov", "tail.mp4"].contains(&case.name.as_str()) {
            assert_eq!(fault_in_loop(backend, &case, "loop=true live=true"), None);
        }
    }
}

fn times_hold_in_a_batch_and_after_a_seek(backend: Backend) {
    for name in ["offset.ts", "offset.mkv", "trimmed.mp4"] {
        let rest = format!("! b.sink_0 cudabatch name=b width=8 height=8 ! {SINK}");
        let Watched { pipeline, .. } = Watched::new(backend, saved(name).to_str().unwrap(), &rest);
        pipeline.play().unwrap();
        let times =
            || to_the_end(&pipeline).into_iter().map(|it| members_of(it.buffer().unwrap())[0].1);
        assert_eq!(Vec::from_iter(times().take(3)), [0, 40, 80], "{name}");
        if name == "trimmed.mp4" {
            assert_eq!(pipeline.query_duration(), Some(gst::ClockTime::from_mseconds(1400)));
        }
        // `tsdemux` cannot seek in so short a file.
        if !name.ends_with(".ts") {
            let flags = gst::SeekFlags::FLUSH | gst::SeekFlags::ACCURATE;
            pipeline.seek_simple(flags, gst::ClockTime::from_mseconds(200)).unwrap();
            assert_eq!(Vec::from_iter(times().take(2)), [200, 240], "{name}");
        }
    }
}

fn one_with_no_key_frame_is_an_error(backend: Backend) {
    for mode in ["", "loop=true", "live=true"] {
        let uri = file_uri(&saved("only-predicted.mkv"));
        let Watched { pipeline, .. } = Watched::new(backend, &uri, &format!("{mode} ! fakesink"));
        let failure = pipeline.play().and_then(|()| pipeline.finish()).unwrap_err();
        assert!(matches!(&failure.ours[..], [it] if it.contains("no frame")), "{failure:?}");
    }
}

/// Some decoders would drop those frames themselves, and others make grey pictures of them.
fn the_decoder_gets_nothing_before_a_key_frame(backend: Backend) {
    let uri = file_uri(&saved("no-key-frame.mkv"));
    let Watched { pipeline, .. } = Watched::new(backend, &uri, "! fakesink");
    let (sender, given) = std::sync::mpsc::channel();
    pipeline.connect_deep_element_added(move |_, _, element| {
        if element.is::<gst_video::VideoDecoder>() {
            let sender = sender.clone();
            watch(element, "sink", move |frame| _ = sender.send(frame.pts().unwrap().mseconds()));
        }
    });
    pipeline.play().and_then(|()| pipeline.finish()).unwrap();
    assert_eq!(Vec::from_iter(given.try_iter()), Vec::from_iter((600..1000).step_by(40)));
}

/// Like NVDEC's, OpenH264's decoder names its profiles, which a parser's first caps may not.
fn a_stream_needs_no_decoder_that_takes_any_profile(_: Backend) {
    let name = "cpu::urisrc::saved::a_stream_needs_no_decoder_that_takes_any_profile";
    if !trial::is_alone() {
        let output =
            trial::alone(name).env("GST_PLUGIN_FEATURE_RANK", "avdec_h264:0").output().unwrap();
        return assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
    let Watched { pipeline, .. } =
        Watched::new(Backend::Cpu, &file_uri(&saved("dahua-h264.dav")), "! fakesink");
    pipeline.play().and_then(|()| pipeline.finish()).unwrap();
}

/// These are the formats that we read ourselves.
fn damaged_ones_end_or_fail(backend: Backend) {
    let (mut random, folder) = (fastrand::Rng::with_seed(22), tempfile::tempdir().unwrap());
    let mut failures = 0;
    for name in ["deep.png", "deep.tiff", "plain.bmp", "grey.bmp", "moving.gif"].repeat(8) {
        let mut bytes = std::fs::read(saved(name)).unwrap();
        (0..3).for_each(|_| bytes[random.usize(8..60)] = random.u8(..));
        bytes.truncate(if random.bool() { random.usize(8..bytes.len()) } else { bytes.len() });
        std::fs::write(folder.path().join(name), bytes).unwrap();
        let Watched { pipeline, .. } =
            Watched::new(backend, &file_uri(&folder.path().join(name)), "! fakesink");
        if let Err(failure) = pipeline.play().and_then(|()| pipeline.finish()) {
            let is_clear = |it: &str| it.contains("Cannot play") && !it.contains("Panicked");
            assert!(matches!(&failure.ours[..], [it] if is_clear(it)), "{name}: {failure:?}");
            failures += 1;
        }
    }
    assert!(failures >= 20);
}

fn names_are_taken_as_typed(backend: Backend) {
    let folder = tempfile::tempdir().unwrap();
    for name in ["cam#1.mov", "100%.mov", "a%20b.mov", "what?.mov", "é a=b@c.mov"] {
        let path = folder.path().join(name);
        std::fs::copy(saved("turned-jpeg.mov"), &path).unwrap();
        let depth = std::env::current_dir().unwrap().components().count();
        let (absolute, up) = (path.to_str().unwrap(), "../".repeat(depth));
        for uri in [
            absolute.into(),
            format!("{up}{absolute}"),
            format!("file://{absolute}"),
            file_uri(&path),
        ] {
            let file = Watched::new(backend, &uri, &format!("! {SINK}"));
            file.pipeline.play().unwrap();
            assert_eq!(file.times(2), [0, 40]);
            assert_eq!(
                file.pipeline.named::<gst::Element>("source").property::<String>("uri"),
                uri
            );
        }
    }
}

fn turned_and_deinterlaced_frames_stay_on_the_device(backend: Backend) {
    let is_tested = |case: &Case| {
        (case.name.starts_with("turned") || case.name.starts_with("interlaced"))
            && case.via.is_none()
    };
    for case in Case::all(backend).into_iter().filter(is_tested) {
        let rest = format!("! cudaletterbox name=next ! {SINK}");
        let Watched { pipeline, .. } =
            Watched::new(backend, saved(&case.name).to_str().unwrap(), &rest);
        let (sender, on_device) = std::sync::mpsc::channel();
        watch(&pipeline.named("next"), "sink", move |it| {
            _ = sender.send(cuda::is_only_on_device(it))
        });
        pipeline.play().unwrap();
        pipeline.finish().unwrap();
        assert_eq!(
            Vec::from_iter(on_device.try_iter()),
            vec![true; case.times.len()],
            "{}",
            case.name
        );
        // Nor was any decoded to the host, and uploaded.
        let decoders = pipeline.iterate_recurse().into_iter().flatten();
        for decoder in decoders.filter(|it| it.is::<gst_video::VideoDecoder>()) {
            let is_software =
                decoder.factory().unwrap().plugin_name().is_some_and(|it| it != "nvcodec")
                    && !decoder.type_().name().starts_with("GstCudaVision");
            let caps = decoder.static_pad("src").unwrap().current_caps().unwrap().to_string();
            assert!((is_software && cuda::is_stand_in()) || caps.starts_with(CUDA_VIDEO), "{caps}");
        }
    }
}
