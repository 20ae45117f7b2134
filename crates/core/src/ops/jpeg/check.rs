//! Validates a frame's segments before any decoder sees them. nvJPEG's hardware engine reports no
//! damage at all, and neither decoder tolerates all the quirks that libjpeg does, which cameras
//! rely on.

use std::borrow::Cow;
use std::ops::Range;

use arrayvec::ArrayVec;

use super::markers::{END, RESTARTS, START, find_marker, find_start, number_at};
use super::tables::STANDARD_HUFFMAN;
use super::{Damage, Jpeg, Kind};
use crate::image::{Format, MAX_SIDE, Picture, Size};
use crate::ops::orient::Orientation;

/// Each scan is a pass over the whole picture. Encoders make about ten.
pub const MAX_SCANS: usize = 100;
const HUFFMAN_TABLES: u8 = 0xc4;
const SCAN: u8 = 0xda;
const QUANTISATION_TABLES: u8 = 0xdb;
const LATE_HEIGHT: u8 = 0xdc;
const RESTART_INTERVAL: u8 = 0xdd;
const JFIF: u8 = 0xe0;
const EXIF: u8 = 0xe1;
const MULTI_PICTURE: u8 = 0xe2;
const ADOBE: u8 = 0xee;

macro_rules! refuse {
    ($($text:tt)*) => {
        return Err(Damage(format!($($text)*)))
    };
}

fn cut_short() -> Damage {
    Damage("it is cut short".into())
}

fn malformed(what: &str) -> Damage {
    Damage(format!("its {what} is malformed"))
}

/// Reads the tag NumberOfImages from a multi-picture index (CIPA DC-007), in either byte order.
fn pictures_in(index: &[u8]) -> Option<u32> {
    index.windows(12).find_map(|entry| match *entry {
        [0x01, 0xb0, 4, 0, 1, 0, 0, 0, a, b, c, d] => Some(u32::from_le_bytes([a, b, c, d])),
        [0xb0, 0x01, 0, 4, 0, 0, 0, 1, a, b, c, d] => Some(u32::from_be_bytes([a, b, c, d])),
        _ => None,
    })
}

struct Component {
    id: u8,
    sampling: [usize; 2],
    table: u8,
    is_scanned: bool,
}

#[derive(Default)]
struct Walk {
    /// The byte ranges that are passed on to the decoders.
    kept: Vec<Range<usize>>,
    components: ArrayVec<Component, 3>,
    kind: Kind,
    width: usize,
    height: usize,
    /// The offset of the frame header's height among the kept bytes, if that height is 0.
    missing_height: Option<usize>,
    quantisation_tables: [bool; 4],
    /// Which tables are defined, for DC and then for AC.
    huffman_tables: [[bool; 4]; 2],
    lacks_huffman_tables: bool,
    has_restarts: bool,
    is_jfif: bool,
    adobe_transform: Option<u8>,
    orientation: Option<Orientation>,
    companions: usize,
    scans: usize,
    coded_bytes: usize,
}

impl Walk {
    fn keep(&mut self, range: Range<usize>) {
        match self.kept.last_mut() {
            Some(last) if last.end == range.start => last.end = range.end,
            _ => self.kept.push(range),
        }
    }

    fn kept_bytes(&self) -> usize {
        self.kept.iter().map(Range::len).sum()
    }

    fn frame_header(&mut self, body: &[u8]) -> Result<(), Damage> {
        let bad = || malformed("frame header");
        let (&[bits, .., count], components) = body.split_first_chunk::<6>().ok_or_else(bad)?;
        [self.height, self.width] = [1, 3].map(|at| number_at(body, at).unwrap_or(0));
        if !self.components.is_empty() || components.len() != 3 * usize::from(count) {
            return Err(bad());
        }
        if bits != 8 {
            refuse!("it has {bits} bits a sample, and only 8 are supported");
        }
        if count != 1 && count != 3 {
            refuse!("it has {count} components, and only grey, YCbCr and RGB are supported");
        }
        for &[id, sampling, table] in components.as_chunks().0 {
            let sampling = [sampling >> 4, sampling & 15].map(usize::from);
            let is_repeated = self.components.iter().any(|it| it.id == id);
            if is_repeated || table > 3 || sampling.iter().any(|it| !(1..=4).contains(it)) {
                return Err(bad());
            }
            self.components.push(Component { id, sampling, table, is_scanned: false });
        }
        // The height follows the marker, the length and the sample precision.
        self.missing_height = (self.height == 0).then(|| self.kept_bytes() + 5);
        self.check_size()
    }

