//! `cudaurisrc`, and what its tests share.

pub mod crowd;
pub mod decoders;
pub mod files;
pub mod fresh;
pub mod mjpeg;
pub mod network;
pub mod protocols;
pub mod saved;
pub mod secrets;
pub mod sparse;

use std::path::Path;
use std::sync::Arc;

use gst::prelude::*;
use parking_lot::Mutex;

use crate::support::servers::*;
use crate::support::*;

/// Ten frames at 25 a second, and sound if there is a source for it.
pub fn mjpeg_file(folder: &Path) -> String {
    let path = folder.join("a clip #1 \"é\".mkv");
    let sound = if has_element("audiotestsrc") { "audiotestsrc num-buffers=20 ! mux." } else { "" };
    let video = "videotestsrc num-buffers=10 ! video/x-raw,format=I420,width=64,height=48,framerate=25/1 ! jpegenc";
    write_file(&format!("{sound} {video} ! matroskamux name=mux"), &path);
    file_uri(&path)
}

fn rtsp_uri(port: u16) -> String {
    format!("rtsp://127.0.0.1:{port}/live")
}

/// A pipeline that starts with a source, and the text of every message on its bus.
struct Watched {
    pipeline: Pipeline,
    messages: Arc<Mutex<Vec<String>>>,
}

impl Watched {
    fn new(backend: Backend, uri: &str, rest: &str) -> Self {
        let pipeline =
            Pipeline::new(backend, &format!("cudaurisrc name=source retry-interval=50 {rest}"));
        pipeline.named::<gst::Element>("source").set_property("uri", uri);
        pipeline.add_property_deep_notify_watch(None, true);
        let messages = Arc::<Mutex<Vec<String>>>::default();
        let log = messages.clone();
        pipeline.bus().unwrap().set_sync_handler(move |_, message| {
            let fields = message.structure().map(|fields| format!("{fields} {:?}", message.view()));
            log.lock().push(format!("{:?} {}", message.type_(), fields.unwrap_or_default()));
            gst::BusSyncReply::Pass
        });
        Self { pipeline, messages }
    }

    #[track_caller]
    fn wait_for(&self, text: &str) {
        let seen = self.messages.lock().len();
        eventually(text, || {
            self.messages.lock()[seen..].iter().any(|message| message.contains(text))
        });
    }

    fn warnings(&self) -> Vec<String> {
        self.messages
            .lock()
            .iter()
            .filter(|message| message.starts_with("Warning"))
            .cloned()
            .collect()
    }

    fn is_live(&self) -> bool {
        let mut query = gst::query::Latency::new();
        assert!(
            self.pipeline
                .named::<gst::Element>("source")
                .static_pad("src")
                .unwrap()
                .query(&mut query)
        );
        query.result().0
    }

    fn times(&self, count: usize) -> Vec<u64> {
        (0..count)
            .map(|_| self.pipeline.pull().buffer().unwrap().pts().unwrap().mseconds())
            .collect()
    }
}
