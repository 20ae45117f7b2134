//! One MP4 and its sidecar, from the first frame to the message that announces them.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use cudavision_core::analytics::clips::DecodeTimes;
use gst::ClockTime;
use parking_lot::Mutex;
use serde::Serialize;

use super::muxer::Muxer;
use super::parser::Format;
use super::store::Store;
use super::{ORIGIN, paths};
use crate::base::gaps::clock_time;

/// Of the folder's layout and of the sidecar.
const VERSION: u32 = 1;
pub const MESSAGE: &str = "cudarecord";

#[derive(Clone)]
pub struct Sample {
    pub buffer: gst::Buffer,
    pub format: Arc<Format>,
    pub camera: Arc<str>,
    /// When it is shown: its running time above [`ORIGIN`], and since 1970 in UTC.
    pub time: Duration,
    pub utc: ClockTime,
}

impl Sample {
    pub fn is_key(&self) -> bool {
        !self.buffer.flags().contains(gst::BufferFlags::DELTA_UNIT)
    }
}

/// What is known of the stream when a frame is handed over, which may be more than when it came.
#[derive(Clone, Copy)]
pub struct Cadence {
    pub reordering: usize,
    pub interval: Duration,
}

/// The sidecar's first line. It has all that a frame's line must have, so replays can read it.
#[derive(Serialize)]
struct Header<'a> {
    version: u32,
    camera: &'a str,
    pts: u64,
    time: String,
    codec: &'a str,
    width: u32,
    height: u32,
    regions: [(); 0],
}

pub struct File {
    store: Arc<Mutex<Store>>,
    muxer: Option<Muxer>,
    camera: Arc<str>,
    start: Duration,
    utc: ClockTime,
    end: Duration,
    frames: u64,
    times: DecodeTimes,
    /// The decoding time of the first frame, which is the file's 0.
    zero: Option<Duration>,
}

impl File {
    /// `first` is a key frame, and is still to be pushed.
    pub fn new(folder: &Path, first: &Sample) -> Self {
        let Sample { format, camera, time: start, utc, .. } = first.clone();
        let header = Header {
            version: VERSION,
            camera: &camera,
            pts: clock_time(start.saturating_sub(ORIGIN)).nseconds(),
            time: paths::rfc_3339(utc),
            codec: format.codec.name(),
            width: format.size.width,
            height: format.size.height,
            regions: [],
        };
        let mut store = Store::new(paths::candidates(folder, &camera, utc));
        store.add_line(&serde_json::to_vec(&header).expect("it has only strings and numbers"));
        store.add_line(b"\n");
        let store = Arc::new(Mutex::new(store));
        let muxer = Muxer::new(&format, &store).inspect_err(|it| store.lock().fail(it)).ok();
        let (frames, times, zero) = Default::default();
        Self { store, muxer, camera, start, utc, end: start, frames, times, zero }
    }

    pub fn push(&mut self, sample: Sample, Cadence { reordering, interval }: Cadence) {
        // A file that starts after a failure may start in an open group, whose first frames refer
        // to the group before.
        let is_leading = self.frames == 1 && sample.time < self.start;
        let Some(muxer) = self.muxer.as_ref().filter(|_| !is_leading) else { return };
        let [decoded, shown] = self.times.next(sample.time, reordering, interval);
        let zero = *self.zero.get_or_insert(decoded);
        let mut buffer = sample.buffer;
        let duration =
            buffer.duration().map(Duration::from).filter(|it| !it.is_zero()).unwrap_or(interval);
        let frame = buffer.make_mut();
        frame.set_dts(clock_time(decoded - zero));
        frame.set_pts(clock_time(shown - zero));
        frame.set_duration(clock_time(duration));
        (self.end, self.frames) = (self.end.max(shown + duration), self.frames + 1);
        if let Err(reason) = muxer.push(buffer) {
            self.store.lock().fail(reason);
        }
    }

    pub fn add_line(&self, line: &[u8]) {
        self.store.lock().add_line(line);
    }

    pub fn failure(&self) -> Option<String> {
        self.store.lock().failure().map(String::from)
    }

    /// Whether it has been on the disk for `time` of video.
    pub fn has_lasted(&self, time: Duration) -> bool {
        self.end - self.start >= time && self.store.lock().stored().is_some()
    }

    /// Finishes the video. Lines may still be added.
    pub fn end(&mut self) {
        if let Some(muxer) = self.muxer.take().filter(|_| self.failure().is_none()) {
            muxer.finish();
            self.store.lock().finish();
        }
    }

    /// Gives the fields of its message, if it has come to exist.
    pub fn close(&mut self) -> Option<gst::Structure> {
        self.end();
        let mut store = self.store.lock();
        store.finish();
        let (path, bytes) = store.stored()?;
        let fields = gst::Structure::builder(MESSAGE)
            .field("path", &*path.to_string_lossy())
            .field("sidecar", &*path.with_extension("jsonl").to_string_lossy())
            .field("camera", &*self.camera)
            .field("start", self.utc)
            .field("end", self.utc.saturating_add(clock_time(self.end - self.start)))
            .field("pts", clock_time(self.start.saturating_sub(ORIGIN)))
            .field("frames", self.frames)
            .field("bytes", bytes)
            .field("complete", store.failure().is_none());
        Some(fields.build())
    }
}
