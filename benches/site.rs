//! Live cameras through a detector: whether a site keeps up, at what cost, and how fast it starts.
#![allow(unsafe_code, reason = "shares the primary context")]

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use cudavision_core::gpu::{Context, DecoderSession, PrimaryContext};
use gst::prelude::*;
use parking_lot::Mutex;

use crate::tracking::RULES;
use crate::{Running, SINK, cpu_seconds, for_each, join, memory, percentile};

/// A gated camera's clip has so many pieces of two seconds, and a fifth of them have motion.
const PIECES: usize = 15;
const RATES: [usize; 6] = [5, 10, 15, 20, 25, 30];
const SETTLING: Duration = Duration::from_secs(5);

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// The tests' RTSP server, which sends `clip` to each client. Also gives its URI.
fn serve(clip: &Path) -> (Server, String) {
    let mut command = Command::new(std::env::var_os("CUDAVISION_CAMERA").unwrap());
    let mut server =
        Server(command.args(["0", "0"]).arg(clip).stdout(Stdio::piped()).spawn().unwrap());
    let port = BufReader::new(server.0.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
    (server, format!("rtsp://127.0.0.1:{port}/live"))
}

struct Clips<'a> {
    pieces: &'a Path,
    folder: tempfile::TempDir,
}

impl Clips<'_> {
    /// `count` pieces of the kind `name`, whose motion begins with the piece `phase`.
    fn of(&self, name: &str, phase: usize, count: usize) -> PathBuf {
        let clip = self.folder.path().join(format!("{name}-{phase}-{count}.mp4"));
        let piece = |index: usize| {
            let moves = (index + PIECES - phase) % PIECES < PIECES / 5;
            self.pieces.join(format!("{name}-{}.mp4", if moves { "moving" } else { "still" }))
        };
        if !clip.exists() {
            join(&Vec::from_iter((0..count).map(piece)), &clip);
        }
        clip
    }

    fn uri(&self, name: &str, camera: usize) -> String {
        glib::filename_to_uri(self.of(name, camera % PIECES, PIECES), None).unwrap().into()
    }
}

fn stat<T: for<'a> glib::value::FromValue<'a> + 'static>(element: &gst::Element, name: &str) -> T {
    element.property::<gst::Structure>("stats").get(name).ok().unwrap()
}

/// Counts of the delays from a frame's time of day to the sink, by tenths of a millisecond.
fn watch_delays(job: &Running) -> Arc<Mutex<Vec<u64>>> {
    let counts = Arc::new(Mutex::new(vec![0; 100_000]));
    let counted = counts.clone();
    job.watch("last", "src", move |batch| {
        let meta = gst::meta::CustomMeta::from_buffer(batch, "CudaVisionOriginMeta").unwrap();
        let (now, mut counts) = (SystemTime::UNIX_EPOCH.elapsed().unwrap(), counted.lock());
        for slot in meta.structure().get::<gst::ArrayRef>("slots").unwrap().iter() {
            let time = slot.get::<&gst::StructureRef>().unwrap().get("time").unwrap();
            let delay = now.saturating_sub(Duration::from_nanos(time));
            counts[(delay.as_micros() as usize / 100).min(99_999)] += 1;
        }
    });
    counts
}

/// Prints a row. The cameras send `rate` frames a second in all, and are recorded if there is a `folder`.
fn run(
    title: &str,
    uris: &[String],
    rate: usize,
    chain: &str,
    folder: Option<&Path>,
    time: Duration,
) {
    let cameras = for_each(uris.len(), |index| {
        let recorder = folder.map(|it| {
            format!("camera{index}.encoded ! cudarecord name=record{index} mode=continuous folder={it:?}")
        });
        format!(
            "cudaurisrc name=camera{index} camera={index} uri={} live=true loop=true camera{index}.src ! batch.sink_{index} {}",
            uris[index],
            recorder.unwrap_or_default(),
        )
    });
    let job = Running::new(
        &format!("cudabatch name=batch ! {chain} name=last ! {SINK} {cameras}"),
        Path::new(""),
    );
    let element = |name: &str| job.0.by_name(name).unwrap();
    let is_camera = |it: &gst::Element| it.name().starts_with("camera");
    let (cameras, infer) =
        (Vec::from_iter(job.0.children().into_iter().filter(is_camera)), element("infer"));
    let (delays, begin) = (watch_delays(&job), Instant::now());
    job.play();
    let count = |holds: fn(&gst::Element) -> bool| cameras.iter().filter(|it| holds(it)).count();
    let up = || count(|it| stat::<u64>(it, "frames") > 0);
    let wait_until = |holds: &dyn Fn() -> bool| {
        while !holds() {
            job.wait_tolerantly(Duration::from_millis(100));
            assert!(begin.elapsed().as_secs() < 120, "{} cameras are up", up());
        }
        begin.elapsed().as_secs_f64()
    };
    // Cameras do not open their decoders while a model is built.
    let (building, early) = (wait_until(&|| stat::<u64>(&infer, "pictures") > 0), up());
    let starting = wait_until(&|| up() == cameras.len()) - building;
    eprintln!("{title}: the model and {early} cameras after {building:.1} s");
    job.wait_tolerantly(SETTLING);

    let recorders =
        Vec::from_iter(job.0.children().into_iter().filter(|it| it.name().starts_with("record")));
    let totals = || {
        let drops = job.total("drops")
            + cameras.iter().chain(&recorders).map(|it| stat::<u64>(it, "drops")).sum::<u64>();
        [job.total("frames"), drops, stat(&infer, "pictures"), stat(&infer, "slots")]
            .map(|it| it as f64)
    };
    let (memory_before, first, cpu, start) = (memory(), totals(), cpu_seconds(), Instant::now());
    delays.lock().fill(0);
    eprintln!("Frames, drops, pictures and slots: {first:?}");
    for _ in 0..4 {
        job.wait_tolerantly(time / 4);
        let gate =
            job.0.by_name("gate").map(|it| it.property::<gst::Structure>("stats").to_string());
        eprintln!(
            "{:?}, {:.0?} MiB, {:.1} s of CPU, {gate:?}",
            totals(),
            memory(),
            cpu_seconds() - cpu
        );
    }
    let (last, seconds, cpu) = (totals(), start.elapsed().as_secs_f64(), cpu_seconds() - cpu);
    let [frames, drops, pictures, slots] = [0, 1, 2, 3].map(|it| last[it] - first[it]);
    let (delay, memory_after) = (percentile(&delays.lock(), 0.99), memory());
    let (on_gpu, threads) =
        (count(|it| stat(it, "on-gpu")), Path::new("/proc/self/task").read_dir().unwrap().count());
    eprintln!("{}", infer.property::<gst::Structure>("stats"));
    let end = Instant::now();
    job.0.set_state(gst::State::Null).unwrap();
    println!(
        "| {title} | {seconds:.0} | {on_gpu} | {:.3} | {drops} | {:.0} | {:.2} | {delay:.0} | {:.1} | {threads} | {:.0} to {:.0} | {starting:.1} | {:.1} |",
        frames / seconds / rate as f64,
        pictures / seconds,
        pictures / slots,
        cpu / seconds,
        memory_before[0],
        memory_after[0],
        end.elapsed().as_secs_f64(),
    );
}

