//! The second stage: from bytes or packets to the compressed frames of the first video stream.

mod colorimetry;
mod dahua;
mod jpeg;
mod opening;
mod picture;
mod trimmed;
mod unpack;

use std::io::Read;
use std::sync::Arc;

use gst::prelude::*;

use self::opening::{Container, OPENING_BYTES};
use super::address::Kind;
use super::decode::choose_factories;
use super::feed::{Feed, Outcome};
use super::stage::{link, make, pad};

/// Whether the bytes must go through [`unpack`], which keeps a demuxer from seeking as it likes.
fn needs_unpacking(kind: &Kind) -> bool {
    match kind {
        // A pipe's first bytes cannot be read twice, so only regular files are probed here.
        Kind::File(path) if path.is_file() => {
            let mut opening = Vec::new();
            let read = std::fs::File::open(path)
                .and_then(|file| file.take(OPENING_BYTES as u64).read_to_end(&mut opening));
            read.is_ok() && Container::of(&opening, true) != Some(Container::Stock)
        }
        Kind::File(_) | Kind::Http => true,
        _ => false,
    }
}

fn is_video(caps: &gst::Caps) -> bool {
    caps.iter().any(|it| it.name().starts_with("video/") || it.name().starts_with("image/"))
}

/// Sound is not parsed at all. For parsed H.264, `parsebin` would look for a decoder that takes the
/// parser's first caps, and those may lack the profile that NVDEC's demands.
fn needs_no_parser(stream: &gst::StructureRef) -> bool {
    stream.name().starts_with("audio/")
        || (stream.name() == "video/x-h264" && stream.get("parsed") == Ok(true))
}

/// `parsebin` filters a parser's output to suit the best installed decoder. If that makes the
/// parser convert to byte-stream, it marks its first frame as a key frame, even when it is not.
fn keep_stream_format(filter: &gst::Element) {
    let caps: gst::Caps = filter.property("caps");
    let codec = caps.structure(0).map(|fields| fields.name().as_str());
    if let Some(codec @ ("video/x-h264" | "video/x-h265")) = codec {
        filter.set_property("caps", gst::Caps::builder(codec).field("alignment", "au").build());
    }
}

fn configure(element: &gst::Element) {
    colorimetry::prefer_the_streams_own(element);
    trimmed::keep_the_end(element);
    match element.factory().map(|factory| factory.name()).as_deref() {
        // Otherwise MJPEG is held back until the camera hangs up, in case another stream follows.
        Some("multipartdemux") => element.set_property("single-stream", true),
        Some("capsfilter") => keep_stream_format(element),
        _ => {}
    }
}

/// Drops an unwanted stream with a pad probe. Its timestamps still count towards the file's start
/// time.
fn discard(output: &gst::Pad, feed: Arc<Feed>, video: gst::Pad) {
    output.add_probe(gst::PadProbeType::DATA_DOWNSTREAM, move |output, probe| {
        if let Some(event) = probe.event() {
            if event.type_() == gst::EventType::Eos && !video.is_linked() {
                feed.report(Outcome::failed("it has no video"));
            }
            return gst::PadProbeReturn::Ok;
        }
        let segment = output.sticky_event::<gst::event::Segment>(0);
        if let Some((segment, buffer)) = segment.as_ref().zip(probe.buffer()) {
            feed.state.lock().attempt.origin.note(segment.segment(), buffer);
        }
        gst::PadProbeReturn::Drop
    });
}

/// Adds the stage to `bin`, with its frames going to `next`, and returns its input pad.
pub fn build(bin: &gst::Bin, feed: &Arc<Feed>, next: gst::Pad) -> Result<gst::Pad, String> {
    let parser = make("parsebin")?;
    // `jpegparse` fails on a bad frame, and `cudajpegdec` needs no parser.
    choose_factories(&parser, |factory, _| factory.name() != "jpegparse");
    parser.connect("autoplug-continue", false, |values| {
        let is_done =
            values[2].get::<&gst::Caps>().is_ok_and(|caps| caps.iter().any(needs_no_parser));
        Some((!is_done).into())
    });
    let inside = parser.downcast_ref::<gst::Bin>().expect("parsebin is a bin");
    inside.connect_element_added(|_, element| configure(element));
    let owner = feed.clone();
    parser.connect_pad_added(move |_, output| {
        // Query the caps, since a new pad has no current caps yet.
        if !(is_video(&output.query_caps(None)) && link(output, &next)) {
            discard(output, owner.clone(), next.clone());
        }
    });
    bin.add(&parser).map_err(|error| error.to_string())?;

    if !needs_unpacking(&feed.config.address.kind) {
        return Ok(pad(&parser, "sink"));
    }
    let unpack = unpack::new();
    bin.add(&unpack).map_err(|error| error.to_string())?;
    link(&pad(&unpack, "src"), &pad(&parser, "sink"));
    Ok(pad(&unpack, "sink"))
}
