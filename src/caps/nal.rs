//! How the frames of H.264 and H.265 are cut into NAL units.

use memchr::memmem;

/// The byte of ISO 14496-15's configuration record that has the size of lengths, and H.265's layers.
/// A stream with start codes has none.
pub fn sizes(fields: &gst::StructureRef) -> Option<u8> {
    let at = if fields.name() == "video/x-h265" { 21 } else { 4 };
    let record = fields.get::<&gst::BufferRef>("codec_data").ok()?;
    let sizes = record.map_readable().ok()?.get(at).copied();
    sizes.filter(|_| fields.get("stream-format") != Ok("byte-stream"))
}

/// The bytes of the length before each unit, or `None` for start codes.
pub fn length_bytes(fields: &gst::StructureRef) -> Option<usize> {
    sizes(fields).map(|sizes| usize::from(sizes & 3) + 1)
}

/// Each unit's bytes from its header on. After a start code they run on into the next unit.
pub fn units(frame: &[u8], length_bytes: Option<usize>) -> Box<dyn Iterator<Item = &[u8]> + '_> {
    let Some(length_bytes) = length_bytes else {
        return Box::new(memmem::find_iter(frame, &[0, 0, 1]).map(|at| &frame[at + 3..]));
    };
    let mut rest = frame;
    Box::new(std::iter::from_fn(move || {
        let length = rest.split_off(..length_bytes)?;
        rest.split_off(..length.iter().fold(0, |sum, &byte| sum << 8 | usize::from(byte)))
    }))
}

/// What a unit holds, with the type in its header.
#[derive(Clone, Copy, PartialEq)]
pub enum Content {
    Slice(u8),
    Parameters(u8),
    Other,
}

impl Content {
    pub fn of(unit: &[u8], is_h264: bool) -> Self {
        let kind = unit.first().map(|header| if is_h264 { header & 31 } else { header >> 1 & 63 });
        match (is_h264, kind) {
            (true, Some(kind @ 1..=5)) | (false, Some(kind @ 0..=31)) => Self::Slice(kind),
            (true, Some(kind @ 7..=8)) | (false, Some(kind @ 32..=34)) => Self::Parameters(kind),
            _ => Self::Other,
        }
    }
}
