//! Batches many cameras, spread over the machine's GPUs, and shows how each is doing.
//!
//!     multicam [--loop] URI_OR_LIST...
//!
//! A list is a text file with a URI on each line. `#` starts a comment. Files are paced like cameras.

use std::error::Error;
use std::io::{IsTerminal, Write};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use gst::prelude::*;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use signal_hook::consts::{SIGINT, SIGTERM};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const USAGE: &str = "usage: multicam [--loop] URI_OR_LIST...";
const MAX_LIST_BYTES: u64 = 1 << 20;
const REFRESH: Duration = Duration::from_secs(1);

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("multicam: {error}");
            ExitCode::FAILURE
        }
    }
}

/// Windows' editors may write UTF-16, and mark it.
fn decoded(bytes: Vec<u8>) -> Result<String> {
    let unit: fn([u8; 2]) -> u16 = match bytes[..] {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => return Ok(String::from_utf8_lossy(&bytes).into()),
    };
    Ok(String::from_utf16(&bytes.as_chunks().0.iter().map(|&pair| unit(pair)).collect::<Vec<_>>())?)
}

/// Each URI, after the place where it was found. Errors name that, since a URI may hold a password.
fn listed_in(path: &str) -> Result<Vec<(String, String)>> {
    let mut bytes = Vec::new();
    std::io::copy(
        &mut std::io::Read::take(std::fs::File::open(path)?, MAX_LIST_BYTES + 1),
        &mut bytes,
    )?;
    if bytes.len() as u64 > MAX_LIST_BYTES {
        return Err("a list has at most 1 MiB; give a video as file:///path".into());
    }
    let text = decoded(bytes)?.replace('\u{feff}', "").replace("\r\n", "\n");
    let uris = text.split(['\n', '\r']).zip(1..).filter_map(|(line, number)| {
        // A # within a URI, as in a password, has no space before it.
        let is_comment =
            |&(at, _): &(usize, _)| line[..at].chars().next_back().is_none_or(char::is_whitespace);
        let end = line.match_indices('#').find(is_comment).map_or(line.len(), |(at, _)| at);
        let uri = line[..end].trim();
        (!uri.is_empty()).then(|| (format!("{path}, line {number}"), uri.to_owned()))
    });
    Ok(uris.collect())
}

fn count_gpus() -> Result<usize> {
    let probe =
        gst::ElementFactory::make("cudabatch").property_from_str("backend", "cuda").build()?;
    let opens = |&gpu: &i32| {
        probe.set_property("cuda-device-id", gpu);
        let opened = probe.set_state(gst::State::Ready).is_ok();
        let _ = probe.set_state(gst::State::Null);
        opened
    };
    Ok((0..).take_while(opens).count())
}

/// The pipeline of one GPU, or of the CPU.
struct Site {
    pipeline: gst::Pipeline,
    batch: gst::Element,
    gpu: Option<i32>,
    has_ended: bool,
}

impl Site {
    fn new(gpu: Option<i32>) -> Result<Self> {
        let pipeline = gst::Pipeline::new();
        let batch = Self::on(gpu, "cudabatch")?;
        let sink =
            gst::ElementFactory::make("fakesink").property("enable-last-sample", false).build()?;
        pipeline.add_many([&batch, &sink])?;
        batch.link(&sink)?;
        Ok(Self { pipeline, batch, gpu, has_ended: false })
    }

    fn on(gpu: Option<i32>, factory: &str) -> Result<gst::Element> {
        let builder =
            gst::ElementFactory::make(factory).property("cuda-device-id", gpu.unwrap_or(-1));
        Ok(builder
            .property_from_str("backend", if gpu.is_some() { "auto" } else { "cpu" })
            .build()?)
    }

    fn add(&self, id: usize, uri: &str, loops: bool) -> Result<gst::Element> {
        let source = Self::on(self.gpu, "cudaurisrc")?;
        source.set_properties(&[("uri", &uri), ("live", &true), ("loop", &loops)]);
        self.pipeline.add(&source)?;
        source.link_pads(None, &self.batch, Some(&format!("sink_{id}")))?;
        Ok(source)
    }

    fn read_messages(&mut self, cameras: &mut [Camera]) -> Result<()> {
        for message in self.pipeline.bus().expect("a pipeline has one").iter() {
            let camera =
                cameras.iter_mut().find(|camera| message.src() == Some(camera.source.upcast_ref()));
            match (message.view(), camera) {
                (gst::MessageView::Error(error), Some(camera)) => {
                    return Err(format!("{}: {}", camera.place, error.error()).into());
                }
                (gst::MessageView::Error(error), None) => return Err(error.error().into()),
                (gst::MessageView::Element(news), Some(camera)) => {
                    camera.learn(news.structure().expect("it has one"))?
                }
                (gst::MessageView::Latency(_), _) => drop(self.pipeline.recalculate_latency()),
                (gst::MessageView::Eos(_), _) => self.has_ended = true,
                _ => {}
            }
        }
        Ok(())
    }

