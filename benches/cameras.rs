//! Times whole pipelines of many cameras, and prints Markdown tables.
//!
//!     bench_cameras CLIP.mp4 flat-out [PART_OF_A_TITLE]
//!     bench_cameras CLIP.mp4 paced CAMERAS SECONDS
//!     bench_cameras CLIP.mp4 detect MODEL.onnx...
//!     bench_cameras CLIP.mp4 jpeg PHOTO.jpg...
//!     bench_cameras CLIP.mp4 site PIECES MODEL.onnx ROW...
//!     bench_cameras bus
//!     bench_cameras regions
//!     bench_cameras tracking [REGIONS.jsonl...]
//!     bench_cameras tracked-site
//!
//! docs/performance.md has the method.

mod bus;
mod detection;
mod jpeg;
mod regions;
mod site;
mod tracking;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use gst::prelude::*;
use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};

const FLAT_OUT_CAMERAS: usize = 32;
const ROUNDS: usize = 3;
const ROUND: Duration = Duration::from_millis(1500);
/// So that no camera reaches the end of its file within a round.
const REPEATS: usize = 20;
const DECODER: &str = "filesrc name=file# ! qtdemux ! h264parse ! nvh264dec";
const SINK: &str = "fakesink sync=false enable-last-sample=false";

struct Running(gst::Pipeline);

impl Running {
    /// Each element named `fileN` reads `clip`.
    fn new(description: &str, clip: &Path) -> Self {
        let pipeline: gst::Pipeline = gst::parse::launch(description).unwrap().downcast().unwrap();
        for source in (0..).map_while(|index| pipeline.by_name(&format!("file{index}"))) {
            if source.has_property("uri") {
                source.set_property("uri", glib::filename_to_uri(clip, None).unwrap());
            } else {
                source.set_property("location", clip);
            }
        }
        Self(pipeline)
    }

    fn play(&self) {
        self.0.set_state(gst::State::Playing).unwrap();
    }

    /// Plays, and waits for the first frames.
    fn preroll(&self) {
        self.play();
        let _ = self.0.state(None);
        self.wait_tolerantly(Duration::from_millis(100));
    }

    fn watch(
        &self,
        element: &str,
        pad: &str,
        visit: impl Fn(&gst::Buffer) + Send + Sync + 'static,
    ) {
        let pad = self.0.by_name(element).unwrap().static_pad(pad).unwrap();
        pad.add_probe(gst::PadProbeType::BUFFER, move |_, probe| {
            visit(probe.buffer().unwrap());
            gst::PadProbeReturn::Ok
        });
    }

    /// Lets it run, and panics if it complains or ends.
    fn wait(&self, time: Duration) {
        use gst::MessageType::{Eos, Error, Warning};
        let message = self
            .0
            .bus()
            .unwrap()
            .timed_pop_filtered(gst::ClockTime::try_from(time).unwrap(), &[Eos, Error, Warning]);
        let later = || self.0.bus().unwrap().iter_filtered(&[Error]).take(3).collect::<Vec<_>>();
        assert!(message.is_none(), "{message:?} {:?}", later());
    }

    /// Lets it run, and prints its warnings and progress. Panics if it fails or ends.
    fn wait_tolerantly(&self, time: Duration) {
        let (bus, end) = (self.0.bus().unwrap(), Instant::now() + time);
        let left = || gst::ClockTime::try_from(end.checked_duration_since(Instant::now())?).ok();
        while let Some(message) = left().and_then(|left| bus.timed_pop(left)) {
            match message.view() {
                gst::MessageView::Warning(warning) => eprintln!("{}", warning.error()),
                gst::MessageView::Progress(progress) => eprintln!("{}", progress.get().2),
                gst::MessageView::Error(error) => panic!("{}: {error:?}", error.error()),
                gst::MessageView::Eos(_) => panic!("it has ended"),
                _ => {}
            }
        }
    }

    /// The sum of one of the batcher's counts.
    fn total(&self, field: &str) -> u64 {
        let stats = self.0.by_name("batch").unwrap().property::<gst::Structure>("stats");
        let cameras = stats.get::<gst::Array>("cameras").unwrap();
        cameras
            .iter()
            .map(|camera| camera.get::<gst::Structure>().unwrap().get::<u64>(field).unwrap())
            .sum()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.set_state(gst::State::Null);
    }
}

fn for_each(count: usize, branch: impl Fn(usize) -> String) -> String {
    (0..count).map(branch).collect::<Vec<_>>().join(" ")
}

fn cpu_seconds() -> f64 {
    Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap().as_secs_f64()
}

/// Of the host and of the device, in MiB.
fn memory() -> [f64; 2] {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let resident = status.split("VmRSS:").nth(1).unwrap().split_whitespace().next().unwrap();
    let query = ["--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits"];
    let used =
        String::from_utf8(Command::new("nvidia-smi").args(query).output().unwrap().stdout).unwrap();
    [resident.parse::<f64>().unwrap() / 1024.0, used.trim().parse().unwrap()]
}

