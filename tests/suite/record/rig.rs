//! Footage, a recorder with its messages, and what ffmpeg makes of its files.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use gst::prelude::*;
use gst::{BufferFlags, ClockTime};
use parking_lot::Mutex;
use serde_json::Value;
use tempfile::TempDir;

use crate::support::*;

/// All footage has 25 frames a second.
pub const STEP: ClockTime = ClockTime::from_mseconds(40);
/// These have a key frame in every ten.
pub const H264: &str = "-c:v libx264 -g 10 -sc_threshold 0 -bf 0";
pub const B_FRAMES: &str = "-c:v libx264 -g 10 -sc_threshold 0 -bf 3 -b_strategy 0";
pub const H265: &str =
    "-c:v libx265 -x265-params log-level=none:keyint=10:min-keyint=10:scenecut=0:open-gop=0";
pub const MJPEG: &str = "-c:v mjpeg -pix_fmt yuvj420p";

fn ffmpeg() -> Command {
    let mut command = Command::new("ffmpeg");
    command.env_remove("LD_LIBRARY_PATH").args(["-nostdin", "-v", "error"]);
    command
}

pub fn has_ffmpeg() -> bool {
    has(
        "ffmpeg",
        std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
            .any(|it| it.join("ffmpeg").exists()),
    )
}

/// Each frame's time in milliseconds from the first, and the digest of its pixels. Panics if ffmpeg
/// has any complaint.
#[track_caller]
pub fn play(path: &Path) -> Vec<(i64, String)> {
    let (frames, complaints) = try_play(path);
    // ffmpeg says this of any H.264 that starts in an open group, and decodes it all the same.
    let is_clean =
        complaints.lines().all(|it| it.contains("mmco: unref") || it.contains("repeated"));
    assert!(is_clean && !frames.is_empty(), "{path:?}: {complaints}");
    frames
}

pub fn try_play(path: &Path) -> (Vec<(i64, String)>, String) {
    let options = "-fps_mode passthrough -enc_time_base 1:1000 -f framemd5 -";
    let output =
        ffmpeg().args(["-threads", "1", "-i"]).arg(path).args(options.split(' ')).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    let rows = text.lines().filter(|line| !line.starts_with('#'));
    let rows = rows.map(|line| Vec::from_iter(line.split(',').map(str::trim)));
    let frames =
        Vec::from_iter(rows.map(|row| (row[2].parse::<i64>().unwrap(), row[5].to_owned())));
    let from_first = frames.iter().map(|(time, digest)| (time - frames[0].0, digest.clone()));
    (from_first.collect(), String::from_utf8_lossy(&output.stderr).into())
}

/// A file in which no two frames are alike.
pub struct Footage {
    pub path: PathBuf,
    digests: Vec<String>,
    _folder: TempDir,
}

impl Footage {
    pub fn new(name: &str, frames: usize, options: &str) -> Self {
        Self::of("testsrc2=size=160x96", name, frames, options)
    }

    /// `picture` is a graph of ffmpeg's filters.
    pub fn of(picture: &str, name: &str, frames: usize, options: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(name);
        let arguments = format!("-f lavfi -i {picture} -frames:v {frames} {options}");
        assert!(ffmpeg().args(arguments.split(' ')).arg(&path).status().unwrap().success());
        let digests = play(&path).into_iter().map(|(_, digest)| digest).collect();
        Self { path, digests, _folder: folder }
    }

    pub fn source(&self, options: &str) -> String {
        format!("cudaurisrc name=source uri={} {options}", servers::file_uri(&self.path))
    }

    /// Which of its frames these are.
    #[track_caller]
    pub fn numbers_of(&self, frames: &[(i64, String)]) -> Vec<usize> {
        let number = |(_, digest): &(i64, String)| self.digests.iter().position(|it| it == digest);
        frames.iter().map(number).collect::<Option<_>>().expect("a frame is not the camera's")
    }

    /// The first and the last of its frames in a clip, which must have all between, at their times.
    #[track_caller]
    pub fn span_of(&self, clip: &Path) -> (usize, usize) {
        let frames = play(clip);
        let numbers = self.numbers_of(&frames);
        let wanted =
            (0..frames.len()).map(|at| (40 * at as i64, (numbers[0] + at) % self.digests.len()));
        let made = frames.iter().map(|frame| frame.0).zip(numbers.iter().copied());
        assert_eq!(Vec::from_iter(made), Vec::from_iter(wanted), "{:?} in {clip:?}", self.path);
        (numbers[0], numbers[0] + frames.len() - 1)
    }