/// Prints the driver's time to open a decoder session, and to close one.
fn time_sessions() {
    const COUNT: u32 = 24;
    let primary = PrimaryContext::retain(0).unwrap();
    // SAFETY: the hold keeps the handle valid.
    let context = unsafe { Context::shared(primary.handle(), 0, primary) }.unwrap();
    let (_first, start) = (DecoderSession::open(&context).unwrap(), Instant::now());
    let sessions = Vec::from_iter((0..COUNT).map(|_| DecoderSession::open(&context).unwrap()));
    let opening = start.elapsed();
    drop(sessions);
    let closing = start.elapsed() - opening;
    println!(
        "A decoder session takes {:.1?} to open and {:.1?} to close.\n",
        opening / COUNT,
        closing / COUNT
    );
}

/// Each row is `mixed`, `1080p`, `recorded` (the same with recorders), `360p` or `tracked` (five
/// objects each, with a tracker and rules). Then come its cameras, its seconds, and how many use RTSP.
pub fn table(pieces: &Path, model: &str, rows: &[&str]) {
    time_sessions();
    println!(
        "| Cameras, to boxes | Seconds | On NVDEC | Share of frames | Drops | Model's pictures/s | Slots filled \
         | 99th percentile of delay, ms | Cores | Threads | Host MiB | Start, s | Stop, s |\n| --- |{}",
        " --: |".repeat(12)
    );
    let clips = Clips { pieces, folder: tempfile::tempdir().unwrap() };
    for row in rows {
        let (kind, numbers) = row.split_once(',').unwrap();
        let numbers = Vec::from_iter(numbers.split(',').map(|it| it.parse::<usize>().unwrap()));
        let (cameras, seconds, over_rtsp) =
            (numbers[0], numbers[1], numbers.get(2).copied().unwrap_or(0));
        let rate_of = |camera: usize| match kind {
            "mixed" => RATES[camera % RATES.len()],
            "1080p" | "recorded" => 30,
            _ => 10,
        };
        let name = |camera| {
            format!(
                "{}{}",
                if matches!(kind, "1080p" | "recorded") { "1080p" } else { "360p" },
                rate_of(camera)
            )
        };
        // A server cannot loop, so its clip is long enough for the start as well.
        let servers =
            (0..over_rtsp.min(5)).map(|it| serve(&clips.of(&name(it), 3 * it, seconds / 2 + 45)));
        let servers = Vec::from_iter(servers);
        let uri = |camera: usize| match camera < over_rtsp {
            true => servers[camera % servers.len()].1.clone(),
            false => clips.uri(&name(camera), camera),
        };
        let detection = format!("cudainfer name=infer provider=cuda model={model} ! cudaboxes");
        let gated = format!("cudagate name=gate ! {detection}");
        let (title, chain) = match kind {
            "mixed" => (format!("{cameras} of 360p at 5 to 30 frames/s"), detection),
            "tracked" => (
                format!("{cameras} of {}, gated, to events", name(0)),
                format!("{gated} classes=<0,1,2,3,4> ! cudatrack ! {RULES}"),
            ),
            "recorded" => (format!("{cameras} of {}, gated and recorded", name(0)), gated),
            _ => (format!("{cameras} of {}, gated", name(0)), gated),
        };
        let title = if over_rtsp > 0 { format!("{title}, {over_rtsp} by RTSP") } else { title };
        let (uris, rate) = (Vec::from_iter((0..cameras).map(uri)), (0..cameras).map(rate_of).sum());
        let folder = (kind == "recorded").then(|| clips.folder.path());
        run(&title, &uris, rate, &chain, folder, Duration::from_secs(seconds as u64));
    }
}