    fn read_stats(&self, cameras: &mut [Camera], period: Duration) -> Result<()> {
        let stats = self.batch.property::<gst::Structure>("stats");
        for entry in stats.get::<gst::ArrayRef>("cameras")?.iter() {
            let entry = entry.get::<gst::Structure>()?;
            let (camera, frames) =
                (&mut cameras[entry.get::<u32>("source")? as usize], entry.get::<u64>("frames")?);
            camera.rate = frames.saturating_sub(camera.frames) as f64 / period.as_secs_f64();
            (camera.frames, camera.drops) = (frames, entry.get("drops")?);
        }
        Ok(())
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        let _ = self.pipeline.set_state(gst::State::Null);
    }
}

struct Camera {
    source: gst::Element,
    place: String,
    gpu: Option<i32>,
    /// As the source shows it, with no password.
    uri: String,
    state: String,
    /// Why it last failed, until it plays again.
    reason: String,
    frames: u64,
    drops: u64,
    rate: f64,
}

impl Camera {
    fn learn(&mut self, news: &gst::StructureRef) -> Result<()> {
        (self.uri, self.state) = (news.get("uri")?, news.get("connection")?);
        if let Ok(reason) = news.get::<&str>("reason") {
            self.reason = format!("  ({reason})");
        } else if self.state == "playing" {
            self.reason.clear();
        }
        Ok(())
    }
}

fn show(cameras: &[Camera]) -> Result<()> {
    let mut out = std::io::stdout().lock();
    let mut table = String::from(if out.is_terminal() { "\x1b[H\x1b[J" } else { "\n" });
    table += "camera  GPU  frames/s   drops  state       URI\n";
    for (id, Camera { gpu, rate, drops, state, uri, reason, .. }) in cameras.iter().enumerate() {
        let gpu = gpu.map_or("-".into(), |gpu| gpu.to_string());
        // A camera's own words must not steer the terminal.
        let text = format!("{uri}{reason}").replace(char::is_control, " ");
        table += &format!("{id:6}  {gpu:>3}  {rate:8.1}  {drops:6}  {state:10}  {text}\n");
    }
    Ok(out.write_all(table.as_bytes())?)
}

fn run() -> Result<()> {
    let (mut uris, mut loops) = (Vec::new(), false);
    for (argument, number) in std::env::args_os().skip(1).zip(1..) {
        match &*argument.to_string_lossy() {
            "--loop" => loops = true,
            "-h" | "--help" => return Ok(writeln!(std::io::stdout(), "{USAGE}")?),
            option if option.starts_with('-') => return Err(USAGE.into()),
            uri if uri.contains("://") => uris.push((format!("argument {number}"), uri.to_owned())),
            path => uris.extend(listed_in(path).map_err(|error| {
                format!("argument {number} is neither a URI nor a list: {error}")
            })?),
        }
    }
    if uris.is_empty() {
        return Err(format!("no camera was given\n{USAGE}").into());
    }
    let is_interrupted = Arc::<AtomicBool>::default();
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, is_interrupted.clone())?;
    }
    // The usual limit is too low for a hundred cameras.
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    gstcudavision::register()?;

    let mut sites = match count_gpus()?.min(uris.len()) {
        0 => vec![Site::new(None)?],
        gpus => (0..gpus as i32).map(|gpu| Site::new(Some(gpu))).collect::<Result<_>>()?,
    };
    let mut cameras = Vec::new();
    for ((id, (place, uri)), site) in uris.into_iter().enumerate().zip(sites.iter().cycle()) {
        let (source, [uri, state, reason]) = (site.add(id, &uri, loops)?, Default::default());
        cameras.push(Camera {
            source,
            place,
            gpu: site.gpu,
            uri,
            state,
            reason,
            frames: 0,
            drops: 0,
            rate: 0.0,
        });
    }
    for site in &sites {
        // A failure is on the bus too, with its reason.
        let _ = site.pipeline.set_state(gst::State::Playing);
    }

    let mut shown = Instant::now();
    while !is_interrupted.load(Ordering::Relaxed) && !sites.iter().all(|site| site.has_ended) {
        sites.iter_mut().try_for_each(|site| site.read_messages(&mut cameras))?;
        if shown.elapsed() >= REFRESH {
            let period = std::mem::replace(&mut shown, Instant::now()).elapsed();
            sites.iter().try_for_each(|site| site.read_stats(&mut cameras, period))?;
            show(&cameras)?;
        }
        std::thread::sleep(REFRESH / 20);
    }
    sites.iter().try_for_each(|site| site.read_stats(&mut cameras, shown.elapsed()))?;
    show(&cameras)
}