    /// Its compressed frames.
    pub fn samples(&self) -> Vec<gst::Sample> {
        self.samples_after("identity")
    }

    pub fn samples_after(&self, elements: &str) -> Vec<gst::Sample> {
        let sink = format!("{elements} ! appsink name=sink sync=false wait-on-eos=false");
        let pipeline =
            Pipeline::new(Backend::Cpu, &format!("{} source.encoded ! {sink}", self.source("")));
        pipeline.play().and_then(|()| pipeline.drain()).unwrap()
    }
}

/// A pipeline that ends in a `cudarecord` named `record`.
pub struct Recorder {
    pipeline: Pipeline,
    pub element: gst::Element,
    messages: Arc<Mutex<Vec<gst::Structure>>>,
    /// Whoever holds it stops the recorder's disk thread at its next message.
    pub brake: Arc<Mutex<()>>,
    pub folder: TempDir,
}

impl Deref for Recorder {
    type Target = Pipeline;

    fn deref(&self) -> &Pipeline {
        &self.pipeline
    }
}

impl Recorder {
    pub fn new(inputs: &str, options: &str) -> Self {
        let pipeline =
            Pipeline::new(Backend::Cpu, &format!("{inputs} cudarecord name=record {options}"));
        let (element, folder) =
            (pipeline.named::<gst::Element>("record"), tempfile::tempdir().unwrap());
        element.set_property("folder", folder.path().join("clips"));
        let this =
            Self { pipeline, element, messages: Arc::default(), brake: Arc::default(), folder };
        let (messages, brake) = (this.messages.clone(), this.brake.clone());
        this.bus().unwrap().set_sync_handler(move |_, message| {
            if let Some(fields) = message.structure().filter(|it| it.name() == "cudarecord") {
                drop(brake.lock());
                messages.lock().push(fields.to_owned());
            }
            gst::BusSyncReply::Pass
        });
        this
    }

    pub fn of(footage: &Footage, source: &str, options: &str) -> Self {
        Self::new(&format!("{} source.encoded ! record.video", footage.source(source)), options)
    }

    /// One that is playing, and is given its video by [`Self::feed`].
    pub fn fed(is_live: bool, options: &str) -> Self {
        let source = format!("appsrc name=source format=time is-live={is_live} ! record.video");
        Self::new(&source, options)
    }

    /// Gives frames with no B-frames the times from that of frame number `first` on.
    pub fn feed<'a>(&self, first: u64, samples: impl IntoIterator<Item = &'a gst::Sample>) {
        for (number, sample) in (first..).zip(samples) {
            let mut buffer = sample.buffer_owned().unwrap();
            buffer.make_mut().set_pts(STEP * number);
            buffer.make_mut().set_dts(None);
            buffer.make_mut().unset_flags(BufferFlags::DISCONT);
            self.push(
                &gst::Sample::builder().buffer(&buffer).caps(&sample.caps_owned().unwrap()).build(),
            );
        }
    }

    pub fn stat(&self, name: &str) -> u64 {
        self.element.property::<gst::Structure>("stats").get(name).unwrap()
    }

    pub fn messages(&self) -> Vec<gst::Structure> {
        self.messages.lock().clone()
    }

    /// The files that were announced.
    pub fn clips(&self) -> Vec<PathBuf> {
        self.messages().iter().map(|it| it.get::<&str>("path").unwrap().into()).collect()
    }

    /// Ends a source that has no end of its own, and waits until all is written.
    pub fn end(&self) {
        match self.by_name("source").and_downcast::<gst_app::AppSrc>() {
            Some(source) => _ = source.end_of_stream(),
            None => assert!(self.send_event(gst::event::Eos::new())),
        }
        self.finish().unwrap();
    }

    #[track_caller]
    pub fn spans_in(&self, footage: &Footage) -> Vec<(usize, usize)> {
        self.clips().iter().map(|clip| footage.span_of(clip)).collect()
    }
}

pub fn sidecar_of(clip: &Path) -> Vec<Value> {
    let text = std::fs::read_to_string(clip.with_extension("jsonl")).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// In the order of their times.
pub fn clips_under(folder: &Path) -> Vec<PathBuf> {
    let mut files = files_under(folder);
    files.retain(|file| file.extension().is_some_and(|it| it == "mp4"));
    files.sort();
    files
}
