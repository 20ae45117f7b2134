//! The first stage: the element that fetches a camera's or a file's bytes.
//!
//! It lives in a bin of its own with no parent. Its properties hold the password, and so must be
//! out of reach of graph dumps and of property notifications.

pub mod logins;
pub mod open_files;
mod rtsp;
pub mod trust;

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use gst::prelude::*;

use super::address::Kind;
use super::feed::Feed;
use super::settings::Config;
use super::stage::{link, make};

/// This is long enough to close the session with a camera that still answers.
const LONGEST_STOP: Duration = Duration::from_millis(500);
/// The kernel drops packets that overflow the socket's buffer, and a key frame comes in one burst.
const UDP_BUFFER_BYTES: i32 = 4 << 20;
const FILE_BLOCK_BYTES: u32 = 64 << 10;

pub fn factory_of(kind: &Kind) -> &'static str {
    match kind {
        Kind::Rtsp => "rtspsrc",
        Kind::Http => "souphttpsrc",
        Kind::Rtmp => "rtmp2src",
        Kind::Srt => "srtsrc",
        Kind::Udp => "udpsrc",
        Kind::File(_) => "filesrc",
    }
}

fn set_uri(source: &gst::Element, uri: &str) -> Result<(), String> {
    let handler = source.dynamic_cast_ref::<gst::URIHandler>().expect("a source is one");
    handler.set_uri(uri).map_err(|error| error.to_string())
}

fn source(config: &Config, is_second_way: bool) -> Result<gst::Element, String> {
    let address = &config.address;
    let source = make(factory_of(&address.kind))?;
    let set_login = |user_property, password_property| {
        if let Some((user, password)) = &address.login {
            source.set_properties(&[(user_property, user), (password_property, password)]);
        }
    };
    match &address.kind {
        Kind::File(path) => {
            // Set a URI rather than `location`, since the file's name may not be UTF-8.
            let path = std::path::absolute(path).map_err(|error| error.to_string())?;
            set_uri(&source, &glib::filename_to_uri(&path, None).map_err(|it| it.to_string())?)?;
            // Only regular files get large blocks, since a read from a pipe would wait for a full
            // one.
            if path.is_file() {
                source.set_property("blocksize", FILE_BLOCK_BYTES);
            }
        }
        Kind::Rtsp => rtsp::configure(&source, config, is_second_way),
        Kind::Http => {
            // Disable `souphttpsrc`'s timeout and retries, since the supervisor does both.
            source.set_properties(&[
                ("location", &address.location()),
                ("retries", &0),
                ("timeout", &0u32),
            ]);
            set_login("user-id", "user-pw");
        }
        Kind::Rtmp => {
            set_uri(&source, &address.location())?;
            set_login("username", "password");
        }
        Kind::Srt => set_uri(&source, &address.location())?,
        Kind::Udp => {
            set_uri(&source, &address.location())?;
            source.set_property("buffer-size", UDP_BUFFER_BYTES);
        }
    }
    if let Some(verifier) = &config.verifier {
        source.set_property("tls-database", verifier);
        verifier.forget();
    }
    Ok(source)
}

/// Adds a pad probe that notes each packet for the watchdog, and drops the `http-headers` event,
/// which holds the login.
fn watch(output: &gst::Pad, feed: Arc<Feed>) {
    use gst::PadProbeType as Type;
    let kinds = Type::PUSH | Type::BUFFER | Type::BUFFER_LIST | Type::EVENT_DOWNSTREAM;
    output.add_probe(kinds, move |output, probe| match probe.event() {
        Some(event) if event.has_name("http-headers") => gst::PadProbeReturn::Handled,
        Some(_) => gst::PadProbeReturn::Ok,
        None if feed.ends_if_distrusted() => gst::PadProbeReturn::Drop,
        None => {
            let last = feed.state.lock().attempt.last_packet.replace(Instant::now());
            if last.is_none() && feed.config.address.kind == Kind::Http {
                let has_length = output.query_duration::<gst::format::Bytes>().is_some();
                feed.state.lock().attempt.has_length = has_length;
            }
            gst::PadProbeReturn::Ok
        }
    });
}

pub struct Connection {
    bin: gst::Bin,
}

impl Connection {
    /// The source runs on the clock of `owner`, and pushes to `next`. `is_second_way` picks the
    /// HTTP tunnel, if `protocols` allows both that and a direct transport.
    pub fn new(
        owner: &gst::Element,
        feed: &Arc<Feed>,
        is_second_way: bool,
        next: gst::Pad,
    ) -> Result<Self, String> {
        let (source, bin, bus) =
            (source(&feed.config, is_second_way)?, gst::Bin::new(), gst::Bus::new());
        let (for_errors, for_packets) = (feed.clone(), feed.clone());
        bus.set_sync_handler(move |_, message| {
            if let gst::MessageView::Error(error) = message.view() {
                for_errors.report_error(error);
            }
            gst::BusSyncReply::Drop
        });
        bin.set_bus(Some(&bus));
        let _ = bin.set_clock(owner.clock().as_ref());
        bin.set_base_time(owner.base_time().unwrap_or_default());
        bin.add(&source).map_err(|error| error.to_string())?;

        let attach = move |output: &gst::Pad| {
            watch(output, for_packets.clone());
            link(output, &next);
        };
        match source.static_pad("src") {
            Some(output) => attach(&output),
            None => drop(source.connect_pad_added(move |_, output| attach(output))),
        }
        Ok(Self { bin })
    }

    pub fn set_state(&self, state: gst::State) -> bool {
        self.bin.set_state(state).is_ok()
    }

    /// Detaches the bus, so that late errors are not blamed on the next attempt.
    pub fn silence(&self) {
        self.bin.set_bus(None::<&gst::Bus>);
    }

    /// Unlinking posts a message to our bin. Left to the thread that frees the next stage, that
    /// could come just as the bin is freed, and would then keep the source for good.
    pub fn unlink(&self) {
        for output in self.bin.children().iter().flat_map(|source| source.src_pads()) {
            output.peer().map(|next| output.unlink(&next));
        }
    }
}

impl Drop for Connection {
    /// `rtspsrc` misses a stop that comes just as it connects, and then waits up to 20 s for the
    /// camera's answer. Such a source is left to finish by itself.
    fn drop(&mut self) {
        let (running, stopped) = mpsc::channel::<()>();
        let bin = self.bin.clone();
        let stop = move || {
            let _ = bin.set_state(gst::State::Null);
            drop((bin, running));
        };
        match std::thread::Builder::new().name("urisrc-stop".into()).spawn(stop) {
            Ok(_) => _ = stopped.recv_timeout(LONGEST_STOP),
            Err(_) => _ = self.set_state(gst::State::Null),
        }
    }
}