fn join(clips: &[PathBuf], longer: &Path) {
    let parts = for_each(clips.len(), |index| {
        format!("filesrc name=part{index} ! qtdemux ! queue ! joined.")
    });
    let job = Running::new(
        &format!("concat name=joined ! h264parse ! mp4mux ! filesink name=out {parts}"),
        longer,
    );
    for (index, clip) in clips.iter().enumerate() {
        job.0.by_name(&format!("part{index}")).unwrap().set_property("location", clip);
    }
    job.0.by_name("out").unwrap().set_property("location", longer);
    job.play();
    let end = job
        .0
        .bus()
        .unwrap()
        .timed_pop_filtered(None, &[gst::MessageType::Eos, gst::MessageType::Error]);
    assert_eq!(end.as_ref().unwrap().type_(), gst::MessageType::Eos, "{end:?}");
}

fn median<const N: usize>(mut values: [f64; N]) -> f64 {
    values.sort_by(f64::total_cmp);
    values[N / 2]
}

/// In milliseconds, of counts by tenths of one.
fn percentile(counts: &[u64], share: f64) -> f64 {
    let mut left = (counts.iter().sum::<u64>() as f64 * share) as i64;
    let reaches = |&count: &u64| {
        left -= count as i64;
        left <= 0
    };
    (counts.iter().position(reaches).unwrap() + 1) as f64 / 10.0
}

/// Frames a second, and µs of CPU a frame.
fn rate_of(frames: &AtomicU64, round: impl FnOnce()) -> [f64; 2] {
    let (first, cpu, start) = (frames.load(Ordering::Relaxed), cpu_seconds(), Instant::now());
    round();
    let count = (frames.load(Ordering::Relaxed) - first) as f64;
    [count / start.elapsed().as_secs_f64(), (cpu_seconds() - cpu) * 1e6 / count]
}

/// Those figures for `N` rounds of one run. With `rest`, the cameras go
/// into a batcher and that follows it. `source` may go on after a `|`, where frames are counted.
fn flat_out<const N: usize>(clip: &Path, source: &str, rest: Option<&str>) -> [[f64; 2]; N] {
    let branches = for_each(FLAT_OUT_CAMERAS, |index| {
        let end = if rest.is_some() { format!("batch.sink_{index}") } else { SINK.into() };
        let (source, after) = source.split_once('|').unwrap_or((source, ""));
        format!(
            "{} ! capsfilter name=decoded{index} caps=video/x-raw(memory:CUDAMemory) {after} ! {end}",
            source.replace('#', &index.to_string())
        )
    });
    let batch =
        rest.map(|rest| format!("cudabatch name=batch backend=cuda ! {rest}")).unwrap_or_default();
    let (job, frames) =
        (Running::new(&format!("{batch} {branches}"), clip), Arc::<AtomicU64>::default());
    for index in 0..FLAT_OUT_CAMERAS {
        let frames = frames.clone();
        job.watch(&format!("decoded{index}"), "src", move |_| {
            _ = frames.fetch_add(1, Ordering::Relaxed)
        });
    }
    job.preroll();
    job.wait(Duration::from_secs(1));
    [(); N].map(|()| rate_of(&frames, || job.wait(ROUND)))
}

/// The first row is the others' measure, and so is always run.
fn flat_out_table(clip: &Path, selection: &str) {
    let motion = "cudamotion ! cudamorph operation=open ! cudablobs min-area=50 ! cudaregions2json";
    let (watching, batched) = (format!("{DECODER} | ! {motion}"), format!("{motion} ! {SINK}"));
    let jobs = [
        ("`nvh264dec` alone", DECODER, None),
        ("`nvh264dec` and `cudabatch`", DECODER, Some(SINK)),
        ("`cudaurisrc` and `cudabatch`", "cudaurisrc name=file# backend=cuda", Some(SINK)),
        ("`nvh264dec`, `cudamotion`, open and `cudablobs`", &watching, None),
        ("the same three after `cudabatch`", DECODER, Some(&batched)),
    ];
    let jobs =
        Vec::from_iter(jobs.iter().filter(|it| it.0 == jobs[0].0 || it.0.contains(selection)));
    let rounds = [(); ROUNDS].map(|()| {
        Vec::from_iter(jobs.iter().map(|(_, source, rest)| flat_out::<1>(clip, source, *rest)[0]))
    });
    let median = |job: usize, figure: usize| median(rounds.each_ref().map(|it| it[job][figure]));
    println!(
        "| {FLAT_OUT_CAMERAS} streams, flat out | Frames/s | Ratio | CPU µs a frame | Ratio |\n| --- | --: | --: | --: | --: |"
    );
    for (job, (name, ..)) in jobs.iter().enumerate() {
        let [rate, cpu] = [0, 1].map(|figure| median(job, figure));
        println!(
            "| {name} | {rate:.0} | {:.3} | {cpu:.0} | {:.2} |",
            rate / median(0, 0),
            cpu / median(0, 1)
        );
    }
}