    fn check_size(&self) -> Result<(), Damage> {
        let Self { width, height, .. } = *self;
        if width == 0 || width.max(height) > MAX_SIDE as usize {
            refuse!("it claims to be {width}x{height}, but a side must be 1 to {MAX_SIDE}");
        }
        Ok(())
    }

    fn quantisation_tables(&mut self, mut body: &[u8]) -> Option<()> {
        while let Some((&kind, rest)) = body.split_first() {
            *self.quantisation_tables.get_mut(usize::from(kind & 15))? = true;
            body = rest.get(*[64, 128].get(usize::from(kind >> 4))?..)?;
        }
        Some(())
    }

    fn huffman_tables(&mut self, mut body: &[u8]) -> Option<()> {
        while let Some((&kind, rest)) = body.split_first() {
            let class = self.huffman_tables.get_mut(usize::from(kind >> 4))?;
            *class.get_mut(usize::from(kind & 15))? = true;
            let (counts, symbols) = rest.split_first_chunk::<16>()?;
            // Reject a table with more codes of some length than a prefix code has room for.
            counts.iter().try_fold(1_u32, |free, &count| (2 * free).checked_sub(count.into()))?;
            let total: usize = counts.iter().map(|&count| usize::from(count)).sum();
            body = symbols.get(total..).filter(|_| total <= 256)?;
        }
        Some(())
    }

    fn scan_header(&mut self, body: &[u8]) -> Result<(), Damage> {
        let bad = || malformed("scan header");
        let &[count @ 1..=3, ref selectors @ .., first, last, approximation] = body else {
            return Err(bad());
        };
        if self.components.is_empty() {
            refuse!("it has no frame header");
        }
        if selectors.len() != 2 * usize::from(count) {
            return Err(bad());
        }
        self.scans += 1;
        if self.scans > MAX_SCANS {
            refuse!("it has more than {MAX_SCANS} scans");
        }
        for &[id, tables] in selectors.as_chunks().0 {
            let component = self.components.iter_mut().find(|it| it.id == id).ok_or_else(bad)?;
            component.is_scanned = true;
            if !self.quantisation_tables[usize::from(component.table)] {
                refuse!("it lacks quantisation table {}", component.table);
            }
            let uses = [(tables >> 4, first == 0 && approximation < 16), (tables & 15, last > 0)];
            for (known, (table, is_used)) in self.huffman_tables.iter().zip(uses) {
                match known.get(usize::from(table)) {
                    Some(false) | None if is_used && table > 1 => {
                        refuse!("it lacks Huffman table {table}")
                    }
                    Some(false) if is_used => self.lacks_huffman_tables = true,
                    _ => {}
                }
            }
        }
        Ok(())
    }

    /// Returns the end of the entropy-coded data that starts at `from`.
    fn coded_data(&mut self, bytes: &[u8], from: usize) -> Result<usize, Damage> {
        let (mut at, mut due) = (from, RESTARTS.cycle());
        loop {
            let (place, code) = find_marker(bytes, at).ok_or_else(cut_short)?;
            if !RESTARTS.contains(&code) {
                self.coded_bytes += place - from;
                return Ok(place);
            }
            if !self.has_restarts || due.next() != Some(code) {
                refuse!("a part is missing before byte {place}");
            }
            at = place + 2;
        }
    }

    fn segment(&mut self, code: u8, body: &[u8]) -> Result<(), Damage> {
        match code {
            0xc0..=0xc2 => {
                self.frame_header(body)?;
                self.kind.frame_header = [code].iter().chain(body).copied().collect();
            }
            HUFFMAN_TABLES => {
                self.huffman_tables(body).ok_or_else(|| malformed("Huffman table"))?
            }
            0xc3..=0xcf => {
                refuse!("lossless, hierarchical and arithmetic coding are not supported")
            }
            SCAN => self.scan_header(body)?,
            QUANTISATION_TABLES => {
                self.quantisation_tables(body).ok_or_else(|| malformed("quantisation table"))?
            }
            LATE_HEIGHT if self.height == 0 && self.missing_height.is_some() => {
                self.height = number_at(body, 0).unwrap_or(0);
                self.check_size()?;
            }
            RESTART_INTERVAL => self.has_restarts = body != [0, 0],
            JFIF => self.is_jfif |= body.starts_with(b"JFIF\0"),
            EXIF if body.starts_with(b"Exif\0\0") && self.orientation.is_none() => {
                let tag = codecs::metadata::Orientation::from_exif_chunk(&body[6..]);
                self.orientation = tag.map(|tag| Orientation::from_exif(tag.to_exif()));
            }
            MULTI_PICTURE if body.starts_with(b"MPF\0") => {
                self.companions = pictures_in(body).unwrap_or(1).saturating_sub(1) as usize
            }
            ADOBE if body.starts_with(b"Adobe") => self.adobe_transform = body.get(11).copied(),
            LATE_HEIGHT | 0xe1..=0xef | 0xfe => {}
            _ => refuse!("it has the unknown marker ff{code:02x}"),
        }
        Ok(())
    }

