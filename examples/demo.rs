//! Runs three filters on a video, and then tracks what moves across a line, with no model. Writes a
//! picture of what each stage made.
//!
//!     demo PICTURE.png [VIDEO]

use std::error::Error;
use std::io::IsTerminal;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Instant;

use gst::prelude::*;
use gst_video::prelude::*;
use parking_lot::Mutex;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const GENERATED: &str = "videotestsrc num-buffers=1 ! video/x-raw,format=NV12,width=1280,height=720 \
                         ! imagefreeze num-buffers=600";
const GENERATED_MOTION: &str = "videotestsrc num-buffers=300 pattern=ball background-color=0xff303840 \
                                ! video/x-raw,format=NV12,width=480,height=360";
const FROM_FILE: &str = "cudaurisrc name=file ! queue";
const STAGES: [&str; 3] = ["input", "letterbox", "morphology"];
const JOB: &str = "cudayuv2rgb name=input ! cudaletterbox name=letterbox \
                   ! cudamorph name=morphology operation=gradient kernel-size=5";
const TRACKING: &str = "cudamotion scale=0.5 ! cudamorph steps=\"open rect 3x3; close rect 9x9\" \
    ! cudablobs min-area=150 ! cudatrack \
    ! cudarules name=rules rules=\"line = [{ name = 'middle', points = [[0, 0.5], [1, 0.5]] }]\" \
    ! cudarestore ! cudaoverlay ! cudayuv2rgb name=drawn ! video/x-raw,format=RGB ! fakesink";
/// The frame that is shown, or the last one of a shorter video.
const SHOWN_FRAME: u64 = 200;
const PANEL_HEIGHT: usize = 640;
const GUTTER: usize = 8;