/// Counts of the delays from a decoded frame to the push of its tensor, by tenths of a millisecond.
fn watch_delays(job: &Running, cameras: usize) -> Arc<Mutex<Vec<u64>>> {
    let arrivals = Arc::<Mutex<HashMap<(i32, Option<gst::ClockTime>), Instant>>>::default();
    for index in 0..cameras {
        let arrivals = arrivals.clone();
        job.watch(&format!("file{index}"), "src", move |frame| {
            _ = arrivals.lock().insert((index as i32, frame.pts()), Instant::now())
        });
    }
    let counts = Arc::new(Mutex::new(vec![0; 10_000]));
    let counted = counts.clone();
    job.watch("batch", "src", move |tensor| {
        let meta = gst::meta::CustomMeta::from_buffer(tensor, "CudaVisionOriginMeta").unwrap();
        for slot in meta.structure().get::<gst::ArrayRef>("slots").unwrap().iter() {
            let slot = slot.get::<&gst::StructureRef>().unwrap();
            let arrival =
                arrivals.lock().remove(&(slot.get("source").unwrap(), slot.get("pts").unwrap()));
            counted.lock()[(arrival.unwrap().elapsed().as_micros() as usize / 100).min(9_999)] += 1;
        }
    });
    counts
}

/// Prints a row, and gives the host's and the device's memory and the cores in use.
fn paced(clip: &Path, cameras: usize, time: Duration) -> [f64; 3] {
    let branches = for_each(cameras, |index| {
        format!("cudaurisrc name=file{index} backend=cuda live=true loop=true ! batch.sink_{index}")
    });
    let job = Running::new(&format!("cudabatch name=batch backend=cuda ! {SINK} {branches}"), clip);
    let delays = watch_delays(&job, cameras);
    job.play();
    let is_up = |index| {
        let connection =
            job.0.by_name(&format!("file{index}")).unwrap().property_value("connection");
        connection.serialize().unwrap() == "playing"
    };
    while !(0..cameras).all(is_up) {
        job.wait(Duration::from_millis(100));
    }
    job.wait(Duration::from_secs(5));

    let before = memory();
    delays.lock().fill(0);
    let (early_drops, first, cpu) = (job.total("drops"), job.total("frames"), cpu_seconds());
    let start = Instant::now();
    for _ in 0..10 {
        job.wait(time / 10);
        eprintln!(
            "{cameras} cameras: {} frames, {} drops, {:?} MiB",
            job.total("frames"),
            job.total("drops"),
            memory()
        );
    }
    let (drops, frames) = (job.total("drops") - early_drops, job.total("frames") - first);
    let (cores, after, delays) =
        ((cpu_seconds() - cpu) / start.elapsed().as_secs_f64(), memory(), delays.lock().clone());
    println!(
        "| {cameras} for {} s | {frames} | {drops} | {early_drops} | {:.0} to {:.0} | {:.0} to {:.0} | {cores:.2} | {:.1} | {:.1} |",
        time.as_secs(),
        before[0],
        after[0],
        before[1],
        after[1],
        percentile(&delays, 0.5),
        percentile(&delays, 0.99),
    );
    [after[0], after[1], cores]
}

fn paced_table(clip: &Path, cameras: usize, time: Duration) {
    println!(
        "| Cameras paced at 1080p30 | Frames | Drops | Drops while starting | Host MiB | Device MiB | Cores | Median delay, ms | 99th percentile |"
    );
    println!("| --- |{}", " --: |".repeat(8));
    let few = cameras / 5;
    let [small, large] = [(few, time.min(Duration::from_secs(10))), (cameras, time)]
        .map(|(cameras, time)| paced(clip, cameras, time));
    let [host, device, cores] =
        [0, 1, 2].map(|figure| (large[figure] - small[figure]) / (cameras - few) as f64);
    println!("| one more | | | | {host:.0} | {device:.0} | {cores:.3} | | |");
}

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
    gst::init().unwrap();
    gstcudavision::plugin_register_static().unwrap();
    if arguments == ["bus"] {
        return bus::table();
    }
    if arguments == ["regions"] {
        return regions::table();
    }
    if arguments == ["tracked-site"] {
        return tracking::site_table();
    }
    if let ["tracking", ref files @ ..] = arguments[..] {
        return tracking::table(files);
    }
    let folder = tempfile::tempdir().unwrap();
    let clip = folder.path().join("longer.mp4");
    join(&vec![arguments[0].into(); REPEATS], &clip);
    // Keeps the context, and the kernels in it, from one pipeline to the next.
    let keeper = Running::new(&format!("cudamorph backend=cuda ! {SINK}"), &clip);
    keeper.0.set_state(gst::State::Ready).unwrap();
    match arguments[1..] {
        ["flat-out"] => flat_out_table(&clip, ""),
        ["flat-out", selection] => flat_out_table(&clip, selection),
        ["paced", cameras, seconds] => paced_table(
            &clip,
            cameras.parse().unwrap(),
            Duration::from_secs(seconds.parse().unwrap()),
        ),
        ["detect", ref models @ ..] => detection::table(&clip, models),
        ["jpeg", ref photos @ ..] => jpeg::table(photos),
        ["site", pieces, model, ref rows @ ..] => site::table(Path::new(pieces), model, rows),
        _ => panic!("the top of benches/cameras.rs has the usage"),
    }
}
