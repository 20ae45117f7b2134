//! The pieces that captions are put together from, each rendered and uploaded once.
//!
//! Numbers change from frame to frame, so each digit is a piece. The text between them is shaped
//! as a whole, which joined scripts need.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};

use super::text;

/// Once it is this full it takes no more, and starts afresh with the next frame.
const MAX_BYTES: usize = 8 << 20;
const MAX_CHARACTERS: usize = 80;

#[derive(Clone, Copy)]
pub struct Piece {
    pub offset: u32,
    /// It is even, to suit any chroma.
    pub width: u32,
}

pub struct Atlas {
    font_size: u32,
    pieces: HashMap<String, Piece>,
    /// How much of each pixel is ink, from 0 to 255. It only grows while `id` stays.
    pub coverage: Vec<u8>,
    pub id: u64,
}

impl Atlas {
    pub fn new(font_size: u32) -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(1);
        let id = COUNT.fetch_add(1, Ordering::Relaxed);
        Self { font_size, pieces: HashMap::new(), coverage: Vec::new(), id }
    }

    pub fn line_height(&self) -> u32 {
        (self.font_size * 13).div_ceil(10).next_multiple_of(2)
    }

    pub fn margin(&self) -> u32 {
        self.font_size.div_ceil(4).next_multiple_of(2)
    }

    pub fn start_frame(&mut self) {
        if self.coverage.len() >= MAX_BYTES {
            *self = Self::new(self.font_size);
        }
    }

    /// `None` if there is no room for them.
    pub fn pieces_of(&mut self, caption: &str) -> Option<Vec<Piece>> {
        let end = caption.char_indices().nth(MAX_CHARACTERS).map_or(caption.len(), |(at, _)| at);
        let (mut rest, mut pieces) = (&caption[..end], Vec::new());
        while !rest.is_empty() {
            let length =
                rest.find(|it: char| it.is_ascii_digit()).map_or(rest.len(), |at| at.max(1));
            let (text, after) = rest.split_at(length);
            pieces.push(self.pieces.get(text).copied().or_else(|| self.add(text))?);
            rest = after;
        }
        Some(pieces)
    }

    fn add(&mut self, text: &str) -> Option<Piece> {
        let offset = Some(self.coverage.len()).filter(|&bytes| bytes < MAX_BYTES)? as u32;
        let (width, levels) = text::render(text, self.font_size, self.line_height());
        self.coverage.extend(levels);
        Some(*self.pieces.entry(text.into()).or_insert(Piece { offset, width }))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn changing_numbers_add_nothing() {
        let mut atlas = super::Atlas::new(14);
        atlas.pieces_of("person #1234567890 5%");
        let bytes = atlas.coverage.len();
        for number in 0..1000 {
            let pieces = atlas.pieces_of(&format!("person #{number} {}%", number % 100)).unwrap();
            assert!(pieces.len() >= 5 && atlas.coverage.len() == bytes);
        }
    }
}
