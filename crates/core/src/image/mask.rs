//! An object's pixels within its box, as bits and as COCO's run lengths. Both go column by column.

use std::ops::Range;

use super::Size;

pub struct Bitmap {
    pub size: Size,
    /// Each column starts a word, with its top pixel in the lowest bit.
    pub words: Vec<u32>,
}

impl Bitmap {
    pub fn words_of(size: Size) -> usize {
        size.width as usize * size.height.div_ceil(32) as usize
    }

    pub fn new(size: Size) -> Self {
        Self { size, words: vec![0; Self::words_of(size)] }
    }

    pub fn fill(&mut self, column: u32, rows: Range<u32>) {
        let first = (column * self.size.height.div_ceil(32)) as usize;
        for word in rows.start / 32..rows.end.div_ceil(32) {
            let below = |row: u32| ((1_u64 << row.saturating_sub(32 * word).min(32)) - 1) as u32;
            self.words[first + word as usize] |= below(rows.end) & !below(rows.start);
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Mask {
    size: Size,
    /// Outside and inside in turn, starting outside. They add up to the size.
    runs: Vec<u32>,
}

impl From<&Bitmap> for Mask {
    fn from(Bitmap { size, words }: &Bitmap) -> Self {
        let (mut runs, mut start, mut last_bit) = (Vec::new(), 0, 0);
        for (column, words) in (0..).zip(words.chunks(size.height.div_ceil(32) as usize)) {
            for (top, word) in (0..).step_by(32).zip(words) {
                let rows = (size.height - top).min(32);
                let mut changes = (word ^ (word << 1 | last_bit)) & u32::MAX >> (32 - rows);
                last_bit = word >> (rows - 1) & 1;
                while changes != 0 {
                    let at = column * size.height + top + changes.trailing_zeros();
                    runs.push(at - std::mem::replace(&mut start, at));
                    changes &= changes - 1;
                }
            }
        }
        runs.push(size.width * size.height - start);
        Self { size: *size, runs }
    }
}

impl Mask {
    pub const MAX_SIDE: u32 = 4096;

    /// `None` unless `counts` is COCO's text for runs that fill `size`.
    pub fn parse(size: Size, counts: &str) -> Option<Self> {
        let (mut runs, mut number, mut shift) = (Vec::<u32>::new(), 0_i64, 0);
        for digit in counts.bytes().map(|byte| byte.wrapping_sub(b'0')) {
            (digit < 64 && shift < 35).then_some(())?;
            number |= i64::from(digit & 31) << shift;
            shift += 5;
            if digit & 32 == 0 {
                let difference = number << (64 - shift) >> (64 - shift);
                runs.push((Self::base(&runs, runs.len()) + difference).try_into().ok()?);
                (number, shift) = (0, 0);
            }
        }
        let sides = [size.width, size.height];
        let is_whole = shift == 0
            && sides.iter().all(|side| (1..=Self::MAX_SIDE).contains(side))
            && runs.iter().map(|&run| u64::from(run)).sum::<u64>()
                == u64::from(size.width * size.height);
        is_whole.then_some(Self { size, runs })
    }

    /// From the fourth on, a run is written as its difference from the last but one.
    fn base(runs: &[u32], index: usize) -> i64 {
        if index > 2 { runs[index - 2].into() } else { 0 }
    }

    /// COCO's text: five bits to a character, lowest first, and a sixth if more follow.
    pub fn counts(&self) -> String {
        let mut text = String::new();
        for (index, &run) in self.runs.iter().enumerate() {
            let (mut number, mut has_more) = (i64::from(run) - Self::base(&self.runs, index), true);
            while has_more {
                let bits = (number & 31) as u8;
                number >>= 5;
                has_more = number != -i64::from(bits >> 4);
                text.push((b'0' + bits + 32 * u8::from(has_more)).into());
            }
        }
        text
    }

    pub fn size(&self) -> Size {
        self.size
    }

    /// Each stretch of a column that lies inside.
    pub fn spans(&self) -> impl Iterator<Item = (u32, Range<u32>)> {
        let (height, mut end) = (self.size.height, 0);
        self.runs.as_chunks().0.iter().flat_map(move |&[outside, inside]| {
            let start = end + outside;
            end = start + inside;
            let (end, columns) = (end, start / height..end.div_ceil(height));
            let rows = move |top: u32| start.saturating_sub(top)..(end - top).min(height);
            columns.map(move |column| (column, rows(column * height))).filter(|it| !it.1.is_empty())
        })
    }

    pub fn to_bitmap(&self) -> Bitmap {
        let mut bitmap = Bitmap::new(self.size);
        self.spans().for_each(|(column, rows)| bitmap.fill(column, rows));
        bitmap
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_text_is_that_of_pycocotools() {
        let mut bitmap = Bitmap::new(Size::new(4, 70));
        for (column, rows) in [(0, 0..3), (1, 40..70), (2, 0..33), (3, 68..69)] {
            bitmap.fill(column, rows);
        }
        assert_eq!(Mask::from(&bitmap).counts(), "03[3l1NRNhL");
    }

    #[test]
    fn any_bitmap_comes_back_and_no_text_panics() {
        let mut random = fastrand::Rng::with_seed(27);
        for _ in 0..2000 {
            let size = Size::new(random.u32(1..9), random.u32(1..100));
            let mut bitmap = Bitmap::new(size);
            for _ in 0..random.u32(..12) {
                let ends = [(); 2]
                    .map(|()| random.u32(..size.height + 20).saturating_sub(10).min(size.height));
                bitmap.fill(random.u32(..size.width), ends[0].min(ends[1])..ends[0].max(ends[1]));
            }
            let mut counts = Mask::from(&bitmap).counts();
            assert_eq!(Mask::parse(size, &counts).unwrap().to_bitmap().words, bitmap.words);
            counts.insert(random.usize(..=counts.len()), random.char(' '..='~'));
            Mask::parse(size, &counts).map(|mask| mask.to_bitmap());
        }
    }
}
