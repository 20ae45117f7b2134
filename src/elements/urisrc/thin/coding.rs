//! What a compressed frame's headers say of the frames that depend on it.

use crate::caps::nal::{self, Content};
use crate::elements::urisrc::retime::is_intra_only;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Coding {
    /// Neither it nor a later frame refers to an earlier one. Not every key frame is such.
    pub starts_afresh: bool,
    /// No other frame refers to it.
    pub is_disposable: bool,
    /// It carries parameter sets, which later frames may need.
    pub has_parameters: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Codec {
    Pictures,
    Vpx,
    H264,
    H265,
}

pub struct Reader {
    codec: Codec,
    /// The bytes of the length before each NAL unit, or `None` for start codes.
    length_bytes: Option<usize>,
    /// H.265's temporal layers. Only in the highest is a "non-reference" picture never referred to.
    layers: u8,
    /// A buffer may be one field, and the other needs it.
    is_interlaced: bool,
}

impl Reader {
    /// `None` if all frames of such a stream must be decoded, as far as we can tell.
    pub fn new(caps: &gst::Caps) -> Option<Self> {
        let fields = caps.structure(0)?;
        let is_whole = fields.get("alignment") == Ok("au");
        let codec = match fields.name().as_str() {
            "video/x-h264" if is_whole => Codec::H264,
            "video/x-h265" if is_whole => Codec::H265,
            "video/x-vp8" | "video/x-vp9" => Codec::Vpx,
            _ => is_intra_only(Some(caps.clone())).then_some(Codec::Pictures)?,
        };
        Some(Self {
            codec,
            length_bytes: nal::length_bytes(fields),
            layers: nal::sizes(fields).map_or(0, |sizes| sizes >> 3 & 7),
            is_interlaced: fields.get::<&str>("interlace-mode").is_ok_and(|it| it != "progressive"),
        })
    }

    pub fn read(&mut self, frame: &[u8], is_key: bool) -> Coding {
        let mut coding = Coding::default();
        if !matches!(self.codec, Codec::H264 | Codec::H265) {
            return Coding {
                starts_afresh: is_key,
                is_disposable: self.codec == Codec::Pictures,
                ..coding
            };
        }
        // The first slice speaks for all, and parameter sets come before it.
        for unit in nal::units(frame, self.length_bytes) {
            let &[first, second, ref payload @ ..] = unit else { continue };
            let is_h264 = self.codec == Codec::H264;
            (coding.starts_afresh, coding.is_disposable) = match Content::of(unit, is_h264) {
                Content::Slice(kind) if is_h264 => (kind == 5, first >> 5 == 0),
                Content::Slice(kind) => (
                    (16..=20).contains(&kind),
                    kind <= 14 && kind % 2 == 0 && second & 7 == self.layers,
                ),
                Content::Parameters(kind) => {
                    coding.has_parameters = true;
                    if kind == 33 {
                        self.layers = payload.first().map_or(0, |byte| (byte >> 1 & 7) + 1);
                    }
                    continue;
                }
                Content::Other => continue,
            };
            break;
        }
        coding.is_disposable &= !coding.has_parameters && !self.is_interlaced;
        coding
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reader(fields: &str) -> Reader {
        gst::init().unwrap();
        Reader::new(&format!("{fields},alignment=au").parse().unwrap()).unwrap()
    }

    fn flags(reader: &mut Reader, frame: &[u8]) -> [bool; 3] {
        let coding = reader.read(frame, false);
        [coding.starts_afresh, coding.is_disposable, coding.has_parameters]
    }

    #[test]
    fn headers_read_as_the_standards_define_them() {
        let mut h264 = reader("video/x-h264,stream-format=byte-stream");
        assert_eq!(
            flags(&mut h264, b"\0\0\0\x01\x09\x10\0\0\x01\x67a\0\0\x01\x65b"),
            [true, false, true]
        );
        assert_eq!(flags(&mut h264, b"\0\0\x01\x06a\0\0\x01\x41b"), [false; 3]);
        assert_eq!(flags(&mut h264, b"\0\0\x01\x01b"), [false, true, false]);
        let mut avc = reader("video/x-h264,stream-format=avc,codec_data=(buffer)01640028fd");
        assert_eq!(flags(&mut avc, b"\0\x04\x06\0\0\x01\0\x02\x01b"), [false, true, false]);

        // TRAIL_N in the lowest layer, before and after parameter sets of one layer and of two.
        let (mut h265, trailing) = (reader("video/x-h265"), b"\0\0\x01\x00\x01a");
        assert_eq!(flags(&mut h265, trailing), [false; 3]);
        assert_eq!(flags(&mut h265, b"\0\0\x01\x42\x01\x01\0\0\x01\x26\x01a"), [true, false, true]);
        assert_eq!(flags(&mut h265, trailing), [false, true, false]);
        assert_eq!(
            flags(&mut h265, b"\0\0\x01\x42\x01\x03\0\0\x01\x2a\x01a"),
            [false, false, true]
        );
        assert_eq!(flags(&mut h265, trailing), [false; 3]);
    }

    #[test]
    fn a_disposable_frame_carries_nothing_that_others_need_whatever_its_bytes() {
        let mut random = fastrand::Rng::with_seed(24);
        let record = format!(",codec_data=(buffer){}", "0c".repeat(23));
        for fields in
            ["video/x-h264", "video/x-h265"].map(|it| [it.into(), format!("{it}{record}")]).concat()
        {
            let (mut reader, mut disposable) = (reader(&fields), 0);
            for _ in 0..20_000 {
                let byte =
                    |_| random.choice([0, 0, 0, 1, 1, 2, 3, 0x26, 0x42, 0x65, 0x67, 0xff]).unwrap();
                let [afresh, is_disposable, parameters] =
                    flags(&mut reader, &Vec::from_iter((0..24).map(byte)));
                assert!(!(is_disposable && (afresh || parameters)));
                disposable += u32::from(is_disposable);
            }
            assert!(disposable > 0, "{fields}");
        }
    }
}