    fn through(bytes: &[u8]) -> Result<Self, Damage> {
        let Some(start) = find_start(bytes) else { refuse!("it has no JPEG header") };
        let (mut walk, mut at) = (Self::default(), start + 2);
        walk.keep(start..at);
        loop {
            let (place, code) = find_marker(bytes, at).ok_or_else(cut_short)?;
            match code {
                START => return Err(cut_short()),
                END => {
                    walk.keep(place..place + 2);
                    return Ok(walk);
                }
                _ => at = place + 2 + number_at(bytes, place + 2).ok_or_else(cut_short)?,
            }
            walk.segment(code, bytes.get(place + 4..at).ok_or_else(cut_short)?)?;
            if code == SCAN {
                at = walk.coded_data(bytes, at)?;
            }
            if code != LATE_HEIGHT {
                walk.keep(place..at);
            }
        }
    }

    /// Tells RGB from YCbCr by libjpeg's rules.
    fn is_rgb(&self) -> bool {
        let is_so_named = self.components.iter().map(|it| it.id).eq(*b"RGB");
        !self.is_jfif && self.adobe_transform.map_or(is_so_named, |transform| transform == 0)
    }

    fn layout(&self) -> Result<(Format, [[usize; 2]; 3]), Damage> {
        const WHOLE: [usize; 2] = [1, 1];
        let [first, second, third] = &self.components[..] else {
            return Ok((Format::Gray8, [WHOLE; 3]));
        };
        let samplings = [first, second, third].map(|it| it.sampling);
        let finest = [0, 1].map(|axis| samplings.iter().fold(1, |most, it| it[axis].max(most)));
        if samplings.iter().any(|it| finest[0] % it[0] + finest[1] % it[1] != 0) {
            refuse!("its sampling factors {samplings:?} do not divide each other");
        }
        Ok(match samplings.map(|it| [finest[0] / it[0], finest[1] / it[1]]) {
            stretches if self.is_rgb() => (Format::Rgbp, stretches),
            [WHOLE, [2, 2], [2, 2]] => (Format::I420, [WHOLE; 3]),
            [WHOLE, [2, 1], [2, 1]] => (Format::Y42b, [WHOLE; 3]),
            stretches => (Format::Y444, stretches),
        })
    }

    fn mended<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        let mut mended = match &self.kept[..] {
            [whole] => Cow::Borrowed(&bytes[whole.clone()]),
            parts => parts.iter().map(|it| &bytes[it.clone()]).collect::<Vec<_>>().concat().into(),
        };
        if let Some(at) = self.missing_height {
            mended.to_mut()[at..at + 2].copy_from_slice(&(self.height as u16).to_be_bytes());
        }
        if self.lacks_huffman_tables {
            // The frame's own tables come later, so they override the standard ones.
            return [&mended[..2], STANDARD_HUFFMAN, &mended[2..]].concat().into();
        }
        mended
    }
}

impl<'a> Jpeg<'a> {
    /// Validates a frame and repairs it: drops stray bytes, inserts omitted Huffman tables, and
    /// moves a height from a DNL segment into the frame header.
    pub fn check(bytes: &'a [u8]) -> Result<Self, Damage> {
        let walk = Walk::through(bytes)?;
        if walk.scans == 0 || walk.components.iter().any(|it| !it.is_scanned) {
            return Err(cut_short());
        }
        let size = Size::new(walk.width as u32, walk.height as u32);
        // Each 8x8 block takes at least one bit.
        if walk.height == 0 || walk.coded_bytes * 8 * 64 < walk.width * walk.height {
            refuse!("it claims to be {size}, with {} bytes of picture", walk.coded_bytes);
        }
        let (format, stretches) = walk.layout()?;
        let picture = Picture { format, size };
        let (bytes, companions) = (walk.mended(bytes), walk.companions);
        let orientation = walk.orientation.unwrap_or_default();
        let kind = Kind { height: walk.height, is_one_scan: walk.scans == 1, ..walk.kind };
        Ok(Self { bytes, picture, orientation, stretches, kind, companions })
    }
}
