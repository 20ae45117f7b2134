//! The stages work on a plane of plain levels. YUY2 and UYVY mix their luma with chroma, and P010
//! holds its ten bits at the top of 16. So their luma is unpacked before the stages, and packed
//! again after them.

use crate::image::Format;

/// How far up its 16-bit word a sample of P010 lies.
const P010_SHIFT: u32 = Format::P010.deep_shift().expect("P010 has ten bits");

/// A copy of luma from one layout to another. Each variant holds the bit of a 16-bit word at which
/// the luma starts.
#[derive(Clone, Copy, Debug)]
pub enum Repack {
    /// Takes eight bits of each word, and stores them as a byte.
    Narrow(u32),
    /// Moves each sample to the bottom of its word.
    ShiftDown(u32),
    /// Moves each sample back up its word, with zeros below it.
    ShiftUp(u32),
    /// Puts each byte into the original picture's word, beside the chroma there.
    Interleave(u32),
}

impl Repack {
    /// What gives the stages their input, unless they can read `input` as it is.
    pub fn unpacking(input: Format) -> Option<Self> {
        match input {
            Format::Yuy2 | Format::Uyvy => Some(Self::Narrow(shift_in_pair(input))),
            Format::P010 => Some(Self::ShiftDown(P010_SHIFT)),
            _ => None,
        }
    }

    /// What turns the stages' result into the output, unless it is the output already.
    pub fn packing(input: Format, output: Format) -> Option<Self> {
        match (input, output) {
            (_, Format::Yuy2 | Format::Uyvy) => Some(Self::Interleave(shift_in_pair(output))),
            (_, Format::P010) => Some(Self::ShiftUp(P010_SHIFT)),
            // GRAY8 gets the top eight of the ten bits.
            (Format::P010, _) => Some(Self::Narrow(2)),
            _ => None,
        }
    }
}

fn shift_in_pair(format: Format) -> u32 {
    8 * format.components()[0].offset as u32
}
