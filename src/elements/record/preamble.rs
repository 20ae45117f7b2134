//! Keeps parameter sets that come with no picture for the next one. A file's sample must have a picture.

use super::parser::{Codec, Format};
use crate::caps::nal::{self, Content};

/// Far more than any stream's parameter sets.
const MAX_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct Preamble(Vec<u8>);

impl Preamble {
    /// Gives `buffer` behind what was kept, or `None` if it has no picture.
    pub fn complete(&mut self, mut buffer: gst::Buffer, format: &Format) -> Option<gst::Buffer> {
        let Some(length_bytes) = format.length_bytes else { return Some(buffer) };
        let bytes = buffer.map_readable().ok()?;
        let units = || nal::units(&bytes, Some(length_bytes));
        let content = |unit: &[u8]| Content::of(unit, format.codec == Codec::H264);
        if !units().any(|unit| matches!(content(unit), Content::Slice(_))) {
            for unit in units().filter(|unit| matches!(content(unit), Content::Parameters(_))) {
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
