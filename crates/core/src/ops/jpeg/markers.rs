//! Finds JPEG markers, and uses them to split a byte stream into frames.

use memchr::memmem;

pub const START: u8 = 0xd8;
/// How every frame begins.
pub const SIGNATURE: [u8; 3] = [0xff, START, 0xff];
pub const END: u8 = 0xd9;
pub const RESTARTS: std::ops::RangeInclusive<u8> = 0xd0..=0xd7;
/// This exceeds the size of pure noise at the largest resolution and an ordinary quality.
const MAX_FRAME_BYTES: usize = 1 << 29;

pub fn find_start(bytes: &[u8]) -> Option<usize> {
    memmem::find(bytes, &SIGNATURE)
}

/// Returns the offset and the code of the first marker at or after `from`.
pub fn find_marker(bytes: &[u8], from: usize) -> Option<(usize, u8)> {
    const BLOCK: usize = 128;
    let (leads, codes) = (bytes.get(from..)?, bytes.get(from + 1..)?);
    let is_marker = |(&lead, &code): (&u8, &u8)| (lead == 0xff) & (code != 0) & (code != 0xff);
    // Coded data has thousands of ff00, so a search that stops at each ff is slow.
    let has_marker = |leads: &[u8; BLOCK], codes: &[u8; BLOCK]| {
        leads.iter().zip(codes).fold(false, |found, pair| found | is_marker(pair))
    };
    let blocks = leads.as_chunks().0.iter().zip(codes.as_chunks().0);
    let clear = BLOCK * blocks.take_while(|(leads, codes)| !has_marker(leads, codes)).count();
    let offset = clear + leads[clear..].iter().zip(&codes[clear..]).position(is_marker)?;
    Some((from + offset, codes[offset]))
}

pub fn number_at(bytes: &[u8], at: usize) -> Option<usize> {
    Some(u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?).into())
}

/// What the caller must do with the given number of leading bytes.
#[derive(Debug, PartialEq, Eq)]
pub enum Cut {
    Discard(usize),
    Collect(usize),
    /// These bytes complete a frame.
    Finish(usize),
}

#[derive(Default)]
pub struct Splitter {
    /// The number of bytes collected for the current frame.
    collected: usize,
    /// The bytes left in the current segment. They are not searched, since a thumbnail has markers
    /// too.
    skip: usize,
}

impl Splitter {
    /// Unless `is_last`, this leaves at least one byte of an unfinished frame, which the caller
    /// must pass again.
    pub fn cut(&mut self, bytes: &[u8], is_last: bool) -> Cut {
        if self.collected == 0 {
            match find_start(bytes) {
                Some(0) => self.skip = 2,
                Some(start) => return Cut::Discard(start),
                None => return Cut::Discard(bytes.len().saturating_sub(2)),
            }
        }
        let (mut at, mut count) = (self.skip, bytes.len().saturating_sub(1));
        while let Some((place, code)) = find_marker(bytes, at) {
            at = match (code, number_at(bytes, place + 2)) {
                (START, _) => return self.finish(place),
                (END, _) => return self.finish(place + 2),
                _ if RESTARTS.contains(&code) => place + 2,
                (_, Some(length)) => place + 2 + length,
                (_, None) => {
                    count = place;
                    break;
                }
            };
        }
        if is_last || self.collected > MAX_FRAME_BYTES {
            return self.finish(bytes.len());
        }
        (self.collected, self.skip) = (self.collected + count, at.saturating_sub(count));
        Cut::Collect(count)
    }

    fn finish(&mut self, count: usize) -> Cut {
        *self = Self::default();
        Cut::Finish(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_marker_is_found_at_any_distance() {
        let coded = [0x12, 0xff, 0, 0xd9, 0xff, 0xff, 0];
        for length in 0..400 {
            let mut bytes: Vec<u8> = coded.into_iter().cycle().take(length).collect();
            bytes.push(0xff);
            assert_eq!(find_marker(&bytes, 0), None);
            bytes.push(END);
            assert_eq!(find_marker(&bytes, 0), Some((length, END)));
            bytes.extend([0xff, START].repeat(100));
            assert_eq!(find_marker(&bytes, length / 2), Some((length, END)));
            assert_eq!(find_marker(&bytes, length + 1), Some((length + 2, START)));
            assert_eq!(find_marker(&bytes, bytes.len()), None);
        }
    }
}
