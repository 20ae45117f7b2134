//! Tells by a stream's first bytes whether GStreamer's demuxers can be left to read it.

use cudavision_core::ops::jpeg::SIGNATURE;
use memchr::memmem;

/// This many bytes are enough to identify any stream.
pub const OPENING_BYTES: usize = 2048;
/// This many bytes are enough to identify a binary format.
const HEADER_BYTES: usize = 32;
/// `typefind` looks little further than this for a multipart stream's content type.
const TYPED_WITHIN: usize = 240;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Container {
    Stock,
    /// A recorder's MPEG program stream. `mpegpsdemux` hides its first frame if it may seek in it.
    ProgramStream,
    /// One or more JPEGs, with anything between them except proper multipart headers. Those are
    /// left to `multipartdemux`, which sets other media aside and lets a part with no picture be
    /// counted.
    Jpeg,
    /// An image format that GStreamer cannot decode, or decodes wrongly.
    Picture,
    Dahua,
}

fn is_proper_header(text: &[u8]) -> bool {
    let text = String::from_utf8_lossy(&text[..text.len().min(TYPED_WITHIN)]).to_ascii_lowercase();
    text.trim_start().starts_with("--") && text.contains("\ncontent-type: image/jp")
}

fn is_picture(bytes: &[u8]) -> bool {
    use codecs::ImageFormat::*;
    match codecs::guess_format(bytes) {
        Ok(Gif | Tiff) => true,
        // BMP's signature is only two letters, so also check that its header size is small.
        Ok(Bmp) => bytes.get(15..18) == Some(&[0; 3]),
        // `pngdec` mixes up the bytes of 16-bit samples.
        Ok(Png) => bytes.get(24) == Some(&16),
        _ => false,
    }
}

impl Container {
    /// Returns `None` if more bytes are needed. `is_all` says that no more will come.
    pub fn of(bytes: &[u8], is_all: bool) -> Option<Self> {
        let is_all = is_all || bytes.len() >= OPENING_BYTES;
        let bytes = &bytes[..bytes.len().min(OPENING_BYTES)];
        let is_text = |byte: &&u8| byte.is_ascii_graphic() || byte.is_ascii_whitespace();
        let (text, rest) = bytes.split_at(bytes.iter().take_while(is_text).count());
        let is_program_stream = bytes.starts_with(b"\0\0\x01\xba");
        let has_map = is_program_stream && memmem::find(bytes, b"\0\0\x01\xbc").is_some();
        let is_enough =
            bytes.len() >= HEADER_BYTES && rest.len() >= SIGNATURE.len() && !is_program_stream;
        Some(match bytes {
            _ if rest.starts_with(&SIGNATURE) && !is_proper_header(text) => Self::Jpeg,
            [b'I', b'M', b'K', b'H', ..] => Self::ProgramStream,
            _ if has_map => Self::ProgramStream,
            [b'D', b'H', b'A', b'V', ..] | [b'D', b'A', b'H', b'U', b'A', ..] => Self::Dahua,
            _ if is_picture(bytes) => Self::Picture,
            _ if is_all || is_enough => Self::Stock,
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_streams_are_left_to_gstreamer() {
        for start in [
            &b"\r\n--cut\r\nContent-Length: 9\r\ncontent-type: image/JPG\r\n\r\n\xff\xd8\xff"[..],
            b"--cut\r\nContent-Type: video/x-h264\r\n\r\n\0\0\0\x01",
            b"RIFF\x10\0\0\0AVI \xff\xd8\xff",
            b"BMW is no picture, whatever its first letters",
            &[b'a'; OPENING_BYTES],
        ] {
            assert_eq!(
                Container::of(start, true),
                Some(Container::Stock),
                "{}",
                start.escape_ascii()
            );
        }
    }

    #[test]
    fn the_verdict_is_the_same_wherever_the_opening_is_cut() {
        let pieces: [&[u8]; 12] = [
            b"--cut\r\n",
            b"Content-Type: image/jpeg\r\n",
            &SIGNATURE,
            b"\0\0\x01\xba",
            b"\0\0\x01\xbc",
            b"\0",
            b"BM",
            b"GIF89a",
            b"\x89PNG\r\n\x1a\n",
            b"\x10\x10\x10",
            b"DHAV",
            b"IMKH",
        ];
        let mut random = fastrand::Rng::with_seed(22);
        for _ in 0..3000 {
            // Keep a JPEG signature from directly following another format's magic letters.
            let mut bytes = random.choice(pieces).unwrap().to_vec();
            bytes.extend(bytes[0].is_ascii_uppercase().then_some(0));
            bytes.extend((0..12).flat_map(|_| random.choice(pieces).unwrap()));
            let whole = Container::of(&bytes, true);
            for length in 0..bytes.len() {
                let early = Container::of(&bytes[..length], false);
                assert!(early.is_none() || early == whole, "{} at {length}", bytes.escape_ascii());
            }
        }
    }
}