#[derive(Default)]
struct Progress {
    frames: AtomicU64,
    first_frame: std::sync::OnceLock<Instant>,
    shown: Mutex<[Option<gst::Sample>; 3]>,
}

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let result = match &arguments[..] {
        [picture] => demo(picture.as_ref(), None),
        [picture, video] => demo(picture.as_ref(), Some(video.as_ref())),
        _ => Err("usage: demo PICTURE.png [VIDEO]".into()),
    };
    result.map_or_else(
        |error| {
            eprintln!("demo: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

/// `rest` follows the video, or with none `generated`.
fn pipeline_of(video: Option<&Path>, generated: &str, rest: &str) -> Result<gst::Pipeline> {
    let source = if video.is_some() { FROM_FILE } else { generated };
    let pipeline = gst::parse::launch(&format!("{source} ! {rest}"))?;
    let pipeline = pipeline.downcast::<gst::Pipeline>().expect("it has several elements");
    if let Some((video, file)) = video.zip(pipeline.by_name("file")) {
        file.set_property("uri", glib::filename_to_uri(std::path::absolute(video)?, None)?);
    }
    Ok(pipeline)
}

/// Gives the frame of the last crossing, or else the last frame, and the number of crossings.
fn track_motion(video: Option<&Path>) -> Result<(Option<gst::Sample>, u64)> {
    let pipeline = pipeline_of(video, GENERATED_MOTION, TRACKING)?;
    let named = |name| pipeline.by_name(name).expect("the description names it");
    let (progress, has_crossed) = (Arc::new(Progress::default()), AtomicBool::new(false));
    let (pad, seen) = (named("drawn").static_pad("src").expect("it has one"), progress.clone());
    pad.add_probe(gst::PadProbeType::BUFFER, move |pad, probe| {
        let sample = sample_at(pad, probe);
        let frame = sample.clone().and_then(|sample| gstcudavision::Sample::new(sample).ok());
        let crosses = frame.is_some_and(|it| it.slots().iter().any(|slot| !slot.events.is_empty()));
        if !has_crossed.fetch_or(crosses, Ordering::Relaxed) || crosses {
            seen.shown.lock()[0] = sample;
        }
        seen.frames.fetch_add(1, Ordering::Relaxed);
        gst::PadProbeReturn::Ok
    });
    let played = play(&pipeline, &progress);
    let crossings = named("rules").property::<gst::Structure>("stats").get("events");
    pipeline.set_state(gst::State::Null)?;
    played?;
    Ok((progress.shown.lock()[0].take(), crossings?))
}

fn demo(picture: &Path, video: Option<&Path>) -> Result<()> {
    gstcudavision::register()?;
    let sink = "capsfilter name=memory ! fakesink sync=false";
    let pipeline = pipeline_of(video, GENERATED, &format!("{JOB} ! {sink}"))?;
    let named = |name| pipeline.by_name(name).expect("the description names it");

    // A failure to start is reported on the bus, with its cause.
    let _ = pipeline.set_state(gst::State::Ready);
    let backend = named("morphology").property_value("active-backend").serialize()?;
    if backend == "cuda" {
        // Or the sink would have every frame downloaded.
        named("memory").set_property_from_str("caps", "video/x-raw(memory:CUDAMemory)");
    }

    let progress = Arc::new(Progress::default());
    for (stage, name) in STAGES.into_iter().enumerate() {
        watch(&named(name), stage, progress.clone());
    }
    let played = play(&pipeline, &progress);
    let seconds = progress.first_frame.get().map_or(0.0, |start| start.elapsed().as_secs_f64());
    pipeline.set_state(gst::State::Null)?;
    played?;

    let shown = std::mem::take(&mut *progress.shown.lock());
    let (tracked, crossings) = track_motion(video)?;
    let shown: Option<Vec<_>> = shown.into_iter().chain([tracked]).collect();
    write_side_by_side(picture, &shown.ok_or("the video has no frames")?)?;
    let frames = progress.frames.load(Ordering::Relaxed);
    println!("Backend: {backend}");
    println!("{frames} frames at {:.0} frames/s", (frames - 1) as f64 / seconds);
    println!("Moving things crossed the middle {crossings} times");
    println!("Input, letterbox, morphology and tracks: {}", picture.display());
    Ok(())
}

fn sample_at(pad: &gst::Pad, probe: &gst::PadProbeInfo<'_>) -> Option<gst::Sample> {
    Some(gst::Sample::builder().buffer(probe.buffer()?).caps(&pad.current_caps()?).build())
}

fn watch(element: &gst::Element, stage: usize, progress: Arc<Progress>) {
    let pad = element.static_pad("src").expect("a transform has one");
    pad.add_probe(gst::PadProbeType::BUFFER, move |pad, probe| {
        if progress.frames.load(Ordering::Relaxed) < SHOWN_FRAME {
            progress.shown.lock()[stage] = sample_at(pad, probe);
        }
        if stage + 1 == STAGES.len() {
            progress.first_frame.get_or_init(Instant::now);
            progress.frames.fetch_add(1, Ordering::Relaxed);
        }
        gst::PadProbeReturn::Ok
    });
}

fn play(pipeline: &gst::Pipeline, progress: &Progress) -> Result<()> {
    let _ = pipeline.set_state(gst::State::Playing);
    let bus = pipeline.bus().expect("a pipeline has one");
    let (interval, line_end) =
        if std::io::stderr().is_terminal() { (100, '\r') } else { (1000, '\n') };
    let kinds = [gst::MessageType::Eos, gst::MessageType::Error];
    loop {
        let message = bus.timed_pop_filtered(gst::ClockTime::from_mseconds(interval), &kinds);
        match message.as_ref().map(|message| message.view()) {
            Some(gst::MessageView::Error(error)) => return Err(explain(error).into()),
            Some(_) => return Ok(()),
            None => {
                let position = pipeline.query_position::<gst::ClockTime>();
                let percent = position.zip(pipeline.query_duration::<gst::ClockTime>());
                let percent = percent
                    .and_then(|(done, all)| (100 * done.mseconds()).checked_div(all.mseconds()));
                let percent = percent.map(|percent| format!(" ({percent}%)")).unwrap_or_default();
                eprint!("Frame {}{percent}{line_end}", progress.frames.load(Ordering::Relaxed));
            }
        }
    }
}

fn explain(error: &gst::message::Error) -> String {
    let details = error.debug().unwrap_or_default();
    // The first line is a place in the source.
    let details: Vec<_> = details.lines().skip(1).collect();
    format!("{} {}", error.error(), details.join(" ")).trim_end().into()
}

/// Scales each RGB sample to one height.
fn write_side_by_side(path: &Path, samples: &[gst::Sample]) -> Result<()> {
    let mut rows = vec![Vec::new(); PANEL_HEIGHT];
    for sample in samples {
        let info = gst_video::VideoInfo::from_caps(sample.caps().ok_or("no caps")?)?;
        let frame = gst_video::VideoFrameRef::from_buffer_ref_readable(
            sample.buffer().ok_or("no buffer")?,
            &info,
        )?;
        let (pixels, stride) = (frame.plane_data(0)?, frame.plane_stride()[0] as usize);
        let (width, height) = (info.width() as usize, info.height() as usize);
        let panel_width = (width * PANEL_HEIGHT / height).clamp(1, 4 * PANEL_HEIGHT);
        for (y, row) in rows.iter_mut().enumerate() {
            if !row.is_empty() {
                row.extend([255; 3 * GUTTER]);
            }
            let source = &pixels[y * height / PANEL_HEIGHT * stride..];
            row.extend((0..panel_width).flat_map(|x| &source[x * width / panel_width * 3..][..3]));
        }
    }
    let file =
        std::fs::File::create(path).map_err(|error| format!("{}: {error}", path.display()))?;
    let mut png = png::Encoder::new(file, rows[0].len() as u32 / 3, PANEL_HEIGHT as u32);
    png.set_color(png::ColorType::Rgb);
    Ok(png.write_header()?.write_image_data(&rows.concat())?)
}
