//! Keeps parameter sets that come with no picture for the next one. A file's sample must have a picture.

use super::parser::{Codec, Format};
use crate::caps::nal;

/// Far more than any stream's parameter sets.
const MAX_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct Preamble(Vec<u8>);

impl Preamble {
    /// Gives `buffer` behind what was kept, or `None` if it has no picture.
    pub fn complete(&mut self, mut buffer: gst::Buffer, format: &Format) -> Option<gst::Buffer> {
        let Some(length_bytes) = format.length_bytes else { return Some(buffer) };
        let bytes = buffer.map_readable().ok()?;
        let units = || {
            nal::units(&bytes, Some(length_bytes)).filter_map(|unit| {
                let header = *unit.first()?;
                Some((
                    unit,
                    if format.codec == Codec::H264 { header & 31 } else { header >> 1 & 63 },
                ))
            })
        };
        let (slices, parameter_sets) =
            if format.codec == Codec::H264 { (1..=5, 7..=8) } else { (0..=31, 32..=34) };
        if !units().any(|(_, kind)| slices.contains(&kind)) {
            for (unit, _) in units().filter(|(_, kind)| parameter_sets.contains(kind)) {
                if self.0.len() + unit.len() <= MAX_BYTES {
                    self.0.extend(&(unit.len() as u32).to_be_bytes()[4 - length_bytes..]);
                    self.0.extend(unit);
                }
            }
            return None;
        }
        drop(bytes);
        if !self.0.is_empty() {
            buffer
                .make_mut()
                .prepend_memory(gst::Memory::from_mut_slice(std::mem::take(&mut self.0)));
        }
        Some(buffer)
    }
}
