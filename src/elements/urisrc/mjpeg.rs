//! Gets MJPEG from HTTP cameras whose headers `multipartdemux` cannot read.

use gst::prelude::*;
use parking_lot::Mutex;

use crate::ops::jpeg::SIGNATURE;

/// `typefind` waits for so many bytes, and then decides by itself.
const OPENING_BYTES: usize = 2048;
/// It looks little further than this for a part's type.
const TYPED_WITHIN: usize = 240;

#[derive(Debug, PartialEq, Eq)]
enum Opening {
    Unfinished,
    /// Text that `decodebin` would make nothing of, and then a JPEG.
    OddMjpeg,
    Other,
}

fn is_proper_header(text: &[u8]) -> bool {
    let text = String::from_utf8_lossy(&text[..text.len().min(TYPED_WITHIN)]).to_ascii_lowercase();
    text.trim_start().starts_with("--") && text.contains("\ncontent-type: image/jp")
}

fn judge(bytes: &[u8]) -> Opening {
    let is_text = |byte: &&u8| byte.is_ascii_graphic() || byte.is_ascii_whitespace();
    let (text, rest) = bytes.split_at(bytes.iter().take_while(is_text).count());
    match rest.first_chunk() {
        None if bytes.len() < OPENING_BYTES => Opening::Unfinished,
        Some(&SIGNATURE) if !text.is_empty() && !is_proper_header(text) => Opening::OddMjpeg,
        _ => Opening::Other,
    }
}

/// Has such a stream go straight to the JPEG decoder, which skips what lies between the frames.
/// Proper ones keep the demuxer: it sets other media aside, and lets a part with no picture be counted.
pub fn pass_over_odd_headers(output: &gst::Pad, decodebin: gst::Element) {
    let opening = Mutex::new(Vec::new());
    output.add_probe(gst::PadProbeType::BUFFER, move |_, info| {
        let mut opening = opening.lock();
        if let Some(bytes) = info.buffer().and_then(|buffer| buffer.map_readable().ok()) {
            opening.extend(bytes.iter().take(OPENING_BYTES));
        }
        match judge(&opening) {
            Opening::Unfinished => return gst::PadProbeReturn::Ok,
            Opening::OddMjpeg => {
                decodebin.set_property("sink-caps", gst::Caps::new_empty_simple("image/jpeg"))
            }
            Opening::Other => {}
        }
        gst::PadProbeReturn::Remove
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_streams_are_left_to_decodebin() {
        for start in [
            &b"\xff\xd8\xff\xe0"[..],
            b"\r\n--cut\r\nContent-Length: 9\r\ncontent-type: image/JPG\r\n\r\n\xff\xd8\xff",
            b"--cut\r\nContent-Type: video/x-h264\r\n\r\n\0\0\0\x01",
            b"RIFF\x10\0\0\0AVI \xff\xd8\xff",
            &[b'a'; OPENING_BYTES],
        ] {
            assert_eq!(judge(start), Opening::Other, "{}", start.escape_ascii());
        }
    }

    #[test]
    fn the_opening_may_be_cut_anywhere() {
        let start = b"--cut\r\n\r\n\xff\xd8\xff";
        assert!((0..start.len()).all(|length| judge(&start[..length]) == Opening::Unfinished));
        assert_eq!(judge(start), Opening::OddMjpeg);
    }
}
